"""Nuclear scores from sampled rows, for a matrix whose n² entries are too many to read."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    is_numpy,
    largest,
    like,
    namespace,
    on_accelerator,
    on_host,
    put,
    squared_norms,
    take,
    where_true,
)
from colsel._base.protocols import is_tiled
from colsel._base.threads import core_count, thread_map, tiles
from colsel.selection.pool import Pool, maximize_with_gram
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Rule

Floats: TypeAlias = NDArray[np.float64]


def priorities(weights: Array, rng: np.random.Generator) -> Array:
    """Each weight over a uniform number. The highest form a sample (Duffield, Lund and Thorup).

    Unlike independent draws, it never spends itself on a few heavy positions, and the samples of
    two sets merge exactly.
    """
    xp, n = namespace(weights), weights.shape[0]
    weights, side = xp.astype(weights, xp.float64, copy=False), math.isqrt(n) + 1
    # Sums modulo one are independent in pairs, and only 2√n numbers go to the device.
    first, second = (like(rng.random(side), weights) for _ in range(2))
    sums = xp.reshape(first[:, None] + second, (-1,))[:n]
    return weights / (1 - (sums - xp.floor(sums)))


def multiplicities(highest: Floats, weights: Floats, size: int) -> Floats:
    """How many positions each of a sample of `size` stands for.

    It takes the `highest` priorities, falling, and their weights. One more sets the threshold.
    """
    return np.maximum(1, (highest[size] if len(highest) > size else 0.0) / weights[:size])


def sample(weights: Array, size: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """`size` distinct positions drawn by `weights`, sorted, and how many each stands for.

    Sums over the sample, weighted by the second result, are unbiased. No weight of zero is drawn.
    """
    if weights.shape[0] <= size:
        everything = where_true(weights > 0)
        return everything, np.ones(len(everything))
    priority = priorities(weights, rng)
    top = largest(priority, size + 1)
    counts = multiplicities(on_host(take(priority, top)), on_host(take(weights, top)), size)
    order = np.argsort(top[:size])
    return top[order], counts[order]


def sample_rows(
    residual: Residual, pool: Indices, size: int, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Rows that stand for all of R[:, pool], and their weights. The pool's own come first."""
    rows, weights = sample(residual.xp.clip(residual.diagonal, min=0.0), size, rng)
    others = ~np.isin(rows, pool)
    return np.append(pool, rows[others]), np.append(np.ones(len(pool)), weights[others])


def sampled_rule(residual: Residual, rng: np.random.Generator) -> Rule:
    """The rule that suits the cost of the operator's entries."""
    costly = getattr(residual.operator, "costly", False) and is_numpy(residual.start)
    return (Thrifty if costly else Sampled)(residual, rng)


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
        size = int(min(max(wanted, 256 if residual.n >= 2000 else 192), 1024))
        device = on_accelerator(residual.start)
        row_count = 16 * size if device else int(np.clip(residual.n // 8, 576, 3 * size))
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


class Thrifty:
    """For a real NumPy matrix whose entries cost far more than the arithmetic on them.

    One pool serves as candidates and as rows, and is topped up by the residual diagonal. A pick's
    entries in it are part of its column, so the only others ever read are those of the last pool.
    """

    def __init__(self, residual: Residual, rng: np.random.Generator) -> None:
        self.residual, self.rng, self.size = residual, rng, 0
        self.indices: Indices = np.empty(0, np.intp)
        self.core = np.empty((0, 0))
        """R[indices, indices]."""

    def _top_up(self) -> None:
        residual, old = self.residual, self.indices
        weights = residual.live_diagonal()
        live = weights[old] > 0
        old, core = old[live], self.core[live][:, live]
        new, _ = sample(put(weights, old, 0.0), self.size - len(old), self.rng)
        self.indices, self.core = np.append(old, new), np.pad(core, (0, len(new)))
        if len(new):
            self.core[len(old) :, len(old) :] = residual.block(new, new)
        if len(new) and len(old):
            self.core[len(old) :, : len(old)] = across = residual.block(new, old)
            self.core[: len(old), len(old) :] = across.T

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        # The pool wastes size²/2 entries: a twentieth of the picks' own, and what symmetry saves.
        # With no limit on the picks, it grows with them.
        done = len(residual.picks)
        k = count if done + count < residual.n else done
        self.size = max(self.size, int(np.clip(math.sqrt(k * (residual.n / 10 + k)), 16, 400)))
        self._top_up()
        if not len(self.indices):
            return None
        indices, core, trace = self.indices, self.core.copy(), residual.trace()
        pool = Pool(residual, indices, min(count, self.size // 12), core=self.core)
        while not pool.full:
            # A candidate's own row stands only for itself.
            own, each = pool.diagonal**2, trace / (pool.diagonal.clip(min=0).sum() or 1.0)
            norms = own + max(each, 1) * (squared_norms(core, 1) - own).clip(min=0)
            j = pool.guard.best(norms, pool.diagonal, pool.start, pool.floor)
            if not pool.is_live(j):
                break
            f = pool.eliminate(j)
            trace -= each * (f @ f)
            core -= np.outer(f, f)
        picks, pivots = pool.proposal(), np.array(pool.pivots, np.intp)
        columns = np.zeros((residual.n, len(pivots)), residual.factor.dtype)
        columns[indices] = self.core[:, pivots]
        rest = np.delete(np.arange(residual.n), [*indices, *residual.picks])
        if len(rest) and len(pivots):
            columns[rest] = residual.block(rest, picks.indices)
        self.core = core
        return Proposal(picks.indices, picks.transform, columns @ like(picks.transform, columns))
