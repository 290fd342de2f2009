"""From a chain and sets of its states to a valid chain between the sets."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders, off_diagonal
from colsel.markov.lumping.green import Anchors, set_flux, set_green, set_resistances
from colsel.markov.lumping.traps import mass_without_traps
from colsel.markov.lumping.valid import valid_flux
from colsel.operators.inverse_laplacian import InverseLaplacian


class Coarse(NamedTuple):
    """The chain between sets, with what was found on the way. `Lumping` describes the fields."""

    chain: Chain
    indices: Indices
    committors: Floats
    set_aside: float


def coarse_chain(
    chain: Chain,
    assignments: Indices,
    indices: Indices | None = None,
    names: NDArray[Any] | None = None,
) -> Coarse:
    """The valid chain between sets, for one factorization and two solves a set.

    Args:
        chain: The full chain.
        assignments: The number of each state's set. Every number from 0 to k − 1 must occur.
        indices: The position of one state in each set; its most populated by default.
        names: The labels of the coarse chain; those of `indices` by default.
    """
    representatives = leaders(chain.stationary, assignments) if indices is None else indices
    labels = chain.labels[representatives] if names is None else names
    _require_connected(chain, assignments, representatives)
    populations = np.bincount(assignments, chain.stationary).astype(float)

    def job(laplacian: Laplacian) -> Coarse:
        anchors = Anchors.of(chain, InverseLaplacian(laplacian, chain.stationary, representatives))
        mass = mass_without_traps(anchors, assignments)
        green, _ = set_green(anchors, assignments, mass)
        wanted = set_resistances(anchors, green)
        flux = set_flux(anchors, green)
        components = anchors.induced.components
        if (flux < 0).any():
            flux = valid_flux(wanted, components, flux)
        coarse = chain_of_sets(flux, populations, labels, chain.lag)
        set_aside = float(chain.stationary[mass == 0].sum())
        return Coarse(coarse, representatives, anchors.committors, set_aside)

    return chain.laplacian.attempt(job)


def chain_of_sets(
    flux: Floats, populations: Floats, labels: NDArray[Any], lag: float | None
) -> Chain:
    """The chain with this non-negative `flux`. With a lag, no set loses more than it holds."""
    if lag is not None:
        excess = np.maximum(lag * flux.sum(axis=1) / populations, 1)
        flux = flux / np.maximum(excess[:, None], excess)
    return Chain(off_diagonal(flux), populations, labels, lag, dense=True)


def _require_connected(chain: Chain, assignments: Indices, representatives: Indices) -> None:
    """A set that spans components never comes to equilibrium within itself."""
    owners = representatives[assignments]
    apart = np.flatnonzero(chain.components != chain.components[owners])
    if len(apart):
        state = chain.directory.name(apart[0])
        other = chain.directory.name(owners[apart[0]])
        raise InputError(
            f"states {state} and {other} are in one set, but no path joins them: split the set, "
            "or lump chain.largest_component()"
        )
