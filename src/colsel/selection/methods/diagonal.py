"""Pivoted Cholesky: pick the largest residual diagonal entry. On AᴴA this is pivoted QR."""

import numpy as np

from colsel._base.arrays import largest
from colsel._base.protocols import is_entrywise
from colsel.selection.pool import ROUND, Pool
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Request


class Diagonal:
    """Pivot among the largest entries for as long as no entry outside them can be larger."""

    def __init__(self, residual: Residual, request: Request) -> None:
        self.residual = residual
        self.size = 1

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        diagonal = residual.live_diagonal()
        top = largest(diagonal, self.size + 1)
        if not len(top):
            return None
        outside = float(diagonal[int(top[-1])]) if len(top) > self.size else 0.0
        pool = Pool(residual, top[: self.size], min(count, ROUND))
        while not pool.full:
            j = int(np.where(pool.diagonal > pool.floor, pool.diagonal, -1).argmax())
            if not pool.is_live(j) or (pool.pivots and pool.diagonal[j] < outside):
                break
            pool.eliminate(j)
        if is_entrywise(residual.operator):
            self.size = min(32 + 16 * len(pool.pivots), 512)
        return pool.proposal()


rule = Diagonal
