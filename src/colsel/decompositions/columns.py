"""Pick columns of any matrix through its Gram matrix, after the reductions that the plan names."""

from dataclasses import replace
from typing import cast

import numpy as np

from colsel._base.arrays import Array, host_dtype, single
from colsel._base.memory import require_memory
from colsel.decompositions.completion import completed
from colsel.decompositions.stage import Picked, finished, run_stage, trusted_picks
from colsel.linalg.condense import low_rank_rows
from colsel.linalg.interpolation import columns_of
from colsel.linalg.products import Products, as_products, dense_products
from colsel.linalg.svd import direct_residual
from colsel.operators.gram import GramOf
from colsel.selection.plan import Plan, Reduction
from colsel.selection.planner import make_plan
from colsel.selection.request import Request

_TIGHT = 1e-6
"""Under this `tol`, condensed rows hold so nearly all of A that a new fit would change nothing."""


def pick_columns(A: Products, request: Request, plan: Plan | None = None) -> Picked:
    """`cx` of a checked matrix, with no labels or copies. `request.tol` is on ‖A − CX‖_F."""
    plan = plan or make_plan(GramOf(A), request)
    if "written out" not in plan.reductions:
        return _reduced(A, request, plan)
    dense = written_out(A)
    return _after("written out", _reduced(dense, request, make_plan(GramOf(dense), request)))


def _reduced(A: Products, request: Request, plan: Plan) -> Picked:
    # These two depend on the entries, and give None where they do not suit them.
    picked = None
    if "occupied columns" in plan.reductions:
        picked = _among_occupied(A, request)
    if "condensed rows" in plan.reductions:
        picked = _on_condensed_rows(A, request)
    return picked or _in_stages(A, request, plan)


def skeleton_of(A: Products, picked: Picked) -> Array:
    """The picked columns, at the size the user gave them."""
    skeleton = columns_of(A, picked.indices) if picked.skeleton is None else picked.skeleton
    return skeleton if A.scale == 1 else skeleton / A.scale


def _after(reduction: Reduction, picked: Picked) -> Picked:
    """`picked`, with a plan that tells of the `reduction` that came first."""
    plan = replace(picked.plan, reductions=(reduction, *picked.plan.reductions))
    return replace(picked, plan=plan)


def _in_stages(A: Products, request: Request, plan: Plan | None = None) -> Picked:
    """One stage on the Gram matrix, and more on the residual if that runs out of digits."""
    plan = replace(plan or make_plan(GramOf(A), request), reductions=())
    if A.stored is None and request.k and request.tol is None:
        size = A.shape[1] * request.k * A.reference.itemsize
        require_memory(size, f"the coefficients of {request.k:,} picks", "lower k, or give tol")
    fixed = len(request.include)

    if plan.precision != host_dtype(A.reference).name:
        # Choose on a rounded copy, and let it go before fitting on A itself.
        rounded = dense_products(single(A.stored, 1 / (A.norm or 1.0)), 1.0, 1.0)
        indices = trusted_picks(run_stage(rounded, request, plan), fixed)
        del rounded
        return completed(A, indices, request, plan)

    stage = run_stage(A, request, plan)
    picked = finished(stage, request)
    return picked or completed(
        A.as_operator_if_shifted(), trusted_picks(stage, fixed), request, plan
    )


def written_out(A: Products) -> Products:
    """A product-only matrix as a dense one, from as few products as its short side has."""
    m, n = A.shape
    size = m * n * A.reference.itemsize
    require_memory(size, f"a dense {m:,}×{n:,} matrix", "use scores='sketched'")
    if n <= m:
        return as_products(columns_of(A, np.arange(n)))
    return as_products(columns_of(A.transposed, np.arange(m)).T)


def _among_occupied(A: Products, request: Request) -> Picked | None:
    """The selection on a sparse A without its empty columns, if any other may be picked."""
    kept = A.stored.count_nonzero(axis=0) > 0
    kept[request.include] = True
    columns = np.flatnonzero(kept)
    places = np.cumsum(kept) - 1
    exclude = places[request.exclude[kept[request.exclude]]]
    free = len(columns) - len(exclude)
    if not free:
        return None

    k = request.k and min(request.k, free)
    inner = replace(request, k=k, include=places[request.include], exclude=exclude)
    picked = _in_stages(as_products(A.stored[:, columns]), inner)

    X = np.zeros((A.shape[1], len(picked.indices)), A.reference.dtype).T
    X[:, columns] = picked.coefficients
    reason = picked.stop_reason
    if reason == "k" and k != request.k:
        reason = "rank"
    picked = replace(picked, indices=columns[picked.indices], coefficients=X, stop_reason=reason)
    return _after("occupied columns", picked)


def _on_condensed_rows(A: Products, request: Request) -> Picked | None:
    """The selection on a few combinations of the rows of A, if its singular values fall fast."""
    condensed = low_rank_rows(A, request.k, request.tol)
    if condensed is None:
        return None
    _, rows = condensed
    picked = _after("condensed rows", _in_stages(as_products(rows), request))
    return _confirmed(A, picked, request.tol) or completed(A, picked.indices, request, picked.plan)


def _confirmed(A: Products, picked: Picked, tol: float | None) -> Picked | None:
    """A decomposition of the condensed rows of A, with its error on A, if that meets `tol`."""
    if tol is None or tol > _TIGHT or picked.stop_reason != "tol":
        return None
    skeleton = columns_of(A, picked.indices)
    norm = cast(float, A.norm)
    error = direct_residual(A.stored, skeleton, picked.coefficients) / norm
    if error > tol:
        return None
    errors = np.sqrt(picked.errors**2 - picked.error**2 + error**2)
    return replace(picked, error=error, errors=errors, norm=norm, skeleton=skeleton)
