import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import linalg, sparse, stats
from scipy.sparse.linalg import aslinearoperator

import colsel
from colsel import InputError
from colsel.selection.methods import dpp

METHODS = [
    "leverage",
    "approximate_leverage",
    "ridge_leverage",
    "dpp",
    "deim",
    "qdeim",
    "arp",
    "maxvol",
    "srrqr",
]


def decaying(m, n, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(m, n, 2)) @ ([1, 1j] if dtype is complex else [1, 0])
    return A / np.arange(1, m + 1)[:, None]


def gram(A):
    return A.conj().T @ A


def leading(K, k):
    return np.linalg.eigh(K)[1][:, ::-1][:, :k]


def picks(K, k, method, **options):
    return colsel.nystrom(K, k, method=method, **options).indices.tolist()


def assert_frequencies(draws, weights):
    counts, total = Counter(draws), sum(weights.values())
    assert set(counts) <= set(weights)
    expected = [len(draws) * weight / total for weight in weights.values()]
    assert stats.chisquare([counts[key] for key in weights], expected).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", [40, 300])
def test_deim_qdeim_and_maxvol_meet_their_definitions(n, dtype):
    K = gram(decaying(30, n, dtype))
    V, direct = leading(K, 8), []
    for j in range(8):
        fit = V[:, :j] @ np.linalg.solve(V[direct, :j], V[direct, j])
        direct.append(int(abs(V[:, j] - fit).argmax()))
    assert picks(K, 8, "deim") == direct
    assert picks(K, 8, "qdeim") == linalg.qr(V.T, pivoting=True)[2][:8].tolist()
    assert abs(V @ np.linalg.inv(V[picks(K, 8, "maxvol")])).max() <= 1.0101


@pytest.mark.parametrize("k", [20, 39])
def test_strong_rrqr_bounds_what_pivoted_qr_does_not(k):
    A = (0.96 ** np.arange(40))[:, None] * (np.eye(40) - 0.28 * np.triu(np.ones((40, 40)), 1))
    A *= 0.9999 ** np.arange(40)

    def largest(method):
        chosen = picks(gram(A), k, method)
        inverse = np.linalg.pinv(A[:, chosen])
        rest = np.linalg.norm(A - A[:, chosen] @ inverse @ A, axis=0)
        return np.hypot(inverse @ A, np.outer(np.linalg.norm(inverse, axis=1), rest)).max()

    assert largest("srrqr") <= 2**0.5 < 10 < largest("diagonal")


@pytest.mark.parametrize(("method", "scale"), [("dpp", 1), ("dpp", 1e200), ("arp", 1)])
def test_subsets_come_up_by_their_determinants(method, scale):
    K, rng = gram(decaying(5, 5, complex)), np.random.default_rng(0)
    L = K if method == "dpp" else gram(leading(K, 2).conj().T)
    weights = {J: np.linalg.det(L[np.ix_(J, J)]).real for J in itertools.combinations(range(5), 2)}
    assert_frequencies(
        [tuple(sorted(picks(K * scale, 2, method, rng=rng))) for _ in range(600)], weights
    )


def test_dpp_is_conditioned_on_include_and_exclude():
    K, rng = gram(decaying(9, 6)), np.random.default_rng(0)
    sets = [(0, *J) for J in itertools.combinations(range(2, 6), 2)]
    draws = [
        tuple(sorted(picks(K, 3, "dpp", include=[0], exclude=[1], rng=rng))) for _ in range(400)
    ]
    assert_frequencies(draws, {J: np.linalg.det(K[np.ix_(J, J)]) for J in sets})


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("rank", "n"), [(210, 210), (20, 700)])
def test_large_dpp_draws_true_eigenvectors(rank, n, dtype, monkeypatch):
    K, seen = gram(decaying(rank, n, dtype)), []
    pivot = dpp.pivot_on_rows
    monkeypatch.setattr(dpp, "pivot_on_rows", lambda V, *rest: seen.append(V) or pivot(V, *rest))
    assert len(picks(K, 10, "dpp", rng=0)) == 10
    (V,) = seen
    assert np.allclose(K @ V, V * np.diag(V.conj().T @ K @ V)) and np.allclose(gram(V), np.eye(10))


def test_dpp_treats_repeated_eigenvalues_alike():
    rng = np.random.default_rng(0)
    draws = [pick // 50 for _ in range(25) for pick in picks(np.eye(200), 8, "dpp", rng=rng)]
    assert_frequencies(draws, dict.fromkeys(range(4), 1))


def test_dpp_survives_products_of_eigenvalues_that_underflow():
    assert len(set(picks(np.diag(np.logspace(0, -12, 150)), 120, "dpp", rng=0))) == 120


@pytest.mark.parametrize("method", ["leverage", "approximate_leverage", "ridge_leverage"])
def test_the_first_draw_follows_the_scores(method):
    K, rng = gram(decaying(6, 6)), np.random.default_rng(0)
    ridge = np.linalg.eigvalsh(K)[:-2].sum() / 2
    scores = np.diag(K @ np.linalg.inv(K + ridge * np.eye(6)))
    scores = scores if method == "ridge_leverage" else (leading(K, 2) ** 2).sum(axis=1)
    assert_frequencies(
        [picks(K, 2, method, rng=rng)[0] for _ in range(500)], dict(enumerate(scores))
    )


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_constraints_and_error(self, method):
        points = np.random.default_rng(0).normal(size=(260, 3))
        kernel = colsel.Kernel(points, "rbf", gamma=0.5)
        K, options = kernel.to_dense(), {"include": [7, 3], "exclude": range(100, 140), "rng": 0}
        for form in (K, sparse.csr_array(K), kernel, K.astype(np.float32)):
            result = colsel.nystrom(form, 12, method=method, **options)
            J = result.indices
            assert J[:2].tolist() == [7, 3] and len(set(J) - set(range(100, 140))) == 12
            captured = np.trace(K[:, J] @ np.linalg.solve(K[np.ix_(J, J)], K[J]))
            assert result.error == pytest.approx(1 - captured / 260, rel=1e-4)

    def test_rank_and_edges(self, method):
        points = np.tile(np.random.default_rng(0).normal(size=(25, 4)), (8, 1))
        result = colsel.nystrom(colsel.Kernel(points, "rbf", gamma=0.5), 40, method=method, rng=0)
        assert result.stop_reason == "rank" and sorted(result.indices % 25) == list(range(25))
        assert picks(np.zeros((4, 4)), 2, method) == [] and picks(np.ones((1, 1)), 1, method) == [0]
        assert sorted(picks(np.eye(5), 5, method)) == list(range(5))

    def test_cx_and_cur_recover_a_wide_matrix_of_low_rank(self, method):
        A = decaying(40, 4) @ decaying(4, 250, seed=1)
        for form in (A, sparse.csr_array(A), aslinearoperator(A)):
            found = colsel.cx(form, 9, method=method, rng=0)
            assert len(found.indices) == 4 and np.allclose(
                A[:, found.indices] @ found.coefficients, A
            )
        assert np.allclose(colsel.cur(A, 4, method=method, rng=0).to_dense(), A)

    def test_each_block_gets_its_rank(self, method):
        K = linalg.block_diag(gram(decaying(3, 10)), 1e-30 * gram(decaying(4, 10)))
        chosen = np.array(picks(K, 12, method, rng=0))
        assert ((chosen < 10).sum(), (chosen >= 10).sum()) == (3, 4)

    def test_tol(self, method):
        K = gram(decaying(60, 200))
        if method == "dpp":
            with pytest.raises(InputError, match=r"needs k; these can serve: .*nuclear"):
                colsel.nystrom(K, tol=0.05, method=method)
        else:
            result = colsel.nystrom(K, tol=0.05, method=method, rng=0)
            assert result.errors[-1] <= 0.05 < result.errors[-2]
