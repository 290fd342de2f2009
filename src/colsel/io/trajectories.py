"""Read discrete trajectories."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import is_sparse
from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS, read_arrays
from colsel.io.cells import Table, Text, counts_evenly, stray_names
from colsel.io.files import PathLike, suffix
from colsel.io.layout import is_gap
from colsel.io.matrices import Column, as_names, kept_columns, read_matrix
from colsel.io.tables import read_table

_HEADERS = {"state", "states", "microstate", "microstates", "cluster", "label", "dtraj"}
_INTEGER = re.compile(r"-?[0-9]{1,18}")
TIMES = {"time", "t", "frame", "step"}
Runs = tuple[list[NDArray[Any]], list[str]]


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    many = isinstance(paths, Sequence) and not isinstance(paths, str)
    if not (found := [Path(path) for path in (paths if many else [paths])]):  # type: ignore[arg-type, union-attr]
        raise InputError("no file was given")
    return found


def runs_in_arrays(path: Path, arrays: dict[str, Any]) -> Runs:
    """The trajectories in an array file: each vector, and each row of a matrix."""
    runs, notes = [], []
    for name, array in arrays.items():
        if array.dtype == object and array.size:  # a MATLAB cell array
            runs += [np.ravel(cell) for cell in array.flat]
        elif is_sparse(array) or array.ndim > 2:
            raise InputError(f"{path} holds an array of shape {array.shape}, not trajectories")
        elif array.size == 1:
            notes.append(f"the single value {name!r} is not a trajectory")
        elif array.ndim == 2 and min(array.shape) > 1:
            runs += list(array)
            notes.append(f"each of the {len(array):,} rows of {path.name} is one trajectory")
        else:
            runs.append(array.ravel())
    return runs, notes


def runs_in_table(
    path: Path, table: Table, columns: Sequence[Column] | None, drop: Sequence[Column]
) -> Runs:
    """The trajectories in a table: each column, or its only row."""
    kept, notes = kept_columns(table, columns, drop), list(table.notes)
    if len(table.numbers) == 1 and len(kept) > 1:
        cells = [as_names(table.column(j)) for j in kept] if table.text else None
        return [np.concatenate(cells) if cells else table.numbers[0, kept]], notes
    for j in kept[:3] if columns is None else []:
        named = table.names and table.names[j].lower() in TIMES
        if len(kept) > 1 and counts_evenly(table.column(j)):
            notes.append(f"column {j} of {path.name} is taken as the time; --dt sets its step")
            kept.remove(j)
        elif len(kept) > 1 and named:
            table.require_numbers(path, [j], way_out=False)
            raise InputError(
                f"{path}: the times in column {j} do not rise by equal steps: give each unbroken "
                "trajectory a file of its own"
            )
    if len(kept) > 1:
        notes.append(f"each of {len(kept):,} columns of {path.name} is one trajectory")
    runs, table = [], table.with_states(path, kept)
    for position in kept:
        text = table.text.get(position)
        runs.append(table.column(position) if text is None else _states(text, bool(table.names)))
        if text and runs[-1].dtype.kind == "U" and (note := stray_names(text.words)):
            notes.append(note)
    return runs, notes


def _states(text: Text, has_header: bool) -> NDArray[Any]:
    """A column of names with its empty cells masked; or of integers, with NA masked too."""
    words, codes = text.words, text.codes
    if not has_header and words[codes[0]].lower() in _HEADERS and (codes[1:] != codes[0]).all():
        codes = codes[1:]
    whole = np.array([bool(_INTEGER.fullmatch(word)) for word in words.tolist()])
    missing = ~whole
    used = np.bincount(codes, minlength=len(words)) > 0
    if whole.any() and all(map(is_gap, words[missing & used].tolist())):
        words = np.where(whole, words, "0").astype(np.int64)
    else:
        missing = words == ""
    return np.ma.array(words[codes], mask=missing[codes]) if missing.any() else words[codes]


def read_runs(
    paths: Sequence[Path],
    *,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    variable: str | None = None,
    **text: Any,
) -> Runs:
    """The trajectories in `paths`, and notes on how they were read."""
    runs, notes = [], []
    for path in paths:
        if suffix(path) not in ARRAY_FORMATS:
            found = runs_in_table(path, read_table(path, **text), columns, drop)
        elif columns is None and not drop:
            found = runs_in_arrays(path, read_arrays(path, variable))
        else:
            values = read_matrix(path, variable=variable).values
            found = runs_in_table(path, Table(values), columns, drop)
        runs += found[0]
        notes += found[1]
    if any(run.dtype.kind == "U" for run in runs):  # "3" in one file is 3 in another
        runs = [as_names(run).astype(str) for run in runs]
    return runs, notes


def read_trajectories(paths: PathLike | Sequence[PathLike], **options: Any) -> list[NDArray[Any]]:
    """The discrete trajectories in one file or several, for `Chain.from_trajectories`.

    In a table each column is a trajectory, apart from a first column of evenly spaced times, and
    empty cells are missing frames. In .npy, .npz and .mat files each vector is one, as is each row
    of a matrix. `options` are those of `read_matrix`.
    """
    return [as_names(run) for run in read_runs(as_paths(paths), **options)[0]]
