"""`colsel nystrom`."""

import time
from typing import Any

import click

from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel.cli._options import Selection, Source, input_options, notes, selection_options
from colsel.cli._output import Output, output_options, shorten

_STOPPED = {"k": "reached k", "tol": "reached tol", "rank": "the matrix's rank ran out"}


def _parse_scales(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    scales = [click.FLOAT.convert(item, option, context) for item in text.split(",")]
    return scales[0] if len(scales) == 1 else scales


def _holds_matrix(values: Any, kernel_options: bool) -> bool:
    """Whether `values` is the matrix itself. One that is only nearly symmetric is a faulty one."""
    from colsel._base.arrays import to_host

    n = values.shape[0]
    if values.shape[1] != n:
        return False
    if hasattr(values, "tocsr"):
        return not kernel_options
    stride = -(-n // 200)
    sample = to_host(values[::stride, ::stride]).astype(complex)
    symmetric = not abs(sample - sample.conj().T).sum() > 0.1 * abs(sample).sum()
    if symmetric and kernel_options:
        raise InputError(
            "the file holds a symmetric matrix, but kernel options are for points: "
            "leave them out, or give --as points"
        )
    return symmetric


def _standardized(points: Any) -> Any:
    import numpy as np

    from colsel._base.checks import as_matrix, require_finite

    if hasattr(points, "tocsr"):
        raise InputError("--standardize would make sparse points dense")
    require_finite(points := as_matrix(points, "X"), "X")
    spread = points.std(axis=0)
    return (points - points.mean(axis=0)) / np.where(np.ptp(points, axis=0) > 0, spread, 1)


def draw(result: Any, points: Any = None, names: Any = None) -> Any:
    """The error against k, and the picks among the points if there are any."""
    from colsel.plots.figures import new_figure
    from colsel.plots.picks import plot_errors, plot_picks

    figure, axes = new_figure(1, 1 if points is None else 2)
    plot_errors(result.errors, label="relative trace error", ax=axes[0])
    if points is not None:
        points = points.tocsr() if hasattr(points, "tocsr") else points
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
@click.option("--kernel", metavar="NAME", help="rbf (default), laplacian, matern, poly, linear, …")
@click.option("--gamma", type=float, help="As in scikit-learn: 1/features by default.")
@click.option("--length-scale", callback=_parse_scales, metavar="L,…", help="In place of --gamma.")
@click.option("--nu", type=float, help="The smoothness of the matern kernel.")
@click.option("--degree", type=int, help="The degree of the poly kernel.")
@click.option("--coef0", type=float, help="The constant in the poly kernel.")
@click.option("--standardize", is_flag=True, help="Give each feature mean 0 and variance 1 first.")
@output_options()
@input_options
def command(
    source: Source,
    selection: Selection,
    output: Output,
    kind: str | None,
    kernel: str | None,
    standardize: bool,
    **parameters: Any,
) -> None:
    """Pick landmarks among points, or columns of a PSD matrix.

    FILE is a table of points, one to a row, or a positive semidefinite matrix. The error is the
    trace of the residual, relative to that of the matrix.
    """
    import colsel

    data = source.matrix()
    values, points = data.values, None
    parameters = {name: value for name, value in parameters.items() if value is not None}
    kernel_options = bool(kernel or parameters or standardize)
    if kind == "matrix" and kernel_options:
        raise InputError("kernel options are for points, not for --as matrix")
    n, width = values.shape
    start = time.perf_counter()
    if kind == "matrix" or (kind is None and _holds_matrix(values, kernel_options)):
        matrix, kind = values, "matrix"
        labels = data.column_labels if data.row_labels is None else data.row_labels
        notes().append(f"read as a {n:,}×{width:,} matrix (--as points reads its rows as points)")
    else:
        points, kind, labels = (
            _standardized(values) if standardize else values,
            "points",
            data.row_labels,
        )
        matrix = colsel.Kernel(points, kernel or "rbf", **parameters)
        settings = "".join(f", {name} {value}" for name, value in parameters.items())
        reason = ", as the table is not symmetric" * (n == width)
        notes().append(
            f"read as {n:,} points with {width:,} features{reason}; {kernel or 'rbf'} kernel{settings}"
        )
    result = colsel.nystrom(matrix, **selection.keywords(labels))
    seconds, k = time.perf_counter() - start, len(result.indices)
    names = None if labels is None else labels[result.indices]
    summary = [
        f"Picked {k:,} of {n:,} {'columns' if points is None else 'points'} in {seconds:.2g} s: "
        f"{_STOPPED[result.stop_reason]}",
        f"Relative trace error: {describe(result.error)}",
        f"Picks (from 0): {shorten(result.indices)}",
    ]
    if names is not None:
        summary.append(f"Names: {shorten(names)}")
    if points is not None and k > 1 and result.error > 1 - 2 * k / n > 0.5:
        summary.append(
            "Each pick stands for little but itself: try --standardize or a wider kernel"
        )
    named = {} if names is None else {"labels": names}
    output.emit(
        result,
        summary,
        {"indices": result.indices, **named, "error": result.error, "errors": result.errors}
        | {"stop_reason": result.stop_reason, "input": kind, "n": n, "seconds": seconds},
        plot=lambda: draw(result, points, data.column_labels),
        table={
            "index": result.indices,
            **({"label": names} if named else {}),
            "error": result.errors,
        },
    )
