"""Kernel PCA, from as few landmarks as give its eigenvalues."""

import copy
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import solve
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_array, check_is_fitted

from colsel._base.arrays import Array, is_numpy, is_sparse, on_host, to_host
from colsel._base.errors import InputError
from colsel.estimators._embedding import FEW_ROWS, EmbeddingEstimator, upgraded
from colsel.estimators._inputs import (
    COUNT,
    FLOATS,
    NOT_NEGATIVE,
    KeepsPrecision,
    clamped,
    generator,
    stays_put,
)
from colsel.estimators._landmarks import require_square
from colsel.learning.embeddings.components import (
    Components,
    exact_components,
    landmark_components,
)
from colsel.operators.features import Centres, Expansion, FeatureMap, on_own_threads
from colsel.operators.stored import check_hermitian
from colsel.selection.landmarks import Landmarks
from colsel.shards.rows import InMemory, RowShards, Shard, reference_of

_GOAL = 0.005
"""The estimated error that is accepted, which leaves room under the promised 1%."""
_LANCZOS_ACCURACY = 1e-5
"""For many rows. Eigenvectors are good to about its square root."""
_FULL_ACCURACY = 1e-12
_MOST_AXES = 2000
"""Up to this many features, the linear kernel goes through their covariance matrix."""


class KernelPCA(ClassNamePrefixFeaturesOutMixin, KeepsPrecision, EmbeddingEstimator):
    """scikit-learn's kernel PCA, in time linear in the rows wherever landmarks can give it.

    Landmarks are added until the eigenvalues are within 1%. Where that would cost more than using
    all the rows, block Lanczos does so. `n_components`, `kernel`, `gamma`, `degree`, `coef0`,
    `kernel_params`, `alpha`, `fit_inverse_transform` and `remove_zero_eig` are as in scikit-learn,
    and `gamma` may also be "scale". `max_iter`, `iterated_power`, `copy_X` and `n_jobs` have no
    effect.

    Args:
        eigen_solver: "dense" and "arpack" use all the rows, and are exact to rounding.
        tol: A relative error of the eigenvalues to stay under. Zero leaves it at 1%.
        n_landmarks: Use just this many landmarks, whatever `error_` that leaves.
        method: How they are selected, as for `Nystroem`.
        landmarks: Your own, as for `Nystroem`.

    Attributes:
        eigenvalues_: Those of the centred kernel matrix, largest first; zero past its rank.
        eigenvectors_: Its eigenvectors, unless the rows were a Dask array.
        error_: The estimated relative error of the worst eigenvalue.
        components_: The points that `transform` compares with: landmarks, or all the rows. For
            the linear kernel they may be the coordinate axes.
        component_indices_: Their positions in the training data, if they have any.

    Examples:
        >>> from sklearn.datasets import make_circles
        >>> X, _ = make_circles(2000, factor=0.3, noise=0.05, random_state=0)
        >>> model = KernelPCA(2, kernel="rbf", gamma=2, random_state=0)
        >>> model.fit_transform(X).shape
        (2000, 2)
        >>> model.error_ < 0.01
        True
    """

    # The whole matrix is cheaper here than in clustering, which may have to factor it.
    _rows_without_landmarks = 2500
    _rows_per_retry = 12
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **EmbeddingEstimator._parameter_constraints,
        "alpha": [NOT_NEGATIVE],
        "fit_inverse_transform": ["boolean"],
        "eigen_solver": [StrOptions({"auto", "dense", "arpack", "randomized"})],
        "max_iter": [COUNT, None],
        "iterated_power": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
        "remove_zero_eig": ["boolean"],
        "copy_X": ["boolean"],
        "n_jobs": [Integral, None],
        "n_landmarks": [COUNT, None],
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        n_landmarks: int | None = None,
        method: str = "nuclear",
        landmarks: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.n_landmarks = n_landmarks
        self.method = method
        self.landmarks = landmarks

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "eigen_solver" not in state:
            state = upgraded(state, KernelPCA().get_params())
            # In the first release, tol was a trace error that set the number of landmarks.
            if state["tol"] is not None and "components_" in state:
                state["n_landmarks"] = state["components_"].shape[0]
            state["tol"] = 0
        super().__setstate__(state)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components. `y` is not used."""
        self._validate_params()
        self._check_kernel_params()
        shards = self._shards(X, reset=True)
        if self.kernel == "precomputed":
            if self.fit_inverse_transform:
                raise InputError("Cannot fit_inverse_transform with a precomputed kernel.")
            require_square(shards.shape)
        self._settle_kernel(shards)
        count = clamped(self.n_components, shards.shape[0], "n_components", "n_samples")

        found = self._components(shards, count)
        if _needs_double(shards, found, count):
            assert isinstance(shards, InMemory)
            found = self._components(InMemory(Shard(0, shards.whole.X.astype(float))), count)
        self.error_ = max(found.error, found.rounding_error)
        if count is None or self.remove_zero_eig:
            count = len(found.values)
        self._keep(shards, found, count)
        if self.fit_inverse_transform:
            self._fit_inverse(shards)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Find the components, and the rows' coordinates along them."""
        self.fit(X)
        if stays_put(X):
            return self.transform(X)
        return self._training_scores()

    def transform(self, X: Any) -> Array:
        """The rows' coordinates along the components."""
        shards = self._shards(X)
        scores = self._scores.over(shards)
        return scores.astype(shards.dtype, copy=False) if is_numpy(scores) else scores

    def inverse_transform(self, X: Any) -> Array:
        """Points that have about these coordinates. It needs `fit_inverse_transform=True`."""
        check_is_fitted(self)
        if not self.fit_inverse_transform:
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True")
        X = check_array(X, dtype=FLOATS)
        if X.shape[1] != self._n_features_out:
            raise InputError(f"X has {X.shape[1]} columns for {self._n_features_out} components")
        return self._inverse(Shard(0, X))

    def _components(self, shards: RowShards, count: int | None) -> Components:
        """Take the first of these routes that applies, or whose error is small enough."""
        n, n_features = shards.shape
        goal = min(_GOAL, (self.tol or 1) / 2)
        rng = generator(self.random_state)

        def from_landmarks(found: Landmarks) -> Components:
            self._record(found.features.centres, found.error, found.stop_reason)
            with on_own_threads(shards, found.features.rank):
                return landmark_components(shards, found, count, goal, rng)

        if self.n_landmarks is not None or self.landmarks is not None:
            return from_landmarks(self._select(shards, self.n_landmarks))
        if self.kernel == "linear" and n_features <= min(n, _MOST_AXES):
            # The mean is taken out first, so only the spread adds rounding errors.
            found = from_landmarks(self._axes(shards))
            return found._replace(noise=float(np.finfo(shards.dtype).eps * found.values.sum()))

        exact = self.eigen_solver in ("dense", "arpack") or n <= FEW_ROWS
        if not exact:
            sizes = self._landmark_counts(shards, count or 0)
            # All the components come from landmarks only if they exhaust the rank.
            for size in sizes if count else islice(sizes, 1):
                found = from_landmarks(self._select(shards, size))
                if found.error <= goal and (count or self.stop_reason_ == "rank"):
                    return found

        centres = self._all_rows(shards)
        if self.kernel == "precomputed":
            check_hermitian(centres.points, abs(centres.points).max(), "the kernel matrix")
        self._record(centres, None, "k")
        accuracy = _FULL_ACCURACY if exact else min(_LANCZOS_ACCURACY, goal)
        return exact_components(reference_of(shards, centres.points), centres, count, accuracy)

    def _select(self, shards: RowShards, size: int | None) -> Landmarks:
        """`size` landmarks. Selection must not read our `tol` as a trace error."""
        selector = copy.copy(self)
        selector.tol = None
        return selector._find_landmarks(shards, size, "n_landmarks")

    def _axes(self, shards: RowShards) -> Landmarks:
        """The unit vectors as landmarks of the linear kernel, whose features are then the data.

        These are centred before they are multiplied, so a large mean cancels no digits.
        """
        kernel_of = self._kernel_of()
        assert kernel_of is not None
        table = None
        if isinstance(shards, InMemory):
            kernel_of(shards.whole.X).diagonal()  # which refuses entries that underflow
            table = shards.whole.X if isinstance(shards.whole.X, np.ndarray) else None
        identity = np.eye(shards.shape[1])
        centres = Centres(kernel_of, identity.astype(shards.dtype), None)
        return Landmarks(FeatureMap(centres, identity, True), 0.0, None, "rank", table)

    def _keep(self, shards: RowShards, found: Components, count: int) -> None:
        """Store `count` components, padded with zeros, each with its largest score positive."""
        function = found.function
        scores = found.scores
        if not len(found.values):
            scores = np.empty((shards.shape[0], 0))
        if scores is None:
            # A cluster's rows stay where they are, so its signs are set by the centres.
            scores = on_host(function(Shard(0, reference_of(shards, function.centres.points))))
        largest = scores[abs(scores).argmax(axis=0), np.arange(scores.shape[1])]
        signs = np.copysign(1, largest)

        def padded(values: Array) -> Array:
            zeros = np.zeros((*values.shape[:-1], count - len(signs)))
            return np.concatenate([values, zeros], axis=-1)

        coefficients = padded(function.coefficients * signs)
        self._scores = Expansion(function.centres, coefficients, padded(function.offset * signs))
        self._n_features_out = count
        self.eigenvalues_ = padded(found.values)
        self.__dict__.pop("eigenvectors_", None)
        if len(scores) == shards.shape[0]:
            vectors = padded(scores * (signs / np.sqrt(found.values)))
            self.eigenvectors_ = vectors.astype(shards.dtype, copy=False)

    def _training_scores(self) -> Array:
        return self.eigenvectors_ * np.sqrt(self.eigenvalues_).astype(self.eigenvectors_.dtype)

    def _fit_inverse(self, shards: RowShards) -> None:
        """Learn the way back, by ridge regression with the same kernel on the coordinates."""
        if not isinstance(shards, InMemory) or is_sparse(shards.whole.X):
            raise InputError("fit_inverse_transform needs dense points in memory")
        scores = self._training_scores()
        centres = Centres(self._kernel_of(indefinite=True), scores, None)
        K = centres.matrix(scores)
        np.fill_diagonal(K, K.diagonal() + self.alpha)
        self.X_transformed_fit_ = scores
        self.dual_coef_ = solve(K.T, to_host(shards.whole.X), assume_a="pos", overwrite_a=True)
        self._inverse = Expansion(centres, self.dual_coef_, np.zeros(shards.shape[1]))


def _needs_double(shards: RowShards, found: Components, count: int | None) -> bool:
    """Whether rounding the kernel to single precision may have cost an eigenvalue its 1%."""
    if not isinstance(shards, InMemory) or shards.dtype != np.float32:
        return False
    if stays_put(shards.whole.X) or found.function.centres.kernel_of is None:
        return False
    return found.is_near_noise(count or 1)
