"""Work out from its first lines how a text table is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

from colsel._base.errors import InputError
from colsel.io.files import open_file, suffix

NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)", re.I | re.A)
SIGNS = str.maketrans("−－．０１２３４５６７８９", "--.0123456789")
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+(?:e[+-]?\d+)?", re.I | re.A)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "?", "-"}
_COMMENT = re.compile(r"\s*([#%]+(\s|$)|```)")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_QUOTED = re.compile(r'"[^"]*"')
_HEAD_LINES, _HEAD_CHARACTERS, _HEAD_CELLS = 16, 2**13, 64

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """The `delimiter` (None for runs of blanks), and the `sample` rows that start the data.

    A table is `padded` if more than one blank may lie between its cells.
    """

    delimiter: str | None
    decimal: str | None
    names: list[str] | None
    sample: list[Row]
    notes: tuple[str, ...]
    padded: bool


def split_rows(lines: Iterable[str], delimiter: str | None, start: int = 0) -> Iterator[Row]:
    """The line number and cells of each row after line `start` that is not blank or a comment."""
    numbered = enumerate(lines, start + 1)
    for number, line in numbered:
        if _COMMENT.match(line):
            continue
        if not delimiter:
            line = line.replace("\t", " ").partition(" # ")[0].strip() + "\n"
        if '"' in line or not line.isascii():
            row = chain([line], (following for _, following in numbered))
            try:
                cells = next(csv.reader(row, delimiter=delimiter or " ", skipinitialspace=True))
            except csv.Error as error:
                raise ValueError(f"line {number}: {error}; is a quote left open?") from error
            cells = list(map(str.strip, cells))
        else:
            cells = line.rstrip("\n").split(delimiter)
            if delimiter and (" " in line or (delimiter != "\t" and "\t" in line)):
                cells = list(map(str.strip, cells))
        if any(cells):
            yield number, cells


def require_closed_quotes(path: Path, layout: Layout) -> None:
    """A quote that is left open makes one cell of all the rows up to the next quote."""
    start = ended = layout.sample[0][0] - 1
    with open_file(path, "rt") as file:
        lines = (line.strip(" \n") + "\n" for line in islice(file, start, None))
        lines = ("\n" if _COMMENT.match(line) and '"' not in line[-2:] else line for line in lines)
        mark = layout.delimiter or " "
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
        while True:
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if start + reader.line_num > ended + 1 and "limit" not in str(error):
                    raise InputError(f"{path}: line {ended + 1} leaves a quote open") from error
            ended = start + reader.line_num


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either decimal mark."""
    cell = cell if cell.isascii() else cell.translate(SIGNS)
    return bool(NUMBER.fullmatch(cell) or _COMMA_NUMBER.fullmatch(cell))


def is_gap(cell: str) -> bool:
    """Whether `cell` is a mark for a missing number."""
    return cell.lower() in _MISSING or cell.lower() == "nan" or bool(_SPREADSHEET_ERROR.match(cell))


def _is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in _MISSING


def _read_head(path: Path, skip: int) -> tuple[int, str, list[str]]:
    """The count of lines before the first one with content, the last comment, and some lines."""
    start, comment, size = 0, "", 0
    lines: list[str] = []
    with open_file(path, "rt") as file:
        for line in file:
            if not lines:
                remark = line.lstrip()[:1] in "#%@`" and not _SPREADSHEET_ERROR.match(line)
                if start < skip or remark:
                    start, comment = start + 1, line.strip() if start >= skip else ""
                    continue
            lines.append(line)
            size += len(line)
            if len(lines) >= _HEAD_LINES or (size > _HEAD_CHARACTERS and len(lines) >= 4):
                break
    if "\0" in "".join(lines):
        raise InputError(f"{path} is not UTF-8 text: it has zero bytes")
    return start, comment, lines


def _find_delimiter(lines: list[str]) -> str | None:
    content = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    bare = [_QUOTED.sub("x", line[:2000]).rstrip("\n") for line in content[len(content) // 2 :]]
    for mark in "\t;|,":
        if 2 * sum(mark in line for line in bare) <= len(bare):
            continue
        cells = [cell.split() for cell in bare[-1].split(mark)]
        blanks_too = any(len(words) > 1 and all(map(is_number, words)) for words in cells)
        if blanks_too and all(map(is_number, bare[-1].split()[:-1])):
            return None
        return mark
    return None


def _drop_titles(rows: list[Row], delimiter: str | None) -> list[Row]:
    """`rows` without the lines of text above the table."""
    if not _is_word(rows[0][1][0]):
        return rows
    width = Counter(len(cells) for _, cells in rows[len(rows) // 2 :]).most_common(1)[0][0]
    all_numbers = all(map(is_number, rows[-1][1][:_HEAD_CELLS]))
    filled = sum(map(bool, rows[-1][1]))
    for position, (_, cells) in enumerate(rows[:-1]):
        below = rows[position + 1][1]
        if delimiter:
            title = sum(map(bool, cells)) == 1 and filled > 1
            title |= len(cells) < width - 1 and not any(map(is_number, cells))
        else:
            title = all_numbers and (len(cells) != width or all(map(_is_word, below)))
        if not (title and _is_word(cells[0])):
            return rows[position:]
    return rows[-1:]


def _has_header(path: Path, rows: list[Row]) -> bool:
    (line, first), body = rows[0], [cells for _, cells in rows[1:]]
    if not body:
        return False
    width = min(len(first), len(body[-1]), _HEAD_CELLS)
    counts_columns = first[1:] == [str(j) for j in range(len(first) - 1)] if not first[0] else False
    if counts_columns and len(first) > 1:
        return True
    across, down = first[1:], [cells[0] for cells in body]
    square = across[: len(down)] == down and len(down) >= min(len(across), 3) > 1
    if square and not is_number(first[0]):  # the same names along both sides
        return True
    if len(first) > 1 and all(cell == str(j) for j, cell in enumerate(first)):
        # pandas' default header, unless the other rows are written as integers too
        return any("." in cell for cells in body for cell in cells[:2])
    words = [j for j in range(width) if _is_word(first[j]) and is_number(body[-1][j])]
    if words and any(is_number(first[j]) and is_number(body[-1][j]) for j in range(width)):
        doubt = f"has numbers beside the text {first[words[0]]!r}"
    elif _is_scale(first[:width]) and not _is_scale(body[0][:width]):
        doubt = f"rises in equal steps from {first[0]}, as years or wavelengths do"
    else:
        return bool(words)
    raise InputError(
        f"{path}, line {line}, {doubt}: say whether it names the columns, "
        "with --header or --no-header"
    )


def _continues_header(names: list[str], rows: list[Row]) -> bool:
    """Whether the first of `rows` holds units, or the columns' names under those of groups."""
    first, *body = (cells[:_HEAD_CELLS] for _, cells in rows)
    if len(body) < 2 or any(map(is_number, first)) or len(first) != len(body[0]):
        return False
    numeric = [j for j, cell in enumerate(body[0]) if is_number(cell)]
    if not all(j < len(cells) and is_number(cells[j]) for cells in body for j in numeric):
        return False
    units = all(first[j] == "-" or _is_word(first[j]) for j in numeric)
    return units and len(numeric) > (0 if "" in first or "" in names[1:] else 1)


def _is_scale(cells: list[str]) -> bool:
    if len(cells) < 3 or not all(cell.isdecimal() and 3 <= len(cell) <= 4 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0


def find_decimal(path: Path, rows: list[Row]) -> str:
    """The decimal mark of `rows`, unless their commas could be separating thousands."""
    commas = [
        (line, cell)
        for line, cells in rows
        for cell in cells
        if "," in cell and _COMMA_NUMBER.fullmatch(cell)
    ]
    if commas and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise InputError(
            f"{path}, line {line}: the comma in {cell!r} could mark decimals or thousands: "
            "give --decimal , or remove the thousands separators"
        )
    return "," if commas else "."


def find_layout(
    path: Path, header: bool | None, delimiter: str | None, decimal: str | None, skip: int
) -> Layout:
    """The layout of the table in `path`. Arguments that are not None are taken as given."""
    start, comment, lines = _read_head(path, skip)
    if delimiter is None:
        delimiter = _find_delimiter(lines)
        names_with_blanks = lines and not any(map(is_number, lines[-1].split()))
        if delimiter is None and names_with_blanks and suffix(path) in (".csv", ".tsv"):
            delimiter = "," if suffix(path) == ".csv" else "\t"
    else:
        delimiter = {"tab": "\t", "\\t": "\t", "space": None, " ": None}.get(delimiter, delimiter)
        if delimiter is not None and len(delimiter) != 1:
            raise InputError(f"delimiter must be one character, 'tab' or 'space': {delimiter!r}")
    rows = list(split_rows(lines, delimiter, start))
    if not rows:
        raise InputError(f"{path} has no data")
    table = _drop_titles(rows, delimiter) if header is not False else rows
    notes = [f"line {line} is taken as a title" for line, _ in rows[: len(rows) - len(table)]]
    names = None
    if _has_header(path, table) if header is None else header:
        (line, names), *table = table
        if "\n" in "".join(names) and not table:
            raise InputError(f"{path}: line {line} leaves a quote open")
        if header is None and is_number(names[-1]):
            notes.append(f"line {line} is taken as column numbers (--no-header reads it as data)")
        if not table:
            raise InputError(f"{path} has a header but no data")
        if header is None and _continues_header(names, table):
            (line, second), *table = table
            grouped = "" in names[1:] and all(second[1:])
            names = second if grouped else names
            notes.append(f"line {line} is taken as {'the names' if grouped else 'units'}")
        if len(names) == len(table[0][1]) - 1 and table[0][1][-1]:
            names = ["", *names]  # as R writes row names
    elif delimiter and header is None and comment.count(delimiter) == len(table[0][1]) - 1 > 0:
        cells = [name.strip() for name in comment.lstrip("#%@").split(delimiter)]
        if any(map(is_number, cells)):
            notes.append(f"line {start} is taken as a comment")
        else:
            names = cells
    padded = delimiter is None and lines[-1].rstrip("\n") != " ".join(lines[-1].split())
    return Layout(delimiter, decimal, names, table, tuple(notes), padded)
