"""Kernel ridge regression and classification."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import Tags, check_array, compute_sample_weight
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import _check_sample_weight, column_or_1d

from colsel._base.arrays import Array, is_dask, is_sparse, namespace, to_host
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.estimators._regressor import Regressor, checked_targets, fetched
from colsel.estimators._ridge_base import RidgeBase, penalties
from colsel.learning.probabilities import Probabilities


class KernelRidge(Regressor, RidgeBase):
    """Minimize Σ w (y − f(x))² + alpha·‖f‖². It replaces scikit-learn's `KernelRidge`.

    By default it gives scikit-learn's predictions, and uses landmarks where they come within 0.1%
    of the target's standard deviation of those. Past 25,000 rows that figure is 1%, and otherwise
    it goes on to the exact fit by conjugate gradients. Only where that is out of reach, as on a
    Dask array or past 200,000 rows in many dimensions, does it stop at landmarks with a warning.
    The linear kernel is exact for any number of rows, whatever the scales of its columns.

    `X` may also be a torch, CuPy or Dask array, and predictions are then of that kind. `method`,
    `tol`, `landmarks` and `random_state` are as for `Nystroem`.

    Args:
        alpha: The penalty: one number, or one for each target.
        kernel: As for `Nystroem`, but "linear" by default, as in scikit-learn.
        gamma: As in scikit-learn, or "scale" to suit the kernel to the spread of the training rows.
            "auto" chooses it by leave-one-out errors, and with it the penalty, in place of `alpha`.
        degree: As in scikit-learn.
        coef0: As in scikit-learn.
        kernel_params: The parameters of a function; or `nu` and `length_scale`.
        n_components: Fit on this many landmarks, in O(nk²) time and O(k²) memory beyond the data.
            On many rows, later landmarks go where a fit on the earlier ones is worst.
        alphas: Penalties to choose from, in place of `alpha`, by their exact leave-one-out error.
        fit_intercept: Add a constant that is not penalized, as `Ridge` does.
        solver: "landmarks" never forms the kernel matrix. "cg" always gives the exact solution,
            by conjugate gradients with the preconditioner that is quickest in all.

    Attributes:
        components_: The centres. Predictions are `k(X, components_) @ dual_coef_ + intercept_`.
        X_fit_: The same.
        component_indices_: Their positions in the training data.
        dual_coef_: One row for each centre.
        coef_: For the linear kernel, the coefficients of the features.
        intercept_: The constant.
        solver_: What was used: "linear", "direct", "landmarks" or "cg".
        gamma_: The gamma that was used, or None if the kernel has none.
        alpha_: The penalty that was used.
        alphas_: The penalties that it was chosen from, or None.
        cv_errors_: The leave-one-out mean squared error of each of those.
        error_: The centres' relative trace error, as for `Nystroem`.
        n_iter_: The iterations of an exact fit.

    Examples:
        >>> import numpy as np
        >>> from colsel.estimators import KernelRidge
        >>> X = np.linspace(0, 600, 3000)[:, None]
        >>> model = KernelRidge(1e-3, kernel="rbf", gamma="scale").fit(X, np.sin(X[:, 0] / 100))
        >>> model.solver_, model.predict([[157.0]]).round(2)
        ('landmarks', array([1.]))
    """

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float | None = 3,
        coef0: float | None = 1,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        alphas: Any = None,
        fit_intercept: bool = False,
        solver: str = "auto",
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target, or one for each column of `y`."""
        X = self._points(X, y)
        self._fit(X, checked_targets(self, y), sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The fitted function at the rows of `X`."""
        return self._evaluate(X)

    def predict_path(self, X: Any, alphas: Any) -> Array:
        """What the same centres predict with each of `alphas`, along the first axis."""
        shards = self._shards(X)
        alphas = penalties(alphas, "alphas")
        if self._equations is None:
            raise InputError("this model was saved without what predict_path needs: fit it again")
        values = self._values(self._equations.path(alphas), shards)
        xp = np if is_dask(values) else namespace(values)
        return xp.moveaxis(xp.reshape(values, (shards.shape[0], len(alphas), *self._tail)), 1, 0)


class KernelRidgeClassifier(ClassifierMixin, RidgeBase):
    """`KernelRidge` on targets of ±1, one for each class against the rest.

    It has the parameters and attributes of `KernelRidge`. By default its kernel is "rbf" with
    `gamma="scale"`, and it fits an intercept, so with `kernel="linear"` it is `RidgeClassifier`.
    Labels come back as a NumPy array.

    Args:
        class_weight: A weight for each class by its label, or "balanced".

    Attributes:
        classes_: The labels, sorted.

    Examples:
        >>> from colsel.estimators import KernelRidgeClassifier
        >>> X, y = [[0], [100], [200], [300], [400], [500]], list("aabbaa")
        >>> KernelRidgeClassifier(0.01).fit(X, y).predict([[50], [250]]).tolist()
        ['a', 'b']
    """

    _multilabel = False
    _probabilities: Probabilities | None = None
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RidgeBase._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: Any = "rbf",
        gamma: float | str | None = "scale",
        degree: float | None = 3,
        coef0: float | None = 1,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        alphas: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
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
        self.class_weight = class_weight
        self.solver = solver
        self.method = method
        self.tol = tol
        self.landmarks = landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one label for each row, or a matrix of 0 and 1 with a column for each label."""
        X = self._points(X, y)
        y = to_host(y) if is_sparse(y) else fetched(y)
        self._multilabel = is_multilabel(y)
        if not self._multilabel:
            y = column_or_1d(y, warn=True)
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        binarizer = LabelBinarizer(neg_label=-1).fit(y)
        self.classes_ = binarizer.classes_
        self._label_dtype = y.dtype
        signs = binarizer.transform(y)
        if signs.shape[1] == 1:
            signs = signs[:, 0]
        if self.class_weight is not None:
            given = _check_sample_weight(fetched(sample_weight), y)
            sample_weight = given * compute_sample_weight(self.class_weight, y)
        shards = self._fit(X, signs, sample_weight)
        self._probabilities = None
        if self._equations is not None and self.solver != "cg":
            alpha = np.ravel(self.alpha_)
            self._probabilities = Probabilities.of(shards, self._equations, alpha, self._multilabel)
        return self

    def decision_function(self, X: Any) -> Array:
        """A score for each class. With two classes there is one, positive for the second."""
        return self._evaluate(X)

    def predict(self, X: Any) -> Array:
        """The class of highest score; or, for several labels a row, which scores are positive."""
        scores = to_host(self._evaluate(X))
        if self._multilabel:
            return (scores > 0).astype(self._label_dtype)
        best = scores.argmax(axis=1) if scores.ndim > 1 else scores > 0
        return self.classes_.take(best.astype(np.intp), mode="clip")

    @available_if(lambda self: self.solver != "cg")
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, or of each of several labels a row.

        The first call calibrates them, on the scores that about 4,000 training rows get when they
        are left out of the fit. They count the rows by their weights. The most likely class is
        that of `predict`. `solver="cg"` has none.
        """
        scores = to_host(self._evaluate(X))
        if self._probabilities is None:
            raise InputError("this model was saved without what predict_proba needs: fit it again")
        if len(self.classes_) == 1:
            return np.ones((len(scores), 1))
        return self._probabilities(scores.reshape(len(scores), -1))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions, wherever the arrays live."""
        return accuracy_score(fetched(y), self.predict(X), sample_weight=fetched(sample_weight))
