"""Residuals of operators with no known diagonal.

For K = CCᴴ and random signs z, the part of Cz that the picks leave has the mean square diag R.
The probes are drawn once, and follow each pick by a low-rank update.
"""

from collections.abc import Callable
from typing import cast

from colsel._base.arrays import (
    Array,
    adjoint,
    conj,
    like,
    map_tiles,
    namespace,
    on_host,
    real,
    squared_norms,
    take,
)
from colsel._base.errors import InputError
from colsel._base.stopping import errors_from_gains
from colsel.linalg.sketches import mean_of_probes, signs
from colsel.operators.protocols import Factored, PSDOperator
from colsel.selection.guard import Guard
from colsel.selection.planner import first_capacity
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual, require_factor

PROBES = 32
"""Enough to know each entry of a diagonal to about 25%."""


def by_tiles(function: Callable[[slice], Array], residual: Residual, width: int) -> list[Array]:
    """`function` on row tiles. Beside a threaded BLAS, our threads would only spin against its."""
    return map_tiles(function, residual.n, width, residual.start, residual.traits.threaded)


def downdate(residual: Residual, block: Array, factor: Array, coefficients: Array) -> Array:
    """Take `factor @ coefficients` from `block` in place, and return its rows' mean squares."""

    def update(rows: slice) -> Array:
        block[rows, :] -= factor[rows, :] @ coefficients
        return squared_norms(block[rows, :], 1) / block.shape[1]

    return residual.xp.concat(by_tiles(update, residual, PROBES))


class ProbedResidual(Residual):
    """A residual whose diagonal and trace are estimated from probes of a factor of K."""

    def __init__(self, operator: PSDOperator, request: Request, guard: Guard) -> None:
        self.rng = request.rng
        probes = cast(Factored, operator).factor_probes(self.rng, PROBES)
        self.probes = namespace(probes).asarray(probes, copy=True)
        super().__init__(operator, squared_norms(probes, 1) / PROBES, request, guard)
        self._gains: list[float] = []

    def _eliminate(self, proposal: Proposal) -> None:
        old = len(self.picks)
        super()._eliminate(proposal)

        # The probes lose their interpolant on the new picks.
        factor = self.factor[:, old:]
        transform = like(proposal.transform, self.probes)
        observed = take(self.probes, proposal.indices)
        if self.noise is not None:
            deviations = self.xp.sqrt(take(self.noise, proposal.indices))[:, None]
            observed = observed + deviations * signs(observed.shape, observed, self.rng)
        coefficients = adjoint(transform) @ observed
        self.diagonal = downdate(self, self.probes, factor, coefficients)

        # The gains are exact, so the latest estimate sharpens all the earlier ones.
        self._gains += on_host(squared_norms(factor, 0)).tolist()
        self.traces = errors_from_gains(self.trace(), self._gains).tolist()

    def _check_definite(self) -> None:
        """An estimated diagonal cannot show that K is indefinite."""

    def standard_error(self) -> float:
        """The standard error of the last trace."""
        return float(mean_of_probes(on_host(squared_norms(self.probes, 0)))[1])


class TracedResidual(ProbedResidual):
    """A rough factor only guides the picks. The trace is the mean of zᴴRz over other signs z."""

    def __init__(self, operator: PSDOperator, request: Request, guard: Guard) -> None:
        self.tests = signs((operator.n, PROBES), operator.reference, request.rng)
        products = real(conj(self.tests) * operator.matmat(self.tests))
        self.forms = on_host(products).sum(axis=0)
        """zᴴRz for each test vector z, after the first `counted` picks."""
        self.counted = 0
        self.slack = guard.indefinite * abs(self.forms).mean()
        super().__init__(operator, request, guard)

    def trace(self) -> float:
        if self.counted < len(self.picks):
            overlaps = adjoint(self.factor[:, self.counted :]) @ self.tests
            self.forms -= on_host(squared_norms(overlaps, 0))
            self.counted = len(self.picks)
        if self.forms.min() < -self.slack:
            raise InputError(
                f"the operator is not positive semidefinite: after {self.counted} picks, its "
                "residual R has a negative zᴴRz; colsel.cx picks columns of any operator"
            )
        return max(float(self.forms.mean()), 0.0)

    def standard_error(self) -> float:
        return float(mean_of_probes(self.forms)[1])


def first_residual(operator: PSDOperator, request: Request, guard: Guard) -> Residual:
    """The residual before any pick, of the kind that the operator's diagonal allows."""
    source = operator.traits.diagonal
    if source == "known":
        return Residual(operator, operator.diagonal(), request, guard)
    capacity = first_capacity(operator.n, request)
    require_factor(operator, capacity, "lower k or give tol")  # before any probing
    if source == "factor":
        return ProbedResidual(operator, request, guard)
    return TracedResidual(operator, request, guard)
