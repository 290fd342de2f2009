"""The CUR decomposition: a matrix from a few of its own columns and rows."""

import math
from dataclasses import replace
from typing import Any

from colsel._base.arrays import (
    is_dask,
    like,
    take,
)
from colsel._base.checks import check_constraints, check_size
from colsel._base.errors import InputError
from colsel._base.labelled import names_of, positions_by_name
from colsel.decompositions.cur_result import CUR
from colsel.decompositions.cur_rows import pick_cur
from colsel.decompositions.cx import in_own_units
from colsel.decompositions.tables import Table, table_of
from colsel.selection.request import checked_request


def cur(
    A: Any,
    k: int | None = None,
    *,
    standardize: bool = False,
    tol: float | None = None,
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    include: Any = (),
    exclude: Any = (),
    include_rows: Any = (),
    exclude_rows: Any = (),
    rng: Any = None,
    progress: bool | None = None,
) -> CUR:
    """Pick `k` columns C and `k` rows R of `A`, and the U that brings CUR closest to `A`.

    The columns are picked as by `cx`. With the default method the rows are then picked for those
    columns: each lowers the error of the whole decomposition most. With `tol`, the columns are
    taken to tol/√2 and the rows make up the rest, so their counts may differ.

    Args:
        A: A real or complex matrix: NumPy, sparse, DataFrame, `LinearOperator`, torch or CuPy.
        k: How many of each to pick. Give `k`, `tol` or both.
        standardize: Centre the columns and scale them to unit variance first. Then
            A ≈ C @ coefficients + offset, in the original units, and the error is in standard ones.
        tol: Stop once ‖A − CUR‖_F / ‖A‖_F is this small.
        method: The rule that picks: "nuclear", or a rival such as "diagonal" or "rpcholesky".
        scores: How "nuclear" gets its scores: "auto", "exact", "sampled" or "sketched".
        refine: Improve the picks by swaps.
        include: Columns to pick first. They count in `k`.
        exclude: Columns never to pick. They still count in the error.
        include_rows: Rows to pick first.
        exclude_rows: Rows never to pick.
        rng: A seed or a NumPy generator. Without one, only the random methods vary between calls.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> import colsel
        >>> A = colsel.gallery.hilbert(100)
        >>> fit = colsel.cur(A, 8)
        >>> fit.C.shape, fit.U.shape, fit.R.shape
        ((100, 8), (8, 8), (8, 100))
    """
    if is_dask(A):
        raise InputError("cur needs A in memory: pass A.compute(), or use cx")
    table, _ = table_of(A, standardize)
    matrix = table.matrix
    row_names = names_of(A, 0)
    column_names = names_of(A, 1)
    m, n = matrix.shape
    check_size(k, tol, min(m, n), "rows" if m < n else "columns")
    for_columns = checked_request(
        n,
        k,
        tol=tol and tol / math.sqrt(2),
        method=method,
        scores=scores,
        refine=refine,
        include=positions_by_name(include, column_names, "include"),
        exclude=positions_by_name(exclude, column_names, "exclude"),
        rng=rng,
        progress=progress,
    )
    include_rows, exclude_rows = check_constraints(
        positions_by_name(include_rows, row_names, "include_rows"),
        positions_by_name(exclude_rows, row_names, "exclude_rows"),
        m,
        k,
    )
    for_rows = replace(for_columns, include=include_rows, exclude=exclude_rows)

    best = pick_cur(matrix, for_columns, for_rows, tol)
    if standardize:
        best = _in_own_units(best, table)
    if row_names is None:
        return best
    return replace(
        best,
        row_labels=row_names[best.rows].to_numpy(),
        column_labels=column_names[best.columns].to_numpy(),
    )


def _in_own_units(fit: CUR, table: Table) -> CUR:
    coefficients, offset = in_own_units(fit.coefficients, fit.columns, table, table)
    U = fit.U / like(table.deviations[fit.columns, None], fit.U)
    C = table.columns(fit.columns)
    R = take(table.values, fit.rows)
    return replace(fit, C=C, U=U, R=R, coefficients=coefficients, offset=offset)
