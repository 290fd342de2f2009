"""The CUR decomposition: a matrix from a few of its own columns and rows."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    expanded,
    is_sparse,
    on_host,
    squared_norms,
)
from colsel._base.checks import check_constraints, check_size, operand
from colsel._base.estimate import Estimate, describe
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.cx import labels_of, product_svd, skeleton_of
from colsel.decompositions.svd import SVD
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import occupied_rows
from colsel.linalg.products import as_products
from colsel.linalg.qr import solve_upper, thin_qr
from colsel.selection.loop import REASONS, Options, StopReason


@dataclass(frozen=True, eq=False, repr=False)
class CUR:
    """A ≈ C @ U @ R, with C = A[:, columns], R = A[rows] and U = C⁺AR⁺.

    U is as ill-conditioned as C and R, so multiplying the three out loses digits. `to_dense`, `@`
    and `svd` use `coefficients` instead, and keep them all.

    Attributes:
        rows: The picked rows, in the order they were made.
        columns: The picked columns.
        C: Sparse if A is.
        U: Dense, with a row for each picked column and a column for each picked row.
        R: Sparse if A is.
        coefficients: U @ R, computed without U.
        error: ‖A − CUR‖_F / ‖A‖_F; an `Estimate` where it came from random products.
        stop_reason: "k", "tol", or "rank" if nothing but rounding errors was left to pick.
        row_labels: The names of the picked rows, for a DataFrame.
        column_labels: The names of the picked columns, for a DataFrame.
    """

    rows: Indices
    columns: Indices
    C: Array
    U: Array
    R: Array
    coefficients: Array
    error: float
    stop_reason: StopReason
    row_labels: NDArray[Any] | None = None
    column_labels: NDArray[Any] | None = None

    def __repr__(self) -> str:
        m, n = self.shape
        picks = f"{len(self.rows)} of {m:,} rows, {len(self.columns)} of {n:,} columns"
        return f"CUR({picks}, error {describe(self.error)}, {REASONS[self.stop_reason]})"

    @property
    def shape(self) -> tuple[int, int]:
        """That of A."""
        return self.C.shape[0], self.R.shape[1]

    def __matmul__(self, v: Any) -> Array:
        return self.C @ (self.coefficients @ operand(v, self.shape[1], self.coefficients))

    def to_dense(self) -> Array:
        """The m×n approximation."""
        return expanded(self.C, self.coefficients)

    def svd(self) -> SVD:
        """The singular value decomposition of the approximation, in O((m + n)k²) time."""
        return SVD(*product_svd(self.C, self.coefficients), self.error, self.stop_reason)

    def csv_columns(self, field: str | None) -> dict[str, Any] | None:
        """One line for each picked row and column, for `colsel.io.export_csv`."""
        if field is not None:
            return None
        table: dict[str, Any] = {
            "axis": ["row"] * len(self.rows) + ["column"] * len(self.columns),
            "index": np.append(self.rows, self.columns),
        }
        if self.row_labels is not None or self.column_labels is not None:
            sides = (self.row_labels, self.rows), (self.column_labels, self.columns)
            table["label"] = [
                x for names, picks in sides for x in (picks if names is None else names).tolist()
            ]
        return table


def _project_rows(X: Array, R: Array) -> tuple[Array, Array]:
    """XR⁺ and XR⁺R. The second comes from an orthonormal basis of the rows of R."""
    support, block = occupied_rows(adjoint(R))
    U, kept = beside(np.zeros((X.shape[0], R.shape[0])), X), np.zeros(0, bool)
    if 0 not in (*block.shape, X.shape[0]):
        Q, triangle, kept = independent_qr(block)
    if not kept.any():
        return U, X * 0
    inside = X[:, support] @ Q
    U = adjoint(solve_upper(triangle, adjoint(inside)))
    U = U if kept.all() else U @ beside(np.eye(len(kept))[kept], U)
    if not is_sparse(R):
        return U, inside @ adjoint(Q)
    projected = np.zeros_like(X)
    projected[:, support] = inside @ adjoint(Q)
    return U, projected


def _product_norm(C: Array, D: Array) -> float:
    """‖CD‖_F for an m×k and a k×n matrix, however ill-conditioned C is."""
    _, block = occupied_rows(C)
    if 0 in block.shape:
        return 0.0
    return math.sqrt(on_host(squared_norms(beside(thin_qr(block)[1], D) @ D, 1)).sum())


def cur(
    A: Any,
    k: int | None = None,
    *,
    include_rows: Any = (),
    exclude_rows: Any = (),
    **options: Unpack[Options],
) -> CUR:
    """Pick `k` columns C and `k` rows R of `A`, and the U that brings CUR closest to `A`.

    The two sides are picked independently, as by `cx`. With `tol`, each is taken to tol/√2, which
    bounds the whole error by `tol`; their counts may then differ.

    Args:
        A: A real or complex matrix: NumPy, sparse, DataFrame, `LinearOperator`, torch or CuPy.
        k: How many of each to pick. Give `k`, `tol` or both.
        include_rows: Rows that must be picked.
        exclude_rows: Rows that may not be.
        **options: `tol`, `method`, `scores`, `refine`, `rng` and `progress`, as for every
            selection; `include` and `exclude` name columns.
    """
    matrix, tol = as_products(A), options.get("tol")
    m, n = matrix.shape
    check_size(k, tol, min(m, n), "rows" if m < n else "columns")
    for_rows = Options(include=include_rows, exclude=exclude_rows)
    check_constraints(include_rows, exclude_rows, m, k)
    rng = np.random.default_rng(options.get("rng"))
    options = options | Options(tol=tol and tol / math.sqrt(2), rng=rng)
    columns = pick_columns(matrix, k, **options)
    rows = pick_columns(matrix.transposed, k, **(options | for_rows))
    C, R = skeleton_of(matrix, columns), skeleton_of(matrix.transposed, rows).T

    # A − CUR is the sum of A − CX and C(X − XR⁺R), which are orthogonal.
    X, scale = columns.coefficients, matrix.scale
    U, coefficients = _project_rows(X, R * scale)
    added = _product_norm(C * scale, X - coefficients) / (columns.norm or 1.0)
    error = math.hypot(columns.error, added)
    if isinstance(columns.error, Estimate):
        error = Estimate(error, columns.error.standard_error)
    reasons = rows.stop_reason, columns.stop_reason
    reason: StopReason = "k" if "k" in reasons and "rank" not in reasons else "rank"
    reason = "tol" if tol is not None and error <= tol and C.shape[1] else reason
    labels = labels_of(A, 0, rows.indices), labels_of(A, 1, columns.indices)
    return CUR(rows.indices, columns.indices, C, U * scale, R, coefficients, error, reason, *labels)
