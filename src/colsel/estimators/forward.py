"""Selection of the features that best predict a target."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _check_sample_weight

from colsel._base.arrays import Array, Indices, to_host
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.estimators._features import FeatureSelector
from colsel.estimators._inputs import checked_points, generator
from colsel.estimators._regressor import require_targets
from colsel.learning.features import Labelled, best_count, fit_forward, held_out_errors
from colsel.selection.request import checked_request

_FEW_CLASSES = 20
"""Whole numbers with no more values than this are taken for classes. If they are a scale after
all, little is lost: a feature that predicts the number also tells its values apart."""
_EVEN_CLASSES = 0.2
"""Codes for more classes are told from counts by the rarest having this share of the usual size."""


class ForwardSelector(FeatureSelector):
    """Keep the features from which `y` is best predicted by least squares with an intercept.

    Each pick is the feature that lowers the error most, given the earlier ones, so a near-copy of
    a pick is passed over. The units of the features and of the targets do not matter. Classes are
    predicted by their indicators, as in linear discriminant analysis. `transform` keeps the
    features in their original order.

    Args:
        n_features_to_select: A count or a fraction. None lets cross-validation choose, unless
            `tol` is given. It stops early, with a warning, once no feature adds anything.
        cv: The folds that choose the count: a number of shuffled ones, a splitter, or the splits.
        tol: Stop at this `error_`.
        targets: "numbers", "classes" or "auto". By "auto", text, booleans and categories are
            classes. So are whole numbers that repeat at most 20 values, or that run from 0 or 1
            with each about as frequent as the others.
        refine: Improve the picks by swaps, which can undo one that only looked best at first.
        include: Features that must be kept, by position or by name.
        exclude: Features that must not be kept.
        random_state: The seed that shuffles the folds.

    Attributes:
        indices_: The picks, in the order they were made.
        support_: The picks, as a mask.
        coef_: `y ≈ X @ coef_.T + intercept_`, with zeros for the features that were not picked.
        intercept_: A number, or one for each target or class.
        classes_: The classes, or None for numbers.
        error_: The relative error of that fit: its square is 1 − R², averaged over the targets.
        errors_: That error after each pick.
        cv_scores_: The cross-validated R² of 1, 2, … features, or None if the count was given.
        stop_reason_: "k", "tol" or "rank".

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from colsel.estimators import ForwardSelector
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> ForwardSelector(3).fit(X, y).get_feature_names_out().tolist()
        ['bmi', 'bp', 's5']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **FeatureSelector._parameter_constraints,
        "cv": ["cv_object"],
        "targets": [StrOptions({"auto", "numbers", "classes"})],
    }

    def __init__(
        self,
        n_features_to_select: float | None = None,
        *,
        cv: Any = 5,
        tol: float | None = None,
        targets: str = "auto",
        refine: bool = False,
        include: Any = None,
        exclude: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.cv = cv
        self.tol = tol
        self.targets = targets
        self.refine = refine
        self.include = include
        self.exclude = exclude
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Select the features. `groups` is for a `cv` that keeps groups of rows together."""
        self._validate_params()
        require_targets(self, y)
        X = checked_points(self, X, reset=True)
        n = X.shape[1]
        weights = _checked_weights(sample_weight, X)
        Y = self._encoded(y, X, weights)
        data = Labelled(X, Y.reshape(len(Y), -1), weights)
        count, include, exclude = self._wanted(n)
        request = checked_request(
            n,
            count,
            tol=self.tol,
            refine=self.refine,
            include=include,
            exclude=exclude,
            progress=False,
        )

        self.cv_scores_ = None
        if self.n_features_to_select is None and self.tol is None:
            folds = self._folds(X, y, groups)
            errors = held_out_errors(data, folds, replace(request, k=n - len(exclude)))
            self.cv_scores_ = 1 - errors
            request = replace(request, k=best_count(errors, request))

        if weights is not None and not weights.all():
            data = data.rows(np.arange(len(weights)))
        found, coefficients, intercepts = fit_forward(data, request)
        if found.stop_reason == "rank" and self.n_features_to_select is not None:
            warn(f"selected only {len(found.indices)} of {count}: they already span all that helps")
        self._record(found)
        self.coef_ = np.zeros((*Y.shape[1:], n), X.dtype)
        self.coef_[..., found.indices] = coefficients.T
        self.intercept_ = intercepts.reshape(Y.shape[1:])[()]
        return self

    def _encoded(self, y: Any, X: Array, weights: Any) -> Array:
        """`y` as floats like those of `X`, with a column of indicators for each class."""
        categorical = getattr(getattr(y, "dtype", None), "name", "") == "category"
        y = check_array(y, accept_sparse="csr", dtype=None, ensure_2d=False, input_name="y")
        y = to_host(y) if hasattr(y, "toarray") else y
        check_consistent_length(X, y)
        is_single = y.size == len(y)
        if self.targets == "classes" and not is_single:
            raise InputError(f"classes must be one column, but y has {y.shape[1]}")

        self.classes_ = None
        if is_single and self.targets != "numbers":
            labels = y.ravel()
            counted = labels if weights is None else labels[weights > 0]
            if self.targets == "classes" or categorical or _look_like_classes(counted):
                self.classes_ = np.unique(counted)
        if self.classes_ is None:
            return check_array(y, dtype=X.dtype, ensure_2d=False, input_name="y")
        size = len(y) * len(self.classes_) * X.dtype.itemsize
        require_memory(3 * size, f"{len(self.classes_):,} classes", "is y a class at all?")
        return (y.reshape(-1, 1) == self.classes_).astype(X.dtype)

    def _folds(self, X: Array, y: Any, groups: Any) -> list[tuple[Indices, Indices]]:
        if not isinstance(self.cv, Integral | None):
            rows = np.arange(X.shape[0])
            splits = check_cv(self.cv).split(X, y, groups)
            return [(rows[train], rows[test]) for train, test in splits]
        if groups is not None:
            raise InputError("groups need a cv that takes them, such as GroupKFold()")

        # Tables often come sorted by their target, so the folds are shuffled.
        seed = int(generator(self.random_state).integers(2**31))
        folds = 5 if self.cv is None else self.cv
        return list(KFold(folds, shuffle=True, random_state=seed).split(X))


def _checked_weights(sample_weight: Any, X: Array) -> Any:
    if sample_weight is None:
        return None
    weights = _check_sample_weight(sample_weight, X, dtype=float)
    if weights.min() < 0:
        raise InputError(f"sample_weight must not be negative, but it holds {weights.min():g}")
    if not weights.any():
        raise InputError("sample_weight is zero for every row: there is nothing to fit")
    return weights / weights.max()


def _look_like_classes(labels: Array) -> bool:
    if labels.dtype.kind == "O":  # which may still hold numbers
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "USb":
        return True
    if labels.dtype.kind not in "iuf" or np.any(labels % 1):
        return False
    values, sizes = np.unique(labels, return_counts=True)
    if len(values) <= _FEW_CLASSES:
        return bool(2 * len(values) <= len(labels))
    coded = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return bool(coded and sizes.min() >= max(_EVEN_CLASSES * sizes.mean(), 2))
