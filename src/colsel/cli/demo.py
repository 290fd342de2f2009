"""`colsel demo`."""

import time
from typing import Any

import click

from colsel._base.estimate import describe
from colsel.cli._options import progress_option, seed_option
from colsel.cli._output import Output, output_options

_POINTS = 10_000
_LANDMARKS = 60
_GAMMA = 0.125
_SIDE = 30
_WELLS = 4
_RIVALS = ("rpcholesky", "diagonal", "uniform")


@click.command()
@seed_option
@progress_option
@output_options(report=True)
def command(seed: int, progress: bool | None, output: Output) -> None:
    """Run both main jobs on built-in problems.

    It picks landmarks among the points of a smiley, and lumps diffusion among four wells.
    """
    import colsel
    from colsel.cli._macrostates import json_figures, summary_lines
    from colsel.plots.findings import Findings

    points = colsel.gallery.smiley(_POINTS, rng=seed)
    kernel = colsel.Kernel(points, "rbf", gamma=_GAMMA)
    start = time.perf_counter()
    result = colsel.nystrom(kernel, _LANDMARKS, rng=seed, progress=progress)
    seconds = time.perf_counter() - start
    rivals = {name: colsel.nystrom(kernel, _LANDMARKS, method=name, rng=seed) for name in _RIVALS}
    summary = [
        f"Landmarks: {_LANDMARKS} of the {_POINTS:,} points of a smiley, in {seconds:.2g} s",
        "",
        "method      relative trace error",
        *(
            f"{name:<12}{describe(run.error)}"
            for name, run in {"nuclear": result, **rivals}.items()
        ),
    ]

    chain = colsel.gallery.landscape(_SIDE, _WELLS)
    grid = colsel.gallery.grid_points(_SIDE)
    start = time.perf_counter()
    model = colsel.markov.lump(chain, _WELLS, rng=seed, progress=progress)
    seconds = time.perf_counter() - start
    findings = Findings(model)
    summary += ["", f"Markov chain: diffusion among {_WELLS} wells, in {seconds:.2g} s", ""]
    summary += summary_lines(findings)

    def plot() -> Any:
        from colsel import plots
        from colsel.plots.figures import new_figure

        figure, axes = new_figure(2, 2)
        plots.plot_picks(points, result.indices, ax=axes[0])
        for name, run in {"nuclear": result, **rivals}.items():
            plots.plot_errors(run.errors, label="relative trace error", ax=axes[1])
            axes[1].lines[-1].set_label(name)
        axes[1].legend(frameon=False)
        plots.plot_memberships(model, grid, ax=axes[2])
        plots.plot_network(model, grid, ax=axes[3])
        axes[0].set_aspect(1)
        axes[2].set_aspect(1)
        return figure

    def report() -> str:
        from colsel.plots.report import Report

        return Report(model, findings, grid).html(f"Diffusion among {_WELLS} wells")

    data = {"indices": result.indices, "error": result.error, "markov": json_figures(findings)}
    data["rivals"] = {name: run.error for name, run in rivals.items()}
    output.emit(result, summary, data, plot=plot, report=report)
