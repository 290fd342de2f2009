"""Parquet and Zarr data as lazy Dask arrays, for tables that do not fit in memory."""

from pathlib import Path

import numpy as np
from pyarrow.dataset import dataset

from colsel._base.clock import is_time_heading
from colsel._base.errors import InputError, import_extra
from colsel.io.cells import Reading, Table
from colsel.io.delimited import from_arrow
from colsel.io.files import file_format, reading
from colsel.io.matrices import Matrix, data_columns
from colsel.io.parquet import column_names, row_names


def parquet_entries(path: Path) -> int:
    """Rows times columns of a Parquet file or folder, from its metadata."""
    with reading(path, "Parquet"):
        found = dataset(path, format="parquet")
        return int(found.count_rows()) * len(found.schema)


def _read_zarr(path: Path, how: Reading) -> Matrix:
    import_extra("zarr", "dask")
    arrays = import_extra("dask.array", "dask")
    with reading(path, "a Zarr array (--variable names one in a group)"):
        data = arrays.from_zarr(str(path.resolve()), component=how.variable)
    if data.ndim != 2:
        raise InputError(f"{path} holds an array of shape {data.shape}, not one with 2 axes")
    kept = Table(data).kept(path, how)
    return Matrix(data.rechunk({0: "auto", 1: -1})[:, kept], None, np.array(kept).astype(str))


def read_partitioned(path: Path, how: Reading) -> Matrix:
    """Open .parquet (a file or a folder) or .zarr data, with a lazy Dask array as its `values`.

    Workers on other machines must see the data at the same absolute path.
    """
    from colsel.shards.cluster import row_partitioned

    if file_format(path) == ".zarr":
        return _read_zarr(path, how)
    if file_format(path) != ".parquet":
        raise InputError(f"a cluster reads .parquet or .zarr data, not {path}")
    with reading(path, "Parquet"):
        # The names and the times are read here, so that columns are chosen as they are in memory.
        stored = dataset(path, format="parquet", partitioning="hive")
        names = column_names(stored.schema)
        index = row_names(stored.schema, stored.count_rows(), stored.to_table)
        headed = list(filter(is_time_heading, names))
        times = from_arrow(stored.to_table(headed), headed)
        clocks = [names.index(headed[j]) for j in times.clocks()]
        data = import_extra("dask.dataframe", "dask").read_parquet(
            path.resolve(), index=False, blocksize="64MiB"
        )
    kept, notes = data_columns(path, Table(np.empty((0, len(names))), names), how, clocks)
    labels = {str(label): label for label in data.columns}
    values = row_partitioned(data[[labels[names[j]] for j in kept]], str(path))
    return Matrix(values, index, np.array(names)[kept], notes)
