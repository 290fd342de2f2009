"""The net flux along each edge, kept accurate where the two directions all but cancel.

In a reversible chain it is the current W_xy·(q_y − q_x) for the committor q. Inside a deep well,
W is large and q is the same in all its digits, so that formula gives noise. But the currents into
the well are known, and they decide those within it. So the well is solved again as a network of its
own, with its potential measured from one of its states, and so on for the wells within that.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.types import Floats, Mask
from colsel.linalg.laplacian import Laplacian
from colsel.markov.graphs import find_components, leaders

_CANCELLATION = (1e-6, 1e-2)
_SMOOTH = 10.0
"""A difference is kept if it is at least `_SMOOTH`/n of its terms, or the nearest fraction in the
range `_CANCELLATION`. On n states a smooth potential changes by about 1/n along an edge, so a
stricter test would solve the whole chain again many times."""
_ROUNDING = 1e-15
"""A difference under this fraction of its terms has no digit left."""
_BALANCED = 1e-12
"""Two directions that agree to this are taken to be in detailed balance."""
_ACCURACY = 1e-10
_FLOOR = 1e-12
"""An iterative solve has `_ACCURACY` in each entry above this fraction of the largest."""


class Edges(NamedTuple):
    """Each pair of neighbours once, with its weight. A current runs from `tails` to `heads`."""

    tails: Indices
    heads: Indices
    weights: Floats

    def subset(self, chosen: Mask | Indices) -> "Edges":
        """The `chosen` edges."""
        return Edges(self.tails[chosen], self.heads[chosen], self.weights[chosen])


def reversible_net(flux: Any, forward: Floats, backward: Floats, ends: Mask) -> Any:
    """The net flux as CSR, given both committors and which states are the source's or target's."""
    upper = sparse.triu(flux, format="coo")
    edges = Edges(upper.row, upper.col, upper.data)

    # The two committors sum to 1, and the smaller has the more digits.
    near_source = forward[edges.tails] < backward[edges.tails]
    before = np.where(near_source, forward[edges.tails], backward[edges.heads])
    after = np.where(near_source, forward[edges.heads], backward[edges.tails])
    sizes = edges.weights * (after + before)
    currents = edges.weights * (after - before)

    doubtful = _in_doubt(edges, currents, sizes, ends)
    return _as_net(edges, _settled(edges, currents, doubtful, ends), len(ends))


def driven_net(gross: Any, ends: Mask) -> Any:
    """The net of a CSR `gross` flux. Where its two directions cancel, conservation decides."""
    pairs = sparse.triu(gross + 1j * gross.T, format="coo")
    edges = Edges(pairs.row, pairs.col, pairs.data.real + pairs.data.imag)
    currents = pairs.data.real - pairs.data.imag
    doubtful = abs(currents) < _BALANCED * edges.weights
    doubtful &= _in_doubt(edges, currents, edges.weights, ends)
    return _as_net(edges, _settled(edges, currents, doubtful, ends), len(ends))


def _in_doubt(edges: Edges, currents: Floats, sizes: Floats, ends: Mask) -> Mask:
    """The currents whose rounding error matters. Those that are only noise are set to zero.

    `sizes` are the sums of the terms that each is the difference of. An error is harmless if it is
    small beside the current itself, or beside the sure currents that pass one of its two states.
    """
    currents[abs(currents) < _ROUNDING * sizes] = 0
    least = np.clip(_SMOOTH / len(ends), *_CANCELLATION) * sizes
    sure = np.where(abs(currents) >= least, abs(currents), 0)
    passing = np.bincount(edges.tails, sure, len(ends)) + np.bincount(edges.heads, sure, len(ends))
    doubtful = np.maximum(passing[edges.tails], passing[edges.heads]) < least
    return doubtful & ~ends[edges.tails] & ~ends[edges.heads]


def _settled(edges: Edges, currents: Floats, doubtful: Mask, ends: Mask) -> Floats:
    """`currents`, with the `doubtful` ones found again from all the others."""
    n = len(ends)
    inflow = np.zeros(n)
    passing = np.zeros(n)
    left = np.arange(len(currents))
    while doubtful.any():
        # What the edges that are now settled bring to each state.
        known = currents[left[~doubtful]]
        for states, sign in (edges.heads[~doubtful], 1), (edges.tails[~doubtful], -1):
            inflow += sign * np.bincount(states, known, n)
            passing += np.bincount(states, abs(known), n)

        left = left[doubtful]
        edges = edges.subset(doubtful)
        currents[left], doubtful = _within_wells(edges, inflow, passing)
    return currents


def _within_wells(edges: Edges, inflow: Floats, passing: Floats) -> tuple[Floats, Mask]:
    """The currents that carry `inflow` along `edges`, and which of them are still in doubt."""
    inside = np.zeros(len(inflow), bool)
    inside[edges.tails] = inside[edges.heads] = True
    numbers = np.cumsum(inside, dtype=edges.tails.dtype) - 1
    edges = Edges(numbers[edges.tails], numbers[edges.heads], edges.weights)
    size = np.count_nonzero(inside)
    upper = sparse.csr_array((edges.weights, (edges.tails, edges.heads)), (size, size))
    weights = upper + upper.T

    # Each well is grounded at its busiest state, so that no rounding flows into a dead end.
    ground = leaders(passing[inside], find_components(weights))
    is_ground = np.zeros(size, bool)
    is_ground[ground] = True

    # Sources and sinks are solved for apart, which needs no subtraction.
    injected = np.maximum(np.outer(inflow[inside], [1, -1]), 0)
    injected[ground] = 0
    parts = Laplacian(weights).attempt(
        lambda laplacian: laplacian.grounded(ground).solve(injected, _ACCURACY, _FLOOR)
    )
    potentials = parts[:, 0] - parts[:, 1]
    heights = parts.sum(axis=1)
    currents = edges.weights * (potentials[edges.tails] - potentials[edges.heads])
    sizes = edges.weights * (heights[edges.tails] + heights[edges.heads])
    return currents, _in_doubt(edges, currents, sizes, is_ground)


def _as_net(edges: Edges, currents: Floats, n: int) -> Any:
    """A CSR array with each current in the direction that makes it positive."""
    flowing = currents != 0
    edges = edges.subset(flowing)
    ahead = currents[flowing] > 0
    rows = np.where(ahead, edges.tails, edges.heads)
    columns = np.where(ahead, edges.heads, edges.tails)
    return sparse.csr_array((abs(currents[flowing]), (rows, columns)), (n, n))
