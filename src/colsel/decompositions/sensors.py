"""Sensor placement: the sites whose readings best predict a whole field.

The field is modelled as Gaussian, with the snapshots' mean and the covariance BBᵀ + diag(d). B
holds the modes, and d the variance at each site that they miss. The trace of the Nyström residual
of that covariance is the expected squared error, so nuclear selection is greedy A-optimal design.
Since d is positive, sensors beyond the number of modes still add something.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, squared_norms, tall_product
from colsel.linalg.products import as_products
from colsel.linalg.svd import leading_triplets
from colsel.operators.protocols import Traits
from colsel.operators.stored import STORED
from colsel.selection.request import checked_request
from colsel.selection.select import select

Floats: TypeAlias = NDArray[np.float64]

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
class Sensors:
    """Sites in the order they were picked, and the posterior mean of the field given them."""

    sites: Indices
    mean: Floats
    modes: Floats
    """B, with one row for each site, in a unit that `gain` undoes."""
    gain: Floats
    """Takes centred readings to the modes' amplitudes."""
    trust: Floats
    """The share of a reading's misfit that is the field's own, and not the sensor's noise."""

    def reconstruct(self, readings: Floats) -> Floats:
        """One field for each row of `readings`."""
        centred = readings - self.mean[self.sites]
        field = (centred @ self.gain) @ self.modes.T
        field[:, self.sites] += self.trust * (centred - field[:, self.sites])
        field += self.mean
        return field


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


def _pick(modes: Floats, rest: Floats, k: int, **options: Any) -> Indices:
    """The first picks matter most and get exact scores. Among many sites the rest are sampled."""
    request = checked_request(len(rest), k, scores="exact", **options)
    if len(rest) > _FEW_SITES and request.method == "nuclear" and not request.refine:
        first = min(len(request.include) + _EXACT_PICKS, k)
        include = select(_Covariance(modes, rest), replace(request, k=first)).indices
        if first == k:
            return include
        request = replace(request, include=include, scores="sampled")
    return select(_EntrywiseCovariance(modes, rest), request).indices


def place_sensors(
    snapshots: Floats, k: int, mode_count: int | None, noise: float, **options: Any
) -> Sensors:
    """Pick `k` columns of `snapshots`, whose sensors add errors of standard deviation `noise`."""
    mean = snapshots.mean(axis=0)
    centred = snapshots - mean
    unit = float(max(centred.max(), -centred.min(), noise)) or 1.0
    centred /= unit
    most = min(centred.shape)
    enough = 3 * k + 30  # further modes predict no better than d does
    modes, rest = _field_model(centred, mode_count or (enough if 2 * enough < most else most))
    rest += _LEAST_VARIANCE * (squared_norms(modes, 1).max() or 1.0)
    unexplained = rest + (noise / unit) ** 2
    sites = _pick(modes, unexplained, k, **options)

    # The posterior mean of the amplitudes is ridge regression on the whitened readings.
    spread = np.sqrt(unexplained[sites])[:, None]
    U, s, Vh = np.linalg.svd(modes[sites] / spread, full_matrices=False)
    gain = (U / spread * (s / (1 + s * s))) @ Vh
    return Sensors(sites, mean, modes, gain, (rest / unexplained)[sites])
