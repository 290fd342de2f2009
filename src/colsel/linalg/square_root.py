"""The square root of a positive semidefinite operator, applied through a polynomial."""

from collections.abc import Callable

import numpy as np

from colsel._base.arrays import Array, beside, epsilon, on_host
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.linalg.krylov import Basis


def apply_square_root(
    matmat: Callable[[Array], Array], block: Array, degree: int, rng: np.random.Generator
) -> Array:
    """√K @ block ≈ V√T Vᴴ block, from `degree` steps of block Lanczos, where T = VᴴKV.

    Unlike a Chebyshev polynomial, this one adapts to the spectrum. It is exact, and stops early,
    once V spans the range of K.
    """
    (n, width), eps = block.shape, epsilon(block)
    size = width * min(degree, n // width)
    require_memory(size * n * block.itemsize, "the square root", "give a diagonal or a factor")
    basis, projected = Basis(size, n, block, rng), np.zeros((size, size), on_host(block[:0]).dtype)
    _, rest, gram = basis.project(block.T)
    while basis.size < size:
        images = matmat(basis.append(rest, gram).T).T
        coefficients, rest, gram = basis.project(images)
        projected[: basis.size, basis.size - width : basis.size] = on_host(coefficients).T
        if gram.trace().real <= (100 * eps * abs(projected).max()) ** 2:
            break
    values, vectors = np.linalg.eigh(projected[: basis.size, : basis.size], UPLO="U")
    if values[0] < -(eps**0.35) * abs(values).max():
        raise InputError(
            "the operator is not positive semidefinite: it has an eigenvalue under "
            f"{values[0] / abs(values).max():.3g} times the largest; colsel.cx takes any operator"
        )
    roots = np.sqrt(np.where(values > 4 * eps * values[-1], values, 0))
    root = beside((vectors * roots) @ vectors[:width].conj().T, block)
    return basis.rows.T @ (root @ (basis.rows[:width].conj() @ block))
