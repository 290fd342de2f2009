"""Sensor placement: the sites whose readings best predict a whole field.

The field is modelled as Gaussian, with the snapshots' mean and the covariance BBᵀ + diag(d). B
holds the modes, and d the variance at each site that they miss. The trace of the Nyström residual
of that covariance is the expected squared error, so nuclear selection is greedy A-optimal design.
Since d is positive, sensors beyond the number of modes still add something.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from colsel._base.arrays import Indices, squared_norms, tall_product
from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel._base.types import Floats
from colsel.linalg.products import as_products
from colsel.linalg.svd import leading_triplets
from colsel.operators.protocols import Traits
from colsel.operators.stored import STORED
from colsel.selection.planner import make_plan
from colsel.selection.request import Request
from colsel.selection.run import MakeRule, run
from colsel.selection.select import select

_CAUTION = 3.0
"""Residuals understate d: neighbours share them, and snapshots close in time are alike."""
_LEAST_VARIANCE = 1e-10
"""A floor under d, relative to the largest variance, so that more sensors always add something."""
_EXACT_PICKS = 10
"""The first picks, which matter most, get exact scores."""
_FEW_SITES = 1400
"""Up to this many sites, exact scores are cheap enough for every pick."""


class _Covariance:
    """The operator BBᵀ + diag(d), for B with orthogonal columns, known by its products."""

    traits = Traits(cheap_norms=True)

    def __init__(self, modes: Floats, rest: Floats) -> None:
        self.reference = modes
        self.rest = rest
        self.n = len(rest)

    def diagonal(self) -> Floats:
        return squared_norms(self.reference, 1) + self.rest

    def columns(self, indices: Indices) -> Floats:
        block = tall_product(self.reference, self.reference[indices].T)
        block[indices, np.arange(len(indices))] += self.rest[indices]
        return block

    def matmat(self, block: Floats) -> Floats:
        B = self.reference
        return tall_product(B, B.T @ block) + self.rest[:, None] * block

    def column_norms(self) -> Floats:
        B = self.reference
        d = self.rest
        return (B * B) @ squared_norms(B, 0) + d * (2 * self.diagonal() - d)


class _EntrywiseCovariance(_Covariance):
    """The same, for the rules that read blocks. Exact scores are quicker without them."""

    traits = STORED

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Floats:
        left, right = (np.arange(self.n)[part] for part in (rows, columns))
        block = self.reference[rows] @ self.reference[columns].T
        sites, i, j = np.intersect1d(left, right, assume_unique=True, return_indices=True)
        block[i, j] += self.rest[sites]
        return block


@dataclass(frozen=True, eq=False)
class Sensors(Portable):
    """Sites in the order they were picked, and the posterior mean of the field given them."""

    sites: Indices
    mean: Floats
    modes: Floats
    """B, with one row for each site, in a unit that `gain` undoes."""
    gain: Floats
    """Takes centred readings to the modes' amplitudes."""
    trust: Floats
    """The share of a reading's misfit that is the field's own, and not the sensor's noise."""
    rest: Floats | None = None
    """d. Pickles of the first release lack it, and what follows."""
    noise: float = 0.0
    """The variance of a sensor's error, in the unit of `modes`."""
    unit: float = 1.0

    def at(self, sites: Indices) -> "Sensors":
        """The same field, read at other `sites`."""
        U, s, Vh, spread = self._whitened(sites)
        gain = (U / spread * (s / (1 + s * s))) @ Vh
        trust = self._rest()[sites] / spread[:, 0] ** 2
        return replace(self, sites=sites, gain=gain, trust=trust)

    def _rest(self) -> Floats:
        if self.rest is None:
            raise InputError(
                "this placement was pickled without the variances that dead sensors and standard "
                "deviations need: fit it again"
            )
        return self.rest

    def _whitened(self, sites: Indices) -> tuple[Floats, Floats, Floats, Floats]:
        """The SVD of the modes at `sites` over their spread, on which the amplitudes are ridged."""
        spread = np.sqrt(self._rest()[sites] + self.noise)[:, None]
        U, s, Vh = np.linalg.svd(self.modes[sites] / spread, full_matrices=False)
        return U, s, Vh, spread

    def reconstruct(self, readings: Floats) -> Floats:
        """One field for each row of `readings`."""
        centred = readings - self.mean[self.sites]
        field = (centred @ self.gain) @ self.modes.T
        field[:, self.sites] += self.trust * (centred - field[:, self.sites])
        field += self.mean
        return field

    def deviations(self) -> Floats:
        """The posterior standard deviation at each site, which does not depend on the readings."""
        _, s, Vh, _ = self._whitened(self.sites)
        seen = self.modes @ Vh.T
        unseen = squared_norms(self.modes - seen @ Vh, 1)
        of_modes = unseen + seen**2 @ (1 / (1 + s * s))

        # At a sensor, only the share of the misfit that is not trusted stays unknown.
        doubt = np.ones(len(self.mean))
        doubt[self.sites] = 1 - self.trust
        return self.unit * np.sqrt(doubt**2 * of_modes + doubt.clip(min=0) * self._rest())

    def by_working_sensors(self, readings: Floats) -> Iterator[tuple[Indices, "Sensors", Floats]]:
        """Group the rows of `readings` by which are not NaN: the rows, their sensors and values."""
        working = ~np.isnan(readings)
        patterns, groups = np.unique(working, axis=0, return_inverse=True)
        for group, pattern in enumerate(patterns):
            rows = np.flatnonzero(groups.ravel() == group)
            sensors = self if pattern.all() else self.at(self.sites[pattern])
            yield rows, sensors, readings[np.ix_(rows, pattern)]


def _field_model(centred: Floats, count: int) -> tuple[Floats, Floats]:
    """B and d, from at most `count` modes."""
    m, n = centred.shape
    A = as_products(centred)
    left, s, Vh = leading_triplets(A, min(count, max(m - 1, 1), n), 1e-2)
    rank = np.count_nonzero(s > 1e-7 * s.max(initial=0))
    U = left[:rank].T
    s = s[:rank] / A.scale
    Vh = Vh[:rank]
    modes = Vh.T * (s / m**0.5)
    rest = (squared_norms(centred, 0) / m - squared_norms(modes, 1)).clip(min=0)
    # A snapshot of full leverage lies outside the span of the others. Its residual against them is
    # its row of the transposed pseudoinverse, over that row's squared norm.
    duals = U[squared_norms(U, 1) > 1 - 1 / m - 1e-6] / s
    if duals.size:
        rest += squared_norms((duals / squared_norms(duals, 1)[:, None]) @ Vh, 0) / m
    return modes, _CAUTION * (rest + 1e-3 * rest.mean())


def _pick(modes: Floats, rest: Floats, request: Request, make_rule: MakeRule | None) -> Indices:
    """The first picks matter most and get exact scores. Among many sites the rest are sampled."""
    if make_rule is not None:
        operator = _Covariance(modes, rest)
        return run(operator, request, make_plan(operator, request), make_rule).indices
    if len(rest) > _FEW_SITES and request.method == "nuclear" and not request.refine:
        assert request.k is not None
        first = min(len(request.include) + _EXACT_PICKS, request.k)
        include = select(_Covariance(modes, rest), replace(request, k=first)).indices
        if first == request.k:
            return include
        request = replace(request, include=include, scores="sampled")
    return select(_EntrywiseCovariance(modes, rest), request).indices


def place_sensors(
    snapshots: Floats,
    request: Request,
    mode_count: int | None,
    noise: float,
    make_rule: MakeRule | None = None,
) -> Sensors:
    """Pick columns of `snapshots`, whose sensors add errors of standard deviation `noise`.

    `make_rule` makes a rule in place of the request's own.
    """
    assert request.k is not None
    mean = snapshots.mean(axis=0)
    centred = snapshots - mean
    unit = float(max(centred.max(), -centred.min(), noise)) or 1.0
    centred /= unit
    most = min(centred.shape)
    enough = 3 * request.k + 30  # further modes predict no better than d does
    modes, rest = _field_model(centred, mode_count or (enough if 2 * enough < most else most))
    rest += _LEAST_VARIANCE * (squared_norms(modes, 1).max() or 1.0)
    variance = (noise / unit) ** 2
    if variance:
        request = replace(request, noise=np.full(len(rest), variance))
    sites = _pick(modes, rest, replace(request, scores="exact"), make_rule)
    unread = Sensors(sites[:0], mean, modes, modes[:0], rest[:0], rest, variance, unit)
    return unread.at(sites)
