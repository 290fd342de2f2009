"""Simulated trajectories."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.markov.solve.propagation import propagator

if TYPE_CHECKING:
    from colsel.markov.chain import Chain

_MOST_JUMPS = 1e11


def simulate(
    chain: "Chain", frames: int, dt: float, state: int, rng: np.random.Generator
) -> Indices:
    """The positions of a walk from `state` at times 0, dt, 2dt, …"""
    n, result, done = len(chain), np.empty(frames, np.intp), 0
    jumps = frames * dt * chain.flux.sum()
    most = max(jumps, frames * dt * chain.exit_rates.max() / 1e3)  # a rare start may be a busy one
    if chain.laplacian.dense and most > 10 * frames + n**3 / 50:
        matrix = sparse.csr_array(propagator(chain, dt))
        for path in _paths(matrix, state, rng):
            result[done : done + len(path)] = path[: frames - done]
            if (done := done + len(path)) >= frames:
                return result
    if jumps > _MOST_JUMPS:
        raise InputError(f"this walk would take about {jumps:.0e} jumps: shorten dt or frames")
    clock, unit = 0.0, chain.lag or dt
    rates, stride = chain.exit_rates * unit, round(dt / unit)
    for path in _paths(chain.flux, state, rng):
        with np.errstate(divide="ignore"):
            if chain.lag:  # geometric holding times
                decay = abs(np.log1p(-np.minimum(rates[path], 1)))
                holding = 1 + np.floor(rng.standard_exponential(len(path)) / decay)
            else:
                holding = rng.standard_exponential(len(path)) / rates[path]
        departures = clock + np.cumsum(holding)
        ends = np.minimum(np.ceil(departures / stride), frames).astype(np.intp)
        result[done : ends[-1]] = np.repeat(path, np.diff(ends, prepend=done))
        clock, done = departures[-1], ends[-1]
        if done == frames:
            break
    return result


def _paths(weights: Any, state: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Ever longer pieces of one endless walk that takes each row's entries by weight."""
    start, targets = weights.indptr.astype(np.int64), weights.indices.astype(np.int32, copy=False)
    cumulative, length = _running_sums(start, weights.data, np.empty(weights.nnz)), 2**10
    while True:
        path = np.empty(length, np.intp)
        state = _walk(start, targets, cumulative, state, rng.random(length), path)
        yield path
        length = min(2 * length, 2**18)


@kernel
def _running_sums(start: Ints, weights: Floats, sums: Floats) -> Floats:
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
    for step in range(len(path)):
        path[step], low, high = state, start[state], start[state + 1] - 1
        if low <= high:
            drawn = uniforms[step] * cumulative[high]
            while low < high:
                middle = (low + high) >> 1
                low, high = (low, middle) if cumulative[middle] > drawn else (middle + 1, high)
            state = targets[low]
    return state
