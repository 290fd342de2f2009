"""Chains from observed transitions: trajectories, or a matrix of counts."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array
from scipy.sparse.csgraph import connected_components

from colsel._base.errors import InputError
from colsel.markov.build.clocks import frame_time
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
from colsel.markov.graphs import among
from colsel.markov.labels import listed
from colsel.markov.network import Network, with_notes


def from_trajectories(dtrajs: Any, lag: int, dt: float | None, minus_one: MinusOne) -> Network:
    """See `Chain.from_trajectories`."""
    check_lag(lag, dt)
    visits = encode(dtrajs, minus_one)
    dt, notes = frame_time([visits.clock], dt)
    return with_notes(from_visits(visits, int(lag), dt), *notes)


def from_visits(visits: Visits, lag: int, dt: float) -> Network:
    """The most likely reversible chain behind trajectories that are already numbered."""
    counts = count_transitions(visits, lag)
    network = _estimate(counts, visits.labels, visits.frames[:-1], lag * dt, "frames")

    missing = int(visits.frames[-1])
    if missing:
        network = with_notes(network, f"{missing:,} frames have no state, and are not counted")
    short = [len(run) for run in visits.codes if len(run) <= lag]
    if short:
        note = f"{len(short):,} trajectories ({sum(short):,} frames) are within one lag"
        network = with_notes(network, note)
    return replace(network, dropped_frames=network.dropped_frames + missing, dt=float(dt))


def from_counts(counts: Any, lag: float, labels: Any, minus_one: MinusOne) -> Network:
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
    network = _estimate(counts, labels, seen, positive_number(lag, "lag"), "counts")
    return with_notes(network, *notes)


def _estimate(
    counts: Any, labels: NDArray[Any], seen: NDArray[Any], lag: float, unit: str
) -> Network:
    """The estimate on the strongly connected set that was `seen` most, in frames or counts."""
    _, sets = connected_components(counts, connection="strong")
    sizes = np.bincount(sets)
    if sizes.max() < 2:
        raise LagTooLong(
            "no two states reach each other at this lag, so no reversible chain fits: "
            "use longer trajectories, a shorter lag or fewer states"
        )
    weights = np.where(sizes > 1, np.bincount(sets, seen), 0)
    kept = sets == weights.argmax()
    if not kept.all():
        counts = among(counts, kept)
    flux, stationary = reversible_estimate(counts)
    flux.data /= lag
    network = within_range(Network(flux, stationary, labels[kept], float(lag)))

    lost = ~kept & (seen > 0)
    if not lost.any():
        return network
    dropped = labels[lost]
    frames = round(seen[lost].sum())
    share = float(seen[lost].sum() / seen.sum())
    note = (
        f"dropped {len(dropped):,} of {len(dropped) + len(network):,} states, outside the largest "
        f"connected set ({listed(dropped)}), with {frames:,} {unit} ({100 * share:.2g}%)"
    )
    return replace(
        network, notes=(note,), dropped_states=dropped, dropped_frames=frames, dropped_weight=share
    )
