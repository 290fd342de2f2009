"""The Nyström feature map x ↦ k(x, landmarks) @ transform, applied to rows in tiles."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    device,
    empty,
    host_dtype,
    is_numpy,
    is_sparse,
    like,
    map_tiles,
    namespace,
    on_host,
    take,
    to_host,
)
from colsel._base.checks import require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import serial_blas, tiles
from colsel.operators.kernel import Kernel
from colsel.operators.shards import RowShards, Shard

T = TypeVar("T")
KernelOf: TypeAlias = Callable[[Array], Kernel]
"""Makes the kernel matrix of some points, as `partial(Kernel, kernel="rbf", gamma=2)` does."""


@dataclass(frozen=True, eq=False)
class Centres:
    """The functions k(·, x) for some points x, which are kept on the host.

    Without `kernel_of` the data are rows of a kernel matrix, and the points are its `indices`.
    """

    kernel_of: KernelOf | None
    points: Array
    indices: Indices | None

    def __len__(self) -> int:
        return self.points.shape[0]

    def first(self, count: int) -> "Centres":
        """The first `count` of them."""
        indices = None if self.indices is None else self.indices[:count]
        return Centres(self.kernel_of, self.points[:count], indices)

    def dtype(self, other: Any) -> np.dtype[Any]:
        """The dtype of the kernel's values at points of the `other` dtype."""
        return np.result_type(other, self.points.dtype)

    def blank(self, X: Array) -> Array:
        """An empty array beside `X`, with the dtype of the kernel's values there."""
        xp, dtype = namespace(X), self.dtype(host_dtype(X))
        return xp.empty(0, dtype=getattr(xp, dtype.name), device=device(X))

    def kernel(self, X: Array) -> Kernel:
        """The kernel matrix of the points, stored as `X` is."""
        assert self.kernel_of is not None
        blank = self.blank(X)
        if not is_sparse(X):
            return self.kernel_of(like(to_host(self.points), blank))
        from scipy.sparse import csr_array

        return self.kernel_of(csr_array(self.points, dtype=blank.dtype))

    def evaluator(self, X: Array) -> Callable[[Array], Array]:
        """A function from rows of `X` to a new array of their kernel values with the points."""
        blank = self.blank(X)
        kernel = self.kernel(X) if self.kernel_of and len(self) else None

        def evaluate(rows: Array) -> Array:
            if not len(self):
                return empty((rows.shape[0], 0), blank)
            if rows.dtype != blank.dtype:
                xp = namespace(rows)
                rows = rows.astype(blank.dtype) if xp is np else xp.astype(rows, blank.dtype)
            if kernel is None:
                assert self.indices is not None
                block = take(rows, self.indices, axis=1)
                return block.toarray() if is_sparse(block) else block
            with np.errstate(over="ignore", under="ignore"):
                block = kernel.function(kernel.function.prepare(rows), kernel.points)
            if kernel.function.trusted:
                return block
            require_finite(block, "the kernel")
            return namespace(block).astype(block, blank.dtype)

        return evaluate

    def matrix(self, X: Array) -> NDArray[Any]:
        """k(points, points), evaluated beside `X` and brought to the host."""
        if self.kernel_of is None or not len(self):
            return on_host(self.evaluator(self.points)(self.points))
        return on_host(self.kernel(X).to_dense())


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """φ(x) = k(x, centres) @ transform, so that φ(x) φ(y)ᴴ is the Nyström approximation of k."""

    centres: Centres
    transform: NDArray[Any]
    triangular: bool
    """Whether `transform` is upper triangular, so that the first t features need t centres."""

    @property
    def rank(self) -> int:
        """The number of features."""
        return self.transform.shape[1]

    @staticmethod
    def ordered(centres: Centres, X: Array) -> "FeatureMap":
        """The map of centres that a selection found to be independent, by Cholesky in their order.

        The diagonal is raised by its rounding error, so that features never exceed the kernel.
        """
        from scipy.linalg import get_lapack_funcs

        matrix = centres.matrix(X)
        if not len(centres):
            return FeatureMap(centres, matrix, True)
        factorize, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))
        diagonal = matrix.diagonal().copy()
        for raised in np.finfo(centres.points.dtype).eps * 8.0 ** np.arange(1, 6):
            np.fill_diagonal(matrix, (1 + raised) * diagonal)
            with serial_blas():
                lower, failed = factorize(matrix.T, lower=True)
                if not failed:
                    return FeatureMap(
                        centres, invert(lower, lower=True, overwrite_c=True)[0].T, True
                    )
        raise InputError("the kernel is not positive semidefinite on the landmarks")

    @staticmethod
    def spectral(centres: Centres, X: Array) -> "FeatureMap":
        """The map of any centres, by eigenvectors. An indefinite matrix counts by its modulus."""
        values, vectors = np.linalg.eigh(centres.matrix(X))
        sizes = abs(values)
        kept = np.argsort(-sizes)[
            : np.sum(sizes > 2 * np.finfo(centres.points.dtype).eps * sizes.max())
        ]
        return FeatureMap(centres, vectors[:, kept] / np.sqrt(sizes[kept]), False)

    def first(self, count: int) -> "FeatureMap":
        """The map of the first `count` centres of a triangular one."""
        transform = self.transform[:count, :count].copy()
        return replace(self, centres=self.centres.first(count), transform=transform)

    def evaluator(self, X: Array) -> Callable[[Array], Array]:
        """A function from rows of `X` to a new array of their features."""
        kernel_values = self.centres.evaluator(X)
        transform = like(self.transform, self.centres.blank(X))
        if not self.triangular or self.rank <= _PANEL:
            return lambda rows: kernel_values(rows) @ transform

        def evaluate(rows: Array) -> Array:
            block = kernel_values(rows)
            for panel in panels(self.rank, X):
                block[:, panel] = block[:, : panel.stop] @ transform[: panel.stop, panel]
            return block

        return evaluate


_PANEL = 128


def panels(width: int, reference: Array) -> list[slice]:
    """Strips of columns, last first, for products that skip half of a triangular matrix."""
    return tiles(width, _PANEL if is_numpy(reference) else 4 * _PANEL)[::-1]


def over_tiles(function: Callable[[slice], T], X: Array, width: int) -> list[T]:
    """Apply `function` to tiles of the rows of `X`, tall enough for products with `width` columns."""
    width = max(width, 1 if is_sparse(X) else X.shape[1])
    if is_sparse(X):  # each tile has a large fixed cost
        width //= 8
    return map_tiles(function, X.shape[0], min(width, 256) if is_numpy(X) else width, X)


def _features(features: FeatureMap, width: int, shard: Shard) -> Array:
    X, blank = shard.X, features.centres.blank(shard.X)
    size = X.shape[0] * width * host_dtype(blank).itemsize
    require_memory(size, f"{X.shape[0]:,}×{width:,} features", "use KernelRidge, or fewer rows")
    result, evaluate = empty((X.shape[0], width), blank), features.evaluator(X)

    def fill(rows: slice) -> None:
        result[rows, : features.rank] = evaluate(take(X, rows))
        if width > features.rank:
            result[rows, features.rank :] = 0.0

    over_tiles(fill, X, len(features.centres))
    return result


def embed(shards: RowShards, features: FeatureMap, width: int) -> Array:
    """The features of every row, padded with zeros to `width` columns."""
    function = functools.partial(_features, features, width)
    return shards.map(function, (width,), features.centres.dtype(shards.dtype))


@dataclass(frozen=True, eq=False)
class Expansion:
    """f(x) = k(x, centres) @ coefficients + offset, with one output or one for each column."""

    centres: Centres
    coefficients: NDArray[Any]
    offset: NDArray[Any]

    def evaluator(self, X: Array) -> Callable[[Array], Array]:
        """A function from rows of `X` to f there."""
        kernel_values, blank = self.centres.evaluator(X), self.centres.blank(X)
        coefficients, offset = like(self.coefficients, blank), like(self.offset, blank)
        return lambda rows: kernel_values(rows) @ coefficients + offset

    def __call__(self, shard: Shard) -> Array:
        X, evaluate, tail = shard.X, self.evaluator(shard.X), self.coefficients.shape[1:]
        result = empty((X.shape[0], *tail), self.centres.blank(X))

        def fill(rows: slice) -> None:
            result[rows, ...] = evaluate(take(X, rows))

        if is_sparse(X) or self.offset.size > 16:
            over_tiles(fill, X, len(self.centres))
        else:
            map_tiles(fill, X.shape[0], max(len(self.centres), X.shape[1]), X)
        return result

    def over(self, shards: RowShards) -> Array:
        """f at every row."""
        return shards.map(self, self.coefficients.shape[1:], self.centres.dtype(shards.dtype))
