"""The Gram matrix AᴴA of a dense, sparse or product-only A."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    host_dtype,
    is_numpy,
    namespace,
    real,
    squared_norms,
    take,
)
from colsel._base.checks import safe_scale
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles
from colsel.linalg.interpolation import columns_of
from colsel.linalg.products import Products
from colsel.linalg.sketches import signs
from colsel.operators.protocols import GramTraits, PSDOperator, Traits
from colsel.operators.stored import DenseOperator, SparseOperator

_WORTH_STRIPS = 1500
"""The side from which strips on our own threads beat BLAS's symmetric product."""


class GramOf:
    """AᴴA as the planner sees it, before anything is computed."""

    def __init__(self, A: Products, is_residual: bool = False) -> None:
        rows, self.n = A.shape
        self.reference = A.reference
        if A.stored is None:
            self.traits = Traits(diagonal="factor", gram=GramTraits(rows, "products", A.work))
        elif A.is_dense:
            gram = GramTraits(rows, "dense", A.work, is_residual=is_residual)
            self.traits = Traits(entries="stored", gram=gram)
        elif A.shift:  # which fills every column
            self.traits = Traits(gram=replace(_sparse_traits(A), occupied=self.n))
        else:
            self.traits = Traits(structure="sparse", gram=_sparse_traits(A))


def _sparse_traits(A: Products) -> GramTraits:
    matrix = A.stored
    terms = matrix.count_nonzero(axis=1).astype(float) ** 2
    return GramTraits(
        A.shape[0],
        "sparse",
        A.work,
        nonzeros=matrix.nnz,
        occupied=int(np.count_nonzero(matrix.count_nonzero(axis=0))),
        terms=float(terms.sum()),
        norm_terms=float(terms.clip(max=matrix.nnz).sum()),
    )


def gram_operator(A: Products, formed: bool) -> tuple[PSDOperator, float]:
    """The operator for `scale`·AᴴA, which is stored if `formed`, and that scale."""
    if A.norm is None:
        return ProductGram(A), 1.0
    scale = safe_scale(A.norm**2, host_dtype(A.reference))
    if A.is_dense:
        if formed:
            gram = formed_gram(A.stored, scale)
            A.note_gram(gram, scale)
            return DenseOperator(gram), scale
        return DenseGram(A, scale), scale
    matrix = A.stored.tocsr()
    if scale != 1:
        matrix = matrix * scale**0.5
    operator: Any = FormedSparseGram(matrix) if formed else SparseGram(matrix)
    if A.shift:
        column, row = A.shift
        operator = ShiftedGram(operator, matrix, column, row * scale**0.5)
    return operator, scale


class ProductGram:
    """scale·AᴴA for an A known by its products. A column costs two of them and a probe one."""

    def __init__(self, A: Products, scale: float = 1.0) -> None:
        self.A = A
        self.scale = scale
        self.reference = A.reference
        self.n = A.shape[1]
        self.traits = GramOf(A).traits
        self.paid_for: dict[int, Array] = {}
        """The columns of a product-only A that have been computed."""

    def _back(self, block: Array, scale: float) -> Array:
        """scale·Aᴴ @ block."""
        result = self.A.left(block.T).T
        return result if scale == 1 else result * scale

    def diagonal(self) -> Array | None:
        return None

    def columns(self, indices: Indices) -> Array:
        columns = columns_of(self.A, indices)
        if self.A.stored is None:
            self.paid_for.update(zip(indices.tolist(), columns.T, strict=True))
        return self._back(columns, self.scale)

    def matmat(self, block: Array) -> Array:
        return self._back(self.A.right(block.T).T, self.scale)

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        probes = signs((self.A.shape[0], count), self.reference, rng)
        return self._back(probes, self.scale**0.5)


class DenseGram(ProductGram):
    """scale·AᴴA for a dense A that is wide, or too large for the product to be formed."""

    def diagonal(self) -> Array:
        return self.A.column_squares * self.scale

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        left = take(self.A.stored, rows, axis=1)
        right = take(self.A.stored, columns, axis=1)
        return adjoint(left) @ (right * self.scale)

    def column_norms(self) -> Array:
        A = self.A.stored
        m, n = self.A.shape
        xp = namespace(A)
        parts = tiles(n, max(2**22 // m, 64))
        if m >= n:
            return xp.concat([squared_norms(self.block(slice(None), part), 0) for part in parts])

        # diag K² = diag Aᴴ(AAᴴ)A, whose middle is small.
        outer = self.A.gram * self.scale
        sums = [xp.sum(real(conj(A[:, part]) * (outer @ A[:, part])), axis=0) for part in parts]
        return xp.clip(xp.concat(sums) * self.scale, min=0.0)

    def some_rows(self, count: int) -> Array:
        """`count` or more evenly spaced rows of A, as a view."""
        return self.A.stored[:: max(self.A.shape[0] // count, 1), :]

    def wide_factor(self) -> Array:
        """S with K = SᴴS."""
        return self.A.stored if self.scale == 1 else self.A.stored * self.scale**0.5


def formed_gram(A: Array, scale: float) -> Array:
    """scale·AᴴA, with no second n×n array."""
    n = A.shape[1]
    size = n * n * host_dtype(A).itemsize
    require_memory(size, f"a {n:,}×{n:,} Gram matrix", "use scores='sketched'", beside=A)
    if n < _WORTH_STRIPS or not is_numpy(A):
        gram = adjoint(A) @ A
    else:
        gram = np.empty((n, n), A.dtype)

        def strip(rows: slice) -> None:
            left = adjoint(A[:, rows])
            beyond = slice(rows.stop, n)
            gram[rows, rows] = left @ A[:, rows]
            np.matmul(left, A[:, beyond], out=gram[rows, beyond])
            gram[beyond, rows] = adjoint(gram[rows, beyond])

        thread_map(strip, tiles(n, 384))
    if scale != 1:
        gram *= scale
    return gram


class SparseGram:
    """AᴴA for a sparse A whose Gram matrix would fill in, as a few dense rows make it do."""

    # A column costs no more than a part of one, so `block` serves only sampled scores.
    traits = Traits(structure="sparse")

    def __init__(self, A: Any) -> None:
        self.matrix = A
        self.reference = np.empty(0, A.dtype)
        self.n = A.shape[1]

    @cached_property
    def adjoint_matrix(self) -> Any:
        return adjoint(self.matrix).tocsr()

    def sparse_parts(self) -> tuple[Any, Any, Any]:
        return self.adjoint_matrix, self.matrix, self.adjoint_matrix

    def diagonal(self) -> Array:
        return abs(self.matrix).power(2).sum(axis=0)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        return (self.adjoint_matrix[rows] @ adjoint(self.adjoint_matrix[columns])).toarray()

    def columns(self, indices: Indices) -> Array:
        return adjoint((self.adjoint_matrix[indices] @ self.matrix).toarray())

    def matmat(self, block: Array) -> Array:
        width = block.shape[1]
        if not width:
            return block

        # Both products walk the long side in order, and scatter only into the short one.
        if self.matrix.shape[0] >= self.n:
            forward = self.matrix
            back = adjoint(forward)
        else:
            back = self.adjoint_matrix
            forward = adjoint(back)

        # A large product is shared between threads, in strips that fit the cache.
        if forward.nnz > 10**5:
            width = min(-(-width // 2), 16)
        parts = tiles(block.shape[1], width)
        return np.hstack(thread_map(lambda part: back @ (forward @ block[:, part]), parts))

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        return self.adjoint_matrix @ signs((self.matrix.shape[0], count), self.reference, rng)

    def column_norms(self) -> Array:
        """diag K², with K = SᴴS + DᴴD split into the sparse rows S and the dense rows D."""
        from colsel.linalg.sparse_rows import as_rows, gram_column_norms

        # A row is dense if its outer product has more terms than a pass over A.
        terms = np.diff(self.matrix.indptr).astype(float) ** 2
        dense = terms > self.matrix.nnz
        D = self.matrix[dense]
        S = self.matrix
        Sh = self.adjoint_matrix
        if D.nnz:
            S = S[~dense]
            Sh = adjoint(S).tocsr()

        # diag (SᴴS)², in tiles of about four million terms.
        norms = np.empty(self.n, self.reference.real.dtype)
        rows = as_rows(S, Sh)
        tile_count = int(min(terms[~dense].sum() / 2**22 + 1, 256))
        parts = tiles(self.n, self.n // tile_count)
        thread_map(lambda part: gram_column_norms(*rows, part.start, norms[part]), parts)

        # The rest is diag (2·SᴴS + DᴴD)·DᴴD.
        for part in tiles(D.shape[0], 16):
            block = adjoint(D[part].toarray())
            images = 2 * (Sh @ (S @ block)) + adjoint(D) @ (D @ block)
            norms += (images * conj(block)).real.sum(axis=1)
        return norms.clip(min=0)


class FormedSparseGram(SparseOperator):
    """AᴴA held as a sparse matrix."""

    def __init__(self, A: Any) -> None:
        self.root = SparseGram(A)
        super().__init__(self.root.adjoint_matrix @ A)

    def sparse_parts(self) -> tuple[Any, Any, Any]:
        # Two products with A may be quicker than one with AᴴA.
        if self.matrix.nnz > 3 * self.root.matrix.nnz:
            return self.root.sparse_parts()
        return super().sparse_parts()


class ShiftedGram:
    """ZᴴZ for Z = S − column·row, from the operator `gram` for the sparse SᴴS. Z is never formed.

    It is SᴴS − LRᴴ, with L = (p, v) and R = (v, p) for v = rowᴴ and p = Sᴴ·column − ‖column‖²v/2.
    """

    traits = Traits(cheap_norms=True)

    def __init__(self, gram: Any, S: Any, column: Array, row: Array) -> None:
        self.gram = gram
        self.n = gram.n
        self.reference = gram.reference
        v = adjoint(row)
        p = adjoint(S) @ column - np.vdot(column, column).real / 2 * v
        self.left = np.hstack([p, v])
        self.right = np.hstack([v, p])

    def diagonal(self) -> Array:
        shift = (self.left * conj(self.right)).real.sum(axis=1)
        return (self.gram.diagonal() - shift).clip(min=0)

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        return self.gram.block(rows, columns) - self.left[rows] @ adjoint(self.right[columns])

    def columns(self, indices: Indices) -> Array:
        return self.gram.columns(indices) - self.left @ adjoint(self.right[indices])

    def matmat(self, block: Array) -> Array:
        return self.gram.matmat(block) - self.left @ (adjoint(self.right) @ block)

    def column_norms(self) -> Array:
        change = self.right @ (adjoint(self.left) @ self.left) - 2 * self.gram.matmat(self.left)
        return (self.gram.column_norms() + (change * conj(self.right)).real.sum(axis=1)).clip(min=0)
