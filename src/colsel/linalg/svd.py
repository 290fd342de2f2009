"""The leading singular triplets of a matrix, by whichever of three routes costs least.

LAPACK takes small matrices. A matrix with one short side goes through its Gram matrix, unless
that would lose the wanted values to rounding. The rest go through block Lanczos.
"""

import math
from typing import Any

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
from colsel._base.stopping import errors_from_gains
from colsel.linalg.bidiagonal import Bidiagonalization, from_images, resolves, slack_for
from colsel.linalg.bidiagonal import Triplets as Triplets
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.products import Products, dense_products
from colsel.linalg.qr import thin_svd
from colsel.linalg.sketches import mean_of_probes

DEFAULT_ACCURACY = 1e-2

_TINY = 2**17
"""LAPACK gives every digit of a matrix with m²n up to this in well under a millisecond."""
_SPARSE_GRAM_COST = 200
"""Dense multiply-adds in the time that a product of sparse matrices takes for one pair."""
_SINGLE_ACCURACY = 1e-3
"""The tightest accuracy for which the search runs in single precision."""
_SINGLE_FLOOR = 1e-4
"""Single precision has three digits of a value that is this share of the norm."""
_SINGLE_ERROR = 1e-9
"""A squared relative error under this would be spoilt by single precision's own, of 1e-13."""
_PROBES = 32
"""Products for an estimate of the error. It is then good to 1/√(2·32), or 12%, at worst."""
_AFFORDABLE = 2e9
"""Multiply-adds, a tenth of a second's, up to which a sparse residual is formed, not probed."""
_ENTRY_COST = 30
"""Multiply-adds in the time that one entry of that residual is written out and squared."""
_FIRST_COUNT = 24
"""How many values are sought first for a `tol`: enough to show how fast they fall."""
_SMALL_TOL = 1e-5
_SMALL_SIDE = 256
"""The Gram matrix cannot reach a smaller `tol`, and up to this size LAPACK beats Lanczos."""


def _lapack(A: Products, k: int) -> Triplets:
    m, n = A.shape
    size = (3 * m * n + 5 * m * m) * arrays.host_dtype(A.reference).itemsize
    require_memory(size, f"the full SVD of a {m}×{n} matrix", "ask for fewer values", A.reference)
    if A.is_dense and not A.shift:
        tall = A.stored.T
    else:
        tall = adjoint(A.left(beside(np.eye(m), A.reference)))
    V, values, Uh = thin_svd(tall)
    # Copies let the whole factors go.
    xp = namespace(tall)
    left = xp.asarray(Uh[:k, :], copy=True)
    right = xp.asarray(V.T[:k, :], copy=True)
    return Triplets(left, on_host(values)[:k], right)


def _through_gram(A: Products, k: int, accuracy: float, rng: Any) -> Triplets | None:
    """From the eigenpairs of AAᴴ; None if squaring has lost the k-th value."""
    if "eigenpairs" in vars(A):
        squares = A.eigenpairs[0][:k]
        vectors = A.eigenpairs[1][:, :k]
        vectors = namespace(vectors).asarray(vectors, copy=True)
    else:
        # Products with the Gram matrix are cheap, so the vectors too get the accuracy.
        slack = slack_for(accuracy)
        squares, vectors = leading_eigenpairs(A.gram, k, accuracy=accuracy**2, slack=slack, rng=rng)
    if not resolves(squares, k - 1, epsilon(A.reference)):
        return None
    return from_images(vectors.T, squares, A.left(vectors.T))


def _through_single(A: Products, k: int, accuracy: float, rng: Any) -> Triplets | None:
    """Search in single precision, at twice the speed, and finish with one product in double.

    It gives up if the wanted values or the error lie too near single precision's floor.
    """
    assert A.norm
    single = arrays.single(A.stored, 1 / A.norm)
    rough = dense_products(single, 1.0, 1.0)
    if A.shift:
        column, row = A.shift
        rough = rough.shifted(beside(column, single), beside(row / A.norm, single), 1.0)
    left, values, _ = Bidiagonalization(rough, k, np.random.default_rng(rng)).triplets(accuracy)
    if values[-1] < _SINGLE_FLOOR:
        return None

    # Make the vectors orthonormal in double precision, and project A on them.
    left = left.astype(A.reference.dtype)
    left = np.linalg.inv(np.linalg.cholesky(left @ adjoint(left))) @ left
    found = from_images(left, (values * A.norm) ** 2, A.left(left), settled=False)
    if 1 - found.values @ found.values / A.norm**2 <= _SINGLE_ERROR:
        return None
    return found


def gram_is_cheaper(A: Products, k: int) -> bool:
    """Whether forming AAᴴ costs less than the products that k triplets would take.

    Lanczos takes about 3k + 50 vectors, and two products for each.
    """
    m = A.shape[0]
    if A.stored is None:
        return False
    if "gram" in vars(A):
        return True
    products = 6 * k + 100
    if A.is_dense:
        # By symmetry AAᴴ takes m/2 products, and they run about twice as fast as narrow ones.
        return m <= 400 + 10 * k
    # A column of c entries makes c² pairs. The dense eigenproblem must stay small too.
    counts = np.diff(A.stored.tocsc().indptr).astype(float)
    return m <= 200 + products and _SPARSE_GRAM_COST * (counts @ counts) < A.work * products


def leading_triplets(A: Products, k: int, accuracy: float, rng: Any = 0) -> Triplets:
    """The k leading singular triplets of the scaled A, with values of relative `accuracy`."""
    m, n = A.shape
    if m > n:
        left, values, right = leading_triplets(A.transposed, k, accuracy, rng)
        return Triplets(right, values, left)
    size = (2 * k * n + 3 * k * m) * arrays.host_dtype(A.reference).itemsize
    advice = "ask for fewer, or a looser tol"
    require_memory(size, f"{k} singular vectors of length {n}", advice, A.reference)

    # The Gram matrix saves nothing where most of the values of a nearly square matrix are wanted.
    tiny = m * m * n <= _TINY
    nearly_all = k > 0.8 * m and n < 1.5 * m
    if (tiny or nearly_all) and "eigenpairs" not in vars(A):
        return _lapack(A, k)

    squared = gram_is_cheaper(A, k)
    if squared:
        found = _through_gram(A, k, accuracy, rng)
        if found:
            return found
    if tiny or m <= 2 * k + 32:  # the least Krylov space would be the whole space
        return _lapack(A, k)

    # Values that were too small for the Gram matrix are too small for single precision.
    double = isinstance(A.stored, np.ndarray) and epsilon(A.stored) < 1e-10
    if double and A.norm and not squared and accuracy >= _SINGLE_ACCURACY:
        found = _through_single(A, k, accuracy, rng)
        if found:
            return found
    return Bidiagonalization(A, k, np.random.default_rng(rng)).triplets(accuracy)


def numerical_rank(values: NDArray[Any], eps: float) -> int:
    """How many of the falling singular `values` stand above rounding errors."""
    margin = 100 if eps < 1e-10 else 12  # single precision has no digits to spare
    return int(np.count_nonzero(values > margin * eps * values[0]))


def direct_residual(A: Any, left: Array, right: Array) -> float:
    """‖A − left·right‖_F, tile by tile."""
    if isinstance(A, np.ndarray) and A.strides[0] < A.strides[1]:
        return direct_residual(A.T, right.T, left.T)
    if arrays.is_sparse(A):
        A = A.tocsr()

    def squares(tile: slice) -> Array:
        part = left[tile, :] @ right
        part -= A[tile].toarray() if arrays.is_sparse(A) else A[tile, :]
        return arrays.squared_norms(part, 1)

    parts = arrays.map_tiles(squares, A.shape[0], A.shape[1] // 4, left)
    return math.sqrt(to_host(namespace(left).concat(parts)).sum(dtype=float))


def residual_norm(A: Products, found: Triplets, rng: Any = 0) -> float:
    """‖A − UΣVᴴ‖_F: by subtraction of squares, directly when that cancels, or from probes."""
    m, n = A.shape
    left, values, right = found
    if A.norm is not None:
        # Subtraction must leave six digits, or four in single precision.
        eps = epsilon(A.reference)
        margin = 1e6 if eps < 1e-10 else 3e4
        rest = A.norm**2 - values @ values
        if rest > margin * eps * A.norm**2 or not A.norm:
            return math.sqrt(rest)
    if m > n:
        return residual_norm(A.transposed, Triplets(right, values, left), rng)

    weighted = left.T * like(values, left)
    affordable = m * n * (values.size + _ENTRY_COST) < _AFFORDABLE
    if A.is_dense or (A.stored is not None and affordable):
        if A.shift:
            weighted = namespace(left).concat([weighted, A.shift[0]], axis=1)
            right = namespace(left).concat([right, A.shift[1]])
        return direct_residual(A.stored, weighted, right)

    def squared_images(probes: NDArray[Any]) -> NDArray[np.float64]:
        probes = beside(probes, left)
        images = conj(A.left(probes)) - (probes @ weighted) @ right
        return on_host(arrays.squared_norms(images, 1))

    if m <= 2 * _PROBES:
        return math.sqrt(squared_images(np.eye(m)).sum())
    # The probes must be independent of the Krylov space, which came from the same seed.
    fresh = np.random.default_rng(np.random.default_rng(rng).integers(2**63))
    mean, spread = mean_of_probes(squared_images(fresh.choice([-1.0, 1.0], (_PROBES, m))))
    if not mean:
        return 0.0
    return Estimate(math.sqrt(mean), spread / (2 * math.sqrt(mean)))


def _forecast(values: NDArray[np.float64], excess: float, most: int) -> int:
    """How many values to seek for squares that add `excess`, if they go on falling as a power."""
    count = values.size
    if_flat = excess / values[-1] ** 2
    power = 2 * math.log2(values[(count - 1) // 2] / values[-1])
    ranks = np.arange(count + 1, min(4 * count, most) + 1)
    if_falling = int(np.searchsorted(np.cumsum((ranks / count) ** -power), if_flat))
    # Another round costs more than a few values too many, so each guess is padded.
    return count + int(max(count / 2, 1.5 * if_flat, 1.3 * if_falling) + 1)


def truncate(
    A: Products, k: int | None, tol: float | None, accuracy: float, rng: Any = 0
) -> tuple[Triplets, float, str]:
    """The fewest triplets that reach `k` or the relative error `tol`; the error; why it stopped."""
    most = k or min(A.shape)
    count = min(most, _FIRST_COUNT)
    if tol is None or (tol < _SMALL_TOL and max(A.shape) <= _SMALL_SIDE):
        count = most
    while True:
        found = leading_triplets(A, count, accuracy, rng)
        rank = numerical_rank(found.values, epsilon(A.reference))
        found = found.first(rank)
        rest = residual_norm(A, found, rng)
        spread = getattr(rest, "standard_error", 0.0)

        # By how much the squared error at rank 0, 1, … may exceed what `tol` allows.
        dropped = errors_from_gains(0.0, found.values**2)
        norm = A.norm or math.sqrt(dropped[0] + rest**2) or 1.0
        excess = (rest + 3 * spread) ** 2 + dropped - ((tol or 0) * norm) ** 2
        if tol is not None and rank and excess[-1] <= 0:
            rank = max(int(np.argmax(excess <= 0)), 1)
            reason = "tol"
            break
        if rank < count or count == most:
            reason = "k" if rank == k else "rank"
            break
        count = min(most, _forecast(found.values, excess[-1], most))
        if 3 * count > min(A.shape):  # all of them cost little more
            count = most

    error = math.sqrt(rest**2 + dropped[rank]) / norm
    if isinstance(rest, Estimate):
        # The derivative of the error by `rest`, which is part of an estimated norm too.
        slope = rest / (error * norm**2)
        if not A.norm:
            slope *= 1 - error**2
        error = Estimate(error, spread * slope)
    return found.first(rank), error, reason
