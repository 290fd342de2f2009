"""Tell a real circulation in counts of transitions from the noise of sampling.

Under detailed balance, each of the moves seen along an edge goes either way with the odds that the
most likely reversible chain gives. Both tests weigh the net counts against that binomial noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.graphs import off_diagonal, sources, with_entries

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
_PLAIN = 3.0
"""The margin, as a factor on the variances, that makes a circulation plain."""
_GENTLE = 0.3
_STEEP_SHARE = 0.05
"""Up to this slope the odds are linear in it, to well within `_FAINT`. Few moves may be steeper."""


@dataclass(frozen=True)
class _Surplus:
    """For each edge x → y, both ways: the count less the reversible one, and its noise."""

    moves: Any
    """The counts of both directions together, as CSR."""
    net: Floats
    variances: Floats


def _cycles(graph: Any) -> int:
    """The independent cycles of a connected symmetric graph."""
    return graph.nnz // 2 - graph.shape[0] + 1


def circulates(counts: Any, flux: Any, stationary: Floats, overlap: float, known: bool) -> bool:
    """Whether strongly connected `counts` rule out their reversible estimate, `flux` and π.

    One event may have been counted up to `overlap` times, as by a sliding window. If that is not
    `known` for sure, the counts may show that it was more.
    """
    if not _cycles(flux):
        return False
    x = sources(flux)
    y = flux.indices
    per_flux = counts.sum(axis=1) / stationary
    forward = flux.data * per_flux[x]
    backward = flux.data * per_flux[y]
    moves = forward + backward
    net = counts[x, y] - forward
    return _too_large(
        _Surplus(with_entries(flux, moves), net, forward * backward / moves), overlap, known
    )


def plainly_circulates(counts: Any, overlap: float, known: bool) -> bool:
    """Whether one solve shows a circulation so strong that the reversible estimate is not needed.

    That estimate takes hundreds of steps on a large driven chain. Its first gives the log odds of
    each edge, if they are small.
    """
    pairs = off_diagonal(counts)
    pairs = pairs + 1j * pairs.T.tocsr()
    moves = pairs.data.real + pairs.data.imag
    half_net = (pairs.data.real - pairs.data.imag) / 2
    graph = with_entries(pairs, moves)
    if (4 * half_net**2 / moves).mean() < _PLAIN / 2:
        return False

    # The part of the net counts that a gradient explains.
    x = sources(graph)
    y = graph.indices
    laplacian = Laplacian(graph)
    solver = laplacian.grounded(np.array([laplacian.degrees.argmax()]))
    potential = solver.solve(np.bincount(x, half_net).astype(float)[:, None], 1e-6)[:, 0]
    slopes = potential[x] - potential[y]
    steep = abs(slopes) > _GENTLE
    if moves[steep].sum() > _STEEP_SHARE * moves.sum():
        return False
    net = np.where(steep, 0, half_net - moves * slopes)
    if 4 * (net**2 / moves).sum() < _FAINT * moves.sum():
        return False
    return _too_large(_Surplus(graph, net, moves / 4), _PLAIN * overlap, known)


def _too_large(surplus: _Surplus, overlap: float, known: bool) -> bool:
    many = _cycles(surplus.moves) > _FEW_CYCLES
    if not known and many and overlap >= 1:
        squares = surplus.net**2 / surplus.variances
        overlap = max(overlap, _apparent_overlap(squares, surplus.moves.data))
    return _edges_differ(surplus, overlap) or (many and _slow_modes_turn(surplus, overlap))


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


def _edges_differ(surplus: _Surplus, overlap: float) -> bool:
    """Pearson's test, with the χ² law stretched to the variance that small counts give it."""
    from scipy.special import chdtri

    statistic = (surplus.net**2 / surplus.variances).sum() / 2 / overlap
    kurtosis = 1 / surplus.variances - 6 / surplus.moves.data
    stretch = max(1 + kurtosis.mean() / 2, 1.0)
    return bool(statistic > stretch * chdtri(max(_cycles(surplus.moves), 1) / stretch, _RARE))


def _slow_modes_turn(surplus: _Surplus, overlap: float) -> bool:
    """Whether the walk goes round in the plane of two slow modes.

    A drift that is faint on each edge adds up along a long cycle, where Pearson's test would
    lose it among the many short ones.
    """
    laplacian = Laplacian(surplus.moves)
    visits = laplacian.degrees[:, None]
    solver = laplacian.grounded(np.array([visits.argmax()]))
    modes = np.random.default_rng(0).standard_normal((len(visits), _SLOW_MODES)) / np.sqrt(visits)
    for _ in range(2):  # inverse iteration
        modes -= (visits * modes).sum(axis=0) / visits.sum()
        modes = solver.solve(visits * modes, 1e-3)
    modes -= (visits * modes).sum(axis=0) / visits.sum()
    modes = np.linalg.svd(np.sqrt(visits) * modes, full_matrices=False)[0] / np.sqrt(visits)

    # Each edge sweeps out an area in the plane, and the areas of the net counts must cancel.
    here = modes.T[:, sources(surplus.moves)]
    there = modes.T[:, surplus.moves.indices]
    for a in range(_SLOW_MODES):
        for b in range(a):
            areas = here[a] * there[b] - here[b] * there[a]
            variance = 2 * overlap * (surplus.variances @ areas**2)  # each edge is listed twice
            if (surplus.net @ areas) ** 2 > _SPREADS**2 * variance:
                return True
    return False
