"""Representative samples, their weights, and streams, against distances by brute force."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from colsel import InputError
from colsel.estimators import Nystroem, SampleSelector

close = np.testing.assert_allclose


def cloud(n=400, d=3):
    return np.random.default_rng(0).normal(size=(n, d))


def error_of(X, picks, weights=None):
    gaps = np.average(cdist(X, X[picks], "sqeuclidean").min(axis=1), weights=weights)
    centred = X - np.average(X, axis=0, weights=weights)
    return np.sqrt(gaps / np.average(np.sum(centred**2, axis=1), weights=weights))


def trace_error(model, X, weights=None):
    return 1 - np.average(np.sum(model.transform(X) ** 2, axis=1), weights=weights)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize(("d", "k"), [(1, 150), (2, 1), (2, 400), (96, 20), (97, 20)])
def test_any_count_with_the_weights_and_errors_of_its_cells(d, k, store):
    X = cloud(d=d)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X))
    model = SampleSelector(k).fit(store(X), sample_weight=weights)
    picks = model.indices_
    assert len(set(picks)) == k == model.support_.sum()
    close(model.weights_, np.bincount(cdist(X, X[picks]).argmin(axis=1), weights))
    close(model.error_, error_of(X, picks, weights), atol=1e-7)
    close(model.errors_[k // 2], error_of(X, picks[: k // 2 + 1], weights))


@pytest.mark.parametrize("d", [5, 150])
def test_each_cluster_gets_a_pick_however_small(d):
    rng = np.random.default_rng(0)
    count = min(d, 120)
    sizes = 2 + 200 // np.arange(1, count + 1)
    labels = np.repeat(np.arange(count), sizes)
    X = np.eye(d)[labels] + 1e-3 * rng.normal(size=(len(labels), d))
    model = SampleSelector(count).fit(X)
    assert sorted(labels[model.indices_]) == list(range(count))
    close(model.weights_, sizes[labels[model.indices_]])


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e7)])
def test_units_and_offsets_do_not_matter(scale, offset):
    X = cloud()
    model = SampleSelector(30).fit(scale * X + offset)
    close(model.error_, error_of(X, model.indices_), rtol=1e-6)
    close(model.error_, SampleSelector(30).fit(X).error_, rtol=0.03)


def test_a_far_outlier_takes_one_pick_and_spoils_no_others():
    X = cloud()
    picks = SampleSelector(31).fit(np.vstack([X, [1e6, 0, 0]])).indices_
    assert len(X) in picks
    assert error_of(X, picks[picks < len(X)]) < 1.1 * SampleSelector(30).fit(X).error_


def test_a_few_far_rows_are_not_lost_among_many():
    X = cloud(3000, 30)
    X[:6] += 40 * np.eye(30)[[0, 0, 1, 1, 2, 2]]
    picks = SampleSelector(20).fit(X).indices_
    assert sorted(picks[picks < 6] // 2) == [0, 1, 2]


def test_copies_are_picked_last():
    X = np.repeat(cloud(5), 10, axis=0)
    model = SampleSelector(8).fit(X)
    assert len(set(model.indices_)) == 8 and len(set(model.indices_[:5] // 10)) == 5
    assert model.weights_.min() >= 1 and model.weights_.sum() == 50
    assert SampleSelector(3).fit(np.ones((6, 2))).weights_.sum() == 6


def test_labelled_rows_stay_and_the_new_picks_go_elsewhere():
    X = cloud()
    labelled = np.flatnonzero(X[:, 0] > 0)[:60]
    barred = X[:, 1] < -1
    barred[labelled] = False
    picks = SampleSelector(70, include=labelled, exclude=barred).fit(X).indices_
    assert picks[:60].tolist() == labelled.tolist()
    assert (X[picks[60:], 0] < 0).mean() >= 0.8 and not barred[picks].any()


def test_tol_and_refine():
    X = cloud(d=2)
    model = SampleSelector(tol=0.15).fit(X)
    assert model.stop_reason_ == "tol"
    assert error_of(X, model.indices_) <= 0.15 < error_of(X, model.indices_[:-1])
    assert SampleSelector(5, tol=0.15).fit(X).stop_reason_ == "k"
    drawn = SampleSelector(20, method="uniform").fit(X)
    assert SampleSelector(20, method="uniform", refine=True).fit(X).error_ < 0.95 * drawn.error_


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_rows_of_no_weight_do_not_count(kernel):
    X = cloud(d=8)
    weights = (X[:, 0] > 0) * 2.0
    model = SampleSelector(5, kernel=kernel).fit(X, sample_weight=weights)
    assert weights[model.indices_].all() and model.weights_.sum() == weights.sum()
    if kernel == "linear":
        alone = SampleSelector(5, kernel=kernel).fit(X[weights > 0])
        close(model.samples_, alone.samples_)
        close(model.coefficients_[weights > 0], alone.coefficients_, atol=1e-10)


@pytest.mark.parametrize("model", [SampleSelector(3), Nystroem(n_components=3)])
@pytest.mark.parametrize("weights", [np.zeros(9), -np.ones(9), np.ones(8), np.full(9, np.nan)])
def test_bad_weights_are_named(model, weights):
    for fit in (model.fit, model.partial_fit):
        with pytest.raises(InputError, match="sample_weight"):
            fit(cloud(9), sample_weight=weights)


def test_weighted_landmarks_are_greedy():
    X = cloud(60)
    weights = np.random.default_rng(1).exponential(size=60) * (X[:, 0] > -1)
    residual = rbf_kernel(X, gamma=0.5)
    picks = []
    for _ in range(6):
        scores = (weights > 0) * (weights @ residual**2) / (residual.diagonal() + 1e-12)
        picks.append(j := scores.argmax())
        residual = residual - np.outer(residual[j], residual[j] / residual[j, j])
    model = Nystroem(gamma=0.5, n_components=6)
    features = model.fit_transform(X, sample_weight=weights)
    assert model.component_indices_.tolist() == picks
    close(features @ features.T, rbf_kernel(X, gamma=0.5) - residual, atol=1e-10)
    close(model.error_, trace_error(model, X, weights))
    drawn = Nystroem(n_components=30, method="uniform", random_state=0)
    assert weights[drawn.fit(X, sample_weight=weights).component_indices_].all()


def sorted_stream(n=15_000):
    X = cloud(n, 2)
    return X[X[:, 0].argsort()]


def test_a_sorted_stream_of_landmarks_ends_near_one_fit_in_bounded_memory():
    X = sorted_stream()
    model = Nystroem(gamma="scale", n_components=20)
    sizes = [len(pickle.dumps(model.partial_fit(batch))) for batch in np.split(X, 10)]
    once = Nystroem(gamma="scale", n_components=20).fit(X)
    assert trace_error(model, X) < 1.3 * trace_error(once, X)
    close(model.gamma_, once.gamma_, rtol=0.05)
    close(model.components_, X[model.component_indices_])
    assert sizes[-1] < 1.01 * sizes[3] and model.n_samples_seen_ == len(X)


def test_a_sorted_stream_of_samples_ends_near_one_fit_in_bounded_memory():
    X = sorted_stream()
    model = SampleSelector(30, include=[14_000, 5])
    sizes = [len(pickle.dumps(model.partial_fit(batch))) for batch in np.split(X, 10)]
    picks = model.indices_
    assert picks[:2].tolist() == [14_000, 5] and len(model.support_) == len(X)
    assert error_of(X, picks) < 1.1 * SampleSelector(30, include=[14_000, 5]).fit(X).error_
    close(model.samples_, X[picks])
    close(model.weights_.sum(), len(X))
    counts = np.bincount(cdist(X, X[picks]).argmin(axis=1))
    assert abs(model.weights_ - counts).sum() < 0.1 * len(X)
    assert sizes[-1] < 1.01 * sizes[3]


@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_batches_may_be_short_and_may_follow_fit(store):
    X = cloud(40)
    selector = SampleSelector(10)
    features = Nystroem(gamma=0.5, n_components=10)
    for batch in np.split(X, [1, 4, 20]):
        selector.partial_fit(store(batch))
        assert features.partial_fit(store(batch)).transform(X).shape == (40, 10)
    whole = Nystroem(gamma=0.5, n_components=10).fit(X)
    assert features.component_indices_.tolist() == whole.component_indices_.tolist()
    close(selector.error_, error_of(X, selector.indices_))

    # The two halves are far apart, so each must keep some picks.
    both = np.vstack([X, X + 50])
    selector.fit(store(X)).partial_fit(X + 50)
    features.fit(store(X)).partial_fit(X + 50)
    close(selector.weights_[selector.indices_ < 40].sum(), 40)
    assert trace_error(features, both) < 1.3 * trace_error(whole.fit(both), both)
    with pytest.raises(InputError, match="precomputed"):
        Nystroem("precomputed").partial_fit(np.eye(3))


def test_a_released_pickle_stays_linear():
    path = Path(__file__).parents[1] / "saved" / "version_1" / "SampleSelector.pickle"
    model = pickle.loads(path.read_bytes())
    assert model.kernel == "linear" and model.weights_ is None
    with pytest.raises(InputError, match="fit it again"):
        model.partial_fit(cloud(d=model.n_features_in_))
