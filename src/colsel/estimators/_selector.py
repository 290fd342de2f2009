"""What the selectors of features and of samples share."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, RealNotInt

from colsel._base.caller import warn
from colsel._base.pickles import Portable
from colsel.decompositions.cx import cx
from colsel.estimators._inputs import (
    COUNT,
    NOT_NEGATIVE,
    SEED,
    checked_points,
    clamped,
    generator,
    positions,
)

SIZE = [COUNT, Interval(RealNotInt, 0, 1, closed="right"), None]


class Selector(Portable, BaseEstimator):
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
