"""The contents of a table, with text columns kept apart from numbers."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError

_WORD = re.compile(r"[^\W\d_]{3}")


@dataclass(frozen=True)
class Text:
    """A column whose cells are `spellings[codes]`. `fault` says where one of them is no number."""

    spellings: Sequence[str]
    codes: NDArray[Any]
    fault: str

    @cached_property
    def words(self) -> NDArray[Any]:
        """The spellings stripped and in one Unicode form, after which some may be equal."""
        return np.array(list(map(_tidy, self.spellings)), str)

    @classmethod
    def of(cls, cells: Sequence[str], fault: str) -> "Text":
        """The column of these cells."""
        code = {word: i for i, word in enumerate(dict.fromkeys(cells))}
        return cls(list(code), np.fromiter(map(code.__getitem__, cells), np.intp), fault)


@dataclass(frozen=True)
class Table:
    """A table's `numbers`, in which the columns that hold `text` are left at zero."""

    numbers: NDArray[Any]
    names: list[str] | None = None
    text: dict[int, Text] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    match_case: bool | None = None

    def column(self, position: int) -> NDArray[Any]:
        """One column, of text or of numbers."""
        text = self.text.get(position)
        return self.numbers[:, position] if text is None else text.words[text.codes]

    def position(self, column: str | int) -> int:
        """The position of a column given by its name or by its position from 0."""
        names, width = self.names or [], self.numbers.shape[1]
        if isinstance(column, str) and names.count(column) > 1:
            raise InputError(f"more than one column is named {column!r}: give its position")
        if isinstance(column, str) and column in names:
            return names.index(column)
        lower = [name.casefold() for name in names]
        if isinstance(column, str) and lower.count(column.casefold()) == 1:
            return lower.index(column.casefold())
        if str(column).isdecimal() and int(column) < width:
            return int(column)
        known = f"{', '.join(names[:20])}{', …' * (width > 20)}" if names else f"0 to {width - 1}"
        raise InputError(f"there is no column {column!r}: the columns are {known}")

    def require_numbers(self, path: Path, positions: Collection[int], way_out: bool = True) -> None:
        """Raise an error that names the first text column among `positions`."""
        if bad := [position for position in self.text if position in positions]:
            names = [(self.names[j] if self.names else "") or str(j) for j in bad]
            advice = (
                f": correct it, leave it out with --drop {','.join(names[:8])!r}, "
                f"or use it with --row-names {names[0]!r}"
            )
            raise InputError(
                f"{path}: column {names[0]} is not all numbers ({self.text[bad[0]].fault})"
                + advice * way_out
            )

    def with_states(self, path: Path, positions: Collection[int]) -> "Table":
        """The table whose text at `positions` names states: `open` and `Open` may be the same."""
        columns = {j: self.text[j] for j in positions if j in self.text}
        if self.match_case is False:
            folded = {
                j: replace(text, spellings=list(map(_folded, text.words.tolist())))
                for j, text in columns.items()
            }
            return replace(self, text=self.text | folded)
        if self.match_case is None and columns:
            names = set().union(*(text.spellings for text in columns.values()))
            first: dict[str, str] = {}
            for name in sorted(map(_tidy, filter(_WORD.search, names))):
                if (other := first.setdefault(_folded(name), name)) != name:
                    raise InputError(
                        f"{path} has the names {other!r} and {name!r}: say whether they are the "
                        "same (--ignore-case) or not (--match-case)"
                    )
        return self


def _tidy(word: str) -> str:
    return unicodedata.normalize("NFC", word.strip())


def _folded(name: str) -> str:
    """A word or phrase in lower case, with no full stop. Codes such as `aB` stay as they are."""
    word = unicodedata.normalize("NFKC", name).removesuffix(".")
    worded = word.islower() or word.isupper() or word.istitle() or word == word.capitalize()
    return word.lower() if worded and _WORD.search(word) else name


def stray_names(names: NDArray[Any]) -> str:
    """A note if a few of these names are text among numbers, as a slip in typing would be."""
    if names.dtype.kind != "U":
        return ""
    text = names[~np.strings.isdecimal(np.strings.lstrip(names, "-"))]
    if not 0 < 2 * len(text) < len(names):
        return ""
    return f"most names are numbers, but some are text, such as {str(text[0])!r}"


def counts_evenly(column: NDArray[Any]) -> bool:
    """Whether `column` rises by equal steps, as row numbers and times do."""
    if column.dtype.kind not in "iuf" or len(column) < 3:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(column)
        return bool(0 < steps[0] < np.inf and np.allclose(steps, steps[0], rtol=1e-3, atol=0))
