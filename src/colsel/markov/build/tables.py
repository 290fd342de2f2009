"""Match the rows and columns of a DataFrame by their labels."""

from typing import Any

import numpy as np

from colsel._base.checks import as_floats
from colsel._base.errors import InputError
from colsel._base.memory import require_memory

_MARGIN_NAMES = {"all", "total", "totals", "grand total", "sum"}
_PRINTED = 1e-2
"""How far a printed total may lie from the sum of the printed entries, relatively."""


def square_table(table: Any, name: str, order: Any = None) -> tuple[Any, Any, tuple[str, ...]]:
    """The entries of a DataFrame with one state order on both axes, the states, and notes.

    A state that one axis lacks gets zeros there, as a crosstab means. If `order` lists the
    table's own states, they come in that order.
    """
    for axis, labels in (("row", table.index), ("column", table.columns)):
        if labels.has_duplicates:
            twice = labels[labels.duplicated()].tolist()[0]
            raise InputError(f"the label {twice!r} names more than one {axis} of {name}")
    table, notes = _without_margins(table, name)
    rows, columns = _state_names(table, name)

    known = set(rows)
    states = rows + [state for state in columns if state not in known]
    if order is not None and len(order) == len(states) and set(order) == set(states):
        states = list(order)
    if rows == states == columns:
        return table, states, notes

    require_memory(8.0 * len(states) ** 2, f"{name} as a square table", "pass a sparse matrix")
    position = {state: i for i, state in enumerate(states)}
    places = np.ix_([position[state] for state in rows], [position[state] for state in columns])
    values = as_floats(table, name)
    square = np.zeros((len(states), len(states)), values.dtype)
    square[places] = values
    return square, states, notes


def _margin(labels: Any) -> Any:
    """The first or last label, if it is a word for totals."""
    for label in (*labels[-1:], *labels[:1]):
        if isinstance(label, str) and label.strip().casefold() in _MARGIN_NAMES:
            return label
    return None


def _without_margins(table: Any, name: str) -> tuple[Any, tuple[str, ...]]:
    """`table` less its row and column of totals."""
    row = _margin(table.index)
    column = _margin(table.columns)
    if row is None and column is None:
        return table, ()
    one_axis_named = _is_numbered(table.index) or _is_numbered(table.columns)
    if one_axis_named and table.shape[0] == table.shape[1]:  # so the word names a state
        return table, ()
    inner_rows = [label != row for label in table.index]
    inner_columns = [label != column for label in table.columns]
    inner = table.loc[inner_rows, inner_columns]

    # A word on both axes could name a state. Then the numbers decide.
    if row in table.columns or column in table.index:
        if row is None or column is None:
            return table, ()
        values = as_floats(inner, name)
        sums = np.append(values.sum(axis=0), values.sum(axis=1))
        totals = np.append(table.loc[row][inner_columns], table[column][inner_rows])
        if not np.allclose(totals.astype(float), sums, rtol=_PRINTED, atol=0):
            return table, ()
    return inner, (f"the totals {row or column!r} were passed over",)


def _is_numbered(labels: Any) -> bool:
    """Whether an axis may merely count 0, 1, 2, …, as pandas does where no names are given."""
    return labels.name is None and labels.tolist() == list(range(len(labels)))


def _state_names(table: Any, name: str) -> tuple[list[Any], list[Any]]:
    """The state of each row and of each column."""
    rows = table.index.tolist()
    columns = table.columns.tolist()
    if set(rows) == set(columns):
        return rows, columns

    # An axis with no names of its own follows the other.
    square = len(rows) == len(columns)
    if square and _is_numbered(table.index) and hasattr(table.index, "step"):
        numbers = list(map(str, rows))
        if columns != numbers and set(columns) == set(numbers):
            raise InputError(
                f"the columns of {name} are numbered out of order, and its rows may be in that "
                f"order or in their own: set {name}.index to the names of the rows' states"
            )
        return columns, columns
    if square and _is_numbered(table.columns) and hasattr(table.columns, "step"):
        return rows, rows

    # A CSV file's header is read as text, even where its first column is read as numbers.
    if not set(rows) & set(columns):
        by_text = {str(state): state for state in rows}
        columns = [by_text.get(str(state), state) for state in columns]
    if set(rows) & set(columns):
        if all(type(state) is int for state in rows):
            columns = [_as_number(state) for state in columns]
        return rows, columns
    if square and _is_numbered(table.index):
        return columns, columns
    if square and _is_numbered(table.columns):
        return rows, rows
    raise InputError(
        f"the rows of {name} (such as {rows[:2]}) and its columns (such as {columns[:2]}) share no "
        f"name, so they are not the same states. If they are, in one order, pass {name}.to_numpy()"
    )


def _as_number(label: Any) -> Any:
    if isinstance(label, str) and label.removeprefix("-").isdecimal():
        return int(label)
    return label
