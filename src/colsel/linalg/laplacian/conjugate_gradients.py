"""Preconditioned conjugate gradients for grounded Laplacians, on blocks of right-hand sides."""

from typing import Any

import numpy as np

from colsel._base.errors import NumericalError
from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.approximate_cholesky import (
    Preconditioner,
    approximate_cholesky,
    sweep_back,
    sweep_forward,
)
from colsel.linalg.laplacian.lanes import (
    AHEAD,
    WIDTH,
    fma,
    gather,
    load,
    prefetch,
    scatter,
    store,
    zero_block,
)

_MAX_STEPS = 400
_RESTARTS = 3
_SLACK = 10
"""How far the recomputed residual may exceed the tolerance."""


class IterativeSolver:
    """Solves with the Laplacian of a symmetric CSR `graph` that has this `leak` to ground."""

    diagonal = None

    def __init__(self, graph: Any, leak: Floats) -> None:
        self.order, self.preconditioner = approximate_cholesky(graph, leak)

        # The blocks hold the states in elimination order.
        position = np.empty(len(leak), np.uint32)
        position[self.order] = np.arange(len(leak))
        graph = graph[self.order]
        rows = np.pad(position[graph.indices], (0, int(AHEAD)))
        self.laplacian = graph.indptr.astype(np.uint64), rows, graph.data, leak[self.order]
        self._spare: list[_Iteration] = []  # fresh memory costs more than a few iterations

    def solve(self, right: Floats, tol: float = 1e-10, floor: float | None = None) -> Floats:
        """The inverse times `right`, or a `NumericalError` if the residual does not confirm it.

        Each column's error is about `tol` relative to it in the energy norm. With a `floor` it is
        that, relative to each entry that exceeds `floor` times the column's largest.
        """
        right = np.ascontiguousarray(right)
        solution = np.empty(right.shape)
        blocks = tiles(right.shape[1], WIDTH)
        thread_map(lambda columns: self._solve_block(right, solution, columns, tol, floor), blocks)
        return solution

    def _solve_block(
        self, right: Floats, out: Floats, columns: slice, tol: float, floor: float | None
    ) -> None:
        try:
            state = self._spare.pop()
        except IndexError:
            state = _Iteration(self.laplacian, self.preconditioner)
        gather(right, columns.start, self.order, state.right)
        state.begin()

        # The updated residual drifts from the true one, which has the last word.
        for _ in range(_RESTARTS):
            for _ in range(_MAX_STEPS):
                if state.has_converged(tol, floor) or not np.isfinite(state.energy).all():
                    break
                state.step()
            state.restart()
            if state.has_converged(_SLACK * tol, floor):
                scatter(state.x, self.order, columns.start, out)
                self._spare.append(state)
                return
        raise NumericalError(
            f"conjugate gradients cannot reach a relative error of {tol:.0e} on these {len(out):,} "
            "states, whose rates span too many decades, and exact elimination would not fit: "
            "drop the states of highest energy, or raise the temperature"
        )


class _Iteration:
    """Conjugate gradients on one block of right-hand sides.

    The error in the energy norm shows after half of the preconditioner, so the other half waits
    until a step or a test of the entries needs it.
    """

    def __init__(self, laplacian: tuple[Any, ...], preconditioner: Preconditioner) -> None:
        n = len(preconditioner.inverse_pivots)
        self.laplacian = laplacian
        self.preconditioner = preconditioner
        self.right = zero_block(n)
        self.x = zero_block(n)
        self.residual = zero_block(n)
        self.direction = zero_block(n)
        self.z = zero_block(n)
        """A product with the Laplacian, and then the preconditioned residual."""
        self.energy = np.zeros(WIDTH)
        """rᵀM⁻¹r of each column's residual r: about its squared error in the energy norm."""

    def begin(self) -> None:
        """Start from x = 0, for the present `right`."""
        self.x[:] = 0
        self.direction[:] = 0
        self.z[:] = 0
        self._start_from_product()
        self.initial = self.energy

    def restart(self) -> None:
        """Compute the residual of x afresh, and forget the earlier directions."""
        _multiply(*self.laplacian, self.x, self.z, np.empty(WIDTH))
        self._start_from_product()

    def _start_from_product(self) -> None:
        _subtract(self.right, self.residual, self.z)
        self.largest: Floats | None = None
        self._measure(previous=np.zeros(WIDTH))

    def _measure(self, previous: Floats) -> None:
        self.energy = np.empty(WIDTH)
        sweep_forward(self.preconditioner, self.z, self.energy)
        self.turn: Floats | None = _ratio(self.energy, previous)
        """The share of the old direction in the next one, until that has been formed."""

    def _finish_preconditioning(self) -> None:
        if self.turn is not None:
            sweep_back(self.preconditioner, self.z, self.turn, self.direction)
            self.turn = None

    def step(self) -> None:
        """Move x to the least error along the next direction."""
        self._finish_preconditioning()
        curvature = np.empty(WIDTH)
        _multiply(*self.laplacian, self.direction, self.z, curvature)
        _advance(_ratio(self.energy, curvature), self.direction, self.x, self.residual, self.z)
        self._measure(previous=self.energy)

    def has_converged(self, tol: float, floor: float | None) -> bool:
        """Whether x has the accuracy that `IterativeSolver.solve` describes."""
        if not (self.energy <= tol**2 * self.initial).all():
            return False
        if floor is None:
            return True
        self._finish_preconditioning()
        if self.largest is None:  # it hardly moves from here on, and a restart measures it again
            self.largest = _largest(self.x)
        return _small_everywhere(self.z, self.x, tol, floor * self.largest)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    usable = (denominator > 1e-300) & np.isfinite(denominator)
    return np.divide(numerator, denominator, out=np.zeros(WIDTH), where=usable)


@kernel
def _multiply(
    start: Ints, rows: Ints, weights: Floats, leak: Floats, x: Floats, out: Floats, energy: Floats
) -> None:
    """out = Δx, summed over differences along edges, which stay accurate inside a deep well."""
    total = fma(0.0, 0.0, 0.0)
    for i in range(len(x)):
        own = load(x, i)
        value = fma(leak[i], own, 0.0)
        for e in range(start[i], start[i + 1]):
            prefetch(x, rows[e + AHEAD])
            value = fma(weights[e], fma(-1.0, load(x, rows[e]), own), value)
        store(out, i, value)
        total = fma(own, value, total)
    store(energy, 0, total)


@kernel
def _advance(length: Floats, direction: Floats, x: Floats, residual: Floats, z: Floats) -> None:
    """Step along `direction`, whose product is in `z`, and leave the new residual there too."""
    forward = load(length, 0)
    backward = fma(-1.0, forward, 0.0)
    for i in range(len(x)):
        store(x, i, fma(forward, load(direction, i), load(x, i)))
        value = fma(backward, load(z, i), load(residual, i))
        store(residual, i, value)
        store(z, i, value)


@kernel
def _subtract(right: Floats, residual: Floats, z: Floats) -> None:
    """Put `right` less the product in `z` into both `residual` and `z`."""
    for i in range(len(z)):
        value = fma(-1.0, load(z, i), load(right, i))
        store(residual, i, value)
        store(z, i, value)


@kernel
def _largest(x: Floats) -> Floats:
    largest = np.zeros(WIDTH)
    for i in range(len(x)):
        for lane in range(WIDTH):
            largest[lane] = max(largest[lane], x[i, lane])
    return largest


@kernel
def _small_everywhere(error: Floats, x: Floats, tol: float, floors: Floats) -> bool:
    for i in range(len(x) - 1, -1, -1):
        for lane in range(WIDTH):
            if not abs(error[i, lane]) <= tol * (abs(x[i, lane]) + floors[lane]):
                return False
    return True


def edge_noise(graph: Any, leak: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` random columns whose covariance is the Laplacian: a signed √weight on each edge."""
    # One random byte chooses a row of this table, and so the signs of eight columns.
    signs = 1.0 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    start = graph.indptr.astype(np.int64)
    rows = graph.indices.astype(np.int32, copy=False)
    noise = np.empty((len(leak), count))
    for columns in tiles(count, WIDTH):
        block = zero_block(len(leak))
        draws = np.frombuffer(rng.bytes(graph.nnz + len(leak)), np.uint8)
        _add_noise(start, rows, graph.data, leak, signs, draws, block)
        noise[:, columns] = block[:, : columns.stop - columns.start]
    return noise


@kernel
def _add_noise(
    start: Ints, rows: Ints, weights: Floats, leak: Floats, signs: Floats, draws: Ints, out: Floats
) -> None:
    for i in range(len(out)):
        total = fma(np.sqrt(leak[i]), load(signs, draws[len(weights) + i]), load(out, i))
        for e in range(start[i], start[i + 1]):
            if rows[e] > i:  # each edge once, with opposite signs at its ends
                root = np.sqrt(weights[e])
                sign = load(signs, draws[e])
                total = fma(root, sign, total)
                store(out, rows[e], fma(-root, sign, load(out, rows[e])))
        store(out, i, total)
