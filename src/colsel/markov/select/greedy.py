"""Choosing a chain's picks: a first one in each component, then the greedy loop in stages.

The loop's updates lose digits as the error falls, so each stage ends after a fixed fall and the
next starts from a fresh factorization with all the picks grounded.
"""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats, Mask
from colsel.linalg.laplacian import Laplacian
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders
from colsel.markov.select.swaps import best_first_picks, swapped
from colsel.operators.inverse_laplacian import ROUGH, InverseLaplacian
from colsel.selection.guard import Guard
from colsel.selection.loop import select

# Columns of an inverse Laplacian are not near-copies by accident, so no pivot is unsafe.
_EXACT_GUARD = replace(Guard.of(float), safe=0.0, live=1e-11, indefinite=1e30)
_ROUGH_GUARD = replace(_EXACT_GUARD, eps=ROUGH / 10, live=100 * ROUGH)
_EXACT_STAGE, _ROUGH_STAGE = 1e-5, 1e-3
_TIED = 1e-12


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

    def start(self, laplacian: Laplacian) -> InverseLaplacian:
        """The included states grounded, and a first pick in each component that has none."""
        components = self.chain.components
        open_ = self.allowed & ~np.isin(components, components[self.include])
        merit = self.mass
        if self.method in ("uniform", "rpcholesky"):
            odds = 1.0 if self.method == "uniform" else merit
            merit = odds / self.rng.standard_exponential(len(merit))
        first = leaders(np.where(open_, merit, -1.0), components)
        operator = InverseLaplacian(
            laplacian, self.mass, np.append(self.include, first[open_[first]])
        )
        if self.method != "nuclear" or not open_.any():
            return operator
        return best_first_picks(operator, components, open_, self.rng)

    def _exact(self, operator: InverseLaplacian) -> bool:
        return (operator.scores[0] if self.scores == "auto" else self.scores) == "exact"

    def extend(
        self, operator: InverseLaplacian, count: int | None, fall: float
    ) -> InverseLaplacian:
        """One stage: up to `count` more picks, or until the error is `fall` of what it was."""
        direct, open_ = operator.laplacian.exact, self.allowed.copy()
        open_[operator.ground] = False
        picks = select(
            operator.fastest(),
            count,
            tol=max(fall, _EXACT_STAGE if direct else _ROUGH_STAGE),
            method=self.method,
            scores=self.scores,
            exclude=np.flatnonzero(~open_),
            rng=self.rng,
            progress=self.progress,
            guard=_EXACT_GUARD if direct else _ROUGH_GUARD,
        ).indices
        if not len(picks):  # what is left of the error is too small for double precision
            picks = np.flatnonzero(open_)[:count]
        after = operator.regrounded(np.append(operator.ground, picks))
        if direct and self.method == "nuclear" and after.error < _TIED * operator.error:
            # Rounding chose the last pick among states whose scores agree in every digit.
            after = swapped(
                after, len(after.ground) - 1, self.allowed, self._exact(after), self.rng
            )
        return after

    def run(
        self,
        laplacian: Laplacian,
        k: int | None,
        tol: float | None,
        spectral: float | None,
        refine: bool,
    ) -> tuple[InverseLaplacian, str]:
        """The unweighted operator with the picks as its ground, and why the search stopped."""
        stationary, operator = self.chain.stationary, self.start(laplacian)
        plain, target = operator.reweighted(stationary), -math.inf
        if tol is not None:
            single = replace(self, include=self.include[:0])
            target = (
                tol
                * (
                    single.start(laplacian).reweighted(stationary) if len(self.include) else plain
                ).error
            )

        def reached(plain: InverseLaplacian) -> str | None:
            if tol is not None and plain.error <= target:
                return "tol"
            return (
                "timescale" if spectral is not None and plain.spectral_error <= spectral else None
            )

        # The loop follows only the weighted ε. Any other goal is found by doubling and bisection.
        blind = spectral is not None or (tol is not None and self.mass is not stationary)
        limit, short = k or int(self.allowed.sum()), len(operator.ground) - 1
        while len(operator.ground) < limit and not reached(plain):
            short = len(operator.ground)
            count = min(limit - short, max(short, 4)) if blind else k and k - short
            fall = 0.0 if tol is None or blind else target / plain.error
            operator = self.extend(operator, count, fall)
            plain = operator.reweighted(stationary)
        reason = reached(plain) or ("k" if k else "rank")
        if blind and reached(plain):
            picks, counts = operator.ground, range(short + 1, len(operator.ground))
            at = bisect.bisect(
                counts, False, key=lambda c: bool(reached(plain.regrounded(picks[:c])))
            )
            if at < len(counts):
                plain = plain.regrounded(picks[: counts[at]])
        if refine and len(plain.ground) > len(self.include):
            better = self._refined(plain.reweighted(self.mass)).reweighted(stationary)
            plain = better if reached(better) or not reached(plain) else plain
        return plain, reason

    def _refined(self, operator: InverseLaplacian) -> InverseLaplacian:
        """Swap picks, then put them in greedy order among themselves."""
        picks = swapped(
            operator, len(self.include), self.allowed, self._exact(operator), self.rng
        ).ground
        among = replace(self, allowed=np.isin(np.arange(operator.n), picks), method="nuclear")
        operator = among.start(operator.laplacian)
        while len(operator.ground) < len(picks):
            operator = among.extend(operator, len(picks) - len(operator.ground), 0.0)
        return operator
