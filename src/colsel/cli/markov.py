"""`colsel markov`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from colsel._base.errors import InputError
from colsel._base.names import find_name
from colsel.cli._options import (
    READING_OPTIONS,
    Selection,
    Source,
    minus_one_option,
    notes,
    option_group,
    selection_options,
)
from colsel.cli._output import Output, output_options

_KINDS = ["rates", "probabilities", "counts", "graph", "trajectories", "features"]
_MOST_ROWS = 20
_existing = click.Path(exists=True, path_type=Path)
_positive = click.FloatRange(0, min_open=True)
_files = option_group(
    "source",
    Source,
    click.argument("file", type=_existing, nargs=-1, required=True),
    click.option(
        "--format",
        type=click.Choice(["table", "edges", "triplets"]),
        help="Whether rows are a matrix's, (from, to, weight) or (row, column, value).",
    ),
    *READING_OPTIONS,
)


def _states(items: Sequence[str], chain: Any, option: str) -> list[Any]:
    """The labels that `items` spell."""
    labels = chain.labels.tolist() if items else []
    names = list(map(str, labels))
    states = []
    for item in items:
        position = find_name(item, names)
        if position is None:
            raise InputError(
                f"{option} names {item!r}, which is not a state of this chain; states go by "
                f"their labels, such as {chain.directory.name(0)}"
            )
        states.append(labels[position])
    return states


def _coordinates(path: Path | None, chain: Any) -> Any:
    """Rows of (x, y) in the order of the states, or a dict of them by label."""
    if path is None:
        return None
    from colsel.io.arrays import ARRAY_FORMATS
    from colsel.io.cells import Reading
    from colsel.io.files import file_format
    from colsel.io.matrices import table_to_matrix
    from colsel.io.readers import any_table

    table = any_table(path, Reading())
    named = table.numbers.shape[1] == 3 and file_format(path) not in ARRAY_FORMATS
    matrix = table_to_matrix(
        path, table, Reading(row_names=min(table.text, default=0) if named else None)
    )
    values = matrix.values
    if matrix.column_labels is not None and find_name("x", matrix.column_labels.tolist()) == 1:
        values = values[:, ::-1]
    if matrix.row_labels is None:
        return values
    rows = dict(zip(map(str, matrix.row_labels.tolist()), values, strict=True))
    return {label: rows[str(label)] for label in chain.labels.tolist() if str(label) in rows}


def describe_model(model: Any) -> tuple[list[str], dict[str, Any]]:
    """The lines of a model's summary, and its figures for JSON."""
    from colsel.io.export import macrostate_table

    table = macrostate_table(model)
    k = len(model.indices)
    lines = [line for line in model.summary().splitlines() if line not in model.full.notes]
    lines = [line.replace('weights="population"', "--weights population") for line in lines]
    lines += ["", "macrostate  population    lifetime    states  pick"]
    for row in range(min(k, _MOST_ROWS)):
        lines.append(
            f"{row:>10}  {table['population'][row]:>10.3g}  {table['lifetime'][row]:>10.3g}  "
            f"{table['states'][row]:>8,}  {table['label'][row]}"
        )
    if k > _MOST_ROWS:
        lines.append(f"… and {k - _MOST_ROWS} more: --out FILE.csv lists all")
    data = {
        "indices": model.indices,
        "labels": model.labels,
        "error": model.error,
        "spectral_error": model.spectral_error,
        "errors": model.errors,
        "stop_reason": model.stop_reason,
        "n": len(model.full),
        "lag": model.full.lag,
        "populations": model.chain.stationary,
        "rates": model.chain.rates,
        "dropped_states": model.full.dropped_states,
        "dropped_frames": model.full.dropped_frames,
        "mismatch": model.full.mismatch,
    }
    if k > 1:
        bounds = model.timescale_bounds(min(k - 1, 20))
        data["timescales"] = {
            name: getattr(bounds, name) for name in ("lower", "upper", "resolved")
        }
    return lines, data


def _learn(source: Source, lag: Any, given: dict[str, Any], options: dict[str, Any]) -> Any:
    from colsel.io.trajectories import read_features
    from colsel.markov import learn_kinetics

    if lag is None:
        raise InputError("--as features needs --lag, in frames")
    found = read_features(source.file, source.reading())
    notes().extend(found.notes)
    given["dt"] = given["dt"] or found.dt
    given = {name: value for name, value in given.items() if value is not None}
    kinetics = learn_kinetics(found.runs, lag=lag, model="induced", **given, **options)
    notes().append(f"read {sum(map(len, found.runs)):,} frames of features: {kinetics}")
    return kinetics


@click.command()
@selection_options
@click.option("--timescale", type=_positive, help="In place of -k: the shortest one to resolve.")
@click.option("--weights", type=click.Choice(["population"]), help="Favour populated states.")
@click.option("--as", "kind", type=click.Choice(_KINDS), help="What FILE holds, if two fit.")
@click.option("--lag", type=_positive, help="In frames; or the time step of a matrix.  [1]")
@click.option("--dt", type=_positive, help="The time between frames.  [from FILE, or 1]")
@click.option("-T", "--temperature", type=_positive, help="kT, for a PATHSAMPLE folder.")
@click.option("--largest-component", is_flag=True, help="Drop the smaller components.")
@click.option("--reversibilize", is_flag=True, help="Average the flux where balance fails.")
@minus_one_option
@click.option("--cells", type=int, help="How many clusters, for --as features.")
@click.option("--dim", type=int, help="How many slow modes, for --as features.")
@click.option("--coordinates", type=_existing, help="Rows of (x, y) or (state, x, y), for plots.")
@output_options(report=True)
@_files
def command(
    source: Source,
    selection: Selection,
    output: Output,
    kind: str | None,
    timescale: float | None,
    weights: str | None,
    largest_component: bool,
    cells: int | None,
    dim: int | None,
    coordinates: Path | None,
    **reading: Any,
) -> None:
    """Compress a Markov chain to a few states, with the rates between them.

    FILE is a matrix of rates, probabilities or counts; an edge list; a PATHSAMPLE folder; a rate
    file from barriers; or one or more trajectories. States are named by their labels in FILE.
    """
    import dataclasses

    import colsel

    if selection.k is None and selection.tol is None and timescale is None:
        raise InputError("give -k, --tol or --timescale")
    start = time.perf_counter()
    runs = None
    options = dataclasses.replace(selection, include=(), exclude=()).keywords()
    options |= {"timescale": timescale, "weights": weights}
    if kind == "features":
        if selection.include or selection.exclude:
            raise InputError("--include and --exclude name states, which features do not yet have")
        given = {"dt": reading["dt"], "cells": cells, "dim": dim}
        result = _learn(source, reading["lag"], given, options)
        model = result.model
    elif cells is not None or dim is not None:
        raise InputError("--cells and --dim are for --as features")
    else:
        from colsel.io.chains import Meaning, read_chain_and_runs

        meaning = Meaning(kind, **reading)
        chain, runs = read_chain_and_runs(list(source.file), meaning, source.reading())
        chain = chain.largest_component() if largest_component else chain
        for name in ("include", "exclude"):
            options[name] = _states(getattr(selection, name), chain, f"--{name}")
        result = model = colsel.markov.compress(chain, **options)
    seconds = time.perf_counter() - start
    places = _coordinates(coordinates, model.full)
    summary, data = describe_model(model)
    notes().extend(model.full.notes)

    def plot() -> Any:
        return colsel.plots.plot_model(result, places)

    def report() -> str:
        from colsel.plots.report import report_html

        same: dict[str, Any] = {
            name: options[name] for name in ("weights", "include", "exclude") if name in options
        }
        title = f"A coarse model of {source.file[0].resolve().name}"
        if runs:
            same |= {"trajectories": runs.runs, "dt": runs.dt}
        return report_html(result, coordinates=places, title=title, **same)

    output.emit(result, summary, data | {"seconds": seconds}, plot=plot, report=report)
