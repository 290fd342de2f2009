"""Exact nuclear picks on a matrix that fits the cache."""

import numpy as np

from colsel._base.arrays import adjoint, like, squared_norms, to_host
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

_GRAM_PAYS = 10
"""One product for the whole Gram matrix beats one for each pick, from a tenth of the columns."""


class WholePool:
    """The pool is all that is left of the residual, formed in each round."""

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.round = plan.round
        self.target = request.goal(residual.traces[0])
        self.left = np.arange(residual.n)
        self.filled = False
        """Whether the last round ran to its end, so that the next is likely to."""

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        part = slice(None) if len(self.left) == residual.n else self.left
        core = to_host(residual.block(part, part))

        # Forming the residual again for a short last round would cost more than it saves.
        capacity = count if count <= 2 * self.round else self.round
        pool = Pool(residual, self.left, capacity, core=core)
        enough = residual.traces[-1] - self.target
        if self.filled and _GRAM_PAYS * pool.capacity >= len(self.left):
            pool.maximize_with_gram(core @ adjoint(core), enough=enough)
        else:
            pool.maximize(squared_norms(core, 1), lambda j: core.dot(core[j].conj()), enough=enough)
        made = len(pool.pivots)
        if not made:
            return None

        # The pool holds the whole factor. Without noise, that is zero at the earlier picks.
        rows = np.zeros((made, residual.n), core.dtype)
        rows[:, part] = pool.rows[:made]
        picks = self.left[pool.pivots]
        self.filled = pool.full
        if made < count and residual.noise is None:
            self.left = np.delete(self.left, pool.pivots)
        return Proposal(picks, pool.transform(made), like(rows.T, residual.operator.reference))
