"""Randomized approximate Cholesky factors of grounded Laplacians (Kyng and Sachdeva 2016).

Eliminating a state joins its neighbours by a random tree in place of a clique, so the factor stays
about as sparse as the graph. Leaks are passed on exactly, and nothing is subtracted.
"""

from typing import Any, NamedTuple

import numpy as np

from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.degree_queue import dequeue, empty_queue, enqueue, least_degree
from colsel.linalg.laplacian.lanes import AHEAD, fma, load, prefetch, store

_ENTRIES_PER_CALL = 2**21
"""The kernel returns after so many entries, to let the factor grow and Ctrl-C through."""
_UNIFORMS = 65521
"""Random numbers are reused with this prime period."""
_HALF_EDGE = [("to", "i4"), ("next", "i4"), ("twin", "i4"), ("weight", "f8")]
"""One end of an edge, in its state's linked list. A weight of zero marks one that is gone."""

# The columns of the table of states.
_HEAD = 0
"""The first half-edge in the state's list, or −1."""
_DEGREE = 1
_PLACE = 2
"""The state's place among the current pivot's neighbours, or −1."""


class Preconditioner(NamedTuple):
    """(I − S) D (I − S)ᵀ, with the shares S by column and the states in elimination order."""

    start: Ints
    rows: Ints
    shares: Floats
    inverse_pivots: Floats


def approximate_cholesky(graph: Any, leak: Floats) -> tuple[Ints, Preconditioner]:
    """The elimination order and the factor for a symmetric CSR `graph` with sorted indices."""
    n = len(leak)
    edges, states = _linked_lists(graph)
    queue = empty_queue(n)
    leak = leak.copy()
    uniforms = np.random.default_rng(0).random(min(graph.nnz + 1, _UNIFORMS))
    links = np.empty(n, np.int64)
    sums = np.empty((2, n + 1))

    # Eliminate in instalments, with room each time for one more column of any length.
    order = np.empty(n, np.int64)
    start = np.zeros(n + 1, np.int64)
    rows = np.empty(0, np.int32)
    shares = np.empty(0)
    inverse_pivots = np.empty(n)
    done = 0
    while done < n:
        limit = start[done] + min(_ENTRIES_PER_CALL, graph.nnz)
        rows.resize(limit + n, refcheck=False)
        shares.resize(limit + n, refcheck=False)
        done = _eliminate(
            edges, states, queue, leak, uniforms, links, sums,
            order, start, rows, shares, inverse_pivots, done, limit,
        )  # fmt: skip

    # Number the rows in elimination order.
    position = np.empty(n, np.uint32)
    position[order] = np.arange(n)
    rows = np.pad(position[rows[: start[n]]], (0, int(AHEAD)))
    return order, Preconditioner(start.astype(np.uint64), rows, shares[: start[n]], inverse_pivots)


def _linked_lists(graph: Any) -> tuple[Any, Ints]:
    """The half-edges of `graph`, and the table of its states."""
    begin = graph.indptr
    degree = np.diff(begin)
    edges = np.empty(graph.nnz, _HALF_EDGE)
    edges["to"] = graph.indices
    edges["weight"] = graph.data
    edges["next"] = np.arange(1, graph.nnz + 1)
    edges["next"][begin[1:][degree > 0] - 1] = -1

    # Transposing the entries' numbers puts each where its twin is.
    numbers = np.arange(graph.nnz, dtype=np.int32)
    edges["twin"] = type(graph)((numbers, graph.indices, begin), graph.shape).tocsc().data

    states = np.full((len(degree), 3), -1, np.int32)
    states[:, _HEAD] = np.where(degree, begin[:-1], -1)
    states[:, _DEGREE] = degree
    return edges, states


@kernel
def _eliminate(
    edges: Any, states: Ints, queue: Ints, leak: Floats, uniforms: Floats, links: Ints,
    sums: Floats, order: Ints, start: Ints, rows: Ints, shares: Floats, inverse_pivots: Floats,
    done: int, limit: int,
) -> int:  # fmt: skip
    """Eliminate states of least degree until the factor has `limit` entries; return how many."""
    n = len(leak)
    weights = sums[0]
    tail = sums[1]
    lowest = 0
    if not done:
        for i in range(n - 1, -1, -1):
            enqueue(queue, i, n + states[i, _DEGREE])

    while done < n and start[done] <= limit:
        state, lowest = least_degree(queue, lowest)
        dequeue(queue, state)
        count = _gather_neighbours(edges, states, state, links, weights)
        _sort_by_weight(links, weights, count)

        # The pivot is the sum of the weights and the leak. tail[i] sums the weights from i on.
        at = start[done]
        tail[count] = 0
        for i in range(count - 1, -1, -1):
            tail[i] = tail[i + 1] + weights[i]
            rows[at + i] = edges[links[i]].to
        pivot = tail[0] + leak[state]
        scale = 1 / pivot if pivot else 0.0

        for i in range(count):
            neighbour = np.int64(rows[at + i])
            shares[at + i] = weights[i] * scale
            leak[neighbour] += weights[i] * (scale * leak[state])

            # The edge's near end moves to a heavier neighbour, drawn by weight, if there is one.
            edge = edges[links[i]]
            twin = edges[edge.twin]
            if i == count - 1:
                twin.weight = 0
                states[neighbour, _DEGREE] -= 1
            else:
                uniform = uniforms[(at + i) % len(uniforms)]
                other = rows[at + _draw(tail, i + 1, count, uniform)]
                edge.weight = twin.weight = weights[i] * (tail[i + 1] * scale)
                twin.to = other
                edge.next = states[other, _HEAD]
                states[other, _HEAD] = links[i]
                states[other, _DEGREE] += 1

            # No later edge moves to this neighbour, so its degree is settled.
            states[neighbour, _PLACE] = -1
            degree = min(states[neighbour, _DEGREE], n)
            lowest = min(lowest, degree)
            dequeue(queue, neighbour)
            enqueue(queue, neighbour, n + degree)

        order[done] = state
        inverse_pivots[done] = scale
        start[done + 1] = at + count
        done += 1
    return done


@kernel
def _gather_neighbours(edges: Any, states: Ints, state: int, links: Ints, weights: Floats) -> int:
    """List one half-edge and the total weight to each neighbour of `state`; return how many."""
    count = 0
    e = states[state, _HEAD]
    while e >= 0:
        edge = edges[e]
        if edge.weight > 0:
            place = states[edge.to, _PLACE]
            if place < 0:
                states[edge.to, _PLACE] = count
                links[count] = e
                weights[count] = edge.weight
                count += 1
            else:  # a parallel edge joins the first
                weights[place] += edge.weight
                edges[edge.twin].weight = 0
                states[edge.to, _DEGREE] -= 1
        e = edge.next
    return count


@kernel
def _sort_by_weight(links: Ints, weights: Floats, count: int) -> None:
    """Shell sort, lightest first. It allocates nothing, and most lists are short."""
    gap = count
    while gap > 1:
        gap = (gap + 6) // 7 if gap < 20 else gap * 3 // 8
        for i in range(gap, count):
            link = links[i]
            weight = weights[i]
            j = i
            while j >= gap and weights[j - gap] > weight:
                links[j] = links[j - gap]
                weights[j] = weights[j - gap]
                j -= gap
            links[j] = link
            weights[j] = weight


@kernel
def _draw(tail: Floats, low: int, high: int, uniform: float) -> int:
    """A place from `low` up to `high`, in proportion to its weight, by bisection."""
    drawn = uniform * tail[low]
    while high - low > 1:
        middle = (low + high) >> 1
        if tail[middle] > drawn:
            low = middle
        else:
            high = middle
    return low


@kernel
def sweep_forward(factor: Preconditioner, z: Floats, energy: Floats) -> None:
    """Overwrite the block `z` with (I − S)⁻¹z, and put each column's zᵀM⁻¹z in `energy`."""
    start, rows, shares, inverse_pivots = factor
    total = fma(0.0, 0.0, 0.0)
    for i in range(len(z)):
        value = load(z, i)
        total = fma(fma(inverse_pivots[i], value, 0.0), value, total)
        for e in range(start[i], start[i + 1]):
            prefetch(z, rows[e + AHEAD])
            store(z, rows[e], fma(shares[e], value, load(z, rows[e])))
    store(energy, 0, total)


@kernel
def sweep_back(factor: Preconditioner, z: Floats, ratio: Floats, direction: Floats) -> None:
    """Finish M⁻¹z after `sweep_forward`, and set `direction` to M⁻¹z + ratio·direction."""
    start, rows, shares, inverse_pivots = factor
    kept = load(ratio, 0)
    for i in range(len(z) - 1, -1, -1):
        value = fma(inverse_pivots[i], load(z, i), 0.0)
        for e in range(start[i], start[i + 1]):
            prefetch(z, rows[max(e, AHEAD) - AHEAD])  # type: ignore[operator]
            value = fma(shares[e], load(z, rows[e]), value)
        store(z, i, value)
        store(direction, i, fma(kept, load(direction, i), value))
