"""Elimination inside a small pool of candidates, on the host, where rules make their choices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, like, on_host, take, tall_product, to_host
from colsel.selection.guard import Guard, pivot_noise
from colsel.selection.residual import Proposal, Residual


class Pivoting:
    """A Cholesky factorization of a small residual `core`, on pivots that are chosen one by one.

    `start` is the diagonal before any pick, and a candidate is live while it is over its `floor`.
    """

    def __init__(
        self,
        core: NDArray[Any],
        start: NDArray[np.float64],
        floor: NDArray[np.float64],
        guard: Guard,
        capacity: int,
    ) -> None:
        size = len(core)
        diagonal = on_host(core.diagonal())
        self.core = core
        self.diagonal = diagonal.real.copy()
        self.start = start
        self.floor = floor
        self.guard = guard
        self.capacity = min(capacity, size)
        self.pivots: list[int] = []

        # Columns of the identity, eliminated along with the core, become the transform.
        self._augmented = np.eye(self.capacity, size + self.capacity, size, diagonal.dtype)
        self.rows = self._augmented[:, :size]
        """The pool's part of the new factor columns, one to a row."""

    @property
    def full(self) -> bool:
        """Whether the pool has made all the picks it has room for."""
        return len(self.pivots) == self.capacity

    def is_live(self, j: int) -> bool:
        """Whether candidate j has any residual left, beyond rounding errors."""
        return self.diagonal.item(j) > self.floor.item(j)

    def best(self, norms: NDArray[np.float64]) -> int:
        """The admitted candidate of highest score, for these squared column `norms`."""
        return self.guard.best(norms, self.diagonal, self.start, self.floor)

    def eliminate(self, j: int, shift: float = 0.0) -> NDArray[Any]:
        """Pivot on candidate j, and return its factor column. A dead one gets zeros."""
        done = len(self.pivots)
        row = self._augmented[done]
        f = self.rows[done]  # the first part of `row`
        if self.is_live(j):
            # f = R[:, j] / √pivot, with the round's earlier picks taken out of R.
            pivot = self.diagonal.item(j) + shift
            earlier = self._augmented[:done]
            f[:] = self.core[j].conj()
            row -= earlier[:, j].conj().dot(earlier)
            row *= 1 / math.sqrt(pivot)

            fall = (f * f.conj()).real
            self.diagonal -= fall
            fall *= pivot_noise(self.guard.eps, self.start.item(j), 1 / pivot)
            self.floor += fall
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

        `norms` and `gram_column` give the diagonal and the columns of M, the Gram matrix of the
        candidates' residual columns, or of their products with a target. It starts with `first`,
        if that is given. It stops early at a score under `drop` times the first, once the scores
        add up to `enough`, or once the leading score has lost its digits.
        """
        norms = norms.astype(float)
        noise = self.guard.lost * norms
        gains: list[float] = []

        # Picking f takes ufᴴ + fuᴴ from M, where u = M[:, j]/√pivot − score·f/2. The rows of
        # `steps` are f and 2u of each pick, so that one product gives the next u.
        steps = np.empty((2 * self.capacity, len(norms)), self.rows.dtype)
        swapped = steps.reshape(self.capacity, 2, len(norms))[:, ::-1]
        for t in range(self.capacity):
            if t == 0 and first is not None:
                j = first
            else:
                j = self.best(np.maximum(norms, noise))
            if not self.is_live(j):
                break
            pivot = self.diagonal.item(j)
            norm = norms.item(j)
            gain = norm / pivot
            if t and (norm <= noise.item(j) or gain < drop * gains[0] or enough <= 0):
                break

            # 2u is a combination of the first M[:, j], of f, and of the earlier steps.
            root = math.sqrt(pivot)
            steps[2 * t + 1] = gram_column(j)
            f = self.eliminate(j)
            steps[2 * t] = f
            weights = swapped[: t + 1, :, j].conj().flatten()
            weights *= -1 / root
            weights[-2] = -gain
            weights[-1] = 2 / root
            twice_u = weights.dot(steps[: 2 * t + 2])
            steps[2 * t + 1] = twice_u

            twice_u *= f.conj()
            norms -= twice_u.real
            gains.append(gain)
            enough -= gain
        return gains

    def maximize_with_gram(
        self, gram: Array, *, first: int | None = None, drop: float = 0.0, enough: float = math.inf
    ) -> list[float]:
        """`maximize`, given the whole of M."""
        gram = to_host(gram)
        return self.maximize(
            gram.diagonal().real, lambda j: gram[j].conj(), first=first, drop=drop, enough=enough
        )

    def transform(self, count: int) -> NDArray[Any]:
        """The matrix that turns the first `count` pivots' residual columns into their factor."""
        size = len(self.core)
        return self._augmented[:count, size : size + count].copy().T


class Pool(Pivoting):
    """Pivoting among the columns `indices` of a residual R. Pivots are positions in `indices`.

    Give `core` = R[indices, indices] or `columns` = R[:, indices] if they are at hand. Candidates
    whose own diagonal shows them to be dead are retired from the residual.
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
            if residual.traits.entrywise:
                core = residual.block(indices, indices)
            else:
                columns = residual.columns(indices)
        if core is None:
            core = take(columns, indices)
        start = on_host(take(residual.start, indices))
        floor = on_host(take(residual.floor, indices))
        super().__init__(to_host(core), start, floor, residual.guard, capacity)
        if residual.noise is not None:
            self.diagonal += on_host(take(residual.noise, indices))
        self.indices = indices
        self.columns = columns
        residual.retire(indices[self.diagonal <= self.floor])

    def proposal(self) -> Proposal:
        """The pivots, for the residual to eliminate."""
        pivots = np.array(self.pivots, np.intp)
        transform = self.transform(len(pivots))
        if self.columns is None or not len(pivots):
            return Proposal(self.indices[pivots], transform)
        factor = tall_product(take(self.columns, pivots, axis=1), like(transform, self.columns))
        return Proposal(self.indices[pivots], transform, factor)
