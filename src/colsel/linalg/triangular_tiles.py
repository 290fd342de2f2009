"""Products with a Hermitian matrix from the tiles of its lower triangle, each used twice."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import conj
from colsel._base.threads import thread_map, tiles

Tiles: TypeAlias = Callable[[slice, slice], NDArray[Any]]
"""Gives the entries of a matrix at some rows and columns."""

_HEIGHT = 256
_WIDTH = 512
"""A tile stays in the cache from when it is made until both of its products are done."""
_NARROW_WIDTH = 256
"""With several columns, tiles of this width go to OpenBLAS's quicker kernels for small matrices."""
_STORED_WIDTH = 2048
"""Tiles that are only written out are wide, which spreads the work done for each row."""
_FEWEST_SUMS = 8
_MOST_SUMS = 64
_SUM_ENTRIES = 2**24
"""Threads add to separate sums, as many as fit in this many entries. Their number does not depend
on the threads, so neither does the rounding."""
MULTIPLY_ADD = 0.025
"""About how many nanoseconds one takes in a large matrix product, on one core."""
_GEMV_COLUMNS = 3
"""Reading a tile costs as much as multiplying it by this many columns."""


def product_cost(n: int, columns: int, entry_cost: float) -> float:
    """About how many nanoseconds `hermitian_product` takes on one core, if an entry takes these."""
    return n * n * (entry_cost / 2 + MULTIPLY_ADD * (columns + _GEMV_COLUMNS))


def _strip(rows: slice, width: int = _WIDTH) -> list[slice]:
    """The columns of the tiles in a strip of the lower triangle. The last is `rows` itself."""
    return [*tiles(rows.start, width), rows]


def hermitian_product(tile_of: Tiles, block: NDArray[Any], threads: bool = True) -> NDArray[Any]:
    """K @ block, where `tile_of(rows, columns)` is K there. `block` has the product's dtype."""
    n = len(block)
    strips = tiles(n, _HEIGHT)[::-1]
    count = np.clip(_SUM_ENTRIES // max(block.size, 1), _FEWEST_SUMS, _MOST_SUMS)
    count = min(count, len(strips)) if threads else 1
    width = _NARROW_WIDTH if block.size > n else _WIDTH

    def partial_sum(first: int) -> NDArray[Any]:
        total = np.zeros_like(block[: strips[first].stop])
        for rows in strips[first::count]:
            for columns in _strip(rows, width):
                tile = tile_of(rows, columns)
                total[rows] += tile @ block[columns]
                if columns is not rows:
                    total[columns] += conj(tile).T @ block[rows]
        return total

    product, *others = thread_map(partial_sum, range(count))
    for other in others:
        product[: len(other)] += other
    return product


def stored_triangle(tile_of: Tiles, n: int, threads: bool = True) -> Tiles:
    """The same real tiles, computed now and kept, in half the memory of the matrix."""

    def panel_of(rows: slice) -> NDArray[Any]:
        panel = np.empty((rows.stop - rows.start, rows.stop))
        for columns in _strip(rows, _STORED_WIDTH):
            panel[:, columns] = tile_of(rows, columns)
        return panel

    strips = tiles(n, _HEIGHT)[::-1]
    panels = thread_map(panel_of, strips) if threads else list(map(panel_of, strips))
    panels.reverse()
    return lambda rows, columns: panels[rows.start // _HEIGHT][:, columns]


def fill_triangle(matrix: NDArray[Any], tile_of: Tiles, threads: bool = True) -> None:
    """Write the tiles into the lower triangle of `matrix`."""

    def fill(rows: slice) -> None:
        for columns in _strip(rows):
            matrix[rows, columns] = tile_of(rows, columns)

    strips = tiles(len(matrix), _HEIGHT)[::-1]
    if threads:
        thread_map(fill, strips)
    else:
        for rows in strips:
            fill(rows)
