"""An approximate minimum degree ordering that also gives the factor's pattern, or gives up early.

It follows Amestoy, Davis and Duff (1996). States that are eliminated together form a supernode.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.degree_queue import dequeue, empty_queue, enqueue

_SCANS_PER_CALL = 10**7
_WORK_PER_SCAN = 3e3  # an ordering that is slow for its budget foretells a factor that is over it


@dataclass(frozen=True)
class Pattern:
    """Where a sparse factor has entries, with states numbered in elimination order.

    Supernode s eliminates the states `first[s]:first[s + 1]`. Its panel is the dense matrix at
    `offset[s]` with a row for each of them and a column for each of `rows[start[s]:start[s + 1]]`,
    which are those same states and then their later neighbours.
    """

    order: Ints
    first: Ints
    start: Ints
    rows: Ints
    offset: Ints
    owner: Ints
    """The supernode of each state."""
    edges: Ints
    """The graph's stored entries that lie above the diagonal in this order."""
    slots: Ints
    """The place of each of `edges` in the panels."""


def analyse(graph: Any, max_work: float, max_entries: float) -> Pattern | None:
    """The pattern for a symmetric CSR `graph`, or None if its factor would exceed either limit."""
    n = graph.shape[0]
    length = np.diff(graph.indptr).astype(np.int64)
    is_hub = length > max(10 * np.sqrt(n), 100)  # hubs would make the ordering quadratic
    hubs = np.flatnonzero(is_hub)
    size = np.concatenate([~is_hub, np.zeros(n, bool)]).astype(np.int64)
    order, first, start = (
        np.empty(n, np.int64),
        np.zeros(n + 2, np.int64),
        np.zeros(n + 2, np.int64),
    )
    rows = np.empty(int(min(max_entries, n * (n + 1.0) / 2)) + n, np.int32)
    lists = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), length, size, hubs
    queue, scratch, counters = empty_queue(n), np.full((8, 2 * n), -1), np.zeros(4, np.int64)
    budget = np.array([max_work - hubs.size**3, max_entries - hubs.size**2], float)
    scans_left = 2 * _SCANS_PER_CALL + max_work / _WORK_PER_SCAN
    while counters[0] < n - hubs.size:
        if (scans_left := scans_left - _SCANS_PER_CALL) < 0:
            return None
        if not _minimum_degree(*lists, queue, scratch, order, first, start, rows, counters, budget):
            return None
    count = int(counters[1])
    if hubs.size:
        order[n - hubs.size :] = hubs
        count += 1
        first[count], start[count] = n, start[count - 1]
    first, start = first[: count + 1], start[: count + 1]
    position = np.empty(n, np.int64)
    position[order] = np.arange(n)
    width, below = np.diff(first), np.diff(start)
    owner = np.repeat(np.arange(count), width)
    later = np.repeat(np.arange(count) * n, below) + position[rows[: start[-1]]]
    keys = np.sort(np.concatenate([owner * n + np.arange(n), later]))
    start, height = start + first, width + below
    offset = np.concatenate([[0], np.cumsum(width * height)])
    source, target = np.repeat(position, np.diff(graph.indptr)), position[graph.indices]
    edges = np.flatnonzero(source < target)
    source, node = source[edges], owner[source[edges]]
    column = np.searchsorted(keys, node * n + target[edges]) - start[node]
    slots = offset[node] + (source - first[node]) * height[node] + column
    return Pattern(order, first, start, (keys % n).astype(np.uint32), offset, owner, edges, slots)


@kernel
def _minimum_degree(
    begin: Ints,
    lists: Ints,
    length: Ints,
    size: Ints,
    hubs: Ints,
    queue: Ints,
    scratch: Ints,
    order: Ints,
    first: Ints,
    start: Ints,
    rows: Ints,
    counters: Ints,
    budget: Floats,
) -> bool:
    """Go on filling `order`, `first`, `start` and `rows` for a while; False if over `budget`.

    A state's list holds states (below n) and the cliques left by supernodes (n + s). `size` counts
    the states that an entry stands for, and is 0 once it is eliminated, merged or absorbed.
    """
    n = len(length)
    mark, outside, degree, front = scratch[0], scratch[1], scratch[2], scratch[3]
    follower, last, bucket, same_hash = scratch[4], scratch[5], scratch[6], scratch[7]
    done, count, tag, lowest, scanned = counters[0], counters[1], counters[2], counters[3], 0
    for i in range(0 if tag else n):
        degree[i], last[i] = length[i], i
        if size[i]:
            enqueue(queue, i, n + length[i])
    while done < n - len(hubs) and scanned < _SCANS_PER_CALL:
        while queue[n + lowest, 0] >= n:
            lowest += 1
        pivot = np.int64(queue[n + lowest, 0])
        tag += 1
        mark[pivot], front[0], members, total = tag, pivot, 1, size[pivot]
        for e in range(begin[pivot], begin[pivot] + length[pivot]):
            entry = lists[e]
            source, low, high = lists, e, e + 1
            if entry >= n:
                if not size[entry]:
                    continue
                source, low, high = rows, start[entry - n], start[entry - n + 1]
                size[entry] = 0
            for r in range(low, high):
                i = source[r]
                if size[i] and mark[i] != tag:
                    mark[i], front[members] = tag, i
                    members += 1
                    total += size[i]
        length[pivot] = 0

        for m in range(members):  # how much of each clique lies outside the front
            i = front[m]
            dequeue(queue, i)
            scanned += length[i]
            for e in range(begin[i], begin[i] + length[i]):
                entry = lists[e]
                if entry >= n and size[entry]:
                    if mark[entry] != tag:
                        mark[entry], outside[entry] = tag, size[entry]
                    outside[entry] -= size[i]

        for m in range(members):  # prune the lists; eliminate states with nothing outside
            i = front[m]
            end, reach, checksum = begin[i], 0, 0
            for e in range(begin[i], begin[i] + length[i]):
                entry = lists[e]
                if entry >= n and size[entry] and not outside[entry]:
                    size[entry] = 0
                if size[entry] and (entry >= n or mark[entry] != tag):
                    reach += outside[entry] if entry >= n else size[entry]
                    checksum += entry
                    lists[end] = entry
                    end += 1
            if reach:
                lists[end], length[i] = n + count, end + 1 - begin[i]
                degree[i], outside[i] = min(degree[i], reach), checksum % n
                same_hash[i], bucket[outside[i]] = bucket[outside[i]], i
            else:
                total -= size[i]
                size[i] = 0
                while i >= 0:
                    order[done], i = i, follower[i]
                    done += 1

        for m in range(members):  # merge states whose lists are equal
            if not size[front[m]]:
                continue
            i = bucket[outside[front[m]]]
            bucket[outside[front[m]]] = -1
            while i >= 0:
                j = same_hash[i]
                if size[i] and j >= 0:
                    tag += 1
                    for e in range(begin[i], begin[i] + length[i]):
                        mark[lists[e]] = tag
                    while j >= 0:
                        e, end = begin[j], begin[j] + length[j]
                        while e < end and mark[lists[e]] == tag:
                            e += 1
                        if size[j] and e == end and length[j] == length[i]:
                            size[i], size[j] = size[i] + size[j], 0
                            follower[last[i]], last[i] = j, last[j]
                        j = same_hash[j]
                i = same_hash[i]

        width, below = done - first[count], float(total + len(hubs))
        budget[0] -= width * (width + below) * (width + below)
        budget[1] -= width * (width + below)
        least = (
            max(below, float(n - done - len(hubs))) * below
        )  # no state left has fewer neighbours
        if budget[0] < least * below / 3 or budget[1] < least:
            return False
        end = start[count]
        for m in range(members):
            i = front[m]
            if size[i]:
                degree[i] = min(degree[i] + total, n - done) - size[i]
                lowest = min(lowest, degree[i])
                enqueue(queue, i, n + degree[i])
                while i >= 0:
                    rows[end], i = i, follower[i]
                    end += 1
        for m in range(len(hubs)):
            rows[end + m] = hubs[m]
        size[n + count] = total
        count += 1
        first[count], start[count] = done, end + len(hubs)
    counters[0], counters[1], counters[2], counters[3] = done, count, tag, lowest
    return True
