"""An approximate minimum degree ordering that also gives the factor's pattern, or gives up early.

It follows Amestoy, Davis and Duff (1996). States that are eliminated together form a supernode.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.degree_queue import dequeue, empty_queue, enqueue, least_degree

_SCANS_PER_CALL = 10**7
"""The kernel returns after reading so many list entries, to let Ctrl-C through."""
_WORK_PER_SCAN = 3e3
"""An ordering that is slow for its budget foretells a factor that is over it."""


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


class _Graph(NamedTuple):
    """The quotient graph. Entries below n are states, and n + s is the clique of supernode s."""

    begin: Ints
    lists: Ints
    """State i is joined to the entries `lists[begin[i]:begin[i] + length[i]]`."""
    length: Ints
    size: Ints
    """The states that an entry stands for: 0 once it is eliminated, merged or absorbed."""
    degree: Ints
    """An upper bound on each state's neighbours."""
    follower: Ints
    """The next state that was merged into the same one, or −1."""
    last: Ints
    """The end of that chain."""


class _Scratch(NamedTuple):
    """The work space of one pivot."""

    front: Ints
    """The pivot and its neighbours."""
    mark: Ints
    """An entry belongs to the set at hand if this is the latest tag."""
    outside: Ints
    """For a clique, its states outside the front. For a state, the hash of its list."""
    bucket: Ints
    same_hash: Ints
    """The first state with each hash, and the next one after each state."""


class _Supernodes(NamedTuple):
    """As in `Pattern`, but `rows` has only the later neighbours, unsorted and not renumbered."""

    order: Ints
    first: Ints
    start: Ints
    rows: Ints


def analyse(graph: Any, max_work: float, max_entries: float) -> Pattern | None:
    """The pattern for a symmetric CSR `graph`, or None if its factor would exceed either limit."""
    found = _supernodes(graph, max_work, max_entries)
    return None if found is None else _pattern(graph, found)


def _supernodes(graph: Any, max_work: float, max_entries: float) -> _Supernodes | None:
    n = graph.shape[0]
    length = np.diff(graph.indptr).astype(np.int64)

    # Hubs would make the ordering quadratic, so they are set aside, to be the last supernode.
    is_hub = length > max(10 * np.sqrt(n), 100)
    hubs = np.flatnonzero(is_hub)
    quotient = _Graph(
        begin=graph.indptr.astype(np.int64),
        lists=graph.indices.astype(np.int32),
        length=length,
        size=np.concatenate([~is_hub, np.zeros(n, bool)]).astype(np.int64),
        degree=length.copy(),
        follower=np.full(n, -1),
        last=np.arange(n),
    )
    order = np.empty(n, np.int64)
    first = np.zeros(n + 2, np.int64)
    start = np.zeros(n + 2, np.int64)
    rows = np.empty(int(min(max_entries, n * (n + 1.0) / 2)) + n, np.int32)
    found = _Supernodes(order, first, start, rows)

    queue = empty_queue(n)
    scratch = _Scratch(*np.full((5, 2 * n), -1))
    counters = np.zeros(4, np.int64)
    budget = np.array([max_work - hubs.size**3, max_entries - hubs.size**2], float)
    scans_left = 2 * _SCANS_PER_CALL + max_work / _WORK_PER_SCAN
    while counters[0] < n - hubs.size:
        scans_left -= _SCANS_PER_CALL
        if scans_left < 0:
            return None
        if not _minimum_degree(quotient, hubs, queue, scratch, found, counters, budget):
            return None

    count = int(counters[1])
    if hubs.size:
        order[n - hubs.size :] = hubs
        count += 1
        first[count] = n
        start[count] = start[count - 1]
    return _Supernodes(order, first[: count + 1], start[: count + 1], rows[: start[count]])


def _pattern(graph: Any, found: _Supernodes) -> Pattern:
    order, first, start, rows = found
    n = len(order)
    position = np.empty(n, np.int64)
    position[order] = np.arange(n)
    width = np.diff(first)
    below = np.diff(start)
    nodes = np.arange(len(width))
    owner = np.repeat(nodes, width)

    # One sort of the keys node·n + state lays out the columns of all the panels.
    later = np.repeat(nodes * n, below) + position[rows]
    keys = np.sort(np.concatenate([owner * n + np.arange(n), later]))
    start = start + first
    height = width + below
    offset = np.concatenate([[0], np.cumsum(width * height)])

    # Each edge goes to the panel of its earlier end.
    source = np.repeat(position, np.diff(graph.indptr))
    target = position[graph.indices]
    edges = np.flatnonzero(source < target)
    source = source[edges]
    node = owner[source]
    column = np.searchsorted(keys, node * n + target[edges]) - start[node]
    slots = offset[node] + (source - first[node]) * height[node] + column
    return Pattern(order, first, start, (keys % n).astype(np.uint32), offset, owner, edges, slots)


@kernel
def _minimum_degree(
    graph: _Graph,
    hubs: Ints,
    queue: Ints,
    scratch: _Scratch,
    found: _Supernodes,
    counters: Ints,
    budget: Floats,
) -> bool:
    """Go on filling `found` for a while; False if over the `budget` of work and of entries."""
    _, _, length, size, degree, follower, _ = graph
    _, first, start, rows = found
    n = len(length)
    done, count, tag, lowest = counters
    if not tag:
        for i in range(n):
            if size[i]:
                enqueue(queue, i, n + length[i])

    scanned = 0
    while done < n - len(hubs) and scanned < _SCANS_PER_CALL:
        pivot, lowest = least_degree(queue, lowest)
        tag += 1
        front, total = _gather_front(graph, scratch, found, pivot, tag)
        for i in front:
            dequeue(queue, i)
            scanned += length[i]
        _count_outside(graph, scratch, front, tag)
        done = _prune(graph, scratch, front, tag, n + count, found.order, done)
        tag = _merge_twins(graph, scratch, front, tag)

        # Charge the supernode. No state that is left has fewer neighbours, which bounds the rest.
        width = done - first[count]
        total -= width
        below = float(total + len(hubs))
        budget[0] -= width * (width + below) * (width + below)
        budget[1] -= width * (width + below)
        least = max(below, float(n - done - len(hubs))) * below
        if budget[0] < least * below / 3 or budget[1] < least:
            return False

        # What is left of the front becomes a clique, and returns to the queue.
        end = start[count]
        for i in front:
            if size[i]:
                degree[i] = min(degree[i] + total, n - done) - size[i]
                lowest = min(lowest, degree[i])
                enqueue(queue, i, n + degree[i])
                end = _write_merged(follower, i, rows, end)
        for m in range(len(hubs)):
            rows[end + m] = hubs[m]
        size[n + count] = total
        count += 1
        first[count] = done
        start[count] = end + len(hubs)

    counters[0] = done
    counters[1] = count
    counters[2] = tag
    counters[3] = lowest
    return True


@kernel
def _gather_front(
    graph: _Graph, scratch: _Scratch, found: _Supernodes, pivot: int, tag: int
) -> tuple[Ints, int]:
    """Mark the pivot and its neighbours, absorbing its cliques; return them and their size."""
    begin, lists, length, size, _, _, _ = graph
    front, mark, _, _, _ = scratch
    n = len(length)
    mark[pivot] = tag
    front[0] = pivot
    members = 1
    total = size[pivot]
    for e in range(begin[pivot], begin[pivot] + length[pivot]):
        entry = lists[e]
        if not size[entry]:
            continue
        states = lists[e : e + 1]
        if entry >= n:
            states = found.rows[found.start[entry - n] : found.start[entry - n + 1]]
            size[entry] = 0
        for i in states:
            if size[i] and mark[i] != tag:
                mark[i] = tag
                front[members] = i
                members += 1
                total += size[i]
    length[pivot] = 0
    return front[:members], total


@kernel
def _count_outside(graph: _Graph, scratch: _Scratch, front: Ints, tag: int) -> None:
    """Find how much of each clique that touches the front lies outside it."""
    begin, lists, length, size, _, _, _ = graph
    _, mark, outside, _, _ = scratch
    for i in front:
        for e in range(begin[i], begin[i] + length[i]):
            entry = lists[e]
            if entry >= len(length) and size[entry]:
                if mark[entry] != tag:
                    mark[entry] = tag
                    outside[entry] = size[entry]
                outside[entry] -= size[i]


@kernel
def _prune(
    graph: _Graph, scratch: _Scratch, front: Ints, tag: int, clique: int, order: Ints, done: int
) -> int:
    """Replace by the new `clique` what it covers in each list; return the new length of `order`.

    A state with no neighbour outside the front is eliminated along with the pivot.
    """
    begin, lists, length, size, degree, follower, _ = graph
    _, mark, outside, bucket, same_hash = scratch
    n = len(length)
    for i in front:
        end = begin[i]
        reach = 0
        checksum = 0
        for e in range(begin[i], begin[i] + length[i]):
            entry = lists[e]
            if entry >= n and size[entry] and not outside[entry]:
                size[entry] = 0  # it lies wholly in the front
            if size[entry] and (entry >= n or mark[entry] != tag):
                reach += outside[entry] if entry >= n else size[entry]
                checksum += entry
                lists[end] = entry
                end += 1
        if not reach:
            size[i] = 0
            done = _write_merged(follower, i, order, done)
            continue
        lists[end] = clique
        length[i] = end + 1 - begin[i]
        degree[i] = min(degree[i], reach)
        outside[i] = checksum % n
        same_hash[i] = bucket[outside[i]]
        bucket[outside[i]] = i
    return done


@kernel
def _merge_twins(graph: _Graph, scratch: _Scratch, front: Ints, tag: int) -> int:
    """Merge the states of the front whose lists are equal; return the latest tag."""
    begin, lists, length, size, _, follower, last = graph
    _, mark, hashes, bucket, same_hash = scratch
    for member in front:
        if not size[member]:
            continue
        i = bucket[hashes[member]]
        bucket[hashes[member]] = -1
        while i >= 0:
            j = same_hash[i]
            if size[i] and j >= 0:
                # Mark the list of i, and test each later state of the bucket against it.
                tag += 1
                for e in range(begin[i], begin[i] + length[i]):
                    mark[lists[e]] = tag
                while j >= 0:
                    e = begin[j]
                    end = e + length[j]
                    while e < end and mark[lists[e]] == tag:
                        e += 1
                    if size[j] and e == end and length[j] == length[i]:
                        size[i] += size[j]
                        size[j] = 0
                        follower[last[i]] = j
                        last[i] = last[j]
                    j = same_hash[j]
            i = same_hash[i]
    return tag


@kernel
def _write_merged(follower: Ints, state: int, out: Ints, end: int) -> int:
    """Append `state` and those merged into it to `out[:end]`; return the new end."""
    while state >= 0:
        out[end] = state
        end += 1
        state = follower[state]
    return end
