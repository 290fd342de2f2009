"""Pick the rows of a CUR decomposition for its columns, and join the two."""

import math
from dataclasses import replace

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    epsilon,
    is_sparse,
)
from colsel._base.estimate import Estimate
from colsel._base.stopping import StopReason, at_most
from colsel.decompositions.columns import pick_columns, skeleton_of
from colsel.decompositions.cur_result import CUR
from colsel.decompositions.forward import forward_picks
from colsel.decompositions.stage import Picked
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import columns_of, occupied_rows
from colsel.linalg.products import Products, as_products, frobenius_norm
from colsel.linalg.qr import solve_upper, thin_qr
from colsel.selection.request import Request


def pick_cur(A: Products, for_columns: Request, for_rows: Request, tol: float | None = None) -> CUR:
    """`cur` of a checked matrix. `tol` is that of the whole decomposition."""
    columns = pick_columns(A, replace(for_columns, refine=False))
    plain = _for_columns(A, columns, replace(for_rows, refine=False), tol)
    if not for_columns.refine:
        return plain

    # Swaps improve each side alone, which can make the pair worse.
    refined = _for_columns(A, pick_columns(A, for_columns), for_rows, tol)
    return min(plain, refined, key=lambda fit: fit.error)


def _for_columns(A: Products, columns: Picked, request: Request, tol: float | None) -> CUR:
    """The CUR with these columns, and with rows picked by `request`."""
    opaque = A.as_operator_if_shifted()
    C = skeleton_of(opaque, columns)
    X = columns.coefficients
    norm = columns.norm or 1.0

    # CX = QY for an orthonormal Q. A − CUR is the sum of A − CX and Q(Y − YR⁺R), which are
    # orthogonal, so the rows need only explain those of Y.
    triangle = _triangle_of(C * A.scale)
    rows, R = _rows_for(A, _times(triangle, X, C), columns, request, tol)
    U, coefficients = _project_rows(X, R * A.scale)
    added = frobenius_norm(_times(triangle, X - coefficients, C)) / norm
    error = math.hypot(columns.error, added)
    if isinstance(columns.error, Estimate):
        error = Estimate(error, columns.error.standard_error)

    reason: StopReason = "rank"
    if tol is not None and error <= tol and len(columns.indices):
        reason = "tol"
    elif columns.stop_reason != "rank" and request.k in (len(rows), len(columns.indices)):
        reason = "k"
    U = U * A.scale
    return CUR(rows, columns.indices, C, U, R, coefficients, error, reason, plan=columns.plan)


def _rows_for(
    A: Products, Y: Array, columns: Picked, request: Request, tol: float | None
) -> tuple[Indices, Array]:
    """Rows of A that explain those of Y, and their entries."""
    opaque = A.as_operator_if_shifted().transposed

    # The other methods are defined by each side alone. So is a fit too close for a Gram matrix.
    if request.method != "nuclear" or not Y.shape[0] or columns.error < epsilon(Y) ** 0.25:
        rows = pick_columns(A.transposed, request)
        return rows.indices, skeleton_of(opaque, rows).T
    if tol is not None:
        allowed = max(tol**2 - at_most(columns.error) ** 2, tol**2 / 2) ** 0.5 * columns.norm
        request = replace(request, tol=allowed / (frobenius_norm(Y) or 1.0))
    if is_sparse(A.stored) and not A.shift:
        indices = _among_overlapping(A, Y, request)
    else:
        indices = forward_picks(A.transposed, Y.T, request).indices
    return indices, columns_of(opaque, indices).T / A.scale


def _among_overlapping(A: Products, Y: Array, request: Request) -> Indices:
    """The picks among the rows of a sparse A that share a column with Y. The others score zero."""
    matrix = A.stored.tocsr()
    allowed = matrix[:, Y.any(axis=0)].count_nonzero(axis=1) > 0
    allowed[request.exclude] = False
    allowed[request.include] = True
    rows = np.flatnonzero(allowed)
    if not len(rows):
        return rows
    matrix = matrix[rows]
    used = (matrix.count_nonzero(axis=0) > 0) | Y.any(axis=0)
    k = request.k and min(request.k, len(rows))
    request = replace(request, k=k, include=rows.searchsorted(request.include), exclude=rows[:0])
    return rows[forward_picks(as_products(matrix[:, used].T), Y.T[used], request).indices]


def _times(triangle: Array, X: Array, C: Array) -> Array:
    """triangle @ X. If the skeleton C is sparse, most columns of X are often zero."""
    if not is_sparse(C):
        return triangle @ X
    used = X.any(axis=0)
    product = np.zeros((X.shape[1], len(triangle)), X.dtype).T
    product[:, used] = triangle @ X[:, used]
    return product


def _triangle_of(C: Array) -> Array:
    """R of C = QR, beside C or dense on the host."""
    _, block = occupied_rows(C)
    if 0 in block.shape:
        return block
    return beside(thin_qr(block)[1], block)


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
