"""Pick fibres by the shared loop: each round draws a pool of them and runs greedy inside it."""

import math

import numpy as np

from colsel._base.arrays import Array, Indices, adjoint, conj, is_sparse, squared_norms, to_host
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.stopping import errors_from_gains
from colsel.decompositions.cx import cx
from colsel.operators.stored import DenseOperator
from colsel.selection.guard import Guard
from colsel.selection.loop import run_rounds
from colsel.selection.nuclear.sampled import POOL_FALL
from colsel.selection.plan import Plan
from colsel.selection.pool import Pivoting
from colsel.selection.request import Request
from colsel.selection.select import select
from colsel.tensor.dense import squared_norm
from colsel.tensor.fibres import FOLDED, Fibres, extend, project_out
from colsel.tensor.sparse import is_among

_BLANK_DRAWS = 3
"""After this many pools with no live fibre, the rank is taken to have run out."""
_SPARSE_FALL = 1e-6
"""Sparse targets give the error by subtraction, and are made dense once it has fallen this far."""
_SPARSE_FLOOR = 1e-8
"""A sparse fibre's residual comes by subtraction too, and has no digits under this fraction."""


class _Span:
    """The loop's state: the picks, an orthonormal basis of them, and the targets that are left."""

    def __init__(self, fibres: Fibres, names: Indices) -> None:
        self.fibres = fibres
        self.targets = fibres.targets
        self.names = names[:0]
        self.basis = np.empty((self.targets.shape[0], 0), self.targets.dtype)
        self.overlaps = np.empty((0, self.targets.shape[1]), self.targets.dtype)
        self.traces = [squared_norm(self.targets.data if is_sparse(self.targets) else self.targets)]
        if len(names):
            self.advance(names)

    def standard_error(self) -> float:
        return 0.0

    def advance(self, names: Indices) -> None:
        size = 3 * self.basis.itemsize * len(self.basis) * (len(self.names) + len(names))
        require_memory(size, "a basis of the fibres", "lower the ranks or raise tol")
        new, kept = extend(self.basis, to_host(self.fibres.columns(names)))
        overlaps = (self.targets.T @ conj(new)).T
        self.names = np.concatenate([self.names, names])
        self.basis = np.hstack([self.basis, new])
        self.overlaps = np.concatenate([self.overlaps, overlaps])

        if is_sparse(self.targets):
            left = self.traces[0] - squared_norms(self.overlaps, 1).sum()
            if left < _SPARSE_FALL * self.traces[0]:
                left = self._fold_targets()
        else:
            self.targets = self.targets - new @ overlaps
            left = squared_norms(self.targets, 1).sum()
        gains = np.zeros(len(names))
        gains[kept] = squared_norms(overlaps, 1)
        self.traces += errors_from_gains(left, gains)[1:].tolist()

    def _fold_targets(self) -> float:
        """Sum the sparse targets into fewer dense ones, and return what is left of them."""
        fold = np.tile(np.eye(FOLDED), (self.targets.shape[1] // FOLDED, 1))
        self.targets = project_out(self.basis, self.targets @ fold)
        self.overlaps = np.zeros((0, FOLDED))
        return squared_norms(self.targets, 1).sum()

    def residuals(self, names: Indices) -> tuple[Array, Array, Array, float]:
        """The fibres' residuals' products with each other and with the targets.

        It also gives their squared norms at first, and the fraction of those that is noise.
        """
        columns = self.fibres.columns(names)
        if not is_sparse(self.targets):
            columns = to_host(columns)
            start = squared_norms(columns, 0)
            columns = project_out(self.basis, project_out(self.basis, columns))
            products = (self.targets.T @ conj(columns)).T
            return adjoint(columns) @ columns, products, start, self.fibres.rounding
        rows = adjoint(columns).tocsr()
        gram = (rows @ columns).toarray()
        products = (rows @ self.targets).toarray()
        start = gram.diagonal().real.copy()
        if self.basis.size:
            spanned = rows @ self.basis
            gram -= spanned @ adjoint(spanned)
            products -= spanned @ self.overlaps
        return gram, products, start, _SPARSE_FLOOR


class _PooledFibres:
    """The loop's rule. Fibres go by their names, as in `request.include` and `request.exclude`."""

    def __init__(self, span: _Span, request: Request, plan: Plan) -> None:
        self.span = span
        self.request = request
        self.plan = plan

    def draw(self, uniform: bool = False) -> Indices:
        """A pool of fibres that may be picked."""
        names = self.span.fibres.draw(self.span.basis, self.request.rng, uniform)
        return names[~is_among(names, np.concatenate([self.request.exclude, self.span.names]))]

    def propose(self, count: int) -> Indices | None:
        for attempt in range(_BLANK_DRAWS):
            # Once a uniform draw finds nothing, what is left is too rare for it.
            names = self.draw(uniform=self.request.method == "uniform" and attempt == 0)
            if not len(names):
                continue
            gram, products, start, noise = self.span.residuals(names)
            norms = squared_norms(products, 1)
            scores = self.plan.guard.admitted(norms, gram.diagonal().real, start, noise * start)
            kept = np.flatnonzero(scores >= 0)
            if not len(kept):
                continue
            if len(kept) < len(names):
                gram = gram[kept][:, kept]
                products = products[kept]
            return names[kept[self._choose(gram, products, min(count, self.plan.round))]]
        return None

    def _choose(self, gram: Array, products: Array, count: int) -> Indices:
        """Up to `count` positions in a pool."""
        method = self.request.method
        sizes = gram.diagonal().real.copy()
        if method == "nuclear":
            guard = self.plan.guard
            pool = Pivoting(gram, sizes, guard.live * sizes, guard, count)
            norms = squared_norms(products, 1)
            pool.maximize(norms, lambda j: products @ conj(products[j]), drop=POOL_FALL)
            return np.array(pool.pivots, np.intp)
        if method == "rpcholesky":  # the pool was drawn by the residuals already
            gram = gram * np.outer(sizes**-0.5, sizes**-0.5)
        else:
            gram = gram * (1 / sizes.max())
        request = Request(min(count, len(gram)), self.request.rng, method=method)
        return select(DenseOperator(gram), request).indices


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
) -> tuple[Indices, float, str, Plan]:
    """The names of the picks, their relative error on the targets, why they ended, and the plan."""
    request = Request(k, rng, method=method, include=include, exclude=exclude)
    engine = "sampled" if method == "nuclear" else method
    precision = np.promote_types(fibres.targets.dtype, float).name
    plan = Plan(method, engine, precision, Guard.of(float), pool=fibres.pool, round=fibres.picks)
    span = _Span(fibres, include)
    rule = _PooledFibres(span, request, plan)
    with progress_bar(progress, k) as report:
        squared = None if tol is None else tol**2
        limit = len(span.basis)
        count, reason = run_rounds(span, lambda: rule, k=k, tol=squared, limit=limit, report=report)
    names = span.names[:count]
    error = span.traces[count]

    if refine and reason != "rank" and count > len(include):
        pool = np.unique(np.concatenate([rule.draw() for _ in range(4)]), axis=0)
        trial = _Span(fibres, _swapped(fibres, np.concatenate([names, pool]), count, len(include)))
        if len(trial.names) == count and trial.traces[-1] < error:
            names = trial.names
            error = trial.traces[-1]
    return names, math.sqrt(error / (span.traces[0] or 1.0)), reason, plan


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
