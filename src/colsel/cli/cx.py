"""`colsel cx`."""

from typing import Any

import click

from colsel._base.estimate import describe
from colsel.cli._cluster import Cluster, cluster_options
from colsel.cli._options import Selection, Source, input_options, selection_options
from colsel.cli._output import Output, output_options


def names(labels: Any, indices: Any) -> list[Any]:
    """The labels at `indices`, or the indices themselves if there are no labels."""
    return [index if labels is None else labels[index] for index in indices.tolist()]


@click.command()
@input_options
@selection_options
@click.option("--rows", is_flag=True, help="Pick rows, not columns.")
@cluster_options
@output_options()
def command(
    source: Source, selection: Selection, rows: bool, cluster: Cluster, output: Output
) -> None:
    """Pick the columns from which the rest of a table or matrix is best rebuilt."""
    from dataclasses import replace

    import numpy as np

    from colsel import cx, plots
    from colsel._base.stopping import REASONS
    from colsel.decompositions.cx_result import AXES

    data = cluster.matrix(source)
    axis = 0 if rows else 1
    labels = data.row_labels if rows else data.column_labels
    result = cx(data.values, axis=axis, **selection.keywords(labels))
    picks = names(labels, result.indices)
    if labels is not None:
        result = replace(result, labels=np.asarray(labels)[result.indices])
    width = max([len(str(pick)) for pick in picks] + [len(AXES[axis]) - 1])
    summary = [
        f"Picked {len(picks)} of {result.shape[axis]:,} {AXES[axis]}: relative error "
        f"{describe(result.error)}, {REASONS[result.stop_reason]}",
        f"  {AXES[axis][:-1]:<{width}}  error after it",
        *(
            f"  {pick!s:<{width}}  {error:.4g}"
            for pick, error in zip(picks, result.errors, strict=True)
        ),
    ]
    fields = ("indices", "labels", "error", "errors", "stop_reason", "axis", "shape")
    output.emit(
        result,
        summary,
        {field: getattr(result, field) for field in fields},
        plot=lambda: plots.plot_errors(result.errors),
    )
