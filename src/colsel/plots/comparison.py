"""Pictures and the report of a comparison of methods."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from colsel.plots.figures import COLORS, axes_or_new, finished, literal, marked, new_figure
from colsel.plots.page import Section, render_page
from colsel.plots.spectrum import plot_singular_values

if TYPE_CHECKING:
    from colsel.comparison.diagnostics import Diagnostics
    from colsel.comparison.result import Comparison

_NAMES = {"spectral": "spectral", "frobenius": "Frobenius", "trace": "trace"}
_MARKERS = "os^Dv<>P"


def _lines(comparison: "Comparison") -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each method's rows of the summary, and how to draw them."""
    for i, (name, rows) in enumerate(comparison.summary().groupby("method", sort=False)):
        yield (
            rows,
            {
                "color": COLORS[i % len(COLORS)],
                "linestyle": ("-", "--", "-.")[i // len(COLORS) % 3],
                "marker": _MARKERS[i % len(_MARKERS)] if len(rows) <= 20 else None,
                "markersize": 4,
                "label": literal(name),
            },
        )


def _positive(values: Any) -> Any:
    values = np.asarray(values, float)
    return np.where(values > 0, values, np.nan)


def _finish(ax: Any, xlabel: str, ylabel: str, *, counts: bool = True) -> Figure:
    """Label the axes, and use a log scale where the values span well over a decade."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if 0 < 15 * ax.dataLim.ymin < ax.dataLim.ymax:
        ax.set_yscale("log")
    if counts:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    return finished(ax)


def _band(ax: Any, rows: Any, name: str, unit: float, style: dict[str, Any]) -> None:
    mean, least, most = (
        _positive(rows[f"{name}_{part}"]) / unit for part in ("mean", "min", "max")
    )
    ax.plot(rows["k"], mean, **style)
    ax.fill_between(rows["k"], least, most, color=style["color"], alpha=0.15, linewidth=0)


def _error_label(comparison: "Comparison", norm: str, ratio: bool = False) -> str:
    over = f" / best of rank {comparison.rank or 'k'}" if ratio else ", relative"
    doubts = comparison.table.get(f"{norm}_standard_error", np.zeros(1))
    return marked(f"{_NAMES[norm]} error{over}", doubts.any())


def plot_error_by_k(
    comparison: "Comparison", norm: str | None = None, *, ratio: bool = False, ax: Any = None
) -> Figure:
    """Draw each method's mean error against k, shaded from the least to the most of the trials.

    Errors are relative to the input's norm; or, with `ratio`, to the best possible.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> comparison = colsel.compare(X, [1, 2], methods=["nuclear"], trials=1)
        >>> figure = plot_error_by_k(comparison)
    """
    ax = axes_or_new(ax)
    norm = comparison.pick_norm(norm)
    bounds = comparison.bounds
    unit = 1.0 if ratio else comparison.totals[norm] or 1.0
    for rows, style in _lines(comparison):
        _band(ax, rows, f"{norm}_ratio" if ratio else norm, unit, style)
    if not ratio:
        marker = "_" if len(bounds) == 1 else None
        best = _positive(bounds[f"best_{norm}"]) / unit
        ax.plot(bounds["k"], best, "k", marker=marker, linewidth=1, label="best of rank k")
        if norm == comparison.norm:
            ax.plot(bounds["k"], _positive(bounds["dpp"]) / unit, "k:", label="DPP bound")
    ax.legend(frameon=False, fontsize="small")
    return _finish(ax, "columns or states, k", _error_label(comparison, norm, ratio))


def plot_time_by_k(comparison: "Comparison", *, ax: Any = None) -> Figure:
    """Draw each method's run time against k.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> comparison = colsel.compare(X, [1, 2], methods=["nuclear"], trials=1)
        >>> figure = plot_time_by_k(comparison)
    """
    own = ax is None
    ax = axes_or_new(ax)
    for rows, style in _lines(comparison):
        _band(ax, rows, "seconds", 1.0, style)
    if own:
        ax.legend(frameon=False, fontsize="small")
    return _finish(ax, "columns or states, k", "seconds")


def plot_error_by_time(
    comparison: "Comparison", norm: str | None = None, *, ax: Any = None
) -> Figure:
    """Draw each method's mean error against its mean run time. Lower left is better.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> comparison = colsel.compare(X, [1, 2], methods=["nuclear"], trials=1)
        >>> figure = plot_error_by_time(comparison)
    """
    own = ax is None
    ax = axes_or_new(ax)
    norm = comparison.pick_norm(norm)
    for rows, style in _lines(comparison):
        errors = _positive(rows[f"{norm}_mean"]) / (comparison.totals[norm] or 1.0)
        ax.plot(rows["seconds_mean"], errors, **style)
    if 0 < 10 * ax.dataLim.xmin < ax.dataLim.xmax:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(0, 0)))
    if own:
        ax.legend(frameon=False, fontsize="small")
    return _finish(ax, "seconds", _error_label(comparison, norm), counts=False)


def plot_decay(diagnostics: "Diagnostics", *, ax: Any = None) -> Figure:
    """Draw the leading eigenvalues or singular values of a `diagnose` or a comparison.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> figure = plot_decay(colsel.diagnose(X, 2))
    """
    label = marked("eigenvalue or singular value", diagnostics.estimated)
    return plot_singular_values(diagnostics.values[diagnostics.values > 0], label=label, ax=ax)


def plot_leverage(diagnostics: "Diagnostics", *, ax: Any = None) -> Figure:
    """Draw the leverage scores in falling order, over their mean.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> figure = plot_leverage(colsel.diagnose(X, 2))
    """
    ax = axes_or_new(ax)
    scores = np.sort(diagnostics.leverage)[::-1]
    places = np.unique(np.geomspace(1, len(scores), 1000).round().astype(int))
    ax.plot(places, scores[places - 1] / (scores.mean() or 1.0))
    ax.axhline(1, color="k", linestyle=":", linewidth=1)
    ax.set(xscale="log", xlabel="columns, by falling score", ylim=(0, None))
    ax.set_ylabel(marked(f"rank-{diagnostics.k} leverage / mean", diagnostics.estimated))
    ax.grid(alpha=0.25)
    return finished(ax)


def plot_comparison(comparison: "Comparison", norm: str | None = None) -> Figure:
    """Draw all the pictures of a comparison, for one norm, as one figure.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> comparison = colsel.compare(X, [1, 2], methods=["nuclear"], trials=1)
        >>> figure = plot_comparison(comparison)
    """
    figure, axes = new_figure(2, 3, size=(4.4, 3.5))
    plot_error_by_k(comparison, norm, ax=axes[0])
    plot_error_by_k(comparison, norm, ratio=True, ax=axes[1])
    axes[1].get_legend().remove()
    plot_time_by_k(comparison, ax=axes[2])
    plot_error_by_time(comparison, norm, ax=axes[3])
    plot_decay(comparison.diagnostics, ax=axes[4])
    plot_leverage(comparison.diagnostics, ax=axes[5])
    return figure


def comparison_report(comparison: "Comparison", title: str = "Comparison of methods") -> str:
    """One self-contained HTML page with the tables and pictures of a comparison.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(30, 6, rng=0)
        >>> comparison = colsel.compare(X, [1, 2], methods=["nuclear"], trials=1)
        >>> page = comparison_report(comparison)
    """
    diagnostics = comparison.diagnostics
    norm = _NAMES[comparison.norm]
    errors = [plot_error_by_k(comparison, name) for name in comparison.totals]
    sections = [
        Section("Errors", comparison.legend, comparison.digest(), errors),
        Section("Run times", figures=[plot_time_by_k(comparison), plot_error_by_time(comparison)]),
        Section(
            "Bounds",
            "No approximation of rank k beats the best errors. The dpp column bounds the mean "
            f"{norm} error of k-DPP sampling, and greedy bounds that of nuclear selection.",
            comparison.bounds.dropna(axis=1, how="all"),
        ),
    ]
    if len(comparison.predictions):
        text = "Gittens and Mahoney's bounds without their constants: predictions, not guarantees."
        sections.append(Section("Predicted errors", text, comparison.predictions))
    pictures = [plot_decay(diagnostics), plot_leverage(diagnostics)]
    return render_page(title, [*sections, Section("The input", str(diagnostics), None, pictures)])
