"""Array helpers that work alike on NumPy, torch, CuPy and other array-API libraries."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles

Array: TypeAlias = Any
"""An array of any array-API library, on any device."""
Indices: TypeAlias = NDArray[np.intp]
T = TypeVar("T")

_CACHE_ENTRIES = 2**17
_DEVICE_ENTRIES = 2**27


def is_sparse(x: object) -> bool:
    """Whether `x` is a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(x)


def is_dask(x: object) -> bool:
    """Whether `x` is a Dask collection, without importing Dask."""
    return hasattr(x, "__dask_graph__")


def is_numpy(x: object) -> bool:
    """Whether arithmetic on `x` gives NumPy arrays."""
    return isinstance(x, (np.ndarray, np.generic)) or is_sparse(x)


def namespace(x: Array) -> Any:
    """The array-API functions for `x`."""
    if is_numpy(x):
        return np
    from array_api_compat import array_namespace

    return array_namespace(x)


def device(x: Array) -> Any:
    """The `device=` that puts a new array beside `x`."""
    return "cpu" if is_numpy(x) else x.device


def on_accelerator(x: Array) -> bool:
    """Whether `x` lives on a GPU."""
    return not is_numpy(x) and hasattr(x, "__dlpack__") and x.__dlpack_device__()[0] != 1


def to_host(x: Array) -> NDArray[Any]:
    """`x` as a dense NumPy array. On a GPU this waits for the device."""
    if type(x) is np.ndarray:
        return x
    if is_sparse(x):
        return x.toarray()
    if is_dask(x):
        require_memory(x.nbytes, "gathering a Dask array", "write it out with its to_zarr method")
    if is_numpy(x) or not hasattr(x, "__dlpack__"):
        return np.asarray(x)
    if hasattr(x, "resolve_conj"):  # torch
        return x.numpy(force=True)
    if on_accelerator(x):
        return x.get()
    return np.require(np.from_dlpack(x), requirements="W")  # NumPy 2.1 makes it read-only


def host_dtype(x: Array) -> np.dtype[Any]:
    """The NumPy dtype that matches that of `x`."""
    return x.dtype if isinstance(x.dtype, np.dtype) else np.dtype(str(x.dtype).rpartition(".")[2])


def like(values: Any, reference: Array) -> Array:
    """Host `values` beside `reference`. Floats take its precision and stay real or complex."""
    values = np.asarray(values)
    if values.dtype.kind in "fc" and values.dtype is not reference.dtype:
        real = np.finfo(host_dtype(reference)).dtype
        dtype = np.result_type(real, np.complex64) if values.dtype.kind == "c" else real
        values = values.astype(dtype, copy=False)
    if is_numpy(reference) or is_dask(reference):
        return values
    return namespace(reference).asarray(np.array(values, order="C"), device=device(reference))


def moved(x: Array, reference: Array) -> Array:
    """`x` as a dense array of the library and device of `reference`.

    Outside NumPy it takes that precision too, since other libraries do not multiply mixed ones.
    """
    if is_numpy(reference):
        return to_host(x)
    if type(x) is not type(reference) or device(x) != device(reference):
        x = like(to_host(x), reference)
    if is_complex(x) and not is_complex(reference):
        return detached(x)
    return namespace(x).astype(detached(x), reference.dtype, copy=False)


def epsilon(x: Array) -> float:
    """The spacing of the floats of `x` at one."""
    return float(np.finfo(host_dtype(x)).eps)


def widened(x: Array) -> Array:
    """`x` in double precision, for long sums. On a device with none, such as MPS, it is `x`."""
    if is_numpy(x):
        return x.astype(np.promote_types(x.dtype, np.float64), copy=False)
    xp = namespace(x)
    name = "complex128" if is_complex(x) else "float64"
    if name not in xp.__array_namespace_info__().dtypes(device=device(x)):
        return x
    return xp.astype(x, getattr(xp, name), copy=False)


def detached(x: Array) -> Array:
    """`x` without the graph that torch keeps for gradients."""
    return x.detach() if hasattr(x, "detach") else x


def beside(values: NDArray[Any], reference: Array) -> Array:
    """Host `values` with the very dtype and device of `reference`."""
    return like(values.astype(host_dtype(reference), copy=False), reference)


def empty(shape: tuple[int, ...], reference: Array) -> Array:
    """An unfilled array with the library, device and dtype of `reference`."""
    return namespace(reference).empty(shape, dtype=reference.dtype, device=device(reference))


def is_complex(x: Array) -> bool:
    """Whether `x` has a complex dtype."""
    return host_dtype(x).kind == "c"


def conj(x: Array) -> Array:
    """The complex conjugate, with no copy of a real array."""
    return namespace(x).conj(x) if is_complex(x) else x


def real(x: Array) -> Array:
    """The real part, with no copy of a real array."""
    return namespace(x).real(x) if is_complex(x) else x


def adjoint(x: Array) -> Array:
    """The conjugate transpose of a matrix."""
    return conj(x).T


def take(x: Array, indices: Indices | slice, axis: int = 0) -> Array:
    """The rows (or columns, for `axis=1`) of `x` at host `indices`, or in a slice."""
    if isinstance(indices, slice) or is_numpy(x):
        return x[(slice(None),) * axis + (indices,) + (slice(None),) * (x.ndim - axis - 1)]
    return namespace(x).take(x, like(indices, x), axis=axis)


def tall_product(tall: Array, small: Array) -> Array:
    """`tall @ small`, stored column by column, which BLAS computes faster when it is narrow."""
    return (small.T @ tall.T).T


def expanded(left: Array, right: Array) -> Array:
    """`left @ right` for the thin factors of a result, refused at once if it cannot fit."""
    rows = left.shape[0]
    columns = right.shape[1]
    if not is_dask(left):
        size = rows * columns * host_dtype(left).itemsize
        require_memory(size, f"a dense {rows:,}×{columns:,} matrix", "work with the factors", left)
    return left @ right


def squared_norms(x: Array, axis: int) -> Array:
    """The squared norms of the columns (`axis=0`) or rows (`axis=1`) of a dense matrix."""
    if is_numpy(x):
        parts = (x.real, x.imag) if is_complex(x) else (x,)
        first, *rest = (np.einsum("ij,ij->" + "ji"[axis], part, part) for part in parts)
        return sum(rest, first)
    return namespace(x).sum(real(x * conj(x)), axis=axis)


def map_tiles(
    function: Callable[[slice], T], length: int, width: int, reference: Array, threads: bool = True
) -> list[T]:
    """Apply `function` to row tiles of a `length`×`width` job, sized for the device.

    NumPy tiles fit the cache and run on all cores; other libraries bring their own threads.
    Pass `threads=False` between threaded BLAS calls, whose idle threads would spin against ours.
    """
    if threads and is_numpy(reference):
        return thread_map(function, tiles(length, max(_CACHE_ENTRIES // max(width, 1), 32)))
    entries = _DEVICE_ENTRIES if on_accelerator(reference) else 4 * _CACHE_ENTRIES
    return [function(tile) for tile in tiles(length, entries // max(width, 1))]


def squares(x: Array) -> Array:
    """|x|², entry by entry."""
    return real(x * conj(x))


def on_host(x: Array) -> NDArray[Any]:
    """A small block as a NumPy array in double precision."""
    x = to_host(x)
    return x.astype(np.promote_types(x.dtype, np.float64), copy=False)


def single(x: Array, scale: float) -> Array:
    """`scale`·x in single precision."""
    xp = namespace(x)
    dtype = xp.complex64 if is_complex(x) else xp.float32
    if is_numpy(x):
        return np.multiply(x, scale, out=np.empty_like(x, dtype))
    return xp.astype(x * scale, dtype)


def put(x: Array, indices: Indices, values: Any) -> Array:
    """The vector `x` with host `values` at `indices`. A NumPy array is changed in place."""
    if is_numpy(x):
        x[indices] = values
        return x
    if not len(indices):
        return x
    xp = namespace(x)
    order = np.argsort(indices)
    places = like(indices[order], x)
    everywhere = xp.arange(x.shape[0], dtype=places.dtype, device=device(x))
    slot = xp.clip(xp.searchsorted(places, everywhere), max=len(indices) - 1)
    values = like(np.broadcast_to(values, order.shape)[order], x)
    return xp.where(xp.take(places, slot) == everywhere, xp.take(values, slot), x)


def where_true(mask: Array) -> Indices:
    """The positions at which a boolean vector is true, on the host."""
    return to_host(namespace(mask).nonzero(mask)[0])


def largest(values: Array, count: int) -> Indices:
    """The positions of the `count` largest positive `values`, largest first, on the host."""
    xp = namespace(values)
    count = min(count, values.shape[0])
    if is_numpy(values):
        found = np.sort(np.argpartition(values, -count)[-count:])
    else:
        found = np.sort(to_host(xp.argsort(-values)[:count]))
    top = to_host(take(values, found))
    return found[np.argsort(-top, kind="stable")[: np.count_nonzero(top > 0)]]


def draw(weights: Array, quantiles: NDArray[np.float64]) -> tuple[Indices, float]:
    """Positions drawn in proportion to `weights` at `quantiles` in [0, 1), and the total weight."""
    xp = namespace(weights)
    cumulative = xp.cumulative_sum(widened(weights))
    found = xp.searchsorted(cumulative, like(1 - quantiles, cumulative) * cumulative[-1])
    return np.minimum(to_host(found), weights.shape[0] - 1), float(cumulative[-1])


def with_identity(X: Array, indices: Indices) -> Array:
    """X with the identity matrix at the columns `indices`. A NumPy array is changed in place."""
    if is_numpy(X):
        X[:, indices] = np.eye(len(indices), dtype=X.dtype)
        return X
    xp = namespace(X)
    own = like(indices, X)[:, None] == like(np.arange(X.shape[1]), X)
    return xp.where(xp.any(own, axis=0), xp.astype(own, X.dtype), X)
