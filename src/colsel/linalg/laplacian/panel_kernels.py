"""The compiled loops of the supernodal factor. They take its `Pattern` as separate arrays.

A flag such as `node < 0` stands for a constant, for which Numba would compile its callee again.
"""

import numpy as np

from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.lanes import fma, load, store


@kernel
def exchange(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    node: int, square: Floats, places: Ints, read: bool,
) -> None:  # fmt: skip
    """Add `square` to the entries among the later neighbours of `node`, or `read` them into it."""
    base = start[node] + first[node + 1] - first[node]
    below = start[node + 1] - base
    target = -1
    for r in range(below):
        state = rows[base + r]
        if owner[state] != target:  # bisect for the columns' places in the owner's panel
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


def small_inverse(weights: Floats, leak: Floats) -> Floats:
    """The inverse of a small dense Laplacian, which need not be symmetric."""
    inverse = np.array(weights, order="C")
    _gauss_jordan(inverse.ravel(), 0, len(leak), len(leak), leak.copy())
    return inverse


@kernel
def eliminate_run(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    mirror: Floats, two_sided: bool, leak: Floats, begin: int, end: int, square: Floats,
    inward: Floats, places: Ints,
) -> None:  # fmt: skip
    """Eliminate the supernodes from `begin` up to `end`."""
    for node in range(begin, end):
        state = first[node]
        at = offset[node]
        width = first[node + 1] - state
        height = start[node + 1] - start[node]
        below = height - width

        # The weights into the supernode's states are the mirror's rows.
        for r in range(width):
            for c in range(r):
                panels[at + r * height + c] = mirror[at + c * height + r]
            for c in range(below):
                inward[r * below + c] = mirror[at + r * height + width + c]
        _gauss_jordan(panels, at, width, height, leak[state : state + width])

        # Paths through the supernode become weights and leaks of its later neighbours.
        for c in range(below):
            for later in range(c, below):
                square[c * below + later] = 0
            for r in range(width):
                weight = inward[r * below + c]
                leak[rows[start[node] + width + c]] += weight * leak[state + r]
                _add(square, c * below + c, weight, panels, at + r * height + width + c, below - c)
        exchange(first, start, rows, offset, owner, panels, node, square, places, node < 0)
        if not two_sided:
            continue

        # The other triangle of the fill goes to the mirror, which then becomes Bᵀ·[I | inward].
        for c in range(below):
            for later in range(c, below):
                square[c * below + later] = 0
            for r in range(width):
                share = panels[at + r * height + width + c]
                _add(square, c * below + c, share, inward, r * below + c, below - c)
        exchange(first, start, rows, offset, owner, mirror, node, square, places, node < 0)
        for r in range(width):
            row = at + r * height
            for c in range(width, height):
                mirror[row + c] = 0
            for other in range(width):
                mirror[row + other] = panels[at + other * height + r]
                _add(mirror, row + width, mirror[row + other], inward, other * below, below)


@kernel
def read_rest(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    mirror: Floats, two_sided: bool, node: int, squares: Floats, places: Ints,
) -> None:  # fmt: skip
    """Put the inverse among the later neighbours of `node` in `squares`, and then its transpose."""
    exchange(first, start, rows, offset, owner, panels, node, squares[0], places, node >= 0)
    if not two_sided:
        return
    exchange(first, start, rows, offset, owner, mirror, node, squares[1], places, node >= 0)
    below = start[node + 1] - start[node] - (first[node + 1] - first[node])
    for r in range(below):  # each side holds only its upper triangle
        for e in range(r * below, r * below + r):
            squares[0, e], squares[1, e] = squares[1, e], squares[0, e]


@kernel
def invert_run(
    first: Ints, start: Ints, rows: Ints, offset: Ints, owner: Ints, panels: Floats,
    mirror: Floats, two_sided: bool, begin: int, end: int, squares: Floats, shares: Floats,
    places: Ints,
) -> None:  # fmt: skip
    """Turn the panels of those supernodes into entries of the inverse, from the last."""
    rest = squares[0]
    leaving = shares[0]
    entering = shares[-1]
    for node in range(end - 1, begin - 1, -1):
        width = first[node + 1] - first[node]
        height = start[node + 1] - start[node]
        at = offset[node]
        _take_shares(panels, at, width, height, leaving)
        if two_sided:
            read_rest(
                first, start, rows, offset, owner, panels, mirror, two_sided, node, squares, places
            )
            _take_shares(mirror, at, width, height, entering)
            _extend(mirror, at, width, height, squares[1], entering, leaving)
        else:  # most supernodes are tiny, so one call fewer shows
            exchange(first, start, rows, offset, owner, panels, node, rest, places, node >= 0)
        _extend(panels, at, width, height, rest, leaving, entering)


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
def substitute(
    first: Ints, start: Ints, rows: Ints, offset: Ints, lower: Floats, upper: Floats, x: Floats,
    solved: Floats,
) -> None:  # fmt: skip
    """Overwrite the block `x` with the solution: forward by `lower`, and back by `upper`."""
    for node in range(len(first) - 1):
        width = first[node + 1] - first[node]
        height = start[node + 1] - start[node]
        for r in range(width):
            value = load(x, first[node] + r)
            shift = offset[node] + r * height - start[node]
            for c in range(start[node] + width, start[node + 1]):
                state = rows[np.uint64(c)]
                store(x, state, fma(lower[np.uint64(shift + c)], value, load(x, state)))
    for node in range(len(first) - 2, -1, -1):
        width = first[node + 1] - first[node]
        height = start[node + 1] - start[node]
        for r in range(width):
            value = fma(0.0, 0.0, 0.0)
            shift = offset[node] + r * height - start[node]
            for c in range(start[node], start[node + 1]):
                value = fma(upper[np.uint64(shift + c)], load(x, rows[np.uint64(c)]), value)
            store(solved, r, value)
        for r in range(width):
            store(x, first[node] + r, load(solved, r))
