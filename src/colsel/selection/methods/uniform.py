"""Uniform sampling without replacement. A column that the picks already span is skipped."""

import numpy as np

from colsel._base.arrays import where_true
from colsel.selection.pool import ROUND
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Listed, Request


class Uniform:
    """Draw from the live columns, all alike."""

    def __init__(self, residual: Residual, request: Request) -> None:
        self.residual, self.rng = residual, request.rng

    def propose(self, count: int) -> Proposal | None:
        live = where_true(self.residual.diagonal > self.residual.floor)
        drawn = self.rng.choice(live, min(count, ROUND, len(live)), replace=False)
        return Listed(self.residual, np.asarray(drawn, np.intp)).propose(count)


rule = Uniform
