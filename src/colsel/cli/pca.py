"""`colsel pca`."""

from dataclasses import replace
from typing import Any

import click

from colsel.cli._options import Source, input_options, seed_option
from colsel.cli._output import Output, output_options, shorten
from colsel.cli.svd import accuracy_option

_REPORTED = ("explained_variance", "explained_variance_ratio", "error", "stop_reason")
_NOISE = ("significant", "all_counted", "edge", "noise_variance")


@click.command()
@input_options
@click.option("-k", type=int, help="How many components; by default, the significant ones.")
@click.option("--tol", type=float, help="Stop at this relative error.")
@click.option("--center/--no-center", default=True, help="Take the mean from each column.")
@click.option("--scale", is_flag=True, help="Divide each column by its standard deviation.")
@accuracy_option
@seed_option
@output_options()
def command(source: Source, output: Output, seed: int, **options: Any) -> None:
    """Find the principal components of a table, and how many are more than noise.

    A CSV file gets the scores of each row; --field components gives the components.
    """
    import colsel

    data = source.matrix()
    result = replace(colsel.pca(data.values, rng=seed, **options), labels=data.column_labels)
    shares = result.explained_variance_ratio
    summary = [
        repr(result),
        f"Share of the variance: {shares.sum():.2%} ({shorten(f'{s:.2%}' for s in shares)})",
        f"Noise of variance {result.noise_variance:.4g} reaches up to {result.edge:.4g}",
    ]
    names = range(len(result.scores)) if data.row_labels is None else data.row_labels
    output.emit(
        result,
        summary,
        {"k": len(shares)} | {name: getattr(result, name) for name in _REPORTED + _NOISE},
        plot=result.plot,
        table={"row": list(names)} | {f"score_{j}": s for j, s in enumerate(result.scores.T)},
    )
