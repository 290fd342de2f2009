"""Pictures that suit any selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colsel._base.arrays import is_sparse, take, to_host
from colsel.plots.figures import COLORS, axes_or_new, finished, literal, outline

MOST_POINTS = 20_000


def plot_errors(errors: Any, *, label: str = "relative error", ax: Any = None) -> Figure:
    """Draw a result's `errors`, the error after each pick, against the number of picks.

    Examples:
        >>> plot_errors([0.5, 0.1, 0.02]).axes[0].get_yscale()
        'log'
    """
    ax = axes_or_new(ax)
    errors = to_host(errors).astype(float)
    shown = np.isfinite(errors) & (errors > 0)
    picks = np.flatnonzero(shown)[outline(errors[shown])]
    ax.plot(picks + 1, errors[picks], marker="o" if len(errors) <= 40 else None, markersize=4)
    ax.set(xlabel="picks, k", ylabel=label, yscale="log" if shown.any() else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    return finished(ax)


def _real(points: Any) -> Any:
    return (points if is_sparse(points) else to_host(points)).real.astype(float, copy=False)


def _principal_plane(sample: Any) -> tuple[Any, Any]:
    """The mean of a few points, and their two principal axes as columns."""
    used = np.unique(sample.indices) if is_sparse(sample) else slice(None)
    centre = np.ravel(sample.mean(axis=0))
    axes = np.zeros((sample.shape[1], 2))
    sample = to_host(sample[:, used]) - centre[used]
    sample /= abs(sample).max(initial=0) or 1
    found = sample.T @ np.linalg.eigh(sample @ sample.T)[1][:, :-3:-1]
    axes[used, : found.shape[1]] = found / np.maximum(np.linalg.norm(found, axis=0), 1e-6)
    return centre, axes


def plot_picks(
    points: Any, indices: Any, *, names: Sequence[Any] | None = None, ax: Any = None
) -> Figure:
    """Mark the rows `indices` among `points`.

    Points with more than two features are shown along their two principal axes.

    Examples:
        >>> figure = plot_picks([[0, 0], [1, 2], [3, 1]], [2], names=["x", "y"])
    """
    ax = axes_or_new(ax)
    if is_sparse(points):
        points = points.tocsr()
    elif not hasattr(points, "device"):
        points = to_host(points)
    rows = np.arange(points.shape[0])
    if len(rows) > MOST_POINTS:
        rows = np.random.default_rng(0).choice(len(rows), MOST_POINTS, replace=False)
    cloud, picked = (_real(take(points, at)) for at in (rows, to_host(indices)))
    if cloud.shape[1] > 2:
        centre, axes = _principal_plane(cloud[:: -(-len(rows) // 300)])
        cloud, picked = (x @ axes - centre @ axes for x in (cloud, picked))
        names = ["first principal axis", "second principal axis"]
    cloud, picked = (np.pad(to_host(x), [(0, 0), (0, 2 - x.shape[1])]) for x in (cloud, picked))
    ax.scatter(*cloud.T, s=5, color="0.72", linewidths=0, rasterized=True, label="points")
    ax.scatter(*picked.T, s=20, color=COLORS[4], edgecolors="k", linewidths=0.4, label="picks")
    if names is not None:
        ax.set(**dict(zip(("xlabel", "ylabel"), map(literal, names), strict=False)))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return finished(ax)
