"""Randomized approximate Cholesky factors of grounded Laplacians (Kyng and Sachdeva 2016).

Eliminating a state joins its neighbours by a random tree in place of a clique, so the factor stays
about as sparse as the graph. Leaks are passed on exactly, and nothing is subtracted.
"""

from typing import Any, NamedTuple

import numpy as np

from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.degree_queue import dequeue, empty_queue, enqueue
from colsel.linalg.laplacian.lanes import AHEAD, fma, load, prefetch, store

_ENTRIES_PER_CALL = 2**21


class Preconditioner(NamedTuple):
    """(I − S) D (I − S)ᵀ, with the shares S by column and the states in elimination order."""

    start: Ints
    rows: Ints
    shares: Floats
    inverse_pivots: Floats


def approximate_cholesky(graph: Any, leak: Floats) -> tuple[Ints, Preconditioner]:
    """The elimination order and the factor for a symmetric CSR `graph` with sorted indices."""
    n, begin = len(leak), graph.indptr
    numbered = type(graph)((np.arange(graph.nnz, dtype=np.int32), graph.indices, begin), (n, n))
    edges = np.empty(graph.nnz, [("to", "i4"), ("next", "i4"), ("twin", "i4"), ("weight", "f8")])
    edges["to"], edges["weight"], edges["twin"] = graph.indices, graph.data, numbered.tocsc().data
    degree = np.diff(begin)
    edges["next"] = np.arange(1, graph.nnz + 1)
    edges["next"][begin[1:][degree > 0] - 1] = -1
    states = np.column_stack([np.where(degree, begin[:-1], -1), degree, np.full(n, -1)])
    states, queue, leak = states.astype(np.int32), empty_queue(n), leak.copy()
    order, start, inverse_pivots = np.empty(n, np.int64), np.zeros(n + 1, np.int64), np.empty(n)
    uniforms = np.random.default_rng(0).random(min(graph.nnz + 1, 65521))
    rows, shares = np.empty(0, np.int32), np.empty(0)
    done, links, sums = 0, np.empty(n, np.int64), np.empty((2, n + 1))
    while done < n:
        limit = start[done] + min(_ENTRIES_PER_CALL, graph.nnz)
        for array in rows, shares:
            array.resize(limit + n, refcheck=False)
        done = _eliminate(
            edges, states, queue, leak, uniforms, links, sums,
            order, start, rows, shares, inverse_pivots, done, limit,
        )  # fmt: skip
    position = np.empty(n, np.uint32)
    position[order] = np.arange(n)
    rows, shares = np.pad(position[rows[: start[n]]], (0, int(AHEAD))), shares[: start[n]]
    return order, Preconditioner(start.astype(np.uint64), rows, shares, inverse_pivots)


@kernel
def _eliminate(
    edges: Any, states: Ints, queue: Ints, leak: Floats, uniforms: Floats, links: Ints,
    sums: Floats, order: Ints, start: Ints, rows: Ints, shares: Floats, inverse_pivots: Floats,
    done: int, limit: int,
) -> int:  # fmt: skip
    """Eliminate states of least degree until the factor has `limit` entries; return how many.

    A row of `states` holds the head of the state's list of half-edges, its degree, and its place
    among the current pivot's neighbours.
    """
    n, weights, tail, lowest = len(leak), sums[0], sums[1], 0
    if not done:
        for i in range(n - 1, -1, -1):
            enqueue(queue, i, n + states[i, 1])
    while done < n and start[done] <= limit:
        while queue[n + lowest, 0] >= n:
            lowest += 1
        state = np.int64(queue[n + lowest, 0])
        dequeue(queue, state)
        count, e = 0, states[state, 0]
        while e >= 0:  # gather the neighbours, and merge parallel edges
            edge = edges[e]
            if edge.weight > 0:
                place = states[edge.to, 2]
                if place < 0:
                    states[edge.to, 2], links[count], weights[count] = count, e, edge.weight
                    count += 1
                else:
                    weights[place] += edge.weight
                    edges[edge.twin].weight = 0
                    states[edge.to, 1] -= 1
            e = edge.next
        gap = count
        while gap > 1:  # Shell sort, lightest first
            gap = (gap + 6) // 7 if gap < 20 else gap * 3 // 8
            for i in range(gap, count):
                link, weight, j = links[i], weights[i], i
                while j >= gap and weights[j - gap] > weight:
                    links[j], weights[j] = links[j - gap], weights[j - gap]
                    j -= gap
                links[j], weights[j] = link, weight
        tail[count], at = 0, start[done]
        for i in range(count - 1, -1, -1):
            tail[i], rows[at + i] = tail[i + 1] + weights[i], edges[links[i]].to
        scale = 1 / (tail[0] + leak[state]) if tail[0] + leak[state] else 0.0
        for i in range(count):
            edge, neighbour = edges[links[i]], np.int64(rows[at + i])
            twin = edges[edge.twin]
            shares[at + i] = weights[i] * scale
            leak[neighbour] += weights[i] * (scale * leak[state])
            if i == count - 1:
                twin.weight = 0
                states[neighbour, 1] -= 1
            else:  # move this edge's near end to a heavier neighbour, drawn by weight
                drawn, low, high = uniforms[(at + i) % len(uniforms)] * tail[i + 1], i + 1, count
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (middle, high) if tail[middle] > drawn else (low, middle)
                other = rows[at + low]
                edge.weight = twin.weight = weights[i] * (tail[i + 1] * scale)
                twin.to, edge.next, states[other, 0] = other, states[other, 0], links[i]
                states[other, 1] += 1
            states[neighbour, 2], degree = -1, min(states[neighbour, 1], n)
            lowest = min(lowest, degree)
            dequeue(queue, neighbour)
            enqueue(queue, neighbour, n + degree)
        order[done], inverse_pivots[done], start[done + 1] = state, scale, at + count
        done += 1
    return done


@kernel
def precondition(
    start: Ints, rows: Ints, shares: Floats, inverse_pivots: Floats, z: Floats, energy: Floats
) -> None:
    """Overwrite the block `z` with M⁻¹z, and put each column's zᵀM⁻¹z in `energy`."""
    for i in range(len(z)):
        value = load(z, i)
        for e in range(start[i], start[i + 1]):
            prefetch(z, rows[e + AHEAD])
            store(z, rows[e], fma(shares[e], value, load(z, rows[e])))
    total = fma(0.0, 0.0, 0.0)
    for i in range(len(z) - 1, -1, -1):
        value = fma(inverse_pivots[i], load(z, i), 0.0)
        total = fma(value, load(z, i), total)
        for e in range(start[i], start[i + 1]):
            prefetch(z, rows[max(e, AHEAD) - AHEAD])  # type: ignore[operator]
            value = fma(shares[e], load(z, rows[e]), value)
        store(z, i, value)
    store(energy, 0, total)
