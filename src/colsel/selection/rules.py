"""What a pivot rule is, and the rule that follows a given list."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from colsel._base.arrays import Indices
from colsel.selection.pool import ROUND, Pool
from colsel.selection.residual import Proposal, Residual


@dataclass(frozen=True)
class Request:
    """What a method is told when it makes its rule, after the included picks are eliminated."""

    k: int | None
    """How many more picks are wanted, or None if only `tol` was given."""
    tol: float | None
    scores: str
    rng: np.random.Generator


class Rule(Protocol):
    """Chooses the next picks of one selection."""

    def propose(self, count: int) -> Proposal | None:
        """Up to `count` picks, which the loop then eliminates, or None if no column is live.

        A proposal may be empty if the rule has made progress in some other way.
        """


class Listed:
    """Pick the columns of `order` in turn, skipping dead ones unless `keep_dead`.

    A dead pick that is kept gets a factor column of zeros. When the list ends, `then` takes over.
    """

    def __init__(
        self,
        residual: Residual,
        order: Indices,
        *,
        keep_dead: bool = False,
        then: Rule | None = None,
    ) -> None:
        self.residual, self.order, self.keep_dead, self.then = residual, order, keep_dead, then

    def propose(self, count: int) -> Proposal | None:
        if not len(self.order):
            return self.then.propose(count) if self.then else None
        size = min(count, ROUND)
        pool = Pool(self.residual, self.order[:size], size)
        self.order = self.order[size:]
        for j in range(len(pool.indices)):
            if self.keep_dead or pool.is_live(j):
                # Nothing guards these pivots. Raising a tiny one by its own rounding error keeps
                # the residual positive semidefinite.
                tiny = pool.diagonal[j] < pool.guard.live**0.5 * pool.start[j]
                pool.eliminate(j, pool.guard.live * pool.start[j] / 4 if tiny else 0.0)
        return pool.proposal()
