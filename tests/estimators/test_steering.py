"""Landmarks that are picked for the targets of a regression."""

import warnings

import numpy as np
import pytest
from scipy.sparse import csr_array

from colsel.estimators import KernelRidge, Nystroem
from colsel.shards import rows as shards

OPTIONS = {"kernel": "rbf", "gamma": 100, "n_components": 96, "random_state": 0}


@pytest.fixture(scope="module")
def ripples():
    """Even points, and a target that is smooth except near one of them."""
    X = np.random.default_rng(0).random((8000, 2))
    return X, np.sin(1 / (0.08 + ((X - 0.3) ** 2).sum(axis=1)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rows", [2**18, 1500])
def test_landmarks_go_where_the_target_needs_them(ripples, dtype, rows, monkeypatch):
    monkeypatch.setattr(shards, "_ROWS", rows)
    X, y = (part.astype(dtype) for part in ripples)
    blind = Nystroem(**OPTIONS).fit(X[:6000]).component_indices_

    def error(**options):
        model = KernelRidge(1e-3, **OPTIONS, **options).fit(X[:6000], y[:6000])
        return np.linalg.norm(model.predict(X[6000:]) - y[6000:])

    assert error() < 0.6 * error(landmarks=blind)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_fit_is_the_best_one_on_its_landmarks(ripples, store, intercept):
    X, y = (part[:3000] for part in ripples)
    Y = np.column_stack([y + 2, X[:, 0] ** 2])
    weights = np.random.default_rng(1).exponential(size=len(X))
    options = OPTIONS | {"alpha": 0.01, "fit_intercept": intercept}
    model = KernelRidge(**options).fit(store(X), Y, weights)
    given = KernelRidge(**options, landmarks=model.component_indices_).fit(X, Y, weights)
    assert model.plan_.engine == "targeted"
    np.testing.assert_allclose(model.predict(store(X)), given.predict(X), atol=1e-6)


@pytest.mark.parametrize("k", [400, 401])
def test_many_landmarks_among_few_rows_beat_uniform_ones(k):
    X = np.random.default_rng(0).random((3500, 3))
    y = np.sin(1 / (0.08 + ((X - 0.3) ** 2).sum(axis=1)))

    def error(method):
        model = KernelRidge(1e-3, kernel="rbf", gamma=40, n_components=k, method=method)
        model.set_params(random_state=0).fit(X[:3000], y[:3000])
        assert len(set(model.component_indices_)) == k
        return np.linalg.norm(model.predict(X[3000:]) - y[3000:])

    assert error("nuclear") < 0.8 * error("uniform")


def test_the_same_landmarks_serve_every_unit(ripples):
    X, y = ripples
    first = KernelRidge(1e-3, **OPTIONS).fit(X, y)
    other = KernelRidge(1e-3, **OPTIONS).fit(X, y * 2.0**-100)
    np.testing.assert_array_equal(first.component_indices_, other.component_indices_)


@pytest.mark.parametrize("level", [0.0, 3.0, 0.1, 1e200])
def test_a_constant_target_is_fitted_with_all_the_landmarks(ripples, level):
    X = ripples[0]
    model = KernelRidge(fit_intercept=True, **OPTIONS).fit(X, np.full(len(X), level))
    assert len(model.components_) == 96
    np.testing.assert_allclose(model.predict(X[:50]), level)


@pytest.mark.parametrize("gamma", [1, 10])
@pytest.mark.parametrize("alpha", [0, 1e-8])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_smooth_kernel_loses_nothing_to_rounding(ripples, gamma, alpha, dtype):
    X = ripples[0][:3000].astype(dtype)
    y = np.sin(4 * X[:, 0]) * X[:, 1]
    options = OPTIONS | {"gamma": gamma, "alpha": alpha}
    blind = Nystroem(gamma=gamma, n_components=96, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # the rank may be under 96
        landmarks = blind.fit(X).component_indices_

    def error(**given):
        return np.std(KernelRidge(**options, **given).fit(X, y).predict(X) - y)

    assert error() < 3 * error(landmarks=landmarks)


def test_the_reported_error_is_still_that_of_the_trace(ripples):
    X, y = ripples
    model = KernelRidge(**OPTIONS).fit(X, y)
    features = Nystroem(gamma=100, landmarks=model.component_indices_).fit_transform(X)
    assert model.error_ == pytest.approx(1 - np.sum(features**2) / len(X))


def test_targets_of_no_weight_do_not_steer(ripples):
    X, y = ripples
    weights = (np.arange(len(X)) % 4 > 0) * 1.0
    fits = [
        KernelRidge(**OPTIONS).fit(X, targets, weights).predict(X[:50])
        for targets in (y, np.where(weights, y, 50 * X[:, 0]))
    ]
    np.testing.assert_allclose(*fits, atol=1e-8)


def test_copies_of_a_few_misfitted_rows_do_not_end_the_steering():
    """Counts repeat, and their logarithm is steep in a corner that holds little of the trace."""
    X = np.random.default_rng(0).geometric(0.05, (6000, 2)).astype(float)
    X[:3000] = X[:3000] // 8 + 1
    y = np.log(X.sum(axis=1) - 1.9)
    options = {"kernel": "matern", "kernel_params": {"nu": 0.5}, "gamma": 1e-4, "random_state": 0}
    model = KernelRidge(1e-9, n_components=400, **options).fit(X, y)
    assert abs(model.predict(X) - y).max() < 0.02  # landmarks for the trace leave 0.04
