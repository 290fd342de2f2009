"""The square root of a positive semidefinite operator, applied through a polynomial."""

from collections.abc import Callable

import numpy as np

from colsel._base.arrays import Array, beside, epsilon
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.linalg.krylov.lanczos import BlockLanczos


def apply_square_root(
    matmat: Callable[[Array], Array], block: Array, degree: int, rng: np.random.Generator
) -> Array:
    """√K @ block ≈ V√T Vᴴ block, from `degree` steps of block Lanczos, where T = VᴴKV.

    Unlike a Chebyshev polynomial, this one adapts to the spectrum. It is exact, and stops early,
    once V spans the range of K.
    """
    n, width = block.shape
    eps = epsilon(block)
    capacity = width * min(degree, n // width)
    require_memory(capacity * n * block.itemsize, "the square root", "give a diagonal or a factor")
    space = BlockLanczos(lambda rows: matmat(rows.T).T, block.T, capacity, rng)
    while space.size < capacity:
        space.step()
        if space.remainder.gram.trace().real <= (100 * eps * space.largest_entry()) ** 2:
            break

    # Products that keep only a third of their digits may make a Ritz value this negative.
    values, coordinates = space.ritz_pairs()
    if values[-1] < -(eps**0.35) * abs(values).max():
        raise InputError(
            "the operator is not positive semidefinite: it has an eigenvalue under "
            f"{values[-1] / abs(values).max():.3g} times the largest; colsel.cx takes any operator"
        )

    # The block lies in the span of the first rows, so only those columns of √T are needed.
    roots = np.sqrt(np.where(values > 4 * eps * values[0], values, 0))
    root = beside((coordinates.T * roots) @ coordinates[:, :width].conj(), block)
    rows = space.basis.rows
    return rows.T @ (root @ (rows[:width].conj() @ block))
