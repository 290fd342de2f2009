"""The product of a sparse tensor with a dense matrix in every mode."""

import math
from collections.abc import Sequence

import numpy as np

from colsel._base.arrays import Array, Indices
from colsel._base.threads import core_count, thread_map, tiles
from colsel.tensor.checks import require_dense

_CALL = 4e5
"""The multiplications that take as long as one more round of NumPy calls."""


def _cheapest_route(coords: Indices, sizes: Sequence[int]) -> tuple[float, int | None]:
    """The multiplications needed, and the mode to go through slice by slice, if any."""
    count = coords.shape[1]
    volume = math.prod(sizes)
    options: list[tuple[float, int | None]] = [(float(count * volume), None)]
    if len(sizes) > 2 and count * volume > 8 * _CALL:
        for mode, size in enumerate(sizes):
            slices = np.count_nonzero(np.bincount(coords[mode]))
            options.append((slices * (volume + _CALL) + count * volume / size, mode))
    return min(options, key=lambda option: option[0])


def product_cost(coords: Indices, sizes: Sequence[int]) -> float:
    """About how many multiplications `mode_products` takes, for matrices with `sizes` rows."""
    return _cheapest_route(coords, sizes)[0]


def require_product(shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse a result of `mode_products` that cannot fit beside each thread's part of it."""
    require_dense(shape, (2 + core_count()) * itemsize, "lower the ranks")


def mode_products(coords: Indices, data: Array, matrices: Sequence[Array]) -> Array:
    """The dense tensor Σ_e data[e] · ⊗_mode matrices[mode][:, coords[mode, e]]."""
    dtype = np.result_type(data, *matrices)
    shape = tuple(len(matrix) for matrix in matrices)
    require_product(shape, dtype.itemsize)
    tables = [np.ascontiguousarray(matrix.T, dtype) for matrix in matrices]

    # An entry that meets a column of zeros adds nothing.
    used = [
        np.asarray(table.any(axis=1))[index] for table, index in zip(tables, coords, strict=True)
    ]
    kept = np.flatnonzero(np.logical_and.reduce(used))
    if not len(kept):
        return np.zeros(shape, dtype)
    return _accumulate(coords.take(kept, axis=1), data[kept], tables)


def kronecker_columns(columns: Array, tables: Sequence[Array], coords: Indices) -> Array:
    """The Kronecker product of each of `columns` with its own row of every table."""
    for table, index in zip(tables, coords, strict=True):
        own = np.ascontiguousarray(table.take(index, axis=0).T)
        columns = (columns[:, None] * own).reshape(-1, len(index))
    return columns


def _outer_sum(coords: Indices, data: Array, tables: Sequence[Array]) -> Array:
    """Sum the entries' outer products by a matrix product of two halves of the modes."""
    sizes = [table.shape[1] for table in tables]
    half = len(tables) // 2

    def part_of(part: slice) -> Array:
        if len(tables) == 2:
            left = tables[0].take(coords[0, part], axis=0)
            right = tables[1].take(coords[1, part], axis=0)
            return (left * data[part, None]).T @ right
        left = kronecker_columns(data[None, part], tables[:half], coords[:half, part])
        right = np.ascontiguousarray(tables[half].take(coords[half, part], axis=0).T)
        return left @ kronecker_columns(right, tables[half + 1 :], coords[half + 1 :, part]).T

    first, *rest = tiles(len(data), max(2**17 // math.prod(sizes[half:]), 128))
    return sum(map(part_of, rest), part_of(first)).reshape(sizes)


def _accumulate(coords: Indices, data: Array, tables: Sequence[Array]) -> Array:
    sizes = [table.shape[1] for table in tables]
    mode = _cheapest_route(coords, sizes)[1] if len(sizes) > 2 else None
    if mode is None:
        return _outer_sum(coords, data, tables)

    # Sum each slice of `mode` over the other modes, then combine the slices by one product.
    order = coords[mode].argsort()
    coords = coords.take(order, axis=1)
    data = data[order]
    index, starts = np.unique(coords[mode], return_index=True)
    bounds = [*starts.tolist(), len(data)]
    coords = np.delete(coords, mode, axis=0)
    others = [*tables[:mode], *tables[mode + 1 :]]
    table = tables[mode]
    width = math.prod(sizes) // sizes[mode]
    batch = min(max(2**20 // width, min(sizes[mode], 128)), math.ceil(len(index) / core_count()))

    def part_of(part: slice) -> Array:
        slices = np.empty((part.stop - part.start, width), table.dtype)
        for row, at in enumerate(range(part.start, part.stop)):
            entries = slice(bounds[at], bounds[at + 1])
            slices[row] = _accumulate(coords[:, entries], data[entries], others).ravel()
        return table[index[part]].T @ slices

    parts = tiles(len(index), batch)
    result = np.zeros((sizes[mode], width), table.dtype)
    for wave in tiles(len(parts), core_count()):
        for addend in thread_map(part_of, parts[wave]):
            result += addend
    return np.moveaxis(result.reshape(sizes[mode], *sizes[:mode], *sizes[mode + 1 :]), 0, mode)
