import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from colsel import InputError, gallery, io
from colsel.markov import Chain, compress, learn_kinetics, relaxation
from tests.markov import directed_reference as reference
from tests.markov.directed_reference import driven_rates, on_route


@pytest.mark.parametrize("route", ["dense", "sparse"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("decades", "seed"), [(1, 0), (3, 1), (12, 2), (40, 3)])
def test_the_picks_are_greedy(route, weighted, decades, seed):
    rates = driven_rates(24, decades, seed)
    weights = np.random.default_rng(seed).random(24) if weighted else np.ones(24)
    model = compress(on_route(Chain.from_rates(rates), route), 6, weights=weights)
    picks = model.indices.tolist()
    for count in range(1, 7):
        best = reference.greedy(rates, count, weights, picks[: count - 1])
        found, least = (
            weights @ reference.inverse(rates, J).diagonal() for J in (picks[:count], best)
        )
        before = weights @ reference.inverse(rates, picks[: max(count - 1, 1)]).diagonal()
        assert found <= least + 1e-9 * before
    errors = [reference.inverse(rates, picks[: i + 1]).trace() for i in range(6)]
    assert_allclose(model.errors, errors, rtol=1e-10)
    slowest = abs(np.linalg.eigvals(reference.inverse(rates, picks))).max()
    assert slowest * (1 - 1e-9) <= model.spectral_error <= slowest * 1.01


@pytest.mark.parametrize("route", ["dense", "sparse"])
def test_the_induced_chain_is_right_over_forty_decades(route):
    rates = driven_rates(50, 40)
    chain = on_route(Chain.from_rates(rates), route)
    model = compress(chain, 5)
    picks = model.indices
    pi = reference.stationary(rates)
    backward = reference.fates(reference.reversed_rates(rates), picks)
    expected = (
        (pi[:, None] * rates)[picks] @ reference.fates(rates, picks) / (pi @ backward)[:, None]
    )
    np.fill_diagonal(expected, 0)
    assert_allclose(reference.moves(model.chain), expected, rtol=1e-11)
    assert_allclose(model.chain.stationary, pi @ backward, rtol=1e-11)
    assert_allclose(model.lift(model.chain.stationary), pi, rtol=1e-11)
    times = chain.first_passage_times(picks[0])[picks]
    assert_allclose(model.chain.first_passage_times(picks[0]), times, rtol=1e-11)


def test_each_sink_gets_a_pick_and_keeps_its_fates_and_times():
    rates = driven_rates(30)
    rates[[4, 9]] = 0
    chain = Chain.from_rates(rates)
    model = compress(chain, 5, include=[0])
    assert_array_equal(model.indices[:3], [0, 4, 9])
    assert_array_equal(np.isinf(model.errors), [True, True, False, False, False])
    assert_allclose(model.chain.committors([4, 9]), chain.committors([4, 9])[model.indices])
    assert model.chain.mfpt(0, {4, 9}) == pytest.approx(chain.mfpt(0, {4, 9}))
    assert "full chain" in str(model)
    with pytest.raises(InputError, match="2 closed classes"):
        compress(chain, 1)
    with pytest.raises(InputError, match="closed class of state 4"):
        compress(chain, 3, exclude=[4])


def test_the_stops():
    chain = reference.ring_of_wells(depth=10)
    first = compress(chain, 1).error
    for include in ((), [0]):
        model = compress(chain, tol=0.05, include=include)
        assert model.stop_reason == "tol"
        assert model.errors[-1] <= 0.05 * first < model.errors[-2]
    model = compress(chain, timescale=chain.timescales(5)[-1])
    assert (model.stop_reason, len(model.indices)) == ("timescale", 6)
    assert compress(gallery.enzyme_cycle(2), 6).error == 0


@pytest.mark.parametrize("drift", [0.3, 3])
def test_rough_scores_find_the_fates(drift):
    cells = gallery.branching_cells(700, 3, drift=drift)
    exact = compress(cells.chain, 3)
    rough = compress(on_route(cells.chain, "iterative"), 3)
    assert "rough" in repr(rough.plan)
    assert sorted(cells.branches[rough.indices]) == [2, 3, 4]
    same = compress(cells.chain, 3, include=rough.labels)
    assert same.error < 1.05 * exact.error
    assert rough.error == pytest.approx(same.error, abs=4 * rough.error.standard_error)
    assert_allclose(rough.chain.rates, same.chain.rates, rtol=1e-6)


def test_the_error_is_measured_where_there_is_no_bound(tmp_path):
    model = compress(reference.ring_of_wells(depth=12), 6)
    curves = relaxation(model)
    assert curves.difference.max() < 0.05
    assert_allclose(curves.bound, 2)
    assert "period" in str(model)
    with pytest.raises(InputError, match="relaxation"):
        model.bound(1.0)
    for call in (model.timescale_bounds, lambda: compress(model.full, 2, refine=True)):
        with pytest.raises(InputError, match="needs a reversible chain"):
            call()
    io.save(model, tmp_path / "model.npz")
    assert_allclose(io.load(tmp_path / "model.npz").errors, model.errors)


def test_features_that_go_round_give_a_driven_model():
    rng = np.random.default_rng(0)
    angles = 2 * np.pi / 3 * np.cumsum(rng.random(20_000) < 0.02)
    frames = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.1, (20_000, 2))
    coarse = learn_kinetics(frames, 3, lag=1, model="induced").model.chain
    assert coarse.periods()[0] == pytest.approx(2 * np.pi / (0.02 * np.sin(2 * np.pi / 3)), rel=0.2)
    assert learn_kinetics(frames, 3, lag=1, rng=0, reversible=True).model.chain.reversible
