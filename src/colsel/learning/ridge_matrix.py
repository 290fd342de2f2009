"""The matrix SKS of exact ridge regression: its products, its factor, and what they cost.

Costs are rough nanoseconds on one core. Only their ratios matter.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import spotrf, spotrs

from colsel._base.arrays import Array, is_numpy, is_sparse, like, on_host, to_host
from colsel._base.memory import fits_in_memory
from colsel._base.types import Floats
from colsel.linalg.krylov.block_cg import Map
from colsel.linalg.triangular_tiles import (
    MULTIPLY_ADD,
    Tiles,
    fill_triangle,
    hermitian_product,
    product_cost,
    stored_triangle,
)
from colsel.operators.features import KernelOf
from colsel.operators.kernel import Kernel
from colsel.operators.stored import check_hermitian

_WORTH_STORING = 2.0
"""Entries that cost more than this are kept between products, if they fit."""
_READ_COST = 0.25
_WRITE_COST = 1.0
"""That of reading a stored entry, and of writing one to new memory."""
_MOST_FACTORED = 46_000
"""The entries of a larger matrix outnumber LAPACK's 32-bit integers."""
_SINGLE_SHIFT = 5e-5
"""The least shift, over the mean diagonal entry, that outweighs a factor's rounding in float32."""
_BACKGROUND = 1e-10
"""Added to every entry that is factored in float32, so that the fill-in is never subnormal."""


class RidgeMatrix:
    """SKS for S = diag(`roots`), where K is the kernel of the points `X`, or else `X` itself."""

    def __init__(self, X: Array, kernel_of: KernelOf | None, roots: Floats) -> None:
        self.n = len(roots)
        self._roots = None if np.all(roots == 1) else roots
        self._given: Array = None
        if kernel_of is None:
            given = X if is_sparse(X) else to_host(X)
            self._given = given
            check_hermitian(given, max(given.max(), -given.min()), "the kernel")
            kernel = Kernel(np.arange(float(self.n))[:, None], self._read)
        else:
            kernel = kernel_of(X)
        if self._roots is not None:
            kernel = kernel.scaled(like(roots, kernel.reference))
        self.kernel = kernel
        self._block = kernel.for_job(self.n**2).block

    def _read(self, rows: Floats, columns: Floats) -> Floats:
        """Entries of a given matrix, as the kernel of points that are its rows' positions."""
        assert self._given is not None
        return on_host(self._given[np.ix_(rows[:, 0].astype(int), columns[:, 0].astype(int))])

    def _tile(self, rows: slice, columns: slice) -> Floats:
        if self._given is None:
            return on_host(self._block(rows, columns))
        tile = on_host(self._given[rows, columns])
        if self._roots is None:
            return tile
        return self._roots[rows, None] * tile * self._roots[columns]

    @property
    def _threadsafe(self) -> bool:
        return self._given is not None or (self.kernel.threadsafe and is_numpy(self.kernel.X))

    @cached_property
    def _stores(self) -> bool:
        """Whether to keep the triangle. A user's function is taken to be dear."""
        if self._given is not None or not is_numpy(self.kernel.X):
            return False
        dear = self.kernel.entry_cost > _WORTH_STORING or not self.kernel.threadsafe
        return dear and self.kernel.product_route() == "entries" and fits_in_memory(6 * self.n**2)

    @cached_property
    def _tiles(self) -> Tiles:
        return stored_triangle(self._tile, self.n, self._threadsafe) if self._stores else self._tile

    def multiply(self, block: Floats) -> Floats:
        """SKS @ block."""
        if is_sparse(self._given):
            roots = 1.0 if self._roots is None else self._roots[:, None]
            return roots * (self._given @ (roots * block))
        if self._stores or self._given is not None:
            return hermitian_product(self._tiles, block)
        return on_host(self.kernel @ block)

    def product_cost(self, columns: int) -> float:
        """That of `multiply`, once any triangle is stored."""
        if is_sparse(self._given):
            return _sparse_cost(self._given, columns)
        if self._stores or self._given is not None:
            return product_cost(self.n, columns, _READ_COST)
        route = self.kernel.product_route(columns)
        if route == "entries":
            return product_cost(self.n, columns, self.kernel.entry_cost)
        if route == "factors":
            points = self.kernel.points
            if is_sparse(points):
                return 2 * _sparse_cost(points, columns)
            return tall_cost(points.size, columns)
        assert self.kernel.grid is not None
        return self.kernel.grid.cost(columns)

    def suits_single(self, shift: float) -> bool:
        """Whether a factor in single precision is close enough to be a preconditioner."""
        return shift >= _SINGLE_SHIFT * self._level

    @cached_property
    def _level(self) -> float:
        """The mean size of the diagonal entries."""
        if self.kernel.function.trusted:
            return float(on_host(self.kernel.diagonal()).mean())
        # Read from tiles, since `diagonal` refuses an indefinite kernel.
        rows = np.arange(0, self.n, -(-self.n // 64))
        return float(abs(on_host(self.kernel.block(rows, rows)).diagonal()).mean())

    def factor_cost(self, single: bool) -> float:
        """That of writing the matrix out and factoring it; infinite if it does not fit."""
        n = self.n
        size = (4 if single else 8) * n * n
        if n > _MOST_FACTORED or not fits_in_memory(1.5 * size + 4 * self._stores * n * n):
            return np.inf
        entry_cost = 0.0 if self._stores and single else self.kernel.entry_cost
        arithmetic = MULTIPLY_ADD * n**3 / (12 if single else 6)
        return n * n * (entry_cost / 2 + _WRITE_COST) + arithmetic

    def single_inverse(self, shift: float) -> Map | None:
        """About a multiple of (SKS + shift)⁻¹, by Cholesky in float32; None if that fails."""
        scale = 1 / (self._level + shift)
        tiles = self._tiles

        def scaled_tile(rows: slice, columns: slice) -> Floats:
            tile = tiles(rows, columns) * scale
            tile += _BACKGROUND
            return tile

        matrix = np.empty((self.n, self.n), np.float32)
        with np.errstate(over="ignore"):
            fill_triangle(matrix, scaled_tile, self._threadsafe)
        matrix.flat[:: self.n + 1] += shift * scale

        # LAPACK reads by columns, so it sees this triangle as the upper one.
        factor, failed = spotrf(matrix.T, overwrite_a=True, clean=False)
        if failed or not np.isfinite(factor.diagonal()).all():
            return None
        return lambda block: spotrs(factor, block.astype(np.float32))[0].astype(float)


def _sparse_cost(matrix: Array, columns: int) -> float:
    """That of a product with a sparse matrix."""
    return matrix.nnz * (1 + columns / 4)


def tall_cost(entries: float, columns: int) -> float:
    """That of a product with a stored matrix and one with its transpose."""
    return 2 * entries * (_READ_COST + MULTIPLY_ADD * columns)
