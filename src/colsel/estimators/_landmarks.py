"""What the kernel estimators share: their kernel's parameters, and finding landmarks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product, starmap
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, is_sparse, to_host
from colsel._base.checks import as_indices, as_matrix, require_finite
from colsel._base.errors import InputError
from colsel.estimators._inputs import COUNT, NOT_NEGATIVE, SEED, checked_points, clamped, generator
from colsel.operators.features import Centres, FeatureMap, KernelOf
from colsel.operators.kernel import Kernel
from colsel.operators.shards import RowShards, reference_of, row_shards, rows_at
from colsel.selection.landmarks import Need, select_landmarks

_PARAMETERS = {**KERNEL_PARAMS, "matern": ()}
KERNELS = [StrOptions({*_PARAMETERS, "precomputed"}), callable]


@dataclass(frozen=True)
class _Pairwise:
    """A kernel that scikit-learn evaluates, as a function of two blocks of points."""

    metric: Any
    parameters: dict[str, Any]

    @property
    def _takes_blocks(self) -> bool:
        return hasattr(self.metric, "diag") or isinstance(self.metric, str)

    def _of_pairs(self, pairs: Iterable[tuple[Array, Array]], dtype: Any) -> Array:
        return np.fromiter(starmap(partial(self.metric, **self.parameters), pairs), dtype)

    def __call__(self, X: Array, Y: Array) -> Array:
        X, Y = (Z if is_sparse(Z) else to_host(Z) for Z in (X, Y))
        if self._takes_blocks:
            return pairwise_kernels(X, Y, metric=self.metric, **self.parameters)
        values = self._of_pairs(product(_rows(X), _rows(Y)), np.result_type(X.dtype, Y.dtype))
        return values.reshape(X.shape[0], Y.shape[0])

    def diag(self, X: Array) -> Array:
        if self._takes_blocks:
            return np.concatenate(
                [self(X[i : i + 64], X[i : i + 64]).diagonal() for i in range(0, X.shape[0], 64)]
            )
        return self._of_pairs(((x, x) for x in _rows(X)), X.dtype)


def _rows(X: Array) -> list[Array]:
    return [X[[i]] for i in range(X.shape[0])] if is_sparse(X) else list(X)


class LandmarkEstimator(BaseEstimator):
    """An estimator that works on the Nyström features of a few of its training rows."""

    kernel: Any
    kernel_params: dict[str, Any] | None
    method: str
    tol: float | None
    landmarks: Any
    random_state: Any

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": KERNELS,
        "gamma": [Interval(Real, 0, None, closed="neither"), None],
        "coef0": [Interval(Real, None, None, closed="neither"), None],
        "degree": [NOT_NEGATIVE, None],
        "kernel_params": [dict, None],
        "n_components": [COUNT, None],
        "method": [str],
        "tol": [NOT_NEGATIVE, None],
        "landmarks": "no_validation",
        "random_state": SEED,
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _kernel_of(self, indefinite: bool = False) -> KernelOf | None:
        """What makes the kernel matrix of some points, or None if the input is that matrix."""
        kernel, parameters = self.kernel, dict(self.kernel_params or {})
        given = {name: getattr(self, name) for name in ("gamma", "coef0", "degree")}
        given = {name: value for name, value in given.items() if value is not None}
        if callable(kernel) or kernel in ("precomputed", "matern"):
            if given:
                raise InputError(
                    "Don't pass gamma, coef0 or degree with a callable, precomputed or Matérn "
                    "kernel: its parameters go in kernel_params"
                )
            if callable(kernel):
                return partial(Kernel, kernel=_Pairwise(kernel, parameters))
            return None if kernel == "precomputed" else partial(Kernel, kernel=kernel, **parameters)
        known = {*_PARAMETERS[kernel], "length_scale"}
        parameters = {name: value for name, value in (parameters | given).items() if name in known}
        if kernel not in ("sigmoid", "additive_chi2") and not (
            parameters.get("coef0", 0) < 0 or parameters.get("degree", 0) % 1
        ):
            return partial(Kernel, kernel=kernel, **parameters)
        if not indefinite:
            raise InputError(
                f"this {kernel} kernel is not positive semidefinite, so it has no error to select "
                'by: it needs Nystroem with method="uniform" or with your own landmarks'
            )
        return partial(Kernel, kernel=_Pairwise(kernel, parameters))

    def _find_features(
        self,
        shards: RowShards,
        count: int | None,
        name: str,
        indefinite: bool = False,
        tol: float | None = None,
        steer: Callable[[FeatureMap], Need | None] | None = None,
    ) -> FeatureMap:
        """Find `count` landmarks, a parameter called `name`, and record them as attributes."""
        n, d = shards.shape
        if self.kernel == "precomputed" and n != d:
            raise InputError(f"a precomputed kernel must be a square matrix, not {n}×{d}")
        self.error_: float | None = None
        if self.landmarks is None:
            count = clamped(count, n, name, "n_samples")
            if count is None and self.tol is None:
                raise InputError(f"give {name}, tol or both")
        if self.landmarks is None and (self.method != "uniform" or self.tol is not None):
            options: Any = {
                "tol": tol or self.tol,
                "method": self.method,
                "rng": generator(self.random_state),
                "steer": steer if self.method == "nuclear" and self.tol is None else None,
            }
            found = select_landmarks(shards, self._kernel_of(), count, **options)
            features, self.error_, self.stop_reason_ = (
                found.features,
                found.error,
                found.stop_reason,
            )
        else:
            centres = self._given_centres(shards, count, self._kernel_of(indefinite))
            features = FeatureMap.spectral(centres, reference_of(shards, centres.points))
            self.stop_reason_ = "k" if features.rank == len(centres) else "rank"
        self.components_ = features.centres.points
        self.component_indices_ = features.centres.indices
        return features

    def _given_centres(self, shards: RowShards, count: Any, kernel_of: KernelOf | None) -> Centres:
        n, d = shards.shape
        if self.landmarks is None:
            if n > 2**22 or isinstance(self.random_state, np.random.Generator):
                indices = generator(self.random_state).choice(n, count, replace=False)
            else:  # scikit-learn's own draw
                indices = check_random_state(self.random_state).permutation(n)[:count].copy()
        elif np.ndim(self.landmarks) == 1:
            indices = as_indices(self.landmarks, n, "landmarks")
            if not len(indices):
                raise InputError("landmarks is empty")
        else:
            points = as_matrix(self.landmarks, "landmarks")
            require_finite(points, "landmarks")
            if kernel_of is None or points.shape[1] != d:
                raise InputError(
                    f"landmarks must be positions of rows, or points with {d} features if the "
                    f"kernel is not precomputed, but its shape is {tuple(points.shape)}"
                )
            points = points if is_sparse(points) else to_host(points)
            return Centres(kernel_of, points.astype(shards.dtype), None)
        return Centres(kernel_of, rows_at(shards, indices), indices)

    def _shards(self, X: Any, *, reset: bool = False) -> RowShards:
        if not reset:
            check_is_fitted(self)
        return row_shards(checked_points(self, X, reset=reset, in_place=True))
