"""The CX or interpolative decomposition: a matrix from a few of its own columns or rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from colsel._base.arrays import Array, is_dask, like, namespace, on_host, squared_norms, take
from colsel._base.errors import InputError
from colsel._base.labelled import names_of, positions_by_name
from colsel.decompositions.columns import pick_columns, skeleton_of
from colsel.decompositions.cx_result import AXES, CX
from colsel.decompositions.cx_result import TwoSidedID as TwoSidedID  # for version 1 pickles
from colsel.decompositions.earlier import require_same_skeleton
from colsel.decompositions.forward import pick_for_target
from colsel.decompositions.stage import Picked
from colsel.decompositions.tables import Table, split_target, table_of
from colsel.linalg.interpolation import columns_of
from colsel.selection.request import checked_request


def cx(
    A: Any,
    k: int | None = None,
    *,
    target: Any = None,
    standardize: bool = False,
    axis: int = 1,
    tol: float | None = None,
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    include: Any = (),
    exclude: Any = (),
    rng: Any = None,
    progress: bool | None = None,
) -> CX:
    """Pick `k` columns C of `A`, and the coefficients X that bring CX closest to `A`.

    The default method takes the column that lowers ‖A − CX‖_F most at each step.
    `method="diagonal"` is column-pivoted QR, and `"rpcholesky"` randomly pivoted QR.

    Args:
        A: A real or complex matrix: NumPy, sparse, DataFrame, `LinearOperator`, torch, CuPy,
            or a tall Dask array. A DataFrame's column of times counts as zeros.
        k: How many to pick. Give `k`, `tol` or both.
        target: A vector or matrix B with a row for each row of A, or the names of some columns of
            a DataFrame. The picks then explain B, as in forward selection: B ≈ CX.
        standardize: Centre the columns and scale them to unit variance first, so that their units
            do not matter. The result is in the original units, and the error in standard ones.
        axis: 1 picks columns, and 0 rows.
        tol: Stop once ‖A − CX‖_F / ‖A‖_F is this small. It may be near rounding level.
        method: The rule that picks: "nuclear", or a rival such as "diagonal" or "rpcholesky".
        scores: How "nuclear" gets its scores: "auto", "exact", "sampled" or "sketched".
        refine: Improve the picks by swaps.
        include: Positions or names to pick first, or an earlier result on the same matrix. They
            count in `k`.
        exclude: Positions or names never to pick. They still count in the error.
        rng: A seed or a NumPy generator. Without one, only the random methods vary between calls.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> A = colsel.gallery.hilbert(100)
        >>> fit = colsel.cx(A, tol=1e-10)
        >>> np.allclose(A[:, fit.indices] @ fit.coefficients, A)
        True
    """
    if axis not in (0, 1):
        raise InputError(f"axis must be 1 (pick columns) or 0 (pick rows), not {axis!r}")
    if axis == 0 and target is not None:
        raise InputError("a target is explained by columns: pass A.T to pick rows for it")
    if axis == 0 and is_dask(A):
        raise InputError(
            "cx picks the columns of a Dask array; colsel.nystrom(colsel.Kernel(A, 'linear'), k) "
            "picks its rows"
        )
    names = names_of(A, axis)
    target, named = split_target(A, target)
    table, goal = table_of(A, standardize, target)
    if isinstance(include, CX):
        include = require_same_skeleton(include, table, axis)
    exclude = positions_by_name(exclude, names, "exclude")
    request = checked_request(
        table.matrix.shape[axis],
        k,
        tol=tol,
        method=method,
        scores=scores,
        refine=refine,
        include=positions_by_name(include, names, "include"),
        exclude=[*exclude, *named] if named else exclude,
        rng=rng,
        progress=progress,
        items=AXES[axis],
    )

    if goal is not None:
        result = _of_columns(table, goal, pick_for_target(table.matrix, goal.matrix, request))
    elif axis == 1:
        result = _of_columns(table, table, pick_columns(table.matrix, request))
    else:
        result = _of_rows(table, pick_columns(table.matrix.transposed, request))
    if names is None:
        return result
    return replace(result, labels=names[result.indices].to_numpy())


def _result(picked: Picked, coefficients: Array, skeleton: Array, **others: Any) -> CX:
    errors = picked.error, picked.errors
    reason = picked.stop_reason
    return CX(picked.indices, coefficients, skeleton, *errors, reason, plan=picked.plan, **others)


def _of_columns(table: Table, goal: Table, picked: Picked) -> CX:
    """The approximation of `goal`, which may be `table` itself, in their own units."""
    X, offset = in_own_units(picked.coefficients, picked.indices, table, goal)
    if goal.is_vector:
        X = X[:, 0]
        offset = None if offset is None else namespace(offset).reshape(offset, ())
    if table.values is None:
        skeleton = skeleton_of(table.matrix, picked)
    else:
        skeleton = table.columns(picked.indices)
    squares, spreads = goal.sums_of_squares()
    extras = {"squares": squares, "spreads": spreads, "for_target": goal is not table}
    if is_dask(skeleton) and squares is not None:
        # The triangle has the skeleton's geometry, so R² needs no further pass over the cluster.
        fitted = squared_norms(columns_of(table.matrix, picked.indices) @ picked.coefficients, 0)
        extras["fitted"] = fitted if goal.means is None else fitted * goal.deviations**2
    return _result(picked, X, skeleton, offset=offset, **extras)


def in_own_units(
    X: Array, indices: np.ndarray, table: Table, goal: Table
) -> tuple[Array, Array | None]:
    """Coefficients from columns of `table` to `goal`, and their offset, without standardization."""
    if table.matrix.scale != goal.matrix.scale:
        X = X * (table.matrix.scale / goal.matrix.scale)
    if table.means is None or goal.means is None:
        return X, None
    X = X * like(goal.deviations, X) / like(table.deviations[indices, None], X)
    return X, like(goal.means - table.means[indices] @ on_host(X), X)


def _of_rows(table: Table, picked: Picked) -> CX:
    X = picked.coefficients.T
    if table.values is None:
        return _result(picked, X, skeleton_of(table.matrix.transposed, picked).T, axis=0)
    offset = None if table.means is None else like(table.means, X)
    return _result(picked, X, take(table.values, picked.indices), axis=0, offset=offset)
