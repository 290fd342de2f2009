"""What the classical selectors share: they choose all their picks from a leading subspace.

The subspace is that of the residual after the included picks, among the columns that may still be
picked. If a choice falls short, because some of its picks were spanned by the others or because
`tol` is not yet met, the next one starts from the new residual.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, Indices, adjoint, like, take
from colsel._base.memory import require_memory
from colsel.linalg.krylov import EXACT, is_small, leading_eigenpairs
from colsel.selection.listed import Listed
from colsel.selection.pivoted import Diagonal
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual
from colsel.selection.run import MakeRule, Selection, run_at_its_precision

_STORED_ENTRIES = 2**27
"""The most entries of a kernel that are stored, to save evaluating them for every product."""


class Remainder:
    """R[live][:, live] for the `live` columns of a residual R. Its positions count among those."""

    def __init__(self, residual: Residual, live: Indices, rng: np.random.Generator) -> None:
        self.residual = residual
        self.live = live
        self.rng = rng
        self.n = len(live)
        self.reference = residual.operator.reference

    def diagonal(self) -> NDArray[np.float64]:
        """The diagonal, on the host."""
        return arrays.on_host(take(self.residual.diagonal, self.live))

    @cached_property
    def dense(self) -> Array:
        """The whole matrix."""
        residual = self.residual
        n = self.n
        size = 3 * n * n * arrays.host_dtype(self.reference).itemsize
        way_out = "lower k, or use the default method"
        require_memory(size, f"a {n:,}×{n:,} matrix", way_out, self.reference)
        rows = slice(None) if n == residual.n else self.live
        matrix = arrays.empty((n, n), self.reference)
        for tile in arrays.tiles(n, max(2**20 // residual.n, 64)):
            matrix[tile, :] = adjoint(take(residual.columns(self.live[tile]), rows))
        return matrix

    def _matmat(self, block: Array) -> Array:
        if self.n == self.residual.n:
            return self.residual.matmat(block)

        # The other columns take their entries from an added row of zeros.
        xp = self.residual.xp
        sources = np.full(self.residual.n, self.n)
        sources[self.live] = np.arange(self.n)
        padded = take(xp.concat([block, xp.zeros_like(block[:1, :])]), sources)
        return take(self.residual.matmat(padded), self.live)

    def eigenpairs(self, k: int, accuracy: float = EXACT) -> tuple[NDArray[np.float64], Array]:
        """The k leading eigenvalues and vectors, less those that are only rounding errors."""
        k = min(k, self.n)
        entries = self.residual.traits.entries
        worth_storing = entries in ("computed", "costly") and self.n**2 <= _STORED_ENTRIES
        dense = worth_storing or is_small(self.n, k, accuracy)
        values, vectors = leading_eigenpairs(
            self.dense if dense else self._matmat,
            k,
            n=self.n,
            reference=self.reference,
            accuracy=accuracy,
            in_memory=entries == "stored",
            rng=self.rng if accuracy > EXACT else 0,
        )
        rank = self.rank(values)
        return values[:rank], vectors[:, :rank]

    def rank(self, values: NDArray[np.float64]) -> int:
        """How many of these eigenvalues stand above rounding errors; at least one."""
        noise = 16 * self.residual.guard.eps * values.max()
        return max(int(np.count_nonzero(values > noise)), 1)

    def pivoted(self, k: int, first: Indices | None = None) -> Selection:
        """A side selection of k more columns: the positions `first`, then the largest pivots."""
        operator = self.residual.operator
        picks = np.array(self.residual.picks, np.intp)
        include = picks if first is None else np.append(picks, self.live[first])
        exclude = np.delete(np.arange(operator.n), np.append(picks, self.live))
        request = Request(
            len(picks) + k, self.rng, method="diagonal", include=include, exclude=exclude
        )
        return run_at_its_precision(operator, request, make_plan(operator, request), Diagonal)


Choose: TypeAlias = Callable[[Remainder, int], Indices]
"""From a remainder and a count to that many of its positions, in order; or to more, as spares."""


class _FromSubspace:
    """Follow the order that `choose` gives, and ask again when it runs out."""

    def __init__(self, choose: Choose, residual: Residual, request: Request, plan: Plan) -> None:
        self.choose = choose
        self.residual = residual
        self.request = request
        self.round = plan.round
        self.order: Indices = np.empty(0, np.intp)

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        is_live = arrays.to_host(residual.diagonal > residual.floor)
        if not is_live.any():
            return None
        self.order = self.order[is_live[self.order]]
        if not len(self.order):
            self.order = self._next_order(np.flatnonzero(is_live), count)
        size = min(count, self.round)
        batch = self.order[:size]
        self.order = self.order[size:]
        return Listed(residual, batch).propose(size)

    def _next_order(self, live: Indices, count: int) -> Indices:
        remainder = Remainder(self.residual, live, self.request.rng)
        if self.request.k:
            return live[self.choose(remainder, min(count, len(live)))]
        k = self._rank_for_tol(remainder)
        return live[self.choose(remainder, k)[:k]]

    def _rank_for_tol(self, remainder: Remainder) -> int:
        """The least rank that could reach `tol`, but enough that subspaces are seldom needed."""
        traces = self.residual.traces
        needed = traces[-1] - self.request.goal(traces[0])
        k = 16
        while True:
            values, _ = remainder.eigenpairs(k, accuracy=0.05)
            captured = np.cumsum(values)
            if captured[-1] >= needed or len(captured) < k:
                break
            k *= 3
        least = min(1 + int(np.searchsorted(captured, needed)), len(captured))
        return min(max(least, len(self.residual.picks) // 4), remainder.n)


def planned(choose: Choose) -> MakeRule:
    """Turn a choice among a remainder's columns into the `rule` of a method."""
    return partial(_FromSubspace, choose)


def pivot_on_rows(vectors: Array, rng: np.random.Generator | None = None) -> Indices:
    """The pivots of QR on the rows of orthonormal columns: the longest, or drawn by squared length.

    The squares left always sum to a whole number, so subtraction loses none that matters.
    """
    rows = arrays.on_host(vectors)
    k = rows.shape[1]
    left = arrays.squared_norms(rows, 1)
    complement = np.eye(k, dtype=rows.dtype)
    picks = np.empty(k, np.intp)
    for step in range(k):
        if rng is None:
            j = left.argmax()
        else:
            (j,), _ = arrays.draw(np.maximum(left, 0), rng.random(1))
        picks[step] = j

        # Take the new row's direction out of all the rows.
        direction = complement @ rows[j].conj()
        direction /= np.vdot(direction, direction).real ** 0.5
        complement -= direction[:, None] * direction.conj()
        left -= abs(rows @ direction) ** 2
        left[j] = -1
    return picks


def leverage(vectors: Array) -> NDArray[np.float64]:
    """The squared row norms of `vectors`, on the host."""
    return arrays.on_host(arrays.squared_norms(vectors, 1))


def weighted(vectors: Array, squares: NDArray[np.float64]) -> Array:
    """The columns of `vectors`, each times the root of its entry of `squares`."""
    return vectors * like(np.sqrt(squares), vectors)
