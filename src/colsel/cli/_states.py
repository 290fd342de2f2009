"""What `colsel markov` is told about states: their names, and tables with a row for each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel._base.names import find_name
from colsel._base.types import Floats
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.cells import Reading, Table, as_names
from colsel.io.files import file_format
from colsel.io.matrices import table_to_matrix
from colsel.io.readers import any_table, matrix_in
from colsel.plots.findings import has_own_names

_STATE_HEADINGS = ("", "state", "states", "microstate", "label", "id", "cell", "minimum")


def _spellings(labels: NDArray[Any]) -> list[str]:
    return list(map(str, labels.tolist()))


def find_states(items: Sequence[str], chain: Any, option: str) -> list[Any]:
    """The labels that `items` spell."""
    labels = chain.labels.tolist() if items else []
    names = list(map(str, labels))
    states = []
    for item in items:
        position = find_name(item, names)
        if position is None:
            raise InputError(
                f"{option} names {item!r}, which is not a state of this chain; states go by "
                f"their labels, such as {chain.directory.name(0)}"
            )
        states.append(labels[position])
    return states


def find_macrostates(item: str, model: Any, option: str) -> list[int]:
    """The macrostates that a list with commas names: by the user's names, number, or a state."""
    own = _spellings(model.chain.labels) if has_own_names(model) else []
    k = len(model.chain)
    found = []
    for name in map(str.strip, item.split(",")):
        number = find_name(name, own)
        if number is None and name.isdecimal():
            number = int(name)
        if number is None:
            state = find_name(name, _spellings(model.full.labels))
            number = k if state is None else int(model.assignments[state])
        if number >= k:
            raise InputError(
                f"{option} names {name!r}, but the macrostates are numbered 0 to {k - 1}"
            )
        found.append(number)
    return found


def read_coordinates(path: Path, chain: Any) -> Any:
    """Rows of (x, y) in the order of the states, or a dict of them by label."""
    table = any_table(path, Reading())
    named = table.numbers.shape[1] == 3 and file_format(path) not in ARRAY_FORMATS
    matrix = table_to_matrix(
        path, table, Reading(row_names=min(table.text, default=0) if named else None)
    )
    values = matrix.values
    if matrix.column_labels is not None and find_name("x", matrix.column_labels.tolist()) == 1:
        values = values[:, ::-1]
    if matrix.row_labels is None:
        return values
    rows = dict(zip(_spellings(matrix.row_labels), values, strict=True))
    return {label: rows[str(label)] for label in chain.labels.tolist() if str(label) in rows}


def _table(path: Path) -> Table:
    """A table, or a vector as its only column."""
    if file_format(path) not in ARRAY_FORMATS:
        return any_table(path, Reading())
    values = np.asarray(matrix_in(path, Reading(), None).values)
    return Table(values.reshape(len(values), -1))


def _rows(path: Path, names: NDArray[Any] | None, count: int, chain: Any) -> NDArray[np.intp]:
    """The row of each state: by the `names` in a file, or else in the order of the states."""
    if names is not None:
        spelled = _spellings(as_names(names))
        rows = {name: row for row, name in enumerate(spelled)}
        if len(rows) < count:
            twice = next(name for row, name in enumerate(spelled) if rows[name] != row)
            raise InputError(f"{path} has more than one row for state {twice}")
        found = np.array([rows.get(name, -1) for name in _spellings(chain.labels)])
        if found.min() < 0:
            raise InputError(f"{path} has no row for state {chain.directory.name(found.argmin())}")
        return found
    if count == len(chain):
        return np.arange(count)

    # Numbered states that the chain has dropped keep their rows.
    if count == len(chain) + len(chain.dropped_states) and chain.labels.dtype.kind in "iu":
        return np.sort(np.append(chain.labels, chain.dropped_states)).searchsorted(chain.labels)
    raise InputError(
        f"{path} has {count:,} rows, but the chain has {len(chain):,} states: give one row for "
        "each, or put their labels in a first column headed state"
    )


def read_sets(path: Path, chain: Any) -> NDArray[Any]:
    """Each state's set, from a column in the order of the states, or from rows of (state, set)."""
    table = _table(path)
    count, width = table.numbers.shape
    if width > 2:
        raise InputError(f"{path} has {width} columns: --sets takes rows of set or of (state, set)")
    names = table.column(0) if width == 2 else table.index
    return as_names(table.column(width - 1))[_rows(path, names, count, chain)]


def read_averages(path: Path, model: Any, marks: list[Any] | None) -> dict[str, Floats]:
    """The mean of each column of a table in each set. `marks` has the set of every frame, if any.

    The table has a row for each state, or one for each frame.
    """
    table = _table(path)
    count, width = table.numbers.shape
    by_frame = marks is not None and count == sum(map(len, marks))
    named = 0 in table.text or bool(table.names and table.heading(0).lower() in _STATE_HEADINGS)
    skipped = {0} if named and width > 1 else set()
    if by_frame:
        skipped |= set(table.clocks())
    columns = [j for j in range(width) if j not in skipped]
    for j in columns:
        if j in table.text or not np.isfinite(table.column(j)).all():
            raise InputError(f"{path}: {table.fault(j)}")
    values = table.numbers[:, columns].astype(float)

    if marks is not None and by_frame:
        sets = np.ma.concatenate(marks)
        values = values[~np.ma.getmaskarray(sets)]
        sets = sets.compressed()
        means = [np.bincount(sets, column) / np.bincount(sets) for column in values.T]
    else:
        names = table.column(0) if skipped else table.index
        means = list(model.average(values[_rows(path, names, count, model.full)]).T)
    unnamed = [f"{path.stem} {j}" for j in columns] if len(columns) > 1 else [path.stem]
    headings = [table.heading(j) or name for j, name in zip(columns, unnamed, strict=True)]
    return dict(zip(headings, means, strict=True))
