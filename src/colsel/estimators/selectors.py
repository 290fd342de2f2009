"""Selection of the features, or the samples, that best reproduce all the others."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, _safe_indexing, check_array, indexable
from sklearn.utils._param_validation import Interval, RealNotInt
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, Indices
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel.decompositions.cx import cx
from colsel.estimators._inputs import (
    COUNT,
    FLOATS,
    NOT_NEGATIVE,
    SEED,
    KeepsPrecision,
    checked_points,
    clamped,
    generator,
    positions,
)

_SIZE = [COUNT, Interval(RealNotInt, 0, 1, closed="right"), None]


class _Selector(BaseEstimator):
    method: str
    tol: float | None
    refine: bool
    include: Any
    exclude: Any
    random_state: Any

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "method": [str],
        "tol": [NOT_NEGATIVE, None],
        "refine": ["boolean"],
        "include": "no_validation",
        "exclude": "no_validation",
        "random_state": SEED,
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _select(self, X: Any, axis: int, name: str) -> Self:
        self._validate_params()
        X = checked_points(self, X, reset=True)
        size = getattr(self, name)
        n = X.shape[axis]
        names = getattr(self, "feature_names_in_", None) if axis else None
        include = positions(self.include, n, names, "include")
        exclude = positions(self.exclude, n, names, "exclude")

        # A fraction, or the default of a half, must leave room for include and exclude.
        count = size
        left = max(n - len(exclude), 1)
        if isinstance(size, RealNotInt) or (size is None and self.tol is None):
            count = min(max(int(n * (size or 0.5)), len(include), 1), left)
        count = clamped(count, left, name, "n_features" if axis else "n_samples")

        found = cx(
            X,
            count,
            axis=axis,
            tol=self.tol,
            method=self.method,
            refine=self.refine,
            include=include,
            exclude=exclude,
            rng=generator(self.random_state, self.method),
            progress=False,
        )
        if found.stop_reason == "rank" and size is not None:
            warn(f"selected only {len(found.indices)} of {count}: they already span all of X")
        self.indices_ = found.indices
        self.coefficients_ = found.coefficients
        self.plan_ = found.plan
        self.error_ = found.error
        self.errors_ = found.errors
        self.stop_reason_ = found.stop_reason
        self.support_ = np.zeros(n, bool)
        self.support_[found.indices] = True
        return self


class ColumnSelector(SelectorMixin, KeepsPrecision, _Selector):
    """Keep the features from which all the features are best rebuilt by least squares.

    It does not look at `y`, and it neither centres nor scales: put a scaler before it if the
    features' units differ. `transform` keeps the features in their original order.

    Args:
        n_features_to_select: A count or a fraction. None is half, or as many as `tol` needs.
            It stops early, with a warning, once the picks span all the features.
        method: How to select, as in `colsel.cx`.
        tol: Stop at this relative error in the Frobenius norm.
        refine: Improve the picks by swaps.
        include: Features that must be kept, by position or by name.
        exclude: Features that must not be kept.
        random_state: The seed, for the methods that draw.

    Attributes:
        indices_: The picks, in the order they were made.
        support_: The picks, as a mask.
        coefficients_: `X ≈ X[:, indices_] @ coefficients_`.
        error_: The relative error of that, in the Frobenius norm.
        errors_: That error after each pick.
        stop_reason_: "k", "tol" or "rank".

    Examples:
        >>> from colsel.estimators import ColumnSelector
        >>> X = [[1, 0, 5], [2, 0, 1], [3, 0, 4]]
        >>> ColumnSelector(2).fit(X).get_support().tolist()
        [True, False, True]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Selector._parameter_constraints,
        "n_features_to_select": _SIZE,
    }

    def __init__(
        self,
        n_features_to_select: float | None = None,
        *,
        method: str = "nuclear",
        tol: float | None = None,
        refine: bool = False,
        include: Any = None,
        exclude: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.method = method
        self.tol = tol
        self.refine = refine
        self.include = include
        self.exclude = exclude
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the features."""
        return self._select(X, 1, "n_features_to_select")

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def reconstruct(self, X: Any) -> Array:
        """All the features, from those that `transform` kept. `inverse_transform` gives zeros."""
        check_is_fitted(self)
        X = check_array(X, accept_sparse="csr", dtype=FLOATS)
        if X.shape[1] != len(self.indices_):
            raise InputError(f"X has {X.shape[1]} features, but {len(self.indices_)} were selected")
        return X @ self.coefficients_[np.argsort(self.indices_)]


class SampleSelector(_Selector):
    """Keep the samples from which all the samples are best rebuilt: `ColumnSelector` for rows.

    A scikit-learn transformer may not drop rows, so it has `fit_resample`, as the samplers of
    imbalanced-learn do. Its other parameters and its attributes are those of `ColumnSelector`,
    with `X ≈ coefficients_ @ X[indices_]`.

    Args:
        n_samples_to_select: A count or a fraction. None is half, or as many as `tol` needs.
            It stops early, with a warning, once the picks span all the samples. To keep more
            samples than there are features, select among `Nystroem` features.

    Examples:
        >>> from colsel.estimators import SampleSelector
        >>> SampleSelector(2).fit_resample([[1, 0], [0, 0], [0, 2]], ["a", "b", "c"])
        ([[1, 0], [0, 2]], ['a', 'c'])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Selector._parameter_constraints,
        "n_samples_to_select": _SIZE,
    }

    def __init__(
        self,
        n_samples_to_select: float | None = None,
        *,
        method: str = "nuclear",
        tol: float | None = None,
        refine: bool = False,
        include: Any = None,
        exclude: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_samples_to_select = n_samples_to_select
        self.method = method
        self.tol = tol
        self.refine = refine
        self.include = include
        self.exclude = exclude
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the samples."""
        return self._select(X, 0, "n_samples_to_select")

    def get_support(self, indices: bool = False) -> Indices:
        """The picks as a mask, or as sorted positions."""
        check_is_fitted(self)
        return np.flatnonzero(self.support_) if indices else self.support_

    def fit_resample(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """Select the samples, and return their rows of `X` and `y` in the original order."""
        X, y = indexable(X, y)
        rows = self.fit(X).get_support(indices=True)
        return _safe_indexing(X, rows), None if y is None else _safe_indexing(y, rows)
