"""Preconditioned conjugate gradients for grounded Laplacians, on blocks of right-hand sides."""

from typing import Any

import numpy as np

from colsel._base.errors import NumericalError
from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.approximate_cholesky import approximate_cholesky, precondition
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
_SLACK = 10  # how far the recomputed residual may exceed the tolerance


class IterativeSolver:
    """Solves with the Laplacian of a symmetric CSR `graph` that has this `leak` to ground."""

    diagonal = None

    def __init__(self, graph: Any, leak: Floats) -> None:
        self.order, self.preconditioner = approximate_cholesky(graph, leak)
        position = np.empty(len(leak), np.uint32)
        position[self.order] = np.arange(len(leak))
        graph = graph[self.order]
        rows = np.pad(position[graph.indices], (0, int(AHEAD)))
        self.laplacian = graph.indptr.astype(np.uint64), rows, graph.data, leak[self.order]
        self._spare: list[list[Floats]] = []  # fresh memory costs more than a few iterations

    def solve(self, right: Floats, tol: float = 1e-10, floor: float | None = None) -> Floats:
        """The inverse times `right`, or a `NumericalError` if the residual does not confirm it.

        Each column's error is about `tol` relative to it in the energy norm. With a `floor` it is
        that, relative to each entry that exceeds `floor` times the column's largest.
        """
        right, solution = np.ascontiguousarray(right), np.empty(right.shape)
        blocks = tiles(right.shape[1], WIDTH)
        thread_map(lambda columns: self._solve_block(right, solution, columns, tol, floor), blocks)
        return solution

    def _solve_block(
        self, right: Floats, out: Floats, columns: slice, tol: float, floor: float | None
    ) -> None:
        try:
            blocks = self._spare.pop()
        except IndexError:
            blocks = [zero_block(len(right)) for _ in range(4)]
        residual, x, z, direction = blocks
        gather(right, columns.start, self.order, residual)
        x[:] = 0
        energy, curvature, ones = np.empty(WIDTH), np.empty(WIDTH), np.ones(WIDTH)

        def converged(tol: float) -> bool:
            if not (energy <= tol**2 * initial).all():
                return False
            return floor is None or _small_everywhere(z, x, tol, floor, np.zeros(WIDTH))

        z[:] = residual
        precondition(*self.preconditioner, z, energy)
        initial = energy.copy()
        for _ in range(_RESTARTS):
            direction[:] = z
            for _ in range(_MAX_STEPS):
                if converged(tol) or not np.isfinite(energy).all():
                    break
                _multiply(*self.laplacian, direction, z, curvature)
                previous = energy.copy()
                _advance(_ratio(energy, curvature), direction, x, residual, z)
                precondition(*self.preconditioner, z, energy)
                _turn(_ratio(energy, previous), direction, z)
            gather(right, columns.start, self.order, residual)
            _multiply(*self.laplacian, x, z, curvature)
            direction[:] = 0
            _advance(ones, direction, x, residual, z)
            precondition(*self.preconditioner, z, energy)
            if converged(_SLACK * tol):
                scatter(x, self.order, columns.start, out)
                self._spare.append(blocks)
                return
        raise NumericalError(
            f"conjugate gradients cannot reach a relative error of {tol:.0e} on these {len(x):,} "
            "states, whose rates span too many decades, and exact elimination would not fit: "
            "drop the states of highest energy, or raise the temperature"
        )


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
def _turn(ratio: Floats, direction: Floats, z: Floats) -> None:
    for i in range(len(z)):
        store(direction, i, fma(load(ratio, 0), load(direction, i), load(z, i)))


@kernel
def _small_everywhere(error: Floats, x: Floats, tol: float, floor: float, largest: Floats) -> bool:
    for i in range(len(x) - 1, -1, -1):
        for lane in range(WIDTH):
            largest[lane] = max(largest[lane], x[i, lane])
    for i in range(len(x) - 1, -1, -1):
        for lane in range(WIDTH):
            if not abs(error[i, lane]) <= tol * (abs(x[i, lane]) + floor * largest[lane]):
                return False
    return True


def edge_noise(graph: Any, leak: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` random columns whose covariance is the Laplacian: a signed √weight on each edge."""
    signs = 1.0 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    noise = np.empty((len(leak), count))
    start, rows = graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False)
    for columns in tiles(count, WIDTH):
        block, draws = zero_block(len(leak)), np.frombuffer(rng.bytes(graph.nnz + len(leak)), "u1")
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
            if rows[e] > i:
                root, sign = np.sqrt(weights[e]), load(signs, draws[e])
                total = fma(root, sign, total)
                store(out, rows[e], fma(-root, sign, load(out, rows[e])))
        store(out, i, total)
