"""Rows of nearly maximal volume in a tall matrix.

The matrix stays on its device. Each round is one product with it, which ranks the rows; a pool of
the promising ones comes to the host, where the swaps are made.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_blas_funcs, get_lapack_funcs, qr

from colsel._base import arrays
from colsel._base.arrays import (
    Array,
    Indices,
    epsilon,
    like,
    namespace,
    take,
    to_host,
    with_identity,
)
from colsel._base.checks import safe_scale
from colsel._base.errors import InputError
from colsel._base.threads import serial_blas

NO_ROWS: Indices = np.empty(0, np.intp)

_SMALL = 2**15
"""A matrix of so few entries stays in cache, and is its own pool."""

_LARGEST_AMPLIFICATION = 2e3
"""How much the inverse of the picked rows may magnify rounding errors. Past it, A is rotated."""

_POOR_START = 1e6
"""From coefficients this large, the updates of swaps would lose too many digits."""

_SAFE_UPDATE = 4
"""Under this size, the coefficients can be updated in place of computed anew, at no loss."""

_PIVOT_SHARE = 1e-2
"""A pool's pivots are taken down to this share of the longest row; then all are ranked anew."""

_GOLDEN = (5**0.5 - 1) / 2
"""The step whose multiples, modulo 1, are the most evenly spread."""


class RankError(InputError):
    """The rows that may be picked do not span every column."""

    def __init__(self, message: str, rank: int = 0) -> None:
        super().__init__(message)
        self.rank = rank


class Volume(NamedTuple):
    """`A = coefficients @ A[rows]`, and whether the tolerance was met."""

    rows: Indices
    coefficients: Array
    converged: bool


def pool_size(n: int, r: int) -> int:
    """How many of the `n` rows of length `r` come to the host at once."""
    return n if n * r <= _SMALL else min(n, max(8 * r, 512))


def one_pool(A: Array) -> AbstractContextManager[None]:
    """Keep the threads of NumPy's BLAS and of SciPy's from spinning against each other on `A`."""
    return serial_blas() if isinstance(A, np.ndarray) and A.size > 2**13 else nullcontext()


def _spread(candidates: Indices, size: int) -> Indices:
    """About `size` of `candidates`, evenly spread but with no period that a grid could share."""
    if candidates.size <= size:
        return candidates
    return candidates[np.unique((np.arange(size) * _GOLDEN % 1 * candidates.size).astype(np.intp))]


def promising(merits: NDArray[Any], size: int, threshold: float) -> Indices:
    """At most `size` rows of positive merit: the best, and a spread of the rest over `threshold`.

    The spread matters on a fine grid, where the best rows are all neighbours.
    """
    positive = np.flatnonzero(merits > 0)
    if positive.size <= size:
        return positive
    wanted = np.flatnonzero(merits > threshold)
    spread = _spread(wanted, size // 4) if wanted.size > size else NO_ROWS
    count = size - spread.size
    return np.union1d(positive[np.argpartition(merits[positive], -count)[-count:]], spread)


def _complement(rows: NDArray[Any]) -> NDArray[Any]:
    """An orthonormal basis of the vectors that the independent `rows` send to zero."""
    return np.linalg.qr(rows.conj().T, mode="complete")[0][:, len(rows) :]


def lu_pivots(block: NDArray[Any]) -> Indices:
    """The pivot rows, in order, of Gaussian elimination with partial pivoting on a tall block."""
    (getrf,) = get_lapack_funcs(("getrf",), (block,))
    moved: dict[int, int] = {}
    for step, row in enumerate(getrf(block)[1].tolist()):
        moved[step], moved[row] = moved.get(row, row), moved.get(step, step)
    return np.array([moved[step] for step in range(block.shape[1])], np.intp)


def _quick_start(A: Array, include: Indices, exclude: Indices) -> Indices:
    """`include`, then LU pivots among long rows and a spread of others, which may be dependent."""
    n, r = A.shape
    if include.size == r:
        return include.copy()
    pool = np.arange(n)
    if include.size or exclude.size:
        pool = np.delete(pool, np.concatenate([include, exclude]))
    size = pool_size(n, r)
    if pool.size > size:
        spread = _spread(pool, size // 2)
        scale = safe_scale(float(abs(to_host(take(A, spread))).max()), arrays.host_dtype(A))
        with np.errstate(over="ignore"):
            norms = to_host(arrays.squared_norms(A if scale == 1 else A * scale, 1))[pool]
        pool = np.union1d(pool[np.argpartition(norms, -size)[-size:]], spread)
    block = to_host(A if pool.size == n else take(A, pool))
    if not include.size:
        return pool[lu_pivots(block)]
    remainder = block @ _complement(to_host(take(A, include)))
    return np.concatenate([include, pool[lu_pivots(remainder)]])


def _inverse(square: NDArray[Any], limit: float) -> NDArray[Any] | None:
    """The inverse, unless multiplying by it would amplify rounding errors beyond `limit`."""
    try:
        inverse = np.linalg.inv(square.T)  # which makes the residual on the wanted side small
    except np.linalg.LinAlgError:
        return None
    with np.errstate(all="ignore"):
        trusted = (abs(inverse) @ abs(square).max(axis=0)).max() <= limit
    return inverse.T if trusted else None


def _column_scales(largest: NDArray[Any]) -> NDArray[Any]:
    """Divisors that bring columns with these `largest` entries to size one."""
    return np.where(largest > 0, np.maximum(largest, np.finfo(largest.dtype).tiny), 1)


def _rank_floor(r: int, dtype: Any) -> float:
    return 4 * r**0.5 * float(np.finfo(dtype).eps)


def independent_rows(block: NDArray[Any]) -> Indices:
    """The positions, ascending, of as many independent rows of `block` as there are."""
    if not len(block):
        return NO_ROWS
    R, order = qr((block / _column_scales(abs(block).max(axis=0))).T, mode="r", pivoting=True)
    pivots = abs(R.diagonal())
    rank = np.count_nonzero(pivots > _rank_floor(block.shape[1], block.dtype) * pivots[0])
    return np.sort(order[:rank]).astype(np.intp)


def _careful_start(A: Array, include: Indices, exclude: Indices) -> tuple[Array, Indices]:
    """Rows that span `A` by pivoted QR, and a basis of its columns that is unitary on them."""
    xp = namespace(A)
    n, r = A.shape
    sizes = xp.abs(take(A, np.delete(np.arange(n), exclude)) if exclude.size else A)
    scales = _column_scales(to_host(xp.max(sizes, axis=0)))
    del sizes
    rows = include
    floor = _rank_floor(r, scales.dtype) * r**0.5

    def row_norms(basis: NDArray[Any]) -> NDArray[Any]:
        transform = like(basis / scales[:, None], A)
        parts = arrays.map_tiles(
            lambda tile: arrays.squared_norms(A[tile, :] @ transform, 1), n, r, A
        )
        return np.sqrt(to_host(xp.concat(parts)))

    # Each round ranks the rows by their parts outside the span so far, and pivots among the best.
    while rows.size < r:
        complement = _complement(to_host(take(A, rows)) / scales)
        with np.errstate(over="ignore"):
            norms = row_norms(complement)
        norms[exclude] = norms[rows] = 0
        largest = norms.max()
        if largest <= floor:
            raise RankError(
                f"the {'rows outside exclude have' if exclude.size else 'matrix has'} rank "
                f"{rows.size} but {r} columns, so every choice of rows has zero volume: "
                'use cx(A, k, axis=0, method="maxvol"), which takes any rank',
                rows.size,
            )
        pool = promising(norms, pool_size(n, r), _PIVOT_SHARE * largest)
        R, order = qr((to_host(take(A, pool)) / scales @ complement).T, mode="r", pivoting=True)
        count = np.count_nonzero(abs(R.diagonal()) > max(_PIVOT_SHARE * largest, floor))
        rows = np.concatenate([rows, pool[order[: max(count, 1)]]])

    # Rotating and then scaling the columns loses nothing, unlike a product with an inverse.
    _, values, Vh = np.linalg.svd(to_host(take(A, rows)) / scales)
    basis = A @ like(Vh.conj().T / scales[:, None], A)
    basis /= like(np.maximum(values, _rank_floor(r, values.dtype) / 8), A)
    return basis, rows


def _largest_entries(part: Array) -> Array:
    """The largest magnitude in each column."""
    if isinstance(part, np.ndarray) and part.dtype.kind == "f":
        return np.maximum(part.max(axis=0), -part.min(axis=0))
    xp = namespace(part)
    return xp.max(xp.abs(part), axis=0)


def _rewrite(out: Array, write: Callable[[slice], None], fixed: int) -> NDArray[Any]:
    """Apply `write` to tiles of the r×n `out`; return each column's largest past row `fixed`."""

    def fill(tile: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            write(tile)
        return _largest_entries(out[fixed:, tile])

    r, n = out.shape
    if n * r <= 32 * _SMALL:
        return np.array(to_host(fill(slice(0, n))))
    return np.array(to_host(namespace(out).concat(arrays.map_tiles(fill, n, r, out))))


def _recompute(out: Array, A: Array, inverse: Array, tile: slice) -> None:
    """Set the transposed coefficients `out` to (A·inverse)ᵀ."""
    if isinstance(out, np.ndarray):
        np.matmul(inverse.T, A[tile].T, out=out[:, tile])
    else:
        out[:, tile] = inverse.T @ A[tile, :].T


def _updater(out: Array, rows: Indices, changed: Indices) -> Callable[[slice], None]:
    """The update of low rank that brings `out` up to date with the `changed` entries of `rows`."""
    entering = np.array(to_host(take(out, rows[changed], 1)))
    inverse = np.linalg.inv(entering[changed])
    entering[changed, np.arange(changed.size)] -= 1
    correction = like(entering @ inverse, out)

    def update(tile: slice) -> None:
        out[:, tile] -= correction @ take(out[:, tile], changed)

    return update


def _swap(B: NDArray[Any], pool: Indices, rows: Indices, tol: float, budget: int) -> int:
    """Swap rows of `pool` into `rows` until no entry of the r×pool `B` exceeds `tol`.

    The arrays are changed in place, and the result is the number of swaps.
    """
    flat = B.reshape(-1)
    is_complex = B.dtype.kind == "c"
    (add_outer,) = get_blas_funcs(("geru" if is_complex else "ger",), (B,))
    for done in range(budget):
        # A swap multiplies the volume by its coefficient, so take the largest.
        if is_complex:
            position = abs(flat).argmax()
        else:
            high = flat.argmax()
            low = flat.argmin()
            position = high if flat[high] >= -flat[low] else low
        slot, entering = divmod(int(position), B.shape[1])
        pivot = B[slot, entering]
        if not abs(pivot) > tol:
            return done

        # A rank-one update. The row that leaves takes the place in the pool of the one that enters.
        across = B[slot] / pivot
        across[entering] = 1 + 1 / pivot
        down = B[:, entering].copy()
        down[slot] -= 1
        add_outer(-1, across, down, a=B.T, overwrite_a=True)
        rows[slot], pool[entering] = pool[entering], rows[slot]
    return budget


def dominant_rows(
    A: Array,
    tol: float = 1.05,
    include: Indices = NO_ROWS,
    exclude: Indices = NO_ROWS,
    max_swaps: int | None = None,
    start: Indices | None = None,
) -> Volume:
    """r rows of the finite n×r `A` that no single swap improves by more than the factor `tol`.

    `include` must be independent rows; they come first and stay. `start` is a guess at the r rows.
    Raises `RankError` if the rows outside `exclude` have a rank under r.
    """
    n, r = A.shape
    budget = 100 * r + 1000 if max_swaps is None else max_swaps
    tol += 16 * epsilon(A) * r
    fixed = include.size
    with one_pool(A):
        rows = _quick_start(A, include, exclude) if start is None else start.copy()
        limit = _LARGEST_AMPLIFICATION
        transposed = arrays.empty((r, n), A)
        write: Callable[[slice], None] | None = None
        while True:
            # Get the coefficients of all rows, from a careful start if the quick one is unsound.
            if write is None:
                inverse = _inverse(to_host(take(A, rows)), limit)
                if inverse is None:
                    del transposed
                    A, rows = _careful_start(A, include, exclude)
                    transposed = arrays.empty((r, n), A)
                    limit = np.inf
                    continue
                write = partial(_recompute, transposed, A, like(inverse, A))
            merits = _rewrite(transposed, write, min(fixed, r - 1))
            write = None

            # Stop if no swap gains enough.
            merits[rows] = merits[exclude] = 0
            largest = merits.max()
            if limit < np.inf and not largest < _POOR_START:
                limit = 0  # which no inverse meets
                continue
            converged = fixed == r or bool(largest <= tol)
            if converged or budget <= 0:
                return Volume(rows, with_identity(transposed, rows).T, converged)

            # Swap within a pool. If few rows change, an update is cheaper than a new product.
            pool = promising(merits, pool_size(n, r), tol)
            block = np.array(to_host(take(transposed[fixed:, :], pool, 1)), order="C")
            before = rows.copy()
            budget -= max(_swap(block, pool, rows[fixed:], tol, budget), 1)
            changed = np.flatnonzero(rows != before)
            if n * r > _SMALL and 0 < 3 * changed.size < r and largest < _SAFE_UPDATE:
                write = _updater(transposed, rows, changed)
