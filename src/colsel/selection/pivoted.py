"""The rule of pivoted Cholesky, on which several methods build."""

import numpy as np

from colsel._base.arrays import largest
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual


class Diagonal:
    """Pivot among the largest entries for as long as no entry outside them can be larger."""

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.round = plan.round
        self.size = 1

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        diagonal = residual.live_diagonal()
        top = largest(diagonal, self.size + 1)
        if not len(top):
            return None

        # Entries only fall, so the largest one outside the pool bounds all the others.
        outside = float(residual.pivots[int(top[-1])]) if len(top) > self.size else 0.0
        pool = Pool(residual, top[: self.size], min(count, self.round))
        while not pool.full:
            j = int(np.where(pool.diagonal > pool.floor, pool.diagonal, -1).argmax())
            if not pool.is_live(j) or (pool.pivots and pool.diagonal[j] < outside):
                break
            pool.eliminate(j)

        # Where entries are cheap, the pool follows how many picks the last one gave.
        if residual.traits.entrywise:
            self.size = min(32 + 16 * len(pool.pivots), 512)
        return pool.proposal()
