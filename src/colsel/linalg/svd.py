"""The leading singular triplets of a matrix, by whichever of three routes costs least.

LAPACK takes small matrices. A matrix with one short side goes through its Gram matrix, unless
that would lose the wanted values to rounding. The rest go through block Lanczos.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import (
    Array,
    adjoint,
    beside,
    conj,
    epsilon,
    like,
    namespace,
    on_host,
    to_host,
)
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel.linalg.krylov import Basis, Lanczos, block_width, leading_eigenpairs
from colsel.linalg.products import Products, dense_products

DEFAULT_ACCURACY = 1e-2
_PROBES = 32
_AFFORDABLE = 2e9


class Triplets(NamedTuple):
    """A ≈ left.T @ diag(values) @ right: the vectors are rows, and `values` is on the host."""

    left: Array
    values: NDArray[np.float64]
    right: Array

    def first(self, k: int) -> "Triplets":
        return Triplets(self.left[:k, :], self.values[:k], self.right[:k, :])


def resolves(values: NDArray[Any], position: int, eps: float) -> bool:
    """Whether these eigenvalues of a Gram matrix have enough digits down to `position`."""
    return bool(values[min(position, values.size - 1)] > eps**0.6 * values[0])


def _slack(accuracy: float) -> float:
    """The share by which a squared value is shown not to be too low. Less would take too long."""
    return (1 - max(accuracy, 1e-5)) ** -2 - 1


def _complete(left: Array, squares: NDArray[Any], images: Array, settled: bool = True) -> Triplets:
    """Triplets from eigenpairs of AAᴴ and the rows Aᴴu, made orthonormal where they are not."""
    values = np.sqrt(squares)
    if settled and squares[-1] > min(1e12 * epsilon(left), 1e-3) * squares[0]:
        images *= like(1 / values[:, None], images)
        return Triplets(left, values, conj(images))
    factor = np.linalg.cholesky(on_host(images @ adjoint(images)) / np.outer(values, values))
    U, refined, Vh = np.linalg.svd(values[:, None] * factor)
    right = beside(Vh @ np.linalg.inv(factor) / values, images) @ images
    return Triplets(beside(U.conj().T, left) @ left, refined, conj(right))


class _Bidiagonalization(Lanczos):
    """Lanczos on AAᴴ that turns to the images Aᴴq where squaring would lose the small values.

    The images are kept, unless A is sparse: then they are long, and cheap to make again.
    """

    def __init__(self, A: Products, k: int, rng: np.random.Generator) -> None:
        self.A, self.keeps = A, not arrays.is_sparse(A.stored)
        length = A.shape[1] if self.keeps else 0
        super().__init__(self._multiply, A.shape[0], k, A.reference, rng, 2 * A.work, length)

    def reset(self, capacity: int) -> None:
        super().reset(capacity)
        self.images = arrays.empty((capacity * self.keeps, self.A.shape[1]), self.reference)
        self.triangle = np.zeros(self.projected.shape, self.projected.dtype)
        self.far: Basis | None = None

    def _multiply(self, block: Array) -> Array:
        return self.A.right(self.A.left(block)) * (self.A.norm or 1.0) ** -2

    def apply(self, block: Array) -> Array:
        images = self.A.left(block)
        if self.keeps:
            self.images[self.basis.size - block.shape[0] : self.basis.size, :] = images
        return self.A.right(images) * (self.A.norm or 1.0) ** -2

    def ritz(self) -> tuple[NDArray[Any], NDArray[Any], float]:
        size = self.basis.size
        if self.far is None:
            values, coordinates, noise = super().ritz()
            if resolves(values, self.k, self.eps):
                return values, coordinates, self.eps * noise
            self.far = Basis(len(self.triangle), self.A.shape[1], self.reference, self.rng)
        while (start := self.far.size) < size:
            part = slice(start, min(start + 32, size))
            block = self.images[part, :] if self.keeps else self.A.left(self.basis.rows[part, :])
            block = block / (self.A.norm or 1.0)
            self.far.append(*self.far.project(block)[1:])
            end = self.far.size
            self.triangle[start:end, :end] = on_host(block @ adjoint(self.far.rows))
        U, values, self.far_coordinates = np.linalg.svd(self.triangle[:size, :size])
        return values**2, U.conj().T, (4 * self.eps * values[0]) ** 2

    def shrink(self, values: NDArray[Any], coordinates: NDArray[Any]) -> None:
        if self.keeps:
            self.images[: values.size, :] = self._images(coordinates)
        super().shrink(values, coordinates)
        if self.far is not None:
            self.far.size, self.triangle[...] = 0, 0

    def _images(self, coordinates: NDArray[Any]) -> Array:
        return beside(coordinates, self.reference) @ self.images[: self.basis.size, :]

    def is_accurate(self, values: NDArray[Any], errors: NDArray[Any], accuracy: float) -> bool:
        """Each value is accurate beside the first one left out, and so is the total error."""
        tail = values[self.k :].sum()
        if self.A.norm and (unseen := 1 - values.sum()) > 1e3 * self.eps:
            tail += unseen
        floor = (4 * self.eps) ** 2 * values[0]
        floor += self.eps * math.sqrt(values[0] * values[self.k])
        share = (3 if accuracy > 1e-5 else 2) * accuracy  # a loose one is tested afterwards
        return bool(
            errors.max() <= share * values[self.k] + floor
            and errors.sum() <= 0.05 * accuracy * tail + self.k * floor
        )

    def triplets(self, accuracy: float) -> Triplets:
        squares, coordinates = self.solve(
            accuracy, block_width(self.k, self.keeps, self.reference), _slack(accuracy)
        )
        squares = squares * (self.A.norm or 1.0) ** 2
        left = beside(coordinates, self.reference) @ self.basis.rows
        if self.far is None:
            images = self._images(coordinates) if self.keeps else self.A.left(left)
            return _complete(left, squares, images)
        right = beside(self.far_coordinates[: self.k], self.reference) @ self.far.rows
        return Triplets(left, np.sqrt(squares), conj(right))


def _lapack(A: Products, k: int) -> Triplets:
    m, n = A.shape
    size = (3 * m * n + 5 * m * m) * arrays.host_dtype(A.reference).itemsize
    require_memory(size, f"the full SVD of a {m}×{n} matrix", "ask for fewer values", A.reference)
    plain = A.is_dense and not A.shift
    tall = A.stored.T if plain else adjoint(A.left(beside(np.eye(m), A.reference)))
    V, values, Uh = namespace(tall).linalg.svd(tall, full_matrices=False)
    xp, kept = namespace(tall), Triplets(Uh, on_host(values), V.T).first(k)
    return kept._replace(
        left=xp.asarray(kept.left, copy=True), right=xp.asarray(kept.right, copy=True)
    )


def _through_gram(A: Products, k: int, accuracy: float, rng: Any) -> Triplets | None:
    if "eigenpairs" in vars(A):
        squares, vectors = A.eigenpairs[0][:k], A.eigenpairs[1][:, :k]
        vectors = namespace(vectors).asarray(vectors, copy=True)
    else:
        slack = _slack(accuracy)
        squares, vectors = leading_eigenpairs(A.gram, k, accuracy=accuracy**2, slack=slack, rng=rng)
    eps = epsilon(A.reference)
    if not resolves(squares, k - 1, eps):
        return None
    return _complete(vectors.T, squares, A.left(vectors.T))


def _through_single(A: Products, k: int, accuracy: float, rng: Any) -> Triplets | None:
    """Search in single precision, at twice the speed, and finish with one product in double.

    It gives up if the wanted values or the error lie too near single precision's floor.
    """
    assert A.norm
    single = arrays.single(A.stored, 1 / A.norm)
    rng = np.random.default_rng(rng)
    rough = dense_products(single, 1.0, 1.0)
    if A.shift:
        column, row = A.shift
        rough = rough.shifted(beside(column, single), beside(row / A.norm, single), 1.0)
    left, values, _ = _Bidiagonalization(rough, k, rng).triplets(accuracy)
    if values[-1] < 1e-4:
        return None
    left = left.astype(A.reference.dtype)
    left = np.linalg.inv(np.linalg.cholesky(left @ adjoint(left))) @ left
    found = _complete(left, (values * A.norm) ** 2, A.left(left), settled=False)
    return found if 1 - found.values @ found.values / A.norm**2 > 1e-9 else None


def gram_is_cheaper(A: Products, k: int) -> bool:
    """Whether forming AAᴴ costs less than the products that k triplets would take."""
    m = A.shape[0]
    if A.stored is None or "gram" in vars(A):
        return A.stored is not None
    if A.is_dense:
        return m <= 400 + 10 * k
    counts = np.diff(A.stored.tocsc().indptr).astype(float)
    return m <= 300 + 6 * k and 200 * (counts @ counts) < A.work * (6 * k + 100)


def leading_triplets(A: Products, k: int, accuracy: float, rng: Any = 0) -> Triplets:
    """The k leading singular triplets of the scaled A, with values of relative `accuracy`."""
    m, n = A.shape
    if m > n:
        left, values, right = leading_triplets(A.transposed, k, accuracy, rng)
        return Triplets(right, values, left)
    size = (2 * k * n + 3 * k * m) * arrays.host_dtype(A.reference).itemsize
    require_memory(
        size, f"{k} singular vectors of length {n}", "ask for fewer, or a looser tol", A.reference
    )
    if "eigenpairs" not in vars(A) and (m * m * n <= 2**17 or (5 * k > 4 * m and 2 * n < 3 * m)):
        return _lapack(A, k)
    squared = gram_is_cheaper(A, k)
    if squared and (found := _through_gram(A, k, accuracy, rng)):
        return found
    if m <= 2 * k + 32 or m * m * n <= 2**17:
        return _lapack(A, k)
    double = isinstance(A.stored, np.ndarray) and epsilon(A.stored) < 1e-10 and A.norm
    # Values too small for the Gram matrix are too small for single precision.
    if (
        double
        and not squared
        and accuracy >= 1e-3
        and (found := _through_single(A, k, accuracy, rng))
    ):
        return found
    return _Bidiagonalization(A, k, np.random.default_rng(rng)).triplets(accuracy)


def numerical_rank(values: NDArray[Any], eps: float) -> int:
    """How many of the falling singular `values` stand above rounding errors."""
    return int(np.count_nonzero(values > (100 if eps < 1e-10 else 12) * eps * values[0]))


def direct_residual(A: Any, left: Array, right: Array) -> float:
    """‖A − left·right‖_F, tile by tile."""
    if isinstance(A, np.ndarray) and A.strides[0] < A.strides[1]:
        A, left, right = A.T, right.T, left.T
    A = A.tocsr() if arrays.is_sparse(A) else A

    def squares(tile: slice) -> Array:
        part = left[tile, :] @ right
        part -= A[tile].toarray() if arrays.is_sparse(A) else A[tile, :]
        return arrays.squared_norms(part, 1)

    parts = arrays.map_tiles(squares, A.shape[0], A.shape[1] // 4, left)
    return math.sqrt(to_host(namespace(left).concat(parts)).sum(dtype=float))


def residual_norm(A: Products, found: Triplets, rng: Any = 0) -> float:
    """‖A − UΣVᴴ‖_F: by subtraction of squares, directly when that cancels, or from probes."""
    (m, n), (left, values, right) = A.shape, found
    eps = epsilon(A.reference)
    if A.norm is not None:
        rest = A.norm**2 - values @ values
        if rest > (1e6 if eps < 1e-10 else 3e4) * eps * A.norm**2 or not A.norm:
            return math.sqrt(rest)
    if m > n:
        return residual_norm(A.transposed, Triplets(right, values, left), rng)
    weighted = left.T * like(values, left)
    if A.is_dense or (A.stored is not None and m * n * (values.size + 30) < _AFFORDABLE):
        if A.shift:
            weighted = namespace(left).concat([weighted, A.shift[0]], axis=1)
            right = namespace(left).concat([right, A.shift[1]])
        return direct_residual(A.stored, weighted, right)
    exact = m <= 2 * _PROBES
    probes = beside(np.eye(m), left) if exact else np.random.default_rng(rng).spawn(1)[0]
    if not exact:
        probes = beside(probes.choice([-1.0, 1.0], (_PROBES, m)), left)
    rest = conj(A.left(probes)) - (probes @ weighted) @ right
    samples = on_host(arrays.squared_norms(rest, 1))
    if exact or not samples.any():
        return math.sqrt(samples.sum())
    mean = math.sqrt(samples.mean())
    return Estimate(mean, samples.std(ddof=1) / _PROBES**0.5 / (2 * mean))


def _forecast(values: NDArray[np.float64], excess: float, most: int) -> int:
    """How many values to seek for squares that add `excess`, if they go on falling as a power."""
    count, least = values.size, excess / values[-1] ** 2
    power = 2 * math.log2(values[(count - 1) // 2] / values[-1])
    ranks = np.arange(count + 1, min(4 * count, most) + 1)
    more = int(np.searchsorted(np.cumsum((ranks / count) ** -power), least))
    return count + int(max(count / 2, 1.5 * least, 1.3 * more) + 1)


def truncate(
    A: Products, k: int | None, tol: float | None, accuracy: float, rng: Any = 0
) -> tuple[Triplets, float, str]:
    """The fewest triplets that reach `k` or the relative error `tol`; the error; why it stopped."""
    most = k or min(A.shape)
    # The Gram matrix could not reach so small a tol, and LAPACK beats Lanczos at this size.
    count = most if tol is None or (tol < 1e-5 and max(A.shape) <= 256) else min(most, 24)
    while True:
        found = leading_triplets(A, count, accuracy, rng)
        rank = numerical_rank(found.values, epsilon(A.reference))
        found = found.first(rank)
        rest = residual_norm(A, found, rng)
        spread = getattr(rest, "standard_error", 0.0)
        dropped = np.append(np.cumsum(found.values[::-1] ** 2)[::-1], 0)
        norm = A.norm or math.sqrt(dropped[0] + rest**2) or 1.0
        excess = (rest + 3 * spread) ** 2 + dropped - ((tol or 0) * norm) ** 2
        if tol is not None and rank and excess[-1] <= 0:
            rank, reason = max(int(np.argmax(excess <= 0)), 1), "tol"
        elif rank < count or count == most:
            reason = "k" if rank == k else "rank"
        else:
            count = min(most, _forecast(found.values, excess[-1], most))
            count = most if 3 * count > min(A.shape) else count
            continue
        error = math.sqrt(rest**2 + dropped[rank]) / norm
        if isinstance(rest, Estimate):
            slope = rest / (error * norm**2) * (1 if A.norm else 1 - error**2)
            error = Estimate(error, spread * slope)
        return found.first(rank), error, reason
