"""Greedy picks on a chain that is not reversible: the states and rules for the shared loop.

With G the inverse of −R grounded at the picks, ε = tr G, and picking j lowers Σ w_x G_xx by
(G·diag(w)·G)_jj / G_jj. G loses its column j times its row j, so both sides are needed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.estimate import Estimate
from colsel._base.types import Floats, Mask
from colsel.linalg.laplacian.directed import DenseTwoSided, DirectedLaplacian, TwoSidedSolver
from colsel.markov.graphs import leaders

_SHORTLIST = 8
"""The states that are scored by their own rows and columns: one block of solves."""
_NUDGE = 1e-7
"""The shift of a finite difference, over the largest score. Its error is about as large."""
_STAGE = 1e-4
"""Updates have too few digits left once the best score has fallen by this factor."""
_CANCELLED = 1e-7
"""Or once an entry of the diagonal has."""
_TIED = 1e-12
_NEARLY_TIED = 1e-5
_ROUGHLY_TIED = 1e-2
"""Scores cannot be told apart if they are this close: exact ones, updated ones and rough ones."""
_PROBES = 32
_PROBE_ACCURACY = 1e-4
_LOWERED = 0.5
"""A floor that no state meets is lowered to this fraction of the largest basin."""
_MOST_MISSES = 20
"""Shortlists with no basin up to the floor, after which an iterative search lowers it."""


@dataclass
class Goal:
    """What the picks are for.

    Attributes:
        weights: Each state's weight in the objective.
        allowed: The states that may be picked.
        start: The distribution from which a pick must be the first reached with chance `floor`.
        floor: That chance. It is lowered if no state meets it.
    """

    weights: Floats
    allowed: Mask
    start: Floats
    floor: float = 0.0


def trace(solver: TwoSidedSolver, n: int, rng: np.random.Generator) -> float:
    """The trace of the inverse: exact, or from an iterative solver an `Estimate`."""
    if solver.diagonal is not None:
        return float(solver.diagonal.sum())

    # A similarity that balances the rows against the columns keeps the trace, and cuts the noise.
    ones = np.ones((n, 1))
    rows = solver.solve(ones, _PROBE_ACCURACY)
    columns = solver.solve_left(ones, _PROBE_ACCURACY)
    scales = np.sqrt(np.divide(rows, columns, out=np.ones((n, 1)), where=columns > 0))
    signs = rng.choice([-1.0, 1.0], (n, _PROBES))
    samples = (signs / scales * solver.solve(signs * scales, _PROBE_ACCURACY)).sum(axis=0)
    return Estimate(samples.mean(), samples.std(ddof=1) / math.sqrt(_PROBES))


class _Killed:
    """A chain that stops at its `ground`. This is both the loop's state and its rule."""

    traces: list[float]
    _solver: TwoSidedSolver

    def __init__(self, laplacian: DirectedLaplacian, ground: Indices, goal: Goal) -> None:
        self.laplacian = laplacian
        self.ground = ground
        self.goal = goal
        self._open = goal.allowed.copy()
        self._open[ground] = False

    def standard_error(self) -> float:
        """That of the last error."""
        return getattr(self.traces[-1], "standard_error", 0.0)

    def right(self, block: Floats) -> Floats:
        """G times `block`."""
        return self._solver.solve(block)

    def left(self, block: Floats) -> Floats:
        """Gᵀ times `block`."""
        return self._solver.solve_left(block)

    def _visits(self) -> Floats:
        """How often a walk from the start enters each state before it reaches the ground."""
        return abs(self.left(self.goal.start[:, None])[:, 0]) * self.laplacian.degrees

    def _cross(self, states: Indices) -> tuple[Floats, Floats, Floats, Floats]:
        """The columns and rows of G at `states`, their pivots, and their scores."""
        places = np.arange(len(states))
        units = np.zeros((self.laplacian.n, len(states)))
        units[states, places] = 1
        columns = self.right(units)
        rows = self.left(units)
        pivots = columns[states, places]
        return columns, rows, pivots, self.goal.weights @ (columns / pivots * rows)

    def _take(self, state: int) -> None:
        self.ground = np.append(self.ground, state)
        self._open[state] = False


def _best(scores: Floats, count: int) -> Indices:
    """Up to `count` places with the greatest scores, none negative. Ties go to the first."""
    places = np.flatnonzero(scores >= 0)
    if len(places) > count:
        places = places[scores[places] >= np.partition(scores[places], -count)[-count]]
    return np.sort(places[np.argsort(-scores[places], kind="stable")[:count]])


def _winner(scores: Floats, visits: Floats, tied: float) -> int:
    """The place of the best score, and of the most `visits` among those that tie with it.

    All the states of a deep well have the same score in every digit. The busiest is the quickest
    to reach from the others, and so leaves the least error.
    """
    return int(np.where(scores >= (1 - tied) * scores.max(), visits, -1).argmax())


class EliminatedScores(_Killed):
    """Exact scores for every state, from one elimination and a rank-one update for each pick."""

    def __init__(self, laplacian: DirectedLaplacian, ground: Indices, goal: Goal) -> None:
        super().__init__(laplacian, ground, goal)
        self._scale = math.inf
        self._eliminate()
        self.traces = [float(self._diagonal.sum())]

    def _eliminate(self) -> None:
        """Start afresh, with all the picks grounded."""
        self._solver = self.laplacian.grounded(self.ground)
        assert self._solver.diagonal is not None
        self._fresh = self._solver.diagonal
        self._diagonal = self._fresh.copy()
        self._columns = np.empty((self.laplacian.n, 0))
        self._rows = np.empty((self.laplacian.n, 0))
        vars(self).pop("_squares", None)

    @cached_property
    def _squares(self) -> Floats:
        """The diagonal of G·diag(w)·G, which is minus the slope of G's along a shift by w."""
        weights = self.goal.weights
        self._scale = min(self._scale, self._solver.solve(weights[:, None]).max())
        if isinstance(self._solver, DenseTwoSided):
            return (self._solver.matrix * self._solver.matrix.T) @ weights
        shift = _NUDGE / self._scale
        shifted = self.laplacian.grounded(self.ground, shift * weights).diagonal
        assert shifted is not None
        return np.maximum(self._fresh - shifted, 0) / shift

    def right(self, block: Floats) -> Floats:
        """G times `block`."""
        return super().right(block) - self._columns @ (self._rows.T @ block)

    def left(self, block: Floats) -> Floats:
        """Gᵀ times `block`."""
        return super().left(block) - self._rows @ (self._columns.T @ block)

    def _scores(self) -> Floats:
        """The score of each state, or −1 if it may not be picked."""
        goal = self.goal
        usable = self._open.copy()
        pivots = np.where(usable, self._diagonal, 1)
        if goal.floor:
            basins = usable * self.left(goal.start[:, None])[:, 0] / pivots
            if basins.max() < goal.floor:
                goal.floor = _LOWERED * basins.max()
            usable &= basins >= goal.floor
        return np.where(usable, np.maximum(self._squares, 0) / pivots, -1)

    def propose(self, count: int) -> int | None:
        """The best state."""
        if not self._open.any():
            return None
        scores = self._scores()

        # Deep traps that are picked, or may not be, must not set the precision of the rest.
        least = (self.goal.weights * self._diagonal)[scores >= 0].max()  # some score is this large
        while max(scores.max(), least) < _STAGE * self._scale:
            self._scale = max(scores.max(), least, _NUDGE * self._scale) / math.sqrt(_STAGE)
            self._eliminate()
            scores = self._scores()

        # The busiest of those that are nearly tied are scored too.
        visits = self._visits()
        busiest = _best(
            np.where(scores >= (1 - _NEARLY_TIED) * scores.max(), visits, -1), _SHORTLIST // 2
        )
        states = np.union1d(_best(scores, _SHORTLIST // 2), busiest)
        columns, rows, pivots, exact = self._cross(states)
        best = _winner(exact, visits[states], _TIED)
        self._proposed = (columns[:, [best]] / pivots[best], rows[:, [best]])
        return int(states[best])

    def advance(self, step: int) -> None:
        """Ground the state that was proposed."""
        self._take(step)
        column, row = self._proposed
        own = (column * row)[:, 0]
        self._diagonal -= own
        self._diagonal[self.ground] = 0
        free = self._fresh > 0
        free[self.ground] = False
        if (self._diagonal[free] < _CANCELLED * self._fresh[free]).any():
            self._eliminate()
        else:
            # Expand (G − c·rᵀ)·diag(w)·(G − c·rᵀ) along its diagonal.
            weights = self.goal.weights[:, None]
            across = self.right(weights * column) * row + column * self.left(weights * row)
            self._squares += (self.goal.weights @ own) * own - across[:, 0]
            self._columns = np.hstack([self._columns, column])
            self._rows = np.hstack([self._rows, row])
        self.traces.append(float(self._diagonal.sum()))


class ShortlistedScores(_Killed):
    """Rough scores for a few likely states, where elimination would fill in.

    They come from the multigrid cycle, which costs little and holds at any stiffness. The error
    is followed only if there is an `rng` to estimate it with.
    """

    def __init__(
        self,
        laplacian: DirectedLaplacian,
        ground: Indices,
        goal: Goal,
        rng: np.random.Generator | None,
    ) -> None:
        super().__init__(laplacian, ground, goal)
        self._rng = rng
        self.traces = []
        self._reground()

    def _reground(self) -> None:
        self._solver = self.laplacian.roughly_grounded(self.ground)
        error = math.nan
        if self._rng is not None:
            error = trace(self.laplacian.grounded(self.ground), self.laplacian.n, self._rng)
        self.traces.append(error)

    def propose(self, count: int) -> int | None:
        """The best of the busiest states in the regions that are slowest to leave."""
        if not self._open.any():
            return None
        goal = self.goal
        waits = self.right(goal.weights[:, None])[:, 0]
        visits = self._visits()
        merits = np.where(self._open, np.sqrt(waits) * np.sqrt(visits), -1)

        widest = (-1.0, 0)
        for _ in range(_MOST_MISSES):
            heads = leaders(merits, self.laplacian.regions)
            states = heads[_best(merits[heads], _SHORTLIST)]
            if not states.size:
                break
            columns, _, pivots, scores = self._cross(states)
            chances = columns / pivots
            basins = goal.start @ chances
            if basins.max() >= goal.floor:
                scores[basins < goal.floor] = -1
                return int(states[_winner(scores, visits[states], _ROUGHLY_TIED)])

            # A state that likely leads to one with a small basin is in the same small trap.
            merits[chances.max(axis=1) > 0.5] = -1
            widest = max(widest, (basins.max(), int(states[basins.argmax()])))
        goal.floor = _LOWERED * widest[0]
        return widest[1]

    def advance(self, step: int) -> None:
        """Ground the state that was proposed."""
        self._take(step)
        self._reground()


Killed = EliminatedScores | ShortlistedScores


def killed(
    laplacian: DirectedLaplacian, ground: Indices, goal: Goal, rng: np.random.Generator | None
) -> Killed:
    """The state and rule that suit the solver. Only an iterative one uses `rng`."""
    if laplacian.exact:
        return EliminatedScores(laplacian, ground, goal)
    return ShortlistedScores(laplacian, ground, goal, rng)
