"""The frames of trajectories, as positions in a chain."""

from typing import Any

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel.markov.build.clocks import Clock
from colsel.markov.build.trajectories import (
    MinusOne,
    check_minus_one,
    is_minus_one,
    present_frames,
    split,
    with_gaps,
)
from colsel.markov.network import Network


def frame_positions(
    chain: Network, trajectory: Any, minus_one: MinusOne
) -> tuple[list[Indices], bool, Clock | None]:
    """Each run's states by position, whether many runs were given, and their clock if any.

    A frame that is missing, or in a state that the chain lacks, has −1.
    """
    check_minus_one(minus_one)
    if chain.directory.is_single(trajectory):
        raise InputError("trajectory must be a sequence of state labels")
    runs, many, clock = split(trajectory)
    return [_positions(chain, run, minus_one) for run in runs], many, clock


def _positions(chain: Network, run: Any, minus_one: MinusOne) -> Indices:
    values, present = present_frames(run)
    states = chain.directory.search(values)
    strange = states.max(initial=-1) < 0 and not len(chain.dropped_states)
    if strange and not is_minus_one(values).all():
        example = chain.directory.name(0)
        raise InputError(f"no frame is a state of this chain, whose labels are like {example}")
    if minus_one == "missing":
        states[is_minus_one(chain.labels)[states]] = -1
    return with_gaps(states, present, -1)
