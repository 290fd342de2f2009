"""Sensor placement, and reconstruction of a field from its sensors."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import norm
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from colsel._base.arrays import Array
from colsel._base.caller import warn
from colsel._base.checks import check_constraints
from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel.estimators._inputs import (
    COUNT,
    FLOATS,
    NOT_NEGATIVE,
    SEED,
    KeepsPrecision,
    clamped,
    generator,
    positions,
)
from colsel.learning.sensors import place_sensors
from colsel.selection.request import checked_request
from colsel.selection.run import MakeRule
from colsel.selection.spaced import Spaced


class SensorPlacement(OneToOneFeatureMixin, KeepsPrecision, Portable, BaseEstimator):
    """Pick the sites whose readings best predict a field, and rebuild the field from them.

    Rows of `X` are snapshots, and columns are sites. Each sensor is the one that lowers the
    expected squared error most, for a Gaussian field with the snapshots' mean and modes. What the
    modes will miss at each site is estimated too, so nothing needs tuning against overfitting.

    Args:
        n_sensors: Any number, more than the modes too.
        n_modes: How many leading modes to use. The default is 3·n_sensors + 30, or all of them
            if there are at most twice that many.
        noise: The standard deviation of the sensors' errors, beyond what the snapshots hold.
        include: Sites that must have a sensor: positions, column names or a boolean mask.
        exclude: Sites that must not. The field is still rebuilt there.
        mask: Sites that are no part of the field, such as land. So are the sites that are NaN or
            masked in every snapshot. The rebuilt field is NaN there.
        min_distance: No new sensor is nearer than this to another. If fewer than `n_sensors` fit,
            you get those, with a warning.
        coordinates: Where the sites are, for `min_distance`: a number or a row for each site.
        method: How to select, as in `colsel.nystrom`.
        refine: Improve the sites by swaps.
        random_state: The seed. Among thousands of sites, picks after the tenth use sampled scores.

    Attributes:
        sensors_: The sites, in the order they were picked. `transform` reads them in that order.
        mask_: Whether each site is masked.
        std_: The standard deviation of the rebuilt field at each site, while all sensors work.
        n_modes_: The number of modes that were used.

    Examples:
        >>> import numpy as np
        >>> from colsel.estimators import SensorPlacement
        >>> snapshots = np.outer(np.arange(10.0), [1, 2, 3])
        >>> placement = SensorPlacement(1, exclude=[1, 2]).fit(snapshots)
        >>> placement.reconstruct([4.0]).round(3)
        array([ 4.,  8., 12.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_sensors": [COUNT],
        "n_modes": [COUNT, None],
        "noise": [NOT_NEGATIVE],
        "include": "no_validation",
        "exclude": "no_validation",
        "mask": "no_validation",
        "min_distance": [NOT_NEGATIVE],
        "coordinates": "no_validation",
        "method": [str],
        "refine": ["boolean"],
        "random_state": SEED,
    }

    def __init__(
        self,
        n_sensors: int = 10,
        *,
        n_modes: int | None = None,
        noise: float = 0.0,
        include: Any = None,
        exclude: Any = None,
        mask: Any = None,
        min_distance: float = 0.0,
        coordinates: Any = None,
        method: str = "nuclear",
        refine: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_sensors = n_sensors
        self.n_modes = n_modes
        self.noise = noise
        self.include = include
        self.exclude = exclude
        self.mask = mask
        self.min_distance = min_distance
        self.coordinates = coordinates
        self.method = method
        self.refine = refine
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of the first release have no least distance.
        super().__setstate__({"min_distance": 0.0, "coordinates": None, **state})

    def _snapshots(self, X: Any, reset: bool = False) -> Array:
        if not reset:
            check_is_fitted(self)
        return validate_data(self, _filled(X), reset=reset, dtype=FLOATS, ensure_all_finite=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Place the sensors. `y` is not used."""
        self._validate_params()
        X = self._snapshots(X, reset=True)
        n = X.shape[1]
        names = getattr(self, "feature_names_in_", None)
        include, exclude, masked = (
            positions(getattr(self, name), n, names, name)
            for name in ("include", "exclude", "mask")
        )

        # Only a site that is NaN in the first snapshot can be NaN in all.
        self.mask_ = np.isnan(X[0])
        self.mask_[self.mask_] = np.isnan(X[:, self.mask_]).all(axis=0)
        self.mask_[masked] = True
        if self.mask_[include].any():
            raise InputError(f"include has the masked site {include[self.mask_[include]][0]}")
        field = np.flatnonzero(~self.mask_)
        exclude = exclude[~self.mask_[exclude]]
        if len(field) == len(exclude):
            raise InputError("every site is masked or excluded")
        count = clamped(self.n_sensors, len(field) - len(exclude), "n_sensors", "the free sites")
        check_constraints(include, exclude, n, count)

        # Selection numbers the sites within the field.
        request = checked_request(
            len(field),
            count,
            include=field.searchsorted(include),
            exclude=field.searchsorted(exclude),
            method=self.method,
            refine=self.refine,
            progress=False,
            rng=generator(self.random_state, self.method),
        )
        make_rule = self._spacing(field)
        snapshots = _read(X, field).astype(float, copy=False)
        self._sensors = place_sensors(snapshots, request, self.n_modes, self.noise, make_rule)
        self.sensors_ = field[self._sensors.sites]
        self.n_modes_ = self._sensors.modes.shape[1]
        if make_rule and len(self.sensors_) < count:
            warn(
                f"placed only {len(self.sensors_)} of {count} sensors: every other site is within "
                f"min_distance={self.min_distance:g} of one"
            )
        return self

    def _spacing(self, field: Array) -> MakeRule | None:
        """The rule that keeps sensors apart among the sites of the `field`, if they must be."""
        if not self.min_distance:
            return None
        if self.coordinates is None:
            raise InputError("min_distance needs the sites' coordinates")
        if self.method != "nuclear" or self.refine:
            raise InputError('min_distance works only with method="nuclear", and without refine')
        places = np.asarray(_filled(self.coordinates), float)
        n = len(self.mask_)
        if places.ndim not in (1, 2) or len(places) != n:
            raise InputError(
                f"coordinates must have a row for each of {n} sites, not the shape {places.shape}"
            )
        places = places.reshape(n, -1)[field]
        unknown = field[~np.isfinite(places).all(axis=1)]
        if len(unknown):
            raise InputError(f"the coordinates of site {unknown[0]} are NaN or inf")
        return partial(Spaced, places, self.min_distance)

    @property
    def std_(self) -> Array:
        return self._with_masked(self._sensors.deviations())

    def _with_masked(self, values: Array) -> Array:
        """`values` at the sites of the field, and NaN at the others."""
        if not self.mask_.any():
            return values
        everywhere = np.full((*values.shape[:-1], len(self.mask_)), np.nan, values.dtype)
        everywhere[..., ~self.mask_] = values
        return everywhere

    def transform(self, X: Any) -> Array:
        """The sensors' readings, `X[:, sensors_]`."""
        X = self._snapshots(X)
        _read(X, np.flatnonzero(~self.mask_))
        return X[:, self.sensors_]

    def reconstruct(self, readings: Any, return_std: bool = False) -> Any:
        """The field at every site, for one vector of readings or for each row of a matrix.

        A reading that is NaN or masked is that of a dead sensor, and the others make up for it.
        With `return_std`, it also returns the standard deviation of each value.
        """
        check_is_fitted(self)
        readings = check_array(
            _filled(readings), dtype=FLOATS, ensure_2d=False, ensure_all_finite="allow-nan"
        )
        if readings.shape[-1] != len(self.sensors_):
            raise InputError(f"got {readings.shape[-1]} readings for {len(self.sensors_)} sensors")
        table = np.atleast_2d(readings)
        results = np.empty((1 + bool(return_std), len(table), np.sum(~self.mask_)), readings.dtype)
        for rows, sensors, values in self._sensors.by_working_sensors(table):
            results[0, rows] = sensors.reconstruct(values)
            if return_std:
                results[1, rows] = sensors.deviations()
        results = self._with_masked(results).reshape(len(results), *readings.shape[:-1], -1)
        return tuple(results) if return_std else results[0]

    def inverse_transform(self, X: Any) -> Array:
        """`reconstruct`, under the name that a `Pipeline` calls."""
        return self.reconstruct(X)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the root mean squared error of rebuilding the snapshots `X` from their sensors."""
        X = self._snapshots(X)
        truth = _read(X, np.flatnonzero(~self.mask_))
        gaps = self._sensors.reconstruct(X[:, self.sensors_]) - truth
        return -float(norm(gaps.ravel(), check_finite=False)) / gaps.size**0.5  # BLAS rescales

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the sensors' sites."""
        return super().get_feature_names_out(input_features)[self.sensors_]


def _filled(X: Any) -> Any:
    """`X`, with NaN for the masked entries of a masked array."""
    return np.ma.filled(X.astype(np.result_type(X, np.float32)), np.nan) if np.ma.isMA(X) else X


def _read(X: Array, sites: Array) -> Array:
    values = X if len(sites) == X.shape[1] else X.take(sites, axis=1)
    finite = np.isfinite(values)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(
            f"X[{row}, {sites[column]}] is NaN or inf, but that site is part of the field: "
            "fill the gap, or put the site in mask"
        )
    return values
