"""Read text and Parquet tables, keeping text columns apart from numbers."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.io.files import ENCODING, is_gzipped, open_file, reading, suffix
from colsel.io.layout import NUMBER, Layout, find_decimal, find_layout, split_rows

PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    """A table's `numbers`, in which the columns that hold `text` are left at zero.

    `faults` says for each text column where its first cell that is no number lies.
    """

    numbers: NDArray[Any]
    names: list[str] | None = None
    text: dict[int, NDArray[Any]] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def column(self, position: int) -> NDArray[Any]:
        """One column, of text or of numbers."""
        return self.text[position] if position in self.text else self.numbers[:, position]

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
                f"{path}: column {names[0]} is not all numbers ({self.faults[bad[0]]})"
                + advice * way_out
            )


def counts_evenly(column: NDArray[Any]) -> bool:
    """Whether `column` rises by equal steps, as row numbers and times do."""
    if column.dtype.kind not in "iuf" or len(column) < 3:
        return False
    steps = np.diff(column)
    return bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0))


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
        with reading(path, "Parquet"):
            return _read_parquet(path)
    with reading(path, "a table"):
        layout = find_layout(path, header, delimiter, decimal, skip)
        return _read_regular(path, layout, as_text) or _read_irregular(path, layout, as_text)


def _fault(line: int, cell: str) -> str:
    return f"line {line} has {cell[:40]!r}" if cell else f"it is empty on line {line}"


def _read_regular(path: Path, layout: Layout, as_text: Collection[int]) -> Table | None:
    """The table at NumPy's speed, or None unless every row is like the first few."""
    width = len(layout.sample[0][1])
    if layout.decimal == "," or (layout.names and len(layout.names) != width):
        return None
    faults = dict.fromkeys(as_text, "it holds names")
    integers = True
    for line, cells in layout.sample:
        if "".join(cells).replace("-", "").isdecimal() and all(cells):
            continue
        integers = False
        for position, cell in enumerate(cells[:64]):
            if not NUMBER.fullmatch(cell):
                if not cell or "," in cell or "−" in cell:
                    return None
                faults.setdefault(position, _fault(line, cell))
    dtypes: list[Any] = [np.int64, float] if integers else [float]
    if faults:
        dtypes = [[("", object if position in faults else float) for position in range(width)]]
    for dtype in dtypes:
        try:
            values = np.loadtxt(
                path.absolute(),
                dtype,
                comments=None,
                delimiter=layout.delimiter,
                quotechar='"',
                skiprows=layout.sample[0][0] - 1,
                ndmin=1 if faults else 2,
                encoding=ENCODING,
            )
        except ValueError:
            continue
        if not faults:
            return Table(values, layout.names, notes=layout.notes)
        numbers, text = np.zeros((len(values), width)), {}
        for position, name in enumerate(values.dtype.names or ()):
            if position in faults:
                text[position] = np.strings.strip(values[name].astype(str))
            else:
                numbers[:, position] = values[name]
        if 0 in text and np.isin(text[0].astype("U2"), ["", "#", "# ", "%", "% "]).any():
            return None  # a blank row or a comment that happens to have the right width
        return Table(numbers, layout.names, text, faults, layout.notes)
    return None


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
                    f"{path}: line {line} has {len(cells)} cells, but the table has {width} columns "
                    "(--delimiter sets what separates them, --skip passes over lines at the top)"
                )
            rows.append((line, cells))
    decimal = layout.decimal or find_decimal(path, rows)
    spelling = str.maketrans(",.−", ".,-") if decimal == "," else str.maketrans("−", "-")
    columns = list(zip(*(cells[:width] for _, cells in rows), strict=True))
    used = [j for j, cells in enumerate(columns) if any(cells) or (names and names[j])]
    numbers, text, faults = np.zeros((len(rows), len(used))), {}, {}
    for position, column in enumerate(columns[j] for j in used):
        plain = [cell.translate(spelling) for cell in column]
        bad = next((i for i, cell in enumerate(plain) if not NUMBER.fullmatch(cell)), None)
        if bad is None and position not in as_text:
            numbers[:, position] = list(map(float, plain))
        else:
            text[position] = np.array(column)
            faults[position] = _fault(rows[bad or 0][0], column[bad or 0])
    notes = layout.notes + ("commas are taken as decimal marks",) * (
        decimal != (layout.decimal or ".")
    )
    return Table(numbers, names and [names[j] for j in used], text, faults, notes)


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.is_dir():
        table = pq.read_table(path)
    else:
        with open_file(path) as file:
            source = pq.ParquetFile(pa.BufferReader(file.read()) if is_gzipped(path) else path)
        size = 16 * source.metadata.num_rows * source.metadata.num_columns
        require_memory(size, str(path), "work on it in shards, with Dask")
        with source:
            table = source.read()
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in index if isinstance(name, str)]
    table = table.select(index + [name for name in table.column_names if name not in index])
    names = ["" if name in index else name for name in table.column_names]
    single = all(kind == pa.float32() for kind in table.schema.types)
    whole = all(map(pa.types.is_integer, table.schema.types))
    numbers = np.zeros(table.shape, "f4" if single else "i8" if whole else "f8", order="F")
    text, faults = {}, {}
    for position, column in enumerate(table.columns):
        kind = column.type
        if pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            column = column.cast(kind := pa.float64())
        if (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not column.null_count:
            if len(column):
                np.concatenate(
                    [np.from_dlpack(chunk) for chunk in column.chunks],
                    out=numbers[:, position],
                    casting="unsafe",
                )
        else:
            cells = column.to_pylist()
            text[position] = np.array(["" if cell is None else str(cell) for cell in cells])
            empty = column.null_count and f"it is empty in row {cells.index(None)}"
            faults[position] = empty or f"it holds {kind}"
    return Table(numbers, names, text, faults)
