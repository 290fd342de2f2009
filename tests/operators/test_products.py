"""Nyström on operators known by their products, and the sketches beneath it."""

import numpy as np
import pytest
from scipy import linalg
from scipy.sparse.linalg import aslinearoperator, cg

import colsel
from colsel import gallery
from colsel.linalg import sketches
from colsel.linalg.qr import thin_qr
from colsel.linalg.square_root import apply_square_root

KERNEL = colsel.Kernel(gallery.gaussian_cloud(500, 3, rng=0), gamma=0.5)
K = KERNEL.to_dense()
FORMS = {
    "diagonal": {"diagonal": K.diagonal()},
    "factor": {"factor": aslinearoperator(linalg.cholesky(K + 1e-12 * np.eye(500), lower=True))},
    "features": {"factor": KERNEL.fourier_features(200, rng=0)},
    "products": {"n": 500},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("k", [20, 80])
def test_each_form_comes_near_exact_scores_and_knows_its_error(form, k):
    result = colsel.nystrom(colsel.Operator(lambda X: K @ X, **FORMS[form]), k, rng=0)
    direct = np.trace(K - result.to_dense()) / 500
    assert isinstance(result.error, colsel.Estimate) == (form != "diagonal")
    assert abs(result.error - direct) <= 4 * getattr(result.error, "standard_error", 1e-12)
    assert direct < 1.3 * colsel.nystrom(K, k).error


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("n", [50, 450])
def test_a_complex_operator_of_low_rank_stops_there(scale, n):
    low = gallery.with_eigenvalues(np.arange(1.0, 7), n, dtype=complex, rng=0)
    result = colsel.nystrom(aslinearoperator(low * scale), 10, rng=0)
    assert len(result.indices) == 6 and result.stop_reason == "rank"
    np.testing.assert_allclose(result.to_dense() / scale, low, atol=1e-9)


def test_exact_scores_are_those_of_the_stored_matrix():
    result = colsel.nystrom(colsel.Operator(K, K.diagonal()), 10, scores="exact")
    assert result.indices.tolist() == colsel.nystrom(K, 10).indices.tolist()


def test_an_operator_is_a_linear_operator():
    operator = colsel.Operator(lambda X: K @ X + X, n=500)
    np.testing.assert_allclose(operator @ cg(operator, np.ones(500), rtol=1e-10)[0], 1)


@pytest.mark.parametrize(
    ("matmat", "options", "message"),
    [
        (lambda X: X, {}, "give the size"),
        (K, {"n": 3}, "of one size"),
        (K[:, :9], {}, "square"),
        (lambda X: X[1:], {"n": 500}, "gave shape"),
        (lambda X: X * np.nan, {"n": 500}, "must be finite"),
        (np.triu(K), {}, "not symmetric"),
        (K - 3 * np.eye(500), {}, "not positive semidefinite"),
        (K, {"diagonal": -np.ones(500)}, "not positive semidefinite"),
        (K, {"diagonal": np.full(500, 2.0)}, "not exact"),
    ],
)
def test_bad_operators_are_refused(matmat, options, message):
    with pytest.raises(colsel.InputError, match=message):
        colsel.nystrom(colsel.Operator(matmat, **options), 5, rng=0)


def test_the_polynomial_is_the_square_root():
    M = gallery.with_eigenvalues(np.linspace(1, 9, 200), 200, dtype=complex, rng=0)
    block = np.random.default_rng(1).standard_normal((200, 4)) + 0j
    found = apply_square_root(M.__matmul__, block, 20, np.random.default_rng(0))
    np.testing.assert_allclose(found, linalg.sqrtm(M) @ block, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf", "gamma": 0.3},
        {"kernel": "laplacian", "length_scale": [1, 3]},
        {"kernel": "matern", "nu": 0.5},
        {"kernel": "matern", "nu": 2.5, "length_scale": 2},
    ],
)
def test_fourier_features_factor_the_kernel(options):
    kernel = colsel.Kernel(gallery.gaussian_cloud(20, rng=0) + 1e8, **options)
    Z = kernel.fourier_features(40_000, rng=0)
    np.testing.assert_allclose(Z @ Z.T, kernel.to_dense(), atol=0.025)


def test_other_kernels_have_no_fourier_features():
    with pytest.raises(colsel.InputError, match="shift-invariant"):
        colsel.Kernel(np.eye(3), "poly").fourier_features(5)


@pytest.mark.parametrize("make", [sketches.count_sketch, sketches.srft_matrix])
def test_sketches_keep_lengths_on_average(make):
    rng = np.random.default_rng(0)
    mean = sum(S.T @ S for S in (make(4, 10, rng) for _ in range(600))) / 600
    assert abs(mean - np.eye(10)).max() < 0.15


@pytest.mark.parametrize("decades", [2, 15])
def test_thin_qr_is_orthonormal_however_ill_conditioned(decades):
    C = gallery.with_singular_values(np.logspace(0, -decades, 60), (5000, 60), rng=0)
    Q, R = thin_qr(C)
    assert abs(Q.T @ Q - np.eye(60)).max() < 1e-14 and abs(Q @ np.triu(R) - C).max() < 1e-15
