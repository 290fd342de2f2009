"""Which states of a directed graph lead to which: closed classes and reachability."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from colsel._base.arrays import Indices
from colsel._base.types import Floats, Mask
from colsel.markov.graphs import leaders, row_lengths


def closed_classes(moves: Any) -> Indices:
    """The number of each state's closed class, or −1 for a transient state.

    A closed class is a set of states that all reach each other and no others. The classes are
    numbered in the order of their first states.
    """
    count, sets = csgraph.connected_components(moves, connection="strong")
    if count == 1:
        return np.zeros(len(sets), np.intp)
    origins = np.repeat(sets, row_lengths(moves))
    is_closed = np.ones(count, bool)
    is_closed[origins[origins != sets[moves.indices]]] = False

    _, firsts = np.unique(sets, return_index=True)
    closed = sets[np.sort(firsts[is_closed])]
    numbers = np.full(count, -1)
    numbers[closed] = np.arange(len(closed))
    return numbers[sets]


def class_leaders(values: Floats, classes: Indices) -> Indices:
    """The first state of greatest value in each closed class."""
    closed = np.flatnonzero(classes >= 0)
    return closed[leaders(values[closed], classes[closed])]


def reached_from(graph: Any, starts: Indices, barrier: Indices | None = None) -> Mask:
    """The states that CSR `graph` leads to from `starts`, going on from none in `barrier`."""
    n = graph.shape[0]
    lengths = row_lengths(graph)
    indices = graph.indices
    if barrier is not None:
        is_open = np.ones(n, bool)
        is_open[barrier] = False
        indices = indices[np.repeat(is_open, lengths)]
        lengths = lengths * is_open

    # One search covers all the starts, from an extra state that leads to them.
    indices = np.append(indices, starts.astype(indices.dtype))
    ends = np.cumsum(np.concatenate([[0], lengths, [len(starts)]]), dtype=indices.dtype)
    joined = sparse.csr_array((np.ones(len(indices)), indices, ends), (n + 1, n + 1))
    reached = np.zeros(n + 1, bool)
    reached[csgraph.breadth_first_order(joined, n, return_predecessors=False)] = True
    return reached[:n]
