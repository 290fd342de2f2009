"""Detailed balance: the stationary distribution and symmetric flux behind a matrix of rates."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.linalg.laplacian import DENSE_STATES, Laplacian, row_sums
from colsel.linalg.laplacian.elimination import driven_stationary
from colsel.markov.graphs import (
    find_components,
    leaders,
    row_lengths,
    sources,
    transposed_entries,
    with_entries,
)
from colsel.markov.labels import Directory

TOLERANCE = 1e-2
"""How far, relatively, the flux along an edge may differ between its two directions."""
_ROUNDING = 2e-3  # the most that printing rates to four digits can unbalance one edge
_NO_PIVOTS = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "panel_size": 2, "relax": 1}
_WAY_OUT = (
    "Pass reversibilize=True to go on with the reversible chain that has the same stationary "
    "distribution and the mean of the two fluxes on each edge"
)


def reverse_entries(matrix: Any, names: Directory, what: str, way_out: str = _WAY_OUT) -> Floats:
    """`transposed_entries`, where an edge that goes one way only is an error."""
    if (back := transposed_entries(matrix)) is not None:
        return back
    one_way = (matrix - matrix.multiply(matrix.T.astype(bool))).tocoo()
    worst = one_way.data.argmax()
    x, y = names.name(one_way.row[worst]), names.name(one_way.col[worst])
    absorbing = not row_lengths(matrix)[one_way.col[worst]]
    raise InputError(
        f"detailed balance fails between states {x} and {y}: the {what} from {x} to {y} is "
        f"{one_way.data[worst]:.3g}, but back it is 0"
        + (f", and state {y} is absorbing" if absorbing else "")
        + f". {way_out}"
    )


def mean_flux(
    matrix: Any, back: Floats, stationary: Floats, names: Directory, way_out: str = _WAY_OUT
) -> tuple[Any, float]:
    """The mean of the flux each way along each edge, and their largest relative gap.

    `back` holds the reverse entries of `matrix`. A gap that is not small is an error.
    """
    flux, mismatch = np.repeat(stationary, row_lengths(matrix)), 0.0
    flux *= matrix.data
    for part in tiles(len(flux), 2**14):
        forward, reverse = flux[part], stationary.take(matrix.indices[part], mode="wrap")
        reverse *= back[part]
        ratios = (forward + 1e-305) / (reverse + 1e-305)
        edge = ratios.argmax()
        if (gap := float(1 - 1 / ratios[edge])) > mismatch:
            mismatch, worst, ratio = gap, part.start + edge, ratios[edge]
        forward += reverse
        forward *= 0.5
    if mismatch > TOLERANCE:
        x, y = names.name(sources(matrix)[worst]), names.name(matrix.indices[worst])
        raise InputError(
            f"detailed balance fails between states {x} and {y}: the flux from {x} to {y} is "
            f"{ratio:.4g} times the flux back, and only {TOLERANCE:.0%} is put down to rounding. "
            f"{way_out}"
        )
    return with_entries(matrix, flux), mismatch


def from_logs(logs: Floats, names: Directory, components: Indices | None = None) -> Floats:
    """Normalized exp(`logs`). With `components`, each of them weighs by its number of states."""
    components = np.zeros(len(logs), np.intp) if components is None else components
    logs = logs - logs[leaders(logs, components)][components]
    if logs.min() < -640:
        raise InputError(
            f"state {names.name(logs.argmin())} is 1e{logs.min() / np.log(10):.0f} times as likely "
            "as the most populated state, which double precision cannot hold: drop such states "
            "or raise the temperature"
        )
    weights = np.exp(logs)
    return (
        weights
        * (np.bincount(components) / np.bincount(components, weights))[components]
        / len(logs)
    )


def balanced_flux(
    rates: Any, names: Directory, stationary: Floats | None
) -> tuple[Any, Floats, float, bool]:
    """The flux, π and mismatch of reversible `rates` (CSR, no diagonal), and if π is a guess."""
    back, guess = reverse_entries(rates, names, "rate"), False
    if stationary is None:
        logs, components = _logs_along_tree(rates, back)
        stationary, guess = from_logs(logs, names, components), bool(components.any())
        try:
            flux, mismatch = mean_flux(rates, back, stationary, names)
            return flux, stationary, mismatch, guess
        except InputError:  # rounding adds up along long paths, so try a least-squares fit
            if (fitted := _fitted_logs(rates, back, logs, components)) is None:
                raise
        stationary = from_logs(fitted, names, components)
    flux, mismatch = mean_flux(rates, back, stationary, names)
    return flux, stationary, mismatch, guess


def _logs_along_tree(rates: Any, back: Floats) -> tuple[Floats, Indices]:
    """log π, from the rates on shortest paths from a root in each component; and the components."""
    n, lengths = rates.shape[0], row_lengths(rates)
    components, roots = np.zeros(n, np.intp), np.array([lengths.argmax()])
    if lengths[roots[0]] == n - 1:
        parent = np.full(n, roots[0], rates.indices.dtype)
    else:
        reached, parent = csgraph.breadth_first_order(rates, roots[0])
        if len(reached) < n:  # one more state leads to all the roots
            components = find_components(rates)
            roots = leaders(lengths.astype(float), components)
            indices = np.append(rates.indices, roots)
            parts = np.ones(len(indices)), indices, np.append(rates.indptr, len(indices))
            parent = csgraph.breadth_first_order(sparse.csr_array(parts, (n + 1, n + 1)), n)[1][:n]
    parent[roots], logs = roots, np.zeros(n)
    upward = np.flatnonzero(np.repeat(parent, lengths) == rates.indices)
    logs[parent != np.arange(n)] = np.log(back[upward]) - np.log(rates.data[upward])
    while ((grandparent := parent.take(parent)) != parent).any():
        logs, parent = logs + logs.take(parent), grandparent
    return logs, components


def _fitted_logs(rates: Any, back: Floats, logs: Floats, components: Indices) -> Floats | None:
    """The log π that best fits all edges, if it leaves no more than rounding on any of them."""
    origin, target = sources(rates), rates.indices
    gaps = np.empty(len(back))
    for part in tiles(len(back), 2**14):
        gaps[part] = np.log(rates.data[part]) - np.log(back[part])
        gaps[part] -= logs[target[part]] - logs[origin[part]]
        if gaps[part].max() > 30 * TOLERANCE:
            return None
    solver = Laplacian(with_entries(rates, np.ones(rates.nnz))).grounded(leaders(logs, components))
    change = solver.solve(np.bincount(target, gaps, len(logs)).astype(float)[:, None], 1e-6)[:, 0]
    return logs + change if (gaps - (change[target] - change[origin])).max() < _ROUNDING else None


def recurrent_states(rates: Any) -> Indices:
    """The largest set of states that can all reach each other."""
    groups = csgraph.connected_components(rates, connection="strong")[1]
    return np.flatnonzero(groups == np.bincount(groups).argmax())


def averaged_flux(rates: Any) -> tuple[Any, Floats, float]:
    """`symmetrized` for irreducible `rates` that need not be reversible."""
    n = rates.shape[0]
    stationary = _by_sparse_lu(rates) if n > DENSE_STATES and rates.nnz < n**2 / 16 else None
    if stationary is None:
        require_memory(16.0 * n**2, "balancing these stiff or dense rates", "give stationary=")
        stationary = driven_stationary(rates.toarray())
    return symmetrized(rates, stationary / stationary.sum())


def _by_sparse_lu(rates: Any) -> Floats | None:
    """A multiple of π, unless rounding in the pivots could have changed an entry by 1e-8."""
    exits = row_sums(rates)
    system, traffic = sparse.diags_array(exits, format="csr") - rates, (1 / exits) @ rates
    for _ in range(2):  # a rare ground makes any chain look stiff
        ground = traffic.argmax()
        free = np.delete(np.arange(len(exits)), ground)
        try:
            factor = splu(system[free][:, free].T, **_NO_PIVOTS)
        except RuntimeError:  # a pivot has cancelled to 0
            return None
        found = factor.solve(rates[[ground]].toarray()[0, free])
        growth = factor.solve(exits[free] * found) / found
        stationary = np.insert(found, ground, 1)
        if found.min() > 0 and 0 < growth.min() <= growth.max() < 1e8:
            return stationary
        traffic = abs(stationary) * exits
    return None


def symmetrized(rates: Any, stationary: Floats) -> tuple[Any, Floats, float]:
    """The mean of the flux and its reverse, `stationary`, and their largest relative gap."""
    there = np.maximum(np.repeat(stationary, row_lengths(rates)) * rates.data, 1e-320)
    pattern = with_entries(rates, there)
    if (back := transposed_entries(pattern)) is None:
        pattern = sparse.csr_array(pattern + 1j * pattern.T).sorted_indices()
        there, back = pattern.data.real, pattern.data.imag
    mismatch = 1 - float((back / there).min(initial=1))
    return with_entries(pattern, (there + back) / 2), stationary, mismatch
