"""From a user's arrays to shards."""

from typing import Any

from colsel._base.arrays import is_dask
from colsel.shards.rows import InMemory, RowShards, checked_shard


def row_shards(X: Any, y: Any = None, weights: Any = None) -> RowShards:
    """The shards of a user's arrays, wherever they live."""
    if is_dask(X):
        from colsel.shards.cluster import DaskShards

        return DaskShards(X, y, weights)
    return InMemory(checked_shard(X, y, weights))
