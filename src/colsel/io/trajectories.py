"""Read trajectories of states or of features, split wherever their times restart."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import is_sparse
from colsel._base.clock import is_time_heading, unbroken_runs
from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS, read_arrays
from colsel.io.cells import Column, Reading, Table, as_names, counts_evenly, stray_names
from colsel.io.files import PathLike, file_format
from colsel.io.matrices import table_to_matrix
from colsel.io.readers import any_table, matrix_in

_RUN_HEADING = re.compile(r"(run|traj|trajectory|replica|walker)([ _]?id)?", re.IGNORECASE)
STATE_HEADINGS = {"state", "states", "microstate", "microstates", "cluster", "label", "dtraj"}


@dataclass(frozen=True)
class Runs:
    """Unbroken trajectories, and the time `dt` between their frames if the files give it."""

    runs: list[NDArray[Any]]
    notes: Sequence[str] = ()
    dt: float | None = None
    side_by_side: bool = False  # whether a table's columns, or an array's rows, were each one


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    if not paths:
        raise InputError("no file was given")
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def _joined(parts: list[Runs]) -> Runs:
    steps = [part.dt for part in parts if part.dt]
    if steps and max(steps) > 1.01 * min(steps):
        raise InputError(f"the files' frames are not equally far apart: {min(steps)}, {max(steps)}")
    runs = [run for part in parts for run in part.runs]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return Runs(runs, notes, steps[0] if steps else None, any(x.side_by_side for x in parts))


def _timing(path: Path, table: Table, how: Reading) -> tuple[list[int], list[int], Runs]:
    """The columns that are not times, the rows at which a new run begins, and what times say."""
    kept = table.kept(path, how)
    others = table.kept(path, Reading(drop=how.drop))
    breaks, notes, dt = set(table.restarts), list(table.notes), None
    clocks = [j for j in others if is_time_heading(table.heading(j)) and len(others) > 1]
    # T is often a temperature, and a column that the user lists may be a duration.
    doubtful = [j for j in clocks if table.heading(j) == "T" or (how.columns and j in kept)]
    clocks = [j for j in clocks if j not in doubtful or j in table.clocks()]
    clocks.sort(key=lambda j: "time" not in table.heading(j).lower())  # before frame numbers
    if clocks:
        name = table.typed(clocks[:1])
        skips, dt = unbroken_runs(table.numbers[:, clocks[0]])
        if dt is None:
            fault = f"the times in column {name} do not rise by equal steps"
            raise InputError(
                f"{path}: {table.fault(clocks[0]) if clocks[0] in table.text else fault}. If the "
                f"rows are frames in order all the same, give --drop {name}"
            )
        breaks.update(skips)
        notes.append(f"column {name} holds times, {dt:g} apart")
    elif how.columns is None and len(kept) > 1:  # no state or feature rises evenly
        clocks = [j for j in kept[:3] if counts_evenly(table.column(j))]
        notes += [f"column {j} is taken as the time; --dt sets its step" for j in clocks]
    # A column may say which run each row belongs to.
    ids = [j for j in others if _RUN_HEADING.fullmatch(table.heading(j)) and len(others) > 1]
    for run in map(table.column, ids):
        breaks.update(np.flatnonzero(run[1:] != run[:-1]) + 1)
    if breaks:
        notes.append(f"{path.name} restarts or skips frames: it holds {len(breaks) + 1:,} runs")
    return [j for j in kept if j not in clocks + ids] or kept, sorted(breaks), Runs([], notes, dt)


def runs_in_arrays(path: Path, arrays: dict[str, Any]) -> Runs:
    """The trajectories in an array file: each vector, and each row of a matrix."""
    parts = []
    for name, array in arrays.items():
        if array.dtype == object and array.size:  # a MATLAB cell array
            parts.append(Runs([np.ravel(cell) for cell in array.flat]))
        elif is_sparse(array) or array.ndim > 2:
            raise InputError(f"{path} holds an array of shape {array.shape}, not trajectories")
        elif array.size == 1:
            parts.append(Runs([], [f"the single value {name!r} is not a trajectory"]))
        elif array.ndim == 2 and min(array.shape) > 1:
            note = f"each of the {len(array):,} rows of {path.name} is one trajectory"
            parts.append(Runs(list(array), [note], side_by_side=True))
        else:
            parts.append(Runs([array.ravel()]))
    return _joined(parts)


def _states(table: Table, position: int) -> NDArray[Any]:
    """A column of states, with its missing frames masked."""
    states = table.column(position)
    if position in table.gaps:
        return np.ma.array(as_names(np.nan_to_num(states)), mask=np.isnan(states))
    if position not in table.text:
        return states
    if not table.names and states[0].lower() in STATE_HEADINGS and states[0] not in states[1:]:
        states = states[1:]
    return np.ma.masked_equal(states, "") if "" in table.text[position].words else states


def runs_in_table(path: Path, table: Table, how: Reading) -> Runs:
    """The trajectories of states in a table: each column, or its only row."""
    if len(table.numbers) == 1 and not table.names:
        kept = table.kept(path, how)
        cells = [as_names(table.column(j)) for j in kept] if table.text else None
        return Runs([np.concatenate(cells) if cells else table.numbers[0, kept]], table.notes)
    kept, breaks, timing = _timing(path, table, how)
    notes = list(timing.notes)
    headed = [j for j in kept if table.heading(j).lower() in STATE_HEADINGS]
    if how.columns is None and len(headed) == 1 < len(kept):
        kept = headed
        notes.append(f"the states are in column {table.typed(kept)}")
    table = table.with_states(path, kept, how)
    if len(kept) > 1:
        notes.append(f"each of {len(kept):,} columns of {path.name} is one trajectory")
    notes += [note for j in kept if j in table.text for note in stray_names(table.text[j].words)]
    runs = [run for j in kept for run in np.split(_states(table, j), breaks)]
    return Runs(runs, notes, timing.dt, len(kept) > 1)


def read_runs(paths: Sequence[Path], how: Reading) -> Runs:
    """The trajectories of states in `paths`."""
    parts = []
    for path in paths:
        if file_format(path) in ARRAY_FORMATS and not how.picks_columns:
            parts.append(runs_in_arrays(path, read_arrays(path, how.variable)))
        else:
            parts.append(runs_in_table(path, any_table(path, how), how))
    found = _joined(parts)
    if any(run.dtype.kind == "U" for run in found.runs):  # "3" in one file is 3 in another
        return replace(found, runs=[as_names(run).astype(str) for run in found.runs])
    return found


def _features_in(path: Path, how: Reading) -> Runs:
    if file_format(path) in ARRAY_FORMATS and not (how.picks_columns or how.missing):
        found = matrix_in(path, how, None)
        return Runs(list(found.values) if found.values.ndim == 3 else [found.values], found.notes)
    table = any_table(path, how)
    kept, breaks, timing = _timing(path, table, how)
    found = table_to_matrix(path, replace(table, notes=(), index=None), replace(how, columns=kept))
    frames = found.values
    notes = [*timing.notes, *found.notes]
    if len(frames) < len(table.numbers):  # a frame that is left out ends a run too
        rows = np.flatnonzero(~np.isnan(table.numbers[:, kept]).any(axis=1))
        breaks = sorted({*rows.searchsorted(breaks), *np.flatnonzero(np.diff(rows) > 1) + 1})
    # An angle jumps where it wraps around, and its cosine and sine do not.
    for j, name in enumerate(found.column_labels if table.periods else ()):  # type: ignore[arg-type]
        if name in table.periods:
            angle = frames[:, j] * (2 * np.pi / table.periods[name])
            frames = np.column_stack([frames, np.sin(angle)])
            frames[:, j] = np.cos(angle)
            notes.append(f"column {name} is periodic, so its cosine and sine are used")
    return Runs([run for run in np.split(frames, breaks) if len(run)], notes, timing.dt)


def read_features(paths: Sequence[Path], how: Reading) -> Runs:
    """The trajectories in `paths`, each an array of frames × features."""
    return _joined([_features_in(path, how) for path in paths])


def read_trajectories(
    paths: PathLike | Sequence[PathLike],
    *,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    variable: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    match_case: bool | None = None,
) -> list[NDArray[Any]]:
    """The discrete trajectories in one file or several, for `Chain.from_trajectories`.

    In a table each column is a trajectory, apart from times. A new one begins where those restart,
    and empty cells are missing frames. In .npy, .npz and .mat files each vector is one, as is each
    row of a matrix. The options are those of `read_matrix`.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "walk.csv")
        >>> _ = path.write_text("time,state\\n0,a\\n1,b\\n2,a\\n0,b\\n1,b\\n")
        >>> [run.tolist() for run in read_trajectories(path)]
        [['a', 'b', 'a'], ['b', 'b']]
    """
    how = Reading(columns, drop, header, delimiter, decimal, skip, match_case, variable)
    return [as_names(run) for run in read_runs(as_paths(paths), how).runs]
