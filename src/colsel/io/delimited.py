"""Read the rows of a text table whose layout is known."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO, StringIO
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from colsel._base.errors import InputError
from colsel.io.arrow import may_be_hexadecimal, parse, single_blanks, to_numpy
from colsel.io.cells import Table, Text
from colsel.io.layout import (
    COMMENT,
    COMMENT_AMONG_NUMBERS,
    GAPS,
    Layout,
    Row,
    as_number,
    has_decimal_commas,
    is_gap,
    is_number,
    is_word,
    split_rows,
)

_WIDE = 500  # columns from which numbers are parsed sooner as one long column
_THOUSANDS_POINT = re.compile(rb"(?<![^;\n])-?[1-9]\d{0,2}\.\d{3}(?![^;\n])")
_DECIMAL_POINT = re.compile(rb"\.(?:(?<=[;\n-]0\.)|(?<=\d{4}\.)|(?=\d{1,2}[;\neE]|\d{4}[\d;\n]))")
_TOTAL = re.compile(r"(grand )?totals?:?|sums?:?|all", re.IGNORECASE)


def from_arrow(columns: Any, names: list[str] | None) -> Table:
    """The contents of an Arrow table. Columns of any type but numbers become text."""
    kinds = [kind for kind in columns.schema.types if not pa.types.is_dictionary(kind)]
    gaps = {j for j, column in enumerate(columns.columns) if column.null_count}
    dtype: Any = float
    if all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds) and not gaps:
        dtype = np.int64
    elif all(kind == pa.float32() for kind in kinds):
        dtype = np.float32
    numbers = np.zeros(columns.shape, dtype, order="F")
    text = {}
    for j, column in enumerate(columns.columns):
        plain = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if plain and j not in gaps:
            to_numpy(column, numbers[:, j])
        elif plain or pa.types.is_boolean(column.type) or pa.types.is_decimal(column.type):
            to_numpy(column.cast(pa.float64(), safe=False).fill_null(np.nan), numbers[:, j])
        elif pa.types.is_dictionary(column.type) and j not in gaps:
            column = column.combine_chunks()
            text[j] = Text(
                [*map(str, column.dictionary.to_pylist())], np.from_dlpack(column.indices)
            )
        else:
            cells = ["" if cell is None else str(cell) for cell in column.to_pylist()]
            text[j] = Text(cells, np.arange(len(cells)))
    return Table(numbers, names, text, gaps=gaps - set(text))


def _rewritten(path: Path, rows: Iterator[Row], width: int) -> bytes:
    """The rows as plain CSV. This is slow, but takes any quoting and can name a faulty line."""
    writer = csv.writer(buffer := StringIO())
    for line, cells in rows:
        if any(cells[width:]) or len(cells) < width:
            raise InputError(
                f"{path}: line {line} has {len(cells)} cells, not {width} "
                "(--delimiter sets what separates them, --skip passes over lines at the top)"
            )
        writer.writerow(cells[:width])
    return buffer.getvalue().encode()


def _parse_wide(body: bytes, mark: bytes, width: int) -> Table:
    """A table of numbers alone, parsed as one long column."""
    lines = [line.strip(b" ") for line in body.splitlines() if line]
    if any(line.count(mark) != width - 1 for line in lines):
        raise ValueError("its rows differ in length")
    column = parse(b"\n".join(lines).replace(mark, b"\n"), ",", [float]).column(0)
    return Table(to_numpy(column).reshape(len(lines), width))  # an empty cell leaves too few


def _parse_quickly(
    text: bytes, layout: Layout, comment: str, decimal: str, as_text: Collection[int]
) -> Table | None:
    """The table, if its rows have the types of the first few and plain quotes; or None."""
    line, first = layout.sample[0]
    mark = layout.delimiter
    start = sum(map(len, islice(BytesIO(text), line - 1)))
    if len(first) > _WIDE and is_number(first[0]) and decimal == "." and not as_text:
        with suppress(ValueError):
            return _parse_wide(text[start:], mark.encode(), len(first))

    columns = list(zip(*(cells for _, cells in layout.sample), strict=False))
    words = {j for j, cells in enumerate(columns) if j in as_text or any(map(is_word, cells[:4]))}
    whole = all(
        re.fullmatch(r"[-\d]*", "".join(x)) for j, x in enumerate(columns) if j not in words
    )
    dtypes = [np.int64, float] if whole and not may_be_hexadecimal(text, start) else [float]

    def attempts() -> Iterator[tuple[Any, Any]]:
        """The text as it is, and then without comments, empty rows and padding."""
        commented = any(text.find(sign, start) >= 0 for sign in b"#%@&`")
        if not commented and len(words) < len(first):  # a number must fail on an empty row
            yield memoryview(text)[start:], ()
        idle = rf"\n(?:{comment}.*|[ \t{re.escape(mark)}]++(?=\n|$))"
        body = text[start:]
        if commented or mark != " ":
            body = re.sub(idle.encode(), b"\n", body)
        yield single_blanks(body) if mark == " " else body, GAPS

    for body, gaps in attempts():
        for dtype in dtypes:
            types = [str if j in words else dtype for j in range(len(first))]
            with suppress(ValueError):
                table = from_arrow(parse(body, mark, types, decimal, gaps), None)
                # Arrow misses a quote that follows a blank, and one that is left open.
                cells = "".join(word for x in table.text.values() for word in x.spellings)
                return None if '"' in cells or "\n" in cells else table
    return None


def _with_odd_numbers(table: Table, as_text: Collection[int]) -> Table:
    """`table` with numbers for each column of text that has only numbers and gaps."""
    numbers, text, gaps = table.numbers, dict(table.text), set(table.gaps)
    for j in set(text).difference(as_text):
        values = []
        for word in map(str.strip, text[j].spellings):
            values.append(as_number(word, table.decimal))
            if values[-1] is None and not is_gap(word):
                break
        else:
            if values.count(None) == len(values):
                continue
            if None in values:
                gaps.add(j)
            numbers = numbers.astype(float, copy=False)
            numbers[:, j] = np.array(values, float)[text.pop(j).codes]
    return replace(table, numbers=numbers, text=text, gaps=gaps)


def _with_columns(table: Table, used: list[int]) -> Table:
    return replace(
        table,
        numbers=table.numbers[:, used],
        names=table.names and [table.names[j] for j in used],
        text={new: table.text[j] for new, j in enumerate(used) if j in table.text},
        gaps={new for new, j in enumerate(used) if j in table.gaps},
    )


def _without_empty_columns(table: Table) -> Table:
    """`table` without the columns that have neither a name nor a filled cell."""
    empty = {j for j in table.gaps if np.isnan(table.numbers[:, j]).all()}
    empty |= {j for j, text in table.text.items() if not any(map(str.strip, text.spellings))}
    empty = {j for j in empty if not table.heading(j)}
    if not empty:
        return table
    return _with_columns(table, [j for j in range(table.numbers.shape[1]) if j not in empty])


def _without_totals(table: Table) -> Table:
    """`table` without a last row that is called a total and is one, and its twin among columns."""
    last = [text.spellings[text.codes[-1]].strip() for text in table.text.values()]
    label = next(filter(_TOTAL.fullmatch, last), None)
    if label is None or len(table.numbers) < 3:
        return table
    stated = np.nan_to_num(table.numbers[-1])
    agree = np.isclose(np.nansum(table.numbers[:-1], axis=0), stated, rtol=1e-3)[stated != 0]
    if not agree.size or agree.mean() < 0.5:
        return table
    text = {}
    for j in table.text:
        spellings, codes = np.unique(table.column(j)[:-1], return_inverse=True)
        text[j] = Text(spellings.tolist(), codes)
    gaps = {j for j in table.gaps if np.isnan(table.numbers[:-1, j]).any()}
    notes = (*table.notes, f"the totals under {label!r} are left out")
    table = replace(table, numbers=table.numbers[:-1], text=text, gaps=gaps, notes=notes)
    width = table.numbers.shape[1]
    return _with_columns(table, [j for j in range(width) if table.heading(j) != label])


def read_rows(
    path: Path, text: bytes, layout: Layout, decimal: str | None, as_text: Collection[int]
) -> Table:
    """The table in `text`. The columns `as_text` are given as they are written."""
    line, first = layout.sample[0]
    comment = COMMENT_AMONG_NUMBERS if is_number(first[0]) else COMMENT

    def rows() -> Iterator[Row]:
        return split_rows(text, layout.delimiter, line - 1, comment)

    def place(row: int) -> str:
        return f"line {next(islice(rows(), row, None))[0]}"

    # Semicolons come from places where a point separates thousands.
    sample = [cell for _, cells in layout.sample for cell in cells]
    commas = has_decimal_commas(sample)
    if layout.delimiter == ";" and not (decimal or commas) and b"." in text:
        doubtful = not _DECIMAL_POINT.search(text) and _THOUSANDS_POINT.search(text)
        if doubtful:
            raise InputError(
                f"{path}: the point in {doubtful[0].decode()} could mark decimals or thousands: "
                "give --decimal . or remove the thousands separators"
            )
    notes = layout.notes
    mark = decimal or ("," if commas else ".")
    if mark == "," and not decimal:
        notes += ("commas are taken as decimal marks",)

    # Empty cells at the end of a line are not counted.
    names = layout.names or []
    width = max(1, *(len(list(dropwhile("".__eq__, reversed(x)))) for x in (names, first)))
    table = _parse_quickly(text, layout, comment, mark, as_text) if len(first) >= width else None
    if table is None:
        table = from_arrow(parse(_rewritten(path, rows(), width), ",", [str] * width), None)
    if names and len(names) < width:
        raise InputError(f"{path} has {len(names)} names for the {width} cells of line {line}")
    headings = (names + [""] * len(first))[: table.numbers.shape[1]] if names else None
    table = replace(table, names=headings, notes=notes, decimal=mark, place=place)
    table = _without_totals(_with_odd_numbers(table, as_text))
    table = _with_odd_numbers(table, as_text)  # the word "Total" may have stood among numbers

    # Commas that the first rows did not show, or did not explain.
    numeric = [j for j, x in table.text.items() if not any(map(is_word, x.words))]
    commas = has_decimal_commas(word for j in numeric for word in table.text[j].words)
    if mark == "." and not decimal and commas:
        return read_rows(path, text, layout, ",", as_text)
    if mark == "." and not decimal and commas is None:
        raise InputError(
            f"{path}: {table.fault(numeric[0])}, whose comma could mark decimals or thousands: "
            "give --decimal , or remove the thousands separators"
        )
    return _without_empty_columns(table)
