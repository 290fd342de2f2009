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
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.elimination import (
    eliminate_panel,
    eliminate_two_sided,
    finish_two_sided,
    invert_panel,
)
from colsel.linalg.laplacian.lanes import WIDTH, fma, gather, load, scatter, store, zero_block
from colsel.linalg.laplacian.ordering import Pattern

_WORK_PER_CALL = 2e8


class SupernodalFactor:
    """The factor of the Laplacian with these edge `weights` (in CSR order) and this `leak`.

    `back` has the weight of each edge's reverse, if that differs.
    """

    def __init__(
        self, pattern: Pattern, weights: Floats, leak: Floats, back: Floats | None = None
    ) -> None:
        self.pattern = pattern
        self._layout = (pattern.first, pattern.start, pattern.rows, pattern.offset, pattern.owner)
        self._width, self._height = np.diff(pattern.first), np.diff(pattern.start)
        work = self._width * self._height.astype(float) ** 2
        self._large = (self._width >= 8) & (work > 3e5)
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
                _eliminate(*self._layout, *sides, leak, node, stop, squares[0], copies[0], places)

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
            fill, leaked = eliminate_two_sided(panel, inward, leak[states[:width]], _small_inverse)
            mirror[:, :width] = panel[:, :width].T
            _exchange(*self._layout, self.mirror, node, fill.T.ravel(), places, False)
        else:
            fill, leaked = eliminate_panel(panel, leak[states[:width]])
        leak[states[width:]] += leaked
        _exchange(*self._layout, self.panels, node, fill.ravel(), places, False)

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
                _invert(*self._layout, *sides, node, stop, squares, copies, places)
                continue
            _read_rest(*self._layout, *sides, node, squares, places)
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
        owner, diagonal = pattern.owner, np.empty(len(pattern.order))
        within = np.arange(len(owner)) - pattern.first[owner]
        diagonal[pattern.order] = inverse[
            pattern.offset[owner] + within * (self._height[owner] + 1)
        ]
        return diagonal

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The inverse times `right`, to rounding error whatever `tol` and `floor` ask for."""
        return self._substituted(right, self.mirror, self.panels)

    def solve_left(self, left: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """Its transpose times `left`."""
        return self._substituted(left, self.panels, self.mirror)

    def _substituted(self, right: Floats, lower: Floats, upper: Floats) -> Floats:
        order, solution = self.pattern.order, np.empty(right.shape)
        right = np.ascontiguousarray(right)

        def solve_block(columns: slice) -> None:
            block = zero_block(len(order))
            gather(right, columns.start, order, block)
            _substitute(*self._layout[:4], lower, upper, block, zero_block(self._width.max()))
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
def _gauss_jordan(panels: Floats, at: int, width: int, height: int, leak: Floats) -> None:
    """Multiply a panel and its `leak` by the inverse among its states, which its square takes."""
    for r in range(width):
        row = at + r * height
        pivot = leak[r]
        for c in range(r + 1, height):
            pivot += panels[row + c]
        scale = 1 / pivot if pivot else 0.0  # a grounded state has no weights
        panels[row + r] = 1
        leak[r] *= scale
        for c in range(height):
            panels[row + c] *= scale
        for other in range(width):
            if other != r:
                weight = panels[at + other * height + r]
                panels[at + other * height + r] = 0.0
                leak[other] += weight * leak[r]
                _add(panels, at + other * height, weight, panels, row, height)


def _small_inverse(weights: Floats, leak: Floats) -> Floats:
    inverse = np.array(weights, order="C")
    _gauss_jordan(inverse.ravel(), 0, len(leak), len(leak), leak.copy())
    return inverse


@kernel
def _eliminate(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    mirror: Floats, two_sided: bool, leak: Floats, begin: int, end: int, square: Floats,
    inward: Floats, places: Ints,
) -> None:  # fmt: skip
    for node in range(begin, end):
        state, at = first[node], offset[node]
        width, height = first[node + 1] - state, start[node + 1] - start[node]
        below = height - width
        for r in range(width):
            for c in range(r):
                panels[at + r * height + c] = mirror[at + c * height + r]
            for c in range(below):
                inward[r * below + c] = mirror[at + r * height + width + c]
        _gauss_jordan(panels, at, width, height, leak[state : state + width])
        for c in range(below):
            for later in range(c, below):
                square[c * below + later] = 0
            for r in range(width):
                weight = inward[r * below + c]
                leak[rows[start[node] + width + c]] += weight * leak[state + r]
                _add(square, c * below + c, weight, panels, at + r * height + width + c, below - c)
        _exchange(first, start, rows, offset, owner, panels, node, square, places, node < 0)
        if not two_sided:
            continue

        # The other triangle of the fill goes to the mirror, which then becomes Bᵀ·[I | inward].
        for c in range(below):
            for later in range(c, below):
                square[c * below + later] = 0
            for r in range(width):
                share = panels[at + r * height + width + c]
                _add(square, c * below + c, share, inward, r * below + c, below - c)
        _exchange(first, start, rows, offset, owner, mirror, node, square, places, node < 0)
        for r in range(width):
            row = at + r * height
            for c in range(width, height):
                mirror[row + c] = 0
            for other in range(width):
                mirror[row + other] = panels[at + other * height + r]
                _add(mirror, row + width, mirror[row + other], inward, other * below, below)


@kernel
def _read_rest(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    mirror: Floats, two_sided: bool, node: int, squares: Floats, places: Ints,
) -> None:  # fmt: skip
    """Put the inverse among the later neighbours of `node` in `squares`, and then its transpose."""
    _exchange(first, start, rows, offset, owner, panels, node, squares[0], places, node >= 0)
    if not two_sided:
        return
    _exchange(first, start, rows, offset, owner, mirror, node, squares[1], places, node >= 0)
    below = start[node + 1] - start[node] - (first[node + 1] - first[node])
    for r in range(below):  # each side holds only its upper triangle
        for e in range(r * below, r * below + r):
            squares[0, e], squares[1, e] = squares[1, e], squares[0, e]


@kernel
def _invert(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    mirror: Floats, two_sided: bool, begin: int, end: int, squares: Floats, shares: Floats,
    places: Ints,
) -> None:  # fmt: skip
    for node in range(end - 1, begin - 1, -1):
        width, height = first[node + 1] - first[node], start[node + 1] - start[node]
        at = offset[node]
        _read_rest(
            first, start, rows, offset, owner, panels, mirror, two_sided, node, squares, places
        )
        _take_shares(panels, at, width, height, shares[0])
        if two_sided:
            _take_shares(mirror, at, width, height, shares[1])
            _extend(mirror, at, width, height, squares[1], shares[1], shares[0])
        _extend(panels, at, width, height, squares[0], shares[0], shares[-1])


@kernel
def _take_shares(panels: Floats, at: int, width: int, height: int, shares: Floats) -> None:
    """Move a panel's columns of later states into `shares`, transposed."""
    for r in range(width):
        row = at + r * height + width
        for c in range(height - width):
            shares[c * width + r] = panels[row + c]
            panels[row + c] = 0.0


@kernel
def _extend(
    panels: Floats, at: int, width: int, height: int, rest: Floats, leaving: Floats, back: Floats
) -> None:
    """Make a panel its rows of the inverse: out to the `rest` by `leaving`, and in by `back`."""
    below = height - width
    for r in range(width):
        row = at + r * height
        for c in range(below):
            _add(panels, row + width, leaving[c * width + r], rest, c * below, below)
        for c in range(below):
            _add(panels, row, panels[row + width + c], back, c * width, width)


@kernel
def _substitute(
    first: Ints, start: Ints, rows: Ints, offset: Ints, lower: Floats, upper: Floats, x: Floats,
    solved: Floats,
) -> None:  # fmt: skip
    for node in range(len(first) - 1):
        width, height = first[node + 1] - first[node], start[node + 1] - start[node]
        for r in range(width):
            value, shift = load(x, first[node] + r), offset[node] + r * height - start[node]
            for c in range(start[node] + width, start[node + 1]):
                state = rows[np.uint64(c)]
                store(x, state, fma(lower[np.uint64(shift + c)], value, load(x, state)))
    for node in range(len(first) - 2, -1, -1):
        width, height = first[node + 1] - first[node], start[node + 1] - start[node]
        for r in range(width):
            value, shift = fma(0.0, 0.0, 0.0), offset[node] + r * height - start[node]
            for c in range(start[node], start[node + 1]):
                value = fma(upper[np.uint64(shift + c)], load(x, rows[np.uint64(c)]), value)
            store(solved, r, value)
        for r in range(width):
            store(x, first[node] + r, load(solved, r))
