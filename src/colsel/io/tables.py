"""Read text and Parquet tables."""

import dataclasses
import itertools
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel._base.interrupts import interruptible
from colsel.io.cells import Table, Text
from colsel.io.files import ENCODING, is_gzipped, open_file, reading, suffix
from colsel.io.layout import NUMBER, Layout, find_decimal, find_layout, is_number, split_rows

PARQUET = (".parquet", ".pq")
_SWAP = str.maketrans(",.", ".,")
_LONG_FILE = 2**21  # bytes of text from which Arrow's speed pays for its import
_WIDE = 256  # columns from which Arrow is the slower
_EDGE = 16  # columns at each side of a wide table that are searched for text


@interruptible
def read_table(
    path: Path,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    as_text: Collection[int] = (),
) -> Table:
    """The table in a text or Parquet file. Text files give the columns `as_text` as written."""
    if suffix(path) in PARQUET:
        from colsel.io.arrow import read_parquet

        with reading(path, "Parquet"):
            return read_parquet(path)
    with reading(path, "a table"):
        layout = find_layout(path, header, delimiter, decimal, skip)
        table = _read_regular(path, layout, as_text) or _read_irregular(path, layout, as_text)
    return _tidied(table) if table.text else table


def _fault(line: int, cell: str) -> str:
    return f"line {line} has {cell[:40]!r}" if cell else f"it is empty on line {line}"


def _tidied(table: Table) -> Table:
    """`table` without a last row of totals, or empty columns that have no name."""
    numbers, names, text, notes = table.numbers, table.names, table.text, table.notes
    last = {column.words[column.codes[-1]].lower().rstrip("s:") for column in text.values()}
    totals = last & {"total", "sum"} and len(text) < numbers.shape[1]
    if totals and np.allclose(numbers[:-1].sum(axis=0), numbers[-1], rtol=1e-3):
        text = {j: Text.of(table.column(j)[:-1].tolist(), text[j].fault) for j in text}
        numbers, notes = numbers[:-1], (*notes, "the last row holds totals, and is left out")
    unused = {j for j in text if not (names and names[j]) and (text[j].words == "").all()}
    used = [j for j in range(numbers.shape[1]) if j not in unused]
    return Table(
        numbers[:, used] if unused else numbers,
        names and [names[j] for j in used],
        {position: text[j] for position, j in enumerate(used) if j in text},
        notes,
    )


def _notes(layout: Layout, decimal: str) -> tuple[str, ...]:
    return layout.notes + ("commas are taken as decimal marks",) * (
        decimal != (layout.decimal or ".")
    )


def _read_regular(path: Path, layout: Layout, as_text: Collection[int]) -> Table | None:
    """The table at a compiled reader's speed, or None unless every row is like the first few."""
    width = len(layout.names or layout.sample[0][1])
    if any(len(cells) != width for _, cells in layout.sample):
        return None
    seen = sorted({*range(width)[:_EDGE], *range(width)[-_EDGE:]})
    sample = [(line, [cells[j] for j in seen]) for line, cells in layout.sample]
    try:
        decimal = layout.decimal or find_decimal(path, sample)
    except InputError:
        return None
    if decimal == "," and layout.delimiter in (",", None):
        return None
    faults, dtypes = dict.fromkeys(as_text, "it holds names"), [np.int64, np.float64]
    for line, cells in sample:
        for position, cell in zip(seen, cells, strict=True):
            if position in faults or cell.removeprefix("-").isdecimal():
                continue
            if NUMBER.fullmatch(cell.translate(_SWAP) if decimal == "," else cell):
                dtypes = [np.float64]
            elif is_number(cell):
                return None
            else:
                faults[position] = _fault(line, cell)
    long = path.stat().st_size * (3 if is_gzipped(path) else 1) > _LONG_FILE
    for dtype in dtypes:
        with suppress(ValueError):
            if decimal == "," or (layout.delimiter and long and width < _WIDE):
                from colsel.io.arrow import read_delimited

                table = read_delimited(path, layout, decimal, dtype, faults)
            else:
                table = _load_text(path, layout, dtype, faults)
            first = table.text[0].words.astype("U2").tolist() if 0 in faults else ()
            if not {"", "#", "# ", "%", "% "}.isdisjoint(first):
                return None  # a blank row or a comment that happens to have the right width
            return dataclasses.replace(table, notes=_notes(layout, decimal))
    return None


def _load_text(path: Path, layout: Layout, dtype: Any, faults: dict[int, str]) -> Table:
    line, cells = layout.sample[0]
    values = np.loadtxt(
        path.absolute(),  # NumPy reads faster from a name than from an open file
        [("", object if j in faults else dtype) for j in range(len(cells))] if faults else dtype,
        comments=None,
        delimiter=layout.delimiter,
        quotechar='"',
        skiprows=line - 1,
        ndmin=1 if faults else 2,
        encoding=ENCODING,
    )
    if not faults:
        return Table(values, layout.names)
    numbers, text = np.zeros((len(values), len(cells)), dtype), {}
    for position, name in enumerate(values.dtype.names or ()):
        if position in faults:
            text[position] = Text.of(values[name].tolist(), faults[position])
        else:
            numbers[:, position] = values[name]
    return Table(numbers, layout.names, text)


def _read_irregular(path: Path, layout: Layout, as_text: Collection[int]) -> Table:
    """The table row by row: for empty rows, comments, decimal commas, and to locate a fault."""
    start = layout.sample[0][0] - 1
    names, width, rows = layout.names, 0, []
    for cells in (names or [], layout.sample[0][1]):
        width = max(width, len(cells) - len(list(itertools.takewhile("".__eq__, reversed(cells)))))
    if names and len(names) < width:
        raise InputError(f"{path} has {len(names)} names for the {width} cells of line {start + 1}")
    with open_file(path, "rt") as file:
        for line, cells in split_rows(itertools.islice(file, start, None), layout.delimiter, start):
            if len(cells) < width or any(cells[width:]):
                raise InputError(
                    f"{path}: line {line} has {len(cells)} cells, not {width} "
                    "(--delimiter sets what separates them, --skip passes over lines at the top)"
                )
            rows.append((line, cells))
    decimal = layout.decimal or find_decimal(path, rows)
    spelling = {ord("−"): ord("-")} | (_SWAP if decimal == "," else {})
    numbers, text = np.zeros((len(rows), width)), {}
    for position, column in enumerate(zip(*(cells[:width] for _, cells in rows), strict=True)):
        plain = [cell.translate(spelling) for cell in column]
        bad = next((i for i, cell in enumerate(plain) if not NUMBER.fullmatch(cell)), None)
        if bad is None and position not in as_text:
            numbers[:, position] = list(map(float, plain))
        else:
            text[position] = Text.of(column, _fault(rows[bad or 0][0], column[bad or 0]))
    return Table(numbers, names and names[:width], text, _notes(layout, decimal))
