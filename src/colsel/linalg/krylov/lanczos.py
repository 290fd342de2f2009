"""The block Lanczos process, with full reorthogonalization.

Vectors are the rows of arrays that stay on their device. Only the projected matrix and the Gram
matrices of blocks come to the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, beside, epsilon, on_host
from colsel._base.errors import NumericalError

Apply = Callable[[Array], Array]
"""From rows x to rows Kx."""

_ROUNDS_TO_REPLACE = 3
"""Each round of orthogonalization lifts a direction by up to 1/√eps. One that is still lost after
this many is not there, and a random one takes its place."""
_MOST_ROUNDS = 6 * _ROUNDS_TO_REPLACE
_SURVIVING = 0.1
"""Orthonormal rows that keep this share of their squares in a projection have lost no digit."""


def random_rows(count: int, n: int, reference: Array, rng: np.random.Generator) -> Array:
    """Real Gaussian rows of about unit length, with the dtype and device of `reference`."""
    return beside(rng.standard_normal((count, n)) / n**0.5, reference)


class Remainder(NamedTuple):
    """The part Z of a block that is orthogonal to a basis, and ZZᴴ on the host."""

    rows: Array
    gram: NDArray[Any]


class Basis:
    """Orthonormal rows, added a block at a time."""

    def __init__(self, capacity: int, n: int, reference: Array, rng: np.random.Generator) -> None:
        self._storage = arrays.empty((capacity, n), reference)
        self._rng = rng
        self.size = 0

    @property
    def rows(self) -> Array:
        return self._storage[: self.size, :]

    def project(self, block: Array) -> tuple[Array, Remainder]:
        """C and Z with block = C·rows + Z."""
        coefficients = adjoint(self.rows @ adjoint(block))
        if self.size:
            block = block - coefficients @ self.rows
        return coefficients, Remainder(block, on_host(block @ adjoint(block)))

    def append(self, remainder: Remainder) -> Array:
        """Add rows that span `remainder`, and random ones where it has no rank; and return them."""
        count = min(len(remainder.gram), self._storage.shape[0] - self.size)
        eps = epsilon(remainder.rows)
        for done in range(_MOST_ROUNDS):
            # Orthonormalize by the Gram matrix's eigenvectors, with no division by its noise.
            values, vectors = np.linalg.eigh(remainder.gram)
            values = values[-count:]
            floor = max(eps * values[-1], eps**4)
            whitening = vectors[:, -count:] / np.sqrt(np.maximum(values, floor))
            rows = beside(whitening.conj().T, remainder.rows) @ remainder.rows
            if done and values[0] > _SURVIVING:
                return self.put(rows)

            lost = int(np.count_nonzero(values <= eps))
            if lost and (done + 1) % _ROUNDS_TO_REPLACE == 0:
                rows[:lost, :] = random_rows(lost, rows.shape[1], rows, self._rng)
            _, remainder = self.project(rows)
        raise NumericalError("a block of vectors could not be made orthogonal to the earlier ones")

    def put(self, rows: Array) -> Array:
        """Add rows that are orthonormal already."""
        self._storage[self.size : self.size + rows.shape[0], :] = rows
        self.size += rows.shape[0]
        return rows


class BlockLanczos:
    """The Krylov space of a Hermitian K from the rows `start`, of at most `capacity` vectors.

    Attributes:
        basis: Its orthonormal rows V.
        remainder: What the last product has outside the space. The next block spans it.
    """

    def __init__(self, apply: Apply, start: Array, capacity: int, rng: np.random.Generator) -> None:
        self._apply = apply
        self.basis = Basis(capacity, start.shape[1], start, rng)
        _, self.remainder = self.basis.project(start)
        # Only the lower triangle of this, the transpose of VᴴKV, is kept up.
        self._projected = np.zeros((capacity, capacity), self.remainder.gram.dtype)

    @property
    def size(self) -> int:
        return self.basis.size

    def step(self) -> None:
        """Add a block to the space, and multiply it by K."""
        first = self.size
        block = self.basis.append(self.remainder)
        coefficients, self.remainder = self.basis.project(self._apply(block))
        if not np.isfinite(self.remainder.gram).all():
            raise NumericalError("a product with the matrix gave NaN or inf")
        self._projected[first : self.size, : self.size] = on_host(coefficients)

    def largest_entry(self) -> float:
        """That of VᴴKV, which is about the norm of K."""
        return float(abs(self._projected[: self.size, : self.size]).max())

    def ritz_values(self) -> NDArray[np.float64]:
        """The eigenvalues of VᴴKV, falling."""
        return np.linalg.eigvalsh(self._projected[: self.size, : self.size])[::-1]

    def ritz_pairs(self) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """The eigenvalues of VᴴKV, falling; and, as rows, their vectors' coordinates in V."""
        values, vectors = np.linalg.eigh(self._projected[: self.size, : self.size])
        return values[::-1], vectors.conj().T[::-1]

    def vectors(self, coordinates: NDArray[Any]) -> Array:
        """The rows that have these `coordinates`."""
        return beside(coordinates, self.basis.rows) @ self.basis.rows

    def restart(self, values: NDArray[Any], coordinates: NDArray[Any]) -> None:
        """Keep only these Ritz pairs. Their residuals lie in `remainder`, so steps can follow."""
        kept = self.vectors(coordinates)
        self.basis.size = 0
        self.basis.put(kept)
        self._projected[: values.size, : values.size] = np.diag(values)
