"""Hold the error bars of a Gaussian process to its errors on rows that it has not seen."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, norm

from colsel._base.arrays import Array, namespace
from colsel._base.pickles import Portable
from colsel._base.types import Floats

_LEVEL = norm.ppf(0.975)
"""The half width of a 95% interval, in standard deviations."""
_COVERAGE = (0.945, 0.965)
"""The shares of the rows that such intervals may cover. Heavy tails favour the second."""
_CHANCES = (0.3, 0.1)
"""A coverage passes if one at that bound would give it this often. Too low is the worse fault."""
_NOISE_SHARES = np.logspace(-4, 3, 57)
"""The noises that are tried, over the mean variance of an observation."""
_RETURN = 3
"""How late shrunk variances return to the prior's. A lower power would bind amid the data."""
_ROUNDING = 1e-18
"""The least noise, under which the residuals are rounding errors."""
_PRIOR_WEIGHT = 10.0
"""Twice the log likelihood that must be gained to change the stretch by a factor of e."""


@dataclass(frozen=True)
class ErrorBars(Portable):
    """The variance of an observation, in units of amplitude²: `stretch`·v + `noise`.

    Here v is the variance of the function under the model.
    """

    stretch: float
    noise: float

    def times(self, factor: float) -> "ErrorBars":
        """Those with `factor` times the variance."""
        return ErrorBars(self.stretch * factor, self.noise * factor)

    def stretches(self, variances: Array) -> Array:
        """The factor on each of the function's `variances`.

        Errors near the data say nothing of those far away, which keep the prior's variance of one.
        """
        return namespace(variances).clip(variances**_RETURN, min=self.stretch)

    def refitted(self, residuals: Floats, variances: Floats) -> "ErrorBars":
        """The bars under which the `residuals` are most likely, given the function's `variances`.

        What landmarks miss acts as further noise, even at the landmarks themselves.
        """
        if not residuals.any():
            return self
        noises = _NOISE_SHARES * (variances.mean() + self.noise)
        totals = variances + noises[:, None]
        stretches = np.mean(residuals**2 / totals, axis=1)

        # Where the noise dwarfs the variances, only a prior keeps the stretch near one.
        losses = len(residuals) * np.log(stretches) + np.log(totals).sum(axis=1)
        best = np.argmin(losses + _PRIOR_WEIGHT * abs(np.log(stretches)))
        stretch = float(stretches[best])
        return ErrorBars(stretch, max(stretch * float(noises[best]), _ROUNDING))

    def covering(self, residuals: Floats, variances: Floats) -> "ErrorBars":
        """These bars, scaled as little as it takes for 95% intervals to cover about that share."""
        n = len(residuals)
        scores = np.sort(residuals**2 / (self.stretch * variances + self.noise)) / _LEVEL**2

        # The factor scores[i] would cover i + 1 rows. Few rows can show only a gross error.
        fewest = int(binom.ppf(_CHANCES[0], n, _COVERAGE[0]))
        most = int(binom.isf(_CHANCES[1], n, _COVERAGE[1]))
        least = scores[fewest - 1] if fewest else 0.0
        greatest = scores[most] if most < n and scores[most] > 0 else math.inf
        return self.times(float(np.clip(1.0, least, greatest)))
