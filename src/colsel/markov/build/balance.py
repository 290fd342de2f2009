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
_WAY_OUT = (
    "Pass reversibilize=True to go on with the reversible chain that has the same stationary "
    "distribution and the mean of the two fluxes on each edge"
)


def reverse_entries(matrix: Any, names: Directory, what: str, way_out: str = _WAY_OUT) -> Floats:
    """`transposed_entries`, where an edge that goes one way only is an error."""
    back = transposed_entries(matrix)
    if back is not None:
        return back
    one_way = (matrix - matrix.multiply(matrix.T.astype(bool))).tocoo()
    worst = one_way.data.argmax()
    x = names.name(one_way.row[worst])
    y = names.name(one_way.col[worst])
    absorbing = "" if row_lengths(matrix)[one_way.col[worst]] else f", and state {y} is absorbing"
    raise InputError(
        f"detailed balance fails between states {x} and {y}: the {what} from {x} to {y} is "
        f"{one_way.data[worst]:.3g}, but back it is 0{absorbing}. {way_out}"
    )


def mean_flux(
    matrix: Any, back: Floats, stationary: Floats, names: Directory, way_out: str = _WAY_OUT
) -> tuple[Any, float]:
    """The mean of the flux each way along each edge, and their largest relative gap.

    `back` holds the reverse entries of `matrix`. A gap that is not small is an error.
    """
    flux = np.repeat(stationary, row_lengths(matrix))
    flux *= matrix.data
    worst_ratio = 1.0
    worst_edge = 0
    for part in tiles(len(flux), _CACHED_EDGES):
        forward = flux[part]
        reverse = stationary.take(matrix.indices[part], mode="wrap")  # "wrap" checks no bounds
        reverse *= back[part]
        ratios = (forward + _UNDERFLOW) / (reverse + _UNDERFLOW)
        edge = int(ratios.argmax())
        if ratios[edge] > worst_ratio:
            worst_ratio = float(ratios[edge])
            worst_edge = part.start + edge
        forward += reverse
        forward *= 0.5

    mismatch = 1 - 1 / worst_ratio
    if mismatch > TOLERANCE:
        x = names.name(sources(matrix)[worst_edge])
        y = names.name(matrix.indices[worst_edge])
        raise InputError(
            f"detailed balance fails between states {x} and {y}: the flux from {x} to {y} is "
            f"{worst_ratio:.4g} times the flux back, and only {TOLERANCE:.0%} is put down to "
            f"rounding. {way_out}"
        )
    return with_entries(matrix, flux), mismatch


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


def balanced_network(rates: Any, names: Directory, stationary: Floats | None) -> Network:
    """The network of reversible `rates` (CSR, no diagonal). Others are an `InputError`."""
    back = reverse_entries(rates, names, "rate")

    def network(stationary: Floats, notes: tuple[str, ...]) -> Network:
        flux, mismatch = mean_flux(rates, back, stationary, names)
        return Network(flux, stationary, names.labels, mismatch=mismatch, notes=notes)

    if stationary is not None:
        return network(stationary, ())
    logs, components = _logs_along_tree(rates, back)
    stationary = from_logs(logs, names, components)
    notes = (OPEN_WEIGHTS,) if components.any() else ()
    try:
        return network(stationary, notes)
    except InputError:
        # Rounding adds up along long paths, so try a least-squares fit to all the edges.
        fitted = _fitted_logs(rates, back, logs, components)
        if fitted is None:
            raise
    return network(from_logs(fitted, names, components), notes)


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


def _logs_along_tree(rates: Any, back: Floats) -> tuple[Floats, Indices]:
    """log π, from the rates on shortest paths from a root in each component; and the components."""
    parent, components = _spanning_forest(rates)

    # Detailed balance: π_x / π_parent = rate(parent→x) / rate(x→parent).
    logs = np.zeros(len(parent))
    upward = np.flatnonzero(np.repeat(parent, row_lengths(rates)) == rates.indices)
    logs[parent != np.arange(len(parent))] = np.log(back[upward]) - np.log(rates.data[upward])

    # Pointer jumping: each round doubles the length of path that a state has summed.
    while True:
        grandparent = parent.take(parent)
        if np.array_equal(grandparent, parent):
            return logs, components
        logs = logs + logs.take(parent)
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
