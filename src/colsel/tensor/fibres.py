"""Pick fibres from tensors that have too many to score them all.

Each round draws a pool of fibres by their residuals and runs greedy inside it. Scores are measured
on `targets`, a narrow matrix that has the unfolding's left singular vectors and values, or nearly.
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
    is_sparse,
    largest,
    like,
    on_host,
    squared_norms,
    squares,
    take,
    to_host,
)
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.threads import tiles
from colsel.decompositions.cx import cx
from colsel.linalg.qr import thin_qr
from colsel.linalg.sketches import count_sketch, signs
from colsel.operators.stored import DenseOperator
from colsel.selection.guard import Guard
from colsel.selection.loop import select
from colsel.selection.pool import Pool
from colsel.selection.residual import Residual
from colsel.selection.sampled import sample
from colsel.tensor.cp import CPTensor, product, random_probes
from colsel.tensor.dense import squared_norm
from colsel.tensor.sparse import is_among
from colsel.tensor.train import draw_rows
from colsel.tensor.unfoldings import gram_root

_GUARD = Guard.of(float)
_FOLDED = 256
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
        kept, rest = np.delete(kept, spanned[0]), np.delete(rest, spanned[0], axis=1)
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

    pool, picks, rounding = 160, 16, _ROUNDING

    def __init__(self, tensor: CPTensor, mode: int, targets: Array) -> None:
        self.tensor, self.mode, self.targets = tensor, mode, targets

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
        for part in [] if uniform else tiles(self.pool, max(2**21 // width, 8)):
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

    pool, picks = 256, 12

    def __init__(self, matrix: Array, tol: float | None, rng: np.random.Generator) -> None:
        self.matrix, (n, count) = matrix, matrix.shape
        eps = epsilon(matrix)
        self.rounding = (64 * eps) ** 2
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

    pool, picks, rounding = 512, 64, _ROUNDING

    def __init__(self, matrix: Any, k: int | None, rng: np.random.Generator) -> None:
        self.matrix, width = matrix, _FOLDED * min(max(-(-(k or 256) // 32), 2), 8)
        count, n = matrix.shape
        owners = np.repeat(np.arange(count), np.diff(matrix.indptr))
        self.targets = (count_sketch(width, count, rng).tocsr() @ matrix).T.tocsr()
        sizes = squares(matrix.data)
        shares, best = sizes / np.bincount(owners, sizes)[owners].clip(min=1e-300), np.zeros(n)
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


class _Span:
    """The picks so far, an orthonormal basis of them, and what is left of the targets."""

    def __init__(self, fibres: Fibres, names: Indices) -> None:
        self.fibres, self.targets, self.names = fibres, fibres.targets, names[:0]
        self.basis = np.empty((self.targets.shape[0], 0), self.targets.dtype)
        self.overlaps = np.empty((0, self.targets.shape[1]), self.targets.dtype)
        self.total = squared_norm(self.targets.data if is_sparse(self.targets) else self.targets)
        self.errors = np.empty(0)
        """The squared relative error after each pick."""
        if len(names):
            self.add(names)

    def add(self, names: Indices) -> None:
        size = 3 * self.basis.itemsize * len(self.basis) * (len(self.names) + len(names))
        require_memory(size, "a basis of the fibres", "lower the ranks or raise tol")
        new, kept = extend(self.basis, to_host(self.fibres.columns(names)))
        overlaps = (self.targets.T @ conj(new)).T
        self.names, self.basis = np.concatenate([self.names, names]), np.hstack([self.basis, new])
        self.overlaps = np.concatenate([self.overlaps, overlaps])
        left = self.total - squared_norms(self.overlaps, 1).sum()
        if is_sparse(self.targets) and left < 1e-6 * self.total:  # soon too few digits are left
            fold = np.tile(np.eye(_FOLDED), (self.targets.shape[1] // _FOLDED, 1))
            self.targets = project_out(self.basis, self.targets @ fold)
            self.overlaps, left = np.zeros((0, _FOLDED)), squared_norms(self.targets, 1).sum()
        elif not is_sparse(self.targets):
            self.targets = self.targets - new @ overlaps
            left = squared_norms(self.targets, 1).sum()
        gains = np.zeros(len(names) + 1)
        gains[kept] = squared_norms(overlaps, 1)
        self.errors = np.append(self.errors, (left + np.cumsum(gains[:0:-1])[::-1]) / self.total)

    def residuals(self, names: Indices) -> tuple[Indices, Array, Array]:
        """The safe fibres, and their residuals' products with each other and with the targets."""
        columns = self.fibres.columns(names)
        if is_sparse(self.targets):
            rows = adjoint(columns).tocsr()
            gram, products = ((rows @ x).toarray() for x in (columns, self.targets))
            start, floor = gram.diagonal().real.copy(), 1e-8
            if self.basis.size:
                spanned = rows @ self.basis
                gram -= spanned @ adjoint(spanned)
                products -= spanned @ self.overlaps
        else:
            columns = to_host(columns)
            start, floor = squared_norms(columns, 0), self.fibres.rounding
            columns = project_out(self.basis, project_out(self.basis, columns))
            gram, products = adjoint(columns) @ columns, (self.targets.T @ conj(columns)).T
        left = np.where(gram.diagonal().real > floor * start, gram.diagonal().real, 0)
        safe = left >= np.minimum(_GUARD.safe * start, _GUARD.share * left.max(initial=0))
        kept = np.flatnonzero(safe & (left > 0))
        if len(kept) == len(names):
            return names, gram, products
        return names[kept], gram[kept][:, kept], products[kept]


def _choose(gram: Array, products: Array, count: int, method: str, rng: Any) -> Indices:
    """Up to `count` positions in a pool."""
    sizes, count = gram.diagonal().real, min(count, len(gram))
    if method != "nuclear":
        # For "rpcholesky", the pool was drawn by the residuals already.
        scale = np.outer(sizes**-0.5, sizes**-0.5) if method == "rpcholesky" else 1 / sizes.max()
        operator = DenseOperator(gram * scale)
        return select(operator, count, method=method, rng=rng, progress=False).indices
    residual = Residual(DenseOperator(gram), sizes.copy(), 0, _GUARD)
    pool = Pool(residual, np.arange(len(gram)), count, core=gram)
    pool.maximize(squared_norms(products, 1), lambda j: products @ conj(products[j]), drop=1e-2)
    return np.array(pool.pivots, np.intp)


def pick_fibres(
    fibres: Fibres,
    k: int | None,
    *,
    tol: float | None,
    include: Indices,
    exclude: Indices,
    rng: np.random.Generator,
    method: str = "nuclear",
    refine: bool = False,
    progress: bool | None = None,
) -> tuple[Indices, float, str]:
    """The names of the picks, their relative error on the targets, and why picking stopped."""
    span, target = _Span(fibres, include), -1.0 if tol is None else tol**2
    limit, uniform, blanks = k or len(span.basis), method == "uniform", 0

    def draw() -> Indices:
        names = fibres.draw(span.basis, rng, uniform and not blanks)
        return names[~is_among(names, np.concatenate([exclude, span.names]))]

    with progress_bar(progress, k) as report:
        while len(span.names) < limit and blanks < 3 and not (span.errors <= target).any():
            names, gram, products = span.residuals(draw())
            blanks = 0 if len(names) else blanks + 1
            if len(names):
                count = min(limit - len(span.names), fibres.picks)
                span.add(names[_choose(gram, products, count, method, rng)])
                report(len(span.names))
    count, reason = len(span.names), "k" if len(span.names) == k else "rank"
    if (met := np.flatnonzero(span.errors <= target)).size:
        count, reason = max(met[0] + 1, len(include)), "tol"
    names, error = span.names[:count], span.errors[count - 1] if count else 1.0
    if refine and reason != "rank" and count > len(include):
        pool = np.unique(np.concatenate([draw() for _ in range(4)]), axis=0)
        trial = _Span(fibres, _swapped(fibres, np.concatenate([names, pool]), count, len(include)))
        if len(trial.names) == count and trial.errors[-1] < error:
            names, error = trial.names, trial.errors[-1]
    return names, math.sqrt(error), reason


def _swapped(fibres: Fibres, names: Indices, count: int, fixed: int) -> Indices:
    """The best `count` of `names` by swaps. Fibres are shrunk, so only the targets count."""
    columns, targets = fibres.columns(names), fibres.targets
    columns = columns * (1e-3 * abs(targets).max() / abs(columns).max())
    if is_sparse(targets):
        from scipy.sparse import hstack

        both = hstack([columns, targets], format="csr")
    else:
        both = np.hstack([columns, targets])
    exclude = range(len(names), both.shape[1])
    fit = cx(both, count, include=range(fixed), exclude=exclude, refine=True, rng=0, progress=False)
    return names[fit.indices]
