"""Refuse a chain whose rates or times double precision cannot hold."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from colsel._base.errors import InputError
from colsel.markov.graphs import find_components, sources
from colsel.markov.network import Network

LARGEST = 1e300
"""Rates and fluxes lie between the inverse of this and this, which leaves room for their sums."""
_NEGLIGIBLE = 1e30
"""An edge counts for nothing beside a path that is this many times stronger."""
_SUM_ROOM = 1e3
"""A sum of rates may pass `LARGEST` by this factor, and is still far from overflow."""


def _require_rates_in_range(network: Network) -> None:
    rates = network.moves.data
    outside = np.flatnonzero(~((rates > 0) & (rates <= LARGEST)))
    if outside.size:
        state = network.directory.name(sources(network.moves)[outside[0]])
        raise InputError(
            f"a rate out of state {state} is too large or small for double precision: use another "
            "unit of time"
        )


@np.errstate(all="ignore")
def within_range(network: Network) -> Network:
    """`network`, less any negligible edges that underflow; or an error that names the state."""
    if not network.reversible:
        _require_rates_in_range(network)
        return network
    flux = network.flux
    stationary = network.stationary
    names = network.directory
    if not stationary.min() >= 1 / LARGEST:
        raise InputError(
            f"state {names.name(stationary.argmin())} has a population under {1 / LARGEST:g}, too "
            "small for double precision: drop the rarest states or raise the temperature"
        )

    # The exit rates are summed only if a crude bound on them fails.
    if not flux.data.max(initial=0) * len(stationary) <= LARGEST * stationary.min():
        exits = flux.sum(axis=1) / stationary
        if not exits.max() <= _SUM_ROOM * LARGEST:
            raise InputError(
                f"the rate out of state {names.name(exits.argmax())} is over {LARGEST:g}, too "
                "large for double precision: use a shorter unit of time"
            )

    if flux.data.min(initial=1) >= 1 / LARGEST:
        return network
    strong = flux > _NEGLIGIBLE / LARGEST
    if find_components(strong).max() != find_components(flux).max():
        raise InputError(
            f"a flux at state {names.name(sources(flux)[flux.data.argmin()])} is under "
            f"{1 / LARGEST:g}, too small for double precision: drop the rarest states or use a "
            "longer unit of time"
        )
    return replace(network, flux=sparse.csr_array(flux.multiply(flux >= 1 / LARGEST)))
