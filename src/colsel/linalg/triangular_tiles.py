"""Products with a Hermitian matrix from the tiles of its lower triangle, each used twice."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import conj
from colsel._base.threads import thread_map, tiles

_HEIGHT = 256
_WIDTH = 512
"""A tile stays in the cache from when it is made until both of its products are done."""
_FEWEST_SUMS = 8
_MOST_SUMS = 64
_SUM_ENTRIES = 2**24
"""Threads add to separate sums, as many as fit in this many entries. Their number does not depend
on the threads, so neither does the rounding."""


def _strip(rows: slice) -> list[slice]:
    """The columns of the tiles in a strip of the lower triangle. The last is `rows` itself."""
    return [*tiles(rows.start, _WIDTH), rows]


def hermitian_product(
    tile_of: Callable[[slice, slice], NDArray[Any]], block: NDArray[Any], threads: bool = True
) -> NDArray[Any]:
    """K @ block, where `tile_of(rows, columns)` is K there. `block` has the product's dtype."""
    n = len(block)
    strips = tiles(n, _HEIGHT)[::-1]
    count = np.clip(_SUM_ENTRIES // max(block.size, 1), _FEWEST_SUMS, _MOST_SUMS)
    count = min(count, len(strips)) if threads else 1

    def partial_sum(first: int) -> NDArray[Any]:
        total = np.zeros_like(block[: strips[first].stop])
        for rows in strips[first::count]:
            for columns in _strip(rows):
                tile = tile_of(rows, columns)
                total[rows] += tile @ block[columns]
                if columns is not rows:
                    total[columns] += conj(tile).T @ block[rows]
        return total

    product, *others = thread_map(partial_sum, range(count))
    for other in others:
        product[: len(other)] += other
    return product
