"""The search for k sets: seeds, their cells, merges and moves, judged by the valid chain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders
from colsel.markov.lumping.green import ROUGH, Anchors, SetGreen, set_green, set_resistances
from colsel.markov.lumping.merges import merged_cells, spare_outskirts
from colsel.markov.lumping.merit import merit, recrossing, valid_timescales
from colsel.markov.lumping.moves import Mover, Partition, topped_up
from colsel.markov.lumping.seeds import Seeding
from colsel.markov.lumping.traps import mass_without_traps
from colsel.operators.inverse_laplacian import InverseLaplacian

_SEEDS_A_SET = 3
_MOST_SPARE_SEEDS = 60
"""Spare seeds give the merges a choice. The work on their small chain grows as their 4th power."""
MOST_CHOSEN = 12
"""With no k, the most sets, besides those that components and kept states claim."""
_CLEAR_GAP = 3.0
_SLOW = 0.1
"""With no k, the sets keep the timescales above the last gap of this ratio. With no such gap, they
keep those of at least this share of the slowest."""
_CRISP = 0.012
_BIAS = 0.5
"""If more of the population than this recrosses, a second merge favours small sets by this power
of their mass."""
_MOST_SWEEPS = 6
_PROGRESS = 5e-4
"""The least rise in merit that is worth another sweep."""
_KEPT = 0.99
"""The share of the slow timescales that sets past the gap should keep."""
_NEAR = 0.5
"""A floor that must be lowered may fall to this share of the highest, for better sets."""


class Candidate(NamedTuple):
    """A partition, with the floor that it meets and how good it is."""

    assignments: Indices
    floor: float
    timescales: Floats
    recrossing: float
    merit: float


class Sets(NamedTuple):
    """Each state's set, a representative of each set, and the floor that they meet."""

    assignments: Indices
    indices: Indices
    floor: float


@dataclass(frozen=True)
class SetSearch:
    """The checked arguments of one `lump`.

    Attributes:
        include: States that stand for sets of their own.
        start: A distribution, from which a seed may meet the floor instead.
        origin: The start's state, if it is to keep its own cell as a set; or nothing.
    """

    chain: Chain
    k: int | None
    floor: float
    include: Indices
    start: Floats | None
    origin: Indices
    rng: np.random.Generator
    report: Callable[[int], None]

    def run(self, laplacian: Laplacian) -> Sets:
        """The best sets that are found, by falling population after those of `include`."""
        stationary = self.chain.stationary
        anchors, floor = self._anchors(laplacian)
        cells = anchors.committors.argmax(axis=1)
        mass = mass_without_traps(anchors, cells)
        green, _ = set_green(anchors, cells, mass, ROUGH)
        populations = np.bincount(cells, stationary).astype(float)

        # A set that counts by being reached from the start needs only to keep its seed.
        mover = Mover(anchors, mass, floor if self.start is None else 0.0)
        natural = self._choose_k(anchors, green, populations, mover.floor)
        k = self.k or natural

        def merged(count: int, bias: float = 0.0) -> Indices:
            return self._merged(anchors, green, populations, count, mover.floor, bias)

        # The merged cells, others that keep sets small, and the first seeds' own cells.
        candidates = self._improved(mover, merged(k)[cells], _MOST_SWEEPS)
        if candidates[-1].recrossing > _CRISP:
            candidates += self._improved(mover, merged(k, _BIAS)[cells], _MOST_SWEEPS)
        candidates += self._improved(mover, self._first_cells(anchors, cells, k), 0)

        # If spare sets have spoilt the slow timescales, try them on the outskirts instead.
        if natural < k:
            sets = merged(natural)
            slow = valid_timescales(anchors, green.merged(sets))
            if _best(candidates, mover.floor).timescales[: len(slow)].sum() < _KEPT * slow.sum():
                free = ~np.isin(anchors.states, self._representatives(anchors, sets[cells]))
                distances = set_resistances(anchors, green)
                sets = spare_outskirts(distances, green.mass, sets, free, k - natural)
                candidates += self._improved(mover, sets[cells], 0)

        best = _best(candidates, mover.floor)
        return self._ordered(anchors, best.assignments, best.floor if self.start is None else floor)

    @property
    def _kept(self) -> Indices:
        """The states that must each stand for a set."""
        return np.append(self.include, np.setdiff1d(self.origin, self.include))

    def _anchors(self, laplacian: Laplacian) -> tuple[Anchors, float]:
        """The seeds, with the kept states first; and the floor that they met."""
        chain = self.chain
        components = chain.components

        # The origin is grounded last, since no walker from it would get anywhere.
        ground = np.setdiff1d(self.include, self.origin)
        first = leaders(chain.stationary, components)
        ground = np.append(ground, first[~np.isin(components[first], components[ground])])

        k = self.k or len(ground) + MOST_CHOSEN - 1
        count = min(_SEEDS_A_SET * k, k + _MOST_SPARE_SEEDS, len(chain) - len(self.origin))
        needed = min(self.k or 2, len(chain)) - len(self.origin)
        sources = [chain.stationary] if self.start is None else [chain.stationary, self.start]
        seeding = Seeding(
            np.column_stack(sources), self.floor, needed, self.origin, self.rng, self.report
        )
        operator = seeding.extend(InverseLaplacian(laplacian, chain.stationary, ground), count)

        seeds = np.append(self._kept, operator.ground[~np.isin(operator.ground, self._kept)])
        solver = None if len(self.origin) else operator.solver
        operator = InverseLaplacian(laplacian, chain.stationary, seeds, solver)
        return Anchors.of(chain, operator), seeding.floor

    def _merged(
        self,
        anchors: Anchors,
        green: SetGreen,
        populations: Floats,
        k: int,
        floor: float,
        bias: float,
    ) -> Indices:
        """The set of each seed's cell, after merges down to `k`."""
        kept = np.isin(anchors.states, self._kept)
        alone = np.isin(anchors.states, self.origin)
        apart = (kept[:, None] & kept) | alone[:, None] | alone
        return merged_cells(
            set_resistances(anchors, green),
            green.mass,
            anchors.induced.components,
            k,
            populations=np.where(kept, np.inf, populations),
            floor=min(floor, np.sort(populations)[-k]),
            apart=apart,
            bias=bias,
        )

    def _first_cells(self, anchors: Anchors, cells: Indices, k: int) -> Indices:
        """The cells that the first `k` seeds would have on their own. The origin keeps its own."""
        alone = np.isin(anchors.states, self.origin)
        first = np.flatnonzero(~alone[:k])
        laplacian = anchors.induced.laplacian
        onward = laplacian.grounded(first).solve(laplacian.weights_to(list(first[:, None])))
        onward[first, np.arange(len(first))] = 1
        assignments = first[(anchors.committors @ onward).argmax(axis=1)]
        return np.where(alone[cells], cells, assignments)

    def _representatives(self, anchors: Anchors, assignments: Indices) -> Indices:
        """The kept state of each set, or else its most populated seed."""
        seeds = anchors.states
        rank = self.chain.stationary[seeds] + np.isin(seeds, self._kept)
        return seeds[leaders(rank, assignments[seeds])]

    def _improved(self, mover: Mover, assignments: Indices, sweeps: int) -> list[Candidate]:
        """These sets, and those after each sweep of moves for as long as their merit rises."""
        anchors = mover.anchors
        fixed = np.isin(assignments, assignments[self.origin])
        fixed[self._representatives(anchors, assignments)] = True
        closed = np.zeros(assignments.max() + 1, bool)
        closed[assignments[self.origin]] = True
        assignments = topped_up(anchors, assignments, mover.floor, fixed, assignments[self._kept])

        sets = mover.partition(assignments)
        candidates = [self._judged(mover, sets)]
        for _ in range(sweeps):
            moved = mover.sweep(sets, fixed, closed)
            if moved is None:
                break
            sets = moved
            candidates.append(self._judged(mover, sets))
            if candidates[-1].merit < candidates[-2].merit + _PROGRESS:
                break
        return candidates

    def _judged(self, mover: Mover, sets: Partition) -> Candidate:
        anchors = mover.anchors
        lost = recrossing(anchors, sets.assignments, mover.mass, sets.green, sets.potentials)
        timescales = valid_timescales(anchors, sets.green)
        floor = self._floor_met(anchors, sets.assignments) if self.start is None else 0.0
        return Candidate(sets.assignments, floor, timescales, lost, merit(timescales, lost))

    def _floor_met(self, anchors: Anchors, assignments: Indices) -> float:
        """The floor, or the least population under it. Kept states and components need none."""
        populations = np.bincount(assignments, self.chain.stationary)
        components = self.chain.components[self._representatives(anchors, assignments)]
        bound = np.bincount(components)[components] > 1
        bound[assignments[self._kept]] = False
        return float(populations[bound].min(initial=self.floor))

    def _choose_k(
        self, anchors: Anchors, green: SetGreen, populations: Floats, floor: float
    ) -> int:
        """The number of sets that keeps the slow processes among the populated cells."""
        free = replace(self, include=self.include[:0], origin=self.origin[:0])
        components = int(self.chain.components.max()) + 1
        populated = np.count_nonzero(populations >= floor)
        count = int(np.clip(populated, max(components, 2), components + MOST_CHOSEN))
        count = min(count, len(populations) - len(self.origin))
        groups = free._merged(anchors, green, populations, count, floor, 0.0)
        timescales = valid_timescales(anchors, green.merged(groups))

        slow = slow_count(timescales)
        alone = np.isin(anchors.states, self.origin)
        if alone.any():
            # Whatever outlasts the origin shows on the way from it.
            outlasting = timescales * anchors.induced.exit_rates[alone] >= _CLEAR_GAP
            slow = max(slow, int(np.count_nonzero(outlasting)))
        k = components + min(slow, MOST_CHOSEN - 1)

        # The origin needs a set more, and so does an included state that shares one with another.
        groups = free._merged(anchors, green, populations, k, floor, 0.0)
        taken = groups[np.isin(anchors.states, self.include) & ~alone]
        return min(k + len(self.origin) + len(taken) - len(set(taken)), len(populations))

    def _ordered(self, anchors: Anchors, assignments: Indices, floor: float) -> Sets:
        rank = np.bincount(assignments, self.chain.stationary)
        rank[assignments[self.include]] = 2 + np.arange(len(self.include))[::-1]
        order = np.argsort(-rank, kind="stable")
        indices = self._representatives(anchors, assignments)[order]
        return Sets(np.argsort(order)[assignments], indices, floor)


def _best(candidates: list[Candidate], floor: float) -> Candidate:
    """The best of those that meet the `floor`, or else of those that come near the highest."""
    highest = max(candidate.floor for candidate in candidates)
    enough = floor if highest >= floor else _NEAR * highest
    return max((each for each in candidates if each.floor >= enough), key=lambda each: each.merit)


def slow_count(timescales: Floats) -> int:
    """How many of these descending timescales stand apart as slow."""
    gaps = np.flatnonzero(timescales[:-1] >= _CLEAR_GAP * timescales[1:])
    if len(gaps):
        return int(gaps[-1]) + 1
    return int(np.count_nonzero(timescales >= _SLOW * timescales.max(initial=0)))
