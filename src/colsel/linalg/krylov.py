"""Block Lanczos for the leading eigenpairs of a positive semidefinite operator.

Vectors are the rows of arrays that stay on their device. Only the projected matrix and the Gram
matrices of blocks come to the host.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, beside, epsilon, namespace, on_host
from colsel._base.errors import NumericalError
from colsel._base.memory import require_memory

EXACT = 1e-13
"""The accuracy to ask for where the vectors themselves matter."""
_MOST_RESTARTS = 200
_Ritz = tuple[NDArray[Any], NDArray[Any], float]
_UNLIKELY = 1.5e-6
"""A squared Gaussian is less than this once in 1,000 draws."""


def random_rows(count: int, n: int, reference: Array, rng: np.random.Generator) -> Array:
    """Real Gaussian rows of about unit length, with the dtype and device of `reference`."""
    return beside(rng.standard_normal((count, n)) / n**0.5, reference)


def is_positive(apply: Callable[[Array], Array], probe: Array, steps: int) -> bool:
    """Whether a Hermitian operator proves positive definite in so many conjugate gradient steps.

    While every curvature is positive, the residual's part along an eigenvector of negative value
    can only grow. So a residual shorter than the part that a Gaussian `probe` has along any fixed
    vector shows that there is none.
    """

    def inner(x: Array, y: Array) -> float:
        return complex((x @ adjoint(y))[0, 0]).real

    residual = direction = probe
    square = inner(residual, residual)
    for _ in range(steps):
        image = apply(direction)
        if not (curvature := inner(direction, image)) > 0:
            return False
        residual = residual - square / curvature * image
        previous, square = square, inner(residual, residual)
        if square < _UNLIKELY:
            return True
        direction = residual + square / previous * direction
    return False


class Basis:
    """Orthonormal rows, added a block at a time."""

    def __init__(self, capacity: int, n: int, reference: Array, rng: np.random.Generator) -> None:
        self._storage, self._rng, self.size = arrays.empty((capacity, n), reference), rng, 0

    @property
    def rows(self) -> Array:
        return self._storage[: self.size, :]

    def project(self, block: Array) -> tuple[Array, Array, NDArray[Any]]:
        """C and Z with block = C·rows + Z and Z orthogonal to the rows; and ZZᴴ on the host."""
        coefficients = adjoint(self.rows @ adjoint(block))
        rest = block - coefficients @ self.rows if self.size else block
        return coefficients, rest, on_host(rest @ adjoint(rest))

    def append(self, rest: Array, gram: NDArray[Any]) -> Array:
        """Add rows that span the projected block `rest`, and random ones where it has no rank."""
        count, eps = min(len(gram), self._storage.shape[0] - self.size), epsilon(rest)
        for attempt in range(18):
            values, vectors = np.linalg.eigh(gram)
            values, vectors = values[-count:], vectors[:, -count:]
            floor = max(eps * values[-1], eps**4)
            rest = beside((vectors / np.sqrt(np.maximum(values, floor))).conj().T, rest) @ rest
            if attempt and values[0] > 0.1:
                return self.put(rest)
            if attempt % 3 == 2 and (lost := np.count_nonzero(values <= eps)):
                rest[:lost, :] = random_rows(int(lost), rest.shape[1], rest, self._rng)
            _, rest, gram = self.project(rest)
        raise NumericalError("a block of vectors could not be made orthogonal to the earlier ones")

    def put(self, rows: Array) -> Array:
        """Add rows that are orthonormal already."""
        self._storage[self.size : self.size + rows.shape[0], :] = rows
        self.size += rows.shape[0]
        return rows


class Lanczos:
    """A block Krylov space of `apply`, which maps rows x to rows Kx, grown until it converges.

    Blocks narrower than k need fewer products, but hold only so many copies of a repeated
    eigenvalue. `solve` notices when they are all used, and starts again with wider blocks.
    """

    def __init__(
        self,
        apply: Callable[[Array], Array],
        n: int,
        k: int,
        reference: Array,
        rng: np.random.Generator,
        work: float,
        length: int = 0,
    ) -> None:
        """`work` is the cost of a product in dense multiply-adds; `length`, of further storage."""
        self.multiply, self.n, self.k, self.reference = apply, n, k, reference
        self.rng = rng
        self.work, self.length = work, n + length
        self.eps = epsilon(reference)

    def apply(self, block: Array) -> Array:
        """The product with the newest block of the basis."""
        return self.multiply(block)

    def reset(self, capacity: int) -> None:
        """Make room for a space of `capacity` vectors."""
        self.basis = Basis(capacity, self.n, self.reference, self.rng)
        self.projected = np.zeros((capacity, capacity), on_host(self.basis.rows).dtype)

    def ritz(self) -> _Ritz:
        """Ritz values, falling; their vectors' coordinates as rows; and the values' noise."""
        size = self.basis.size
        values, vectors = np.linalg.eigh(self.projected[:size, :size])
        return np.maximum(values[::-1], 0), vectors.conj().T[::-1], 4 * self.eps * values[-1]

    def shrink(self, values: NDArray[Any], coordinates: NDArray[Any]) -> None:
        """Keep only these Ritz vectors."""
        kept = beside(coordinates, self.reference) @ self.basis.rows
        self.basis.size = 0
        self.basis.put(kept)
        self.projected[: values.size, : values.size] = np.diag(values)

    def is_accurate(self, values: NDArray[Any], errors: NDArray[Any], accuracy: float) -> bool:
        """Whether the estimated `errors` of the first k `values` are small enough."""
        return bool(errors.max() <= accuracy * values[self.k - 1])

    def _is_bounded(self, found: _Ritz, rest: Array, slack: float) -> bool:
        """Test that no eigenvalue exceeds its Ritz value by more than the share `slack`.

        That holds if K ≤ D, where D has those bounds on the first k Ritz vectors and the last of
        them, t, elsewhere. The residuals are combinations of `rest`, Z, so eliminating the space
        from D − K leaves tI − K − ZᴴCZ on its complement. A fresh vector tests that.
        """
        values, coordinates, noise = found
        bounds, last = np.maximum(values, values[self.k - 1]), coordinates[:, -rest.shape[0] :]
        bounds += slack * bounds + 4 * self.eps * np.sqrt(values[0] * bounds) + 30 * noise
        top, rows = float(bounds[-1]), self.basis.rows
        rest = rest / top
        coupled = beside((last.conj().T * (top / (bounds - values))) @ last, rest) @ rest

        def outside(block: Array) -> Array:
            return block - adjoint(rows @ adjoint(block)) @ rows

        def margin(block: Array) -> Array:
            # K would magnify what rounding has left of the space.
            clean = outside(block) if self.eps * values[0] > 1e-3 * top else block
            return block - outside(self.multiply(clean) / top + clean @ adjoint(rest) @ coupled)

        probe = outside(random_rows(1, self.n, rest, self.rng) * self.n**0.5)
        return is_positive(margin, probe, int((5 + np.log(self.n) / 3) / slack**0.5))

    def solve(
        self, accuracy: float, width: int, slack: float | None = None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The k leading Ritz values and the coordinates of their vectors in `basis.rows`.

        `accuracy` is met by an estimate. With `slack` it is also tested that no value is too low
        by more than that share.
        """
        k = self.k
        width, accuracy = min(width, k + 2, self.n), max(accuracy, 8 * self.eps)
        sees_copies = slack is not None and slack <= 3 * accuracy
        while True:
            found = self._converge(accuracy, width, slack)
            if found and (sees_copies or not self._is_crowded(found, accuracy, width)):
                return found[0][:k], found[1][:k]
            width = 4 * width if 6 * width < k else min(k + 2, self.n)

    def _is_crowded(self, found: _Ritz, accuracy: float, width: int) -> bool:
        """Whether as many values as a block holds lie so close that more may hide among them."""
        (values, _, noise), k = found, self.k
        if width >= k or self.basis.size == self.n:
            return False
        first, last = values[: k - width], values[width - 1 : k - 1]
        height = first - values[k - 1]
        matters = height > max(accuracy * values[k - 1], 100 * noise)
        evenly_spaced = height * (width - 1) / np.arange(k - 1, width - 1, -1)
        return bool((matters & (first - last < 0.2 * evenly_spaced)).any())

    def _converge(self, accuracy: float, width: int, slack: float | None) -> _Ritz | None:
        """The Ritz pairs, or None if the blocks prove too narrow."""
        n, k = self.n, self.k
        capacity = max(2 * k + 5 * width, min(8 * k + 200, 2**26 // self.length))
        capacity = min(n, capacity + -capacity % width)
        size = (capacity * self.length + 4 * capacity**2) * arrays.host_dtype(
            self.reference
        ).itemsize
        require_memory(
            size, f"finding {k} leading vectors", "ask for fewer, or a looser tol", self.reference
        )
        self.reset(capacity)
        basis, restarts, failures = self.basis, 0, 0
        block = basis.append(*basis.project(random_rows(width, n, self.reference, self.rng))[1:])
        due = max(k + 2 * width, 4 * width, min(k + 32, 48))
        while True:
            coefficients, rest, gram = basis.project(self.apply(block))
            if not np.isfinite(gram).all():
                raise NumericalError("a product with the matrix gave NaN or inf")
            size, start = basis.size, basis.size - len(gram)
            self.projected[start:size, :size] = on_host(coefficients)
            full = capacity < n and size + width > capacity
            if size >= min(due, n) or full:
                values, coordinates, noise = self.ritz()
                last = coordinates[:k, start:]
                squares = abs(((last @ gram) * last.conj()).sum(axis=1))
                # Errors go as residual²/gap. The gap to the end of the next block predicts them
                # well, but the gap to the very next value is the safe one where digits count.
                gaps = values[:k] - values[min(k + (width if accuracy > 1e-5 else 1), size) - 1]
                errors = squares / np.maximum(np.maximum(gaps, np.sqrt(squares)), 1e-300)
                errors[np.sqrt(squares) <= noise] = 0
                found = values, coordinates, noise
                if size == n or not values[0]:
                    return found
                pause = min(size // 3, int(2e4 * size**2 / (self.work + 4 * n * size)))
                if self.is_accurate(values, errors, accuracy):
                    if not slack or self._is_bounded(found, rest, slack):
                        return found
                    # If what the space holds has settled, the fault lies in what it cannot hold.
                    failures += errors.max() < 0.3 * slack * values[k - 1]
                    if failures >= 2 and width < k:
                        return None
                    pause = size // 5
                if full:
                    if (restarts := restarts + 1) > _MOST_RESTARTS:
                        raise NumericalError(
                            f"the {k} leading values are too close to the next ones to reach "
                            f"accuracy={accuracy:g}: ask for a looser accuracy"
                        )
                    keep = max(k + width, capacity // 2)
                    self.shrink(values[:keep], coordinates[:keep])
                due = basis.size + pause
            block = basis.append(rest, gram)


def unit_scale(block: Array) -> float:
    """The power of two that brings the longest row of `block` to about length one."""
    xp = namespace(block)
    largest = float(xp.max(xp.abs(block)))
    if not np.isfinite(largest):
        raise NumericalError("a product with the matrix gave NaN or inf")
    limit = np.finfo(arrays.host_dtype(block)).maxexp - 2
    exponent = np.frexp(largest)[1] + np.frexp(block.shape[1] ** 0.5)[1]
    return 2.0 ** -int(np.clip(exponent, -limit, limit))


def block_width(k: int, dense: bool, reference: Array) -> int:
    """How many vectors to multiply at once: a dense product wastes its pass on fewer."""
    if arrays.on_accelerator(reference):
        return 64
    return int(np.clip(k // 24 * 8, 16, 64) if dense else np.clip(k // 12, 4, 32))


def is_small(n: int, k: int, accuracy: float) -> bool:
    """Whether LAPACK finds all n eigenpairs sooner than Lanczos finds k."""
    return n <= (60 + 4 * k if accuracy > 0.1 else 150 + 6 * k)


def leading_eigenpairs(
    K: Any,
    k: int,
    *,
    n: int | None = None,
    reference: Array = None,
    accuracy: float = 1e-12,
    slack: float | None = None,
    in_memory: bool = False,
    rng: Any = 0,
) -> tuple[NDArray[np.float64], Array]:
    """The k largest eigenvalues of a PSD matrix, falling, on the host; and n×k eigenvectors.

    Args:
        K: A dense or sparse matrix, a `LinearOperator`, or a function from n×b blocks X to KX.
        k: How many pairs, at most n.
        n: The size of K, if it is a function.
        reference: For a function, an array with its dtype and device; float64 NumPy by default.
        accuracy: The error to allow in each eigenvalue, relative to the k-th. Vectors are good to
            about its square root. No eigenvalue is better than eps times the largest.
        slack: Test that no eigenvalue is too low by more than this share.
        in_memory: Whether a function multiplies by a stored, dense matrix.
        rng: The seed of the starting block.
    """
    dense = hasattr(K, "__dlpack__")
    if hasattr(K, "shape"):
        n = K.shape[0]
        reference = K if dense else np.empty(0, np.result_type(K.dtype, np.float32))
    assert n is not None
    reference = np.empty(0) if reference is None else reference
    if dense and is_small(n, k, accuracy):
        values, vectors = namespace(K).linalg.eigh(K)
        top = np.arange(n - 1, n - 1 - k, -1)
        return np.maximum(on_host(values)[top], 0), arrays.take(vectors, top, 1)
    scale = 0.0

    def apply(block: Array) -> Array:
        nonlocal scale
        if dense:
            product = block @ K.T
        else:
            product = (K @ block.T if hasattr(K, "shape") else K(block.T)).T
            product = namespace(block).astype(product, block.dtype, copy=False)
        scale = scale or unit_scale(product)
        return product * scale

    sparse, in_memory = arrays.is_sparse(K), dense or in_memory
    work = n * n if in_memory else 30 * K.nnz if sparse else 3000 * n
    space = Lanczos(apply, n, k, reference, np.random.default_rng(rng), work)
    width = block_width(k, not sparse and not (in_memory and n <= 1200), reference)
    values, coordinates = space.solve(accuracy, width, slack)
    return values / scale, (beside(coordinates, reference) @ space.basis.rows).T
