"""Forward selection: the columns of A that best explain another matrix B."""

import math
from dataclasses import replace

import numpy as np

from colsel._base.arrays import Array, Indices, adjoint, beside, on_host, squared_norms
from colsel._base.stopping import StopReason, errors_from_gains, picks_to_reach
from colsel.decompositions.columns import written_out
from colsel.decompositions.stage import Picked
from colsel.linalg.independence import NOISE, independent_qr
from colsel.linalg.interpolation import columns_of, occupied_rows
from colsel.linalg.products import Products, frobenius_norm
from colsel.linalg.qr import solve_upper
from colsel.operators.gram import GramOf, gram_operator
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
from colsel.selection.request import Request
from colsel.selection.run import Selection
from colsel.selection.select import select
from colsel.selection.target import Target


def forward_picks(A: Products, B: Array, request: Request, plan: Plan | None = None) -> Selection:
    """One selection on the Gram matrix of A for the target B. `request.tol` is on ‖B − CX‖_F."""
    size = frobenius_norm(B) or 1.0
    request = replace(request, target=Target(None, 1.0))
    plan = plan or make_plan(GramOf(A), request)
    if "written out" in plan.reductions:
        A = written_out(A)
        plan = replace(make_plan(GramOf(A), request), reductions=plan.reductions)
    operator, scale = gram_operator(A, plan.formed)
    cross = A.left(B.T).T * (math.sqrt(scale) / size)

    # Past its reach, the error that the loop follows has lost its digits.
    tol = max(min(request.tol or 0.0, 1.0) ** 2, plan.reach)
    return select(operator, replace(request, target=Target(cross, 1.0), tol=tol), plan)


def pick_for_target(A: Products, B: Products, request: Request, plan: Plan | None = None) -> Picked:
    """Columns of A and their coefficients for B, in stages on what is left of B."""
    opaque = A.as_operator_if_shifted()
    total = (B.norm or 0.0) ** 2
    goal = (request.tol or 0.0) ** 2 * total
    rest = B.stored
    stage = request
    while True:
        selection = forward_picks(A, rest, stage, plan)
        indices = selection.indices
        X, rest, traces = _fit(opaque, B.stored, indices)

        reason: StopReason = "rank"
        enough = picks_to_reach(traces, goal, len(request.include))
        if request.tol is not None and enough is not None:
            reason = "tol"
            if enough < len(indices):
                indices = indices[:enough]
                X, rest, traces = _fit(opaque, B.stored, indices)
            break
        if len(indices) == request.k:
            reason = "k"
            break

        # Go on only if this stage ran out of digits, and more than rounding errors is left.
        noise = (NOISE * selection.plan.guard.eps) ** 2 * len(indices) * total
        advanced = len(indices) > len(stage.include)
        if selection.stop_reason != "tol" or not advanced or traces[-1] <= 100 * noise:
            break
        tol = None if request.tol is None else math.sqrt(goal / traces[-1])
        stage = replace(request, include=indices, tol=tol, refine=False)

    errors = np.sqrt(traces / (total or 1.0))
    norm = math.sqrt(total)
    return Picked(indices, X, float(errors[-1]), errors[1:], reason, norm, selection.plan)


def _fit(A: Products, B: Array, indices: Indices) -> tuple[Array, Array, np.ndarray]:
    """The best X in B ≈ A[:, indices] @ X, the residual, and its squares after each pick."""
    skeleton = columns_of(A, indices)
    occupied, C = occupied_rows(skeleton)
    gains = np.zeros(len(indices))
    X = beside(np.zeros((len(indices), B.shape[1])), B)
    if 0 not in C.shape:
        Q, R, kept = independent_qr(C)
        if kept.any():
            # A pick that the earlier ones span gets no weight.
            projected = adjoint(Q) @ B[occupied, :]
            gains[kept] = on_host(squared_norms(projected, 1))
            X = beside(np.eye(len(kept))[:, kept], B) @ solve_upper(R, projected)
    rest = B - skeleton @ X
    return X, rest, errors_from_gains(frobenius_norm(rest) ** 2, gains)
