"""Keep one connected component of a chain."""

from dataclasses import replace

import numpy as np

from colsel.markov.build.balance import OPEN_WEIGHTS
from colsel.markov.build.driven import OPEN_LIMIT
from colsel.markov.graphs import among
from colsel.markov.labels import as_names
from colsel.markov.network import Network

_TIED_DIGITS = 12
"""Populations that agree to this many decimals are equal but for rounding, and the first wins."""


def most_populated(network: Network) -> Network:
    """See `Chain.largest_component`."""
    populations = np.bincount(network.components, network.stationary)
    kept = network.components == populations.round(_TIED_DIGITS).argmax()
    kept_weight = network.stationary[kept].sum()
    lost_weight = float(network.stationary[~kept].sum())
    flux = among(network.flux, kept)
    flux.data /= kept_weight
    moves = None if network.reversible else among(network.moves, kept)

    dropped = network.labels[~kept]
    note = f"{len(dropped):,} states in other components were dropped"
    if not {OPEN_WEIGHTS, OPEN_LIMIT} & set(network.notes):
        note += f", with {100 * lost_weight:.3g}% of the population"
    classes = network.closed_classes[kept]
    outdated = {OPEN_WEIGHTS} if np.ptp(classes[classes >= 0]) else {OPEN_WEIGHTS, OPEN_LIMIT}
    notes = [earlier for earlier in network.notes if earlier not in outdated]
    if len(network.dropped_states):
        dropped = as_names([*network.dropped_states, *dropped])
    return replace(
        network,
        flux=flux,
        moves=moves,
        stationary=network.stationary[kept] / kept_weight,
        labels=network.labels[kept],
        notes=(*notes, note),
        dropped_states=dropped,
        dropped_weight=network.dropped_weight + (1 - network.dropped_weight) * lost_weight,
    )
