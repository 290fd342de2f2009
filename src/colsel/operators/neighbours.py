"""Tell whether a kernel is all but the identity matrix, without forming it."""

import operator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import namespace, on_host, take
from colsel.operators.features import Centres, KernelOf, over_tiles
from colsel.shards.rows import RowShards, Shard, rows_at

_FEWEST_ROWS = 20
"""Fewer rows than this can lie far apart under a kernel of the right width."""
_PROBES = 32
"""The rows whose neighbours are counted."""
_SAMPLE = 256
"""The rows among which they are sought first. A kernel of ordinary width needs no more."""
_ISOLATED = 0.05
"""A row is isolated if its kernel values with all the other rows sum to less than this."""


def most_are_isolated(shards: RowShards, kernel_of: KernelOf) -> bool:
    """Whether most rows have next to no weight off the diagonal, for a kernel with ones on it.

    A narrow kernel on points that lie densely passes, since each has neighbours among all the rows.
    """
    n = shards.shape[0]
    if n < _FEWEST_ROWS:
        return False
    # A fixed seed leaves the estimator's own random stream alone.
    indices = np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False)
    sample = rows_at(shards, indices)
    probes = Centres(kernel_of, sample[:_PROBES], None)
    sums = _kernel_sums(probes, Shard(0, sample))
    if np.median(sums) < 1 + _ISOLATED and n > _SAMPLE:
        sums = shards.reduce(partial(_kernel_sums, probes), operator.add)
    return bool(np.median(sums) < 1 + _ISOLATED)


def _kernel_sums(probes: Centres, shard: Shard) -> NDArray[np.float64]:
    """Each probe's kernel values with the rows, summed."""
    evaluate = probes.evaluator(shard.X)

    def tile_sums(rows: slice) -> NDArray[np.float64]:
        block = evaluate(take(shard.X, rows))
        return on_host(namespace(block).sum(block, axis=0))

    return np.sum(over_tiles(tile_sums, shard.X, probes), axis=0)
