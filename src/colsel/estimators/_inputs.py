"""scikit-learn's conventions for data, counts and seeds."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import validate_data

from colsel._base.arrays import Array, Indices, is_dask, is_numpy
from colsel._base.caller import warn
from colsel._base.checks import as_indices, as_matrix, require_finite
from colsel._base.errors import InputError
from colsel.decompositions.purposes import one_for_each
from colsel.selection import registry

COUNT = Interval(Integral, 1, None, closed="left")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
SEED = ["random_state", np.random.Generator]
FLOATS = [np.float64, np.float32]


class KeepsPrecision(TransformerMixin):
    """A transformer that gives float32 for float32."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def stays_put(X: object) -> bool:
    """Whether `X` is a Dask array or another library's, which must not be converted."""
    return is_dask(X) or (hasattr(X, "__dlpack__") and not is_numpy(X))


def checked_points(estimator: Any, X: Any, *, reset: bool, in_place: bool = False) -> Array:
    """`X` as finite floats, with the features of `fit`. With `in_place`, it keeps its device."""
    if in_place and stays_put(X):
        if len(X.shape) != 2:
            raise InputError(f"X must be a matrix, but its shape is {tuple(X.shape)}")
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    X = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=FLOATS, ensure_all_finite=False
    )
    X = as_matrix(X, "X")
    try:
        require_finite(X, "X")
    except InputError as error:
        raise InputError(f"Input X contains NaN or infinity: {error}") from None
    return X


def clamped(count: Any, limit: int, name: str, what: str) -> Any:
    """`count`, or with a warning `limit` if that is less."""
    if count is None or count <= limit:
        return count
    warn(f"{name} > {what}: {name}={count} was lowered to {limit}")
    return limit


def generator(random_state: Any, method: str = "nuclear") -> np.random.Generator:
    """A NumPy generator for any `random_state` that scikit-learn takes, or for a generator.

    With None, only a `method` that is random by definition draws from NumPy's global state.
    """
    if random_state is None and not registry.is_random(method):
        random_state = 0
    if isinstance(random_state, Integral | np.random.Generator):
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))


def positions(given: Any, n: int, names: Any, what: str) -> Indices:
    """Positions in `range(n)`, given as such, as a mask, or by their `names`."""
    if isinstance(given, set):
        given = sorted(given)
    values = np.ravel([] if given is None else given)
    if values.dtype == bool:
        if len(values) != n:
            raise InputError(f"{what} is a mask of {len(values)} entries, not {n}")
        return np.flatnonzero(values)
    if values.dtype.kind in "UO":
        known = {} if names is None else {name: place for place, name in enumerate(names)}
        missing = [name for name in values.tolist() if name not in known]
        if missing:
            raise InputError(f"{what} has {missing[0]!r}, which is not the name of a column")
        values = np.array([known[name] for name in values.tolist()])
    return as_indices(values, n, what)


def row_weights(sample_weight: Any, n: int) -> Array:
    """A weight for each of `n` rows, in double precision on the host. None gives ones."""
    if sample_weight is None:
        return np.ones(n)
    return one_for_each(sample_weight, n, "sample_weight")


def require_some_weight(weights: Array) -> None:
    """Refuse rows of which none counts."""
    if not weights.any():
        raise InputError("sample_weight is zero for every row: at least one must count")
