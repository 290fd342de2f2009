"""How far the predictions of ridge regression on landmarks lie from those of the exact fit.

Let E be the part of the kernel matrix that the landmarks miss, and r the weighted residuals of the
fit f. The exact fit differs from f by (K + alpha)⁻¹Er, so by no more than ‖Er‖ / alpha. The normal
equations give Er = Kr − alpha·(f − intercept), whose entries cost one kernel row each.
"""

import operator
from functools import partial

import numpy as np

from colsel._base.arrays import Array, like, namespace, on_host, squared_norms
from colsel._base.types import Floats
from colsel.decompositions.nystrom import nystrom
from colsel.learning.iterative_ridge import forecast_level
from colsel.operators.features import Centres, Expansion, FeatureMap, KernelOf, over_tiles
from colsel.shards.rows import RowShards, Shard, rows_at

_PROBES = 256
"""The rows at which Er is computed."""
_PILOT_ROWS = 768
_PILOT_PICKS = 96


def forecast_gap(shards: RowShards, kernel_of: KernelOf, count: int, alpha: float) -> float:
    """A guess at ‖E‖ / alpha for `count` landmarks, from a few picks on a few rows."""
    n = shards.shape[0]
    rng = np.random.default_rng(0)
    kernel = kernel_of(rows_at(shards, rng.choice(n, min(n, _PILOT_ROWS), replace=False)))
    found = nystrom(kernel, _PILOT_PICKS, rng=rng, progress=False)
    weight = shards.reduce(partial(_target_sums, 0.0, 1), operator.add)[0]
    return forecast_level(found, weight * float(kernel.diagonal().mean()), count) / alpha


def draw_probes(shards: RowShards, rng: np.random.Generator) -> Array:
    """Some rows, drawn uniformly, on the host."""
    n = shards.shape[0]
    return rows_at(shards, rng.choice(n, min(n, _PROBES), replace=False))


def values_at(fitted: Expansion, probes: Array, X: Array) -> Floats:
    """The fit at `probes`, evaluated beside `X`."""
    rows = Centres(fitted.centres.kernel_of, probes, None).kernel(X).X
    return on_host(fitted.evaluator(X)(rows))


def target_moments(shards: RowShards) -> tuple[Floats, Floats]:
    """Each target's weighted mean and standard deviation."""
    sums = shards.reduce(partial(_target_sums, 0.0, 1), operator.add)
    means = sums[1:] / sums[0]
    squares = shards.reduce(partial(_target_sums, means, 2), operator.add)
    return means, np.sqrt(squares[1:] / sums[0])


def target_spreads(shards: RowShards) -> Floats:
    """Each target's weighted standard deviation; or its size, if it is constant."""
    means, spreads = target_moments(shards)
    constant = spreads <= 100 * np.finfo(shards.dtype).eps * abs(means)
    spreads[constant] = abs(means[constant])
    return np.where(spreads > 0, spreads, 1.0)


def _target_sums(centre: Floats | float, power: int, shard: Shard) -> Floats:
    """Σ w, followed by Σ w·(y − centre)^power."""
    y = on_host(shard.y)
    weights = np.ones(len(y)) if shard.weights is None else on_host(shard.weights)
    return np.append(weights.sum(), weights @ (y - centre) ** power)


def gap_bound(
    shards: RowShards,
    features: FeatureMap,
    fitted: Expansion,
    alpha: Floats,
    probes: Array,
    values: Floats,
) -> Floats:
    """For each target, an estimate of a bound on the root mean square distance from the exact fit.

    `values` is the fit at the `probes`. It takes one pass.
    """
    if not np.all(alpha > 0):
        return np.full(len(fitted.offset), np.inf)
    centres = Centres(features.centres.kernel_of, probes, None)
    sums = shards.reduce(partial(_shard_sums, features, fitted, centres), operator.add)
    sampled = sums[:-2] - alpha * (values - fitted.offset)

    # A few isolated rows escape any sample, so the diagonal of E is counted on all of them.
    own = sums[-2] / sums[-1]
    return np.sqrt(np.maximum(np.mean(sampled**2, axis=0), own)) / alpha


def _shard_sums(features: FeatureMap, fitted: Expansion, probes: Centres, shard: Shard) -> Floats:
    """The rows of Kr at the probes, then Σ w·(E[i, i]·r[i])², then Σ w."""
    X = shard.X
    xp = namespace(X)
    blank = probes.blank(X)
    at_probes = probes.evaluator(X)
    at_landmarks = features.centres.evaluator(X)
    function = probes.kernel(X).function
    transform = like(features.transform, blank)
    coefficients = like(fitted.coefficients, blank)
    offset = like(fitted.offset, blank)

    def tile_sums(rows: slice) -> Floats:
        part = shard.rows(rows)
        assert part.y is not None
        weights = xp.ones_like(part.y[:, :1]) if part.weights is None else part.weights[:, None]
        block = at_landmarks(part.X)
        residuals = weights * (part.y - offset - block @ coefficients)
        missed = function.diagonal(function.prepare(part.X)) - squared_norms(block @ transform, 1)
        own = weights.T @ (missed[:, None] * residuals) ** 2
        weight = xp.sum(weights) * xp.ones_like(own)
        return on_host(xp.concat([at_probes(part.X).T @ residuals, own, weight]))

    return np.sum(over_tiles(tile_sums, X, features.centres), axis=0)
