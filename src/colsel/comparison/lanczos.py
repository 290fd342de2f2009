"""Norms of residuals that are known by their products."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import squared_norms
from colsel._base.memory import require_memory
from colsel.comparison.figures import Figures, exact, mean_of
from colsel.linalg.krylov.lanczos import Apply, BlockLanczos
from colsel.linalg.krylov.recurrences import ApplyEach, Recurrences

_RESIDUAL = 1e-5
"""An eigenvalue's relative error is at most its residual, and usually near the square of that."""
_MOST_STEPS = 1000
_AT_CEILING = 1 - 1e-7
"""A value within this share of its upper bound has seven digits, whatever its residual."""
_FIRST_NODES = 8
_MOST_NODES = 128
_SETTLED = 2e-3
"""A quadrature that doubling its nodes moves by less than this share is finer than its probes."""
_MOST_BLOCKS = 10


def spectral_norms(
    apply: ApplyEach,
    start: NDArray[Any],
    noise: float = 0.0,
    ceiling: float = np.inf,
    squared: float = 0.0,
) -> Figures:
    """The largest eigenvalue of each residual, from one random row of `start` each.

    Products are good to `noise`, plus `squared` times the root of the eigenvalue.
    No eigenvalue exceeds `ceiling`.
    """
    state = Recurrences(apply, start, _MOST_STEPS + _MOST_STEPS // 8)
    result = np.zeros((2, len(start)))
    count = 6
    while len(state.active) and state.steps < _MOST_STEPS:
        state.advance(count)
        for row in state.active.tolist():
            value, residual = state.largest(row)
            converged = residual <= _RESIDUAL * value + noise + squared * value**0.5
            if converged or value >= _AT_CEILING * ceiling:
                residual = 0.0
            result[:, row] = value, residual
        state.keep(result[1, state.active] > 0)
        count = max(state.steps // 8, 3)  # wastes at most an eighth of the steps
    return result


def root_traces(apply: ApplyEach, probes: NDArray[Any], count: int) -> Figures:
    """tr √R for `count` positive semidefinite R, by Gauss quadrature on each row of `probes`.

    The quadrature errs upwards, by about its last change. That is part of the standard error.
    """
    width = len(probes)
    start = np.tile(probes, (count, 1))
    state = Recurrences(lambda rows, active: apply(rows, active // width), start, _MOST_NODES)
    before = np.inf
    while True:
        state.advance(state.steps or _FIRST_NODES)
        rules = (state.quadrature(row) for row in range(len(start)))
        sums = [np.sqrt(nodes.clip(min=0)) @ weights for nodes, weights in rules]
        result = mean_of(squared_norms(probes, 1) * np.reshape(sums, (count, width)))
        change = abs(before - result[0])
        if (change <= _SETTLED * result[0]).all() or state.steps == _MOST_NODES:
            result[1] = np.hypot(result[1], change)
            return result
        before = result[0]


def negative_trace(apply: Apply, start: NDArray[Any], unit: float, enough: float) -> Figures:
    """The size of the sum of the negative eigenvalues, by block Lanczos from the rows `start`.

    The operator has a norm of about `unit`. A change under `enough` ends the search.
    """
    width, n = start.shape
    capacity = min(n, _MOST_BLOCKS * width)
    size = capacity * (n + 3 * capacity) * start.itemsize
    require_memory(size, "the trace norm of a pinched form", "leave 'trace' out of norms")
    rng = np.random.default_rng(0)
    space = BlockLanczos(lambda rows: apply(rows) / unit, start / np.sqrt(unit), capacity, rng)
    before = np.inf
    while True:
        space.step()
        values = space.ritz_values()
        total = -unit * values[values < 0].sum()
        change = abs(total - before)
        if change <= enough or space.size == n:
            return exact(total)
        if space.size == capacity:
            return np.array([[total], [change]])
        before = total
