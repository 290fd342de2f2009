"""One reader for a matrix in any format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS, read_arrays
from colsel.io.cells import Table
from colsel.io.files import PathLike, suffix
from colsel.io.tables import read_table

Column = str | int


@dataclass(frozen=True)
class Matrix:
    """The `values` in a file, their names if it has any, and `notes` on how it was read.

    `values` is a NumPy or SciPy sparse array, and may be read-only.
    """

    values: Any
    row_labels: NDArray[Any] | None = None
    column_labels: NDArray[Any] | None = None
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Matrix({'×'.join(map(str, self.values.shape))}, {self.values.dtype})"


def read_matrix(
    path: PathLike,
    *,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    row_names: Column | None = None,
    variable: str | None = None,
    format: str | None = None,
    ndim: int | None = 2,
    **text: Any,
) -> Matrix:
    """Read .npy, .npz, Matrix Market, .mat, Parquet or a text table; gzipped too.

    A column that is not all numbers is an error, unless it is dropped or names the rows.

    Args:
        path: The file. Its ending gives the format; any unknown ending is a text table.
        columns: The columns to keep, by name or by position from 0.
        drop: The columns to leave out.
        row_names: The column that names the rows.
        variable: The array to take from an .npz or .mat file that has several.
        format: `"edges"` reads rows of (from, to, weight) as a sparse matrix with named rows;
            `"triplets"` reads rows of (row, column, value), as the ending .sparse does.
        ndim: None accepts an array with any number of axes.
        **text: `header` (True or False), `delimiter`, `decimal` and `skip` (lines at the top),
            where a text table's layout should not be worked out from its first lines;
            `match_case`, where names of states or nodes differ only in letter case.
    """
    path = Path(path)
    if format not in (None, "table", "edges", "triplets"):
        raise InputError(f"format must be 'table', 'edges' or 'triplets', not {format!r}")
    format = format or ("triplets" if suffix(path) == ".sparse" else "table")
    if format != "table":
        from colsel.io.edges import read_edges, read_triplets

        reader = read_edges if format == "edges" else read_triplets
        return reader(path, columns=columns, drop=drop, **text)
    if suffix(path) not in ARRAY_FORMATS:
        return table_to_matrix(path, read_table(path, **text), columns, drop, row_names)
    values, notes = choose_array(path, read_arrays(path, variable), ndim)
    if columns is None and not drop and row_names is None:
        return Matrix(values, notes=notes)
    values = values.tocsc() if hasattr(values, "tocsc") else values
    return table_to_matrix(path, Table(values, notes=notes), columns, drop, row_names)


def choose_array(
    path: Path, arrays: dict[str, Any], ndim: int | None
) -> tuple[Any, tuple[str, ...]]:
    """The only array of numbers that is more than a vector, and a note if there were others."""
    numeric = {
        name: array
        for name, array in arrays.items()
        if getattr(array, "dtype", np.dtype(object)).kind in "biufc"
    }
    fitting = [name for name, array in numeric.items() if sum(n > 1 for n in array.shape) > 1]
    if not (fitting := fitting or list(numeric)):
        raise InputError(f"{path} holds no array of numbers")
    if len(fitting) > 1:
        raise InputError(f"{path} holds several arrays: choose with --variable among {fitting}")
    values = numeric[fitting[0]]
    if ndim == 2 and values.ndim == 1:
        values = values.reshape(-1, 1)
    if ndim is not None and values.ndim != ndim:
        raise InputError(f"{path} holds an array of shape {values.shape}, not one with {ndim} axes")
    return values, (f"read the variable {fitting[0]!r}",) * (len(arrays) > 1)


def kept_columns(
    table: Table, columns: Sequence[Column] | None, drop: Sequence[Column]
) -> list[int]:
    """The positions of `columns` (all by default) that are not in `drop`."""

    def positions(given: Sequence[Column]) -> list[int]:
        return [table.position(column) for column in ([given] if isinstance(given, str) else given)]

    dropped = set(positions(drop))
    wanted = range(table.numbers.shape[1]) if columns is None else positions(columns)
    return [position for position in wanted if position not in dropped] if dropped else list(wanted)


def as_names(values: NDArray[Any]) -> NDArray[Any]:
    """`values`, as integers if they are floats that hold whole numbers exactly."""
    whole = (
        values.dtype.kind == "f"
        and (abs(values) < 2**53).all()
        and (np.rint(values) == values).all()
    )
    return values.astype(np.int64) if whole else values


def table_to_matrix(
    path: Path,
    table: Table,
    columns: Sequence[Column] | None,
    drop: Sequence[Column],
    row_names: Column | None,
) -> Matrix:
    """The numeric columns of `table`, with its row and column names."""
    kept, notes, names = kept_columns(table, columns, drop), table.notes, table.names
    label = None if row_names is None else table.position(row_names)
    if label is None and names and kept[:1] == [0] and len(kept) > 1:
        square = 0 in table.text and len(table.numbers) == len(names) - 1
        same_as_header = square and sorted(table.column(0)) == sorted(names[1:])
        if same_as_header or names[0] in ("", "Unnamed: 0"):
            label, notes = 0, (*notes, "the first column is taken as row names")
    kept = kept if label is None else [position for position in kept if position != label]
    if len(table.numbers) == 1 and len(table.text) == table.numbers.shape[1]:
        raise InputError(f"{path} has one line of text, and no data")
    table.require_numbers(path, set(kept) if table.text else ())
    if not kept:
        raise InputError(f"{path} has no columns left to use")
    whole = kept == list(range(table.numbers.shape[1]))
    if not names and not whole:  # the positions in the file are the names the user knows
        names = [str(position) for position in range(table.numbers.shape[1])]
    together = whole or kept == list(range(kept[0], kept[-1] + 1))
    return Matrix(
        table.numbers[:, slice(kept[0], kept[-1] + 1) if together else kept],
        None if label is None else as_names(table.column(label)),
        np.array(names)[kept] if names else None,
        notes,
    )
