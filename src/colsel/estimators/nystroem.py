"""The Nyström feature map, on selected landmarks."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from colsel._base.arrays import Array, device, namespace
from colsel._base.errors import InputError
from colsel.estimators._inputs import KeepsPrecision
from colsel.estimators._landmarks import LandmarkEstimator
from colsel.operators.features import embed
from colsel.operators.shards import RowShards


class Nystroem(ClassNamePrefixFeaturesOutMixin, KeepsPrecision, LandmarkEstimator):
    """Features whose inner products approximate a kernel. It replaces scikit-learn's `Nystroem`.

    On many rows, `fit` needs O(k²) memory beyond the data. `X` may also be a torch, CuPy or
    Dask array, and the features are then of that kind.

    Args:
        kernel: One of scikit-learn's names, "matern", "precomputed", or a function of two points.
            An indefinite kernel such as "sigmoid" needs `method="uniform"` or `landmarks`.
        gamma: As in scikit-learn, or "scale" to suit the kernel to the spread of the training rows.
            The default is an error where it makes the kernel all but the identity.
        coef0: As in scikit-learn.
        degree: As in scikit-learn.
        kernel_params: The kernel's other parameters, such as `nu` and `length_scale`.
        n_components: The number of features. Those past the rank, or past `tol`, are zero.
            With None there are as many as `tol` needs.
        method: How to select, as in `colsel.nystrom`. "uniform" draws as scikit-learn does.
        tol: Stop at this relative trace error on the training rows.
        landmarks: Your own landmarks, as positions of training rows or as a matrix of points.
            They replace `n_components`, `method` and `tol`.
        random_state: The seed of the selection.
        n_jobs: Accepted and not used: the work takes as many threads as BLAS has.

    Attributes:
        gamma_: The gamma that was used, or None if the kernel has none.
        components_: The landmarks.
        component_indices_: Their positions in the training data, or None if given as points.
        normalization_: The features are `k(X, components_) @ normalization_.T`.
        error_: The relative trace error on the training rows, which is an `Estimate` for many
            rows and no `tol`. It is None where nothing was selected.
        stop_reason_: "k", "tol" or "rank".

    Examples:
        >>> import numpy as np
        >>> from colsel.estimators import Nystroem
        >>> X = np.random.default_rng(0).normal(scale=100, size=(500, 2))
        >>> model = Nystroem(gamma="scale", n_components=50, random_state=0)
        >>> model.fit_transform(X).shape
        (500, 50)
        >>> model.error_ < 0.01
        True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LandmarkEstimator._parameter_constraints,
        "n_jobs": [int, np.integer, None],
    }

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | str | None = None,
        coef0: float | None = None,
        degree: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = 100,
        method: str = "nuclear",
        tol: float | None = None,
        landmarks: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.method = method
        self.tol = tol
        self.landmarks = landmarks
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(self, X: Any) -> tuple[RowShards, Array | None]:
        self._validate_params()
        named = not callable(self.kernel) and self.kernel != "precomputed"
        if not named and any(value is not None for value in (self.gamma, self.coef0, self.degree)):
            raise InputError(
                "Don't pass gamma, coef0 or degree with a callable or precomputed kernel: "
                "its parameters go in kernel_params"
            )
        shards = self._shards(X, reset=True)
        self._settle_kernel(shards)
        found = self._find_landmarks(shards, self.n_components, "n_components", indefinite=True)
        self._features = found.features
        if self.landmarks is None and self.n_components is not None:
            self._n_features_out = min(self.n_components, shards.shape[0])
        else:
            self._n_features_out = max(len(self._features.centres), 1)
        return shards, found.factor

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the landmarks. `y` is not used."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit(X).transform(X)`, with no second reading of what the selection has kept."""
        shards, factor = self._fit(X)
        if factor is None:
            return embed(shards, self._features, self._n_features_out)
        missing = self._n_features_out - factor.shape[1]
        if not missing:
            return factor
        xp = namespace(factor)
        shape = (factor.shape[0], missing)
        return xp.concat(
            [factor, xp.zeros(shape, dtype=factor.dtype, device=device(factor))], axis=1
        )

    @property
    def normalization_(self) -> Array:
        transform = self._features.transform.T.astype(self.components_.dtype)
        return np.pad(transform, ((0, self._n_features_out - len(transform)), (0, 0)))

    def transform(self, X: Any) -> Array:
        """The features of `X`. A precomputed kernel has one column for each training row."""
        return embed(self._shards(X), self._features, self._n_features_out)
