"""The largest eigenvalues of a symmetric operator, by block Lanczos with thick restarts.

Blocks suit solvers that serve many vectors at once, and they find repeated eigenvalues.
"""

from collections.abc import Callable

import numpy as np

from colsel.linalg.grounded import Floats

_BLOCKS_KEPT = 5
_MAX_PRODUCTS = 80


def largest_eigenvalues(
    apply: Callable[[Floats], Floats], n: int, count: int, tol: float
) -> tuple[Floats, Floats]:
    """The `count` largest Ritz values, and residual norms that bound their errors.

    It stops when each residual is under `tol` times its value or at rounding level, or after a
    fixed number of products, so the caller must look at the residuals.
    """
    width = 16 * ((count + 19) // 16)
    if n <= (_BLOCKS_KEPT + 3) * width:
        return np.linalg.eigvalsh(apply(np.eye(n)))[::-1][:count], np.zeros(count)
    rng = np.random.default_rng(0)
    basis = np.empty((_BLOCKS_KEPT * width, n))
    projected, size = np.zeros((len(basis), len(basis))), 0
    block = _orthonormal(rng.random((n, width)) - 0.5, basis[:0])
    for _ in range(_MAX_PRODUCTS):
        new = slice(size, size := size + width)
        basis[new], block = block.T, apply(block)
        projected[:size, new] = basis[:size] @ block
        block -= basis[:size].T @ projected[:size, new]
        values, vectors = np.linalg.eigh(projected[:size, :size], "U")
        values, vectors = values[::-1], vectors[:, ::-1]
        scale = abs(values[0]) or 1.0
        block /= scale
        residuals = scale * np.linalg.norm(block @ vectors[new, :count], axis=0)
        if (residuals <= tol * abs(values[:count]) + 1e-14 * scale).all() and size > width:
            break
        block += 1e-17 * (rng.random((n, width)) - 0.5) if n < 1e5 else 0  # keeps the rank full
        block = _orthonormal(block, basis[:size])
        if size == len(basis):
            size = 2 * width
            basis[:size] = vectors[:, :size].T @ basis
            projected[:size, :size] = np.diag(values[:size])
    return values[:count], residuals


def _orthonormal(block: Floats, rows: Floats) -> Floats:
    """An orthonormal basis of `block` that is orthogonal to the orthonormal `rows`."""
    for _ in range(5):
        block -= rows.T @ (rows @ block)
        squares, vectors = np.linalg.eigh(block.T @ block)
        block = block @ (vectors / np.sqrt(np.maximum(squares, 1e-15 * squares[-1] + 1e-300)))
        if squares[0] > 0.5 and squares[-1] < 2:
            break
    return block
