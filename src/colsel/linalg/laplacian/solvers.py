"""A graph Laplacian that chooses its own solver: dense, sparse or iterative."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrs

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian.elimination import (
    LAPACK_STATES,
    checked_cholesky,
    invert_in_place,
    invert_panel,
)
from colsel.linalg.laplacian.plan import SolverPlan, plan_solver

if TYPE_CHECKING:
    from colsel.linalg.laplacian.ordering import Pattern

T = TypeVar("T")

_PANEL = 64
"""The fewest states in a panel, for BLAS to run at speed."""


def row_sums(matrix: Any) -> Floats:
    """The sums of the rows of a CSR matrix, without the fixed cost of its own `sum`."""
    sums, filled = np.zeros(matrix.shape[0]), matrix.indptr[1:] > matrix.indptr[:-1]
    sums[filled] = np.add.reduceat(matrix.data, matrix.indptr[:-1][filled])
    return sums


class Solver(Protocol):
    """The inverse of a grounded Laplacian, with zeros in the grounded rows and columns."""

    @property
    def diagonal(self) -> Floats | None:
        """Its exact diagonal, or None if the solver is iterative."""

    def solve(self, right: Floats, tol: float = ..., floor: float | None = ...) -> Floats:
        """Its product with the columns `right`. See `IterativeSolver.solve` for the accuracy."""


class DenseInverse:
    """Dense elimination in place, which waits until it is known how much of it is needed."""

    def __init__(self, weights: Floats, leak: Floats) -> None:
        self._factor, self._leak, self._inverted = weights, leak, False

    @cached_property
    def _cholesky(self) -> Any:
        small = len(self._leak) <= LAPACK_STATES
        return checked_cholesky(self._factor, self._leak) if small else None

    @cached_property
    def _panels(self) -> list[tuple[int, int]]:
        """Eliminate panel by panel. A panel's weights to later states are kept below it."""
        work, start, n, panels = self._factor, 0, len(self._leak), []
        while start < n:
            stop = n if n - start <= _PANEL * 3 // 2 else start + max((n - start) // 16, _PANEL)
            panel, leak = work[start:stop, start:], self._leak[start:stop]
            if start:
                panel += work[start:stop, :start] @ work[:start, start:]
                leak += self._leak[:start] @ work[:start, start:stop]
            inverse, outward = panel[:, : stop - start], panel[:, stop - start :]
            invert_in_place(inverse, leak + outward @ np.ones(n - stop))
            work[stop:, start:stop] = outward.T
            outward[:] = inverse @ outward
            panels.append((start, stop))
            start = stop
        return panels

    @property
    def matrix(self) -> Floats:
        """The inverse, which takes the factor's place."""
        matrix, panels, self._inverted = self._factor, self._panels, True
        while panels:
            start, stop = panels.pop()
            invert_panel(matrix[start:stop, start:], matrix[stop:, stop:])
            matrix[stop:, start:stop] = matrix[start:stop, stop:].T
        return matrix

    @property
    def diagonal(self) -> Floats:
        """The diagonal of the inverse."""
        return self.matrix.diagonal()

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The inverse times `right`."""
        if self._inverted:
            return self.matrix @ right
        if right.size < 1000 and "_panels" not in vars(self) and (found := self._cholesky):
            return dpotrs(found[0], right, lower=True)[0] * found[1][:, None]
        x = right.astype(float)
        for start, stop in self._panels:
            x[stop:] += self._factor[start:stop, stop:].T @ x[start:stop]
        for start, stop in reversed(self._panels):
            x[start:stop] = self._factor[start:stop, start:] @ x[start:]
        return x


class Laplacian:
    """diag(W1) − W for symmetric CSR weights W with sorted indices and no diagonal.

    Its solver follows `plan`, which by default is that of `plan_solver`.
    """

    def __init__(self, weights: Any, plan: SolverPlan | None = None) -> None:
        self.weights = weights
        if plan is None:
            span = float(weights.data.max(initial=0)) / float(
                weights.data.min(initial=np.inf) or 1e-308
            )
            plan = plan_solver(self.n, weights.nnz, span)
        self.plan = plan
        self.dense = plan.dense

    @property
    def n(self) -> int:
        """The number of states."""
        return self.weights.shape[0]

    @cached_property
    def pattern(self) -> "Pattern | None":
        """The sparse factor's pattern, or None if it would fill in more than the plan allows."""
        from colsel.linalg.laplacian.ordering import analyse

        return analyse(self.weights, self.plan.work, self.plan.entries)

    @property
    def exact(self) -> bool:
        """Whether solves are by elimination."""
        return self.dense or self.pattern is not None

    @cached_property
    def degrees(self) -> Floats:
        """The sum of each state's weights."""
        return row_sums(self.weights)

    def weights_to(self, groups: Sequence[Indices]) -> Floats:
        """Entry [x, a] is the weight between x and the states `groups[a]`."""
        weights, total = self.weights, np.zeros((self.n, len(groups)))
        for a, states in enumerate(groups):
            if len(states) > 20:
                total[:, a] = weights[states].sum(axis=0)
                continue
            for state in states.tolist():
                row = slice(weights.indptr[state], weights.indptr[state + 1])
                total[:, a][weights.indices[row]] += weights.data[row]
        return total

    def cut(self, ground: Indices) -> tuple[Any, Floats]:
        """The weights with those at `ground` set to zero, and each state's leak to `ground`."""
        weights, free = self.weights, np.ones(self.n, bool)
        free[ground] = False
        data = weights.data * (free[weights.indices] & np.repeat(free, np.diff(weights.indptr)))
        graph = type(weights)((data, weights.indices, weights.indptr), weights.shape)
        return graph, free * weights[ground].sum(axis=0)

    def grounded(self, ground: Indices, shift: Floats | float = 0.0) -> Solver:
        """The inverse of Δ + diag(`shift`) on the states outside `ground`."""
        if self.dense:
            require_memory(
                24.0 * self.n**2, "eliminating this dense chain", "drop its weakest edges"
            )
            weights = self.weights.toarray()
            leak = weights[ground].sum(axis=0) + shift
            weights[ground] = weights[:, ground] = leak[ground] = 0
            return DenseInverse(weights, leak)
        graph, leak = self.cut(ground)
        leak += shift
        leak[ground] = 0
        if self.pattern is not None:
            from colsel.linalg.laplacian.supernodal import SupernodalFactor

            size = 16.0 * self.pattern.offset[-1]  # the factor and its selected inverse
            require_memory(size, "eliminating this sparse chain", "drop its rarest states")
            return SupernodalFactor(self.pattern, graph.data, leak)
        from colsel.linalg.laplacian.conjugate_gradients import IterativeSolver

        return IterativeSolver(graph, leak)

    def attempt(self, job: "Callable[[Laplacian], T]") -> T:
        """`job(self)`; if an iterative solve fails in it, the same by elimination where it fits."""
        try:
            return job(self)
        except NumericalError:
            if self.exact or self.plan.rescue is None:
                raise
            rescue = Laplacian(self.weights, self.plan.rescue)
            if not rescue.exact:
                raise
        return job(rescue)
