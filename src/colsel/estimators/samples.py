"""Selection of the samples that stand for all the others."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Indices
from colsel.estimators._selector import SIZE, Selector


class SampleSelector(Selector):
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
        **Selector._parameter_constraints,
        "n_samples_to_select": SIZE,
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
