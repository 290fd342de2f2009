"""A graph Laplacian that chooses its own solver: dense, sparse or iterative."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.memory import memory_limit, require_memory
from colsel.linalg.grounded import Floats, eliminate_panel, invert_panel

if TYPE_CHECKING:
    from colsel.linalg.ordering import Pattern

T = TypeVar("T")

DENSE_STATES = 1600
"""Up to this many states a dense inverse is quick, and needs no compiled kernel."""
_LEAST_WORK = 3e9
_WORK_PER_EDGE = 2e4
_MOST_WORK = 2e13
_STIFF = 1e22  # conjugate gradients lose the slow modes when the weights span more


class Solver(Protocol):
    """The inverse of a grounded Laplacian, with zeros in the grounded rows and columns."""

    @property
    def diagonal(self) -> Floats | None:
        """Its exact diagonal, or None if the solver is iterative."""

    def solve(self, right: Floats, tol: float = ..., floor: float | None = ...) -> Floats:
        """Its product with the columns `right`. See `IterativeSolver.solve` for the accuracy."""


class DenseInverse:
    """Dense elimination in place. The whole inverse is formed only when it is asked for."""

    def __init__(self, weights: Floats, leak: Floats) -> None:
        self._factor, start, n = weights, 0, len(leak)
        self._panels: list[tuple[int, int]] = []
        while start < n:
            stop = min(start + max((n - start) // 4, 32), n)
            fill, leaked = eliminate_panel(weights[start:stop, start:], leak[start:stop])
            weights[stop:, stop:] += fill
            leak[stop:] += leaked
            self._panels.append((start, stop))
            start = stop

    @property
    def matrix(self) -> Floats:
        """The inverse, which takes the factor's place."""
        matrix = self._factor
        while self._panels:
            start, stop = self._panels.pop()
            invert_panel(matrix[start:stop, start:], matrix[stop:, stop:])
            matrix[stop:, start:stop] = matrix[start:stop, stop:].T
        return matrix

    @property
    def diagonal(self) -> Floats:
        """The diagonal of the inverse."""
        return self.matrix.diagonal()

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The inverse times `right`."""
        if not self._panels:
            return self.matrix @ right
        x = right.astype(float)
        for start, stop in self._panels:
            x[stop:] += self._factor[start:stop, stop:].T @ x[start:stop]
        for start, stop in reversed(self._panels):
            x[start:stop] = self._factor[start:stop, start:] @ x[start:]
        return x


class Laplacian:
    """diag(W1) − W for symmetric CSR weights W with sorted indices and no diagonal.

    Elimination is used where its fill allows; `thorough` allows all the fill that memory does.
    """

    def __init__(self, weights: Any, thorough: bool = False) -> None:
        self.weights, self.thorough, self.n = weights, thorough, weights.shape[0]
        self.dense = self.n <= DENSE_STATES or weights.nnz > self.n**2 / 16

    @cached_property
    def pattern(self) -> "Pattern | None":
        """The sparse factor's pattern, or None if it would fill in too much."""
        from colsel.linalg.ordering import analyse

        data = self.weights.data
        work = max(_LEAST_WORK, _WORK_PER_EDGE * data.size)
        entries = 1e7 + 30 * data.size
        if self.thorough or data.max(initial=0) / _STIFF > data.min(initial=np.inf):
            boost = np.inf if self.thorough else 100
            work, entries = min(boost * work, _MOST_WORK), boost * entries
        return analyse(self.weights, work, min(entries, memory_limit() / 48))

    @cached_property
    def _array(self) -> Floats:
        require_memory(32.0 * self.n**2, "eliminating this dense chain", "drop its weakest edges")
        return self.weights.toarray()

    @property
    def exact(self) -> bool:
        """Whether solves are by elimination."""
        return self.dense or self.pattern is not None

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
            weights = self._array.copy()
            leak = weights[ground].sum(axis=0) + shift
            weights[ground] = weights[:, ground] = leak[ground] = 0
            return DenseInverse(weights, leak)
        graph, leak = self.cut(ground)
        leak += shift
        leak[ground] = 0
        if self.pattern is not None:
            from colsel.linalg.supernodal import SparseFactor

            return SparseFactor(self.pattern, graph.data, leak)
        from colsel.linalg.conjugate_gradients import IterativeSolver

        return IterativeSolver(graph, leak)

    def attempt(self, job: "Callable[[Laplacian], T]") -> T:
        """`job(self)`; if an iterative solve fails in it, the same by elimination where it fits."""
        try:
            return job(self)
        except NumericalError:
            if self.exact or not (thorough := Laplacian(self.weights, thorough=True)).exact:
                raise
        return job(thorough)
