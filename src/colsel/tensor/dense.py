"""Dense tensors of any array library, which stay on their device."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    conj,
    host_dtype,
    is_numpy,
    like,
    map_tiles,
    namespace,
    real,
    take,
)
from colsel._base.checks import require_finite, safe_scale
from colsel._base.threads import tiles
from colsel.tensor.checks import require_dense
from colsel.tensor.cp import mix


def squared_norm(x: Array) -> float:
    """The sum of all squares."""
    if is_numpy(x):
        return float(np.vdot(x, x).real)
    return float(namespace(x).sum(real(x * conj(x))))


@dataclass(frozen=True)
class DenseTensor:
    """An array, with the operations that all tensor formats share."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return host_dtype(self.array)

    def to_dense(self) -> Array:
        return self.array

    def _require(self, shape: tuple[int, ...], way_out: str) -> None:
        require_dense(shape, self.dtype.itemsize, way_out, self.array)

    def normalized(self) -> tuple["DenseTensor", float]:
        """A tensor of moderate size and the factor that restores it, which is 0 for all zeros."""
        xp = namespace(self.array)
        array = self.array
        if is_numpy(array) and not array.flags.c_contiguous:
            self._require(self.shape, "pass T in C order, which needs no copy")
            array = np.ascontiguousarray(array)
        tensor = DenseTensor(array)
        with np.errstate(all="ignore"):
            size = math.sqrt(tensor.squared_norm / math.prod(self.shape))
        if 0 < size < math.inf and safe_scale(size, self.dtype) == 1:
            return tensor, 1.0

        # The norm overflowed, vanished or is far from 1.
        self._require(self.shape, "scale T to entries near 1")
        require_finite(array, "T")
        largest = float(xp.max(xp.abs(array)))
        scale = safe_scale(largest, self.dtype)
        return tensor.scaled(scale), 1 / scale if largest else 0.0

    @functools.cached_property
    def squared_norm(self) -> float:
        flat = namespace(self.array).reshape(self.array, (-1,))
        parts = tiles(flat.shape[0], 2**20 if is_numpy(flat) else 2**24)
        return sum(squared_norm(flat[part]) for part in parts)

    def scaled(self, factor: float) -> "DenseTensor":
        if factor == 1:
            return self
        self._require(self.shape, "scale T to entries near 1")
        return DenseTensor(self.array * factor)

    def take(self, indices: Sequence[Indices]) -> "DenseTensor":
        """The subtensor at one set of indices for each mode."""
        self._require(tuple(map(len, indices)), "lower the ranks")
        if is_numpy(self.array):
            return DenseTensor(self.array[np.ix_(*indices)])
        array = self.array
        for mode, picks in enumerate(indices):
            array = take(array, picks, mode)
        return DenseTensor(array)

    def unfolding(self, mode: int) -> Array:
        """The matrix with a row for each index of `mode` and a column for each fibre along it."""
        xp = namespace(self.array)
        shape = self.shape
        if 0 < mode < len(shape) - 1:  # the first and the last need no copy
            self._require(shape, "use core_id or hosvd, which need no copy of T")
        order = (mode, *range(mode), *range(mode + 1, len(shape)))
        count = math.prod(shape[:mode] + shape[mode + 1 :])
        return xp.reshape(xp.permute_dims(self.array, order), (shape[mode], count))

    def multiply(self, matrices: Sequence[Array]) -> "DenseTensor":
        """The product of each mode with its matrix. Each step moves the first mode to the end."""
        tensor = self
        for matrix in matrices:
            shape = (*tensor.shape[1:], matrix.shape[0])
            require_dense(shape, 2 * self.dtype.itemsize, "lower the ranks", self.array)
            tensor = tensor.cycled((matrix @ tensor.unfolding(0)).T)
        return tensor

    def cycled(self, columns: Array) -> "DenseTensor":
        """The tensor whose last mode, in place of this one's first, runs over `columns`."""
        shape = (*self.shape[1:], columns.shape[1])
        return DenseTensor(namespace(columns).reshape(columns, shape))

    def contract(self, probes: Sequence[Array], mixer: Array) -> Array:
        """The sum of all entries times the `mixed_product` of their rows of `probes`."""
        self._require((*self.shape[:-1], probes[0].shape[1]), "lower the ranks")
        values = np.tensordot(self.array, probes[-1], 1)
        values = np.einsum("...it,it->...t", values, probes[-2])
        for probe in reversed(probes[:-2]):
            values = np.einsum("...it,it->...t", mix(values, mixer), probe)
        return values

    def inner(self, other: "DenseTensor") -> float:
        """The real part of the inner product."""
        return float(namespace(self.array).sum(real(self.array * conj(other.array))))

    def distance(self, core: "DenseTensor", factors: Sequence[Array]) -> float:
        """The relative error of a Tucker form, from its residual, one tile at a time."""
        identity = like(np.eye(core.shape[0], dtype=self.dtype), self.array)
        rest = core.multiply([identity, *factors[1:]]).unfolding(0)
        matrix = self.unfolding(0)

        def missed(part: slice) -> float:
            residual = factors[0] @ rest[:, part]
            residual -= matrix[:, part]
            return squared_norm(residual)

        height, length = matrix.shape
        return math.sqrt(sum(map_tiles(missed, length, height, matrix)) / self.squared_norm)
