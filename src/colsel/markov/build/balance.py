"""Detailed balance: the stationary distribution and symmetric flux behind a matrix of rates."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.graphs import (
    find_components,
    leaders,
    row_lengths,
    sources,
    transposed_entries,
    with_entries,
)
from colsel.markov.labels import Directory
from colsel.markov.network import Network

TOLERANCE = 1e-2
"""How far, relatively, the flux along an edge may differ between its two directions."""
_ROUNDING = 2e-3
"""The most that printing rates to four digits can unbalance one edge."""
_HOPELESS = 30 * TOLERANCE
"""Rounding along a path does not add up to such a gap in log π, so no fit is tried."""
_FIT_ACCURACY = 1e-6
"""The accuracy of the fit's solve, far below `_ROUNDING`."""
_LEAST_LOG = -640
"""The least log of a ratio of populations: 1e-278 leaves room for the rates in a flux."""
_UNDERFLOW = 1e-305
"""Added to both fluxes of an edge, so that two that underflow count as equal."""
_CACHED_EDGES = 2**14
"""The edges handled at once, whose temporaries then stay in the cache."""

OPEN_WEIGHTS = (
    "the rates leave the components' weights open, so each weighs by its number of states"
)
_SHORT_CYCLE = 3 * TOLERANCE
"""The log of the ratio between the two ways round a cycle that rounding may always explain."""


def mean_flux(matrix: Any, back: Floats, stationary: Floats) -> tuple[Any, float]:
    """The mean of the flux each way along each edge, and their largest relative gap.

    `back` holds the reverse entries of `matrix`.
    """
    flux = np.repeat(stationary, row_lengths(matrix))
    flux *= matrix.data
    worst_ratio = 1.0
    for part in tiles(len(flux), _CACHED_EDGES):
        forward = flux[part]
        reverse = stationary.take(matrix.indices[part], mode="wrap")  # "wrap" checks no bounds
        reverse *= back[part]
        ratios = (forward + _UNDERFLOW) / (reverse + _UNDERFLOW)
        worst_ratio = max(worst_ratio, float(ratios.max()))
        forward += reverse
        forward *= 0.5
    return with_entries(matrix, flux), 1 - 1 / worst_ratio


def is_balanced(matrix: Any, back: Floats, mismatch: float) -> bool:
    """Whether rounding explains the gaps, of up to `mismatch`, on every edge and every cycle."""
    if mismatch > TOLERANCE:
        return False
    if mismatch * np.sqrt(matrix.shape[0]) < _ROUNDING:  # no cycle is long enough to fail
        return True
    return not _circulates(matrix, back)


def _allowance(lengths: Floats) -> Floats:
    """What the rounding of this many edges can add up to. Its errors partly cancel."""
    return _SHORT_CYCLE + _ROUNDING * np.sqrt(lengths)


def _circulates(rates: Any, back: Floats) -> bool:
    """Whether the product of the rates round some cycle differs between its two ways (Kolmogorov).

    Each edge closes one cycle with the spanning forest, and those cycles generate all the others.
    """
    parent, _ = _spanning_forest(rates)
    logs = _logs_along_tree(rates, back, parent)
    depths = _depths(parent)
    origin = sources(rates)
    target = rates.indices
    gaps = np.log(rates.data) - np.log(back) - (logs[target] - logs[origin])
    return bool((gaps > _allowance(depths[origin] + depths[target] + 1)).any())


def _drifts(rates: Any, back: Floats, stationary: Floats) -> bool:
    """Whether small gaps between `stationary` and the rates add up along some path."""
    parent, _ = _spanning_forest(rates)
    logs = np.log(stationary)
    own = _summed_to_root(parent, logs - logs[parent])
    gaps = abs(own - _logs_along_tree(rates, back, parent))
    return bool((gaps > _allowance(_depths(parent))).any())


def from_logs(logs: Floats, names: Directory, components: Indices | None = None) -> Floats:
    """Normalized exp(`logs`). With `components`, each of them weighs by its number of states."""
    if components is None:
        components = np.zeros(len(logs), np.intp)
    peaks = logs[leaders(logs, components)]
    logs = logs - peaks[components]
    if logs.min() < _LEAST_LOG:
        raise InputError(
            f"state {names.name(logs.argmin())} is 1e{logs.min() / np.log(10):.0f} times as likely "
            "as the most populated state, which double precision cannot hold: drop such states "
            "or raise the temperature"
        )
    weights = np.exp(logs)
    scales = np.bincount(components) / np.bincount(components, weights)
    return weights * scales[components] / len(logs)


def balanced_network(rates: Any, names: Directory, stationary: Floats | None) -> Network | None:
    """The network of `rates` (CSR, no diagonal), or None if they break detailed balance."""
    back = transposed_entries(rates)
    if back is None:
        return None
    if stationary is not None:
        flux, mismatch = mean_flux(rates, back, stationary)
        if not is_balanced(rates, back, mismatch):
            return None
        if mismatch > _ROUNDING and _drifts(rates, back, stationary):
            return None
        return Network(flux, stationary, names.labels, mismatch=mismatch)

    parent, components = _spanning_forest(rates)
    logs = _logs_along_tree(rates, back, parent)
    if np.ptp(logs) > -_LEAST_LOG and _circulates(rates, back):
        return None  # the logs mean nothing, and their range is no error
    stationary = from_logs(logs, names, components)
    flux, mismatch = mean_flux(rates, back, stationary)
    if mismatch > TOLERANCE:
        # Rounding adds up along long paths, so try a least-squares fit to all the edges.
        fitted = _fitted_logs(rates, back, logs, components)
        if fitted is None:
            return None
        stationary = from_logs(fitted, names, components)
        flux, mismatch = mean_flux(rates, back, stationary)
        if not is_balanced(rates, back, mismatch):
            return None
    notes = (OPEN_WEIGHTS,) if components.any() else ()
    return Network(flux, stationary, names.labels, mismatch=mismatch, notes=notes)


def _spanning_forest(rates: Any) -> tuple[Indices, Indices]:
    """Each state's parent on a shortest path to its component's root, and the components.

    A root is a state with most neighbours, and is its own parent.
    """
    n = rates.shape[0]
    lengths = row_lengths(rates)
    components = np.zeros(n, np.intp)
    root = lengths.argmax()
    if lengths[root] == n - 1:  # the root neighbours every state
        return np.full(n, root, rates.indices.dtype), components
    reached, parent = csgraph.breadth_first_order(rates, root)
    if len(reached) == n:
        parent[root] = root
        return parent, components

    # One search covers all the components, from an extra state that leads to all their roots.
    components = find_components(rates)
    roots = leaders(lengths.astype(float), components)
    indices = np.append(rates.indices, roots)
    starts = np.append(rates.indptr, len(indices))
    joined = sparse.csr_array((np.ones(len(indices)), indices, starts), (n + 1, n + 1))
    _, parent = csgraph.breadth_first_order(joined, n)
    parent[roots] = roots
    return parent[:n], components


def _logs_along_tree(rates: Any, back: Floats, parent: Indices) -> Floats:
    """log π, less that of each state's root, from the rates along the spanning forest."""
    # Detailed balance: π_x / π_parent = rate(parent→x) / rate(x→parent).
    logs = np.zeros(len(parent))
    upward = np.flatnonzero(np.repeat(parent, row_lengths(rates)) == rates.indices)
    logs[parent != np.arange(len(parent))] = np.log(back[upward]) - np.log(rates.data[upward])
    return _summed_to_root(parent, logs)


def _depths(parent: Indices) -> Floats:
    return _summed_to_root(parent, (parent != np.arange(len(parent))).astype(float))


def _summed_to_root(parent: Indices, values: Floats) -> Floats:
    """The sum of `values`, which are 0 at the roots, along each state's path to its root."""
    # Pointer jumping: each round doubles the length of path that a state has summed.
    while True:
        grandparent = parent.take(parent)
        if np.array_equal(grandparent, parent):
            return values
        values = values + values.take(parent)
        parent = grandparent


def _fitted_logs(rates: Any, back: Floats, logs: Floats, components: Indices) -> Floats | None:
    """The log π that best fits all edges, if it leaves no more than rounding on any of them."""
    origin = sources(rates)
    target = rates.indices
    gaps = np.empty(len(back))
    for part in tiles(len(back), _CACHED_EDGES):
        gaps[part] = np.log(rates.data[part]) - np.log(back[part])
        gaps[part] -= logs[target[part]] - logs[origin[part]]
        if gaps[part].max() > _HOPELESS:
            return None

    # The normal equations are the Laplacian of the graph with unit weights.
    laplacian = Laplacian(with_entries(rates, np.ones(rates.nnz)))
    solver = laplacian.grounded(leaders(logs, components))
    inflow = np.bincount(target, gaps, len(logs)).astype(float)
    change = solver.solve(inflow[:, None], _FIT_ACCURACY)[:, 0]
    left = gaps - (change[target] - change[origin])
    return logs + change if left.max() < _ROUNDING else None
