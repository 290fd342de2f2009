"""`colsel cur`."""

from typing import Any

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
from colsel.cli._tables import (
    explained_lines,
    is_named_table,
    names,
    standardize_option,
    standardizes,
)


@click.command()
@input_options
@selection_options
@standardize_option
@list_option("--include-rows", help="Always pick these rows; --include names columns.")
@list_option("--exclude-rows", help="Never pick these rows.")
@output_options(plot=False)
def command(
    source: Source,
    selection: Selection,
    standardize: bool | None,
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
    standardize = standardizes(data, standardize)
    result = cur(
        data.values,
        standardize=standardize,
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
    figures["standardized"] = standardize
    if is_named_table(data):
        explained = _explained(data.values, result)
        headings = names(data.column_labels, np.arange(n))
        summary += explained_lines(explained, headings)
        figures["explained"] = dict(zip(headings, explained, strict=True))
    output.emit(result, summary, {"indices": result.columns} | figures)


def _explained(values: Any, result: Any) -> Any:
    """R² of each column of a dense table. The rows limit the fit, so it is no projection."""
    import numpy as np

    from colsel._base.arrays import squared_norms
    from colsel.decompositions.cx_result import shares_explained

    sizes = abs(values).max(axis=0).astype(float)
    sizes[sizes == 0] = 1
    left = squared_norms((values - result.to_dense()) / sizes, 0)
    scaled = values / sizes
    spreads = len(values) * np.var(scaled - scaled[0], axis=0)
    return shares_explained(left, squared_norms(scaled, 0), spreads, result.coefficients)
