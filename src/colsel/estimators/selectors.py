"""Selection of the features that best reproduce all the others."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel.decompositions.cx import cx
from colsel.estimators._features import FeatureSelector
from colsel.estimators._inputs import FLOATS, checked_points, generator
from colsel.estimators.samples import SampleSelector  # noqa: F401 (pickles name it here)


class ColumnSelector(FeatureSelector):
    """Keep the features from which all the features are best rebuilt by least squares.

    It does not look at `y`: `ForwardSelector` does. `transform` keeps the features in their
    original order.

    Args:
        n_features_to_select: A count or a fraction. None is half, or as many as `tol` needs.
            It stops early, with a warning, once the picks span all the features.
        standardize: Centre the features and scale them to unit variance first, so that their
            units do not matter. Sparse data stays sparse.
        method: How to select, as in `colsel.cx`.
        tol: Stop at this relative error in the Frobenius norm.
        refine: Improve the picks by swaps.
        include: Features that must be kept, by position or by name.
        exclude: Features that must not be kept.
        random_state: The seed, for the methods that draw.

    Attributes:
        indices_: The picks, in the order they were made.
        support_: The picks, as a mask.
        coefficients_: `X ≈ X[:, indices_] @ coefficients_ + offset_`, in the features' own units.
        offset_: Zero unless `standardize` is set.
        explained_: R² of each feature: the share of its variance that the picks explain.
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
        **FeatureSelector._parameter_constraints,
        "method": [str],
        "standardize": ["boolean"],
    }

    def __init__(
        self,
        n_features_to_select: float | None = None,
        *,
        standardize: bool = False,
        method: str = "nuclear",
        tol: float | None = None,
        refine: bool = False,
        include: Any = None,
        exclude: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.standardize = standardize
        self.method = method
        self.tol = tol
        self.refine = refine
        self.include = include
        self.exclude = exclude
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of the first release did not standardize, and have no record of R².
        earlier: dict[str, Any] = {"standardize": False}
        if "support_" in state:
            earlier["offset_"] = np.zeros(len(state["support_"]), state["coefficients_"].dtype)
            earlier["explained_"] = None
        super().__setstate__(earlier | state)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the features."""
        self._validate_params()
        X = checked_points(self, X, reset=True)
        count, include, exclude = self._wanted(X.shape[1])
        found = cx(
            X,
            count,
            standardize=self.standardize,
            tol=self.tol,
            method=self.method,
            refine=self.refine,
            include=include,
            exclude=exclude,
            rng=generator(self.random_state, self.method),
            progress=False,
        )
        if found.stop_reason == "rank" and self.n_features_to_select is not None:
            warn(f"selected only {len(found.indices)} of {count}: they already span all of X")
        self._record(found)
        self.coefficients_ = found.coefficients
        self.offset_ = np.zeros(X.shape[1], X.dtype) if found.offset is None else found.offset
        self.explained_ = None if found.squares is None else found.explained
        return self

    def reconstruct(self, X: Any) -> Array:
        """All the features, from those that `transform` kept. `inverse_transform` gives zeros."""
        check_is_fitted(self)
        X = check_array(X, accept_sparse="csr", dtype=FLOATS)
        if X.shape[1] != len(self.indices_):
            raise InputError(f"X has {X.shape[1]} features, but {len(self.indices_)} were selected")
        return X @ self.coefficients_[np.argsort(self.indices_)] + self.offset_
