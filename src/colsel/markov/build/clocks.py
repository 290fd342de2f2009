"""What a DataFrame's column of times says: the time between frames, and where a run breaks off."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.clock import clock_columns, is_clock, unbroken_runs
from colsel._base.errors import InputError

_SAME_STEP = 1e-2
"""The mean steps of two tables agree to this, relatively, however coarsely times are printed."""


@dataclass(frozen=True)
class Clock:
    """The times of one table, in the column or index called `name`.

    Attributes:
        columns: The names of all its columns of times or frame numbers, which are not data.
        step: The usual time between frames, or None if they are unevenly spaced.
        breaks: The rows at which time restarts or jumps.
    """

    name: Any
    columns: list[Any]
    step: float | None
    breaks: list[int]


def read_clock(table: Any) -> Clock | None:
    """The clock of a DataFrame, from a column or else from its index; or None if it has none."""
    if not hasattr(table, "iloc") or table.ndim != 2:
        return None
    positions = clock_columns(table)
    candidates = [table.iloc[:, j] for j in positions]
    if is_clock(table.index.name, table.index.to_numpy()):
        candidates.append(table.index)
    if not candidates:
        return None
    times = min(candidates, key=_counts_frames)
    breaks, step = unbroken_runs(times.to_numpy(dtype=float))
    columns = [table.columns[j] for j in positions]
    return Clock(times.name, columns, step, breaks)


def _counts_frames(times: Any) -> bool:
    """Whether a column numbers frames or steps. A column of real times is preferred to it."""
    heading = times.name.lower()
    return "frame" in heading or "step" in heading


def pieces(frames: Any, clock: Clock | None) -> list[Any]:
    """The unbroken runs in an array that has a row for each time of `clock`."""
    if clock is None:
        return [frames]
    return np.split(frames, clock.breaks)


def _even_step(clock: Clock) -> float:
    if clock.step is None:
        raise InputError(
            f"the times in {clock.name!r} do not rise by equal steps, so a lag in frames is no "
            "fixed time: resample the frames evenly"
        )
    return clock.step


def frame_time(clocks: list[Clock | None], dt: float | None) -> tuple[float, list[str]]:
    """`dt` if it is given, or else the tables' common step, or else 1; and notes that say so."""
    found = [clock for clock in clocks if clock is not None]
    if not found:
        return (1.0 if dt is None else dt), []
    first = found[0]
    first_step = _even_step(first)
    for step in map(_even_step, found):
        if abs(step - first_step) > _SAME_STEP * first_step:
            raise InputError(
                f"frames are {first_step:g} apart in one trajectory and {step:g} in another, "
                "so a lag in frames is no fixed time: thin them to one spacing"
            )
    if dt is None:
        dt = first_step
    notes = [f"{first.name!r} is taken as the time and not as data, with dt = {dt:g}"]
    breaks = sum(len(clock.breaks) for clock in found)
    if breaks:
        notes.append(f"a new trajectory begins where time restarts or jumps ({breaks:,} in all)")
    return dt, notes
