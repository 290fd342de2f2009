"""Pick columns of any matrix through its Gram matrix, in stages where that runs out of digits.

AᴴA resolves ‖A − CX‖ only down to about √eps·‖A‖. Past that, X comes from a QR factorization, and
the next stage selects on the Gram matrix of the residual A − CX, which has digits of its own.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    host_dtype,
    is_complex,
    is_sparse,
    like,
    on_host,
    squared_norms,
    take,
)
from colsel._base.checks import check_constraints, check_size
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel.linalg.condense import condense, low_rank_rows
from colsel.linalg.interpolation import (
    Fit,
    column_norms,
    columns_of,
    difference,
    fit_columns,
    has_digits,
    residual_of,
    rounding_floor,
    shortened,
    steadied,
    with_identity,
)
from colsel.linalg.krylov import epsilon
from colsel.linalg.products import Products, as_products, dense_products
from colsel.linalg.qr import invert_upper
from colsel.operators.gram import gram_operator
from colsel.selection.guard import Guard
from colsel.selection.loop import Options, Selection, StopReason, select

_NONE: Indices = np.empty(0, np.intp)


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


def pick_columns(A: Products, k: int | None = None, **options: Unpack[Options]) -> Picked:
    """`cx` of a matrix that `linalg.products.as_products` has checked, with no labels or copies."""
    tol, n = options.get("tol"), A.shape[1]
    check_size(k, tol, n)
    include, exclude = check_constraints(
        options.get("include", ()), options.get("exclude", ()), n, k
    )
    rng = np.random.default_rng(options.get("rng"))
    options = options | Options(include=include, exclude=exclude, rng=rng)
    scores = options.get("scores", "auto")
    if A.stored is None and (scores == "exact" or min(A.shape) <= 2 * (k or 0) + 128):
        A = _written_out(A)
    if A.is_dense and scores == "auto" and (rows := low_rank_rows(A, k, tol)) is not None:
        return _complete(A, pick_columns(as_products(rows), k, **options).indices, k, options)
    if scores == "auto" and _single_pays(A, k, options):
        single = np.empty_like(A.stored, np.complex64 if is_complex(A.stored) else np.float32)
        np.multiply(A.stored, 1 / cast(float, A.norm), out=single, casting="same_kind")
        indices = _Stage(dense_products(single, 1.0, 1.0), k, options).trusted(len(include))
        del single
        return _complete(A, indices, k, options)
    stage = _Stage(A, k, options)
    return stage.result(tol) or _complete(A, stage.trusted(len(include)), k, options)


def _single_pays(A: Products, k: int | None, options: Options) -> bool:
    """Whether to choose in single precision, at twice the speed, and then fit in double."""
    (m, n), short = A.shape, min(A.shape)
    double = isinstance(A.stored, np.ndarray) and epsilon(A.stored) < 1e-10 and bool(A.norm)
    large = k is not None and m * n * short > 1e10 and 12 * k < short
    return double and large and options.get("method", "nuclear") == "nuclear"


def _written_out(A: Products) -> Products:
    """A product-only matrix as a dense one, from as few products as its short side has."""
    m, n = A.shape
    require_memory(
        m * n * A.reference.itemsize, f"a dense {m:,}×{n:,} matrix", "use scores='sketched'"
    )
    short = A if n <= m else A.transposed
    dense = columns_of(short, np.arange(min(m, n)))
    return as_products(dense if n <= m else dense.T)


def _reach(reference: Array) -> float:
    """The fraction of its trace down to which a Gram matrix can be trusted to choose picks."""
    return 1e-11 if epsilon(reference) < 1e-10 else 1e-4


class _Stage:
    """One selection on the Gram matrix of A."""

    def __init__(self, A: Products, k: int | None, options: Options) -> None:
        method, tol = options.get("method", "nuclear"), options.get("tol")
        operator, self.scale = gram_operator(A, k, method, options.get("scores", "auto"))
        self.A, self.k = A, k
        # Rounding errors are relative to each column, so a sparse A, for which a further stage
        # is dear, goes on while any column has digits.
        least = 0.0 if is_sparse(A.stored) else _reach(A.reference)
        if tol is not None or (method == "nuclear" and least):
            options = options | Options(tol=max(min(tol or 0, 1.0) ** 2, least))
        guard = replace(Guard.of(host_dtype(A.reference)), indefinite=1e20)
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
        sound = (self.traces > _reach(self.A.reference) * self.unpicked)[:-1]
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
        met = tol is not None and _at_most(error) <= tol
        steady = np.all(self.pivots > epsilon(factor) ** 0.5 * self.norms[indices])
        if not (len(indices) and steady and (met or len(indices) == self.k)):
            return None
        if not has_digits(traces[-1], self.unpicked[-1], factor):
            return None
        inverse = like(invert_upper(self.triangle), factor)
        support: Any = slice(None)
        if is_sparse(self.A.stored):
            support = np.flatnonzero(factor.any(axis=1))
            X = np.zeros(factor.shape, factor.dtype).T
            X[:, support] = (conj(factor[support]) @ inverse.T).T
        else:
            X = inverse @ adjoint(factor)
        X = with_identity(X, indices)
        weights = (on_host(squared_norms(take(X, support, axis=1), 1)) - 1).clip(min=0)
        if not has_digits(traces[-1], self.unpicked[-1] + self.norms[indices] @ weights, factor):
            return None
        norm = math.sqrt(traces[0] / self.scale)
        return Picked(indices, X, error, errors[1:], "tol" if met else "k", norm)


def _traces_without_picks(picked: Selection) -> NDArray[np.float64]:
    """The traces, less the rounding errors left in the picked columns, which may be large ones."""
    residual = picked.residual
    rest = np.delete(on_host(residual.diagonal), residual.picks).clip(min=0).sum()
    gains = on_host(squared_norms(residual.factor, 0))
    return (rest + np.append(np.cumsum(gains[::-1])[::-1], 0))[: len(picked.traces)]


def _complete(A: Products, indices: Indices, k: int | None, options: Options) -> Picked:
    """Fit `indices`, and add picks from the residual until `k`, `tol` or the rank is reached."""
    tol, fixed = options.get("tol"), len(options["include"])
    barred = np.zeros(A.shape[1], bool)
    barred[options["exclude"]] = True
    while True:
        fit = fit_columns(A, indices)
        barred[indices] = True
        if not fit.independent[fixed:].all():
            indices = np.append(indices[:fixed], indices[fixed:][fit.independent[fixed:]])
            continue
        target = -math.inf if tol is None else min(tol, 1.0) ** 2 * fit.traces[0]
        # The other methods are defined by their picks, which are changed only if they get stuck.
        if len(indices) != k or options.get("method", "nuclear") == "nuclear":
            bound = 4 if 0 <= target < fit.traces[-1] else 100
            fit = steadied(A, fit, fixed, options["exclude"], bound)
            barred[indices := fit.indices] = True
        bounds = fit.traces + (_at_most(fit.remainder) ** 2 - fit.remainder**2)
        if len(indices) and bounds[-1] <= target:
            count = max(fixed, 1 + int(np.argmax(bounds[1:] <= target)))
            return _picked(shortened(A, fit, count), "tol")
        if len(indices) == k:
            return _picked(fit, "k")
        share = None if tol is None else math.sqrt(target / (bounds[-1] or 1.0))
        room = None if k is None else k - len(indices)
        more = _next_picks(A, fit, room, barred, options | Options(tol=share, include=()))
        if not len(more):
            return _picked(fit, "rank")
        indices = np.append(indices, more)


def _at_most(figure: float) -> float:
    """A bound that an estimated figure's true value passes about once in a thousand times."""
    return figure + 5 * getattr(figure, "standard_error", 0.0)


def _next_picks(
    A: Products, fit: Fit, room: int | None, barred: NDArray[np.bool_], options: Options
) -> Indices:
    """One stage on the residual, without the columns of which only rounding errors are left."""
    rng, (m, n) = options["rng"], A.shape
    if fit.independent.sum() >= min(m, n):
        return _NONE
    if A.is_dense:
        E = fit.residual
        E = difference(A.stored, fit.skeleton, fit.coefficients) if E is None else E
        left = squared_norms(E, 0)
    else:
        left = column_norms(residual := residual_of(A, fit), rng)
    floors = on_host(rounding_floor(fit, column_norms(A, rng)))
    live = on_host(left) > floors
    live[fit.indices] = False
    most = int(np.count_nonzero(live & ~barred))
    if not most:
        return _NONE
    wanted = like(live * 1.0, A.reference)
    if not A.is_dense:
        most = min(most, room or most, max(len(fit.indices), 64))
        # A sketch flatters the picks made on it, and those past `tol` are dropped later.
        tol = options["tol"]
        room, options = most, options | Options(scores="auto", tol=tol and tol / 2)
        E = condense(residual, 2 * most + 16, most + 32, rng, wanted)
    E *= wanted
    working = as_products(E)
    options = options | Options(exclude=np.flatnonzero(live & barred))
    stage = _Stage(working, room and min(room, most), options)
    return stage.trusted(1, floors * working.scale * working.scale / 4)


def _picked(fit: Fit, reason: StopReason) -> Picked:
    errors = np.sqrt(fit.traces / (fit.traces[0] or 1.0))
    error, norm = float(errors[-1]), math.sqrt(fit.traces[0])
    if isinstance(fit.remainder, Estimate):
        error = Estimate(error, fit.remainder.standard_error / norm)
    return Picked(fit.indices, fit.coefficients, error, errors[1:], reason, norm, fit.skeleton)
