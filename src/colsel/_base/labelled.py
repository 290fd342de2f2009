"""Let arguments name the rows and columns of a DataFrame."""

from typing import Any

import numpy as np

from colsel._base.errors import InputError


def names_of(table: Any, axis: int) -> Any:
    """The pandas index along `axis` of a DataFrame, or None for anything else."""
    if not hasattr(table, "iloc") or (axis == 0 and hasattr(table, "__dask_graph__")):
        return None
    return table.columns if axis else table.index


def positions_by_name(given: Any, names: Any, what: str) -> Any:
    """`given`, with each name among `names` replaced by its position. Integers are positions."""
    if names is None or (hasattr(given, "__dlpack__") and np.asarray(given).dtype.kind in "iub"):
        return given
    if isinstance(given, str) or not np.iterable(given):
        given = [given]
    return [_position(item, names, what) for item in given]


def _position(item: Any, names: Any, what: str) -> Any:
    if isinstance(item, int | np.integer | np.bool_):
        return item
    found = names.get_indexer_for([item])
    if len(found) > 1:
        raise InputError(f"{what} has {item!r}, which is the name of {len(found)} items")
    if found[0] < 0:
        shown = ", ".join(map(str, names[:12])) + (", …" if len(names) > 12 else "")
        raise InputError(f"{what} has {item!r}, which is not among the names: {shown}")
    return int(found[0])


def in_order_of(values: Any, names: Any, what: str) -> Any:
    """A Series or DataFrame with its rows in the order of `names`. Others go by position."""
    if names is None or not hasattr(values, "iloc") or values.index.equals(names):
        return values
    same = len(values) == len(names) and values.index.is_unique and names.isin(values.index).all()
    if not same:
        raise InputError(
            f"the labels of {what} are not those of the matrix: "
            f"align them, or pass {what}.to_numpy() to go by position"
        )
    return values.reindex(names)
