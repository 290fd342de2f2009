"""Chains from observed transitions: trajectories, or a matrix of counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array
from scipy.sparse.csgraph import connected_components

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Mask
from colsel.linalg.laplacian import DENSE_STATES
from colsel.markov.build.circulation import MOST_OVERLAP, circulates, plainly_circulates
from colsel.markov.build.clocks import frame_time
from colsel.markov.build.driven import as_it_is, empty_rows
from colsel.markov.build.edges import read_square
from colsel.markov.build.likelihood import reversible_estimate
from colsel.markov.build.limits import within_range
from colsel.markov.build.trajectories import (
    LagTooLong,
    MinusOne,
    Visits,
    count_transitions,
    encode,
    unassigned,
)
from colsel.markov.checks import check_lag, positive_number
from colsel.markov.classes import reached_from
from colsel.markov.graphs import among, off_diagonal, row_lengths
from colsel.markov.labels import Directory, listed
from colsel.markov.network import Network, with_notes

_NO_NOISE = 1e-9
"""Counts with no noise are judged as if each unit stood for the inverse of this many events."""
_REAL_SINK = 10
"""So many separate walks into a set of states that none returns from are no accident."""
_LOOSE_ENDS = 0.01
"""States outside the connected set with less than this share of the frames are only the ends of
trajectories, and would pass for sources and sinks."""


def from_trajectories(
    dtrajs: Any, lag: int, dt: float | None, minus_one: MinusOne, reversible: bool | None
) -> Network:
    """See `Chain.from_trajectories`."""
    check_lag(lag, dt)
    visits = encode(dtrajs, minus_one)
    dt, notes = frame_time([visits.clock], dt)
    return with_notes(from_visits(visits, int(lag), dt, reversible), *notes)


def from_visits(visits: Visits, lag: int, dt: float, reversible: bool | None) -> Network:
    """The most likely chain behind trajectories that are already numbered."""
    counts = count_transitions(visits, lag)
    observed = _Observed(counts, visits.labels, visits.frames[:-1], "frames", lag)
    network = _estimate(observed, lag * dt, reversible)

    missing = int(visits.frames[-1])
    if missing:
        network = with_notes(network, f"{missing:,} frames have no state, and are not counted")
    short = [len(run) for run in visits.codes if len(run) <= lag]
    if short:
        note = f"{len(short):,} trajectories ({sum(short):,} frames) are within one lag"
        network = with_notes(network, note)
    return replace(network, dropped_frames=network.dropped_frames + missing, dt=float(dt))


def from_counts(
    counts: Any, lag: float, labels: Any, minus_one: MinusOne, reversible: bool | None
) -> Network:
    """See `chain_from_counts`."""
    edges = read_square(counts, "counts", labels)
    if edges.diagonal.min() < 0:
        raise InputError(
            "counts has a negative entry on its diagonal; for rates use Chain.from_rates"
        )
    counts = edges.moves + diags_array(edges.diagonal)
    labels = edges.names.labels
    notes = edges.notes

    missing = unassigned(labels, np.ones(len(labels), bool), minus_one)
    if missing.any() and not missing.all():
        counts = among(counts, ~missing)
        labels = labels[~missing]
        notes += ("transitions to and from -1 are not counted",)
    seen = np.maximum(counts.sum(axis=1), counts.sum(axis=0))
    lag = positive_number(lag, "lag")

    # The lag may be a sliding window's length in frames. Fractions that are all under 1 count no
    # events, and have no noise of sampling.
    overlap = min(max(lag, 1), MOST_OVERLAP) if counts.data.max(initial=0) >= 1 else _NO_NOISE
    network = _estimate(_Observed(counts, labels, seen, "counts", overlap), lag, reversible)
    return with_notes(network, *notes)


@dataclass(frozen=True)
class _Observed:
    """Counts between states, each of which was `seen` so often, in frames or counts (the `unit`).

    One event may have been counted up to `overlap` times.
    """

    counts: Any
    labels: NDArray[Any]
    seen: NDArray[Any]
    unit: str
    overlap: float

    def among(self, kept: Mask) -> Any:
        """The counts between the `kept` states."""
        return self.counts if kept.all() else among(self.counts, kept)


def _estimate(observed: _Observed, lag: float, reversible: bool | None) -> Network:
    """The reversible estimate, unless the counts show a circulation or a sink, or the user says."""
    if reversible not in (None, True, False):
        raise InputError(f"reversible must be True, False or None, not {reversible!r}")

    # The strongly connected set that was seen most.
    _, sets = connected_components(observed.counts, connection="strong")
    sizes = np.bincount(sets)
    weights = np.where(sizes > 1, np.bincount(sets, observed.seen), 0)
    kept = (sets == weights.argmax()) & (sizes.max() > 1)

    drains = not reversible and _has_sink(observed, sets, kept)
    if reversible or (reversible is None and not drains):
        if not kept.any():
            raise LagTooLong(
                "no two states reach each other at this lag, so no reversible chain fits: use "
                "longer trajectories, a shorter lag or fewer states, or pass reversible=False"
            )
        network = _balanced(observed, kept, lag, bool(reversible))
        if network is not None:
            return _with_losses(network, observed, kept)

    loose = observed.seen[~kept].sum() < _LOOSE_ENDS * observed.seen.sum()
    if drains or not loose or observed.unit == "counts":
        kept = observed.seen > 0
    network = _with_losses(
        row_by_row(observed.among(kept), observed.labels[kept], lag), observed, kept
    )
    if reversible is None:
        cause = "lead into states that never lead back" if drains else "circulate"
        network = with_notes(network, f"the counts {cause}; reversible=True would ignore that")
    return network


def _balanced(observed: _Observed, kept: Mask, lag: float, forced: bool) -> Network | None:
    """The reversible estimate on the `kept` states; unless `forced`, None if they circulate."""
    counts = observed.among(kept)
    known = observed.unit == "frames"
    large = counts.shape[0] > DENSE_STATES
    if not forced and large and plainly_circulates(counts, observed.overlap, known):
        return None
    flux, stationary = reversible_estimate(counts)
    if not forced and circulates(counts, flux, stationary, observed.overlap, known):
        return None
    flux.data /= lag
    return within_range(Network(flux, stationary, observed.labels[kept], float(lag)))


def _has_sink(observed: _Observed, sets: Indices, kept: Mask) -> bool:
    """Whether many walks enter one strongly connected set that does not lead to the `kept` one.

    Runs that start far from equilibrium only leave sets for good on their way to the kept one.
    """
    if kept.all():
        return False
    edges = observed.counts.tocoo()
    leads_back = reached_from(observed.counts.T.tocsr(), np.flatnonzero(kept))
    entering = (sets[edges.row] != sets[edges.col]) & ~leads_back[edges.col]
    entries = np.bincount(sets[edges.col[entering]], edges.data[entering])
    return bool(entries.max(initial=0) >= _REAL_SINK * observed.overlap)


def row_by_row(counts: Any, labels: NDArray[Any], lag: float) -> Network:
    """The most likely chain of all, which divides each row of the counts by its sum."""
    totals = counts.sum(axis=1)
    moves = off_diagonal(counts)
    moves.data /= np.repeat(totals * lag, row_lengths(moves))
    network = replace(as_it_is(moves, Directory(labels), None), lag=float(lag))
    if not totals.all():
        network = with_notes(network, empty_rows(labels[totals == 0]))
    return within_range(network)


def _with_losses(network: Network, observed: _Observed, kept: Mask) -> Network:
    """`network`, with a record of the states that were seen and not `kept`."""
    seen = observed.seen
    lost = ~kept & (seen > 0)
    if not lost.any():
        return network
    dropped = observed.labels[lost]
    frames = round(seen[lost].sum())
    share = float(seen[lost].sum() / seen.sum())
    note = (
        f"dropped {len(dropped):,} of {len(dropped) + len(network):,} states, outside the largest "
        f"connected set ({listed(dropped)}), with {frames:,} {observed.unit} ({100 * share:.2g}%)"
    )
    return replace(
        network, notes=(note,), dropped_states=dropped, dropped_frames=frames, dropped_weight=share
    )
