"""The CUR decomposition: a matrix from a few of its own columns and rows."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    expanded,
    is_sparse,
)
from colsel._base.checks import check_constraints, check_size, operand
from colsel._base.estimate import Estimate, describe
from colsel._base.stopping import REASONS, StopReason
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.cx import labels_of, product_svd, skeleton_of, without_times
from colsel.decompositions.stage import Picked
from colsel.decompositions.svd import SVD
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import occupied_rows
from colsel.linalg.products import Products, as_products, frobenius_norm
from colsel.linalg.qr import solve_upper, thin_qr
from colsel.selection.plan import Plan
from colsel.selection.request import checked_request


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
        plan: How the columns were picked.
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
    plan: Plan | None = None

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
            rows = self.rows if self.row_labels is None else self.row_labels
            columns = self.columns if self.column_labels is None else self.column_labels
            table["label"] = rows.tolist() + columns.tolist()
        return table


def _project_rows(X: Array, R: Array) -> tuple[Array, Array]:
    """XR⁺ and XR⁺R. The second comes from an orthonormal basis of the rows of R."""
    support, block = occupied_rows(adjoint(R))
    kept = np.zeros(0, bool)
    if 0 not in (*block.shape, X.shape[0]):
        Q, triangle, kept = independent_qr(block)
    if not kept.any():
        return beside(np.zeros((X.shape[0], R.shape[0])), X), X * 0

    # With Rᴴ = Q·triangle, XR⁺ = XQ·triangle⁻ᴴ. A row that the others span gets zeros.
    inside = X[:, support] @ Q
    U = adjoint(solve_upper(triangle, adjoint(inside)))
    if not kept.all():
        U = U @ beside(np.eye(len(kept))[kept], U)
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
    _, triangle = thin_qr(block)
    return frobenius_norm(beside(triangle, D) @ D)


def cur(
    A: Any,
    k: int | None = None,
    *,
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

    The two sides are picked independently, as by `cx`. With `tol`, each is taken to tol/√2, which
    bounds the whole error by `tol`; their counts may then differ.

    Args:
        A: A real or complex matrix: NumPy, sparse, DataFrame, `LinearOperator`, torch or CuPy.
        k: How many of each to pick. Give `k`, `tol` or both.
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
    matrix = as_products(without_times(A))
    m, n = matrix.shape
    check_size(k, tol, min(m, n), "rows" if m < n else "columns")
    for_columns = checked_request(
        n,
        k,
        tol=tol and tol / math.sqrt(2),
        method=method,
        scores=scores,
        include=include,
        exclude=exclude,
        rng=rng,
        progress=progress,
    )
    include_rows, exclude_rows = check_constraints(include_rows, exclude_rows, m, k)
    for_rows = replace(for_columns, include=include_rows, exclude=exclude_rows)

    columns = [pick_columns(matrix, for_columns)]
    rows = [pick_columns(matrix.transposed, for_rows)]
    if refine:
        # Swaps improve each side alone, which can make the pair worse. So all pairs compete.
        columns.append(pick_columns(matrix, replace(for_columns, refine=True)))
        rows.append(pick_columns(matrix.transposed, replace(for_rows, refine=True)))
    fits = (_joined(matrix, *pair, tol) for pair in itertools.product(columns, rows))
    best = min(fits, key=lambda fit: fit.error)
    return replace(
        best, row_labels=labels_of(A, 0, best.rows), column_labels=labels_of(A, 1, best.columns)
    )


def _joined(A: Products, columns: Picked, rows: Picked, tol: float | None) -> CUR:
    """The best CUR with these columns and rows."""
    C = skeleton_of(A, columns)
    R = skeleton_of(A.transposed, rows).T
    X = columns.coefficients
    U, coefficients = _project_rows(X, R * A.scale)

    # A − CUR is the sum of A − CX and C(X − XR⁺R), which are orthogonal.
    added = _product_norm(C * A.scale, X - coefficients) / (columns.norm or 1.0)
    error = math.hypot(columns.error, added)
    if isinstance(columns.error, Estimate):
        error = Estimate(error, columns.error.standard_error)

    reasons = {rows.stop_reason, columns.stop_reason}
    reason: StopReason = "rank"
    if tol is not None and error <= tol and len(columns.indices):
        reason = "tol"
    elif "k" in reasons and "rank" not in reasons:
        reason = "k"
    U = U * A.scale
    return CUR(
        rows.indices, columns.indices, C, U, R, coefficients, error, reason, plan=columns.plan
    )
