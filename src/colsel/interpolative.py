"""`scipy.linalg.interpolative` with colsel's selection: the same arguments and returns.

`import colsel.interpolative as sli` is the only change to make. Sparse matrices and integers are
accepted too. A precision `eps` bounds the relative error in both the 2-norm and the Frobenius norm.
"""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, host_dtype, is_sparse, to_host
from colsel._base.checks import as_floats, as_matrix, check_size, require_finite
from colsel._base.errors import InputError
from colsel.decompositions.cx_result import product_svd
from colsel.decompositions.precision import (
    columns_to_precision,
    extended_basis,
    plain_picks,
    rank_to_precision,
    truncated_svd,
)
from colsel.linalg.krylov.spectral_norm import Product, spectral_norm
from colsel.linalg.products import Products, as_products
from colsel.linalg.svd import DEFAULT_ACCURACY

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

_FIXED_ACCURACY = 1e-8
"""That of the singular values with `rand=False`."""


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
        picked = columns_to_precision(matrix, eps, rng)
    else:
        picked = plain_picks(matrix, k, None, rng)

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
    U, S, Vh = truncated_svd(matrix, k, eps, accuracy, rng, may_condense=rand)
    if k is None or len(S) == k:
        return U, S, Vh.conj().T
    return extended_basis(U, k), np.pad(S, (0, k - len(S))), extended_basis(Vh.conj().T, k)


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
    return rank_to_precision(matrix, eps, np.random.default_rng(rng))


def estimate_spectral_norm(A: Any, its: int = 20, rng: Any = None) -> float:
    """‖A‖₂ from below, by Lanczos, from at most `its` products with A and as many with Aᴴ.

    Examples:
        >>> import numpy as np
        >>> import colsel.interpolative as sli
        >>> round(sli.estimate_spectral_norm(np.diag([3.0, 1.0, 2.0])), 6)
        3.0
    """
    return spectral_norm(*_both_ways(A, "A"), its, rng)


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
    return spectral_norm(shape, lambda x: a(x) - b(x), lambda y: ah(y) - bh(y), its, rng)


def _both_ways(A: Any, name: str) -> tuple[tuple[int, int], Product, Product]:
    """The shape of A, and its products and its adjoint's with a vector."""
    if hasattr(A, "rmatvec"):
        return A.shape, A.matvec, A.rmatvec
    A = as_matrix(A, name)
    if not is_sparse(A):
        A = to_host(A)
    back = A.T
    return A.shape, A.__matmul__, lambda y: (back @ y.conj()).conj()
