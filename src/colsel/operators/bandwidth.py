"""`gamma="scale"`: a kernel as wide as its points are spread.

gamma is 1 over the points' mean distance from their mean, in the distance that the kernel uses. For
squared Euclidean distances that is the sum of the features' variances. Two typical points then
have a kernel value of about e⁻², whatever their units.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    is_sparse,
    like,
    map_tiles,
    namespace,
    on_host,
    squares,
    widened,
)
from colsel._base.errors import InputError
from colsel.shards.rows import InMemory, RowShards, Shard

Distance: TypeAlias = Callable[[Array, Array], Array]
"""Each feature's term in the distance of points from a centre."""

_ROUNDING = 1e-13
"""Points that differ from their mean by this share of it are one point, and a rounded sum."""


def _squared(x: Array, centre: Array) -> Array:
    return squares(x - centre)


def _absolute(x: Array, centre: Array) -> Array:
    return abs(x - centre)


def _chi_squared(x: Array, centre: Array) -> Array:
    sums = abs(x) + abs(centre)
    return squares(x - centre) / namespace(sums).where(sums > 0, sums, 1.0)


_DISTANCES: dict[str, Distance] = {"laplacian": _absolute, "chi2": _chi_squared}


def scale_gamma(shards: RowShards, kernel: str) -> float:
    """The gamma that "scale" stands for, from all the rows and their weights, in two passes."""
    distance = _DISTANCES.get(kernel, _squared)
    _, _, mean, spreads = column_moments(shards, distance)

    # Coinciding points have no scale. Squares that leave the range of floats must not pass as such.
    with np.errstate(over="ignore", under="ignore", divide="ignore", invalid="ignore"):
        spread = spreads.sum()
        rounding = distance(mean * (1 + _ROUNDING), mean).sum()
        gamma = 1 / spread
    if np.isfinite(spread) and spread <= rounding and (rounding > 0 or not mean.any()):
        return 1.0
    if not 0 < gamma < np.inf:
        raise InputError("the points' squared distances overflow or underflow: rescale them")
    return float(gamma)


def column_moments(
    shards: RowShards, distance: Distance = _squared
) -> tuple[Indices, float, NDArray[Any], NDArray[np.float64]]:
    """The columns in use, the rows' total weight, and each column's mean and variance.

    With another `distance`, its mean takes the place of the variance.
    """
    columns, shards = _without_empty_columns(shards)
    sums = shards.reduce(_weighted_sums, operator.add)
    weight = float(sums[-1].real)
    mean = sums[:-1] / (weight or 1.0)
    spreads = shards.reduce(partial(_summed_distances, distance, mean), operator.add)
    return columns, weight, mean, spreads / (weight or 1.0)


def _without_empty_columns(shards: RowShards) -> tuple[Indices, RowShards]:
    """Hashed features can be so many that their dense mean would not fit in memory."""
    X = shards.whole.X if isinstance(shards, InMemory) else None
    if X is None or not is_sparse(X) or X.shape[1] <= X.nnz:
        return np.arange(shards.shape[1]), shards
    assert isinstance(shards, InMemory)
    used, columns = np.unique(X.indices, return_inverse=True)
    narrow = type(X)((X.data, columns, X.indptr), shape=(X.shape[0], max(len(used), 1)))
    return used, InMemory(replace(shards.whole, X=narrow))


def _weights(shard: Shard) -> NDArray[np.float64]:
    if shard.weights is None:
        return np.ones(shard.X.shape[0])
    return on_host(shard.weights)


def _dense_sum(terms: Callable[[Array], Array], shard: Shard) -> NDArray[Any]:
    """Σ w·terms(x) over the rows, for each feature."""
    X = shard.X
    weights = _weights(shard)

    def tile_sum(rows: slice) -> NDArray[Any]:
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            values = terms(widened(X[rows, :]))
            row_weights = namespace(X).astype(like(weights[rows], values), values.dtype, copy=False)
            return on_host(row_weights @ values)

    return np.sum(map_tiles(tile_sum, X.shape[0], X.shape[1], X), axis=0)


def _weighted_sums(shard: Shard) -> NDArray[Any]:
    """Σ w·x, followed by Σ w."""
    weights = _weights(shard)
    if is_sparse(shard.X):
        return np.append(weights @ shard.X, weights.sum())
    return np.append(_dense_sum(lambda x: x, shard), weights.sum())


def _summed_distances(distance: Distance, mean: NDArray[Any], shard: Shard) -> NDArray[Any]:
    """Σ w·distance(x, mean), for each feature."""
    X = shard.X
    if not is_sparse(X):
        centre = like(mean, widened(X[:1, :]))
        return _dense_sum(lambda x: distance(x, centre), shard)

    # The stored entries count one by one, and each column's zeros all at once.
    weights = _weights(shard)
    entry_weights = np.repeat(weights, np.diff(X.indptr))
    zero_weights = weights.sum() - np.bincount(X.indices, entry_weights, X.shape[1])
    full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    zero_weights[full] = 0
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        stored = entry_weights * distance(X.data, mean[X.indices])
        zeros = zero_weights * distance(np.zeros_like(mean), mean)
        return np.bincount(X.indices, stored, X.shape[1]) + zeros
