import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from colsel import NumericalError, gallery
from colsel.linalg.laplacian import anchors
from colsel.markov import Chain, lump
from tests.markov import directed_reference as reference
from tests.markov.directed_reference import driven_rates, on_route

GROUND = np.array([1, 7])


@pytest.mark.parametrize("route", ["dense", "sparse"])
@pytest.mark.parametrize(("density", "decades"), [(0, 80), (0.05, 40), (0.9, 1), (0.9, 40)])
def test_elimination_keeps_every_entry(route, density, decades):
    rates = driven_rates(75, decades, density=density)
    solver = on_route(Chain.from_rates(rates), route).directed.grounded(GROUND)
    expected = reference.inverse(rates, GROUND)
    assert_allclose(solver.solve(np.eye(75)), expected, rtol=1e-12)
    assert_allclose(solver.solve_left(np.eye(75)), expected.T, rtol=1e-12)
    assert_allclose(solver.diagonal, expected.diagonal(), rtol=1e-12)


@pytest.mark.parametrize(
    "chain",
    [
        gallery.branching_cells(900).chain,
        Chain.from_rates(driven_rates(500, 6, density=0.01)),
        reference.ring_of_wells(5, 100, depth=60),
    ],
    ids=["cells", "random", "deep wells"],
)
@pytest.mark.parametrize("side", ["solve", "solve_left"])
def test_solvers_agree(chain, side):
    right = np.random.default_rng(0).random((len(chain), 10))
    right[:, 0] = np.arange(len(chain)) == 300
    dense, direct, iterative = (
        on_route(chain, route).directed.grounded(GROUND) for route in reference.PLANS
    )
    expected = getattr(dense, side)(right)
    assert_allclose(direct.diagonal, dense.diagonal, rtol=1e-11)
    assert_allclose(getattr(direct, side)(right), expected, rtol=1e-11)
    assert_allclose(getattr(iterative, side)(right), expected, rtol=1e-7)
    signed = getattr(iterative, side)(right[:, 1:2] - right[:, 2:3])[:, 0]
    assert (abs(signed - expected[:, 1] + expected[:, 2]) <= 1e-7 * expected[:, 1]).all()


def test_iteration_finds_rare_fates_and_populations():
    cells = gallery.branching_cells(3000, 4, drift=8)
    exact = on_route(cells.chain, "sparse")
    iterative = on_route(cells.chain, "iterative")
    assert exact.stationary.min() < 1e-30
    assert_allclose(iterative.stationary, exact.stationary, rtol=1e-7)
    assert_allclose(iterative.committors(cells.tips), exact.committors(cells.tips), 1e-7, 1e-19)


def test_an_untrusted_solve_is_an_error(monkeypatch):
    monkeypatch.setattr(anchors, "_MOST_ANCHORS", 1)
    chain = on_route(reference.ring_of_wells(5, 100, depth=60), "iterative")
    with pytest.raises(NumericalError, match="trusted"):
        chain.first_passage_times(0)


def test_the_solver_follows_the_fill():
    pairs = np.random.default_rng(0).integers(8000, size=(2, 60000))
    expander = sparse.coo_array((np.ones(60000), pairs), (8000, 8000))
    assert not Chain.from_rates(expander).directed.exact
    assert Chain.from_rates(reference.ring(20000, 2, 1)).directed.exact


def test_a_time_beyond_double_precision_is_an_error():
    line = sparse.diags_array([np.ones(1999), np.full(1999, 9.0)], offsets=[1, -1]).tolil()
    line[1999, 0] = 1
    chain = Chain.from_rates(line)
    assert chain.stationary[0] == pytest.approx(8 / 9)
    with pytest.raises(NumericalError, match="double precision"):
        chain.first_passage_times(1999)


@pytest.mark.parametrize("seed", range(3))
def test_iteration_takes_sinks_and_states_that_are_cut_off(seed):
    rng = np.random.default_rng(seed)
    cells = gallery.branching_cells(1200, 3, drift=1 + seed, rng=seed)
    rates = reference.moves(cells.chain)
    rates[np.append(cells.tips[0], rng.choice(1200, 30 * seed))] = 0
    rates[np.ix_(cells.branches == 3, cells.branches != 3)] = 0
    chain = Chain.from_rates(sparse.block_diag([rates, reference.ring(5, 1, 0)]))
    exact, iterative = (on_route(chain, route) for route in ("sparse", "iterative"))
    closed = np.flatnonzero(chain.closed_classes >= 0)
    for quantity in (
        lambda chain: chain.stationary,
        lambda chain: chain.committors(cells.tips),
        lambda chain: chain.committors(cells.tips, backward=True),
        lambda chain: chain.first_passage_times(closed),
        lambda chain: chain.first_passage_times(cells.tips[1]),
        lambda chain: lump(chain, assignments=[*cells.branches, *[5] * 5]).chain.rates,
    ):
        expected = quantity(exact)
        assert_allclose(quantity(iterative), expected, rtol=1e-5, atol=1e-18)
    assert len(lump(iterative, 6).chain) == 6
