"""Read Parquet and long delimited text with Arrow."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from colsel._base.memory import require_memory
from colsel._base.threads import thread_map
from colsel.io.cells import Table, Text
from colsel.io.files import is_gzipped, open_file, read_text_bytes
from colsel.io.layout import Layout
from colsel.io.numbers import single_blanks


def _chunks(column: Any) -> list[Any]:
    """Arrays cross by DLPack, because Arrow's own conversion imports pandas."""
    return [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]


def _convert(table: Any, names: list[str] | None, faults: dict[int, str]) -> Table:
    kinds = [kind for kind in table.schema.types if not pa.types.is_dictionary(kind)]
    single = all(kind == pa.float32() for kind in kinds)
    whole = all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds)
    numbers = np.zeros(table.shape, "i8" if whole else "f4" if single else "f8", order="F")
    text, copies = {}, []
    for position, column in enumerate(table.columns):
        kind = column.type
        if pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            column = column.cast(kind := pa.float64())
        if position in faults:
            column = column.combine_chunks()
            codes = np.from_dlpack(column.indices)
            text[position] = Text(column.dictionary.to_pylist(), codes, faults[position])
        elif (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not column.null_count:
            copies.append(partial(np.concatenate, _chunks(column), out=numbers[:, position]))
        else:
            cells = column.to_pylist()
            fault = (
                f"it is empty in row {cells.index(None)}"
                if column.null_count
                else f"it holds {kind}"
            )
            text[position] = Text.of(["" if cell is None else str(cell) for cell in cells], fault)
    list((thread_map if numbers.size > 2**19 else map)(lambda copy: copy(casting="unsafe"), copies))
    return Table(numbers, names, text)


def read_parquet(path: Path) -> Table:
    """The table in a Parquet file or folder. A pandas index comes first, with no name."""
    import pyarrow.parquet as pq

    if path.is_dir():
        table = pq.read_table(path)
    else:
        with open_file(path) as file:
            source = pa.BufferReader(file.read()) if is_gzipped(path) else path
        with pq.ParquetFile(source) as parquet:
            size = 16 * parquet.metadata.num_rows * parquet.metadata.num_columns
            require_memory(size, str(path), "work on it in shards, with Dask")
            table = parquet.read()
    if not table.num_rows:
        raise ValueError("it has no rows")
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in index if isinstance(name, str)]
    table = table.select(index + [name for name in table.column_names if name not in index])
    return _convert(table, ["" if name in index else name for name in table.column_names], {})


def _parse(
    source: Any, size: int, delimiter: str, dtypes: Sequence[Any], skip: int = 0, decimal: str = "."
) -> Any:
    """The Arrow table in `size` bytes of text. A dtype of `str` marks a column of text."""
    from pyarrow import csv

    words = pa.dictionary(pa.int32(), pa.string())
    kinds = {str(j): words if x is str else pa.from_numpy_dtype(x) for j, x in enumerate(dtypes)}
    block = min(max(size // 8, 2**18), 2**20)
    return csv.read_csv(
        source,
        csv.ReadOptions(
            column_names=list(kinds), block_size=block, skip_rows=skip, use_threads=size > block
        ),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=words in kinds.values()),
        csv.ConvertOptions(column_types=kinds, null_values=[], decimal_point=decimal),
    )


def parse_numbers(text: Any, delimiter: str, dtypes: Sequence[Any]) -> list[Any]:
    """The columns in a buffer of text."""
    table = _parse(pa.BufferReader(pa.py_buffer(text)), len(text), delimiter, dtypes)
    return [np.concatenate(_chunks(column)) for column in table.columns]


def read_delimited(
    source: Path | bytes, layout: Layout, decimal: str, dtype: Any, faults: dict[int, str]
) -> Table:
    """The table whose columns are of `dtype`, apart from the text columns in `faults`."""
    line, cells = layout.sample[0]
    dtypes = [str if position in faults else dtype for position in range(len(cells))]
    text: Any = None if isinstance(source, Path) else source
    if isinstance(source, Path) and (is_gzipped(source) or layout.padded):
        text = read_text_bytes(source)
    text = single_blanks(text) if layout.padded else text
    with pa.OSFile(str(source)) if text is None else pa.BufferReader(pa.py_buffer(text)) as file:
        table = _parse(file, file.size(), layout.delimiter or " ", dtypes, line - 1, decimal)
    return _convert(table, layout.names, faults)
