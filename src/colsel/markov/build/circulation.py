"""Tell a real circulation in counts of transitions from the noise of sampling.

Under detailed balance, each of the moves seen along an edge goes either way with the odds that the
most likely reversible chain gives. Both tests weigh the net counts against that binomial noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.graphs import sources, with_entries

_RARE = 1e-6
"""The chance that a test calls the counts of a reversible chain driven."""
_FEW_CYCLES = 30
"""With no more independent cycles, the test of all edges misses none of them."""
_SLOW_MODES = 4
_SPREADS = 5.3
"""The normal deviate for `_RARE`, shared among the six pairs of slow modes."""
MOST_OVERLAP = 50
"""The most times that a matrix of counts is believed to have counted one event."""
_FAINT = 0.04
"""A mean squared asymmetry of the busy edges that overlap may explain: a fifth of their moves."""


@dataclass(frozen=True)
class _Surplus:
    """For each edge x → y, both ways: the count less the reversible one, and its noise."""

    x: Indices
    y: Indices
    net: Floats
    moves: Floats
    """The counts of both directions together."""
    variances: Floats


def circulates(counts: Any, flux: Any, stationary: Floats, overlap: float, known: bool) -> bool:
    """Whether strongly connected `counts` rule out their reversible estimate, `flux` and π.

    One event may have been counted up to `overlap` times, as by a sliding window. If that is not
    `known` for sure, the counts may show that it was more.
    """
    cycles = flux.nnz // 2 - len(stationary) + 1
    if not cycles:
        return False
    x = sources(flux)
    y = flux.indices
    per_flux = counts.sum(axis=1) / stationary
    forward = flux.data * per_flux[x]
    backward = flux.data * per_flux[y]
    moves = forward + backward
    net = counts[x, y] - forward
    variances = forward * backward / moves
    if not known and cycles > _FEW_CYCLES and overlap >= 1:
        overlap = max(overlap, _apparent_overlap(net**2 / variances, moves))
    surplus = _Surplus(x, y, net / overlap, moves / overlap, variances / overlap)
    if _edges_differ(surplus, cycles, overlap):
        return True
    return cycles > _FEW_CYCLES and _slow_modes_turn(surplus, with_entries(flux, moves))


def _apparent_overlap(squares: Floats, moves: Floats) -> float:
    """The overlap that explains the scatter of many busy edges, or 1 if none plausibly does.

    Overlap scatters the edges at random. A real drive is then left to show in the slow modes.
    """
    order = np.argsort(-moves)
    count = np.searchsorted(np.cumsum(moves[order]), moves.sum() / 2)
    busy = order[: max(count, 2 * _FEW_CYCLES)]
    scatter = max(squares[busy].mean(), squares.mean())
    if scatter > MOST_OVERLAP or squares[busy].sum() > _FAINT * moves[busy].sum():
        return 1.0
    return 2 * scatter  # the fit has absorbed up to half of the scatter


def _edges_differ(surplus: _Surplus, cycles: int, overlap: float) -> bool:
    """Pearson's test, with the χ² law stretched to the variance that small counts give it."""
    from scipy.special import chdtri

    statistic = (surplus.net**2 / surplus.variances).sum() / 2
    kurtosis = 1 / (surplus.variances * overlap) - 6 / (surplus.moves * overlap)
    stretch = max(1 + kurtosis.mean() / 2, 1.0)
    return bool(statistic > stretch * chdtri(cycles / stretch, _RARE))


def _slow_modes_turn(surplus: _Surplus, moves: Any) -> bool:
    """Whether the walk goes round in the plane of two slow modes.

    A drift that is faint on each edge adds up along a long cycle, where Pearson's test would
    lose it among the many short ones.
    """
    laplacian = Laplacian(moves)
    visits = laplacian.degrees[:, None]
    solver = laplacian.grounded(np.array([visits.argmax()]))
    modes = np.random.default_rng(0).standard_normal((len(visits), _SLOW_MODES)) / np.sqrt(visits)
    for _ in range(2):  # inverse iteration
        modes -= (visits * modes).sum(axis=0) / visits.sum()
        modes = solver.solve(visits * modes, 1e-3)
    modes -= (visits * modes).sum(axis=0) / visits.sum()
    modes = np.linalg.svd(np.sqrt(visits) * modes, full_matrices=False)[0] / np.sqrt(visits)

    # Each edge sweeps out an area in the plane, and the areas of the net counts must cancel.
    here = modes.T[:, surplus.x]
    there = modes.T[:, surplus.y]
    for a in range(_SLOW_MODES):
        for b in range(a):
            areas = here[a] * there[b] - here[b] * there[a]
            if (surplus.net @ areas) ** 2 > 2 * _SPREADS**2 * (surplus.variances @ areas**2):
                return True
    return False
