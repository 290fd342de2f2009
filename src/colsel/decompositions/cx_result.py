"""The results of `cx`, and the other forms that they can take."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    epsilon,
    expanded,
    is_sparse,
    like,
    namespace,
    on_host,
    squared_norms,
    take,
    with_identity,
)
from colsel._base.checks import operand
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.stopping import REASONS, StopReason
from colsel.decompositions.stage import run_stage
from colsel.decompositions.svd import SVD
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import occupied_rows
from colsel.linalg.krylov import unit_scale
from colsel.linalg.products import dense_products
from colsel.linalg.qr import thin_qr
from colsel.operators.gram import GramOf
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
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

    With a target B, it is B that is approximated. With `standardize`, `offset` is added.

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
        offset: With `standardize`, the constant to add to each column, in its own units. For rows,
            the columns' means, about which the approximation is made.
        squares: The sum of squares of each approximated column, about its mean with `standardize`.
        spreads: The same, always about the mean.
        for_target: Whether the picks were made for a target.
        fitted: `squares` of the approximation, where the skeleton is on a cluster.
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
    offset: Array | None = None
    squares: NDArray[np.float64] | None = None
    spreads: NDArray[np.float64] | None = None
    for_target: bool = False
    fitted: NDArray[np.float64] | None = None

    def __repr__(self) -> str:
        picks = f"{len(self.indices)} of {self.shape[self.axis]:,} {AXES[self.axis]}"
        if self.for_target:
            picks = f"{len(self.indices)} columns for a target"
        return f"CX({picks}, error {describe(self.error)}, {REASONS[self.stop_reason]})"

    @property
    def _factors(self) -> tuple[Array, Array]:
        """Two thin matrices whose product is the approximation."""
        X = self.coefficients if self.coefficients.ndim == 2 else self.coefficients[:, None]
        if self.axis == 1:
            return with_offset(self.skeleton, X, 1.0, self.offset)
        # X(R − means) + means
        shares = 1 - namespace(X).sum(X, axis=1, keepdims=True)
        return with_offset(X, self.skeleton, shares, self.offset)

    @property
    def shape(self) -> tuple[int, int]:
        """That of the approximation."""
        if self.axis == 0:
            return self.coefficients.shape[0], self.skeleton.shape[1]
        return self.skeleton.shape[0], math.prod(self.coefficients.shape[1:])

    @cached_property
    def explained(self) -> NDArray[np.float64]:
        """R² of each approximated column: the share of its variance that the picks explain.

        Without `standardize` the fit has no constant, so R² can be negative.
        """
        if self.squares is None or self.spreads is None:
            raise InputError("R² is known only where columns of a stored matrix were picked")

        # The fit is a projection, so it takes its own sum of squares from each column's.
        fitted = self._fitted_squares() if self.fitted is None else self.fitted
        left = (self.squares - fitted).clip(min=0)
        return shares_explained(left, self.squares, self.spreads, self.coefficients)

    def _fitted_squares(self) -> NDArray[np.float64]:
        X = on_host(self.coefficients).reshape(len(self.indices), self.shape[1])
        if self.offset is None:
            C = on_host(occupied_rows(self.skeleton)[1])
        else:
            C = on_host(self.skeleton)
            C = C - C.mean(axis=0)
        if self.for_target:  # whose coefficients may be large enough to need QR's digits
            return squared_norms(np.linalg.qr(C, mode="r") @ X, 0)
        return (X.conj() * (C.conj().T @ C @ X)).real.sum(axis=0)

    def __matmul__(self, v: Any) -> Array:
        left, right = self._factors
        return left @ (right @ operand(v, self.shape[1], self.coefficients))

    def to_dense(self) -> Array:
        """The approximation, in the input's own units."""
        whole = expanded(*self._factors)
        return whole if self.coefficients.ndim == 2 else whole[:, 0]

    def svd(self) -> SVD:
        """The singular value decomposition of the approximation, in O((m + n)k²) time."""
        return SVD(*product_svd(*self._factors), self.error, self.stop_reason)

    def two_sided(self) -> TwoSidedID:
        """Pick along the other axis too, from the skeleton alone, which loses nothing."""
        if self.offset is not None or self.for_target:
            raise InputError("two_sided needs a decomposition with no target and no standardize")
        C = self.skeleton if self.axis else self.skeleton.T
        other, Y = _spanning_rows(C)
        core = take(self.skeleton, other, axis=1 - self.axis)
        if self.axis:
            return TwoSidedID(other, self.indices, Y, core, self.coefficients, self.error)
        return TwoSidedID(self.indices, other, self.coefficients, core, Y.T, self.error)


def shares_explained(left: Any, squares: Any, spreads: Any, fit: Array) -> NDArray[np.float64]:
    """R² from each column's sums of squares: of its residual, its own, and those about its mean.

    A constant column has 1 if it is rebuilt to the precision of `fit`, and otherwise 0.
    """
    varies = spreads > 0
    whole = left <= epsilon(fit) ** 0.5 * squares
    return np.where(varies, 1 - left / np.where(varies, spreads, 1), whole)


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


def with_offset(
    left: Array, right: Array, shares: Any, offset: Array | None
) -> tuple[Array, Array]:
    """Factors of left @ right + shares·offset, for a row `offset`, or None for no such term."""
    if offset is None:
        return left, right
    left = dense(left)
    right = dense(right)
    column = like(np.ones((left.shape[0], 1)), right) * shares
    xp = namespace(right)  # NumPy's functions serve a Dask `left` too
    return xp.concat([left, column], axis=1), xp.concat([right, xp.reshape(offset, (1, -1))])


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
