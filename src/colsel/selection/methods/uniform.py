"""Uniform sampling without replacement. A column that the picks already span is skipped."""

import numpy as np

from colsel._base.arrays import where_true
from colsel.selection.listed import Listed
from colsel.selection.plan import Plan
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

RANDOM = True


class Uniform:
    """Draw from the live columns, all alike."""

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.rng = request.rng
        self.round = plan.round

    def propose(self, count: int) -> Proposal | None:
        live = where_true(self.residual.diagonal > self.residual.floor)
        drawn = self.rng.choice(live, min(count, self.round, len(live)), replace=False)
        return Listed(self.residual, np.asarray(drawn, np.intp)).propose(count)


rule = Uniform
