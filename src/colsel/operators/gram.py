"""The Gram matrix AᴴA of a dense, sparse or product-only A, formed only where that is cheap."""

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
from colsel._base.protocols import PSDOperator
from colsel._base.threads import thread_map, tiles
from colsel.linalg.interpolation import columns_of
from colsel.linalg.products import Products
from colsel.linalg.sketches import signs
from colsel.operators.stored import DenseOperator, SparseOperator

_ALWAYS_EXACT = 1e10
"""Dense multiply-adds that exact scores may always take."""
_SPARSE_PRODUCT = 200
"""What one term of a product of two sparse matrices costs, in dense multiply-adds."""


class ProductGram:
    """scale·AᴴA for an A known by its products. A column costs two of them and a probe one."""

    scores: tuple[str, ...] = ("sketched",)

    def __init__(self, A: Products, scale: float = 1.0) -> None:
        self.A, self.scale, self.reference, self.n = A, scale, A.reference, A.shape[1]
        self.seen: dict[int, Array] = {}
        """The columns of a product-only A that have been paid for."""

    def _back(self, block: Array, scale: float) -> Array:
        result = self.A.left(block.T).T
        return result if scale == 1 else result * scale

    def diagonal(self) -> Array | None:
        return None

    def columns(self, indices: Indices) -> Array:
        columns = columns_of(self.A, indices)
        if self.A.stored is None:
            self.seen.update(zip(indices.tolist(), columns.T, strict=True))
        return self._back(columns, self.scale)

    def matmat(self, block: Array) -> Array:
        return self._back(self.A.right(block.T).T, self.scale)

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        return self._back(signs((self.A.shape[0], count), self.reference, rng), self.scale**0.5)


class OperatorGram(ProductGram):
    """AᴴA for a `LinearOperator`, of which `k` picks are wanted.

    Each round of sketched scores passes over all the held columns, so it pays to have few.
    """

    def __init__(self, A: Products, k: int | None) -> None:
        super().__init__(A)
        picks = min(max((k or 48) // 8, 2), 12)
        self.rounds = picks + max(picks // 3, 2), picks


class DenseGram(ProductGram):
    """scale·AᴴA for a dense A that is wide, or too large for the product to be formed."""

    def __init__(self, A: Products, scale: float, scores: tuple[str, ...]) -> None:
        super().__init__(A, scale)
        self.scores = scores

    def diagonal(self) -> Array:
        return squared_norms(self.A.stored, 0) * self.scale

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        left, right = (take(self.A.stored, part, axis=1) for part in (rows, columns))
        return adjoint(left) @ (right * self.scale)

    def column_norms(self) -> Array:
        A, (m, n), xp = self.A.stored, self.A.shape, namespace(self.reference)
        parts = tiles(n, max(min(2**34 // (m * min(m, n)), 2**22 // m), 64))
        if m >= n:
            return xp.concat([squared_norms(self.block(slice(None), part), 0) for part in parts])
        outer = self.A.gram * self.scale
        sums = [xp.sum(real(conj(A[:, part]) * (outer @ A[:, part])), axis=0) for part in parts]
        return xp.clip(xp.concat(sums) * self.scale, min=0.0)


class WideGram(DenseGram):
    """A `DenseGram` of a wide NumPy array, on whose short side exact scores are cheap to keep."""

    def wide_factor(self) -> Array:
        """S with K = SᴴS."""
        return self.A.stored if self.scale == 1 else self.A.stored * self.scale**0.5


def formed_gram(A: Array, scale: float) -> Array:
    """scale·AᴴA, with no second n×n array."""
    m, n = A.shape
    size = n * n * host_dtype(A).itemsize
    require_memory(size, f"a {n:,}×{n:,} Gram matrix", "use scores='sketched'", beside=A)
    if n < 1500 or not is_numpy(A):
        gram = adjoint(A) @ A
    else:
        gram = np.empty((n, n), A.dtype)

        def strip(rows: slice) -> None:
            left, beyond = adjoint(A[:, rows]), slice(rows.stop, n)
            gram[rows, rows] = left @ A[:, rows]
            np.matmul(left, A[:, beyond], out=gram[rows, beyond])
            gram[beyond, rows] = adjoint(gram[rows, beyond])

        thread_map(strip, tiles(n, int(np.clip(2**35 // (m * n), 64, 384))))
    if scale != 1:
        gram *= scale
    return gram


class SparseGram:
    """AᴴA for a sparse A whose Gram matrix would fill in, as a few dense rows make it do."""

    def __init__(self, A: Any, scores: tuple[str, ...]) -> None:
        self.matrix, self.scores = A.tocsr(), scores
        self.reference, self.n = np.empty(0, A.dtype), A.shape[1]

    @cached_property
    def adjoint_matrix(self) -> Any:
        return adjoint(self.matrix).tocsr()

    @property
    def factors(self) -> tuple[Any, Any]:
        """A and Aᴴ by rows."""
        return self.matrix, self.adjoint_matrix

    def diagonal(self) -> Array:
        return abs(self.matrix).power(2).sum(axis=0)

    def columns(self, indices: Indices) -> Array:
        return adjoint((self.adjoint_matrix[indices] @ self.matrix).toarray())

    def matmat(self, block: Array) -> Array:
        # Both products walk the long side in order, and scatter only into the short one.
        tall = self.matrix.shape[0] >= self.n
        A = self.matrix if tall else adjoint(self.adjoint_matrix)
        back = adjoint(A) if tall else self.adjoint_matrix
        width = min(-(-block.shape[1] // 2), 16) if A.nnz > 10**5 else block.shape[1]
        parts = tiles(block.shape[1], width)
        products = thread_map(lambda part: back @ (A @ block[:, part]), parts)
        return np.concatenate(products, axis=1) if products else block

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        return self.adjoint_matrix @ signs((self.matrix.shape[0], count), self.reference, rng)

    def column_norms(self) -> Array:
        """diag K², with K = SᴴS + DᴴD split into the sparse rows S and the dense rows D."""
        from colsel.linalg.sparse_rows import as_rows, gram_column_norms

        terms = _row_counts(self.matrix) ** 2
        dense, (S, Sh) = terms > self.matrix.nnz, self.factors
        D = S[dense]
        if D.nnz:
            Sh = adjoint(S := S[~dense]).tocsr()
        norms, parts = np.empty(self.n, self.reference.real.dtype), as_rows(S, Sh)
        width = self.n // int(min(terms[~dense].sum() / 2**22 + 1, 256))
        thread_map(
            lambda tile: gram_column_norms(*parts, tile.start, norms[tile]), tiles(self.n, width)
        )
        for tile in tiles(D.shape[0], 16):
            rows = adjoint(D[tile].toarray())
            images = 2 * (Sh @ (S @ rows)) + adjoint(D) @ (D @ rows)
            norms += (images * conj(rows)).real.sum(axis=1)
        return norms.clip(min=0)


class EntrywiseSparseGram(SparseGram):
    """A `SparseGram` that also gives submatrices, for sampled scores."""

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        return (self.adjoint_matrix[rows] @ adjoint(self.adjoint_matrix[columns])).toarray()


class FormedSparseGram(SparseOperator):
    """AᴴA held as a sparse matrix, with the `factors` A and Aᴴ if they multiply faster."""

    def __init__(self, A: Any) -> None:
        back = adjoint(A).tocsr()
        super().__init__(back @ A)
        self.factors = (A, back) if self.matrix.nnz > 3 * A.nnz else None


def _row_counts(A: Any) -> Array:
    return np.diff(A.indptr).astype(float)


def _kinds(exact: bool) -> tuple[str, ...]:
    return ("exact", "sampled", "sketched") if exact else ("sketched", "exact", "sampled")


def gram_operator(
    A: Products, k: int | None = None, method: str = "nuclear", scores: str = "auto"
) -> tuple[PSDOperator, float]:
    """The operator for `scale`·AᴴA that makes this selection soonest, and that scale."""
    if A.norm is None:
        return OperatorGram(A, k), 1.0
    (m, n), scale = A.shape, safe_scale(A.norm**2, host_dtype(A.reference))
    picks = min(m, n) // 4 if k is None else k
    budget = max(_ALWAYS_EXACT, (24 * picks + 1000) * A.work)
    if A.is_dense:
        exact = m * n * min(m, n) <= budget
        reads_all = method == "nuclear" and (scores == "exact" or (scores == "auto" and exact))
        if n <= max(3 * m, 100 if reads_all else 400) and (reads_all or n <= 400 + 16 * (k or 64)):
            return DenseOperator(formed_gram(A.stored, scale)), scale
        dense = WideGram if m < n and is_numpy(A.stored) else DenseGram
        return dense(A, scale, _kinds(exact)), scale
    matrix = (A.stored if scale == 1 else A.stored * scale**0.5).tocsr()
    terms = _row_counts(matrix) ** 2
    small = min(terms.sum(), n * n) <= 4 * matrix.nnz + min(n * picks, 2**24) + 2**18
    if small and _SPARSE_PRODUCT * terms.sum() <= budget:
        return FormedSparseGram(matrix), scale
    exact = _SPARSE_PRODUCT * terms.clip(max=matrix.nnz).sum() <= 4 * budget
    kind = EntrywiseSparseGram if scores == "sampled" else SparseGram
    return kind(matrix, _kinds(exact)), scale
