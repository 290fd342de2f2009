"""Compiled and NumPy entries agree with the formulas, at any width, and are never subnormal."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from threadpoolctl import threadpool_limits

from colsel import InputError, Kernel
from colsel.operators.decay import WORTH_COMPILED_LOOPS, decay, least_exponent

close = np.testing.assert_allclose
KINDS = [("rbf", None), ("laplacian", None), *(("matern", nu) for nu in (0.5, 1.5, 2.5, 3.2))]


def formula(X, name, nu, length):
    X = X.astype(float)
    if name == "matern":
        return Matern(length, nu=nu)(X)
    if name == "laplacian":
        return np.exp(-cdist(X, X, "cityblock") / length)
    return np.exp(-cdist(X, X, "sqeuclidean") / (2 * length**2))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_compiled_exponential_is_right_to_rounding(dtype):
    floor = least_exponent(np.empty(0, dtype))
    x = np.linspace(floor, 0, 100_001).astype(dtype)
    close(decay(x.copy(), compiled=True), np.exp(x.astype(float)), rtol=2 * np.finfo(dtype).eps)
    beyond = np.array([floor - 0.01, -800, -1e30, -np.inf], dtype)
    assert not decay(beyond.copy(), compiled=True).any()
    assert not decay(beyond.copy()).any()


@pytest.mark.parametrize(("name", "nu"), KINDS)
@pytest.mark.parametrize("d", [1, 6, 7])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("job", [WORTH_COMPILED_LOOPS - 1, WORTH_COMPILED_LOOPS])
def test_entries_at_any_width(name, nu, d, dtype, job):
    # Tight pairs lie far from the centre, where a matrix product cancels.
    rng = np.random.default_rng(d)
    X = rng.normal(size=(131 if nu != 3.2 else 20, d))
    X = np.vstack([X, X + 0.01 * rng.normal(size=X.shape)]).astype(dtype)
    for length in (2.0, 0.1, 0.005):
        K = Kernel(X, name, nu=nu, length_scale=length).for_job(job)
        expected = formula(X, name, nu, length)
        error = np.finfo(dtype).eps * (100 + 10 / length)
        for columns in (slice(None), np.arange(15)):
            block = K.block(slice(None), columns)
            assert block.dtype == dtype
            close(block, expected[:, columns], atol=error, rtol=0)
            assert block[block != 0].min() ** 2 >= np.finfo(dtype).tiny


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
@pytest.mark.parametrize("job", [0, WORTH_COMPILED_LOOPS])
def test_sparse_points_have_no_subnormal_entries(name, job):
    X = np.linspace(0, 30 if name == "rbf" else 900, 200)[:, None]
    found = Kernel(sparse.csr_array(X), name, gamma=1).for_job(job).to_dense()
    close(found, Kernel(X, name, gamma=1).to_dense(), atol=1e-12)
    assert found[found != 0].min() > 1e-155


@pytest.mark.parametrize("n", [1, 256, 257, 900])
@pytest.mark.parametrize("kind", ["rbf", "poly", "linear", "function"])
def test_products_from_one_triangle(n, kind):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 4)) + 1j * rng.normal(size=(n, 4))
    K = Kernel(X, kind if kind != "function" else lambda A, B: A @ B.conj().T)
    K = K.scaled(rng.uniform(1, 2, n))
    dense = K.block(slice(None), slice(None))
    for block in (np.arange(n), rng.normal(size=(n, 3)), X, X[:, :0]):
        close(K @ block, dense @ block, rtol=1e-10, atol=1e-10)
    close(K.column_norms(), np.sum(abs(dense) ** 2, axis=0), rtol=1e-12)
    with pytest.raises(InputError, match="cannot multiply"):
        K @ np.ones(n + 1)


def test_a_product_does_not_depend_on_the_threads():
    X = np.random.default_rng(0).normal(size=(4100, 7))
    K = Kernel(X)
    with threadpool_limits(1):
        serial = K @ X[:, 0]
    with threadpool_limits(3):
        np.testing.assert_array_equal(K @ X[:, 0], serial)
    close(serial[:50], K.cross(X[:50]) @ X[:, 0], atol=1e-11)


def test_small_jobs_load_neither_numba_nor_finufft():
    script = (
        "import sys, numpy as np, colsel\n"
        "X = np.random.default_rng(0).normal(size=(20_000, 2))\n"
        "colsel.Kernel(X[:2000]) @ X[:2000]\n"
        "colsel.nystrom(colsel.Kernel(X), 20)\n"
        "assert not {'numba', 'finufft'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
