"""Checks of shapes and multi-indices."""

import math
import numbers
from typing import Any

import numpy as np

from colsel._base.arrays import Indices, to_host
from colsel._base.errors import InputError
from colsel._base.memory import require_memory


def as_count(value: Any, name: str) -> int:
    """`value` as a positive integer."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def as_shape(shape: Any) -> tuple[int, ...]:
    """`shape` as a tuple of one or more positive integers."""
    sizes = tuple(shape) if np.iterable(shape) else ()
    if not sizes:
        raise InputError(f"shape must list the size of each mode, not {shape!r}")
    return tuple(as_count(size, f"shape[{mode}]") for mode, size in enumerate(sizes))


def as_entries(values: Any, shape: tuple[int, ...], name: str) -> Indices:
    """Multi-indices into `shape` as a (count, order) array. One alone counts as a batch of one."""
    try:
        entries = np.atleast_2d(to_host(values))
    except ValueError as error:
        raise InputError(f"{name} must have {len(shape)} indices in each row") from error
    if not entries.size:
        return np.empty((0, len(shape)), np.intp)
    if entries.ndim != 2 or entries.shape[1] != len(shape):
        raise InputError(f"{name} must have the shape (count, {len(shape)}), not {entries.shape}")
    if entries.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integer positions, not {entries.dtype} values")
    outside = (entries < 0) | (entries >= np.array(shape))
    if outside.any():
        row = entries[outside.any(axis=1).argmax()]
        raise InputError(f"{name} has the entry {tuple(row.tolist())}, outside the shape {shape}")
    return entries.astype(np.intp, copy=False)


def require_dense(shape: tuple[int, ...], itemsize: int, way_out: str, beside: Any = None) -> None:
    """Refuse a dense array of `shape` that cannot fit, `itemsize` being all its copies together."""
    size = min(math.prod(shape) * itemsize, 10**300)
    require_memory(size, f"a dense tensor of shape {shape}", way_out, beside)
