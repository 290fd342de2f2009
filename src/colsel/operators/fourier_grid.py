"""A radial kernel in one to three dimensions as a Fourier series on a box around its points.

By Poisson's formula, k(x − y) = Σ weight(ω)·exp(iω·(x − y)) over a grid of frequencies, but for the
kernel's tail beyond the box's padding and its spectrum's tail beyond the grid. The points are
scaled as `Radial` prepares them, so that the kernel is exp(−r²) or Matérn's function of r.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.operators.decay import decay

_TOLERANCE = 1e-13
"""The accuracy asked of the transforms, and the share of the spectrum that may be left out."""
_TAIL = 1e-2
"""The kernel is cut at this fraction of the tolerance, since many points can lie in its tail."""
_POINT_COST = {1: 70, 2: 220, 3: 1500}
_MODE_COST = {1: 50, 2: 130, 3: 200}
_FIXED_COST = 3e6
"""The measured cost of a transform and its adjoint, by dimension. The unit is the cost of one
entry of the kernel matrix, about a nanosecond."""
_MOST_CELLS = 2**26
"""FINUFFT's grid has up to two cells a mode along each axis. This many take 1 GiB."""


@dataclass(frozen=True, eq=False)
class FourierGrid:
    """The series, and where the points lie in its period.

    Attributes:
        angles: d×m coordinates in [−π, π] of the points inside the box.
        inside: The positions of those points.
        outside: The positions of far points, whose rows cost less than a box that holds them.
        periods: The sides of the box.
        band: The highest frequency that is needed.
        nu: Matérn's ν, which is infinite for "rbf".
        tolerance: The relative accuracy of a product.
    """

    angles: Floats
    inside: Indices | slice
    outside: Indices
    periods: Floats
    band: float
    nu: float
    tolerance: float

    @property
    def shape(self) -> tuple[int, ...]:
        """The modes along each axis, which are odd so that they are symmetric about zero."""
        return tuple(int(count) for count in _mode_counts(self.periods, self.band))

    def cost(self, columns: int) -> float:
        """That of a product with real `columns`, which go two to a complex transform."""
        d, m = self.angles.shape
        transforms = math.ceil(columns / 2) * (_POINT_COST[d] * m + _mode_cost(self.shape))
        return _FIXED_COST + transforms + len(self.outside) * (m + len(self.outside))

    def shares(self) -> int:
        """How many parts of the points are worth transforming apart, each with its own FFT."""
        d, m = self.angles.shape
        return max(int(_POINT_COST[d] * m / (4 * _mode_cost(self.shape) + _FIXED_COST)), 1)

    def weights(self) -> Floats:
        """The spectral density at each mode, times the volume of a cell of frequencies."""
        steps = 2 * math.pi / self.periods
        axes = [step * (np.arange(n) - n // 2) for step, n in zip(steps, self.shape, strict=True)]
        squares = reduce(np.add.outer, [axis**2 for axis in axes])
        half = len(axes) / 2
        if self.nu == math.inf:
            logs = -squares / 4 - half * math.log(4 * math.pi)
        else:
            logs = math.lgamma(self.nu + half) - math.lgamma(self.nu) - half * math.log(math.pi)
            logs = logs - (self.nu + half) * np.log1p(squares)
        return np.exp(logs) * steps.prod()


def fourier_grid(points: Floats, nu: float) -> FourierGrid | None:
    """The cheapest series for the kernel of these scaled points, unless it needs too many modes."""
    n, d = points.shape
    tolerance = max(_TOLERANCE, float(np.finfo(points.dtype).eps))
    reach = _reach(nu, _TAIL * tolerance)
    band = _band(nu, d, tolerance)
    if _mode_cost(_mode_counts(np.full(d, reach), band)) == math.inf:
        return None  # the kernel is too rough for any box
    coordinates = np.array(points.T, float, order="C")
    inside: Indices | slice = slice(None)
    outside = np.empty(0, np.intp)

    # Where the modes cost more than the points, it pays to look for a smaller box.
    modes = _mode_counts(np.ptp(coordinates, axis=1) + reach, band)
    if _mode_cost(modes) > _POINT_COST[d] * n / 2:
        ordered = np.sort(coordinates, axis=1)
        for axis in range(d):
            _close_gaps(coordinates[axis], ordered[axis], reach)
        lows, highs = _cheapest_box(ordered, reach, band)
        far = np.any((coordinates < lows[:, None]) | (coordinates > highs[:, None]), axis=0)
        if far.any():
            inside = np.flatnonzero(~far)
            outside = np.flatnonzero(far)
            coordinates = np.ascontiguousarray(coordinates[:, inside])

    # The padding keeps every periodic image of a point out of the others' reach.
    lows = coordinates.min(axis=1)
    spans = coordinates.max(axis=1) - lows
    periods = spans + reach
    if _mode_cost(_mode_counts(periods, band)) == math.inf:
        return None
    coordinates -= (lows + spans / 2)[:, None]
    coordinates *= (2 * math.pi / periods)[:, None]
    return FourierGrid(coordinates, inside, outside, periods, band, nu, tolerance)


def _reach(nu: float, level: float) -> float:
    """A distance beyond which the kernel is under `level`."""
    distances = np.geomspace(1, 1e4, 400)
    return float(distances[np.sum(decay(-(distances**2), nu) > level).clip(max=399)])


def _band(nu: float, d: int, tail: float) -> float:
    """The frequency beyond which lies the fraction `tail` of the spectrum."""
    if nu == math.inf:
        # The extra term covers the growth of the shells in up to three dimensions.
        return 2 * math.sqrt(2 - math.log(tail))

    # Under Matérn's spectral density x = 1 / (1 + ω²) has the law Beta(ν, d/2), whose distribution
    # function starts as x^ν / (ν·B(ν, d/2)).
    log_beta = math.lgamma(nu) + math.lgamma(d / 2) - math.lgamma(nu + d / 2)
    log_x = (math.log(tail * nu) + log_beta) / nu
    return math.sqrt(math.expm1(min(-log_x, 100)))


def _mode_counts(periods: Floats, band: float) -> Floats:
    return 2 * np.ceil(band * periods / (2 * math.pi)) + 1


def _mode_cost(shape: Floats | tuple[int, ...]) -> float:
    """The cost of the FFTs, which is infinite if their grid is too large."""
    modes = math.prod(map(float, shape))
    if modes * 2 ** len(shape) > _MOST_CELLS:
        return math.inf
    return _MODE_COST[len(shape)] * modes


def _close_gaps(values: Floats, ordered: Floats, reach: float) -> None:
    """Shorten each empty stretch of an axis to `reach`, in place, which changes no entry."""
    breaks = np.flatnonzero(np.diff(ordered) > reach)
    if not len(breaks):
        return
    starts = ordered[np.append(0, breaks + 1)]
    lengths = ordered[np.append(breaks, -1)] - starts + reach
    new_starts = np.append(0, np.cumsum(lengths[:-1]))

    # Measure each point from the start of its run first, so that a far run loses no digits.
    for array in (values, ordered):
        runs = np.searchsorted(starts, array, side="right") - 1
        array -= starts[runs]
        array += new_starts[runs]


def _cheapest_box(ordered: Floats, reach: float, band: float) -> tuple[Floats, Floats]:
    """The corners of a box that leaves out as many points at each end of each axis as pays."""
    d, n = ordered.shape

    def cost(count: int) -> float:
        spans = ordered[:, n - 1 - count] - ordered[:, count]
        return _mode_cost(_mode_counts(spans + reach, band)) + 2 * d * count * n

    counts = [0, *(2**power for power in range((n // 32).bit_length()))]
    best = min(counts, key=cost)
    return ordered[:, best], ordered[:, n - 1 - best]
