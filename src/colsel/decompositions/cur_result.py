"""The result of `cur`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    expanded,
)
from colsel._base.checks import operand
from colsel._base.estimate import describe
from colsel._base.stopping import REASONS, StopReason
from colsel.decompositions.cx_result import product_svd, with_offset
from colsel.decompositions.svd import SVD
from colsel.selection.plan import Plan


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
        offset: With `standardize`, the constant to add to each column. U then joins C and R less
            the columns' means.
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
    offset: Array | None = None

    def __repr__(self) -> str:
        m, n = self.shape
        picks = f"{len(self.rows)} of {m:,} rows, {len(self.columns)} of {n:,} columns"
        return f"CUR({picks}, error {describe(self.error)}, {REASONS[self.stop_reason]})"

    @property
    def shape(self) -> tuple[int, int]:
        """That of A."""
        return self.C.shape[0], self.R.shape[1]

    @property
    def _factors(self) -> tuple[Array, Array]:
        return with_offset(self.C, self.coefficients, 1.0, self.offset)

    def __matmul__(self, v: Any) -> Array:
        left, right = self._factors
        return left @ (right @ operand(v, self.shape[1], self.coefficients))

    def to_dense(self) -> Array:
        """The m×n approximation."""
        return expanded(*self._factors)

    def svd(self) -> SVD:
        """The singular value decomposition of the approximation, in O((m + n)k²) time."""
        return SVD(*product_svd(*self._factors), self.error, self.stop_reason)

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
