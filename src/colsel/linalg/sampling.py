"""Weighted samples without replacement."""

import math

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    largest,
    like,
    namespace,
    on_host,
    take,
    where_true,
    widened,
)


def priorities(weights: Array, rng: np.random.Generator) -> Array:
    """Each weight over a uniform number. The highest form a sample (Duffield, Lund and Thorup).

    Unlike independent draws, it never spends itself on a few heavy positions, and the samples of
    two sets merge exactly.
    """
    xp = namespace(weights)
    n = weights.shape[0]
    weights = widened(weights)

    # Sums modulo one are independent in pairs, and only 2√n numbers go to the device.
    side = math.isqrt(n) + 1
    first = like(rng.random(side), weights)
    second = like(rng.random(side), weights)
    sums = xp.reshape(first[:, None] + second, (-1,))[:n]
    uniform = 1 - (sums - xp.floor(sums))
    return weights / uniform


def multiplicities(
    highest: NDArray[np.float64], weights: NDArray[np.float64], size: int
) -> NDArray[np.float64]:
    """How many positions each of a sample of `size` stands for.

    It takes the `highest` priorities, falling, and their weights. One more sets the threshold.
    """
    threshold = highest[size] if len(highest) > size else 0.0
    return np.maximum(1, threshold / weights[:size])


def sample(
    weights: Array, size: int, rng: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """`size` distinct positions drawn by `weights`, sorted, and how many each stands for.

    Sums over the sample, weighted by the second result, are unbiased. No weight of zero is drawn.
    """
    if weights.shape[0] <= size:
        everything = where_true(weights > 0)
        return everything, np.ones(len(everything))
    priority = priorities(weights, rng)
    top = largest(priority, size + 1)
    counts = multiplicities(on_host(take(priority, top)), on_host(take(weights, top)), size)
    order = np.argsort(top[:size])
    return top[order], counts[order]


def sample_beside(
    fixed: Indices, weights: Array, size: int, rng: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """The `fixed` positions, which count once each, and then the rest of a `sample`."""
    drawn, counts = sample(weights, size, rng)
    others = ~np.isin(drawn, fixed)
    return np.append(fixed, drawn[others]), np.append(np.ones(len(fixed)), counts[others])


def weighted_order(weights: NDArray[np.float64], rng: np.random.Generator) -> Indices:
    """The positions whose weight is beyond rounding errors, in the order of successive draws."""
    positions = np.flatnonzero(weights > math.ulp(weights.max()))
    waiting_times = rng.exponential(size=len(positions)) / weights[positions]
    return positions[np.argsort(waiting_times)]
