"""Pictures and pages, drawn and written to disk, beside the Matplotlib that a user would write."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import colsel
from benchmarks.harness import race
from colsel import gallery, markov, plots, tensor


def race_plot(job, plot, *panels, rows=1, size=(5.6, 4)):
    """Race `plot()` against a figure of the same size, on which each of `panels` draws an axis."""

    def plain(path):
        columns = len(panels) // rows
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        for ax, draw in zip(
            figure.subplots(rows, columns, squeeze=False).flat, panels, strict=True
        ):
            draw(ax)
            ax.set(xlabel="x", ylabel="y")
            if ax.get_legend_handles_labels()[0]:
                ax.legend(loc="upper right")
        figure.savefig(path, dpi=130)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "plot.png"
        race(job, lambda: plots.save_figure(plot(), path), {"Matplotlib": partial(plain, path)})


def curve(y, *style):
    return lambda ax: ax.semilogy(y, *style)


def picks(X, indices, ax):
    if X.shape[1] > 2:
        from sklearn.decomposition import PCA

        X = PCA(2, random_state=0).fit_transform(X)
    ax.scatter(*X.T, s=5, label="points")
    ax.scatter(*X[indices].T, label="picks")


def spectrum(result, ax):
    ax.hist(result.spectrum, 40, density=True, label="data")


def bench_results():
    rng = np.random.default_rng(0)
    for n in (30, 1000, 1_000_000):
        values = np.sort(rng.lognormal(size=n))[::-1]
        race_plot(f"plot_errors, {n:,} picks", partial(plots.plot_errors, values), curve(values))
        plot = partial(plots.plot_singular_values, values)
        race_plot(f"plot_singular_values, {n:,}", plot, curve(values, "."))
    for shape in [(1000, 2), (100_000, 2), (1_000_000, 2), (20_000, 500)]:
        X, indices = rng.normal(size=shape), np.arange(100)
        job = "plot_picks, {:,}×{}".format(*shape)
        race_plot(job, partial(plots.plot_picks, X, indices), partial(picks, X, indices))
    for shape in [(100, 20), (2000, 200), (2000, 2000)]:
        result = colsel.pca(rng.normal(size=shape), rng=0)
        panels = curve(result.spectrum, "."), partial(spectrum, result)
        race_plot("plot_pca_spectrum, {:,}×{:,}".format(*shape), result.plot, *panels)
    for n in (30, 5000, 50_000):
        result = tensor.hosvd(rng.normal(size=(n, 5, 5)), 4)
        panels = [lambda ax, factor=factor: ax.plot(factor) for factor in result.factors]
        plot = partial(plots.plot_factors, result)
        race_plot(f"plot_factors, {n:,}×5×5", plot, *panels, size=(4.4, 3.2))


def network(model, ax):
    import networkx

    graph = networkx.from_scipy_sparse_array(model.chain.flux)
    sizes = 2000 * model.chain.stationary
    networkx.draw_circular(graph, ax=ax, node_size=sizes, with_labels=True)


def memberships(model, points, ax):
    ax.scatter(*points.T, c=model.committors.argmax(axis=1), s=5)
    ax.scatter(*points[model.indices].T, marker="*")


def relaxation(curves, ax):
    ax.semilogx(curves.times, curves.full[:, :6], "o", label="full")
    ax.semilogx(curves.times, curves.reduced[:, :6])


def distance(curves, ax):
    ax.loglog(curves.times, np.maximum(curves.bound, 1e-10), label="bound")
    ax.loglog(curves.times, np.maximum(curves.difference, 1e-10), label="measured")


def bench_chains():
    for side, k in [(10, 3), (100, 10), (320, 30)]:
        chain, points = gallery.landscape(side, 4), gallery.grid_points(side)
        model, size = markov.compress(chain, k, rng=0), f"{side**2:,} states, k = {k}"
        graph, cloud = partial(network, model), partial(memberships, model, points)
        race_plot(f"plot_network, {size}", partial(plots.plot_network, model), graph)
        plot = partial(plots.plot_memberships, model, points)
        race_plot(f"plot_memberships, {size}", plot, cloud)
        plot = partial(plots.plot_model, model, points)
        race_plot(f"plot_model, {size}", plot, graph, cloud, size=(5.6, 4.6))
    for side, k in [(10, 3), (32, 10), (100, 20)]:
        chain = gallery.landscape(side, 4)
        model, size = markov.compress(chain, k, rng=0), f"{side**2:,} states, k = {k}"
        curves, advice = markov.relaxation(model), markov.advise_k(chain, 3 * k, rng=0)
        panels = partial(relaxation, curves), partial(distance, curves)
        race_plot(f"plot_relaxation, {size}", partial(plots.plot_relaxation, curves), *panels)
        plot = partial(plots.plot_advice, advice)
        race_plot(f"plot_advice, {3 * k} picks", plot, curve(advice.errors, "o-"))
        with tempfile.TemporaryDirectory() as folder:
            race(f"write_report, {size}", partial(plots.write_report, model, f"{folder}/r.html"))
    walk = gallery.landscape(6, 3).simulate(20_000, dt=1.0, rng=0)
    for lags in (3, 10, 100):
        found = markov.implied_timescales(walk, np.arange(1, lags + 1))
        race_plot(
            f"plot_implied_timescales, {lags} lags",
            partial(plots.plot_implied_timescales, found),
            lambda ax, found=found: ax.loglog(found.lags, found.timescales, "o-", label="mode"),
        )


def bench_million_states():
    """The committors are made up, because only the drawing is timed."""
    from dataclasses import replace

    small, chain = markov.compress(gallery.landscape(10, 4), 4), gallery.landscape(1000, 4)
    committors = np.random.default_rng(0).dirichlet(np.full(4, 0.2), len(chain))
    model, points = replace(small, full=chain, committors=committors), gallery.grid_points(1000)
    plot = partial(plots.plot_memberships, model, points)
    race_plot(
        "plot_memberships, 1,000,000 states, k = 4", plot, partial(memberships, model, points)
    )


def by_method(table, x, y, ax):
    means = table.groupby(["method", "k"], as_index=False)[["seconds", "trace"]].mean()
    for name, rows in means.groupby("method"):
        ax.semilogy(rows[x], rows[y], "o-", label=name)


def bench_comparisons():
    for n, sizes in [(100, 3), (1000, 10), (10_000, 100)]:
        kernel = colsel.Kernel(gallery.gaussian_cloud(n, 5, rng=0))
        methods, ks = ["nuclear", "diagonal", "uniform"], range(1, sizes + 1)
        found = colsel.compare(kernel, ks, methods=methods, norms=["trace"], trials=2, rng=0)
        size, table, facts = f"n = {n:,}, {sizes} sizes", found.table, found.diagnostics
        parts = [
            (plots.plot_error_by_k, found, partial(by_method, table, "k", "trace")),
            (plots.plot_time_by_k, found, partial(by_method, table, "k", "seconds")),
            (plots.plot_error_by_time, found, partial(by_method, table, "seconds", "trace")),
            (plots.plot_decay, facts, curve(facts.values, ".")),
            (plots.plot_leverage, facts, lambda ax, x=facts.leverage: ax.semilogx(-np.sort(-x))),
        ]
        for plot, subject, panel in parts:
            race_plot(f"{plot.__name__}, {size}", partial(plot, subject), panel)
        panels = [part[2] for part in (parts[0], *parts)]
        race_plot(f"plot_comparison, {size}", found.plot, *panels, rows=2, size=(4.4, 3.5))
        race(f"comparison_report, {size}", partial(plots.comparison_report, found))


def bench_pages():
    for rows in (10, 1000, 10_000):
        frame = pd.DataFrame(gallery.gaussian_cloud(rows, 5, rng=0))
        with tempfile.TemporaryDirectory() as folder:
            path, sections = f"{folder}/page.html", [plots.Section("Table", table=frame)]
            race(
                f"render_page and save_page, {rows:,} rows",
                lambda x=sections, path=path: plots.save_page(plots.render_page("Page", x), path),
                {"DataFrame.to_html": partial(frame.to_html, path)},
            )
