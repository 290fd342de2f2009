"""Nothing is made reversible unasked, and noise does not make a chain driven."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from colsel import InputError, gallery, io
from colsel.markov import Chain, chain_from_counts, implied_timescales
from colsel.markov.build import circulation
from tests.markov import directed_reference as reference
from tests.markov.directed_reference import ring


def lazy(moves):
    return moves + sparse.diags_array(1 - moves.sum(axis=1))


def rounded(values, digits):
    return np.array([float(f"{value:.{digits - 1}e}") for value in values])


BUILDERS = {
    "probabilities": lambda M: Chain.from_transition_matrix(lazy(M)),
    "probabilities and π": lambda M: Chain.from_transition_matrix(
        lazy(M), stationary=np.ones(M.shape[0])
    ),
    "rates": Chain.from_rates,
    "flux": lambda M: Chain.from_flux(M, np.ones(M.shape[0])),
    "graph": lambda M: Chain.from_graph(M / M.shape[0]),
    "counts": lambda M: chain_from_counts((1e10 * lazy(M)).rint()),
    "fractions": lambda M: chain_from_counts(lazy(M)),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize(("n", "forward"), [(12, 0.251), (1000, 0.251), (1000, 0.2501)])
def test_a_faint_drift_round_a_long_cycle_is_kept(build, n, forward):
    chain = build(ring(n, forward, 0.5 - forward))
    assert not chain.reversible

    # The gambler's ruin, with both ends of the line at the target.
    odds = (0.5 - forward) / forward
    expected = (n * (1 - odds ** (n // 2)) / (1 - odds**n) - n // 2) / (2 * forward - 0.5)
    assert chain.mfpt(0, n // 2) == pytest.approx(expected, rel=1e-7)


def test_a_faint_drift_along_a_line_contradicts_a_uniform_distribution():
    line = sparse.diags_array([np.full(999, 0.251), np.full(999, 0.249)], offsets=[1, -1])
    assert Chain.from_rates(line).reversible
    with pytest.raises(InputError, match="stationary is not that of these rates"):
        Chain.from_rates(line, stationary=np.ones(1000))


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("shape", ["ring", "grid"])
def test_rounded_rates_stay_reversible(shape, given):
    exact = gallery.landscape(40)
    if shape == "ring":
        energies = np.random.default_rng(0).normal(size=3000)
        exact = Chain.from_energies(energies, ring(3000, 1, 0), rule="kawasaki")
    rates = exact.rates
    rates.data = rounded(rates.data, 4)
    stationary = rounded(exact.stationary, 4) if given else None
    assert Chain.from_rates(rates, stationary=stationary).reversible


def test_a_strong_drive_is_not_taken_for_rare_states():
    assert_allclose(Chain.from_rates(ring(2000, 100, 1)).stationary, 1 / 2000)


def test_empty_rows_are_absorbing():
    chain = Chain.from_transition_matrix([[0.5, 0.25, 0.25], [0, 0, 0], [0, 0, 1]])
    assert_array_equal(chain.transition_matrix[1], [0, 1, 0])
    assert "1 states with empty rows" in repr(chain)
    with pytest.raises(InputError, match="transpose"):
        Chain.from_transition_matrix([[0, 0, 0], [0.5, 0.2, 0.3], [0.5, 0.8, 0.7]])


def test_a_directed_graph_is_walked_along_its_arrows():
    chain = Chain.from_graph([[0, 1, 3], [1, 0, 0], [0, 0, 0]], "degree")
    assert "not symmetric" in repr(chain)
    assert chain.committors([1, 2])[0] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("frames", [2000, 200_000])
def test_a_trajectory_round_a_ring_keeps_its_passage_time(frames):
    walk = Chain.from_transition_matrix(lazy(ring(12, 0.2, 0.01))).simulate(frames, rng=0)
    chain = Chain.from_trajectories(walk)
    assert not chain.reversible
    assert chain.mfpt(0, 1) == pytest.approx(1 / 0.19, rel=20 / np.sqrt(frames))
    assert Chain.from_trajectories(walk, reversible=True).mfpt(0, 1) > 30
    assert not Chain.from_trajectories(walk, 3).reversible
    found = implied_timescales(walk, [1], m=1, reversible=None).timescales
    assert_allclose(found[0], chain.timescales())


def test_a_slow_vortex_is_seen_among_many_short_cycles():
    """On a torus, a drift of 2% an edge is far under the noise of each edge."""
    torus = sparse.kronsum(ring(40, 0.205, 0.195), ring(40, 0.2, 0.2))
    walk = Chain.from_transition_matrix(lazy(torus)).simulate(500_000, rng=0)
    assert not Chain.from_trajectories(walk).reversible


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("side", "frames", "lag"), [(3, 300, 1), (8, 3000, 1), (8, 50_000, 20)])
def test_the_noise_of_a_reversible_walk_is_no_circulation(seed, side, frames, lag):
    walk = gallery.landscape(side, 2, depth=3).simulate(frames, rng=seed)
    assert Chain.from_trajectories(walk, lag).reversible
    assert not Chain.from_trajectories(walk, lag, reversible=False).reversible


def test_counts_from_a_sliding_window_of_unknown_length():
    def counts(chain):
        walk = chain.simulate(300_000, rng=0)
        return sparse.coo_array((np.ones(299_980), (walk[:-20], walk[20:])))

    still = ring(6, 0.005, 0.005)
    for moves, expected in ((still, True), (ring(6, 0.008, 0.002), False)):
        chain = Chain.from_transition_matrix(lazy(sparse.kronsum(moves, still)))
        assert chain_from_counts(counts(chain)).reversible == expected


@pytest.mark.parametrize("frames", [5, 40])
def test_short_runs_from_far_away_stay_reversible(frames):
    full = gallery.landscape(8, 2)
    start = full.stationary.argmin()
    runs = [full.simulate(frames, start=start, rng=seed) for seed in range(400)]
    assert Chain.from_trajectories(runs).reversible


def test_runs_that_end_in_a_product_keep_it():
    full = Chain.from_transition_matrix([[0.7, 0.3, 0], [0.3, 0.6, 0.1], [0, 0, 1]])
    runs = [full.simulate(60, start=0, rng=seed) for seed in range(200)]
    chain = Chain.from_trajectories(runs)
    assert chain.mfpt(0, 2) == pytest.approx(full.mfpt(0, 2), rel=0.2)
    assert len(Chain.from_trajectories(runs, reversible=True)) == 2


def test_the_last_frame_of_a_driven_walk_is_no_sink():
    chain = Chain.from_trajectories([0, 1, 2] * 100 + [3])
    assert_allclose(reference.moves(chain), ring(3, 1, 0).toarray())
    assert list(chain.dropped_states) == [3]


def test_reversible_must_be_a_truth_value():
    with pytest.raises(InputError, match="reversible must be"):
        chain_from_counts([[1, 1], [1, 1]], reversible="no")


@pytest.mark.parametrize(
    "text",
    [
        "from,to,rate\n0,1,0.25\n0,2,0.5\n1,0,0.5\n",
        "from,to,probability\n0,0,0.25\n0,1,0.25\n0,2,0.5\n1,0,0.5\n1,1,0.5\n",
        "from,to,count\n0,0,25\n0,1,25\n0,2,50\n1,0,50\n1,1,50\n",
        "0.25 0.25 0.5\n0.5 0.5 0\n0 0 0\n",
        "0.25 0.5 0\n0.25 0.5 0\n0.5 0 0\n",
        "-0.75 0.25 0.5\n0.5 -0.5 0\n0 0 0\n",
    ],
)
def test_a_file_may_have_an_absorbing_state(text, tmp_path):
    (tmp_path / "chain.txt").write_text(text)
    assert_allclose(io.read_chain(tmp_path / "chain.txt").first_passage_times(2), [3, 5, 0])


def test_a_file_of_trajectories_is_made_reversible_on_request(tmp_path):
    np.save(tmp_path / "walk.npy", [0, 1, 2] * 100)
    assert not io.read_chain(tmp_path / "walk.npy").reversible
    assert io.read_chain(tmp_path / "walk.npy", reversible=True).reversible
    assert io.read_chain(tmp_path / "walk.npy", reversibilize=True).reversible


@pytest.mark.parametrize("driven", [False, True])
def test_large_counts_are_judged_without_the_reversible_estimate_only_if_plain(driven):
    """Short runs that all slide down a slope have large net counts, and no circulation."""
    slope = sparse.diags_array([np.full(44, 0.3), np.full(44, 0.1)], offsets=[1, -1])
    around = ring(45, 0.3, 0.1) if driven else ring(45, 0.2, 0.2)
    counts = 500 * lazy(sparse.kronsum(slope, around)).tocsr()
    counts.data = np.random.default_rng(0).poisson(counts.data).astype(float)
    assert circulation.plainly_circulates(counts, 1, True) == driven
    assert chain_from_counts(counts).reversible != driven
