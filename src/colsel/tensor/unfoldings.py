"""Matrices whose columns have the same inner products as a structured tensor's slices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    is_sparse,
    squared_norms,
)
from colsel._base.memory import require_memory
from colsel.linalg.qr import triangle_of
from colsel.tensor.checks import require_dense
from colsel.tensor.cp import CPTensor, product
from colsel.tensor.sparse import SparseTensor

GRAM_FLOOR = 1e-6
"""Relative errors under this cannot be told from a Gram matrix."""

MOST_CANCELLATION = 100
"""Terms so many times larger than their sum cost a Gram matrix four digits."""

_TINY = 2**18
"""So few entries are handled faster as an array than as a sparse matrix."""

_MOST_EXPLICIT = 2**22
"""The most entries of a mixed unfolding that is formed unasked. A larger one stays an operator."""


def cancellation(tensor: CPTensor, squared_norm: float) -> float:
    """How many times larger the terms are than their sum, if they are."""
    terms = abs(tensor.weights) ** 2 * product(squared_norms(x, 0) for x in tensor.factors)
    return math.sqrt(max(terms.sum() / squared_norm, 1)) if squared_norm > 0 else math.inf


def gram_root(gram: Array) -> Array:
    """A square B with BᴴB = `gram`, which may be singular."""
    try:
        return np.linalg.cholesky(gram, upper=True)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(gram)
        return adjoint(vectors * np.sqrt(values.clip(min=0)))


def _by_terms(tensor: CPTensor, mode: int) -> CPTensor:
    """The tensor whose slices of `mode` are the terms themselves."""
    require_dense((tensor.rank, tensor.rank), 2 * tensor.dtype.itemsize, "use fewer terms")
    return tensor.replaced(mode, np.eye(tensor.rank))


def cp_root(tensor: CPTensor, mode: int) -> Array:
    """A matrix with the Gram matrix `tensor.gram(mode)`, and no more rows than there are terms."""
    if tensor.rank < tensor.shape[mode]:
        return gram_root(_by_terms(tensor, mode).gram(mode)) @ tensor.factors[mode].T
    return gram_root(tensor.gram(mode))


def cp_sketch(tensor: CPTensor, mode: int, size: int, rng: np.random.Generator) -> Array:
    """A sketch of `size` rows, which unlike a Gram matrix keeps all digits."""
    if tensor.rank < min(tensor.shape[mode], size):
        root = triangle_of(_by_terms(tensor, mode).sketch(mode, size, rng))
        return root @ tensor.factors[mode].T
    return tensor.sketch(mode, size, rng)


def cp_targets(tensor: CPTensor, mode: int, size: int | None, rng: np.random.Generator) -> Array:
    """A narrow matrix with the unfolding's left singular vectors: exact, or from a sketch."""
    if size is None:
        root = cp_root(tensor, mode)
        if cancellation(tensor, float(np.linalg.norm(root)) ** 2) < MOST_CANCELLATION:
            return root.T
    sketch = cp_sketch(tensor, mode, size or 1024, rng)
    return triangle_of(sketch).T if len(sketch) > sketch.shape[1] else sketch.T


def is_small(stored: Any) -> bool:
    """Whether a sparse matrix or tensor would be tiny as an array, or no larger than it is now."""
    return math.prod(stored.shape) <= max(_TINY, 3 * stored.nnz)


def compact(matrix: Any) -> Any:
    """A matrix of non-empty fibres, as an array if it `is_small`."""
    return matrix.toarray() if is_sparse(matrix) and is_small(matrix) else matrix


def sparse_slices(tensor: SparseTensor, triangles: Sequence[Array], explicit: bool) -> Any:
    """The unfolding of the next mode, after each earlier mode is multiplied by its triangle.

    Only non-empty fibres get rows. Those that share their later indices form a group, and the
    triangles mix rows within a group only. Where groups are thin, each is mixed by a small
    Cholesky factor; where they are full, by mode products. The result is a matrix if `explicit`
    or if that is small, and else a `LinearOperator`.
    """
    mode = len(triangles)
    order = len(tensor.shape)
    ranks = tensor.shape[:mode]
    groups, members = tensor.groups(range(mode + 1, order))
    if not mode:
        return tensor.matrix(groups, len(members), mode)
    rows, leaders = tensor.groups([*range(mode + 1, order), *range(mode)])
    sizes = np.bincount(groups[leaders]).astype(float)
    height = len(members) * math.prod(ranks)
    # Mode products cost the ranks' sum for each row of the full height; blocks cost their squares.
    if height * (sum(ranks) + 32) < 16 * (sizes @ sizes):
        rows = np.ravel_multi_index((*tensor.coords[:mode], groups), (*ranks, len(members)))
        matrix = tensor.matrix(rows, height, mode)
        entries = height * tensor.shape[mode]
        mix = _kronecker(triangles, len(members))
    else:
        matrix = tensor.matrix(rows, len(leaders), mode)
        entries = int(sizes @ np.bincount(groups)) // 2
        mix = _blocks(triangles, tensor.coords[:mode, leaders], sizes.astype(np.intp))
    if explicit or entries <= _MOST_EXPLICIT:
        require_memory(32 * entries, "an exact unfolding", 'use scores="sketched"')
        return mix @ (matrix if hasattr(mix, "nnz") else matrix.toarray())
    from scipy.sparse.linalg import aslinearoperator

    return aslinearoperator(mix) @ aslinearoperator(matrix)


def _blocks(triangles: Sequence[Array], coords: Indices, sizes: Indices) -> Any:
    """A block-diagonal S, with SᴴS = ⊗RᴴR among the rows `coords` of each group."""
    from scipy.sparse import csr_array

    require_memory(48 * float(sizes @ sizes), "the weights of an unfolding", "lower the ranks")
    grams = [adjoint(R) @ R for R in triangles]
    starts = np.cumsum(sizes) - sizes
    lengths = np.repeat(starts + sizes, sizes) - np.arange(coords.shape[1])
    pointers = np.append(0, np.cumsum(lengths))
    data = np.empty(pointers[-1], grams[0].dtype)
    columns = np.empty(pointers[-1], np.intp)

    # Groups of one size are factored together.
    for size in np.unique(sizes):
        rows = starts[sizes == size][:, None] + np.arange(size)
        blocks = math.prod(
            gram[index[:, :, None], index[:, None]]
            for gram, index in zip(grams, coords[:, rows], strict=True)
        )
        upper = np.triu_indices(size)
        places = pointers[rows[:, :1]] + np.arange(len(upper[0]))
        data[places] = np.linalg.cholesky(blocks, upper=True)[:, *upper]
        columns[places] = rows[:, upper[1]]
    return csr_array((data, columns, pointers), shape=(len(lengths), len(lengths)))


def _kronecker(triangles: Sequence[Array], groups: int) -> Any:
    """The operator R₁ ⊗ R₂ ⊗ … ⊗ I."""
    from scipy.sparse.linalg import LinearOperator

    def apply(matrices: Sequence[Array], block: Array) -> Array:
        shape = block.shape
        before = 1
        for matrix in matrices:
            block = matrix @ block.reshape(before, len(matrix), -1)
            before *= len(matrix)
        return block.reshape(shape)

    def forward(block: Array) -> Array:
        return apply(triangles, block)

    def backward(block: Array) -> Array:
        return apply([adjoint(R) for R in triangles], block)

    n = groups * math.prod(len(R) for R in triangles)
    return LinearOperator((n, n), forward, backward, forward, triangles[0].dtype, backward)
