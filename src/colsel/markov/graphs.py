"""Small operations on the CSR matrices that hold a chain's edges."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from colsel._base.arrays import Indices, is_sparse
from colsel._base.types import Floats, Mask


def row_lengths(matrix: Any) -> Indices:
    """How many entries each row of a CSR matrix stores."""
    return np.diff(matrix.indptr)


def sources(matrix: Any) -> Indices:
    """The row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), row_lengths(matrix))


def with_entries(matrix: Any, entries: Floats) -> Any:
    """A CSR array that shares the pattern of `matrix`."""
    twin = copy.copy(matrix)
    twin.data = entries
    return twin


def among(matrix: Any, kept: Mask) -> Any:
    """The rows and columns of the `kept` states."""
    states = np.flatnonzero(kept)
    return matrix[states][:, states]


def find_components(graph: Any) -> Indices:
    """The number of the connected component of each state of a symmetric graph."""
    n = graph.shape[0]
    if row_lengths(graph).min() >= n // 2:  # any two states are or share a neighbour
        return np.zeros(n, np.intp)
    # On a symmetric graph the strong components are the same, and need no transpose.
    _, components = csgraph.connected_components(graph, connection="strong")
    return components.astype(np.intp)


def leaders(values: Floats, components: Indices) -> Indices:
    """The first state of greatest value in each component."""
    if not components.any():
        return np.array([values.argmax()])
    best = np.full(components.max() + 1, -np.inf)
    np.maximum.at(best, components, values)
    tied = np.flatnonzero(values == best[components])
    _, first = np.unique(components[tied], return_index=True)
    return tied[first]


def transposed_entries(matrix: Any) -> Floats | None:
    """The entry [y, x] for each stored [x, y], or None if an edge goes one way only."""
    if matrix.nnz > matrix.shape[0] ** 2 / 2:  # so full that a dense transpose is quicker
        square = matrix.toarray()
        back = np.ascontiguousarray(square.T)[square != 0]
        return back if back.all() else None
    other = matrix.tocsc()
    if (other.indptr == matrix.indptr).all() and (other.indices == matrix.indices).all():
        return other.data
    return None


def off_diagonal(matrix: Any, noise: float = 0) -> Any:
    """A CSR copy with neither the diagonal, nor entries from −`noise` to 0."""
    n = matrix.shape[0]
    values = matrix.data if is_sparse(matrix) else matrix
    kept = (values > 0) | (values < -noise)
    if is_sparse(matrix):
        kept &= sources(matrix) != matrix.indices
        columns = matrix.indices[kept]
        dropped_before = np.flatnonzero(~kept).searchsorted(matrix.indptr)
        starts = matrix.indptr - dropped_before
    else:
        np.fill_diagonal(kept, False)
        columns = np.tile(np.arange(n, dtype=np.int32), (n, 1))[kept]
        lengths = kept.view(np.uint8).sum(axis=1, dtype=np.int32)
        starts = np.append(0, lengths.cumsum())
    index = np.int32 if max(n, len(columns)) < 2**31 else np.int64
    entries = values[kept].astype(float, copy=False)
    parts = (entries, columns.astype(index, copy=False), starts.astype(index))
    return sparse.csr_array(parts, (n, n))
