"""The macrostates of a model as a network."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from scipy.spatial.distance import cdist

from colsel._base.errors import InputError
from colsel._base.types import Floats, Mask
from colsel.plots.figures import COLORS, HALO, axes_or_new, literal, state_colors
from colsel.plots.findings import percent, plain_names
from colsel.plots.layout import kinetic_layout, main_edges, state_coordinates

_MOST_NAMED = 16
_MOST_NUMBERED = 60
_LONGEST_NAME = 14
_LARGEST_NODE = 2400.0
_ALL_NODES = 16_000.0
_SMALLEST_NODE = 170.0
"""Areas in square points. The smallest holds a number of two digits."""
_ROOM = 0.2
"""The margin for the nodes and their captions, over the width of the network."""
_WIDTHS = (0.7, 6.0)
_DIRECTIONS = 16
_SLIGHT = 0.01
"""An arrow is left out if it carries less than this share of the flux."""
_MARKED = 0.05
"""One that carries this much of a reaction says how much,"""
_ALONG = (0.5, 0.4, 0.6, 0.3, 0.7)
"""at whichever of these points along it is furthest from the other texts."""
_PLATE = {"facecolor": "white", "linewidth": 0, "pad": 1}


class _Nodes(NamedTuple):
    places: Floats
    radii: Floats
    """In points."""


def plot_network(
    model: Any, coordinates: Any = None, *, flux: Any = None, unit: str = "", ax: Any = None
) -> Figure:
    """Draw the macrostates with areas by population, near each other if they exchange quickly.

    Lines show the fluxes that hold the network together. Arrows show net flux:
    round the cycles of a driven chain, or along a reaction. If some macrostates empty for good,
    areas show their numbers of states and arrows their rates.

    Args:
        model: From `lump`, `compress` or `learn_kinetics`.
        coordinates: As for `plot_memberships`, to put each node at its representative.
        flux: From `reactive_flux` of the full or the coarse chain, to draw in place of the lines.
        unit: The name of the unit of time.
        ax: The Matplotlib axes to draw on.

    Examples:
        >>> import colsel
        >>> model = colsel.markov.lump(colsel.gallery.landscape(10, 3), 3)
        >>> figure = plot_network(model, flux=model.chain.reactive_flux(*model.labels[:2]))
    """
    ax = axes_or_new(ax)
    model = getattr(model, "model", model)
    chain = model.chain
    k = len(chain)
    if coordinates is None:
        places = kinetic_layout(chain)
    else:
        places = state_coordinates(model, coordinates)[model.indices]

    drains = not chain.stationary.all()
    shares = chain.stationary
    if drains:
        shares = np.bincount(model.assignments, minlength=k) / len(model.full)
    areas = min(_LARGEST_NODE, _ALL_NODES / k) * shares / shares.max()
    areas = np.maximum(areas, min(_SMALLEST_NODE, _ALL_NODES / k / 4))
    nodes = _Nodes(places, np.sqrt(areas) / 2)

    if flux is not None:
        joined = _draw_reaction(ax, nodes, _between(flux, model) / (flux.total or 1.0))
    elif drains:
        joined = _draw_rates(ax, nodes, chain, unit)
    else:
        joined = _draw_fluxes(ax, nodes, chain, unit)

    colors = state_colors(k)
    ax.scatter(*places.T, s=areas, c=colors, edgecolors="white", linewidths=1, zorder=3)
    for a in np.argsort(-shares)[:_MOST_NUMBERED]:
        ink = "black" if colors[a] @ [0.3, 0.6, 0.1] > 0.58 else "white"
        size = min(9, 1.5 * nodes.radii[a])
        ax.text(*places[a], str(a), color=ink, size=size, ha="center", va="center_baseline")
    if k <= _MOST_NAMED:
        _caption(ax, nodes, joined, plain_names(model), list(map(percent, shares)))
    if drains:
        ax.set_title("shares of the states", fontsize=9)

    room = _ROOM * (np.ptp(places, axis=0).max() or 1.0)
    ax.update_datalim([places.min(axis=0) - room, places.max(axis=0) + room])
    ax.margins(0)
    ax.set_aspect(1, adjustable="datalim")
    ax.set_axis_off()
    return ax.figure


def _between(flux: Any, model: Any) -> Floats:
    """A reactive flux of the coarse or of the full chain, between the macrostates."""
    if not hasattr(flux, "between"):
        raise InputError(f"flux must come from reactive_flux, but is a {type(flux).__name__}")
    if np.array_equal(flux.labels, model.chain.labels):
        return np.asarray(flux.net)
    return flux.between(model)


def _widths(values: Floats) -> Floats:
    """Line widths that go by the logarithm, over at least a decade."""
    logs = np.log10(values)
    strength = 1 - (logs.max() - logs) / max(np.ptp(logs), 1)
    return _WIDTHS[0] + (_WIDTHS[1] - _WIDTHS[0]) * strength**2


def _draw_fluxes(ax: Any, nodes: _Nodes, chain: Any, unit: str) -> Mask:
    """Lines for the flux at equilibrium, and arrows for its net part."""
    flux = chain.flux.toarray()
    both = (flux + flux.T) / 2
    first, second = main_edges(both)
    joined = np.zeros(flux.shape, bool)
    if not first.size:
        return joined
    joined[first, second] = True

    net = flux[first, second] - flux[second, first]
    driven = abs(net) > _SLIGHT * both[first, second]
    values = np.where(driven, abs(net), both[first, second])
    widths = _widths(values)
    plain = np.stack([nodes.places[first], nodes.places[second]], axis=1)[~driven]
    ax.add_collection(LineCollection(list(plain), linewidths=widths[~driven], color="0.65"))
    for edge in np.flatnonzero(driven):
        ends = first[edge], second[edge]
        _arrow(ax, nodes, *(ends if net[edge] > 0 else ends[::-1]), widths[edge])
    _key(ax, np.where(driven, "net flux", "flux"), values, widths, unit)
    return joined


def _draw_rates(ax: Any, nodes: _Nodes, chain: Any, unit: str) -> Mask:
    """An arrow along the faster direction of each pair."""
    rates = np.maximum(np.array(chain.rates), 0)
    faster = np.maximum(rates, rates.T)

    # A slow set's only way out matters as much as a fast one's.
    chances = rates / np.maximum(rates.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    first, second = main_edges(np.maximum(chances, chances.T))
    joined = np.zeros(rates.shape, bool)
    if not first.size:
        return joined
    joined[first, second] = True
    widths = _widths(faster[first, second])
    for a, b, width in zip(first, second, widths, strict=True):
        _arrow(ax, nodes, *((a, b) if rates[a, b] >= rates[b, a] else (b, a)), width)
    _key(ax, np.full(len(first), "rate"), faster[first, second], widths, unit)
    return joined


def _draw_reaction(ax: Any, nodes: _Nodes, shares: Floats) -> Mask:
    """Arrows for the shares of a reaction's flux."""
    joined = shares >= _SLIGHT
    taken = list(nodes.places)
    for a, b in np.argwhere(joined):
        _arrow(ax, nodes, a, b, np.interp(shares[a, b], [0, 1], _WIDTHS), COLORS[4])
        if shares[a, b] >= _MARKED:
            spots = nodes.places[a] + np.outer(_ALONG, nodes.places[b] - nodes.places[a])
            middle = spots[cdist(spots, taken).min(axis=1).argmax()]
            taken.append(middle)
            style = {"size": 8, "ha": "center", "va": "center", "bbox": _PLATE}
            ax.text(*middle, f"{shares[a, b]:.0%}", zorder=4, **style)
    return joined


def _arrow(ax: Any, nodes: _Nodes, a: int, b: int, width: float, color: str = "0.3") -> None:
    head = 5 + 1.6 * width
    arrow = FancyArrowPatch(
        tuple(nodes.places[a]),
        tuple(nodes.places[b]),
        arrowstyle=f"simple,tail_width={width},head_width={head},head_length={head}",
        shrinkA=nodes.radii[a],
        shrinkB=nodes.radii[b] + 1,
        color=color,
        linewidth=0,
        zorder=2,
    )
    ax.add_artist(arrow)


def _key(ax: Any, kinds: Any, values: Floats, widths: Floats, unit: str) -> None:
    """A legend with the widest and the thinnest edge."""
    handles = {}
    for edge in values.argmax(), values.argmin():
        label = f"{kinds[edge]} {values[edge]:.2g}"
        if unit:
            label += f" / {literal(unit)}"
        color = "0.65" if kinds[edge] == "flux" else "0.3"
        handles[label] = Line2D([], [], linewidth=widths[edge], color=color)
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
    ax.legend(handles.values(), handles.keys(), frameon=False, fontsize=8, ncols=2, **below)


def _caption(ax: Any, nodes: _Nodes, joined: Mask, names: list[str], captions: list[str]) -> None:
    """Write beside each node, on the side that is furthest from its edges and its neighbours."""
    angles = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    joined = joined | joined.T
    for a, place in enumerate(nodes.places):
        offsets = nodes.places - place
        distances = np.hypot(*offsets.T)
        others = distances > 0
        crowding = np.zeros(_DIRECTIONS)
        if others.any():
            nearness = (distances[others].min() / distances[others]) ** 2
            alignment = directions @ (offsets[others] / distances[others, None]).T
            crowding = np.exp(3 * alignment) @ (nearness + joined[a, others])
        x, y = directions[crowding.argmin()]

        text = captions[a]
        if 0 < len(names[a]) <= _LONGEST_NAME:
            text = f"{literal(names[a])}\n{text}"
        ax.annotate(
            text,
            place,
            xytext=(nodes.radii[a] + 3) * np.array([x, y]),
            textcoords="offset points",
            ha=_anchor(x, "left", "right"),
            va=_anchor(y, "bottom", "top"),
            ma="center",
            fontsize=9,
            path_effects=HALO,
            zorder=5,
        )


def _anchor(outward: float, ahead: str, behind: str) -> str:
    """The edge of a text that lies nearest to its node, along one axis."""
    if abs(outward) <= 0.3:
        return "center"
    return ahead if outward > 0 else behind
