"""Rates that break detailed balance: the chain as it is, or on request a reversible version."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.build.balance import TOLERANCE, balanced_network
from colsel.markov.graphs import among, row_lengths, transposed_entries, with_entries
from colsel.markov.labels import Directory, listed
from colsel.markov.network import Network, directed_network, with_notes
from colsel.markov.solve.directed import settled

OPEN_LIMIT = "the stationary distribution is not unique, and is taken as that of a uniform start"
_EXACT_BALANCE = 1e-12
"""The gap in detailed balance that the arithmetic of a coarse chain leaves."""
_LEAST_FLUX = 1e-320
"""Keeps a flux that underflows in the pattern, for `within_range` to judge."""


def empty_rows(labels: Any) -> str:
    """The note for these states, out of which nothing was given."""
    return f"{len(labels):,} states with empty rows are taken as absorbing ({listed(labels)})"


def as_it_is(rates: Any, names: Directory, stationary: Floats | None) -> Network:
    """The network of CSR `rates` that failed the test of detailed balance.

    A given `stationary` is checked, and settles only what the rates leave open.
    """
    network = directed_network(rates, names.labels)
    classes = network.closed_classes
    if stationary is None:
        return with_notes(network, OPEN_LIMIT) if classes.max() else network

    inflow = stationary @ rates
    outflow = stationary * network.exit_rates
    excess = abs(inflow - outflow) - TOLERANCE * np.maximum(inflow, outflow)
    if excess.max() > 0:
        worst = excess.argmax()
        raise InputError(
            f"stationary is not that of these rates: with it, the flux into state "
            f"{names.name(worst)} is {inflow[worst]:.4g} and the flux out is {outflow[worst]:.4g}. "
            "Leave it out, and it follows from the rates"
        )
    if classes.min() == 0 and balanced_network(rates, names, None) is not None:
        raise InputError(
            "stationary is not that of these rates: they keep detailed balance with another "
            "distribution. Leave it out, and it follows from the rates"
        )
    if not classes.max():
        return network
    totals = np.bincount(classes + 1, stationary)[1:]
    return replace(network, stationary=settled(network.directed, classes, totals / totals.sum()))


def coarse_network(
    rates: Any, labels: Any, lag: float | None, stationary: Floats | None = None
) -> Network:
    """The network of a model's CSR `rates`: reversible if, as with two states, it is exactly so."""
    network = directed_network(rates, labels, stationary=stationary)
    classes = network.closed_classes
    if stationary is None:
        stationary = settled(network.directed, classes)
        network = replace(network, stationary=stationary, notes=(OPEN_LIMIT,) * bool(classes.max()))
    if stationary.all():
        balanced = balanced_network(rates, Directory(labels), stationary)
        if balanced is not None and balanced.mismatch <= _EXACT_BALANCE:
            network = replace(balanced, notes=network.notes)
    return replace(network, lag=lag, dense=True)


def made_reversible(rates: Any, names: Directory, stationary: Floats | None) -> Network:
    """The network with the same π as `rates`, and the mean of the two fluxes on each edge.

    Without a given `stationary`, only the largest strongly connected set has a π. No population
    ranks such sets, since all of it drains out of those that are not closed, so size does.
    """
    if stationary is not None:
        return _averaged(rates, stationary, names.labels)
    _, sets = csgraph.connected_components(rates, connection="strong")
    kept = sets == np.bincount(sets).argmax()
    if kept.sum() < 2:
        raise InputError("no two states can reach each other in both directions") from None
    if kept.all():
        return _averaged(rates, stationary_of(rates), names.labels)

    rates = among(rates, kept)
    network = _averaged(rates, stationary_of(rates), names.labels[kept])
    dropped = names.labels[~kept]
    note = (
        f"{dropped.size:,} states outside the largest strongly connected set were dropped: "
        f"{listed(dropped)}"
    )
    return replace(network, notes=(note, *network.notes), dropped_states=dropped)


def stationary_of(rates: Any) -> Floats:
    """π of irreducible CSR `rates`, which need not be reversible."""
    classes = np.zeros(rates.shape[0], np.intp)
    return DirectedLaplacian(rates).attempt(lambda laplacian: settled(laplacian, classes))


def _averaged(rates: Any, stationary: Floats, labels: Any) -> Network:
    """The network whose flux is the mean of the flux of `rates` and its reverse."""
    forward = np.maximum(np.repeat(stationary, row_lengths(rates)) * rates.data, _LEAST_FLUX)
    pattern = with_entries(rates, forward)
    back = transposed_entries(pattern)
    if back is None:
        # Real and imaginary parts put both directions on the union of their patterns.
        pattern = sparse.csr_array(pattern + 1j * pattern.T).sorted_indices()
        forward = pattern.data.real
        back = pattern.data.imag
    flux = with_entries(pattern, (forward + back) / 2)
    mismatch = 1 - float((back / forward).min(initial=1))
    note = "the rates were made reversible by averaging the flux along each edge"
    return Network(flux, stationary, labels, mismatch=mismatch, notes=(note,))
