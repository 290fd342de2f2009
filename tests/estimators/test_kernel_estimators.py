"""The landmark estimators against dense formulas and scikit-learn."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import kernel_approximation, kernel_ridge
from sklearn.datasets import make_blobs
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import cross_val_score

import colsel
from colsel import InputError
from colsel.estimators import (
    KernelPCA,
    KernelRidge,
    KernelRidgeClassifier,
    Nystroem,
)
from colsel.selection import registry
from colsel.shards import rows as shards
from tests.routes import keep_no_factor

close = np.testing.assert_allclose
MANY = 3000
"""Enough rows for selection to go through samples and passes."""


def cloud(n, d=3, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def rbf(X, Y, gamma=0.5):
    return np.exp(-gamma * cdist(X, Y, "sqeuclidean"))


def residuals(X, landmarks, gamma=0.5):
    lower = np.linalg.cholesky(rbf(landmarks, landmarks, gamma))
    return 1 - np.sum(np.linalg.solve(lower, rbf(landmarks, X, gamma)) ** 2, axis=0)


def nystroem(k, **options):
    return Nystroem(**{"gamma": 0.5, "n_components": k, "random_state": 0, **options})


def regression(n):
    X, rng = cloud(n), np.random.default_rng(1)
    return X, 5 + np.sin(X[:, :2]) + 0.1 * rng.standard_normal((n, 2)), 2 * rng.random(n)


@pytest.fixture(autouse=True)
def no_room_for_a_factor(monkeypatch):
    keep_no_factor(monkeypatch)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "_ROWS", 701)


@pytest.mark.parametrize("n", [200, MANY])
def test_features_error_and_attributes_agree_with_the_definition(n, small_shards):
    X, new = cloud(n), cloud(20, seed=1)
    model = nystroem(120).fit(X)
    landmarks, F = X[model.component_indices_], model.transform(new)
    close(model.components_, landmarks)
    close(F, rbf(new, landmarks) @ model.normalization_.T, atol=1e-10)
    C = rbf(new, landmarks)
    close(F @ F.T, C @ np.linalg.solve(rbf(landmarks, landmarks), C.T), atol=1e-9)
    doubt = 4 * getattr(model.error_, "standard_error", 1e-10)
    close(model.error_, residuals(X, landmarks).mean(), atol=doubt)
    assert isinstance(model.error_, colsel.Estimate) == (n == MANY)
    close(nystroem(120).fit_transform(X), model.transform(X), atol=1e-10)


def test_streamed_selection_is_near_the_stored_one_and_far_below_uniform():
    X = cloud(8000)
    error, drawn = (
        residuals(X, nystroem(200, method=method).fit(X).components_).mean()
        for method in ("nuclear", "uniform")
    )
    assert error < 1.15 * colsel.nystrom(colsel.Kernel(X, gamma=0.5), 200, rng=0).error
    assert error < drawn / 2


@pytest.mark.parametrize("method", registry.names())
def test_every_method_serves(method):
    X = cloud(500 if method == "dpp" else 2100, 2)
    model = nystroem(24, method=method).fit(X)
    assert len(set(model.component_indices_)) == 24
    assert residuals(X, model.components_).mean() < 0.25


@pytest.mark.parametrize(("n", "tol"), [(300, 1e-3), (MANY, 1e-2), (MANY, 1e-10)])
def test_tol_is_met_by_the_fewest_leading_landmarks(n, tol):
    X = cloud(n, 2)
    model = nystroem(None, tol=tol).fit(X)
    errors = 1 - np.cumsum(np.mean(model.transform(X) ** 2, axis=0))
    assert model.stop_reason_ == "tol" and errors[-1] <= 1.001 * tol < 1.002 * errors[-2]
    close(model.error_, errors[-1], rtol=1e-3)


def test_rare_clusters_are_found_and_outliers_do_not_take_all():
    rng = np.random.default_rng(0)
    clusters = np.repeat(50 + 20 * np.arange(5.0), 12)[:, None] + rng.normal(0, 0.05, (60, 2))
    X = np.vstack([clusters, rng.uniform(1e3, 1e5, (150, 2)), 0.3 * cloud(40_000, 2)])
    picks = nystroem(60).fit(X).component_indices_
    assert set(picks[picks < 60] // 12) == set(range(5))
    assert residuals(X[210:], X[picks]).mean() < 1e-3


@pytest.mark.parametrize("copies", [8, 150])
@pytest.mark.parametrize("method", ["nuclear", "uniform"])
def test_columns_past_the_rank_are_zero(copies, method):
    X = np.tile(cloud(25), (copies, 1))
    model = nystroem(40, method=method).fit(X)
    F = model.transform(X[:25])
    assert F.shape == (25, 40) and not F[:, 25:].any() and model.stop_reason_ == "rank"
    if method == "nuclear":
        close(F @ F.T, rbf(X[:25], X[:25]), atol=1e-10)


@pytest.mark.parametrize("n", [30, MANY])
def test_a_kernel_of_zeros(n):
    X = np.zeros((n, 2))
    assert not Nystroem("linear", n_components=3).fit_transform(X).any()
    model = KernelRidge(kernel="linear", n_components=3, fit_intercept=True)
    close(model.fit(X, np.full(n, 2.0)).predict(X), 2)


@pytest.mark.parametrize("n", [150, MANY])
def test_shifts_scales_and_storage_change_nothing(n):
    X = np.round(4 * cloud(n))
    X.flags.writeable = False

    def error(Z, **options):
        return 1 - np.mean(
            np.sum(nystroem(30, gamma=0.02, **options).fit_transform(Z) ** 2, axis=1)
        )

    expected = error(X)
    for same in (X + 1e8, X.astype(int), np.asfortranarray(X), sparse.coo_array(X)):
        close(error(same), expected, rtol=0.05)
    F = nystroem(30, gamma=0.02).fit_transform(X.astype(np.float32))
    assert F.dtype == np.float32
    close(1 - np.mean(np.sum(F**2, axis=1)), expected, rtol=0.1)
    for scale in (1e-100, 1e100):
        F = Nystroem("linear", n_components=5).fit_transform(scale * X)[:9] / scale
        close(F @ F.T, X[:9] @ X[:9].T, atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "chi2", "cosine", "sigmoid"])
def test_uniform_is_scikit_learns_approximation(kernel):
    X, options = abs(cloud(80, 12)), {"n_components": 10, "gamma": 0.1, "random_state": 3}
    F = Nystroem(kernel, method="uniform", **options).fit_transform(X)
    G = kernel_approximation.Nystroem(kernel, **options).fit_transform(X)
    close(F @ F.T, G @ G.T, atol=1e-8)


def test_functions_of_two_points_and_matern():
    X = cloud(25)
    for model, K in [
        (Nystroem(lambda x, y, c: (x @ y + c) ** 2, kernel_params={"c": 2}), (X @ X.T + 2) ** 2),
        (Nystroem(Matern(2.0, nu=2.5)), Matern(2.0, nu=2.5)(X)),
        (Nystroem("matern", kernel_params={"nu": 0.5}), Matern(nu=0.5)(X)),
    ]:
        with pytest.warns(UserWarning, match="n_components > n_samples"):
            F = model.fit_transform(X)
        assert F.shape == (25, 25)
        close(F @ F.T, K, atol=1e-8)


def test_a_function_of_two_points_is_called_little_more_than_for_uniform_landmarks():
    X, calls = cloud(600), Counter()
    K = rbf(X, X)

    def entry(x, y):
        calls[min(x[0], y[0]), max(x[0], y[0])] += 1
        return K[int(x[0]), int(y[0])]

    model = Nystroem(entry, n_components=40, random_state=0)
    F = model.fit_transform(np.arange(600)[:, None])
    assert calls.total() < 1.1 * 600 * 40
    assert sum(count - 1 for (i, j), count in calls.items() if i != j) <= 30  # the symmetry check
    close(1 - np.sum(F**2) / 600, residuals(X, X[model.component_indices_]).mean())
    assert model.error_ < 0.85 * np.mean([residuals(X, part).mean() for part in np.split(X, 15)])
    calls.clear()
    F = model.set_params(n_components=None, tol=0.1).fit_transform(np.arange(600)[:, None])
    assert calls.total() < 1.3 * F.size and 1 - np.sum(F**2) / 600 <= 0.1


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_kept_factor_agrees_with_transform_where_the_rank_runs_out(dtype, monkeypatch):
    monkeypatch.undo()
    X, model = cloud(MANY, 2).astype(dtype), nystroem(250, gamma=0.1)
    F = model.fit_transform(X)
    assert model.stop_reason_ == "rank" and not isinstance(model.error_, colsel.Estimate)
    close(F, model.transform(X), atol=10 * np.finfo(dtype).eps ** 0.5)
    close(F[:200] @ F.T, rbf(X[:200], X, 0.1), atol=np.finfo(dtype).eps ** 0.4)


def test_own_landmarks_and_precomputed_kernels():
    X, new, rows = cloud(60), cloud(7, seed=1), [9, 3, 40]
    expected = rbf(new, X[rows]) @ np.linalg.solve(rbf(X[rows], X[rows]), rbf(X[rows], new))
    for F in (
        nystroem(50, landmarks=rows).fit(X).transform(new),
        nystroem(50, landmarks=X[rows]).fit(X[:2]).transform(new),
        Nystroem("precomputed", landmarks=rows).fit(rbf(X, X)).transform(rbf(new, X)),
    ):
        close(F @ F.T, expected, atol=1e-12)
    K = rbf(X, X)
    model = Nystroem("precomputed", n_components=10).fit(K)
    close(model.error_, residuals(X, X[model.component_indices_]).mean())
    close(1 - np.sum(model.transform(K) ** 2) / 60, model.error_)
    ours = cross_val_score(KernelRidge(kernel="precomputed", n_components=40), K, X[:, 0], cv=3)
    close(ours, cross_val_score(kernel_ridge.KernelRidge(kernel="precomputed"), K, X[:, 0], cv=3))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Nystroem("sigmoid", n_components=3), 'method="uniform"'),
        (Nystroem("precomputed", n_components=3), "square"),
        (Nystroem(n_components=None), "n_components, tol or both"),
        (Nystroem(n_components=3, method="best"), "not known"),
        (Nystroem(landmarks=[0, 20]), "outside the range"),
        (Nystroem(landmarks=np.ones((2, 5))), "3 features"),
        (Nystroem(np.dot, gamma=1, n_components=3), "kernel_params"),
        (KernelRidge([1, 2, 3], n_components=3), "one for each target"),
        (KernelRidge(alphas=[-1], n_components=3), "not negative"),
        (KernelRidge(0, solver="cg", n_components=3), "positive alpha"),
    ],
)
def test_bad_requests_name_their_cause(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(cloud(20), cloud(20, 2))


def test_bad_data_is_located():
    X, y, weights = regression(120)
    with pytest.raises(InputError, match="negative"):
        KernelRidge().fit(X, y, -weights)
    with pytest.raises(ValueError, match="zero"):
        KernelRidge().fit(X, y, 0 * weights)
    with pytest.raises(InputError, match="120 rows"):
        KernelRidge().fit(X, y[1:])
    X[7, 2] = np.nan
    with pytest.raises(InputError, match=r"X\[7, 2\] is nan"):
        Nystroem().fit(X)
    with pytest.raises(colsel.SizeError):
        Nystroem(n_components=10**6).fit(np.zeros((10**6, 1)))


def test_fitting_holds_no_tall_array():
    X = cloud(100_000, 2)
    tracemalloc.start()
    KernelRidge(kernel="rbf", gamma=5, n_components=200, random_state=0).fit(X, X[:, 0]).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 200 * 8 / 2


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("k", "gamma"), [(40, 3), (300, 1), (200, 0.05)])
def test_ridge_is_ridge_on_the_features(intercept, k, gamma, small_shards):
    X, y, weights = regression(MANY)
    weights[:800] = 0
    alphas, new = [1e-5, 0.3], cloud(50, seed=2)
    options = {
        "kernel": "rbf",
        "gamma": gamma,
        "n_components": k,
        "fit_intercept": intercept,
        "random_state": 0,
    }
    model = KernelRidge(alphas[0], **options).fit(X, y, weights)
    assert model.component_indices_.min() >= 800
    features = Nystroem(gamma=gamma, landmarks=model.components_).fit(X).transform
    fits = [Ridge(a, fit_intercept=intercept).fit(features(X), y, weights) for a in alphas]
    expected = np.array([fit.predict(features(new)) for fit in fits])
    close(model.predict(new), expected[0], atol=2e-5)
    close(model.predict_path(new, alphas), expected, atol=2e-5)
    by_hand = rbf(new, model.components_, gamma) @ model.dual_coef_ + model.intercept_
    close(model.predict(new), by_hand, atol=1e-6)
    same = model.component_indices_
    each = KernelRidge(alphas, **options, landmarks=same).fit(X, y, weights).predict(new)
    close(each, expected.diagonal(axis1=0, axis2=2), atol=2e-5)


@pytest.mark.parametrize("intercept", [False, True])
def test_leave_one_out_equals_refitting(intercept):
    X, y, weights = regression(30)
    alphas, options = (
        [1e-3, 0.1, 10],
        {"kernel": "rbf", "landmarks": X[:8], "fit_intercept": intercept},
    )
    model, errors = KernelRidge(alphas=alphas, **options).fit(X, y, weights), []
    for i, rest in enumerate(~np.eye(30, dtype=bool)):
        fit = KernelRidge(**options).fit(X[rest], y[rest], weights[rest])
        errors.append(np.mean((fit.predict_path(X[[i]], alphas) - y[i]) ** 2, axis=(1, 2)))
    close(model.cv_errors_, np.average(errors, axis=0, weights=weights))
    assert model.alpha_ == alphas[model.cv_errors_.argmin()]


@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_conjugate_gradients_give_the_exact_solution(precomputed, intercept):
    X, y, weights = regression(300)
    K, new, ones = rbf(X, X), cloud(9, seed=2), np.ones((300, int(intercept)))
    system = np.block([[K + np.diag(0.01 / weights), ones], [ones.T, 0 * ones.T @ ones]])
    solution = np.linalg.solve(system, np.vstack([y, 0 * ones.T @ y]))
    model = KernelRidge(0.01, kernel="rbf", solver="cg", fit_intercept=intercept, random_state=0)
    model.set_params(**{"kernel": "precomputed"} if precomputed else {"gamma": 0.5})
    model.fit(K if precomputed else X, y, weights)
    found = model.predict(rbf(new, X) if precomputed else new)
    close(found, np.hstack([rbf(new, X), ones[:9]]) @ solution, atol=1e-7)
    steps = model.n_iter_
    assert (
        model.set_params(n_components=1).fit(K if precomputed else X, y, weights).n_iter_
        > 3 * steps
    )


@pytest.mark.parametrize("solver", ["landmarks", "cg"])
def test_float32_with_a_large_offset(solver):
    X, y, _ = regression(MANY if solver == "landmarks" else 300)
    model = KernelRidge(
        0.1, kernel="rbf", gamma=0.3, fit_intercept=True, solver=solver, random_state=0
    )
    expected = model.fit(X, y + 1e3).predict(X)
    found = model.fit(X.astype(np.float32), y + 1e3).predict(X.astype(np.float32))
    assert found.dtype == np.float32 and np.sqrt(np.mean((found - expected) ** 2)) < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_classifier_is_a_ridge_classifier_on_the_features(classes):
    X, y = make_blobs([90, 20, 40][:classes], cluster_std=3, random_state=0)
    labels = np.array(["b", "c", "a"])[y]
    model = KernelRidgeClassifier(gamma=0.1, n_components=20, class_weight="balanced").fit(
        X, labels
    )
    F = Nystroem(gamma=0.1, landmarks=model.components_).fit_transform(X)
    expected = RidgeClassifier(class_weight="balanced").fit(F, labels)
    close(model.decision_function(X), expected.decision_function(F), atol=1e-8)
    assert (model.predict(X) == expected.predict(F)).all()


@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
@pytest.mark.parametrize("n", [150, MANY])
def test_other_array_libraries_get_their_own_arrays_back(library, n):
    xp = pytest.importorskip(library)
    place = {"device": xp.Device("device1")} if library != "torch" else {}
    X, y, weights = regression(n)
    Z, targets = xp.asarray(X, **place), xp.asarray(y, **place)

    def check(found, expected):
        assert type(found) is type(Z) and found.device == Z.device
        found = found if library == "torch" else found.to_device(xp.Device("CPU_DEVICE"))
        close(np.from_dlpack(found), expected, atol=1e-6)

    for model in (
        nystroem(110),
        nystroem(9, method="uniform"),
        KernelPCA(2, n_landmarks=30, random_state=0),
    ):
        check(model.fit_transform(Z), model.fit_transform(X))
    model = KernelRidge(
        kernel="rbf", gamma=2, n_components=110, alphas=[0.1, 1], fit_intercept=True, random_state=0
    )
    check(model.fit(Z, targets, weights).predict(Z), model.fit(X, y, weights).predict(X))
    check(model.predict_path(Z, [1, 2]), model.predict_path(X, [1, 2]))
    if n < MANY:
        model.set_params(solver="cg")
        check(model.fit(Z, targets[:, 0]).predict(Z), model.fit(X, y[:, 0]).predict(X))
