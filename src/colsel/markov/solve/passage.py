"""Committors and mean first-passage times: solves with the Laplacian grounded at the targets."""

from typing import Any

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.network import Network
from colsel.markov.solve import directed

_ACCURACY = 1e-9
_FLOOR = 1e-12
"""An iterative solve has `_ACCURACY` in each entry above this fraction of the largest."""


def members(chain: Network, states: Any, what: str) -> Indices:
    """The distinct positions of a state or a collection of states, which must not be empty."""
    found = chain.directory.positions(states, what)
    if not found.size:
        raise InputError(f"{what} is empty")
    return np.unique(found)


def _solve(chain: Network, ground: Indices, right: Floats) -> tuple[Floats, Indices]:
    """The grounded inverse times `right`, and the states that cannot reach `ground`."""
    reaching = np.zeros(chain.components.max() + 1, bool)
    reaching[chain.components[ground]] = True
    cut_off = np.flatnonzero(~reaching[chain.components])

    def job(laplacian: Laplacian) -> Floats:
        return laplacian.grounded(np.append(ground, cut_off)).solve(right, _ACCURACY, _FLOOR)

    return chain.laplacian.attempt(job), cut_off


def committors(chain: Network, sets: Any, backward: bool = False) -> Floats:
    """See `Chain.committors`."""
    sets = [] if chain.directory.is_single(sets) else list(sets)
    if not sets:
        raise InputError("sets must be a list of states or of collections of states")
    groups = [members(chain, states, f"sets[{a}]") for a, states in enumerate(sets)]
    ground = np.concatenate(groups)
    repeats = np.bincount(ground)
    if repeats.max() > 1:
        state = chain.directory.name(repeats.argmax())
        raise InputError(f"state {state} is in more than one of the sets")
    require_memory(16.0 * len(chain) * len(sets), "these committors", "use fewer sets")

    # Off the sets a committor is harmonic, and its source is the flux into its own set.
    if chain.reversible:
        chances, _ = _solve(chain, ground, chain.laplacian.weights_to(groups))
    elif backward:
        chances = directed.backward_committors(chain, groups)
    else:
        chances = directed.committors(chain, groups)
    for a, states in enumerate(groups):
        chances[states, a] = 1
    return chances.clip(0, 1, out=chances)


def first_passage_times(chain: Network, target: Any) -> Floats:
    """See `Chain.first_passage_times`. Off the target, Δ·times = π."""
    states = members(chain, target, "target")
    if not chain.reversible:
        return directed.first_passage_times(chain, states)
    times, cut_off = _solve(chain, states, chain.stationary[:, None])
    times[cut_off] = np.inf
    return times[:, 0]
