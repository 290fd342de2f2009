"""Read text and Parquet tables."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import nullcontext, suppress
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel.io.cells import Table, Text
from colsel.io.files import ENCODING, is_gzipped, open_file, read_text_bytes, reading, suffix
from colsel.io.layout import (
    NUMBER,
    SIGNS,
    Layout,
    find_decimal,
    find_layout,
    is_number,
    require_closed_quotes,
    split_rows,
)
from colsel.io.numbers import suits_arrow

PARQUET = (".parquet", ".pq")
_NOT_READ = {
    ending: advice
    for endings, advice in [
        (".xlsx .xls .ods .numbers", "save the sheet as CSV"),
        (".zip .tar .tgz .bz2 .xz .zst .7z", "unpack it first; only .gz is read as it is"),
        (".h5 .hdf5 .nc .pkl .pickle .pt .feather .json", "save its array with numpy.save"),
    ]
    for ending in endings.split()
}
_SWAP = str.maketrans(",.", ".,")
_SHORT_FILE = 2**14  # bytes from which NumPy reads faster from a name than from an open file
_WIDE = 256  # columns from which Arrow is the slower
_EDGE = 16  # columns at each side of a wide table that are searched for text


def read_table(
    path: Path,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    match_case: bool | None = None,
    as_text: Collection[int] = (),
) -> Table:
    """The table in a text or Parquet file. Text files give the columns `as_text` as written."""
    if suffix(path) in PARQUET:
        from colsel.io.arrow import read_parquet

        with reading(path, "Parquet"):
            return dataclasses.replace(read_parquet(path), match_case=match_case)
    if advice := _NOT_READ.get(suffix(path)):
        raise InputError(f"{path} is of a format that colsel does not read: {advice}")
    with reading(path, "a table"):
        layout = find_layout(path, header, delimiter, decimal, skip)
        regular = _read_regular(path, layout, as_text)
        table = regular or _read_irregular(path, layout, as_text)
        if any(not regular or "\n" in "".join(text.spellings) for text in table.text.values()):
            require_closed_quotes(path, layout)
    return dataclasses.replace(_tidied(table), match_case=match_case) if table.text else table


def _fault(line: int, cell: str) -> str:
    return f"line {line} has {cell[:40]!r}" if cell else f"it is empty on line {line}"


def _tidied(table: Table) -> Table:
    """`table` without a last row of totals, or empty columns that have no name."""
    numbers, names, text, notes = table.numbers, table.names, table.text, table.notes
    last = {x.spellings[x.codes[-1]].strip().lower().rstrip("s:") for x in text.values()}
    totals = last & {"total", "sum"} and len(text) < numbers.shape[1]
    if totals and np.allclose(numbers[:-1].sum(axis=0), numbers[-1], rtol=1e-3):
        text = {j: Text.of(table.column(j)[:-1].tolist(), text[j].fault) for j in text}
        numbers, notes = numbers[:-1], (*notes, "the last row holds totals, and is left out")
    unused = {
        j for j in text if not (names and names[j]) and not "".join(text[j].spellings).strip()
    }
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
    if (found := _column_types(path, layout, as_text)) is None:
        return None
    decimal, faults, dtypes = found
    readers = [_load_text]
    size = path.stat().st_size * (3 if is_gzipped(path) else 1)
    plain = layout.delimiter or not faults
    if decimal == "," or (plain and width < _WIDE and suits_arrow(size)):
        from colsel.io.arrow import read_delimited

        readers = [read_delimited] if layout.delimiter else [read_delimited, _load_text]
    for source in _sources(path, layout):
        for read, dtype in itertools.product(readers, dtypes):
            with suppress(ValueError):
                table = read(source, layout, decimal, dtype, faults)
                if any('\0 "' in "\0".join(["", *x.spellings]) for x in table.text.values()):
                    return None  # the compiled readers miss a quote that follows a blank
                first = {x.strip()[:2] for x in table.text[0].spellings} if 0 in faults else ()
                if not {"", "#", "# ", "%", "% ", "``"}.isdisjoint(first):
                    break  # a blank row or a comment that happens to have the right width
                return Table(table.numbers, table.names, table.text, _notes(layout, decimal))
    return None


def _sources(path: Path, layout: Layout) -> Iterator[Path | bytes]:
    """The file; then its text with the blank rows and comments emptied, if it has any."""
    yield path
    blank = re.escape(layout.delimiter or " ").encode()
    idle = rb'\n(?:[ \t%b]++|[ \t]*+(?:[#%%]++(?:[ \t][^"\n]*+)?|```))(?=\r?\n|\Z)' % blank
    text, count = re.subn(idle, b"\n", read_text_bytes(path))
    if count:
        yield text


def _column_types(
    path: Path, layout: Layout, as_text: Collection[int]
) -> tuple[str, dict[int, str], list[Any]] | None:
    """The decimal mark, the text columns and the dtypes to try, if a compiled reader can go on."""
    faults, width = dict.fromkeys(as_text, "it holds names"), len(layout.sample[0][1])
    doubtful, whole = [], True
    for position in range(width) if width <= 2 * _EDGE else np.r_[:_EDGE, width - _EDGE : width]:
        column = [cells[position] for _, cells in layout.sample]
        try:
            sum(map(float, column))
            whole = whole and (position in faults or "".join(column).replace("-", "").isdecimal())
        except ValueError:
            doubtful.append(int(position))
    sample = [(line, [cells[j] for j in doubtful]) for line, cells in layout.sample if doubtful]
    try:
        decimal = layout.decimal or find_decimal(path, sample)
    except InputError:
        return None
    if decimal == "," and layout.delimiter in (",", None):
        return None
    for line, cells in sample:
        for position, cell in zip(doubtful, cells, strict=True):
            if position in faults or cell.removeprefix("-").isdecimal():
                continue
            if NUMBER.fullmatch(cell.translate(_SWAP) if decimal == "," else cell):
                whole = False
            elif is_number(cell):
                return None
            else:
                faults[position] = _fault(line, cell)
    return decimal, faults, [np.int64, np.float64] if whole else [np.float64]


def _load_text(
    source: Path | bytes, layout: Layout, decimal: str, dtype: Any, faults: dict[int, str]
) -> Table:
    line, cells = layout.sample[0]
    kinds = [("", object if j in faults else dtype) for j in range(len(cells))] if faults else dtype
    if isinstance(source, bytes):
        opened: Any = TextIOWrapper(BytesIO(source), ENCODING)
    elif is_gzipped(source) or source.stat().st_size < _SHORT_FILE:
        opened = open_file(source, "rt")
    else:
        opened = nullcontext(source.absolute())
    with opened as file:
        values = np.loadtxt(
            file,
            kinds,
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
                require_closed_quotes(path, layout)
                raise InputError(
                    f"{path}: line {line} has {len(cells)} cells, not {width} "
                    "(--delimiter sets what separates them, --skip passes over lines at the top)"
                )
            rows.append((line, cells))
    decimal = layout.decimal or find_decimal(path, rows)
    spelling = SIGNS | (_SWAP if decimal == "," else {})
    numbers, text = np.zeros((len(rows), width)), {}
    for position, column in enumerate(zip(*(cells[:width] for _, cells in rows), strict=True)):
        plain: Any = column
        if decimal == "," or not "".join(column).isascii():
            plain = [cell.translate(spelling) for cell in column]
        with suppress(ValueError):
            joined = "".join(plain)
            if position not in as_text and joined.isascii() and "_" not in joined:
                numbers[:, position] = list(map(float, plain))
                continue
        bad = next((i for i, cell in enumerate(plain) if not NUMBER.fullmatch(cell)), 0)
        text[position] = Text.of(column, _fault(rows[bad][0], column[bad]))
    return Table(numbers, names and names[:width], text, _notes(layout, decimal))
