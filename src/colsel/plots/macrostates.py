"""The states of a chain, coloured by macrostate."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from colsel.markov import Lumping
from colsel.plots.figures import HALO, axes_or_new, literal, state_colors
from colsel.plots.layout import kinetic_layout, state_coordinates
from colsel.plots.picks import MOST_POINTS

_MOST_NUMBERED = 60


def _number(ax: Any, places: NDArray[Any], **style: Any) -> None:
    for state, place in enumerate(places[:_MOST_NUMBERED]):
        ax.annotate(
            str(state), place, fontsize=10, weight="bold", path_effects=HALO, zorder=5, **style
        )


def plot_memberships(
    model: Any, coordinates: Any = None, *, names: Any = None, ax: Any = None
) -> Figure:
    """Colour each state by its set; or by its likeliest pick, paler where that is less sure.

    Args:
        model: From `lump` or `compress`; or from `learn_kinetics`, which has its own coordinates.
        coordinates: Two for each state: an array in the order of `model.full.labels`, or a
            DataFrame or dict by label. With none, the picks lie as in `plot_network` and each
            other state at their mean, weighted by its committors.
        names: What to call the two axes.
        ax: The Matplotlib axes to draw on.

    Examples:
        >>> import colsel
        >>> chain = colsel.gallery.landscape(6, 2)
        >>> model = colsel.markov.compress(chain, 2)
        >>> figure = plot_memberships(model, colsel.gallery.grid_points(6))
    """
    ax = axes_or_new(ax)
    kinetics = model
    model = getattr(model, "model", model)
    committors = model.committors
    assignments = model.assignments
    picks = model.indices

    # Where each state lies.
    if coordinates is None and kinetics is not model and kinetics.centers.shape[1] > 1:
        states = model.full.directory.search(kinetics.cell_states)
        points = kinetics.centers[states >= 0, :2]
        committors = committors[states[states >= 0]]
        assignments = assignments[states[states >= 0]]
        picks = np.cumsum(states >= 0)[model.labels] - 1
        names = ["slowest mode", "second mode"]
    elif coordinates is None:
        points = committors @ kinetic_layout(model.chain)
        if len(model.indices) == 2 and model.full.stationary.all():
            points = np.column_stack([committors[:, 1], -np.log(model.full.stationary)])
            names = ["committor to macrostate 1", "−log population"]
        else:
            ax.set_axis_off()
    else:
        points = state_coordinates(model, coordinates)
        names = getattr(coordinates, "columns", None) if names is None else names

    # A random order keeps one colour from covering the others.
    shown = np.random.default_rng(0).permutation(len(points))[: 3 * MOST_POINTS]
    colors = state_colors(len(model.indices))
    blend = colors[assignments[shown]]
    if not isinstance(model, Lumping):
        sureness = committors[shown].max(axis=1, keepdims=True) ** 2
        blend = sureness * blend + (1 - sureness) * 0.9
    size = np.clip(60_000 / len(shown), 2, 40)
    ax.scatter(*points[shown].T, s=size, c=blend.clip(0, 1), linewidths=0, rasterized=True)
    picks = points[picks]
    ax.scatter(*picks.T, s=150, c=colors, marker="*", edgecolors="k", linewidths=0.8, zorder=4)
    _number(ax, picks, xytext=(7, 6), textcoords="offset points")
    if names is not None:
        ax.set(**dict(zip(("xlabel", "ylabel"), map(literal, names), strict=False)))
    return ax.figure
