"""`colsel cur`."""

import click

from colsel._base.estimate import describe
from colsel.cli._options import (
    Selection,
    Source,
    find_labels,
    input_options,
    list_option,
    selection_options,
)
from colsel.cli._output import Output, output_options, shorten
from colsel.cli.cx import names


@click.command()
@input_options
@selection_options
@list_option("--include-rows", help="Always pick these rows; --include names columns.")
@list_option("--exclude-rows", help="Never pick these rows.")
@output_options(plot=False)
def command(
    source: Source,
    selection: Selection,
    include_rows: list[str],
    exclude_rows: list[str],
    output: Output,
) -> None:
    """Pick columns C and rows R of a matrix, so that it is close to C·U·R."""
    from dataclasses import replace

    import numpy as np

    from colsel import cur
    from colsel._base.stopping import REASONS

    data = source.matrix()
    result = cur(
        data.values,
        include_rows=find_labels(include_rows, data.row_labels, "--include-rows"),
        exclude_rows=find_labels(exclude_rows, data.row_labels, "--exclude-rows"),
        **selection.keywords(data.column_labels),
    )
    rows = names(data.row_labels, result.rows)
    columns = names(data.column_labels, result.columns)
    result = replace(
        result,
        row_labels=None if data.row_labels is None else np.asarray(rows),
        column_labels=None if data.column_labels is None else np.asarray(columns),
    )
    m, n = result.shape
    summary = [
        f"Picked {len(columns)} of {n:,} columns and {len(rows)} of {m:,} rows: relative error "
        f"{describe(result.error)}, {REASONS[result.stop_reason]}",
        f"Columns: {shorten(columns, 100)}",
        f"Rows: {shorten(rows, 100)}",
    ]
    fields = ("rows", "columns", "row_labels", "column_labels", "error", "stop_reason", "shape")
    figures = {field: getattr(result, field) for field in fields}
    output.emit(result, summary, {"indices": result.columns} | figures)
