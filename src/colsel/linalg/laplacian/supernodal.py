"""Sparse elimination and selected inversion of a grounded Laplacian, without subtraction.

Large supernodes go through the dense routines of `elimination`; runs of small ones go through
kernels that do the same arithmetic.

Weights that are not symmetric need a second set of panels, the *mirror*, which is what the first
would be for the transposed weights. With B the inverse among a supernode's states, its panel
becomes [B | B·outward] and its mirror [Bᵀ | (inward·B)ᵀ]. Symmetric weights are their own mirror.
"""

from functools import cached_property

import numpy as np

from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats, Ints
from colsel.linalg.laplacian import panel_kernels as kernels
from colsel.linalg.laplacian.elimination import (
    eliminate_panel,
    eliminate_two_sided,
    finish_two_sided,
    invert_panel,
)
from colsel.linalg.laplacian.lanes import WIDTH, gather, scatter, zero_block
from colsel.linalg.laplacian.ordering import Pattern

_WORK_PER_CALL = 2e8
"""Multiply-adds in one compiled call, between which Ctrl-C is heard."""
_LARGE_WIDTH = 8
_LARGE_WORK = 3e5
"""A supernode of this many states and multiply-adds repays the calls to BLAS."""


class SupernodalFactor:
    """The factor of the Laplacian with these edge `weights` (in CSR order) and this `leak`.

    `back` has the weight of each edge's reverse, if that differs.
    """

    def __init__(
        self, pattern: Pattern, weights: Floats, leak: Floats, back: Floats | None = None
    ) -> None:
        self.pattern = pattern
        self._layout = (pattern.first, pattern.start, pattern.rows, pattern.offset, pattern.owner)
        self._width = np.diff(pattern.first)
        self._height = np.diff(pattern.start)

        # A run is one large supernode, or many small ones.
        work = self._width * self._height.astype(float) ** 2
        self._large = (self._width >= _LARGE_WIDTH) & (work > _LARGE_WORK)
        new_call = np.diff(np.cumsum(work) // _WORK_PER_CALL) > 0
        cuts = 1 + np.flatnonzero(self._large[1:] | self._large[:-1] | new_call)
        self._runs = list(zip([0, *cuts.tolist()], [*cuts.tolist(), len(work)], strict=True))

        self._two_sided = back is not None
        self.panels = self._placed(weights)
        self.mirror = self.panels if back is None else self._placed(back)
        leak = leak[pattern.order]
        squares, copies, places = self._scratch()
        sides = (self.panels, self.mirror, self._two_sided)
        for node, stop in self._runs:
            if self._large[node]:
                self._eliminate_large(node, leak, places)
            else:
                kernels.eliminate_run(
                    *self._layout, *sides, leak, node, stop, squares[0], copies[0], places
                )

    def _placed(self, weights: Floats) -> Floats:
        panels = np.zeros(self.pattern.offset[-1])
        panels[self.pattern.slots] = weights[self.pattern.edges]
        return panels

    def _eliminate_large(self, node: int, leak: Floats, places: Ints) -> None:
        pattern = self.pattern
        width = self._width[node]
        panel = self._panel(self.panels, node)
        mirror = self._panel(self.mirror, node)
        states = pattern.rows[pattern.start[node] : pattern.start[node + 1]]
        panel[:, :width] += np.triu(mirror[:, :width], 1).T
        if self._two_sided:
            inward = mirror[:, width:].T
            fill, leaked = eliminate_two_sided(
                panel, inward, leak[states[:width]], kernels.small_inverse
            )
            mirror[:, :width] = panel[:, :width].T
            kernels.exchange(*self._layout, self.mirror, node, fill.T.ravel(), places, False)
        else:
            fill, leaked = eliminate_panel(panel, leak[states[:width]])
        leak[states[width:]] += leaked
        kernels.exchange(*self._layout, self.panels, node, fill.ravel(), places, False)

    def _scratch(self) -> tuple[Floats, Floats, Ints]:
        """For each side, room for a square of later states and a small panel; and for places."""
        below = int((self._height - self._width).max())
        entries = (self._width * self._height)[~self._large].max(initial=0)
        sides = 1 + self._two_sided
        return np.empty((sides, below**2)), np.empty((sides, entries)), np.empty(below, np.uint32)

    def _panel(self, panels: Floats, node: int) -> Floats:
        offset = self.pattern.offset
        return panels[offset[node] : offset[node + 1]].reshape(self._width[node], -1)

    @cached_property
    def diagonal(self) -> Floats:
        """The diagonal of the inverse, from its entries on the factor's pattern alone."""
        pattern = self.pattern
        inverse = self.panels.copy()
        mirror = self.mirror.copy() if self._two_sided else inverse
        squares, copies, places = self._scratch()
        sides = (inverse, mirror, self._two_sided)
        for node, stop in reversed(self._runs):
            if not self._large[node]:
                kernels.invert_run(*self._layout, *sides, node, stop, squares, copies, places)
                continue
            kernels.read_rest(*self._layout, *sides, node, squares, places)
            width = self._width[node]
            below = self._height[node] - width
            rest = squares[0, : below**2].reshape(below, below)
            panel = self._panel(inverse, node)
            if self._two_sided:
                other = self._panel(mirror, node)
                finish_two_sided(panel, other[:, width:].T, rest)
                other[:, :width] = panel[:, :width].T
            else:
                invert_panel(panel, rest)

        owner = pattern.owner
        within = np.arange(len(owner)) - pattern.first[owner]
        entries = pattern.offset[owner] + within * (self._height[owner] + 1)
        diagonal = np.empty(len(owner))
        diagonal[pattern.order] = inverse[entries]
        return diagonal

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The inverse times `right`, to rounding error whatever `tol` and `floor` ask for."""
        return self._substituted(right, self.mirror, self.panels)

    def solve_left(self, left: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """Its transpose times `left`."""
        return self._substituted(left, self.panels, self.mirror)

    def _substituted(self, right: Floats, lower: Floats, upper: Floats) -> Floats:
        order = self.pattern.order
        solution = np.empty(right.shape)
        right = np.ascontiguousarray(right)

        def solve_block(columns: slice) -> None:
            block = zero_block(len(order))
            gather(right, columns.start, order, block)
            scratch = zero_block(self._width.max())
            kernels.substitute(*self._layout[:4], lower, upper, block, scratch)
            scatter(block, order, columns.start, solution)

        thread_map(solve_block, tiles(right.shape[1], WIDTH))
        return solution
