"""`scipy.linalg.interpolative` with colsel's selection: the same arguments and returns.

`import colsel.interpolative as sli` is the only change to make. Sparse matrices and integers are
accepted too. A precision `eps` bounds the relative error in the Frobenius norm.
"""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, host_dtype, is_sparse, to_host
from colsel._base.checks import as_floats, check_size, require_finite
from colsel._base.errors import InputError
from colsel._base.interrupts import interruptible
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.cx import product_svd
from colsel.decompositions.svd import decompose
from colsel.linalg.condense import condense
from colsel.linalg.products import Products, as_products
from colsel.linalg.qr import triangle_of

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


@interruptible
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
    idx, proj = np.asarray(idx), as_floats(proj, "proj")
    if proj.ndim != 2 or not np.array_equal(np.sort(idx), np.arange(sum(proj.shape))):
        raise InputError(
            f"idx must be a permutation of n columns and proj k×(n − k), but their shapes are "
            f"{idx.shape} and {proj.shape}"
        )
    return np.hstack([np.eye(len(proj), dtype=proj.dtype), proj]).take(np.argsort(idx), axis=1)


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


@interruptible
def reconstruct_matrix_from_id(B: Any, idx: Indices, proj: Matrix) -> Matrix:
    """The approximation of A, from its skeleton `B`."""
    B, P = _factors(B, idx, proj)
    return B @ P


@interruptible
def id_to_svd(B: Any, idx: Indices, proj: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """`U, S, V` with `(U * S) @ V.conj().T` equal to the approximation with skeleton `B`."""
    U, S, Vh = product_svd(*_factors(B, idx, proj))
    return U, S, Vh.conj().T


@interruptible
def svd(A: Any, eps_or_k: float, rand: bool = True, rng: Any = None) -> tuple[Matrix, ...]:
    """`U, S, V` with `A ≈ (U * S) @ V.conj().T`, to a precision or a rank.

    `rand=False` gives the same result in every run, and about eight digits of every value.
    """
    matrix, (k, tol) = _checked(A), _request(eps_or_k)
    U, S, Vh = map(to_host, decompose(matrix, k, tol, *((1e-2, rng) if rand else (1e-8, 0))))
    S = S / matrix.scale
    if k is None or len(S) == k:
        return U, S, Vh.conj().T
    return _extended(U, k), np.pad(S, (0, k - len(S))), _extended(Vh.conj().T, k)


def _extended(basis: Matrix, k: int) -> Matrix:
    """Orthonormal columns, with more added until there are k."""
    rank = basis.shape[1]
    return np.hstack([basis, np.linalg.qr(np.pad(basis, [(0, 0), (0, k - rank)]))[0][:, rank:]])


@interruptible
def estimate_rank(A: Any, eps: float, rng: Any = None) -> int:
    """How many singular values of `A` are over `eps` times the largest."""
    matrix = _checked(A)
    check_size(None, eps, min(matrix.shape))
    short, width, rng = min(matrix.shape), 32, np.random.default_rng(rng)
    while True:
        whole = matrix.is_dense and 3 * width > short
        rows = to_host(matrix.stored if whole else condense(matrix, width, 4, rng))
        block = rows if whole else rows[:-4]
        block = block if len(block) >= block.shape[1] else block.T
        values = np.linalg.svdvals(triangle_of(block) if len(block) > 2 * block.shape[1] else block)
        rank = int(np.count_nonzero(values > (least := max(eps, 1e-15) * values[0])))
        if whole or width >= short or 3 * rank < width or np.linalg.norm(rows[-4:]) <= least:
            return rank
        width *= 3


def estimate_spectral_norm(A: Any, its: int = 20, rng: Any = None) -> float:
    """‖A‖₂ from below, by at most `its` power iterations."""
    from scipy.linalg import norm

    A = _linear_operator(A, "A")
    vector, estimate = np.random.default_rng(rng).standard_normal(A.shape[1]), 0.0
    length = norm(vector)
    for _ in range(its):
        for product in (A.matvec, A.rmatvec):
            vector = product(vector / length)
            require_finite(vector, "a product with A: its result")
            if not (length := norm(vector)):
                return 0.0
        estimate, before = float(length), estimate
        if estimate - before <= 1e-14 * estimate:
            break
    return estimate


def estimate_spectral_norm_diff(A: Any, B: Any, its: int = 20, rng: Any = None) -> float:
    """‖A − B‖₂ from below, by at most `its` power iterations."""
    A, B = _linear_operator(A, "A"), _linear_operator(B, "B")
    if A.shape != B.shape:
        raise InputError(f"A and B must have one shape, not {A.shape} and {B.shape}")
    return estimate_spectral_norm(A - B, its, rng)


def _linear_operator(A: Any, name: str) -> Any:
    from scipy.sparse.linalg import aslinearoperator

    return aslinearoperator(A if hasattr(A, "rmatvec") else as_floats(A, name))
