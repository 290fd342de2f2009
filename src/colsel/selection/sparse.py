"""Exact nuclear picks on a sparse K, at a cost that follows the nonzeros of the factor."""

from typing import Any

import numpy as np

from colsel._base.arrays import is_sparse
from colsel.selection.exact import LookAhead
from colsel.selection.pool import ROUND
from colsel.selection.residual import Proposal, Residual

_WORTH_LOADING = 1e7
"""The least n·k² that repays loading compiled code."""
_IN_CACHE = 4e6
"""Entries read for a pick beyond which making many picks in each pass is faster."""


def sparse_pays(residual: Residual) -> bool:
    """Whether K is sparse, or the Gram matrix of a sparse one, and the job not tiny."""
    sparse = is_sparse(getattr(residual.operator, "matrix", None))
    return sparse and residual.n * residual.reserve(0).shape[1] ** 2 > _WORTH_LOADING


class SparseFactor:
    """Update scores only where the new factor column has entries, in compiled code.

    The rule eliminates its own picks. Once the factor has filled in, the `dense`
    rule, whose scores it has kept up to date, takes over.
    """

    def __init__(self, dense: LookAhead) -> None:
        from scipy.sparse import eye_array

        from colsel.linalg.sparse_rows import as_rows

        self.dense, self.filled = dense, False
        self.residual = residual = dense.residual
        operator: Any = residual.operator
        if factors := getattr(operator, "factors", None):
            matrix, adjoint = factors
            parts = adjoint, matrix, adjoint
        else:
            matrix = operator.matrix
            parts = matrix, matrix, eye_array(residual.n, dtype=matrix.dtype, format="csr")
        self.parts = as_rows(*parts)
        self.pattern = np.zeros((0, residual.n), np.uint8)
        """Which entries of each factor column may be nonzero."""

    def _storage(self, count: int) -> np.ndarray:
        """Room for `count` picks in all, with zeros in the columns that are still to come."""
        storage, done = self.residual.reserve(count), len(self.residual.picks)
        if len(self.pattern) < storage.shape[1]:
            storage[:, done:] = 0
            self.pattern = np.zeros(storage.shape[::-1], np.uint8)
            self.pattern[:done] = storage[:, :done].T != 0
        return storage

    def propose(self, count: int) -> Proposal | None:
        from colsel.selection.sparse_steps import greedy_steps

        if self.filled:
            return self.dense.propose(count)
        residual, guard, dense = self.residual, self.residual.guard, self.dense
        start, done = np.require(residual.start, None, ["C", "W"]), len(residual.picks)
        picks, gains = np.empty(min(count, ROUND // 2), np.intp), np.empty(min(count, ROUND // 2))
        bounds = np.maximum(dense.norms, dense.noise)
        scores = guard.admitted(bounds, residual.diagonal, start, residual.floor)
        if scores[first := scores.argmax()] < 0:
            return None
        made, work = greedy_steps(
            *self.parts,
            (self._storage(done + len(picks)), self.pattern, done),
            (dense.norms, dense.noise, dense.original, residual.diagonal, start, residual.floor),
            (guard.eps, float(guard.safe), guard.share, guard.outstanding, guard.lost, _IN_CACHE),
            first,
            picks,
            gains,
        )
        if not made:
            return None
        residual.record(picks[:made], gains[:made])
        self.filled = work > _IN_CACHE
        return Proposal(picks[:0], np.empty((0, 0)))
