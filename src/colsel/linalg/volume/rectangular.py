"""More rows than columns: greedy growth of the volume, and exchanges that raise it further.

With G the Gram matrix of the picked rows, a row b has the variance b G⁻¹ bᴴ. That is the squared
norm of its coefficients, and adding the row multiplies det G by one more than that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, Indices, epsilon, like, namespace, take, to_host
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.linalg.volume.square import (
    NO_ROWS,
    Volume,
    dominant_rows,
    independent_rows,
    pool_size,
    promising,
)

_BATCH = 48
"""The most picks that one pool predicts. Longer runs are seldom confirmed."""

_TIE = 1e-6
"""A row outside the pool must beat the pool's pick by this share, or it is a tie."""


def whiten(B: Array, rows: Indices) -> tuple[NDArray[Any], NDArray[Any]]:
    """W such that B[rows]·W has orthonormal columns, and those columns."""
    picked = to_host(take(B, rows))
    Q, R = np.linalg.qr(picked)
    return np.linalg.inv(R), Q


def variances(B: Array, whitener: NDArray[Any]) -> NDArray[np.float64]:
    """The squared row norms of B·whitener."""
    W = like(whitener, B)
    n, r = B.shape
    parts = arrays.map_tiles(lambda tile: arrays.squared_norms(B[tile, :] @ W, 1), n, r, B)
    return to_host(namespace(B).concat(parts)).astype(float)


def _predict(
    block: NDArray[Any], left: NDArray[Any], inverse: NDArray[Any], count: int, floors: NDArray[Any]
) -> tuple[list[int], list[float], NDArray[Any]]:
    """Greedy in a pool: the picks, their variances, and rows u that each take uuᴴ from G⁻¹."""
    picks: list[int] = []
    gains: list[float] = []
    updates = np.empty((count, block.shape[1]), block.dtype)
    for step in range(count):
        best = int(left.argmax())
        gain = float(left[best])
        if gain <= floors[step]:
            break

        # Sherman and Morrison's formula, with the earlier updates applied to this row only.
        row = block[best]
        earlier = updates[:step]
        update = inverse.dot(row.conj()) - earlier.dot(row).conj().dot(earlier)
        update /= (1 + gain) ** 0.5
        updates[step] = update
        picks.append(best)
        gains.append(gain)
        left -= abs(block.dot(update)) ** 2
        left[best] = -np.inf
    return picks, gains, updates[: len(picks)]


def grow(B: Array, rows: Indices, exclude: Indices, least: int, most: int, tol: float) -> Indices:
    """Add the row of largest variance again and again, to what `spanning_rows` gives.

    A batch is predicted in a pool. One product then shows for how many steps no row outside the
    pool would have won, so the picks are those of plain greedy.
    """
    xp = namespace(B)
    n, r = B.shape
    if rows.size == r:
        inverse = np.eye(r, dtype=arrays.host_dtype(B))
        left = to_host(arrays.squared_norms(B, 1)).astype(float)
    else:
        whitener, _ = whiten(B, rows)
        inverse = whitener @ whitener.conj().T
        left = variances(B, whitener)
    left[rows] = left[exclude] = -np.inf
    batch = _BATCH
    while rows.size < most and (rows.size < least or left.max() > tol**2):
        # Predict a batch of picks.
        free = np.flatnonzero(left > -np.inf)
        pool = free[promising(np.maximum(left[free], 1e-300), pool_size(n, r), left.max() / 2)]
        count = min(most - rows.size, pool.size, batch)
        floors = np.where(rows.size + np.arange(count) < least, -np.inf, tol**2)
        picks, gains, updates = _predict(to_host(take(B, pool)), left[pool], inverse, count, floors)
        if pool.size == free.size and rows.size + len(picks) == most:
            return np.concatenate([rows, pool[picks]])

        # Keep those before the first step at which a row outside the pool would have won.
        taken = xp.abs(like(updates, B) @ B.T)
        taken *= taken
        count = len(picks)
        outside = left.copy()
        outside[pool] = -np.inf
        if pool.size < free.size and count > 1:
            running = like(outside, B)
            rivals = []
            for step in range(count - 1):
                running -= taken[step, :]
                rivals.append(xp.max(running))
            beaten = to_host(xp.stack(rivals)) > np.multiply(gains[1:], 1 + _TIE)
            if beaten.any():
                count = 1 + int(beaten.argmax())

        # Apply them.
        batch = min(2 * count + 4, _BATCH)
        left -= to_host(xp.sum(taken[:count, :], axis=0))
        inverse = inverse - updates[:count].T @ updates[:count].conj()
        rows = np.concatenate([rows, pool[picks[:count]]])
        left[rows] = -np.inf
    return rows


def _exchange_in_pool(
    pool_rows: NDArray[Any], pool: Indices, rows: Indices, fixed: int, repeats: bool, least: float
) -> int:
    """Make the best exchange until none multiplies det G by `least`; return how many were made.

    `pool_rows` holds the whitened picks, then the whitened pool. `rows` changes in place.
    """
    k = rows.size
    names = np.concatenate([rows, pool])
    slots = np.arange(k)
    inverse = np.eye(pool_rows.shape[1], dtype=pool_rows.dtype)
    variance = arrays.squared_norms(pool_rows, 1)
    cross = pool_rows[:k].conj() @ pool_rows.T
    for done in range(4 * k):
        # The factor on det G of every exchange, by the formula in `exchange`.
        ratios = arrays.squares(cross[fixed:])
        ratios += (1 - variance[slots[fixed:], None]).dot((1 + variance)[None])
        if not repeats:
            ratios[:, slots] = 0
        slot, entering = divmod(int(ratios.argmax()), names.size)
        if ratios[slot, entering] <= least:
            return done
        slot += fixed
        pair = np.array([entering, slots[slot]])

        # Woodbury's formula, for one row added and one taken away.
        solved = pool_rows[pair].conj().dot(inverse.T)
        along = solved.dot(pool_rows.T)
        (a, b), (c, d) = along[:, pair].tolist()
        middle = np.array([[d - 1, -b], [-c, a + 1]], along.dtype) / ((a + 1) * (d - 1) - b * c)
        change = middle.dot(along)
        inverse -= solved.T.dot(middle.T).dot(solved.conj())
        lost = (change * along.conj()).real
        variance -= lost[0] + lost[1]
        slots[slot] = entering
        rows[slot] = names[entering]
        cross[slot] = along[0]
        cross -= along[:, slots].conj().T.dot(change)
    return 4 * k


def exchange(B: Array, rows: Indices, fixed: int, exclude: Indices, repeats: bool) -> Indices:
    """Fedorov's exchanges: `rows`, changed past the `fixed` until no single exchange gains.

    Row j in place of pick i multiplies det G by (1 + v_j)(1 − v_i) + |b_j G⁻¹ b_iᴴ|², with v the
    variances. With `repeats` a row may be picked more than once.
    """
    xp = namespace(B)
    n, r = B.shape
    rows = rows.copy()
    least = 1 + max(1e-9, 300 * epsilon(B))  # a smaller gain may be rounding, and cycle
    whole = pool_size(n, r) == n
    while fixed < rows.size:
        whitener, picked = whiten(B, rows)
        W = like(whitener, B)
        free = like(picked[fixed:].conj(), B)
        slack = like(1 - arrays.squared_norms(picked[fixed:], 1)[:, None], B)

        def best(tile: slice, W: Array = W, free: Array = free, slack: Array = slack) -> Array:
            white = B[tile, :] @ W
            ratios = xp.abs(free @ white.T) ** 2 + slack * (1 + arrays.squared_norms(white, 1))
            return xp.max(ratios, axis=0)

        # Rank the rows by their best exchange, unless the pool holds them all.
        merits = np.full(n, np.inf)
        if not whole:
            merits[:] = to_host(xp.concat(arrays.map_tiles(best, n, rows.size, B)))
        merits[exclude] = 0
        if not repeats:
            merits[rows] = 0
        if merits.max() <= least:
            break
        pool = promising(merits, pool_size(n, r), least)
        pool_rows = np.vstack([picked, to_host(take(B, pool)) @ whitener])
        done = _exchange_in_pool(pool_rows, pool, rows, fixed, repeats, least)
        if not done or (whole and done < 4 * rows.size):
            break
    return rows


def spanning_rows(
    A: Array, most: int, include: Indices = NO_ROWS, exclude: Indices = NO_ROWS
) -> tuple[Indices, Array]:
    """`include` and the dominant rows that complete its span; and a well-conditioned basis."""
    kept = include[independent_rows(to_host(take(A, include)))] if include.size else include
    needed = include.size + A.shape[1] - kept.size
    if needed > most:
        raise InputError(
            f"the {include.size} rows of include have rank {kept.size}, so {needed} rows are "
            f"needed to span the {A.shape[1]} columns, not {most}: raise k or include fewer"
        )
    rows, B, _ = dominant_rows(A, 1.05, kept, exclude)
    added = rows[kept.size :]
    return np.concatenate([include, added[~np.isin(added, include)]]), B


def interpolate(B: Array, rows: Indices) -> Array:
    """The coefficients B·B[rows]⁺ of a well-conditioned basis."""
    whitener, picked = whiten(B, rows)
    return B @ like(whitener @ picked.conj().T, B)


def rectangular_rows(
    A: Array,
    least: int,
    most: int,
    tol: float = 1.0,
    include: Indices = NO_ROWS,
    exclude: Indices = NO_ROWS,
    refine: bool = False,
) -> Volume:
    """From `least` to `most` rows of `A`: enough that no other's coefficients exceed norm `tol`."""
    rows, B = spanning_rows(A, most, include, exclude)
    rows = grow(B, rows, exclude, least, most, tol)
    if refine:
        rows = exchange(B, rows, include.size, exclude, repeats=False)
    size = A.shape[0] * rows.size * arrays.host_dtype(A).itemsize
    require_memory(
        size, f"the coefficients of {rows.size} rows", "raise tol or give a smaller k", B
    )
    coefficients = interpolate(B, rows)
    left = np.array(to_host(arrays.squared_norms(coefficients, 1)))
    left[rows] = left[exclude] = 0
    slack = 1 + 1e3 * np.finfo(left.dtype).eps
    return Volume(rows, coefficients, bool(left.max() <= tol**2 * slack))
