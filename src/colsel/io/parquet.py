"""Read Parquet. A pandas index names the rows, and is not counted among the columns."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from colsel._base.memory import require_memory
from colsel.io.cells import Table, as_names
from colsel.io.delimited import from_arrow
from colsel.io.files import open_file, reading, uncompressed


def _index_levels(schema: Any) -> list[Any]:
    """For each level of a pandas index, the name of its column or a dict that gives its range."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def column_names(schema: Any) -> list[str]:
    """The names of the columns that hold data."""
    levels = _index_levels(schema)
    return [name for name in schema.names if name not in levels]


def row_names(schema: Any, rows: int, read: Callable[[list[str]], Any]) -> Any:
    """The index, with its levels joined, or None if it just counts. `read` gives stored columns."""
    levels: list[Any] = []
    for level in _index_levels(schema):
        if isinstance(level, str):
            levels.append(as_names(from_arrow(read([level]), None).column(0)))
        elif len(counted := range(level["start"], level["stop"], level["step"])) == rows:
            levels.append(counted)
    if not levels or (
        len(levels) == 1 and isinstance(levels[0], range) and levels[0] == range(rows)
    ):
        return None
    names = np.asarray(levels[0])
    for level in levels[1:]:
        names = names.astype(str) + "/" + np.asarray(level).astype(str)
    return names


def read_parquet(path: Path) -> Table:
    """The table in a Parquet file or folder."""
    import pyarrow.parquet as pq

    with reading(path, "Parquet"):
        if path.is_dir():
            stored = pq.read_table(path)
        else:
            with open_file(path) as file:
                source = path if path == uncompressed(path) else pa.BufferReader(file.read())
            with pq.ParquetFile(source) as parquet:
                size = 16 * parquet.metadata.num_rows * parquet.metadata.num_columns
                require_memory(size, str(path), "work on it in shards, with Dask")
                stored = parquet.read()
        if not stored.num_rows:
            raise ValueError("it has no rows")
        names = column_names(stored.schema)
        index = row_names(stored.schema, stored.num_rows, stored.select)
        return replace(from_arrow(stored.select(names), names), index=index)
