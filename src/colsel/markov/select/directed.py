"""Choosing the picks of a chain that is not reversible: one in each closed class, then greedily."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.estimate import Estimate
from colsel._base.progress import progress_bar
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian, TwoSidedSolver
from colsel.markov.chain import Chain
from colsel.markov.classes import class_leaders
from colsel.markov.select.killed import Goal, Killed, killed, trace
from colsel.markov.solve.directed import within_classes
from colsel.selection.guard import Guard
from colsel.selection.loop import run_rounds
from colsel.selection.plan import Plan

_POWER_STEPS = 300
_POWER_ACCURACY = 1e-6
_ROUGH_POWER_ACCURACY = 1e-3


def first_picks(
    laplacian: DirectedLaplacian, classes: Indices, goal: Goal, include: Indices
) -> Indices:
    """`include`, and the best single pick in each closed class that has none of them."""
    merits = laplacian.occupancy * laplacian.degrees
    roots = class_leaders(np.where(goal.allowed, merits, -1), classes)
    missing = ~np.isin(np.arange(len(roots)), classes[include])
    if laplacian.exact and laplacian.degrees[roots[missing]].any():
        errors = _single_pick_errors(laplacian, classes, roots, goal.weights)
        roots = class_leaders(np.where(goal.allowed, -errors, -np.inf), classes)
    return np.append(include, roots[missing])


@np.errstate(all="ignore")
def _single_pick_errors(
    laplacian: DirectedLaplacian, classes: Indices, roots: Indices, weights: Floats
) -> Floats:
    """How much the weighted error in its class would rise, with each state in the root's place.

    G_xx with j grounded is π_x times the commute time between x and j. Summed, and written by
    the G of the root, that is a constant plus m·G_jj/π_j − (G·w)_j − (w·π·G)_j/π_j, with m = Σ w·π.
    """
    solver = laplacian.grounded(roots)
    stationary = solver.solve_left(laplacian.weights_from([roots]))[:, 0]
    stationary[roots] = 1
    stationary = within_classes(stationary, classes, np.ones(len(roots)))
    masses = weights * stationary
    totals = np.bincount(classes + 1, masses)[classes + 1]

    assert solver.diagonal is not None
    waits = solver.solve(weights[:, None])[:, 0]
    visits = solver.solve_left(masses[:, None])[:, 0]
    errors = (totals * solver.diagonal - visits) / stationary - waits
    return np.where(np.isfinite(errors), errors, np.finfo(float).max)


def slowest_time(solver: TwoSidedSolver, n: int) -> float:
    """The largest eigenvalue of G, which is real: the slowest timescale with the picks held fixed.

    The ratios of G·v to a positive v bound it from above (Collatz and Wielandt). Power steps
    lower that bound until it stops moving, so it errs on the safe side.
    """
    accuracy = _ROUGH_POWER_ACCURACY if solver.diagonal is None else _POWER_ACCURACY
    vector = np.ones((n, 1))
    bound = np.inf
    for _ in range(_POWER_STEPS):
        image = solver.solve(vector, accuracy / 100)
        previous = bound
        bound = float((image / vector).max())
        if bound >= (1 - accuracy) * previous or not bound:
            break
        vector = np.maximum(image / image.max(), 1e-100)
    return bound if solver.diagonal is not None else Estimate(bound, accuracy * bound)


@dataclass(frozen=True)
class _Until:
    """A rule that stops proposing once there is `enough`."""

    rule: Killed
    enough: Callable[[], bool]

    def propose(self, count: int) -> int | None:
        """The next pick of the rule, or None."""
        return None if self.enough() else self.rule.propose(count)


@dataclass(frozen=True)
class DirectedSearch:
    """The checked arguments of one `compress`. With `exact`, rough scores will not do."""

    chain: Chain
    goal: Goal
    include: Indices
    exact: bool
    rng: np.random.Generator
    progress: bool | None

    def plan(self, laplacian: DirectedLaplacian) -> Plan:
        """How the scores are found."""
        engine = "two-sided updates" if laplacian.exact else "multigrid shortlist"
        return Plan("nuclear", engine, "float64", Guard.of(float), round=1)

    def run(
        self, laplacian: DirectedLaplacian, k: int | None, tol: float | None, spectral: float | None
    ) -> tuple[Indices, str]:
        """The picks, and why the search stopped."""
        if self.exact and not laplacian.exact:  # `attempt` then eliminates, if that fits
            raise NumericalError("exact scores need an elimination, which is too large here")
        classes = self.chain.closed_classes
        first = first_picks(laplacian, classes, self.goal, self.include)
        state = killed(laplacian, first, self.goal, None if tol is None else self.rng)
        if tol is not None and self.include.size:
            # The tolerance is relative to the error of a single pick in each closed class.
            single = first_picks(laplacian, classes, self.goal, self.include[:0])
            target = tol * trace(laplacian.grounded(single), laplacian.n, self.rng)
            if state.traces[0] <= target:
                return first, "tol"
            tol = target / state.traces[0]
        if k == len(first):
            return first, "k"

        def resolved() -> bool:
            if spectral is None:
                return False
            return slowest_time(laplacian.grounded(state.ground), laplacian.n) <= spectral

        more = None if k is None else k - len(first)
        limit = int(self.goal.allowed.sum()) - len(first)
        with progress_bar(self.progress, more) as report:
            count, reason = run_rounds(
                state, lambda: _Until(state, resolved), k=more, tol=tol, limit=limit, report=report
            )
        picks = state.ground[: len(first) + count]
        return picks, "timescale" if reason == "rank" and resolved() else reason
