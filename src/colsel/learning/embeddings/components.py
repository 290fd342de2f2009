"""Kernel principal components: from landmarks, with their error, or from all the rows."""

from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, epsilon, like, on_host
from colsel._base.memory import memory_limit, require_memory
from colsel._base.types import Floats
from colsel.learning.embeddings.residual import (
    SampledResidual,
    leading_pairs,
    sample_residual,
)
from colsel.learning.moments import feature_moments
from colsel.linalg.krylov import leading_eigenpairs
from colsel.operators.features import Centres, Expansion
from colsel.operators.kernel import Kernel
from colsel.selection.landmarks import Landmarks
from colsel.shards.rows import RowShards

_GUARDS = 10
"""Further eigenvectors to check, since what the landmarks miss could lift one past the last."""
_MEMORY_SHARE = 0.4
"""The share of the memory that a stored kernel matrix may fill."""
_SINGLE_ACCURACY = 1e-6
"""An accuracy that is looser than this can be had in single precision."""
_SINGLE_RANGE = 300
"""Within this many kernel widths of their mean, rounding moves points by 2e-5 of one."""
_CLEAR = 20
"""The noise is a generous bound: an eigenvalue this far above it has about four digits."""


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

    @property
    def rounding_error(self) -> float:
        """The share of the least eigenvalue that may be noise."""
        return float(self.noise / self.values.min(initial=np.inf))

    def is_near_noise(self, count: int) -> bool:
        """Whether rounding may have spoilt or hidden one of the first `count` eigenvalues."""
        return len(self.values) < count or self.values[-1] < _CLEAR * self.noise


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

    The kernel matrix is stored if there is room, and in single precision if that is accurate
    enough. Otherwise each product evaluates it again, in O(n) memory for each vector.
    """
    n = len(centres)
    if count is None:
        require_memory(32.0 * n**2, f"finding all {n:,} components", "set n_components")
    if count is None or centres.kernel_of is None:
        return _from_matrix(centres.matrix(X), centres, count or n, accuracy)

    room = _MEMORY_SHARE * memory_limit()
    if accuracy > _SINGLE_ACCURACY and 4 * n**2 < room and (single := _in_single(X, centres)):
        found = _from_products(single.to_dense(), centres, count, accuracy)
        if not found.is_near_noise(count):
            # The entries were rounded independently, so their errors mostly cancel.
            return found._replace(noise=found.noise / _CLEAR)
    if 8 * n**2 < room:
        return _from_matrix(centres.matrix(X), centres, count, accuracy)
    return _from_products(centres.kernel(X), centres, count, accuracy)


def _in_single(X: Array, centres: Centres) -> Kernel | None:
    """A Gaussian kernel in single precision, if rounding the points hardly changes it."""
    assert centres.kernel_of is not None
    settings = centres.kernel_of.keywords
    if not isinstance(X, np.ndarray) or settings["kernel"] != "rbf" or "gamma" not in settings:
        return None
    points = centres.points - centres.points.mean(axis=0)
    points *= settings["gamma"] ** 0.5
    if abs(points).max() > _SINGLE_RANGE:
        return None
    return Kernel(points.astype(np.float32, copy=False), gamma=1)


def _from_matrix(K: Floats, centres: Centres, count: int, accuracy: float) -> Components:
    """The components of the kernel matrix, which is centred in place."""
    means = K.mean(axis=0)
    noise = _noise(epsilon(centres.points), K.diagonal(), means)
    K -= means
    K -= (means - means.mean())[:, None]
    values, vectors = leading_pairs(K, count, noise, accuracy)
    function = _extension(centres, values, vectors, means)
    return Components(values, function, accuracy, noise, K @ function.coefficients)


def _from_products(K: Any, centres: Centres, count: int, accuracy: float) -> Components:
    """The components of a `Kernel` or a NumPy matrix, which is only multiplied by."""
    n = len(centres)
    reference = K.reference if isinstance(K, Kernel) else K

    def product(block: Floats) -> Floats:
        return on_host(K @ like(block, reference))

    def centred_product(block: Floats) -> Floats:
        result = product(block - block.mean(axis=0))
        return result - result.mean(axis=0)

    means = product(np.full(n, 1 / n))
    diagonal = K.function.diagonal(K.points) if isinstance(K, Kernel) else K.diagonal()
    noise = _noise(epsilon(reference), on_host(diagonal), means)
    values, vectors = leading_eigenpairs(centred_product, count, n=n, accuracy=accuracy)
    kept = values > noise
    function = _extension(centres, values[kept], vectors[:, kept], means)
    scores = centred_product(function.coefficients) if kept.any() else None
    return Components(values[kept], function, accuracy, noise, scores)


def _noise(eps: float, diagonal: Floats, means: Floats) -> float:
    """The rounding level of the eigenvalues. An indefinite kernel may have a zero diagonal."""
    return float(4 * eps * max(abs(diagonal).sum(), abs(means).sum()))


def _extension(centres: Centres, values: Floats, vectors: Floats, means: Floats) -> Expansion:
    """The coordinates of any point x: (k(x, ·) − means) @ v / √λ, for centred eigenvectors v."""
    coefficients = (vectors - vectors.mean(axis=0)) / np.sqrt(values)
    return Expansion(centres, coefficients, -means @ coefficients)
