"""Landmarks of a kernel matrix, selected with no array of n rows and k columns.

The loop runs on a weighted sample of rows whose size depends on k alone. Between its stages a pass
over the data gives every row's exact residual, by which the sample is drawn again. So a rare
cluster that one sample missed stands out in the next. A small job skips all that, and keeps its
factor.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    epsilon,
    is_numpy,
    like,
    namespace,
    on_host,
    squared_norms,
    take,
)
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.stopping import StopReason, picks_to_reach
from colsel._base.threads import serial_blas
from colsel.operators.features import Centres, FeatureMap, KernelOf, on_own_threads, tabulated
from colsel.operators.protocols import Traits
from colsel.operators.psd import psd_operator
from colsel.operators.stored import STORED
from colsel.selection.plan import Plan
from colsel.selection.planner import LEAST_SAMPLE, make_plan
from colsel.selection.request import Request
from colsel.selection.run import Selection
from colsel.selection.select import select
from colsel.selection.survey import Survey, survey_shard
from colsel.shards.rows import (
    InMemory,
    RowShards,
    Shard,
    host_rows,
    reference_of,
    rows_at,
    stack_rows,
)

_NONE: Indices = np.empty(0, np.intp)
_FRESH = 0.5
"""While this much of the trace is left, a pass would draw much the same sample."""
_AIM = 0.6
"""A sample flatters its own picks, so a stage aims at this fraction of `tol`."""


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Selected rows, as `features.centres`, and their weighted trace error relative to tr K."""

    features: FeatureMap
    error: float | None
    """An `Estimate` if no pass followed the last picks, and None if nothing was selected."""
    errors: NDArray[np.float64] | None
    """The error after each pick, where it is exact."""
    stop_reason: StopReason
    factor: Array | None = None
    """The rows' features, where selection had them anyway. A row of zero weight has zeros."""
    plan: Plan | None = None

    def view(self, shards: RowShards) -> tuple[RowShards, FeatureMap]:
        """Rows and a map that give the features of the selected-from `shards` at least cost."""
        if self.factor is None or not self.features.rank:
            return shards, self.features
        assert isinstance(shards, InMemory)
        return tabulated(shards.whole, self.factor)


class KernelOfRows:
    """The kernel matrix of some shards, as the planner sees it."""

    def __init__(self, shards: RowShards, kernel_of: KernelOf | None) -> None:
        self.n = shards.shape[0]
        self.reference = np.empty(0, shards.dtype)
        if not isinstance(shards, InMemory):
            self.traits = Traits(entries="computed", distributed=True)
        elif kernel_of is None:
            self.traits = STORED
        else:
            self.traits = kernel_of(shards.whole.X[:1, :]).traits


def select_landmarks(
    shards: RowShards,
    kernel_of: KernelOf | None,
    request: Request,
    *,
    measure: bool = False,
    rows_each: int = 3,
    plan: Plan | None = None,
) -> Landmarks:
    """Pick rows as landmarks. Without `kernel_of`, they are those of a kernel matrix in memory.

    It takes passes at 0, k/16 (unless the error has hardly fallen) and k/4 landmarks, and one more
    for each further factor of 10⁴ by which the error falls. With `tol` or `measure`, a last pass
    makes the errors exact. `refine` swaps the picks of the last stage. Samples hold `rows_each`
    rows for each landmark.
    """
    k = request.k
    if k is not None:
        require_memory((rows_each + 3) * 8.0 * k * k, f"selecting {k:,} landmarks", "ask for fewer")
    plan = plan or make_plan(KernelOfRows(shards, kernel_of), request, rows_each)
    if "sampled rows" not in plan.reductions:
        assert isinstance(shards, InMemory)
        with on_own_threads(shards) if kernel_of else nullcontext():
            return _on_all_rows(shards.whole, kernel_of, request)
    if kernel_of is None:
        raise InputError("a precomputed kernel must be in memory: pass the points instead")

    constrained = len(request.include) > 0 or len(request.exclude) > 0
    stages = _Stages(shards, kernel_of, request, plan)
    found = stages.run(measure or constrained, rows_each)
    return _with_spanned(replace(found, plan=stages.plan), shards, request)


def _on_all_rows(whole: Shard, kernel_of: KernelOf | None, request: Request) -> Landmarks:
    """One selection, for few rows or for a kernel matrix that is stored anyway."""
    X = whole.X
    xp = namespace(X)
    K = X if kernel_of is None else kernel_of(X)
    if whole.weights is not None:
        roots = xp.sqrt(whole.weights)
        K = X * roots[:, None] * roots if kernel_of is None else K.scaled(roots)
    operator, scale = psd_operator(K)
    found = select(operator, request)
    centres = Centres(kernel_of, host_rows(X, found.indices), found.indices)

    # Undo the scaling and the weights, so that the factor holds the rows' features.
    factor = found.factor if scale == 1 else found.factor / math.sqrt(scale)
    if whole.weights is not None:
        factor = factor / xp.where(roots > 0, roots, 1.0)[:, None]
    factor = xp.astype(factor, centres.blank(X).dtype, copy=False)

    lower = on_host(take(factor, found.indices))
    known = lower @ adjoint(lower) if operator.traits.entries == "costly" else None
    features = FeatureMap.ordered(centres, X, known)

    # The map's raised diagonal shows where the landmarks are nearly dependent.
    gaps = abs(lower.diagonal() * features.transform.diagonal() - 1)
    if gaps.max(initial=0) > epsilon(factor) ** 0.5:
        factor = factor @ like(adjoint(lower) @ features.transform, factor)
    return Landmarks(features, found.error, found.errors, found.stop_reason, factor, found.plan)


class _Stages:
    """Selections on samples, with a pass over the data before each."""

    def __init__(
        self, shards: RowShards, kernel_of: KernelOf, request: Request, plan: Plan
    ) -> None:
        self.shards = shards
        self.request = request
        self.plan = plan
        """That of the latest stage."""
        self.limit = request.k or shards.shape[0] - len(request.exclude)

        # With nothing included, one row still shows how the points are stored.
        include = request.include
        points = rows_at(shards, include if len(include) else np.zeros(1, np.intp))[: len(include)]
        self.X = reference_of(shards, points)
        self.centres = Centres(kernel_of, points, include)

    def run(self, measure: bool, rows_each: int) -> Landmarks:
        request = self.request
        threads = serial_blas() if is_numpy(self.X) else nullcontext()
        with threads, progress_bar(request.progress, request.k) as report:
            while True:
                count = len(self.centres)
                goal = self._next_goal(count)
                features = FeatureMap.ordered(self.centres, self.X)
                size = max(rows_each * goal, LEAST_SAMPLE) if count < self.limit else 0
                survey = self._survey(features, size)

                # The pass gives the exact error after every landmark so far.
                errors = survey.errors
                enough = picks_to_reach(errors, request.goal(1.0), len(request.include))
                if enough is not None:
                    shorter = features.first(enough)
                    return Landmarks(shorter, errors[enough], errors[1 : enough + 1], "tol")

                if len(survey.sample.indices) and count < self.limit:
                    left = self._extend(survey, goal)
                    first_stage = len(self.centres) == goal == self.limit // 16
                    if first_stage and left > _FRESH:
                        self._extend(survey, self._next_goal(goal), refine=False)
                    report(len(self.centres))

                if len(self.centres) <= count:
                    reason: StopReason = "k" if count == request.k else "rank"
                    return Landmarks(features, errors[-1], errors[1:], reason)
                if len(self.centres) == self.limit and request.tol is None and not measure:
                    features = FeatureMap.ordered(self.centres, self.X)
                    return Landmarks(features, _estimate(features, survey, self.X), None, "k")

    def _next_goal(self, count: int) -> int:
        """How many landmarks to have at the next pass."""
        early_goals = [goal for goal in (self.limit // 16, self.limit // 4) if goal > 1.5 * count]
        goal = early_goals[0] if early_goals else self.limit
        if self.request.tol is not None:  # few may be needed
            return min(goal, max(3 * count, 256))
        return goal

    def _survey(self, features: FeatureMap, size: int) -> Survey:
        assert self.centres.indices is not None
        barred = np.append(self.request.exclude, self.centres.indices)
        seed = int(self.request.rng.integers(2**63))
        surveyor = partial(survey_shard, features, size, barred, seed)
        return self.shards.reduce(surveyor, Survey.merge)

    def _extend(self, survey: Survey, goal: int, refine: bool = True) -> float:
        """Add picks from the sample, up to `goal` in all, and return the sample's error.

        It stops sooner once the error is what `tol` wants, or has fallen so far that the sample no
        longer follows the residual.
        """
        centres = self.centres
        assert centres.indices is not None
        old = len(centres)
        draw = survey.sample
        points = stack_rows(centres.points, draw.points[: draw.size])
        K = Centres(centres.kernel_of, points, None).kernel(self.X)

        # Pivoting looks at single entries, so a row must not count for those it stands for. The
        # old landmarks have no residual, so they need only a weight that is not zero.
        pivoting = self.request.method == "diagonal"
        weights = draw.weights if pivoting else draw.weights * draw.counts
        weights = np.append(np.full(old, weights.min()), weights)
        trace = weights @ np.append(on_host(K.diagonal())[:old], draw.diagonal)
        roots = like(np.sqrt(weights / weights.max()), K.reference)
        operator, _ = psd_operator(K.scaled(roots))

        wanted = _AIM * (self.request.tol or 0) * survey.trace / trace
        request = replace(
            self.request,
            k=min(goal, K.n),
            tol=float(wanted) if wanted and not pivoting else None,
            refine=refine and self.request.refine and goal == self.limit,
            include=np.arange(old),
            exclude=_NONE,
            progress=False,
        )
        found = select(operator, request)
        if len(found.indices) == old and found.stop_reason == "tol":
            # The sample understates the error, so add an eighth more.
            found = select(
                operator, replace(request, k=min(goal, K.n, old + old // 8 + 1), tol=None)
            )

        kept = _independent(found, old)
        if not (pivoting or request.refine):
            stale = self.plan.reach * survey.residual / trace
            kept[old + 1 :] &= found.errors[old:-1] > stale
        picks = found.indices[kept]
        indices = np.append(centres.indices, draw.indices)[picks]
        self.centres = Centres(centres.kernel_of, points[picks], indices)
        self.plan = replace(found.plan, reductions=self.plan.reductions, reach=self.plan.reach)
        return found.error


def _independent(selection: Selection, included: int) -> NDArray[np.bool_]:
    """Which picks add anything: an included one may not."""
    kept = np.ones(len(selection.indices), bool)
    if included:
        rows = take(selection.factor[:, :included], selection.indices[:included])
        kept[:included] = on_host(namespace(rows).linalg.diagonal(rows)) != 0
    return kept


def _estimate(features: FeatureMap, survey: Survey, X: Array) -> float:
    """The relative error of `features`, from rows that had no part in choosing them."""
    draw = survey.held_out
    rows = Centres(features.centres.kernel_of, draw.points[: draw.size], None).kernel(X).X
    captured = on_host(squared_norms(features.evaluator(X)(rows), 1))
    shares = draw.weights * (draw.diagonal - captured).clip(min=0) / survey.trace

    # Horvitz and Thompson's estimate, and its variance.
    counts = draw.counts
    rounding = features.rank * epsilon(draw.points)
    return Estimate(counts @ shares, math.sqrt(counts * (counts - 1) @ shares**2) + rounding)


def _with_spanned(found: Landmarks, shards: RowShards, request: Request) -> Landmarks:
    """Put back the included rows that earlier ones span, each with a feature that is zero."""
    centres = found.features.centres
    useful = centres.indices
    assert useful is not None
    if np.isin(request.include, useful).all():
        return found
    assert found.errors is not None
    free = useful[~np.isin(useful, request.include)]
    indices = np.append(request.include, free)[: request.k]
    places = (useful[:, None] == indices).astype(float)
    errors = np.append(1.0, found.errors)[np.cumsum(places.any(axis=0))]
    centres = replace(centres, points=rows_at(shards, indices), indices=indices)
    features = FeatureMap(centres, places.T @ found.features.transform @ places, True)
    reason = "k" if len(indices) == request.k else found.stop_reason
    return Landmarks(features, float(errors[-1]), errors, reason, plan=found.plan)
