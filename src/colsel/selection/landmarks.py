"""Landmarks of a kernel matrix, selected with no array of n rows and k columns.

The loop runs on a weighted sample of rows whose size depends on k alone. Between its stages a pass
over the data gives every row's exact residual, by which the sample is drawn again. So a rare
cluster that one sample missed stands out in the next.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    host_dtype,
    is_numpy,
    largest,
    like,
    namespace,
    on_host,
    put,
    squared_norms,
    squares,
    take,
)
from colsel._base.checks import check_constraints, check_size
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.threads import serial_blas
from colsel.operators.features import Centres, FeatureMap, KernelOf, over_tiles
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
from colsel.selection.guard import Guard
from colsel.selection.loop import Selection, StopReason, select

_LEAST_SAMPLE = 2000
_HELD_OUT = 400
_STALE = 1e-4
"""Once the error falls by this factor, the sample no longer follows the residual."""
_SMALL = 1e-5
"""Favouring rows with less of their diagonal left would give nearly dependent landmarks."""

Need: TypeAlias = Callable[[Array, Array], Array]
"""From some rows' features and targets to how much each row needs further landmarks."""


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Selected rows, as `features.centres`, and their weighted trace error relative to tr K."""

    features: FeatureMap
    error: float
    """An `Estimate` if no pass followed the last picks."""
    errors: NDArray[np.float64] | None
    """The error after each pick, where it is exact."""
    stop_reason: StopReason


@dataclass(frozen=True)
class _Draw:
    """A priority sample (Duffield, Lund and Thorup): the rows of highest mass / uniform number.

    It holds `size` + 1 rows, highest first, of which the last only sets the threshold. Unlike
    independent draws it never spends itself on a few heavy rows, and two of them merge exactly.
    """

    size: int
    indices: Indices
    points: Array
    table: NDArray[np.float64]
    """Each row's priority, mass, weight and kernel diagonal."""

    def merge(self, other: "_Draw") -> "_Draw":
        table = np.concatenate([self.table, other.table])
        top = np.argsort(-table[:, 0], kind="stable")[: self.size + 1]
        indices = np.append(self.indices, other.indices)[top]
        return _Draw(self.size, indices, stack_rows(self.points, other.points)[top], table[top])

    @property
    def counts(self) -> NDArray[np.float64]:
        """How many rows each of the first `size` stands for."""
        threshold = self.table[self.size, 0] if len(self.table) > self.size else 0.0
        return np.maximum(1, threshold / self.table[: self.size, 1])


@dataclass(frozen=True)
class _Survey:
    """What a pass finds: the weighted traces of K and of its residual, and two samples."""

    trace: float
    residual: float
    gains: NDArray[np.float64]
    """What each landmark takes from the trace."""
    sampled: float
    """The residual trace under the weights of `sample`."""
    sample: _Draw
    held_out: _Draw

    def merge(self, other: "_Survey") -> "_Survey":
        sums = self.trace + other.trace, self.residual + other.residual, self.gains + other.gains
        draws = self.sample.merge(other.sample), self.held_out.merge(other.held_out)
        return _Survey(*sums, self.sampled + other.sampled, *draws)

    @property
    def errors(self) -> NDArray[np.float64]:
        """The relative error before any landmark and after each."""
        later = np.append(np.cumsum(self.gains[::-1])[::-1], 0)
        return (max(self.residual, 0) + later) / (self.trace or 1.0)


def _survey(
    features: FeatureMap, need: Need | None, size: int, barred: Indices, seed: int, shard: Shard
) -> _Survey:
    """One shard's residual diagonal, summed and sampled. The `barred` rows are not drawn."""
    X, xp, centres = shard.X, namespace(shard.X), features.centres
    assert centres.kernel_of is not None
    function = (centres.kernel(X) if len(centres) else centres.kernel_of(X[:1, :])).function
    evaluate = features.evaluator(X)

    def measure(rows: slice) -> tuple[Array, Array, Array, Array]:
        points = take(X, rows)
        if function.trusted:
            diagonal = xp.ones(points.shape[0], dtype=weights.dtype, device=weights.device)
        else:
            diagonal = centres.kernel_of(points).diagonal()  # type: ignore[misc]
        values = evaluate(points)
        parts, needs = squares(values), need(values, take(shard.y, rows)) if need else None
        return diagonal, diagonal - xp.sum(parts, axis=1), weights[rows] @ parts, needs

    weights = like(np.ones(X.shape[0]), X) if shard.weights is None else shard.weights
    diagonals, residuals, gains, needs = zip(*over_tiles(measure, X, len(centres)), strict=True)
    diagonal, residual = (xp.astype(xp.concat(v), xp.float64) for v in (diagonals, residuals))
    weights = xp.astype(weights, xp.float64)
    mass = xp.where(residual > Guard.of(host_dtype(X)).live * diagonal, weights * residual, 0.0)
    local = barred - shard.start
    mass = put(mass, local[(local >= 0) & (local < X.shape[0])], 0.0)
    rng = np.random.default_rng([seed, shard.start])

    def draw(count: int, weights: Array, mass: Array) -> _Draw:
        priority = mass / like(1 - rng.random(X.shape[0]), mass)
        top = largest(priority, count + 1)
        table = xp.stack([take(v, top) for v in (priority, mass, weights, diagonal)], axis=1)
        return _Draw(count, top + shard.start, host_rows(X, top), on_host(table))

    trace, left = (float(xp.sum(weights * v)) for v in (diagonal, residual))
    stress, sampled = 1.0, left
    if need and (live := on_host(residual[mass > 0])).size:
        # Landmarks can take no more from a row than its misfit, however large its residual is.
        usual = max(float(np.median(live)), _SMALL * float(xp.mean(diagonal)))
        cap = 1 + xp.abs(residual) / usual
        stress = xp.astype(xp.concat(needs), xp.float64) / cap
        sampled = float(xp.sum(stress * mass))
    draws = draw(size, stress * weights, stress * mass), draw(_HELD_OUT, weights, mass)
    return _Survey(trace, left, on_host(xp.stack(gains)).sum(axis=0), sampled, *draws)


def _weighted(K: Any, weights: Array | None, k: int | None, **options: Any) -> Selection:
    """`select` on a `Kernel`, in whose trace error the points have `weights`."""
    if weights is not None:
        K = K.scaled(namespace(weights).sqrt(weights))
    return select(psd_operator(K)[0], k, **options)


def _independent(selection: Selection, included: int) -> NDArray[np.bool_]:
    """Which picks add anything: an included one may not."""
    kept = np.ones(len(selection.indices), bool)
    if included:
        rows = take(selection.factor[:, :included], selection.indices[:included])
        kept[:included] = on_host(namespace(rows).linalg.diagonal(rows)) != 0
    return kept


def _extend(
    centres: Centres, draw: _Draw, X: Array, k: int, floors: tuple[float, float], **options: Any
) -> Centres:
    """`centres` and further picks from the sample, to `k` in all.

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
    weights, k = like(weights / weights.max(), K.reference), min(k, K.n)
    found = _weighted(K, weights, k, tol=tol, include=np.arange(old), **options)
    if len(found.indices) == old and found.stop_reason == "tol":  # the sample understates the error
        found = _weighted(K, weights, min(k, old + old // 8 + 1), include=np.arange(old), **options)
    kept = _independent(found, old)
    if not (pivoting or options["refine"]):
        kept[old + 1 :] &= found.errors[old:-1] > stale
    picks = found.indices[kept]
    return Centres(
        centres.kernel_of, points[picks], np.append(centres.indices, draw.indices)[picks]
    )


def _estimate(features: FeatureMap, survey: _Survey, X: Array) -> float:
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
    X, weights = whole.X, whole.weights
    if kernel_of is not None:
        found = _weighted(kernel_of(X), weights, k, **options)
    else:
        roots = None if weights is None else namespace(X).sqrt(weights)
        found = _weighted(X if roots is None else X * roots[:, None] * roots, None, k, **options)
    kept = _independent(found, len(options["include"]))
    centres = Centres(kernel_of, host_rows(X, found.indices[kept]), found.indices[kept])
    features = FeatureMap.ordered(centres, X)
    return Landmarks(features, found.error, found.errors[kept], found.stop_reason)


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

    It takes three passes, at 0, k/16 and k/4 landmarks, and one more for each further factor of
    10⁴ by which the error falls. With `tol` or `measure`, a last pass makes the errors exact.
    `refine` swaps the picks of the last stage. Samples hold `rows_each` rows for each landmark.
    `steer` tells from the landmarks so far which rows need more, in place of the trace alone.
    Without `kernel_of`, the rows are those of a kernel matrix in memory.
    """
    n, rng = shards.shape[0], np.random.default_rng(rng)
    check_size(k, tol, n, "rows")
    include, exclude = check_constraints(include, exclude, n, k)
    if k is not None:
        require_memory((rows_each + 3) * 8.0 * k * k, f"selecting {k:,} landmarks", "ask for fewer")
    few = n <= max(rows_each * (k or 0), _LEAST_SAMPLE) + (k or 0)
    if isinstance(shards, InMemory) and (kernel_of is None or few):
        options = {"method": method, "include": include, "exclude": exclude, "rng": rng}
        options |= {"tol": tol, "refine": refine, "progress": progress}
        return _in_one_stage(shards.whole, kernel_of, k, **options)
    if kernel_of is None:
        raise InputError("a precomputed kernel must be in memory: pass the points instead")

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
            surveyor = partial(_survey, features, need, size, barred, seed)
            survey = shards.reduce(surveyor, _Survey.merge)
            errors = survey.errors
            if tol is not None and count and errors[-1] <= tol:
                count = min(count, max(len(include), 1 + int(np.argmax(errors[1:] <= tol))))
                return Landmarks(features.first(count), errors[count], errors[1 : count + 1], "tol")
            if count < limit and len(survey.sample.indices):
                # Aim past `tol`: the sample flatters its own picks, and a pass cuts the excess.
                floors = _STALE * survey.sampled, 0.6 * (tol or 0) * survey.trace
                options = {"method": method, "refine": refine and goal == limit, "rng": rng}
                centres = _extend(
                    centres, survey.sample, X, goal, floors, progress=False, **options
                )
                report(len(centres))
            if len(centres) <= count:
                return Landmarks(features, errors[-1], errors[1:], "k" if count == k else "rank")
            if len(centres) == limit and tol is None and not measure and not len(exclude):
                features = FeatureMap.ordered(centres, X)
                return Landmarks(features, _estimate(features, survey, X), None, "k")


def _next_goal(count: int, limit: int, open_ended: bool) -> int:
    """How many landmarks to have at the next pass."""
    goal = next((goal for goal in (limit // 16, limit // 4) if goal > 1.5 * count), limit)
    return min(goal, max(3 * count, 256)) if open_ended else goal
