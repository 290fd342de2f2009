"""The seeds of the sets of a chain that is not reversible, and the pooling of its small sinks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats, Mask
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.select.killed import Goal, Killed, killed
from colsel.markov.solve.directed import class_roots
from colsel.selection.loop import run_rounds

_DOMINANT = 2.0
_STANDS_OUT = 0.25
"""One of very many sinks gets a set if it takes this multiple of an even share of the walks: in
the end, or before they reach any pick."""


@dataclass(frozen=True)
class Seeds:
    """Where the sets grow from.

    Attributes:
        groups: One state for each set, but for the pool.
        pool: A state of each closed class that is too small for a set; empty if there is none.
        floor: The least chance, from the start, with which each seed was the first reached.
    """

    groups: list[Indices]
    pool: Indices
    floor: float


class _Growth:
    """The state of the greedy loop, which also notes what each pick leaves of the sinks' basins."""

    def __init__(self, search: Killed, classes: Indices) -> None:
        self.search = search
        self.traces = search.traces
        self.standard_error = search.standard_error
        self._classes = classes
        self.basins = [self._sink_basins()]
        self.floors = [search.goal.floor]

    def _sink_basins(self) -> Floats:
        """The chance, from the start, that the first grounded state is in each closed class."""
        if not self._classes.max():
            return np.ones(1)
        search = self.search
        times = search.left(search.goal.start[:, None])[:, 0]
        chances = search.goal.start[search.ground] + search.laplacian.inward[search.ground] @ times
        return np.bincount(self._classes[search.ground] + 1, chances / chances.sum())[1:].astype(
            float
        )

    def advance(self, step: int) -> None:
        self.search.advance(step)
        self.basins.append(self._sink_basins())
        self.floors.append(self.search.goal.floor)


class SeedSearch:
    """Greedy picks with every closed class grounded, from which any number of sets is drawn."""

    def __init__(
        self,
        laplacian: DirectedLaplacian,
        classes: Indices,
        most: int,
        *,
        floor: float,
        include: Indices,
        start: Floats,
        report: Callable[[int], None],
    ) -> None:
        self._classes = classes
        self._include = include
        self._most = most
        roots = class_roots(laplacian, classes)
        self._roots = roots[~np.isin(classes[roots], classes[include])]
        ground = np.append(include, self._roots)
        goal = Goal(np.ones(laplacian.n), np.ones(laplacian.n, bool), start, floor)
        search = killed(laplacian, ground, goal, None)
        self._growth = _Growth(search, classes)

        more = most - len(include) - bool(self._roots.size)
        limit = laplacian.n - len(ground)
        if more > 0:
            run_rounds(self._growth, lambda: search, k=more, tol=None, limit=limit, report=report)
        self._picks = search.ground[len(ground) :]

    def _own(self, count: int) -> Mask:
        """Which roots deserve a set after `count` picks: by their basin, or a pick beside them.

        If there is room, each sink that ends up with the floor's population does. If there is not,
        the sinks are a leak, and only those that stand out from it do.
        """
        classes = self._classes[self._roots]
        large = self._growth.basins[0][classes] >= self._growth.floors[0]
        if len(self._include) + large.sum() + (not large.all()) > self._most:
            large = self._growth.basins[0][classes] >= _DOMINANT / self._most
            large |= self._growth.basins[count][classes] >= _STANDS_OUT / self._most
        return large | np.isin(classes, self._classes[self._picks[:count]])

    def _sets(self, count: int) -> int:
        own = self._own(count)
        return len(self._include) + count + int(own.sum()) + (not own.all())

    @property
    def fewest(self) -> int:
        """The fewest sets that give each included state and each large sink its own."""
        return min(self._sets(count) for count in range(len(self._picks) + 1))

    @property
    def most_above_floor(self) -> int:
        """The most sets for which the floor did not have to be lowered."""
        floors = self._growth.floors
        return self._sets(floors.count(floors[0]) - 1)

    def seeds(self, k: int) -> Seeds:
        """The seeds of `k` sets: as many picks as leave room for the sinks that stay large."""
        if k < len(self._include) + bool(self._roots.size):
            raise InputError(
                f"the states that the walk ends in need a set besides the {len(self._include)} in "
                f"include, so k must be more than {k}"
            )
        fitting = [count for count in range(len(self._picks) + 1) if self._sets(count) <= k]
        count = max(fitting, default=0)

        # The sinks take the sets that are left, the largest first. The rest share the last one.
        basins = self._growth.basins[count][self._classes[self._roots]]
        ranked = self._roots[np.lexsort((-basins, ~self._own(count)))]
        room = k - len(self._include) - count
        alone = len(ranked) if len(ranked) <= room else room - 1
        states = np.concatenate([self._include, ranked[:alone], self._picks[:count]])
        return Seeds(list(states[:, None]), ranked[alone:], self._growth.floors[count])
