"""Randomly pivoted Cholesky: pick a column with probability proportional to its residual."""

import numpy as np

from colsel._base.arrays import draw
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

RANDOM = True


class RandomlyPivoted:
    """Draw a block from one diagonal, and thin it by rejection to the one-by-one distribution.

    A draw is accepted with probability (its diagonal now) / (its diagonal when drawn).
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.rng = request.rng
        self.round = plan.round
        self.last_accepted = 3

    def _draws(self, count: int) -> int:
        if self.residual.traits.entrywise:
            return min(2 * self.round, 4 * count)
        # A rejected draw wastes a product.
        return min(self.last_accepted + 1, self.round, count)

    def propose(self, count: int) -> Proposal | None:
        size = self._draws(count)
        drawn, total = draw(self.residual.live_diagonal(), self.rng.random(size))
        if total <= 0:
            return None
        indices, turns = np.unique(drawn, return_inverse=True)
        pool = Pool(self.residual, indices, count)
        thresholds = self.rng.random(size) * pool.diagonal[turns]
        for j, threshold in zip(turns.tolist(), thresholds, strict=True):
            if not pool.full and pool.is_live(j) and pool.diagonal[j] > threshold:
                pool.eliminate(j)
        self.last_accepted = len(pool.pivots)
        return pool.proposal()


rule = RandomlyPivoted
