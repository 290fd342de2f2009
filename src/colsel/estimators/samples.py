"""Selection of the samples that stand for all the others."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import diags_array
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, _safe_indexing, indexable
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.validation import check_is_fitted

from colsel._base.arrays import Array, Indices, epsilon, to_host
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel.decompositions.cx import cx
from colsel.decompositions.cx_result import CX
from colsel.estimators._inputs import (
    COUNT,
    NOT_NEGATIVE,
    SEED,
    checked_points,
    clamped,
    generator,
    positions,
    require_some_weight,
    row_weights,
)
from colsel.learning.cells import Cells, Points
from colsel.learning.representatives import representatives
from colsel.learning.stream import Summary
from colsel.selection.request import Request, checked_request

_ENDLESS = np.iinfo(np.intp).max
"""The length of a stream, for checking positions in it."""


class SampleSelector(Portable, BaseEstimator):
    """Keep k samples that stand for all the rest, with a weight for each.

    Every row then has a pick nearby, so the picks are the rows to label next, or a small training
    set. Distances are Euclidean: put a scaler before it if the features' units differ. A
    scikit-learn transformer may not drop rows, so it has `fit_resample`, as the samplers of
    imbalanced-learn do.

    Args:
        n_samples_to_select: A count or a fraction. None is half, or as many as `tol` needs.
        kernel: "rbf" selects on a Gaussian kernel, and moves each pick to the middle of the rows
            that it serves. "linear" is `ColumnSelector` for rows: it stops, with a warning, once
            the picks span all the samples.
        gamma: That of "rbf". By default it suits the distance between that many samples.
        method: How to select, as in `colsel.nystrom`. The picks of a rival are not moved.
        tol: Stop at this `error_`.
        refine: Improve the picks: by more rounds of moves, or for "linear" by swaps.
        include: Rows that must be kept, such as those that are labelled already, as positions or
            a mask. They come first, and count in `n_samples_to_select`.
        exclude: Rows that must not be kept. They still count in the error and the weights.
        random_state: The seed.

    Attributes:
        indices_: The picks' positions. Earlier picks tend to matter more.
        samples_: Their rows, in that order.
        weights_: For each pick, the summed `sample_weight` of the rows that are nearest to it. They
            are never negative, and sum to the total weight, which by default is the number of rows.
        support_: The picks, as a mask.
        error_: The root mean square distance to the nearest pick, over that to the mean. For
            "linear", the relative error of `coefficients_` in the Frobenius norm.
        errors_: That error after each pick.
        coefficients_: After `fit` with "linear", `X ≈ coefficients_ @ samples_`. Otherwise None.
        gamma_: The gamma that was used, or None for "linear".
        stop_reason_: "k", "tol" or "rank".
        n_samples_seen_: The number of rows so far.

    Examples:
        >>> from colsel.estimators import SampleSelector
        >>> X = [[0.0], [1.0], [2.0], [10.0], [11.0], [12.0], [11.0]]
        >>> selector = SampleSelector(2).fit(X)
        >>> sorted(zip(selector.samples_[:, 0].tolist(), selector.weights_.tolist()))
        [(1.0, 3.0), (11.0, 4.0)]
    """

    indices_: Indices
    samples_: Array
    weights_: Array
    stop_reason_: str

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_samples_to_select": [COUNT, Interval(RealNotInt, 0, 1, closed="right"), None],
        "kernel": [StrOptions({"rbf", "linear"})],
        "gamma": [Interval(Real, 0, None, closed="neither"), None],
        "method": [str],
        "tol": [NOT_NEGATIVE, None],
        "refine": ["boolean"],
        "include": "no_validation",
        "exclude": "no_validation",
        "random_state": SEED,
    }

    def __init__(
        self,
        n_samples_to_select: float | None = None,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        method: str = "nuclear",
        tol: float | None = None,
        refine: bool = False,
        include: Any = None,
        exclude: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_samples_to_select = n_samples_to_select
        self.kernel = kernel
        self.gamma = gamma
        self.method = method
        self.tol = tol
        self.refine = refine
        self.include = include
        self.exclude = exclude
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of the first release selected linearly, and kept neither rows nor weights.
        state = {"kernel": "linear", "gamma": None, **state}
        if "support_" in state:
            seen = len(state.pop("support_"))
            state.update(n_samples_seen_=seen, samples_=None, weights_=None, gamma_=None)
        super().__setstate__(state)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select the samples. `y` is not used. A row of no weight is picked only by `include`."""
        self._validate_params()
        X = checked_points(self, X, reset=True)
        n = X.shape[0]
        rows = Summary.of(X, row_weights(sample_weight, n))
        include, exclude = self._constraints(rows, n)
        self._count = self._wanted(n, include, exclude)
        count = clamped(self._count, max(n - len(exclude), 1), "n_samples_to_select", "n_samples")
        self._pick(rows, count, include, exclude)
        if self.stop_reason_ == "rank" and self.n_samples_to_select is not None:
            warn(f"selected only {len(self.indices_)} of {count}: they already span all of X")
        self._summary = Summary(self.samples_, self.weights_, self.indices_, n)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select among all the rows so far, in memory that does not grow with their number.

        `indices_`, `include` and `exclude` are positions in the whole stream, and `samples_` holds
        the picked rows. A fraction is one of the first batch. The weights and errors are estimated
        from a sample of the earlier batches; after `fit`, only its picks are left of its rows.
        """
        self._validate_params()
        first = not hasattr(self, "indices_")
        if not first and self.samples_ is None:
            raise InputError("this selector was pickled without its samples: fit it again")
        X = checked_points(self, X, reset=first)
        weights = row_weights(sample_weight, X.shape[0])
        rows = Summary.of(X, weights) if first else self._summary.joined(X, weights)
        include, exclude = self._constraints(rows, _ENDLESS)

        # A count may be more than the first batches have.
        if first or isinstance(self.n_samples_to_select, Integral):
            self._count = self._wanted(rows.seen, include, exclude)
        count = self._count and min(self._count, max(len(rows.weights) - len(exclude), 1))

        picks, cells = self._pick(rows, count, include, exclude)
        self.coefficients_ = None
        rng = generator(self.random_state)
        self._summary = rows.thinned(picks, cells.squared_distances, rng, cells.labels)
        return self

    def _wanted(self, n: int, include: Indices, exclude: Indices) -> Any:
        """The count of picks. A fraction, or the default of a half, leaves room for both lists."""
        size = self.n_samples_to_select
        if isinstance(size, Integral) or (size is None and self.tol is not None):
            return size
        return max(min(int(n * (size or 0.5)), n - len(exclude)), len(include), 1)

    def _constraints(self, rows: Summary, length: int) -> tuple[Indices, Indices]:
        """The places among `rows` of those that must be picked, and of those that must not."""
        require_some_weight(rows.weights)
        include = rows.places(positions(self.include, length, None, "include"))
        exclude = rows.places(positions(self.exclude, length, None, "exclude"))
        weightless = np.setdiff1d(np.flatnonzero(rows.weights == 0), include)
        return include, np.union1d(exclude, weightless)

    def _pick(
        self, rows: Summary, count: int | None, include: Indices, exclude: Indices
    ) -> tuple[Indices, Cells]:
        """Set the attributes, and return the picks' places among `rows`, and their cells."""
        points, unit = Points.centred(rows.points, rows.weights)
        request = checked_request(
            points.n,
            count,
            tol=self.tol,
            method=self.method,
            refine=self.refine,
            include=include,
            exclude=exclude,
            rng=generator(self.random_state, self.method),
            progress=False,
            items="samples",
        )
        found: Any
        if self.kernel == "linear":
            found = self._pick_linearly(rows, request)
            cells = points.cells(found.indices)
            self.gamma_ = None
        else:
            found = representatives(points, request, self.gamma and self.gamma * unit * unit)
            cells = found.cells
            self.gamma_ = self.gamma or found.gamma / unit / unit
            self.coefficients_ = None
        picks = found.indices
        self.indices_ = rows.indices[picks]
        self.samples_ = rows.points[picks]
        self.weights_ = np.bincount(cells.labels, rows.weights)[: len(picks)]
        self.n_samples_seen_ = rows.seen
        self.error_ = found.error
        self.errors_ = found.errors
        self.stop_reason_ = found.stop_reason
        self.plan_ = found.plan
        return picks, cells

    def _pick_linearly(self, rows: Summary, request: Request) -> CX:
        """Select by `cx`, in which a row counts by its weight once it is scaled by the root."""
        X = scaled = rows.points
        weighted = np.ptp(rows.weights) > 0
        if weighted:
            shares = np.maximum(rows.weights / rows.weights.max(), epsilon(X) ** 1.5)
            scaled = diags_array(np.sqrt(shares).astype(X.dtype)) @ X
        found = cx(
            scaled,
            request.k,
            axis=0,
            tol=request.tol,
            method=request.method,
            refine=request.refine,
            include=request.include,
            exclude=request.exclude,
            rng=request.rng,
            progress=False,
        )
        if weighted:
            self.coefficients_ = X @ np.linalg.pinv(to_host(X[found.indices]))
        else:
            self.coefficients_ = found.coefficients
        return found

    @property
    def support_(self) -> Array:
        """The picks, as a mask over all the rows so far."""
        mask = np.zeros(self.n_samples_seen_, bool)
        mask[self.indices_] = True
        return mask

    def get_support(self, indices: bool = False) -> Indices:
        """The picks as a mask, or as sorted positions."""
        check_is_fitted(self)
        return np.sort(self.indices_) if indices else self.support_

    def fit_resample(self, X: Any, y: Any = None, sample_weight: Any = None) -> tuple[Any, Any]:
        """Select the samples, and return their rows of `X` and `y` in the original order.

        The weights in that order are `weights_[indices_.argsort()]`.
        """
        X, y = indexable(X, y)
        rows = self.fit(X, sample_weight=sample_weight).get_support(indices=True)
        return _safe_indexing(X, rows), None if y is None else _safe_indexing(y, rows)
