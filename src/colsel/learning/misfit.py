"""Steer the selection of landmarks to the rows whose targets the earlier ones fit badly."""

import operator
from functools import partial

import numpy as np

from colsel._base.arrays import Array, like, namespace, on_host, squared_norms
from colsel._base.threads import serial_blas
from colsel._base.types import Floats
from colsel.learning.moments import feature_moments
from colsel.operators.features import FeatureMap
from colsel.selection.survey import Need
from colsel.shards.rows import RowShards, Shard

_LEAST = 0.1
"""What a row that is fitted perfectly still counts, beside one of average misfit."""


def _spread(means: Floats, shard: Shard) -> float:
    assert shard.y is not None
    squares = squared_norms(on_host(shard.y) - means, 1)
    return float(squares.sum() if shard.weights is None else on_host(shard.weights) @ squares)


def _need(weights: Array, offset: Floats, unit: float, features: Array, y: Array) -> Array:
    gaps = (features @ like(weights, y) + like(offset, y) - y) / unit
    return namespace(y).sum(gaps * gaps, axis=1) + _LEAST


def misfit(shards: RowShards, intercept: bool, features: FeatureMap) -> Need | None:
    """Each row's squared error, over the mean one, in a least-squares fit on `features`.

    The fit has next to no penalty, so that the same landmarks serve every alpha. There is nothing
    to steer by if the targets are fitted to within the rounding errors of these sums.
    """
    moments = feature_moments(shards, features)
    rank = features.rank
    moments = moments if intercept else moments.about_zero()
    (matrix, right) = np.hsplit(moments.scatter, [rank])
    means = moments.mean[rank:]

    # The penalty is the size of the matrix's rounding errors.
    eps = float(np.finfo(shards.dtype).eps)
    shift = 8 * eps * (matrix.trace() + moments.weight * (moments.mean[:rank] ** 2).sum())
    with np.errstate(over="ignore", invalid="ignore"), serial_blas():
        weights = np.linalg.solve(matrix + (shift or 1.0) * np.eye(rank), right)
        total = shards.reduce(partial(_spread, means), operator.add)
        left = total - float(np.vdot(weights, right))
    if not 100 * eps * total < left < np.inf:
        return None
    offset = means - moments.mean[:rank] @ weights
    return partial(_need, weights, offset, (left / moments.weight) ** 0.5)
