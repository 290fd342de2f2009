"""`colsel compare`."""

from collections.abc import Sequence
from typing import Any

import click

from colsel._base.errors import InputError
from colsel.cli._kernels import KernelOptions, kernel_options
from colsel.cli._options import (
    Source,
    input_options,
    list_option,
    minus_one_option,
    notes,
    progress_option,
    seed_option,
)
from colsel.cli._output import Output, output_options

_MATRICES = ("psd", "general")
_CHAINS = ("rates", "probabilities", "counts", "graph", "trajectories")
_SIZES = (1, 2, 5, 10, 20, 50, 100)


def _sizes(items: Sequence[str]) -> list[int]:
    sizes: list[int] = []
    for item in items:
        parts = item.split(":")
        if len(parts) > 3 or not all(part.isdecimal() and int(part) for part in parts):
            raise InputError(f"-k takes positive integers, or FIRST:LAST[:STEP], not {item!r}")
        first = int(parts[0])
        last = int(parts[1]) if len(parts) > 1 else first
        step = int(parts[2]) if len(parts) > 2 else 1
        if not 0 <= last - first < 10**6 * step:
            raise InputError(f"-k {item} is not a usable range")
        sizes += range(first, last + 1, step)
    return sizes


def _records(table: Any) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


@click.command()
@list_option("-k", "ks", help="The sizes, or FIRST:LAST[:STEP].  [up to 100]")
@list_option("--methods", help="Such as nuclear,nuclear+refine,gaussian+prolonged.")
@click.option("--trials", type=click.IntRange(1), default=5, help="Runs of each method.  [5]")
@list_option("--norms", help="Some of spectral,frobenius,trace.  [all]")
@click.option("--rank", type=int, help="Give ratios to the best approximation of this rank.")
@click.option("--tol", type=click.FloatRange(0), help="Say which k reaches this relative error.")
@click.option(
    "--as",
    "kind",
    type=click.Choice([*_MATRICES, "points", "chain", *_CHAINS]),
    help="What FILE holds. By default a matrix; or points, if a kernel option is given.",
)
@kernel_options
@click.option("--lag", type=click.FloatRange(0, min_open=True), help="A chain's lag.  [1]")
@click.option("-T", "--temperature", type=float, help="kT, for a PATHSAMPLE folder.")
@click.option("--largest-component", is_flag=True, help="Drop a chain's smaller components.")
@minus_one_option
@seed_option
@progress_option
@output_options(report=True)
@input_options
def command(
    source: Source,
    output: Output,
    ks: list[str],
    methods: list[str],
    norms: list[str],
    tol: float | None,
    kind: str | None,
    kernel: KernelOptions,
    lag: float | None,
    temperature: float | None,
    largest_component: bool,
    minus_one: str | None,
    seed: int,
    trials: int,
    rank: int | None,
    progress: bool | None,
) -> None:
    """Find which method, and which k, a matrix or a chain needs.

    Prints each method's errors and run times beside the best possible errors. A CSV file gets a
    row for each trial; --field summary, bounds or predictions chooses another table.
    """
    import colsel

    sizes = _sizes(ks)
    for_points = kernel.given
    for_chain = lag is not None or temperature is not None or largest_component
    if kind is None and for_points:
        kind = "points"
    elif kind is None:
        kind = "chain" if for_chain or source.file.is_dir() else "auto"
    is_chain = kind in ("chain", *_CHAINS)
    if for_chain and not is_chain:
        raise InputError(f"chain options do not suit --as {kind}")
    if for_points and kind != "points":
        raise InputError(f"kernel options do not suit --as {kind}")

    # A chain needs a pick in each of its components.
    least = 1
    A: Any
    if is_chain:
        from colsel.io.chains import Meaning, read_chain_and_runs

        said = None if kind == "chain" else kind
        meaning = Meaning(said, lag, temperature=temperature, minus_one=minus_one)
        A, _ = read_chain_and_runs([source.file], meaning, source.reading())
        A = A.largest_component() if largest_component else A
        notes().extend(A.notes)
        n = len(A)
        least = int(A.components.max()) + 1
    else:
        A = source.matrix().values
        A = kernel.build(A) if kind == "points" else A
        n = min(A.shape)
    sizes = sizes or [k + least - 1 for k in _SIZES if k + least <= max(n, 1 + least)][-5:]
    chosen: dict[str, Any] = {"methods": methods, "norms": norms}
    result = colsel.compare(
        A,
        sizes,
        trials=trials,
        rank=rank,
        kind=kind if kind in _MATRICES else "auto",
        rng=seed,
        progress=progress,
        **{name: value for name, value in chosen.items() if value},
    )
    if kind == "auto" and result.kind == "general":
        notes().append(
            "compared as a general matrix, by its columns (see --as points and --as chain)"
        )

    # Name the best method at the largest size.
    norm = result.pick_norm()
    summary = result.summary()
    lines = [str(result)]
    last = summary[summary["k"] == max(sizes)]
    winner = last.loc[last[f"{norm}_mean"].idxmin()]
    error = winner[f"{norm}_mean"] / (result.totals[norm] or 1.0)
    lines.append(
        f"At k = {max(sizes)}, {winner['method']} has the least relative {norm} error: {error:.4g}"
    )
    data = {"kind": result.kind, "method": winner["method"], "norm": norm, "error": error}
    data |= {"estimated": bool(winner["estimated"]), "totals": result.totals}
    if tol is not None:
        needed = result.smallest_k(tol)
        data["smallest_k"] = _records(needed)
        needs = (f"{row['method']} {row['k'] or 'none'}" for row in data["smallest_k"])
        lines.append(f"The least k compared that reaches {tol:g}: {', '.join(needs)}")
    data["diagnostics"] = result.diagnostics.figures()
    tables = {"summary": summary, "bounds": result.bounds, "table": result.table}
    data |= {name: _records(table) for name, table in tables.items()}
    output.emit(
        result,
        "\n".join(lines),
        data,
        plot=result.plot,
        report=lambda: colsel.plots.comparison_report(result, f"Methods on {source.file.name}"),
    )
