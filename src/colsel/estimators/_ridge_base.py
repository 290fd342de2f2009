"""What kernel ridge regression and classification share: the choice of a solver, and the fit."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _check_sample_weight

from colsel._base.arrays import Array, is_dask, is_numpy, namespace, on_host, widened
from colsel._base.caller import warn
from colsel._base.errors import InputError
from colsel._base.memory import fits_in_memory, memory_limit
from colsel._base.types import Floats
from colsel.estimators._inputs import NOT_NEGATIVE, checked_points, clamped, generator, stays_put
from colsel.estimators._landmarks import DECAYING, LandmarkEstimator, require_square
from colsel.estimators._regressor import require_targets
from colsel.learning.dual_ridge import MOST_ROWS_FOR_SPECTRUM, DualEquations
from colsel.learning.iterative_ridge import IterationSettings
from colsel.learning.linear_ridge import LinearEquations, linear_function
from colsel.learning.probabilities import Equations
from colsel.learning.ridge import NormalEquations
from colsel.learning.ridge_gap import (
    draw_probes,
    forecast_gap,
    gap_bound,
    target_spreads,
    values_at,
)
from colsel.learning.samples import Sample
from colsel.learning.widths import PENALTIES, SAMPLE_ROWS, best_width
from colsel.operators.bandwidth import column_moments, scale_gamma
from colsel.operators.features import Centres, Expansion, on_own_threads
from colsel.shards.rows import InMemory, RowShards, reference_of
from colsel.shards.sources import row_shards

_MOST_COLUMNS = 4096
"""The linear kernel is solved in its columns up to here, where their products take 128 MiB."""
_MOST_ROWS = 25_000
"""Up to here the kernel matrix can be factored, in 5 GB and 5·10¹² operations."""
_MOST_ITERATED_ROWS = 200_000
"""Up to here the default iterates on all the entries, which takes about ten seconds a product."""
_RESIDUALS = {"auto": 1e-6, "cg": 1e-8}
"""The relative residual at which iterations stop, by solver."""
_FIRST_LANDMARKS = 256
_ROWS_EACH = 8
"""With a landmark for fewer rows than this, factoring the whole matrix costs little more."""
_MOST_LANDMARKS = 4096
_MOST_WORK = 2**40
"""The limit on n·k² where the matrix cannot be factored."""
_TOLERANCE = 1e-3
_LOOSE_TOLERANCE = 1e-2
"""How close to the exact predictions landmarks must come, in standard deviations of the target.
The loose one holds where the matrix cannot be factored."""
_PROMISING = 3e-3
"""Landmarks whose gap is forecast to be larger than this seldom reach the tolerance."""
_PRECONDITIONER_RANK = 100
"""The landmarks on which "cg" chooses among `alphas`, unless it is told how many."""
_INNER_PRODUCTS = ("linear", "poly", "polynomial")
_RESOLUTION = {8: 1e-13, 4: 1e-5}
"""The least share of the kernel's diagonal that a fit can see, by the bytes of a float."""


def penalties(values: Any, name: str) -> Floats:
    """One penalty or several, as a vector."""
    values = np.ravel(on_host(values))
    if not (values.size and np.all((values >= 0) & np.isfinite(values))):
        raise InputError(f"{name} must hold numbers that are not negative, not {values.tolist()}")
    return values


class RidgeBase(LandmarkEstimator):
    """Kernel ridge regression on any targets."""

    alpha: Any
    alphas: Any
    n_components: int | None
    fit_intercept: bool
    solver: str

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LandmarkEstimator._parameter_constraints,
        "gamma": [*LandmarkEstimator._parameter_constraints["gamma"], StrOptions({"auto"})],
        "alpha": [NOT_NEGATIVE, "array-like"],
        "alphas": ["array-like", None],
        "fit_intercept": ["boolean"],
        "solver": [StrOptions({"auto", "landmarks", "cg"})],
    }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Pickles of the first release have no solver_.
        if "components_" in state and "solver_" not in state:
            self.solver_ = self.solver
            self._dtype = self.components_.dtype
        if "components_" in state and "alphas_" not in state:
            self.alphas_ = None if self.alphas is None else penalties(self.alphas, "alphas")

    @property
    def X_fit_(self) -> Array:
        """scikit-learn's name for `components_`."""
        return self.components_

    def _points(self, X: Any, y: Any) -> Array:
        self._validate_params()
        require_targets(self, y)
        misplaced = {"gamma", "degree", "coef0"} & set(self.kernel_params or ())
        if misplaced and not callable(self.kernel):
            name = min(misplaced)
            raise InputError(f"with a named kernel, pass {name}= itself, and not in kernel_params")
        return checked_points(self, X, reset=True, in_place=True)

    def _fit(self, X: Array, y: Array, weights: Any) -> RowShards:
        """Fit, and return the rows as they were read."""
        if weights is not None and not stays_put(weights) and not is_dask(X):
            weights = _check_sample_weight(weights, np.empty((X.shape[0], 0)))
        shards = row_shards(X, y, weights)
        alpha = penalties(self.alpha, "alpha")
        self._tail = tuple(y.shape[1:])
        if alpha.size > 1 and alpha.shape != self._tail:
            raise InputError(f"alpha has {alpha.size} entries: give one, or one for each target")
        if self.kernel == "precomputed":
            require_square(shards.shape)
        self.alphas_ = None if self.alphas is None else penalties(self.alphas, "alphas")
        self._choices = self.alphas_
        if self._tunes:
            alpha = self._tune(shards)
        else:
            self._settle_kernel(shards)
        self._dtype = shards.dtype

        fitted = self._solve(shards, alpha)
        # Single precision limits a fit only where it was what stopped the landmarks.
        exhausted = self.solver_ == "landmarks" and self.stop_reason_ == "rank"
        if exhausted and shards.dtype == np.float32:
            self._require_visible_columns(shards, alpha, np.float32)
        self._publish(shards, fitted)
        return shards

    @property
    def _tunes(self) -> bool:
        return isinstance(self.gamma, str) and self.gamma == "auto"

    def _tune(self, shards: RowShards) -> Floats:
        """Set `gamma_` by leave-one-out errors on a sample of the rows, and return the alpha."""
        if self.kernel not in DECAYING or "length_scale" in (self.kernel_params or ()):
            raise InputError(
                f'gamma="auto" needs a kernel whose width is free, such as kernel="rbf", but the '
                f"kernel is {self.kernel!r} with kernel_params={self.kernel_params}"
            )
        seed = 0 if self.random_state is None else self.random_state
        sample = Sample.draw(shards, SAMPLE_ROWS, generator(seed))
        if not len(sample):
            raise InputError("sample_weight is zero for every row: there is nothing to fit")
        if self.alphas_ is None:
            self.alphas_ = PENALTIES * sample.weights.mean()

        def kernel_with(gamma: float) -> Any:
            self.gamma_ = gamma
            return self._kernel_of()

        count = self.n_components if self.landmarks is None else np.shape(self.landmarks)[0]
        self.gamma_, self.cv_errors_ = best_width(
            sample.without_copies(),
            kernel_with,
            scale_gamma(shards, self.kernel),
            self.alphas_,
            self.fit_intercept,
            count,
        )

        # A fit that must be on landmarks can afford to choose its penalty again, on all the rows.
        alpha = self.alphas_[[self.cv_errors_.argmin()]]
        self._choices = None
        by_count = count is not None or self.tol is not None
        if self.solver != "cg" and (by_count or not self._can_factor(shards, alpha)):
            self._choices = self.alphas_
        return alpha

    def _solve(self, shards: RowShards, alpha: Floats) -> Expansion:
        """Fit by the first of these that applies, which sets `solver_`.

        - "linear": the linear kernel, if the columns are fewer than the rows and the landmarks.
        - "cg", if asked for.
        - "landmarks": those that `n_components`, `tol` or `landmarks` ask for.
        - "landmarks": as many as cost less than the exact fit, if they predict as it does.
        - "cg" or "direct": the exact fit, by iterations or a factor, whichever is quicker.
        - "landmarks": as many as can be afforded, where the exact fit is out of reach.
        """
        n, d = shards.shape
        by_count = self.landmarks is None and self.tol is None
        narrow = d <= min(n, self.n_components or _MOST_COLUMNS)
        if self.solver == "auto" and self.kernel == "linear" and by_count and narrow:
            self.solver_ = "linear"
            return self._solved(LinearEquations.of(shards, self.fit_intercept), shards, alpha)
        self._require_visible_columns(shards, alpha, np.float64)
        if self.solver == "cg":
            return self._by_conjugate_gradients(shards, alpha)
        if self.n_components is not None or not by_count:
            return self._on_landmarks(shards, alpha, self.n_components)
        if not self._can_factor(shards, alpha):
            most = min(int((_MOST_WORK / n) ** 0.5), _MOST_LANDMARKS)
            return self._on_most_landmarks(shards, alpha, min(max(most, _FIRST_LANDMARKS), n))

        if n >= _ROWS_EACH * _FIRST_LANDMARKS and self._may_try_landmarks(shards, alpha):
            most = self._promising_landmarks(shards, alpha)
            if most:
                fitted, gap = self._grown(shards, alpha, most, exact_at_hand=True)
                if gap <= _TOLERANCE:
                    return fitted
        return self._exactly(shards, alpha, choose=self._choices is not None)

    def _exactly(
        self, shards: RowShards, alpha: Floats, choose: bool = False, count: int | None = None
    ) -> Expansion:
        """The fit with every row as a centre; for the best of `alphas` if it is to `choose`."""
        assert isinstance(shards, InMemory)
        asked = self.solver == "cg"
        seed = int(generator(self.random_state, self.method).integers(2**31))
        definite = asked or self._is_named_semidefinite()
        settings = IterationSettings(
            _RESIDUALS[self.solver], definite, count, self.tol, self.method, seed
        )
        kernel_of = self._kernel_of(indefinite=not asked)
        equations = DualEquations.of(shards.whole, kernel_of, self.fit_intercept, settings)
        self._record(equations.centres, 0.0, "k")
        if choose:
            self.solver_ = "direct"
            return self._solved(equations, shards, alpha)
        fit = equations.fit(alpha)
        self.solver_ = "direct" if fit.factored and not asked else "cg"
        self.n_iter_ = fit.iterations
        self.alpha_ = float(alpha[0]) if alpha.size == 1 else alpha
        self._equations: Equations | None = equations
        return fit.function

    def _product_route(self, shards: RowShards) -> str:
        """How a product with the kernel matrix of rows in memory would be computed."""
        assert isinstance(shards, InMemory)
        if callable(self.kernel) or (
            self.kernel not in ("linear", "cosine") and shards.shape[1] > 3
        ):
            return "entries"
        kernel_of = self._kernel_of()
        assert kernel_of is not None
        return kernel_of(widened(shards.whole.X)).product_route()

    def _rival_landmarks(self, shards: RowShards) -> int:
        """The most landmarks that cost clearly less than iterating for the exact fit."""
        if self._product_route(shards) != "entries":
            return 0
        # k landmarks take nk² multiply-adds, and each of some ten products takes n² entries.
        most = int(8 * shards.shape[0] ** 0.5)
        second = 4 * _FIRST_LANDMARKS
        return most if most >= 2 * second else second

    def _promising_landmarks(self, shards: RowShards, alpha: Floats) -> int:
        """How many landmarks are worth trying where the matrix could be factored; perhaps none."""
        if self._choices is not None or alpha.size > 1:
            return shards.shape[0] // _ROWS_EACH  # they would save finding its eigenvectors
        kernel_of = self._kernel_of()
        assert kernel_of is not None
        gap = forecast_gap(shards, kernel_of, _FIRST_LANDMARKS, alpha[0])
        return _FIRST_LANDMARKS if gap <= _PROMISING else 0

    def _can_iterate(self, shards: RowShards, alpha: Floats) -> bool:
        """Whether conjugate gradients can reach the exact fit of too many rows to factor."""
        if self.solver != "auto" or not isinstance(shards, InMemory) or not alpha.all():
            return False
        if callable(self.kernel):
            return fits_in_memory(12 * shards.shape[0] ** 2)  # it is stored and factored
        if not self._is_named_semidefinite():
            return False
        return shards.shape[0] <= _MOST_ITERATED_ROWS or self._product_route(shards) != "entries"

    def _is_named_semidefinite(self) -> bool:
        named = isinstance(self.kernel, str) and self.kernel != "precomputed"
        return named and self._is_semidefinite()

    def _can_factor(self, shards: RowShards, alpha: Floats) -> bool:
        n = shards.shape[0]
        if self.solver != "auto" or not isinstance(shards, InMemory):
            return False
        if self.kernel == "precomputed" or n < _ROWS_EACH * _FIRST_LANDMARKS:
            return True
        if self._choices is not None or alpha.size > 1 or alpha[0] == 0:
            return n <= MOST_ROWS_FOR_SPECTRUM and 32 * n * n <= memory_limit()
        return n <= _MOST_ROWS and 12 * n * n <= memory_limit()

    def _may_try_landmarks(self, shards: RowShards, alpha: Floats) -> bool:
        """Whether their gap from the exact fit has a bound. A user's kernel may be indefinite."""
        # The entries of an unbounded kernel span more digits than single precision has.
        if self.kernel in _INNER_PRODUCTS and shards.dtype == np.float32:
            return False
        named = isinstance(self.kernel, str) and self.kernel != "precomputed"
        penalized = self._choices is not None or alpha.all()
        return bool(named and penalized and self._is_semidefinite())

    def _solved(self, equations: Equations, shards: RowShards, alpha: Floats) -> Expansion:
        """The solution for `alpha`, or for the best of `alphas`."""
        if self._choices is not None:
            self.cv_errors_ = equations.leave_one_out(shards, self._choices)
            alpha = self._choices[[self.cv_errors_.argmin()]]
        self.alpha_ = float(alpha[0]) if alpha.size == 1 else alpha
        self._equations = equations
        return equations.solve(alpha)

    def _on_landmarks(
        self, shards: RowShards, alpha: Floats, count: int | None, for_targets: bool = True
    ) -> Expansion:
        self.solver_ = "landmarks"
        tried = alpha if self.alphas is None else penalties(self.alphas, "alphas")
        ridge = float(np.median(tried)), self.fit_intercept
        found = self._find_landmarks(
            shards, count, "n_components", ridge=ridge if for_targets else None
        )
        with on_own_threads(shards, found.features.rank):
            equations = NormalEquations.of(shards, found, self.fit_intercept)
            return self._solved(equations, shards, alpha)

    def _grown(
        self, shards: RowShards, alpha: Floats, most: int, exact_at_hand: bool
    ) -> tuple[Expansion, float]:
        """Quadruple the landmarks, up to `most`, until the predictions are the exact ones.

        It returns the last fit and its gap from those, in standard deviations of the targets.
        """
        probes = draw_probes(shards, generator(self.random_state))
        reference = reference_of(shards, probes)
        spreads = target_spreads(shards)
        tolerance = _TOLERANCE if exact_at_hand else _LOOSE_TOLERANCE
        count = min(_FIRST_LANDMARKS, most)
        earlier = None
        while True:
            # Beside the exact fit, landmarks pay only if a few of them hold the whole trace.
            fitted = self._on_landmarks(shards, alpha, count, for_targets=not exact_at_hand)
            assert isinstance(self._equations, NormalEquations)
            values = values_at(fitted, probes, reference)
            features = self._equations.features
            gaps = gap_bound(shards, features, fitted, np.ravel(self.alpha_), probes, values)

            # The bound is loose for many rows and a small alpha. Where the landmarks hold nearly
            # all of the kernel, what the last of them changed shows what further ones would.
            complete = self.error_ is not None and self.error_ <= _LOOSE_TOLERANCE
            if not exact_at_hand and complete and earlier is not None:
                gaps = np.minimum(gaps, np.sqrt(np.mean((values - earlier) ** 2, axis=0)))
            gap = float(np.max(gaps / spreads))
            if complete and self.stop_reason_ == "rank":
                return fitted, gap if exact_at_hand else 0.0
            # One short step cannot bring a bound of this size down to the tolerance.
            hopeless = exact_at_hand and gap > 1 and most < 4 * count
            if gap <= tolerance or count == most or hopeless:
                return fitted, gap
            earlier = values if 2 * count <= most else None  # a small step shows nothing
            count = min(4 * count, most)

    def _on_most_landmarks(self, shards: RowShards, alpha: Floats, most: int) -> Expansion:
        """Landmarks if they come within the loose tolerance; or else the exact fit, if it can."""
        if self._choices is None and self._can_iterate(shards, alpha):
            most = min(most, self._rival_landmarks(shards))
            if not most:
                return self._exactly(shards, alpha)
        fitted, gap = self._grown(shards, alpha, most, exact_at_hand=False)
        if gap <= _LOOSE_TOLERANCE or self._tunes:
            return fitted  # a tuned fit promises a small error, and no particular exact fit
        if self._can_iterate(shards, np.ravel(self.alpha_)):
            return self._exactly(shards, np.ravel(self.alpha_))
        warn(
            f"the fit on {len(fitted.centres):,} landmarks for {shards.shape[0]:,} rows may "
            f"predict over {_LOOSE_TOLERANCE:.0%} differently from the exact one: set "
            'n_components to accept that or to take more, or solver="cg" for the exact fit',
            ConvergenceWarning,
        )
        return fitted

    def _by_conjugate_gradients(self, shards: RowShards, alpha: Floats) -> Expansion:
        if not isinstance(shards, InMemory) or self.landmarks is not None:
            raise InputError('solver="cg" needs X in memory, and selects its own landmarks')
        n = shards.shape[0]
        count = clamped(self.n_components, n, "n_components", "n_samples")
        if self._choices is not None:
            unsized = count is None and self.tol is None
            self._on_landmarks(shards, alpha, min(_PRECONDITIONER_RANK, n) if unsized else count)
            alpha = np.ravel(self.alpha_)
        if not alpha.all():
            raise InputError(f"solver='cg' needs a positive alpha, not {alpha.tolist()}")
        return self._exactly(shards, alpha, count=count)

    def _require_visible_columns(self, shards: RowShards, alpha: Floats, dtype: Any) -> None:
        """Refuse inner products in `dtype` that round away a column which alpha would let count."""
        if self.kernel not in _INNER_PRODUCTS:
            return
        columns, weight, means, variances = column_moments(shards)
        squares = means**2 + variances
        size = squares.sum()
        if not 0 < size < np.inf:
            return
        diagonal = size
        if self.kernel != "linear":
            parameters = self._kernel_parameters()
            base = abs(self.gamma_ * size) + abs(parameters.get("coef0", 1))
            diagonal = base ** parameters.get("degree", 3)

        resolution = _RESOLUTION[np.dtype(dtype).itemsize]
        least = np.min(alpha if self._choices is None else self._choices)
        shares = variances / size
        varies = variances > _RESOLUTION[8] ** 2 * squares
        counts = shares * diagonal * weight > least
        lost = np.flatnonzero(varies & counts & (shares < resolution))
        if lost.size:
            large = squares.argmax()
            raise InputError(
                f"column {columns[lost[0]]} varies by {variances[lost[0]] ** 0.5:.3g}, which the "
                f"{self.kernel} kernel rounds away beside column {columns[large]}, on a scale of "
                f"{squares[large] ** 0.5:.3g}: standardize the features"
            )

    def _publish(self, shards: RowShards, fitted: Expansion) -> None:
        """Set the fitted attributes."""
        dual = fitted.coefficients
        self.__dict__.pop("coef_", None)
        if self.kernel == "linear":
            coefficients = fitted.centres.points.T @ fitted.coefficients
            self.coef_ = coefficients.T.reshape(*self._tail, shards.shape[1])
            if self.solver_ == "linear":
                dual = self._linear_dual(shards, coefficients, fitted.offset)
            fitted = linear_function(coefficients, fitted.offset, shards.dtype)
        self.dual_coef_ = dual.reshape(len(dual), *self._tail)
        self.intercept_ = fitted.offset.reshape(self._tail)[()]
        shaped = fitted.coefficients.reshape(len(fitted.centres), *self._tail)
        self._function = replace(fitted, coefficients=shaped, offset=self.intercept_)

    def _linear_dual(self, shards: RowShards, coefficients: Floats, offset: Floats) -> Floats:
        """Record the rows as centres, as scikit-learn does; or else the axes."""
        n, d = shards.shape
        if not (isinstance(shards, InMemory) and is_numpy(shards.whole.X) and np.all(self.alpha_)):
            self._record(Centres(None, np.eye(d, dtype=shards.dtype), None), 0.0, "rank")
            return coefficients
        data = shards.whole
        assert data.y is not None
        self._record(Centres(None, data.X, np.arange(n)), 0.0, "k")
        residuals = data.y - offset - data.X @ coefficients.astype(shards.dtype)
        if data.weights is not None:
            residuals *= data.weights[:, None]
        return residuals / self.alpha_

    def _values(self, function: Expansion, shards: RowShards) -> Array:
        """`function` at the rows, in single precision if they and the training rows have it."""
        values = function.over(shards)
        if self.solver_ not in ("direct", "cg") or not shards.dtype == self._dtype == np.float32:
            return values
        if is_dask(values):
            return values.astype(np.float32)
        xp = namespace(values)
        return xp.astype(values, xp.float32, copy=False)

    def _evaluate(self, X: Any) -> Array:
        shards = self._shards(X)
        return self._values(self._function, shards)
