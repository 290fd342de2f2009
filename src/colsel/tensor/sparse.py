"""Sparse tensors, held as the coordinates and values of their nonzero entries."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, to_host
from colsel._base.checks import as_floats, safe_scale
from colsel._base.errors import InputError, import_extra
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles
from colsel.tensor.checks import as_entries, as_shape, require_dense
from colsel.tensor.contraction import mode_products
from colsel.tensor.cp import mixed_product
from colsel.tensor.dense import DenseTensor, squared_norm


def sort_keys(coords: Sequence[Indices], shape: Sequence[int], count: int) -> Indices:
    """One integer for each of `count` multi-indices, in their lexicographic order."""
    keys = np.zeros(count, np.intp)
    span = 1
    for index, size in zip(coords, shape, strict=True):
        if span * size >= 2**63:
            # The keys would overflow, so keep only their order.
            keys = np.unique(keys, return_inverse=True)[1]
            index = np.unique(index, return_inverse=True)[1]
            span = size = count
        keys = keys * size + index
        span *= size
    return keys


def group(keys: Indices) -> tuple[Indices, Indices]:
    """Number the distinct keys in order. Return each key's number, and one member of each group."""
    order = keys.argsort() if (keys[1:] < keys[:-1]).any() else np.arange(len(keys))
    ordered = keys[order]
    starts = np.ones(len(keys), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    numbers = np.empty(len(keys), np.intp)
    numbers[order] = np.cumsum(starts) - 1
    return numbers, order[starts]


def row_keys(*blocks: Indices) -> list[Indices]:
    """`sort_keys` for the rows of several arrays of multi-indices, comparable between them."""
    rows = np.concatenate(blocks)
    keys = sort_keys(list(rows.T), (rows.max(axis=0, initial=0) + 1).tolist(), len(rows))
    return np.split(keys, np.cumsum([len(block) for block in blocks[:-1]]))


def is_among(rows: Indices, others: Indices) -> Array:
    """Whether each of `rows` is also a row of `others`."""
    if not len(others):
        return np.zeros(len(rows), bool)
    own, theirs = row_keys(rows, others)
    return np.isin(own, theirs)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class SparseTensor:
    """A tensor with `T[tuple(coords[:, e])] = data[e]`, and zeros elsewhere.

    Args:
        coords: 0-based, one row for each mode and one column for each entry, as in SciPy and pydata
            sparse. The transpose is understood too, unless it is square. Repeated entries add up.
        data: The values.
        shape: The size of each mode; by default the least that holds `coords`.

    Examples:
        >>> from colsel.tensor import SparseTensor
        >>> SparseTensor([[0, 1, 1], [2, 0, 0]], [5, 1, 2]).to_dense().tolist()
        [[0.0, 0.0, 5.0], [3.0, 0.0, 0.0]]
    """

    coords: Indices
    data: Array
    shape: tuple[int, ...]

    def __init__(self, coords: Any, data: Any, shape: Any = None) -> None:
        coords = to_host(coords)
        data = to_host(as_floats(data, "data"))
        if data.ndim != 1 or coords.ndim != 2 or len(data) not in coords.shape:
            raise InputError(
                f"coords must have the shape (order, count) and data (count,), not {coords.shape} "
                f"and {data.shape}"
            )
        entries = coords.T if coords.shape[1] == len(data) else coords
        if shape is None:
            shape = [int(top) + 1 for top in np.nan_to_num(entries.max(axis=0, initial=0))]
        shape = as_shape(shape)
        if max(shape) >= 2**62:
            raise InputError(f"the shape {shape} is too large to index")
        coords = as_entries(entries, shape, "coords").T

        # Sort the entries, add up repeats and drop zeros.
        numbers, members = group(sort_keys(list(coords), shape, len(data)))
        if len(members) < len(data):
            values = np.zeros(len(members), data.dtype)
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(values, numbers, data)
        else:
            values = data[members]
        kept = values != 0
        self._fill(coords.take(members[kept], axis=1), values[kept], shape)
        finite = np.isfinite(self.data)
        if not finite.all():
            entry = self.coords[:, finite.argmin()]
            value = self.data[finite.argmin()]
            raise InputError(f"T{entry.tolist()} is {value}: entries must be finite")

    def _fill(self, coords: Indices, data: Array, shape: tuple[int, ...]) -> "SparseTensor":
        vars(self).update(coords=coords, data=data, shape=shape)
        return self

    def _with(self, coords: Indices, data: Array, shape: Sequence[int]) -> "SparseTensor":
        return object.__new__(SparseTensor)._fill(coords, data, tuple(shape))

    @property
    def nnz(self) -> int:
        """The number of nonzero entries."""
        return len(self.data)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the entries."""
        return self.data.dtype

    def __repr__(self) -> str:
        return f"SparseTensor({'×'.join(map(str, self.shape))}, nnz={self.nnz:,})"

    def to_dense(self) -> Array:
        """The whole tensor."""
        require_dense(self.shape, self.dtype.itemsize, "work with its coords and data")
        result = np.zeros(self.shape, self.dtype)
        result[tuple(self.coords)] = self.data
        return result

    def to_scipy(self) -> Any:
        """The tensor as SciPy's `coo_array`."""
        from scipy.sparse import coo_array

        return coo_array((self.data, tuple(self.coords)), shape=self.shape)

    def to_pydata(self) -> Any:
        """The tensor as pydata sparse's `COO`."""
        return import_extra("sparse", "tensor").COO(self.coords, self.data, self.shape)

    def normalized(self) -> tuple["SparseTensor", float]:
        """A double-precision copy of moderate size, and the factor that restores it."""
        data = self.data.astype(np.result_type(self.dtype, float))
        scale = safe_scale(abs(data).max(initial=0), float)
        return self._with(self.coords, data * scale, self.shape), 1 / scale if self.nnz else 0.0

    @functools.cached_property
    def squared_norm(self) -> float:
        """‖T‖²."""
        return squared_norm(self.data)

    def restrict(self, mode: int, picks: Indices) -> "SparseTensor":
        """The slices of `mode` at `picks`, in that order."""
        if len(picks) == self.shape[mode] and (np.diff(picks) > 0).all():
            return self
        positions = np.full(self.shape[mode], -1)
        positions[picks] = np.arange(len(picks))
        index = positions[self.coords[mode]]
        kept = np.flatnonzero(index >= 0)
        coords = self.coords.take(kept, axis=1)
        coords[mode] = index[kept]
        shape = (*self.shape[:mode], len(picks), *self.shape[mode + 1 :])
        return self._with(coords, self.data[kept], shape)

    def take(self, indices: Sequence[Indices]) -> "SparseTensor":
        """The subtensor at one set of indices for each mode."""
        for mode, picks in enumerate(indices):
            self = self.restrict(mode, picks)
        return self

    def support(self, mode: int) -> Indices:
        """The indices of `mode` whose slices are not empty."""
        return np.flatnonzero(np.bincount(self.coords[mode]))

    def groups(self, modes: Sequence[int]) -> tuple[Indices, Indices]:
        """`group`, of the entries by their indices in `modes`."""
        coords = [self.coords[m] for m in modes]
        shape = [self.shape[m] for m in modes]
        return group(sort_keys(coords, shape, self.nnz))

    def matrix(self, rows: Indices, count: int, mode: int) -> Any:
        """A CSR matrix of `count` rows, with the entries in `rows` and `mode` across."""
        from scipy.sparse import csr_array

        require_memory(8 * count, f"an unfolding of {count:,} rows", "lower the ranks")
        kind = np.int32 if max(count, self.shape[mode], self.nnz) < 2**31 else np.int64
        coords = rows.astype(kind), self.coords[mode].astype(kind)
        return csr_array((self.data, coords), shape=(count, self.shape[mode]))

    def fibres(self, mode: int) -> tuple[Any, Indices]:
        """The non-empty fibres along `mode` as the rows of a CSR matrix, and where each lies."""
        others = [m for m in range(len(self.shape)) if m != mode]
        numbers, members = self.groups(others)
        places = np.array([self.coords[m][members] for m in others]).T
        return self.matrix(numbers, len(members), mode), places

    def multiply(self, matrices: Sequence[Array]) -> DenseTensor:
        """The product of each mode with its matrix."""
        return DenseTensor(mode_products(self.coords, self.data, matrices))

    def contract(self, probes: Sequence[Array], mixer: Array) -> Array:
        """The sum of all entries times the `mixed_product` of their rows of `probes`."""

        def part_of(part: slice) -> Array:
            pairs = zip(reversed(probes), self.coords[::-1, part], strict=True)
            return self.data[part] @ mixed_product((probe[index] for probe, index in pairs), mixer)

        width = probes[0].shape[1]
        return sum(thread_map(part_of, tiles(self.nnz, 2**16 // width)), np.zeros(width))
