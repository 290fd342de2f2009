"""Propagation by squaring a dense transition matrix. Nothing is subtracted, so no digit is lost."""

from typing import Any

import numpy as np

from colsel._base.types import Floats
from colsel.markov.network import Network, step_matrix
from colsel.markov.solve.arguments import tick

_PARTS = 16
_TAYLOR_ORDER = 9
"""Over a sixteenth of a tick, a series of this order is exact to rounding: 16⁻¹⁰/10! is 2e-19."""
_SMALL_STATES = 200
"""Under this size plain dense products beat symmetric and sparse ones."""
_SPARSE_FILL = 1 / 50
"""A sparse product beats BLAS if the matrix is emptier than this."""
_CHECK_EVERY = 4
"""Squarings between normalizations, each of which also tests for equilibrium."""
_SETTLED = 1e-14
"""A square that changes no entry by more than this, relatively, has reached equilibrium."""
_LEAST_ROWS = 10
"""A product with fewer rows costs as much as with these, since it is bound by memory."""


def by_squaring(chain: Network, starts: Floats, times: Floats) -> Floats:
    """Row i of `starts` at `times[i]`."""
    n = len(chain)
    ticks = times / tick(chain)
    if chain.lag:
        steps = ticks.round()
        result = starts.copy()
        matrix = step_matrix(chain, chain.lag, True)
    else:
        # One series gives the matrix of a short step, and moves each row by what steps leave over.
        steps, remainder = np.divmod(_PARTS * ticks, 1)
        durations = np.append(remainder, np.ones(n)) / _PARTS
        rows = _short_time(chain, np.vstack([starts, np.eye(n)]), durations)
        result = rows[: len(starts)]
        matrix = rows[len(starts) :]

    # Binary powers: a row takes the matrix of 2^bit steps if that bit of its count is set.
    bits = int(np.frexp(steps.max(initial=0))[1])
    for bit in range(bits):
        settled = False
        if bit:
            matrix, settled = _squared(chain, matrix, bit)
        left = np.floor(np.ldexp(steps, -bit))
        if settled:
            result[left > 0] = result[left > 0] @ matrix
            break
        if 2 ** (bits - bit) * max(len(result), _LEAST_ROWS) < n:
            # All the steps that are left now cost less than one more square.
            for done in range(int(left.max())):
                result[left > done] = result[left > done] @ matrix
            break
        odd = left % 2 == 1
        result[odd] = result[odd] @ matrix
    return result / result.sum(axis=1, keepdims=True)


def propagator(chain: Network, time: float) -> Floats:
    """The dense matrix of transition probabilities over `time`."""
    n = len(chain)
    if chain.lag:
        return by_squaring(chain, np.eye(n), np.full(n, time))
    ticks = time / tick(chain)
    halvings = max(int(np.frexp(_PARTS * ticks)[1]), 0)
    matrix = _short_time(chain, np.eye(n), np.ldexp(ticks, -halvings))
    for done in range(halvings):
        matrix, settled = _squared(chain, matrix, done)
        if settled:
            break
    return matrix / matrix.sum(axis=1, keepdims=True)


def _squared(chain: Network, matrix: Floats, count: int) -> tuple[Floats, bool]:
    """The square of a transition matrix after `count` others, and if it is seen to have settled."""
    if len(matrix) < _SMALL_STATES or not chain.reversible:
        square = matrix @ matrix
    else:
        # By detailed balance T² = (T Π^-½)(T Π^-½)ᵀ Π, a symmetric product at half the cost.
        half = matrix / np.sqrt(chain.stationary)
        square = half @ half.T
        square *= chain.stationary
    if (count + 1) % _CHECK_EVERY:
        return square, False
    square /= square.sum(axis=1, keepdims=True)
    rows = zip(square, matrix, strict=True)
    return square, all((abs(new - old) <= _SETTLED * new).all() for new, old in rows)


def _short_time(chain: Network, starts: Floats, ticks: Any) -> Floats:
    """The rows `starts` after a fraction of a tick, which may differ by row.

    With S the matrix of one tick, exp(t·rates) ∝ exp(t·S), whose series has no negative term.
    """
    n = len(chain)
    dense = n < _SMALL_STATES or chain.weights.nnz > _SPARSE_FILL * n**2
    forward = step_matrix(chain, tick(chain), dense).T
    columns = np.ascontiguousarray(starts.T)
    total = columns
    for order in range(_TAYLOR_ORDER, 0, -1):  # Horner's rule
        total = forward @ total
        total *= ticks / order
        total += columns
    return np.ascontiguousarray((total / total.sum(axis=0)).T)
