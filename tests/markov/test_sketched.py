import numpy as np
import pytest
from numpy.testing import assert_allclose

from colsel import Traits
from colsel.selection.request import checked_request
from colsel.selection.select import select as run


class Products:
    """K = CCᴴ, known by its products, which it counts."""

    def __init__(self, factor, with_diagonal):
        self.reference, self.matrix = factor, factor @ factor.conj().T
        self.traits = Traits(diagonal="known" if with_diagonal else "factor")
        self.n, self.with_diagonal, self.count = len(factor), with_diagonal, 0

    def diagonal(self):
        return self.matrix.diagonal().real.copy() if self.with_diagonal else None

    def columns(self, indices):
        self.count += len(indices)
        return self.matrix[:, indices]

    def matmat(self, block):
        self.count += block.shape[1]
        return self.matrix @ block

    def factor_probes(self, rng, count):
        probes = rng.normal(size=(self.reference.shape[1], count))
        return self.reference @ probes.astype(self.matrix.dtype)


def select(operator, k=None, **options):
    return run(operator, checked_request(operator.n, k, **options))


def factor(dtype, n=700, rank=120):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(2, n, rank)) * rng.lognormal(0, 0.5, (n, 1)) / np.arange(1, rank + 1)
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def greedy_error(K, k):
    for _ in range(k):
        j = ((abs(K) ** 2).sum(axis=0) / np.maximum(K.diagonal().real, 1e-9)).argmax()
        K = K - np.outer(K[:, j], K[j] / K[j, j])
    return K.trace().real


@pytest.mark.parametrize("dtype", ["f8", "c16", "f4"])
@pytest.mark.parametrize("with_diagonal", [True, False])
def test_close_to_exact_greedy_in_few_products(dtype, with_diagonal):
    operator, k = Products(factor(dtype), with_diagonal), 20
    picked, K = select(operator, k, rng=0), operator.matrix.astype(np.result_type(dtype, float))
    J = picked.indices
    residual = K - K[:, J] @ np.linalg.solve(K[np.ix_(J, J)], K[J])
    assert residual.trace().real < 1.06 * greedy_error(K, k)
    assert operator.count <= 4 * k + 72
    assert picked.factor.dtype == dtype
    assert_allclose(picked.factor @ picked.factor.conj().T, K - residual, atol=1e-4 * abs(K).max())
    slack = 1e-3 * picked.traces[-1] if with_diagonal else 4 * picked.residual.standard_error()
    assert abs(picked.traces[-1] - residual.trace().real) < slack


@pytest.mark.parametrize("with_diagonal", [True, False])
@pytest.mark.parametrize("method", ["nuclear", "diagonal", "rpcholesky"])
def test_stops_at_the_rank(with_diagonal, method):
    picked = select(Products(factor("f8", 200, 7), with_diagonal), 30, method=method, rng=0)
    assert (len(picked.indices), picked.stop_reason) == (7, "rank")


def test_constraints_and_tol():
    operator = Products(factor("f8"), False)
    best = select(operator, 5, rng=0).indices
    picked = select(operator, tol=0.05, include=[3], exclude=best, rng=0)
    assert picked.indices[0] == 3 and not set(best) & set(picked.indices)
    assert picked.errors[-1] <= 0.05 - 3 * picked.error.standard_error < picked.errors[-2]
