"""Small operations on the CSR matrices that hold a chain's edges."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from colsel._base.arrays import Indices, is_sparse
from colsel._base.types import Floats


def row_lengths(matrix: Any) -> Indices:
    """How many entries each row of a CSR matrix stores."""
    return matrix.indptr[1:] - matrix.indptr[:-1]


def sources(matrix: Any) -> Indices:
    """The row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), row_lengths(matrix))


def with_entries(matrix: Any, entries: Floats) -> Any:
    """A CSR array with the pattern of `matrix`."""
    twin = copy.copy(matrix)  # the constructor would check the pattern again
    twin.data = entries
    return twin


def find_components(graph: Any) -> Indices:
    """The number of the connected component of each state of a symmetric graph."""
    n = graph.shape[0]
    if row_lengths(graph).min() >= n // 2:
        return np.zeros(n, np.intp)
    return csgraph.connected_components(graph, connection="strong")[1].astype(np.intp)


def leaders(values: Floats, components: Indices) -> Indices:
    """The first state of greatest value in each component."""
    if not components.any():
        return np.array([values.argmax()])
    best = np.full(components.max() + 1, -np.inf)
    np.maximum.at(best, components, values)
    tied = np.flatnonzero(values == best[components])
    return tied[np.unique(components[tied], return_index=True)[1]]


def transposed_entries(matrix: Any) -> Floats | None:
    """The entry [y, x] for each stored [x, y], or None if an edge goes one way only."""
    if matrix.nnz > matrix.shape[0] ** 2 / 2:
        square = matrix.toarray()
        back = np.ascontiguousarray(square.T)[square != 0]
        return back if back.all() else None
    other = matrix.tocsc()
    same = (other.indptr == matrix.indptr).all() and (other.indices == matrix.indices).all()
    return other.data if same else None


def off_diagonal(matrix: Any, noise: float = 0) -> Any:
    """A CSR copy with neither the diagonal, nor entries from −`noise` to 0."""
    n, dense = matrix.shape[0], not is_sparse(matrix)
    values = matrix if dense else matrix.data
    kept = (values > 0) | (values < -noise)
    if dense:
        np.fill_diagonal(kept, False)
        columns = np.tile(np.arange(n, dtype=np.int32), (n, 1))[kept]
        indptr = np.append(0, kept.view(np.uint8).sum(axis=1, dtype=np.int32).cumsum())
    else:
        kept &= sources(matrix) != matrix.indices
        columns = matrix.indices[kept]
        indptr = matrix.indptr - np.flatnonzero(~kept).searchsorted(matrix.indptr)
    index = np.int32 if max(n, len(columns)) < 2**31 else np.int64
    entries = values[kept].astype(float, copy=False)
    return sparse.csr_array(
        (entries, columns.astype(index, copy=False), indptr.astype(index)), (n, n)
    )
