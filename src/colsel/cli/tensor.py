"""`colsel tensor`."""

import time
from typing import Any

import click

from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel.cli._options import (
    Source,
    find_labels,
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


def _by_mode(items: list[str], option: str, fibres: bool, labels: Any) -> dict[int, list[Any]]:
    """The indices, or the fibres, that `items` give for each mode, by number or by name."""
    chosen: dict[int, list[Any]] = {}
    for item in items:
        first, *parts = item.split(":", -1 if fibres else 1)
        (mode,) = _integers([first], option)
        if not parts:
            raise InputError(f"{option} takes MODE:INDEX, or MODE:INDEX:INDEX… for a fibre")
        if labels is None:
            indices = _integers(parts, option)
        else:
            modes = [m for m in range(len(labels)) if (m == mode) != fibres]
            if len(modes) != len(parts):
                raise InputError(f"{option} {item} does not suit a tensor of {len(labels)} modes")
            pairs = zip(parts, modes, strict=True)
            indices = [find_labels([part], labels[m], option)[0] for part, m in pairs]
        chosen.setdefault(mode, []).append(indices if fibres else indices[0])
    return chosen


def _pick_names(picks: Any, mode: int, labels: Any) -> list[Any]:
    """What to call a mode's picks: each is an index, or a fibre with indices in the other modes."""

    def name(axis: int, index: int) -> Any:
        return index if labels is None else labels[axis][index].item()

    if picks.ndim == 1:
        return [name(mode, index) for index in picks.tolist()]
    fibres = []
    for others in picks.tolist():
        parts = [str(name(axis + (axis >= mode), index)) for axis, index in enumerate(others)]
        parts.insert(mode, ":")
        fibres.append(f"[{','.join(parts)}]")
    return fibres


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

    FILE is an array (.npy, .npz, .mat), or text such as .tns with indices or names, and a value,
    on each line. With --moment it is a table of samples, whose moment tensor is decomposed. The
    error is relative, in the Frobenius norm.
    """
    from colsel import io, tensor

    sizes = _integers(ranks, "--ranks")
    options = {name: value for name, value in given.items() if value or (name == "tol")}
    if form != "hosvd":
        options["progress"] = progress
    elif extra := options.keys() - {"tol"}:
        raise InputError(f"--{min(extra)} is for picks, and --form hosvd makes none")

    if moment:
        data = source.matrix()
    elif unused := source.keywords().keys() & {"row_names", "format", "missing"}:
        raise InputError(f"--{min(unused).replace('_', '-')} is for the samples of --moment")
    else:
        data = io.read_tensor(source.file, base=base, **source.keywords())
        notes().extend(data.notes)
    T = tensor.moment(data.values, moment) if moment else data.values
    labels = data.mode_labels
    for name in options.keys() & {"include", "exclude"}:
        options[name] = _by_mode(options[name], f"--{name}", form == "satellite", labels)

    start = time.perf_counter()
    name = _FORMS[form]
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
        names = _pick_names(picks, mode, labels)
        heading = f"Mode {mode} (from 0)" if labels is None else f"Mode {mode}"
        ran_out = "; its rank ran out" if result.stop_reasons[mode] == "rank" else ""
        summary.append(f"{heading}: {shorten(names)}{ran_out}")
        if labels is not None:
            facts.setdefault("labels", []).append(names)
        table["mode"] += [mode] * len(names)
        table["index"] += names
        facts["indices"] = result.indices
    rows = {"mode": range(len(result.ranks)), "rank": result.ranks} if form == "hosvd" else table
    output.emit(result, summary, facts, plot=lambda: _draw(result), table=rows)
