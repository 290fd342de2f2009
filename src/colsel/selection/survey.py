"""One pass over the rows: their residuals against some landmarks, summed and sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    host_dtype,
    largest,
    like,
    namespace,
    on_host,
    put,
    squares,
    take,
    widened,
)
from colsel._base.stopping import errors_from_gains
from colsel.linalg.sampling import multiplicities, priorities
from colsel.operators.features import FeatureMap, over_tiles
from colsel.selection.guard import Guard
from colsel.shards.rows import Shard, host_rows, stack_rows

_HELD_OUT = 400
_SMALL = 1e-5
"""Favouring rows with less of their diagonal left would give nearly dependent landmarks."""

Need: TypeAlias = Callable[[Array, Array], Array]
"""From some rows' features and targets to how much each row needs further landmarks."""


@dataclass(frozen=True)
class Draw:
    """The `size` + 1 rows of highest priority, highest first. The last only sets the threshold."""

    size: int
    indices: Indices
    points: Array
    table: NDArray[np.float64]
    """Each row's priority, mass, weight and kernel diagonal."""

    def merge(self, other: "Draw") -> "Draw":
        table = np.concatenate([self.table, other.table])
        top = np.argsort(-table[:, 0], kind="stable")[: self.size + 1]
        indices = np.append(self.indices, other.indices)[top]
        return Draw(self.size, indices, stack_rows(self.points, other.points)[top], table[top])

    @property
    def counts(self) -> NDArray[np.float64]:
        """How many rows each of the first `size` stands for."""
        return multiplicities(self.table[:, 0], self.table[:, 1], self.size)

    @property
    def weights(self) -> NDArray[np.float64]:
        """The weights of the first `size` rows in the trace."""
        return self.table[: self.size, 2]

    @property
    def diagonal(self) -> NDArray[np.float64]:
        """The kernel's diagonal at the first `size` rows."""
        return self.table[: self.size, 3]


@dataclass(frozen=True)
class Survey:
    """What a pass finds: the weighted traces of K and of its residual, and two samples."""

    trace: float
    residual: float
    gains: NDArray[np.float64]
    """What each landmark takes from the trace."""
    sampled: float
    """The residual trace under the weights of `sample`."""
    sample: Draw
    held_out: Draw

    def merge(self, other: "Survey") -> "Survey":
        return Survey(
            self.trace + other.trace,
            self.residual + other.residual,
            self.gains + other.gains,
            self.sampled + other.sampled,
            self.sample.merge(other.sample),
            self.held_out.merge(other.held_out),
        )

    @property
    def errors(self) -> NDArray[np.float64]:
        """The relative error before any landmark and after each."""
        return errors_from_gains(max(self.residual, 0), self.gains) / (self.trace or 1.0)


def survey_shard(
    features: FeatureMap, need: Need | None, size: int, barred: Indices, seed: int, shard: Shard
) -> Survey:
    """One shard's residual diagonal, summed and sampled. The `barred` rows are not drawn."""
    X, xp, centres = shard.X, namespace(shard.X), features.centres
    assert centres.kernel_of is not None
    evaluate = features.evaluator(X)
    if centres.kernel_of(X[:1, :]).function.trusted:
        diagonal = like(np.ones(X.shape[0]), X)
    else:
        diagonal = centres.kernel_of(X).diagonal()

    def measure(rows: slice) -> tuple[Array, Array, Array]:
        values = evaluate(take(X, rows))
        parts, needs = squares(values), need(values, take(shard.y, rows)) if need else None
        return parts @ ones, weights[rows] @ parts, needs

    ones = like(np.ones(features.rank), X)
    weights = like(np.ones(X.shape[0]), X) if shard.weights is None else shard.weights
    captured, gains, needs = zip(*over_tiles(measure, X, centres), strict=True)
    diagonal = widened(diagonal)
    weights = widened(weights)
    residual = diagonal - widened(xp.concat(captured))
    mass = xp.where(residual > Guard.of(host_dtype(X)).live * diagonal, weights * residual, 0.0)
    local = barred - shard.start
    mass = put(mass, local[(local >= 0) & (local < X.shape[0])], 0.0)
    rng = np.random.default_rng([seed, shard.start])

    def draw(count: int, weights: Array, mass: Array) -> Draw:
        priority = priorities(mass, rng)
        top = largest(priority, count + 1)
        table = xp.stack([take(v, top) for v in (priority, mass, weights, diagonal)], axis=1)
        return Draw(count, top + shard.start, host_rows(X, top), on_host(table))

    trace, left = (float(xp.sum(weights * v)) for v in (diagonal, residual))
    stress, sampled = 1.0, left
    if need and (live := on_host(residual[mass > 0])).size:
        # Landmarks can take no more from a row than its misfit, however large its residual is.
        usual = max(float(np.median(live)), _SMALL * float(xp.mean(diagonal)))
        cap = 1 + xp.abs(residual) / usual
        stress = widened(xp.concat(needs)) / cap
        sampled = float(xp.sum(stress * mass))
    draws = draw(size, stress * weights, stress * mass), draw(_HELD_OUT, weights, mass)
    return Survey(trace, left, on_host(xp.stack(gains)).sum(axis=0), sampled, *draws)
