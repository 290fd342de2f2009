"""Each preconditioner of the exact fit reaches the solution of the dense system."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import solve
from scipy.sparse.linalg import lsqr
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from colsel import Kernel, NumericalError
from colsel.estimators import KernelRidge, KernelRidgeClassifier
from colsel.learning import dual_ridge, probabilities
from colsel.learning.ridge_matrix import RidgeMatrix

close = np.testing.assert_allclose


def problem(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=n)
    weights = rng.uniform(0, 2, n)
    weights[::50] = 0
    # The targets are dependent, of unlike sizes, and one is zero.
    return X, np.column_stack([y, 1e-3 * y, 0 * y, 3 + X[:, -1]]), weights


def assert_optimal(model, rows_of_K, y, weights, tolerance):
    """The exact fit has alpha·coefficients = w·(y − fit), which sum to zero with an intercept."""
    count = len(rows_of_K)
    residuals = y[:count] - rows_of_K @ model.dual_coef_ - model.intercept_
    errors = model.alpha_ * model.dual_coef_[:count] - weights[:count, None] * residuals
    assert np.all(abs(errors) <= tolerance * abs(y).max(axis=0) + 1e-10)
    if model.fit_intercept:
        close(model.dual_coef_.sum(axis=0), 0, atol=1e-10 * abs(model.dual_coef_).sum())


@pytest.fixture
def no_factor(monkeypatch):
    """As if the matrix were too large to factor."""
    monkeypatch.setattr(RidgeMatrix, "factor_cost", lambda self, single: np.inf)


@pytest.mark.parametrize(
    ("n", "alpha", "kernel", "single"),
    [
        (1499, 1e-3, "rbf", False),
        (1500, 1e-3, "rbf", True),
        (1500, 1e-6, "rbf", False),
        (1500, 1e-3, "precomputed", True),
        (1500, 1e-3, "sigmoid", False),
    ],
)
@pytest.mark.parametrize("intercept", [False, True])
def test_factors_in_single_and_double_precision(n, alpha, kernel, single, intercept):
    X, y, weights = problem(n, 60 if intercept else 4)
    K = pairwise_kernels(X, metric=kernel.replace("precomputed", "rbf"), gamma=0.5)
    model = KernelRidge(alpha, kernel=kernel, gamma=0.5, fit_intercept=intercept)
    model.fit(K if kernel == "precomputed" else X, y, weights)
    assert model.solver_ == "direct"
    assert (model.n_iter_ > 1) == single
    assert_optimal(model, K, y, weights, 1e-6)


@pytest.mark.parametrize(
    ("kernel", "d", "gamma", "alpha"),
    [
        ("rbf", 4, 0.05, 1e-5),
        ("rbf", 60, 0.01, 0.1),
        ("rbf", 4, 1e3, 1e-6),
        ("laplacian", 4, 0.2, 0.1),
        ("poly", 4, 1, 1e-2),
        ("cosine", 300, None, 1e-2),
        ("precomputed", 4, 0.1, 0.1),
    ],
)
def test_low_rank_preconditioners(no_factor, kernel, d, gamma, alpha):
    X, y, weights = problem(1500, d)
    weights[weights > 0] += 0.5
    K = pairwise_kernels(
        X, metric=kernel.replace("precomputed", "rbf"), filter_params=True, gamma=gamma
    )
    model = KernelRidge(alpha, kernel=kernel, gamma=gamma, solver="cg", fit_intercept=True)
    model.fit(K if kernel == "precomputed" else X, y, weights)
    assert_optimal(model, K, y, weights, 1e-6)


def test_iterations_that_cannot_converge_give_way_to_a_factor_or_say_so(request):
    X, y, weights = problem(600, 2)
    model = KernelRidge(1e-9, kernel="rbf", gamma=3, solver="cg", n_components=1)
    assert_optimal(model.fit(X, y[:, :1], weights), rbf_kernel(X, gamma=3), y[:, :1], weights, 1e-4)
    request.getfixturevalue("no_factor")
    with pytest.raises(NumericalError, match="too many to factor"):
        model.fit(X, y[:, 0])


def test_several_penalties_past_the_size_of_a_spectrum(monkeypatch):
    monkeypatch.setattr(dual_ridge, "MOST_ROWS_FOR_SPECTRUM", 100)
    X, y, _ = problem(101, 3)
    alphas = np.array([0.1, 1, 2, 3])
    K = rbf_kernel(X)
    fits = np.array([K @ solve(K + alpha * np.eye(101), y) for alpha in alphas])
    model = KernelRidge(alphas, kernel="rbf", solver="cg").fit(X, y)
    close(model.predict(X), np.einsum("jij->ij", fits), atol=1e-10)
    close(model.predict_path(X, alphas), fits, atol=1e-10)


@pytest.mark.parametrize(("solver", "d"), [("auto", 1), ("cg", 2)])
def test_fourier_modes_fit_and_predict_many_points(solver, d):
    pytest.importorskip("finufft")
    X, y, weights = problem(26_000, d)
    X = np.random.default_rng(1).uniform(0, 15 if d == 2 else 300, X.shape)
    X[:4] *= -5
    model = KernelRidge(0.01, kernel="rbf", gamma=0.3, solver=solver, fit_intercept=True)
    model = pickle.loads(pickle.dumps(model.fit(X, y[:, :1], weights)))
    K = Kernel(X, gamma=0.3)
    assert model.solver_ == "cg" and model.n_iter_ < 30
    assert_optimal(model, K.cross(X[:60]), y[:, :1], weights, 1e-4 if solver == "auto" else 1e-6)
    new = X[:3000] + 0.1
    close(
        model.predict(new)[:60], K.cross(new[:60]) @ model.dual_coef_ + model.intercept_, atol=1e-8
    )


def test_probabilities_of_an_exact_fit_too_large_to_invert(monkeypatch):
    X, y, _ = problem(900, 3)
    labels = y[:, 0] + X[:, 1] > np.random.default_rng(1).normal(size=900)
    model = KernelRidgeClassifier(0.1, gamma=2)
    expected = model.fit(X, labels).predict_proba(X + 0.1)
    monkeypatch.setattr(probabilities, "_MOST_INVERTED", 899)
    assert 0 < abs(model.fit(X, labels).predict_proba(X + 0.1) - expected).mean() < 0.05


def test_a_sparse_precomputed_kernel_stays_sparse():
    n = 60_000
    K = sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")
    _, y, weights = problem(n, 1)
    model = KernelRidge(kernel="precomputed", solver="cg", n_components=4).fit(K, y, weights)
    assert_optimal(model, K[:20].toarray(), y, weights, 1e-6)


def test_a_wide_linear_kernel_of_many_rows_is_exact():
    rng = np.random.default_rng(0)
    X = sparse.random_array((26_000, 5000), density=1e-3, rng=rng, format="csr")
    y = X @ rng.normal(size=5000) + rng.normal(size=26_000)
    model = KernelRidge().fit(X, y)
    close(model.coef_, lsqr(X, y, damp=1, atol=1e-12, btol=1e-12)[0], atol=1e-3)
