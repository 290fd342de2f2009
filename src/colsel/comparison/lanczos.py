"""Norms of residuals that are known by their products.

Each row of a block belongs to a residual of its own and runs its own Lanczos recurrence. The rows
advance together, so that one pass over the matrix serves them all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal

from colsel._base.arrays import Indices, conj, on_host, squared_norms
from colsel._base.memory import require_memory
from colsel.comparison.figures import Figures, Floats, exact, mean_of
from colsel.linalg.krylov import Basis

Apply = Callable[[NDArray[Any], Indices], NDArray[Any]]
"""From rows x, and the sorted numbers of the residuals R that they belong to, to rows Rx."""

_RESIDUAL = 1e-5  # an eigenvalue's error is at most this, and usually near its square
_MOST_STEPS = 1000
_MOST_NODES = 128
_MOST_BLOCKS = 10


class _Recurrences:
    """Three-term recurrences. Lost orthogonality only repeats Ritz values, so none is restored."""

    def __init__(self, apply: Apply, start: NDArray[Any], limit: int) -> None:
        self.apply, self.active, self.steps = apply, np.arange(len(start)), 0
        self.rows = start / np.linalg.norm(start, axis=1, keepdims=True)
        self.before = np.zeros_like(self.rows)
        self.alphas, self.betas = np.zeros((2, len(start), limit))

    def advance(self, count: int) -> None:
        for step in range(self.steps, self.steps + count):
            image = self.apply(self.rows, self.active)
            self.before *= -self.betas[self.active, step - 1, None]
            self.before += image
            image = self.before
            alphas = np.einsum("ij,ij->i", conj(self.rows), image).real
            image -= alphas[:, None] * self.rows
            betas = np.sqrt(squared_norms(image, 1))
            image /= np.where(betas > 0, betas, 1)[:, None]
            self.alphas[self.active, step], self.betas[self.active, step] = alphas, betas
            self.before, self.rows = self.rows, image
        self.steps += count

    def keep(self, mask: NDArray[np.bool_]) -> None:
        if not mask.all():
            self.active, self.rows = self.active[mask], self.rows[mask]
            self.before = self.before[mask]

    def ritz(self, row: int, **which: Any) -> tuple[Floats, Floats]:
        alphas, betas = self.alphas[row, : self.steps], self.betas[row, : self.steps - 1]
        unit = abs(alphas).max() or 1.0
        values, vectors = eigh_tridiagonal(alphas / unit, betas / unit, check_finite=False, **which)
        return values * unit, vectors


def spectral_norms(
    apply: Apply,
    start: NDArray[Any],
    noise: float = 0.0,
    ceiling: float = np.inf,
    squared: float = 0.0,
) -> Figures:
    """The largest eigenvalue of each residual, from one random row of `start` each.

    Products are good to `noise`, plus `squared` times the root of the eigenvalue.
    No eigenvalue exceeds `ceiling`.
    """
    state, result = _Recurrences(apply, start, _MOST_STEPS + 64), np.zeros((2, len(start)))
    while len(state.active) and state.steps < _MOST_STEPS:
        state.advance(max(state.steps // 8, 3) if state.steps else 6)
        last = state.steps - 1
        for row in state.active.tolist():
            values, vectors = state.ritz(row, select="i", select_range=(last, last))
            value, doubt = max(values[0], 0), state.betas[row, last] * abs(vectors[-1, 0])
            done = doubt <= _RESIDUAL * value + noise + squared * value**0.5
            done = done or value >= ceiling * (1 - 1e-7)
            result[:, row] = value, 0 if done else doubt
        state.keep(result[1, state.active] > 0)
    return result


def root_traces(apply: Apply, probes: NDArray[Any], count: int) -> Figures:
    """tr √R for `count` positive semidefinite R, by Gauss quadrature on each row of `probes`.

    The quadrature errs upwards, by about its last change. That is part of the standard error.
    """
    width, before = len(probes), np.inf
    start = np.tile(probes, (count, 1))
    state = _Recurrences(lambda rows, active: apply(rows, active // width), start, _MOST_NODES)
    while True:
        state.advance(state.steps or 8)
        rules = (state.ritz(row, lapack_driver="stev") for row in range(len(start)))
        sums = [np.sqrt(nodes.clip(min=0)) @ vectors[0] ** 2 for nodes, vectors in rules]
        result = mean_of(squared_norms(probes, 1) * np.reshape(sums, (count, width)))
        change, before = abs(before - result[0]), result[0]
        if (change <= 2e-3 * before).all() or state.steps == _MOST_NODES:
            result[1] = np.hypot(result[1], change)
            return result


def negative_trace(
    apply: Callable[[NDArray[Any]], NDArray[Any]], start: NDArray[Any], unit: float, enough: float
) -> Figures:
    """The size of the sum of the negative eigenvalues, by block Lanczos from the rows `start`.

    The operator has a norm of about `unit`. A change under `enough` ends the search.
    """
    (width, n), before = start.shape, np.inf
    capacity = min(n, _MOST_BLOCKS * width)
    size = capacity * (n + 3 * capacity) * start.itemsize
    require_memory(size, "the trace norm of a pinched form", "leave 'trace' out of norms")
    basis = Basis(capacity, n, start, np.random.default_rng(0))
    projected = np.zeros((capacity, capacity), start.dtype)
    block = basis.append(*basis.project(start / np.sqrt(unit))[1:])
    while True:
        coefficients, rest, gram = basis.project(apply(block) / unit)
        projected[basis.size - len(block) : basis.size, : basis.size] = on_host(coefficients)
        values = np.linalg.eigvalsh(projected[: basis.size, : basis.size])
        total = -unit * values[values < 0].sum()
        change, before = abs(total - before), total
        if change <= enough or basis.size == n:
            return exact(total)
        if basis.size == capacity:
            return np.array([[total], [change]])
        block = basis.append(rest, gram)


def ritz_values(
    apply: Callable[[NDArray[Any]], NDArray[Any]], start: NDArray[Any], steps: int
) -> Floats:
    """The rising Ritz values after so many `steps` from the one row of `start`."""
    state = _Recurrences(lambda rows, _: apply(rows), start, steps)
    state.advance(steps)
    return state.ritz(0, lapack_driver="stev")[0]
