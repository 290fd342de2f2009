"""Spectral clustering, from as few landmarks as give its eigenvectors."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, diags_array
from sklearn.base import ClusterMixin
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, Indices, is_sparse
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.estimators._embedding import EmbeddingEstimator, upgraded
from colsel.estimators._inputs import COUNT, NOT_NEGATIVE, checked_points, clamped, generator
from colsel.estimators._labels import (
    LargestMembership,
    NearestCentre,
    NearestCentroid,
    NearestNeighbour,
    assign_labels,
    central_rows,
    centroids_of,
)
from colsel.estimators._landmarks import KERNELS, require_square

# Pickles of the first release look for it here.
from colsel.estimators.kernel_pca import KernelPCA as KernelPCA
from colsel.learning.embeddings.graphs import graph_embedding
from colsel.learning.embeddings.landmarks import LandmarkEmbedding, landmark_embedding
from colsel.operators.features import Centres, on_own_threads
from colsel.operators.kernel_names import is_scale
from colsel.operators.stored import check_hermitian
from colsel.shards.rows import InMemory, Shard

_NEIGHBOURS = ("nearest_neighbors", "precomputed_nearest_neighbors")
_GOAL = 0.03
"""The estimated error that is accepted. It turns the eigenvectors by a like angle."""
_ROUNDING = 1e-4
"""A negative affinity under this share of the largest is rounding, even in single precision."""
_FAINT = 0.05
"""A kernel is all but the identity if most degrees are under this share of its diagonal."""
_NO_CUT = 1e-10
"""An eigenvalue of the normalized Laplacian below this shows a separate piece of the graph."""
_OUTLIER = 0.1
"""An outlier's degree is under this share of the median, and under twice a self-affinity."""


class SpectralClustering(ClusterMixin, EmbeddingEstimator):
    """scikit-learn's spectral clustering, in linear time wherever landmarks can give it.

    Landmarks are added until the leading eigenvectors of the normalized affinities are settled.
    Where that would cost more than the whole matrix, that is used. It labels new points too.
    `n_clusters`, `n_components`, `affinity`, `gamma`, `degree`, `coef0`, `kernel_params`,
    `n_neighbors`, `assign_labels`, `n_init` and `n_jobs` are as in scikit-learn, and `gamma` may
    also be "scale". `eigen_solver`, `eigen_tol` and `verbose` have no effect.

    Args:
        n_landmarks: Use just this many landmarks, whatever `error_` that leaves.
        method: How they are selected, as for `Nystroem`.
        tol: Use as many as leave this relative trace error, as for `Nystroem`.
        landmarks: Your own, as for `Nystroem`.

    Attributes:
        labels_: The cluster of each training row.
        cluster_center_indices_: The most central row of each cluster, in the embedding.
        error_: The estimated error of the eigenvalues, relative to the gap that sets the clusters
            apart: zero if all the rows were used, and one if the landmarks cannot be trusted.
        components_: The points that `predict` compares with: landmarks, or all the rows.
        component_indices_: Their positions in the training data.

    Examples:
        >>> from sklearn.datasets import make_moons
        >>> X, moon = make_moons(2000, noise=0.05, random_state=0)
        >>> labels = SpectralClustering(2, gamma=30, random_state=0).fit_predict(X)
        >>> len(set(zip(moon, labels)))
        2
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **EmbeddingEstimator._parameter_constraints,
        "n_clusters": [COUNT],
        "eigen_solver": [StrOptions({"arpack", "lobpcg", "amg"}), None],
        "n_init": [COUNT],
        "affinity": [*KERNELS, StrOptions(set(_NEIGHBOURS))],
        "n_neighbors": [COUNT],
        "eigen_tol": [NOT_NEGATIVE, StrOptions({"auto"})],
        "assign_labels": [StrOptions({"kmeans", "discretize", "cluster_qr"})],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "n_landmarks": [COUNT, None],
    }
    del _parameter_constraints["kernel"]

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 10,
        gamma: float | str | None = 1.0,
        affinity: Any = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        n_landmarks: int | None = None,
        method: str = "nuclear",
        tol: float | None = None,
        landmarks: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.n_landmarks = n_landmarks
        self.method = method
        self.tol = tol
        self.landmarks = landmarks

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In the first release, n_components counted the landmarks. A gamma of None is still 1/d.
        if "n_landmarks" not in state:
            state = upgraded(state, SpectralClustering().get_params())
            state["n_landmarks"] = state["n_components"]
            state["n_components"] = None
            state["assign_labels"] = "cluster_qr"
            if "_memberships" in state:
                state["_rule"] = LargestMembership(state.pop("_memberships"))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise |= self.affinity == "precomputed_nearest_neighbors"
        return tags

    @property
    def kernel(self) -> Any:
        """Another name for `affinity`."""
        return self.affinity

    @property
    def affinity_matrix_(self) -> Any:
        """The training rows' affinities, if all rows were used. A kernel is evaluated again."""
        check_is_fitted(self)
        if isinstance(self._rule, NearestNeighbour):
            return _neighbour_graph(self._rule.search, self.components_)
        if isinstance(self._rule, NearestCentre):
            return _affinities(self._rule.centres)
        raise AttributeError("a fit on landmarks has no affinity_matrix_: see colsel.Kernel")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is not used."""
        self._validate_params()
        self._check_kernel_params()
        # In single precision, a narrow kernel would underflow much sooner.
        X = checked_points(self, X, reset=True).astype(float, copy=False)
        shards = InMemory(Shard(0, X))
        n = X.shape[0]
        if n < max(self.n_clusters, 2):
            raise InputError(f"n_samples={n} should be >= 2, and >= n_clusters={self.n_clusters}")
        if self.affinity in ("precomputed", "precomputed_nearest_neighbors"):
            require_square(shards.shape)
        count = clamped(self.n_components or self.n_clusters, n, "n_components", "n_samples")

        # Degrees are divided out, so an affinity near the identity may still show the clusters.
        self.gamma_ = self._gamma_for(X.shape[1])
        if is_scale(self.gamma_):
            self._settle_kernel(shards)

        self._rule: Callable[[Array], Indices]
        if self.affinity in _NEIGHBOURS:
            self._fit_neighbours(X, count)
        elif embedding := self._embed_by_landmarks(shards, count):
            self._fit_landmarks(X, embedding)
        else:
            self._fit_all_rows(shards, count)
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of each row of `X`. A precomputed row is against all the training rows."""
        check_is_fitted(self)
        return self._rule(checked_points(self, X, reset=False))

    def _kernel_parameters(self) -> dict[str, Any]:
        """Those of the kernel, in which a `length_scale` takes the default gamma's place."""
        parameters = super()._kernel_parameters()
        if "length_scale" in parameters and self.gamma == 1:
            parameters.pop("gamma", None)
        return parameters

    def _assign(self, embedding: Floats) -> Indices:
        rng = generator(self.random_state)
        return assign_labels(embedding, self.n_clusters, self.assign_labels, self.n_init, rng)

    def _fit_graph(self, centres: Centres, embedding: Floats) -> None:
        self._record(centres, 0.0, "k")
        self.labels_ = self._assign(embedding)
        self.cluster_center_indices_ = central_rows(embedding, self.labels_)

    def _fit_neighbours(self, X: Array, count: int) -> None:
        metric = "minkowski" if self.affinity == "nearest_neighbors" else "precomputed"
        search = NearestNeighbors(n_neighbors=self.n_neighbors, metric=metric, n_jobs=self.n_jobs)
        weights = _edge_weights(_neighbour_graph(search.fit(X), X))
        centres = Centres(None, X, np.arange(X.shape[0]))
        self._fit_graph(centres, graph_embedding(weights, count).coordinates)
        self._rule = NearestNeighbour(search, self.labels_)

    def _fit_all_rows(self, shards: InMemory, count: int) -> None:
        n = shards.shape[0]
        is_kernel = self.affinity != "precomputed"
        if is_kernel:
            way_out = 'use affinity="nearest_neighbors", or set n_landmarks'
            require_memory(9.0 * n**2, "landmarks do not suffice, and the whole matrix", way_out)
        centres = self._all_rows(shards)
        K = _affinities(centres) if is_kernel else _symmetrized(centres.points)
        own = K.diagonal().copy() if is_kernel else np.zeros(n)
        faint = is_kernel and np.median(K.sum(axis=1) - (1 + _FAINT) * own) < 0

        # Under so narrow a kernel, more pieces than clusters are just the closest pairs of points.
        found = graph_embedding(_edge_weights(K), min(count + int(faint), n))
        if faint and _is_shattered(found.cuts[count:], found.coordinates):
            raise InputError(
                "the affinity is all but the identity matrix, and its graph falls into more "
                'pieces than clusters: widen it, as gamma="scale" does'
            )
        self._fit_graph(centres, found.coordinates[:, :count])
        self._rule = NearestCentre(centres, own, self.labels_)

    def _embed_by_landmarks(self, shards: InMemory, count: int) -> LandmarkEmbedding | None:
        """The embedding from the landmarks that were asked for, or from enough, if any are."""
        fixed = any(value is not None for value in (self.n_landmarks, self.tol, self.landmarks))
        sizes = [self.n_landmarks] if fixed else self._landmark_counts(shards, count)
        rng = generator(self.random_state)
        for size in sizes:
            found = self._find_landmarks(shards, size, "n_landmarks")
            _require_affinities(found.features.centres.matrix(shards.whole.X))
            with on_own_threads(shards, found.features.rank):
                embedding = landmark_embedding(shards, found, count, rng)
            if fixed or embedding.error <= _GOAL:
                return embedding
        return None

    def _fit_landmarks(self, X: Array, embedding: LandmarkEmbedding) -> None:
        coordinates, degrees, function, self.error_ = embedding
        landmarks = function.centres
        own = landmarks.matrix(X).diagonal().copy()

        # Outliers have no reliable coordinates, and so no say in the clusters.
        least = max(min(2 * own.max(), _OUTLIER * np.median(degrees)), np.finfo(float).tiny)
        core = np.flatnonzero(degrees > least)
        labels = self._assign(coordinates[core])
        centroids = centroids_of(coordinates[core], labels)
        self.cluster_center_indices_ = core[central_rows(coordinates[core], labels)]
        self._rule = NearestCentroid.of(function, centroids, least, own)

        self.labels_ = np.empty(len(degrees), np.intp)
        self.labels_[core] = labels
        outliers = np.flatnonzero(degrees <= least)
        if len(outliers):
            self.labels_[outliers] = self._rule(X[outliers])


def _is_shattered(further_cuts: Floats, coordinates: Floats) -> bool:
    """Whether the graph has a separate piece beyond those wanted, or is mostly lone points."""
    lone = ~coordinates.any(axis=1)
    return bool((further_cuts < _NO_CUT).any() or lone.mean() > 0.5)


def _neighbour_graph(search: NearestNeighbors, X: Array) -> Any:
    """Ones between mutual neighbours, and halves where only one point names the other."""
    links = search.kneighbors_graph(X)
    return (links + links.T) / 2


def _affinities(centres: Centres) -> Any:
    return centres.points if centres.kernel_of is None else centres.matrix(centres.points)


def _symmetrized(K: Any) -> Any:
    """A new matrix: the mean of a precomputed one and its transpose, as in scikit-learn."""
    try:
        check_hermitian(K, max(K.max(), -K.min()), "the affinity")
    except InputError:
        warn("the affinity is not symmetric, so its mean with its transpose is used")
        return (K + K.T) / 2
    return (K + K.T) / 2 if is_sparse(K) else K.copy()


def _require_affinities(K: Any) -> None:
    """Refuse a matrix whose entries cannot be the weights of a graph."""
    least = K.min() if K.shape[0] else 0
    largest = K.max() if K.shape[0] else 0
    if least < -_ROUNDING * largest:
        raise InputError(f"the affinity must not be negative, but for two points it is {least:.3g}")
    if largest <= 0:
        raise InputError(
            'the affinity is zero for every pair of points: widen it, as gamma="scale" does'
        )


def _edge_weights(K: Any) -> Any:
    """The checked affinities between different points. A dense `K` is overwritten."""
    if is_sparse(K):
        K = csr_array(K) - diags_array(K.diagonal())
        _require_affinities(K)
        K.data = K.data.clip(min=0)
        K.eliminate_zeros()
        K.sort_indices()
        return K
    np.fill_diagonal(K, 0)
    _require_affinities(K)
    return np.maximum(K, 0, out=K)
