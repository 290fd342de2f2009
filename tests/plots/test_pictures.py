"""Pictures show the model's own figures, and users' text stays text."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from colsel import InputError, plots
from colsel.markov import Chain, bootstrap, compress, lump

NAMES = ["<b>bold</b>", r"$\bad$", "_hidden", "a & b", *(f"s{i}" for i in range(8))]


def test_the_network_shows_population_and_flux(chain):
    model = compress(chain, 3)
    edges, nodes = plots.plot_network(model).axes[0].collections
    assert_allclose(nodes.get_sizes() / nodes.get_sizes().sum(), model.chain.stationary)
    flux = model.chain.flux.toarray()[np.triu_indices(3, 1)]
    assert np.argsort(edges.get_linewidths()).tolist() == np.argsort(flux).tolist()


def test_memberships_take_coordinates_by_position_or_by_label(chain):
    model, places = compress(chain, 3), np.random.default_rng(0).random((12, 2))
    frame = pd.DataFrame(places, chain.labels).iloc[::-1]
    for coordinates in (places, frame, dict(zip(frame.index, frame.values, strict=True))):
        stars = plots.plot_memberships(model, coordinates).axes[0].collections[1]
        assert_allclose(stars.get_offsets(), places[model.indices])
    with pytest.raises(InputError, match="12 states"):
        plots.plot_memberships(model, places[1:])
    with pytest.raises(InputError, match="nothing for state 's11'"):
        plots.plot_memberships(model, frame[1:])


def test_the_report_is_self_contained_and_names_stay_text(tmp_path, rates):
    model = compress(Chain.from_rates(rates, labels=NAMES), 6, include=NAMES[:4])
    plots.write_report(model, tmp_path / "r.html", title="<i>mine</i>")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;b&gt;bold" in page and "&lt;i&gt;mine" in page and "<b>" not in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    assert f"{model.chain.rates[0, 1]:.4g}" in page


@pytest.mark.parametrize("k", [1, 2, 4])
def test_reports_on_the_smallest_and_on_disconnected_models(tmp_path, k):
    graph = np.ones((4, 4)) if k == 1 else np.kron(np.eye(2), np.ones((2, 2)))
    plots.write_report(compress(Chain.from_graph(graph), k), tmp_path / "r.html")
    assert f"{k} of 4 states" in (tmp_path / "r.html").read_text("utf-8")


def test_a_failed_picture_leaves_the_old_one(write):
    figure, path = plots.plot_errors([0.5, 0.1, 0]), write("old.png", "earlier")
    figure.suptitle(r"$\bad$")
    with pytest.raises(ValueError, match="bad"):
        plots.save_figure(figure, path)
    assert path.read_text() == "earlier" and list(path.parent.iterdir()) == [path]


def test_a_long_curve_keeps_its_ends_and_spikes():
    errors = np.linspace(2, 1, 100_001)
    errors[[31_415, 77_777]] = 9, 0.01
    x, y = plots.plot_errors(errors).axes[0].lines[0].get_data()
    assert len(x) < 3000 and {1, 31_416, 77_778, 100_001} <= set(x.tolist())
    assert np.array_equal(y, errors[x - 1])


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_picks_are_shown_along_the_principal_axes(form):
    X = np.random.default_rng(0).normal(size=(50, 5)) * [1, 9, 0, 4, 1] + [9, 0, 0, 0, 3]
    U, s, _ = np.linalg.svd(X - X.mean(axis=0))
    shown = plots.plot_picks(form(X), np.array([3, 7])).axes[0].collections[1].get_offsets()
    assert_allclose(abs(shown), abs(U[[3, 7], :2] * s[:2]))


def test_sets_that_exchange_quickly_lie_close():
    weights = np.diag([1, 1e-4, 1, 1e-2, 1], 1)
    model = lump(Chain.from_graph(weights + weights.T), assignments=range(6))
    places = plots.plot_network(model).axes[0].collections[1].get_offsets()
    steps = np.linalg.norm(np.diff(places, axis=0), axis=1)
    assert steps[1] > steps[3] > steps[[0, 2, 4]].max()


def test_arrows_follow_the_net_flux_of_a_driven_cycle():
    rates = 5 * np.roll(np.eye(4), 1, axis=1) + np.roll(np.eye(4), -1, axis=1)
    model = compress(Chain.from_rates(rates), 4, include=range(4))
    ax = plots.plot_network(model).axes[0]
    places = ax.collections[1].get_offsets()
    ax.figure.draw_without_rendering()
    steps = []
    for arrow in ax.patches:
        outline = arrow.get_path().vertices[:-1]
        tail = np.linalg.norm(places - outline[0], axis=1).argmin()
        tip = outline[np.linalg.norm(outline - outline[0], axis=1).argmax()]
        steps.append((np.linalg.norm(places - tip, axis=1).argmin() - tail) % 4)
    assert steps == [1] * 4


def test_the_tree_and_the_populations_show_the_models_figures(chain):
    model = lump(chain, 3, start="s0")
    heights = [line.get_ydata().max() for line in plots.plot_tree(model).axes[0].lines]
    assert_allclose(heights, model.tree[:, 2])
    curve, dots = plots.plot_populations(model).axes[0].lines[:2]
    assert_allclose(curve.get_ydata(), model.propagate("s0", curve.get_xdata())[:, 0])
    full = chain.propagate("s0", dots.get_xdata()) @ (model.assignments == 0)
    assert_allclose(dots.get_ydata(), full, atol=1e-3)


def test_the_report_on_sets_has_error_bars_and_keeps_names_as_text(tmp_path, walk):
    model = lump(Chain.from_trajectories(walk, 5), assignments=np.repeat(NAMES[:3], 4), start=0)
    flux = model.full.reactive_flux(0, 11)
    extras = {"flux": flux, "averages": {"<u>x": np.arange(12)}, "unit": r"$\bad$"}
    plots.write_report(model, tmp_path / "r.html", trajectories=walk, **extras)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;b&gt;bold" in page and "<b>" not in page and "<u>" not in page
    assert f"{bootstrap(model, walk).populations.lower[0]:.3g} to " in page
    assert re.findall("<h2>(.*)</h2>", page)[:3] == [
        "Macrostates",
        "Pathways",
        "Test against the trajectories",
    ]


@pytest.mark.parametrize("k", [1, 2, 4])
def test_reports_on_the_fewest_and_on_disconnected_sets(tmp_path, k):
    graph = np.ones((4, 4)) if k == 1 else np.kron(np.eye(2), np.ones((2, 2)))
    plots.write_report(lump(Chain.from_graph(graph), k, start=0), tmp_path / "r.html")
    assert f"4 states in {k} sets" in (tmp_path / "r.html").read_text("utf-8")
