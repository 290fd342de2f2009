"""Nuclear scores from sampled rows, for a matrix whose n² entries are too many to read."""

import math

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    draw,
    like,
    on_accelerator,
    on_host,
    take,
    where_true,
)
from colsel._base.protocols import is_tiled
from colsel._base.threads import core_count, thread_map, tiles
from colsel.selection.pool import Pool, maximize_with_gram
from colsel.selection.residual import Proposal, Residual


def sample(
    weights: Array, size: int, rng: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """About `size` distinct positions drawn by `weights`, and how many each stands for.

    Sums over the sample, weighted by the second result, are unbiased. The draw is stratified.
    """
    if weights.shape[0] <= size:
        everything = where_true(weights > 0)
        return everything, np.ones(len(everything))
    drawn, total = draw(weights, (np.arange(size) + rng.random(size)) / size)
    indices, counts = np.unique(drawn, return_counts=True)
    found = on_host(take(weights, indices))
    kept = found > 0
    return indices[kept], counts[kept] * total / (size * found[kept])


def sample_rows(
    residual: Residual, pool: Indices, size: int, rng: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """Rows that stand for all of R[:, pool], and their weights. The pool's own come first."""
    rows, weights = sample(residual.xp.clip(residual.diagonal, min=0.0), size, rng)
    others = ~np.isin(rows, pool)
    return np.append(pool, rows[others]), np.append(np.ones(len(pool)), weights[others])


class Sampled:
    """Each round draws a pool and rows by the residual diagonal, and runs greedy in the pool.

    Only the choice rests on the sample: the factor and the error are exact.
    """

    def __init__(self, residual: Residual, rng: np.random.Generator) -> None:
        self.residual, self.rng = residual, rng

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        # A round costs pool·rows·k here and n·picks·k to eliminate, so large n affords more.
        wanted = min(1.9 * math.sqrt(residual.n), 4 * (len(residual.picks) + count))
        size = int(min(max(wanted, 256), 1024))
        row_count = (16 if on_accelerator(residual.start) else 3) * size
        indices, _ = sample(residual.live_diagonal(), size, self.rng)
        if not len(indices):
            return None
        rows, weights = sample_rows(residual, indices, row_count, self.rng)

        def read(part: slice) -> tuple[Array, Array]:
            block = residual.block(rows[part], indices)
            weighted = block * like(np.sqrt(weights[part])[:, None], block)
            return block, adjoint(weighted) @ weighted

        shares = core_count() if is_tiled(residual.operator) else 1
        parts = thread_map(read, tiles(len(rows), max(len(rows) // shares + 1, len(indices))))
        core = parts[0][0][: len(indices), :]
        pool = Pool(residual, indices, min(count, size // 64 * 16), core=core)
        maximize_with_gram(pool, sum(gram for _, gram in parts), drop=_STALE)
        return pool.proposal()


_STALE = 1e-2
"""Once scores fall by this factor, the sample no longer follows the residual."""
