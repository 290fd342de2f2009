"""From frames of features to a coarse kinetic model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, to_host
from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.markov.build.likelihood import estimate_chain
from colsel.markov.checks import check_count, check_lag
from colsel.markov.compression import Compression, compress
from colsel.markov.estimate.merging import merge_cells
from colsel.markov.labels import as_names

_FRAMES_PER_CLUSTER = 100
_LLOYD_STEPS = 12
_KINETIC_VARIANCE = 0.95
_MOST_MODES = 10
_DEPENDENT = 1e-6  # directions of less variance, among standardized features, are left out
_TILE = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Kinetics:
    """A coarse model of continuous trajectories, which can label new frames.

    Attributes:
        model: The compressed chain of microstates. A microstate is one cell or several, and its
            label is the number of its most central cell.
        mean: The features' mean.
        modes: features × d; a frame's slow coordinates are (frame − mean) @ modes.
        centers: The slow coordinates of the centre of each cell of the clustering.
        cell_states: The microstate that each cell belongs to.
        trajectories: The microstate of every frame that was learned from.
        representatives: For each macrostate, the (trajectory, frame) nearest its pick's centre.
        lag: In frames.
        dt: The time between frames.
        feature_names: The columns, if it learned from DataFrames. Those of new frames go by name.
    """

    model: Compression
    mean: Floats
    modes: Floats
    centers: Floats
    cell_states: Indices
    trajectories: tuple[Indices, ...]
    representatives: Indices
    lag: int
    dt: float
    feature_names: NDArray[Any] | tuple[()] = ()

    def __repr__(self) -> str:
        features, modes = self.modes.shape
        return (
            f"Kinetics({features} features, {modes} slow modes, {len(self.centers)} cells, "
            f"{len(self.model.full)} microstates, {len(self.model.indices)} macrostates)"
        )

    def embed(self, frames: Any) -> Floats:
        """The slow coordinates of `frames`, slowest first."""
        features = len(self.mean)
        frames = _as_frames(frames, "frames", self.feature_names, features)
        if frames.shape[1] != features:
            raise InputError(f"frames has {frames.shape[1]} features, but the model has {features}")
        return _project(frames, self.mean, self.modes)

    def microstates(self, frames: Any) -> Indices:
        """The label of the microstate of each frame: that of the nearest cell."""
        return self.cell_states[_nearest(self.embed(frames), self.centers)]

    def _per_frame(self, values: NDArray[Any], frames: Any) -> np.ma.MaskedArray[Any, Any]:
        by_center = np.ma.masked_all((len(self.centers), *values.shape[1:]), values.dtype)
        by_center.data[...] = 0
        by_center[self.model.full.labels] = values
        return by_center[self.microstates(frames)]

    def memberships(self, frames: Any) -> np.ma.MaskedArray[Any, Any]:
        """Each frame's chance of reaching each pick first; masked in a dropped microstate."""
        return self._per_frame(self.model.committors, frames)

    def assign(self, frames: Any) -> np.ma.MaskedArray[Any, Any]:
        """Each frame's most likely macrostate. The frames need not be in any order."""
        return self._per_frame(self.model.assignments, frames)

    def transform(self, trajectory: Any) -> np.ma.MaskedArray[Any, Any]:
        """For each frame of a trajectory, the macrostate whose pick it visited last."""
        return self.model.transform(self.microstates(trajectory))


def _as_frames(frames: Any, name: str, columns: Any, features: int = 1) -> NDArray[Any]:
    if len(columns) and hasattr(frames, "columns") and list(frames.columns) != list(columns):
        if missing := [column for column in columns.tolist() if column not in frames.columns]:
            raise InputError(f"{name} lacks the columns {missing}")
        frames = frames[columns.tolist()]
    frames = to_host(as_floats(frames, name))
    if frames.ndim == 1:
        frames = frames[:, None] if features == 1 else frames[None]
    if frames.ndim != 2 or 0 in frames.shape or frames.dtype.kind == "c":
        raise InputError(f"{name} must be real, frames × features, not of shape {frames.shape}")
    require_finite(frames, name)
    return frames


def _project(frames: NDArray[Any], mean: Floats, modes: Floats) -> Floats:
    parts = tiles(len(frames), _TILE // len(mean))
    return np.concatenate([(frames[part] - mean) @ modes for part in parts])


def _nearest(points: Floats, centers: Floats) -> Indices:
    halved, found = (centers**2).sum(axis=1) / 2, np.empty(len(points), np.intp)
    for part in tiles(len(points), _TILE // len(centers)):
        closeness = points[part] @ centers.T
        closeness -= halved
        found[part] = closeness.argmax(axis=1)
    return found


def _slow_modes(runs: list[NDArray[Any]], lag: int, dim: int | None) -> tuple[Floats, Floats]:
    """The mean and the kinetic map of reversible TICA. The features' units drop out.

    With S and D the Gram matrices of the sums and the differences of frames one lag apart, the
    covariance is S + D and the lagged covariance S − D, up to a common factor.
    """
    stride = -(-sum(map(len, runs)) // 1000)
    sample = np.concatenate([run[::stride] for run in runs], dtype=float)
    centre, spread = sample.mean(axis=0), abs(sample).max(axis=0)
    width, count = len(centre), sum(max(len(run) - lag, 0) for run in runs)
    require_memory(48.0 * width**2, f"learning from {width:,} features", "give fewer features")
    scale = np.ldexp(1.0, -np.frexp(spread)[1].clip(-1000, 1000))
    sums, differences, mean = np.zeros((width, width)), np.zeros((width, width)), np.zeros(width)
    for run in runs:
        for part in tiles(len(run) - lag, max(_TILE // width, 2 * width, 4 * lag)):
            block = run[part.start : part.stop + lag] - centre
            block *= scale
            plus, minus = block[lag:] + block[:-lag], block[lag:] - block[:-lag]
            sums += plus.T @ plus
            differences += minus.T @ minus
            mean += np.ones(len(plus)) @ plus / (2 * count)
    sums = sums / (4 * count) - np.outer(mean, mean)
    differences /= 4 * count
    variances = sums.diagonal() + differences.diagonal()
    if not (varies := variances > 1e-12 * mean**2).any():
        raise InputError("the frames are all the same")
    units = varies / np.sqrt(np.where(varies, variances, 1))
    lengths, axes = np.linalg.eigh(units[:, None] * (sums + differences) * units)
    white = units[:, None] * axes[:, lengths > _DEPENDENT] / np.sqrt(lengths[lengths > _DEPENDENT])
    correlations, turn = np.linalg.eigh(white.T @ (sums - differences) @ white)
    order = np.argsort(-abs(correlations))
    if dim is None:
        variance = np.cumsum(correlations[order] ** 2)
        dim = int(np.searchsorted(variance, _KINETIC_VARIANCE * variance[-1])) + 1
        dim = min(max(dim, 2), _MOST_MODES)
    modes = scale[:, None] * (white @ (turn * correlations)[:, order[:dim]])
    return centre + mean / scale, modes


def _cluster(embedded: list[Floats], count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` centres of a sample of the frames, by a few steps of k-means.

    scikit-learn's `KMeans` can hang after a fork, and leave BLAS serial when calls overlap.
    """
    from sklearn.cluster import kmeans_plusplus

    points = np.concatenate(embedded)
    points = points[rng.choice(len(points), min(len(points), _FRAMES_PER_CLUSTER * count), False)]
    distinct = np.unique(points[: 30 * count], axis=0)
    count = min(count, len(distinct))
    seed = int(rng.integers(2**31))
    centers, _ = kmeans_plusplus(distinct, count, random_state=seed, n_local_trials=2)
    for _ in range(_LLOYD_STEPS):
        cells = _nearest(points, centers)
        sizes = np.bincount(cells, minlength=count)
        sums = np.column_stack([np.bincount(cells, axis, count) for axis in points.T])
        filled = sizes > 0
        centers[filled] = sums[filled] / sizes[filled, None]
    return centers


def learn_kinetics(
    trajectories: Any,
    k: int | None = None,
    *,
    lag: int,
    dt: float = 1.0,
    dim: int | None = None,
    cells: int | None = None,
    merge: bool = True,
    rng: Any = None,
    **options: Any,
) -> Kinetics:
    """Learn slow modes, cluster them into microstates, estimate a chain and compress it.

    The modes come from TICA and the cells from k-means. Cells that the slow dynamics cannot tell
    apart, such as those on a well's floor, form one microstate.

    Args:
        trajectories: An array of frames × features, or a list of them. Give an angle as its sine
            and cosine.
        k: How many macrostates.
        lag: In frames, for the slow modes and for the chain.
        dt: The time between frames. Every time that the model gives is in its unit.
        dim: How many slow modes to keep: by default, from 2 to 10, holding 95% of the kinetic
            variance.
        cells: How many clusters: by default √frames / 2, and at most 300.
        merge: Whether to join cells into microstates. Without it, the coarse chain is too slow
            wherever a pick is a small part of its well.
        rng: A seed or a NumPy generator.
        **options: Those of `compress`.
    """
    check_lag(lag, dt)
    lag, rng = int(lag), np.random.default_rng(rng)
    many = getattr(trajectories, "ndim", 0) == 3 or (
        isinstance(trajectories, list | tuple)
        and len(trajectories) > 0
        and (np.ndim(trajectories[0]) == 2 or hasattr(trajectories[0], "__array__"))
        and np.ndim(trajectories[0]) > 0
    )
    given = list(trajectories) if many else [trajectories]
    columns = as_names(given[0].columns) if given and hasattr(given[0], "columns") else ()
    runs = [
        _as_frames(run, f"trajectories[{i}]" if many else "trajectories", columns)
        for i, run in enumerate(given)
    ]
    if len(widths := {run.shape[1] for run in runs}) > 1:
        raise InputError(f"the trajectories differ in their number of features: {sorted(widths)}")
    if (longest := max(map(len, runs))) <= lag + 1:
        raise InputError(f"lag = {lag} is too long: the longest trajectory has {longest} frames")
    frames = sum(map(len, runs))
    dim = dim if dim is None else check_count(dim, "dim", runs[0].shape[1])
    if cells is None:
        cells = max(min(int(np.sqrt(frames) / 2), 300), min(2 * (k or 1), frames))
    check_count(cells, "cells", frames)
    k = k if k is None else check_count(k, "k", cells)
    mean, modes = _slow_modes(runs, lag, dim)
    embedded = [_project(run, mean, modes) for run in runs]
    centers = _cluster(embedded, cells, rng)
    visited = [_nearest(points, centers) for points in embedded]
    chain, states, discrete = estimate_chain(visited, lag, dt=dt), np.arange(len(centers)), visited
    if merge:
        groups = merge_cells(chain, k, options.get("timescale"))
        for group in range(groups.max() + 1):
            members = chain.labels[groups == group]
            middle = np.average(centers[members], 0, chain.stationary[groups == group])
            states[members] = members[_nearest(middle[None], centers[members])]
        discrete = [states[run] for run in visited]
        chain = estimate_chain(discrete, lag, dt=dt)
    model = compress(chain, k, rng=rng, **options)
    nearest = np.array([_representative(embedded, visited, centers, cell) for cell in model.labels])
    return Kinetics(
        model, mean, modes, centers, states, tuple(discrete), nearest, lag, float(dt), columns
    )


def _representative(
    embedded: list[Floats], discrete: list[Indices], centers: Floats, state: int
) -> tuple[int, int]:
    candidates = []
    for run, (points, states) in enumerate(zip(embedded, discrete, strict=True)):
        if (inside := np.flatnonzero(states == state)).size:
            distances = ((points[inside] - centers[state]) ** 2).sum(axis=1)
            candidates.append((distances.min(), run, int(inside[distances.argmin()])))
    return min(candidates)[1:]
