"""Forward selection with an intercept and sample weights, and its error on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from colsel._base.arrays import Array, Indices, on_host, squared_norms
from colsel._base.types import Floats
from colsel.decompositions.cx import in_own_units
from colsel.decompositions.forward import pick_for_target
from colsel.decompositions.stage import Picked
from colsel.decompositions.tables import Table, standardized_table
from colsel.learning.samples import row_keys
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import columns_of
from colsel.linalg.qr import invert_upper
from colsel.selection.request import Request

_FIRST_COUNT = 32
"""How far cross-validation looks at first. It looks twice as far as the best count it has seen."""
_LEAST_GAIN = 1e-3
"""More features must lower the held-out error by this share of it, so that a tie goes to fewer."""


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows of features, with their targets, one to a column, and their weights if they have any."""

    X: Array
    Y: Array
    weights: Floats | None

    def rows(self, indices: Indices) -> "Labelled":
        """Those of the rows `indices` that have any weight."""
        if self.weights is None:
            return Labelled(self.X[indices], self.Y[indices], None)
        indices = indices[self.weights[indices] > 0]
        return Labelled(self.X[indices], self.Y[indices], self.weights[indices])

    def distinct_rows(self) -> int:
        """How many different rows of features have any weight."""
        keys = row_keys(self.X)
        return len(set(keys if self.weights is None else compress(keys, self.weights)))

    def standardized(self) -> tuple[Table, Table]:
        """The features and the targets in standard units."""
        features = standardized_table(self.X, "X", self.weights)
        return features, standardized_table(self.Y, "y", self.weights)


def fit_forward(data: Labelled, request: Request) -> tuple[Picked, Array, Array]:
    """The picks, and the coefficients and intercepts of the targets on them, in their own units."""
    table, goal = data.standardized()
    picked = pick_for_target(table.matrix, goal.matrix, request)
    return picked, *in_own_units(picked.coefficients, picked.indices, table, goal)


def held_out_errors(
    data: Labelled, folds: Sequence[tuple[Indices, Indices]], request: Request
) -> Floats:
    """The cross-validated 1 − R² after each pick, averaged over the targets.

    Each fold makes its own picks. It goes on to twice the best count, or to `request.k`.
    """
    assert request.k is not None
    goal = standardized_table(data.Y, "y", data.weights)
    data = replace(data, Y=((data.Y - goal.means) / goal.deviations).astype(data.Y.dtype))
    varying = max(int(np.count_nonzero(squared_norms(data.Y, 0))), 1)
    # The pick that uses up the distinct rows would fit any target, so every feature ties for it.
    most = min(request.k, max(data.distinct_rows() - 2, len(request.include), 1))
    paths = [request.include] * len(folds)
    count = min(len(request.include) + _FIRST_COUNT, most)
    while True:
        squares = np.zeros(count)
        weight = 0.0
        for place, (train, test) in enumerate(folds):
            known = data.rows(train)
            unseen = data.rows(test)
            if len(known.Y) and len(unseen.Y):
                further = replace(request, k=count, include=paths[place], refine=False)
                paths[place], errors = _fold_errors(known, unseen, further)
                squares += errors
                weight += len(unseen.Y) if unseen.weights is None else unseen.weights.sum()
        errors = squares / (varying * weight or 1.0)
        exhausted = max(map(len, paths)) < count
        if exhausted or count == most or 2 * best_count(errors, request) <= count:
            return errors
        count = min(2 * count, most)


def best_count(errors: Floats, request: Request) -> int:
    """The fewest picks, those of `include` among them, with about the least of the `errors`."""
    least = max(len(request.include), 1)
    allowed = errors[least - 1 :]
    return least + int(np.argmax(allowed <= (1 + _LEAST_GAIN) * allowed.min()))


def _fold_errors(known: Labelled, unseen: Labelled, request: Request) -> tuple[Indices, Floats]:
    """Picks on the `known` rows, and the sum of squared errors on the `unseen` ones after each."""
    assert request.k is not None
    table, goal = known.standardized()
    indices = pick_for_target(table.matrix, goal.matrix, request).indices
    roots = 1.0 if unseen.weights is None else np.sqrt(unseen.weights)[:, None]
    rest = roots * (unseen.Y - goal.means)
    errors = np.full(request.k, squared_norms(rest, 0).sum())
    if not len(indices):
        return indices, errors

    # With the picked columns equal to QR, each pick adds one term to the forecast: the unseen
    # rows' coordinate along its column of Q, times that of the targets.
    Q, R, kept = independent_qr(on_host(columns_of(table.matrix.as_operator_if_shifted(), indices)))
    useful = indices[kept]
    assert table.means is not None
    columns = (on_host(unseen.X[:, useful]) - table.means[useful]) / table.deviations[useful]
    coordinates = roots * columns @ invert_upper(R)
    overlaps = Q.T @ goal.matrix.stored * goal.deviations
    for place, coordinate, overlap in zip(
        np.flatnonzero(kept), coordinates.T, overlaps, strict=True
    ):
        rest -= np.outer(coordinate, overlap)
        errors[place:] = squared_norms(rest, 0).sum()
    return indices, errors
