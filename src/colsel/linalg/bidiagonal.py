"""Singular triplets by block Lanczos on AAᴴ."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, beside, conj, epsilon, like, on_host
from colsel.linalg.krylov.eigenpairs import LOOSE, Eigensolver, Ritz, block_width
from colsel.linalg.krylov.lanczos import Basis, BlockLanczos
from colsel.linalg.products import Products

_FAR_BLOCK = 32
"""How many images are orthogonalized at once."""


class Triplets(NamedTuple):
    """A ≈ left.T @ diag(values) @ right: the vectors are rows, and `values` is on the host."""

    left: Array
    values: NDArray[np.float64]
    right: Array

    def first(self, k: int) -> "Triplets":
        return Triplets(self.left[:k, :], self.values[:k], self.right[:k, :])


def resolves(values: NDArray[Any], position: int, eps: float) -> bool:
    """Whether these eigenvalues of a Gram matrix keep 40% of their digits down to `position`."""
    return bool(values[min(position, values.size - 1)] > eps**0.6 * values[0])


def slack_for(accuracy: float) -> float:
    """The share by which a squared value is shown not to be too low. Less would take too long."""
    return (1 - max(accuracy, LOOSE)) ** -2 - 1


def from_images(
    left: Array, squares: NDArray[Any], images: Array, settled: bool = True
) -> Triplets:
    """Triplets from eigenpairs of AAᴴ and the rows Aᴴu, made orthonormal where they are not.

    The pairs are `settled` if they diagonalize AAᴴ on their span to the working precision.
    """
    values = np.sqrt(squares)
    # The images lose orthogonality as eps·σ₁²/σₖ²: allow 1e-12, or 1,000 eps in single precision.
    if settled and squares[-1] > min(1e12 * epsilon(left), 1e-3) * squares[0]:
        images *= like(1 / values[:, None], images)
        return Triplets(left, values, conj(images))

    # Nearly orthonormal rows are L·Q by Cholesky, so the images are (diag(values)·L)·Q.
    overlaps = on_host(images @ adjoint(images)) / np.outer(values, values)
    lower = np.linalg.cholesky(overlaps)
    U, refined, Vh = np.linalg.svd(values[:, None] * lower)
    right = beside(Vh @ np.linalg.inv(lower) / values, images) @ images
    return Triplets(beside(U.conj().T, left) @ left, refined, conj(right))


class Bidiagonalization(Eigensolver):
    """Lanczos on AAᴴ that turns to the images Aᴴq where squaring would lose the small values.

    The images are kept, unless A is sparse: then they are long, and cheap to make again. Once they
    are needed, `far` is their orthonormal basis and `triangle` has their coordinates in it.
    """

    def __init__(self, A: Products, k: int, rng: np.random.Generator) -> None:
        self.A = A
        self.unit = A.norm or 1.0
        self.keeps = not arrays.is_sparse(A.stored)
        extra = A.shape[1] if self.keeps else 0
        super().__init__(self._multiply, A.shape[0], k, A.reference, rng, 2 * A.work, extra)

    def _multiply(self, block: Array) -> Array:
        return self.A.right(self.A.left(block)) * self.unit**-2

    def _multiply_and_keep(self, block: Array) -> Array:
        """The product with the newest block of the basis."""
        images = self.A.left(block)
        self.images[self.space.size - block.shape[0] : self.space.size, :] = images
        return self.A.right(images) * self.unit**-2

    def start(self, block: Array, capacity: int) -> None:
        apply = self._multiply
        if self.keeps:
            apply = self._multiply_and_keep
            self.images = arrays.empty((capacity, self.A.shape[1]), self.reference)
        self.space = BlockLanczos(apply, block, capacity, self.rng)
        self.triangle = np.zeros((capacity, capacity), self.space.remainder.gram.dtype)
        self.far: Basis | None = None

    def ritz(self) -> Ritz:
        if self.far is None:
            found = super().ritz()
            if resolves(found.values, self.k, self.eps):
                # Residuals come from the images, so they mean something far below eps·σ₁².
                return found._replace(noise=self.eps * found.noise)
            self.far = Basis(len(self.triangle), self.A.shape[1], self.reference, self.rng)

        # The images' triangular factor has the singular values themselves, not their squares.
        size = self.space.size
        for first in range(self.far.size, size, _FAR_BLOCK):
            part = slice(first, min(first + _FAR_BLOCK, size))
            if self.keeps:
                block = self.images[part, :] / self.unit
            else:
                block = self.A.left(self.space.basis.rows[part, :]) / self.unit
            self.far.append(self.far.project(block)[1])
            self.triangle[part, : part.stop] = on_host(block @ adjoint(self.far.rows))
        U, values, self.far_coordinates = np.linalg.svd(self.triangle[:size, :size])
        return Ritz(values**2, U.conj().T, (4 * self.eps * values[0]) ** 2)

    def restart(self, values: NDArray[Any], coordinates: NDArray[Any]) -> None:
        if self.keeps:
            self.images[: values.size, :] = self._kept_images(coordinates)
        super().restart(values, coordinates)
        if self.far is not None:
            self.far.size = 0
            self.triangle[...] = 0

    def _kept_images(self, coordinates: NDArray[Any]) -> Array:
        return beside(coordinates, self.reference) @ self.images[: self.space.size, :]

    def is_accurate(self, values: NDArray[Any], errors: NDArray[Any], accuracy: float) -> bool:
        """Each value is accurate beside the first one left out, and so is the total error."""
        # A known norm, which is the unit, shows what lies outside the space.
        tail = values[self.k :].sum()
        unseen = 1 - values.sum()
        if self.A.norm and unseen > 1e3 * self.eps:
            tail += unseen
        floor = (4 * self.eps) ** 2 * values[0]
        floor += self.eps * math.sqrt(values[0] * values[self.k])

        # A square may be twice as far off as its root; more, if it will be tested afterwards.
        share = (3 if accuracy > LOOSE else 2) * accuracy
        each = errors.max() <= share * values[self.k] + floor
        # The Frobenius error, a root too, may exceed the least by a fortieth of the accuracy.
        total = errors.sum() <= 2 * accuracy / 40 * tail + self.k * floor
        return bool(each and total)

    def triplets(self, accuracy: float) -> Triplets:
        """The k leading triplets, with values of relative `accuracy`."""
        width = block_width(self.k, self.keeps, self.reference)
        squares, coordinates = self.solve(accuracy, width, slack_for(accuracy))
        squares = squares * self.unit**2
        left = self.space.vectors(coordinates)
        if self.far is not None:
            right = beside(self.far_coordinates[: self.k], self.reference) @ self.far.rows
            return Triplets(left, np.sqrt(squares), conj(right))
        if self.keeps:
            return from_images(left, squares, self._kept_images(coordinates))
        return from_images(left, squares, self.A.left(left))
