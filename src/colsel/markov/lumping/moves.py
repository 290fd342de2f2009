"""Moving states between sets: weighted kernel k-means, with the Green function as the kernel.

The sum of the coarse timescales is a constant less the scatter Σ m_x·D_xa, where D_xa is the
resistance between state x and its set a. Moving x alone from a to b lowers the scatter by

    m_x·(D_xa·m_a/(m_a − m_x) − D_xb·m_b/(m_b + m_x)).

This is Hartigan's rule. It counts the state's own pull on its set, or heavy states would stall.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.threads import tiles
from colsel._base.types import Floats, Mask
from colsel.markov.lumping.green import ROUGH, Anchors, SetGreen, set_green, set_resistances

_EXACT = 1e-11
"""The share of a resistance that rounding may have changed, with solves by elimination."""
_SETTLED = 1e-3
"""The moves end once they would add under this share to the timescale between any two sets."""
_TRIES = 3
_FEWER = 4
"""A sweep that fails is tried again with its moves fewer by this factor."""
_CACHED_ENTRIES = 2**17


@dataclass(frozen=True, eq=False)
class Partition:
    """Sets of states, with the Green function between them and the potential of each."""

    assignments: Indices
    green: SetGreen
    potentials: Floats


@dataclass(frozen=True, eq=False)
class Mover:
    """Improves sets of the states of one chain, whose `mass` is π without the traps."""

    anchors: Anchors
    mass: Floats
    floor: float

    @cached_property
    def _own(self) -> Floats:
        """The part of D_xa that depends on x alone."""
        anchors = self.anchors
        diagonal = anchors.solver.diagonal
        if diagonal is None:
            # This lower bound makes the moves more timid, and only those of heavy states.
            degrees = anchors.chain.laplacian.degrees
            diagonal = 1 / np.where(degrees > 0, degrees, np.inf)
            diagonal[anchors.states] = 0
        own = diagonal.copy()
        for rows in tiles(len(own), _CACHED_ENTRIES // len(anchors.states) + 1):
            committors = anchors.committors[rows]
            own[rows] -= np.einsum("xa,xa->x", committors @ anchors.resistances, committors) / 2
        return own

    def _centres(self, green: SetGreen) -> Floats:
        """The part of D_xa that depends on a alone."""
        spread = np.einsum("aj,aj->a", green.arrivals @ self.anchors.resistances, green.arrivals)
        return green.local.diagonal() - spread / 2

    def partition(self, assignments: Indices) -> Partition:
        """These sets with their Green function, for one solve a set."""
        return Partition(assignments, *set_green(self.anchors, assignments, self.mass, ROUGH))

    def sweep(self, sets: Partition, fixed: Mask, closed: Mask) -> Partition | None:
        """Better sets, or None. `fixed` states stay, and `closed` sets get no more."""
        states, targets, worth = self._proposals(sets, fixed, closed)
        if worth < _SETTLED:
            return None

        # Moves that each gain can spoil each other. Then only the best of them are tried.
        count = len(states)
        for _ in range(_TRIES):
            assignments = sets.assignments.copy()
            assignments[states[:count]] = targets[:count]
            trial = self.partition(assignments)
            if self._tightness(trial.green) > self._tightness(sets.green):
                return trial
            count //= _FEWER
            if not count:
                break
        return None

    def _tightness(self, green: SetGreen) -> float:
        """A constant less the scatter."""
        return float(green.mass @ self._centres(green))

    def _proposals(
        self, sets: Partition, fixed: Mask, closed: Mask
    ) -> tuple[Indices, Indices, float]:
        """States that would gain by a move, best first; their new sets; and the moves' worth."""
        targets, falls = self._best_moves(sets, closed)
        states = np.flatnonzero((falls > 0) & ~fixed)
        gains = self.mass[states] * falls[states]
        states = states[np.argsort(-gains, kind="stable")]
        states = _affordable(states, sets.assignments, self.anchors.chain.stationary, self.floor)

        # Each gain is set against the timescale between the two sets, so that fast ones count too.
        mass = sets.green.mass
        timescales = set_resistances(self.anchors, sets.green) / (1 / mass[:, None] + 1 / mass)
        pairs = sets.assignments[states] * len(mass) + targets[states]
        shares = self.mass[states] * falls[states] / timescales.flat[pairs]
        return states, targets[states], float(np.bincount(pairs, shares).max(initial=0))

    def _best_moves(self, sets: Partition, closed: Mask) -> tuple[Indices, Floats]:
        """Each state's best other set, and the fall in scatter for each unit of its mass."""
        anchors = self.anchors
        green = sets.green
        pulls = anchors.resistances @ green.arrivals.T
        centres = self._centres(green)
        components = anchors.components_of(green)
        barred = closed | (components[:, None] != components)
        np.fill_diagonal(barred, True)
        noise = _EXACT if anchors.solver.diagonal is not None else ROUGH

        n = len(self.mass)
        targets = np.empty(n, np.intp)
        falls = np.empty(n)
        for rows in tiles(n, _CACHED_ENTRIES // len(centres) + 1):
            mass = self.mass[rows]
            origins = sets.assignments[rows]
            own = np.arange(len(mass)), origins
            distances = anchors.committors[rows] @ pulls
            doubt = noise * (distances[own] + abs(self._own[rows]) + abs(centres[origins]))
            distances += centres
            distances -= 2 * sets.potentials[rows]
            distances += self._own[rows, None]

            rest = green.mass[origins] - mass
            staying = distances[own] * (green.mass[origins] / np.where(rest > 0, rest, np.inf))
            distances *= green.mass / (green.mass + mass[:, None])
            distances[barred[origins]] = np.inf
            targets[rows] = distances.argmin(axis=1)
            falls[rows] = staying - distances[own[0], targets[rows]] - doubt
        return targets, falls


def topped_up(
    anchors: Anchors, assignments: Indices, floor: float, fixed: Mask, exempt: Indices
) -> Indices:
    """Sets under the `floor` take the light states that lean to them most, if others spare them.

    `fixed` states stay, and `exempt` sets need no floor.
    """
    stationary = anchors.chain.stationary
    assignments = assignments.copy()
    populations = np.bincount(assignments, stationary)
    for needy in np.setdiff1d(np.flatnonzero(populations < floor), exempt):
        leaning = anchors.committors @ (assignments[anchors.states] == needy)
        states = np.flatnonzero((leaning > 0) & (stationary <= floor) & ~fixed)
        states = states[np.argsort(-leaning[states], kind="stable")]
        states = _affordable(states, assignments, stationary, floor)
        reached = populations[needy] + np.cumsum(stationary[states])
        if len(states) and reached[-1] >= floor:
            assignments[states[: np.searchsorted(reached, floor) + 1]] = needy
    return assignments


def _affordable(states: Indices, assignments: Indices, stationary: Floats, floor: float) -> Indices:
    """Those of `states` that can leave, in this order, with their sets staying over the floor."""
    origins = assignments[states]
    spare = np.bincount(assignments, stationary) - floor * (1 + _EXACT)
    affordable = stationary[states] <= spare[origins]
    for origin in np.flatnonzero(np.bincount(origins, stationary[states], len(spare)) > spare):
        leaving = np.flatnonzero(affordable & (origins == origin))
        affordable[leaving] = np.cumsum(stationary[states[leaving]]) <= spare[origin]
    return states[affordable]
