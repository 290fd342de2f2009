"""Rates that break detailed balance: their stationary distribution, and a reversible version."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian.elimination import driven_stationary
from colsel.linalg.laplacian.plan import is_dense
from colsel.markov.graphs import among, row_lengths, transposed_entries, with_entries
from colsel.markov.labels import Directory, listed
from colsel.markov.network import Network

_NO_PIVOTS = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "panel_size": 2, "relax": 1}
"""SuperLU's options for a diagonally dominant matrix, which needs no row exchanges."""
_MOST_GROWTH = 1e8
"""The most by which the LU solve may magnify rounding, which leaves π eight digits."""
_LEAST_FLUX = 1e-320
"""Keeps a flux that underflows in the pattern, for `within_range` to judge."""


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
    n = rates.shape[0]
    weights = None if is_dense(n, rates.nnz) else _by_sparse_lu(rates)
    if weights is None:
        require_memory(16.0 * n**2, "balancing these stiff or dense rates", "give stationary=")
        weights = driven_stationary(rates.toarray())
    return weights / weights.sum()


def _by_sparse_lu(rates: Any) -> Floats | None:
    """A multiple of π, unless rounding in the pivots could have spoiled it."""
    exits = rates.sum(axis=1)
    system = sparse.diags_array(exits, format="csr") - rates
    traffic = (1 / exits) @ rates
    # A rare ground makes any chain look stiff, so a second try grounds the busiest state found.
    for _ in range(2):
        ground = traffic.argmax()
        free = np.delete(np.arange(len(exits)), ground)
        try:
            factor = splu(system[free][:, free].T, **_NO_PIVOTS)
        except RuntimeError:  # a pivot has cancelled to 0
            return None
        found = factor.solve(rates[[ground]].toarray()[0, free])
        weights = np.insert(found, ground, 1)

        # The relative change in each entry for a relative change in every pivot.
        growth = factor.solve(exits[free] * found) / found
        if found.min() > 0 and 0 < growth.min() <= growth.max() < _MOST_GROWTH:
            return weights
        traffic = abs(weights) * exits
    return None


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
