"""Randomly pivoted Cholesky: pick a column with probability proportional to its residual."""

import numpy as np

from colsel._base.arrays import draw
from colsel._base.protocols import is_entrywise
from colsel.selection.pool import ROUND, Pool
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Request


class RandomlyPivoted:
    """Draw a block from one diagonal, and thin it by rejection to the one-by-one distribution.

    A draw is accepted with probability (its diagonal now) / (its diagonal when drawn).
    """

    def __init__(self, residual: Residual, request: Request) -> None:
        self.residual, self.rng = residual, request.rng
        self.size = 2 * ROUND if is_entrywise(residual.operator) else 4

    def propose(self, count: int) -> Proposal | None:
        size = min(self.size, 4 * count if is_entrywise(self.residual.operator) else count)
        drawn, total = draw(self.residual.live_diagonal(), self.rng.random(size))
        if total <= 0:
            return None
        indices, turns = np.unique(drawn, return_inverse=True)
        pool = Pool(self.residual, indices, count)
        bars = self.rng.random(size) * pool.diagonal[turns]
        for j, bar in zip(turns.tolist(), bars, strict=True):
            if not pool.full and pool.is_live(j) and pool.diagonal[j] > bar:
                pool.eliminate(j)
        if not is_entrywise(self.residual.operator):  # a rejected draw wastes a product
            self.size = min(len(pool.pivots) + 1, ROUND)
        return pool.proposal()


rule = RandomlyPivoted
