"""Leading eigenfunctions of a kernel from its landmarks: kernel PCA and spectral clustering."""

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import on_host
from colsel._base.errors import InputError
from colsel.decompositions.moments import feature_moments
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.maxvol import dominant_rows
from colsel.operators.features import Expansion, FeatureMap
from colsel.operators.shards import InMemory, RowShards, Shard

Floats = NDArray[np.float64]
_DISCONNECTED = 1e-8
"""Cuts that are weaker than this count as equal."""


def _leading(scatter: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` eigenvalues that are above rounding level, falling, and their eigenvectors."""
    if not scatter.any():
        return np.empty(0), scatter[:, :0]
    values, vectors = leading_eigenpairs(scatter, min(count, len(scatter)))
    kept = values > 1e-14 * max(values[0], 0)
    return values[kept], vectors[:, kept]


def principal_components(
    shards: RowShards, features: FeatureMap, count: int | None
) -> tuple[Floats, Expansion]:
    """The `count` largest eigenvalues of the centred kernel matrix, and the components' scores.

    Both are zero past the rank. Each score is largest in size, among the landmarks, with a plus.
    """
    moments = feature_moments(shards, features)
    values, vectors = _leading(moments.scatter, count or features.rank)
    coefficients, offset = features.transform @ vectors, -moments.mean @ vectors
    centres, missing = features.centres, (0, (count or len(values)) - len(values))
    if len(values):
        scores = Expansion(centres, coefficients, offset)(Shard(0, centres.points))
        signs = np.copysign(1, scores[abs(scores).argmax(axis=0), np.arange(len(values))])
        coefficients, offset = coefficients * signs, offset * signs
    coefficients = np.pad(coefficients, ((0, 0), missing))
    return np.pad(values, missing), Expansion(centres, coefficients, np.pad(offset, missing))


def cluster_memberships(
    data: Shard, features: FeatureMap, count: int
) -> tuple[Expansion, NDArray[np.intp]]:
    """Functions whose largest says which of `count` clusters a point is in, and a row for each.

    With D the degrees, they span the f that make fᵀ(D − K)f / fᵀ(D − diag K)f least, among the
    f = D⁻¹Fv for the features F. Without diag K there, an outlier would be a cluster of its own.
    The rows of largest volume stand for the clusters, and the basis is rotated to point at them
    (Damle, Minden and Ying). D⁻¹ scales all of a point's values alike, so a new point needs none.
    """
    X, centres, moments = data.X, features.centres, feature_moments(InMemory(data), features)
    degree = features.transform @ (moments.weight * moments.mean)
    own = X.diagonal() if centres.kernel_of is None else centres.kernel_of(X).diagonal()
    # A point's affinity with itself is part of its degree, which the approximation may miss.
    degrees = np.maximum(on_host(Expansion(centres, degree, np.zeros(()))(data)), own)
    inverse = np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 0)
    masses = np.maximum(1 - own * inverse, _DISCONNECTED / 100) * inverse

    def gram(weights: Floats) -> Floats:
        shards = InMemory(Shard(0, X, None, weights.astype(X.dtype)))
        return feature_moments(shards, features).about_zero().scatter

    if not (features.rank and inverse.any()):
        raise InputError("the affinity is zero for every pair of points")
    # With G = FᵀD⁻¹F, the numerator is vᵀ(G − G²)v, which this basis makes the identity.
    values, basis = _leading(gram(inverse), features.rank)
    basis = basis / np.sqrt(values * ((1 - values).clip(min=0) + _DISCONNECTED))
    values, vectors = _leading(basis.T @ gram(masses) @ basis, count)
    coefficients = features.transform @ (basis @ (vectors / np.sqrt(values)))
    zeros = np.zeros(len(values))
    eigenvectors = Expansion(centres, coefficients, zeros)(data) * np.sqrt(masses)[:, None]
    picks = dominant_rows(eigenvectors).rows
    left, _, right = np.linalg.svd(eigenvectors[picks].T)
    return Expansion(centres, coefficients @ (left @ right), zeros), picks
