"""Sparse elimination and selected inversion of a grounded Laplacian, without subtraction.

Large supernodes go through the dense routines in `grounded`; runs of small ones go through kernels
that do the same arithmetic.
"""

from functools import cached_property

import numpy as np

from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.elimination import eliminate_panel, invert_panel
from colsel.linalg.laplacian.lanes import WIDTH, fma, gather, load, scatter, store, zero_block
from colsel.linalg.laplacian.ordering import Pattern

_WORK_PER_CALL = 2e8


class SupernodalFactor:
    """The factor of the Laplacian with these edge `weights` (in CSR order) and this `leak`."""

    def __init__(self, pattern: Pattern, weights: Floats, leak: Floats) -> None:
        self.pattern = pattern
        self._layout = (pattern.first, pattern.start, pattern.rows, pattern.offset, pattern.owner)
        self._width, self._height = np.diff(pattern.first), np.diff(pattern.start)
        work = self._width * self._height.astype(float) ** 2
        self._large = (self._width >= 8) & (work > 3e5)
        new_call = np.diff(np.cumsum(work) // _WORK_PER_CALL) > 0
        cuts = 1 + np.flatnonzero(self._large[1:] | self._large[:-1] | new_call)
        self._runs = list(zip([0, *cuts.tolist()], [*cuts.tolist(), len(work)], strict=True))
        self.panels = np.zeros(pattern.offset[-1])
        self.panels[pattern.slots] = weights[pattern.edges]
        leak, (square, copy, places) = leak[pattern.order], self._scratch()
        for node, stop in self._runs:
            if not self._large[node]:
                _eliminate(*self._layout, self.panels, leak, node, stop, square, copy, places)
                continue
            panel, width = self._panel(self.panels, node), self._width[node]
            states = pattern.rows[pattern.start[node] : pattern.start[stop]]
            panel[:, :width] += np.triu(panel[:, :width], 1).T
            fill, leaked = eliminate_panel(panel, leak[states[:width]])
            leak[states[width:]] += leaked
            _exchange(*self._layout, self.panels, node, fill.ravel(), places, False)

    def _scratch(self) -> tuple[Floats, Floats, Ints]:
        below = int((self._height - self._width).max())
        entries = (self._width * self._height)[~self._large].max(initial=0)
        return np.empty(below**2), np.empty(entries), np.empty(below, np.uint32)

    def _panel(self, panels: Floats, node: int) -> Floats:
        offset = self.pattern.offset
        return panels[offset[node] : offset[node + 1]].reshape(self._width[node], -1)

    @cached_property
    def diagonal(self) -> Floats:
        """The diagonal of the inverse, from its entries on the factor's pattern alone."""
        pattern, inverse, (square, copy, places) = self.pattern, self.panels.copy(), self._scratch()
        for node, stop in reversed(self._runs):
            if self._large[node]:
                _exchange(*self._layout, inverse, node, square, places, True)
                below = self._height[node] - self._width[node]
                invert_panel(self._panel(inverse, node), square[: below**2].reshape(below, below))
            else:
                _invert(*self._layout, inverse, node, stop, square, copy, places)
        owner, diagonal = pattern.owner, np.empty(len(pattern.order))
        within = np.arange(len(owner)) - pattern.first[owner]
        diagonal[pattern.order] = inverse[
            pattern.offset[owner] + within * (self._height[owner] + 1)
        ]
        return diagonal

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The inverse times `right`, to rounding error whatever `tol` and `floor` ask for."""
        order, solution = self.pattern.order, np.empty(right.shape)
        right = np.ascontiguousarray(right)

        def solve_block(columns: slice) -> None:
            block = zero_block(len(order))
            gather(right, columns.start, order, block)
            _substitute(*self._layout[:4], self.panels, block, zero_block(self._width.max()))
            scatter(block, order, columns.start, solution)

        thread_map(solve_block, tiles(right.shape[1], WIDTH))
        return solution


@kernel
def _exchange(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    node: int, square: Floats, places: Ints, read: bool,
) -> None:  # fmt: skip
    """Add `square` to the entries among the later neighbours of `node`, or `read` them into it."""
    base = start[node] + first[node + 1] - first[node]
    below, target = start[node + 1] - base, -1
    for r in range(below):
        state = rows[base + r]
        if owner[state] != target:
            target = owner[state]
            low = start[target]
            for c in range(r, below):
                high = start[target + 1]
                while rows[low] != rows[base + c]:
                    middle = (low + high) >> 1
                    if rows[middle] <= rows[base + c]:
                        low = middle
                    else:
                        high = middle
                places[c] = low - start[target]
                low += 1
        row = offset[target] + (state - first[target]) * (start[target + 1] - start[target])
        if read:
            for c in range(r, below):
                square[r * below + c] = square[c * below + r] = panels[row + places[c]]
        else:
            for c in range(r + 1, below):
                panels[row + places[c]] += square[r * below + c]


@kernel
def _add(target: Floats, at: int, factor: float, source: Floats, since: int, count: int) -> None:
    for i in range(count):  # unsigned indices cannot wrap around, so the loop is vectorized
        target[np.uint64(at + i)] += factor * source[np.uint64(since + i)]


@kernel
def _eliminate(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats, leak: Floats,
    begin: int, end: int, square: Floats, outward: Floats, places: Ints,
) -> None:  # fmt: skip
    for node in range(begin, end):
        state, at = first[node], offset[node]
        width, height = first[node + 1] - state, start[node + 1] - start[node]
        below = height - width
        for r in range(width):
            for c in range(r):
                panels[at + r * height + c] = panels[at + c * height + r]
            for c in range(below):
                outward[r * below + c] = panels[at + r * height + width + c]
        for r in range(width):
            row, pivot = at + r * height, leak[state + r]
            for c in range(r + 1, height):
                pivot += panels[row + c]
            scale = 1 / pivot if pivot else 0.0
            panels[row + r] = 1
            leak[state + r] *= scale
            for c in range(height):
                panels[row + c] *= scale
            for other in range(width):
                if other != r:
                    weight, panels[at + other * height + r] = panels[at + other * height + r], 0.0
                    leak[state + other] += weight * leak[state + r]
                    _add(panels, at + other * height, weight, panels, row, height)
        for c in range(below):
            for later in range(c, below):
                square[c * below + later] = 0
            for r in range(width):
                weight = outward[r * below + c]
                leak[rows[start[node] + width + c]] += weight * leak[state + r]
                _add(square, c * below + c, weight, panels, at + r * height + width + c, below - c)
        _exchange(first, start, rows, offset, owner, panels, node, square, places, node < 0)


@kernel
def _invert(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    begin: int, end: int, square: Floats, shares: Floats, places: Ints,
) -> None:  # fmt: skip
    for node in range(end - 1, begin - 1, -1):
        width, height = first[node + 1] - first[node], start[node + 1] - start[node]
        below = height - width
        _exchange(first, start, rows, offset, owner, panels, node, square, places, node >= 0)
        for r in range(width):
            row = offset[node] + r * height
            for c in range(below):
                shares[c * width + r], panels[row + width + c] = panels[row + width + c], 0.0
        for r in range(width):
            row = offset[node] + r * height
            for c in range(below):
                _add(panels, row + width, shares[c * width + r], square, c * below, below)
            for c in range(below):
                _add(panels, row, panels[row + width + c], shares, c * width, width)


@kernel
def _substitute(
    first: Ints, start: Ints, rows: Ints, offset: Ints, panels: Floats, x: Floats, solved: Floats
) -> None:
    for node in range(len(first) - 1):
        width, height = first[node + 1] - first[node], start[node + 1] - start[node]
        for r in range(width):
            value, shift = load(x, first[node] + r), offset[node] + r * height - start[node]
            for c in range(start[node] + width, start[node + 1]):
                state = rows[np.uint64(c)]
                store(x, state, fma(panels[np.uint64(shift + c)], value, load(x, state)))
    for node in range(len(first) - 2, -1, -1):
        width, height = first[node + 1] - first[node], start[node + 1] - start[node]
        for r in range(width):
            value, shift = fma(0.0, 0.0, 0.0), offset[node] + r * height - start[node]
            for c in range(start[node], start[node + 1]):
                value = fma(panels[np.uint64(shift + c)], load(x, rows[np.uint64(c)]), value)
            store(solved, r, value)
        for r in range(width):
            store(x, first[node] + r, load(solved, r))
