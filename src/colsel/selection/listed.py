"""The rule that follows a given list."""

from colsel._base.arrays import Indices
from colsel.selection.plan import ROUND
from colsel.selection.pool import Pool
from colsel.selection.residual import Proposal, Residual


class Listed:
    """Pick the columns of `order` in turn, skipping dead ones unless `keep_dead`.

    A dead pick that is kept gets a factor column of zeros.
    """

    def __init__(self, residual: Residual, order: Indices, *, keep_dead: bool = False) -> None:
        self.residual = residual
        self.order = order
        self.keep_dead = keep_dead

    def propose(self, count: int) -> Proposal | None:
        if not len(self.order):
            return None
        size = min(count, ROUND)
        pool = Pool(self.residual, self.order[:size], size)
        self.order = self.order[size:]
        for j in range(len(pool.indices)):
            if self.keep_dead or pool.is_live(j):
                pool.eliminate(j, _shift(pool, j))
        return pool.proposal()


def _shift(pool: Pool, j: int) -> float:
    """What to add to an unguarded pivot, so that the residual stays positive semidefinite."""
    live = pool.guard.live
    if pool.diagonal[j] < live**0.5 * pool.start[j]:
        return live * pool.start[j] / 4  # about its own rounding error
    return 0.0
