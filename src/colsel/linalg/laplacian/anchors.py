"""Iterative solves on a directed Laplacian with deep wells.

No iteration in double precision can tell a well that is left once in 1e20 jumps from one that is
never left. So each deep well is grounded at an *anchor* too, which makes the rest easy, and the
anchors are then freed by eliminating the small chain among them, without subtraction.
"""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian import bicgstab
from colsel.linalg.laplacian.elimination import invert_two_sided
from colsel.linalg.laplacian.multigrid import Cycle, Multigrid

ACCURACY = 1e-11
_DEEP = 1e6  # over this many jumps, rounding errors add up to more than the accuracy
_SEARCH = 10  # but with no well at all, finding one state takes a few jumps for each of the others
_MOST_ANCHORS = 100
_MOST_JUMPS = 1e10  # beyond this, a residual at the accuracy proves nothing


class AnchoredSolver:
    """The inverse of the Laplacian plus diag(`shift`), on the states outside `ground`."""

    diagonal = None

    def __init__(self, grid: Multigrid, ground: Indices, shift: Floats) -> None:
        self._degrees = grid.degrees[grid.position]
        self._verified = False
        self.anchors = ground[:0]
        self._cycle = Cycle(grid, ground, shift)
        while (anchor := self._deepest_state()) is not None:
            self.anchors = np.append(self.anchors, anchor)
            self._cycle = Cycle(grid, np.append(ground, self.anchors), shift)
        if self.anchors.size:
            self._join_anchors(grid, ground, shift)

    def _deepest_state(self) -> int | None:
        """The busiest state of the well that takes most jumps to leave, if that is too many."""
        jumps = self._cycle.solve(self._degrees[:, None])[:, 0]
        deep = max(_DEEP, _SEARCH * len(jumps))
        if not jumps.max() > deep or len(self.anchors) == _MOST_ANCHORS:
            return None
        in_well = (jumps >= jumps.max() / 2).astype(float)
        visits = self._cycle.solve_left(in_well[:, None])[:, 0] * self._degrees
        return int(visits.argmax())

    def _join_anchors(self, grid: Multigrid, ground: Indices, shift: Floats) -> None:
        """Find the committors of the anchors, and the inverse among them."""
        count = len(self.anchors)
        n = len(shift)
        require_memory(32.0 * n * count, "solving with this many deep traps", "merge states")
        places = grid.position[self.anchors]
        self._leaving = grid.outward[places][:, grid.position]
        entering = grid.inward[places][:, grid.position].T.toarray()
        to_ground = grid.inward[grid.position[ground]].sum(axis=0)[grid.position] + shift

        chances = self._iterate(np.column_stack([entering, to_ground]), False, ACCURACY, 0.0)
        chances[self.anchors, np.arange(count)] = 1
        weights = self._leaving @ chances
        self._committors = chances[:, :count]
        self._inverse = weights[:, :count]
        invert_two_sided(self._inverse, weights[:, count] + to_ground[self.anchors])

    def _iterate(self, matrix: Floats, left: bool, tol: float, floor: float | None) -> Floats:
        """Solve with the anchors grounded. The first solve also proves that no well was missed.

        A missed well would leave a tiny residual beside a wrong answer. But then the number of
        jumps to ground could not be found, or would be huge.
        """
        if self._verified:
            return bicgstab.solve(self._cycle, matrix, left, tol, floor or 0.0)
        witness = np.ones(len(matrix)) if left else self._degrees
        both = np.column_stack([matrix, witness])
        found = bicgstab.solve(self._cycle, both, left, min(tol, 10 * ACCURACY), floor or 0.0)
        jumps = found[:, -1] * self._degrees if left else found[:, -1]
        if not jumps.max() < _MOST_JUMPS:
            raise bicgstab.untrusted(len(matrix))
        self._verified = True
        return found[:, :-1]

    def solve(self, right: Floats, tol: float = ACCURACY, floor: float | None = None) -> Floats:
        """The inverse times `right`, to the accuracy of `bicgstab.solve`."""
        x = self._iterate(right, False, tol, floor)
        if not self.anchors.size:
            return x
        at_anchors = self._inverse @ (right[self.anchors] + self._leaving @ x)
        return x + self._committors @ at_anchors

    def solve_left(self, left: Floats, tol: float = ACCURACY, floor: float | None = None) -> Floats:
        """The transposed inverse times `left`."""
        if not self.anchors.size:
            return self._iterate(left, True, tol, floor)
        at_anchors = self._inverse.T @ (self._committors.T @ left)
        y = self._iterate(left + self._leaving.T @ at_anchors, True, tol, floor)
        y[self.anchors] = at_anchors
        return y
