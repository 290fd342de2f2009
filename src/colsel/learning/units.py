"""The standard units in which a Gaussian process is tuned."""

import math
from dataclasses import dataclass

import numpy as np

from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel._base.types import Floats
from colsel.learning.ridge_gap import target_moments
from colsel.operators.bandwidth import column_moments
from colsel.shards.rows import RowShards

_ROUNDING = 1e-13
"""Values that differ from their mean by this share of it are one value, and a rounded sum."""


@dataclass(frozen=True, eq=False)
class Units(Portable):
    """The levels and scales of the features and of one target."""

    centre: Floats
    features: Floats
    """Their standard deviations: zero for a constant one."""
    mean: float
    """The prior mean of the target."""
    target: float
    """Its root mean square distance from that, or 1 if there is none."""
    squares: float
    """The sum of its squares in these units."""

    @staticmethod
    def of(shards: RowShards, centred: bool) -> "Units":
        """Measure them on all the rows. The prior mean is zero unless the target is `centred`."""
        _, n, centre, variances = column_moments(shards)
        with np.errstate(over="ignore"):
            means, spreads = target_moments(shards)
        if not np.isfinite(np.append(variances, spreads)).all():
            raise InputError("the squares of the features or of y overflow: rescale them")
        features = np.sqrt(variances)
        features[features <= _ROUNDING * abs(centre)] = 0
        mean = float(means[0]) if centred else 0.0
        target = math.hypot(spreads[0], means[0] - mean)
        if target <= _ROUNDING * abs(mean):
            return Units(centre, features, mean, 1.0, 0.0)
        return Units(centre, features, mean, target, n)
