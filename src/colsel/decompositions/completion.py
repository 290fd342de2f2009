"""Go on past the digits of a Gram matrix.

AᴴA resolves ‖A − CX‖ only down to about √eps·‖A‖. Past that, X comes from a QR factorization, and
the next stage selects on the Gram matrix of the residual A − CX, which has digits of its own.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, like, on_host, squared_norms
from colsel._base.estimate import Estimate
from colsel._base.stopping import StopReason, at_most, picks_to_reach
from colsel.decompositions.stage import Picked, run_stage, trusted_picks
from colsel.linalg.condense import condense
from colsel.linalg.interpolation import (
    Fit,
    column_norms,
    difference,
    fit_columns,
    residual_of,
    rounding_floor,
    shortened,
    steadied,
)
from colsel.linalg.products import Products, as_products
from colsel.operators.gram import GramOf
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
from colsel.selection.request import Request

_NONE: Indices = np.empty(0, np.intp)
_LEAST_STAGE = 64
"""A stage on a sketched residual may double the picks, or make this many."""


def completed(A: Products, indices: Indices, request: Request, plan: Plan) -> Picked:
    """Fit `indices`, and add picks from the residual until `k`, `tol` or the rank is reached."""
    fixed = len(request.include)
    barred = np.zeros(A.shape[1], bool)
    barred[request.exclude] = True
    caution = 1.0
    settled = 0
    while True:
        fit = fit_columns(A, indices)

        # Drop the picks that only rounding errors spoke for, and distrust those errors more.
        kept = fit.independent | (np.arange(len(indices)) < fixed)
        if not kept.all():
            # A later pick may only seem spanned, because those before it are nearly dependent.
            barred[indices[: settled + 1]] = True
            indices = indices[kept]
            caution *= 4
            continue
        barred[indices] = True

        target = -math.inf
        if request.tol is not None:
            target = min(request.tol, 1.0) ** 2 * fit.traces[0]
        fit = _with_small_coefficients(A, fit, request, target)
        indices = fit.indices
        barred[indices] = True

        # Stop if `tol` is met even at the upper end of an estimated remainder, or at k.
        bounds = fit.traces + (at_most(fit.remainder) ** 2 - fit.remainder**2)
        enough = picks_to_reach(bounds, target, fixed)
        if enough is not None:
            return _picked(shortened(A, fit, enough), "tol", plan)
        if len(indices) == request.k:
            return _picked(fit, "k", plan)

        rest = replace(request, k=request.k and request.k - len(indices), include=_NONE)
        if request.tol is not None:
            rest = replace(rest, tol=math.sqrt(target / (bounds[-1] or 1.0)))
        more = _next_picks(A, fit, rest, barred, caution)
        if not len(more):
            return _picked(fit, "rank", plan)
        settled = len(indices)
        indices = np.append(indices, more)


def _with_small_coefficients(A: Products, fit: Fit, request: Request, target: float) -> Fit:
    # The other methods are defined by their picks, which are changed only if they get stuck.
    if request.method != "nuclear" and len(fit.indices) == request.k:
        return fit
    short_of_tol = 0 <= target < fit.traces[-1]
    bound = 4 if short_of_tol else 100
    return steadied(A, fit, len(request.include), request.exclude, bound)


def _next_picks(
    A: Products, fit: Fit, request: Request, barred: NDArray[np.bool_], caution: float
) -> Indices:
    """One stage on the residual, without the columns of which only rounding errors are left."""
    if fit.independent.sum() >= min(A.shape):
        return _NONE

    # What is left of each column, and how much of that rounding can explain.
    if A.is_dense:
        residual = fit.residual
        if residual is None:
            residual = difference(A.stored, fit.skeleton, fit.coefficients)
        left = squared_norms(residual, 0)
    else:
        products = residual_of(A, fit)
        left = column_norms(products, request.rng)
    floors = on_host(rounding_floor(fit, column_norms(A, request.rng)))
    if not A.is_dense:
        floors = floors * 4 * caution  # both sides are estimates
    live = on_host(left) > floors
    live[fit.indices] = False
    free = int(np.count_nonzero(live & ~barred))
    if not free:
        return _NONE

    request = replace(
        request, k=request.k and min(request.k, free), exclude=np.flatnonzero(live & barred)
    )
    mask = like(live * 1.0, A.reference)
    if not A.is_dense:
        # Pick on a dense sketch of the residual. It flatters the picks made on it, so aim lower;
        # those past `tol` are dropped later.
        k = min(request.k or free, max(len(fit.indices), _LEAST_STAGE))
        request = replace(request, k=k, scores="auto", tol=request.tol and request.tol / 2)
        _, residual = condense(products, 2 * k + 16, k + 32, request.rng, mask)
    residual *= mask

    working = as_products(residual)
    stage = run_stage(working, request, make_plan(GramOf(working, is_residual=True), request))
    return trusted_picks(stage, 1, floors * working.scale * working.scale / 4)


def _picked(fit: Fit, reason: StopReason, plan: Plan) -> Picked:
    errors = np.sqrt(fit.traces / (fit.traces[0] or 1.0))
    error = float(errors[-1])
    norm = math.sqrt(fit.traces[0])
    if isinstance(fit.remainder, Estimate):
        error = Estimate(error, fit.remainder.standard_error / norm)
    X = fit.coefficients
    return Picked(fit.indices, X, error, errors[1:], reason, norm, plan, fit.skeleton)
