"""Where states and macrostates lie in a picture: as given, or close if they exchange quickly."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from colsel._base.arrays import Indices, to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.lumping.resistances import resistances

_WIDEST = 3.5
"""Commute times span decades, so lengths go by their logarithm, from 1 to at most this."""
_A_DECADE = 0.9
"""The length that a factor of ten adds, if there is room."""
_APART = 1.3
"""Nodes that no path joins are this much further apart than any others."""
_STEPS = 120
_CLEARANCE = 0.8
_PUSH = 4.0
"""A pair nearer than `_CLEARANCE` counts this many times as much, which keeps nodes apart."""
_NUDGE = 0.1
"""Nodes start this far from their classical places, which can coincide."""
_OFF_EDGE = 0.25
_CLEARING_STEPS = 20
_MOST_CLEARED = 30
"""Among more nodes there is no room to keep them all off the edges."""
_DIRECT = 0.2
"""An edge is drawn if it carries this share of the exchange between its two ends."""


def _exchange(chain: Any) -> Floats:
    """The flux between each two nodes, both ways. If some are transient, the rates stand in."""
    moves = chain.flux.toarray()
    if not chain.stationary.all():
        moves = np.maximum(np.array(chain.rates), 0)
    return (moves + moves.T) / 2


def kinetic_layout(chain: Any) -> Floats:
    """k × 2 places whose distances follow the logarithm of the commute times, the longest level."""
    k = len(chain)
    if k <= 2:
        return np.column_stack([np.arange(k, dtype=float), np.zeros(k)])
    weights = _exchange(chain)
    lengths = _lengths(weights)

    # Classical scaling gives a start.
    centred = lengths**2 - (lengths**2).mean(axis=0)
    values, vectors = np.linalg.eigh(-(centred - centred.mean(axis=1, keepdims=True)) / 2)
    places = vectors[:, -2:] * np.sqrt(abs(values[-2:]))
    places += _NUDGE * np.random.default_rng(0).standard_normal(places.shape)

    # Stress majorization: each node moves towards where the others would have it.
    for _ in range(_STEPS):
        distances = np.maximum(cdist(places, places), 1e-9)
        springs = np.where(distances < _CLEARANCE, _PUSH, 1) / np.maximum(lengths, 1) ** 2
        np.fill_diagonal(springs, 0)
        pulls = springs * lengths / distances
        wanted = (springs - pulls) @ places + pulls.sum(axis=1, keepdims=True) * places
        places = (places + wanted / springs.sum(axis=1, keepdims=True)) / 2
    if k <= _MOST_CLEARED:
        _clear_edges(places, *main_edges(weights))

    # The long axis is level, with the first node to the upper left.
    places -= places.mean(axis=0)
    places = places @ np.linalg.svd(places, full_matrices=False)[2].T
    return places * np.where(places[0] > 0, [-1, 1], [1, -1])


def main_edges(weights: Floats) -> tuple[Indices, Indices]:
    """A spanning tree of the largest symmetric `weights`, and the edges that no detour replaces."""
    upper = np.triu(weights, 1)
    ranks = np.zeros(upper.shape)
    ranks[upper > 0] = 1 + np.argsort(np.argsort(-upper[upper > 0]))
    in_tree = minimum_spanning_tree(ranks).toarray() > 0
    direct = weights * _commute_times(weights) >= _DIRECT
    rows, columns = np.nonzero(np.triu(in_tree | in_tree.T | direct, 1))
    return rows, columns


def _clear_edges(places: Floats, first: Indices, second: Indices) -> None:
    """Move nodes off the edges that pass them, which would seem to end there."""
    for _ in range(_CLEARING_STEPS):
        along = places[second] - places[first]
        lengths = np.hypot(*along.T)[:, None]
        normals = along[:, ::-1] * [1, -1] / lengths
        offsets = places - places[first, None]
        fractions = (offsets @ along[:, :, None])[..., 0] / lengths**2
        gaps = (offsets @ normals[:, :, None])[..., 0]

        # Entry [edge, node] is how far the node gives way. The edge's ends yield as much in all.
        passing = abs(fractions - 0.5) < 0.45
        pushes = np.copysign(np.maximum(_OFF_EDGE - abs(gaps), 0), gaps) * passing / 4
        places += pushes.T @ normals
        for ends in first, second:
            np.subtract.at(places, ends, pushes.sum(axis=1, keepdims=True) * normals / 2)


def _commute_times(weights: Floats) -> Floats:
    """The resistances of symmetric `weights`; 0 between nodes that no path joins."""
    _, components = connected_components(weights > 0, directed=False)
    return resistances(weights, components)


def _lengths(weights: Floats) -> Floats:
    commutes = _commute_times(weights)
    joined = commutes > 0
    lengths = np.ones(commutes.shape)
    if joined.any():
        decades = np.log10(commutes[joined]) - np.log10(commutes[joined].min())
        lengths[joined] += decades * min(_A_DECADE, (_WIDEST - 1) / max(decades.max(), 1))
    lengths[~joined] = _APART * lengths.max()
    np.fill_diagonal(lengths, 0)
    return lengths


def state_coordinates(model: Any, coordinates: Any) -> Floats:
    """Two coordinates for each state of the full chain."""
    full = model.full
    if hasattr(coordinates, "keys"):
        by_label = hasattr(coordinates, "index")
        names = list(coordinates.index if by_label else coordinates)
        rows = np.full(len(full), -1)
        found = full.directory.search(names)
        rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        if rows.min() < 0:
            raise InputError(
                f"coordinates has nothing for state {full.directory.name(rows.argmin())}"
            )
        coordinates = np.asarray(coordinates if by_label else list(coordinates.values()))[rows]
    points = to_host(as_matrix(coordinates, "coordinates"))
    require_finite(points, "coordinates")
    if len(points) != len(full) or points.shape[1] < 2:
        raise InputError(
            f"coordinates has shape {points.shape}, but needs two columns and a row for each of "
            f"the {len(full):,} states, in the order of their labels; or give it by label"
        )
    return points[:, :2].real
