"""From frames of features to a coarse kinetic model."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.seeds import seeded
from colsel._base.types import Floats
from colsel.markov.build.clocks import frame_time, pieces, read_clock
from colsel.markov.chain import Chain
from colsel.markov.checks import check_count, check_lag
from colsel.markov.compression import Compression, compress
from colsel.markov.estimate.clustering import cluster, nearest
from colsel.markov.estimate.features import as_frames, read_features
from colsel.markov.estimate.merging import merge_cells
from colsel.markov.estimate.tica import project_frames, slow_modes
from colsel.markov.lumping.lump import lump
from colsel.markov.lumping.model import Lumping
from colsel.markov.network import with_notes

_MOST_CELLS = 300
"""The default's limit: assigning the frames costs in proportion, and finer cells add more noise."""


@dataclass(frozen=True, eq=False, repr=False)
class Kinetics:
    """A coarse model of continuous trajectories, which can label new frames.

    Attributes:
        model: The sets of microstates and the chain between them; or, for the induced model, the
            compressed chain. A microstate is a cell of the clustering. In the induced model it may
            be several, and its label is the number of the most central.
        mean: The features' mean.
        modes: features × d; a frame's slow coordinates are (frame − mean) @ modes.
        centers: The slow coordinates of the centre of each cell of the clustering.
        cell_states: The microstate that each cell belongs to.
        trajectories: The microstate of every frame that was learned from, in unbroken runs.
        representatives: For each macrostate, the (trajectory, row) of the input that is nearest
            the centre of its representative state.
        lag: In frames.
        dt: The time between frames.
        feature_names: The columns, if it learned from DataFrames. Those of new frames go by name.
    """

    model: Lumping | Compression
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
        frames = as_frames(frames, "frames", self.feature_names, features)
        if frames.shape[1] != features:
            raise InputError(f"frames has {frames.shape[1]} features, but the model has {features}")
        return project_frames(frames, self.mean, self.modes)

    def microstates(self, frames: Any) -> Indices:
        """The label of the microstate of each frame: that of the nearest cell."""
        return self.cell_states[nearest(self.embed(frames), self.centers)]

    def _per_frame(self, values: NDArray[Any], frames: Any) -> np.ma.MaskedArray[Any, Any]:
        by_center = np.ma.masked_all((len(self.centers), *values.shape[1:]), values.dtype)
        by_center.data[...] = 0
        by_center[self.model.full.labels] = values
        return by_center[self.microstates(frames)]

    def memberships(self, frames: Any) -> np.ma.MaskedArray[Any, Any]:
        """Each frame's chance of reaching each representative first; masked in a dropped cell."""
        return self._per_frame(self.model.committors, frames)

    def assign(self, frames: Any) -> np.ma.MaskedArray[Any, Any]:
        """Each frame's macrostate. The frames need not be in any order."""
        return self._per_frame(self.model.assignments, frames)

    def transform(self, trajectory: Any) -> np.ma.MaskedArray[Any, Any]:
        """The macrostate of each frame of a trajectory.

        In the induced model that is the one whose pick was visited last. Where a DataFrame's time
        restarts or jumps, earlier visits are forgotten.
        """
        runs = pieces(self.microstates(trajectory), read_clock(trajectory))
        return np.ma.concatenate(self.model.transform(runs))


def learn_kinetics(
    trajectories: Any,
    k: int | None = None,
    *,
    lag: int,
    dt: float | None = None,
    dim: int | None = None,
    cells: int | None = None,
    model: Literal["sets", "induced"] | None = None,
    min_population: float | None = None,
    merge: bool | None = None,
    reversible: bool | None = None,
    tol: float | None = None,
    timescale: float | None = None,
    weights: Any = None,
    include: Any = (),
    exclude: Any = (),
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    rng: Any = None,
    progress: bool | None = None,
) -> Kinetics:
    """Learn slow modes, cluster them into microstates, estimate a chain and `lump` it.

    The modes come from TICA and the cells from k-means. The arguments from `tol` on are those of
    `compress`, and `lump` takes `include`, `rng` and `progress` too.

    Args:
        trajectories: An array or DataFrame of frames × features, or a list of them. Give an angle
            as its sine and cosine. A DataFrame's column of times is no feature, and a new
            trajectory begins where it restarts or jumps.
        k: How many macrostates. For sets, by default those that the timescales suggest.
        lag: In frames, for the slow modes and for the chain.
        dt: The time between frames: by default that of the column of times, or 1. Every time that
            the model gives is in its unit.
        dim: How many slow modes to keep: by default, from 2 to 10, holding 95% of the kinetic
            variance.
        cells: How many clusters: by default √frames / 2, and at most 300.
        model: `"sets"` from `lump`, or the `"induced"` chain from `compress`. The default is sets,
            unless an option is given that only the induced model has.
        min_population: The least population of a set, as for `lump`.
        merge: For the induced model, whether to join the cells that the slow dynamics cannot tell
            apart, as by default. Otherwise its chain is too slow where a pick is part of a well.
        reversible: Whether to impose detailed balance, as for `Chain.from_trajectories`.
        rng: A seed or a NumPy generator.

    Examples:
        >>> import numpy as np
        >>> from colsel.markov import learn_kinetics
        >>> well = np.arange(4000) // 100 % 2
        >>> frames = well + np.random.default_rng(0).normal(0, 0.05, 4000)
        >>> kinetics = learn_kinetics(frames, 2, lag=1, rng=0)
        >>> kinetics.model.chain.stationary.round(1)
        array([0.5, 0.5])
    """
    check_lag(lag, dt)
    lag = int(lag)
    given = {
        "merge": merge is not None,
        "tol": tol is not None,
        "timescale": timescale is not None,
        "weights": weights is not None,
        "exclude": exclude is not None and (np.isscalar(exclude) or len(exclude) > 0),
        "method": method != "nuclear",
        "scores": scores != "auto",
        "refine": refine,
    }
    induced = _is_induced(model, [name for name in given if given[name]], min_population)
    rng = seeded(rng)
    features = read_features(trajectories)
    dt, notes = frame_time(features.clocks, dt)
    runs = features.runs
    longest = max(map(len, runs))
    if longest <= lag + 1:
        raise InputError(f"lag = {lag} is too long: the longest trajectory has {longest} frames")
    frames = sum(map(len, runs))
    if dim is not None:
        dim = check_count(dim, "dim", runs[0].shape[1])
    if cells is None:
        cells = min(int(np.sqrt(frames) / 2), _MOST_CELLS)
        cells = max(cells, min(2 * (k or 1), frames))  # room to choose the picks
    check_count(cells, "cells", frames)
    if k is not None:
        k = check_count(k, "k", cells)

    # Frames become slow coordinates, and those become cells.
    mean, modes = slow_modes(runs, lag, dim)
    embedded = [project_frames(run, mean, modes) for run in runs]
    centers = cluster(embedded, cells, rng)
    visited = [nearest(points, centers) for points in embedded]
    chain = Chain.from_trajectories(visited, lag, dt=dt, reversible=reversible)

    # Cells become microstates, whose chain is estimated afresh. Which cells lie in one well does
    # not depend on the direction of time.
    cell_states = np.arange(len(centers))
    discrete = visited
    if induced and (merge is None or merge):
        reversible = chain.reversible
        if not reversible:
            chain = Chain.from_trajectories(visited, lag, dt=dt, reversible=True)
        cell_states = _central_cells(chain, merge_cells(chain, k, timescale), centers)
        discrete = [cell_states[run] for run in visited]
        chain = Chain.from_trajectories(discrete, lag, dt=dt, reversible=reversible)

    chain = with_notes(chain, *notes)
    coarse: Lumping | Compression
    if induced:
        coarse = compress(
            chain,
            k,
            tol=tol,
            timescale=timescale,
            weights=weights,
            include=include,
            exclude=exclude,
            method=method,
            scores=scores,
            refine=refine,
            rng=rng,
            progress=progress,
        )
    else:
        coarse = lump(
            chain, k, min_population=min_population, include=include, rng=rng, progress=progress
        )
    representatives = [
        _representative(embedded, visited, features.origins, centers, cell)
        for cell in coarse.labels
    ]
    return Kinetics(
        model=coarse,
        mean=mean,
        modes=modes,
        centers=centers,
        cell_states=cell_states,
        trajectories=tuple(discrete),
        representatives=np.array(representatives),
        lag=lag,
        dt=float(dt),
        feature_names=features.names,
    )


def _is_induced(model: str | None, options: list[str], min_population: float | None) -> bool:
    """Whether the induced model is meant, given the `options` that only it has."""
    if model not in (None, "sets", "induced"):
        raise InputError(f"model must be 'sets' or 'induced', not {model!r}")
    if model == "sets" and options:
        raise InputError(f"{options[0]} is an option of the induced model, not of model='sets'")
    induced = model == "induced" or bool(options)
    if induced and min_population is not None:
        cause = options[0] if options else "model='induced'"
        raise InputError(f"min_population is for sets, but {cause} asks for the induced model")
    return induced


def _central_cells(chain: Chain, groups: Indices, centers: Floats) -> Indices:
    """For each cell, the cell nearest the mean of its group. A dropped cell stands for itself."""
    central = np.arange(len(centers))
    for group in range(groups.max() + 1):
        inside = groups == group
        members = chain.labels[inside]
        middle = np.average(centers[members], axis=0, weights=chain.stationary[inside])
        central[members] = members[nearest(middle[None], centers[members])]
    return central


def _representative(
    embedded: list[Floats],
    visited: list[Indices],
    origins: list[tuple[int, int]],
    centers: Floats,
    cell: int,
) -> tuple[int, int]:
    """The (trajectory, row) of the input that is nearest the centre of `cell`."""
    candidates = []
    for points, cells, (trajectory, first_row) in zip(embedded, visited, origins, strict=True):
        inside = np.flatnonzero(cells == cell)
        if inside.size:
            distances = ((points[inside] - centers[cell]) ** 2).sum(axis=1)
            row = first_row + int(inside[distances.argmin()])
            candidates.append((distances.min(), trajectory, row))
    _, trajectory, row = min(candidates)
    return trajectory, row
