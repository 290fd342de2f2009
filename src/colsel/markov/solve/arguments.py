"""Checks of the starting distribution and the times of a propagation."""

from typing import Any

import numpy as np

from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.markov.checks import state_vector
from colsel.markov.network import Network

_PRINTED = 1e-3
"""How far probabilities that were printed to a few digits may sum from 1."""
_WHOLE = 1e-6
"""How far, relatively, a time in float32 may lie from a whole number of lags."""
_MOST_TICKS = 1e305
"""The most ticks in a time that double precision can count, with room to subdivide them."""


def tick(chain: Network) -> float:
    """The lag, or a power of two no longer than any state's mean holding time."""
    if chain.lag:
        return chain.lag
    fastest = chain.exit_rates.max() or 1.0
    return float(2.0 ** -np.ceil(np.log2(fastest)))


def check_start(chain: Network, p0: Any) -> Floats:
    """A distribution from a state, a vector of probabilities, or a mapping from states to them."""
    if chain.directory.is_single(p0):
        start = np.zeros(len(chain))
        start[chain.directory.positions(p0, "p0")] = 1
        return start
    p0 = state_vector(p0, chain.directory, "p0")
    if abs(p0.sum() - 1) > _PRINTED:
        raise InputError(f"p0 must be probabilities that sum to 1, but they sum to {p0.sum():.6g}")
    return p0 / p0.sum()


def check_times(chain: Network, times: Any) -> Floats:
    """`times` as floats that are not negative, and whole lags if the chain has a lag."""
    times = np.asarray(as_floats(times, "times"), float)
    require_finite(np.atleast_1d(times), "times")
    if (times < 0).any():
        raise InputError(f"times must not be negative, but one is {times.min():g}")
    if float(times.max(initial=0)) / _MOST_TICKS > tick(chain):
        raise InputError(
            f"the time {times.max():g} is over 1e305 times the chain's shortest, which double "
            "precision cannot count: chain.stationary is the limit of long times"
        )
    if chain.lag is not None:
        steps = times / chain.lag
        between = abs(steps - steps.round()) > _WHOLE * steps
        if between.any():
            raise InputError(
                f"this chain moves in steps of its lag, {chain.lag:g}, and the time "
                f"{times[between].flat[0]:g} is not a multiple of that"
            )
    return times


def room_for(chain: Network, times: Floats) -> None:
    """Refuse at once a table of probabilities that cannot fit."""
    require_memory(16.0 * times.size * len(chain), "this propagation", "ask for fewer times")
