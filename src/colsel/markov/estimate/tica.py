"""Slow linear coordinates, by time-lagged independent component analysis (TICA)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel._base.types import Floats

TILE = 2**16
"""The numbers in a block of frames, which then stays in the cache."""
_KINETIC_VARIANCE = 0.95
"""The share of the kinetic variance that the modes hold by default, as is usual for TICA."""
_LEAST_MODES = 2
_MOST_MODES = 10
"""Two modes can be drawn. Past ten, noise swamps the distances that k-means goes by."""
_DEPENDENT = 1e-6
"""Directions of less variance, among standardized features, are rounding and are left out."""
_CONSTANT = 1e-12
"""A feature whose variance is under this share of its squared mean is constant."""
_SAMPLED_FRAMES = 1000
"""Enough frames to find a rough centre and scale."""
_MOST_EXPONENT = 1000
"""A power of two up to this, and its inverse, are within double precision."""


def project_frames(frames: NDArray[Any], mean: Floats, modes: Floats) -> Floats:
    """The slow coordinates of `frames`."""
    parts = tiles(len(frames), TILE // len(mean))
    return np.concatenate([(frames[part] - mean) @ modes for part in parts])


def _moments(
    runs: list[NDArray[Any]], lag: int, centre: Floats, scale: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean, and the covariances of the half sums and half differences of frames a lag apart.

    All are of the frames less `centre` and times `scale`, which keeps squares from cancelling.
    """
    width = len(centre)
    pairs = sum(max(len(run) - lag, 0) for run in runs)
    sums = np.zeros((width, width))
    differences = np.zeros((width, width))
    mean = np.zeros(width)
    rows = max(TILE // width, 2 * width, 4 * lag)  # long beside the overlap of two blocks
    for run in runs:
        for part in tiles(max(len(run) - lag, 0), rows):
            block = run[part.start : part.stop + lag] - centre
            block *= scale
            plus = block[lag:] + block[:-lag]
            minus = block[lag:] - block[:-lag]
            sums += plus.T @ plus
            differences += minus.T @ minus
            mean += np.ones(len(plus)) @ plus / (2 * pairs)
    return mean, sums / (4 * pairs) - np.outer(mean, mean), differences / (4 * pairs)


def slow_modes(runs: list[NDArray[Any]], lag: int, dim: int | None) -> tuple[Floats, Floats]:
    """The mean and the kinetic map of reversible TICA. The features' units drop out.

    With S and D the covariances of the half sums and half differences of frames one lag apart,
    the covariance is S + D and the lagged covariance S − D.
    """
    width = runs[0].shape[1]
    require_memory(48.0 * width**2, f"learning from {width:,} features", "give fewer features")
    stride = math.ceil(sum(map(len, runs)) / _SAMPLED_FRAMES)
    sample = np.concatenate([run[::stride] for run in runs], dtype=float)
    centre = sample.mean(axis=0)
    _, exponents = np.frexp(abs(sample).max(axis=0))
    scale = np.ldexp(1.0, -exponents.clip(-_MOST_EXPONENT, _MOST_EXPONENT))
    mean, sums, differences = _moments(runs, lag, centre, scale)

    # Standardize, then whiten within the span of the features.
    variances = sums.diagonal() + differences.diagonal()
    varies = variances > _CONSTANT * mean**2
    if not varies.any():
        raise InputError("the frames are all the same")
    units = np.zeros(width)
    units[varies] = 1 / np.sqrt(variances[varies])
    lengths, axes = np.linalg.eigh(units[:, None] * (sums + differences) * units)
    spanned = lengths > _DEPENDENT
    whitening = units[:, None] * axes[:, spanned] / np.sqrt(lengths[spanned])

    # The modes diagonalize the lagged covariance. The kinetic map scales each by its correlation.
    correlations, rotation = np.linalg.eigh(whitening.T @ (sums - differences) @ whitening)
    order = np.argsort(-abs(correlations))
    if dim is None:
        variance = np.cumsum(correlations[order] ** 2)
        dim = int(np.searchsorted(variance, _KINETIC_VARIANCE * variance[-1])) + 1
        dim = min(max(dim, _LEAST_MODES), _MOST_MODES)
    kinetic_map = (rotation * correlations)[:, order[:dim]]
    return centre + mean / scale, scale[:, None] * (whitening @ kinetic_map)
