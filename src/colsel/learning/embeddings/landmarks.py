"""The spectral embedding of a kernel from landmarks, and how far it can be trusted."""

from typing import NamedTuple

import numpy as np

from colsel._base.arrays import take
from colsel._base.types import Floats
from colsel.learning.embeddings.residual import (
    SampledResidual,
    leading_pairs,
    sample_residual,
)
from colsel.learning.moments import feature_moments
from colsel.operators.features import Expansion, over_tiles
from colsel.selection.landmarks import Landmarks
from colsel.shards.rows import InMemory, Shard

_DISCONNECTED = 1e-8
"""Cuts that are weaker than this count as equal."""
_LEAST_GAP = 1e-5
"""Where the graph is in more pieces than were asked for, errors are relative to this."""
_MOST_ISOLATED = 0.05
"""If more of the rows are isolated than this, they are not outliers: the landmarks are too few."""


class LandmarkEmbedding(NamedTuple):
    """The functions of `graph_embedding`, at the rows and at any point."""

    coordinates: Floats
    degrees: Floats
    function: Expansion
    """A point's coordinates times its degree, and then its degree."""
    error: float
    """The estimated error of the eigenvalues, relative to the gap that sets the clusters apart."""


def landmark_embedding(
    shards: InMemory, found: Landmarks, count: int, rng: np.random.Generator
) -> LandmarkEmbedding:
    """Up to `count` functions f = D⁻¹Fv that make fᵀ(D − K)f / fᵀ(D − diag K)f least.

    F holds the features and D the degrees, in which a point's affinity with itself counts.
    """
    X = shards.whole.X
    centres = found.features.centres
    own = X.diagonal() if centres.kernel_of is None else centres.kernel_of(X).diagonal()
    unit = 1 / float(own.max())
    view, features = found.view(shards)
    assert isinstance(view, InMemory)
    rows = view.whole.X
    evaluate = features.centres.evaluator(rows)

    def column_sums(part: slice) -> Floats:
        return evaluate(take(rows, part)).sum(axis=0)

    def combined(weights: Floats) -> Floats:
        """F @ weights."""
        function = Expansion(features.centres, features.transform @ weights, np.zeros(()))
        return function(Shard(0, rows))

    def gram(weights: Floats) -> Floats:
        """Fᵀ diag(weights) F."""
        weighted = InMemory(Shard(0, rows, None, weights / unit))
        return feature_moments(weighted, features).about_zero().scatter * unit

    # The degrees are F Fᵀ1, and at least the diagonal, which the approximation may miss.
    totals = sum(over_tiles(column_sums, rows, features.centres)) @ features.transform
    degrees = combined(totals)
    floored = np.maximum(degrees, own)
    inverse = np.divide(1, floored, out=np.zeros_like(floored), where=floored > 0)
    shares = np.maximum(1 - own * inverse, _DISCONNECTED / 100)

    # With G = FᵀD⁻¹F, the numerator is vᵀ(G − G²)v, which this basis makes the identity.
    # A direction of value θ stands out by θ, and is known to eps/θ.
    gains, basis = leading_pairs(gram(inverse), features.rank, noise=1e-8)
    basis = basis / np.sqrt(gains * ((1 - gains).clip(min=0) + _DISCONNECTED))
    values, vectors = leading_pairs(basis.T @ gram(shares * inverse) @ basis, count + 1)
    weights = basis @ (vectors / np.sqrt(values))
    coordinates = combined(weights) * inverse[:, None]

    error = 1.0
    if len(values) >= count and np.mean(shares < 0.5) <= _MOST_ISOLATED:
        residual = sample_residual(shards, found.features, rng)
        error = _estimated_error(residual, coordinates, inverse, gains, count)
    coefficients = found.features.transform @ np.column_stack([weights[:, :count], totals])
    function = Expansion(centres, coefficients, np.zeros(coefficients.shape[1]))
    return LandmarkEmbedding(coordinates[:, :count], degrees, function, error)


def _estimated_error(
    residual: SampledResidual, coordinates: Floats, inverse: Floats, gains: Floats, count: int
) -> float:
    """How far the missed affinities move the eigenvalues, up to one for no trust at all.

    The leading eigenvalue, of the constant, says nothing of clusters. What counts is how far the
    last one wanted stands above zero, and how far the next lies below one.
    """
    last = gains[count - 1]
    following = gains[count] if len(gains) > count else 0.0
    if residual.largest_eigenvalue(np.sqrt(inverse[residual.rows])) > last / 2:
        return 1.0  # a direction that the landmarks miss could be among the leading ones

    # To first order, the missed affinities E add Σ E[i, j] (f[i] − f[j])² / 2 to an eigenvalue.
    E = residual.off_diagonal
    f = coordinates[residual.rows]
    form = residual.pair_weight * f.T @ (E.sum(axis=1)[:, None] * f - E @ f)
    gap = min(last, max(1 - following, _LEAST_GAP))
    return min(float(np.linalg.norm(form, 2) / gap), 1.0)
