"""A kernel matrix given by its points, which is never stored."""

import copy
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    empty,
    host_dtype,
    is_dask,
    is_numpy,
    is_sparse,
    like,
    map_tiles,
    namespace,
    real,
    squared_norms,
    take,
    to_host,
)
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles
from colsel.operators.kernel_functions import Custom, Pairwise
from colsel.operators.kernel_names import kernel_function
from colsel.operators.stored import check_diagonal, check_hermitian

_SIDE = 512
TILED = 2048
"""The fewest points that are worth sharing between threads."""


class Kernel:
    """The matrix K[i, j] = k(X[i], X[j]), evaluated in blocks as they are needed.

    Args:
        X: The points, one to a row: an array, a DataFrame, a sparse matrix or a Dask array.
        kernel: "rbf", "laplacian", "linear", "poly", "cosine" or "chi2", as in scikit-learn;
            "matern"; or a function `f(X, Y)` that returns the matrix of all pairs of two blocks
            of points. Such a function is called on your own thread.
        **parameters: scikit-learn's `gamma`, `degree` and `coef0`; `nu` for "matern"; and, for
            "rbf", "laplacian" and "matern", `length_scale`: one number, or one for each feature.
    """

    scores = ("sampled", "exact", "sketched")

    def __init__(
        self, X: Any, kernel: str | Callable[..., Array] = "rbf", **parameters: Any
    ) -> None:
        self.kernel, self.parameters = kernel, parameters
        if is_dask(X):  # each shard makes its own kernel, where its rows are
            from colsel.operators.cluster import DaskShards

            self.X = DaskShards(X).X
            self.n, self.reference = self.X.shape[0], np.empty(0, self.X.dtype)
            self.function = kernel_function(np.zeros((1, self.X.shape[1])), kernel, parameters)
            return
        self.X = as_matrix(X, "X")
        require_finite(self.X, "X")
        self.function = kernel_function(self.X, kernel, parameters)
        self._points = self.function.prepare(self.X)
        self.n = self.X.shape[0]
        self.scaling: Array | None = None
        if isinstance(self.function, Custom | Pairwise):
            probe = np.arange(0, self.n, -(-self.n // (6 if self.costly else 64)))
            self.reference = self.block(probe, probe.copy())
            check_hermitian(self.reference, abs(to_host(self.reference)).max(), "the kernel")
        elif is_sparse(self.X):
            self.reference = np.empty((1, 1), self.X.dtype)
        else:
            corner = self._points[:1, :1]
            self.reference = real(corner) if self.function.trusted else corner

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
    def tiled(self) -> bool:
        """Whether there is enough work on the CPU to share between threads."""
        return self.n >= TILED and is_numpy(self.reference) and self.threadsafe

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

    def cross(self, Y: Any) -> Array:
        """k(Y[i], X[j]) for new points `Y`, with no scaling."""
        Y = as_matrix(Y, "Y")
        require_finite(Y, "Y")
        if Y.shape[1] != self.X.shape[1]:
            raise InputError(f"Y has {Y.shape[1]} features, but the kernel has {self.X.shape[1]}")
        if is_sparse(Y) != is_sparse(self.points):
            Y = type(self.X)(to_host(Y)) if is_sparse(self.X) else like(to_host(Y), self.X)
        block = self.function(self.function.prepare(Y), self.points)
        if not self.function.trusted:
            require_finite(block, "the kernel")
        return block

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
            if (bad := np.flatnonzero(~np.isfinite(values))).size:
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

        def fill(rows: slice) -> None:
            result[rows, :] = self.block(rows, indices)

        map_tiles(fill, self.n, len(indices), result, self.threadsafe)
        return result

    def to_dense(self) -> Array:
        """The whole matrix, from the tiles of one triangle."""
        if not is_numpy(self.reference):
            return self.columns(np.arange(self.n))
        result = self._room_for(self.n)

        def fill(pair: tuple[slice, slice]) -> None:
            rows, columns = pair
            result[rows, columns] = tile = self.block(rows, columns)
            if rows != columns:
                result[columns, rows] = adjoint(tile)

        pairs = combinations_with_replacement(tiles(self.n, 360), 2)
        list((thread_map if self.threadsafe and self.n >= 720 else map)(fill, pairs))
        return result

    def _sum_strips(self, function: Callable[[Array, slice], Array]) -> Array:
        """Stack, over strips of rows, the sum of `function(tile, its columns)` along the strip."""

        def strip(rows: slice) -> Array:
            return sum(function(self.block(rows, part), part) for part in tiles(self.n, _SIDE))

        parts = map_tiles(strip, self.n, min(self.n, _SIDE), self.reference, self.threadsafe)
        return namespace(self.reference).concat(parts)

    def matmat(self, block: Array) -> Array:
        """K @ block, for a matrix or a vector, in O(n²) time and O(n) memory."""
        return self._sum_strips(lambda tile, columns: tile @ take(block, columns))

    __matmul__ = matvec = matmat

    def column_norms(self) -> Array:
        """diag K²."""
        return self._sum_strips(lambda tile, _: squared_norms(tile, 1))


def _not_finite(i: int, j: int) -> InputError:
    return InputError(f"the kernel is NaN or inf for points {i} and {j}: entries must be finite")
