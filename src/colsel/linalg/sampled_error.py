"""The relative error of an approximation, from a weighted sample of its entries."""

import math

import numpy as np

from colsel._base.arrays import Array
from colsel._base.estimate import Estimate

LEAST_CHECKED = 50_000
"""The uniform draws of a final check. They find a feature that covers one entry in 10,000."""

WEIGHTED_DRAWS = 20_000
"""The draws that go where the approximation is large. They measure its error to about 2%."""


_MISS_CHANCE = 0.01
"""The chance of missing a feature of the size that a result says would have been found."""


def detectable_share(draws: int) -> float:
    """The least share of all entries that so many uniform draws touch, 99 times in 100."""
    return 1 - _MISS_CHANCE ** (1 / draws)


def describe_share(share: float) -> str:
    """A clause for a result's `repr`, or nothing if no feature can have been missed."""
    return f", may miss features under {share:.1g} of the entries" if share > 0 else ""


class ErrorSample:
    """Running sums for ‖misses‖ / ‖values‖ and its standard error, at any scale."""

    def __init__(self) -> None:
        self.unit = float(np.finfo(float).tiny)
        # With m = (miss / unit)² and v = (value / unit)²: the sums of (m, v), and of its products.
        self.sums = np.zeros(2)
        self.products = np.zeros((2, 2))

    def add(self, misses: Array, values: Array) -> None:
        """Add draws, each times the square root of how many entries it stands for."""
        sizes = np.array([abs(misses), abs(values)], float)
        unit = max(self.unit, float(sizes.max(initial=0)))
        shrinkage = (self.unit / unit) ** 2
        sizes /= unit
        sizes *= sizes
        self.sums = self.sums * shrinkage + sizes.sum(axis=1)
        self.products = self.products * shrinkage**2 + sizes @ sizes.T
        self.unit = unit

    @property
    def norm(self) -> float:
        """‖values‖."""
        return self.unit * math.sqrt(self.sums[1])

    @property
    def error(self) -> Estimate:
        """The relative error."""
        missed, whole = self.sums.tolist()
        if not missed:
            return Estimate(0.0)
        if not whole:
            return Estimate(math.inf)
        error = math.sqrt(missed / whole)

        # The delta method: a draw moves the squared error by its miss less its share of the whole.
        gradient = np.array([1.0, -missed / whole])
        variance = max(gradient @ self.products @ gradient, 0.0)
        spread = math.sqrt(variance) / (2 * missed)

        # A sum that rests on few draws is skewed: when it misses a large one, it is low and seems
        # precise. With n effective draws the skewness is about 2/√n, and the spread 1/(2√n).
        spread *= 1 + 4 * spread

        # The misses themselves are known only to rounding.
        return Estimate(error, math.hypot(error * spread, np.finfo(float).eps))
