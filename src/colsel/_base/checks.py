"""Checks of user input, shared by every public function."""

import math
import numbers
from typing import Any

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    host_dtype,
    is_dask,
    is_numpy,
    is_sparse,
    like,
    namespace,
    to_host,
)
from colsel._base.errors import InputError
from colsel._base.memory import require_memory


def as_floats(x: Any, name: str) -> Array:
    """`x` as float32, float64, complex64 or complex128, copied only if it must be.

    Arrays of other libraries stay on their device. Sparse input becomes a canonical CSR array.
    The result may share memory with `x`, so it must not be written to.
    """
    if is_sparse(x):
        from scipy.sparse import csr_array

        what = f"a sparse matrix of {x.shape[0]:,} rows"
        require_memory(8 * x.shape[0], what, "leave out the empty rows")
        dtype = _working_dtype(x.dtype, name)
        x = csr_array(x)
        if not x.has_canonical_format or not x.data.all():
            x = x.copy()
            x.sum_duplicates()  # in their own type, as `toarray` does: True + True is True
            x.eliminate_zeros()
        x = x.astype(dtype, copy=False)
        return x
    if hasattr(x, "__dlpack__") and hasattr(x, "device") and not is_numpy(x):
        x = x.detach() if hasattr(x, "detach") else x
        xp = namespace(x)
        half = str(x.dtype).endswith("bfloat16")  # which NumPy has no name for
        dtype = np.dtype(np.float32) if half else _working_dtype(host_dtype(x), name)
        if np.finfo(dtype).bits == 32:
            _require_full_precision(x)
        return xp.astype(x, getattr(xp, dtype.name), copy=False)
    if isinstance(x, np.ndarray) and np.any(getattr(x, "mask", False)):
        raise InputError(f"{name} has masked entries: fill or drop them first")
    if is_dask(x):
        raise InputError(
            f"{name} is a Dask collection, which only Kernel, nystrom, cx, svd, Nystroem and "
            f"KernelRidge take: pass {name}.compute()"
        )
    require_numeric_columns(x, name)
    try:
        given, x = x, np.asarray(x)
        if x.dtype == object:  # as from a table with mixed or nullable columns
            x = np.where(given.isna(), np.nan, x) if hasattr(given, "isna") else x
            x = x.astype(complex)
            x = x if np.nan_to_num(x.imag).any() else x.real.copy()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    return x.astype(_working_dtype(x.dtype, name), copy=False)


def require_numeric_columns(x: Any, name: str) -> None:
    """Refuse a table that has a column of text or dates."""
    if hasattr(x, "select_dtypes") and (
        text := list(x.select_dtypes(exclude=["number", "bool"]).columns)
    ):
        raise InputError(f"{name} has columns that are not numbers: {text}")


def _require_full_precision(x: Array) -> None:
    """Refuse a device that is set to round the inputs of single-precision products."""
    xp, value = namespace(x), 1 + 2.0**-16
    probe = xp.eye(64, dtype=xp.float32, device=x.device)
    if float(((probe * value) @ probe)[0, 0]) != value:
        raise InputError(
            "float32 products on this device run in TF32 or half precision, which would give wrong "
            "picks and errors: call torch.set_float32_matmul_precision('highest') and leave "
            "autocast, unset CUPY_TF32, or use float64"
        )


def _working_dtype(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    if dtype.kind not in "biufc":
        raise InputError(f"{name} holds {dtype} values, not numbers")
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def as_matrix(x: Any, name: str) -> Array:
    """`as_floats`, for a matrix that is not empty. It does not look for NaN."""
    x = as_floats(x, name)
    if x.ndim != 2:
        raise InputError(f"{name} must be a matrix, but its shape is {tuple(x.shape)}")
    if 0 in x.shape:
        raise InputError(f"{name} is empty: its shape is {tuple(x.shape)}")
    return x


def operand(v: Any, rows: int, reference: Array) -> Array:
    """A user's vector or block, checked to have `rows` rows, on the device of `reference`."""
    v = v if is_dask(v) and is_dask(reference) else as_floats(v, "the vector")
    if v.ndim not in (1, 2) or v.shape[0] != rows:
        raise InputError(f"expected {rows} rows, but the shape is {tuple(v.shape)}")
    return like(v, reference) if is_numpy(v) and not is_numpy(reference) else v


def require_finite(x: Array, name: str) -> None:
    """Raise an error that gives the position of the first NaN or inf in `x`."""
    values = x.data if is_sparse(x) else x
    xp = namespace(values)
    with np.errstate(over="ignore", invalid="ignore"):
        if xp.isfinite(xp.sum(values)):
            return
    stored = x.tocoo() if is_sparse(x) else None
    values = to_host(x if stored is None else stored.data)
    bad = ~np.isfinite(values)
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        position = where if stored is None else [axis[where] for axis in stored.coords]
        raise InputError(
            f"{name}[{', '.join(map(str, position))}] is {values[where]}: entries must be finite"
        )


def safe_scale(largest: float, dtype: Any) -> float:
    """A power of four to multiply data by, so that its fourth powers stay in range.

    It is 1 for data of ordinary size, which then needs no copy.
    """
    info = np.finfo(dtype)
    exponent = math.frexp(largest)[1]
    if abs(exponent) <= info.maxexp // 16:
        return 1.0
    return math.ldexp(1.0, -2 * (max(min(exponent, info.maxexp - 4), info.minexp + 2) // 2))


def check_size(k: Any, tol: Any, limit: int, what: str = "columns") -> None:
    """Check the request for `k` of `limit` items, for a relative error `tol`, or both."""
    if k is None and tol is None:
        raise InputError("give k (how many to pick), tol (the relative error to stop at) or both")
    if k is not None:
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or int(k) < 1:
            raise InputError(f"k must be a positive integer, not {k!r}; a tolerance goes in tol=")
        if int(k) > limit:
            raise InputError(f"k = {k} is more than the {limit} {what} there are to pick from")
    if tol is not None and not (isinstance(tol, numbers.Real) and 0 <= float(tol) < math.inf):
        raise InputError(f"tol must be a number that is not negative, not {tol!r}")


def as_indices(values: Any, n: int, name: str) -> Indices:
    """Positions in `range(n)` as an array, in the order given and without repeats."""
    if isinstance(values, tuple) and not values:
        return np.empty(0, np.intp)
    values = np.ravel(to_host(sorted(values) if isinstance(values, set | frozenset) else values))
    if not values.size:
        return np.empty(0, np.intp)
    if values.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integer positions, not {values.dtype} values")
    if (outside := values[(values < 0) | (values >= n)]).size:
        raise InputError(f"{name} has the index {outside[0]}, outside the range 0 to {n - 1}")
    return np.array(list(dict.fromkeys(values.tolist())), np.intp)


def check_constraints(include: Any, exclude: Any, n: int, k: int | None) -> tuple[Indices, Indices]:
    """`include` and `exclude` as index arrays that agree with each other and with `k`."""
    include, exclude = as_indices(include, n, "include"), as_indices(exclude, n, "exclude")
    if both := set(include.tolist()) & set(exclude.tolist()):
        raise InputError(f"index {min(both)} is in both include and exclude")
    if k is not None and include.size > k:
        raise InputError(f"include has {include.size} indices, but k = {k} counts them too")
    if (left := n - exclude.size) < (k or 1):
        raise InputError(f"exclude leaves only {left} of {n} to pick from, fewer than {k or 1}")
    return include, exclude
