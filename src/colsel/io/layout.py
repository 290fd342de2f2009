"""Work out from its first lines how a text table is laid out."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice, pairwise, takewhile
from pathlib import Path

from colsel._base.clock import is_time_heading
from colsel._base.errors import InputError
from colsel.io.files import suffix

NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)", re.I | re.A)
GAPS = ("", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "None", "?", "-", "#N/A", "#DIV/0!")
COMMENT = r"[ \t]*+(?:[#%]++(?=[\s!]|$)|```)"
"""The start of a comment. `#1` may be a name."""
COMMENT_AMONG_NUMBERS = r"[ \t]*+(?!#N/A|#[A-Z/0]+[!?])(?:[#%@]|```|&[ \t]*(?=\n|$))"
"""The start of a comment where no name is expected. A spreadsheet's error is a cell."""
_GAP = re.compile("|".join(map(re.escape, GAPS)) + r"|nan|#[A-Z/0]+[!?]", re.I)
_SIGNS = str.maketrans("−－．０１２３４５６７８９", "--.0123456789")
_SWAP = str.maketrans(",.", ".,")
_FORTRAN = re.compile(r"([+-]?\d*\.\d*)[dD]([+-]?\d+)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NEARLY_NUMBER = re.compile(r"0x[\da-f]+|[-+($€]?\d*\.\d+([-+]\d*|[)%])?", re.I)
_HEADING_WITH_UNIT = re.compile(r"\S+(?:\s+[(\[].*?[)\]])?")
_HEAD_ROWS = 16
_HEAD_CELLS = 64

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """The `delimiter` (a blank stands for any run of them), and the first rows of the data."""

    delimiter: str
    names: list[str] | None
    sample: list[Row]
    notes: tuple[str, ...]


def as_number(cell: str, decimal: str = ".") -> float | None:
    """The number in `cell`, also in Fortran's or a word processor's spelling; or None."""
    if not cell.isascii():
        cell = cell.translate(_SIGNS)
    if decimal == ",":
        cell = cell.translate(_SWAP)
    if fortran := _FORTRAN.fullmatch(cell):
        cell = "e".join(fortran.groups())
    return float(cell) if NUMBER.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either decimal mark."""
    return as_number(cell, "," if "," in cell else ".") is not None


def is_gap(cell: str) -> bool:
    """Whether `cell` is a mark for a missing number."""
    return _GAP.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether `cell` is neither a number nor the mark for a missing one."""
    return not is_number(cell) and not is_gap(cell)


def has_decimal_commas(cells: Iterable[str]) -> bool | None:
    """Whether numbers among `cells` have decimal commas; None if those could mark thousands."""
    commas = [cell for cell in cells if "," in cell and is_number(cell)]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        return None
    return bool(commas)


def split_rows(text: bytes, delimiter: str, skip: int, comment: str = COMMENT) -> Iterator[Row]:
    """The line number and cells of each row after `skip` lines that is not empty or a comment."""
    is_comment = re.compile(comment).match
    lines = islice(enumerate(map(bytes.decode, BytesIO(text)), 1), skip, None)
    for number, line in lines:
        if is_comment(line):
            continue
        if delimiter == " ":
            line = line.replace("\t", " ").partition(" # ")[0].strip() + "\n"
        following = (later for _, later in lines)  # a quoted cell may go on over several lines
        reader = csv.reader(
            chain([line], following), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error as error:
            if reader.line_num > 1 or line.count('"') % 2:
                raise ValueError(f"line {number} leaves a quote open") from error
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        cells = list(map(str.strip, cells))
        if any(cells) or line.strip() == '""':  # as pandas writes a gap in a single column
            yield number, cells


def _find_delimiter(path: Path, lines: list[str]) -> str:
    """The mark that most of the later lines have. The earlier ones may be titles."""
    bare = [re.sub(r'"[^"]*"', "x", line[:2000]).rstrip("\n") for line in lines[len(lines) // 2 :]]
    for mark in "\t;|,":
        if 2 * sum(mark in line for line in bare) <= len(bare):
            continue
        cells = [cell.split() for cell in bare[-1].split(mark)]
        blanks_too = any(len(words) > 1 and all(map(is_number, words)) for words in cells)
        return " " if blanks_too and all(map(is_number, bare[-1].split()[:-1])) else mark
    if bare and not any(map(is_number, bare[-1].split())):  # one column, of names with blanks
        return {".csv": ",", ".tsv": "\t"}.get(suffix(path), " ")
    return " "


def _count_titles(rows: list[Row], delimiter: str) -> int:
    """How many of `rows` are lines of text above the table."""
    width = Counter(len(cells) for _, cells in rows[len(rows) // 2 :]).most_common(1)[0][0]
    last = rows[-1][1][:_HEAD_CELLS]
    for count, ((_, cells), (_, below)) in enumerate(pairwise(rows)):
        if not is_word(cells[0]):
            return count
        filled = sum(map(bool, cells))
        if delimiter == " ":
            title = all(map(is_number, last)) and (len(cells) != width or all(map(is_word, below)))
        else:
            short = filled < width - 1 and not any(map(is_number, cells))
            title = filled == 1 < sum(map(bool, last)) or (short and len(cells) < width)
        if not title:
            return count
    return len(rows) - 1


def _has_header(path: Path, rows: list[Row]) -> bool:
    line, first = rows[0]
    body = [cells for _, cells in rows[1:]]
    if not body:
        return False
    corner, *across = first
    down = {cells[0].removesuffix(".0") for cells in body}
    counted = [str(j) for j in range(min(len(first), _HEAD_CELLS))]
    if across and not is_number(corner) and corner not in down:
        # A table of pairs has the same names along both sides, in any order.
        shared = len(down.intersection(name.removesuffix(".0") for name in across))
        square = 2 * shared > len(down) and shared > 1 and any(map(is_number, body[-1][1:]))
        if square or (
            not corner and (first[1:_HEAD_CELLS] == counted[:-1] or all(map(is_word, down)))
        ):
            return True
    if (
        across and first[:_HEAD_CELLS] == counted
    ):  # pandas' default, unless the other rows are integers too
        return any("." in cell for cells in body for cell in cells[:2])
    columns = islice(zip(first, *body, strict=False), _HEAD_CELLS)
    numeric = [top for top, *below in columns if _holds_numbers(below)]
    words = [top for top in numeric if is_word(top)]
    if words and any(map(is_number, numeric)):
        doubt = f"has numbers beside the text {words[0]!r}"
    elif words and all(map(_NEARLY_NUMBER.fullmatch, words)):
        doubt = f"has {words[0]!r}, which is nearly a number"
    elif _is_scale(numeric) and not _is_scale(body[0][-len(numeric) :]):
        doubt = f"rises in equal steps from {numeric[0]}, as years or wavelengths do"
    else:
        return bool(words)
    raise InputError(
        f"{path}, line {line}, {doubt}: say whether it names the columns, "
        "with --header or --no-header"
    )


def _holds_numbers(cells: list[str]) -> bool:
    """Whether most of the `cells` that are filled in are numbers."""
    return sum(map(is_number, cells)) >= max(sum(map(is_word, cells)), 1)


def _is_scale(cells: list[str]) -> bool:
    if len(cells) < 3 or not all(cell.isdecimal() and 3 <= len(cell) <= 4 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0


def _continues_header(names: list[str], rows: list[Row]) -> bool:
    """Whether the first of `rows` holds units, or the columns' names under those of groups."""
    first, *body = (cells[:_HEAD_CELLS] for _, cells in rows)
    if len(body) < 2 or any(map(is_number, first)) or len(first) != len(body[0]):
        return False
    columns = zip(first, *body, strict=False)
    tops = [top for top, *below in columns if all(map(is_number, below))]
    least = 1 if "" in first or "" in names[1:] else 2
    return len(tops) >= least and all(top == "-" or is_word(top) for top in tops)


def _commented_names(comment: str, delimiter: str, width: int) -> list[str] | None:
    """The names in the last comment above a table, as `np.savetxt` writes its header."""
    comment = comment.strip().lstrip("#%@")
    names = [name.strip() for name in comment.split(delimiter)]
    if delimiter == " " or len(names) == 1:  # any sentence has blanks, so ask for more
        names = _HEADING_WITH_UNIT.findall(comment)
        if not any(map(is_time_heading, names)):
            return None
    return names if len(names) == width > 1 and not any(map(is_number, names)) else None


def find_layout(
    path: Path, text: bytes, header: bool | None, delimiter: str | None, skip: int
) -> Layout:
    """The layout of the table in `text`. Arguments that are not None are taken as given."""
    # Pass over the comments at the top.
    lines = islice(map(bytes.decode, BytesIO(text)), skip, None)
    skipped = skip
    comment = line = ""
    for line in lines:
        if line.strip() and not re.match(COMMENT_AMONG_NUMBERS, line):
            break
        comment = line
        skip += 1
    if "\0" in line:
        raise InputError(f"{path} is not UTF-8 text: it has zero bytes")

    if delimiter is None:
        content = (x for x in lines if x.strip() and not re.match(COMMENT_AMONG_NUMBERS, x))
        delimiter = _find_delimiter(path, [line, *islice(content, _HEAD_ROWS)])
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter, delimiter)
    if len(delimiter) != 1:
        raise InputError(f"delimiter must be one character, 'tab' or 'space': {delimiter!r}")
    count = _HEAD_ROWS if len(line) < 2**13 else 4  # long lines are slow to split
    rows = list(islice(split_rows(text, delimiter, skip), count))
    if not rows:
        raise InputError(f"{path} has no data")

    # Above and among names, `#1` or `@ann` is one more name if its row has the table's width.
    width = len(rows[-1][1])
    if is_word(rows[0][1][0]) and is_word(rows[-1][1][0]):
        above = takewhile(lambda row: row[0] <= skip, split_rows(text, delimiter, skipped))
        named = [row for row in above if len(row[1]) == width]
        rows = [row for row in named if row[1][0][:1] == "@" or any(map(is_number, row[1]))] + rows
    start = next((number for number, cells in rows if is_number(cells[0])), math.inf)
    rows = [
        (number, cells)
        for number, cells in rows
        if not re.match(COMMENT_AMONG_NUMBERS, cells[0]) or (number < start and len(cells) == width)
    ]

    # Titles, then the header, then perhaps a second row of it.
    titles = 0 if header is False else _count_titles(rows, delimiter)
    notes = [f"line {number} is taken as a title" for number, _ in rows[:titles]]
    rows = rows[titles:]
    if not (_has_header(path, rows) if header is None else header):
        found = None if header is False else _commented_names(comment, delimiter, len(rows[0][1]))
        return Layout(delimiter, found, rows, tuple(notes))
    number, names = rows.pop(0)
    if not rows:
        raise InputError(f"{path} has a header but no data")
    if header is None and is_number(names[-1]):
        notes.append(f"line {number} is taken as column numbers (--no-header reads it as data)")
    if header is None and _continues_header(names, rows):
        number, second = rows.pop(0)
        grouped = "" in names[1:] and all(second[1:])
        names = second if grouped else names
        notes.append(f"line {number} is taken as {'the names' if grouped else 'units'}")
    if len(names) == len(rows[0][1]) - 1 and rows[0][1][-1]:
        names = ["", *names]  # as R writes row names
    return Layout(delimiter, names, rows, tuple(notes))
