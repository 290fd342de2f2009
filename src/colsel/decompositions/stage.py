"""One selection on a Gram matrix, and how far its figures can be trusted."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    epsilon,
    is_sparse,
    like,
    on_host,
    squared_norms,
    take,
    with_identity,
)
from colsel._base.estimate import Estimate
from colsel._base.stopping import StopReason, at_most, errors_from_gains
from colsel.linalg.interpolation import has_digits
from colsel.linalg.products import Products
from colsel.linalg.qr import invert_upper
from colsel.operators.gram import ProductGram, gram_operator
from colsel.selection.plan import Plan
from colsel.selection.request import Request
from colsel.selection.run import Selection
from colsel.selection.select import select


@dataclass(frozen=True, eq=False)
class Picked:
    """A ≈ A[:, indices] @ coefficients, with the relative Frobenius error after each pick."""

    indices: Indices
    coefficients: Array
    error: float
    errors: NDArray[np.float64]
    stop_reason: StopReason
    norm: float
    """‖A‖_F of the scaled matrix, estimated if it is known only by its products."""
    plan: Plan
    skeleton: Array | None = None
    """The picked columns of the scaled matrix, if they had to be read."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A selection on `scale`·AᴴA."""

    A: Products
    selection: Selection
    scale: float
    norms: NDArray[np.float64]
    """The diagonal of the Gram matrix."""
    triangle: NDArray[Any]
    """R of the picked columns' QR factorization."""
    traces: NDArray[np.float64]
    """The squared error before any pick and after each."""
    unpicked: NDArray[np.float64]
    """The part of the trace that lies on the other columns, at the same times."""

    @property
    def pivots(self) -> NDArray[np.float64]:
        """The squared residual of each pick when it was made."""
        return abs(self.triangle.diagonal()) ** 2


def run_stage(A: Products, request: Request, plan: Plan) -> Stage:
    """Select on the Gram matrix of A, for as long as it has the digits."""
    operator, scale = gram_operator(A, plan.formed)
    selection = select(operator, replace(request, tol=_trace_tolerance(A, request, plan)), plan)
    indices = selection.indices
    norms = on_host(selection.residual.start)
    triangle = on_host(take(selection.factor, indices)).conj().T
    traces = selection.traces
    if A.stored is not None and not has_digits(traces[-1], traces[0], A.reference):
        traces = _traces_without_picks(selection)
    unpicked = errors_from_gains(np.delete(norms, indices).sum(), norms[indices])
    return Stage(A, selection, scale, norms, triangle, traces, unpicked)


def _trace_tolerance(A: Products, request: Request, plan: Plan) -> float | None:
    """The relative trace error at which the stage ends."""
    # Rounding errors are relative to each column, so a sparse A, for which a further stage is
    # dear, goes on while any column has digits.
    reach = 0.0 if is_sparse(A.stored) else plan.reach
    if request.tol is not None:
        return max(min(request.tol, 1.0) ** 2, reach)
    if request.method == "nuclear" and reach:
        return reach
    return None


def _traces_without_picks(selection: Selection) -> NDArray[np.float64]:
    """The traces, less the rounding errors left in the picked columns, which may be large ones."""
    residual = selection.residual
    rest = np.delete(on_host(residual.diagonal), residual.picks).clip(min=0).sum()
    gains = on_host(squared_norms(residual.factor, 0))
    return errors_from_gains(rest, gains)[: len(selection.traces)]


def trusted_picks(stage: Stage, least: int, floors: NDArray[Any] | None = None) -> Indices:
    """The leading picks that were made on sound figures, and above the columns' `floors`."""
    indices = stage.selection.indices
    sound = (stage.traces > stage.selection.plan.reach * stage.unpicked)[:-1]
    if floors is not None:
        sound &= stage.pivots > stage.scale * floors[indices]
    count = int(np.append(~sound, True).argmax())
    return indices[: max(least, count)]


def finished(stage: Stage, request: Request) -> Picked | None:
    """The decomposition, if the Gram matrix alone gives it accurately."""
    selection = stage.selection
    indices = selection.indices
    factor = selection.factor
    traces = stage.traces
    errors = np.sqrt(traces / (traces[0] or 1.0))
    error = float(errors[-1])
    if isinstance(selection.error, Estimate):
        error = Estimate(error, selection.error.standard_error / (2 * error or 1.0))

    met = request.tol is not None and at_most(error) <= request.tol
    if not len(indices) or not (met or len(indices) == request.k):
        return None

    # A pivot with under half its digits would spoil the coefficients.
    if not np.all(stage.pivots > epsilon(factor) ** 0.5 * stage.norms[indices]):
        return None

    # The error is a difference of these terms. An estimate keeps the picked columns' too.
    terms = traces[0] if stage.A.stored is None else stage.unpicked[-1]
    if not has_digits(traces[-1], terms, factor):
        return None

    # Large coefficients bring in the picked columns' rounding errors all the same.
    X, squares = _coefficients(stage)
    terms += stage.norms[indices] @ (squares - 1).clip(min=0)
    if not has_digits(traces[-1], terms, factor):
        return None

    reason: StopReason = "tol" if met else "k"
    norm = math.sqrt(traces[0] / stage.scale)
    return Picked(indices, X, error, errors[1:], reason, norm, selection.plan, _skeleton(stage))


def _coefficients(stage: Stage) -> tuple[Array, NDArray[np.float64]]:
    """X = R⁻¹Fᴴ, and the squared norms of its rows. For a sparse A it overwrites the factor."""
    indices = stage.selection.indices
    factor = stage.selection.factor
    inverse = like(invert_upper(stage.triangle), factor)
    if not is_sparse(stage.A.stored):
        X = with_identity(inverse @ adjoint(factor), indices)
        return X, on_host(squared_norms(X, 1))
    support = np.flatnonzero(factor.any(axis=1))
    factor[support] = conj(factor[support]) @ inverse.T
    X = with_identity(factor.T, indices)
    return X, on_host(squared_norms(X[:, support], 1))


def _skeleton(stage: Stage) -> Array | None:
    """The picked columns of a product-only A, which the selection has paid for."""
    operator = stage.selection.residual.operator
    if not isinstance(operator, ProductGram) or not operator.paid_for:
        return None
    return np.array([operator.paid_for[j] for j in stage.selection.indices.tolist()]).T
