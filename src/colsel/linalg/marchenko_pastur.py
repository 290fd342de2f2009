"""Which singular values of a data matrix stand above those of pure noise."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_TRACY_WIDOM = 4.0
"""The largest eigenvalue of noise lies this many scales past the edge under once in 1,000 draws."""


def edges(variance: float, samples: int, features: int) -> tuple[float, float]:
    """The ends of the nonzero eigenvalues of the covariance matrix of noise of this `variance`."""
    root = (features / samples) ** 0.5
    return variance * (1 - root) ** 2, variance * (1 + root) ** 2


def density(x: Any, variance: float, samples: int, features: int) -> NDArray[np.float64]:
    """The Marchenko–Pastur density of those nonzero eigenvalues, at positive `x`."""
    low, high = edges(variance, samples, features)
    share = min(features / samples, 1)
    return np.sqrt(np.maximum((high - x) * (x - low), 0)) / (2 * np.pi * variance * share * x)


class Noise(NamedTuple):
    """Independent entries of a samples×features matrix."""

    samples: int
    features: int
    variance: float | None
    """None if it is to be estimated."""
    kurtosis: float
    """The excess over a Gaussian's, which is large for sparse data."""


def _spike(length: Any, count: Any, kurtosis: float) -> Any:
    """The squared singular value that the longest of `count` lines of heavy-tailed noise makes."""
    share = kurtosis * np.log(1e3 * count) / length
    excess = np.maximum(np.sqrt(2 * share) + share, np.sqrt(count / length))
    return (1 + excess) * (length + count / excess)


def _limit(samples: Any, features: Any, kurtosis: float) -> Any:
    """A squared singular value that noise of variance one hardly ever exceeds."""
    rows, columns = np.sqrt(samples), np.sqrt(features)
    spread = _TRACY_WIDOM * (1 / rows + 1 / columns) ** (1 / 3)
    bulk = (rows + columns) * (rows + columns + spread) * (1 + kurtosis / (rows * columns))
    spikes = _spike(samples, features, kurtosis), _spike(features, samples, kurtosis)
    return np.maximum.reduce([bulk, *spikes])


def spike(weight: Any, variance: Any, noise: Noise) -> Any:
    """The squared singular value that one large entry makes in noise of this `variance`.

    `weight` is what its row, or its column, holds of that value. The entry's square exceeds that
    by no more than `least`, under which it makes no value of its own.
    """
    least = variance * (noise.samples * noise.features) ** 0.5
    square = weight + least
    return square + variance * (noise.samples + noise.features) + least * (least / square)


def count_significant(
    squares: NDArray[np.float64], rest: float, noise: Noise
) -> tuple[int, NDArray[np.float64]]:
    """How many of the falling squared singular values are not noise; and the noise's variance if
    none, one, two or more of them are not.

    `rest` is the sum of the squares not listed. Each value is tested against the largest that
    noise would give, once the components before it are removed. An unknown variance is estimated
    from what those components leave.
    """
    removed = np.arange(min(squares.size + 1, noise.samples, noise.features))
    tails = rest + np.append(np.cumsum(squares[::-1])[::-1], 0)[: removed.size]
    samples, features = noise.samples - removed, noise.features - removed
    variances = tails / samples / features
    if noise.variance is not None:
        variances[:] = noise.variance
    limits = variances * _limit(samples, features, noise.kurtosis)
    passed = squares[: limits.size] > limits[: squares.size]
    count = int(np.append(passed, False).argmin())
    return count, np.append(variances, 0)
