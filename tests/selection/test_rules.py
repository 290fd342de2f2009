"""The picks of each rule, against their definitions."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import block_diag, lapack
from scipy.stats import chisquare

import colsel
from tests.selection.reference import (
    METHODS,
    cloud,
    direct_error,
    error,
    gram,
    greedy,
    rbf,
    residual,
)


def by_index(K):
    return colsel.Kernel(np.arange(len(K))[:, None], lambda x, y: K[x.astype(int), y.astype(int).T])


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array, by_index])
def test_exact_picks_are_greedy(route, store, dtype):
    K = gram(240, 90, dtype=dtype)
    result = route(store(K), 45, scores="exact")
    assert result.indices.tolist() == greedy(K, 45)
    assert result.errors == pytest.approx([error(K, result.indices[: t + 1]) for t in range(45)])
    assert np.allclose(result.to_dense(), K - residual(K, result.indices))


@pytest.mark.parametrize("dtype", [float, complex])
def test_many_picks_over_several_rounds_are_greedy(dtype):
    K = gram(320, 400, dtype=dtype, decay=0.995)
    result, R = colsel.nystrom(K, 300, include=[7], exclude=[1]), K.copy()
    allowed = np.arange(320) != 1
    for t, j in enumerate(result.indices):
        scores = np.linalg.norm(R[allowed], axis=1) ** 2 / R.diagonal().real[allowed]
        assert j == (np.flatnonzero(allowed)[scores.argmax()] if t else 7)
        R -= np.outer(R[:, j], R[j] / R[j, j])
        allowed[j] = False
    assert np.allclose(result.to_dense(), K - R)
    assert result.error == pytest.approx(R.trace().real / K.trace().real)


def test_exact_picks_on_a_smooth_kernel_with_constraints(route):
    K = rbf(cloud(400), 2.0)
    options = {"include": [5, 3], "exclude": greedy(K, 6)}
    assert route(K, 40, **options).indices.tolist() == greedy(K, 40, *options.values())


def test_exact_picks_on_a_matrix_that_is_really_sparse(route):
    A = sparse.random_array((300, 500), density=0.01, rng=0)
    K = A.T @ A + sparse.diags_array(np.linspace(0.1, 0.2, 500))
    assert route(K, 60).indices.tolist() == greedy(K.toarray(), 60)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("stored", [True, False])
def test_smooth_kernel_reaches_twelve_digits(route, method, stored):
    X = cloud(1000)
    K = rbf(X, 0.1)
    result = route(K if stored else colsel.Kernel(X, gamma=0.1), tol=1e-12, method=method, rng=0)
    assert result.stop_reason == "tol"
    assert result.error <= 1e-12 < result.errors[-2]
    assert result.error == pytest.approx(direct_error(K, result), abs=1e-14)
    assert np.linalg.eigvalsh(K - result.to_dense())[0] > -1e-11


def test_uniform_picks_stay_sound_on_a_singular_core():
    K = rbf(cloud(600), 0.1)
    result = colsel.nystrom(K, 300, method="uniform", rng=0)
    assert result.error == pytest.approx(direct_error(K, result), abs=1e-13)
    assert abs(K - result.to_dense()).max() < 1e-5


def test_diagonal_is_lapack_pivoted_cholesky():
    K = gram(300, 200)
    pivots = lapack.dpstrf(K)[1] - 1
    assert colsel.nystrom(K, 150, method="diagonal").indices.tolist() == pivots[:150].tolist()


@pytest.mark.parametrize("method", ["rpcholesky", "uniform"])
def test_random_methods_have_the_one_by_one_distribution(method):
    K, trials = (
        rbf(np.array([[0.0], [0.3], [1.0], [3.0]]), 1.0) * np.outer(*2 * [[1, 2, 1, 0.7]]),
        1500,
    )
    rng, pairs = np.random.default_rng(0), list(permutations(range(4), 2))
    seen = Counter(
        tuple(colsel.nystrom(K, 2, method=method, rng=rng).indices) for _ in range(trials)
    )

    def chance(i, j):
        after = residual(K, [i])
        return 1 / 12 if method == "uniform" else K[i, i] / K.trace() * after[j, j] / after.trace()

    assert chisquare([seen[p] for p in pairs], [trials * chance(*p) for p in pairs]).pvalue > 1e-3


def mean_error(K, k, method):
    return np.mean([colsel.nystrom(K, k, method=method, rng=seed).error for seed in range(30)])


@pytest.mark.parametrize("rival", METHODS[1:])
def test_rivals_miss_a_small_block_of_ones_beside_a_larger_identity(rival):
    K = block_diag(1.01 * np.eye(380), np.ones((20, 20)))
    assert colsel.nystrom(K, 1).indices[0] >= 380
    assert 1 - colsel.nystrom(K, 1).error > 5 * (1 - mean_error(K, 1, rival))


def test_pivoted_cholesky_spends_its_picks_on_outliers():
    X = np.vstack([0.3 * cloud(300), 20 * cloud(30, seed=1)])
    assert colsel.nystrom(rbf(X, 1), 10).error < 0.5 * mean_error(rbf(X, 1), 10, "diagonal")


def test_uniform_misses_a_few_heavy_columns():
    K = block_diag(1e3 * np.eye(5), 0.01 * np.eye(200))
    assert colsel.nystrom(K, 5).error < 1e-3 * mean_error(K, 5, "uniform")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0.5, 1))
def test_greedy_meets_the_dpp_bound_and_not_the_eigenvalue_bound(seed, decay):
    K = gram(14, 14, seed, decay=decay)
    values = np.linalg.eigvalsh(K)[::-1] / K.trace()
    symmetric_polynomials = np.poly(-values)
    for k, left in enumerate(colsel.nystrom(K, 8).errors, 1):
        assert left >= values[k:].sum() - 1e-12
        for s in range(1, k + 1):
            dpp = (s + 1) * symmetric_polynomials[s + 1] / symmetric_polynomials[s]
            assert 1 - (1 - left) / (1 - dpp) < np.exp(-k / s)


def test_sampled_scores_are_near_exact_ones_and_the_error_is_exact():
    X = cloud(3000, 4)
    K, kernel = rbf(X, 0.3), colsel.Kernel(X, gamma=0.3)
    sampled = colsel.nystrom(kernel, 150, rng=0)
    assert sampled.error == pytest.approx(direct_error(K, sampled), rel=1e-9)
    assert sampled.error < 1.12 * colsel.nystrom(K, 150).error
    assert sampled.error < 0.85 * colsel.nystrom(kernel, 150, method="rpcholesky", rng=0).error
    assert np.array_equal(sampled.indices, colsel.nystrom(kernel, 150, rng=0).indices)


@pytest.mark.parametrize("dtype", [float, complex])
def test_no_single_swap_improves_refined_picks(dtype):
    K = gram(30, 20, dtype=dtype)
    result = colsel.nystrom(K, 6, refine=True, include=[4], exclude=[7])
    picks = result.indices.tolist()
    assert picks[0] == 4 and 7 not in picks
    assert result.error == pytest.approx(error(K, picks))
    for a in range(1, 6):
        for j in set(range(30)) - {7, *picks}:
            assert error(K, [*picks[:a], j, *picks[a + 1 :]]) > result.error * (1 - 2e-3)
    assert picks == greedy(K, 6, [4], set(range(30)) - set(picks))


def test_refine_gains_on_a_cloud():
    K = rbf(cloud(1000), 3.125)
    assert colsel.nystrom(K, 100, refine=True).error < 0.88 * colsel.nystrom(K, 100).error


@pytest.mark.parametrize("options", [{"k": 30}, {"tol": 0.05}, {"k": 30, "method": "uniform"}])
def test_refine_helps_a_kernel_with_more_points_than_candidates(options):
    kernel = colsel.Kernel(cloud(2300), gamma=1.0)
    plain, refined = (colsel.nystrom(kernel, rng=0, refine=r, **options) for r in (False, True))
    assert (len(refined.indices), refined.error) < (len(plain.indices), plain.error)
    assert refined.error <= options.get("tol", 1)


def test_progress_bar_shows_only_when_asked(capsys):
    colsel.nystrom(np.eye(5), 3)
    assert not capsys.readouterr().err
    colsel.nystrom(np.eye(5), 3, progress=True)
    assert "3/3" in capsys.readouterr().err
