"""One pass over the rows: their residuals against some landmarks, summed and sampled."""

from dataclasses import dataclass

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
from colsel.operators.features import Centres, FeatureMap, over_tiles
from colsel.selection.guard import Guard
from colsel.shards.rows import Shard, host_rows, stack_rows

_HELD_OUT = 400


@dataclass(frozen=True)
class Draw:
    """The `size` + 1 rows of highest priority, highest first. The last only sets the threshold."""

    size: int
    indices: Indices
    points: Array
    table: NDArray[np.float64]
    """Each row's priority, mass, weight and kernel diagonal."""

    @staticmethod
    def of(
        shard: Shard,
        size: int,
        mass: Array,
        *,
        weights: Array,
        diagonal: Array,
        barred: Indices,
        rng: np.random.Generator,
    ) -> "Draw":
        """Rows of one shard by their `mass`, but for the `barred` positions in the whole data."""
        xp = namespace(mass)
        local = barred - shard.start
        mass = put(1 * widened(mass), local[(local >= 0) & (local < mass.shape[0])], 0.0)
        priority = priorities(mass, rng)
        top = largest(priority, size + 1)
        columns = [widened(take(v, top)) for v in (priority, mass, weights, diagonal)]
        table = on_host(xp.stack(columns, axis=1))
        return Draw(size, top + shard.start, host_rows(shard.X, top), table)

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
    sample: Draw
    held_out: Draw

    def merge(self, other: "Survey") -> "Survey":
        return Survey(
            self.trace + other.trace,
            self.residual + other.residual,
            self.gains + other.gains,
            self.sample.merge(other.sample),
            self.held_out.merge(other.held_out),
        )

    @property
    def errors(self) -> NDArray[np.float64]:
        """The relative error before any landmark and after each."""
        return errors_from_gains(max(self.residual, 0), self.gains) / (self.trace or 1.0)


def kernel_diagonal(centres: Centres, X: Array) -> Array:
    """k(x, x) for the rows of `X`, by the kernel of these `centres`."""
    assert centres.kernel_of is not None
    if centres.kernel_of(X[:1, :]).function.trusted:
        return like(np.ones(X.shape[0]), X)
    return centres.kernel_of(X).diagonal()


def survey_shard(
    features: FeatureMap, size: int, barred: Indices, seed: int, shard: Shard
) -> Survey:
    """One shard's residual diagonal, summed and sampled. The `barred` rows are not drawn."""
    X = shard.X
    xp = namespace(X)
    evaluate = features.evaluator(X)
    ones = like(np.ones(features.rank), X)
    weights = like(np.ones(X.shape[0]), X) if shard.weights is None else shard.weights

    def measure(rows: slice) -> tuple[Array, Array]:
        parts = squares(evaluate(take(X, rows)))
        return parts @ ones, weights[rows] @ parts

    captured, gains = zip(*over_tiles(measure, X, features.centres), strict=True)
    diagonal = widened(kernel_diagonal(features.centres, X))
    weights = widened(weights)
    residual = diagonal - widened(xp.concat(captured))
    mass = xp.where(residual > Guard.of(host_dtype(X)).live * diagonal, weights * residual, 0.0)

    rng = np.random.default_rng([seed, shard.start])
    draws = (
        Draw.of(shard, count, mass, weights=weights, diagonal=diagonal, barred=barred, rng=rng)
        for count in (size, _HELD_OUT)
    )
    trace, left = (float(xp.sum(weights * v)) for v in (diagonal, residual))
    return Survey(trace, left, on_host(xp.stack(gains)).sum(axis=0), *draws)
