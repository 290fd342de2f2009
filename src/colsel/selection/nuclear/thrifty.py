"""Sampled nuclear scores for a real NumPy matrix whose entries cost far more than arithmetic."""

import math

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, like, put, squared_norms
from colsel.linalg.sampling import sample
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

_CANDIDATES_EACH = 12
"""The pool is topped up after one pick for each this many candidates."""


class Thrifty:
    """One pool serves as candidates and as rows, and is topped up by the residual diagonal.

    A pick's entries in the pool are part of its column, so the only others ever read are those of
    the last pool.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.rng = request.rng
        self.size = 0
        self.indices: Indices = np.empty(0, np.intp)
        self.core = np.empty((0, 0))
        """R[indices, indices]."""

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        self.size = max(self.size, self._affordable(count))
        self._top_up()
        if not len(self.indices):
            return None
        capacity = min(count, self.size // _CANDIDATES_EACH)
        pool = Pool(residual, self.indices, capacity, core=self.core)
        left = _greedy(pool, residual.trace())

        # Read only the entries of the picks' columns that the pool does not hold.
        proposal = pool.proposal()
        columns = np.zeros((residual.n, len(pool.pivots)), residual.factor.dtype)
        columns[self.indices] = self.core[:, pool.pivots]
        rest = np.delete(np.arange(residual.n), [*self.indices, *residual.picks])
        if len(rest) and pool.pivots:
            columns[rest] = residual.block(rest, proposal.indices)
        self.core = left
        factor = columns @ like(proposal.transform, columns)
        return Proposal(proposal.indices, proposal.transform, factor)

    def _affordable(self, count: int) -> int:
        """The size of a pool whose size²/2 spare entries are a twentieth of the picks' own n·k.

        It may also spend the k²/2 that symmetry saves. With no limit on k, it grows with the picks.
        """
        n = self.residual.n
        done = len(self.residual.picks)
        k = count if done + count < n else done
        return int(np.clip(math.sqrt(k * (n / 10 + k)), 16, 400))

    def _top_up(self) -> None:
        """Replace the dead candidates, and read the new ones' entries."""
        residual = self.residual
        weights = residual.live_diagonal()
        live = weights[self.indices] > 0
        old = self.indices[live]
        new, _ = sample(put(weights, old, 0.0), self.size - len(old), self.rng)
        self.indices = np.append(old, new)
        self.core = np.pad(self.core[np.ix_(live, live)], (0, len(new)))

        kept = slice(len(old))
        added = slice(len(old), None)
        if len(new):
            self.core[added, added] = residual.block(new, new)
        if len(new) and len(old):
            self.core[added, kept] = residual.block(new, old)
            self.core[kept, added] = self.core[added, kept].T


def _greedy(pool: Pool, trace: float) -> NDArray[np.float64]:
    """Fill `pool` by scores from its own rows, and return what is left of its core."""
    core = pool.core.copy()
    while not pool.full:
        # Each row stands for many, in proportion to the trace; but a candidate's own counts once.
        rows_each = trace / (pool.diagonal.clip(min=0).sum() or 1.0)
        own = pool.diagonal**2
        others = (squared_norms(core, 1) - own).clip(min=0)
        j = pool.best(own + max(rows_each, 1) * others)
        if not pool.is_live(j):
            break
        f = pool.eliminate(j)
        trace -= rows_each * (f @ f)
        core -= np.outer(f, f)
    return core
