"""Row-partitioned Dask arrays as shards. Every task is stateless, so it may safely run twice."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from colsel._base.arrays import Array, is_dask
from colsel._base.checks import as_floats, require_numeric_columns
from colsel._base.errors import InputError, import_extra
from colsel.shards.rows import Shard, checked_shard

T = TypeVar("T")
_FAN_IN = 8
"""The results that one task merges, so that no worker holds many."""


def row_partitioned(x: Any, name: str) -> Array:
    """A Dask array or table as an array of floats in whole rows, with known chunk sizes."""
    if hasattr(x, "to_dask_array"):
        require_numeric_columns(x, name)
        types = x.dtypes if x.ndim == 2 else [x.dtype]
        common = np.result_type(np.float32, *(getattr(t, "numpy_dtype", t) for t in types))
        x = x.astype(common).to_dask_array(lengths=True)
    if any(math.isnan(size) for size in x.shape):
        x = x.view(x.dtype).compute_chunk_sizes()  # on a copy, since it works in place
    if 0 in x.shape:
        raise InputError(f"{name} is empty: its shape is {x.shape}")
    x = x.astype(as_floats(np.empty(0, x.dtype), name).dtype)
    return x.rechunk(dict.fromkeys(range(1, x.ndim), -1)) if x.ndim > 1 else x


def _apply(function: Callable[[Shard], T], start: int, X: Array, y: Array, weights: Array) -> T:
    return function(checked_shard(X, y, weights, start))


def _merge(merge: Callable[[T, T], T], *results: T) -> T:
    return functools.reduce(merge, results)


class DaskShards:
    """Each non-empty row chunk of `X` is a shard. A pass is one task a shard, and a merge tree."""

    def __init__(self, X: Any, y: Any = None, weights: Any = None) -> None:
        self._dask = import_extra("dask", "dask")
        self._arrays = import_extra("dask.array", "dask")
        self.X = X = row_partitioned(X, "X")
        if X.ndim != 2:
            raise InputError(f"X must be a matrix, but its shape is {X.shape}")
        self.shape = X.shape
        self.dtype = X.dtype
        sizes = X.chunks[0]
        starts = np.cumsum((0, *sizes)).tolist()
        blocks = zip(
            self._blocks(X, "X"),
            self._blocks(y, "y"),
            self._blocks(weights, "sample_weight"),
            strict=True,
        )
        self._shards = [(sizes[i], starts[i], block) for i, block in enumerate(blocks) if sizes[i]]

    def _blocks(self, x: Any, name: str) -> list[Any]:
        """`x` cut at the same rows as X."""
        sizes = self.X.chunks[0]
        if x is None:
            return [None] * len(sizes)
        x = row_partitioned(x, name) if is_dask(x) else as_floats(x, name)
        if x.shape[:1] != self.shape[:1]:
            raise InputError(f"{name} has shape {x.shape} for {self.shape[0]} rows of X")
        chunks = (sizes, *x.shape[1:])
        x = x.rechunk(chunks) if is_dask(x) else self._arrays.from_array(x, chunks)
        return list(x.to_delayed().ravel())

    def _tasks(self, function: Callable[[Shard], Any]) -> list[Any]:
        # As a node of its own, the function and its arrays reach each worker once.
        shared = self._dask.delayed(_Held(function), traverse=False)
        apply = self._dask.delayed(_apply)
        return [apply(shared, start, *blocks) for _, start, blocks in self._shards]

    def reduce(self, function: Callable[[Shard], T], merge: Callable[[T, T], T]) -> T:
        tasks = self._tasks(function)
        join = self._dask.delayed(_merge)
        while len(tasks) > 1:
            tasks = [join(merge, *tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return tasks[0].compute()

    def map(self, function: Callable[[Shard], Array], tail: tuple[int, ...], dtype: Any) -> Array:
        parts = zip(self._tasks(function), self._shards, strict=True)
        return self._arrays.concatenate(
            [self._arrays.from_delayed(task, (size, *tail), dtype) for task, (size, _, _) in parts]
        )


class _Held:
    """A function that Dask passes on as it is, without looking inside its arguments."""

    def __init__(self, function: Callable[[Shard], Any]) -> None:
        self.function = function

    def __call__(self, shard: Shard) -> Any:
        return self.function(shard)
