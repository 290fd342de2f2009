"""Tall data as consecutive shards of rows, so that one pass serves memory and a cluster alike."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    device,
    host_dtype,
    is_numpy,
    is_sparse,
    like,
    namespace,
    on_accelerator,
    take,
    to_host,
)
from colsel._base.checks import as_floats, as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.threads import tiles

T = TypeVar("T")
_ROWS = 2**18
"""The rows of a shard in memory, which bound the vectors that a pass holds."""


@dataclass(frozen=True)
class Shard:
    """Rows `start` onward of the data: finite floats of one precision, on one device."""

    start: int
    X: Array
    y: Array | None = None
    """The targets, one to a column."""
    weights: Array | None = None

    def rows(self, part: slice) -> "Shard":
        """The shard of some consecutive rows of this one."""
        y, weights = (None if x is None else take(x, part) for x in (self.y, self.weights))
        return Shard(self.start + part.start, take(self.X, part), y, weights)


class RowShards(Protocol):
    """Data that is read only by applying a stateless function to each shard that has rows."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of X."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of a shard's X."""

    def reduce(self, function: Callable[[Shard], T], merge: Callable[[T, T], T]) -> T:
        """Merge the shards' small results, in order. `merge` is associative and changes nothing."""

    def map(self, function: Callable[[Shard], Array], tail: tuple[int, ...], dtype: Any) -> Array:
        """Stack the shards' tall results, of shape (rows, *tail). A cluster does it lazily."""


def checked_shard(X: Any, y: Any = None, weights: Any = None, start: int = 0) -> Shard:
    """A user's rows, targets and weights as a `Shard`. The last two move to the device of `X`."""
    place = f"[{start}:]" if start else ""
    X = as_matrix(X, "X")
    require_finite(X, "X" + place)

    def beside(values: Any, name: str, dimensions: tuple[int, ...]) -> Array:
        values = as_floats(values, name)
        if values.ndim not in dimensions or values.shape[0] != X.shape[0]:
            raise InputError(f"{name} has shape {tuple(values.shape)} for {X.shape[0]} rows of X")
        require_finite(values, name + place)
        if is_numpy(X) or type(values) is not type(X) or device(values) != device(X):
            return like(to_host(values), X)
        return namespace(X).astype(values, X.dtype, copy=False)

    if y is not None:
        y = namespace(X).reshape(beside(y, "y", (1, 2)), (X.shape[0], -1))
    if weights is not None:
        weights = beside(weights, "sample_weight", (1,))
        least = float(namespace(X).min(weights))
        if least < 0:
            raise InputError(f"sample_weight must not be negative, but it holds {least:g}")
    return Shard(start, X, y, weights)


class InMemory:
    """Arrays on one device, cut into shards so that a pass needs no more memory for more rows."""

    def __init__(self, whole: Shard) -> None:
        self.whole = whole
        self.shape = whole.X.shape[0], whole.X.shape[1]
        self.dtype = host_dtype(whole.X)

    def _shards(self) -> Iterator[Shard]:
        size = 16 * _ROWS if on_accelerator(self.whole.X) else _ROWS
        if self.shape[0] <= size:
            return iter([self.whole])
        return (self.whole.rows(part) for part in tiles(self.shape[0], size))

    def reduce(self, function: Callable[[Shard], T], merge: Callable[[T, T], T]) -> T:
        return functools.reduce(merge, map(function, self._shards()))

    def map(self, function: Callable[[Shard], Array], tail: tuple[int, ...], dtype: Any) -> Array:
        return function(self.whole)


def host_rows(X: Array, indices: Indices) -> Array:
    """`X[indices]` on the host. Sparse rows stay sparse."""
    rows = take(X, indices)
    return rows if is_sparse(rows) else to_host(rows)


def stack_rows(upper: Array, lower: Array) -> Array:
    """Two host matrices, both dense or both sparse, one above the other."""
    if not is_sparse(upper):
        return np.concatenate([upper, lower])
    from scipy.sparse import vstack

    return vstack([upper, lower], format="csr")


def _own_rows(indices: Indices, shard: Shard) -> Array:
    local = indices - shard.start
    return host_rows(shard.X, local[(local >= 0) & (local < shard.X.shape[0])])


def rows_at(shards: RowShards, indices: Indices) -> Array:
    """`X[indices]` on the host, in one pass."""
    order = np.argsort(indices)
    found = shards.reduce(functools.partial(_own_rows, indices[order]), stack_rows)
    return found[np.argsort(order)]


def reference_of(shards: RowShards, points: Array) -> Array:
    """An array that says where and how to store small work: X in memory, or else host `points`."""
    return shards.whole.X if isinstance(shards, InMemory) else points
