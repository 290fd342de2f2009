"""Pictures of a lumped model: how its sets merge, how they fill, and how it meets the data."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from colsel._base.errors import InputError
from colsel.markov import ChapmanKolmogorov, Lumping, relaxation
from colsel.markov.estimate.relaxation import usual_start
from colsel.markov.lumping.dynamics import time_range, times_between
from colsel.plots.figures import axes_or_new, finished, literal, new_figure, state_colors
from colsel.plots.findings import in_unit, plain_names

_MARGIN = 20.0
"""Populations are drawn from this factor under the fastest timescale to as far over the slowest."""
_TIMES = 150
_SPARSER = 5
"""The full chain is propagated to one in this many of the times."""
_LONGEST_NAME = 60
_MOST_CURVES = 12
_FAINT = 0.01
"""A set that never holds this much gets no curve."""
_MOST_PANELS = 12
_PANELS_ACROSS = 4
_PANEL = (2.8, 2.2)
_LEGEND = 0.6
"""In inches."""
_NOTABLE = 0.1
"""A panel of the test shows where a set's population goes, if this much of it gets there."""
_MOST_LEAVES = 40
_FEW_DECADES = 300
"""An axis that spans a smaller ratio gets three numbers a decade."""


def _lumped(model: Any) -> Lumping:
    model = getattr(model, "model", model)
    if not isinstance(model, Lumping):
        raise InputError(f"model must come from lump, but is a {type(model).__name__}")
    return model


def plot_tree(model: Any, *, unit: str = "", ax: Any = None) -> Figure:
    """Draw how the sets merge as k falls, each merge at the timescale that it gives up.

    Examples:
        >>> import colsel
        >>> figure = plot_tree(colsel.markov.lump(colsel.gallery.landscape(10, 3), 3))
    """
    model = _lumped(model)
    ax = axes_or_new(ax)
    k = len(model.chain)
    pairs = model.tree[:, :2].astype(int)

    # Sets that no path joins merge above the picture.
    heights = model.tree[:, 2]
    finite = heights[np.isfinite(heights) & (heights > 0)]
    if not finite.size:
        finite = np.ones(1)
    spread = max(finite.max() / finite.min(), 10) ** 0.15
    floor = finite.min() / spread / 1.5
    top = finite.max() * spread
    levels = np.append(np.full(k, floor), heights.clip(floor, 10 * top))

    leaves = [[a] for a in range(k)]
    for left, right in pairs:
        leaves.append(leaves[left] + leaves[right])
    order = leaves[-1]
    places = list(np.argsort(order).astype(float))
    for node, (left, right) in enumerate(pairs, k):
        across = [places[left], places[left], places[right], places[right]]
        ax.plot(across, levels[[left, node, node, right]], color="0.3", linewidth=1.2)
        places.append((places[left] + places[right]) / 2)

    size = min(110, 2000 / k)
    ax.scatter(places[:k], levels[:k], s=size, c=state_colors(k), zorder=3, clip_on=False)
    ax.set(yscale="log", ylim=(floor, top), xlim=(-0.6, k - 0.4), xlabel="set")
    ax.set_ylabel(in_unit("timescale lost by the merge", literal(unit)))
    if top < _FEW_DECADES * floor:
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_minor_formatter("")
    ax.set_xticks([])
    if k <= _MOST_LEAVES:
        ax.set_xticks(range(k), map(str, order), fontsize=min(10, 240 / k))
    ax.tick_params(axis="x", length=0, pad=9)
    ax.spines["bottom"].set_visible(False)
    return finished(ax)


def plot_populations(
    model: Any, p0: Any = None, *, full: bool | None = None, unit: str = "", ax: Any = None
) -> Figure:
    """Draw the sets' populations over time: lines by the coarse chain, and dots by the full one.

    Args:
        model: From `lump` or `learn_kinetics`.
        p0: Where to start, as for `relaxation`.
        full: Whether to propagate the full chain too. By default it is if it is small, or
            reversible and solved by elimination. Otherwise that takes longer than `lump` did.
        unit: The name of the unit of time.
        ax: The Matplotlib axes to draw on.

    Examples:
        >>> import colsel
        >>> figure = plot_populations(colsel.markov.lump(colsel.gallery.landscape(10, 3), 3), 0)
    """
    model = _lumped(model)
    if ax is None:
        ax = new_figure(size=(8.4, 4))[1][0]
    k = len(model.chain)
    if p0 is None:
        p0 = usual_start(model)
    if full is None:
        chain = model.full
        full = chain.laplacian.exact if chain.reversible else chain.solved_densely
    fastest, slowest = time_range(model.chain)
    times = times_between(fastest / _MARGIN, slowest * _MARGIN, _TIMES, model.full.lag)
    curves = model.propagate(p0, times)
    dots = np.empty((0, k))
    if full:
        dots = relaxation(model, p0, times[::_SPARSER]).full

    peaks = np.vstack([curves, dots]).max(axis=0)
    shown = np.sort(np.argsort(-peaks)[:_MOST_CURVES])
    colors = state_colors(k)
    names = plain_names(model)
    for a in shown[peaks[shown] >= _FAINT]:
        label = f"{a:>{len(str(k - 1))}} {literal(names[a], _LONGEST_NAME)}"
        ax.plot(times, curves[:, a], color=colors[a], label=label)
        if full:
            ax.plot(times[::_SPARSER], dots[:, a], "o", color=colors[a], markersize=3)
    ax.set(xscale="log", ylim=(-0.02, 1.02), ylabel="population")
    ax.set_xlabel(in_unit("time", literal(unit)))

    handles, _ = ax.get_legend_handles_labels()
    if full:
        handles.append(Line2D([], [], color="k", label="coarse chain"))
        handles.append(Line2D([], [], color="k", marker="o", ms=3, ls="", label="full chain"))
    beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    ax.legend(handles=handles, frameon=False, prop={"family": "monospace", "size": 8}, **beside)
    return finished(ax)


def plot_ck_test(test: ChapmanKolmogorov, *, unit: str = "") -> Figure:
    """Draw a panel for each starting set: lines by the model, and dots with bars by counting.

    Examples:
        >>> import colsel
        >>> from colsel.markov import Chain, ck_test, lump
        >>> walk = colsel.gallery.landscape(5, 2, depth=3).simulate(5000, rng=0)
        >>> figure = plot_ck_test(ck_test(lump(Chain.from_trajectories(walk), 2), walk))
    """
    k = len(test.labels)
    starts = np.sort(np.argsort(-test.populations, kind="stable")[:_MOST_PANELS])
    rows = -(-len(starts) // _PANELS_ACROSS)
    columns = -(-len(starts) // rows)
    figure, axes = new_figure(rows, columns, (_PANEL[0], _PANEL[1] + _LEGEND / rows))
    colors = state_colors(k)
    observed = test.observed
    notable = np.fmax(test.predicted, observed.value).max(axis=0) >= _NOTABLE
    notable |= np.eye(k, dtype=bool)

    for place, (a, ax) in enumerate(zip(starts, axes, strict=False)):
        for b in np.flatnonzero(notable[a]):
            ax.plot(test.times, test.predicted[:, a, b], color=colors[b], linewidth=1.3)
            ax.vlines(test.times, observed.lower[:, a, b], observed.upper[:, a, b], colors[b], lw=1)
            ax.plot(test.times, observed.value[:, a, b], "o", color=colors[b], markersize=3)
        ax.set(xscale="log", ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
        ax.set_title(f"from set {a}", fontsize=10, color=colors[a], fontweight="bold")
        if place % columns == 0:
            ax.set_ylabel("probability")
        if place + columns >= len(starts):
            ax.set_xlabel(in_unit("time", literal(unit)))
    for ax in axes[len(starts) :]:
        ax.set_axis_off()

    handles = []
    for b in np.flatnonzero(notable[starts].any(axis=0)):
        handles.append(Line2D([], [], color=colors[b], linewidth=5, label=f"in {b}"))
    handles.append(Line2D([], [], color="k", linewidth=1.3, label="model"))
    handles.append(Line2D([], [], color="k", marker="o", ms=3, ls="", label="counted, 95%"))
    across = min(len(handles), 3 * columns)
    figure.legend(
        handles=handles,
        loc="lower center",
        ncols=across,
        frameon=False,
        fontsize=9,
        handlelength=1,
        columnspacing=1.2,
    )
    room = (0.1 + 0.2 * -(-len(handles) // across)) / figure.get_figheight()
    figure.set_layout_engine("tight", rect=(0, room, 1, 1))
    return finished(*axes)
