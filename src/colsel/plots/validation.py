"""Pictures of the checks on a coarse model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from colsel.plots.figures import (
    COLORS,
    axes_or_new,
    finished,
    literal,
    marked,
    new_figure,
    state_colors,
)
from colsel.plots.findings import in_unit
from colsel.plots.picks import plot_errors

if TYPE_CHECKING:
    from colsel.markov import Advice, ImpliedTimescales, Relaxation

_MOST_CURVES = 6
_WIDEST = 0.12  # a wider band would hide the curves


def plot_implied_timescales(
    result: "ImpliedTimescales", *, lag: float | None = None, unit: str = "", ax: Any = None
) -> Figure:
    """Draw the timescales against the lag, and mark the `lag` that was chosen, in a named `unit`.

    Examples:
        >>> import colsel
        >>> walk = ([0] * 9 + [1] * 7) * 20
        >>> figure = plot_implied_timescales(colsel.markov.implied_timescales(walk, [1, 2], 1))
    """
    ax = axes_or_new(ax)
    lags = result.lags
    ax.plot(lags, result.timescales, marker="o", markersize=4)
    ax.set(xscale="log", yscale="log", xlabel=in_unit("lag", literal(unit)))
    ax.set_ylabel(in_unit("implied timescale", literal(unit)))
    floor = lags[0] / 2
    ax.fill_between(lags, floor, lags, color="0.88", label="shorter than the lag")
    if lag is not None:
        ax.axvline(lag, color="0.3", linestyle=":", label=f"lag {lag:g}")
    ax.set_ylim(bottom=floor)
    ax.legend(loc="lower right", edgecolor="none", framealpha=1)
    return finished(ax)


def plot_relaxation(result: "Relaxation", *, axes: Any = None) -> Figure:
    """Draw the populations that change most, and the distance of the dynamics under its bound.

    Examples:
        >>> import colsel
        >>> chain = colsel.gallery.landscape(6, 2)
        >>> model = colsel.markov.compress(chain, 2)
        >>> figure = plot_relaxation(colsel.markov.relaxation(model))
    """
    left, right = new_figure(1, 2)[1] if axes is None else axes
    later = result.times > 0
    times = result.times[later]
    colors = state_colors(len(result.labels))

    # Left: the populations, each in a band of half the bound on their distance.
    moving = np.sort(np.argsort(-np.ptp(result.full, axis=0), kind="stable")[:_MOST_CURVES])
    margin = result.bound[later] / 2
    names = []
    for state in moving:
        color = colors[state]
        reduced = result.reduced[later, state]
        band = reduced - margin, reduced + margin
        left.fill_between(times, *band, where=margin < _WIDEST, color=color, alpha=0.13, lw=0)
        left.plot(times, reduced, color=color)
        left.plot(times, result.full[later, state], "o", color=color, markersize=3)
        names.append(Patch(color=color, label=f"{state}: {literal(result.labels[state], 40)}"))
    left.set(xscale="log", xlabel="time", ylabel="population", ylim=(-0.03, 1.03))
    columns = min(135 // (7 + max(len(str(name.get_label())) for name in names)), len(names))
    if axes is None:
        room = 0.03 + 0.048 * -(-len(names) // columns)
        left.figure.set_layout_engine("tight", rect=(0, room, 1, 1))
    left.figure.legend(
        handles=names,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        prop={"family": "monospace", "size": 9},
    )
    bound = marked("bound", result.estimated)
    styles = [
        Line2D([], [], color="k", marker="o", markersize=3, linestyle="", label="full"),
        Line2D([], [], color="k", label="reduced"),
        Patch(color="0.88", label=f"{bound}, where narrow"),
    ]
    above = {"frameon": False, "loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}
    left.legend(handles=styles, **above)

    # Right: the measured distance under its bound.
    floor = 1e-10
    difference = np.maximum(result.difference[later], floor)
    right.loglog(times, np.maximum(result.bound[later], floor), color="0.3", ls="--", label=bound)
    right.loglog(times, difference, "o-", color=COLORS[4], markersize=3, label="measured")
    right.set(xlabel="time", ylabel="1-norm distance, reduced to full")
    right.set_ylim(max(difference.min(), 1e-6 * difference.max()) / 2, 4)
    right.grid(alpha=0.25)
    right.legend(**above)
    return finished(left, right)


def plot_advice(advice: "Advice", *, k: int | None = None, ax: Any = None) -> Figure:
    """Draw ε against the number of macrostates, and mark the advised and the chosen `k`.

    Examples:
        >>> import colsel
        >>> chain = colsel.gallery.landscape(6, 2)
        >>> figure = plot_advice(colsel.markov.advise_k(chain, 6))
    """
    ax = axes_or_new(ax)
    plot_errors(advice.errors, label=marked("ε, a time", advice.estimated), ax=ax)
    ax.axvline(advice.k, color=COLORS[1], linestyle="--", label=f"largest gap: k = {advice.k}")
    if k is not None:
        ax.axvline(k, color="0.3", linestyle=":", label=f"this model: k = {k}")
    ax.set_xlabel("macrostates, k")
    ax.legend(frameon=False)
    return finished(ax)
