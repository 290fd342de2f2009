"""What the kernel estimators share: their kernel's parameters, and finding landmarks."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, is_sparse, to_host
from colsel._base.checks import as_indices, as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel.estimators._inputs import (
    COUNT,
    NOT_NEGATIVE,
    SEED,
    checked_points,
    clamped,
    generator,
    stays_put,
)
from colsel.learning.landmarks import regression_landmarks
from colsel.operators.bandwidth import scale_gamma
from colsel.operators.features import Centres, FeatureMap, KernelOf, fixed_kernel
from colsel.operators.kernel_functions import OnHost, Pairwise
from colsel.operators.kernel_names import PARAMETERS, default_gamma, is_process_kernel, is_scale
from colsel.operators.neighbours import most_are_isolated
from colsel.selection.landmarks import Landmarks, select_landmarks
from colsel.selection.request import checked_request
from colsel.shards.rows import InMemory, RowShards, Shard, reference_of, rows_at
from colsel.shards.sources import row_shards

_PARAMETERS = {**KERNEL_PARAMS, **PARAMETERS}
DECAYING = ("rbf", "laplacian", "matern", "chi2")
"""The kernels that fall from one to zero with distance, and so can be too narrow."""
_WIDTHS = {"gamma", "length_scale"}
_MOST_SHUFFLED = 2**22
"""scikit-learn draws by shuffling all the rows, which is too slow for more than this."""
KERNELS = [StrOptions({*_PARAMETERS, "precomputed"}), callable]


@dataclass(frozen=True)
class _Pairwise(Portable):
    """A kernel that scikit-learn evaluates on the host. Pickled estimators name this class."""

    metric: Any
    parameters: dict[str, Any]

    def __call__(self, X: Array, Y: Array) -> Array:
        return OnHost(pairwise_kernels)(X, Y, metric=self.metric, **self.parameters)


def require_square(shape: tuple[int, int]) -> None:
    """Refuse a precomputed kernel of another shape."""
    if shape[0] != shape[1]:
        raise InputError(f"a precomputed kernel must be a square matrix, not {shape[0]}×{shape[1]}")


class LandmarkEstimator(Portable, BaseEstimator):
    """An estimator that works on the Nyström features of a few of its training rows."""

    kernel: Any
    gamma: Any
    kernel_params: dict[str, Any] | None
    method: str
    tol: float | None
    landmarks: Any
    random_state: Any

    _inherited_gamma: ClassVar[float | None] = None
    """The default gamma of scikit-learn's namesake, which takes no account of the data's units."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": KERNELS,
        "gamma": [
            Interval(Real, 0, None, closed="neither"),
            StrOptions({"scale"}),
            HasMethods("__dlpack__"),
            None,
        ],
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Pickles of the first release have no gamma_.
        if "components_" in state and "gamma_" not in state:
            self.gamma_ = self._gamma_for(self.n_features_in_)

    def _kernel_parameters(self) -> dict[str, Any]:
        """The parameters that a named kernel has. As in scikit-learn, others are ignored."""
        if callable(self.kernel) or self.kernel not in _PARAMETERS:
            return {}
        own = {name: getattr(self, name) for name in ("gamma", "coef0", "degree")}
        given = dict(self.kernel_params or {})
        for name, value in own.items():
            # "scale" gives way to a width in kernel_params.
            if value is not None and not (is_scale(value) and given.keys() & _WIDTHS):
                given[name] = value
        known = {*_PARAMETERS[self.kernel], "length_scale"}
        return {name: value for name, value in given.items() if name in known}

    def _gamma_for(self, n_features: int) -> Any:
        """The gamma that was asked for, or its default; None if the kernel has no use for one."""
        if callable(self.kernel) or "gamma" not in _PARAMETERS.get(self.kernel, ()):
            return None
        parameters = self._kernel_parameters()
        if parameters.get("gamma") is None and "length_scale" not in parameters:
            return default_gamma(self.kernel, n_features)
        return parameters.get("gamma")

    def _settle_kernel(self, shards: RowShards) -> None:
        """Set `gamma_` from all the training rows. Every `fit` calls this before `_kernel_of`.

        It refuses a default gamma under which the rows have nothing to do with each other. A gamma
        that the user chose is taken as it is.
        """
        self.gamma_ = self._gamma_for(shards.shape[1])
        if is_scale(self.gamma_):
            self.gamma_ = scale_gamma(shards, self.kernel)
            return
        if hasattr(self.gamma_, "__dlpack__"):
            self.gamma_ = to_host(self.gamma_).item()
            return
        chosen = self.gamma != self._inherited_gamma or _WIDTHS & set(self.kernel_params or ())
        if chosen or self.kernel not in DECAYING:
            return
        kernel_of = self._kernel_of()
        assert kernel_of is not None
        if most_are_isolated(shards, kernel_of):
            raise InputError(
                f"with scikit-learn's default of gamma={self.gamma_:.3g}, the {self.kernel} kernel "
                "of these points is all but the identity matrix, so nothing can be learned from "
                f'it: pass gamma="scale" (here {scale_gamma(shards, self.kernel):.3g}), or '
                "standardize the features"
            )

    def _kernel_of(self, indefinite: bool = False) -> KernelOf | None:
        """What makes the kernel matrix of some points, or None if the input is that matrix."""
        kernel = self.kernel
        if is_process_kernel(kernel):
            return fixed_kernel(_Pairwise(kernel, dict(self.kernel_params or {})), {})
        if callable(kernel):
            return fixed_kernel(Pairwise(kernel, dict(self.kernel_params or {})), {})
        if kernel == "precomputed":
            return None
        parameters = self._kernel_parameters()
        if self.gamma_ is not None:
            parameters["gamma"] = self.gamma_
        if self._is_semidefinite():
            return fixed_kernel(kernel, parameters)
        if not indefinite:
            raise InputError(
                f"this {kernel} kernel is not positive semidefinite, so it has no error to select "
                'by: it needs Nystroem with method="uniform" or with your own landmarks'
            )
        return fixed_kernel(_Pairwise(kernel, parameters), {})

    def _is_semidefinite(self) -> bool:
        """Whether the kernel may be taken as positive semidefinite."""
        if self.kernel in ("sigmoid", "additive_chi2"):
            return False
        parameters = self._kernel_parameters()
        return parameters.get("coef0", 0) >= 0 and parameters.get("degree", 0) % 1 == 0

    def _find_landmarks(
        self,
        shards: RowShards,
        count: int | None,
        name: str,
        indefinite: bool = False,
        tol: float | None = None,
        ridge: tuple[float, bool] | None = None,
    ) -> Landmarks:
        """Find `count` landmarks, a parameter called `name`, and record them as attributes.

        With `ridge`, a penalty and whether there is an intercept, they are picked for the targets.
        """
        n = shards.shape[0]
        if self.kernel == "precomputed":
            require_square(shards.shape)
        if self.landmarks is None:
            count = clamped(count, n, name, "n_samples")
            if count is None and self.tol is None:
                raise InputError(f"give {name}, tol or both")
        if self.landmarks is None and (self.method != "uniform" or self.tol is not None):
            rng = generator(self.random_state, self.method)
            request = checked_request(n, count, tol=tol or self.tol, method=self.method, rng=rng)
            if ridge and self.method == "nuclear" and self.tol is None:
                found = regression_landmarks(shards, self._kernel_of(), request, *ridge)
            else:
                found = select_landmarks(shards, self._kernel_of(), request)
        else:
            centres = self._given_centres(shards, count, self._kernel_of(indefinite))
            features = FeatureMap.spectral(centres, reference_of(shards, centres.points))
            found = Landmarks(
                features, None, None, "k" if features.rank == len(centres) else "rank"
            )
        self._record(found.features.centres, found.error, found.stop_reason)
        self.plan_ = found.plan
        return found

    def _record(self, centres: Centres, error: float | None, stop_reason: str) -> None:
        self.components_ = centres.points
        self.component_indices_ = centres.indices
        self.error_ = error
        self.stop_reason_ = stop_reason

    def _given_centres(self, shards: RowShards, count: Any, kernel_of: KernelOf | None) -> Centres:
        n, d = shards.shape
        if self.landmarks is None:
            if n > _MOST_SHUFFLED or isinstance(self.random_state, np.random.Generator):
                indices = generator(self.random_state, self.method).choice(n, count, replace=False)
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
        X = checked_points(self, X, reset=reset, in_place=True)
        return row_shards(X) if stays_put(X) else InMemory(Shard(0, X))
