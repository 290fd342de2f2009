"""Samples of rows with their targets, on which a model is tuned and checked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from colsel._base.arrays import Array, Indices, is_sparse, like, on_host, take, widened
from colsel._base.pickles import Portable
from colsel.shards.rows import RowShards, Shard, host_rows, stack_rows

T = TypeVar("T")


def row_keys(X: Array) -> list[bytes]:
    """A key for each row, which equal rows share."""
    if not is_sparse(X):
        return [row.tobytes() for row in X]
    spans = map(slice, X.indptr[:-1], X.indptr[1:])
    return [X.indices[span].tobytes() + X.data[span].tobytes() for span in spans]


@dataclass(frozen=True, eq=False)
class Sample(Portable):
    """Some rows on the host, with their positions in the data."""

    indices: Indices
    X: Array
    y: Array
    weights: Array

    @staticmethod
    def at(shards: RowShards, indices: Indices) -> "Sample":
        """The rows at sorted `indices`, less those of zero weight. It takes one pass."""
        return shards.reduce(partial(_own_rows, indices), _stacked)

    @staticmethod
    def draw(shards: RowShards, count: int, rng: np.random.Generator) -> "Sample":
        """Up to `count` of the rows that have weight, in a random order."""
        n = shards.shape[0]
        tried = count
        while True:
            drawn = Sample.at(shards, np.sort(rng.choice(n, min(tried, n), replace=False)))
            if tried >= n or 2 * len(drawn) >= count:
                return drawn[rng.permutation(len(drawn))[:count]]
            tried *= 4

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Indices | slice) -> "Sample":
        return Sample(self.indices[rows], self.X[rows], self.y[rows], self.weights[rows])

    @property
    def shard(self) -> Shard:
        """The rows as data of their own."""
        return Shard(0, self.X, self.y, self.weights)

    def merged(self) -> "Sample":
        """The first of the rows that agree in features and targets, with the weight of them all."""
        firsts: dict[bytes, int] = {}
        keys = (point + y.tobytes() for point, y in zip(row_keys(self.X), self.y, strict=True))
        leaders = np.array([firsts.setdefault(key, row) for row, key in enumerate(keys)], np.intp)
        kept = np.unique(leaders)
        return replace(self[kept], weights=np.bincount(leaders, self.weights)[kept])

    def without_copies(self) -> "Sample":
        """The rows with copies merged, which would pass for proof that there is no noise.

        Where features and targets are both discrete, equal rows are separate observations. They
        show by few distinct targets, which also differ at equal features.
        """
        merged = self.merged()
        continuous = 2 * len(np.unique(merged.y, axis=0)) > len(merged)
        disagreements = len(merged) - len(set(row_keys(merged.X)))
        if continuous or not disagreements:
            return merged
        return self


def _own_rows(indices: Indices, shard: Shard) -> Sample:
    local = indices - shard.start
    local = local[(local >= 0) & (local < shard.X.shape[0])]
    weights = np.ones(len(local))
    if shard.weights is not None:
        weights = on_host(take(shard.weights, local))
    local = local[weights > 0]
    y = on_host(take(shard.y, local))
    return Sample(local + shard.start, host_rows(shard.X, local), y, weights[weights > 0])


def _stacked(upper: Sample, lower: Sample) -> Sample:
    return Sample(*map(stack_rows, vars(upper).values(), vars(lower).values()))


@dataclass(frozen=True, eq=False)
class Standardized:
    """Shards in double precision whose targets are in standard units, as each pass reads them.

    The rows at `held_out` have no weight.
    """

    shards: RowShards
    mean: float
    unit: float
    held_out: Indices
    dtype: np.dtype[Any] = np.dtype(float)  # noqa: RUF009

    @property
    def shape(self) -> tuple[int, int]:
        return self.shards.shape

    def _before(self, function: Callable[[Shard], T]) -> Callable[[Shard], T]:
        return partial(_standardized, function, self.mean, self.unit, self.held_out)

    def reduce(self, function: Callable[[Shard], T], merge: Callable[[T, T], T]) -> T:
        return self.shards.reduce(self._before(function), merge)

    def map(self, function: Callable[[Shard], Array], tail: tuple[int, ...], dtype: Any) -> Array:
        return self.shards.map(self._before(function), tail, dtype)


def _standardized(
    function: Callable[[Shard], T], mean: float, unit: float, held_out: Indices, shard: Shard
) -> T:
    X = widened(shard.X)
    rows = shard.start + np.arange(X.shape[0])
    weights = like(np.isin(rows, held_out, invert=True).astype(float), X)
    return function(Shard(shard.start, X, (widened(shard.y) - mean) / unit, weights))
