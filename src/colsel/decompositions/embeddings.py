"""Leading eigenfunctions of a kernel from its landmarks: kernel PCA and spectral clustering."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from colsel._base.arrays import on_host
from colsel._base.errors import InputError
from colsel.decompositions.moments import feature_moments
from colsel.linalg.maxvol import dominant_rows
from colsel.operators.features import Expansion, FeatureMap
from colsel.operators.shards import InMemory, RowShards, Shard

Floats = NDArray[np.float64]


def _leading(scatter: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` eigenvalues that are above rounding level, falling, and their eigenvectors."""
    size = len(scatter)
    if not size:
        return np.empty(0), scatter
    subset = (size - count, size - 1) if count < size // 4 else None
    values, vectors = eigh(scatter, subset_by_index=subset, driver="evr" if subset else "evd")
    kept = np.flatnonzero(values > 1e-14 * max(values[-1], 0))[::-1][:count]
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

    They span the leading eigenvectors of D^(-1/2) K D^(-1/2), with D the degrees. The rows of
    largest volume stand for the clusters, and the basis is rotated to point at them (Damle, Minden
    and Ying). The degree scales all of a point's values alike, so a new point needs none.
    """
    centres, moments = features.centres, feature_moments(InMemory(data), features)
    degree = features.transform @ (moments.weight * moments.mean)
    degrees = on_host(Expansion(centres, degree, np.zeros(()))(data))
    # A point's affinity with itself is part of its degree, which the approximation may miss.
    own = data.X.diagonal() if centres.kernel_of is None else centres.kernel_of(data.X).diagonal()
    degrees = np.maximum(degrees, own)
    weights = np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 0)
    weighted = InMemory(Shard(0, data.X, None, weights.astype(data.X.dtype)))
    values, vectors = _leading(feature_moments(weighted, features).about_zero().scatter, count)
    if not len(values):
        raise InputError("the affinity is zero for every pair of points")
    coefficients, zeros = features.transform @ (vectors / np.sqrt(values)), np.zeros(len(values))
    eigenvectors = Expansion(centres, coefficients, zeros)(data) * np.sqrt(weights)[:, None]
    picks = dominant_rows(eigenvectors).rows
    left, _, right = np.linalg.svd(eigenvectors[picks].T)
    return Expansion(centres, coefficients @ (left @ right), zeros), picks
