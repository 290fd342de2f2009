"""Products by the Fourier series equal those from the entries."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from colsel import Kernel, nystrom
from colsel.operators import kernel as kernel_module

pytest.importorskip("finufft")
SERIES = "Fourier series"


def points(layout, n, d):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(n, d))
    if layout == "outliers":
        X[:3] = np.array([[1e12], [-1e6], [1e12 + 0.5]])
    if layout == "heavy tails":
        X = rng.standard_cauchy((n, d))
    if layout == "clusters":
        X[:, 0] += 1e7 * rng.integers(3, size=n)
    if layout == "flat":
        X[:, -1] = 1e9
    return X


def assert_product(K, block, tolerance=1e-12):
    """Compare some rows, those of far points among them, with the sums of their entries."""
    rows = np.r_[:40, K.grid.outside[:40] if K.grid else []].astype(int)
    expected = K.block(rows, slice(None)) @ block.astype(np.result_type(block, float))
    errors = np.linalg.norm((K @ block)[rows] - expected, axis=0)
    assert np.all(errors <= tolerance * np.linalg.norm(expected, axis=0))


@pytest.mark.parametrize("layout", ["normal", "outliers", "heavy tails", "clusters", "flat"])
@pytest.mark.parametrize(("n", "d"), [(5000, 1), (12_000, 2), (30_000, 3)])
def test_layouts_of_points(layout, n, d):
    K = Kernel(points(layout, n, d), length_scale=[3.0, 7.0, 20.0][:d])
    assert K.product_route() == SERIES
    assert_product(K, np.random.default_rng(0).normal(size=n))


@pytest.mark.parametrize(
    ("n", "d", "options", "route"),
    [
        (4095, 1, {}, "entries"),
        (4096, 1, {}, SERIES),
        (4096, 4, {}, "entries"),
        (4096, 2, {"gamma": 1e4}, "entries"),
        (4096, 1, {"kernel": "matern", "nu": 0.5}, "entries"),
        (9000, 1, {"kernel": "matern", "nu": 1.5}, SERIES),
        (4096, 1, {"kernel": "matern", "nu": 2.5}, SERIES),
        (4096, 2, {"kernel": "matern", "nu": 6.3}, SERIES),
        (4096, 1, {"kernel": "matern", "nu": 60}, SERIES),
    ],
)
def test_both_sides_of_the_thresholds(n, d, options, route):
    K = Kernel(points("normal", n, d), **options)
    assert K.product_route() == route
    assert_product(K, np.random.default_rng(0).normal(size=n))


def test_scaled_kernels_and_blocks_of_every_kind():
    rng = np.random.default_rng(0)
    n = 12_000
    K = Kernel(points("heavy tails", n, 2), gamma=0.01).scaled(rng.uniform(0, 2, n))
    block = rng.normal(size=(n, 5)) * [1e200, 1e-100, 0, 1, 1]
    assert K.product_route(5) == SERIES and len(K.grid.outside)
    assert_product(K, block[:, 1:])
    assert_product(K, block[:, 3] + 1j * block[:, 4])
    assert_product(pickle.loads(pickle.dumps(K)), np.arange(n))

    # A column's neighbour can be far larger, or not a number.
    block[7, 3] = np.nan
    product = K @ block
    alone = K @ block[:, 1]
    np.testing.assert_allclose(product[:, 1], alone, atol=1e-11 * abs(alone).max())
    assert np.isnan(product[7, 3]) and not product[:, 2].any()

    squares = np.sum(K.block(slice(50), slice(None)) ** 2, axis=1)
    np.testing.assert_allclose(K.column_norms()[:50], squares, atol=1e-12 * squares.max())


def test_single_precision():
    X = points("normal", 6000, 2).astype(np.float32)
    K = Kernel(X)
    assert K.product_route() == SERIES and (K @ X).dtype == np.float32
    assert_product(K, X, 1e-6)


def test_exact_scores_pick_the_same_without_finufft(monkeypatch):
    K = Kernel(points("normal", 6000, 1), gamma=20)
    fast = nystrom(K, 12, scores="exact")
    assert "Fourier products" in repr(fast.plan)
    assert "Fourier" not in repr(nystrom(K, 12).plan)
    monkeypatch.setattr(kernel_module, "has_finufft", lambda: False)
    plain = nystrom(K, 12, scores="exact")
    assert "Fourier" not in repr(plain.plan)
    np.testing.assert_array_equal(fast.indices, plain.indices)


def test_the_threads_change_no_digit():
    X = points("normal", 60_000, 2)
    K = Kernel(X)
    assert K.grid.shares() > 1
    with threadpool_limits(1):
        serial = K @ X[:, 0]
    with threadpool_limits(3):
        np.testing.assert_array_equal(K @ X[:, 0], serial)
    assert_product(K, X[:, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_no_thread_is_left_and_a_forked_child_can_multiply():
    script = (
        "import os, numpy as np, psutil, colsel\n"
        "X = np.random.default_rng(0).normal(size=(60_000, 2))\n"
        "K = colsel.Kernel(X)\n"
        "product = K @ X\n"
        "assert psutil.Process().num_threads() == 1\n"
        "if not os.fork():\n"
        "    os._exit(int(np.any(K @ X != product)))\n"
        "assert os.wait()[1] == 0"
    )
    limits = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "4"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60, env=os.environ | limits)
