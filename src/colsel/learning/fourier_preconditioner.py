"""A preconditioner for SKS + shift from the strongest terms of the kernel's Fourier series.

With cas = cos + sin, those terms are FFᵀ for F[i, ω] = S[i]·√weight(ω)·cas(ω·x[i]). Since
cas a·cas b = cos(a − b) + sin(a + b), all of FᵀF comes from one transform of S² onto twice the
frequencies. F is applied by transforms too, so neither time nor memory grows as n times the rank.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from colsel._base.arrays import Indices
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.linalg.krylov.block_cg import Map
from colsel.operators.fourier_grid import FourierGrid
from colsel.operators.fourier_sums import Transform

_LEAST_SHIFT = 1e-10
"""Under this share of the largest eigenvalue, Woodbury's formula would magnify the transforms'
errors beyond the answer."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The modes of a grid, strongest first, for points of squared scaling `masses`."""

    grid: FourierGrid
    masses: Floats
    order: Indices
    weights: Floats

    @staticmethod
    def of(grid: FourierGrid, masses: Floats) -> "Spectrum":
        """Sort the modes."""
        weights = grid.weights().ravel()
        order = np.argsort(-weights, kind="stable")
        return Spectrum(grid, masses, order, weights[order])

    def level(self, rank: int) -> float:
        """About the largest eigenvalue that `rank` modes leave, if the points fill the box."""
        return float(self.masses.sum() * self.weights[min(rank, len(self.weights) - 1)])

    def preconditioner(self, rank: int, shift: float) -> Map:
        """About a multiple of (SKS + shift)⁻¹, from up to `rank` modes."""
        grid = self.grid
        shift = max(shift + self.level(rank), _LEAST_SHIFT * self.level(0))

        # Cut between unequal weights, so that ω and −ω stay together and their sines cancel.
        rank = int(np.sum(self.weights > self.weights[min(rank, len(self.weights) - 1)]))
        if not rank:
            return np.copy
        modes = np.array(np.unravel_index(self.order[:rank], grid.shape)).T
        modes -= np.array(grid.shape) // 2
        highest = abs(modes).max(axis=0)
        roots = np.sqrt(self.weights[:rank])

        gram = self._gram(modes, highest)
        gram *= roots
        gram *= roots[:, None]
        gram.flat[:: rank + 1] += shift
        factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)

        shape = tuple(2 * highest + 1)
        transform = Transform(grid, shape)
        places = tuple((modes + highest).T)
        scaling = np.sqrt(self.masses[grid.inside])

        def apply(block: Floats) -> Floats:
            # Woodbury's formula: shift·(FFᵀ + shift)⁻¹ = I − F(FᵀF + shift)⁻¹Fᵀ.
            result = block.copy()
            for column in result.T:
                sums = transform.to_modes(scaling * column[grid.inside])[places]
                inner = cho_solve(factor, roots * (sums.real + sums.imag), check_finite=False)
                series = np.zeros(shape)
                series[places] = roots * inner
                values = transform.to_points(series)
                column[grid.inside] -= scaling * (values.real - values.imag)

            # A point outside the box is taken to be alone.
            result[grid.outside] *= shift / (shift + self.masses[grid.outside, None])
            return result

        return apply

    def _gram(self, modes: Indices, highest: Indices) -> Floats:
        """Σ mass·cas(a·x)·cas(b·x) over the points, for each pair of `modes`."""
        shape = tuple(4 * highest + 1)
        sums = Transform(self.grid, shape).to_modes(self.masses[self.grid.inside]).ravel()

        # Positions in the flattened array add and subtract as the modes do.
        centre = len(sums) // 2
        offsets = np.ravel_multi_index(tuple((modes + 2 * highest).T), shape) - centre
        gram = np.empty((len(modes), len(modes)))
        for rows in tiles(len(modes), 64):
            own = centre + offsets[rows, None]
            gram[rows] = sums.real[own - offsets] + sums.imag[own + offsets]
        return gram
