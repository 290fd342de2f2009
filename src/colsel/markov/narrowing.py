"""Narrower brackets on the timescales, for one more solve a pick.

Let K be the inverse generator, in a basis that is orthonormal in energy. The projective modes ψ
span a block diag(τ). The rest is the functions that vanish at the picks, on which K is at most ε₂,
and the modes reach those only through the span of G·Π·ψ. Projecting on that span too gives lower
bounds. Putting ε₂ in place of its block gives upper ones. Both err by about ε₂²/τ, not by ε₂.
"""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.markov.network import Network
from colsel.markov.solve.spectrum import centring, graded_modes

_SOLVES = 1e-10
_WEAK = 1e-5
"""A direction that is coupled by less than this share of ε₂ is left out of the lower bounds, since
normalizing it would magnify the errors of the solves."""
_MARGIN = 1e-4
_RELATIVE_MARGIN = 1e-11
"""The shares of ε₂ and of a timescale by which its bracket is widened, for those errors."""
_SURE = 1e-6
"""A mode whose timescale is in more doubt than this is left out of the lower bounds."""


def narrowed_times(
    chain: Network, picks: Indices, modes: Floats, rates: Floats, doubt: Floats, most: float
) -> tuple[Floats, Floats]:
    """Lower and upper bounds on the slowest inverse decay rates, in descending order.

    Args:
        chain: The full chain.
        picks: The ground, whose committors span the `modes`.
        modes: The projective model's eigenfunctions, orthonormal under π.
        rates: Their decay rates.
        doubt: The share of each timescale that may come from rounding.
        most: An upper bound on ε₂.
    """
    # Times are in units of ε₂, which keeps their squares in range.
    root = np.sqrt(chain.stationary)[:, None]
    loads = chain.stationary[:, None] * modes
    solved = chain.laplacian.attempt(lambda solver: solver.grounded(picks).solve(loads, _SOLVES))
    solved /= most
    coupling = loads.T @ solved
    solved = centring(chain)(root * solved)
    overlaps = solved.T @ solved
    times = 1 / rates / most

    strengths, directions = np.linalg.eigh(coupling)
    strengths = strengths.clip(0, 1)
    upper = _eigenvalues(times, directions * np.sqrt(strengths), np.diag(np.sqrt(1 - strengths)))
    upper = np.maximum(upper, 1) * (1 + _RELATIVE_MARGIN) + _MARGIN

    sure = np.flatnonzero(doubt < _SURE)
    strengths, directions = np.linalg.eigh(coupling[np.ix_(sure, sure)])
    directions = directions[:, strengths > _WEAK]
    strengths = strengths[strengths > _WEAK]
    whitening = directions / np.sqrt(strengths)
    rest = whitening.T @ overlaps[np.ix_(sure, sure)] @ whitening - np.diag(strengths)
    squares, axes = np.linalg.eigh(rest)
    lower = _eigenvalues(
        times[sure], directions * np.sqrt(strengths), axes * np.sqrt(np.maximum(squares, 0))
    )
    lower = lower * (1 - _RELATIVE_MARGIN - doubt[sure].sum()) - _MARGIN
    return most * np.maximum(lower, 0), most * upper


def _eigenvalues(times: Floats, coupling: Floats, rest: Floats) -> Floats:
    """Those of FFᵀ, descending, for F = [[diag √times, 0], [couplingᵀ, rest]]."""
    factor = np.block([[np.diag(np.sqrt(times)), np.zeros(coupling.shape)], [coupling.T, rest]])
    return graded_modes(factor)[0][::-1]
