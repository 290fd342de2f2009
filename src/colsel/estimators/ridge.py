"""Kernel ridge regression and classification on selected landmarks."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_array, compute_sample_weight
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, column_or_1d

from colsel._base.arrays import Array, is_dask, namespace, to_host
from colsel._base.errors import InputError
from colsel.decompositions.misfit import misfit
from colsel.decompositions.ridge import Floats, NormalEquations, exact_ridge
from colsel.estimators._inputs import (
    FLOATS,
    NOT_NEGATIVE,
    checked_points,
    clamped,
    generator,
    stays_put,
)
from colsel.estimators._landmarks import LandmarkEstimator
from colsel.operators.features import on_own_threads
from colsel.operators.shards import InMemory, row_shards


def _penalties(values: Any, name: str) -> Floats:
    values = np.ravel(np.asarray(values, float))
    if not (values.size and np.all((values >= 0) & np.isfinite(values))):
        raise InputError(f"{name} must hold numbers that are not negative, not {values.tolist()}")
    return values


class _Ridge(LandmarkEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LandmarkEstimator._parameter_constraints,
        "alpha": [NOT_NEGATIVE, "array-like"],
        "alphas": ["array-like", None],
        "fit_intercept": ["boolean"],
        "solver": [StrOptions({"landmarks", "cg"})],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: Any = "rbf",
        gamma: float | str | None = None,
        degree: float | None = None,
        coef0: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = 100,
        alphas: Any = None,
        fit_intercept: bool = False,
        solver: str = "landmarks",
        method: str = "nuclear",
        tol: float | None = None,
        landmarks: Any = None,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.method = method
        self.tol = tol
        self.landmarks = landmarks
        self.random_state = random_state

    def _points(self, X: Any, y: Any) -> Array:
        self._validate_params()
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return checked_points(self, X, reset=True, in_place=True)

    def _fit(self, X: Array, y: Array, weights: Any) -> Self:
        if weights is not None and not stays_put(weights) and not is_dask(X):
            weights = _check_sample_weight(weights, np.empty((X.shape[0], 0)))
        shards, alpha = row_shards(X, y, weights), _penalties(self.alpha, "alpha")
        self._tail = tuple(y.shape[1:])
        if alpha.size > 1 and alpha.shape != self._tail:
            raise InputError(f"alpha has {alpha.size} entries: give one, or one for each target")
        self._settle_kernel(shards)
        self._equations = None
        if self.solver == "landmarks" or self.alphas is not None:
            steer = partial(misfit, shards, self.fit_intercept)
            found = self._find_landmarks(shards, self.n_components, "n_components", steer=steer)
            with on_own_threads(shards, found.features.rank):
                equations = NormalEquations.of(shards, found, self.fit_intercept)
                if self.alphas is not None:
                    alphas = _penalties(self.alphas, "alphas")
                    self.cv_errors_ = equations.leave_one_out(shards, alphas)
                    alpha = alphas[[self.cv_errors_.argmin()]]
                fitted = equations.solve(alpha)
        self.alpha_ = float(alpha[0]) if alpha.size == 1 else alpha
        if self.solver == "landmarks":
            self._equations = equations
        elif not isinstance(shards, InMemory) or self.landmarks is not None:
            raise InputError('solver="cg" needs X in memory, and selects its own landmarks')
        else:
            count = clamped(self.n_components, shards.shape[0], "n_components", "n_samples")
            options = {"tol": self.tol, "method": self.method, "rng": generator(self.random_state)}
            fitted, self.n_iter_ = exact_ridge(
                shards.whole, self._kernel_of(), alpha, self.fit_intercept, count, **options
            )
            self.components_, self.component_indices_ = (
                fitted.centres.points,
                fitted.centres.indices,
            )
        self.dual_coef_ = fitted.coefficients.reshape(len(fitted.centres), *self._tail)
        self.intercept_ = fitted.offset.reshape(self._tail)[()]
        self._function = replace(fitted, coefficients=self.dual_coef_, offset=self.intercept_)
        return self

    def _evaluate(self, X: Any) -> Array:
        shards = self._shards(X)
        return self._function.over(shards)


class KernelRidge(MultiOutputMixin, RegressorMixin, _Ridge):
    """Minimize Σ w (y − f(x))² + alpha·‖f‖² over the kernel functions of selected landmarks.

    The rows are read in blocks, with O(k²) memory beyond the data. `X` may also be a torch, CuPy or
    Dask array, and predictions are then of that kind. `kernel`, `gamma`, `degree`, `coef0`,
    `kernel_params`, `method`, `tol`, `landmarks` and `random_state` are as for `Nystroem`. On
    many rows and with no `tol`, later landmarks go where a fit on the earlier ones is worst.

    Args:
        alpha: The penalty: one number, or one for each target.
        n_components: The number of landmarks.
        alphas: Penalties to choose from, in place of `alpha`, by their exact leave-one-out error.
            All of them together cost one more pass.
        fit_intercept: Add a constant that is not penalized, as `Ridge` does. Without it the model
            is that of scikit-learn's `KernelRidge`.
        solver: "cg" gives the exact solution, with every row as a centre, by conjugate gradients
            that the landmarks precondition. It takes O(n²) time an iteration and O(nk) memory.

    Attributes:
        components_: The centres. Predictions are `k(X, components_) @ dual_coef_ + intercept_`.
        component_indices_: Their positions in the training data.
        dual_coef_: One row for each centre.
        intercept_: The constant.
        alpha_: The penalty that was used.
        cv_errors_: The leave-one-out mean squared error of each of `alphas`.
        error_: The landmarks' relative trace error, as for `Nystroem`.
        n_iter_: The iterations of "cg".
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target, or one for each column of `y`."""
        X = self._points(X, y)
        if not stays_put(y):
            y = check_array(y, dtype=FLOATS, ensure_2d=False, input_name="y", estimator=self)
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The fitted function at the rows of `X`."""
        return self._evaluate(X)

    def predict_path(self, X: Any, alphas: Any) -> Array:
        """What `predict` would give after a fit with each of `alphas`, along the first axis.

        It does not read the training data again.
        """
        shards, alphas = self._shards(X), _penalties(alphas, "alphas")
        if self._equations is None:
            raise InputError('predict_path needs solver="landmarks"')
        values = self._equations.path(alphas).over(shards)
        xp = np if is_dask(values) else namespace(values)
        return xp.moveaxis(xp.reshape(values, (shards.shape[0], len(alphas), *self._tail)), 1, 0)


class KernelRidgeClassifier(ClassifierMixin, _Ridge):
    """`KernelRidge` on targets of ±1, one for each class against the rest.

    It has the parameters and attributes of `KernelRidge`, but fits an intercept by default, as
    `RidgeClassifier` does. Labels come back as a NumPy array.

    Args:
        class_weight: A weight for each class by its label, or "balanced".

    Attributes:
        classes_: The labels, sorted.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Ridge._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: Any = "rbf",
        gamma: float | str | None = "scale",
        degree: float | None = None,
        coef0: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = 100,
        alphas: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "landmarks",
        method: str = "nuclear",
        tol: float | None = None,
        landmarks: Any = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            alpha,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            kernel_params=kernel_params,
            n_components=n_components,
            alphas=alphas,
            fit_intercept=fit_intercept,
            solver=solver,
            method=method,
            tol=tol,
            landmarks=landmarks,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one label for each row."""
        X = self._points(X, y)
        y = column_or_1d(to_host(y) if stays_put(y) else y, warn=True)
        check_classification_targets(check_array(y, dtype=None, ensure_2d=False, input_name="y"))
        binarizer = LabelBinarizer(neg_label=-1).fit(y)
        self.classes_, signs = binarizer.classes_, binarizer.transform(y)
        if self.class_weight is not None:
            given = _check_sample_weight(
                None if sample_weight is None else to_host(sample_weight), y
            )
            sample_weight = given * compute_sample_weight(self.class_weight, y)
        return self._fit(X, signs if signs.shape[1] > 1 else signs[:, 0], sample_weight)

    def decision_function(self, X: Any) -> Array:
        """A score for each class. With two classes there is one, positive for the second."""
        return self._evaluate(X)

    def predict(self, X: Any) -> Array:
        """The class of highest score."""
        scores = to_host(self._evaluate(X))
        best = scores.argmax(axis=1) if scores.ndim > 1 else scores > 0
        return self.classes_.take(best.astype(np.intp), mode="clip")
