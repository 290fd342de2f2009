"""What kernel PCA and spectral clustering share: trying landmarks before all the rows."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.estimators._landmarks import LandmarkEstimator
from colsel.operators.features import Centres
from colsel.shards.rows import InMemory, RowShards, rows_at

FEW_ROWS = 1500
"""Up to this many rows, the answer is exact to rounding."""
_SOME_ROWS = 6000
_MANY_FEATURES = 20
"""With this many features landmarks seldom suffice, so up to `_SOME_ROWS` none are tried."""
_FIRST_LANDMARKS = 300
_GROWTH = 3
_ROWS_PER_LANDMARK = 5
"""With fewer rows than this for each landmark, storing the whole matrix is quicker."""
_BREAK_EVEN = 300
"""k landmarks take O(nk²) time, and products with all rows O(n²): equal at k² = this times n."""


class EmbeddingEstimator(LandmarkEstimator):
    """An estimator that needs the leading eigenvectors of its kernel matrix."""

    n_landmarks: int | None
    _rows_without_landmarks: ClassVar[int] = FEW_ROWS
    """Up to this many rows, the whole matrix costs no more than selecting landmarks."""
    _rows_per_retry: ClassVar[int] = 7
    """The rows for each landmark that justify a further try, which may fail too."""

    def _landmark_counts(self, shards: RowShards, outputs: int) -> Iterator[int]:
        """The numbers of landmarks to try, for as long as they are cheaper than all the rows."""
        n, n_features = shards.shape
        if self.kernel == "precomputed" or not self._is_semidefinite():
            return
        if n <= self._rows_without_landmarks:
            return
        if n <= _SOME_ROWS and n_features >= _MANY_FEATURES:
            return
        count = max(_FIRST_LANDMARKS, 4 * outputs)
        if count * _ROWS_PER_LANDMARK > n:
            return
        yield count
        count *= _GROWTH
        while count * self._rows_per_retry <= n and count**2 <= _BREAK_EVEN * n:
            yield count
            count *= _GROWTH

    def _all_rows(self, shards: RowShards) -> Centres:
        """Every row as a centre, on the host."""
        n, n_features = shards.shape
        if not isinstance(shards, InMemory):
            size = n * n_features * shards.dtype.itemsize
            require_memory(size, "gathering all the rows for so narrow a kernel", "set n_landmarks")
        rows = np.arange(n)
        return Centres(self._kernel_of(indefinite=True), rows_at(shards, rows), rows)

    def _check_kernel_params(self) -> None:
        """Refuse a value that scikit-learn would ignore, and that the user cannot mean to lose."""
        if callable(self.kernel):
            return
        for name in ("gamma", "degree", "coef0"):
            if name in (self.kernel_params or {}):
                raise InputError(f"with a named kernel, pass {name} itself, not in kernel_params")


def upgraded(state: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A pickled state of the first release, with today's parameters.

    There a kernel parameter of None was taken from `kernel_params`, or else had its default.
    """
    state = {**defaults, **state}
    parameters = dict(state["kernel_params"] or {})
    is_named = isinstance(state.get("affinity", state.get("kernel")), str)
    for name, default in (("gamma", None), ("degree", 3), ("coef0", 1)):
        if is_named:
            default = parameters.pop(name, default)
        if state[name] is None:
            state[name] = default
    state["kernel_params"] = parameters or None
    return state
