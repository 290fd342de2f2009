"""The Nyström feature map, on selected landmarks."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from colsel._base.arrays import Array, device, namespace, on_host
from colsel._base.errors import InputError
from colsel.estimators._inputs import (
    KeepsPrecision,
    checked_points,
    clamped,
    generator,
    require_some_weight,
    row_weights,
)
from colsel.estimators._landmarks import LandmarkEstimator
from colsel.learning.stream import Summary, residual_diagonal
from colsel.linalg.sampling import weighted_order
from colsel.operators.features import Centres, KernelOf, embed
from colsel.selection.landmarks import Landmarks
from colsel.shards.rows import InMemory, RowShards, Shard, rows_at
from colsel.shards.sources import row_shards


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
        n_samples_seen_: The number of training rows so far.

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Pickles of the first release did not count their rows, but the landmarks lie among them.
        if "components_" in state and "n_samples_seen_" not in state:
            indices = self.component_indices_
            self.n_samples_seen_ = 0 if indices is None else int(indices.max(initial=-1)) + 1
            self._weight = float(self.n_samples_seen_)
            self._summary: Summary | None = None

    def _check_parameters(self) -> None:
        self._validate_params()
        named = not callable(self.kernel) and self.kernel != "precomputed"
        if not named and any(value is not None for value in (self.gamma, self.coef0, self.degree)):
            raise InputError(
                "Don't pass gamma, coef0 or degree with a callable or precomputed kernel: "
                "its parameters go in kernel_params"
            )

    def _select(self, shards: RowShards, width: int | None) -> Landmarks:
        """Find the landmarks for `width` features, or for as many as `tol` needs."""
        self._settle_kernel(shards)
        count = width and min(width, shards.shape[0])
        found = self._find_landmarks(shards, count, "n_components", indefinite=True)
        self._features = found.features
        if self.landmarks is None and width is not None:
            self._n_features_out = width
        else:
            self._n_features_out = max(len(self._features.centres), 1)
        return found

    def _given_centres(self, shards: RowShards, count: Any, kernel_of: KernelOf | None) -> Centres:
        weights = shards.reduce(_weights_of, np.append)
        if self.landmarks is not None or not weights.size or not np.ptp(weights):
            return super()._given_centres(shards, count, kernel_of)
        indices = weighted_order(weights, generator(self.random_state, self.method))[:count]
        return Centres(kernel_of, rows_at(shards, indices), indices)

    def _fit(self, X: Any, sample_weight: Any) -> tuple[RowShards, Array | None]:
        self._check_parameters()
        shards = self._shards(X, reset=True)
        n = rows = shards.shape[0]
        self._weight = float(n)
        if sample_weight is not None:
            weights = row_weights(sample_weight, n)
            require_some_weight(weights)
            X = shards.whole.X if isinstance(shards, InMemory) else X
            shards = row_shards(X, weights=weights / weights.max())
            self._weight = float(weights.sum())
            # Whole weights stand for repeated rows, and so give as many features as those would.
            rows = int(self._weight) if (weights % 1 == 0).all() else n

        width = self.n_components
        if self.landmarks is None:
            width = clamped(width, rows, "n_components", "n_samples")
        found = self._select(shards, width)
        self.n_samples_seen_ = n
        self._summary = None
        # The factor has no features for a row of no weight.
        return shards, found.factor if sample_weight is None else None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select the landmarks. A row counts in the error by its weight. `y` is not used."""
        self._fit(X, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select among all the rows so far, in memory that does not grow with their number.

        Each call changes the features, so transform only after the last. `component_indices_` are
        positions in the whole stream. The earlier batches count through a weighted sample, on which
        `error_` is measured too; after `fit`, its landmarks are all that is left of its rows.
        """
        self._check_parameters()
        if self.kernel == "precomputed" or self.landmarks is not None:
            raise InputError("partial_fit takes no precomputed kernel and no landmarks: use fit")
        first = not hasattr(self, "components_")
        X = checked_points(self, X, reset=first)
        weights = row_weights(sample_weight, X.shape[0])
        rows = Summary.of(X, weights) if first else self._earlier_rows().joined(X, weights)
        require_some_weight(rows.weights)

        shards = row_shards(rows.points, weights=rows.weights / rows.weights.max())
        features = self._select(shards, self.n_components).features
        picks = features.centres.indices
        assert picks is not None
        misfits = np.zeros(len(rows.weights))
        if self.error_ is not None:  # landmarks were selected, so they will be again
            misfits = residual_diagonal(features, rows.points)
        self.component_indices_ = rows.indices[picks]
        self.n_samples_seen_ = rows.seen
        self._summary = rows.thinned(picks, misfits, generator(self.random_state))
        return self

    def _earlier_rows(self) -> Summary:
        if self._summary is not None:
            return self._summary
        if self.component_indices_ is None:
            raise InputError("the last fit was on given points, not on rows: use fit again")
        count = self.components_.shape[0]
        weights = np.full(count, self._weight / max(count, 1))
        return Summary(self.components_, weights, self.component_indices_, self.n_samples_seen_)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit(X).transform(X)`, with no second reading of what the selection has kept."""
        shards, factor = self._fit(X, sample_weight)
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


def _weights_of(shard: Shard) -> Array:
    return np.empty(0) if shard.weights is None else on_host(shard.weights)
