"""Pictures of tensor decompositions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colsel._base.arrays import to_host
from colsel.plots.figures import COLORS, new_figure, outline
from colsel.tensor.results import CoreID, Tucker


def plot_factors(result: Tucker, *, axes: Any = None) -> Figure:
    """A panel for each mode with its factor's first columns. Dots mark a core ID's picks.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> T = 1 / (1 + np.indices((6, 5, 4)).sum(axis=0))
        >>> len(plot_factors(colsel.tensor.core_id(T, 2)).axes)
        3
    """
    order = len(result.factors)
    if axes is None:
        width = min(order, 3 if order != 4 else 2)
        axes = new_figure(-(-order // width), width, size=(4.4, 3.2))[1]
        for unused in axes[order:]:
            unused.remove()
    for mode, (factor, ax) in enumerate(zip(result.factors, axes, strict=False)):
        n, rank = factor.shape
        shown = min(rank, len(COLORS))
        columns = to_host(factor[:, :shown])
        complex_ = np.iscomplexobj(columns)
        for column, color in zip((abs(columns) if complex_ else columns).T, COLORS, strict=False):
            at = outline(column)
            ax.plot(at, column[at], color=color, linewidth=1.1)
        if isinstance(result, CoreID):
            picks = result.indices[mode][:shown]
            ax.scatter(picks, np.ones(shown), c=COLORS[:shown], edgecolors="black", zorder=3)
        first = f", first {shown} shown" if shown < rank else ""
        ax.set_title(f"mode {mode}: rank {rank:,} of {n:,}{first}", fontsize="medium")
        ax.set(xlabel="index", ylabel="|factor|" if complex_ else "factor")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return axes[0].figure
