"""A multigrid cycle for a directed Laplacian: a rough inverse, on either side.

The cycle subtracts nothing. So it is right to a modest factor in every entry, at any stiffness.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from colsel._base.arrays import Indices
from colsel._base.threads import tiles
from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.aggregation import Level, aggregate, visits
from colsel.linalg.laplacian.lanes import WIDTH, fma, gather, load, scatter, store, zero_block


class Rows(NamedTuple):
    """A CSR matrix with sorted indices, whose row i passes the diagonal at `split[i]`."""

    start: Ints
    split: Ints
    columns: Ints
    weights: Floats

    @classmethod
    def of(cls, matrix: Any) -> "Rows":
        """The rows of a sorted CSR `matrix`."""
        start = matrix.indptr.astype(np.uint64)
        columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        return cls(start, _find_splits(start, columns), columns, matrix.data)


class Multigrid:
    """The part of the cycle that is the same for every ground. Neighbours get close numbers."""

    def __init__(self, weights: Any, symmetric: Any) -> None:
        """`symmetric` has an entry wherever `weights` or their transpose has one."""
        self.order = reverse_cuthill_mckee(symmetric, symmetric_mode=True).astype(np.int64)
        self.position = np.empty(len(self.order), weights.indices.dtype)
        self.position[self.order] = np.arange(len(self.order))
        moved = weights[self.order]
        moved.indices = self.position[moved.indices]
        # Each transposition sorts the indices.
        self.inward = moved.T.tocsr()
        self.outward = self.inward.T.tocsr()
        self.rows = (Rows.of(self.outward), Rows.of(self.inward))
        self.hierarchy, times = aggregate(self.inward)
        self.times = times[self.position]
        self.degrees = self.outward @ np.ones(len(self.order))

    @cached_property
    def regions(self) -> Ints:
        """The aggregate of the coarsest level that each state is in."""
        regions = self.position
        for step in self.hierarchy:
            regions = step.groups[regions]
        return regions


class _Stage(NamedTuple):
    """One level of the cycle. Each pair is for the right side and then for the left."""

    rows: tuple[Rows, Rows]
    totals: Floats
    inverse_totals: Floats
    groups: Ints
    aggregates: int
    shares: tuple[Floats, Floats]


class Cycle:
    """A rough inverse of the Laplacian plus diag(`shift`), on the states outside `ground`."""

    diagonal = None

    def __init__(self, grid: Multigrid, ground: Indices, shift: Floats) -> None:
        self.grid = grid
        self.free = np.ones(len(shift), bool)
        self.free[grid.position[ground]] = False
        shift = shift[grid.order]
        self.totals = (grid.degrees + shift) * self.free
        level = Level(grid.inward, grid.outward @ ~self.free + shift)

        self._stages = []
        rows = grid.rows
        totals = self.totals
        for step in grid.hierarchy:
            free = totals > 0
            inverse = np.divide(1, totals, out=np.zeros(len(free)), where=free)
            shares = (step.shares * free, free.astype(float))
            self._stages.append(_Stage(rows, totals, inverse, step.groups, step.count, shares))
            level = step.coarsen(level, free)
            outward = level.inward.T.tocsr()
            rows = (Rows.of(outward), Rows.of(outward.T.tocsr()))
            totals = level.totals
        self._coarsest = level.inverse()

    def apply(self, block: Floats, out: Floats, left: bool, twice: bool, depth: int = 0) -> None:
        """Put the rough inverse, or its transpose, times `block` in `out`, in the grid's order.

        Visiting the coarse levels `twice` (a W-cycle) makes a better preconditioner, but subtracts.
        """
        if depth == len(self._stages):
            np.matmul(self._coarsest.T if left else self._coarsest, block, out=out)
            return
        stage = self._stages[depth]
        rows = stage.rows[left]
        residual = zero_block(stage.aggregates)
        correction = zero_block(stage.aggregates)
        _sweep_up(*rows, stage.inverse_totals, block, out)
        _restrict(*rows, stage.groups, stage.shares[left], out, residual)
        self.apply(residual, correction, left, twice, depth + 1)
        if twice and visits(len(block), stage.aggregates) > 1:
            below = self._stages[depth + 1]
            second = zero_block(stage.aggregates)
            _multiply(*below.rows[left], below.totals, correction, second)
            residual -= second
            self.apply(residual, second, left, twice, depth + 1)
            correction += second
        _prolong(stage.groups, stage.shares[not left], correction, out)
        _sweep_down(*rows, stage.inverse_totals, block, out)

    def multiply(self, block: Floats, out: Floats, left: bool) -> None:
        """Put the Laplacian, or its transpose, times `block` in `out`, in the grid's order."""
        _multiply(*self.grid.rows[left], self.totals, block, out)

    def solve(self, right: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """The rough inverse times `right`."""
        return self._roughly(right, False)

    def solve_left(self, left: Floats, tol: float = 0, floor: float | None = None) -> Floats:
        """Its transpose times `left`."""
        return self._roughly(left, True)

    def _roughly(self, matrix: Floats, left: bool) -> Floats:
        matrix = np.ascontiguousarray(matrix)
        solution = np.empty(matrix.shape)
        block = zero_block(len(matrix))
        out = zero_block(len(matrix))
        for columns in tiles(matrix.shape[1], WIDTH):
            gather(matrix, columns.start, self.grid.order, block)
            self.apply(block, out, left, twice=False)
            scatter(out, self.grid.order, columns.start, solution)
        return solution


@kernel
def _find_splits(start: Ints, columns: Ints) -> Ints:
    split = start[:-1].copy()
    for i in range(len(split)):
        for e in range(start[i], start[i + 1]):
            split[i] += np.uint64(columns[e] < i)
    return split


@kernel
def _sweep_up(
    start: Ints, split: Ints, columns: Ints, weights: Floats, inverse: Floats, b: Floats, x: Floats
) -> None:
    """Gauss-Seidel from x = 0, which reads only the lower triangle."""
    for i in range(len(x)):
        value = load(b, i)
        for e in range(start[i], split[i]):
            value = fma(weights[e], load(x, columns[e]), value)
        store(x, i, fma(inverse[i], value, 0.0))


@kernel
def _restrict(
    start: Ints, split: Ints, columns: Ints, weights: Floats, groups: Ints, shares: Floats,
    x: Floats, coarse: Floats,
) -> None:  # fmt: skip
    """Sum the residual over each aggregate. After `_sweep_up` it is the upper triangle times x."""
    for i in range(len(x)):
        value = fma(0.0, 0.0, 0.0)
        for e in range(split[i], start[i + 1]):
            value = fma(weights[e], load(x, columns[e]), value)
        store(coarse, groups[i], fma(shares[i], value, load(coarse, groups[i])))


@kernel
def _prolong(groups: Ints, shares: Floats, coarse: Floats, x: Floats) -> None:
    for i in range(len(x)):
        store(x, i, fma(shares[i], load(coarse, groups[i]), load(x, i)))


@kernel
def _sweep_down(
    start: Ints, split: Ints, columns: Ints, weights: Floats, inverse: Floats, b: Floats, x: Floats
) -> None:
    """Gauss-Seidel from the last state."""
    for i in range(len(x) - 1, -1, -1):
        value = load(b, i)
        for e in range(start[i], start[i + 1]):
            value = fma(weights[e], load(x, columns[e]), value)
        store(x, i, fma(inverse[i], value, 0.0))


@kernel
def _multiply(
    start: Ints, split: Ints, columns: Ints, weights: Floats, totals: Floats, x: Floats, out: Floats
) -> None:
    for i in range(len(x)):
        value = fma(0.0, 0.0, 0.0)
        if totals[i]:  # the row of a grounded state is empty
            for e in range(start[i], start[i + 1]):
                value = fma(weights[e], load(x, columns[e]), value)
        store(out, i, fma(totals[i], load(x, i), fma(-1.0, value, 0.0)))
