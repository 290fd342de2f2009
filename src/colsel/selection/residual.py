"""The state of a selection: the picks, their factor F and the residual R = K − FFᴴ."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    empty,
    host_dtype,
    like,
    map_tiles,
    namespace,
    on_host,
    put,
    squares,
    take,
    tall_product,
)
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.protocols import PSDOperator, is_entrywise, is_tiled
from colsel.selection.formulas import pivot_noise
from colsel.selection.guard import Guard


class IndefiniteError(InputError):
    """The residual is more negative than the guard's rounding errors explain."""


def require_factor(operator: PSDOperator, capacity: int, way_out: str) -> None:
    """Refuse a factor of `capacity` columns that cannot fit."""
    size = operator.n * capacity * host_dtype(operator.reference).itemsize
    require_memory(size, f"a factor of {operator.n:,}×{capacity:,}", way_out, operator.reference)


@dataclass(frozen=True)
class Proposal:
    """The next picks S, in order. Their factor columns are R[:, S] @ transform."""

    indices: Indices
    transform: NDArray[Any]
    """Upper triangular, on the host: the inverse adjoint of the Cholesky factor of R[S, S]."""
    factor: Array | None = None
    """The new factor columns, if the rule has them already."""


class Residual:
    """R = K − FFᴴ, known by K, F and its own diagonal. Tall arrays stay on K's device.

    A column is live while `diagonal > floor`. The floor is infinite for columns that are picked
    or retired; for the others it follows the rounding error that small pivots have put there.
    """

    def __init__(self, operator: PSDOperator, diagonal: Array, capacity: int, guard: Guard) -> None:
        self.operator = operator
        self.n = operator.n
        self.xp = namespace(operator.reference)
        self.guard = guard
        self.start = diagonal
        self.diagonal = self.xp.asarray(diagonal, copy=True)
        self.floor = self.guard.live * diagonal
        self._noisiest = like(guard.live, diagonal)
        self.picks: list[int] = []
        self.traces: list[float] = [self.trace()]
        """tr R at the start and after each pick."""
        self._storage = self._allocate(capacity)

    @property
    def factor(self) -> Array:
        """F, with one column for each pick."""
        return self._storage[:, : len(self.picks)]

    def trace(self) -> float:
        """tr R."""
        return max(float(self.xp.sum(self.diagonal, dtype=self.xp.float64)), 0.0)

    def standard_error(self) -> float:
        """The standard error of `trace()`, which is exact here."""
        return 0.0

    def live_diagonal(self) -> Array:
        """diag R, with zero for the columns that may not be picked."""
        return self.xp.where(self.diagonal > self.floor, self.diagonal, 0.0)

    def retire(self, indices: Indices) -> None:
        """Rule out picking `indices`. They still count in the error."""
        self.floor = put(self.floor, indices, math.inf)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        """R[rows][:, columns], for an entrywise operator."""
        assert is_entrywise(self.operator)
        return self._deflate(adjoint(self.operator.block(columns, rows)), rows, columns)

    def columns(self, indices: Indices) -> Array:
        """R[:, indices]."""
        return self._deflate(self.operator.columns(indices), slice(None), indices)

    def matmat(self, block: Array) -> Array:
        """R @ block."""
        product = self.operator.matmat(block)
        if not self.picks:
            return product
        return product - tall_product(self.factor, adjoint(adjoint(block) @ self.factor))

    def _deflate(self, block: Array, rows: Indices | slice, columns: Indices | slice) -> Array:
        if not self.picks:
            return block
        product = tall_product(take(self.factor, rows), -adjoint(take(self.factor, columns)))
        product += block
        return product

    def eliminate(self, proposal: Proposal) -> None:
        """Add the proposed picks: extend F and lower the diagonal, in one pass over row tiles."""
        xp, picks, operator = self.xp, proposal.indices, self.operator
        old, new = len(self.picks), len(self.picks) + len(picks)
        storage, ready = self.reserve(new), proposal.factor
        transform = like(proposal.transform, storage)
        if ready is None and not is_entrywise(operator):
            ready = tall_product(self.columns(picks), transform)
        pivot_rows = -adjoint(take(self.factor, picks))
        inverse_pivots = like(abs(proposal.transform.diagonal()) ** 2, self.start)
        noise = pivot_noise(self.guard.eps, take(self.start, picks), inverse_pivots)
        effects = xp.stack([xp.ones_like(noise), noise], axis=1)

        def extend(rows: slice) -> Array:
            if ready is not None:
                tile = ready[rows, :]
            else:
                assert is_entrywise(operator)
                tile = tall_product(storage[rows, :old], pivot_rows)
                tile += adjoint(operator.block(picks, rows))
                tile = tile @ transform
            storage[rows, old:new] = tile
            tile = squares(tile)
            change = tile @ effects
            self.diagonal[rows] -= change[:, 0]
            self.floor[rows] += change[:, 1]
            return xp.sum(tile, axis=0)

        parts = map_tiles(extend, self.n, max(len(picks), 16), storage, is_tiled(operator))
        self.record(picks, on_host(xp.stack(parts)).sum(axis=0))

    def record(self, picks: Indices, gains: NDArray[np.float64]) -> None:
        """Note picks that F and the diagonal already hold, and what each took from the trace."""
        self.picks += picks.tolist()
        self._check_definite()
        self.retire(picks)
        # Summed from the small end, so that small errors keep their digits.
        self.traces += reversed([*accumulate(gains[:0:-1].tolist(), initial=self.trace())])

    def _check_definite(self) -> None:
        # Rounding errors in a stored matrix may be relative to its largest entry.
        slack = self.guard.indefinite * (self.start + self.guard.safe * self.xp.max(self.start))
        # A retired column's floor no longer shows its noise, so it gets the worst that was seen.
        tracked = (self.floor < math.inf) & (self.start > 0)
        shares = self.xp.where(tracked, self.floor, 0.0) / self.xp.where(tracked, self.start, 1.0)
        self._noisiest = self.xp.maximum(self._noisiest, self.xp.max(shares))
        noise = self.xp.where(tracked, self.floor, self._noisiest * self.start)
        margin = self.diagonal + slack + 100 * noise
        worst = int(self.xp.argmin(margin))
        if not margin[worst] >= 0:
            ratio = float(self.diagonal[worst]) / (float(self.xp.max(self.start)) or 1.0)
            raise IndefiniteError(
                f"the matrix is not positive semidefinite: after {len(self.picks)} picks, entry "
                f"{worst} of the residual diagonal is {ratio:.3g} times the largest diagonal "
                "entry. Rounding to under six digits can cause this; colsel.cx picks columns of "
                "any matrix"
            )

    def is_nearly_definite(self) -> bool:
        """Whether the negative entries of diag R are too small to falsify the trace."""
        negative = float(self.xp.sum(self.xp.abs(self.diagonal) - self.diagonal)) / 2
        return negative <= max(self.guard.live, 1e-11) * self.traces[0] + self.traces[-1] / 1e3

    def _allocate(self, capacity: int) -> Array:
        way_out = "lower k, raise tol, use float32, or use colsel.estimators, which store no factor"
        require_factor(self.operator, capacity, way_out)
        return empty((self.n, capacity), self.operator.reference)

    def reserve(self, count: int) -> Array:
        """The array that holds F, with room for `count` picks in all."""
        if count > self._storage.shape[1]:
            storage = self._allocate(min(max(count, 2 * len(self.picks)), self.n))
            storage[:, : len(self.picks)] = self.factor
            self._storage = storage
        return self._storage
