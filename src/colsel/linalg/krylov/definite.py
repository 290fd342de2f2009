"""Prove by conjugate gradients that an operator is positive definite."""

from colsel._base.arrays import Array, adjoint
from colsel.linalg.krylov.lanczos import Apply

_UNLIKELY = 1.5e-6
"""A squared Gaussian is less than this once in 1,000 draws."""


def _inner(x: Array, y: Array) -> float:
    return complex((x @ adjoint(y))[0, 0]).real


def is_positive(apply: Apply, probe: Array, steps: int) -> bool:
    """Whether a Hermitian operator proves positive definite in so many conjugate gradient steps.

    While every curvature is positive, the residual's part along an eigenvector of negative value
    can only grow. So a residual shorter than the part that a Gaussian `probe` has along any fixed
    vector shows that there is none.
    """
    residual = direction = probe
    square = _inner(residual, residual)
    for _ in range(steps):
        image = apply(direction)
        curvature = _inner(direction, image)
        if not curvature > 0:
            return False
        residual = residual - square / curvature * image
        previous = square
        square = _inner(residual, residual)
        if square < _UNLIKELY:
            return True
        direction = residual + square / previous * direction
    return False
