"""The Nyström feature map x ↦ k(x, landmarks) @ transform, applied to rows in tiles."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    device,
    empty,
    host_dtype,
    is_numpy,
    is_sparse,
    like,
    map_tiles,
    namespace,
    on_host,
    squared_norms,
    take,
    to_host,
)
from colsel._base.checks import require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.pickles import Portable
from colsel._base.threads import serial_blas, tiles
from colsel.operators.kernel import TILED, Kernel
from colsel.operators.kernel_functions import Custom
from colsel.shards.rows import InMemory, RowShards, Shard

T = TypeVar("T")
KernelOf: TypeAlias = functools.partial[Kernel]
"""Makes the kernel matrix of some points, as `partial(Kernel, kernel="rbf", gamma=2)` does."""


def fixed_kernel(kernel: Any, parameters: dict[str, Any]) -> KernelOf:
    """One kernel for any points: a gamma that is not given is scikit-learn's, and not "scale"."""
    if isinstance(kernel, str):
        parameters = {"gamma": None, **parameters}
    return functools.partial(Kernel, kernel=kernel, **parameters)


@dataclass(frozen=True, eq=False)
class Centres(Portable):
    """The functions k(·, x) for some points x, which are kept on the host.

    Without `kernel_of` the data are rows of a kernel matrix, and the points are its `indices`.
    """

    kernel_of: KernelOf | None
    points: Array
    indices: Indices | None

    def __getstate__(self) -> dict[str, Any]:
        """The fields, with the kernel as its keywords."""
        keywords = None if self.kernel_of is None else dict(self.kernel_of.keywords)
        return vars(self) | {"kernel_of": keywords}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        saved = state["kernel_of"]
        if saved is not None:
            # Version 1 holds the partial function, and leaves out scikit-learn's default gamma.
            parameters = dict(getattr(saved, "keywords", saved))
            vars(self)["kernel_of"] = fixed_kernel(parameters.pop("kernel"), parameters)

    def __len__(self) -> int:
        return self.points.shape[0]

    @property
    def threadsafe(self) -> bool:
        """Whether other threads may evaluate them, as for `Kernel`."""
        return self.kernel_of is None or isinstance(self.kernel_of.keywords["kernel"], str)

    def first(self, count: int) -> "Centres":
        """The first `count` of them."""
        indices = None if self.indices is None else self.indices[:count]
        return Centres(self.kernel_of, self.points[:count], indices)

    def dtype(self, other: Any) -> np.dtype[Any]:
        """The dtype of the kernel's values at points of the `other` dtype."""
        return np.result_type(other, self.points.dtype)

    def blank(self, X: Array) -> Array:
        """An empty array beside `X`, with the dtype of the kernel's values there."""
        xp = namespace(X)
        dtype = self.dtype(host_dtype(X))
        return xp.empty(0, dtype=dtype if xp is np else getattr(xp, dtype.name), device=device(X))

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
        kernel = None
        if self.kernel_of and len(self):
            kernel = self.kernel(X).for_job(X.shape[0] * len(self))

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
            with np.errstate(over="ignore", under="ignore", invalid="ignore"):
                block = kernel.function(kernel.function.prepare(rows), kernel.points)
            if kernel.function.trusted:
                return block
            require_finite(block, "the kernel")
            # A user's function may return an array that it keeps.
            foreign = isinstance(kernel.function, Custom)
            return namespace(block).astype(block, blank.dtype, copy=foreign)

        return evaluate

    def matrix(self, X: Array) -> NDArray[Any]:
        """k(points, points), evaluated beside `X` and brought to the host."""
        if self.kernel_of is None or not len(self):
            return on_host(self.evaluator(self.points)(self.points))
        kernel = self.kernel(X)
        matrix = on_host(kernel.to_dense())
        if not abs(matrix.diagonal()).max() >= np.finfo(kernel.dtype).tiny:
            kernel.diagonal()  # which refuses entries that have underflowed
        return matrix


@dataclass(frozen=True, eq=False)
class FeatureMap(Portable):
    """φ(x) = k(x, centres) @ transform, so that φ(x) φ(y)ᴴ is the Nyström approximation of k."""

    centres: Centres
    transform: NDArray[Any]
    triangular: bool
    """Whether `transform` is upper triangular, so that the first t features need t centres."""
    deflation: NDArray[Any] | None = None
    """The first rows of a matrix that is otherwise the identity, if it is a cheaper first factor
    of `transform`: it takes the leading features out of the other centres' kernel values."""

    @property
    def rank(self) -> int:
        """The number of features."""
        return self.transform.shape[1]

    @staticmethod
    def ordered(centres: Centres, X: Array, matrix: Array | None = None) -> "FeatureMap":
        """The map of centres that a selection found to be independent, by Cholesky in their order.

        The diagonal is raised by its rounding error, so that features never exceed the kernel.
        Give their `matrix` on the host, to be overwritten, if it is at hand.
        """
        matrix = centres.matrix(X) if matrix is None else matrix
        if not len(centres):
            return FeatureMap(centres, matrix, True)
        from scipy.linalg import get_lapack_funcs

        cholesky, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))

        # Raise the diagonal by ever larger multiples of the rounding error until it factors.
        diagonal = matrix.diagonal().copy()
        for raised in np.finfo(centres.points.dtype).eps * 8.0 ** np.arange(1, 6):
            np.fill_diagonal(matrix, (1 + raised) * diagonal)
            with serial_blas():
                lower, failed = cholesky(matrix.T, lower=True)
                if not failed:
                    transform = invert(lower, lower=True)[0].T
                    deflation = _deflation(lower, transform, centres.points.dtype)
                    return FeatureMap(centres, transform, True, deflation)
        raise InputError("the kernel is not positive semidefinite on the landmarks")

    @staticmethod
    def spectral(centres: Centres, X: Array) -> "FeatureMap":
        """The map of any centres, by eigenvectors. An indefinite matrix counts by its modulus."""
        values, vectors = np.linalg.eigh(centres.matrix(X))
        sizes = abs(values)
        noise = 2 * np.finfo(centres.points.dtype).eps * sizes.max()
        kept = np.argsort(-sizes)[: np.sum(sizes > noise)]
        return FeatureMap(centres, vectors[:, kept] / np.sqrt(sizes[kept]), False)

    def first(self, count: int) -> "FeatureMap":
        """The map of the first `count` centres of a triangular one."""
        transform = self.transform[:count, :count].copy()
        return FeatureMap(self.centres.first(count), transform, True)

    def evaluator(self, X: Array) -> Callable[[Array], Array]:
        """A function from rows of `X` to a new array of their features."""
        kernel_values = self.centres.evaluator(X)
        transform = like(self.transform, self.centres.blank(X))
        if not self.triangular or self.rank <= _PANEL:
            return lambda rows: kernel_values(rows) @ transform
        return lambda rows: times_upper(kernel_values(rows), transform)


class _Identity(FeatureMap):
    def evaluator(self, X: Array) -> Callable[[Array], Array]:
        return functools.partial(namespace(X).asarray, copy=True)


def tabulated(whole: Shard, table: Array) -> tuple[InMemory, FeatureMap]:
    """The rows of `whole` with their known features as X, and the map that just reads those."""
    rank = table.shape[1]
    centres = Centres(None, np.empty((rank, 0), host_dtype(table)), np.arange(rank))
    return InMemory(replace(whole, X=table)), _Identity(centres, np.eye(rank), True)


def times_upper(block: Array, upper: Array) -> Array:
    """Overwrite `block` with `block @ upper`, skipping the zeros of the triangular matrix."""
    # SciPy's trmm would hold the GIL, which the tiles' threads need.
    for panel in reversed(tiles(upper.shape[1], _PANEL if is_numpy(block) else 4 * _PANEL)):
        block[:, panel] = block[:, : panel.stop] @ upper[: panel.stop, panel]
    return block


_PANEL = 96
"""The columns of a triangular matrix that one product takes: few zeros, yet BLAS at full speed."""
_SQUARED_LOSS = 1e-9
"""The relative error that cancellation may leave in a Gram matrix of features."""
_MOST_LANDMARKS = 4096
"""Up to here centres are summed directly. The coefficients of landmarks are large and cancel."""
_FEWEST_ROWS = 128
"""A Fourier product costs at least as much for each centre as this many entries do."""


def _deflation(lower: NDArray[Any], transform: NDArray[Any], dtype: Any) -> NDArray[Any] | None:
    """The shortest first factor after which a Gram matrix keeps its digits, if one saves work.

    With r features taken out, centre j has the residual d_j, of which all but 1 / (K⁻¹)_jj cancels
    in the rest of `transform`. A Gram matrix formed before that suffers the square of this ratio.
    """
    inverse = squared_norms(transform, 1)
    residual = squared_norms(lower, 1)
    for count in range(0, len(lower) // 3, 32):
        if np.finfo(dtype).eps * np.mean((residual * inverse)[count:] ** 2) <= _SQUARED_LOSS:
            leading = transform[:count, :count]
            return np.hstack([leading, -leading @ adjoint(lower[count:, :count])])
        residual -= squared_norms(lower[:, count : count + 32], 1)
    return None


def on_own_threads(shards: RowShards, rank: int = 0) -> AbstractContextManager[None]:
    """Hold BLAS to one thread between passes over tiles, unless k×k work of this `rank` needs it.

    After one small threaded product, BLAS's idle threads would spin against the next pass.
    """
    tiled = isinstance(shards, InMemory) and is_numpy(shards.whole.X) and shards.shape[0] >= TILED
    return serial_blas() if tiled and rank <= 1000 else nullcontext()


def over_tiles(function: Callable[[slice], T], X: Array, centres: Centres) -> list[T]:
    """Apply `function` to row tiles of `X`, tall enough for products with the `centres`."""
    width = max(len(centres), 1 if is_sparse(X) else X.shape[1])
    if is_sparse(X):  # each tile has a large fixed cost
        width //= 3
    if is_numpy(X):
        width = min(width, 256)
    return map_tiles(function, X.shape[0], width, X, centres.threadsafe)


def _features(features: FeatureMap, width: int, shard: Shard) -> Array:
    X = shard.X
    blank = features.centres.blank(shard.X)
    size = X.shape[0] * width * host_dtype(blank).itemsize
    what = f"a matrix of {X.shape[0]:,}×{width:,} features"
    require_memory(size, what, "transform fewer rows at a time, or use KernelRidge", beside=X)
    result = empty((X.shape[0], width), blank)
    evaluate = features.evaluator(X)

    def fill(rows: slice) -> None:
        result[rows, : features.rank] = evaluate(take(X, rows))
        if width > features.rank:
            result[rows, features.rank :] = 0.0

    over_tiles(fill, X, features.centres)
    return result


def embed(shards: RowShards, features: FeatureMap, width: int) -> Array:
    """The features of every row, padded with zeros to `width` columns."""
    function = functools.partial(_features, features, width)
    return shards.map(function, (width,), features.centres.dtype(shards.dtype))


@dataclass(frozen=True, eq=False)
class Expansion(Portable):
    """f(x) = k(x, centres) @ coefficients + offset, with one output or one for each column."""

    centres: Centres
    coefficients: NDArray[Any]
    offset: NDArray[Any]

    def evaluator(self, X: Array) -> Callable[[Array], Array]:
        """A function from rows of `X` to f there."""
        kernel_values = self.centres.evaluator(X)
        blank = self.centres.blank(X)
        coefficients = like(self.coefficients, blank)
        offset = like(self.offset, blank)
        return lambda rows: kernel_values(rows) @ coefficients + offset

    def _by_series(self, X: Array) -> Array | None:
        """f at the rows, from a Fourier product on them and the centres together, if that pays."""
        points = self.centres.points
        count = len(points) if isinstance(points, np.ndarray) else 0
        dense = isinstance(X, np.ndarray) and self.centres.kernel_of and self.centres.threadsafe
        if not dense or X.shape[1] > 3 or count <= _MOST_LANDMARKS or len(X) < _FEWEST_ROWS:
            return None
        kernel = replace(self.centres, points=np.concatenate([points, X])).kernel(X)
        columns = self.offset.size
        if kernel.product_route(columns) != "Fourier series":
            return None
        assert kernel.grid is not None
        if kernel.grid.cost(columns) > count * len(X) * kernel.entry_cost:
            return None
        padded = np.zeros((kernel.n, *self.coefficients.shape[1:]), kernel.dtype)
        padded[:count] = self.coefficients
        return (kernel @ padded)[count:] + like(self.offset, padded)

    def __call__(self, shard: Shard) -> Array:
        X = shard.X
        values = self._by_series(X)
        if values is not None:
            return values
        evaluate = self.evaluator(shard.X)
        tail = self.coefficients.shape[1:]
        result = empty((X.shape[0], *tail), self.centres.blank(X))

        def fill(rows: slice) -> None:
            result[rows, ...] = evaluate(take(X, rows))

        if is_sparse(X) or self.offset.size > 16:
            over_tiles(fill, X, self.centres)
        else:
            width = max(len(self.centres), X.shape[1])
            map_tiles(fill, X.shape[0], width, X, self.centres.threadsafe)
        return result

    def over(self, shards: RowShards) -> Array:
        """f at every row."""
        return shards.map(self, self.coefficients.shape[1:], self.centres.dtype(shards.dtype))
