"""The state of a selection: the picks, their factor F and the residual R = K − FFᴴ."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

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
    widened,
)
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.stopping import errors_from_gains
from colsel.linalg.qr import invert_upper
from colsel.operators.protocols import Entrywise, PSDOperator
from colsel.selection.guard import Guard, pivot_noise
from colsel.selection.plan import Plan
from colsel.selection.planner import first_capacity
from colsel.selection.request import Request
from colsel.selection.target import TargetResidual


class IndefiniteError(InputError):
    """The residual is more negative than the guard's rounding errors explain."""


def require_factor(operator: PSDOperator, capacity: int, way_out: str) -> None:
    """Refuse a factor of `capacity` columns that cannot fit."""
    size = operator.n * capacity * host_dtype(operator.reference).itemsize
    require_memory(size, f"a factor of {operator.n:,}×{capacity:,}", way_out, operator.reference)


@dataclass(frozen=True)
class Proposal:
    """The next picks S, for the residual to eliminate. Their factor is R[:, S] @ transform."""

    indices: Indices
    transform: NDArray[Any]
    """Upper triangular, on the host: the inverse adjoint of the Cholesky factor of R[S, S]."""
    factor: Array | None = None
    """The new factor columns, if the rule has them already."""


@dataclass(frozen=True)
class Eliminated:
    """Picks that the rule has eliminated itself, because it can do so in less than a dense pass.

    It has written their columns into `Residual.reserve`, and updated `diagonal` and `floor`.
    """

    indices: Indices
    gains: NDArray[np.float64]
    """What each took from the trace."""


Step: TypeAlias = Proposal | Eliminated
"""The two ways in which a rule hands over its picks."""


class Residual:
    """R = K − FFᴴ, known by K, F and its own diagonal. Tall arrays stay on K's device.

    A column is live while `diagonal > floor`. The floor is infinite for columns that are picked
    or retired; for the others it follows the rounding error that small pivots have put there.
    """

    def __init__(
        self, operator: PSDOperator, diagonal: Array, request: Request, guard: Guard
    ) -> None:
        self.operator = operator
        self.noise = request.noise
        self.target = TargetResidual(request.target) if request.target else None
        self.traits = operator.traits
        self.n = operator.n
        self.xp = namespace(operator.reference)
        self.guard = guard
        self.start = diagonal
        """diag K."""
        self.diagonal = self.xp.asarray(diagonal, copy=True)
        self.floor = self.guard.live * diagonal
        self.picks: list[int] = []
        self.traces: list[float] = [self.trace()]
        """tr R at the start and after each pick."""
        self.handed_over: Plan | None = None
        """The plan of the engine that took over, if the first one found itself unsuited."""
        self._noisiest = like(guard.live, diagonal)
        self._storage = self._allocate(first_capacity(self.n, request))

    @property
    def factor(self) -> Array:
        """F, with one column for each pick."""
        return self._storage[:, : len(self.picks)]

    @property
    def pivots(self) -> Array:
        """What picking each column would divide by: its diagonal entry, and its noise."""
        return self.diagonal if self.noise is None else self.diagonal + self.noise

    def trace(self) -> float:
        """tr R."""
        return max(float(self.xp.sum(widened(self.diagonal))), 0.0)

    def standard_error(self) -> float:
        """The standard error of `trace()`, which is exact here."""
        return 0.0

    def live_diagonal(self) -> Array:
        """diag R, with zero for the columns that may not be picked."""
        return self.xp.where(self.diagonal > self.floor, self.diagonal, 0.0)

    def admitted(self, norms: Array) -> Array:
        """The scores for these squared column `norms`, with −1 where the guard bars a column."""
        return self.guard.admitted(norms, self.pivots, self.start, self.floor)

    def retire(self, indices: Indices) -> None:
        """Rule out picking `indices`. They still count in the error."""
        self.floor = put(self.floor, indices, math.inf)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        """R[rows][:, columns], for an operator that gives submatrices."""
        return self._deflate(self._entries(rows, columns), rows, columns)

    def columns(self, indices: Indices) -> Array:
        """R[:, indices]."""
        return self._deflate(self.operator.columns(indices), slice(None), indices)

    def matmat(self, block: Array) -> Array:
        """R @ block."""
        product = self.operator.matmat(block)
        if not self.picks:
            return product
        overlaps = adjoint(adjoint(block) @ self.factor)
        return product - tall_product(self.factor, overlaps)

    def _entries(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        """K[rows][:, columns], read as its adjoint so that each column is contiguous."""
        return adjoint(cast(Entrywise, self.operator).block(columns, rows))

    def _deflate(self, block: Array, rows: Indices | slice, columns: Indices | slice) -> Array:
        """A `block` of K, less the same block of FFᴴ."""
        if not self.picks:
            return block
        product = tall_product(take(self.factor, rows), -adjoint(take(self.factor, columns)))
        product += block
        return product

    def advance(self, step: Step) -> None:
        """Take in a rule's picks."""
        if isinstance(step, Eliminated):
            self._record(step.indices, step.gains)
        elif len(step.indices):
            self._eliminate(step)

    def _eliminate(self, proposal: Proposal) -> None:
        """Extend F and lower the diagonal, in one pass over row tiles."""
        xp = self.xp
        picks = proposal.indices
        old = len(self.picks)
        new = old + len(picks)
        storage = self.reserve(new)
        transform = like(proposal.transform, storage)
        pivot_rows = -adjoint(take(self.factor, picks))
        ready = proposal.factor
        if ready is None and not self.traits.entrywise:
            ready = tall_product(self.columns(picks), transform)

        # An entry f_i takes |f_i|² from d_i, and adds that times its pivot's noise to the floor.
        inverse_pivots = like(abs(proposal.transform.diagonal()) ** 2, self.start)
        noise = pivot_noise(self.guard.eps, take(self.start, picks), inverse_pivots)
        effects = xp.stack([xp.ones_like(noise), noise], axis=1)

        def extend(rows: slice) -> Array:
            if ready is None:
                tile = tall_product(storage[rows, :old], pivot_rows)
                tile += self._entries(rows, picks)
                tile = tile @ transform
            else:
                tile = ready[rows, :]
            storage[rows, old:new] = tile
            falls = squares(tile)
            change = falls @ effects
            self.diagonal[rows] -= change[:, 0]
            self.floor[rows] += change[:, 1]
            return xp.sum(falls, axis=0)

        parts = map_tiles(extend, self.n, max(len(picks), 16), storage, self.traits.threaded)
        self._record(picks, on_host(xp.stack(parts)).sum(axis=0))
        if self.target:
            self.target.advance(picks, proposal.transform, storage[:, old:new])

    def _record(self, picks: Indices, gains: NDArray[np.float64]) -> None:
        """Note picks that F and the diagonal already hold, and what each took from the trace."""
        self.picks += picks.tolist()
        self._check_definite()
        self.retire(picks)
        self.traces += errors_from_gains(self.trace(), gains)[1:].tolist()

    def _check_definite(self) -> None:
        xp = self.xp
        largest = xp.max(self.start)

        # Rounding errors in a stored matrix may be relative to its largest entry.
        slack = self.guard.indefinite * (self.start + self.guard.safe * largest)

        # A retired column's floor no longer shows its noise, so it gets the worst that was seen.
        tracked = (self.floor < math.inf) & (self.start > 0)
        shares = xp.where(tracked, self.floor, 0.0) / xp.where(tracked, self.start, 1.0)
        self._noisiest = xp.maximum(self._noisiest, xp.max(shares))
        noise = xp.where(tracked, self.floor, self._noisiest * self.start)

        margin = self.diagonal + slack + 100 * noise
        worst = int(xp.argmin(margin))
        if not margin[worst] >= 0:
            ratio = float(self.diagonal[worst]) / (float(largest) or 1.0)
            raise IndefiniteError(
                f"the matrix is not positive semidefinite: after {len(self.picks)} picks, entry "
                f"{worst} of the residual diagonal is {ratio:.3g} times the largest diagonal "
                "entry. Rounding to under six digits can cause this; colsel.cx picks columns of "
                "any matrix"
            )

    def is_nearly_definite(self) -> bool:
        """Whether the negative entries of diag R are too small to falsify the trace."""
        negative = float(self.xp.sum(self.xp.abs(self.diagonal) - self.diagonal)) / 2
        rounding = max(self.guard.live, 1e-11) * self.traces[0]
        return negative <= rounding + self.traces[-1] / 1e3

    def _allocate(self, capacity: int) -> Array:
        way_out = "lower k, raise tol, use float32, or use colsel.estimators, which store no factor"
        require_factor(self.operator, capacity, way_out)
        return empty((self.n, capacity), self.operator.reference)

    def reserve(self, count: int) -> Array:
        """The array that holds F, with room for `count` picks in all."""
        if count > self._storage.shape[1]:
            doubled = max(count, 2 * len(self.picks))
            storage = self._allocate(min(doubled, self.n))
            storage[:, : len(self.picks)] = self.factor
            self._storage = storage
        return self._storage


def pivot_triangle(rows: NDArray[Any], noise: Any) -> NDArray[Any]:
    """L with LLᴴ = K[J, J] + diag(noise), from the picks' `rows` of the factor F.

    They differ only on the diagonal, where F has d/√(d + noise) and L has √(d + noise).
    """
    own = rows.diagonal().real
    return np.tril(rows, -1) + np.diag((own + np.sqrt(own**2 + 4 * noise)) / 2)


def inverse_of_pivots(triangle: NDArray[Any]) -> NDArray[Any]:
    """L⁻ᴴ for a `pivot_triangle`, with zeros for each pick that added nothing."""
    dead = triangle.diagonal() == 0
    return invert_upper(adjoint(triangle) + np.diag(dead)) * ~dead * ~dead[:, None]
