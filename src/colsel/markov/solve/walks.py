"""Simulated trajectories."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.markov.network import Network
from colsel.markov.solve.squaring import propagator

_MOST_JUMPS = 1e11
"""More jumps than this would take about an hour."""
_BUSY_SHARE = 1e-3
"""The share of its time that a walk from a rare start may spend in the fastest state."""
_JUMPS_PER_FRAME = 10
"""Drawing a frame from a dense propagator costs about as much as this many jumps."""
_FLOPS_PER_JUMP = 50
"""A jump costs about as much as this many of the n³ operations of a dense propagator."""
_FIRST_PIECE = 2**10
_LONGEST_PIECE = 2**18
"""A walk is drawn in pieces that double between these, so little is drawn in vain or held."""


def jump_rate(chain: Network) -> float:
    """The jumps in unit time: at equilibrium, or where π may lie in sinks, in a typical state."""
    if chain.reversible:
        return float(chain.flux.sum())
    exits = chain.exit_rates
    if chain.closed_classes.any():
        return float(np.median(exits[exits > 0])) if exits.any() else 0.0
    return float(chain.stationary @ exits)


def simulate(
    chain: Network, frames: int, dt: float, state: int, rng: np.random.Generator
) -> Indices:
    """The positions of a walk from `state` at times 0, dt, 2dt, …"""
    duration = frames * dt
    jumps = duration * jump_rate(chain)
    busiest = _BUSY_SHARE * duration * chain.exit_rates.max()
    propagator_cost = _JUMPS_PER_FRAME * frames + len(chain) ** 3 / _FLOPS_PER_JUMP
    if chain.solved_densely and max(jumps, busiest) > propagator_cost:
        return _frame_by_frame(chain, frames, dt, state, rng)
    if jumps > _MOST_JUMPS:
        raise InputError(f"this walk would take about {jumps:.0e} jumps: shorten dt or frames")
    return _jump_by_jump(chain, frames, dt, state, rng)


def _frame_by_frame(
    chain: Network, frames: int, dt: float, state: int, rng: np.random.Generator
) -> Indices:
    """Draw each frame from the transition matrix over `dt`."""
    result = np.empty(frames, np.intp)
    paths = _paths(sparse.csr_array(propagator(chain, dt)), state, rng)
    done = 0
    while done < frames:
        path = next(paths)[: frames - done]
        result[done : done + len(path)] = path
        done += len(path)
    return result


def _jump_by_jump(
    chain: Network, frames: int, dt: float, state: int, rng: np.random.Generator
) -> Indices:
    """Draw the states visited and how long each is held, and read off the frames."""
    unit = chain.lag or dt
    rates = chain.exit_rates * unit
    stride = round(dt / unit)
    result = np.empty(frames, np.intp)
    paths = _paths(chain.weights, state, rng)
    clock = 0.0
    done = 0
    while done < frames:
        path = next(paths)
        draws = rng.standard_exponential(len(path))
        with np.errstate(divide="ignore"):
            if chain.lag:  # geometric holding times
                decay = abs(np.log1p(-np.minimum(rates[path], 1)))
                holding = 1 + np.floor(draws / decay)
            else:
                holding = draws / rates[path]
        departures = clock + np.cumsum(holding)
        ends = np.minimum(np.ceil(departures / stride), frames).astype(np.intp)
        result[done : ends[-1]] = np.repeat(path, np.diff(ends, prepend=done))
        clock = departures[-1]
        done = ends[-1]
    return result


def _paths(weights: Any, state: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Ever longer pieces of one endless walk that takes each row's entries by weight."""
    start = weights.indptr.astype(np.int64)
    targets = weights.indices.astype(np.int32, copy=False)
    cumulative = _running_sums(start, weights.data, np.empty(weights.nnz))
    length = _FIRST_PIECE
    while True:
        path = np.empty(length, np.intp)
        state = _walk(start, targets, cumulative, state, rng.random(length), path)
        yield path
        length = min(2 * length, _LONGEST_PIECE)


@kernel
def _running_sums(start: Ints, weights: Floats, sums: Floats) -> Floats:
    """Cumulative sums within each row. One sum over all rows would lose the faint ones."""
    for state in range(len(start) - 1):
        total = 0.0
        for e in range(start[state], start[state + 1]):
            total += weights[e]
            sums[e] = total
    return sums


@kernel
def _walk(
    start: Ints, targets: Ints, cumulative: Floats, state: int, uniforms: Floats, path: Ints
) -> int:
    """Fill `path` with a walk from `state`, and return the state that comes next."""
    for step in range(len(path)):
        path[step] = state
        low = start[state]
        high = start[state + 1] - 1
        if low > high:  # no way out
            continue
        drawn = uniforms[step] * cumulative[high]
        while low < high:  # bisect for the first running sum over the draw
            middle = (low + high) >> 1
            if cumulative[middle] > drawn:
                high = middle
            else:
                low = middle + 1
        state = targets[low]
    return state
