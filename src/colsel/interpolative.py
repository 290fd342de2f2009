"""`scipy.linalg.interpolative` with colsel's selection: the same arguments and returns.

`import colsel.interpolative as sli` is the only change to make. Sparse matrices and integers are
accepted too. A precision `eps` bounds the relative error in the Frobenius norm.
"""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, epsilon, host_dtype, is_sparse, to_host
from colsel._base.checks import as_floats, as_matrix, check_size, require_finite
from colsel._base.errors import InputError
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.cx import product_svd
from colsel.decompositions.svd import decompose
from colsel.linalg.condense import EXTRA, condense, low_rank_rows
from colsel.linalg.products import Products, as_products
from colsel.linalg.qr import singular_values
from colsel.linalg.svd import numerical_rank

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


def _checked(A: Any) -> Products:
    matrix = as_products(A)
    if np.finfo(dtype := host_dtype(matrix.reference)).bits < 64:
        raise InputError(
            f"invalid input dtype {dtype}: as in SciPy, it must be float64 or complex128; "
            "colsel.cx and colsel.svd take single precision"
        )
    return matrix


def _request(eps_or_k: Any) -> tuple[int | None, float | None]:
    if not isinstance(eps_or_k, numbers.Real) or not 0 <= float(eps_or_k) < np.inf:
        raise InputError(f"eps_or_k must be a precision under 1 or a rank, not {eps_or_k!r}")
    return (None, float(eps_or_k)) if eps_or_k < 1 else (int(float(eps_or_k)), None)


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
    """
    matrix, (k, tol) = _checked(A), _request(eps_or_k)
    picked = pick_columns(matrix, k, tol=tol, rng=rng if rand else 0)
    found, count = len(picked.indices), k or len(picked.indices)
    idx = np.append(picked.indices, np.delete(np.arange(matrix.shape[1]), picked.indices))
    proj = to_host(picked.coefficients)[:, idx[count:]]
    proj = np.pad(proj, [(0, count - found), (0, 0)]) if found < count else proj
    return (idx, proj) if k else (count, idx, proj)


def reconstruct_interp_matrix(idx: Indices, proj: Matrix) -> Matrix:
    """The k×n matrix P with `A ≈ A[:, idx[:k]] @ P`."""
    idx, proj = np.ravel(idx), as_floats(proj, "proj")
    order = np.argsort(idx)
    if proj.ndim != 2 or not np.array_equal(idx[order], np.arange(sum(proj.shape))):
        raise InputError(
            f"idx must be a permutation of n columns and proj k×(n − k), but their shapes are "
            f"{idx.shape} and {proj.shape}"
        )
    return np.concatenate([np.eye(len(proj), dtype=proj.dtype), proj], 1).take(order, axis=1)


def reconstruct_skel_matrix(A: Any, k: int, idx: Indices) -> Any:
    """The skeleton `A[:, idx[:k]]`."""
    return (A.tocsc() if is_sparse(A) else A)[:, idx[:k]]


def _factors(B: Any, idx: Indices, proj: Matrix) -> tuple[Any, Matrix]:
    B, P = as_floats(B, "B"), reconstruct_interp_matrix(idx, proj)
    B = B.reshape((-1, 1) if len(P) == 1 else (1, -1)) if B.ndim == 1 else B
    if B.ndim != 2 or B.shape[1] != len(P):
        raise InputError(f"B must have the {len(P)} skeleton columns, but its shape is {B.shape}")
    require_finite(B, "B")
    require_finite(P, "proj")
    return B, P


def reconstruct_matrix_from_id(B: Any, idx: Indices, proj: Matrix) -> Matrix:
    """The approximation of A, from its skeleton `B`."""
    B, P = _factors(B, idx, proj)
    return B @ P


def id_to_svd(B: Any, idx: Indices, proj: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """`U, S, V` with `(U * S) @ V.conj().T` equal to the approximation with skeleton `B`."""
    U, S, Vh = product_svd(*_factors(B, idx, proj))
    return U, S, Vh.conj().T


def svd(A: Any, eps_or_k: float, rand: bool = True, rng: Any = None) -> tuple[Matrix, ...]:
    """`U, S, V` with `A ≈ (U * S) @ V.conj().T`, to a precision or a rank.

    `rand=False` gives the same result in every run, and about eight digits of every value.
    """
    matrix, (k, tol) = _checked(A), _request(eps_or_k)
    found = _low_rank_svd(matrix, k, tol) if rand and matrix.is_dense else None
    U, S, Vh = map(
        to_host, found or decompose(matrix, k, tol, *((1e-2, rng) if rand else (1e-8, 0)))
    )
    S = S / matrix.scale
    if k is None or len(S) == k:
        return U, S, Vh.conj().T
    return _extended(U, k), np.pad(S, (0, k - len(S))), _extended(Vh.conj().T, k)


def _low_rank_svd(A: Products, k: int | None, tol: float | None) -> tuple[Matrix, ...] | None:
    """U, s and Vh from a few combinations of the rows, if those hold all that matters."""
    if (k or 0) > min(A.shape) or (found := low_rank_rows(A, k, tol)) is None:
        return None
    Q, rows = map(to_host, found)
    V, values, Uh = np.linalg.svd(rows[:-EXTRA].T, full_matrices=False)
    rank = min(numerical_rank(values, epsilon(Q)), k or len(values))
    if tol is not None and rank:
        # What the rows leave out is only estimated, so it counts three times over.
        tails = np.hypot.accumulate([3 * np.linalg.norm(rows[-EXTRA:]), *values[:0:-1]])[::-1]
        if tails[-1] > (target := tol * (A.norm or 0)):
            return None
        rank = min(rank, 1 + int(np.argmax(tails <= target)))
    return Q @ Uh[:rank].T, values[:rank], V[:, :rank].T


def _extended(basis: Matrix, k: int) -> Matrix:
    """Orthonormal columns, with more added until there are k."""
    rank = basis.shape[1]
    return np.hstack([basis, np.linalg.qr(np.pad(basis, [(0, 0), (0, k - rank)]))[0][:, rank:]])


def estimate_rank(A: Any, eps: float, rng: Any = None) -> int:
    """How many singular values of `A` are over `eps` times the largest."""
    matrix = _checked(A)
    check_size(None, eps, min(matrix.shape))
    short, width, rng = min(matrix.shape), 32, np.random.default_rng(rng)
    while True:
        whole = matrix.is_dense and 3 * width > short
        rows = to_host(matrix.stored if whole else condense(matrix, width, 4, rng)[1])
        values = singular_values(rows if whole else rows[:-4])
        rank = int(np.count_nonzero(values > (least := max(eps, 1e-15) * values[0])))
        if whole or width >= short or 3 * rank < width or np.linalg.norm(rows[-4:]) <= least:
            return rank
        width *= 3


def estimate_spectral_norm(A: Any, its: int = 20, rng: Any = None) -> float:
    """‖A‖₂ from below, by Lanczos, from at most `its` products with A and as many with Aᴴ."""
    return _spectral_norm(*_both_ways(A, "A"), its, rng)


def estimate_spectral_norm_diff(A: Any, B: Any, its: int = 20, rng: Any = None) -> float:
    """‖A − B‖₂ from below, as by `estimate_spectral_norm`."""
    (shape, a, ah), (other, b, bh) = _both_ways(A, "A"), _both_ways(B, "B")
    if shape != other:
        raise InputError(f"A and B must have one shape, not {shape} and {other}")
    return _spectral_norm(shape, lambda x: a(x) - b(x), lambda y: ah(y) - bh(y), its, rng)


def _both_ways(A: Any, name: str) -> tuple[tuple[int, int], Product, Product]:
    """The shape of A, and its products and its adjoint's with a vector."""
    if hasattr(A, "rmatvec"):
        return A.shape, A.matvec, A.rmatvec
    A = as_matrix(A, name)
    A = A if is_sparse(A) else to_host(A)
    back = A.T
    return A.shape, A.__matmul__, lambda y: (back @ y.conj()).conj()


@np.errstate(invalid="ignore", over="ignore")
def _spectral_norm(
    shape: tuple[int, int], forward: Product, backward: Product, its: int, rng: Any
) -> float:
    """The largest singular value of the bidiagonal matrix of Golub and Kahan."""
    from scipy.linalg import blas, lapack

    if not isinstance(its, numbers.Integral) or its < 1:
        raise InputError(f"its must be a positive integer, not {its!r}")
    vector = np.random.default_rng(rng).standard_normal(shape[1])
    vector, previous, length, estimate = vector / blas.dnrm2(vector), 0.0, 0.0, 0.0
    lengths = [0.0]
    for _ in range(min(its, 1 + min(shape))):
        for product in forward, backward:
            image = product(vector) - length * previous
            length = (blas.dznrm2 if image.dtype.kind == "c" else blas.dnrm2)(image)
            if not math.isfinite(length):
                require_finite(image, "a product with A: its result")
            lengths.append(length)
            vector, previous = image / (length or 1.0), vector
        unit = max(lengths) or 1.0
        entries = np.array([*lengths, 0.0]) / unit
        squares = entries * entries
        values = lapack.dsterf(squares[::2] + squares[1::2], entries[1:-1:2] * entries[2::2])[0]
        estimate, before = unit * math.sqrt(values[-1]), estimate
        if min(estimate - before, length) <= 1e-14 * estimate:
            break
    return estimate
