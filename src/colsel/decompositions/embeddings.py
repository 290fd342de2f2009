"""Leading eigenfunctions of a kernel: kernel PCA and spectral clustering.

Each comes from landmarks, or exactly, from the whole matrix with every row as a centre.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from colsel._base.arrays import Array, Indices, epsilon, on_host, squared_norms, take
from colsel._base.errors import InputError
from colsel._base.threads import serial_blas
from colsel.decompositions.moments import feature_moments
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.maxvol import dominant_rows
from colsel.operators.features import Centres, Expansion, over_tiles
from colsel.operators.shards import InMemory, RowShards, Shard
from colsel.selection.landmarks import Landmarks

Floats = NDArray[np.float64]
_DISCONNECTED = 1e-8
"""Cuts that are weaker than this count as equal."""


def _leading(scatter: Floats, count: int, noise: float = 0.0) -> tuple[Floats, Floats]:
    """Up to `count` eigenvalues that are above rounding level, falling, and their eigenvectors."""
    if not scatter.any():
        return np.empty(0), scatter[:, :0]
    values, vectors = leading_eigenpairs(scatter, min(count, len(scatter)))
    kept = values > max(1e-14 * values[0], noise)
    return values[kept], vectors[:, kept]


def _components(
    values: Floats, function: Expansion, scores: Floats, count: int | None
) -> tuple[Floats, Expansion]:
    """Pad to `count` with zeros, and make the largest of each column of `scores` positive."""
    signs = np.array([math.copysign(1, column[abs(column).argmax()]) for column in scores.T])
    missing = 0, (count or len(values)) - len(values)
    coefficients = np.pad(function.coefficients * signs, ((0, 0), missing))
    offset = np.pad(function.offset * signs, missing)
    return np.pad(values, missing), Expansion(function.centres, coefficients, offset)


def principal_components(
    shards: RowShards, found: Landmarks, count: int | None
) -> tuple[Floats, Expansion]:
    """The `count` largest eigenvalues of the centred kernel matrix, and the components' scores.

    Both are zero past the rank. Each score is largest in size, among the centres, with a plus.
    """
    features, moments = found.features, feature_moments(*found.view(shards))
    values, vectors = _leading(moments.scatter, count or features.rank)
    function = Expansion(features.centres, features.transform @ vectors, -moments.mean @ vectors)
    scores = function(Shard(0, features.centres.points)) if len(values) else vectors
    return _components(values, function, scores, count)


def exact_components(X: Array, centres: Centres, count: int | None) -> tuple[Floats, Expansion]:
    """`principal_components`, for `centres` that are all the rows of `X`."""
    K = centres.matrix(X)
    means, noise = K.mean(axis=0), 4 * epsilon(centres.points) * K.trace()
    K -= means
    K -= (means - means.mean())[:, None]
    values, vectors = _leading(K, count or len(K), noise)
    coefficients = (vectors - vectors.mean(axis=0)) / np.sqrt(values)
    function = Expansion(centres, coefficients, -means @ coefficients)
    return _components(values, function, vectors, count)


class Clusters(NamedTuple):
    """Functions whose largest in size gives a point's cluster, a row for each, and the labels."""

    memberships: Expansion
    picks: Indices
    labels: Indices


def _clusters(centres: Centres, coefficients: Floats, values: Floats, scales: Floats) -> Clusters:
    """From functions, their `values` at the rows, and the `scales` that make those orthonormal.

    The rows of largest volume stand for the clusters, and the basis is rotated to point at them
    (Damle, Minden and Ying). All of a point's values have one scale, so a new point needs none.
    """
    eigenvectors = values * scales[:, None]
    picks = dominant_rows(eigenvectors).rows
    left, _, right = np.linalg.svd(eigenvectors[picks].T)
    function = Expansion(centres, coefficients @ (left @ right), np.zeros(len(picks)))
    return Clusters(function, picks, abs(values @ (left @ right)).argmax(axis=1))


def _checked_affinities(centres: Centres, X: Array) -> Floats:
    K = centres.matrix(X)
    if not K.any():
        raise InputError("the affinity is zero for every pair of points")
    if (least := K.min()) < -(epsilon(centres.points) ** 0.5) * K.diagonal().max():
        raise InputError(f"the affinity must not be negative, but for two points it is {least:.3g}")
    return K


def _degree_weights(degrees: Floats, own: Floats) -> tuple[Floats, Floats]:
    """1 / degree, and the share of the degree that is affinity with other points."""
    inverse = np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 0)
    return inverse, np.maximum(1 - own * inverse, _DISCONNECTED / 100) * (degrees > 0)


def spectral_clusters(shards: InMemory, found: Landmarks, count: int) -> Clusters:
    """Up to `count` clusters, from the f that make fᵀ(D − K)f / fᵀ(D − diag K)f least.

    D holds the degrees, and f = D⁻¹Fv for the features F. Without diag K there, an outlier would
    be a cluster of its own.
    """
    X, centres = shards.whole.X, found.features.centres
    _checked_affinities(centres, X)
    own = X.diagonal() if centres.kernel_of is None else centres.kernel_of(X).diagonal()
    view, features = found.view(shards)
    assert isinstance(view, InMemory)
    rows, evaluate = view.whole.X, features.centres.evaluator(view.whole.X)

    def combined(weights: Floats) -> Floats:
        function = Expansion(features.centres, features.transform @ weights, np.zeros(()))
        return on_host(function(Shard(0, rows)))

    def gram(weights: Floats) -> Floats:
        weighted = InMemory(Shard(0, rows, None, (weights / unit).astype(rows.dtype)))
        return feature_moments(weighted, features).about_zero().scatter * unit

    def sums(part: slice) -> Any:
        return evaluate(take(rows, part)).sum(axis=0, dtype=float)

    totals = sum(over_tiles(sums, rows, features.centres)) @ features.transform
    # A point's affinity with itself is part of its degree, which the approximation may miss.
    inverse, shares = _degree_weights(np.maximum(combined(totals), own), own)
    unit = 1 / float(own.max())
    # With G = FᵀD⁻¹F, the numerator is vᵀ(G − G²)v, which this basis makes the identity.
    # A direction of value λ stands out by λ, and is known to eps/λ.
    values, basis = _leading(gram(inverse), features.rank, noise=1e-8)
    basis = basis / np.sqrt(values * ((1 - values).clip(min=0) + _DISCONNECTED))
    values, vectors = _leading(basis.T @ gram(shares * inverse) @ basis, count)
    weights = basis @ (vectors / np.sqrt(values))
    coefficients = found.features.transform @ weights
    return _clusters(centres, coefficients, combined(weights), np.sqrt(shares * inverse))


def exact_clusters(X: Array, centres: Centres, count: int) -> Clusters:
    """`spectral_clusters` among all f, for `centres` that are all the rows of `X`.

    With g = √D f the quotient is gᵀBg / gᵀSg, for B = I − K/√(DD) and the diagonal S of shares.
    """
    K = _checked_affinities(centres, X)
    B, n = K + K.T, len(K)
    inverse, shares = _degree_weights(abs(B).sum(axis=0) / 2, K.diagonal())
    scales, roots = np.sqrt(inverse), np.sqrt(shares)[:, None]
    B *= -scales / 2
    B *= scales[:, None]
    B.flat[:: n + 1] += 1 + _DISCONNECTED

    def solve(block: Floats) -> Floats:
        return cho_solve(factor, block * roots, check_finite=False)

    with serial_blas():
        # It cannot fail: D − K is diagonally dominant.
        factor = cho_factor(B.T, lower=True, overwrite_a=True, check_finite=False)
        _, vectors = leading_eigenpairs(lambda block: roots * solve(block), count, n=n)
        g = solve(vectors)
    g /= np.sqrt(squared_norms(roots * g, 0).clip(min=1e-300))
    f = g * scales[:, None]
    # Kf = gain·Df extends f to new points, unless K has no such direction.
    products = K @ f
    gains = np.sum(f * products, axis=0) / squared_norms(g, 0).clip(min=1e-300)
    kept = gains > 8 * epsilon(centres.points)
    f, products = f[:, kept] / gains[kept], products[:, kept] / gains[kept]
    return _clusters(centres, f, products, scales * roots[:, 0])
