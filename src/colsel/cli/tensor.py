"""`colsel tensor`."""

import time
from typing import Any

import click

from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel.cli._options import (
    Source,
    input_options,
    list_option,
    method_option,
    notes,
    progress_option,
    seed_option,
)
from colsel.cli._output import Output, output_options, shorten

_FORMS = {"core": "core_id", "satellite": "satellite_id", "hosvd": "hosvd"}


def _integers(items: list[str], option: str) -> list[int]:
    if not all(item.isdecimal() for item in items):
        raise InputError(f"{option} takes whole numbers, not {':'.join(items)!r}")
    return [int(item) for item in items]


def _by_mode(items: list[str], option: str, fibres: bool) -> dict[int, list[Any]]:
    chosen: dict[int, list[Any]] = {}
    for item in items:
        mode, *indices = _integers(item.split(":"), option)
        if not indices or (len(indices) > 1 and not fibres):
            raise InputError(f"{option} takes MODE:INDEX{':INDEX…' * fibres}, not {item!r}")
        chosen.setdefault(mode, []).append(indices if fibres else indices[0])
    return chosen


def _draw(result: Any) -> Any:
    from colsel.plots.tensors import plot_factors

    return plot_factors(result)


@click.command()
@list_option("-k", "--ranks", help="How many to pick in each mode, or one number for all.")
@click.option("--tol", type=float, help="Stop at this relative error.")
@click.option("--form", type=click.Choice(list(_FORMS)), default="core", help="core by default.")
@method_option
@click.option("--scores", type=click.Choice(["auto", "exact", "sketched"]))
@click.option("--refine", is_flag=True, help="Improve the picks by swaps.")
@list_option("--include", help="Always pick these: MODE:INDEX, or for a fibre MODE:INDEX:INDEX…")
@list_option("--exclude", help="Never pick these.")
@click.option("--compare", is_flag=True, help="Also give the error of the HOSVD at the same ranks.")
@click.option("--moment", type=click.IntRange(2), metavar="ORDER", help="Read rows as samples.")
@click.option("--base", type=click.IntRange(0, 1), help="The first index in a text file.")
@seed_option
@progress_option
@output_options()
@input_options
def command(
    source: Source,
    ranks: list[str],
    form: str,
    compare: bool,
    moment: int | None,
    base: int | None,
    seed: int,
    progress: bool | None,
    output: Output,
    **given: Any,
) -> None:
    """Pick the indices or fibres that stand for a tensor.

    FILE is an array (.npy, .npz, .mat), or text such as .tns with indices and a value on each
    line. With --moment it is a table of samples, whose moment tensor is decomposed. The error is
    relative, in the Frobenius norm.
    """
    from colsel import io, tensor

    sizes = _integers(ranks, "--ranks")
    options = {name: value for name, value in given.items() if value or (name == "tol")}
    for name in options.keys() & {"include", "exclude"}:
        options[name] = _by_mode(options[name], f"--{name}", form == "satellite")
    if form != "hosvd":
        options["progress"] = progress
    elif extra := options.keys() - {"tol"}:
        raise InputError(f"--{min(extra)} is for picks, and --form hosvd makes none")
    if moment:
        data = io.read_matrix(source.file, **source.keywords())
    else:
        data = io.read_tensor(source.file, base=base, **source.keywords())
    notes().extend(data.notes)
    T = tensor.moment(data.values, moment) if moment else data.values
    start, name = time.perf_counter(), _FORMS[form]
    wanted = sizes[0] if len(sizes) == 1 else sizes or None
    result = getattr(tensor, name)(T, wanted, rng=seed, **options)
    facts = {"form": form, "shape": result.shape, "ranks": result.ranks, "error": result.error}
    facts |= {"stop_reasons": result.stop_reasons, "seconds": time.perf_counter() - start}
    summary = [
        f"{name} of a {'×'.join(map(str, result.shape))} tensor in {facts['seconds']:.2g} s: "
        f"ranks {', '.join(map(str, result.ranks))}",
        f"Relative error: {describe(result.error)}",
    ]
    if compare and all(result.ranks):
        facts["hosvd_error"] = tensor.hosvd(T, result.ranks, rng=seed).error
        summary.append(f"HOSVD at the same ranks: {describe(facts['hosvd_error'])}")
    table: dict[str, list[Any]] = {"mode": [], "index": []}
    for mode, picks in enumerate(getattr(result, "indices", ())):
        names = picks.tolist()
        if form == "satellite":
            names = [f"[{','.join(map(str, [*at[:mode], ':', *at[mode:]]))}]" for at in names]
        ran_out = "; its rank ran out" * (result.stop_reasons[mode] == "rank")
        summary.append(f"Mode {mode} (from 0): {shorten(names)}{ran_out}")
        table["mode"] += [mode] * len(names)
        table["index"] += names
        facts["indices"] = result.indices
    rows = {"mode": range(len(result.ranks)), "rank": result.ranks} if form == "hosvd" else table
    output.emit(result, summary, facts, plot=lambda: _draw(result), table=rows)
