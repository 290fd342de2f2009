"""Read trajectories of features from arrays and DataFrames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import to_host
from colsel._base.checks import as_floats, require_finite
from colsel._base.clock import clock_columns
from colsel._base.errors import InputError
from colsel.markov.build.clocks import Clock, pieces, read_clock
from colsel.markov.labels import as_names


@dataclass(frozen=True)
class Features:
    """Trajectories of features, cut wherever their time restarts or jumps.

    Attributes:
        runs: The unbroken pieces, each frames × features.
        origins: For each piece, the (trajectory, row) of the input at which it starts.
        names: The features' names, if they came from DataFrames.
        clocks: The times of each trajectory of the input.
    """

    runs: list[NDArray[Any]]
    origins: list[tuple[int, int]]
    names: NDArray[Any] | tuple[()]
    clocks: list[Clock | None]


def as_frames(frames: Any, name: str, names: Any, features: int = 1) -> NDArray[Any]:
    """An array of frames × features: a DataFrame's columns `names`, or else all but its times."""
    if hasattr(frames, "columns") and len(names):
        wanted = names.tolist()
        missing = [column for column in wanted if column not in frames.columns]
        if missing:
            raise InputError(f"{name} lacks the columns {missing}")
        if list(frames.columns) != wanted:
            frames = frames[wanted]
    elif clock_columns(frames):
        frames = frames.drop(columns=frames.columns[clock_columns(frames)])

    frames = to_host(as_floats(frames, name))
    if frames.ndim == 1:  # many frames of one feature, or one frame of many
        frames = frames[:, None] if features == 1 else frames[None]
    if frames.ndim != 2 or 0 in frames.shape or frames.dtype.kind == "c":
        raise InputError(f"{name} must be real, frames × features, not of shape {frames.shape}")
    require_finite(frames, name)
    return frames


def _holds_many(trajectories: Any) -> bool:
    """Whether this is several trajectories. A list of plain lists of numbers is one."""
    if getattr(trajectories, "ndim", 0) == 3:
        return True
    if not isinstance(trajectories, list | tuple) or not trajectories:
        return False
    first = trajectories[0]
    return np.ndim(first) == 2 or (hasattr(first, "__array__") and np.ndim(first) > 0)


def read_features(trajectories: Any) -> Features:
    """The checked frames of one trajectory or of many."""
    many = _holds_many(trajectories)
    given = list(trajectories) if many else [trajectories]
    if not given:
        raise InputError("the trajectories have no frames")
    clocks = [read_clock(table) for table in given]
    names: NDArray[Any] | tuple[()] = ()
    if hasattr(given[0], "columns"):
        times = {column for clock in clocks if clock for column in clock.columns}
        names = as_names([column for column in given[0].columns if column not in times])

    runs = []
    origins = []
    for i, (table, clock) in enumerate(zip(given, clocks, strict=True)):
        frames = as_frames(table, f"trajectories[{i}]" if many else "trajectories", names)
        row = 0
        for piece in pieces(frames, clock):
            runs.append(piece)
            origins.append((i, row))
            row += len(piece)
    widths = {run.shape[1] for run in runs}
    if len(widths) > 1:
        raise InputError(f"the trajectories differ in their number of features: {sorted(widths)}")
    return Features(runs, origins, names, clocks)
