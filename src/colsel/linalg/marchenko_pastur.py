"""Which singular values of a data matrix stand above those of pure noise."""

from typing import Any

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


def count_significant(
    squares: NDArray[np.float64], rest: float, samples: int, features: int, variance: float | None
) -> tuple[int, float]:
    """How many of the falling squared singular values are not noise; and the noise's variance.

    `rest` is the sum of the squares not listed. Each value is tested against the largest that
    noise would give, once the components before it are removed. Unless the `variance` is known,
    it is estimated from what those components leave.
    """
    removed = np.arange(min(squares.size + 1, samples, features))
    tails = rest + np.append(np.cumsum(squares[::-1])[::-1], 0)[: removed.size]
    rows, columns = np.sqrt(samples - removed), np.sqrt(features - removed)
    variances = tails / (rows * columns) ** 2 if variance is None else np.full(tails.size, variance)
    spread = _TRACY_WIDOM * (1 / rows + 1 / columns) ** (1 / 3)
    limits = variances * (rows + columns) * (rows + columns + spread)
    passed = squares[: limits.size] > limits[: squares.size]
    count = int(np.append(passed, False).argmin())
    return count, float(variances[count]) if count < variances.size else 0.0
