"""Make and save figures, without pyplot and its global state."""

import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from colsel.io.files import PathLike, replacing

COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6bb1", "#7f7f2a")
"""Colours that stay apart for colour-blind readers."""
HALO = [withStroke(linewidth=2.5, foreground="white")]
"""Keeps a text readable over lines and points."""
_DPI = 130
_STRETCHES = 1000  # more than a panel has pixels across


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show the figure."""
        return as_png(self)


def new_figure(rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.6, 4)) -> Any:
    """A figure and the list of its axes, each `size` inches wide and high."""
    figure = _Figure((size[0] * columns, size[1] * rows), _DPI, layout="tight")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.set_prop_cycle(color=COLORS)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def state_colors(k: int) -> NDArray[np.float64]:
    """k×3 colours, the same in every picture. They repeat only after 48."""
    mixed = (12 + 9 * np.arange(20)) % 20  # these maps list the shades of one hue together
    palette = [*COLORS, *colormaps["tab20b"](mixed), *colormaps["tab20"](mixed)]
    return np.resize(to_rgba_array(palette)[:, :3], (k, 3))


def axes_or_new(ax: Any) -> Any:
    """`ax`, or the axes of a new figure."""
    return new_figure()[1][0] if ax is None else ax


def finished(*axes: Any) -> Figure:
    """Their figure. Wide log scales lose their minor ticks, which take most of the time to draw."""
    for axis in (axis for ax in axes for axis in (ax.xaxis, ax.yaxis)):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and high > 100 * low:
            axis.set_minor_locator(NullLocator())
    return axes[0].figure


def literal(name: object, limit: int = 48) -> str:
    """A user's name as text that Matplotlib shows as it is: not as math, and not hidden."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    if text.startswith("_"):  # a legend would leave it out
        text = " " + text
    return text.replace("$", r"\$")


def marked(label: str, estimated: bool) -> str:
    """`label`, which says so if its figures are estimated."""
    return f"{label} (estimated)" if estimated else label


def outline(values: NDArray[Any]) -> NDArray[np.intp]:
    """The positions that show a long curve's shape: its ends, and each stretch's least and most."""
    n = len(values)
    if n <= 4 * _STRETCHES:
        return np.arange(n)
    length = -(-n // _STRETCHES)
    stretches = np.pad(values, (0, -n % length), "edge").reshape(-1, length)
    extremes = np.stack([stretches.argmin(axis=1), stretches.argmax(axis=1)])
    return np.union1d(extremes + np.arange(0, n, length), [*range(_STRETCHES // 4), n - 1])


def as_png(figure: Figure) -> bytes:
    """The bytes of `figure` as a PNG image."""
    buffer = io.BytesIO()
    if isinstance(figure, _Figure):  # `savefig` would lay it out and draw it twice
        FigureCanvasAgg(figure).print_png(
            buffer, metadata={"Software": None}, pil_kwargs={"compress_level": 3}
        )
    else:
        figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    return buffer.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write `figure` in the format that `path` ends in. An earlier file is replaced whole.

    Examples:
        >>> import pathlib, tempfile
        >>> import colsel
        >>> path = pathlib.Path(tempfile.mkdtemp(), "errors.svg")
        >>> save_figure(colsel.plots.plot_errors([0.5, 0.1]), path)
    """
    with replacing(path) as draft:
        if draft.suffix.lower() in ("", ".png"):
            draft.write_bytes(as_png(figure))
        else:
            figure.savefig(draft, dpi=_DPI, format=draft.suffix[1:])
