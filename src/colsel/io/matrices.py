"""The matrix of numbers in a table or among arrays, with its row and column names."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel.io.cells import Reading, Table, as_names, counts_evenly


@dataclass(frozen=True)
class Matrix:
    """The `values` in a file, their names if it has any, and `notes` on how it was read.

    `values` is a NumPy or SciPy sparse array, and may be read-only. A tensor from a table of names
    has an array of them for each mode in `mode_labels`.
    """

    values: Any
    row_labels: NDArray[Any] | None = None
    column_labels: NDArray[Any] | None = None
    notes: tuple[str, ...] = ()
    mode_labels: tuple[NDArray[Any], ...] | None = None

    def __repr__(self) -> str:
        return f"Matrix({'×'.join(map(str, self.values.shape))}, {self.values.dtype})"


def choose_array(path: Path, arrays: dict[str, Any], ndim: int | None) -> Matrix:
    """The only array of numbers that is more than a vector, and a note if there were others."""
    numeric = [
        name for name, x in arrays.items() if hasattr(x, "dtype") and x.dtype.kind in "biufc"
    ]
    fitting = [name for name in numeric if sum(n > 1 for n in arrays[name].shape) > 1] or numeric
    if not fitting:
        raise InputError(f"{path} holds no array of numbers")
    if len(fitting) > 1:
        raise InputError(f"{path} holds several arrays: choose with --variable among {fitting}")
    values = arrays[fitting[0]]
    if ndim == 2 and values.ndim == 1:
        values = values.reshape(-1, 1)
    if ndim is not None and values.ndim != ndim:
        raise InputError(f"{path} holds an array of shape {values.shape}, not one with {ndim} axes")
    return Matrix(values, notes=(f"read the variable {fitting[0]!r}",) if len(arrays) > 1 else ())


def data_columns(
    path: Path, table: Table, how: Reading, clocks: list[int]
) -> tuple[list[int], tuple[str, ...]]:
    """The columns to use, and a note on each of the `clocks`, which count only if asked for."""
    kept = table.kept(path, how)
    if how.columns is not None or set(kept) <= set(clocks):
        return kept, ()
    names = [table.typed([j]) for j in clocks if j in kept]
    notes = (f"column {x} holds times, and is left out unless --columns lists it" for x in names)
    return [j for j in kept if j not in clocks], tuple(notes)


def names_column(table: Table) -> int | None:
    """The column that holds the headings of the others, as in a table of pairs; or None."""
    j = min(table.text, default=0)
    numbered = table.heading(j).isdecimal()  # as pandas heads plain data
    if not table.names or numbered or len(table.numbers) > 2 * len(table.names):
        return None
    return j if shares_names(as_names(table.column(j)), table.names) else None


def shares_names(down: Any, across: list[str]) -> bool:
    """Whether most of the rows' names head columns too."""
    headings = (name.removesuffix(".0") for name in across)
    shared = len(set(down.astype(str).tolist()).intersection(headings))
    return shared > 1 and 2 * shared > len(down)


def require_numbers(path: Path, table: Table, kept: list[int], how: Reading) -> None:
    """Name the first cell that is no number, and the options that deal with all such cells."""
    text = [j for j in kept if j in table.text]
    gaps = [] if how.missing else [j for j in kept if j in table.gaps]
    if not text and not gaps:
        return
    if len(table.numbers) == 1 and len(table.text) == table.numbers.shape[1]:
        raise InputError(f"{path} has one line of text, and no data")
    ways = ["--missing drop", "--missing mean"]
    if text:
        rest = " --missing drop" if gaps else ""
        others = f" --drop {table.typed(text[1:])}" if text[1:] else ""
        ways = [f"--drop {table.typed(text)}{rest}"]
        if how.row_names is None:
            ways.append(f"--row-names {table.typed(text[:1])}{others}{rest}")
    advice = f": correct it, or give {' or '.join(ways)}" if len(text) < len(kept) else ""
    raise InputError(f"{path}: {table.fault((text + gaps)[0])}{advice}")


def without_gaps(path: Path, matrix: Matrix, missing: str | None) -> Matrix:
    """`matrix` without the rows that have NaN (`"drop"`), or with their columns' `"mean"` there."""
    if missing is None or not isinstance(matrix.values, np.ndarray) or matrix.values.ndim != 2:
        return matrix
    gaps = np.isnan(matrix.values)
    rows = np.flatnonzero(~gaps.any(axis=1))
    if len(rows) == len(gaps):
        return matrix
    if gaps.all(axis=0).any():
        empty = gaps.all(axis=0).argmax()
        name = empty if matrix.column_labels is None else matrix.column_labels[empty]
        raise InputError(f"{path}: column {name} has no number at all, so --drop it")
    if missing == "mean":
        values = np.where(gaps, np.nanmean(matrix.values, axis=0), matrix.values)
        note = f"{gaps.sum():,} missing values are set to the means of their columns"
        return replace(matrix, values=values, notes=(*matrix.notes, note))
    if not len(rows):
        raise InputError(f"{path} has a missing value in every row: give --missing mean")
    labels = rows if matrix.row_labels is None else matrix.row_labels[rows]
    note = f"{len(gaps) - len(rows):,} of {len(gaps):,} rows have missing values, and are left out"
    return Matrix(matrix.values[rows], labels, matrix.column_labels, (*matrix.notes, note))


def table_to_matrix(path: Path, table: Table, how: Reading) -> Matrix:
    """The columns of numbers in `table`, with its row and column names."""
    kept, notes = data_columns(path, table, how, table.clocks())
    label = None if how.row_names is None else table.position(how.row_names)
    if label is None and table.index is None and table.names and len(kept) > 1:
        found = 0 if table.names[0] in ("", "Unnamed: 0") else names_column(table)
        if found in kept:
            label = found
            notes += (f"column {found} is taken as row names",)
    kept = [j for j in kept if j != label]
    if not kept:
        raise InputError(f"{path} has no columns left to use")
    require_numbers(path, table, kept, how)

    if not (table.names or how.picks_columns) and len(kept) > 1 and counts_evenly(table.column(0)):
        notes += ("column 0 rises in equal steps: if it holds times or ids, give --drop 0",)

    everything = list(range(table.numbers.shape[1]))
    names = table.names
    if not names and kept != everything:  # the positions in the file are the names the user knows
        names = list(map(str, everything))
    span = slice(kept[0], kept[-1] + 1)  # a slice makes no copy
    matrix = Matrix(
        table.numbers[:, span if kept == everything[span] else kept],
        table.index if label is None else as_names(table.column(label)),
        np.array(names)[kept] if names else None,
        table.notes + notes,
    )
    return without_gaps(path, matrix, how.missing)
