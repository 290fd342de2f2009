"""Choosing a chain's picks: a first one in each component, then the greedy loop in stages.

The loop's updates lose digits as the error falls, so each stage ends after a fixed fall and the
next starts from a fresh factorization with all the picks grounded.
"""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.stopping import at_most
from colsel._base.types import Floats, Mask
from colsel.linalg.laplacian import Laplacian
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders
from colsel.markov.select.swaps import best_first_picks, swapped
from colsel.operators.inverse_laplacian import InverseLaplacian
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
from colsel.selection.request import Request
from colsel.selection.select import select

_TIED = 1e-12
"""If one stage lowers the error by this factor, its last scores agreed in every digit."""


def has_exact_scores(operator: InverseLaplacian, scores: str = "auto") -> bool:
    """Whether a nuclear selection on `operator` would get exact scores."""
    request = Request(1, np.random.default_rng(0), scores=scores)
    return make_plan(operator, request).scores == "exact"


@dataclass(frozen=True)
class _Goal:
    """The unweighted errors at which a search ends. −inf stands for one that was not asked for."""

    error: float
    spectral_error: float

    def reached_by(self, plain: InverseLaplacian) -> str | None:
        """The reason to stop at this ground, if there is one."""
        if self.error > -math.inf and at_most(plain.error) <= self.error:
            return "tol"
        if self.spectral_error > -math.inf and plain.spectral_error <= self.spectral_error:
            return "timescale"
        return None


@dataclass(frozen=True)
class Search:
    """The checked arguments of one `compress`. `mass` is π times the weights."""

    chain: Chain
    mass: Floats
    include: Indices
    allowed: Mask
    method: str
    scores: str
    rng: np.random.Generator
    progress: bool | None

    def _request(self, k: int | None) -> Request:
        return Request(k, self.rng, method=self.method, scores=self.scores, progress=self.progress)

    def plan(self, operator: InverseLaplacian, k: int | None) -> Plan:
        """The plan of each stage."""
        return make_plan(operator, self._request(k or len(operator.ground)))

    def start(self, laplacian: Laplacian) -> InverseLaplacian:
        """The included states grounded, and a first pick in each component that has none."""
        components = self.chain.components
        free = self.allowed & ~np.isin(components, components[self.include])

        # The heaviest state, or for a random method one that is drawn by its odds.
        merit = self.mass
        if self.method in ("uniform", "rpcholesky"):
            odds = 1.0 if self.method == "uniform" else self.mass
            merit = odds / self.rng.standard_exponential(len(self.mass))
        first = leaders(np.where(free, merit, -1.0), components)
        ground = np.append(self.include, first[free[first]])
        operator = InverseLaplacian(laplacian, self.mass, ground)
        if self.method != "nuclear" or not free.any():
            return operator
        return best_first_picks(operator, components, free, self.rng)

    def extend(
        self, operator: InverseLaplacian, count: int | None, fall: float
    ) -> InverseLaplacian:
        """One stage: up to `count` more picks, or until the error is `fall` of what it was."""
        free = self.allowed.copy()
        free[operator.ground] = False
        request = replace(self._request(count), exclude=np.flatnonzero(~free))
        plan = make_plan(operator, request)
        picks = select(
            operator.fastest(), replace(request, tol=max(fall, plan.reach)), plan
        ).indices
        if not len(picks):  # what is left of the error is too small for double precision
            picks = np.flatnonzero(free)[:count]

        after = operator.regrounded(np.append(operator.ground, picks))
        exact = operator.laplacian.exact
        if exact and self.method == "nuclear" and after.error < _TIED * operator.error:
            # Rounding chose the last pick among tied states, so look for a better one.
            after = self._swapped(after, len(after.ground) - 1)
        return after

    def _swapped(self, operator: InverseLaplacian, fixed: int) -> InverseLaplacian:
        exact = has_exact_scores(operator, self.scores)
        return swapped(operator, fixed, self.allowed, exact, self.rng)

    def run(
        self,
        laplacian: Laplacian,
        k: int | None,
        tol: float | None,
        spectral: float | None,
        refine: bool,
    ) -> tuple[InverseLaplacian, str]:
        """The unweighted operator with the picks as its ground, and why the search stopped."""
        stationary = self.chain.stationary
        operator = self.start(laplacian)
        plain = operator.reweighted(stationary)
        target = -math.inf if tol is None else tol * self._first_error(plain)
        goal = _Goal(target, -math.inf if spectral is None else spectral)

        # The loop follows only the weighted ε. Any other goal is found by doubling and bisection.
        doubling = spectral is not None or (tol is not None and self.mass is not stationary)
        limit = k or int(self.allowed.sum())
        too_few = len(operator.ground) - 1
        while len(operator.ground) < limit and not goal.reached_by(plain):
            too_few = len(operator.ground)
            if doubling:
                operator = self.extend(operator, min(limit - too_few, max(too_few, 4)), 0.0)
            else:
                fall = 0.0
                if tol is not None:  # the error may take as many solves as a dozen picks
                    fall = target / (at_most(plain.error) or 1.0)
                operator = self.extend(operator, k and k - too_few, fall)
            plain = operator.reweighted(stationary)

        reason = goal.reached_by(plain)
        if doubling and reason:
            plain = _fewest(plain, too_few, goal)
        if refine and len(plain.ground) > len(self.include):
            better = self._refined(plain.reweighted(self.mass)).reweighted(stationary)
            if goal.reached_by(better) or not reason:
                plain = better
        return plain, reason or ("k" if k else "rank")

    def _first_error(self, plain: InverseLaplacian) -> float:
        """What a single pick in each component leaves, to which `tol` is relative."""
        if not len(self.include):
            return plain.error
        free = replace(self, include=self.include[:0])
        return free.start(plain.laplacian).reweighted(plain.mass).error

    def _refined(self, operator: InverseLaplacian) -> InverseLaplacian:
        """Swap picks, then put them in greedy order among themselves."""
        picks = self._swapped(operator, len(self.include)).ground
        among = replace(self, allowed=np.isin(np.arange(operator.n), picks), method="nuclear")
        operator = among.start(operator.laplacian)
        while len(operator.ground) < len(picks):
            operator = among.extend(operator, len(picks) - len(operator.ground), 0.0)
        return operator


def _fewest(plain: InverseLaplacian, too_few: int, goal: _Goal) -> InverseLaplacian:
    """The shortest start of the ground that reaches `goal`, which `too_few` picks do not."""
    picks = plain.ground
    counts = range(too_few + 1, len(picks))

    def suffices(count: int) -> bool:
        return goal.reached_by(plain.regrounded(picks[:count])) is not None

    first = bisect.bisect(counts, False, key=suffices)
    if first == len(counts):
        return plain
    return plain.regrounded(picks[: counts[first]])
