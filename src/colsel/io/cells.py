"""The contents of a table, with text columns kept apart from numbers."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError


@dataclass(frozen=True)
class Text:
    """A column whose cells are `words[codes]`. `fault` says where one of them is no number."""

    words: NDArray[Any]
    codes: NDArray[Any]
    fault: str

    @classmethod
    def coded(cls, words: Sequence[str], codes: NDArray[Any], fault: str) -> "Text":
        """With the words stripped and in one Unicode form, after which some may be equal."""
        return cls(
            np.array([unicodedata.normalize("NFC", word.strip()) for word in words], str),
            codes,
            fault,
        )

    @classmethod
    def of(cls, cells: Sequence[str], fault: str) -> "Text":
        """The column of these cells."""
        code = {word: i for i, word in enumerate(dict.fromkeys(cells))}
        return cls.coded(list(code), np.fromiter(map(code.__getitem__, cells), np.intp), fault)


@dataclass(frozen=True)
class Table:
    """A table's `numbers`, in which the columns that hold `text` are left at zero."""

    numbers: NDArray[Any]
    names: list[str] | None = None
    text: dict[int, Text] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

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


def counts_evenly(column: NDArray[Any]) -> bool:
    """Whether `column` rises by equal steps, as row numbers and times do."""
    if column.dtype.kind not in "iuf" or len(column) < 3:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(column)
        return bool(0 < steps[0] < np.inf and np.allclose(steps, steps[0], rtol=1e-3, atol=0))
