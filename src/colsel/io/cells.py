"""The contents of a table, with text columns kept apart from numbers."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.clock import is_clock, is_time_heading
from colsel._base.errors import InputError
from colsel._base.names import find_name
from colsel.io.layout import as_number

Column = str | int
_WORD = re.compile(r"[^\W\d_]{3}")


@dataclass(frozen=True)
class Reading:
    """How the user asks for a file to be read. `read_matrix` explains each field."""

    columns: Sequence[Column] | None = None
    drop: Sequence[Column] = ()
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip: int = 0
    match_case: bool | None = None
    variable: str | None = None
    row_names: Column | None = None
    format: str | None = None
    missing: str | None = None

    @property
    def picks_columns(self) -> bool:
        """Whether the user chose among the columns."""
        return self.columns is not None or len(self.drop) > 0 or self.row_names is not None


@dataclass(frozen=True)
class Text:
    """A column whose cells are `spellings[codes]`."""

    spellings: Sequence[str]
    codes: NDArray[Any]

    @cached_property
    def words(self) -> NDArray[Any]:
        """The spellings stripped and in one Unicode form, after which some may be equal."""
        return np.array([unicodedata.normalize("NFC", x.strip()) for x in self.spellings], str)


@dataclass(frozen=True)
class Table:
    """A table's `numbers`, in which the columns that hold `text` are left at zero."""

    numbers: Any
    names: list[str] | None = None
    text: dict[int, Text] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    gaps: Collection[int] = ()  # the columns of numbers with empty cells, which hold NaN
    decimal: str = "."
    place: Callable[[int], str] = "row {}".format  # where a row stands in the file
    index: NDArray[Any] | None = None  # row names that are no column, as Parquet keeps them
    declared: str | None = None  # "times" first, or edges: "edges", "sym", "asym" or "bip"
    restarts: Sequence[int] = ()  # the rows at which the file says that a new run begins
    periods: dict[str, float] = field(default_factory=dict)  # of the columns that are angles

    def column(self, position: int) -> NDArray[Any]:
        """One column, of text or of numbers."""
        text = self.text.get(position)
        return self.numbers[:, position] if text is None else text.words[text.codes]

    def heading(self, position: int) -> str:
        """A column's name, which is empty if it has none."""
        return self.names[position] if self.names else ""

    def position(self, column: Column) -> int:
        """The position of a column given by its name or by its position from 0."""
        width = self.numbers.shape[1]
        if isinstance(column, str) and (found := find_name(column, self.names or [])) is not None:
            return found
        if str(column).isdecimal() and int(column) < width:
            return int(column)
        known = ", ".join(self.names[:20]) if self.names else f"0 to {width - 1}"
        raise InputError(f"there is no column {column!r}: the {width} columns are {known}")

    def kept(self, path: Path, how: Reading) -> list[int]:
        """The positions of the columns that are asked for (all by default) and not dropped."""

        def positions(given: Sequence[Column]) -> list[int]:
            return list(map(self.position, [given] if isinstance(given, str) else given))

        dropped = set(positions(how.drop))
        wanted = range(self.numbers.shape[1]) if how.columns is None else positions(how.columns)
        if not (kept := [position for position in wanted if position not in dropped]):
            raise InputError(f"{path} has no columns left to use")
        return kept

    def clocks(self) -> list[int]:
        """The columns of times: the one that the format declares, and those headed as such."""
        headed = [j for j, name in enumerate(self.names or []) if is_time_heading(name)]
        declared = [0] if self.declared == "times" else []
        return sorted(
            {*declared, *(j for j in headed if is_clock(self.heading(j), self.column(j)))}
        )

    def typed(self, positions: Sequence[int]) -> str:
        """These columns as a user types them: by name if that needs no quoting, or by position."""
        names = self.names or []
        plain = [j for j in positions if re.fullmatch(r"\w[\w.-]*", self.heading(j))]
        unique = {j: names[j] for j in plain if names.count(names[j]) == 1}
        return ",".join(unique.get(j, str(j)) for j in positions)

    def fault(self, position: int) -> str:
        """Where a column of text, or one with gaps, first lacks a number."""
        cells = self.column(position)
        if position in self.text:
            row = next((i for i, x in enumerate(cells) if as_number(x, self.decimal) is None), 0)
            found = repr(str(cells[row])[:40]) if cells[row] else "an empty cell"
        else:
            row = int(np.isnan(cells).argmax())
            found = "a missing value"
        name = self.heading(position) or position
        return f"column {name} is not all numbers ({self.place(row)} has {found})"

    def with_states(self, path: Path, positions: Collection[int], how: Reading) -> "Table":
        """The table whose text at `positions` names states: `open` and `Open` may be the same."""
        columns = {j: self.text[j] for j in positions if j in self.text}
        if how.match_case is False:
            for j, text in columns.items():
                columns[j] = Text(list(map(_folded, text.words.tolist())), text.codes)
        elif how.match_case is None:
            names = set().union(*(text.words.tolist() for text in columns.values()))
            first: dict[str, str] = {}
            for name in sorted(filter(_WORD.search, names)):
                other = first.setdefault(_folded(name), name)
                if other != name:
                    raise InputError(
                        f"{path} has the names {other!r} and {name!r}: say whether they are the "
                        "same, with --ignore-case or --match-case"
                    )
        return replace(self, text=self.text | columns)


def _folded(name: str) -> str:
    """A word or phrase in lower case, with no full stop. Codes such as `aB` stay as they are."""
    word = unicodedata.normalize("NFKC", name).removesuffix(".")
    worded = word.islower() or word.isupper() or word.istitle() or word == word.capitalize()
    return word.lower() if worded and _WORD.search(word) else name


def as_names(values: NDArray[Any]) -> NDArray[Any]:
    """`values`, as integers if they are floats that hold whole numbers exactly."""
    if values.dtype.kind == "f" and (abs(values) < 2**53).all() and not (values % 1).any():
        return values.astype(np.int64)
    return values


def stray_names(names: NDArray[Any]) -> list[str]:
    """A note if a few of these names are text among numbers, as a slip in typing would be."""
    if names.dtype.kind != "U":
        return []
    text = names[~np.strings.isdecimal(np.strings.lstrip(names, "-"))]
    if not 0 < 2 * len(text) < len(names):
        return []
    return [f"most names are numbers, but some are text, such as {str(text[0])!r}"]


def counts_evenly(column: NDArray[Any]) -> bool:
    """Whether `column` rises by equal steps, as row numbers and times do."""
    if column.dtype.kind not in "iuf" or len(column) < 3:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(column)
        return bool(0 < steps[0] < np.inf and np.allclose(steps, steps[0], rtol=1e-3, atol=0))
