"""A matrix that the user gives as an object of their own class."""

from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, host_dtype, like, namespace, to_host
from colsel._base.checks import require_finite, safe_scale
from colsel._base.errors import InputError
from colsel.operators.protocols import Traits, norms_by_columns
from colsel.operators.stored import check_diagonal

_REQUIRED = ("n", "reference", "diagonal", "columns", "matmat")


def follows_protocol(K: Any) -> bool:
    """Whether `K` is meant as a `PSDOperator`. It is an error if it lacks a part of one."""
    if not (callable(getattr(K, "columns", None)) and hasattr(K, "matmat")):
        return False
    missing = [name for name in _REQUIRED if not hasattr(K, name)]
    if missing:
        raise InputError(f"{type(K).__name__} has no {missing[0]}, which colsel.PSDOperator needs")
    return True


class CustomOperator:
    """`scale` times a user's operator with this `diagonal`. Each of its answers is checked."""

    def __init__(self, K: Any, diagonal: Array) -> None:
        self.K = K
        self.n = int(K.n)
        self.reference = K.reference
        self.traits = getattr(K, "traits", None) or _inferred_traits(K)
        values = to_host(self._checked(diagonal, "diagonal", (self.n,))).real
        check_diagonal(values, "K")
        self.scale = safe_scale(float(values.max()), host_dtype(self.reference))
        self._diagonal = like(values.clip(min=0) * float(self.scale), self.reference)

    def _checked(self, answer: Any, method: str, shape: tuple[int, ...]) -> Array:
        name = f"{type(self.K).__name__}.{method}"
        found = tuple(getattr(answer, "shape", ()))
        if found != shape:
            raise InputError(f"{name} gave shape {found}, not {shape}")
        require_finite(answer, f"{name}: its result")
        return answer

    def _scaled(self, answer: Any, method: str, shape: tuple[int, ...]) -> Array:
        block = self._checked(answer, method, shape) * self.scale
        return namespace(block).astype(block, self.reference.dtype, copy=False)

    def diagonal(self) -> Array:
        return self._diagonal

    def columns(self, indices: Indices) -> Array:
        return self._scaled(self.K.columns(indices), "columns", (self.n, len(indices)))

    def matmat(self, block: Array) -> Array:
        return self._scaled(self.K.matmat(block), "matmat", tuple(block.shape))

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        rows = self._positions(rows)
        columns = self._positions(columns)
        return self._scaled(self.K.block(rows, columns), "block", (len(rows), len(columns)))

    def _positions(self, part: Indices | slice) -> Indices:
        return np.arange(*part.indices(self.n)) if isinstance(part, slice) else part

    def column_norms(self) -> Array:
        # The squares of entries that needed scaling may be out of range.
        if self.scale != 1 or not hasattr(self.K, "column_norms"):
            return norms_by_columns(self)
        return self._checked(self.K.column_norms(), "column_norms", (self.n,))


def _inferred_traits(K: Any) -> Traits:
    cheap_norms = hasattr(K, "column_norms")
    if not hasattr(K, "block"):
        return Traits(cheap_norms=cheap_norms)
    return Traits(entries="stored" if cheap_norms else "computed", cheap_norms=cheap_norms)
