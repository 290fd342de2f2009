"""The truncated singular value decomposition."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from colsel._base.arrays import Array, adjoint, conj, expanded, is_complex, is_dask, like, namespace
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.stopping import REASONS
from colsel.linalg.products import Products, as_products
from colsel.linalg.qr import invert_upper
from colsel.linalg.svd import DEFAULT_ACCURACY, truncate


@dataclass(frozen=True, eq=False, repr=False)
class SVD:
    """`A ≈ (U * s) @ Vh`. Unpacks as those three, which are on the device of `A`.

    Attributes:
        U: m×k, with orthonormal columns.
        s: The k singular values, falling.
        Vh: k×n, with orthonormal rows. The largest entry of each is positive.
        error: ‖A − U·diag(s)·Vh‖_F / ‖A‖_F; an `Estimate` where it came from random products.
        stop_reason: "k", "tol", or "rank" if the singular values ran out first.
    """

    U: Array
    s: Array
    Vh: Array
    error: float
    stop_reason: str

    def __iter__(self) -> Iterator[Array]:
        return iter((self.U, self.s, self.Vh))

    def to_dense(self) -> Array:
        """The approximation as an m×n array."""
        return expanded(self.U * self.s, self.Vh)

    def __repr__(self) -> str:
        m, k = self.U.shape
        n = self.Vh.shape[1]
        return f"SVD({m}×{n}, k={k}, error={describe(self.error)}, {REASONS[self.stop_reason]})"


def phases(rows: Array) -> Array:
    """The phase of the largest entry of each row, as a column."""
    xp = namespace(rows)
    if not is_complex(rows):
        # The entry of largest size is negative if the least outweighs the greatest.
        balance = xp.max(rows, axis=1, keepdims=True) + xp.min(rows, axis=1, keepdims=True)
        return 1 - 2 * xp.astype(balance < 0, rows.dtype)
    largest = xp.take_along_axis(rows, xp.argmax(xp.abs(rows), axis=1, keepdims=True), axis=1)
    return largest / xp.abs(largest)


def choose_accuracy(accuracy: float | None, k: Any, tol: Any) -> float:
    """The checked `accuracy`, or its default.

    Beside k, SciPy's `svds` and scikit-learn's `PCA` take `tol` as the accuracy of the values. A
    call that was written for them gets at least that.
    """
    if accuracy is None:
        if k is not None and isinstance(tol, numbers.Real) and 0 <= float(tol) < DEFAULT_ACCURACY:
            return float(tol)
        return DEFAULT_ACCURACY
    if not (isinstance(accuracy, numbers.Real) and 0 <= accuracy < 1):
        raise InputError(f"accuracy must be at least 0 and under 1, not {accuracy!r}")
    return accuracy


def decompose(A: Products, k: int | None, tol: float | None, accuracy: float, rng: Any) -> SVD:
    """`svd` of a matrix that has been checked, with the values of the scaled matrix."""
    check_size(k, tol, min(A.shape), "singular values")
    (left, values, right), error, reason = truncate(A, k, tol, accuracy, rng)
    if values.size:
        turns = phases(right)
        left *= turns
        right *= conj(turns)
    return SVD(left.T, like(values, left), right, error, reason)


def svd(
    A: Any,
    k: int | None = None,
    *,
    tol: float | None = None,
    accuracy: float | None = None,
    rng: Any = 0,
) -> SVD:
    """The best approximation of `A` of rank `k`, or of the least rank that reaches `tol`.

    Small matrices go to LAPACK, those with a short side through their Gram matrix, and the rest
    to block Lanczos. Singular values at the level of rounding errors are left out.

    Args:
        A: A real or complex matrix: NumPy, sparse, DataFrame, `LinearOperator`, torch or CuPy;
            or a tall Dask array.
        k: The rank.
        tol: Stop at this relative error in the Frobenius norm.
        accuracy: The relative error to allow in any singular value; those that stand apart are
            much better. `error` exceeds the least possible by about a fortieth of this share.
            0 asks for all the digits of the values. By default it is 1e-2, or `tol` if that is
            less and comes with `k`.
        rng: The seed of the starting vectors. It changes the result only within `accuracy`.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> A = np.diag([1.0, 4.0, 0.01, 2.0])
        >>> U, s, Vh = colsel.svd(A, 2)
        >>> s.round(6)
        array([4., 2.])
        >>> len(colsel.svd(A, tol=0.01).s)
        3
    """
    accuracy = choose_accuracy(accuracy, k, tol)
    if is_dask(A):
        return _on_cluster(A, k, tol, rng)
    products = as_products(A)
    found = decompose(products, k, tol, accuracy, rng)
    return replace(found, s=found.s / products.scale)


def _on_cluster(A: Any, k: int | None, tol: float | None, rng: Any) -> SVD:
    """With A = QR, the values and right vectors of A are those of R, and U = AV/s."""
    from colsel.shards.cluster import DaskShards
    from colsel.shards.triangle import triangular_factor

    shards = DaskShards(A)
    check_size(k, tol, min(shards.shape), "singular values")
    found = svd(triangular_factor(shards), k, tol=tol, accuracy=0.0, rng=rng)
    U = (shards.X @ adjoint(found.Vh)) / found.s
    if len(found.s) and found.s[-1] <= 1e-2 * found.s[0]:
        # Dividing by a small value magnifies rounding errors, which one more pass takes out.
        R = triangular_factor(DaskShards(U))
        U = U @ (invert_upper(R) * np.sign(R.diagonal())).astype(U.dtype)
    return replace(found, U=U)
