"""A rule that keeps another rule's picks apart."""

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import squared_norms
from colsel.selection import registry
from colsel.selection.plan import Plan
from colsel.selection.request import Request
from colsel.selection.residual import Residual, Step

_ROUNDING = 1e-9
"""Neighbours on a grid are a step apart only up to this much."""


class Spaced:
    """Take the plan's picks one at a time, and rule out all that are within `distance` of each."""

    def __init__(
        self,
        coordinates: NDArray[np.float64],
        distance: float,
        residual: Residual,
        request: Request,
        plan: Plan,
    ) -> None:
        self.coordinates = coordinates / distance
        self.residual = residual
        self.rule = registry.load(plan.method).rule(residual, request, plan)
        self.cleared = 0
        """The picks whose neighbours are ruled out."""

    def propose(self, count: int) -> Step | None:
        for pick in self.residual.picks[self.cleared :]:
            gaps = squared_norms(self.coordinates - self.coordinates[pick], 1)
            self.residual.retire(np.flatnonzero(gaps < 1 - _ROUNDING))
        self.cleared = len(self.residual.picks)
        return self.rule.propose(1)
