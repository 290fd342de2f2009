"""Chains from a flux, a graph or energies, which are reversible if those are symmetric.

Arithmetic here may overflow quietly, because `within_range` refuses whatever has left the range.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices, is_sparse
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.build import balance
from colsel.markov.build.driven import as_it_is
from colsel.markov.build.edges import Edges, read_square
from colsel.markov.build.limits import within_range
from colsel.markov.checks import normalized_weights, positive_number, state_vector
from colsel.markov.graphs import row_lengths, transposed_entries, with_entries
from colsel.markov.labels import Directory, check_labels
from colsel.markov.network import Network, with_notes

_MOST_LEAVING = 1 + 1e-6
"""A probability may pass 1 by float32 rounding."""
_DIRECTED = (
    "A is not symmetric, so each edge leads from its row to its column; for an undirected graph "
    "pass (A + A.T) / 2"
)


def _weighted(edges: Edges, masses: Floats, stationary: bool) -> Network:
    """The network with the rates `edges` / `masses`. Those may be said to be `stationary`."""
    moves = edges.moves
    names = edges.names
    back = transposed_entries(moves)
    if back is not None:
        flux, mismatch = balance.mean_flux(moves, back, np.ones(len(masses)))
        if balance.is_balanced(moves, back, mismatch):
            return Network(
                flux, masses, names.labels, mismatch=mismatch, notes=edges.notes, dense=edges.dense
            )
    rates = with_entries(moves, moves.data / np.repeat(masses, row_lengths(moves)))
    if stationary:
        network = as_it_is(rates, names, masses)
    else:
        network = balance.balanced_network(rates, names, None) or as_it_is(rates, names, None)
        network = with_notes(network, _DIRECTED)
    return replace(network, notes=(*edges.notes, *network.notes), dense=edges.dense)


@np.errstate(all="ignore")
def from_flux(W: Any, stationary: Any, labels: Any, lag: Any) -> Network:
    """See `Chain.from_flux`."""
    edges = read_square(W, "W", labels)
    stationary, total = normalized_weights(stationary, edges.names)
    edges.moves.data /= total
    if lag is not None:
        lag = positive_number(lag, "lag")
        leaving = lag * edges.moves.sum(axis=1) / stationary
        if leaving.max() > _MOST_LEAVING:
            raise InputError(
                f"state {edges.names.name(leaving.argmax())} would be left with probability "
                f"{leaving.max():.6g} in one lag: W must be the flux per unit of time"
            )
    return within_range(replace(_weighted(edges, stationary, True), lag=lag))


@np.errstate(all="ignore")
def from_graph(A: Any, stationary: Any, labels: Any, weight: str | None) -> Network:
    """See `Chain.from_graph`."""
    if hasattr(A, "adjacency") and not hasattr(A, "iloc"):
        import networkx

        if not len(A):
            raise InputError("the graph has no nodes")
        if labels is None:
            labels = list(A)
        A = networkx.to_scipy_sparse_array(A, weight=weight, dtype=float)
    edges = read_square(A, "A", labels)

    match stationary:
        case None | str("uniform"):
            stationary = np.ones(len(edges.diagonal))
        case str("degree"):
            # A node that is only ever entered is absorbing, whatever its weight.
            stationary = edges.moves.sum(axis=1)
            stationary = np.where(stationary > 0, stationary, edges.moves.sum(axis=0))
        case str():
            raise InputError(f"stationary must be 'uniform', 'degree' or an array: {stationary!r}")
    stationary, _ = normalized_weights(stationary, edges.names)
    return within_range(_weighted(edges, stationary, False))


def _ends(edges: Any, names: Directory) -> tuple[Indices, Indices]:
    """The positions of the two ends of each edge."""
    n = len(names.labels)
    if is_sparse(edges):
        if edges.shape != (n, n):
            raise InputError(f"edges has shape {edges.shape}, but there are {n} energies")
        return edges.nonzero()
    edges = np.asarray(edges) if hasattr(edges, "__array__") else list(edges)
    ends: Any
    if isinstance(edges, np.ndarray) and edges.shape[1:] == (2,):
        ends = edges.ravel()
    elif all(hasattr(pair, "__len__") and len(pair) == 2 for pair in edges):
        ends = [state for pair in edges for state in pair]
    else:
        raise InputError("edges must be pairs of states, or a sparse adjacency matrix")
    positions = names.positions(ends, "edges")
    return positions[::2], positions[1::2]


@np.errstate(all="ignore")
def from_energies(energies: Any, edges: Any, kT: Any, rule: str, rate: Any, labels: Any) -> Network:
    """See `Chain.from_energies`."""
    if rule not in ("metropolis", "kawasaki"):
        raise InputError(f"rule must be 'metropolis' or 'kawasaki', not {rule!r}")
    if labels is None and hasattr(energies, "keys"):
        labels = list(energies.keys())
    if np.ndim(energies) > 1 or not len(energies):
        raise InputError(
            f"energies must be a vector, one a state, not of shape {np.shape(energies)}"
        )
    n = len(energies)
    names = Directory(check_labels(labels, n))
    energies = state_vector(energies, names, "energies", -np.inf)
    logs = (energies.min() - energies) / positive_number(kT, "kT")
    stationary = balance.from_logs(logs, names)

    # Each edge goes both ways, once, and loops are dropped.
    first, second = _ends(edges, names)
    distinct = first != second
    first = first[distinct]
    second = second[distinct]
    rows = np.concatenate([first, second], dtype=np.int32)
    columns = np.concatenate([second, first], dtype=np.int32)
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (n, n))

    # π_x·rate(x→y) is min(π_x, π_y) by Metropolis's rule, and √(π_x π_y) by Kawasaki's.
    here = np.repeat(stationary, row_lengths(graph))
    there = stationary.take(graph.indices)
    flux = np.minimum(here, there) if rule == "metropolis" else np.sqrt(here) * np.sqrt(there)
    flux *= positive_number(rate, "rate")
    return within_range(Network(with_entries(graph, flux), stationary, names.labels))
