"""Compiled sums over the rows of sparse matrices.

A sparse matrix is the tuple (indptr, indices, data) of its rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel.linalg.jit import kernel

Vector = NDArray[Any]
Rows = tuple[Vector, Vector, Vector]


def as_rows(*matrices: Any) -> list[Rows]:
    """CSR matrices as the kernels take them. Unsigned indices spare the tests for negative ones."""
    index = np.uint32 if all(max(M.nnz, *M.shape) < 2**32 for M in matrices) else np.uint64

    def unsigned(x: Vector) -> Vector:
        return np.require(x, f"i{np.dtype(index).itemsize}", ["C", "W"]).view(index)

    return [
        (unsigned(M.indptr), unsigned(M.indices), np.require(M.data, None, ["C", "W"]))
        for M in matrices
    ]


@kernel
def add_column(adjoint: Rows, j: int, weight: complex, out: Vector) -> np.intp:
    """Add `weight` times column j of the matrix whose adjoint is given; return its entry count."""
    starts, indices, values = adjoint
    for p in range(starts[j], starts[j + 1]):
        out[indices[p]] += np.conj(values[p]) * weight
    return np.intp(starts[j + 1] - starts[j])


def dot(x: Vector, y: Vector, length: int) -> complex:
    """Σ x·y over the first `length` entries, in any order, so that the loop is vectorized."""
    total = x[0] - x[0]  # a zero of the right type
    for s in range(length):
        total += x[s] * y[s]
    return total


dot = kernel(dot, fastmath={"reassoc", "contract"})


@kernel
def gram_column_norms(A: Rows, Ah: Rows, first: int, norms: Vector) -> None:
    """Fill `norms` with the squared lengths of the columns of AᴴA, from column `first` on."""
    row_starts, row_indices, _ = A
    starts, rows, values = Ah
    n = len(starts) - 1
    column = np.zeros(n, A[2].dtype)
    for j in range(len(norms)):
        # Add up the rows of A that have an entry in this column.
        entries = range(starts[first + j], starts[first + j + 1])
        terms = 0
        for p in entries:
            terms += add_column(A, rows[p], np.conj(values[p]), column)

        # Sum the squares and clear them: in one sweep, or by the same walk if that is shorter.
        total = 0.0
        if 8 * terms > n:
            total = dot(column, np.conj(column), n).real
            column[:] = 0
        else:
            for p in entries:
                for i in row_indices[row_starts[rows[p]] : row_starts[rows[p] + 1]]:
                    total += column[i].real ** 2 + column[i].imag ** 2
                    column[i] = 0
        norms[j] = total
