"""Pictures of singular values and of principal components."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colsel._base.arrays import on_host
from colsel._base.types import Floats
from colsel.decompositions.pca import PCA
from colsel.linalg.marchenko_pastur import density_curve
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


def _noise_law(result: PCA) -> tuple[Floats, Floats, str]:
    """The curve of the law that the components were tested against, and its name."""
    samples, features = result.law_shape
    if result.noise_profile is None:
        x, density = density_curve(np.array([result.noise_variance]), samples, features)
        return x, density, "Marchenko–Pastur law"

    # This noise is what the significant components leave.
    total = min(samples, features)
    removed = min(result.significant, total - 1)
    variances = result.noise_variance * result.noise_profile
    x, density = density_curve(variances, samples - removed, features - removed)
    return x, density * (1 - removed / total), "independent features"


def _histogram(result: PCA, ax: Any) -> None:
    """The variances that were found, on a scale that counts those that were not."""
    x, density, law = _noise_law(result)
    low = x[np.argmax(density > 0)]
    width = result.edge - low
    reach = result.edge + 0.6 * width

    spectrum = result.spectrum
    total = min(result.law_shape)
    bins = np.linspace(max(low - 0.2 * width, 0), reach, int(np.clip(total // 6, 12, 60)))
    weights = np.full(spectrum.size, 1 / (total * (bins[1] - bins[0])))
    found = "the data" if spectrum.size == total else f"the {spectrum.size} largest of {total:,}"
    ax.hist(spectrum, bins, weights=weights, histtype="stepfilled", color=COLORS[5], label=found)
    shown = (bins[0] <= x) & (x <= reach)
    ax.plot(x[shown], density[shown], color="k", label=law)

    beyond = np.count_nonzero(spectrum > reach)
    ax.set(xlabel=f"variance ({beyond} more lie further right)" if beyond else "variance")
    ax.set(ylabel="density")
    ax.legend(frameon=False)


def plot_pca_spectrum(result: PCA, *, ax: Any = None) -> Figure:
    """Draw a PCA's variances by rank, and their histogram against the law of its noise.

    That is the Marchenko–Pastur law, or its form for features of unequal variances.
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
