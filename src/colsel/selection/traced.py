"""The error of a selection on an operator whose factor is only approximate."""

import math

import numpy as np

from colsel._base.arrays import adjoint, conj, on_host, real, squared_norms
from colsel._base.errors import InputError
from colsel._base.protocols import PSDOperator
from colsel.linalg.sketches import signs
from colsel.selection.guard import Guard
from colsel.selection.residual import Residual, require_factor
from colsel.selection.sketched import PROBES, ProbedResidual


class TracedResidual(ProbedResidual):
    """The factor only guides the picks. The trace is the mean of zᴴRz over signs z of its own."""

    def __init__(
        self, operator: PSDOperator, capacity: int, guard: Guard, rng: np.random.Generator
    ) -> None:
        self.tests = signs((operator.n, PROBES), operator.reference, rng)
        self.forms = on_host(real(conj(self.tests) * operator.matmat(self.tests))).sum(axis=0)
        self.slack, self.counted = guard.indefinite * abs(self.forms).mean(), 0
        super().__init__(operator, capacity, guard, rng)

    def trace(self) -> float:
        if self.counted < len(self.picks):
            seen = adjoint(self.factor[:, self.counted :]) @ self.tests
            self.forms -= on_host(squared_norms(seen, 0))
            self.counted = len(self.picks)
        if self.forms.min() < -self.slack:
            raise InputError(
                f"the operator is not positive semidefinite: after {self.counted} picks, its "
                "residual R has a negative zᴴRz; colsel.cx picks columns of any operator"
            )
        return max(float(self.forms.mean()), 0.0)

    def standard_error(self) -> float:
        return float(self.forms.std(ddof=1)) / math.sqrt(PROBES)


def probed_residual(
    operator: PSDOperator, capacity: int, guard: Guard, rng: np.random.Generator
) -> Residual:
    """The residual of an operator with no diagonal, which may say `approximate_factor = True`."""
    require_factor(operator, capacity, "lower k or give tol")  # before any probing
    kind = TracedResidual if getattr(operator, "approximate_factor", False) else ProbedResidual
    return kind(operator, capacity, guard, rng)
