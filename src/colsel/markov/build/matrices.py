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
from colsel.markov.build.driven import as_it_is, empty_rows, made_reversible
from colsel.markov.build.edges import Edges, read_square
from colsel.markov.build.limits import within_range
from colsel.markov.checks import positive_number, state_vector
from colsel.markov.graphs import find_components, row_lengths
from colsel.markov.labels import Directory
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


def _given(stationary: Any, names: Directory) -> Floats | None:
    """The argument `stationary`, scaled to sum to 1. A transient state may have 0."""
    if stationary is None:
        return None
    weights = state_vector(stationary, names, "stationary")
    if not weights.any():
        raise InputError("stationary is all zero")
    weights /= weights.max()  # so that the sum cannot overflow
    return weights / weights.sum()


def _network(edges: Edges, stationary: Any, reversibilize: bool, noisy: bool = False) -> Network:
    """The network whose rates are `edges.moves`. If `noisy`, the least of them may be rounding."""
    moves = edges.moves
    names = edges.names
    weights = _given(stationary, names)
    network = None
    if weights is None or weights.all():
        network = balanced_network(moves, names, weights)
        if network is None and noisy and not reversibilize:
            network = _without_noise(moves, names, weights)
    if network is None:
        network = (made_reversible if reversibilize else as_it_is)(moves, names, weights)
    return replace(network, dense=edges.dense, notes=(*edges.notes, *network.notes))


def _without_noise(moves: Any, names: Directory, stationary: Floats | None) -> Network | None:
    """The reversible network, if there is one, without the edges that rounding may have made."""
    if not moves.data.min() <= _NOISE:
        return None
    clean = sparse.csr_array(moves.multiply(moves.minimum(moves.T) > _NOISE))
    lost = (moves - clean).data.max(initial=0)
    if not lost < _MOST_NOISE or find_components(clean).any():
        return None
    network = balanced_network(clean.sorted_indices(), names, stationary)
    if network is None:
        return None
    return with_notes(network, f"probabilities under {2 * lost:.0e} were dropped as rounding noise")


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
    return within_range(_network(edges, stationary, reversibilize))


def _with_absorbing_rows(edges: Edges, totals: Floats) -> Edges:
    """`edges`, in which a state with an empty row stays where it is; if the rest sum to 1."""
    empty = (totals == 0) & (edges.diagonal == 0)
    stays = edges.diagonal + empty
    if not empty.any() or empty.all() or summing_axis(edges.moves, stays, 1) != "rows":
        return edges
    notes = (*edges.notes, empty_rows(edges.names.labels[empty]))
    return replace(edges, diagonal=stays, notes=notes)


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
    edges = _with_absorbing_rows(edges, totals)
    _require_stochastic(edges, totals)
    moves.data /= np.repeat(totals, row_lengths(moves))

    network = _network(edges, stationary, reversibilize, noisy=True)
    if not network.reversible:
        moves.data /= lag
        return within_range(replace(network, lag=lag))

    # Averaging the flux must not leave a state with more than probability 1 of moving.
    weights = np.maximum(network.stationary, network.flux.sum(axis=1))
    total = weights.sum()
    network.flux.data /= total
    network.flux.data /= lag
    return within_range(replace(network, stationary=weights / total, lag=lag))
