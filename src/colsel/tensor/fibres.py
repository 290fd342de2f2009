"""The fibres of one mode of a tensor that has too many to score them all.

Each kind draws a pool of fibres by their residuals. Scores are measured on `targets`, a narrow
matrix that has the unfolding's left singular vectors and values, or nearly.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    epsilon,
    largest,
    like,
    on_host,
    squared_norms,
    squares,
    take,
)
from colsel._base.threads import tiles
from colsel.linalg.qr import thin_qr
from colsel.linalg.sampling import sample
from colsel.linalg.sketches import count_sketch, signs
from colsel.tensor.cp import CPTensor, product, random_probes
from colsel.tensor.train import draw_rows
from colsel.tensor.unfoldings import gram_root

FOLDED = 256
"""The width of a CountSketch once it must be dense; it starts several times as wide."""
_ROUNDING = 1e-27
"""A fibre is spanned once its squared residual has fallen by this factor."""


def project_out(basis: Array, block: Array) -> Array:
    """`block` less its part in the span of the orthonormal `basis`."""
    return block - basis @ (adjoint(basis) @ block) if basis.shape[1] else block


def extend(basis: Array, columns: Array) -> tuple[Array, Indices]:
    """Orthonormal columns that `columns` add to `basis`, and which of them add one."""
    sizes = np.sqrt(squared_norms(columns, 0))
    kept = np.flatnonzero(sizes)
    rest = project_out(basis, columns[:, kept] / sizes[kept])
    while True:
        new, triangle = thin_qr(rest) if len(kept) else (rest, rest.T)
        spanned = np.flatnonzero(abs(triangle.diagonal()) ** 2 <= _ROUNDING / 16)
        if not len(spanned):
            break
        kept = np.delete(kept, spanned[0])
        rest = np.delete(rest, spanned[0], axis=1)

    # A small pivot magnifies what rounding left of the old basis.
    if basis.shape[1] and len(kept) and abs(triangle.diagonal()).min() < 1e-2:
        new = np.linalg.qr(project_out(basis, new))[0]
    return new, kept[: new.shape[1]]


def _residual_probes(basis: Array, count: int, rng: np.random.Generator) -> Array:
    """Columns whose plain products with a fibre have its squared residual as their mean square."""
    return conj(project_out(basis, random_probes(rng, (len(basis), count))))


def _by_size(residuals: Array, count: int, rng: np.random.Generator) -> Indices:
    return np.union1d(sample(residuals, count * 3 // 4, rng)[0], largest(residuals, count // 4))


class CPFibres:
    """The fibres of one mode of a CP tensor, each named by its indices in the other modes."""

    pool = 160
    picks = 16
    rounding = _ROUNDING

    def __init__(self, tensor: CPTensor, mode: int, targets: Array) -> None:
        self.tensor = tensor
        self.mode = mode
        self.targets = targets

    def columns(self, names: Indices) -> Array:
        return self.tensor.fibres(self.mode, names)

    def draw(self, basis: Array, rng: np.random.Generator, uniform: bool = False) -> Indices:
        """Draw one index at a time, in proportion to the squared residual of its slice.

        That norm is estimated by contracting the modes not yet drawn with random probes.
        """
        others = list(self.tensor.factors)
        own = others.pop(self.mode)
        sizes = [len(factor) for factor in others]
        if math.prod(sizes) <= 2 * self.pool:
            return np.indices(sizes).reshape(len(sizes), -1).T
        names = rng.integers(sizes, size=(self.pool, len(sizes)))
        width = max(own.shape[1], *self.tensor.shape)
        if uniform:
            return np.unique(names, axis=0)
        for part in tiles(self.pool, max(2**21 // width, 8)):
            count = part.stop - part.start
            rows = (_residual_probes(basis, count, rng).T @ own) * self.tensor.weights
            later = [random_probes(rng, (count, len(x))) @ x for x in others[1:]]
            for step, factor in enumerate(others):
                mixed = rows * product(later[step:]) if later[step:] else rows
                names[part, step] = draw_rows(squares(mixed @ factor.T), rng)
                rows *= factor[names[part, step]]
        return np.unique(names, axis=0)


class DenseFibres:
    """The columns of a dense unfolding, named by number. Only pools leave its device."""

    pool = 256
    picks = 12

    def __init__(self, matrix: Array, tol: float | None, rng: np.random.Generator) -> None:
        self.matrix = matrix
        n, count = matrix.shape
        eps = epsilon(matrix)
        self.rounding = (64 * eps) ** 2

        # A root of the Gram matrix gives exact scores, if it is small and has the digits.
        if n <= 1024 and (tol is None or tol**3 > eps):
            self.targets = gram_root(on_host(matrix @ adjoint(matrix))).conj().T
        else:
            parts = tiles(count, 8192)
            sums = (matrix[:, p] @ signs((p.stop - p.start, 512), matrix, rng) for p in parts)
            self.targets = sum(map(on_host, sums))

    def columns(self, names: Indices) -> Array:
        return on_host(take(self.matrix, names[:, 0], 1))

    def draw(self, basis: Array, rng: np.random.Generator, uniform: bool = False) -> Indices:
        """Fibres drawn by their residuals, and the largest ones."""
        probes = like(_residual_probes(basis, 4, rng).T, self.matrix)
        return _by_size(squared_norms(probes @ self.matrix, 0), self.pool, rng)[:, None]


class SparseFibres:
    """The rows of a CSR matrix of fibres, named by number. The targets are their CountSketch."""

    pool = 512
    picks = 64
    rounding = _ROUNDING

    def __init__(self, matrix: Any, k: int | None, rng: np.random.Generator) -> None:
        self.matrix = matrix
        width = FOLDED * min(max(math.ceil((k or 256) / 32), 2), 8)  # about 8 for each pick
        count, n = matrix.shape
        owners = np.repeat(np.arange(count), np.diff(matrix.indptr))
        self.targets = (count_sketch(width, count, rng).tocsr() @ matrix).T.tocsr()
        sizes = squares(matrix.data)

        # Each entry's share of its fibre's squared norm, and the best share at each index.
        shares = sizes / np.bincount(owners, sizes)[owners].clip(min=1e-300)
        best = np.zeros(n)
        np.maximum.at(best, matrix.indices, shares)
        winners = np.flatnonzero(shares == best[matrix.indices])
        self.purest = np.zeros(n, np.intp)
        """For each index, the fibre that has the largest share of its own norm there."""
        self.purest[matrix.indices[winners]] = owners[winners]
        self.promise = best * np.bincount(matrix.indices, sizes, n)

    def columns(self, names: Indices) -> Any:
        return self.matrix[names[:, 0]].T

    def draw(self, basis: Array, rng: np.random.Generator, uniform: bool = False) -> Indices:
        """Fibres drawn by their residuals, the largest ones, and those that single out an index."""
        residuals = squared_norms(self.matrix @ _residual_probes(basis, 4, rng), 1)
        promising = largest(self.promise * (1 - squared_norms(basis, 1)), self.pool // 4)
        drawn = _by_size(residuals, self.pool * 3 // 4, rng)
        return np.union1d(drawn, self.purest[promising])[:, None]


Fibres: TypeAlias = CPFibres | DenseFibres | SparseFibres
