"""Read a matrix in any format."""

from collections.abc import Sequence
from pathlib import Path

from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS, read_arrays
from colsel.io.cells import Column, Reading, Table
from colsel.io.files import PathLike, file_format
from colsel.io.matrices import Matrix, choose_array, table_to_matrix, without_gaps
from colsel.io.tables import read_table


def any_table(path: Path, how: Reading) -> Table:
    """The table in a file, or the matrix in a file of arrays as a table with no names."""
    if file_format(path) not in ARRAY_FORMATS:
        return read_table(path, how)
    found = choose_array(path, read_arrays(path, how.variable), 2)
    values = found.values.tocsc() if hasattr(found.values, "tocsc") else found.values
    return Table(values, notes=found.notes)


def matrix_in(path: Path, how: Reading, ndim: int | None = 2) -> Matrix:
    """`read_matrix`, with its options in one object."""
    if how.format not in (None, "table", "edges", "triplets"):
        raise InputError(f"format must be 'table', 'edges' or 'triplets', not {how.format!r}")
    if how.missing not in (None, "drop", "mean"):
        raise InputError(f"missing must be 'drop' or 'mean', not {how.missing!r}")
    ending = file_format(path)
    if ending in ARRAY_FORMATS and how.format in (None, "table") and not how.picks_columns:
        matrix = choose_array(path, read_arrays(path, how.variable), ndim)
        return without_gaps(path, matrix, how.missing)
    table = any_table(path, how)
    format = how.format or ("triplets" if ending == ".sparse" else None)
    if format == "table" or (format is None and table.declared in (None, "times")):
        return table_to_matrix(path, table, how)
    from colsel.io.edges import edge_matrix, triplet_matrix  # only these need SciPy

    if format == "triplets":
        return triplet_matrix(path, table, how)
    return edge_matrix(path, table, how)[0]


def read_matrix(
    path: PathLike,
    *,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    row_names: Column | None = None,
    variable: str | None = None,
    format: str | None = None,
    missing: str | None = None,
    ndim: int | None = 2,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    match_case: bool | None = None,
) -> Matrix:
    """Read a text table, Excel, Parquet, .npy, .npz, Matrix Market, .mat, METIS or LIBSVM.

    A column that is not all numbers is an error, unless it is dropped or names the rows. A column
    of times is left out, unless `columns` lists it.

    Args:
        path: The file, which may be compressed. Its banner, or else its ending, gives the format.
        columns: The columns to keep, by name or by position from 0.
        drop: The columns to leave out.
        row_names: The column that names the rows.
        variable: The array or sheet to take from a file that has several.
        format: `"edges"` reads rows of (from, to, weight) as a sparse matrix with named rows;
            `"triplets"` reads rows of (row, column, value), as the ending .sparse does.
        missing: `"drop"` leaves out the rows with missing values; `"mean"` fills them in.
        ndim: None accepts an array with any number of axes.
        header: Whether a line names the columns. By default the first lines show it.
        delimiter: What separates the cells: one character, `"tab"` or `"space"`.
        decimal: The decimal mark, `"."` or `","`.
        skip: How many lines to pass over at the top.
        match_case: Whether names of states or nodes that differ in letter case are different.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "samples.csv")
        >>> _ = path.write_text("x;y\\n0,5;1\\n2;\\n4;3\\n")
        >>> read_matrix(path, missing="mean").values.tolist()
        [[0.5, 1.0], [2.0, 2.0], [4.0, 3.0]]
    """
    common = (columns, drop, header, delimiter, decimal, skip, match_case, variable)
    return matrix_in(Path(path), Reading(*common, row_names, format, missing), ndim)


def read_edges(
    path: PathLike,
    *,
    directed: bool | None = None,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    variable: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    match_case: bool | None = None,
) -> Matrix:
    """Read rows of (from, to), with a weight or with rates forth and back, as a sparse matrix.

    By default edges are `directed` if the file says so, if its header calls the weights rates, or
    if some pair is listed both ways with weights. The other options are those of `read_matrix`.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "rates.csv")
        >>> _ = path.write_text("from,to,kf,kr\\nopen,shut,2,5\\n")
        >>> read_edges(path).values.toarray().tolist()
        [[0.0, 2.0], [5.0, 0.0]]
    """
    from colsel.io.edges import edge_matrix

    how = Reading(columns, drop, header, delimiter, decimal, skip, match_case, variable)
    return edge_matrix(Path(path), any_table(Path(path), how), how, directed)[0]
