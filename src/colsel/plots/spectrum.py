"""Pictures of singular values and of principal components."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colsel._base.arrays import on_host
from colsel.decompositions.pca import PCA
from colsel.linalg.marchenko_pastur import density, edges
from colsel.plots.figures import COLORS, axes_or_new, finished, new_figure, outline


def plot_singular_values(values: Any, *, label: str = "singular value", ax: Any = None) -> Figure:
    """Draw falling `values`, such as an SVD's `s`, against their rank.

    Examples:
        >>> figure = plot_singular_values([3.0, 1.0, 0.1])
    """
    ax = axes_or_new(ax)
    values = on_host(values)
    shown = outline(values)
    ax.plot(shown + 1, values[shown], ".", markersize=6 if values.size < 150 else 3)
    ax.set(xlabel="rank", ylabel=label, yscale="log" if values.size else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    return finished(ax)


def _scree(result: PCA, ax: Any) -> None:
    plot_singular_values(result.spectrum, label="variance", ax=ax)
    leading = result.spectrum[: result.significant]
    count = f"{'' if result.all_counted else 'at least '}{result.significant} significant"
    ax.plot(np.arange(1, leading.size + 1), leading, "o", color=COLORS[4], ms=4, label=count)
    if result.edge:
        ax.axhline(result.edge, color="k", linestyle="--", linewidth=1, label="edge of the noise")
    ax.legend(frameon=False)


def _histogram(result: PCA, ax: Any) -> None:
    """The variances that were found, on a scale that counts those that were not."""
    law = result.noise_variance, *result.law_shape
    low, high = edges(*law)
    spectrum = result.spectrum
    total = min(result.law_shape)
    reach = high + 0.6 * (high - low)
    bins = np.linspace(max(low - 0.2 * (high - low), 0), reach, int(np.clip(total // 6, 12, 60)))
    weights = np.full(spectrum.size, 1 / (total * (bins[1] - bins[0])))
    found = "the data" if spectrum.size == total else f"the {spectrum.size} largest of {total:,}"
    ax.hist(spectrum, bins, weights=weights, histtype="stepfilled", color=COLORS[5], label=found)
    x = np.linspace(low, high, 300)[1:]
    ax.plot(x, density(x, *law), color="k", label="Marchenko–Pastur law")
    beyond = np.count_nonzero(spectrum > reach)
    ax.set(xlabel=f"variance ({beyond} more lie further right)" if beyond else "variance")
    ax.set(ylabel="density")
    ax.legend(frameon=False)


def plot_pca_spectrum(result: PCA, *, ax: Any = None) -> Figure:
    """Draw a PCA's variances by rank, and their histogram against the Marchenko–Pastur law.

    Given `ax`, only the histogram is drawn. Data with no noise gets only the variances.

    Examples:
        >>> import colsel
        >>> X = colsel.gallery.gaussian_cloud(200, 20, rng=0)
        >>> figure = plot_pca_spectrum(colsel.pca(X, 5, rng=0))
    """
    if not 0 < result.edge < np.inf:
        ax = axes_or_new(ax)
        _scree(result, ax)
        return finished(ax)
    if ax is None:
        _, (first, ax) = new_figure(1, 2)
        _scree(result, first)
    _histogram(result, ax)
    return finished(ax)
