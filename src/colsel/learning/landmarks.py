"""Landmarks for kernel ridge regression: forward selection of kernel columns, then pruning.

Landmark j lowers Σ w (y − f)² + alpha·‖f‖² by ‖c_j‖²/h_j, for the objective's slope c_j and its
curvature h_j along what the earlier landmarks leave of k(·, x_j). A stage draws a pool of rows by
their squared misfit, and picks among them by that score. The slopes come from all the rows, or
they would be mostly noise, and the curvatures from a sample. A third more landmarks are picked than
were asked for, and then those that the exact fit misses least are dropped. Memory is O(k²).

Scores take O(k³) work, which for many landmarks among few rows would dwarf the fit itself. There
half are picked by score, and the others are drawn by misfit and spread out by pivoting.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.linalg.lapack import dpstrf

from colsel._base.arrays import (
    Array,
    Indices,
    is_numpy,
    like,
    namespace,
    on_host,
    squared_norms,
    take,
)
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.threads import core_count, thread_map, tiles
from colsel._base.types import Floats
from colsel.learning.moments import Moments, feature_moments
from colsel.learning.stream import residual_diagonal
from colsel.operators.features import (
    Centres,
    Expansion,
    FeatureMap,
    KernelOf,
    on_own_threads,
    over_tiles,
)
from colsel.selection.guard import Guard
from colsel.selection.landmarks import KernelOfRows, Landmarks, select_landmarks
from colsel.selection.planner import make_plan
from colsel.selection.pool import Pivoting
from colsel.selection.request import Request
from colsel.selection.survey import Draw, kernel_diagonal
from colsel.shards.rows import RowShards, Shard, reference_of, rows_at, stack_rows

_STAGES = (1 / 4, 2 / 3, 4 / 3)
"""The landmarks after each stage, as shares of k. Each stage takes a fit on all the rows."""
_CROWDED_STAGES = (1 / 4, 1 / 2, 1)
_CROWDED = 30
"""With fewer rows for each landmark, the last stage's scores would cost over twice the fit."""
_ALWAYS_SCORED = 400
"""Up to this many landmarks, the scores take a fraction of a second all the same."""
_POOL_EACH = 3
"""Candidates for each pick of a stage. Their Gram matrix costs the square of this."""
_LEAST_POOL = 64
_LEAST_NEED = 0.1
"""In a stage without scores, every row counts as misfitted by this share of the mean more."""
_ROWS_EACH = 6
"""Sampled rows for each landmark. With fewer, picks go where the sample understates curvature."""
_LEAST_ROWS = 512
_TILE = 1024
"""The fewest sampled rows in one product."""
_THREADED_ENTRIES = 2**23


@dataclass(frozen=True, eq=False)
class FittedLandmarks(Landmarks):
    """Landmarks whose selection has already summed their features and the targets over the rows."""

    moments: Moments | None = None


def regression_landmarks(
    shards: RowShards, kernel_of: KernelOf | None, request: Request, alpha: float, intercept: bool
) -> Landmarks:
    """`request.k` landmarks for the targets of `shards`, under the penalty `alpha`.

    They are picked for the trace alone if the rows are few or the kernel is stored or costly, and
    if the targets or the kernel run out first, since then the trace's picks fit them as well.
    """
    k = request.k
    assert k is not None
    matrix = KernelOfRows(shards, kernel_of)
    plan = make_plan(matrix, replace(request, steered=True), 3)
    if "sampled rows" in plan.reductions and matrix.traits.entries == "computed":
        assert kernel_of is not None
        with on_own_threads(shards, k):
            found = _Stages(shards, kernel_of, request, alpha, intercept).run(k)
        if found is not None:
            return replace(found, plan=replace(plan, engine="targeted"))
    return select_landmarks(shards, kernel_of, request)


@dataclass(frozen=True)
class _Drawn:
    """What a pass finds: candidates by their misfit, rows by their weight, and the trace of K."""

    pool: Draw
    rows: Draw
    trace: float

    def merge(self, other: "_Drawn") -> "_Drawn":
        trace = self.trace + other.trace
        return _Drawn(self.pool.merge(other.pool), self.rows.merge(other.rows), trace)


def _largest_target(shard: Shard) -> float:
    xp = namespace(shard.X)
    sizes = xp.max(xp.abs(shard.y), axis=1)
    return float(xp.max(sizes if shard.weights is None else xp.where(shard.weights > 0, sizes, 0)))


def _misfits(fitted: Expansion, unit: float, shard: Shard) -> tuple[Array, Array]:
    """The rows' weights, and what the fit leaves of their targets in this `unit`."""
    weights = like(np.ones(shard.X.shape[0]), shard.X) if shard.weights is None else shard.weights
    gaps = namespace(shard.X).where(weights[:, None] > 0, shard.y - fitted(shard), 0.0)
    return weights, gaps / unit


def _draw(
    fitted: Expansion,
    unit: float,
    sizes: tuple[int, int],
    seed: int,
    features: FeatureMap | None,
    shard: Shard,
) -> _Drawn:
    """Candidates by their misfit; and, given the `features`, by what those miss of the kernel."""
    centres = fitted.centres
    assert centres.indices is not None
    weights, gaps = _misfits(fitted, unit, shard)
    diagonal = kernel_diagonal(centres, shard.X)
    rng = np.random.default_rng([seed, shard.start])
    draw = partial(Draw.of, shard, weights=weights, diagonal=diagonal, rng=rng)
    need = squared_norms(gaps, 1)
    if features is not None:
        # A row far from every landmark may be fitted well by luck, which later picks would undo.
        xp = namespace(need)
        missed = xp.clip(residual_diagonal(features, shard.X), min=0)
        need = (need + _LEAST_NEED * xp.mean(need)) * missed
    pool = draw(sizes[0], weights * need, barred=centres.indices)
    rows = draw(sizes[1], weights, barred=centres.indices)
    return _Drawn(pool, rows, float(on_host(weights) @ on_host(diagonal)))


def _correlations(fitted: Expansion, unit: float, pool: Centres, shard: Shard) -> Floats:
    """Σ w·k(x, candidate)·misfit over the rows, with a row for each candidate."""
    weights, gaps = _misfits(fitted, unit, shard)
    gaps = gaps * weights[:, None]
    evaluate = pool.evaluator(shard.X)

    def product(X: Array, gaps: Array, rows: slice) -> Floats:
        return on_host(gaps[rows, :].T @ evaluate(take(X, rows)))

    # A few tiles at a time, so that their products need no more memory for more rows.
    total = np.zeros((gaps.shape[1], len(pool)))
    for part in tiles(weights.shape[0], 16 * _TILE):
        X = take(shard.X, part)
        total += sum(over_tiles(partial(product, X, gaps[part, :]), X, pool))
    return total.T


class _Stages:
    """The landmarks so far, and the exact fit on them."""

    def __init__(
        self,
        shards: RowShards,
        kernel_of: KernelOf,
        request: Request,
        alpha: float,
        intercept: bool,
    ) -> None:
        self.shards = shards
        self.request = request
        self.alpha = alpha
        self.intercept = intercept
        self.guard = Guard.of(shards.dtype)
        self.unit = shards.reduce(_largest_target, max) or 1.0
        self.trace = 0.0
        self.weights = np.empty(0)
        """Those of the landmarks' own rows."""

        # One row shows how the points are stored.
        points = rows_at(shards, np.zeros(1, np.intp))[:0]
        self.X = reference_of(shards, points)
        self._fit(Centres(kernel_of, points, np.empty(0, np.intp)))

    def run(self, k: int) -> FittedLandmarks | None:
        """The `k` landmarks, or None if the pools run out of useful candidates before that."""
        crowded = k > max(self.shards.shape[0] / _CROWDED, _ALWAYS_SCORED)
        goals = [max(round(share * k), 1) for share in (_CROWDED_STAGES if crowded else _STAGES)]
        last = goals[-1]
        squares = 8 if crowded else 40  # the k×k arrays that the largest stage holds
        require_memory(8.0 * squares * k * k, f"selecting {k:,} landmarks", "ask for fewer")
        with progress_bar(self.request.progress, k) as report:
            while goals or self.features.rank < k:
                goal = goals.pop(0) if goals else last
                count = self.features.rank
                if goal > count:
                    self._extend(goal, scored=not (crowded and goal == last))
                if self._stalled(count, goal, k):
                    # The misfit may lie in a few rows and their copies, so look more widely.
                    self._extend(goal, scored=False)
                report(min(self.features.rank, k))
                if self._stalled(count, goal, k):
                    return None
        return self._pruned(k)

    def _stalled(self, count: int, goal: int, k: int) -> bool:
        """Whether a stage got under a quarter of the way from `count` landmarks to its `goal`."""
        return 4 * (self.features.rank - count) < goal - count and self.features.rank < k

    def _fit(self, centres: Centres) -> None:
        self.features = FeatureMap.ordered(centres, self.X)
        self.moments = feature_moments(self.shards, self.features)
        rank = self.features.rank
        moments = self.moments if self.intercept else self.moments.about_zero()
        matrix, right = np.hsplit(moments.scatter, [rank])

        # The penalty is at least the size of the matrix's rounding errors.
        means = moments.mean[:rank]
        rounding = 8 * self.guard.eps * (matrix.trace() + moments.weight * means @ means)
        self.penalty = max(self.alpha, rounding, np.finfo(float).tiny)
        self.cholesky = cho_factor(matrix + self.penalty * np.eye(rank), check_finite=False)
        self.solution = cho_solve(self.cholesky, right, check_finite=False)
        offset = moments.mean[rank:] - means @ self.solution
        self.fitted = Expansion(centres, self.features.transform @ self.solution, offset)

    def _extend(self, goal: int, scored: bool) -> None:
        """Add picks from a new pool, up to `goal` in all."""
        centres = self.features.centres
        assert centres.indices is not None
        wanted = goal - len(centres)
        sizes = max(_POOL_EACH * wanted, _LEAST_POOL), max(_ROWS_EACH * goal, _LEAST_ROWS)
        if not scored:
            sizes = wanted + max(wanted // 4, _LEAST_POOL), 0
        seed = int(self.request.rng.integers(2**63))
        features = None if scored else self.features
        draw_from = partial(_draw, self.fitted, self.unit, sizes, seed, features)
        drawn = self.shards.reduce(draw_from, _Drawn.merge)
        self.trace = drawn.trace
        draw = drawn.pool
        if not len(draw.indices):
            return
        pool = Centres(centres.kernel_of, draw.points[: draw.size], draw.indices[: draw.size])

        # The candidates' functions less their parts in the landmarks' span have the Gram matrix R.
        spanned = on_host(self.features.evaluator(self.X)(pool.kernel(self.X).X))
        R = pool.matrix(self.X) - spanned @ spanned.T

        picks = np.arange(len(pool))
        if scored:
            picks = self._best(drawn, pool, spanned, R, wanted)
        picks = self._independent(R, draw.diagonal, picks)[:wanted]
        if len(picks):
            self.weights = np.append(self.weights, draw.weights[picks])
            points = stack_rows(centres.points, pool.points[picks])
            indices = np.append(centres.indices, draw.indices[picks])
            self._fit(Centres(centres.kernel_of, points, indices))

    def _best(
        self, drawn: _Drawn, pool: Centres, spanned: Floats, R: Floats, wanted: int
    ) -> Indices:
        """Up to `wanted` candidates, of which each in turn lowers the objective most."""
        # The fit is stationary, so the misfit's products with the features are penalty·solution.
        correlate = partial(_correlations, self.fitted, self.unit, pool)
        slopes = self.shards.reduce(correlate, operator.add)
        slopes -= spanned @ (self.solution * (self.penalty / self.unit))
        slopes /= abs(slopes).max() or 1.0

        curvature, start = self._curvature(drawn, pool, spanned, R)
        floor = Guard.of(float).live * start
        floor[R.diagonal() <= self.guard.outstanding * drawn.pool.diagonal] = np.inf
        pivoting = Pivoting(curvature, start, floor, Guard.of(float), wanted)
        pivoting.maximize(squared_norms(slopes, 1), lambda j: slopes @ slopes[j])
        return np.array(pivoting.pivots, np.intp)

    def _curvature(
        self, drawn: _Drawn, pool: Centres, spanned: Floats, R: Floats
    ) -> tuple[Floats, Floats]:
        """The objective's Hessian in the candidates, with the landmarks' coefficients refitted.

        It also returns its diagonal before that refit, by which rounding errors go.
        """
        centres = self.features.centres
        rank = len(centres)

        # The landmarks and candidates count for themselves, since a sample may miss their peaks.
        sample = drawn.rows
        assert pool.indices is not None
        others = np.flatnonzero(~np.isin(sample.indices[: sample.size], pool.indices))
        points = stack_rows(stack_rows(centres.points, pool.points), sample.points[others])
        weights = np.concatenate(
            [self.weights, drawn.pool.weights, (sample.weights * sample.counts)[others]]
        )
        rows = Centres(centres.kernel_of, points, None).kernel(self.X).X
        features = self.features.evaluator(self.X)
        kernel_values = pool.evaluator(self.X)

        # The design's columns are a constant, the features, and the candidates less their span.
        fixed = int(self.intercept) + rank

        def products(part: slice) -> Floats:
            tile = take(rows, part)
            known = on_host(features(tile))
            design = np.ones((len(known), fixed + len(pool)))
            design[:, fixed - rank : fixed] = known
            np.subtract(on_host(kernel_values(tile)), known @ spanned.T, out=design[:, fixed:])
            design *= np.sqrt(weights[part, None])
            return design.T @ design

        # Each thread holds a product, so large ones are left to the threads of BLAS.
        gram = np.zeros((fixed + len(pool),) * 2)
        threaded = is_numpy(self.X) and centres.threadsafe and gram.size <= _THREADED_ENTRIES
        crew = core_count() if threaded else 1
        parts = tiles(len(weights), max(_TILE, len(gram)))
        for wave in tiles(len(parts), crew):
            for product in thread_map(products, parts[wave]):
                gram += product

        # The Schur complement, with the penalty on all but the constant.
        curvature = gram[fixed:, fixed:] + self.penalty * R
        start = curvature.diagonal().copy()
        places = np.arange(fixed - rank, fixed)
        gram[places, places] += max(self.penalty, 1e-14 * gram[places, places].sum())
        lower = np.linalg.cholesky(gram[:fixed, :fixed])
        shared = solve_triangular(lower, gram[:fixed, fixed:], lower=True, check_finite=False)
        curvature -= shared.T @ shared
        return curvature, start

    def _independent(self, R: Floats, diagonal: Floats, picks: Indices) -> Indices:
        """The `picks` by pivoted Cholesky, while the kernel's precision shows a part of theirs."""
        roots = np.sqrt(np.where(diagonal > 0, diagonal, 1)[picks])
        shares = R[np.ix_(picks, picks)] / np.outer(roots, roots)
        if shares.diagonal().max(initial=0) <= self.guard.outstanding:
            return picks[:0]
        _, order, rank, _ = dpstrf(shares, tol=self.guard.outstanding)
        return picks[order[:rank] - 1]

    def _most_needed(self, k: int) -> Indices:
        """The `k` landmarks that backward elimination leaves.

        With V the inverse Hessian in the coefficients β, dropping j adds ‖β_j‖²/V_jj to the
        objective, and is a step of Cholesky on V.
        """
        transform = self.features.transform
        rank = len(transform)
        root = solve_triangular(self.cholesky[0], transform.T, trans="T", check_finite=False)
        V = root.T @ root
        start = V.diagonal().copy()
        guard = Guard.of(float)
        pivoting = Pivoting(V, start, guard.live * start, guard, rank - k)
        coefficients = self.fitted.coefficients / self.unit
        kept = np.ones(rank, bool)
        while not pivoting.full:
            candidates = np.flatnonzero(kept)
            pivots = pivoting.diagonal.clip(min=guard.live * start)
            j = int(candidates[(squared_norms(coefficients, 1) / pivots)[candidates].argmin()])
            coefficients -= np.outer(pivoting.eliminate(j), coefficients[j] / np.sqrt(pivots[j]))
            kept[j] = False
        return np.flatnonzero(kept)

    def _pruned(self, k: int) -> FittedLandmarks:
        """The best `k` of the landmarks, with their moments, which take no further pass."""
        features = self.features
        moments = self.moments
        if features.rank > k:
            features, moments = self._restricted(self._most_needed(k))
        means = moments.mean[:k]
        captured = moments.scatter.trace() + moments.weight * means @ means
        error = max(1 - float(captured) / self.trace, 0.0)
        return FittedLandmarks(features, error, None, "k", moments=moments)

    def _restricted(self, kept: Indices) -> tuple[FeatureMap, Moments]:
        old = self.features
        assert old.centres.indices is not None
        centres = Centres(
            old.centres.kernel_of, old.centres.points[kept], old.centres.indices[kept]
        )
        features = FeatureMap.ordered(centres, self.X)

        # The new features are the old ones times a matrix with orthonormal columns.
        padded = np.zeros((old.rank, len(kept)))
        padded[kept] = features.transform
        change = solve_triangular(old.transform, padded, check_finite=False)
        matrix, right = np.hsplit(change.T @ self.moments.scatter, [old.rank])
        means, levels = np.split(self.moments.mean, [old.rank])
        scatter = np.hstack([matrix @ change, right])
        return features, Moments(self.moments.weight, np.append(means @ change, levels), scatter)
