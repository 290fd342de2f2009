"""One run of the loop on a matrix, from the included picks to a `Selection`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, on_host, take
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.stopping import StopReason
from colsel.operators.protocols import PSDOperator
from colsel.selection.listed import Listed
from colsel.selection.loop import Rule, run_rounds
from colsel.selection.plan import Plan
from colsel.selection.probed import first_residual
from colsel.selection.request import Request
from colsel.selection.residual import (
    IndefiniteError,
    Proposal,
    Residual,
    Step,
    inverse_of_pivots,
    pivot_triangle,
)

MakeRule: TypeAlias = Callable[[Residual, Request, Plan], Rule[Step]]
Report: TypeAlias = Callable[[int], None]


@dataclass(frozen=True, eq=False)
class Selection:
    """Picks J with K ≈ FFᴴ. F[J] is lower triangular up to rounding.

    An included pick that the earlier ones span has a column of zeros in F.
    """

    indices: Indices
    factor: Array
    traces: NDArray[np.float64]
    """tr(K − FFᴴ), or the target's error, before any pick and after each."""
    stop_reason: StopReason
    plan: Plan
    residual: Residual
    """The loop's last state, which may be a few picks past a `tol`."""

    @property
    def errors(self) -> NDArray[np.float64]:
        """The trace error after each pick, relative to tr K."""
        return self.traces[1:] / (self.traces[0] or 1.0)

    @property
    def error(self) -> float:
        """The final trace error, relative to tr K."""
        total = float(self.traces[0]) or 1.0
        error = float(self.traces[-1]) / total
        standard_error = _Objective(self.residual).standard_error() / total
        if standard_error:
            return Estimate(error, standard_error)
        return error


class _Objective:
    """A residual as the loop sees it: its errors are those of the target, if there is one."""

    def __init__(self, residual: Residual) -> None:
        self.residual = residual
        self.advance = residual.advance

    @property
    def traces(self) -> list[float]:
        return (self.residual.target or self.residual).traces

    def standard_error(self) -> float:
        return 0.0 if self.residual.target else self.residual.standard_error()


def first_state(operator: PSDOperator, request: Request, plan: Plan) -> Residual:
    """The residual after the included picks, which come from their factor if that is known."""
    residual = first_residual(operator, request, plan.guard)
    residual.retire(request.exclude)
    include = request.include
    if request.factor is None:
        included = Listed(residual, include, keep_dead=True)
        while proposal := included.propose(len(include)):
            residual.advance(proposal)
        return residual
    noise = 0.0 if request.noise is None else on_host(take(request.noise, include))
    triangle = pivot_triangle(on_host(take(request.factor, include)), noise)
    if not residual.target and residual.traits.diagonal == "known":
        # Only targets and probes need more of the inverse than its diagonal.
        pivots = triangle.diagonal()
        transform = np.diag(1 / np.where(pivots == 0, np.inf, pivots))
    else:
        transform = inverse_of_pivots(triangle)
    residual.advance(Proposal(include, transform, request.factor))
    return residual


def run(
    operator: PSDOperator,
    request: Request,
    plan: Plan,
    make_rule: MakeRule,
    report: Report = lambda done: None,
) -> Selection:
    """Eliminate the included picks, and then those of the rule that `make_rule` makes."""
    residual = first_state(operator, request, plan)
    state = _Objective(residual)
    count, reason = run_rounds(
        state,
        lambda: make_rule(residual, request, plan),
        k=request.k,
        tol=request.tol,
        limit=operator.n,
        report=report,
    )
    indices = np.array(residual.picks[:count], np.intp)
    traces = np.array(state.traces[: count + 1])
    plan = residual.handed_over or plan
    return Selection(indices, residual.factor[:, :count], traces, reason, plan, residual)


def run_at_its_precision(
    operator: PSDOperator,
    request: Request,
    plan: Plan,
    make_rule: MakeRule,
    report: Report = lambda done: None,
) -> Selection:
    """`run`, again with a coarser guard if the matrix proves to have been rounded.

    A matrix that came from text or from float32 has small negative eigenvalues, which greedy seeks
    out and magnifies. A badly conditioned `include` does the same to ordinary rounding errors.
    """
    if not plan.coarsen:
        return run(operator, request, plan, make_rule, report)
    fallback = None
    message = ""
    for guard in plan.guard.and_coarser():
        try:
            selection = run(operator, request, replace(plan, guard=guard), make_rule, report)
        except IndefiniteError as error:
            message = message or str(error)  # the error itself would keep the factor alive
            continue
        if selection.residual.is_nearly_definite():
            return selection
        if guard is plan.guard:
            fallback = selection
    if fallback is None:
        raise InputError(message)
    return fallback
