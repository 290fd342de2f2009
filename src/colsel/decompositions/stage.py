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
    host_dtype,
    is_sparse,
    like,
    on_host,
    squared_norms,
    take,
    with_identity,
)
from colsel._base.estimate import Estimate
from colsel._base.protocols import PSDOperator
from colsel.linalg.independence import NOISE
from colsel.linalg.interpolation import has_digits
from colsel.linalg.products import Products
from colsel.linalg.qr import invert_upper
from colsel.operators.gram import WideGram, gram_operator
from colsel.selection.guard import Guard
from colsel.selection.loop import Options, Selection, StopReason, select

_LEAD = 0.9
"""The ratio of squared errors under which the nuclear rule is clearly ahead of pivoted QR."""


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
    skeleton: Array | None = None
    """The picked columns of the scaled matrix, if they had to be read."""


def at_most(figure: float) -> float:
    """A bound that an estimated figure's true value passes about once in a thousand times."""
    return figure + 5 * getattr(figure, "standard_error", 0.0)


def _limits(operator: PSDOperator, options: Options) -> tuple[Guard, float]:
    """The guard, and the fraction of the trace down to which the picks can be trusted.

    Exact scores on a wide matrix come from its own residual, which has twice the digits of AᴴA.
    """
    guard = replace(Guard.of(host_dtype(operator.reference)), indefinite=1e20)
    scores = options.get("scores", "auto")
    exact = (operator.scores[0] if scores == "auto" else scores) == "exact"
    plain = not options.get("refine") and not len(options.get("include", ()))
    nuclear = options.get("method", "nuclear") == "nuclear"
    if isinstance(operator, WideGram) and nuclear and exact and plain:
        level = (NOISE * guard.eps) ** 2
        return replace(guard, eps=level / 8, live=level), level
    return guard, 1e-11 if guard.eps < 1e-10 else 1e-4


class Stage:
    """One selection on the Gram matrix of A. To `hedge` is to let pivoted QR open."""

    def __init__(self, A: Products, k: int | None, options: Options, hedge: bool = False) -> None:
        method, tol = options.get("method", "nuclear"), options.get("tol")
        operator, self.scale = gram_operator(A, k, method, options.get("scores", "auto"))
        self.A, self.k = A, k
        guard, self.reach = _limits(operator, options)
        # Rounding errors are relative to each column, so a sparse A, for which a further stage
        # is dear, goes on while any column has digits.
        least = 0.0 if is_sparse(A.stored) else self.reach
        if tol is not None or (method == "nuclear" and least):
            options = options | Options(tol=max(min(tol or 0, 1.0) ** 2, least))
        if (
            hedge
            and k
            and tol is None
            and not options.get("refine")
            and operator.scores[0] == "exact"
        ):
            options = options | Options(include=_opening(operator, k, options, guard))
        self.selection = picked = select(operator, k, **options, guard=guard)
        self.indices, self.norms = picked.indices, on_host(picked.residual.start)
        self.triangle = on_host(take(picked.factor, self.indices)).conj().T
        self.pivots = abs(self.triangle.diagonal()) ** 2
        self.traces = picked.traces
        if A.stored is not None and not has_digits(self.traces[-1], self.traces[0], A.reference):
            self.traces = _traces_without_picks(picked)
        unpicked = np.delete(self.norms, self.indices).sum()
        self.unpicked = unpicked + np.append(np.cumsum(self.norms[self.indices[::-1]])[::-1], 0)
        """The part of the Gram matrix's trace on the other columns, before each pick and after."""

    def trusted(self, least: int, floors: NDArray[Any] | None = None) -> Indices:
        """The leading picks that were made on sound figures, and above the columns' `floors`."""
        sound = (self.traces > self.reach * self.unpicked)[:-1]
        if floors is not None:
            sound &= self.pivots > self.scale * floors[self.indices]
        return self.indices[: max(least, int(np.append(~sound, True).argmax()))]

    def result(self, tol: float | None) -> Picked | None:
        """The finished decomposition, if the Gram matrix alone gives it accurately."""
        indices, factor, traces = self.indices, self.selection.factor, self.traces
        errors = np.sqrt(traces / (traces[0] or 1.0))
        error, squared = float(errors[-1]), self.selection.error
        if isinstance(squared, Estimate):
            error = Estimate(error, squared.standard_error / (2 * error or 1.0))
        met = tol is not None and at_most(error) <= tol
        steady = np.all(self.pivots > epsilon(factor) ** 0.5 * self.norms[indices])
        if not (len(indices) and steady and (met or len(indices) == self.k)):
            return None
        # An estimated trace keeps the rounding errors of the picked columns too.
        terms = traces[0] if self.A.stored is None else self.unpicked[-1]
        if not has_digits(traces[-1], terms, factor):
            return None
        inverse = like(invert_upper(self.triangle), factor)
        support: Any = slice(None)
        if is_sparse(self.A.stored):
            support = np.flatnonzero(factor.any(axis=1))
            factor[support] = conj(factor[support]) @ inverse.T  # nothing reads it again
            X = factor.T
        else:
            X = inverse @ adjoint(factor)
        X = with_identity(X, indices)
        weights = (on_host(squared_norms(take(X, support, axis=1), 1)) - 1).clip(min=0)
        if not has_digits(traces[-1], terms + self.norms[indices] @ weights, factor):
            return None
        norm = math.sqrt(traces[0] / self.scale)
        seen = getattr(self.selection.residual.operator, "seen", None)
        skeleton = np.array([seen[j] for j in indices.tolist()]).T if seen else None
        return Picked(indices, X, error, errors[1:], "tol" if met else "k", norm, skeleton)


def _traces_without_picks(picked: Selection) -> NDArray[np.float64]:
    """The traces, less the rounding errors left in the picked columns, which may be large ones."""
    residual = picked.residual
    rest = np.delete(on_host(residual.diagonal), residual.picks).clip(min=0).sum()
    gains = on_host(squared_norms(residual.factor, 0))
    return (rest + np.append(np.cumsum(gains[::-1])[::-1], 0))[: len(picked.traces)]


def _opening(operator: PSDOperator, k: int, options: Options, guard: Guard) -> Indices:
    """The first picks of the nuclear rule, or of pivoted QR if that keeps up for a quarter of k.

    When all columns are alike, as under random singular vectors, scores barely differ, and a large
    residual serves later picks better than a slightly higher score. QR then makes three quarters of
    the picks and the nuclear rule the rest, which tends to end below both.
    """
    quarter = max(k // 4, len(options["include"]) + 1)
    if 2 * quarter > k:
        return options["include"]
    quiet = options | Options(progress=False)
    nuclear = select(operator, quarter, **quiet, guard=guard)
    pivoted = select(operator, 3 * k // 4, **(quiet | Options(method="diagonal")), guard=guard)
    both = nuclear.stop_reason == pivoted.stop_reason == "k"
    close = both and _LEAD * pivoted.traces[quarter] < nuclear.traces[-1]
    return (pivoted if close else nuclear).indices
