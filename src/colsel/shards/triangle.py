"""Reduce tall data to its triangular factor, which has the same column geometry."""

import numpy as np

from colsel._base.arrays import Array
from colsel._base.checks import safe_scale
from colsel._base.memory import require_memory
from colsel.linalg.qr import thin_qr
from colsel.shards.rows import RowShards, Shard


def _triangle(rows: Array) -> Array:
    scale = safe_scale(float(max(abs(rows.real).max(), abs(rows.imag).max())), rows.dtype)
    return thin_qr(rows if scale == 1 else rows * scale)[1] / scale


def _of_shard(shard: Shard) -> Array:
    return _triangle(shard.X)


def _merge(upper: Array, lower: Array) -> Array:
    return _triangle(np.concatenate([upper, lower]))


def triangular_factor(shards: RowShards) -> Array:
    """R of X = QR, in one pass. It is as accurate as Householder QR: no Gram limit applies."""
    rows, columns = shards.shape
    require_memory(
        6 * 8.0 * min(rows, columns) * columns,
        f"the triangular factor of {columns:,} columns",
        "a Dask array must be tall; transpose it if it is wide",
    )
    return shards.reduce(_of_shard, _merge).astype(shards.dtype)
