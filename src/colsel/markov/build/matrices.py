"""Chains from matrices of rates or of transition probabilities.

Arithmetic here may overflow quietly, because `within_range` refuses whatever has left the range.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.build.balance import TOLERANCE, balanced_network
from colsel.markov.build.driven import made_reversible
from colsel.markov.build.edges import Edges, read_square
from colsel.markov.build.limits import within_range
from colsel.markov.checks import normalized_weights, positive_number
from colsel.markov.graphs import find_components, row_lengths
from colsel.markov.network import Network, with_notes

_NOISE = 1e-13
"""Probabilities under this may be left over from a matrix exponential."""
_MOST_NOISE = 1e-10
"""The partner of such a leftover, on the way back, is dropped with it if it is under this."""
_SINGLE_PRECISION = 1e-6
"""Sums this close to their total are right but for float32 rounding."""
_CLEARLY_CLOSER = 100
"""The columns' sums beat the rows' if they are this many times nearer the total."""


@np.errstate(all="ignore")
def summing_axis(edges: Any, diagonal: Floats, total: float) -> str | None:
    """Whether the "rows" or the "columns" of CSR `edges` sum to `total`, to printing precision."""
    # Rates have a negative diagonal, and probabilities have not.
    if total == 0 and diagonal.min() >= 0:
        return None
    if total != 0 and diagonal.min() < -_NOISE:
        return None

    def gap(axis: int) -> float:
        sums = edges.sum(axis=axis)
        sizes = np.maximum(sums + abs(diagonal), 1e-308)
        return (abs(sums + diagonal - total) / sizes).max()

    rows = gap(1)
    if rows <= _SINGLE_PRECISION:
        return "rows"
    columns = gap(0)
    printed = TOLERANCE / 2
    if columns < printed and rows > min(_CLEARLY_CLOSER * columns + _SINGLE_PRECISION, printed):
        return "columns"
    return "rows" if rows < printed else None


def _transposed(name: str, total: int) -> InputError:
    return InputError(
        f"the columns of {name} sum to {total}, but its rows do not. The convention here is "
        f"row = from, column = to: pass the transpose, {name}.T"
    )


def _reversible(edges: Edges, stationary: Any, reversibilize: bool) -> Network:
    """The network whose rates are `edges.moves`, if they keep detailed balance or may be forced."""
    if stationary is not None:
        stationary, _ = normalized_weights(stationary, edges.names)
    try:
        network = balanced_network(edges.moves, edges.names, stationary)
    except InputError:
        if not reversibilize:
            raise
        network = made_reversible(edges.moves, edges.names, stationary)
    return replace(network, dense=edges.dense, notes=(*edges.notes, *network.notes))


@np.errstate(all="ignore")
def from_rates(R: Any, stationary: Any, labels: Any, reversibilize: bool) -> Network:
    """See `Chain.from_rates`."""
    edges = read_square(R, "R", labels)
    if summing_axis(edges.moves, edges.diagonal, 0) == "columns":
        raise _transposed("R", 0)
    axis = summing_axis(edges.moves, edges.diagonal, 1)
    if axis:
        raise InputError(
            f"the {axis} of R sum to 1, so it is a transition matrix: use "
            "Chain.from_transition_matrix. If these are rates, set the diagonal so that each row "
            "sums to 0"
        )
    return within_range(_reversible(edges, stationary, reversibilize))


def _require_stochastic(edges: Edges, totals: Floats) -> None:
    stays = edges.diagonal
    axis = summing_axis(edges.moves, stays, 1)
    if axis == "rows":
        return
    if axis == "columns":
        raise _transposed("T", 1)
    axis = summing_axis(edges.moves, stays, 0)
    if axis:
        raise InputError(f"the {axis} of T sum to 0, so it holds rates: use Chain.from_rates")
    worst = stays.argmin() if stays.min() < -_NOISE else abs(totals - 1).argmax()
    raise InputError(
        f"T is not a transition matrix: the row of state {edges.names.name(worst)} sums to "
        f"{totals[worst]:.6g} and has {stays[worst]:.6g} on the diagonal. For rates use "
        "Chain.from_rates, and for counts divide each row by its sum"
    )


@np.errstate(all="ignore")
def from_transition_matrix(
    T: Any, lag: Any, stationary: Any, labels: Any, reversibilize: bool
) -> Network:
    """See `Chain.from_transition_matrix`."""
    lag = positive_number(lag, "lag")
    edges = read_square(T, "T", labels, _NOISE)
    moves = edges.moves
    totals = moves.sum(axis=1) + edges.diagonal
    _require_stochastic(edges, totals)
    moves.data /= np.repeat(totals, row_lengths(moves))

    try:
        network = _reversible(edges, stationary, reversibilize)
    except InputError:
        # Try again without the edges that rounding noise alone may have made.
        clean = sparse.csr_array(moves.multiply(moves.minimum(moves.T) > _NOISE))
        lost = (moves - clean).data.max(initial=0)
        if not 0 < lost < _MOST_NOISE or find_components(clean).any():
            raise
        edges = replace(edges, moves=clean.sorted_indices())
        note = f"probabilities under {2 * lost:.0e} were dropped as rounding noise"
        network = with_notes(_reversible(edges, stationary, reversibilize), note)

    # Averaging the flux must not leave a state with more than probability 1 of moving.
    weights = np.maximum(network.stationary, network.flux.sum(axis=1))
    total = weights.sum()
    network.flux.data /= total
    network.flux.data /= lag
    return within_range(replace(network, stationary=weights / total, lag=lag))
