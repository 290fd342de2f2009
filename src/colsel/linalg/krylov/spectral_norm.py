"""The 2-norm of a matrix that is known by its products with single vectors."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices
from colsel._base.checks import require_finite
from colsel._base.errors import InputError
from colsel.linalg.krylov.eigenpairs import unit_scale
from colsel.linalg.krylov.recurrences import Recurrences

Product = Callable[[Array], Array]

_SETTLED = 2e-14
"""A relative change or residual of the squared norm under this is rounding error."""


@np.errstate(invalid="ignore", over="ignore")
def spectral_norm(
    shape: tuple[int, int], forward: Product, backward: Product, its: int, rng: Any
) -> float:
    """The root of the largest Ritz value of AᴴA, after at most `its` steps."""
    if not isinstance(its, numbers.Integral) or its < 1:
        raise InputError(f"its must be a positive integer, not {its!r}")
    # The first product sets a scale at which no square overflows.
    scale = 0.0

    def apply(rows: Array, _: Indices) -> Array:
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
        if min(square - before, residual) <= _SETTLED * square:
            break
    return math.sqrt(square) / scale
