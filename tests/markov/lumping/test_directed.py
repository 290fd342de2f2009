import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import expm

from colsel import InputError, gallery, io
from colsel.markov import Chain, bootstrap, ck_test, lump, relaxation
from colsel.markov.lumping.dynamics import telling_times
from tests.markov import directed_reference as reference
from tests.markov.directed_reference import driven_rates, on_route, ring_of_wells


def assert_valid(model):
    k = len(model.chain)
    assert_array_equal(model.assignments[model.indices], np.arange(k))
    assert reference.moves(model.chain).min() >= 0
    assert model.committors.min() >= 0
    assert_allclose(model.committors.sum(axis=1), 1)
    flux = model.populations[:, None] * reference.moves(model.chain)
    assert_allclose(flux.sum(axis=0), flux.sum(axis=1), rtol=1e-8)


@pytest.mark.parametrize(("depth", "drive"), [(4, 1), (6, 3), (8, 8), (60, 5)])
def test_a_driven_ring_of_wells_keeps_its_complex_timescales(depth, drive):
    chain = ring_of_wells(depth=depth, drive=drive)
    model = lump(chain, 6)
    assert_valid(model)
    assert_allclose(model.chain.timescales(5), chain.timescales(5), rtol=0.05)
    assert_allclose(model.chain.periods(4), chain.periods(4), rtol=0.05)
    assert len(lump(chain).chain) == 6
    assert_allclose(lump(chain, 11).chain.timescales(5), chain.timescales(5), rtol=0.05)
    if depth > 20:
        assert chain.stationary[model.indices].min() > 0.1 * chain.stationary.max()


def test_rates_that_are_valid_keep_the_deviation_matrix():
    sets = np.arange(30) // 10
    chain = Chain.from_rates(
        driven_rates(30, density=0.5) * np.where(sets[:, None] == sets, 1, 0.1)
    )
    model = lump(chain, assignments=sets)
    assert_allclose(model.chain.rates, reference.set_rates(chain, sets), rtol=1e-9)
    assert_allclose(model.average(np.arange(30)) @ model.populations, chain.stationary @ range(30))
    assert_allclose(model.merged(2).populations.sum(), 1)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("decades", [1, 6, 40])
def test_any_chain_and_any_k_give_a_valid_model(seed, decades):
    rng = np.random.default_rng(seed)
    rates = driven_rates(25, decades, seed, 0.06)
    rates[rng.choice(25, seed % 4)] = 0
    chain = Chain.from_rates(rates)
    k = int(rng.integers(1, 26))
    own = rng.permutation(np.arange(25) % k)
    for model in (lump(chain, k), lump(chain, assignments=own)):
        assert len(model.chain) == k
        assert_valid(model)
        expected = np.bincount(model.assignments, chain.stationary)
        assert_allclose(model.populations, expected, rtol=1e-8)


def test_a_set_for_each_state_is_the_chain_itself():
    chain = gallery.enzyme_cycle(3)
    model = lump(chain, assignments=np.arange(9))
    assert_allclose(model.chain.rates, chain.rates.toarray(), atol=1e-12)


def with_sinks(chain, origins, rates):
    exits = sparse.coo_array((rates, (origins, np.arange(len(rates)))), (len(chain), len(rates)))
    nothing = sparse.coo_array((len(rates), len(rates)))
    return Chain.from_rates(sparse.block_array([[chain.moves, exits], [None, nothing]]))


def test_a_reaction_keeps_its_products_and_their_yields():
    chain = with_sinks(ring_of_wells(3, depth=8), [10, 30], [1e-3, 4e-3])
    model = lump(chain, 5)
    assert_valid(model)
    assert_array_equal(model.indices[:2], [60, 61])
    assert not len(model.pooled)
    start = model.lift(np.eye(5)[2])
    fates = model.chain.committors([61, 60])[2]
    assert_allclose(fates, start @ chain.committors([61, 60]), rtol=0.01)
    assert_allclose(model.chain.timescales(4), chain.timescales(4), rtol=0.03)
    assert model.error < 0.01
    assert lump(chain, 6, start=0).indices[0] == 0
    with pytest.raises(InputError, match="no tree"):
        model.merged(2)


def test_small_sinks_are_pooled_and_reported(tmp_path):
    chain = with_sinks(ring_of_wells(3, depth=8), [10, *range(40)], [1e-3] + [1e-6] * 40)
    model = lump(chain, 5)
    assert_valid(model)
    assert model.indices[0] == 60
    assert sorted(model.pooled) == list(range(61, 101))
    assert_array_equal(model.assignments[61:], 4)
    assert sorted(model.indices[1:4] // 20) == [0, 1, 2]
    assert "pools 40 sinks" in str(model)
    io.save(model, tmp_path / "model.npz")
    assert str(io.load(tmp_path / "model.npz")) == str(model)


def test_a_diffuse_leak_does_not_crowd_out_the_wells():
    model = lump(with_sinks(ring_of_wells(3, depth=8), range(60), [1e-4] * 60), 4)
    assert sorted(model.indices[:3] // 20) == [0, 1, 2]
    assert len(model.pooled) == 60


def test_a_deep_trap_with_a_small_basin_gets_no_set():
    rates = np.pad(reference.moves(ring_of_wells(3, 100)), (0, 1))
    rates[0, 300] = 1e-40
    rates[300, 0] = 1e-30
    for route in reference.PLANS:
        chain = on_route(Chain.from_rates(rates), route)
        assert sorted(lump(chain, 3).indices // 100) == [0, 1, 2]
        assert 300 in lump(chain, 3, min_population=0).indices
    assert lump(chain, 3, include=[300]).indices[0] == 300
    assert lump(chain, 3, min_population=0.9).lowered


@pytest.mark.parametrize("route", ["sparse", "iterative"])
def test_cells_get_a_set_for_each_fate(route):
    cells = gallery.branching_cells(1700, 4, drift=2)
    model = lump(on_route(cells.chain, route), 4)
    assert_valid(model)
    assert sorted(cells.branches[model.indices]) == [3, 4, 5, 6]
    assert_allclose(model.chain.timescales(3), cells.chain.timescales(3), rtol=0.02)
    assert model.error < 0.01


@pytest.mark.parametrize("wells", [6, 90])
def test_the_error_is_what_propagation_shows(wells):
    chain = ring_of_wells(wells, depth=3)
    model = lump(chain, assignments=np.arange(len(chain)) * 3 // len(chain))
    times = telling_times(model.chain)
    member = np.eye(3)[model.assignments]
    distances = np.zeros(len(times))
    for a, start in enumerate(model.lift(np.eye(3))):
        reduced = [expm(t * model.chain.rates)[a] for t in times]
        distances += abs(chain.propagate(start, times) @ member - reduced).sum(axis=1) / 6
    assert model.error == pytest.approx(distances.max(), abs=1e-3)
    assert relaxation(model, times=times).difference.max() / 2 == pytest.approx(
        model.error, abs=1e-3
    )


def test_a_driven_trajectory_gets_error_bars_and_passes_its_test():
    full = ring_of_wells(3, 6, depth=5, drive=4)
    walk = full.simulate(100_000, dt=0.5, rng=0)
    model = lump(Chain.from_trajectories(walk, dt=0.5), assignments=np.arange(18) // 6)
    truth = lump(full, assignments=model.assignments).chain.rates
    rates = bootstrap(model, walk, samples=40).rates
    assert rates.lower[0, 1] < 1.05 * truth[0, 1] < 1.1 * rates.upper[0, 1]
    assert rates.upper[1, 0] < rates.lower[0, 1] / 10
    test = ck_test(model, walk)
    assert test.error < 0.1
