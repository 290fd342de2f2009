"""`colsel cx`."""

from typing import Any

import click

from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel.cli._cluster import Cluster, cluster_options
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
    coefficient_columns,
    dense_columns,
    explained_lines,
    is_named_table,
    names,
    standardize_option,
    standardizes,
)


@click.command()
@input_options
@selection_options
@list_option("--target", help="Pick the columns that best predict these, by least squares.")
@standardize_option
@click.option("--rows", is_flag=True, help="Pick rows, not columns.")
@cluster_options
@output_options()
def command(
    source: Source,
    selection: Selection,
    target: list[str],
    standardize: bool | None,
    rows: bool,
    cluster: Cluster,
    output: Output,
) -> None:
    """Pick the columns from which the rest of a table or matrix, or a target, is best rebuilt."""
    from dataclasses import replace

    import numpy as np

    from colsel import cx, plots
    from colsel._base.stopping import REASONS
    from colsel.decompositions.cx_result import AXES

    if target and rows:
        raise InputError("--target is predicted from columns, so it does not go with --rows")
    data = cluster.matrix(source)
    axis = 0 if rows else 1
    labels = data.row_labels if rows else data.column_labels
    keywords = selection.keywords(labels)
    count = data.values.shape[axis]
    aims = _positions(target, labels, count)
    if aims:
        if set(aims) & {place % count for place in keywords.get("include", ())}:
            raise InputError("a column of --target cannot be in --include too")
        keywords["exclude"] = sorted({*keywords.get("exclude", ()), *aims})
        keywords["target"] = dense_columns(data.values, aims)
    standardize = standardizes(data, standardize)
    result = cx(data.values, axis=axis, standardize=standardize, **keywords)

    picks = names(labels, result.indices)
    if labels is not None:
        result = replace(result, labels=np.asarray(labels)[result.indices])
    fitted = names(labels, np.array(aims) if aims else np.arange(count))
    purpose = f" for {shorten(fitted)}" if aims else ""
    width = max([len(str(pick)) for pick in picks] + [len(AXES[axis]) - 1])
    summary = [
        f"Picked {len(picks)} of {count - len(aims):,} {AXES[axis]}{purpose}: relative error "
        f"{describe(result.error)}, {REASONS[result.stop_reason]}",
        f"  {AXES[axis][:-1]:<{width}}  error after it",
        *(
            f"  {pick!s:<{width}}  {error:.4g}"
            for pick, error in zip(picks, result.errors, strict=True)
        ),
    ]
    fields = ("indices", "labels", "error", "errors", "stop_reason", "axis")
    figures = {field: getattr(result, field) for field in fields}
    figures |= {"shape": data.values.shape, "standardized": standardize}

    if result.squares is not None and (aims or standardize or is_named_table(data)):
        summary += explained_lines(result.explained, fitted, () if aims else result.indices)
        figures["explained"] = dict(zip(fitted, result.explained, strict=True))
    table = None
    if aims:
        offset = np.zeros(result.coefficients.shape[1:]) if result.offset is None else result.offset
        figures |= {"target": fitted, "coefficients": result.coefficients, "offset": offset}
        table = _model_table(result, offset, fitted)
        if not standardize:
            summary.append("The fit has no constant: --standardize gives it one")
    output.emit(
        result, summary, figures, plot=lambda: plots.plot_errors(result.errors), table=table
    )


def _positions(target: list[str], labels: Any, count: int) -> list[int]:
    from colsel._base.checks import as_indices

    return as_indices(find_labels(target, labels, "--target"), count, "--target").tolist()


def _model_table(result: Any, offset: Any, targets: list[Any]) -> dict[str, Any]:
    """A row for each pick, with its coefficients. Every row repeats the constant."""
    import numpy as np

    table = {"index": result.indices, "label": result.labels, "error": result.errors}
    table = {title: column for title, column in table.items() if column is not None}
    offsets = np.broadcast_to(offset, result.coefficients.shape)
    table |= coefficient_columns("coefficient", result.coefficients, targets)
    return table | coefficient_columns("offset", offsets, targets)
