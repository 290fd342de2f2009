"""Kernel PCA and spectral clustering, at the cost of a Nyström approximation."""

import warnings
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array
from colsel._base.errors import InputError
from colsel._base.interrupts import interruptible
from colsel.decompositions.embeddings import cluster_memberships, principal_components
from colsel.estimators._inputs import COUNT, KeepsPrecision, checked_points, clamped
from colsel.estimators._landmarks import KERNELS, LandmarkEstimator
from colsel.operators.features import FeatureMap
from colsel.operators.shards import InMemory, RowShards, Shard

_LANDMARKS, _MORE_LANDMARKS = 300, 1500
_NARROW = 0.02
"""A trace error above this shows a kernel too narrow for the usual number of landmarks."""


class KernelPCA(ClassNamePrefixFeaturesOutMixin, KeepsPrecision, LandmarkEstimator):
    """Principal components of the Nyström features, in O(nk²) time and O(k²) memory.

    `kernel`, `gamma`, `degree`, `coef0`, `kernel_params`, `method`, `tol`, `landmarks` and
    `random_state` are as for `Nystroem`.

    Args:
        n_components: The number of components, which are zero past the rank. None keeps all.
        n_landmarks: The number of landmarks k. The default is 300, or four for each component,
            and up to 1,500 if the trace error is over 2%. With `tol` it is as many as that needs.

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

    @interruptible
    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the landmarks and find the components. `y` is not used."""
        self._validate_params()
        shards = self._shards(X, reset=True)
        wanted = clamped(self.n_components, shards.shape[0], "n_components", "n_samples")
        features = _enough_features(self, shards, "n_landmarks", wanted)
        self.eigenvalues_, self._scores = principal_components(shards, features, wanted)
        self._n_features_out = len(self.eigenvalues_)
        return self

    @interruptible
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
        n_components: The number of landmarks. The default is 300, or four for each cluster,
            and up to 1,500 if the trace error is over 2%. With `tol` it is as many as that needs.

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

    @interruptible
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is not used."""
        self._validate_params()
        data = Shard(0, checked_points(self, X, reset=True))
        n = data.X.shape[0]
        if self.n_clusters > n:
            raise InputError(f"n_samples={n} should be >= n_clusters={self.n_clusters}")
        features = _enough_features(self, InMemory(data), "n_components", self.n_clusters)
        self._memberships, picks = cluster_memberships(data, features, self.n_clusters)
        if len(picks) < self.n_clusters:
            warnings.warn(
                f"found {len(picks)} clusters, not {self.n_clusters}, since that is the rank of "
                "the landmarks' affinities: there are too few distinct points or landmarks",
                ConvergenceWarning,
                stacklevel=3,
            )
        self.cluster_center_indices_ = picks
        self.labels_ = abs(self._memberships(data)).argmax(axis=1)
        return self

    @interruptible
    def predict(self, X: Any) -> Array:
        """The cluster of each row of `X`."""
        check_is_fitted(self)
        data = Shard(0, checked_points(self, X, reset=False))
        return abs(self._memberships(data)).argmax(axis=1)


def _enough_features(
    model: LandmarkEstimator, shards: RowShards, name: str, outputs: int | None
) -> FeatureMap:
    """The features of the landmarks that the parameter `name` asks for, or of enough of them."""
    given, n = getattr(model, name), shards.shape[0]
    if given is not None or model.tol is not None:
        return model._find_features(shards, given, name)
    count = min(max(_LANDMARKS, 4 * (outputs or 0)), n)
    features = model._find_features(shards, count, name)
    if (model.error_ or 0) > _NARROW and count < min(_MORE_LANDMARKS, n):
        features = model._find_features(shards, min(_MORE_LANDMARKS, n), name, tol=_NARROW / 2)
    return features
