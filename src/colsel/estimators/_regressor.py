"""What the regressors share: the checks of their targets, and their score."""

from typing import Any

from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array

from colsel._base.arrays import Array, to_host
from colsel._base.errors import InputError
from colsel.estimators._inputs import FLOATS, stays_put


def fetched(values: Any) -> Any:
    """An array of a device or a cluster on the host, and anything else as it is."""
    return to_host(values) if stays_put(values) else values


def require_targets(estimator: Any, y: Any) -> None:
    """Refuse a missing `y`, in the words that scikit-learn's checks look for."""
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None")


def checked_targets(estimator: Any, y: Any) -> Array:
    """`y` as finite floats. An array of a device or a cluster is checked where it is read."""
    if stays_put(y):
        return y
    return check_array(y, dtype=FLOATS, ensure_2d=False, input_name="y", estimator=estimator)


class Regressor(MultiOutputMixin, RegressorMixin):
    """A regressor whose arrays may live on a device or a cluster."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions, wherever the arrays live."""
        predicted = to_host(self.predict(X))
        return r2_score(fetched(y), predicted, sample_weight=fetched(sample_weight))
