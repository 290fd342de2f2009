"""Landmarks of a kernel matrix, selected with no array of n rows and k columns.

The loop runs on a weighted sample of rows whose size depends on k alone. Between its stages a pass
over the data gives every row's exact residual, by which the sample is drawn again. So a rare
cluster that one sample missed stands out in the next. A small job skips all that, and keeps its
factor.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
from colsel._base.checks import check_constraints, check_size
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.threads import serial_blas
from colsel.operators.features import Centres, FeatureMap, KernelOf, on_own_threads, tabulated
from colsel.operators.psd import psd_operator
from colsel.operators.shards import (
    InMemory,
    RowShards,
    Shard,
    host_rows,
    reference_of,
    rows_at,
    stack_rows,
)
from colsel.selection.loop import Selection, StopReason, select
from colsel.selection.survey import Draw, Need, Survey, survey_shard

_LEAST_SAMPLE = 2000
_FRESH = 0.5
"""While this much of the trace is left, a pass would draw much the same sample."""
_STALE = 1e-4
"""Once the error falls by this factor, the sample no longer follows the residual."""
_SMALL_FACTOR = 2**22
_COSTLY_FACTOR = 2**25
"""The most entries of a factor that is kept, to save passes over cheap or costly entries."""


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

    def view(self, shards: RowShards) -> tuple[RowShards, FeatureMap]:
        """Rows and a map that give the features of the selected-from `shards` at least cost."""
        if self.factor is None or not self.features.rank:
            return shards, self.features
        assert isinstance(shards, InMemory)
        return tabulated(shards.whole, self.factor)


def _independent(selection: Selection, included: int) -> NDArray[np.bool_]:
    """Which picks add anything: an included one may not."""
    kept = np.ones(len(selection.indices), bool)
    if included:
        rows = take(selection.factor[:, :included], selection.indices[:included])
        kept[:included] = on_host(namespace(rows).linalg.diagonal(rows)) != 0
    return kept


def _extend(
    centres: Centres, draw: Draw, X: Array, k: int, floors: tuple[float, float], **options: Any
) -> tuple[Centres, float]:
    """`centres` and further picks from the sample, to `k` in all; and the sample's error.

    It stops sooner where the residual trace falls to one of `floors`: that at which the sample is
    stale, and that which is wanted.
    """
    assert centres.indices is not None
    old, (_, _, weights, diagonal) = len(centres), draw.table[: draw.size].T
    # Pivoting looks at single entries, so a row must not count for those it stands for.
    pivoting = options["method"] == "diagonal"
    weights = weights if pivoting else weights * draw.counts
    points = stack_rows(centres.points, draw.points[: draw.size])
    K = Centres(centres.kernel_of, points, None).kernel(X)
    # The old landmarks have no residual, so they need only a weight that is not zero.
    weights = np.append(np.full(old, weights.min()), weights)
    stale, wanted = np.array(floors) / (weights @ np.append(on_host(K.diagonal())[:old], diagonal))
    tol = float(wanted) if wanted and not pivoting else None
    operator, _ = psd_operator(K.scaled(like(np.sqrt(weights / weights.max()), K.reference)))
    run, k = partial(select, operator, include=np.arange(old), **options), min(k, K.n)
    found = run(k=k, tol=tol)
    if len(found.indices) == old and found.stop_reason == "tol":  # the sample understates the error
        found = run(k=min(k, old + old // 8 + 1))
    kept = _independent(found, old)
    if not (pivoting or options["refine"]):
        kept[old + 1 :] &= found.errors[old:-1] > stale
    picks = found.indices[kept]
    indices = np.append(centres.indices, draw.indices)[picks]
    return Centres(centres.kernel_of, points[picks], indices), found.error


def _estimate(features: FeatureMap, survey: Survey, X: Array) -> float:
    """The relative error of `features`, from rows that had no part in choosing them."""
    draw = survey.held_out
    _, _, weights, diagonal = draw.table[: draw.size].T
    rows = Centres(features.centres.kernel_of, draw.points[: draw.size], None).kernel(X).X
    captured = on_host(squared_norms(features.evaluator(X)(rows), 1))
    shares = weights * (diagonal - captured).clip(min=0) / survey.trace
    return Estimate(draw.counts @ shares, math.sqrt(draw.counts * (draw.counts - 1) @ shares**2))


def _in_one_stage(
    whole: Shard, kernel_of: KernelOf | None, k: int | None, **options: Any
) -> Landmarks:
    """Selection on all the rows, for few of them or for a kernel matrix that is stored anyway."""
    X, xp = whole.X, namespace(whole.X)
    K = X if kernel_of is None else kernel_of(X)
    if whole.weights is not None:
        roots = xp.sqrt(whole.weights)
        K = X * roots[:, None] * roots if kernel_of is None else K.scaled(roots)
    operator, scale = psd_operator(K)
    found = select(operator, k, **options)
    centres = Centres(kernel_of, host_rows(X, found.indices), found.indices)
    factor = found.factor if scale == 1 else found.factor / math.sqrt(scale)
    if whole.weights is not None:
        factor = factor / xp.where(roots > 0, roots, 1.0)[:, None]
    factor = xp.astype(factor, centres.blank(X).dtype, copy=False)
    lower = on_host(take(factor, found.indices))
    costly = getattr(K, "costly", False)
    features = FeatureMap.ordered(centres, X, lower @ adjoint(lower) if costly else None)
    # The map's raised diagonal shows where the landmarks are nearly dependent.
    gaps = abs(lower.diagonal() * features.transform.diagonal() - 1)
    if gaps.max(initial=0) > epsilon(factor) ** 0.5:
        factor = factor @ like(adjoint(lower) @ features.transform, factor)
    return Landmarks(features, found.error, found.errors, found.stop_reason, factor)


def _with_spanned(
    found: Landmarks, shards: RowShards, include: Indices, k: int | None
) -> Landmarks:
    """Put back the included rows that earlier ones span, each with a feature that is zero."""
    centres, useful = found.features.centres, found.features.centres.indices
    assert useful is not None
    if np.isin(include, useful).all():
        return found
    assert found.errors is not None
    indices = np.append(include, useful[~np.isin(useful, include)])[:k]
    places = (useful[:, None] == indices).astype(float)
    errors = np.append(1.0, found.errors)[np.cumsum(places.any(axis=0))]
    centres = replace(centres, points=rows_at(shards, indices), indices=indices)
    features = FeatureMap(centres, places.T @ found.features.transform @ places, True)
    reason = "k" if len(indices) == k else found.stop_reason
    return Landmarks(features, float(errors[-1]), errors, reason)


def select_landmarks(
    shards: RowShards,
    kernel_of: KernelOf | None,
    k: int | None = None,
    *,
    tol: float | None = None,
    method: str = "nuclear",
    include: Any = (),
    exclude: Any = (),
    refine: bool = False,
    rng: Any = None,
    progress: bool | None = None,
    measure: bool = False,
    rows_each: int = 3,
    steer: Callable[[FeatureMap], Need | None] | None = None,
) -> Landmarks:
    """Pick `k` rows as landmarks, or as many as bring the relative trace error to `tol`.

    It takes passes at 0, k/16 (unless the error has hardly fallen) and k/4 landmarks, and one more
    for each further factor of 10⁴ by which the error falls. With `tol` or `measure`, a last pass
    makes the errors exact.
    `refine` swaps the picks of the last stage. Samples hold `rows_each` rows for each landmark.
    `steer` tells from the landmarks so far which rows need more, in place of the trace alone.
    Without `kernel_of`, the rows are those of a kernel matrix in memory.
    """
    n, rng = shards.shape[0], np.random.default_rng(rng)
    check_size(k, tol, n, "rows")
    include, exclude = check_constraints(include, exclude, n, k)
    if k is not None:
        require_memory((rows_each + 3) * 8.0 * k * k, f"selecting {k:,} landmarks", "ask for fewer")
    options: dict[str, Any] = {"tol": tol, "method": method, "refine": refine}
    options |= {"rng": rng, "progress": progress}
    if isinstance(shards, InMemory) and not len(include):
        few = n <= max(rows_each * (k or 0), _LEAST_SAMPLE) + (k or 0)
        if kernel_of is None or few or n * (k or n) <= _room(shards, kernel_of, bool(steer)):
            with on_own_threads(shards) if kernel_of else nullcontext():
                return _in_one_stage(shards.whole, kernel_of, k, exclude=exclude, **options)
    if kernel_of is None:
        raise InputError("a precomputed kernel must be in memory: pass the points instead")
    measure = measure or bool(len(include) or len(exclude))
    found = _in_stages(shards, kernel_of, k, include, exclude, measure, rows_each, steer, **options)
    return _with_spanned(found, shards, include, k)


def _room(shards: InMemory, kernel_of: KernelOf, steered: bool) -> int:
    """How many entries a factor may have. Steering needs stages."""
    if steered:
        return 0
    return _COSTLY_FACTOR if kernel_of(shards.whole.X[:1, :]).costly else _SMALL_FACTOR


def _in_stages(
    shards: RowShards,
    kernel_of: KernelOf,
    k: int | None,
    include: Indices,
    exclude: Indices,
    measure: bool,
    rows_each: int,
    steer: Callable[[FeatureMap], Need | None] | None,
    **options: Any,
) -> Landmarks:
    """Selection on samples, with a pass before each."""
    n, tol, progress = shards.shape[0], options.pop("tol"), options.pop("progress")
    rng, refine = options["rng"], options["refine"]
    points = rows_at(shards, include if len(include) else np.zeros(1, np.intp))[: len(include)]
    X = reference_of(shards, points)
    centres, limit = Centres(kernel_of, points, include), k or n - len(exclude)
    with progress_bar(progress, k) as report, serial_blas() if is_numpy(X) else nullcontext():
        while True:
            features, count = FeatureMap.ordered(centres, X), len(centres)
            goal = _next_goal(count, limit, tol is not None)
            size = max(rows_each * goal, _LEAST_SAMPLE) if count < limit else 0
            assert centres.indices is not None
            barred, seed = np.append(exclude, centres.indices), int(rng.integers(2**63))
            need = steer(features) if steer and 0 < count < limit else None
            surveyor = partial(survey_shard, features, need, size, barred, seed)
            survey = shards.reduce(surveyor, Survey.merge)
            errors = survey.errors
            if tol is not None and count and errors[-1] <= tol:
                count = min(count, max(len(include), 1 + int(np.argmax(errors[1:] <= tol))))
                return Landmarks(features.first(count), errors[count], errors[1 : count + 1], "tol")
            if count < limit and len(survey.sample.indices):
                # Aim past `tol`: the sample flatters its own picks, and a pass cuts the excess.
                floors = _STALE * survey.sampled, 0.6 * (tol or 0) * survey.trace
                options["refine"] = refine and goal == limit
                extend = partial(_extend, draw=survey.sample, X=X, floors=floors, progress=False)
                centres, left = extend(centres, k=goal, **options)
                if left > _FRESH and not steer and len(centres) == goal == limit // 16:
                    goal = _next_goal(goal, limit, tol is not None)
                    centres, _ = extend(centres, k=goal, **options)
                report(len(centres))
            if len(centres) <= count:
                return Landmarks(features, errors[-1], errors[1:], "k" if count == k else "rank")
            if len(centres) == limit and tol is None and not measure:
                features = FeatureMap.ordered(centres, X)
                return Landmarks(features, _estimate(features, survey, X), None, "k")


def _next_goal(count: int, limit: int, open_ended: bool) -> int:
    """How many landmarks to have at the next pass."""
    goal = next((goal for goal in (limit // 16, limit // 4) if goal > 1.5 * count), limit)
    return min(goal, max(3 * count, 256)) if open_ended else goal
