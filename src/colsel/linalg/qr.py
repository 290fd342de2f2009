"""QR factorizations of tall blocks, and their small triangular factors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    adjoint,
    epsilon,
    is_numpy,
    like,
    namespace,
    on_host,
)
from colsel._base.threads import thread_map, tiles

_SLAB_ENTRIES = 2**17
"""A slab of 1 MB stays in cache while it is factored."""
_WIDEST_SLAB = 500
"""Past this many columns LAPACK's own blocking does as well as slabs."""
_DIRECT_INVERSE = 48
"""Up to this size, halving a triangle costs more in calls than it saves in arithmetic."""
_SOLVE_BLOCK = 32
_SAFE_INVERSE = 30
"""A block's inverse may stand for substitution if ‖|R⁻¹||R|‖, the loss in accuracy, is less."""
_LEAST_CHOLESKY_WORK = 2**17
"""Under this m·k², Householder's one call is quicker than the Cholesky steps' dozen."""
_MOST_SHIFTED_STEPS = 6
"""Three steps mend a condition number of 1/eps, one is unshifted, and two are spare."""


def invert_upper(R: NDArray[Any]) -> NDArray[Any]:
    """The inverse of the upper triangle of R. NumPy's `inv` takes six times the work."""
    if len(R) <= _DIRECT_INVERSE:
        return np.linalg.inv(np.triu(R))
    half = len(R) // 2
    inverse = np.zeros_like(R)
    first = inverse[:half, :half] = invert_upper(R[:half, :half])
    last = inverse[half:, half:] = invert_upper(R[half:, half:])
    inverse[:half, half:] = -(first @ R[:half, half:]) @ last
    return inverse


def solve_upper(R: NDArray[Any], B: Array) -> Array:
    """R⁻¹B by back substitution in blocks, which is stable however ill-conditioned R is."""
    xp = namespace(B)
    X = xp.empty(B.shape, dtype=B.dtype, device=B.device)
    for part in reversed(tiles(len(R), _SOLVE_BLOCK)):
        done = slice(part.stop, len(R))
        rest = B[part, :]
        if part.stop < len(R):
            rest = rest - like(R[part, done], B) @ X[done, :]
        inverse = np.linalg.inv(R[part, part])
        if (abs(inverse) @ abs(R[part, part])).max() < _SAFE_INVERSE:
            X[part, :] = like(inverse, B) @ rest
        else:
            X[part, :] = xp.linalg.solve(like(R[part, part], B), rest)
    return X


def _cholesky_step(C: Array, limit: float) -> tuple[Array, NDArray[Any]] | None:
    """C = QR from CᴴC, or None if a column is within 1/`limit` of the others' span."""
    gram = on_host(adjoint(C) @ C)
    try:
        R = np.linalg.cholesky(gram, upper=True)
    except np.linalg.LinAlgError:
        return None
    with np.errstate(all="ignore"):
        inverse = invert_upper(R)
        if not np.linalg.norm(np.sqrt(gram.diagonal().real)[:, None] * inverse, 1) < limit:
            return None
    return C @ like(inverse, C), R


def triangle_of(matrix: Array) -> Array:
    """R in `matrix` = QR, on its device."""
    if not is_numpy(matrix):
        return namespace(matrix).linalg.qr(matrix)[1]
    m, k = matrix.shape
    height = max(8 * k, _SLAB_ENTRIES // max(k, 1))
    if k > _WIDEST_SLAB or m <= height:
        return np.linalg.qr(matrix, mode="r")
    # A narrow matrix is factored faster in slabs that fit the cache.
    return triangle_of(np.vstack([triangle_of(matrix[part]) for part in tiles(m, height)]))


def thin_qr(C: Array) -> tuple[Array, NDArray[Any]]:
    """C = QR with R on the host: two Cholesky steps if C is well conditioned, else Householder."""
    m, k = C.shape
    if m >= 2 * k and m * k * k > _LEAST_CHOLESKY_WORK:
        # A step loses orthogonality as eps·κ², so κ < eps^−0.3 leaves the second little to mend.
        first = _cholesky_step(C, epsilon(C) ** -0.3)
        second = first and _cholesky_step(first[0], 2.0)
        if first and second:
            return second[0], second[1] @ first[1]
    count = m // max(4 * k, _SLAB_ENTRIES // max(k, 1), 1)
    if not is_numpy(C) or count < 2:
        Q, R = namespace(C).linalg.qr(C)
        return Q, on_host(R)
    # Slabs that fit the cache are factored on all cores, and then their stacked triangles.
    slabs = thread_map(np.linalg.qr, np.array_split(C, count + count % 2))
    top, R = thin_qr(np.vstack([slab.R for slab in slabs]))
    parts = np.split(top, len(slabs))
    return np.vstack([slab.Q @ part for slab, part in zip(slabs, parts, strict=True)]), R


def range_basis(Y: Array) -> Array:
    """Orthonormal columns that span a tall random sketch, however fast its singular values fall.

    A Cholesky step on YᴴY, shifted by its rounding error, gains about six digits of conditioning.
    """
    m, k = Y.shape
    if m < 8 * k or k < 32:  # several steps beat Householder only on a tall block of some width
        return thin_qr(Y)[0]
    Q = Y
    for _ in range(_MOST_SHIFTED_STEPS):
        gram = on_host(adjoint(Q) @ Q)
        nearly = abs(gram - np.eye(k)).sum(axis=0).max() < 0.5
        if not nearly:
            gram = gram * (1 + np.eye(k) * k * epsilon(Y))
        try:
            R = np.linalg.cholesky(gram, upper=True)
        except np.linalg.LinAlgError:
            break
        Q = Q @ like(invert_upper(R), Q)
        if nearly:
            return Q
    return thin_qr(Y)[0]


def _driver(matrix: Array) -> dict[str, str]:
    """On CUDA torch defaults to Jacobi's method, which loses precision; "gesvd" does not.

    The keyword is refused for any other array. CuPy has only the accurate driver for one matrix.
    """
    return {"driver": "gesvd"} if getattr(matrix, "is_cuda", False) else {}


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and Vh of a dense matrix, on its device and to full precision."""
    U, values, Vh = namespace(matrix).linalg.svd(matrix, full_matrices=False, **_driver(matrix))
    return U, values, Vh


def singular_values(matrix: Array) -> NDArray[np.float64]:
    """The singular values of a dense matrix, falling, on the host."""
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    if tall.shape[0] > 2 * tall.shape[1]:
        tall = triangle_of(tall)
    return on_host(namespace(tall).linalg.svdvals(tall, **_driver(tall)))
