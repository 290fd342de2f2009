"""Elimination inside a small pool of candidates, on the host, where rules make their choices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, like, on_host, take, tall_product
from colsel._base.protocols import is_entrywise
from colsel.selection.residual import Proposal, Residual

ROUND = 128
"""The most picks that a round usually makes."""


class Pool:
    """A Cholesky factorization of R[P, P], with pivots that the caller chooses one by one.

    Give `core` = R[P, P] or `columns` = R[:, P] if they are at hand. Pivots are positions in P.
    Candidates whose own diagonal shows them to be dead are retired from the residual.
    """

    def __init__(
        self,
        residual: Residual,
        indices: Indices,
        capacity: int,
        *,
        core: Array | None = None,
        columns: Array | None = None,
    ) -> None:
        if core is None and columns is None:
            if is_entrywise(residual.operator):
                core = residual.block(indices, indices)
            else:
                columns = residual.columns(indices)
        self.indices, self.columns, self.guard = indices, columns, residual.guard
        self.core = on_host(take(columns, indices) if core is None else core)
        self.diagonal = self.core.diagonal().real.copy()
        limits = residual.xp.stack([take(residual.start, indices), take(residual.floor, indices)])
        self.start, self.floor = on_host(limits)
        residual.retire(indices[self.diagonal <= self.floor])
        self.capacity = min(capacity, len(indices))
        self.pivots: list[int] = []
        # Columns of the identity, eliminated along with the core, become the transform.
        self._augmented = np.eye(
            self.capacity, len(indices) + self.capacity, len(indices), self.core.dtype
        )
        self.rows = self._augmented[:, : len(indices)]
        """The pool's part of the new factor columns, one to a row."""

    @property
    def full(self) -> bool:
        """Whether the pool has made all the picks it has room for."""
        return len(self.pivots) == self.capacity

    def is_live(self, j: int) -> bool:
        """Whether candidate j has any residual left, beyond rounding errors."""
        return self.diagonal.item(j) > self.floor.item(j)

    def eliminate(self, j: int, shift: float = 0.0) -> NDArray[Any]:
        """Pivot on candidate j, and return its factor column. A dead one gets zeros."""
        t = len(self.pivots)
        f, augmented = self.rows[t], self._augmented[: t + 1, : len(self.indices) + t + 1]
        row, scale = augmented[t], 0.0
        if self.is_live(j):
            scale = 1 / math.sqrt(self.diagonal.item(j) + shift)
            f[:] = self.core[j].conj()
            row -= augmented[:t, j].conj() @ augmented[:t]
        row *= scale
        drop = (f * f.conj()).real
        self.diagonal -= drop
        drop *= 8 * self.guard.eps * self.start.item(j) * scale * scale
        self.floor += drop
        self.floor[j] = math.inf
        self.pivots.append(j)
        return f

    def maximize(
        self,
        norms: NDArray[np.float64],
        gram_column: Callable[[int], NDArray[Any]],
        *,
        first: int | None = None,
        drop: float = 0.0,
    ) -> list[float]:
        """Make greedy nuclear picks until the pool is full, and return their scores.

        `norms` and `gram_column` give the diagonal and the columns of M = R[:, P]ᴴ R[:, P].
        Picking f with g = Rf takes ufᴴ + fuᴴ from M, where u = g − ‖f‖²f/2. It stops early at a
        score under `drop` times the first, or once the leading score has lost its digits.
        """
        guard, norms, gains = self.guard, norms.copy(), list[float]()
        noise = guard.lost * norms
        updates = np.empty(self.rows.shape, self.rows.dtype)
        while not self.full:
            t = len(self.pivots)
            j = self._best(np.maximum(norms, noise)) if t or first is None else first
            if not self.is_live(j):
                break
            pivot = self.diagonal.item(j)
            gain = norms.item(j) / pivot
            if t and (norms[j] <= noise[j] or gain < drop * gains[0]):
                break
            rows, done = self.rows[:t], updates[:t]
            column = gram_column(j) - rows[:, j].conj() @ done - done[:, j].conj() @ rows
            f = self.eliminate(j)
            updates[t] = u = column / math.sqrt(pivot) - (gain / 2) * f
            norms -= 2 * (u * f.conj()).real
            gains.append(gain)
        return gains

    def _best(self, norms: NDArray[np.float64]) -> int:
        guard, diagonal = self.guard, self.diagonal
        j = int((norms / np.where(diagonal > self.floor, diagonal, math.inf)).argmax())
        pivot = diagonal.item(j)
        safe = pivot >= guard.safe * self.start.item(j) or pivot >= guard.share * diagonal.max()
        if safe and self.is_live(j):
            return j
        return int(guard.admitted(norms, diagonal, self.start, self.floor).argmax())

    def proposal(self, count: int | None = None) -> Proposal:
        """The first `count` pivots, or all of them, for the residual to eliminate."""
        pivots = np.array(self.pivots[:count], np.intp)
        transform = self._augmented[: len(pivots), len(self.indices) :][:, : len(pivots)].copy().T
        if self.columns is None or not len(pivots):
            return Proposal(self.indices[pivots], transform)
        factor = tall_product(take(self.columns, pivots, axis=1), like(transform, self.columns))
        return Proposal(self.indices[pivots], transform, factor)


def maximize_with_gram(pool: Pool, gram: Array, **options: Any) -> list[float]:
    """`pool.maximize`, given the whole Gram matrix of the pool's residual columns."""
    gram = on_host(gram)
    return pool.maximize(gram.diagonal().real, lambda j: gram[j].conj(), **options)
