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


def invert_upper(R: NDArray[Any]) -> NDArray[Any]:
    """The inverse of the upper triangle of R. NumPy's `inv` takes six times the work."""
    if len(R) <= 48:
        return np.linalg.inv(np.triu(R))
    half, inverse = len(R) // 2, np.zeros_like(R)
    first = inverse[:half, :half] = invert_upper(R[:half, :half])
    last = inverse[half:, half:] = invert_upper(R[half:, half:])
    inverse[:half, half:] = -(first @ R[:half, half:]) @ last
    return inverse


def solve_upper(R: NDArray[Any], B: Array) -> Array:
    """R⁻¹B by back substitution in blocks, which is stable however ill-conditioned R is."""
    xp = namespace(B)
    X = xp.empty(B.shape, dtype=B.dtype, device=B.device)
    for part in reversed(tiles(len(R), 32)):
        done = slice(part.stop, len(R))
        rest = B[part, :]
        if part.stop < len(R):
            rest = rest - like(R[part, done], B) @ X[done, :]
        inverse = np.linalg.inv(R[part, part])
        if (abs(inverse) @ abs(R[part, part])).max() < 30:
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
    height = max(8 * k, 2**17 // max(k, 1))
    if k > 500 or m <= height:
        return np.linalg.qr(matrix, mode="r")
    # A narrow matrix is factored faster in slabs that fit the cache.
    return triangle_of(np.vstack([triangle_of(matrix[part]) for part in tiles(m, height)]))


def thin_qr(C: Array) -> tuple[Array, NDArray[Any]]:
    """C = QR with R on the host: two Cholesky steps if C is well conditioned, else Householder."""
    (m, k), eps = C.shape, epsilon(C)
    worthwhile = m >= 2 * k and m * k * k > 2**17
    first = _cholesky_step(C, eps**-0.3) if worthwhile else None
    if first and (second := _cholesky_step(first[0], 2.0)):
        return second[0], second[1] @ first[1]
    count = m // max(4 * k, 2**17 // max(k, 1), 1)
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
    (m, k), eps, Q = Y.shape, epsilon(Y), Y
    for _ in range(6 if m >= 8 * k and k >= 32 else 0):
        gram = on_host(adjoint(Q) @ Q)
        nearly = abs(gram - np.eye(k)).sum(axis=0).max() < 0.5
        try:
            R = np.linalg.cholesky(gram * (1 + np.eye(k) * (0 if nearly else k * eps)), upper=True)
        except np.linalg.LinAlgError:
            break
        Q = Q @ like(invert_upper(R), Q)
        if nearly:
            return Q
    return thin_qr(Y)[0]


def singular_values(matrix: Array) -> NDArray[np.float64]:
    """The singular values of a dense matrix, falling, on the host."""
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    tall = triangle_of(tall) if tall.shape[0] > 2 * tall.shape[1] else tall
    return on_host(namespace(tall).linalg.svdvals(tall))
