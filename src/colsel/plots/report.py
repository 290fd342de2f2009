"""The page that presents a coarse kinetic model, with the reasons to trust it."""

from typing import Any

import numpy as np

from colsel._base.errors import NumericalError
from colsel._base.estimate import describe
from colsel.io.export import macrostate_table
from colsel.io.files import PathLike
from colsel.markov import Compression, advise_k, implied_timescales, relaxation
from colsel.plots.figures import new_figure
from colsel.plots.macrostates import plot_memberships, plot_network
from colsel.plots.page import Section, render_page, save_page
from colsel.plots.validation import plot_advice, plot_implied_timescales, plot_relaxation

_MOST_ROWS = 200


def plot_model(model: Any, coordinates: Any = None) -> Any:
    """The network and the memberships of a result of `compress` or `learn_kinetics`.

    Examples:
        >>> import colsel
        >>> chain = colsel.gallery.landscape(6, 2)
        >>> figure = plot_model(colsel.markov.compress(chain, 2))
    """
    figure, (left, right) = new_figure(1, 2, (5.6, 4.6))
    plot_network(getattr(model, "model", model), ax=left)
    plot_memberships(model, coordinates, ax=right)
    return figure


def _rates(model: Compression) -> Section:
    edges = model.chain.flux.tocoo()
    order = np.lexsort((edges.col, edges.row, -edges.data))[:_MOST_ROWS]
    source = edges.row[order]
    target = edges.col[order]
    flux = edges.data[order]
    text = (
        "The rates are never negative, and keep the mean first-passage times between picks exact."
    )
    if edges.nnz > _MOST_ROWS:
        text += f" These are the {_MOST_ROWS} of {edges.nnz:,} with most flux."
    rates = flux / model.chain.stationary[source]
    return Section("Rates", text, {"from": source, "to": target, "rate": rates, "flux": flux})


def _timescales(model: Compression) -> list[Section]:
    m = min(len(model.indices) - 1, 20)
    if not m:
        return []
    bounds = model.timescale_bounds(m)
    text = (
        "Each timescale of the full chain lies between the two bounds. Where they are far apart "
        "it is not resolved, and the coarse chain's own value should not be used."
    )
    table = {
        "mode": np.arange(1, m + 1),
        "coarse chain": model.chain.timescales(m),
        "at least": bounds.lower,
        "at most": bounds.upper,
        "resolved": np.where(bounds.resolved, "yes", "no"),
    }
    return [Section("Timescales", text, table)]


def _relaxation(model: Compression) -> Section:
    heading = "Reduced against full dynamics"
    try:
        curves = relaxation(model)
    except NumericalError as error:
        return Section(heading, f"The full chain could not be propagated: {error}.")
    text = (
        "Both start at equilibrium within one macrostate. Their populations differ by at most "
        f"{abs(curves.full - curves.reduced).max():.2g}. The bound needs no propagation of the "
        f"full chain, and bites beyond the spectral error, {describe(model.spectral_error)}."
    )
    return Section(heading, text, figures=[plot_relaxation(curves)])


def _lags(model: Compression, trajectories: Any, dt: float) -> Section:
    from colsel.markov.build.trajectories import encode, is_minus_one

    lag = model.full.lag or dt
    counted = is_minus_one(model.full.labels).any()  # the chain shows what −1 was taken for
    minus_one: Any = "state" if counted else "missing"
    longest = max(map(len, encode(trajectories, minus_one).codes))
    lags = np.ceil(lag / dt * 2.0 ** np.arange(-4, 5) - 1e-9)
    lags = lags[lags <= max(longest / 4, lag / dt + 0.5)]
    count = min(max(len(model.indices) - 1, 2), 6)
    found = implied_timescales(trajectories, lags, count, dt=dt, minus_one=minus_one)
    text = (
        "The trajectories behave as a Markov chain only at lags where these curves are level. "
        "The bounds on this page compare with the estimated chain, and do not cover that error or "
        "the error of sampling."
    )
    return Section("Choice of lag", text, figures=[plot_implied_timescales(found, lag=lag)])


def report_html(
    model: Any,
    *,
    coordinates: Any = None,
    trajectories: Any = None,
    dt: float = 1.0,
    title: str = "A coarse kinetic model",
    **options: Any,
) -> str:
    """The HTML that `write_report` writes."""
    figure = plot_model(model, coordinates)
    if not isinstance(model, Compression):
        trajectories = list(model.trajectories)
        dt = model.dt
        model = model.model
    k = len(model.indices)
    options.setdefault("rng", 0)
    advice = advise_k(model.full, k + max(min(k, 20), 8), **options)
    table = macrostate_table(model)
    del table["index"]
    caption = (
        "Left: area shows population, and width the logarithm of the flux. Right: each state has "
        "the colour of its likeliest macrostate, paler where that is less sure; stars are picks."
    )
    sections = [
        Section("Summary", model.summary().splitlines()),
        Section("Macrostates", caption, table, [figure]),
        _rates(model),
        *_timescales(model),
        _relaxation(model),
        Section(
            "Choice of k",
            f"ε is the total timescale of what the model leaves out. Here {advice.summary()}.",
            figures=[plot_advice(advice, k=k)],
        ),
    ]
    if trajectories is not None:
        sections.append(_lags(model, trajectories, dt))
    return render_page(title, sections)


def write_report(
    model: Any,
    path: PathLike,
    *,
    coordinates: Any = None,
    trajectories: Any = None,
    dt: float = 1.0,
    title: str = "A coarse kinetic model",
    **options: Any,
) -> None:
    """Write one self-contained HTML page on a result of `compress` or `learn_kinetics`.

    Args:
        model: The result.
        path: The page, which is replaced only once it is complete.
        coordinates: As for `plot_memberships`.
        trajectories: The discrete trajectories behind the chain, for a check of the lag.
        dt: The time between their frames.
        title: The page's heading.
        **options: Those that `compress` was given, for the curve of ε against k.

    Examples:
        >>> import pathlib, tempfile
        >>> import colsel
        >>> chain = colsel.gallery.landscape(6, 2)
        >>> model = colsel.markov.compress(chain, 2)
        >>> write_report(model, pathlib.Path(tempfile.mkdtemp(), "model.html"))
    """
    page = report_html(
        model, coordinates=coordinates, trajectories=trajectories, dt=dt, title=title, **options
    )
    save_page(page, path)
