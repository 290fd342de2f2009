"""`colsel svd`."""

from typing import Any

import click

from colsel.cli._cluster import Cluster, cluster_options
from colsel.cli._options import Source, input_options, seed_option
from colsel.cli._output import Output, output_options, shorten

accuracy_option = click.option(
    "--accuracy", type=float, default=1e-2, help="The relative error allowed in the last value."
)


@click.command()
@input_options
@click.option("-k", type=int, help="The rank.")
@click.option("--tol", type=float, help="Stop at this relative error.")
@accuracy_option
@seed_option
@cluster_options
@output_options()
def command(source: Source, cluster: Cluster, output: Output, seed: int, **options: Any) -> None:
    """Find the leading singular values and vectors of a matrix."""
    import colsel

    result = colsel.svd(cluster.matrix(source).values, rng=seed, **options)
    output.emit(
        result,
        [repr(result), f"Singular values: {shorten(f'{value:.6g}' for value in result.s)}"],
        {
            "k": len(result.s),
            "singular_values": result.s,
            "error": result.error,
            "stop_reason": result.stop_reason,
        },
        plot=lambda: colsel.plots.plot_singular_values(result.s),
    )
