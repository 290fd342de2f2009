"""What the classical selectors share: they plan all their picks from a leading subspace.

The subspace is that of the residual after the included picks, among the columns that may still be
picked. If a plan falls short, because some of its picks were spanned by the others or because
`tol` is not yet met, the next one starts from the new residual.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, Indices, adjoint, like, take
from colsel._base.memory import require_memory
from colsel._base.protocols import is_entrywise
from colsel.linalg.krylov import EXACT, is_small, leading_eigenpairs
from colsel.selection.loop import Selection, select
from colsel.selection.pool import ROUND
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Listed, Request, Rule

_STORED_ENTRIES = 2**27


class Remainder:
    """R[live][:, live] for the `live` columns of a residual R. Its positions count among those."""

    def __init__(self, residual: Residual, live: Indices, rng: np.random.Generator) -> None:
        self.residual, self.live, self.rng, self.n = residual, live, rng, len(live)
        self.reference = residual.operator.reference

    def diagonal(self) -> NDArray[np.float64]:
        """The diagonal, on the host."""
        return arrays.on_host(take(self.residual.diagonal, self.live))

    @cached_property
    def dense(self) -> Array:
        """The whole matrix."""
        residual, n = self.residual, self.n
        size = 3 * n * n * arrays.host_dtype(self.reference).itemsize
        require_memory(
            size, f"a {n:,}×{n:,} matrix", "lower k, or use the default method", self.reference
        )
        rows = slice(None) if n == residual.n else self.live
        matrix = arrays.empty((n, n), self.reference)
        for tile in arrays.tiles(n, max(2**20 // residual.n, 64)):
            matrix[tile, :] = adjoint(take(residual.columns(self.live[tile]), rows))
        return matrix

    def _matmat(self, block: Array) -> Array:
        if self.n == self.residual.n:
            return self.residual.matmat(block)
        xp, slots = self.residual.xp, np.full(self.residual.n, self.n)
        slots[self.live] = np.arange(self.n)
        padded = take(xp.concat([block, xp.zeros_like(block[:1, :])]), slots)
        return take(self.residual.matmat(padded), self.live)

    def eigenpairs(self, k: int, accuracy: float = EXACT) -> tuple[NDArray[np.float64], Array]:
        """The k leading eigenvalues and vectors, less those that are only rounding errors."""
        operator, k = self.residual.operator, min(k, self.n)
        # A kernel would be evaluated anew for every product.
        computed = is_entrywise(operator) and operator.scores[0] == "sampled"
        stored = is_small(self.n, k, accuracy) or (computed and self.n**2 <= _STORED_ENTRIES)
        values, vectors = leading_eigenpairs(
            self.dense if stored else self._matmat,
            k,
            n=self.n,
            reference=self.reference,
            accuracy=accuracy,
            in_memory=is_entrywise(operator) and not computed,
            rng=self.rng if accuracy > EXACT else 0,
        )
        rank = self.rank(values)
        return values[:rank], vectors[:, :rank]

    def rank(self, values: NDArray[np.float64]) -> int:
        """How many of these eigenvalues stand above rounding errors; at least one."""
        return max(int(np.count_nonzero(values > 16 * self.residual.guard.eps * values.max())), 1)

    def pivoted(self, k: int, first: Indices | None = None) -> Selection:
        """A side selection of k more columns: the positions `first`, then the largest pivots."""
        residual = self.residual
        picks = np.array(residual.picks, np.intp)
        return select(
            residual.operator,
            len(picks) + k,
            method="diagonal",
            include=picks if first is None else np.concatenate([picks, self.live[first]]),
            exclude=np.delete(np.arange(residual.n), np.concatenate([picks, self.live])),
            rng=self.rng,
            progress=False,
        )


Plan = Callable[[Remainder, int], Indices]
"""From a remainder and a count to that many of its positions, in order; or to more, as spares."""


class Planned:
    """Follow a plan, and make another when it runs out."""

    def __init__(self, plan: Plan, residual: Residual, request: Request) -> None:
        self.plan, self.residual, self.request = plan, residual, request
        self.order: Indices = np.empty(0, np.intp)

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        alive = arrays.to_host(residual.diagonal > residual.floor)
        live = np.flatnonzero(alive)
        if not len(live):
            return None
        self.order = self.order[alive[self.order]]
        if not len(self.order):
            remainder = Remainder(residual, live, self.request.rng)
            k = min(count, len(live)) if self.request.k else self._rank_for_tol(remainder)
            self.order = live[self.plan(remainder, k)[: None if self.request.k else k]]
        size = min(count, ROUND)
        batch, self.order = self.order[:size], self.order[size:]
        return Listed(residual, batch).propose(size)

    def _rank_for_tol(self, remainder: Remainder) -> int:
        """The least rank that could reach `tol`, but enough to keep the plans few."""
        traces, k = self.residual.traces, 16
        needed = traces[-1] - (self.request.tol or 0) * traces[0]
        while True:
            captured = np.cumsum(remainder.eigenpairs(k, 0.05)[0])
            if captured[-1] >= needed or len(captured) < k:
                least = min(1 + int(np.searchsorted(captured, needed)), len(captured))
                return min(max(least, len(self.residual.picks) // 4), remainder.n)
            k *= 3


def planned(plan: Plan) -> Callable[[Residual, Request], Rule]:
    """Turn a plan into the `rule` of a method."""
    return lambda residual, request: Planned(plan, residual, request)


def pivot_on_rows(vectors: Array, rng: np.random.Generator | None = None) -> Indices:
    """The pivots of QR on the rows of orthonormal columns: the longest, or drawn by squared length.

    The squares left always sum to a whole number, so subtraction loses none that matters.
    """
    rows, k = arrays.on_host(vectors), vectors.shape[1]
    left, picks = arrays.squared_norms(rows, 1), np.empty(k, np.intp)
    complement = np.eye(k, dtype=rows.dtype)
    for step in range(k):
        if rng is None:
            picks[step] = left.argmax()
        else:
            totals = np.maximum(left, 0).cumsum()
            picks[step] = totals.searchsorted((1 - rng.random()) * totals[-1])
        direction = complement @ rows[picks[step]].conj()
        direction /= np.vdot(direction, direction).real ** 0.5
        complement -= direction[:, None] * direction.conj()
        left -= abs(rows @ direction) ** 2
        left[picks[step]] = -1
    return picks


def leverage(vectors: Array) -> NDArray[np.float64]:
    """The squared row norms of `vectors`, on the host."""
    return arrays.on_host(arrays.squared_norms(vectors, 1))


def weighted_order(weights: NDArray[np.float64], rng: np.random.Generator) -> Indices:
    """The positions of weight beyond rounding errors, as drawn without replacement."""
    positions = np.flatnonzero(weights > math.ulp(weights.max()))
    return positions[np.argsort(rng.exponential(size=len(positions)) / weights[positions])]


def weighted(vectors: Array, squares: NDArray[np.float64]) -> Array:
    """The columns of `vectors`, each times the root of its entry of `squares`."""
    return vectors * like(np.sqrt(squares), vectors)
