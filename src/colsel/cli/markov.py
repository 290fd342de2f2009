"""`colsel markov`."""

import dataclasses
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from colsel._base.errors import InputError
from colsel.cli._folding import Folding, folding_options
from colsel.cli._options import (
    READING_OPTIONS,
    Selection,
    Source,
    list_option,
    minus_one_option,
    notes,
    option_group,
    selection_options,
)
from colsel.cli._output import Output, output_options

_KINDS = ["rates", "probabilities", "counts", "graph", "trajectories", "features"]
_existing = click.Path(exists=True, path_type=Path)
_new = click.Path(path_type=Path, dir_okay=False)
_positive = click.FloatRange(0, min_open=True)


@dataclass(frozen=True)
class Coarsening:
    """Which model to make, beyond the options of a selection."""

    model: str | None = None
    min_population: float | None = None
    start: Sequence[str] = ()
    sets: Path | None = None
    timescale: float | None = None
    weights: str | None = None


@dataclass(frozen=True)
class Extras:
    """What to find out about the model."""

    time_unit: str = ""
    error_bars: bool | None = None
    pathways: tuple[str, str] | None = None
    average: Path | None = None
    frames: Path | None = None
    fates: Path | None = None
    terminal: str | None = None
    coordinates: Path | None = None


_files = option_group(
    "source",
    Source,
    click.argument("file", type=_existing, nargs=-1),
    click.option(
        "--format",
        type=click.Choice(["table", "edges", "triplets"]),
        help="Whether rows are a matrix's, (from, to, weight) or (row, column, value).",
    ),
    *READING_OPTIONS,
)
_coarsening = option_group(
    "coarsening",
    Coarsening,
    click.option(
        "--model",
        type=click.Choice(["sets", "induced"]),
        help="Sets of states (default), or the chain of visits to single states.",
    ),
    click.option(
        "--min-population",
        type=click.FloatRange(0, 1, max_open=True),
        help="The least population of a set.  [0.005]",
    ),
    list_option("--start", help="The states that the process starts from."),
    click.option("--sets", type=_existing, help="Your own sets: rows of set, or of (state, set)."),
    click.option("--timescale", type=_positive, help="Induced: the shortest one to resolve."),
    click.option(
        "--weights", type=click.Choice(["population"]), help="Induced: favour populated states."
    ),
)
_extras = option_group(
    "extras",
    Extras,
    click.option("--time-unit", default="", metavar="NAME", help="Of --dt or the rates, as in ns."),
    click.option(
        "--error-bars/--no-error-bars",
        default=None,
        help="Resample the trajectories, and test the model on them.  [with --report]",
    ),
    click.option("--pathways", nargs=2, metavar="FROM TO", help="Follow the flux between sets."),
    click.option("--average", type=_existing, help="Observables, by state or by frame."),
    click.option("--frames", type=_new, help="Write the macrostate of each frame, as .csv."),
    click.option("--fates", type=_new, help="Write where each state ends up, as .csv."),
    click.option("--terminal", metavar="A,B,…", help="The sets to end in.  [the stable ones]"),
    click.option("--coordinates", type=_existing, help="Rows of (x, y) or (state, x, y) to plot."),
)


def _given(options: Any, *names: str) -> list[str]:
    """The flags among `names` that are set."""
    values = {name: getattr(options, name) for name in names}
    absent = [name for name, value in values.items() if value is False or value in (None, (), [])]
    return ["--" + name.replace("_", "-") for name in names if name not in absent]


def _is_induced(selection: Selection, coarsening: Coarsening, extras: Extras) -> bool:
    """Whether the options ask for the induced model. They must not ask for both."""
    induced = _given(selection, "tol", "method", "scores", "refine", "exclude")
    induced += _given(coarsening, "timescale", "weights")
    lumped = _given(coarsening, "min_population", "start", "sets")
    lumped += _given(extras, "error_bars", "average", "fates")
    if coarsening.model is not None:
        (induced if coarsening.model == "induced" else lumped).append(f"--model {coarsening.model}")
    if induced and lumped:
        raise InputError(f"{induced[0]} asks for the induced model, and {lumped[0]} for sets")
    if induced and not _given(selection, "k", "tol") + _given(coarsening, "timescale"):
        raise InputError("the induced model needs a size: give -k, --tol or --timescale")
    return bool(induced)


def _coarsen(chain: Any, induced: bool, selection: Selection, coarsening: Coarsening) -> Any:
    from colsel import markov
    from colsel.cli._states import find_states, read_sets

    options = _model_options(induced, selection, coarsening)
    options["include"] = find_states(selection.include, chain, "--include")
    if induced:
        options["exclude"] = find_states(selection.exclude, chain, "--exclude")
        return markov.compress(chain, **options)
    starts = dict.fromkeys(find_states(coarsening.start, chain, "--start"))
    if starts:
        options["start"] = dict.fromkeys(starts, 1 / len(starts))
    if coarsening.sets:
        options["assignments"] = read_sets(coarsening.sets, chain)
    return markov.lump(chain, **options)


def _model_options(induced: bool, selection: Selection, coarsening: Coarsening) -> dict[str, Any]:
    """The keywords that name no state."""
    options = dataclasses.replace(selection, include=(), exclude=()).keywords()
    if induced:
        return options | {"timescale": coarsening.timescale, "weights": coarsening.weights}
    return options | {"min_population": coarsening.min_population}


def _learn(source: Source, lag: Any, given: dict[str, Any], options: dict[str, Any]) -> Any:
    from colsel.io.trajectories import read_features
    from colsel.markov import learn_kinetics

    if lag is None:
        raise InputError("--as features needs --lag, in frames")
    found = read_features(source.file, source.reading())
    notes().extend(found.notes)
    given["dt"] = given["dt"] or found.dt
    given = {name: value for name, value in given.items() if value is not None}
    kinetics = learn_kinetics(found.runs, lag=lag, **given, **options)
    notes().append(f"read {sum(map(len, found.runs)):,} frames of features: {kinetics}")
    return kinetics


def _findings(model: Any, runs: Any, extras: Extras, selection: Selection, report: bool) -> Any:
    from colsel.cli._states import find_macrostates, read_averages
    from colsel.plots.findings import Findings

    unit = extras.time_unit
    if not unit and runs is not None and model.full.dt == 1:
        unit = "frames"
    found = Findings(model, unit)
    if extras.pathways:
        ends = [find_macrostates(item, model, "--pathways") for item in extras.pathways]
        shared = set(ends[0]) & set(ends[1])
        if shared:
            raise InputError(f"--pathways has macrostate {min(shared)} at both ends")
        flux = model.chain.reactive_flux(*(model.chain.labels[numbers] for numbers in ends))
        found = dataclasses.replace(found, flux=flux)
    if extras.average:
        marks = None if runs is None else model.transform(runs)
        found = dataclasses.replace(found, averages=read_averages(extras.average, model, marks))
    wanted = report if extras.error_bars is None else extras.error_bars
    if wanted and runs is not None and found.lumped:
        found = found.against(runs, rng=selection.seed, progress=selection.progress)
    return found


def _check_files(source: Source, folding: Folding, read: list[Any], written: list[Any]) -> None:
    """Refuse a missing input, and outputs that cannot be written, before any long work."""
    if bool(source.file) == (folding.sequence is not None):
        raise click.UsageError("give either FILE or --sequence")
    if source.file and folding != Folding():
        raise InputError("--window, --celsius, --dna and --rna are for --sequence")
    from colsel.io.files import check_writable

    paths = [check_writable(path).resolve() for path in written if path]
    inputs = [path.resolve() for path in (*source.file, *read) if path]
    for path in paths:
        if path in inputs:
            raise InputError(f"writing {path} would replace an input")
        if paths.count(path) > 1:
            raise InputError(f"{path} is named for two outputs")


@click.command()
@selection_options
@_coarsening
@click.option("--as", "kind", type=click.Choice(_KINDS), help="What FILE holds, if two fit.")
@click.option("--lag", type=_positive, help="In frames; or the time step of a matrix.  [1]")
@click.option("--dt", type=_positive, help="The time between frames.  [from FILE, or 1]")
@click.option("-T", "--temperature", type=_positive, help="kT, for a PATHSAMPLE folder.")
@click.option("--largest-component", is_flag=True, help="Drop the smaller components.")
@click.option("--reversibilize", is_flag=True, help="Average the flux where balance fails.")
@click.option(
    "--reversible/--no-reversible",
    default=None,
    help="Whether to hold counts to detailed balance.  [unless they circulate]",
)
@minus_one_option
@click.option("--cells", type=int, help="How many clusters, for --as features.")
@click.option("--dim", type=int, help="How many slow modes, for --as features.")
@folding_options
@_extras
@output_options(report=True)
@_files
def command(
    source: Source,
    selection: Selection,
    coarsening: Coarsening,
    folding: Folding,
    extras: Extras,
    output: Output,
    kind: str | None,
    largest_component: bool,
    cells: int | None,
    dim: int | None,
    **reading: Any,
) -> None:
    """Group a Markov chain's states into a few sets, with the rates between them.

    FILE is a matrix of rates, probabilities or counts; an edge list; a PATHSAMPLE folder; a rate
    file from barriers; an .h5ad file; or one or more trajectories. States are named by their
    labels in FILE. Without -k, the number of sets is chosen.

    --tol, --timescale, --weights, --exclude, --method, --scores and --refine give the induced
    model, which picks single states and keeps the passage times between them.
    """
    import colsel
    from colsel.cli._macrostates import fate_figures, frame_table, json_figures, summary_lines
    from colsel.cli._states import read_coordinates
    from colsel.io.chains import Meaning, read_chain_and_runs
    from colsel.io.files import replacing

    read = [coarsening.sets, extras.average, extras.coordinates]
    _check_files(source, folding, read, [*output.out, extras.frames, extras.fates])
    for flag, path in ("--frames", extras.frames), ("--fates", extras.fates):
        if path and path.suffix.lower() != ".csv":
            raise InputError(f"{flag} {path} must end in .csv")
    if extras.terminal and not extras.fates:
        raise InputError("--terminal names the sets for --fates: give that too")
    induced = _is_induced(selection, coarsening, extras)
    if kind != "features" and (cells is not None or dim is not None):
        raise InputError("--cells and --dim are for --as features")

    # The chain and its model.
    began = time.perf_counter()
    runs = None
    if kind == "features" and source.file:
        naming = _given(selection, "include", "exclude") + _given(coarsening, "start", "sets")
        if naming:
            raise InputError(f"{naming[0]} names states, which features do not yet have")
        given = {"dt": reading["dt"], "cells": cells, "dim": dim}
        given["reversible"] = Meaning(**reading).balanced
        options = _model_options(induced, selection, coarsening)
        options["model"] = "induced" if induced else "sets"
        result = _learn(source, reading["lag"], given, options)
        model = result.model
        runs = list(result.trajectories)
    else:
        meaning = Meaning(kind, **reading)
        if source.file:
            chain, found = read_chain_and_runs(list(source.file), meaning, source.reading())
            runs = None if found is None else found.runs
        elif meaning != Meaning():
            raise InputError("--sequence takes none of the options that say how to read FILE")
        else:
            extras = dataclasses.replace(extras, time_unit=extras.time_unit or "moves")
            if not (induced or coarsening.start):
                coarsening = dataclasses.replace(coarsening, start=[folding.open_chain])
            chain = folding.chain(folding.open_chain in coarsening.start)
        needing = _given(extras, "error_bars", "frames")
        if needing and runs is None:
            raise InputError(f"{needing[0]} needs trajectories, and this input has none")
        if largest_component:
            chain = chain.largest_component()
        result = model = _coarsen(chain, induced, selection, coarsening)
    seconds = time.perf_counter() - began

    # What is to be said of it.
    places = None
    if extras.coordinates:
        places = read_coordinates(extras.coordinates, model.full)
    findings = _findings(model, runs, extras, selection, bool(output.report))
    summary = summary_lines(findings)
    notes().extend(model.full.notes)

    def plot() -> Any:
        return colsel.plots.plot_model(result, places, flux=findings.flux, unit=findings.unit)

    def report() -> str:
        from colsel.cli._states import find_states
        from colsel.plots.report import Report

        same: dict[str, Any] = {"weights": coarsening.weights}
        for name in ("include", "exclude"):
            same[name] = find_states(getattr(selection, name), model.full, f"--{name}")
        name = folding.sequence or source.file[0].resolve().name
        return Report(result, findings, places, runs, same).html(f"A coarse model of {name}")

    tables = {}
    if extras.frames:
        tables[extras.frames] = frame_table(model, runs)
    data = json_figures(findings) | {"seconds": seconds}
    if extras.fates:
        tables[extras.fates], line, data["fates"] = fate_figures(model, extras.terminal)
        summary += ["", line]
    with ExitStack() as drafts:
        for path, table in tables.items():
            colsel.io.export_csv(table, drafts.enter_context(replacing(path)))
            summary.append(f"Wrote {path}")
        output.emit(result, summary, data, plot=plot, report=report, table=findings.csv_table())
