"""Go on from an earlier result, once it is seen to be of the same matrix."""

import math
import zlib
from typing import Any, NoReturn

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    epsilon,
    is_dask,
    is_sparse,
    namespace,
    on_host,
    take,
    to_host,
)
from colsel._base.errors import InputError
from colsel._base.threads import tiles
from colsel.decompositions.cx_result import CX
from colsel.decompositions.nystrom_result import Nystrom
from colsel.decompositions.tables import Table
from colsel.operators.kernel import Kernel
from colsel.operators.protocols import PSDOperator
from colsel.selection.residual import pivot_triangle

_CHECKED_ROWS = 64
"""With the same points, this many rows show whether the kernel is the same."""


def checksum_of(K: Any) -> int | None:
    """A checksum of a kernel's points, if they are a NumPy array."""
    if isinstance(K, Kernel) and isinstance(K.X, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(K.X).data)
    return None


def _refuse(what: str) -> NoReturn:
    raise InputError(
        f"include is a result for {what}: pass include=earlier.indices to start from its picks"
    )


def require_same_matrix(
    earlier: Nystrom, operator: PSDOperator, scale: float, noise: Array, checksum: int | None
) -> Array:
    """The factor of `earlier` for `scale`·K, if the picked columns of K are those it came from."""
    picks = earlier.indices
    F = earlier.factor
    if is_dask(F) or tuple(F.shape) != (operator.n, len(picks)):
        _refuse("a matrix of another size or kind")
    if namespace(F) is not namespace(operator.reference) or F.dtype != operator.reference.dtype:
        _refuse("a matrix of another precision or library")
    now = 0.0 if noise is None else on_host(take(noise, picks))
    if not np.allclose(now, earlier.noise, rtol=1e-6, atol=0):
        _refuse("other noise")
    if scale != 1:
        F = F * math.sqrt(scale)
    if not len(picks):
        return F

    # K[:, J] = FLᴴ, which one random combination of the columns tests.
    rng = np.random.default_rng(0)
    mix = rng.standard_normal(len(picks))
    triangle = pivot_triangle(on_host(take(F, picks)), now * scale)
    rows: Any = slice(None)
    if checksum is not None and checksum == earlier.checksum:
        rows = rng.integers(operator.n, size=_CHECKED_ROWS)
    found = on_host(_combined_columns(operator, rows, picks, mix))
    expected = on_host(take(F, rows) @ beside(adjoint(triangle) @ mix, F))
    size = abs(triangle).max() ** 2 * math.sqrt(len(picks))
    if not abs(found - expected).max() <= epsilon(F) ** 0.5 * max(size, abs(expected).max()):
        _refuse("another matrix")
    return F


def _combined_columns(operator: Any, rows: Any, picks: Indices, mix: np.ndarray) -> Array:
    """`K[rows][:, picks] @ mix`."""
    if not operator.traits.entrywise:
        vector = np.zeros((operator.n, 1))
        vector[picks, 0] = mix
        return take(operator.matmat(beside(vector, operator.reference))[:, 0], rows)
    parts = tiles(len(picks), max(2**20 // operator.n, 16) if isinstance(rows, slice) else 2**14)
    reference = operator.reference
    return sum(operator.block(rows, picks[p]) @ beside(mix[p], reference) for p in parts)


def require_same_skeleton(earlier: CX, table: Table, axis: int) -> Indices:
    """The picks of `earlier`, if they have the same entries in `table`."""
    picks = earlier.indices
    if earlier.axis != axis:
        _refuse("the other axis")
    if picks.max(initial=-1) >= table.matrix.shape[axis]:
        _refuse("a matrix of another size")
    now = table.columns(picks) if axis else table.rows(picks)
    if now.shape != earlier.skeleton.shape:
        _refuse("a matrix of another size")
    if not len(picks):
        return picks
    mix = np.random.default_rng(0).standard_normal(len(picks))
    found, expected = (_mixed(part if axis else part.T, mix) for part in (now, earlier.skeleton))
    if not abs(found - expected).max() <= epsilon(now) ** 0.5 * abs(expected).max():
        _refuse("another matrix")
    return picks


def _mixed(columns: Array, mix: np.ndarray) -> np.ndarray:
    if is_sparse(columns) or is_dask(columns):
        return to_host(columns @ mix)
    return to_host(columns @ beside(mix, columns))
