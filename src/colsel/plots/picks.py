"""Pictures that suit any selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colsel._base.arrays import take, to_host
from colsel.plots.figures import COLORS, axes_or_new, literal

MOST_POINTS = 20_000


def plot_errors(errors: Any, *, label: str = "relative error", ax: Any = None) -> Figure:
    """Draw a result's `errors`, the error after each pick, against the number of picks."""
    ax, errors = axes_or_new(ax), to_host(errors).astype(float)
    shown = np.isfinite(errors) & (errors > 0)
    picks = np.arange(1, len(errors) + 1)
    ax.plot(picks[shown], errors[shown], marker="o" if len(errors) <= 40 else None, markersize=4)
    ax.set(xlabel="picks, k", ylabel=label, yscale="log" if shown.any() else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    return ax.figure


def plot_picks(
    points: Any, indices: Any, *, names: Sequence[Any] | None = None, ax: Any = None
) -> Figure:
    """Mark the rows `indices` among `points`.

    Points with more than two features are shown along their two principal axes.
    """
    ax = axes_or_new(ax)
    cloud = to_host(points[:: -(-points.shape[0] // MOST_POINTS)]).real.astype(float)
    picked = to_host(take(points, to_host(indices))).real.astype(float)
    if cloud.shape[1] > 2:
        centre = cloud.mean(axis=0)
        axes = np.linalg.svd(cloud[:: -(-len(cloud) // 500)] - centre, full_matrices=False)[2][:2]
        cloud, picked = (cloud - centre) @ axes.T, (picked - centre) @ axes.T
        names = ["first principal axis", "second principal axis"]
    cloud, picked = (np.pad(x, [(0, 0), (0, 2 - x.shape[1])]) for x in (cloud, picked))
    ax.scatter(*cloud.T, s=5, color="0.72", linewidths=0, rasterized=True, label="points")
    ax.scatter(*picked.T, s=20, color=COLORS[4], edgecolors="k", linewidths=0.4, label="picks")
    if names is not None:
        ax.set(**dict(zip(("xlabel", "ylabel"), map(literal, names), strict=False)))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax.figure
