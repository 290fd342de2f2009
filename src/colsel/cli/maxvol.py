"""`colsel maxvol`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from colsel.cli._options import Source, find_labels, input_options, list_option
from colsel.cli._output import Output, output_options, shorten


@click.command()
@input_options
@click.option("-k", type=int, help="How many rows; by default, as many as there are columns.")
@click.option("--rect", is_flag=True, help="Add rows until --tol bounds the coefficients' norms.")
@click.option("--tol", type=float, help="The bound on the coefficients: 1.05, or 1 with --rect.")
@click.option("--refine", is_flag=True, help="Exchange rows to the end: a D-optimal design.")
@list_option("--include", help="Always pick these rows: names, or positions from 0.")
@list_option("--exclude", help="Never pick these rows.")
@output_options()
def command(
    source: Source,
    output: Output,
    k: int | None,
    rect: bool,
    tol: float | None,
    refine: bool,
    include: Sequence[str],
    exclude: Sequence[str],
) -> None:
    """Pick the rows of a tall matrix that span the most volume."""
    import numpy as np

    import colsel
    from colsel._base.arrays import to_host
    from colsel.decompositions.design import log_det
    from colsel.linalg.products import as_products
    from colsel.linalg.svd import direct_residual

    data = source.matrix()
    A = data.values
    names = data.row_labels
    features: Any = data.column_labels
    options: dict[str, Any] = {} if tol is None else {"tol": tol}
    options["include"] = find_labels(include, names, "--include")
    options["exclude"] = find_labels(exclude, names, "--exclude")
    if rect or refine or k not in (None, A.shape[1]):
        size = A.shape[1] if k is None and not rect else k
        result = colsel.rect_maxvol(A, size, refine=refine, **options)
    else:
        result = colsel.maxvol(A, **options)
    rows, B = result
    result = replace(result, labels=None if names is None else names[rows])

    # Measure the picks, on a copy that is scaled to stay in range.
    scaled = as_products(A)
    error = direct_residual(scaled.stored, B, to_host(scaled.stored[rows])) / (scaled.norm or 1)
    volume = log_det(scaled.stored, rows) / 2 - A.shape[1] * np.log(scaled.scale)
    largest = float(abs(B).max())
    output.emit(
        result,
        [
            repr(result),
            f"Rows: {shorten(rows if names is None else result.labels)}",
            f"Log volume {volume:.6g}; largest coefficient {largest:.4g}",
        ],
        {
            "indices": rows,
            "labels": result.labels,
            "error": error,
            "converged": result.converged,
            "log_volume": volume,
            "largest_coefficient": largest,
        },
        plot=lambda: colsel.plots.plot_picks(A, rows, names=features),
    )
