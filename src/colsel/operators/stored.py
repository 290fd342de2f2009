"""Positive semidefinite matrices that are held in memory, dense or sparse."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    host_dtype,
    is_numpy,
    is_sparse,
    map_tiles,
    namespace,
    real,
    squared_norms,
    take,
    to_host,
)
from colsel._base.checks import as_matrix, require_finite, safe_scale
from colsel._base.errors import InputError
from colsel._base.threads import thread_map, tiles
from colsel.operators.protocols import Traits

STORED = Traits(entries="stored", cheap_norms=True)


class DenseOperator:
    """A dense Hermitian matrix, taken on trust. Columns are read as rows, which are contiguous."""

    def __init__(self, matrix: Array, traits: Traits = STORED) -> None:
        if is_numpy(matrix):
            if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
                matrix = adjoint(matrix)  # the same matrix, row by row
            matrix = np.ascontiguousarray(matrix)
        self.matrix = matrix
        self.reference = matrix
        self.traits = traits
        self.n = matrix.shape[0]

    def diagonal(self) -> Array:
        xp = namespace(self.matrix)
        return xp.clip(real(xp.linalg.diagonal(self.matrix)), min=0.0)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        if isinstance(columns, slice):
            return take(take(self.matrix, columns, axis=1), rows)
        if isinstance(rows, slice):
            return adjoint(self.block(columns, rows))
        if is_numpy(self.matrix):
            return self.matrix[np.ix_(rows, columns)]
        return take(self.columns(columns), rows)

    def columns(self, indices: Indices) -> Array:
        return adjoint(take(self.matrix, indices))

    def matmat(self, block: Array) -> Array:
        return adjoint(adjoint(block) @ self.matrix)

    def column_norms(self) -> Array:
        matrix = self.matrix
        parts = map_tiles(
            lambda rows: squared_norms(matrix[rows, :], 1), self.n, self.n // 16, matrix
        )
        return namespace(matrix).concat(parts)


class SparseOperator:
    """A sparse Hermitian matrix in canonical CSR form, taken on trust."""

    traits = replace(STORED, structure="sparse")

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.reference = np.empty(0, matrix.dtype)
        self.n = matrix.shape[0]

    def diagonal(self) -> Array:
        return self.matrix.diagonal().real.clip(min=0)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        return self.matrix[rows][:, columns].toarray()

    def columns(self, indices: Indices) -> Array:
        return adjoint(self.matrix[indices].toarray())

    def matmat(self, block: Array) -> Array:
        return self.matrix @ block

    def column_norms(self) -> Array:
        return abs(self.matrix).power(2).sum(axis=1)

    def sparse_parts(self) -> tuple[Any, Any, Any]:
        from scipy.sparse import eye_array

        return self.matrix, self.matrix, eye_array(self.n, dtype=self.matrix.dtype, format="csr")


def stored_operator(K: Any, name: str = "K") -> tuple[DenseOperator | SparseOperator, float]:
    """Check a user's matrix. Return the operator for `scale`·K, and that scale."""
    K = as_matrix(K, name)
    if K.shape[0] != K.shape[1]:
        raise InputError(
            f"{name} must be square, but its shape is {tuple(K.shape)}: wrap points in "
            "colsel.Kernel, or use colsel.cx to pick columns of any matrix"
        )
    diagonal = K.diagonal() if is_sparse(K) else namespace(K).linalg.diagonal(K)
    diagonal = to_host(diagonal).real
    if not np.isfinite(diagonal).all():
        require_finite(K, name)
    check_diagonal(diagonal, name)
    check_hermitian(K, float(diagonal.max()), name)
    if not diagonal.any() and (K.nnz if is_sparse(K) else namespace(K).any(K != 0)):
        raise InputError(f"{name} is not positive semidefinite: only its diagonal is zero")

    scale = safe_scale(float(diagonal.max()), diagonal.dtype)
    if scale != 1:
        K = K * scale
    if is_sparse(K):
        return SparseOperator(K), scale
    return DenseOperator(K), scale


def _rounding(dtype: Any) -> float:
    """Flaws under this fraction of the largest diagonal entry count as rounding errors."""
    return 1e-8 if np.finfo(dtype).bits > 32 else 1e-4


def check_diagonal(diagonal: np.ndarray, name: str) -> None:
    """Refuse a diagonal with a clearly negative entry."""
    j = int(diagonal.argmin())
    if diagonal[j] < -_rounding(diagonal.dtype) * abs(diagonal).max():
        raise InputError(
            f"{name} is not positive semidefinite: its diagonal entry {j} is {diagonal[j]:.3g}"
        )


def check_hermitian(K: Array, size: float, name: str) -> None:
    """Refuse a matrix that is not finite, or not Hermitian to within rounding of `size`."""
    limit = _rounding(host_dtype(K)) * size
    if is_sparse(K):
        require_finite(K, name)
        gaps = abs(K - adjoint(K))
        if gaps.max() > limit:
            i, j = divmod(int(gaps.argmax()), K.shape[0])
            _not_hermitian(K, i, j, name)
        return

    # A tile and its mirror image must both fit the cache.
    xp = namespace(K)
    parts = tiles(K.shape[0], 128 if is_numpy(K) else 4096)

    def check_strip(rows: slice) -> None:
        for columns in parts[parts.index(rows) :]:
            with np.errstate(invalid="ignore", over="ignore"):
                gaps = xp.abs(K[rows, columns] - adjoint(K[columns, rows]))
            if not xp.max(gaps) <= limit:
                require_finite(K, name)
                i, j = divmod(int(xp.argmax(gaps)), gaps.shape[1])
                _not_hermitian(K, rows.start + i, columns.start + j, name)

    if is_numpy(K) and len(parts) > 8:
        thread_map(check_strip, parts)
    else:
        for rows in parts:
            check_strip(rows)


def _not_hermitian(K: Array, i: int, j: int, name: str) -> NoReturn:
    kind = "Hermitian" if host_dtype(K).kind == "c" else "symmetric"
    raise InputError(
        f"{name} is not {kind}: entry [{i}, {j}] is {to_host(K[i, j]):.9g}, but [{j}, {i}] is "
        f"{to_host(K[j, i]):.9g}; colsel.cx picks columns of any matrix"
    )
