"""Exact nuclear picks on a sparse K, at a cost that follows the nonzeros of the factor."""

from typing import cast

import numpy as np

from colsel.linalg.sparse_rows import as_rows
from colsel.operators.protocols import SparseProduct
from colsel.selection.nuclear.look_ahead import LookAhead
from colsel.selection.nuclear.sparse_steps import greedy_steps
from colsel.selection.plan import ROUND, Plan
from colsel.selection.request import Request
from colsel.selection.residual import Eliminated, Residual, Step


class Sparse:
    """Update scores only where the new factor column has entries, in compiled code.

    Once the factor has filled in, look-ahead takes over, whose scores it has kept up to date.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.most_work = float(plan.sparse_work)
        self.dense = LookAhead(residual, request, plan)
        self.filled = False
        self.parts = as_rows(*cast(SparseProduct, residual.operator).sparse_parts())
        self.pattern = np.zeros((0, residual.n), np.uint8)
        """Which entries of each factor column may be nonzero."""

    def propose(self, count: int) -> Step | None:
        if self.filled:
            return self.dense.propose(count)
        residual = self.residual
        guard = residual.guard
        dense = self.dense
        scores = dense.scores()
        first = scores.argmax()
        if scores[first] < 0:
            return None

        count = min(count, ROUND // 2)
        done = len(residual.picks)
        picks = np.empty(count, np.intp)
        gains = np.empty(count)
        start = np.require(residual.start, None, ["C", "W"])  # one type, so one compilation
        made, work = greedy_steps(
            *self.parts,
            (self._storage(done + count), self.pattern, done),
            (dense.norms, dense.noise, dense.original, residual.diagonal, start, residual.floor),
            (guard.eps, float(guard.safe), guard.share, guard.outstanding, guard.lost),
            self.most_work,
            first,
            picks,
            gains,
        )
        if not made:
            return None
        self.filled = work > self.most_work
        return Eliminated(picks[:made], gains[:made])

    def _storage(self, count: int) -> np.ndarray:
        """Room for `count` picks in all, with zeros in the columns that are still to come."""
        storage = self.residual.reserve(count)
        done = len(self.residual.picks)
        if len(self.pattern) < storage.shape[1]:
            storage[:, done:] = 0
            self.pattern = np.zeros(storage.shape[::-1], np.uint8)
            self.pattern[:done] = storage[:, :done].T != 0
        return storage
