"""Leverage scores, exact and by the approximations of Gittens and Mahoney's Nyström Bestiary."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, adjoint, beside, epsilon, on_host, take
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel.linalg.krylov import leading_eigenpairs, random_rows
from colsel.linalg.qr import thin_qr
from colsel.linalg.sketches import srft
from colsel.linalg.svd import numerical_rank
from colsel.operators.kernel import Kernel
from colsel.operators.psd import psd_operator
from colsel.operators.stored import DenseOperator
from colsel.selection.subspace import leverage

METHODS = ("exact", "power", "spectral", "frobenius", "qr", "sketched_qr")
STORED_KERNEL = 2**27
"""A kernel matrix of up to this many entries is stored when it will be multiplied often."""
_SETTLED = 1e-2
_MOST_STEPS = 300
"""The change in the scores that ends the power method, and the most steps that it takes."""
_SPECTRAL_STEPS = 9

Product = Callable[[Array], Array]


def orthonormal_range(block: Array, rank: int | None = None) -> Array:
    """The leading left singular vectors of `block`, less those of rounding errors."""
    basis, triangle = thin_qr(block)
    vectors, values, _ = np.linalg.svd(triangle, full_matrices=False)
    found = numerical_rank(values, epsilon(block))
    return basis @ beside(vectors[:, : min(found, rank or found)], basis)


def _orthonormal(block: Array) -> Array:
    return thin_qr(block)[0]


def _power(multiply: Product, block: Array) -> Array:
    """Subspace iteration, until ten steps move no score by more than 1% of the largest."""
    scores: Any = math.inf
    for step in range(1, _MOST_STEPS):
        block = _orthonormal(multiply(block))
        if step % 10 == 0:
            before = scores
            scores = leverage(block)
            if abs(scores - before).max() <= _SETTLED * scores.max():
                break
    return orthonormal_range(multiply(block))


def _spectral(multiply: Product, block: Array, rank: int) -> Array:
    """A few steps on twice as many columns, then their leading singular vectors."""
    for _ in range(_SPECTRAL_STEPS - 1):
        block = _orthonormal(multiply(block))
    return orthonormal_range(multiply(block), rank)


def _frobenius(multiply: Product, block: Array, rank: int) -> Array:
    """The leading left singular vectors of K projected on one sketch of its range."""
    basis = _orthonormal(multiply(block))
    return basis @ orthonormal_range(adjoint(multiply(basis)), rank)


def _sketched_qr(features: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """X R⁺ for the R of an SRFT of X, whose columns are nearly orthonormal."""
    n, d = features.shape

    # An SRFT of so many rows keeps the lengths in a subspace of d dimensions.
    enough = math.log(10 * d) * (math.sqrt(d) + math.sqrt(math.log(10 * n))) ** 2
    size = min(n, math.ceil(enough))
    _, values, right = np.linalg.svd(srft(features, size, rng), full_matrices=False)
    rank = numerical_rank(values, epsilon(features))
    basis = features @ (adjoint(right[:rank]) / values[:rank])

    # Scale the scores to sum to the rank.
    return basis * (math.sqrt(rank) / (np.linalg.norm(basis) or 1.0))


def features_of(K: Any) -> Array | None:
    """X with K = XXᴴ, if K is a linear kernel."""
    linear = isinstance(K, Kernel) and K.kernel == "linear" and K.scaling is None
    return K.X if linear else None


def check_leverage(method: str, features: Array | None) -> None:
    """Refuse an unknown way to get scores, or one that needs features where there are none."""
    if method not in METHODS:
        raise InputError(f"method={method!r} is not known; choose from {', '.join(METHODS)}")
    if method.endswith("qr") and features is None:
        raise InputError(
            f"{method} leverage scores need the features X of K = XXᵀ: pass Kernel(X, 'linear')"
        )


def find_scores(
    operator: Any, rank: int, method: str, rng: np.random.Generator, features: Array = None
) -> NDArray[np.float64]:
    """`leverage_scores` of a checked operator, which needs only `n`, `reference` and `matmat`."""
    check_leverage(method, features)
    if method == "qr":
        return leverage(orthonormal_range(on_host(features)))
    if method == "sketched_qr":
        return leverage(_sketched_qr(on_host(features), rng))

    # All but "frobenius" multiply often, so a kernel is worth storing.
    n = operator.n
    reference = operator.reference
    if isinstance(operator, Kernel) and method != "frobenius" and n * n <= STORED_KERNEL:
        operator = DenseOperator(operator.to_dense())
    if method == "exact":
        K = operator.matrix if isinstance(operator, DenseOperator) else operator.matmat
        values, vectors = leading_eigenpairs(K, rank, n=n, reference=reference, accuracy=1e-10)
        found = numerical_rank(values, epsilon(reference))
        return leverage(take(vectors, slice(found), axis=1))
    if method == "power":
        return leverage(_power(operator.matmat, random_rows(rank, n, reference, rng).T))
    block = random_rows(min(2 * rank, n), n, reference, rng).T
    if method == "spectral":
        return leverage(_spectral(operator.matmat, block, rank))
    return leverage(_frobenius(operator.matmat, block, rank))


def leverage_scores(
    K: Any, k: int, *, method: str = "exact", rng: Any = None
) -> NDArray[np.float64]:
    """The squared row norms of the k leading eigenvectors of a positive semidefinite matrix.

    They sum to k, or to the rank if that is less. `diagnose` gives them for any matrix or chain.

    Args:
        K: An array, a sparse matrix, a `Kernel` or an `Operator`.
        k: The number of eigenvectors.
        method: "exact", or an approximation. "power" iterates on k Gaussian columns until the
            scores settle, "spectral" takes nine products with 2k columns, and "frobenius" two.
            For `Kernel(X, "linear")`, "qr" gives the scores of all of X, whatever k is, and
            "sketched_qr" approximates those from an SRFT of X.
        rng: A seed or a NumPy generator.

    Examples:
        >>> import colsel
        >>> K = colsel.gallery.hilbert(50)
        >>> round(float(colsel.leverage_scores(K, 3).sum()), 6)
        3.0
    """
    rng = np.random.default_rng(rng)
    operator, _ = psd_operator(K, rng)
    check_size(k, None, operator.n)
    return find_scores(operator, k, method.replace("-", "_"), rng, features_of(K))
