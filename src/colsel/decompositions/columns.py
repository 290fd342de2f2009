"""Pick columns of any matrix through its Gram matrix, in stages where that runs out of digits.

AᴴA resolves ‖A − CX‖ only down to about √eps·‖A‖. Past that, X comes from a QR factorization, and
the next stage selects on the Gram matrix of the residual A − CX, which has digits of its own.
"""

import math
from dataclasses import replace
from typing import Unpack, cast

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Indices,
    epsilon,
    is_sparse,
    like,
    on_host,
    single,
    squared_norms,
)
from colsel._base.checks import check_constraints, check_size
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel.decompositions.stage import Picked, Stage, at_most
from colsel.linalg.condense import condense, low_rank_rows
from colsel.linalg.interpolation import (
    Fit,
    column_norms,
    columns_of,
    difference,
    fit_columns,
    residual_of,
    rounding_floor,
    shortened,
    steadied,
)
from colsel.linalg.products import Products, as_products, dense_products
from colsel.linalg.svd import direct_residual
from colsel.selection.loop import Options, StopReason

_NONE: Indices = np.empty(0, np.intp)
_WORTH_SINGLE = 1e10
"""Multiply-adds in a Gram matrix from which it is formed in single precision."""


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
    elif A.stored is None and tol is None:
        size = n * cast(int, k) * A.reference.itemsize
        require_memory(size, f"the coefficients of {k:,} picks", "lower k, or give tol")
    if is_sparse(A.stored) and (picked := _among_occupied(A, k, options)):
        return picked
    if A.is_dense and scores == "auto" and (found := low_rank_rows(A, k, tol)) is not None:
        picked = pick_columns(as_products(found[1]), k, **options)
        return _confirmed(A, picked, tol) or _complete(A, picked.indices, k, options)
    if scores == "auto" and _single_pays(A, k, options):
        rough = dense_products(single(A.stored, 1 / cast(float, A.norm)), 1.0, 1.0)
        indices = Stage(rough, k, options, hedge=True).trusted(len(include))
        del rough
        return _complete(A, indices, k, options)
    stage = Stage(A, k, options)
    return stage.result(tol) or _complete(A, stage.trusted(len(include)), k, options)


def _among_occupied(A: Products, k: int | None, options: Options) -> Picked | None:
    """The selection on a sparse A without its empty columns, if most of them are empty."""
    n, include, exclude = A.shape[1], options["include"], options["exclude"]
    kept = A.stored.count_nonzero(axis=0) > 0
    kept[include] = True
    columns, places = np.flatnonzero(kept), np.cumsum(kept) - 1
    exclude = exclude[kept[exclude]]
    if not len(exclude) < len(columns) <= n // 2:
        return None
    most = k and min(k, len(columns) - len(exclude))
    options = options | Options(include=places[include], exclude=places[exclude])
    picked = pick_columns(as_products(A.stored[:, columns]), most, **options)
    X = np.zeros((n, len(picked.indices)), A.reference.dtype).T
    X[:, columns] = picked.coefficients
    reason = "rank" if picked.stop_reason == "k" and most != k else picked.stop_reason
    return replace(picked, indices=columns[picked.indices], coefficients=X, stop_reason=reason)


def _confirmed(A: Products, picked: Picked, tol: float | None) -> Picked | None:
    """A decomposition of the condensed rows of A, with its error on A, if that meets a tight `tol`.

    The rows hold so nearly all of A that a new fit would barely change the coefficients.
    """
    if tol is None or tol > 1e-6 or picked.stop_reason != "tol":
        return None
    skeleton, norm = columns_of(A, picked.indices), cast(float, A.norm)
    error = direct_residual(A.stored, skeleton, picked.coefficients) / norm
    if error > tol:
        return None
    errors = np.sqrt(picked.errors**2 - picked.error**2 + error**2)
    return replace(picked, error=error, errors=errors, norm=norm, skeleton=skeleton)


def _single_pays(A: Products, k: int | None, options: Options) -> bool:
    """Whether to choose in single precision, at twice the speed, and then fit in double."""
    (m, n), short = A.shape, min(A.shape)
    double = isinstance(A.stored, np.ndarray) and epsilon(A.stored) < 1e-10 and bool(A.norm)
    large = k is not None and m * n * short > _WORTH_SINGLE and 12 * k < short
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


def _complete(A: Products, indices: Indices, k: int | None, options: Options) -> Picked:
    """Fit `indices`, and add picks from the residual until `k`, `tol` or the rank is reached."""
    tol, fixed = options.get("tol"), len(options["include"])
    barred = np.zeros(A.shape[1], bool)
    barred[options["exclude"]] = True
    margin, settled = 1.0, 0
    while True:
        fit = fit_columns(A, indices)
        kept = fit.independent | (np.arange(len(indices)) < fixed)
        if not kept.all():
            # A later pick may only seem spanned, because those before it are nearly dependent.
            barred[indices[: settled + 1]] = True
            indices = indices[kept]
            margin *= 4  # rounding errors passed for a residual, as those of long sums do
            continue
        barred[indices] = True
        target = -math.inf if tol is None else min(tol, 1.0) ** 2 * fit.traces[0]
        # The other methods are defined by their picks, which are changed only if they get stuck.
        if len(indices) != k or options.get("method", "nuclear") == "nuclear":
            bound = 4 if 0 <= target < fit.traces[-1] else 100
            fit = steadied(A, fit, fixed, options["exclude"], bound)
            barred[indices := fit.indices] = True
        bounds = fit.traces + (at_most(fit.remainder) ** 2 - fit.remainder**2)
        if len(indices) and bounds[-1] <= target:
            count = max(fixed, 1 + int(np.argmax(bounds[1:] <= target)))
            return _picked(shortened(A, fit, count), "tol")
        if len(indices) == k:
            return _picked(fit, "k")
        share = None if tol is None else math.sqrt(target / (bounds[-1] or 1.0))
        room = None if k is None else k - len(indices)
        more = _next_picks(A, fit, room, barred, margin, options | Options(tol=share, include=()))
        if not len(more):
            return _picked(fit, "rank")
        indices, settled = np.append(indices, more), len(indices)


def _next_picks(
    A: Products,
    fit: Fit,
    room: int | None,
    barred: NDArray[np.bool_],
    margin: float,
    options: Options,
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
    floors = on_host(rounding_floor(fit, column_norms(A, rng))) * (1 if A.is_dense else 4 * margin)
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
        E = condense(residual, 2 * most + 16, most + 32, rng, wanted)[1]
    E *= wanted
    working = as_products(E)
    options = options | Options(exclude=np.flatnonzero(live & barred))
    stage = Stage(working, room and min(room, most), options)
    return stage.trusted(1, floors * working.scale * working.scale / 4)


def _picked(fit: Fit, reason: StopReason) -> Picked:
    errors = np.sqrt(fit.traces / (fit.traces[0] or 1.0))
    error, norm = float(errors[-1]), math.sqrt(fit.traces[0])
    if isinstance(fit.remainder, Estimate):
        error = Estimate(error, fit.remainder.standard_error / norm)
    return Picked(fit.indices, fit.coefficients, error, errors[1:], reason, norm, fit.skeleton)
