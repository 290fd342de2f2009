"""ForwardSelector against least squares by brute force, and ColumnSelector in standard units."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold

from colsel import InputError
from colsel.estimators import ColumnSelector, ForwardSelector

close = np.testing.assert_allclose
stores = pytest.mark.parametrize("store", [np.asarray, csr_array])


@pytest.fixture(scope="module")
def table():
    """Correlated features in unequal units, some sparse and one constant, and two targets."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(120, 12)) + rng.normal(size=(120, 1))
    Z[:, 6:] *= rng.random((120, 6)) < 0.3
    Y = Z @ rng.normal(size=(12, 2)) + rng.normal(size=(120, 2))
    X = Z * 10.0 ** rng.integers(-2, 3, 12)
    X[:, 0] += 1e4
    X[:, 1] = 0.1
    return X, Y * [1, 1e3] + 7, rng.integers(0, 4, 120)


def greedy(X, Y, k, weights=None):
    def score(columns):
        return LinearRegression().fit(Z[:, columns], Y, weights).score(Z[:, columns], Y, weights)

    Z = (X - X[0]) / np.ptp(X, axis=0).clip(min=1e-300)
    picks = []
    for _ in range(k):
        others = [j for j in range(X.shape[1]) if j not in picks]
        picks.append(max(others, key=lambda j: score([*picks, j])))
    return picks, score(picks)


@stores
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("targets", [0, slice(None)])
def test_picks_and_fit_are_those_of_least_squares(table, store, weighted, targets):
    X, Y, weights = table
    y = Y[:, targets]
    weights = weights if weighted else None
    model = ForwardSelector(4).fit(store(X), y, weights)
    picks, score = greedy(X, y, 4, weights)
    assert model.indices_.tolist() == picks
    close(1 - model.error_**2, score)
    close(r2_score(y, X @ model.coef_.T + model.intercept_, sample_weight=weights), score)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_feature_may_have_any_unit(table, unit):
    X, Y, _ = table
    picks = ForwardSelector(4).fit(X, Y).indices_
    scaled = X.copy()
    scaled[:, picks[0]] *= unit
    assert ForwardSelector(4).fit(scaled, Y).indices_.tolist() == picks.tolist()


@pytest.mark.parametrize("spell", [int, float, str])
def test_classes_are_their_indicators_however_they_are_spelled(table, spell):
    X, Y, _ = table
    codes = np.array([2, 0, 1])[np.digitize(Y[:, 0], np.quantile(Y[:, 0], [0.3, 0.6]))]
    model = ForwardSelector(3).fit(X, codes.astype(spell))
    assert len(model.classes_) == 3
    assert model.indices_.tolist() == greedy(X, np.eye(3)[codes], 3)[0]
    numbers = ForwardSelector(3, targets="numbers").fit(X, codes)
    assert numbers.indices_.tolist() == greedy(X, codes, 3)[0]


def test_counts_are_numbers_and_even_codes_are_classes(table):
    X, y = load_diabetes(return_X_y=True)
    assert ForwardSelector(2).fit(X, y.astype(int)).classes_ is None
    assert len(ForwardSelector(2).fit(X, np.arange(len(X)) % 40).classes_) == 40
    assert len(ForwardSelector(2).fit(X, pd.Series(y // 10 + 0.5, dtype="category")).classes_) > 20


@stores
def test_cross_validation_picks_anew_in_each_fold(table, store):
    X, Y, weights = table
    y = Y[:, 0]
    model = ForwardSelector(cv=KFold(3)).fit(store(X), y, weights)
    for count in (1, 5):
        forecast = np.empty(len(y))
        for train, test in KFold(3).split(X):
            picks, _ = greedy(X[train], y[train], count, weights[train])
            fit = LinearRegression().fit(X[train][:, picks], y[train], weights[train])
            forecast[test] = fit.predict(X[test][:, picks])
        close(model.cv_scores_[count - 1], r2_score(y, forecast, sample_weight=weights), 1e-6)


@pytest.mark.parametrize("true", [3, 50])
def test_the_default_count_finds_the_true_features(true):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(600, 200))
    model = ForwardSelector().fit(X, X[:, :true].sum(axis=1) + 0.5 * rng.normal(size=600))
    assert model.support_[:true].all()
    assert len(model.indices_) <= true + 4


def test_names_groups_and_tol():
    X, y = load_digits(return_X_y=True, as_frame=True)
    model = ForwardSelector(cv=GroupKFold(2), include=["pixel_0_0"], exclude=["pixel_4_1"])
    names = model.fit(X, y, groups=X.index % 5).get_feature_names_out()
    assert "pixel_0_0" in names and "pixel_4_1" not in names
    errors = ForwardSelector(tol=0.8).fit(X, y).errors_
    assert errors[-1] <= 0.8 < errors[-2]
    with pytest.raises(InputError, match="GroupKFold"):
        ForwardSelector().fit(X, y, groups=y)


def test_refine_undoes_a_decoy():
    X = np.random.default_rng(2).normal(size=(200, 6))
    y = X[:, 0] + X[:, 1]
    X[:, 2] = y + 0.5 * X[:, 2]
    assert ForwardSelector(2).fit(X, y).indices_[0] == 2
    assert sorted(ForwardSelector(2, refine=True).fit(X, y).indices_) == [0, 1]


@stores
def test_column_selector_rebuilds_in_own_units_and_gives_each_r2(table, store):
    X = np.delete(table[0], 1, axis=1)
    model = ColumnSelector(4, standardize=True).fit(store(X))
    assert model.indices_.tolist() == greedy(X, X, 4)[0]
    rebuilt = model.reconstruct(model.transform(store(X)))
    close(model.explained_, r2_score(X, rebuilt, multioutput="raw_values"), atol=1e-7)
    close(1 - model.error_**2, model.explained_.mean())
