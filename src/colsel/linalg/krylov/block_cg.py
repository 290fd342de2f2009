"""Preconditioned conjugate gradients in which all right sides share one Krylov space."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from colsel._base.types import Floats

Map: TypeAlias = Callable[[Floats], Floats]


def block_cg(
    multiply: Map, precondition: Map, solution: Floats, residual: Floats
) -> Iterator[None]:
    """Improve `solution` and its `residual` in place, and yield after each product.

    The residual is kept as an orthonormal basis times small coordinates, so right sides may be
    dependent or converge at different times. It ends only if the matrix or the preconditioner
    proves not to be positive definite.
    """
    try:
        basis, directions, coordinates = _orthonormalized(residual, precondition)
        while True:
            # Minimize the error's energy along the directions.
            images = multiply(directions)
            whitening = np.linalg.inv(np.linalg.cholesky(directions.T @ images))
            step = whitening.T @ (whitening @ (directions.T @ basis))
            solution += directions @ (step @ coordinates)
            basis -= images @ step
            np.matmul(basis, coordinates, out=residual)
            yield

            # The next directions are conjugate to these, and so to all earlier ones.
            basis, fresh, shrinkage = _orthonormalized(basis, precondition)
            directions = fresh + directions @ shrinkage.T
            coordinates = shrinkage @ coordinates
    except np.linalg.LinAlgError:
        return


def _orthonormalized(block: Floats, precondition: Map) -> tuple[Floats, Floats, Floats]:
    """W, MW and C with block = WC and WᵀMW = I, for the preconditioner M."""
    # Householder's basis has full rank even if the block has not.
    basis, triangle = np.linalg.qr(block)
    images = precondition(basis)
    lower = np.linalg.cholesky(basis.T @ images)
    whitening = np.linalg.inv(lower).T
    return basis @ whitening, images @ whitening, lower.T @ triangle
