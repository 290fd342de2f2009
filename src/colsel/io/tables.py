"""Read a table from text, Excel or Parquet."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from colsel._base.errors import InputError, import_extra
from colsel.io.cells import Reading, Table
from colsel.io.declared import has_no_header, networkx_weights, with_declarations
from colsel.io.files import file_format, open_file, read_text_bytes, reading
from colsel.io.layout import find_layout

_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARCHIVES = (".zip", ".tar", ".tgz", ".zst", ".7z")
_NOT_READ = (".h5", ".hdf5", ".nc", ".pkl", ".pickle", ".pt", ".feather", ".json", ".numbers")


def _sheet_as_text(path: Path, name: str | None) -> bytes:
    """A sheet as CSV, so that its titles, header and totals are found as in any other table."""
    import pandas as pd

    import_extra("openpyxl", "excel")
    with open_file(path) as file:
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
    filled = [title for title, sheet in sheets.items() if sheet.size]
    if name is None and len(filled) == 1:
        name = filled[0]
    if name not in filled:
        raise InputError(f"{path} has the sheets {filled}: choose one with --variable")
    return sheets[name].to_csv(header=False, index=False, lineterminator="\n").encode()


def read_table(path: Path, how: Reading, as_text: Collection[int] = ()) -> Table:
    """The table in `path`. Text files give the columns `as_text` as they are written."""
    from colsel.io.delimited import read_rows  # Arrow is slow to import, and arrays need none
    from colsel.io.parquet import read_parquet

    ending = file_format(path)
    if ending == ".parquet":
        return read_parquet(path)
    if ending in _ARCHIVES + _NOT_READ:
        advice = "unpack it first" if ending in _ARCHIVES else "save it as .csv or .npy"
        raise InputError(f"{path} is of a format that colsel does not read: {advice}")
    with reading(path, "a table"):
        if ending in _EXCEL:
            text = _sheet_as_text(path, how.variable)
            how = replace(how, delimiter=",")
        else:
            text = read_text_bytes(path)
        edges = networkx_weights(text)
        if edges or has_no_header(path, text):
            how = replace(how, header=bool(how.header))
        layout = find_layout(path, edges or text, how.header, how.delimiter, how.skip)
        table = read_rows(path, edges or text, layout, how.decimal, as_text)
        if edges:
            note = "of NetworkX's attributes only 'weight' is used, and it is 1 by default"
            return replace(table, declared="edges", notes=(*table.notes, note))
        return with_declarations(path, text, table)


def asks_for_header(path: Path, first: list[str]) -> InputError:
    """The error for a table of names whose first row shares none with the others."""
    return InputError(
        f"{path} starts with {' and '.join(map(repr, first))}, which no other row names: "
        "say whether that line is a header, with --header or --no-header"
    )
