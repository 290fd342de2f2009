"""Feature, sample and sensor selection against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from colsel import InputError
from colsel.estimators import ColumnSelector, SampleSelector, SensorPlacement

close = np.testing.assert_allclose


def snapshots(m=60, n=40, rank=5, noise=0.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n))
    return X + noise * rng.standard_normal((m, n))


def misfit(X, columns):
    return np.linalg.norm(X - X[:, columns] @ np.linalg.lstsq(X[:, columns], X)[0])


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_matrix])
def test_selectors_are_greedy_least_squares(store):
    X, picks = snapshots(noise=0.3), []
    for _ in range(6):
        picks.append(min(range(40), key=lambda j: misfit(X, [*picks, j])))
    model = ColumnSelector(6).fit(store(X))
    assert model.indices_.tolist() == picks
    close(model.error_ * np.linalg.norm(X), misfit(X, picks))
    close(np.linalg.norm(model.reconstruct(model.transform(store(X))) - X), misfit(X, picks))
    rows, labels = SampleSelector(6).fit_resample(X.T, np.arange(40))
    assert labels.tolist() == sorted(picks) and (rows == X.T[labels]).all()


def test_sizes_names_and_constraints():
    X = pd.DataFrame(snapshots(n=8, noise=0.01), columns=list("abcdefgh"))
    counts = [len(ColumnSelector(size).fit(X).indices_) for size in (None, 0.25, 1.0, 1)]
    assert counts == [4, 2, 8, 1]
    assert len(ColumnSelector(tol=0.02).fit(X).indices_) == 5
    model = ColumnSelector(3, include=["h"], exclude=list("abcde")).fit(X)
    assert model.indices_[0] == 7 and model.get_feature_names_out().tolist() == list("fgh")
    with pytest.warns(UserWarning, match="lowered to 8"):
        ColumnSelector(9).fit(X)
    with pytest.warns(UserWarning, match="only 5 of 7"):
        ColumnSelector(7).fit(snapshots())
    with pytest.raises(InputError, match="'z'"):
        ColumnSelector(2, include=["z"]).fit(X)


@pytest.mark.parametrize("count", [5, 12, 40])
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_a_field_of_low_rank_is_rebuilt_exactly(count, scale):
    X = scale * (290 + snapshots())
    model = SensorPlacement(count).fit(X[:30])
    assert len(set(model.sensors_)) == count and model.n_modes_ == 5
    close(model.inverse_transform(model.transform(X[30:])), X[30:], rtol=1e-8)


@pytest.mark.parametrize("n", [40, 2000])
def test_sensors_are_greedy_and_the_field_is_the_posterior_mean(n):
    X = snapshots(n=n)
    field, picks = np.cov(X.T, bias=True), []
    residual = field + 0.25 * np.eye(n)
    for _ in range(9):
        picks.append(j := np.argmax(np.sum(residual**2, axis=0) / (residual.diagonal() + 1e-12)))
        residual -= np.outer(residual[j], residual[j] / residual[j, j])
    model = SensorPlacement(9, noise=0.5).fit(X)
    assert model.sensors_.tolist() == picks
    readings, mean = np.arange(9.0), X.mean(axis=0)
    weights = np.linalg.solve(
        field[np.ix_(picks, picks)] + 0.25 * np.eye(9), readings - mean[picks]
    )
    close(model.reconstruct(readings), mean + field[:, picks] @ weights, atol=1e-6)


@pytest.mark.parametrize("modes", [None, 5])
def test_more_sensors_keep_helping_past_the_modes_and_the_snapshots(modes):
    X = snapshots(120, 200, noise=0.5)
    scores = [SensorPlacement(k, n_modes=modes).fit(X[:20]).score(X[20:]) for k in (5, 10, 19, 60)]
    assert scores == sorted(scores) and scores[-1] > -0.55


def test_required_forbidden_and_masked_sites():
    X = snapshots()
    best = SensorPlacement(3).fit(X).sensors_
    land = np.setdiff1d(np.arange(1, 40), best)[:4]
    masked = np.ma.masked_array(X, np.broadcast_to(np.isin(np.arange(40), land), X.shape))
    for data, mask in [(masked, None), (masked.filled(np.nan), None), (masked.filled(1e20), land)]:
        model = SensorPlacement(6, include=[0], exclude=best, mask=mask).fit(data)
        assert model.sensors_[0] == 0 and not {*best, *land} & set(model.sensors_)
        close(model.reconstruct(model.transform(data)), masked.filled(np.nan), atol=1e-6)
    with pytest.raises(InputError, match="masked site"):
        SensorPlacement(include=land[:1]).fit(masked)
    with pytest.raises(InputError, match="both include and exclude"):
        SensorPlacement(include=[0], exclude=[0]).fit(masked)
    with pytest.raises(InputError, match="2 readings for 6"):
        model.reconstruct([1, 2])
    X[3, 9] = np.nan
    with pytest.raises(InputError, match=r"X\[3, 9\]"):
        SensorPlacement().fit(X)
