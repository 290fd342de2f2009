"""The weighted mean and scatter of Nyström features, in one pass and O(k²) memory."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    device,
    empty,
    is_numpy,
    like,
    namespace,
    on_accelerator,
    on_host,
    take,
)
from colsel._base.errors import InputError
from colsel._base.threads import thread_map, tiles
from colsel.operators.features import FeatureMap, over_tiles, panels
from colsel.operators.shards import RowShards, Shard


@dataclass(frozen=True, eq=False)
class Moments:
    """For rows z = (φ(x), y) of r features and t targets, with weights w."""

    weight: float
    mean: NDArray[np.float64]
    scatter: NDArray[np.float64]
    """The first r rows of Σ w (z − mean)ᵀ(z − mean)."""

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        scatter = np.outer(self.weight * share * gap[: len(self.scatter)], gap)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(weight, self.mean + share * gap, scatter)

    def about_zero(self) -> "Moments":
        """The moments of a model with no intercept, whose mean is held at zero."""
        scatter = np.outer(self.weight * self.mean[: len(self.scatter)], self.mean)
        scatter += self.scatter
        return Moments(self.weight, np.zeros_like(self.mean), scatter)


def _shard_moments(features: FeatureMap, shard: Shard) -> Moments:
    X, xp, rank = shard.X, namespace(shard.X), features.rank
    width = rank + (0 if shard.y is None else shard.y.shape[1])
    evaluate, blank = features.evaluator(X), features.centres.blank(X)
    weights = like(np.ones(X.shape[0]), blank) if shard.weights is None else shard.weights

    def joined(rows: slice) -> Array:
        block = evaluate(take(X, rows))
        return block if shard.y is None else xp.concat([block, shard.y[rows, :]], axis=1)

    # Sums about a point amid the data lose no digits when the mean is taken out.
    some = joined(slice(0, X.shape[0], -(-X.shape[0] // 32)))
    origin = xp.sum(some, axis=0) / some.shape[0]
    upper = xp.zeros((rank, width), dtype=xp.float64, device=device(X))
    height = max((2**26 if on_accelerator(X) else 2**22) // max(width, 1), 2048)
    buffer = empty((min(height, X.shape[0]), width), blank)

    def add(part: slice) -> Array:
        block = buffer[: part.stop - part.start, :]

        def fill(tile: slice) -> Array:
            rows = slice(part.start + tile.start, part.start + tile.stop)
            centred = joined(rows) - origin
            scaled = centred if shard.weights is None else centred * xp.sqrt(weights[rows])[:, None]
            block[tile, :] = scaled
            return weights[rows] @ centred

        def multiply(panel: slice) -> None:
            top = min(panel.stop, rank)
            upper[:top, panel] += block[:, :top].T @ block[:, panel]

        sums = xp.stack(over_tiles(fill, take(X, part), rank))
        list((thread_map if is_numpy(X) else map)(multiply, panels(width, X)))
        return xp.sum(sums, axis=0, dtype=xp.float64)

    total = on_host(sum(add(part) for part in tiles(X.shape[0], height)))
    weight, scatter = float(xp.sum(weights, dtype=xp.float64)), on_host(upper)
    for panel in tiles(rank, 128):
        scatter[panel, : panel.start] = scatter[: panel.start, panel].T
        corner = np.triu(scatter[panel, panel])
        scatter[panel, panel] = corner + np.triu(corner, 1).T
    drift = total / (weight or 1.0)
    for panel in tiles(rank, 128):
        scatter[panel] -= np.outer(total[panel], drift)
    return Moments(weight, on_host(origin) + drift, scatter)


def feature_moments(shards: RowShards, features: FeatureMap) -> Moments:
    """The moments of the features and targets of all the rows."""
    moments = shards.reduce(functools.partial(_shard_moments, features), Moments.merge)
    if not moments.weight:
        raise InputError("sample_weight is zero for every row: there is nothing to fit")
    return moments
