"""Ever coarser chains for a directed graph, by aggregation (Horton and Leutenegger, 1994).

Each state counts in its aggregate by the time that a long walk spends in it. A coarse chain then
has the fine one's fluxes, and so its barriers, however many decades high they are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.errors import NumericalError
from colsel._base.types import Floats, Ints, Mask
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.elimination import invert_two_sided

_COARSEST = 200  # a dense inverse of this size costs less than a sweep of the finest level
_CHEAP = 4  # two visits to a level that is so much smaller keep the cycle's cost linear
_MOST_LEVELS = 40
_STRONG = 0.1  # a state may join a neighbour whose weight is this fraction of its largest
_FIRST_SWEEPS = 4  # these give each well its shape before the aggregates are chosen
_MOST_CYCLES = 100
_SETTLED = 0.1  # the change in a log share that is too small to matter to a preconditioner
_FAINT_LEAK = 1e-150  # ends the long walk, so that its times are finite in a closed class too


@dataclass(frozen=True)
class Level:
    """A chain with this `leak`. Row y of the CSR `inward` holds the weights into y."""

    inward: Any
    leak: Floats

    @cached_property
    def totals(self) -> Floats:
        """Each state's weights and leak."""
        return self.inward.T @ np.ones(len(self.leak)) + self.leak

    def inverse(self) -> Floats:
        """The dense inverse of its Laplacian."""
        matrix = self.inward.T.toarray(order="C")
        invert_two_sided(matrix, self.leak)
        return matrix


class Aggregates:
    """The aggregate of each state of a level, and the state's share of it."""

    def __init__(self, groups: Ints, inward: Any) -> None:
        self.groups = groups
        self.shares = np.ones(len(groups))
        self.count = int(groups.max()) + 1

        # The coarse edges, and the one that each fine edge adds to. They never change.
        start = np.zeros(self.count + 1, inward.indptr.dtype)
        columns = np.empty_like(inward.indices)
        self._slots = np.empty(inward.nnz, np.uint32)
        members = np.argsort(groups, kind="stable")
        _find_slots(inward.indptr, inward.indices, groups, members, start, columns, self._slots)
        self._pattern = (columns[: start[-1]].copy(), start)

    def coarsen(self, level: Level, free: Mask) -> Level:
        """The chain on the aggregates of the `free` states. The leak must cover the others."""
        shares = self.shares * free
        fine = level.inward
        weights = np.zeros(len(self._pattern[0]) + 1)
        _sum_edges(fine.indptr, fine.indices, fine.data, self._slots, shares, free, weights)
        inward = sparse.csr_array((weights[1:], *self._pattern), (self.count, self.count))
        leak = np.bincount(self.groups, shares * level.leak).astype(float)
        return Level(inward, leak)


def aggregate(inward: Any) -> tuple[list[Aggregates], Floats]:
    """The aggregates of each level but the coarsest, and the long walk's time in each state."""
    n = inward.shape[0]
    finest = Level(inward, np.full(n, _FAINT_LEAK * inward.data.max()))
    starts = np.ones(n)
    times = np.zeros(n)
    hierarchy: list[Aggregates] = []
    for _ in range(_MOST_CYCLES):
        before = [step.shares for step in hierarchy]
        times = _improve(finest, starts, times, hierarchy, 0)
        pairs = zip(hierarchy, before, strict=False)  # the first cycle has nothing before it
        changes = [abs(np.log(step.shares / old)).max() for step, old in pairs]
        if changes and max(changes) < _SETTLED:
            break
    return hierarchy, times / times.max()


def visits(states: int, aggregates: int) -> int:
    """How often a cycle goes down to the next level: twice if that helps, and costs little."""
    return 2 if _COARSEST < aggregates < states / _CHEAP else 1


def _improve(
    level: Level, starts: Floats, times: Floats, hierarchy: list[Aggregates], depth: int
) -> Floats:
    """Better `times` spent in each state from `starts`: one cycle, which may add levels."""
    n = len(times)
    if n <= _COARSEST:
        return starts @ level.inverse()
    inward = level.inward
    rows = (inward.indptr, inward.indices, inward.data)
    is_new = depth == len(hierarchy)
    for _ in range(_FIRST_SWEEPS if is_new else 1):
        _sweep(*rows, level.totals, starts, times)
    if is_new:
        if depth == _MOST_LEVELS:
            raise NumericalError("this chain has too many separate parts to solve by iteration")
        hierarchy.append(Aggregates(_choose_groups(inward, times), inward))

    # The coarse chain moves time between aggregates, and leaves the shares within each.
    step = hierarchy[depth]
    sums = np.bincount(step.groups, times).astype(float)
    step.shares = np.maximum(times / sums[step.groups], _FAINT_LEAK)
    coarse = step.coarsen(level, np.ones(n, bool))
    coarse_starts = np.bincount(step.groups, starts).astype(float)
    for _ in range(visits(n, step.count)):
        sums = _improve(coarse, coarse_starts, sums, hierarchy, depth + 1)
    return step.shares * sums[step.groups]


def _choose_groups(inward: Any, times: Floats) -> Ints:
    """Aggregates that never span a barrier, numbered in the order of their states."""
    order = np.argsort(-times, kind="stable")
    roots = _find_roots(inward.indptr, inward.indices, inward.data, times, order)
    is_root = np.zeros(len(roots), bool)
    is_root[roots] = True
    return (np.cumsum(is_root) - 1)[roots]


@kernel
def _find_roots(start: Ints, columns: Ints, weights: Floats, times: Floats, order: Ints) -> Ints:
    """The state that each one joins. Well bottoms come first in `order`, and take their rims."""
    n = len(times)
    largest = np.zeros(n)
    likeliest = np.full(n, -1)
    for target in range(n):
        for e in range(start[target], start[target + 1]):
            if weights[e] > largest[columns[e]]:
                largest[columns[e]] = weights[e]
                likeliest[columns[e]] = target

    roots = np.full(n, -1)
    sink = -1
    for state in order:
        if roots[state] >= 0:
            continue
        roots[state] = state
        ahead = likeliest[state]
        if ahead < 0:  # a sweep solves a state with no way out, so all such share an aggregate
            if sink < 0:
                sink = state
            roots[state] = sink
            continue
        alone = True
        for e in range(start[state], start[state + 1]):
            source = columns[e]
            if roots[source] < 0 and weights[e] >= _STRONG * largest[source]:
                roots[source] = state
                alone = False
        if alone and roots[ahead] >= 0 and 4 * times[ahead] > times[state]:
            roots[state] = roots[ahead]
    return roots


@kernel
def _sweep(
    start: Ints, columns: Ints, weights: Floats, totals: Floats, starts: Floats, times: Floats
) -> None:
    """Gauss-Seidel on the balance of each state, up the states and down again."""
    n = len(times)
    for visit in range(2 * n):
        state = min(visit, 2 * n - 1 - visit)
        inflow = starts[state]
        for e in range(np.uint64(start[state]), np.uint64(start[state + 1])):
            inflow += weights[e] * times[np.uint64(columns[e])]
        times[state] = inflow / totals[state]


@kernel
def _find_slots(
    start: Ints, columns: Ints, groups: Ints, members: Ints, coarse_start: Ints,
    coarse_columns: Ints, slots: Ints,
) -> None:  # fmt: skip
    """List the coarse edges, and number them from 1. An edge within an aggregate gets slot 0."""
    latest = np.zeros(len(coarse_start), np.int64)
    count = 0
    for state in members:
        group = groups[state]
        for e in range(start[state], start[state + 1]):
            other = groups[columns[e]]
            if other == group:
                slots[e] = 0
                continue
            if latest[other] <= coarse_start[group]:  # its slot is from an earlier row
                coarse_columns[count] = other
                count += 1
                latest[other] = count
            slots[e] = latest[other]
        coarse_start[group + 1] = count


@kernel
def _sum_edges(
    start: Ints, columns: Ints, weights: Floats, slots: Ints, shares: Floats, free: Mask,
    coarse: Floats,
) -> None:  # fmt: skip
    """Add up the edges into free states, each times the share of the state that it leaves."""
    for state in range(len(free)):
        if free[state]:
            for e in range(np.uint64(start[state]), np.uint64(start[state + 1])):
                coarse[slots[e]] += shares[np.uint64(columns[e])] * weights[e]
