"""Read Parquet and long delimited text with Arrow."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from colsel._base.memory import require_memory
from colsel.io.cells import Table, Text
from colsel.io.files import is_gzipped, open_file
from colsel.io.layout import Layout


def _convert(table: Any, names: list[str] | None, faults: dict[int, str]) -> Table:
    """Arrays cross by DLPack, because Arrow's own conversion imports pandas."""
    kinds = [kind for kind in table.schema.types if not pa.types.is_dictionary(kind)]
    single = all(kind == pa.float32() for kind in kinds)
    whole = all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds)
    numbers = np.zeros(table.shape, "i8" if whole else "f4" if single else "f8", order="F")
    text = {}
    for position, column in enumerate(table.columns):
        kind = column.type
        if pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            column = column.cast(kind := pa.float64())
        if position in faults:
            column = column.combine_chunks()
            codes = np.from_dlpack(column.indices)
            text[position] = Text.coded(column.dictionary.to_pylist(), codes, faults[position])
        elif (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not column.null_count:
            chunks = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
            np.concatenate(chunks, out=numbers[:, position], casting="unsafe")
        else:
            cells = column.to_pylist()
            fault = (
                f"it is empty in row {cells.index(None)}"
                if column.null_count
                else f"it holds {kind}"
            )
            text[position] = Text.of(["" if cell is None else str(cell) for cell in cells], fault)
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


def read_delimited(
    path: Path, layout: Layout, decimal: str, dtype: Any, faults: dict[int, str]
) -> Table:
    """The table whose columns are of `dtype`, apart from the text columns in `faults`."""
    from pyarrow import csv

    names = [str(position) for position in range(len(layout.sample[0][1]))]
    words, number = pa.dictionary(pa.int32(), pa.string()), pa.from_numpy_dtype(dtype)
    kinds = {name: words if j in faults else number for j, name in enumerate(names)}
    block = min(max(path.stat().st_size // 8, 2**20), 2**22)
    with pa.input_stream(str(path), "gzip" if is_gzipped(path) else None) as stream:
        table = csv.read_csv(
            stream,
            csv.ReadOptions(
                column_names=names, block_size=block, skip_rows=layout.sample[0][0] - 1
            ),
            csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=bool(faults)),
            csv.ConvertOptions(column_types=kinds, null_values=[], decimal_point=decimal),
        )
    return _convert(table, layout.names, faults)
