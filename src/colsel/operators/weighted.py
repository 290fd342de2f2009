"""A matrix whose items count unequally in the trace."""

from dataclasses import replace
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, squares, take
from colsel._base.threads import tiles
from colsel.operators.protocols import PSDOperator
from colsel.operators.stored import SparseOperator


def weighted_operator(operator: PSDOperator, roots: Array) -> PSDOperator:
    """DKD for D = diag(`roots`), whose trace error is Σ roots_i²·R_ii at the same picks."""
    if isinstance(operator, SparseOperator):
        return SparseOperator(operator.matrix.multiply(roots[:, None]).multiply(roots).tocsr())
    return _Weighted(operator, roots)


class _Weighted:
    def __init__(self, operator: Any, roots: Array) -> None:
        self.operator = operator
        self.roots = roots
        self.n = operator.n
        self.reference = operator.reference
        # The operator's own column norms are of no use here, so only stored entries give them.
        self.traits = replace(operator.traits, cheap_norms=operator.traits.entries == "stored")

    def diagonal(self) -> Array | None:
        diagonal = self.operator.diagonal()
        return None if diagonal is None else diagonal * self.roots**2

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        block = self.operator.block(rows, columns) * take(self.roots, columns)
        block *= take(self.roots, rows)[:, None]
        return block

    def columns(self, indices: Indices) -> Array:
        block = self.operator.columns(indices) * take(self.roots, indices)
        block *= self.roots[:, None]
        return block

    def matmat(self, block: Array) -> Array:
        return self.roots[:, None] * self.operator.matmat(self.roots[:, None] * block)

    def column_norms(self) -> Array:
        # K is Hermitian, so its rows serve, and each strip of columns adds to all of them.
        weights = self.roots**2
        indices = np.arange(self.n)
        strips = tiles(self.n, max(2**18 // self.n, 16))
        sums = (squares(self.operator.columns(indices[part])) @ weights[part] for part in strips)
        return weights * sum(sums)

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        return self.roots[:, None] * self.operator.factor_probes(rng, count)
