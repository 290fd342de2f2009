"""The CX or interpolative decomposition: a matrix from a few of its own columns or rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    expanded,
    is_dask,
    is_sparse,
    like,
    on_host,
    take,
    with_identity,
)
from colsel._base.checks import as_matrix, operand
from colsel._base.clock import data_columns
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.stopping import REASONS, StopReason
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.stage import Picked, run_stage
from colsel.decompositions.svd import SVD
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import columns_of, occupied_rows
from colsel.linalg.krylov import unit_scale
from colsel.linalg.products import Products, as_products, dense_products
from colsel.linalg.qr import thin_qr
from colsel.operators.gram import GramOf
from colsel.selection.plan import Plan, make_plan
from colsel.selection.request import checked_request

AXES = ("rows", "columns")


@dataclass(frozen=True, eq=False, repr=False)
class TwoSidedID:
    """`A ≈ row_coefficients @ core @ column_coefficients`, where `core = A[rows][:, columns]`.

    Attributes:
        rows: The picked rows.
        columns: The picked columns.
        row_coefficients: m×k, with the identity matrix at `rows`.
        core: k×k, sparse if A is.
        column_coefficients: k×n, with the identity matrix at `columns`.
        error: That of the one-sided decomposition, to which the second side adds only rounding.
    """

    rows: Indices
    columns: Indices
    row_coefficients: Array
    core: Array
    column_coefficients: Array
    error: float

    def __repr__(self) -> str:
        return (
            f"TwoSidedID({len(self.rows)}×{len(self.columns)} core, error {describe(self.error)})"
        )

    def to_dense(self) -> Array:
        """The m×n approximation."""
        return expanded(self.row_coefficients, self.core @ self.column_coefficients)


@dataclass(frozen=True, eq=False, repr=False)
class CX:
    """A ≈ A[:, indices] @ coefficients; or, for `axis=0`, A ≈ coefficients @ A[indices].

    Attributes:
        indices: The picks, in the order they were made.
        coefficients: k×n, or m×k for rows: the least-squares fit, dense, on the input's device.
        skeleton: The picked columns or rows, sparse if A is.
        error: ‖A − approximation‖_F / ‖A‖_F; an `Estimate` where it came from random products.
        errors: That error after each pick.
        stop_reason: "k", "tol", or "rank" if nothing but rounding errors was left to pick.
        axis: 1 for columns, 0 for rows.
        labels: The names of the picks, for a DataFrame.
        plan: How the picks were made.
    """

    indices: Indices
    coefficients: Array
    skeleton: Array
    error: float
    errors: NDArray[np.float64]
    stop_reason: StopReason
    axis: int = 1
    labels: NDArray[Any] | None = None
    plan: Plan | None = None

    def __repr__(self) -> str:
        picks = f"{len(self.indices)} of {self.shape[self.axis]:,} {AXES[self.axis]}"
        return f"CX({picks}, error {describe(self.error)}, {REASONS[self.stop_reason]})"

    @property
    def _factors(self) -> tuple[Array, Array]:
        if self.axis == 0:
            return self.coefficients, self.skeleton
        return self.skeleton, self.coefficients

    @property
    def shape(self) -> tuple[int, int]:
        """That of A."""
        left, right = self._factors
        return left.shape[0], right.shape[1]

    def __matmul__(self, v: Any) -> Array:
        left, right = self._factors
        return left @ (right @ operand(v, self.shape[1], self.coefficients))

    def to_dense(self) -> Array:
        """The m×n approximation."""
        left, right = self._factors
        return expanded(left, right)

    def svd(self) -> SVD:
        """The singular value decomposition of the approximation, in O((m + n)k²) time."""
        return SVD(*product_svd(*self._factors), self.error, self.stop_reason)

    def two_sided(self) -> TwoSidedID:
        """Pick along the other axis too, from the skeleton alone, which loses nothing."""
        C = self.skeleton if self.axis else self.skeleton.T
        other, Y = _spanning_rows(C)
        core = take(self.skeleton, other, axis=1 - self.axis)
        if self.axis:
            return TwoSidedID(other, self.indices, Y, core, self.coefficients, self.error)
        return TwoSidedID(self.indices, other, self.coefficients, core, Y.T, self.error)


def _spanning_rows(C: Array) -> tuple[Indices, Array]:
    """Rows I and coefficients Y with C = Y·C[I], by pivoted QR on an orthonormal basis of C."""
    support, Q = occupied_rows(C)
    if 0 not in Q.shape:
        Q = independent_qr(Q * unit_scale(Q))[0]
    if 0 in Q.shape:
        return np.empty(0, np.intp), dense(C[:, :0])
    rank = Q.shape[1]
    basis = dense_products(Q.T, 1.0, rank**0.5)
    request = checked_request(Q.shape[0], rank, method="diagonal", progress=False)
    rows = run_stage(basis, request, make_plan(GramOf(basis), request)).selection.indices

    # Y = Q·Q[I]⁻¹
    inverse = like(np.linalg.inv(on_host(take(Q, rows))), Q)
    Y = with_identity(inverse.T @ Q.T, rows).T
    if not is_sparse(C):
        return rows, Y
    whole = np.zeros((C.shape[0], rank), Y.dtype)
    whole[support] = Y
    return support[rows], whole


def dense(x: Array) -> Array:
    """A thin factor as a dense array, on its own device."""
    return x.toarray() if is_sparse(x) else x


def product_svd(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """U, s and Vh of `left @ right`, for an m×k and a k×n factor."""
    left = dense(left)
    right = dense(right)
    if not left.shape[1]:
        return left, like(np.empty(0), left), right

    # With left = QR and rightᵀ = PS, only the small RSᵀ needs an SVD.
    left_scale = unit_scale(left)
    right_scale = unit_scale(right)
    Q, R = thin_qr(left * left_scale)
    P, S = thin_qr(right.T * right_scale)
    U, values, Vh = np.linalg.svd(R @ S.T, full_matrices=False)
    return Q @ like(U, Q), like(values / left_scale / right_scale, Q), like(Vh, P) @ P.T


def labels_of(A: Any, axis: int, indices: Indices) -> NDArray[Any] | None:
    """The names of the picked rows or columns of a DataFrame."""
    if not hasattr(A, "iloc"):
        return None
    names = A.columns if axis else A.index
    return names[indices].to_numpy()


def skeleton_of(A: Products, picked: Picked) -> Array:
    """The picked columns, at the size the user gave them."""
    skeleton = columns_of(A, picked.indices) if picked.skeleton is None else picked.skeleton
    return skeleton if A.scale == 1 else skeleton / A.scale


def without_times(A: Any) -> Any:
    """`A`, or for a DataFrame with a column of times, its values with zeros in that column."""
    kept = data_columns(A)
    if kept is None:
        return A
    data = as_matrix(A.iloc[:, kept], "A")
    values = np.zeros(A.shape, data.dtype)
    values[:, kept] = data
    return values


def cx(
    A: Any,
    k: int | None = None,
    *,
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
        axis: 1 picks columns, and 0 rows.
        tol: Stop once ‖A − CX‖_F / ‖A‖_F is this small. It may be near rounding level.
        method: The rule that picks: "nuclear", or a rival such as "diagonal" or "rpcholesky".
        scores: How "nuclear" gets its scores: "auto", "exact", "sampled" or "sketched".
        refine: Improve the picks by swaps.
        include: Positions to pick first. They count in `k`.
        exclude: Positions never to pick. They still count in the error.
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
    if is_dask(A):
        rows, triangle = _reduced_on_cluster(A, axis)
        matrix = as_products(triangle)
    else:
        matrix = as_products(without_times(A))
    request = checked_request(
        matrix.shape[axis],
        k,
        tol=tol,
        method=method,
        scores=scores,
        refine=refine,
        include=include,
        exclude=exclude,
        rng=rng,
        progress=progress,
        items=AXES[axis],
    )

    if axis == 0:
        matrix = matrix.transposed
    picked = pick_columns(matrix, request)
    indices = picked.indices
    coefficients = picked.coefficients
    skeleton = rows[:, indices] if is_dask(A) else skeleton_of(matrix, picked)
    if axis == 0:
        coefficients = coefficients.T
        skeleton = skeleton.T
    return CX(
        indices,
        coefficients,
        skeleton,
        picked.error,
        picked.errors,
        picked.stop_reason,
        axis,
        labels_of(A, axis, indices),
        picked.plan,
    )


def _reduced_on_cluster(A: Any, axis: int) -> tuple[Array, Array]:
    """A Dask array, and R of A = QR, which has the same picks, coefficients and error."""
    from colsel.operators.cluster import DaskShards
    from colsel.operators.triangle import triangular_factor

    if axis == 0:
        raise InputError(
            "cx picks the columns of a Dask array; colsel.nystrom(colsel.Kernel(A, 'linear'), k) "
            "picks its rows"
        )
    shards = DaskShards(A)
    return shards.X, triangular_factor(shards)
