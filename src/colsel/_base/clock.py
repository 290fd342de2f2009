"""Tell a table's column of times from its data, by one rule for files and DataFrames."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.caller import warn

_HEADING = re.compile(
    r"#?\s*(time(stamp)?|t|frame|(time_?)?step)"
    r"([\s_/]+[fpnuµμm]?s|\s*\(.*\)|\s*\[.*\])?",  # a unit, as in "Time (ps)" or "time_ns"
    re.IGNORECASE,
)
_RISING_SHARE = 0.75
"""Times rise at this share of their steps or more: they fall back only where a run restarts."""
_STEP_TOLERANCE = 0.5
"""Printed times are rounded, so equal steps may differ by this share."""


def is_time_heading(name: object) -> bool:
    """Whether a column of this name says that it holds times or frame numbers."""
    return isinstance(name, str) and _HEADING.fullmatch(name.strip()) is not None


def is_clock(name: object, values: NDArray[Any]) -> bool:
    """Whether a column is headed as time and rises. A measured duration does not rise."""
    if not is_time_heading(name) or values.dtype.kind not in "iuf" or len(values) < 3:
        return False
    rises = values[1:] > values[:-1]
    return bool(rises.mean() >= _RISING_SHARE)


def clock_columns(table: Any) -> list[int]:
    """The positions of the columns of times in a DataFrame that has other columns too."""
    if not hasattr(table, "iloc") or table.ndim != 2 or hasattr(table, "__dask_graph__"):
        return []
    headed = [j for j, name in enumerate(table.columns) if is_time_heading(name)]
    found = [j for j in headed if is_clock(table.columns[j], table.iloc[:, j].to_numpy())]
    return found if len(found) < table.shape[1] else []


def data_columns(table: Any) -> list[int] | None:
    """The positions of a DataFrame's other columns, with a warning; or None if it has no times."""
    clocks = clock_columns(table)
    if not clocks:
        return None
    name = table.columns[clocks[0]]
    warn(
        f"the column {name!r} holds times, and is left out of the data: "
        f"say so with set_index({name!r}), or rename it to keep it"
    )
    return [j for j in range(table.shape[1]) if j not in clocks]


def unbroken_runs(times: NDArray[Any]) -> tuple[list[int], float | None]:
    """The rows at which `times` restart or skip frames, and the time between frames.

    The step is None if the times are not evenly spaced, apart from such breaks.
    """
    steps = np.diff(np.where(np.isfinite(times), times, np.nan))
    rising = steps[steps > 0]
    if not rising.size:
        return [], None
    usual = np.quantile(rising, 0.5, method="lower")
    regular = abs(steps - usual) <= _STEP_TOLERANCE * usual
    if regular.sum() < _RISING_SHARE * rising.size:
        return [], None
    breaks = np.flatnonzero(~regular) + 1
    return breaks.tolist(), float(f"{steps[regular].mean():.12g}")
