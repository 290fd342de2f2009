"""Parquet and Zarr data as lazy Dask arrays, for tables that do not fit in memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from colsel._base.errors import InputError, import_extra
from colsel.io.files import PathLike, reading, suffix
from colsel.io.matrices import Column, Matrix, kept_columns
from colsel.io.tables import Table


def parquet_entries(path: Path) -> int:
    """Rows times columns of a Parquet file or folder, from its metadata."""
    from pyarrow.dataset import dataset

    with reading(path, "Parquet"):
        found = dataset(path, format="parquet")
        return int(found.count_rows()) * len(found.schema)


def read_partitioned(
    path: PathLike,
    *,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    variable: str | None = None,
) -> Matrix:
    """Open .parquet (a file or a folder) or .zarr data, with a lazy Dask array as its `values`.

    `columns` and `drop` choose columns by name or position; `variable` names an array in a Zarr
    group. Workers on other machines must see the data at the same absolute path.
    """
    path, names = Path(path), None
    if suffix(path) not in (".parquet", ".zarr"):
        raise InputError(f"a cluster reads .parquet or .zarr data, not {path}")
    if suffix(path) == ".zarr":
        import_extra("zarr", "dask")
        arrays = import_extra("dask.array", "dask")
        with reading(path, "a Zarr array (--variable names one in a group)"):
            data = arrays.from_zarr(str(path.resolve()), component=variable)
        if data.ndim != 2:
            raise InputError(f"{path} holds an array of shape {data.shape}, not one with 2 axes")
        data = data.rechunk({0: "auto", 1: -1})
    else:
        tables = import_extra("dask.dataframe", "dask")
        with reading(path, "Parquet"):
            data = tables.read_parquet(path.resolve(), blocksize="64MiB")
        names = [str(name) for name in data.columns]
    kept = kept_columns(Table(np.empty((0, data.shape[1])), names), columns, drop)
    if not kept:
        raise InputError(f"{path} has no columns left to use")
    labels = np.array(names or [str(position) for position in range(data.shape[1])])[kept]
    if names is None:
        return Matrix(data[:, kept], column_labels=labels)
    from colsel.operators.cluster import row_partitioned

    return Matrix(row_partitioned(data[data.columns[kept].tolist()], str(path)), None, labels)
