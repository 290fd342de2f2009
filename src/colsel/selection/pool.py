"""Elimination inside a small pool of candidates, on the host, where rules make their choices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, like, on_host, take, tall_product, to_host
from colsel._base.protocols import is_entrywise
from colsel.selection.formulas import pivot_noise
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
        self.core = to_host(take(columns, indices) if core is None else core)
        diagonal = on_host(self.core.diagonal())
        self.diagonal = diagonal.real.copy()
        self.start = on_host(take(residual.start, indices))
        self.floor = on_host(take(residual.floor, indices))
        residual.retire(indices[self.diagonal <= self.floor])
        self.capacity = min(capacity, len(indices))
        self.pivots: list[int] = []
        # Columns of the identity, eliminated along with the core, become the transform.
        self._augmented = np.eye(
            self.capacity, len(indices) + self.capacity, len(indices), diagonal.dtype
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
        t, pivot = len(self.pivots), self.diagonal.item(j)
        f, row, earlier = self.rows[t], self._augmented[t], self._augmented[:t]
        if pivot > self.floor.item(j):
            f[:] = self.core[j].conj()
            row -= earlier[:, j].conj().dot(earlier)
            row *= 1 / math.sqrt(pivot + shift)
            drop = (f * f.conj()).real
            self.diagonal -= drop
            drop *= pivot_noise(self.guard.eps, self.start.item(j), 1 / (pivot + shift))
            self.floor += drop
        else:
            row[:] = 0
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
        enough: float = math.inf,
    ) -> list[float]:
        """Make greedy nuclear picks until the pool is full, and return their scores.

        `norms` and `gram_column` give the diagonal and the columns of M = R[:, P]ᴴ R[:, P].
        Picking f with g = Rf takes ufᴴ + fuᴴ from M, where u = g − ‖f‖²f/2. It stops early at a
        score under `drop` times the first, once the scores add up to `enough`, or once the leading
        score has lost its digits.
        """
        guard, norms, gains = self.guard, norms.astype(float), list[float]()
        noise = guard.lost * norms
        # Rows f and 2u of each pick, so that one product gives the next u.
        steps = np.empty((2 * self.capacity, len(norms)), self.rows.dtype)
        pairs = steps.reshape(self.capacity, 2, len(norms))[:, ::-1]
        for t in range(self.capacity):
            if t or first is None:
                j = guard.best(np.maximum(norms, noise), self.diagonal, self.start, self.floor)
            else:
                j = first
            pivot, norm = self.diagonal.item(j), norms.item(j)
            if not pivot > self.floor.item(j):
                break
            gain, root = norm / pivot, math.sqrt(pivot)
            if t and (norm <= noise.item(j) or gain < drop * gains[0] or enough <= 0):
                break
            steps[2 * t + 1] = gram_column(j)
            steps[2 * t] = f = self.eliminate(j)
            weights = pairs[: t + 1, :, j].conj().flatten()
            weights *= -1 / root
            weights[-2], weights[-1] = -gain, 2 / root
            steps[2 * t + 1] = twice = weights.dot(steps[: 2 * t + 2])
            twice *= f.conj()
            norms -= twice.real
            gains.append(gain)
            enough -= gain
        return gains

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
    gram = to_host(gram)
    return pool.maximize(gram.diagonal().real, lambda j: gram[j].conj(), **options)
