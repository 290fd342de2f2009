"""Kernel principal components: from landmarks, with their error, or from all the rows."""

from typing import NamedTuple

import numpy as np

from colsel._base.arrays import Array, epsilon, like, on_host
from colsel._base.memory import memory_limit, require_memory
from colsel._base.types import Floats
from colsel.decompositions.embeddings.residual import (
    SampledResidual,
    leading_pairs,
    sample_residual,
)
from colsel.decompositions.moments import feature_moments
from colsel.linalg.krylov import leading_eigenpairs
from colsel.operators.features import Centres, Expansion
from colsel.operators.shards import RowShards
from colsel.selection.landmarks import Landmarks

_GUARDS = 10
"""Further eigenvectors to check, since what the landmarks miss could lift one past the last."""


class Components(NamedTuple):
    """The leading eigenvalues of the centred kernel matrix that are not zero."""

    values: Floats
    function: Expansion
    """From points to their coordinates along the components."""
    error: float
    """The estimated relative error of the worst eigenvalue."""
    noise: float
    """What rounding in the kernel's entries can add to an eigenvalue."""
    scores: Floats | None = None
    """`function` at the training rows, where it came cheaply."""


def landmark_components(
    shards: RowShards, found: Landmarks, count: int | None, goal: float, rng: np.random.Generator
) -> Components:
    """Up to `count` components of the Nyström features, in O(nk²) time.

    An error that a bound puts below `goal` is not estimated any more closely.
    """
    features = found.features
    count = count or features.rank
    moments = feature_moments(*found.view(shards))
    values, vectors = leading_pairs(moments.scatter, count + _GUARDS)
    wanted = vectors[:, :count]
    function = Expansion(features.centres, features.transform @ wanted, -moments.mean @ wanted)
    captured = moments.scatter.trace() + moments.weight * moments.mean @ moments.mean
    noise = 4 * epsilon(features.centres.points) * captured

    # The residual of a named kernel is positive semidefinite, so its trace bounds every error.
    error = 1.0
    if found.stop_reason == "rank" and found.error is not None:
        error = 0.0
    elif len(values) >= count and features.centres.threadsafe and found.error is not None:
        missed = found.error * captured
        error = missed / (missed + (1 - found.error) * values[count - 1])
    if error > goal and len(values):
        residual = sample_residual(shards, features, rng)
        eigenvectors = (residual.features - moments.mean) @ vectors / np.sqrt(values)
        error = min(error, _estimated_error(residual, values, eigenvectors, count, noise))
    return Components(values[:count], function, float(error), noise)


def _estimated_error(
    residual: SampledResidual, values: Floats, U: Floats, count: int, noise: float
) -> float:
    """The largest share of one of the first `count` true eigenvalues that `values` lack.

    U holds their eigenvectors at the sampled rows. Adding the residual E to the approximation
    raises an eigenvalue λ by at most ‖E‖, and by about uᵀEu / (1 − ‖E‖/λ).
    """
    norm = residual.largest_eigenvalue(np.ones(len(U))) + max(residual.diagonal.max(), 0)
    if len(values) < count:
        return float(norm > noise)
    last = values[count - 1]
    rise = norm / last
    if rise < 0.5:
        U = U / np.sqrt(np.maximum(values, last))
        form = residual.pair_weight * U.T @ residual.off_diagonal @ U
        form += residual.row_weight * (U.T * residual.diagonal) @ U
        rise = float(np.linalg.norm(form, 2)) / (1 - rise)
    return rise / (1 + rise)


def exact_components(X: Array, centres: Centres, count: int | None, accuracy: float) -> Components:
    """Up to `count` components by block Lanczos, for `centres` that are all the rows of `X`.

    The kernel matrix is stored if it fills under a third of the memory. Otherwise each product
    evaluates it again, in O(n) memory for each vector.
    """
    n = len(centres)
    size = 8.0 * n**2
    if count is None:
        require_memory(4 * size, f"finding all {n:,} components", "set n_components")
    if count is None or centres.kernel_of is None or 3 * size < memory_limit():
        return _from_matrix(centres.matrix(X), centres, count or n, accuracy)
    return _from_products(X, centres, count, accuracy)


def _from_matrix(K: Floats, centres: Centres, count: int, accuracy: float) -> Components:
    """The components of the kernel matrix, which is centred in place."""
    means = K.mean(axis=0)
    noise = _noise(centres, K.diagonal(), means)
    K -= means
    K -= (means - means.mean())[:, None]
    values, vectors = leading_pairs(K, count, noise, accuracy)
    function = _extension(centres, values, vectors, means)
    return Components(values, function, accuracy, noise, K @ function.coefficients)


def _from_products(X: Array, centres: Centres, count: int, accuracy: float) -> Components:
    kernel = centres.kernel(X)

    def centred_product(block: Floats) -> Floats:
        block = block - block.mean(axis=0)
        product = on_host(kernel @ like(block, kernel.reference))
        return product - product.mean(axis=0)

    n = len(centres)
    means = on_host(kernel @ like(np.full(n, 1 / n), kernel.reference))
    noise = _noise(centres, on_host(kernel.function.diagonal(kernel.points)), means)
    values, vectors = leading_eigenpairs(centred_product, count, n=n, accuracy=accuracy)
    kept = values > noise
    function = _extension(centres, values[kept], vectors[:, kept], means)
    return Components(values[kept], function, accuracy, noise)


def _noise(centres: Centres, diagonal: Floats, means: Floats) -> float:
    """The rounding level of the eigenvalues. An indefinite kernel may have a zero diagonal."""
    size = max(abs(diagonal).sum(), abs(means).sum())
    return float(4 * epsilon(centres.points) * size)


def _extension(centres: Centres, values: Floats, vectors: Floats, means: Floats) -> Expansion:
    """The coordinates of any point x: (k(x, ·) − means) @ v / √λ, for centred eigenvectors v."""
    coefficients = (vectors - vectors.mean(axis=0)) / np.sqrt(values)
    return Expansion(centres, coefficients, -means @ coefficients)
