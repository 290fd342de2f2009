"""Feature, sample and sensor selection against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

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
    rows, labels = SampleSelector(6, kernel="linear").fit_resample(X.T, np.arange(40))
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
    residual = field.copy()
    for _ in range(9):
        scores = np.sum(residual**2, axis=0) / (residual.diagonal() + 0.25)
        scores[picks] = 0
        picks.append(j := scores.argmax())
        residual -= np.outer(residual[j], residual[j] / (residual[j, j] + 0.25))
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


def test_dead_sensors_and_deviations_are_the_posterior_of_the_others():
    X = snapshots()
    model = SensorPlacement(7, noise=0.5, mask=[39]).fit(X)
    readings = X[:4, model.sensors_]
    readings[1, 2] = readings[2, :4] = readings[3] = np.nan
    fields, deviations = model.reconstruct(readings, return_std=True)
    prior, mean = np.cov(X[:, :39].T, bias=True), X[:, :39].mean(axis=0)
    for values, field, deviation in zip(readings, fields, deviations, strict=True):
        sites = model.sensors_[~np.isnan(values)]
        gain = np.linalg.solve(
            prior[np.ix_(sites, sites)] + 0.25 * np.eye(len(sites)), prior[sites]
        )
        close(field[:39], mean + (values[~np.isnan(values)] - mean[sites]) @ gain, atol=1e-6)
        close(deviation[:39] ** 2, np.diag(prior - prior[:, sites] @ gain), atol=1e-6)
    assert np.isnan(deviations[:, 39]).all()
    close(model.std_, deviations[0])
    close(model.reconstruct(np.ma.masked_invalid(readings[1])), fields[1])


def test_deviations_cover_a_field_that_the_modes_miss():
    orders = np.arange(1, 101)[:, None]
    waves = np.cos(np.pi * orders * np.linspace(0, 1, 200)) / orders
    X = np.random.default_rng(0).standard_normal((600, 100)) @ waves
    model = SensorPlacement(5).fit(X[:300])
    field, deviations = model.reconstruct(X[300:, model.sensors_], return_std=True)
    covered = np.delete(abs(field - X[300:]) < 1.96 * deviations, model.sensors_, axis=1)
    assert 0.92 < covered.mean() < 0.98
    close(deviations[:, model.sensors_], 0, atol=1e-6)


def test_sensors_are_greedy_among_the_sites_that_are_far_enough():
    X, places = snapshots(), np.arange(40) * 0.1
    residual, picks, free = np.cov(X.T, bias=True), [], np.ones(40, bool)
    while free.any():
        scores = free * np.sum(residual**2, axis=0) / (residual.diagonal() + 0.25)
        picks.append(j := scores.argmax() if picks else 20)
        residual -= np.outer(residual[j], residual[j] / (residual[j, j] + 0.25))
        free &= abs(np.arange(40) - j) >= 3
    model = SensorPlacement(20, noise=0.5, include=[20], min_distance=0.3, coordinates=places)
    with pytest.warns(UserWarning, match=f"only {len(picks)} of 20"):
        assert model.fit(X).sensors_.tolist() == picks
    for change, message in [
        ({"coordinates": None}, "needs the sites' coordinates"),
        ({"coordinates": places[1:]}, "each of 40 sites"),
        ({"coordinates": places * np.nan}, "site 0"),
        ({"refine": True}, "without refine"),
    ]:
        with pytest.raises(InputError, match=message):
            clone(model).set_params(**change).fit(X)
