"""Pictures of a compressed chain: its network, and the states' memberships."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray
from scipy.sparse.csgraph import minimum_spanning_tree

from colsel._base.arrays import to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel.plots.figures import axes_or_new, literal, state_colors
from colsel.plots.picks import MOST_POINTS

if TYPE_CHECKING:
    from colsel.markov import Compression

_MOST_NAMED = 12
_MOST_NUMBERED = 60
_HALO = [withStroke(linewidth=2.5, foreground="white")]


def _lengths(flux: NDArray[Any]) -> NDArray[Any]:
    """Positive lengths that grow as the flux falls; 0 where there is no edge."""
    logs = np.log(flux, out=np.zeros_like(flux), where=flux > 0)
    return np.where(flux > 0, 1 + logs[flux > 0].max(initial=-1e3) - logs, 0)


def _circle(model: "Compression") -> NDArray[Any]:
    """Places on a circle, with macrostates that exchange much flux side by side."""
    k = len(model.indices)
    order = np.arange(k)
    if k > 3:
        from scipy.cluster.hierarchy import leaves_list, linkage

        lengths = _lengths(model.chain.flux.toarray())[np.triu_indices(k, 1)]
        lengths[lengths == 0] = lengths.max() + 5
        order = leaves_list(linkage(lengths, "single", optimal_ordering=k <= 200))
    angles = np.pi / 2 - 2 * np.pi * np.argsort(order) / k
    if k == 2:  # side by side
        angles += np.pi / 2
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _state_coordinates(model: "Compression", coordinates: Any) -> NDArray[Any]:
    """Two coordinates for each state of the full chain."""
    full = model.full
    if hasattr(coordinates, "keys"):
        by_label = hasattr(coordinates, "index")
        names = list(coordinates.index if by_label else coordinates)
        rows = np.full(len(full), -1)
        found = full.directory.search(names)
        rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        if rows.min() < 0:
            raise InputError(
                f"coordinates has nothing for state {full.directory.name(rows.argmin())}"
            )
        coordinates = np.asarray(coordinates if by_label else list(coordinates.values()))[rows]
    points = to_host(as_matrix(coordinates, "coordinates"))
    require_finite(points, "coordinates")
    if len(points) != len(full) or points.shape[1] < 2:
        raise InputError(
            f"coordinates has shape {points.shape}, but needs two columns and a row for each of "
            f"the {len(full):,} states, in the order of their labels; or give it by label"
        )
    return points[:, :2].real


def _number(ax: Any, places: NDArray[Any], **style: Any) -> None:
    for state, place in enumerate(places[:_MOST_NUMBERED]):
        ax.annotate(str(state), place, fontsize=9, path_effects=_HALO, zorder=5, **style)


def _anchor(outward: float, ahead: str, behind: str) -> str:
    """The edge of a text that lies nearest to its node, along one axis."""
    if abs(outward) <= 0.3:
        return "center"
    return ahead if outward > 0 else behind


def plot_network(model: "Compression", coordinates: Any = None, *, ax: Any = None) -> Figure:
    """Draw the macrostates with areas by population, joined by lines with widths by flux.

    The strongest edges are drawn, and those that hold the network together. Nodes lie on a circle,
    or at their picks' `coordinates`, which are as for `plot_memberships`.

    Examples:
        >>> import colsel
        >>> chain = colsel.gallery.landscape(6, 2)
        >>> figure = plot_network(colsel.markov.compress(chain, 2))
    """
    ax = axes_or_new(ax)
    k = len(model.indices)
    flux = model.chain.flux.toarray()
    population = model.chain.stationary
    if coordinates is None:
        places = _circle(model)
    else:
        places = _state_coordinates(model, coordinates)[model.indices]

    # The edges: a spanning tree of the most flux, and the strongest of the rest.
    tree = minimum_spanning_tree(_lengths(flux)).toarray() > 0
    strong = flux >= np.sort(flux, axis=None)[-min(4 * k + 12, k * k)]
    source, target = np.nonzero(np.triu((tree | tree.T | strong) & (flux > 0)))
    key = []
    if source.size:
        logs = np.log10(flux[source, target])
        top = logs.max()
        span = max(np.ptp(logs), 1)

        def style(log: Any) -> dict[str, Any]:
            strength = 1 - (top - log) / span
            return {"linewidth": 0.5 + 5.5 * strength**2, "color": "0.4"}

        segments = np.stack([places[source], places[target]], axis=1)
        ax.add_collection(LineCollection(list(segments), alpha=0.6, zorder=1, **style(logs)))
        for log in np.unique([top, logs.min()])[::-1]:
            key.append(Line2D([], [], alpha=0.6, label=f"flux {10**log:.2g}", **style(log)))
        ax.legend(
            handles=key,
            frameon=False,
            fontsize=8,
            ncols=2,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
        )

    # The nodes, each with its name on the side that faces outward.
    areas = np.maximum(min(2200, 16000 / k) * population / population.max(), 25)
    ax.scatter(*places.T, s=areas, c=state_colors(k), edgecolors="k", linewidths=0.6, zorder=2)
    outward = places - places.mean(axis=0)
    if k == 1:
        outward = np.array([[0.0, 1.0]])
    outward /= np.maximum(np.hypot(*outward.T), 1e-300)[:, None]
    for state in np.argsort(-population)[:_MOST_NUMBERED]:
        name = literal(model.labels[state], 12)
        text = f"{state}: {name}" if k <= _MOST_NAMED and "…" not in name else str(state)
        if k <= _MOST_NAMED:
            text += f"\n{100 * population[state]:.3g}%"
        x, y = outward[state]
        ax.annotate(
            text,
            places[state],
            xytext=outward[state] * (np.sqrt(areas[state]) / 2 + 4),
            textcoords="offset points",
            ha=_anchor(x, "left", "right"),
            va=_anchor(y, "bottom", "top"),
            fontsize=8,
            path_effects=_HALO,
        )
    ax.margins(0.28)
    ax.set_axis_off()
    return ax.figure


def plot_memberships(
    model: Any, coordinates: Any = None, *, names: Any = None, ax: Any = None
) -> Figure:
    """Colour each state by its likeliest macrostate, paler where that is less sure.

    Args:
        model: From `compress`; or from `learn_kinetics`, which brings its own coordinates.
        coordinates: Two for each state: an array in the order of `model.full.labels`, or a
            DataFrame or dict by label. With none, the picks lie on a circle and each other state
            at their mean, weighted by its committors.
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
    picks = model.indices

    # Where each state lies.
    if coordinates is None and kinetics is not model and kinetics.centers.shape[1] > 1:
        states = model.full.directory.search(kinetics.cell_states)
        points = kinetics.centers[states >= 0, :2]
        committors = committors[states[states >= 0]]
        picks = np.cumsum(states >= 0)[model.labels] - 1
        names = ["slowest mode", "second mode"]
    elif coordinates is None:
        points = committors @ _circle(model)
        if len(model.indices) == 2:
            points = np.column_stack([committors[:, 1], -np.log(model.full.stationary)])
            names = ["committor to macrostate 1", "−log population"]
        else:
            ax.set_axis_off()
    else:
        points = _state_coordinates(model, coordinates)
        names = getattr(coordinates, "columns", None) if names is None else names

    # A random order keeps one colour from covering the others.
    shown = np.random.default_rng(0).permutation(len(points))[: 3 * MOST_POINTS]
    colors = state_colors(len(model.indices))
    sureness = committors[shown].max(axis=1, keepdims=True) ** 2
    blend = sureness * colors[committors[shown].argmax(axis=1)] + (1 - sureness) * 0.9
    size = np.clip(60_000 / len(shown), 2, 40)
    ax.scatter(*points[shown].T, s=size, c=blend.clip(0, 1), linewidths=0, rasterized=True)
    picks = points[picks]
    ax.scatter(*picks.T, s=150, c=colors, marker="*", edgecolors="k", linewidths=0.8, zorder=4)
    _number(ax, picks, xytext=(6, 5), textcoords="offset points")
    if names is not None:
        ax.set(**dict(zip(("xlabel", "ylabel"), map(literal, names), strict=False)))
    return ax.figure
