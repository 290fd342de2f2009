"""`scipy.linalg.interpolative` with colsel's selection: the same arguments and returns.

`import colsel.interpolative as sli` is the only change to make. Sparse matrices and integers are
accepted too. A precision `eps` bounds the relative error in both the 2-norm and the Frobenius norm.
"""

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, beside, epsilon, host_dtype, is_sparse, to_host
from colsel._base.checks import as_floats, as_matrix, check_size, require_finite
from colsel._base.errors import InputError
from colsel._base.stopping import at_most
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.cx_result import product_svd
from colsel.decompositions.stage import Picked
from colsel.decompositions.svd import SVD, decompose
from colsel.linalg.condense import EXTRA, condense, low_rank_rows
from colsel.linalg.krylov import unit_scale
from colsel.linalg.krylov.recurrences import Recurrences
from colsel.linalg.products import Products, as_products
from colsel.linalg.qr import singular_values
from colsel.linalg.svd import DEFAULT_ACCURACY, numerical_rank
from colsel.selection.request import checked_request

__all__ = [
    "estimate_rank",
    "estimate_spectral_norm",
    "estimate_spectral_norm_diff",
    "id_to_svd",
    "interp_decomp",
    "reconstruct_interp_matrix",
    "reconstruct_matrix_from_id",
    "reconstruct_skel_matrix",
    "svd",
]

Matrix = NDArray[Any]
Product = Callable[[Any], Any]

_MORE_DIGITS = 1.04
"""Columns are first picked to `eps` to this power. If the values fall geometrically, that takes 4%
more of them, and mostly meets `eps` in the 2-norm with no second round."""
_CHECK_STEPS = 12
_CHECK_MARGIN = 1.05
"""Twelve Lanczos steps come within this factor of a norm, even on a flat spectrum."""
_LEAST_EPS = 1e-14
"""Rounding errors hide a smaller residual from products."""
_FIXED_ACCURACY = 1e-8
_FIRST_WIDTH = 32
_RANK_PROBES = 4
"""`estimate_rank` starts with a sketch of this width, and so many probes of what it leaves out."""


def _checked(A: Any) -> Products:
    matrix = as_products(A)
    dtype = host_dtype(matrix.reference)
    if np.finfo(dtype).bits < 64:
        raise InputError(
            f"invalid input dtype {dtype}: as in SciPy, it must be float64 or complex128; "
            "colsel.cx and colsel.svd take single precision"
        )
    return matrix


def _request(eps_or_k: Any) -> tuple[int | None, float]:
    """The rank, or None and the precision."""
    if not isinstance(eps_or_k, numbers.Real) or not 0 <= float(eps_or_k) < np.inf:
        raise InputError(f"eps_or_k must be a precision under 1 or a rank, not {eps_or_k!r}")
    if eps_or_k < 1:
        return None, float(eps_or_k)
    return int(float(eps_or_k)), 0.0


def _picks(A: Products, k: int | None, tol: float | None, rng: Any) -> Picked:
    return pick_columns(A, checked_request(A.shape[1], k, tol=tol, rng=rng))


def _restricted_norm(A: Products, restrict: Product, adjoint: Product, rng: Any) -> float:
    """‖AP‖₂ from below, where `restrict` is the product with P and `adjoint` that with Pᴴ."""

    def forward(x: Matrix) -> Matrix:
        return to_host(A.right(beside(restrict(x)[None], A.reference)))[0]

    def backward(y: Matrix) -> Matrix:
        return adjoint(to_host(A.left(beside(y[None], A.reference)))[0])

    return _spectral_norm(A.shape, forward, backward, _CHECK_STEPS, rng)


def _overshoot(A: Products, indices: Indices, X: Matrix, allowed: float, rng: Any) -> float:
    """‖A − A[:, indices] @ X‖₂ over what is `allowed`. The residual is A(I − SX), where S picks."""

    def restrict(x: Matrix) -> Matrix:
        result = x.astype(X.dtype)
        result[indices] -= X @ x
        return result

    def adjoint(y: Matrix) -> Matrix:
        return y - (y[indices].conj() @ X).conj()

    return _CHECK_MARGIN * _restricted_norm(A, restrict, adjoint, rng) / allowed


def _columns_to_precision(A: Products, eps: float, rng: np.random.Generator) -> Any:
    """Pick to a Frobenius error, and go on to smaller ones until `eps` holds in the 2-norm."""
    picked = _picks(A, None, eps**_MORE_DIGITS, rng)
    if not len(picked.indices):
        return picked
    # What one pick captures is a lower bound on ‖A‖₂, and costs nothing.
    gains = -np.diff(np.append(1, picked.errors) ** 2)
    eps = max(eps, _LEAST_EPS)
    if at_most(picked.error) <= eps * math.sqrt(gains.max()):
        return picked

    allowed = eps * _restricted_norm(A, np.asarray, np.asarray, rng)
    while picked.stop_reason == "tol" and at_most(picked.error) * picked.norm > allowed:
        overshoot = _overshoot(A, picked.indices, to_host(picked.coefficients), allowed, rng)
        if overshoot <= 1:
            break
        picked = _picks(A, None, picked.error * _tightening(overshoot), rng)
    return picked


def _tightening(overshoot: float) -> float:
    """By how much to lower the Frobenius error for a 2-norm that is `overshoot` times too large."""
    return 0.8 / overshoot  # a little more than in proportion, so that one more round is enough


def interp_decomp(A: Any, eps_or_k: float, rand: bool = True, rng: Any = None) -> tuple[Any, ...]:
    """An interpolative decomposition `A[:, idx[:k]] @ proj ≈ A[:, idx[k:]]`.

    Args:
        A: An array, a sparse matrix or a `LinearOperator` with `rmatvec`.
        eps_or_k: The relative error if it is under 1, and otherwise the rank k.
        rand: False makes the result the same in every run.
        rng: A seed or a NumPy generator.

    Returns:
        `(k, idx, proj)` for a precision, or `(idx, proj)` for a rank. `idx` is a permutation of
        all columns. Past the rank of `A`, the rows of `proj` are zero.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> A = np.vander(np.arange(3.0), 5)  # of rank 3
        >>> k, idx, proj = sli.interp_decomp(A, 1e-10)
        >>> k, np.allclose(A[:, idx[:k]] @ proj, A[:, idx[k:]])
        (3, True)
    """
    matrix = _checked(A)
    k, eps = _request(eps_or_k)
    rng = np.random.default_rng(rng if rand else 0)
    if k is None:
        picked = _columns_to_precision(matrix, eps, rng)
    else:
        picked = _picks(matrix, k, None, rng)

    found = len(picked.indices)
    others = np.delete(np.arange(matrix.shape[1]), picked.indices)
    idx = np.append(picked.indices, others)
    proj = to_host(picked.coefficients)[:, idx[k or found :]]
    if k is None:
        return found, idx, proj
    if found < k:
        proj = np.pad(proj, [(0, k - found), (0, 0)])
    return idx, proj


def reconstruct_interp_matrix(idx: Indices, proj: Matrix) -> Matrix:
    """The k×n matrix P with `A ≈ A[:, idx[:k]] @ P`.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> sli.reconstruct_interp_matrix([1, 0, 2], np.array([[2.0, 3.0]]))
        array([[2., 1., 3.]])
    """
    idx = np.ravel(idx)
    proj = as_floats(proj, "proj")
    order = np.argsort(idx)
    if proj.ndim != 2 or not np.array_equal(idx[order], np.arange(sum(proj.shape))):
        raise InputError(
            f"idx must be a permutation of n columns and proj k×(n − k), but their shapes are "
            f"{idx.shape} and {proj.shape}"
        )
    return np.concatenate([np.eye(len(proj), dtype=proj.dtype), proj], 1).take(order, axis=1)


def reconstruct_skel_matrix(A: Any, k: int, idx: Indices) -> Any:
    """The skeleton `A[:, idx[:k]]`.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> sli.reconstruct_skel_matrix(np.array([[4.0, 5.0, 6.0]]), 2, [2, 0, 1])
        array([[6., 4.]])
    """
    return (A.tocsc() if is_sparse(A) else A)[:, idx[:k]]


def _factors(B: Any, idx: Indices, proj: Matrix) -> tuple[Any, Matrix]:
    B = as_floats(B, "B")
    P = reconstruct_interp_matrix(idx, proj)
    if B.ndim == 1:  # one column, or else one row
        B = B[:, None] if len(P) == 1 else B[None, :]
    if B.ndim != 2 or B.shape[1] != len(P):
        raise InputError(f"B must have the {len(P)} skeleton columns, but its shape is {B.shape}")
    require_finite(B, "B")
    require_finite(P, "proj")
    return B, P


def reconstruct_matrix_from_id(B: Any, idx: Indices, proj: Matrix) -> Matrix:
    """The approximation of A, from its skeleton `B`.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> A = np.vander(np.arange(3.0), 5)  # of rank 3
        >>> idx, proj = sli.interp_decomp(A, 3)
        >>> np.allclose(sli.reconstruct_matrix_from_id(A[:, idx[:3]], idx, proj), A)
        True
    """
    B, P = _factors(B, idx, proj)
    return B @ P


def id_to_svd(B: Any, idx: Indices, proj: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """`U, S, V` with `(U * S) @ V.conj().T` equal to the approximation with skeleton `B`.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> A = np.vander(np.arange(3.0), 5)  # of rank 3
        >>> idx, proj = sli.interp_decomp(A, 3)
        >>> U, S, V = sli.id_to_svd(A[:, idx[:3]], idx, proj)
        >>> np.allclose((U * S) @ V.T, A)
        True
    """
    U, S, Vh = product_svd(*_factors(B, idx, proj))
    return U, S, Vh.conj().T


def svd(A: Any, eps_or_k: float, rand: bool = True, rng: Any = None) -> tuple[Matrix, ...]:
    """`U, S, V` with `A ≈ (U * S) @ V.conj().T`, to a precision or a rank.

    `rand=False` gives the same result in every run, and about eight digits of every value.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> U, S, V = sli.svd(np.diag([3.0, 1e-6, 2.0]), 1e-3)
        >>> S.round(6)
        array([3., 2.])
    """
    matrix = _checked(A)
    k, eps = _request(eps_or_k)
    accuracy = DEFAULT_ACCURACY if rand else _FIXED_ACCURACY
    rng = np.random.default_rng(rng if rand else 0)
    found: Any = None
    if rand and matrix.is_dense:
        found = _low_rank_svd(matrix, k, eps)
    if found is None and k is None:
        found = _svd_to_precision(matrix, eps, accuracy, rng)
    if found is None:
        found = decompose(matrix, k, None, accuracy, rng)

    U, S, Vh = map(to_host, found)
    S = S / matrix.scale
    if k is None or len(S) == k:
        return U, S, Vh.conj().T
    return _extended(U, k), np.pad(S, (0, k - len(S))), _extended(Vh.conj().T, k)


def _svd_to_precision(A: Products, eps: float, accuracy: float, rng: np.random.Generator) -> SVD:
    """Truncate at a Frobenius error, and go on to smaller ones until `eps` holds in the 2-norm."""
    found = decompose(A, None, eps, accuracy, rng)
    while found.stop_reason == "tol" and found.error < 1:
        # The first value left out is at most the last one kept, and at most the Frobenius error.
        values = to_host(found.s)
        allowed = max(eps, _LEAST_EPS) * values[0]
        norm = np.linalg.norm(values) / math.sqrt(1 - found.error**2)
        if min(values[-1], at_most(found.error) * norm) <= allowed:
            break
        outside = partial(_outside, to_host(found.Vh))
        overshoot = _CHECK_MARGIN * _restricted_norm(A, outside, outside, rng) / allowed
        if overshoot <= 1:
            break
        found = decompose(A, None, found.error * _tightening(overshoot), accuracy, rng)
    return found


def _outside(Vh: Matrix, x: Matrix) -> Matrix:
    """(I − VVᴴ)x."""
    return x - ((Vh @ x).conj() @ Vh).conj()


def _low_rank_svd(A: Products, k: int | None, eps: float) -> tuple[Matrix, ...] | None:
    """U, s and Vh from a few combinations of the rows, if those hold all that matters."""
    if (k or 0) > min(A.shape):
        return None
    found = low_rank_rows(A, k, None if k else eps)
    if found is None:
        return None
    Q, rows = map(to_host, found)
    V, values, Uh = np.linalg.svd(rows[:-EXTRA].T, full_matrices=False)
    rank = min(numerical_rank(values, epsilon(Q)), k or len(values))
    if k is None and rank:
        # The errors at rank 1, 2, … What the rows leave out is estimated, so it counts three times.
        unseen = 3 * np.linalg.norm(rows[-EXTRA:])
        frobenius = np.hypot.accumulate([unseen, *values[:0:-1]])[::-1]
        spectral = np.hypot(unseen, np.append(values[1:], 0))
        met = (frobenius <= eps * (A.norm or 0)) & (spectral <= eps * values[0])
        if not met[-1]:
            return None
        rank = min(rank, 1 + int(np.argmax(met)))
    return Q @ Uh[:rank].T, values[:rank], V[:, :rank].T


def _extended(basis: Matrix, k: int) -> Matrix:
    """Orthonormal columns, with more added until there are k."""
    rank = basis.shape[1]
    return np.hstack([basis, np.linalg.qr(np.pad(basis, [(0, 0), (0, k - rank)]))[0][:, rank:]])


def estimate_rank(A: Any, eps: float, rng: Any = None) -> int:
    """How many singular values of `A` are over `eps` times the largest.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> sli.estimate_rank(np.diag([3.0, 1e-6, 2.0]), 1e-3)
        2
    """
    matrix = _checked(A)
    check_size(None, eps, min(matrix.shape))
    rng = np.random.default_rng(rng)
    short = min(matrix.shape)
    eps = max(eps, 1e-15)  # smaller values are rounding errors
    width = _FIRST_WIDTH
    while not (matrix.is_dense and 3 * width > short):
        rows = to_host(condense(matrix, width, _RANK_PROBES, rng)[1])
        values = singular_values(rows[:-_RANK_PROBES])
        rank = int(np.count_nonzero(values > eps * values[0]))
        # The sketch has seen them all if it is three times as wide, or leaves out too little.
        left_out = np.linalg.norm(rows[-_RANK_PROBES:])
        if width >= short or 3 * rank < width or left_out <= eps * values[0]:
            return rank
        width *= 3
    values = singular_values(to_host(matrix.stored))
    return int(np.count_nonzero(values > eps * values[0]))


def estimate_spectral_norm(A: Any, its: int = 20, rng: Any = None) -> float:
    """‖A‖₂ from below, by Lanczos, from at most `its` products with A and as many with Aᴴ.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> round(sli.estimate_spectral_norm(np.diag([3.0, 1.0, 2.0])), 6)
        3.0
    """
    return _spectral_norm(*_both_ways(A, "A"), its, rng)


def estimate_spectral_norm_diff(A: Any, B: Any, its: int = 20, rng: Any = None) -> float:
    """‖A − B‖₂ from below, as by `estimate_spectral_norm`.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> round(sli.estimate_spectral_norm_diff(np.diag([3.0, 1.0]), np.eye(2)), 6)
        2.0
    """
    shape, a, ah = _both_ways(A, "A")
    other, b, bh = _both_ways(B, "B")
    if shape != other:
        raise InputError(f"A and B must have one shape, not {shape} and {other}")
    return _spectral_norm(shape, lambda x: a(x) - b(x), lambda y: ah(y) - bh(y), its, rng)


def _both_ways(A: Any, name: str) -> tuple[tuple[int, int], Product, Product]:
    """The shape of A, and its products and its adjoint's with a vector."""
    if hasattr(A, "rmatvec"):
        return A.shape, A.matvec, A.rmatvec
    A = as_matrix(A, name)
    if not is_sparse(A):
        A = to_host(A)
    back = A.T
    return A.shape, A.__matmul__, lambda y: (back @ y.conj()).conj()


@np.errstate(invalid="ignore", over="ignore")
def _spectral_norm(
    shape: tuple[int, int], forward: Product, backward: Product, its: int, rng: Any
) -> float:
    """The root of the largest Ritz value of AᴴA, after at most `its` steps."""
    if not isinstance(its, numbers.Integral) or its < 1:
        raise InputError(f"its must be a positive integer, not {its!r}")
    # The first product sets a scale at which no square overflows.
    scale = 0.0

    def apply(rows: Matrix, _: Indices) -> Matrix:
        nonlocal scale
        image = np.reshape(forward(rows[0]), (1, -1))
        require_finite(image, "a product with A: its result")
        scale = scale or unit_scale(image)
        image = np.reshape(backward(scale * image[0]), (1, -1))
        require_finite(image, "a product with A: its result")
        return scale * image

    steps = min(its, 1 + min(shape))
    state = Recurrences(apply, np.random.default_rng(rng).standard_normal((1, shape[1])), steps)
    square = 0.0
    while state.steps < steps:
        state.advance(1)
        before = square
        square, residual = state.largest(0)
        if min(square - before, residual) <= 2 * _LEAST_EPS * square:
            break
    return math.sqrt(square) / scale
