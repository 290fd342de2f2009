"""Whatever the operator, method and dtype, `nystrom` reports what it did."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator
from scipy.spatial.distance import cdist

import colsel
from tests.properties import awkward
from tests.properties.awkward import double, is_single, one_of


def check_nystrom(given, K, dtype, options, scale=1.0):
    """`given` stands for `scale`·K."""
    ny = colsel.nystrom(given, **options)
    F, total = double(ny.factor) / scale**0.5, K.trace().real or 1.0
    slack = 1e-4 if is_single(dtype) else 1e-11
    R = K - F @ F.conj().T
    assert ny.factor.dtype == dtype
    awkward.check_selection(ny.indices, ny, options, slack + awkward.doubt(ny.error))
    error = R.trace().real / total
    assert abs(ny.error - error) <= slack + awkward.doubt(ny.error), f"{ny} but it is {error}"
    assert np.linalg.eigvalsh(R)[0] >= -(slack**0.5) * total, "the residual is indefinite"
    assert abs(R[ny.indices]).max(initial=0) <= slack**0.5 * total, "a pick is not reproduced"
    if ny.stop_reason == "rank":
        left = np.delete(R.diagonal().real, options.get("exclude", [])).sum() / total
        assert left <= 30 * slack, f"{ny} with {left} left"
    if len(ny.indices):
        b = np.ones(len(K), dtype)
        x = double(ny.solve(b, shift=scale * total)) * scale
        assert np.allclose(F @ (F.conj().T @ x) + total * x, b, atol=slack), "solve"
    return ny


@pytest.mark.parametrize("seed", range(200))
def test_matrices_and_operators(seed):
    rng = np.random.default_rng(seed)
    n, dtype = awkward.side(rng), one_of(rng, awkward.DTYPES)
    A, kind = awkward.matrix(rng, awkward.side(rng), n, dtype)
    K, scale = (A.conj().T @ A).astype(dtype), awkward.magnitude(rng, dtype)
    stored, options = K * scale, awkward.request(rng, n, dtype)
    forms = {
        "dense": lambda: stored,
        "fortran": lambda: np.asfortranarray(stored),
        "sparse": lambda: csr_array(stored),
        "diagonal": lambda: colsel.Operator(stored.__matmul__, diagonal=stored.diagonal().real),
        "factor": lambda: colsel.Operator(
            stored.__matmul__, factor=(A.conj().T * scale**0.5).astype(dtype)
        ),
        "products": lambda: aslinearoperator(stored),
    }
    form = one_of(rng, list(forms))
    if form in ("dense", "sparse"):
        options["scores"] = one_of(rng, ["exact", "sampled", "sketched"])
    print(n, dtype, kind, form, scale, options)
    check_nystrom(forms[form](), double(K), dtype, options, scale)
    assert np.array_equal(stored, K * scale)


def matern(X):
    r = 3**0.5 * cdist(X, X)
    return (1 + r) * np.exp(-r)


KERNELS = {
    "rbf": lambda X: np.exp(-cdist(X, X, "sqeuclidean") / X.shape[1]),
    "laplacian": lambda X: np.exp(-cdist(X, X, "cityblock") / X.shape[1]),
    "matern": matern,
    "linear": lambda X: X @ X.T,
    "poly": lambda X: (X @ X.T / X.shape[1] + 1) ** 3,
}


@pytest.mark.parametrize("seed", range(100))
def test_kernels(seed):
    rng = np.random.default_rng(seed)
    n, dtype = awkward.side(rng, 300), one_of(rng, [np.float64, np.float32])
    X, kind = awkward.matrix(rng, one_of(rng, [1, 2, 5, 30]), n, dtype)
    name, spread = one_of(rng, list(KERNELS)), one_of(rng, [1e-4, 0.1, 1, 1, 30])
    shift = one_of(rng, [0, 0, 1e3]) if name != "poly" else 0
    X = X / (abs(X).max() or 1) if name == "poly" else X
    X = (X.T * spread + shift).astype(dtype)
    options = awkward.request(rng, n, dtype)
    options["scores"] = one_of(rng, ["auto", "auto", "exact", "sketched"])
    sparse = name != "matern" and rng.random() < 0.25
    print(X.shape, dtype, kind, name, spread, shift, sparse, options)
    kernel = colsel.Kernel(csr_array(X) if sparse else X, name, gamma=None)
    check_nystrom(kernel, KERNELS[name](double(X)), dtype, options)


@pytest.mark.parametrize("seed", range(40))
def test_rounded_matrices_and_crowded_includes(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(50, 400), one_of(rng, [1, 2, 3])))
    K = KERNELS["rbf"](X * one_of(rng, [0.1, 1, 3]))
    digits, dtype = one_of(rng, [6, 7, 8, 10, 12, 18, 18]), one_of(rng, [float, float, np.float32])
    options = awkward.request(rng, len(K), dtype)
    if rng.random() < 0.5:
        options |= {"k": len(K), "exclude": [], "include": X[:, 0].argsort()[: len(K) // 4]}
    print(X.shape, digits, dtype, options)
    ny = colsel.nystrom(K.round(digits).astype(dtype), **options)
    R = K - double(ny.factor) @ double(ny.factor).T
    slack = max(1e-5 if is_single(dtype) else 1e-10, 1e4 * 10.0**-digits if digits > 7 else 1e-4)
    assert abs(ny.error - R.trace() / len(K)) <= slack
    assert np.linalg.norm(R) / len(K) <= ny.error + slack, f"{ny}: {np.linalg.norm(R) / len(K)}"


@pytest.mark.parametrize("size", [1e-2, 1])
def test_a_clearly_indefinite_matrix_is_not_taken_for_a_rounded_one(size):
    rng = np.random.default_rng(0)
    K, noise = KERNELS["rbf"](rng.normal(size=(200, 2))), rng.normal(size=(200, 200)) / 10
    with pytest.raises(colsel.InputError, match="not positive semidefinite"):
        colsel.nystrom(K + size * (noise + noise.T), 100)


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_sparse_points_may_be_shifted(name):
    X = np.random.default_rng(0).normal(size=(200, 4))
    X[X < 0.5], shift = 0, np.array([1e8, 0, 0, 0])
    kernel = colsel.Kernel(csr_array(X + shift), name, gamma=None)
    assert np.allclose(kernel.to_dense(), KERNELS[name](X), atol=1e-6)
    assert np.allclose(kernel.cross(X[:3] + shift), KERNELS[name](X)[:3], atol=1e-6)


def test_an_estimated_error_meets_tol_with_a_margin():
    K = KERNELS["rbf"](np.random.default_rng(0).normal(size=(450, 2)))
    for seed in range(12):
        ny = colsel.nystrom(aslinearoperator(K), tol=1e-2, rng=seed)
        assert ny.stop_reason == "tol" and 1 - (ny.factor**2).sum() / len(K) <= 1e-2
