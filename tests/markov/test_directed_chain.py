import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import expm

from colsel import InputError, NumericalError, gallery, io
from colsel.markov import Chain, project
from tests.markov import directed_reference as reference
from tests.markov.directed_reference import driven_rates, on_route, ring


@pytest.fixture
def reaction():
    """A ⇌ B, then on to the product P or to a closed cycle X → Y → Z."""
    rates = np.zeros((6, 6))
    rates[[0, 1, 1, 1, 3, 4, 5], [1, 0, 2, 3, 4, 5, 3]] = [2, 4, 1, 3, 1, 2, 2]
    return Chain.from_rates(rates, labels=list("ABPXYZ"))


@pytest.mark.parametrize("route", ["dense", "sparse"])
@pytest.mark.parametrize("seed", range(3))
def test_every_entry_is_right_over_forty_decades(route, seed):
    rates = driven_rates(60, 40, seed, 0.05)
    chain = on_route(Chain.from_rates(rates), route)
    picks = [3, 20, 41]
    assert not chain.reversible
    assert_allclose(chain.stationary, reference.stationary(rates), rtol=1e-11)
    assert_allclose(chain.committors(picks), reference.fates(rates, picks), rtol=1e-11)
    backward = reference.fates(reference.reversed_rates(rates), picks)
    assert_allclose(chain.committors(picks, backward=True), backward, rtol=1e-11)
    times = reference.inverse(rates, picks).sum(axis=1)
    assert_allclose(chain.first_passage_times(picks), times, rtol=1e-11)
    assert_allclose(chain.flux.toarray(), chain.stationary[:, None] * rates, rtol=1e-14)


def test_a_reducible_chain_says_what_is_infinite_or_not_unique(reaction):
    assert_array_equal(reaction.closed_classes, [-1, -1, 0, 1, 1, 1])
    assert "not unique" in repr(reaction)
    assert "2 transient states, 2 closed classes" in repr(reaction)
    assert_allclose(reaction.stationary, [0, 0, 1 / 4, 3 / 8, 3 / 16, 3 / 16])
    assert_allclose(reaction.committors(["P", "Y"])[:2], [[0.25, 0.75]] * 2)
    assert_allclose(reaction.committors(["P"])[:, 0], [0.25, 0.25, 1, 0, 0, 0])
    assert_allclose(reaction.committors(["X", "Z"], backward=True)[:, 0], [0, 0, 0, 1, 1, 0])
    assert_array_equal(reaction.first_passage_times("P"), [np.inf, np.inf, 0, *[np.inf] * 3])
    assert_array_equal(reaction.first_passage_times("B"), [0.5, 0, *[np.inf] * 4])
    assert reaction.mfpt({"A", "B"}, {"P", "X"}) == pytest.approx(1.0)
    assert reaction.mfpt({"A", "X"}, "Y") == pytest.approx(1.0)
    rates = np.sort(np.linalg.eigvals(-reference.generator(reaction)).real)
    assert_allclose(reaction.timescales(5), [np.inf, *1 / rates[2:]])


def test_a_given_stationary_distribution_weighs_the_closed_classes(reaction):
    given = [0, 0, 0.6, 0.2, 0.1, 0.1]
    chain = Chain.from_rates(reaction.rates, stationary=given)
    assert_allclose(chain.stationary, given)
    assert not chain.notes
    with pytest.raises(InputError, match="flux into state"):
        Chain.from_rates(reaction.rates, stationary=np.ones(6))


def test_the_largest_component_keeps_its_direction(reaction):
    chain = Chain.from_rates(sparse.block_diag([reaction.rates, sparse.eye_array(2, k=1)]))
    kept = chain.largest_component()
    assert_allclose(reference.moves(kept), reference.moves(reaction))
    assert_allclose(kept.stationary, reaction.stationary)


@pytest.mark.parametrize("n", [12, 700, 2500])
@pytest.mark.parametrize("lag", [None, 2.0])
def test_a_ring_has_its_known_timescales_and_periods(n, lag):
    moves = ring(n, 0.3, 0.1)
    angles = 2 * np.pi * np.array([1, 1, 2, 2]) / n
    rates = 0.4 - 0.3 * np.exp(1j * angles) - 0.1 * np.exp(-1j * angles)
    if lag is None:
        chain = Chain.from_rates(moves)
    else:
        chain = Chain.from_transition_matrix(moves + 0.6 * sparse.eye_array(n), lag)
        rates = -np.log(1 - rates) / lag
    assert_allclose(chain.timescales(4), 1 / rates.real, rtol=1e-6)
    assert_allclose(chain.periods(4), 2 * np.pi / abs(rates.imag), rtol=1e-6)


def test_timescales_are_found_across_forty_decades():
    """A chain of decays has its rates as its eigenvalues, in whatever order the states come."""
    rates = np.logspace(0, -40, 9)
    matrix = np.diag(rates, 1)
    matrix[9, 0] = 1e8
    chain = Chain.from_rates(matrix)
    # Closing the ring merges the slowest step into the stationary mode.
    assert_allclose(chain.timescales(9), [*1 / rates[-2::-1], 1e-8], rtol=1e-4)
    assert_allclose(Chain.from_rates(np.diag(rates, 1)).timescales(9), 1 / rates[::-1], rtol=1e-8)


@pytest.mark.parametrize("layer", [5, 300])
def test_a_periodic_chain_never_relaxes(layer):
    rng = np.random.default_rng(0)
    mixing = sparse.csr_array(driven_rates(layer, 0, density=8 / layer) + np.eye(layer))
    mixing.data = rng.random(mixing.nnz)
    T = sparse.kron(ring(3, 1, 0), mixing / mixing.sum(axis=1)[:, None])
    chain = Chain.from_transition_matrix(T)
    assert_array_equal(chain.timescales(2), np.inf)
    assert_allclose(chain.periods(2), 3)


def test_a_reversible_chain_turns_only_by_a_negative_eigenvalue():
    chain = Chain.from_transition_matrix([[0.1, 0.9, 0], [0.45, 0.1, 0.45], [0, 0.9, 0.1]], 5)
    assert_array_equal(chain.periods(2), [10, np.inf])


@pytest.mark.parametrize("n", [20, 250])
def test_propagation_is_the_exponential(n):
    chain = Chain.from_rates(driven_rates(n, 3, density=2 / n))
    times = [0.5, 300, 1e5]
    expected = [expm(t * reference.generator(chain))[0] for t in times]
    assert_allclose(chain.propagate(0, times), expected, atol=1e-9)


@pytest.mark.parametrize("lag", [None, 1])
def test_a_large_ring_is_propagated_to_long_times(lag):
    n = 2000
    moves = ring(n, 0.26, 0.24)
    stays = 0.5 * sparse.eye_array(n)
    chain = Chain.from_transition_matrix(moves + stays) if lag else Chain.from_rates(moves)
    turns = np.exp(2j * np.pi * np.arange(n) / n)
    rates = 0.5 - 0.26 / turns - 0.24 * turns
    for t in (3e4, 1e6, 1e12):
        modes = np.exp(t * np.log1p(-rates + 1e-300) if lag else -t * rates)
        modes[0] = 1
        assert abs(chain.propagate(0, t) - np.fft.ifft(modes).real).sum() < 1e-6


def test_a_large_periodic_chain_is_not_smoothed_over():
    chain = Chain.from_transition_matrix(ring(1701, 1, 0))
    assert chain.propagate(0, 21000)[21000 % 1701] == 1
    with pytest.raises(NumericalError, match="periodic"):
        chain.propagate(0, 1e12)


def test_a_walk_follows_the_arrows(reaction):
    walk = Chain.from_transition_matrix(ring(5, 1, 0)).simulate(7, start=3)
    assert_array_equal(walk, [3, 4, 0, 1, 2, 3, 4])
    ends = [reaction.simulate(30, dt=1, start="A", rng=seed)[-1] for seed in range(200)]
    assert ends.count("P") == pytest.approx(50, abs=20)
    assert set(ends) == set("PXYZ")


def test_it_is_saved_and_pickled(reaction, tmp_path):
    io.save(reaction, tmp_path / "chain.npz")
    fresh = Chain.from_rates(reaction.rates, labels=reaction.labels)
    for copy in (io.load(tmp_path / "chain.npz"), pickle.loads(pickle.dumps(fresh))):
        assert not copy.reversible
        assert_array_equal(copy.rates, reaction.rates)
        assert_array_equal(copy.stationary, reaction.stationary)


def test_deeptime_gets_and_gives_it():
    pytest.importorskip("deeptime")
    chain = Chain.from_transition_matrix(ring(5, 0.7, 0.3))
    msm = chain.to_deeptime()
    assert not msm.reversible
    assert Chain.from_deeptime(msm).mfpt(0, 1) == pytest.approx(msm.mfpt([0], [1]))


def test_what_needs_detailed_balance_says_so():
    chain = gallery.enzyme_cycle(2)
    with pytest.raises(InputError, match="needs a reversible chain"):
        project(chain, np.eye(6, 2))
