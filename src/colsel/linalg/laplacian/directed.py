"""The Laplacian of a directed graph, which chooses its own solver: dense, sparse or iterative."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian.elimination import invert_two_sided
from colsel.linalg.laplacian.plan import is_dense
from colsel.linalg.laplacian.solvers import Laplacian, Solver, row_sums

if TYPE_CHECKING:
    from colsel.linalg.laplacian.multigrid import Multigrid

T = TypeVar("T")

_FAINT_LEAK = 1e-200
"""Relative to the largest weight, a leak that ends a walk long after it has settled."""
_LEAST_LEAK = 1e-290
_CONSERVED = 1e-8
"""Elimination that misses a chance of 1 by this much has left the range of double precision."""


class TwoSidedSolver(Solver, Protocol):
    """The inverse G of a grounded directed Laplacian, with zeros at the ground."""

    def solve_left(self, left: Floats, tol: float = ..., floor: float | None = ...) -> Floats:
        """Gᵀ times the columns `left`."""


class DenseTwoSided:
    """The whole inverse, which takes the place of `weights`."""

    def __init__(self, weights: Floats, leak: Floats) -> None:
        invert_two_sided(weights, leak)
        self.matrix = weights
        self.diagonal = weights.diagonal()

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The inverse times `right`."""
        return self.matrix @ right

    def solve_left(self, left: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """Its transpose times `left`."""
        return self.matrix.T @ left


class DirectedLaplacian:
    """diag(W1) − W for CSR weights W with sorted indices and no diagonal. Row = from.

    The undirected graph with the same edges decides whether elimination fills in too much.
    """

    def __init__(self, weights: Any, undirected: Laplacian | None = None) -> None:
        self.weights = weights
        self.n: int = weights.shape[0]
        self.dense = is_dense(self.n, 2 * weights.nnz)  # every edge may be one-way
        self._given = undirected
        if undirected is not None:
            self.dense = undirected.dense

    @cached_property
    def degrees(self) -> Floats:
        """The sum of the weights out of each state."""
        return row_sums(self.weights)

    @cached_property
    def inward(self) -> Any:
        """The transposed weights, as CSR."""
        return self.weights.T.tocsr()

    @cached_property
    def _both_ways(self) -> Any:
        """W + iWᵀ, which puts both directions of each edge on one pattern."""
        return self.weights + 1j * self.inward

    @cached_property
    def _undirected(self) -> Laplacian:
        return self._given or Laplacian(self.weights + self.inward)

    @cached_property
    def _grid(self) -> "Multigrid":
        from colsel.linalg.laplacian.multigrid import Multigrid  # loads Numba

        return Multigrid(self.weights, self._undirected.weights)

    @property
    def exact(self) -> bool:
        """Whether solves are by elimination."""
        return self.dense or self._undirected.pattern is not None

    def weights_to(self, groups: Sequence[Indices]) -> Floats:
        """Entry [x, a] is the weight from x to the states `groups[a]`."""
        return _summed_rows(self.inward, groups)

    def weights_from(self, groups: Sequence[Indices]) -> Floats:
        """Entry [x, a] is the weight from the states `groups[a]` to x."""
        return _summed_rows(self.weights, groups)

    def grounded(self, ground: Indices, shift: Floats | float = 0.0) -> TwoSidedSolver:
        """The inverse of the Laplacian plus diag(`shift`), on the states outside `ground`.

        Every state must lead to `ground` or to a shift.
        """
        shift = np.broadcast_to(shift, self.n)
        if not self.exact:
            from colsel.linalg.laplacian.anchors import AnchoredSolver

            return AnchoredSolver(self._grid, ground, shift)

        free = np.ones(self.n, bool)
        free[ground] = False
        leak = free * (self.weights @ ~free + shift)
        with np.errstate(all="ignore"):
            solver = self._eliminated(free, leak)
            chances = solver.solve(leak[:, None])[:, 0]
        if not abs(chances - free).max() < _CONSERVED:
            raise NumericalError(
                "some state takes over 1e300 jumps to get there, which double precision cannot "
                "count: drop the deepest traps, or make them targets too"
            )
        return solver

    def _eliminated(self, free: Any, leak: Floats) -> TwoSidedSolver:
        if self.dense:
            size = 16.0 * self.n**2
            require_memory(size, "eliminating this dense chain", "drop its weakest edges")
            weights = self.weights.toarray()
            weights[~free] = 0
            weights[:, ~free] = 0
            return DenseTwoSided(weights, leak)
        from colsel.linalg.laplacian.supernodal import SupernodalFactor

        pattern = self._undirected.pattern
        assert pattern is not None
        size = 32.0 * pattern.offset[-1]  # both sides of the factor and of its selected inverse
        require_memory(size, "eliminating this sparse chain", "merge neighbouring states")
        pairs = self._both_ways
        kept = free[pairs.indices] & np.repeat(free, np.diff(pairs.indptr))
        return SupernodalFactor(pattern, pairs.data.real * kept, leak, pairs.data.imag * kept)

    def roughly_grounded(self, ground: Indices) -> TwoSidedSolver:
        """A quick stand-in for an iterative solver, right to a modest factor at any stiffness."""
        from colsel.linalg.laplacian.multigrid import Cycle

        return Cycle(self._grid, ground, np.zeros(self.n))

    @property
    def regions(self) -> Indices:
        """For an iterative solver, a number for each state that it shares with its neighbours."""
        return self._grid.regions

    @cached_property
    def occupancy(self) -> Floats:
        """Roughly the time that very long walks from all the states spend in each, in any unit."""
        if not self.exact:
            return self._grid.times
        leak = max(_FAINT_LEAK * self.degrees.max(), _LEAST_LEAK)
        solver = self.grounded(np.empty(0, np.intp), leak)
        return leak * solver.solve_left(np.ones((self.n, 1)))[:, 0]

    def attempt(self, job: "Callable[[DirectedLaplacian], T]") -> T:
        """`job(self)`; if an iterative solve fails in it, the same by elimination where it fits."""
        if self.exact:
            return job(self)

        def planned(undirected: Laplacian) -> T:
            if undirected is self._undirected:
                return job(self)
            return job(DirectedLaplacian(self.weights, undirected))

        return self._undirected.attempt(planned)


def _summed_rows(matrix: Any, groups: Sequence[Indices]) -> Floats:
    """Column a is the sum of the rows `groups[a]` of a CSR matrix."""
    states = np.concatenate(groups)
    starts = np.cumsum([0, *map(len, groups)])
    shape = (len(groups), matrix.shape[0])
    members = sparse.csr_array((np.ones(len(states)), states, starts), shape)
    return (members @ matrix).T.toarray(order="C")
