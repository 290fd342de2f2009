"""How large the singular values of pure noise get, if its columns are alike or are not."""

from typing import Any, NamedTuple

import numpy as np

from colsel._base.types import Floats

_TRACY_WIDOM = 4.0
"""The largest eigenvalue of noise lies this many scales past the edge under once in 1,000 draws."""
_ODDS = 1e3
"""The limits for heavy tails are set for the same odds."""
_NEWTON_STEPS = 3
"""The edge is a minimum over θ, so a θ that is 1% off gives four digits, and errs upwards."""
_LEVELS = 200
"""A density is drawn for this many distinct variances at most, each the mean of a bin."""
_CURVE_POINTS = 600
_BISECTIONS = 50


def edges(variance: float, samples: int, features: int) -> tuple[float, float]:
    """The ends of the nonzero eigenvalues of the covariance matrix of noise of this `variance`."""
    root = (features / samples) ** 0.5
    return variance * (1 - root) ** 2, variance * (1 + root) ** 2


def density_curve(variances: Floats, samples: int, features: int) -> tuple[Floats, Floats]:
    """Rising points x, and the density there of the covariance matrix's nonzero eigenvalues.

    The columns of the noise have these `variances` d; equal ones give the Marchenko–Pastur law.
    With n samples, x = θ·(1 + Σ d/(θ − d) / n) is real wherever Σ |d/(θ − d)|² = n, and the n×n
    Gram matrix has the density Im(−1/θ)/π there. `unequal_limits` finds the last such θ.
    """
    # Group the columns by the root of their variance, in units of the largest.
    largest = variances.max()
    relative = variances[variances > 0] / largest
    bins = np.ceil(_LEVELS * np.sqrt(relative))
    _, groups, counts = np.unique(bins, return_inverse=True, return_counts=True)
    levels = np.bincount(groups, relative) / counts
    weights = counts / variances.size * features / samples

    # θ stays within `radius` of some level. For each real part, bisect for the imaginary one.
    radius = np.sqrt(weights @ levels**2)
    reals = np.union1d(np.linspace(levels[0] - radius, levels[-1] + radius, _CURVE_POINTS), levels)
    heights = np.zeros(reals.size)
    for step in radius / 2.0 ** np.arange(1, _BISECTIONS):
        distances = (reals[:, None] - levels) ** 2 + (heights[:, None] + step) ** 2
        inside = levels**2 / distances @ weights > 1
        heights[inside] += step

    theta = reals + 1j * heights
    x = (theta * (1 + levels / (theta[:, None] - levels) @ weights)).real
    positive = x > 0
    density = (-1 / theta[positive]).imag / np.pi * samples / min(samples, features)
    return largest * x[positive], density / largest


class Noise(NamedTuple):
    """Independent entries of a samples×features matrix. The sides may be arrays of cases."""

    samples: Any
    features: Any
    kurtosis: float
    """The excess over a Gaussian's, which is large for sparse data."""

    def without(self, components: Any) -> "Noise":
        """What is left once so many principal components are removed."""
        return Noise(self.samples - components, self.features - components, self.kurtosis)


def _longest_line(length: Any, count: Any, kurtosis: float) -> Any:
    """The squared singular value that the longest of `count` lines of heavy-tailed noise makes."""
    # Bernstein's inequality bounds the share by which a line's squared norm exceeds its mean.
    share = kurtosis * np.log(_ODDS * count) / length
    excess = np.sqrt(2 * share) + share
    # A smaller excess than this makes no value outside the bulk.
    excess = np.maximum(excess, np.sqrt(count / length))
    return (1 + excess) * (length + count / excess)


def _with_tails(gaussian_limit: Any, noise: Noise) -> Any:
    """Kurtosis moves the edge out by its ratio to √(samples·features)."""
    return gaussian_limit * (1 + noise.kurtosis / np.sqrt(noise.samples * noise.features))


def equal_limit(noise: Noise) -> Any:
    """A squared singular value that noise of variance one hardly ever exceeds."""
    rows = np.sqrt(noise.samples)
    columns = np.sqrt(noise.features)
    margin = _TRACY_WIDOM * (1 / rows + 1 / columns) ** (1 / 3)
    bulk = _with_tails((rows + columns) * (rows + columns + margin), noise)
    longest_column = _longest_line(noise.samples, noise.features, noise.kurtosis)
    longest_row = _longest_line(noise.features, noise.samples, noise.kurtosis)
    return np.maximum.reduce([bulk, longest_column, longest_row])


def unequal_limits(variances: Floats, noise: Noise) -> tuple[float, float]:
    """Where the squared singular values of noise end, and one that it hardly ever exceeds.

    The columns have these `variances` d. For n samples the edge is the least of
    θ·(n + Σ d/(θ − d)) over θ > max d. There, with t = d/(θ − d), Σt² = n, and the Tracy–Widom
    scale is θ·∛(n + Σt³). Equal variances give the Marchenko–Pastur edge.
    """
    samples = noise.samples
    weight = noise.features / variances.size  # removed components take a share of each column
    largest = variances.max()
    relative = variances / largest

    def moments(theta: float) -> tuple[float, float, float]:
        ratios = relative / (theta - relative)
        squares = ratios * ratios
        return weight * ratios.sum(), weight * squares.sum(), weight * (squares @ ratios)

    # (Σt²)^−½ is concave and nearly linear in θ, so Newton's steps rise quickly to the root.
    theta = 1 + (weight / samples) ** 0.5
    first, second, third = moments(theta)
    for _ in range(_NEWTON_STEPS):
        theta *= 1 + ((second / samples) ** 0.5 - 1) * second / (second + third)
        first, second, third = moments(theta)
    edge = largest * theta * (samples + first)
    margin = _TRACY_WIDOM * largest * theta * (samples + third) ** (1 / 3)

    # A row's squared norm has the mean and the spread of so many equal columns.
    total = relative.sum()
    typical = relative @ relative / total
    alike = weight * total / typical
    longest_row = largest * typical * _longest_line(alike, samples, noise.kurtosis)
    return edge, max(_with_tails(edge + margin, noise), longest_row)


def spike(weight: Any, variance: Any, noise: Noise) -> Any:
    """The squared singular value that one large entry makes in noise of this `variance`.

    `weight` is what its row, or its column, holds of that value. The entry's square exceeds that
    by no more than `least`, under which it makes no value of its own.
    """
    least = variance * (noise.samples * noise.features) ** 0.5
    square = weight + least
    return square + variance * (noise.samples + noise.features) + least * (least / square)
