"""Selection of the features that best reproduce all the others."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array
from colsel._base.errors import InputError
from colsel.estimators._inputs import (
    FLOATS,
    KeepsPrecision,
)
from colsel.estimators._selector import SIZE, Selector
from colsel.estimators.samples import SampleSelector  # noqa: F401 (pickles name it here)


class ColumnSelector(SelectorMixin, KeepsPrecision, Selector):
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
        **Selector._parameter_constraints,
        "n_features_to_select": SIZE,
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
