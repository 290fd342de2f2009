"""`colsel nystrom`."""

import time
from typing import Any

import click

from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel.cli._cluster import Cluster, cluster_options
from colsel.cli._kernels import KernelOptions, kernel_options
from colsel.cli._options import Selection, Source, input_options, notes, selection_options
from colsel.cli._output import Output, output_options, shorten
from colsel.cli._purposes import Purpose, purpose_options
from colsel.cli._tables import coefficient_columns


def _holds_matrix(values: Any, with_kernel: bool) -> bool:
    """Whether `values` is the matrix itself. One that is only nearly symmetric is a faulty one."""
    from colsel._base.arrays import is_dask, to_host

    n = values.shape[0]
    if values.shape[1] != n or is_dask(values):
        return False
    if hasattr(values, "tocsr"):
        return not with_kernel
    stride = -(-n // 200)
    sample = to_host(values[::stride, ::stride]).astype(complex)
    symmetric = not abs(sample - sample.conj().T).sum() > 0.1 * abs(sample).sum()
    if symmetric and with_kernel:
        raise InputError(
            "the file holds a symmetric matrix, but kernel options are for points: "
            "leave them out, or give --as points"
        )
    return symmetric


def _draw(result: Any, measure: str, points: Any = None, names: Any = None) -> Any:
    """The error against k, and the picks among the points if there are any."""
    from colsel._base.arrays import is_dask
    from colsel.plots.figures import new_figure
    from colsel.plots.picks import plot_errors, plot_picks

    points = None if is_dask(points) else points
    figure, axes = new_figure(1, 1 if points is None else 2)
    plot_errors(result.errors, label=f"relative {measure}", ax=axes[0])
    if points is not None:
        plot_picks(points, result.indices, names=names, ax=axes[1])
    return figure


@click.command()
@selection_options
@click.option(
    "--as",
    "kind",
    type=click.Choice(["points", "matrix"]),
    help="What FILE holds. By default a symmetric table is the matrix, and any other is points.",
)
@purpose_options
@kernel_options
@cluster_options
@output_options()
@input_options
def command(
    source: Source,
    selection: Selection,
    output: Output,
    kind: str | None,
    purpose: Purpose,
    kernel: KernelOptions,
    cluster: Cluster,
) -> None:
    """Pick landmarks among points, or columns of a PSD matrix.

    FILE is a table of points, one to a row, or a positive semidefinite matrix. The error is the
    trace of the residual, relative to that of the matrix.
    """
    import colsel
    from colsel._base.stopping import REASONS

    data, purposes, targets = purpose.split(cluster.matrix(source))
    values = data.values
    points = None
    if kind == "matrix" and kernel.given:
        raise InputError("kernel options are for points, not for --as matrix")
    n, width = values.shape
    start = time.perf_counter()
    if kind == "matrix" or (kind is None and _holds_matrix(values, kernel.given)):
        kind = "matrix"
        matrix = values
        labels = data.column_labels if data.row_labels is None else data.row_labels
        notes().append(f"read as a {n:,}×{width:,} matrix (--as points reads its rows as points)")
    else:
        kind = "points"
        matrix = kernel.build(values)
        labels = data.row_labels
        points = matrix.X
    result = colsel.nystrom(matrix, **purposes, **selection.keywords(labels))
    seconds = time.perf_counter() - start

    k = len(result.indices)
    names = None if labels is None else labels[result.indices]
    summary = [
        f"Picked {k:,} of {n:,} in {seconds:.2g} s: {REASONS[result.stop_reason]}",
        f"Relative {purpose.measure}: {describe(result.error)}",
        f"Picks (from 0): {shorten(result.indices)}",
    ]
    if names is not None:
        summary.append(f"Names: {shorten(names)}")
    if points is not None and not purposes and k > 1 and result.error > 1 - 2 * k / n > 0.5:
        summary.append(
            "Each pick stands for little but itself: try --standardize or a wider kernel"
        )
    named = {} if names is None else {"labels": names}
    fit = {"target": targets, "coefficients": result.coefficients} if targets else {}
    output.emit(
        result,
        summary,
        {"indices": result.indices, **named, "error": result.error, "errors": result.errors}
        | {"stop_reason": result.stop_reason, "input": kind, "n": n, "seconds": seconds}
        | fit,
        plot=lambda: _draw(result, purpose.measure, points, data.column_labels),
        table={
            "index": result.indices,
            **({"label": names} if named else {}),
            "error": result.errors,
            **(coefficient_columns("coefficient", result.coefficients, targets) if fit else {}),
        },
    )
