"""From an embedding to clusters, and from new points to those clusters.

Pickled estimators name the rules at the end of this module.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import qr
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import k_means
from sklearn.cluster._spectral import cluster_qr, discretize

from colsel._base.arrays import Array, Indices, squared_norms, take
from colsel._base.pickles import Portable
from colsel._base.threads import serial_openmp
from colsel._base.types import Floats
from colsel.operators.features import Centres, Expansion, over_tiles
from colsel.shards.rows import Shard

_TIGHT = 0.25
"""k-means is not restarted if all its inertia is under this share of what a merger would add."""


def assign_labels(
    embedding: Floats, n_clusters: int, strategy: str, n_init: int, rng: np.random.Generator
) -> Indices:
    """The rows' clusters, by one of scikit-learn's three strategies. None of them is empty."""
    seed = int(rng.integers(2**31))
    if strategy == "kmeans":
        return _filled(embedding, _k_means(embedding, n_clusters, n_init, seed), n_clusters)
    if strategy == "cluster_qr":
        labels = cluster_qr(embedding)
    else:
        # It scales each row to unit length, which the zeros of an isolated point do not allow.
        lifted = np.where(embedding.any(axis=1, keepdims=True), embedding, embedding.mean(axis=0))
        labels = discretize(lifted, random_state=seed)
    return _filled(embedding, labels, embedding.shape[1])


def _k_means(embedding: Floats, n_clusters: int, n_init: int, seed: int) -> Indices:
    """The best of `n_init` runs. The first starts from rows that pivoted QR picks."""
    # Its stopping rule is relative to the spread, but its sums must not overflow.
    embedding = embedding / abs(embedding).max()
    with serial_openmp():
        if embedding.shape[1] < n_clusters:
            return k_means(embedding, n_clusters, n_init=n_init, random_state=seed)[1]
        pivots = qr(embedding.T, mode="r", pivoting=True)[1][:n_clusters]
        centroids, labels, inertia = k_means(embedding, n_clusters, init=embedding[pivots])
        if n_init == 1 or inertia <= _TIGHT * _cheapest_merger(centroids, labels):
            return labels
        _, others, least = k_means(embedding, n_clusters, n_init=n_init - 1, random_state=seed)
    return others if least < inertia else labels


def _cheapest_merger(centroids: Floats, labels: Indices) -> float:
    """The least inertia that joining two clusters would add, by Ward's formula."""
    sizes = np.bincount(labels, minlength=len(centroids)).clip(min=1)
    first, second = np.triu_indices(len(centroids), 1)
    costs = pdist(centroids, "sqeuclidean") / (1 / sizes[first] + 1 / sizes[second])
    return float(costs.min(initial=np.inf))


def _filled(embedding: Floats, labels: Indices, count: int) -> Indices:
    """Give each empty cluster the row that fits its own the worst."""
    labels = labels.astype(np.intp)
    for empty in np.flatnonzero(np.bincount(labels, minlength=count) == 0):
        misfits = squared_norms(embedding - centroids_of(embedding, labels)[labels], 1)
        misfits[np.bincount(labels)[labels] == 1] = -1
        labels[misfits.argmax()] = empty
    return labels


def centroids_of(embedding: Floats, labels: Indices) -> Floats:
    """The mean row of each cluster."""
    sums = np.column_stack([np.bincount(labels, column) for column in embedding.T])
    return sums / np.bincount(labels).clip(min=1)[:, None]


def central_rows(embedding: Floats, labels: Indices) -> Indices:
    """The row of each cluster that is nearest to its centroid."""
    centroids = centroids_of(embedding, labels)
    misfits = squared_norms(embedding - centroids[labels], 1)
    clusters = range(len(centroids))
    return np.array([np.where(labels == c, misfits, np.inf).argmin() for c in clusters])


@dataclass(frozen=True, eq=False)
class NearestCentre(Portable):
    """A point joins the centre that is nearest in the kernel's feature space. Ties are voted on.

    The squared distance is k(x, x) − 2k(x, y) + k(y, y), whose last term is in `own`.
    """

    centres: Centres
    own: Floats
    labels: Indices

    def __call__(self, X: Array) -> Indices:
        evaluate = self.centres.evaluator(X)
        members = np.eye(self.labels.max() + 1)[self.labels]
        # A constant must not be subtracted, since it would swallow the faintest affinities.
        offsets = (self.own - self.own.min()) / 2

        def vote(rows: slice) -> Indices:
            closeness = evaluate(take(X, rows)) - offsets
            nearest = closeness == closeness.max(axis=1, keepdims=True)
            return (nearest @ members).argmax(axis=1)

        return np.concatenate(over_tiles(vote, X, self.centres))


@dataclass(frozen=True, eq=False)
class NearestNeighbour(Portable):
    """A point joins the nearest training row, as a fitted `NearestNeighbors` finds it."""

    search: Any
    labels: Indices

    def __call__(self, X: Array) -> Indices:
        return self.labels[self.search.kneighbors(X, 1, return_distance=False)[:, 0]]


@dataclass(frozen=True, eq=False)
class NearestCentroid(Portable):
    """A point joins the nearest centroid of the embedding, which `function` extends to it.

    Landmarks cannot place an outlier, whose degree is at most `least_degree`. That goes by `rule`.
    """

    function: Expansion
    centroids: Floats
    least_degree: float
    rule: NearestCentre

    @classmethod
    def of(cls, function: Expansion, centroids: Floats, least_degree: float, own: Floats) -> Self:
        """The rule by which an outlier joins its nearest landmark, of self-affinity `own`."""
        landmarks = function.centres
        values = function(Shard(0, landmarks.points))
        degrees = np.maximum(values[:, -1:], np.finfo(float).tiny)
        labels = cdist(values[:, :-1] / degrees, centroids).argmin(axis=1)
        return cls(function, centroids, least_degree, NearestCentre(landmarks, own, labels))

    def __call__(self, X: Array) -> Indices:
        values = self.function(Shard(0, X))
        degrees = np.maximum(values[:, -1:], self.least_degree)
        labels = cdist(values[:, :-1] / degrees, self.centroids).argmin(axis=1)
        outliers = np.flatnonzero(values[:, -1] <= self.least_degree)
        if len(outliers):
            labels[outliers] = self.rule(X[outliers])
        return labels


@dataclass(frozen=True, eq=False)
class LargestMembership(Portable):
    """The rule of a model pickled by the first release: the function that is largest in size."""

    function: Expansion

    def __call__(self, X: Array) -> Indices:
        return abs(self.function(Shard(0, X))).argmax(axis=1)
