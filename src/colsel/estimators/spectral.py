"""Kernel PCA and spectral clustering, at the cost of a Nyström approximation."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel.decompositions.embeddings import (
    exact_clusters,
    exact_components,
    principal_components,
    spectral_clusters,
)
from colsel.estimators._inputs import COUNT, KeepsPrecision, checked_points, clamped
from colsel.estimators._landmarks import KERNELS, LandmarkEstimator, require_square
from colsel.operators.features import Centres, on_own_threads
from colsel.operators.psd import psd_operator
from colsel.operators.shards import InMemory, RowShards, Shard, host_rows
from colsel.selection.landmarks import Landmarks

_LANDMARKS, _MORE_LANDMARKS = 300, 1500
_ALL_ROWS = 6000
"""The most rows for which a narrow kernel's whole matrix is formed."""
_NARROW = 0.02
"""A trace error above this shows a kernel too narrow for the usual number of landmarks."""


class KernelPCA(ClassNamePrefixFeaturesOutMixin, KeepsPrecision, LandmarkEstimator):
    """Principal components of the Nyström features, in O(nk²) time and O(k²) memory.

    `kernel`, `gamma`, `degree`, `coef0`, `kernel_params`, `method`, `tol`, `landmarks` and
    `random_state` are as for `Nystroem`.

    Args:
        n_components: The number of components, which are zero past the rank. None keeps all.
        n_landmarks: The number of landmarks k. By default up to 1,500 rows are all used, which is
            exact. More rows get 300, or four for each component. If that leaves a trace error over
            2%, up to 6,000 rows are all used, and more get up to 1,500 landmarks. With `tol` it is
            as many as that needs.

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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the landmarks and find the components. `y` is not used."""
        self._validate_params()
        shards = self._shards(X, reset=True)
        wanted = clamped(self.n_components, shards.shape[0], "n_components", "n_samples")
        found = _enough(self, shards, "n_landmarks", wanted)
        if isinstance(found, Landmarks):
            with on_own_threads(shards, found.features.rank):
                self.eigenvalues_, self._scores = principal_components(shards, found, wanted)
        else:
            self.eigenvalues_, self._scores = exact_components(*found, wanted)
        self._n_features_out = len(self.eigenvalues_)
        return self

    def transform(self, X: Any) -> Array:
        """The rows' coordinates along the components."""
        shards = self._shards(X)
        return self._scores.over(shards)


class SpectralClustering(ClusterMixin, LandmarkEstimator):
    """Normalized spectral clustering on landmarks, with clusters assigned by column selection.

    It needs no k-means, and for many rows no n×n matrix. It labels new points too. `gamma`,
    `degree`, `coef0`, `kernel_params`, `method`, `tol`, `landmarks` and `random_state` are as for
    `Nystroem`.

    Args:
        n_clusters: The number of clusters.
        affinity: A positive semidefinite kernel with no negative values, as `Nystroem` names it.
        n_components: The number of landmarks, with the default of `KernelPCA`'s `n_landmarks`.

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
        shards = InMemory(Shard(0, checked_points(self, X, reset=True)))
        n = shards.shape[0]
        if self.n_clusters > n:
            raise InputError(f"n_samples={n} should be >= n_clusters={self.n_clusters}")
        found = _enough(self, shards, "n_components", self.n_clusters)
        if isinstance(found, Landmarks):
            with on_own_threads(shards, found.features.rank):
                clusters = spectral_clusters(shards, found, self.n_clusters)
        else:
            clusters = exact_clusters(*found, self.n_clusters)
        self._memberships, picks, self.labels_ = clusters
        if len(picks) < self.n_clusters:
            warn(
                f"found {len(picks)} clusters, not {self.n_clusters}, since that is the rank of "
                "the landmarks' affinities: there are too few distinct points or landmarks",
                ConvergenceWarning,
            )
        self.cluster_center_indices_ = picks
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of each row of `X`."""
        check_is_fitted(self)
        data = Shard(0, checked_points(self, X, reset=False))
        return abs(self._memberships(data)).argmax(axis=1)


def _enough(
    model: LandmarkEstimator, shards: RowShards, name: str, outputs: int | None
) -> Landmarks | tuple[Array, Centres]:
    """The landmarks that the parameter `name` asks for; by default enough, or all the rows of X."""
    model._settle_kernel(shards)
    given, n = getattr(model, name), shards.shape[0]
    if given is not None or model.tol is not None or model.landmarks is not None:
        return model._find_landmarks(shards, given, name)
    whole = shards.whole.X if isinstance(shards, InMemory) and model.method == "nuclear" else None
    if whole is not None and n <= _MORE_LANDMARKS:
        return _all_rows(model, whole)
    count = min(max(_LANDMARKS, 4 * (outputs or 0)), n)
    found = model._find_landmarks(shards, count, name)
    if (found.error or 0) <= _NARROW:
        return found
    if whole is not None and outputs and n <= _ALL_ROWS:
        return _all_rows(model, whole)
    if count < min(_MORE_LANDMARKS, n):
        found = model._find_landmarks(shards, min(_MORE_LANDMARKS, n), name, tol=_NARROW / 2)
    if (found.error or 0) > 5 * _NARROW:
        warn(
            f"{found.features.rank:,} landmarks miss {found.error:.0%} of the kernel's trace, so "
            f"the result may be far from the exact one: set {name} higher, or widen the kernel",
            ConvergenceWarning,
        )
    return found


def _all_rows(model: LandmarkEstimator, X: Array) -> tuple[Array, Centres]:
    kernel_of, rows = model._kernel_of(), np.arange(X.shape[0])
    if kernel_of is None:
        require_square(X.shape)
        psd_operator(X)  # for its checks
    centres = Centres(kernel_of, host_rows(X, rows), rows)
    model._record(centres, 0.0, "k")
    return X, centres
