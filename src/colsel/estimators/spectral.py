"""Kernel PCA and spectral clustering, at the cost of a Nyström approximation."""

import warnings
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array
from colsel._base.errors import InputError
from colsel.decompositions.embeddings import cluster_memberships, principal_components
from colsel.estimators._inputs import COUNT, checked_points, clamped
from colsel.estimators._landmarks import KERNELS, LandmarkEstimator
from colsel.operators.shards import InMemory, Shard

_LANDMARKS = 300


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LandmarkEstimator):
    """Principal components of the Nyström features, in O(nk²) time and O(k²) memory.

    `kernel`, `gamma`, `degree`, `coef0`, `kernel_params`, `method`, `tol`, `landmarks` and
    `random_state` are as for `Nystroem`.

    Args:
        n_components: The number of components, which are zero past the rank. None keeps all.
        n_landmarks: The number of landmarks k. The default is 300 or four for each component,
            whichever is more; with `tol`, it is as many as that needs.

    Attributes:
        eigenvalues_: Those of the centred kernel matrix, largest first.
        components_: The landmarks.
        component_indices_: Their positions in the training data.
        error_: Their relative trace error, as for `Nystroem`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LandmarkEstimator._parameter_constraints,
        "n_landmarks": [COUNT, None],
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "rbf",
        gamma: float | None = None,
        degree: float | None = None,
        coef0: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        method: str = "nuclear",
        tol: float | None = None,
        landmarks: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.method = method
        self.tol = tol
        self.landmarks = landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the landmarks and find the components. `y` is not used."""
        self._validate_params()
        shards = self._shards(X, reset=True)
        wanted = clamped(self.n_components, shards.shape[0], "n_components", "n_samples")
        count = _landmark_count(self.n_landmarks, self.tol, wanted, shards.shape[0])
        features = self._find_features(shards, count, "n_landmarks")
        self.eigenvalues_, self._scores = principal_components(shards, features, wanted)
        self._n_features_out = len(self.eigenvalues_)
        return self

    def transform(self, X: Any) -> Array:
        """The rows' coordinates along the components."""
        shards = self._shards(X)
        return self._scores.over(shards)


class SpectralClustering(ClusterMixin, LandmarkEstimator):
    """Normalized spectral clustering on landmarks, with clusters assigned by column selection.

    It needs no k-means and no n×n matrix, and it labels new points too. `gamma`, `degree`, `coef0`,
    `kernel_params`, `method`, `tol`, `landmarks` and `random_state` are as for `Nystroem`.

    Args:
        n_clusters: The number of clusters.
        affinity: A positive semidefinite kernel with no negative values, as `Nystroem` names it.
        n_components: The number of landmarks. The default is 300 or four for each cluster,
            whichever is more; with `tol`, it is as many as that needs.

    Attributes:
        labels_: The cluster of each training row.
        cluster_center_indices_: The training row that was picked to stand for each cluster.
        components_: The landmarks.
        component_indices_: Their positions in the training data.
        error_: Their relative trace error, as for `Nystroem`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LandmarkEstimator._parameter_constraints,
        "n_clusters": [COUNT],
        "affinity": KERNELS,
    }
    del _parameter_constraints["kernel"]

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: Any = "rbf",
        gamma: float | None = None,
        degree: float | None = None,
        coef0: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        method: str = "nuclear",
        tol: float | None = None,
        landmarks: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.method = method
        self.tol = tol
        self.landmarks = landmarks
        self.random_state = random_state

    @property
    def kernel(self) -> Any:
        """Another name for `affinity`."""
        return self.affinity

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is not used."""
        self._validate_params()
        data = Shard(0, checked_points(self, X, reset=True))
        n = data.X.shape[0]
        if self.n_clusters > n:
            raise InputError(f"n_samples={n} should be >= n_clusters={self.n_clusters}")
        count = _landmark_count(self.n_components, self.tol, self.n_clusters, n)
        features = self._find_features(InMemory(data), count, "n_components")
        self._memberships, picks = cluster_memberships(data, features, self.n_clusters)
        if len(picks) < self.n_clusters:
            warnings.warn(
                f"found {len(picks)} clusters, not {self.n_clusters}, since that is the rank of "
                "the landmarks' affinities: there are too few distinct points or landmarks",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.cluster_center_indices_ = picks
        self.labels_ = abs(self._memberships(data)).argmax(axis=1)
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of each row of `X`."""
        check_is_fitted(self)
        data = Shard(0, checked_points(self, X, reset=False))
        return abs(self._memberships(data)).argmax(axis=1)


def _landmark_count(
    given: int | None, tol: float | None, outputs: int | None, n: int
) -> int | None:
    if given is not None or tol is not None:
        return given
    return min(max(_LANDMARKS, 4 * (outputs or 0)), n)
