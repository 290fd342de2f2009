"""Gaussian process regression that tunes itself."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.gaussian_process import kernels
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, Options
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, is_dask, is_sparse, like, namespace, on_host, to_host
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.estimators._inputs import COUNT, NOT_NEGATIVE, SEED, checked_points, generator
from colsel.estimators._landmarks import LandmarkEstimator
from colsel.estimators._regressor import Regressor, checked_targets, require_targets
from colsel.learning.error_bars import ErrorBars
from colsel.learning.evidence import SMOOTHNESSES, matern
from colsel.learning.hyperparameters import TUNING_ROWS, Tuned, learn
from colsel.learning.moments import feature_moments
from colsel.learning.posterior import (
    Conditioned,
    Posterior,
    exact_posterior,
    landmark_posterior,
    left_out,
)
from colsel.learning.ridge import NormalEquations
from colsel.learning.samples import Sample, Standardized
from colsel.learning.units import Units
from colsel.operators.features import Centres, KernelOf
from colsel.shards.rows import InMemory, RowShards, Shard, rows_at
from colsel.shards.sources import row_shards

_ROWS_EACH = 2
"""Up to this many rows for each landmark allowed, the exact fit costs less than landmarks do."""
_HELD_OUT = 3000
"""The most rows that judge the landmarks and the error bars. They give a coverage to 0.4%."""
_FEWEST_HELD_OUT = 30
"""Fewer would set the error bars by chance."""
_HELD_OUT_SHARE = 0.2
"""The most of all the rows that are held out."""
_FEW_COPIES = 0.05
"""A larger share of copied rows would narrow exact error bars, so each then counts once."""
_FIRST_LANDMARKS = 250
_LEAST_GAIN = 0.02
"""Doubling the landmarks is repaid if it lowers the held-out mean squared error by this share."""
_POSITIVE = Interval(Real, 0, None, closed="neither")


class GaussianProcessRegressor(Regressor, LandmarkEstimator):
    """Regression with error bars, which needs no argument and takes any number of rows.

    The kernel is amplitude² times a Matérn kernel with a length scale for each feature, plus
    noise². What you do not give is learned from the evidence of up to 2,000 rows. The fit is exact
    up to twice `max_components` rows. Beyond that it reads the rows in blocks, and doubles its
    landmarks while that lowers the error on held-out rows.

    `X` may also be a torch, CuPy or Dask array, and predictions are then of that kind.

    Args:
        kernel: "matern" or "rbf". scikit-learn's kernel objects are refused.
        nu: The smoothness of "matern": 0.5, 1.5, 2.5, or `np.inf` for "rbf".
        length_scale: One number or one for each feature, in the features' units.
        amplitude: The prior standard deviation of the function, in the units of `y`.
        noise: The standard deviation of the noise, in the units of `y`. It counts as at least
            3·10⁻⁶ of the amplitude.
        normalize_y: Whether the prior mean is that of `y`, and `kernel_` and the evidence are those
            of the standardized `y`, as in scikit-learn. Otherwise the prior mean is zero.
        calibrate: Whether to correct the error bars by the errors on rows left out. They are never
            corrected if you give `amplitude` or `noise`.
        n_components: Fit on this many landmarks.
        max_components: The most landmarks to take, if `n_components` is not given.
        method: As for `Nystroem`.
        landmarks: As for `Nystroem`.
        random_state: Seeds the samples of rows.

    Attributes:
        nu_: The smoothness.
        length_scale_: One for each feature. That of a constant feature is infinite.
        amplitude_: The amplitude.
        noise_: The noise that the error bars include.
        feature_importances_: Each feature's standard deviation over its length scale, as shares.
        kernel_: The kernel of the fit, before any calibration, as scikit-learn's object.
        log_marginal_likelihood_value_: The log evidence; on landmarks, a lower bound on it.
        solver_: "direct" or "landmarks".
        components_: The landmarks, or all the rows.
        component_indices_: Their positions in the training data.
        error_: The landmarks' relative trace error, as for `Nystroem`.
        estimators_: If `y` is a matrix, a model for each column, which has the attributes above.
            The whole has the sum of their evidence, and the mean of their importances.

    Examples:
        >>> import numpy as np
        >>> from colsel.estimators import GaussianProcessRegressor
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(0, 6, (300, 2))
        >>> model = GaussianProcessRegressor().fit(X, np.sin(X[:, 0]) + rng.normal(0, 0.1, 300))
        >>> mean, std = model.predict([[1.57, 3.0]], return_std=True)
        >>> mean.round(1), std.round(1), model.feature_importances_.round()
        (array([1.]), array([0.1]), array([1., 0.]))
    """

    tol = None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": "no_validation",
        "nu": [Options(Real, set(SMOOTHNESSES)), None],
        "length_scale": [_POSITIVE, "array-like", None],
        "amplitude": [_POSITIVE, None],
        "noise": [NOT_NEGATIVE, None],
        "normalize_y": ["boolean"],
        "calibrate": ["boolean"],
        "n_components": [COUNT, None],
        "max_components": [COUNT],
        "method": [str],
        "landmarks": "no_validation",
        "random_state": SEED,
    }

    def __init__(
        self,
        kernel: str = "matern",
        *,
        nu: float | None = None,
        length_scale: Any = None,
        amplitude: float | None = None,
        noise: float | None = None,
        normalize_y: bool = True,
        calibrate: bool = True,
        n_components: int | None = None,
        max_components: int = 2000,
        method: str = "nuclear",
        landmarks: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.length_scale = length_scale
        self.amplitude = amplitude
        self.noise = noise
        self.normalize_y = normalize_y
        self.calibrate = calibrate
        self.n_components = n_components
        self.max_components = max_components
        self.method = method
        self.landmarks = landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        # It has no gamma_ for old pickles to lack.
        BaseEstimator.__setstate__(self, state)

    def fit(self, X: Any, y: Any) -> Self:
        """Fit one target, or a process of its own for each column of `y`."""
        self._validate_params()
        self._require_named_kernel()
        require_targets(self, y)
        _require_dense(X)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        X = checked_points(self, X, reset=True, in_place=True)
        y = checked_targets(self, y)
        if len(y.shape) == 1:
            self._fit(row_shards(X, y))
            return self

        # Targets differ in their noise and in the features that matter, so they share nothing.
        table = getattr(y, "iloc", y)
        self.estimators_ = [clone(self).fit(X, table[:, j]) for j in range(y.shape[1])]
        evidences = [model.log_marginal_likelihood_value_ for model in self.estimators_]
        self.log_marginal_likelihood_value_ = sum(evidences)
        shares = [model.feature_importances_ for model in self.estimators_]
        self.feature_importances_ = np.mean(shares, axis=0)
        return self

    def _require_named_kernel(self) -> None:
        if not (isinstance(self.kernel, str) and self.kernel in ("matern", "rbf")):
            raise InputError(
                f'kernel must be "matern" or "rbf", not {self.kernel!r}: leave it out to have the '
                "kernel learned, or fix its parts with nu, length_scale, amplitude and noise"
            )
        if self.kernel == "rbf" and self.nu not in (None, math.inf):
            raise InputError(f'nu={self.nu} needs kernel="matern"')

    def _fit(self, shards: RowShards) -> None:
        n = shards.shape[0]
        grows = self.landmarks is None and self.n_components is None
        most_rows = self.n_components or _ROWS_EACH * self.max_components
        exact = self.landmarks is None and n <= most_rows
        calibrated = self.calibrate and self.amplitude is None and self.noise is None

        # One sample serves the tuning, and the exact fit or the judging of landmarks.
        units = Units.of(shards, self.normalize_y)
        standard = Standardized(shards, units.mean, units.target, np.empty(0, np.intp))
        count = n if exact else TUNING_ROWS + _HELD_OUT
        sample = Sample.draw(standard, count, generator(self.random_state))
        distinct = sample.without_copies()
        held = int(min(_HELD_OUT_SHARE * n, _HELD_OUT) * len(distinct) / len(sample))
        if exact or not (calibrated or grows) or _HELD_OUT_SHARE * n < _FEWEST_HELD_OUT:
            held = 0
        nu = math.inf if self.kernel == "rbf" else self.nu
        tuned = learn(distinct[held:], units, nu, self.length_scale, self.amplitude, self.noise)
        self.nu_ = tuned.nu
        self.length_scale_ = tuned.length_scales
        bars = ErrorBars(1.0, tuned.alpha)
        amplitude = math.sqrt(tuned.signal)

        if exact:
            rows = sample
            if self.noise is None and len(distinct) < (1 - _FEW_COPIES) * n:
                rows = distinct
            fitted = self._exactly(rows[np.argsort(rows.indices)], tuned.alpha)
            n = len(rows)
            if calibrated:
                residuals, variances = left_out(fitted.posterior, tuned.alpha)
                bars = bars.times(tuned.optimism).covering(residuals / amplitude, variances)
        else:
            fitted, residuals, variances = self._on_landmarks(
                standard, distinct[:held], tuned, units
            )
            if calibrated and held:
                record = residuals / amplitude, variances
                bars = bars.refitted(*record).covering(*record)
        self._publish(fitted, n, tuned, bars, units)

    def _kernel_of(self, indefinite: bool = False) -> KernelOf:
        return matern(self.length_scale_, self.nu_)

    def _exactly(self, rows: Sample, alpha: float) -> Conditioned:
        self.solver_ = "direct"
        self._record(Centres(None, rows.X, rows.indices), 0.0, "k")
        return exact_posterior(Shard(0, rows.X, rows.y), self._kernel_of(), alpha)

    def _on_landmarks(
        self, shards: Standardized, held_out: Sample, tuned: Tuned, units: Units
    ) -> tuple[Conditioned, Floats, Floats]:
        """The fit, and the residuals and variances at `held_out` of the fit without those rows."""
        self.solver_ = "landmarks"
        others = replace(shards, held_out=held_out.indices)
        earlier = math.inf
        for count in self._counts():
            found = self._find_landmarks(others, count, "n_components", ridge=(tuned.alpha, False))
            equations = NormalEquations.of(others, found, intercept=False)
            if not len(held_out):
                fitted = landmark_posterior(equations, tuned.alpha, units.squares)
                return fitted, np.empty(0), np.empty(0)
            mean = equations.solve(np.array([tuned.alpha]))
            residuals = (held_out.y - mean(held_out.shard))[:, 0]
            error = np.mean(residuals**2)

            # A small gain proves nothing while the landmarks miss much of the prior's variance.
            missed = 1 - equations.moments.scatter.trace() / equations.moments.weight
            missed *= tuned.signal
            stalled = error > (1 - _LEAST_GAIN) * earlier and missed < error / 2
            if stalled or missed < _LEAST_GAIN * error or found.stop_reason == "rank":
                break
            earlier = error

        # Record the variances at the held-out rows, and only then let those count.
        posterior = landmark_posterior(equations, tuned.alpha, units.squares).posterior
        variances = posterior(held_out.shard)[:, 1]
        moments = feature_moments(InMemory(held_out.shard), found.features).about_zero()
        equations = replace(equations, moments=equations.moments.merge(moments))
        return landmark_posterior(equations, tuned.alpha, units.squares), residuals, variances

    def _counts(self) -> list[int | None]:
        """The numbers of landmarks to try, each twice the one before."""
        if self.landmarks is not None or self.n_components is not None:
            return [self.n_components]
        halvings = max(int(math.log2(self.max_components / _FIRST_LANDMARKS)), 0)
        return [self.max_components >> times for times in range(halvings, -1, -1)]

    def _publish(
        self, fitted: Conditioned, n: int, tuned: Tuned, bars: ErrorBars, units: Units
    ) -> None:
        """Set the fitted attributes, in the user's units."""
        self._posterior = fitted.posterior
        self._units = units
        self._bars = bars
        self.amplitude_ = units.target * math.sqrt(tuned.signal)
        self.noise_ = self.amplitude_ * math.sqrt(bars.noise)
        relevance = units.features / self.length_scale_
        self.feature_importances_ = relevance / (relevance.sum() or 1.0)

        # scikit-learn states the kernel and the evidence for y as `normalize_y` leaves it.
        unit = 1.0 if self.normalize_y else units.target
        signal = tuned.signal * unit**2
        shape = kernels.Matern(self.length_scale_, "fixed", self.nu_)
        white = kernels.WhiteKernel(tuned.alpha * signal, "fixed")
        self.kernel_ = kernels.ConstantKernel(signal, "fixed") * shape + white
        self.log_marginal_likelihood_value_ = fitted.evidence(n, tuned.signal) - n * math.log(unit)

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, with_noise: bool = True
    ) -> Any:
        """The mean at the rows of `X`, and their standard deviations or covariance if asked for.

        These are of new observations; or of the function itself, if not `with_noise`. Several
        targets lie along the last axis.
        """
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        check_is_fitted(self)
        _require_dense(X)
        shards = self._shards(X)
        if not hasattr(self, "estimators_"):
            parts = self._predicted(shards, return_std, return_cov, with_noise)
        else:
            each = [
                model._predicted(shards, return_std, return_cov, with_noise)
                for model in self.estimators_
            ]
            parts = tuple(map(_side_by_side, zip(*each, strict=True)))
        return parts if return_std or return_cov else parts[0]

    def _predicted(
        self, shards: RowShards, return_std: bool, return_cov: bool, with_noise: bool
    ) -> tuple[Array, ...]:
        """The mean of the one target, and what else is asked for."""
        noise = self.noise_**2 if with_noise else 0.0
        if return_std:
            columns = shards.map(partial(_forecast, self._posterior, self._bars), (2,), float)
        else:
            columns = self._posterior.mean.over(shards)
        mean = self._units.mean + self._units.target * columns[:, 0]
        if return_std:
            return mean, (self.amplitude_**2 * columns[:, 1] + noise) ** 0.5
        if not return_cov:
            return (mean,)
        n = shards.shape[0]
        require_memory(32.0 * n * n, f"the covariance of {n:,} rows", "ask for return_std")
        covariance = self._posterior.covariance(on_host(rows_at(shards, np.arange(n))))
        scales = self.amplitude_ * np.sqrt(self._bars.stretches(covariance.diagonal()))
        covariance *= np.outer(scales, scales)
        covariance.flat[:: n + 1] += noise
        return mean, like(covariance, mean)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, *, with_noise: bool = True
    ) -> Floats:
        """Joint draws at the rows of `X`, along the last axis of a NumPy array.

        They are of new observations; or of the function itself, if not `with_noise`.
        """
        mean, covariance = map(to_host, self.predict(X, return_cov=True, with_noise=with_noise))
        rng = generator(random_state)
        n = len(mean)
        draws = np.empty((*mean.shape, n_samples))
        for target in np.ndindex(mean.shape[1:]):
            # Close rows make the covariance singular, so its root comes from eigenvectors.
            values, vectors = np.linalg.eigh(covariance[:, :, *target])
            root = vectors * np.sqrt(values.clip(min=0))
            draws[:, *target] = root @ rng.standard_normal((n, n_samples))
        return mean[..., None] + draws


def _forecast(posterior: Posterior, bars: ErrorBars, shard: Shard) -> Array:
    """The mean and the calibrated variance of the function, as two columns."""
    columns = posterior(shard)
    columns[:, 1] *= bars.stretches(columns[:, 1])
    return columns


def _require_dense(X: Any) -> None:
    if is_sparse(X):
        raise InputError("sparse X is not supported with a scale for each feature: use X.toarray()")


def _side_by_side(parts: tuple[Array, ...]) -> Array:
    """The targets' arrays along a last axis. As in scikit-learn, a single target has none."""
    if len(parts) == 1:
        return parts[0]
    xp = np if is_dask(parts[0]) else namespace(parts[0])
    return xp.stack(parts, axis=-1)
