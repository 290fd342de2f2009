"""Inputs that are awkward, and inputs that are wrong."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import block_diag

import colsel
from colsel import InputError, Kernel, nystrom
from tests.selection.reference import METHODS, cloud, direct_error, error, gram, greedy, rbf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 7}, "more than the 6"),
        ({"k": 0}, "positive integer"),
        ({"k": 0.1}, "tol="),
        ({}, "give k"),
        ({"tol": -1}, "tol must"),
        ({"tol": np.nan}, "tol must"),
        ({"k": 2, "include": [1], "exclude": [1]}, "both"),
        ({"k": 2, "include": [6]}, "outside"),
        ({"k": 2, "exclude": [-1]}, "outside"),
        ({"k": 2, "include": [0, 1, 2]}, "counts them"),
        ({"k": 2, "include": [True, False]}, "integer"),
        ({"k": 5, "exclude": [0, 1]}, "leaves only 4"),
        ({"k": 2, "method": "best"}, "nuclear"),
        ({"k": 2, "scores": "rough"}, "exact"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        nystrom(np.eye(6), **options)


def changed(where, value):
    K = gram(200, 200)
    K[where] = value
    return K


@pytest.mark.parametrize("store", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize(
    ("K", "message"),
    [
        (np.empty((0, 0)), "empty"),
        (np.ones((3, 4)), "square"),
        (np.ones(3), "matrix"),
        (changed((150, 3), np.nan), r"\[150, 3\] is nan"),
        (changed((7, 7), np.inf), r"\[7, 7\] is inf"),
        (changed((2, 190), 5), r"not symmetric.*\[2, 190\]"),
        (changed((9, 9), -1), "diagonal entry 9"),
        (np.array([[1, 2], [2, 1]]), "residual diagonal"),
        (np.array([[0, 2], [2, 0]]), "not positive semidefinite"),
        (np.array([[1, 1j], [1j, 2]]), "not Hermitian"),
    ],
)
def test_bad_matrices(store, K, message):
    with pytest.raises(InputError, match=message):
        nystrom(store(K), 1)


def test_flaws_at_rounding_level_pass():
    K = gram(50, 10) + 1e-14 * np.random.default_rng(0).normal(size=(50, 50))
    assert nystrom(K, 20).error < 1e-12


@pytest.mark.parametrize("method", METHODS)
def test_stops_at_the_rank(route, method):
    X = cloud(25)[np.arange(200) % 25]
    for K in (rbf(X, 3), Kernel(X, gamma=3)):
        result = nystrom(K, 40, method=method, rng=0)
        assert result.stop_reason == "rank"
        assert sorted(result.indices % 25) == list(range(25))
        assert result.error < 1e-12
    assert len(nystrom(gram(100, 8), 30, method=method, rng=0).indices) == 8
    zero = nystrom(np.zeros((5, 5)), 2, method=method)
    assert (zero.factor.shape, zero.error, zero.stop_reason) == ((5, 0), 0, "rank")
    assert zero.solve(np.ones(5), shift=2) == pytest.approx(0.5)


@pytest.mark.parametrize("n", [1, 2, 30])
@pytest.mark.parametrize("method", METHODS)
def test_all_columns_are_exact(route, n, method):
    K = gram(n, 2 * n)
    assert np.allclose(nystrom(K, n, method=method, rng=0).to_dense(), K)


COUNTS = np.random.default_rng(0).integers(0, 3, size=(40, 30))
WHOLE = COUNTS.T @ COUNTS


def read_only(K):
    K = K.astype(float)
    K.flags.writeable = False
    return K


def untidy(K):
    rows, columns = np.indices(K.shape).reshape(2, -1)
    data = np.r_[K.ravel() - 1.0, np.ones(K.size), np.zeros(K.size)]
    return sparse.coo_array((data, (np.tile(rows, 3), np.tile(columns, 3))))


@pytest.mark.parametrize(
    "store",
    [
        np.asarray,
        np.ndarray.tolist,
        read_only,
        untidy,
        pd.DataFrame,
        sparse.csc_matrix,
        lambda K: K.astype(np.uint8),
        lambda K: np.kron(K, np.ones((2, 2)))[::2, ::2],
        *(
            lambda K, kind=kind: sparse.coo_array(K).asformat(kind)
            for kind in ("csr", "bsr", "lil", "dok", "dia")
        ),
    ],
)
def test_every_storage_gives_the_same_answer(store):
    K = store(WHOLE)
    result = nystrom(K, 10)
    assert result.indices.tolist() == greedy(WHOLE * 1.0, 10)
    assert result.factor.dtype == np.float64
    assert np.array_equal(K.toarray() if sparse.issparse(K) else K, WHOLE)


def test_memory_mapped_and_boolean(tmp_path):
    np.save(tmp_path / "K.npy", WHOLE * 1.0)
    mapped = nystrom(np.load(tmp_path / "K.npy", mmap_mode="r"), 10)
    assert mapped.indices.tolist() == greedy(WHOLE * 1.0, 10)
    assert nystrom(block_diag(np.eye(2), np.ones((3, 3))) > 0, 1).error == pytest.approx(0.4)


@pytest.mark.parametrize("method", METHODS)
def test_single_precision_stays_single_and_honest(route, method):
    X = cloud(500)
    K = rbf(X, 0.5)
    for given in (K.astype(np.float32), Kernel(X.astype(np.float32), gamma=0.5)):
        result = nystrom(given, tol=1e-12, method=method, rng=0)
        assert result.factor.dtype == np.float32
        assert result.stop_reason == "rank"
        assert result.error == pytest.approx(direct_error(K, result), abs=5e-7)
        assert abs(K - result.to_dense()).max() < (1e-3 if method != "uniform" else 0.1)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_changes_nothing(route, scale):
    K, A = gram(60, 40), cloud(60, 20)
    pairs = [(K, K * scale), (K, sparse.csr_array(K * scale))]
    for plain, scaled in [*pairs, (Kernel(A, "linear"), Kernel(A * scale**0.5, "linear"))]:
        expected, result = nystrom(plain, 12), nystrom(scaled, 12)
        assert np.array_equal(result.indices, expected.indices)
        assert result.error == pytest.approx(expected.error)
        assert np.allclose(result.factor / scale**0.5, expected.factor)


def test_shifted_points():
    X = cloud(400)
    errors = [nystrom(Kernel(X + shift), 30, rng=0).error for shift in (0, 1e8)]
    assert errors[1] == pytest.approx(errors[0], rel=1e-4)


def test_uncentred_columns_beside_loud_noise(route):
    rng = np.random.default_rng(0)
    signal = 290 + 0.5 * rng.normal(size=(200, 4)) @ rng.normal(size=(4, 150))
    A = np.hstack([signal, 10 * rng.normal(size=(200, 5))])
    K = A.T @ A
    assert nystrom(K, 3).error <= error(K, greedy(K, 3)) * (1 + 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_blocks_of_very_different_scale_each_get_their_rank(route, method):
    K = block_diag(1e12 * gram(40, 3), 1e-12 * gram(40, 10, seed=1))
    picks = nystrom(K, 30, method=method, rng=0).indices
    assert (np.sum(picks < 40), np.sum(picks >= 40)) == (3, 10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"k": 3}, {"k": 12}, {"tol": 0.99}, {"k": 8, "refine": True}])
def test_include_and_exclude_always_hold(method, options):
    X = cloud(60)
    X[7] = X[2]
    result = nystrom(
        Kernel(X, gamma=None),
        method=method,
        include=[7, 2, 0],
        exclude=range(20, 60),
        rng=0,
        **options,
    )
    assert result.indices[:3].tolist() == [7, 2, 0]
    assert result.indices.max() < 20
    assert len(set(result.indices)) == options.get("k", 3)
    assert result.error == pytest.approx(error(rbf(X, 0.5), result.indices))


def test_small_far_clusters_get_landmarks_and_outliers_do_not():
    clusters = [100 * c + 0.1 * cloud(20, seed=c) for c in range(1, 6)]
    X = np.vstack([cloud(9700), *clusters, 1e4 * cloud(200, seed=9)])
    picks = nystrom(Kernel(X, gamma=None), 40, rng=0).indices
    assert set((picks[(picks >= 9700) & (picks < 9800)] - 9700) // 20) == set(range(5))
    assert not np.any(picks >= 9800)


def test_a_factor_that_cannot_fit_is_refused():
    with pytest.raises(colsel.SizeError, match="GiB"):
        nystrom(Kernel(np.zeros((2_000_000, 1))), 1_000_000)


def picks_of_a_kernel(_):
    return nystrom(Kernel(cloud(5000, 3)), 60, rng=0).indices.tolist()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_threads_and_forked_workers_agree():
    expected = [picks_of_a_kernel(0)] * 3
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(picks_of_a_kernel, range(3))) == expected
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map_async(picks_of_a_kernel, range(3)).get(60) == expected


def test_a_call_loads_only_what_it_uses():
    code = (
        "import sys, colsel; assert 'numpy' not in sys.modules; "
        "colsel.nystrom([[2, 1], [1, 2]], 1); "
        "assert not {'scipy', 'numba', 'pandas', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
