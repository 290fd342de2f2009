"""By default, kernel ridge predicts as the exact fit does, on each side of every threshold."""

import inspect

import numpy as np
import pytest
from scipy import sparse
from sklearn import kernel_approximation, kernel_ridge
from sklearn.datasets import make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel

from colsel import InputError
from colsel.estimators import KernelRidge, KernelRidgeClassifier, Nystroem, _ridge_base

close = np.testing.assert_allclose


def problem(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = np.column_stack([np.sin(2 * X[:, 0]), 5 + X[:, -1] ** 2])
    return X, y + 0.1 * rng.normal(size=(n, 2)), rng.uniform(0, 2, n)


def gap(found, expected, y):
    return np.max(np.sqrt(np.mean((found - expected) ** 2, axis=0)) / y.std(axis=0))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(KernelRidge, kernel_ridge.KernelRidge), (Nystroem, kernel_approximation.Nystroem)],
)
def test_shared_parameters_have_scikit_learns_defaults(ours, theirs):
    own = inspect.signature(ours).parameters
    for name, parameter in inspect.signature(theirs).parameters.items():
        assert (own[name].default, own[name].kind) == (parameter.default, parameter.kind)


@pytest.mark.filterwarnings("ignore:Singular matrix in solving dual")
@pytest.mark.parametrize("d", [4, 90])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": np.array([0.1, 3.0])},
        {"kernel": "rbf", "alpha": np.array([0.1, 3.0])},
        {"kernel": "laplacian", "alpha": 0},
        {"kernel": "poly"},
        {"kernel": "cosine", "gamma": 3},
        {"kernel": "sigmoid"},
    ],
    ids=str,
)
def test_a_call_written_for_scikit_learn_gives_its_model(options, store, d):
    X, y, weights = problem(70, d)
    new = store(problem(9, d, seed=1)[0])
    ours = KernelRidge(**options).fit(store(X), y, weights)
    theirs = kernel_ridge.KernelRidge(**options).fit(store(X), y, weights)
    close(ours.predict(new), theirs.predict(new), atol=1e-8)
    close(ours.dual_coef_, theirs.dual_coef_, atol=1e-7)
    assert abs(ours.X_fit_ - theirs.X_fit_).max() == 0


@pytest.mark.filterwarnings("ignore:Singular matrix in solving dual")
def test_functions_and_matrices_as_kernels():
    X, y, _ = problem(30, 2)
    for kernel, given in [
        (RBF() + WhiteKernel(0.5), X),
        (lambda a, b: np.tanh(a @ b), X),
        ("precomputed", np.tanh(X @ X.T)),
    ]:
        ours = KernelRidge(0.1, kernel=kernel, gamma=7).fit(given, y)
        theirs = kernel_ridge.KernelRidge(0.1, kernel=kernel, gamma=7).fit(given, y)
        close(ours.predict(given[:5]), theirs.predict(given[:5]), atol=1e-8)


@pytest.mark.parametrize(
    ("n", "d", "gamma", "alpha", "solver"),
    [
        (2047, 2, 0.1, 1, "direct"),
        (2048, 2, 0.1, 1, "landmarks"),
        (2200, 2, 0.1, 1e-4, "landmarks"),
        (2200, 2, 100, 1, "direct"),
        (2200, 50, None, 1, "cg"),
        (2200, 50, 1e-4, 1e-3, "cg"),
    ],
)
def test_landmarks_are_kept_only_if_they_predict_as_the_exact_fit(n, d, gamma, alpha, solver):
    X, y, weights = problem(n, d)
    options = {"kernel": "rbf", "gamma": gamma, "alpha": alpha}
    ours = KernelRidge(random_state=0, **options).fit(X, y, weights)
    theirs = kernel_ridge.KernelRidge(**options).fit(X, y, weights)
    new = problem(300, d, seed=1)[0]
    assert ours.solver_ == solver
    assert gap(ours.predict(new), theirs.predict(new), y) < 1e-3


def test_a_few_isolated_rows_are_fitted():
    X, y, _ = problem(2500, 3)
    X[:3] = 100 * np.eye(3)
    options = {"kernel": "rbf", "gamma": 0.05}
    ours = KernelRidge(method="uniform", random_state=1, **options).fit(X, y)
    theirs = kernel_ridge.KernelRidge(**options).fit(X, y)
    close(ours.predict(X[:3]), theirs.predict(X[:3]), atol=1e-3)


def test_past_the_size_of_an_exact_fit_landmarks_are_close_or_iterations_go_on(monkeypatch):
    monkeypatch.setattr(_ridge_base, "_MOST_ROWS", 2000)
    monkeypatch.setattr(_ridge_base, "_MOST_LANDMARKS", 600)
    X, y, _ = problem(2100, 3)
    ours = KernelRidge(0.1, kernel="rbf", gamma=1, random_state=0).fit(X, y)
    theirs = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=1).fit(X, y)
    assert len(ours.components_) == 600 and gap(ours.predict(X), theirs.predict(X), y) < 1e-2
    ours.set_params(gamma=50).fit(X, y)
    close(ours.predict(X), theirs.set_params(gamma=50).fit(X, y).predict(X), atol=1e-4)
    monkeypatch.setattr(_ridge_base, "_MOST_ITERATED_ROWS", 2099)
    with pytest.warns(ConvergenceWarning, match="600 landmarks for 2,100 rows"):
        ours.fit(X, y)


def beside_times(n, span=1e7):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=n), 1.7e9 + span * rng.random(n)])
    return X, 3 * X[:, 0]


@pytest.mark.parametrize("n", [500, 30_000])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("store", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("count", [None, 100])
def test_a_small_column_beside_unix_times(n, intercept, store, count):
    X, y = beside_times(n)
    model = KernelRidge(fit_intercept=intercept, n_components=count).fit(store(X), y)
    assert model.score(store(X), y) > 0.99999
    close(model.coef_[0], 3 * n / (n + 1), rtol=1e-3)


def test_the_difference_of_two_unix_times():
    X, y = beside_times(500, span=1e4)
    X[:, 0] += X[:, 1]
    assert KernelRidge().fit(X, y).score(X, y) > 0.9999


@pytest.mark.parametrize(
    "options", [{"kernel": "poly"}, {"solver": "landmarks"}, {"tol": 1e-9}, {"solver": "cg"}]
)
def test_a_kernel_that_rounds_a_column_away_names_the_scales(options):
    with pytest.raises(InputError, match=r"column 0 varies by .* scale of 1\.7\de\+09"):
        KernelRidge(**options).fit(*beside_times(200))


def test_no_penalty_with_dependent_and_constant_columns():
    X, y, _ = problem(50, 2)
    X = np.column_stack([X, X.sum(axis=1), np.full(50, 0.1), np.zeros(50)])
    close(KernelRidge(0).fit(X, y).predict(X), X @ np.linalg.lstsq(X, y)[0], atol=1e-8)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("kernel", "d"), [("linear", 3), ("linear", 30), ("rbf", 3)])
def test_leave_one_out_and_the_path_equal_refitting(kernel, d, intercept):
    X, y, weights = problem(20, d)
    X += 1
    weights[3] = 0
    alphas = [1e-3, 0.1, 10]
    options = {"kernel": kernel, "fit_intercept": intercept}
    errors = []
    for i, rest in enumerate(~np.eye(20, dtype=bool)):
        fits = [KernelRidge(a, **options).fit(X[rest], y[rest], weights[rest]) for a in alphas]
        path = np.array([fit.predict(X[[i]]) for fit in fits])
        close(fits[0].predict_path(X[[i]], alphas), path, atol=1e-8)
        errors.append(np.mean((path - y[i]) ** 2, axis=(1, 2)))
    model = KernelRidge(alphas=alphas, **options).fit(X, y, weights)
    close(model.cv_errors_, np.average(errors, axis=0, weights=weights), rtol=1e-6)


@pytest.mark.parametrize("d", [3, 80])
def test_the_linear_kernel_with_an_intercept_is_ridge(d):
    X, y, weights = problem(60, d)
    ours = KernelRidge(fit_intercept=True).fit(X + 3, y, weights)
    theirs = Ridge().fit(X + 3, y, weights)
    close(ours.coef_, theirs.coef_, atol=1e-9)
    close(ours.intercept_, theirs.intercept_, atol=1e-8)
    close(ours.X_fit_.T @ ours.dual_coef_, theirs.coef_.T, atol=1e-8)


def test_several_labels_a_row():
    X, y = make_multilabel_classification(80, random_state=0)
    ours = KernelRidgeClassifier(kernel="linear").fit(X, y)
    theirs = RidgeClassifier().fit(X, y)
    close(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_single_precision_in_and_out():
    X, y, _ = problem(300, 2)
    single = X.astype(np.float32)
    found = KernelRidge(1e-6, kernel="rbf").fit(single, y).predict(single)
    K = rbf_kernel(single.astype(float))
    assert found.dtype == np.float32
    close(found, K @ np.linalg.solve(K + 1e-6 * np.eye(300), y), atol=1e-4)


def test_a_polynomial_of_heavy_tailed_points_in_single_precision():
    X = np.random.default_rng(0).standard_t(2, (2100, 3)).astype(np.float32)
    y = np.sin(X[:, 0].astype(float))
    found = KernelRidge(kernel="poly").fit(X, y).predict(X)
    exact = kernel_ridge.KernelRidge(kernel="poly").fit(X.astype(float), y)
    assert gap(found, exact.predict(X.astype(float)), y) < 1e-3


def test_parameters_that_scikit_learn_would_ignore_are_refused():
    with pytest.raises(InputError, match="pass gamma= itself"):
        KernelRidge(kernel="rbf", kernel_params={"gamma": 2}).fit(*problem(9, 2))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_dask_arrays(kernel):
    da = pytest.importorskip("dask.array")
    X, y, weights = problem(400, 2)
    chunked = da.from_array(X, (150, 2))
    ours = KernelRidge(kernel=kernel, random_state=0).fit(chunked, y, weights)
    theirs = kernel_ridge.KernelRidge(kernel=kernel).fit(X, y, weights)
    close(ours.predict(chunked).compute(), theirs.predict(X), atol=1e-4)
    close(ours.score(chunked, y), theirs.score(X, y), atol=1e-4)
