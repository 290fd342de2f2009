"""What the selectors of features share."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, RealNotInt
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, Indices
from colsel._base.pickles import Portable
from colsel.decompositions.cx_result import CX
from colsel.decompositions.stage import Picked
from colsel.estimators._inputs import COUNT, NOT_NEGATIVE, SEED, KeepsPrecision, clamped, positions


class FeatureSelector(SelectorMixin, KeepsPrecision, Portable, BaseEstimator):
    """A scikit-learn selector that picks its features one after another."""

    n_features_to_select: float | None
    tol: float | None
    refine: bool
    include: Any
    exclude: Any
    random_state: Any

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_features_to_select": [COUNT, Interval(RealNotInt, 0, 1, closed="right"), None],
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

    def _wanted(self, n: int) -> tuple[int | None, Indices, Indices]:
        """How many of `n` features to pick, and the positions to include and to exclude."""
        names = getattr(self, "feature_names_in_", None)
        include = positions(self.include, n, names, "include")
        exclude = positions(self.exclude, n, names, "exclude")

        # A fraction, or the default of a half, must leave room for include and exclude.
        count = self.n_features_to_select
        left = max(n - len(exclude), 1)
        if isinstance(count, RealNotInt) or (count is None and self.tol is None):
            count = min(max(int(n * (count or 0.5)), len(include), 1), left)
        return clamped(count, left, "n_features_to_select", "n_features"), include, exclude

    def _record(self, found: CX | Picked) -> None:
        self.indices_ = found.indices
        self.plan_ = found.plan
        self.error_ = found.error
        self.errors_ = found.errors
        self.stop_reason_ = found.stop_reason
        self.support_ = np.zeros(self.n_features_in_, bool)
        self.support_[found.indices] = True

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_
