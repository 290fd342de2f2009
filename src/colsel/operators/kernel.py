"""A kernel matrix given by its points, which is never stored."""

import copy
from collections.abc import Callable
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Literal

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    empty,
    host_dtype,
    is_dask,
    is_numpy,
    is_sparse,
    like,
    map_tiles,
    moved,
    namespace,
    real,
    squared_norms,
    squares,
    take,
    to_host,
)
from colsel._base.checks import as_matrix, require_finite
from colsel._base.clock import data_columns, is_time_heading
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles
from colsel.linalg.triangular_tiles import hermitian_product, product_cost
from colsel.operators.fourier_grid import FourierGrid, fourier_grid
from colsel.operators.fourier_sums import has_finufft, series_product
from colsel.operators.kernel_functions import Custom, Pairwise, Polynomial, Radial
from colsel.operators.kernel_names import kernel_function, settled
from colsel.operators.protocols import Traits
from colsel.operators.stored import check_diagonal, check_hermitian
from colsel.shards.rows import InMemory, Shard

_SIDE = 512
"""The width of the tiles of a product, which then stay in the cache."""
_SQUARE_SIDE = 360
"""The side of the tiles of the whole matrix, each about 1 MiB."""
TILED = 2048
"""The fewest points that are worth sharing between threads."""
_FEWEST_FOR_SERIES = 4096
"""With fewer points, a product from the entries takes milliseconds."""
_USUAL_COLUMNS = 32
"""About the width of the blocks that a selection multiplies by."""


class Kernel:
    """The matrix K[i, j] = k(X[i], X[j]), evaluated in blocks as they are needed.

    Args:
        X: The points, one to a row: an array, a DataFrame, a sparse matrix or a Dask array. A
            DataFrame's column of times is left out, with a warning.
        kernel: "rbf", "laplacian", "linear", "poly", "cosine" or "chi2", as in scikit-learn;
            "matern"; or a function `f(X, Y)` that returns the matrix of all pairs of two blocks
            of points. Such a function is called on your own thread, and no gradient flows from it.
        gamma: A positive number; None for scikit-learn's default; or "scale", which suits the
            kernel to the spread of `X`. For "rbf" that is 1 over the summed feature variances.
        length_scale: In place of `gamma`, for "rbf", "laplacian" and "matern": one number, or one
            for each feature.
        nu: The smoothness of "matern", 1.5 by default.
        degree: The degree of "poly", 3 by default.
        coef0: The constant in "poly", 1 by default.
        **parameters: Passed on to a function, as are those above that you give.

    Attributes:
        parameters: The kernel's parameters, with the number that "scale" stands for.

    Examples:
        >>> import colsel
        >>> K = colsel.Kernel([[0.0], [4.0]])
        >>> K
        Kernel(2×1 points, 'rbf', gamma=0.25)
        >>> K.cross([[2.0]]).round(3)
        array([[0.368, 0.368]])
    """

    _names: list[Any] | None = None
    """The names of the features, if the points came as a DataFrame."""

    def __init__(
        self,
        X: Any,
        kernel: str | Callable[..., Array] = "rbf",
        *,
        gamma: Any = "scale",
        length_scale: Any = None,
        nu: float | None = None,
        degree: float | None = None,
        coef0: float | None = None,
        **parameters: Any,
    ) -> None:
        named = {"length_scale": length_scale, "nu": nu, "degree": degree, "coef0": coef0}
        given = {name: value for name, value in named.items() if value is not None}
        parameters = {"gamma": gamma, **given, **parameters}
        self.kernel = kernel
        X = _without_times(X)
        self._names = _column_names(X)

        # Each shard of a Dask array makes its own kernel, where its rows are.
        if is_dask(X):
            from colsel.shards.cluster import DaskShards

            shards = DaskShards(X)
            self.X = shards.X
            self.n = self.X.shape[0]
            self.parameters = settled(kernel, parameters, shards)
            self.function = kernel_function(np.zeros((1, self.X.shape[1])), kernel, self.parameters)
            self.reference = np.empty(0, self.X.dtype)
            return

        self.X = as_matrix(X, "X")
        require_finite(self.X, "X")
        self.n = self.X.shape[0]
        self.parameters = settled(kernel, parameters, InMemory(Shard(0, self.X)))
        self.function = kernel_function(self.X, kernel, self.parameters)
        self._points = self.function.prepare(self.X)
        self.scaling: Array | None = None
        self.reference = self._reference()

    def _reference(self) -> Array:
        """An array stored as the entries are. An unknown function is probed for symmetry."""
        if isinstance(self.function, Custom | Pairwise):
            count = 6 if self.costly else 64
            probe = np.arange(0, self.n, -(-self.n // count))
            block = self.block(probe, probe.copy())
            check_hermitian(block, float(abs(to_host(block)).max()), "the kernel")
            return block
        if is_sparse(self.X):
            return np.empty((1, 1), self.X.dtype)
        corner = self._points[:1, :1]
        return real(corner) if self.function.trusted else corner

    def __repr__(self) -> str:
        name = getattr(self.kernel, "__name__", self.kernel)
        settings = "".join(f", {key}={value!r}" for key, value in self.parameters.items())
        return f"Kernel({self.n:,}×{self.X.shape[1]} points, {name!r}{settings})"

    @property
    def points(self) -> Array:
        """The points as the kernel's function has prepared them."""
        if is_dask(self.X):
            raise InputError("a kernel of Dask points serves only nystrom: pass X.compute()")
        return self._points

    @property
    def shape(self) -> tuple[int, int]:
        """(n, n)."""
        return self.n, self.n

    @property
    def traits(self) -> Traits:
        """What the planner needs to know."""
        threaded = self.n >= TILED and is_numpy(self.reference) and self.threadsafe
        series = not is_dask(self.X) and self.product_route(_USUAL_COLUMNS) == "Fourier series"
        return Traits(
            entries="costly" if self.costly else "computed",
            threaded=threaded,
            fourier_products=series,
        )

    @property
    def threadsafe(self) -> bool:
        """Whether other threads may compute entries. A user's function may depend on its thread."""
        return isinstance(self.kernel, str)

    @property
    def costly(self) -> bool:
        """Whether each entry takes a call of a Python function."""
        return isinstance(self.function, Pairwise)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the entries."""
        return host_dtype(self.reference)

    def scaled(self, scaling: Array) -> "Kernel":
        """diag(scaling) K diag(scaling), in whose trace error point i has weight scaling[i]²."""
        other = copy.copy(self)
        other.scaling = scaling if self.scaling is None else scaling * self.scaling
        return other

    def for_job(self, entries: float) -> "Kernel":
        """The same matrix, set up to evaluate about this many entries in all."""
        other = copy.copy(self)
        other.function = self.function.for_job(entries)
        return other

    def cross(self, Y: Any) -> Array:
        """k(Y[i], X[j]) for new points `Y`, with no scaling. Named columns are matched by name."""
        points = self.points
        Y = as_matrix(self._matched(Y), "Y")
        require_finite(Y, "Y")
        if Y.shape[1] != self.X.shape[1]:
            raise InputError(f"Y has {Y.shape[1]} features, but the kernel has {self.X.shape[1]}")

        # Store the new points as the old ones are.
        if is_sparse(self.X):
            Y = Y if is_sparse(Y) else type(self.X)(to_host(Y))
        else:
            Y = moved(Y, self.X)
        function = self.function.for_job(Y.shape[0] * self.n)
        block = function(function.prepare(Y), points)
        if not self.function.trusted:
            require_finite(block, "the kernel")
        return block

    def _matched(self, Y: Any) -> Any:
        """The columns of a DataFrame that are the kernel's features, in their order."""
        names = _column_names(Y)
        if names is None or names == self._names:
            return Y
        if self._names is None:
            return _without_times(Y) if Y.shape[1] > self.X.shape[1] else Y
        for name in self._names:
            if names.count(name) != 1 or self._names.count(name) != 1:
                raise InputError(
                    f"Y must have the kernel's column {name!r} once, but its columns are {names}: "
                    "pass Y.to_numpy() to match them by position"
                )
        return Y.iloc[:, [names.index(name) for name in self._names]]

    def fourier_features(self, count: int, rng: Any = None) -> Array:
        """Random n×`count` features Z with E[ZZᵀ] = K, for "rbf", "laplacian" and "matern"."""
        from colsel.operators.fourier import fourier_features

        return fourier_features(self, count, rng)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        """`K[rows][:, columns]`."""
        left = take(self.points, rows)
        # A function of pairs evaluates only a triangle when it gets the same points twice.
        right = left if self.costly and rows is columns else take(self.points, columns)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            block = self.function(left, right)
        xp = namespace(block)
        if not self.function.trusted and not xp.all(xp.isfinite(block)):
            i, j = np.argwhere(~np.isfinite(to_host(block)))[0]
            raise _not_finite(np.arange(self.n)[rows][i], np.arange(self.n)[columns][j])
        if self.scaling is not None:
            block = block * take(self.scaling, rows)[:, None]
            block *= take(self.scaling, columns)
        return block

    def diagonal(self) -> Array:
        """diag K."""
        with np.errstate(over="ignore"):
            diagonal = self.function.diagonal(self.points)
        if not self.function.trusted:
            values = to_host(diagonal)
            bad = np.flatnonzero(~np.isfinite(values))
            if bad.size:
                raise _not_finite(bad[0], bad[0])
            check_diagonal(values, "the kernel")
            diagonal = like(values.clip(min=0), self.reference)
        return diagonal if self.scaling is None else diagonal * self.scaling * self.scaling

    def _room_for(self, width: int) -> Array:
        require_memory(
            self.n * width * self.dtype.itemsize,
            f"a kernel block of {self.n:,}×{width:,}",
            "use fewer points or columns",
            beside=self.reference,
        )
        return empty((self.n, width), self.reference)

    def columns(self, indices: Indices) -> Array:
        """K[:, indices]."""
        result = self._room_for(len(indices))
        kernel = self.for_job(self.n * len(indices))

        def fill(rows: slice) -> None:
            result[rows, :] = kernel.block(rows, indices)

        map_tiles(fill, self.n, len(indices), result, self.threadsafe)
        return result

    def to_dense(self) -> Array:
        """The whole matrix, from the tiles of one triangle."""
        if not is_numpy(self.reference):
            return self.columns(np.arange(self.n))
        result = self._room_for(self.n)
        kernel = self.for_job(self.n**2)

        def fill(pair: tuple[slice, slice]) -> None:
            rows, columns = pair
            tile = kernel.block(rows, columns)
            result[rows, columns] = tile
            if rows != columns:
                result[columns, rows] = adjoint(tile)

        pairs = combinations_with_replacement(tiles(self.n, _SQUARE_SIDE), 2)
        if self.threadsafe and self.n >= 2 * _SQUARE_SIDE:
            thread_map(fill, pairs)
        else:
            for pair in pairs:
                fill(pair)
        return result

    def _sum_strips(self, function: Callable[[Array, slice], Array]) -> Array:
        """Stack, over strips of rows, the sum of `function(tile, its columns)` along the strip."""

        def strip(rows: slice) -> Array:
            return sum(function(self.block(rows, part), part) for part in tiles(self.n, _SIDE))

        parts = map_tiles(strip, self.n, min(self.n, _SIDE), self.reference, self.threadsafe)
        return namespace(self.reference).concat(parts)

    @cached_property
    def grid(self) -> FourierGrid | None:
        """The kernel as a Fourier series, if it is radial and its points have few dimensions."""
        function = self.function
        if not isinstance(function, Radial) or not is_numpy(self.points):
            return None
        if self.n < _FEWEST_FOR_SERIES or self.points.shape[1] - 2 > 3:
            return None
        return fourier_grid(self.points[:, :-2], function.nu)

    def product_route(self, columns: int = 1) -> Literal["entries", "factors", "Fourier series"]:
        """How `K @ block` is computed for a block of this many real columns.

        - "factors": the linear or cosine kernel, as X(Xᴴ·block).
        - "Fourier series": by FINUFFT, if it is installed and that costs less than the entries.
        - "entries": otherwise, from one triangle of the matrix.
        """
        if not is_numpy(self.points):
            return "entries"
        if isinstance(self.function, Polynomial) and self.function.is_linear:
            return "factors"
        if self.grid is None or not has_finufft():
            return "entries"
        if self.grid.cost(columns) < product_cost(self.n, columns, self.entry_cost):
            return "Fourier series"
        return "entries"

    @property
    def entry_cost(self) -> float:
        """About how many nanoseconds an entry takes on one core."""
        return self.function.entry_cost(self.points)

    def matmat(self, block: Array) -> Array:
        """K @ block, for a matrix or a vector, in O(n) memory. See `product_route`."""
        if not is_numpy(self.reference):
            block = moved(block, self.reference)
            return self._sum_strips(lambda tile, columns: tile @ take(block, columns))
        block = to_host(block)
        if block.ndim not in (1, 2) or len(block) != self.n:
            raise InputError(
                f"a kernel of {self.n:,} points cannot multiply an array of shape {block.shape}"
            )
        block = np.ascontiguousarray(block, np.result_type(block, self.dtype))
        matrix = block.reshape(self.n, -1)
        route = self.product_route(matrix.shape[1] * (2 if np.iscomplexobj(block) else 1))
        if route == "entries":
            return hermitian_product(self.for_job(self.n**2).block, block, self.threadsafe)

        multiply = self._by_factors if route == "factors" else self._by_series
        if self.scaling is None:
            product = multiply(matrix)
        else:
            product = self.scaling[:, None] * multiply(self.scaling[:, None] * matrix)
        return product.astype(block.dtype, copy=False).reshape(block.shape)

    __matmul__ = matvec = matmat

    def _by_factors(self, block: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            product = self.points @ conj(self.points.T @ conj(block))
        if not np.isfinite(product).all():
            self.diagonal()  # which refuses entries that overflow
        return product

    def _by_series(self, block: Array) -> Array:
        grid = self.grid
        assert grid is not None
        product = np.zeros_like(block)
        product[grid.inside] = series_product(grid, block[grid.inside])
        if not len(grid.outside):
            return product

        # The rows and columns of points outside the box come from their entries.
        function = self.function.for_job(self.n * len(grid.outside))
        far = self.points[grid.outside]
        far_block = block[grid.outside]
        near_block = block.copy()
        near_block[grid.outside] = 0

        def add_far_columns(rows: slice) -> Array:
            tile = function(self.points[rows], far)
            product[rows] += tile @ far_block
            return tile.T @ near_block[rows]

        far_rows = map_tiles(add_far_columns, self.n, min(len(far), _SIDE), self.reference)
        product[grid.outside] += sum(far_rows)
        return product

    def column_norms(self) -> Array:
        """diag K²."""
        if not is_numpy(self.reference):
            return self._sum_strips(lambda tile, _: squared_norms(tile, 1))
        ones = np.ones(self.n, real(self.reference).dtype)
        if isinstance(self.function, Radial) and self.function.nu == np.inf:
            # The squares of these entries are an "rbf" kernel too, which may have a quick product.
            squared = Kernel(self.points[:, :-2], gamma=2)
            return (squared if self.scaling is None else squared.scaled(self.scaling**2)) @ ones
        kernel = self.for_job(self.n**2)
        return hermitian_product(lambda *at: squares(kernel.block(*at)), ones, self.threadsafe)


def _column_names(table: Any) -> list[Any] | None:
    """A DataFrame's column names, unless they only count the columns."""
    if not hasattr(table, "iloc") or table.ndim != 2:
        return None
    names = list(table.columns)
    return None if names == list(range(len(names))) else names


def _without_times(table: Any) -> Any:
    """A DataFrame without its columns of times. A Dask table is judged by its first partition."""
    if not any(map(is_time_heading, _column_names(table) or ())):
        return table
    kept = data_columns(table.partitions[0].compute() if is_dask(table) else table)
    return table if kept is None else table.iloc[:, kept]


def _not_finite(i: int, j: int) -> InputError:
    return InputError(f"the kernel is NaN or inf for points {i} and {j}: entries must be finite")
