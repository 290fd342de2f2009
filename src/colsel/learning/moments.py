"""The weighted mean and scatter of Nyström features, in one pass and O(k²) memory."""

import functools
from collections.abc import Callable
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
    widened,
)
from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel._base.threads import core_count, thread_map, tiles
from colsel.operators.features import FeatureMap, over_tiles, times_upper
from colsel.shards.rows import RowShards, Shard


@dataclass(frozen=True, eq=False)
class Moments(Portable):
    """For rows z = (φ(x), y) of r features and t targets, with weights w."""

    weight: float
    mean: NDArray[np.float64]
    scatter: NDArray[np.float64]
    """The first r rows of Σ w (z − mean)ᵀ(z − mean)."""

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        gap = other.mean - self.mean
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


def _deflated(features: FeatureMap, X: Array) -> Callable[[Array], Array]:
    """A function from rows to their features, short of the factor that `_finished` applies."""
    if features.deflation is None:
        return features.evaluator(X)
    kernel_values = features.centres.evaluator(X)
    count = len(features.deflation)
    deflation = like(features.deflation, features.centres.blank(X))

    def evaluate(rows: Array) -> Array:
        block = kernel_values(rows)
        result = block[:, :count] @ deflation
        result[:, count:] += block[:, count:]
        return result

    return evaluate if count else kernel_values


def _finished(moments: Moments, features: FeatureMap) -> Moments:
    """The moments of the features, from those of the deflated kernel values, in place."""
    if features.deflation is not None:
        rest = slice(len(features.deflation), features.rank)
        transform = features.transform[rest, rest]
        moments.mean[rest] = moments.mean[rest] @ transform

        def apply(strip: Array) -> None:
            times_upper(strip, transform)

        for side in (moments.scatter[:, rest], moments.scatter[rest].T):
            thread_map(apply, (side[part] for part in tiles(len(side), 256)))
    return moments


def _shard_moments(features: FeatureMap, shard: Shard) -> Moments:
    X = shard.X
    xp = namespace(shard.X)
    rank = features.rank
    evaluate = _deflated(features, X)
    blank = features.centres.blank(X)
    y = empty((X.shape[0], 0), blank) if shard.y is None else shard.y
    weights = like(np.ones(X.shape[0]), blank) if shard.weights is None else shard.weights
    # Sums about a point amid the data lose no digits when the mean is taken out. Only the leading
    # features can have a mean that dwarfs their spread.
    lead = slice(0, min(rank, 32))
    some = slice(0, X.shape[0], -(-X.shape[0] // 32))
    origin, level = (xp.mean(z, axis=0) for z in (evaluate(take(X, some))[:, lead], y[some, :]))

    def products(part: slice) -> tuple[Array, Array, Array]:
        points = take(X, part)
        roots = xp.sqrt(weights[part])[:, None]
        block = empty((points.shape[0], rank), blank)
        targets = (y[part, :] - level) * roots

        def fill(rows: slice) -> None:
            tile = evaluate(take(points, rows))
            tile[:, lead] -= origin
            block[rows, :] = tile if shard.weights is None else tile * roots[rows, :]

        over_tiles(fill, points, features.centres)
        return block.T @ block, xp.concat([roots, targets], axis=1).T @ block, roots.T @ targets

    shapes = (rank, rank), (1 + y.shape[1], rank), (1, y.shape[1])
    totals = [xp.zeros(shape, dtype=widened(blank).dtype, device=device(X)) for shape in shapes]
    # Each thread holds a product of k² entries, so for a large k the threads are left to BLAS.
    threads = is_numpy(X) and features.centres.threadsafe
    crew = core_count() if threads and core_count() * rank**2 <= 2**27 else 1
    most = 2**26 // max(rank, 1) if on_accelerator(X) else min(max(2 * rank, 2048), 4096)
    count = crew * -(-X.shape[0] // (crew * most))
    parts = tiles(X.shape[0], max(-(-X.shape[0] // count), most // 4))
    for wave in tiles(len(parts), crew * max(2**22 // (rank**2 + 1), 1) if crew > 1 else 1):
        for found in thread_map(products, parts[wave]):
            for total, term in zip(totals, found, strict=True):
                total += term

    # Move the sums from the origin to the mean: Σ zzᵀ − (Σ z)(Σ z)ᵀ / Σ w.
    gram, across, target_sums = (on_host(total) for total in totals)
    weight = float(xp.sum(widened(weights)))
    sums = across[0]
    drift = np.append(sums, target_sums) / (weight or 1.0)
    scatter = np.hstack([gram, across[1:].T])
    for rows in tiles(rank, 64):
        scatter[rows] -= np.outer(sums[rows], drift)
    drift[lead] += on_host(origin)
    drift[rank:] += on_host(level)
    return Moments(weight, drift, scatter)


def feature_moments(shards: RowShards, features: FeatureMap) -> Moments:
    """The moments of the features and targets of all the rows."""
    moments = shards.reduce(functools.partial(_shard_moments, features), Moments.merge)
    if not moments.weight:
        raise InputError("sample_weight is zero for every row: there is nothing to fit")
    return _finished(moments, features)
