import networkx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag, expm

from colsel import InputError, gallery
from colsel.markov import Chain, compress
from tests.markov import reference
from tests.markov.reference import ROUTES, dense, on_route, random_chain

CHAIN = random_chain(12)
R = CHAIN.rates
STEPPED = random_chain(12, lag=10)
T = STEPPED.transition_matrix


@pytest.mark.parametrize("decades", [8, 16, 30])
@pytest.mark.parametrize("n", [40, 3000])
def test_birth_death_closed_forms(decades, n):
    made = gallery.birth_death(n, decades=decades)
    chain, pi, resistance = Chain.from_rates(made.rates), made.stationary, 1 / made.flux.diagonal(1)
    assert_allclose(chain.stationary, pi, rtol=1e-10)
    forward = np.append(0, np.cumsum(resistance)) / resistance.sum()
    backward = np.append(np.cumsum(resistance[::-1])[::-1], 0) / resistance.sum()
    assert_allclose(chain.committors([0, n - 1]), np.c_[backward, forward], rtol=1e-10)
    times = np.cumsum((np.cumsum(pi)[:-1] * resistance)[::-1])[::-1]
    assert_allclose(chain.first_passage_times(n - 1), np.append(times, 0), rtol=1e-10)


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.coo_matrix, sparse.csc_array, list])
@pytest.mark.parametrize("diagonal", [None, 0, 7, -1])
def test_rates_in_any_form_with_any_diagonal(form, diagonal):
    given = R.copy()
    if diagonal is not None:
        np.fill_diagonal(given, diagonal)
    given = form(given)
    before = np.array(dense(given))
    assert_allclose(dense(Chain.from_rates(given).rates), R, rtol=1e-12)
    assert_array_equal(dense(given), before)


def test_rounded_rates_pass_and_the_mismatch_is_kept():
    printed = np.vectorize(lambda x: float(f"{x:.4g}"))
    assert 1e-5 < Chain.from_rates(printed(R)).mismatch < 1e-2
    assert 1e-9 < Chain.from_rates(R.astype("f4")).mismatch < 1e-5
    rounded = Chain.from_transition_matrix(printed(T)).transition_matrix
    assert rounded.min() >= 0
    assert_allclose(rounded.sum(axis=1), 1)


def test_rounding_around_a_long_loop_is_not_a_drive():
    def ring(logs):
        forward = sparse.coo_array((np.exp(logs), (np.arange(400), np.roll(np.arange(400), -1))))
        return forward + forward.T.astype(bool)

    assert Chain.from_rates(ring(np.full(400, 1e-4))).mismatch < 2e-4
    assert not Chain.from_rates(ring(np.full(400, 5e-3))).reversible


def test_noise_from_a_matrix_exponential_is_dropped():
    line = gallery.birth_death(40, decades=1)
    noisy = expm(line.rates.toarray()) + np.random.default_rng(0).normal(size=(40, 40)) * 1e-17
    assert_allclose(Chain.from_transition_matrix(noisy).stationary, line.stationary, rtol=1e-3)


DRIVEN = [[0, 2, 1], [1, 0, 2], [2, 1, 0]]
ABSORBING = [[0, 2, 0], [3, 0, 2], [0, 0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chain.from_rates(R.T), "columns of R sum to 0.*transpose"),
        (lambda: Chain.from_transition_matrix(T.T), "columns of T sum to 1.*transpose"),
        (lambda: Chain.from_rates(T), "from_transition_matrix"),
        (lambda: Chain.from_transition_matrix(R), "from_rates"),
        (lambda: Chain.from_transition_matrix(5 * T), "sums to 5"),
        (lambda: Chain.from_transition_matrix(T, 0), "lag must be"),
        (lambda: Chain.from_rates(R, stationary=np.ones(12)), "not that of these rates"),
        (lambda: Chain.from_rates(-R), "negative"),
        (lambda: Chain.from_rates([[0, np.nan], [1, 0]]), r"R\[0, 1\] is nan"),
        (lambda: Chain.from_rates(R[:3]), "square"),
        (lambda: Chain.from_rates(R * 1j), "real"),
        (lambda: Chain.from_rates(np.empty((0, 0))), "empty"),
        (lambda: Chain.from_rates(R, labels="aabcdefghijk"), "'a' names more than one"),
        (lambda: Chain.from_flux(CHAIN.flux, np.arange(12)), "must be positive"),
        (lambda: Chain.from_energies([0, 1e4], [(0, 1)]), "double precision"),
        (lambda: Chain.from_energies([0, 1], [(0, 2)]), "2, which is not a state"),
        (lambda: CHAIN.committors([[0, 1], [1, 2]]), "more than one"),
        (lambda: CHAIN.mfpt([], 1), "empty"),
        (lambda: CHAIN.mfpt(0, -1), "not a state"),
        (lambda: CHAIN.timescales(12), "more than"),
        (lambda: CHAIN.propagate(np.ones(12), 1), "sum to 1"),
        (lambda: CHAIN.propagate(0, -1), "negative"),
        (lambda: STEPPED.propagate(0, 15), "multiple"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_reversibilize():
    driven = np.array(DRIVEN) * [[1], [2], [4]]
    chain = Chain.from_rates(driven, reversibilize=True)
    assert_allclose(chain.stationary, np.array([4, 2, 1]) / 7)
    assert_allclose(chain.flux.data, 6 / 7)
    assert "averaging" in repr(chain)
    chain = Chain.from_rates(ABSORBING, labels="abc", reversibilize=True)
    assert (list(chain.labels), list(chain.dropped_states)) == (["a", "b"], ["c"])


@pytest.mark.parametrize(("rule", "up", "down"), [("metropolis", -2, 0), ("kawasaki", -1, 1)])
def test_energies(rule, up, down):
    edges = [("low", "high"), ("high", "low")]
    chain = Chain.from_energies({"low": 0, "high": 1}, edges, kT=0.5, rule=rule)
    assert_allclose(chain.rates.toarray()[[0, 1], [1, 0]], np.exp([up, down]))


def test_names_from_graphs_and_tables():
    chain = Chain.from_graph(networkx.grid_2d_graph(3, 3), "degree")
    assert chain.stationary[chain.positions((1, 1))] == pytest.approx(4 / 24)
    assert chain.committors([(0, 0), [(2, 2)]])[4] == pytest.approx([0.5, 0.5])
    assert compress(chain, 1).labels[0] == (1, 1)
    names = list("abcdefghijkl")
    chain = Chain.from_rates(pd.DataFrame(R, names, names)[names[::-1]])
    assert chain.mfpt("a", {"c", "d"}) == pytest.approx(CHAIN.mfpt(0, [2, 3]))
    shifted = Chain.from_rates(R, labels=np.arange(12)[::-1])
    assert shifted.mfpt(11, 9) == pytest.approx(CHAIN.mfpt(0, 2))


def test_a_source_set_is_weighted_by_population():
    times = reference.inverse(CHAIN, [5]) @ CHAIN.stationary
    assert CHAIN.mfpt([0, 1], 5) == pytest.approx(np.average(times[:2], 0, CHAIN.stationary[:2]))


@pytest.mark.parametrize("route", ROUTES)
def test_disconnected(route):
    chain = on_route(Chain.from_rates(block_diag(R, [[0, 2], [3, 0]], 0)), route)
    assert_allclose(
        np.bincount(chain.components, chain.stationary)[chain.components[-3:]] * 15, [2, 2, 1]
    )
    assert "weighs by its number of states" in repr(chain)
    assert chain.mfpt(0, 13) == np.inf
    assert chain.mfpt(12, [13, 0]) == pytest.approx(0.5)
    assert_array_equal(chain.committors([0, 1])[12:], 0)
    assert_allclose(chain.timescales(3), [np.inf, np.inf, CHAIN.timescales(1)[0]])
    largest = chain.largest_component()
    assert_allclose(largest.rates, R, rtol=1e-12)
    assert list(largest.dropped_states) == [12, 13, 14]


def test_a_lag_sets_every_time():
    slow, quick = Chain.from_transition_matrix(T, 10), Chain.from_transition_matrix(T)
    assert slow.mfpt(0, 3) == pytest.approx(10 * quick.mfpt(0, 3))
    assert compress(slow, 3).error == pytest.approx(10 * compress(quick, 3).error)
    assert_allclose(slow.timescales(11), -10 / np.log(np.sort(abs(np.linalg.eigvals(T)))[-2::-1]))
    assert_allclose(slow.propagate(2, 70), np.linalg.matrix_power(T, 7)[2], atol=1e-14)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("chain", [random_chain(150, density=0.02), gallery.star(150)])
def test_timescales(route, chain):
    expected = 1 / np.linalg.eigvalsh(reference.generator(chain))[1:8]
    assert_allclose(on_route(chain, route).timescales(7), expected, rtol=1e-8)


def test_a_nearly_periodic_walk_is_slow():
    walk = 0.999 * np.kron([[0, 1], [1, 0]], np.full((80, 80), 1 / 80)) + 0.001 * np.eye(160)
    assert Chain.from_transition_matrix(walk).timescales(1) == pytest.approx(-1 / np.log(0.998))


@pytest.mark.parametrize("n", [12, 150])
def test_all_timescales_of_a_stiff_chain(n):
    """By the matrix-tree theorem, a line's decay rates multiply to Π flux / Π π."""
    chain = gallery.birth_death(n, decades=60)
    logs = np.log(chain.stationary).sum() - np.log(chain.flux.diagonal(1)).sum()
    assert np.log(chain.timescales(n - 1)).sum() == pytest.approx(logs, abs=1e-4)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("lag", [None, 2.0])
def test_propagation(route, lag):
    chain = on_route(random_chain(60, 3, density=0.03, lag=lag), route)
    unit = lag or 1 / chain.exit_rates.max()
    steps = [0, 1, 30, 2500, 10**5, 10**7]
    if lag:
        expected = [np.linalg.matrix_power(chain.transition_matrix, m)[4] for m in steps]
    else:
        expected = [expm(chain.rates * m * unit)[4] for m in steps]
    assert_allclose(chain.propagate(4, unit * np.array(steps)), expected, atol=1e-8)
    assert_allclose(chain.propagate({4: 1}, 30 * unit), expected[2], atol=1e-12)


@pytest.mark.parametrize("route", ["dense", "sparse"])
def test_propagation_across_forty_decades(route):
    flux = np.diag([1, 1e-40, 1], 1)
    chain = on_route(Chain.from_graph(flux + flux.T), route)
    crossed = chain.propagate(0, [1e39, 1e40])[:, 2:].sum(axis=1)
    assert_allclose(crossed, (1 - np.exp([-0.4, -4])) / 2, rtol=1e-7)


@pytest.mark.parametrize(("lag", "dt"), [(None, 0.3), (None, 300), (2, 2), (2, 6), (2, 2000)])
def test_simulation_follows_the_propagator(lag, dt):
    chain = random_chain(4, 0.5, lag=lag)
    path = chain.simulate(60000, dt=dt, start=3, rng=0)
    counts = np.bincount(4 * path[:-1] + path[1:], minlength=16).reshape(4, 4)
    assert path[0] == 3
    expected = [chain.propagate(x, dt) for x in range(4)]
    assert_allclose(counts / counts.sum(axis=1, keepdims=True), expected, atol=0.025)
    assert_array_equal(path, chain.simulate(60000, dt=dt, start=3, rng=0))


def test_a_million_states_stay_sparse():
    chain = Chain.from_rates(gallery.birth_death(10**6, decades=2).rates)
    assert sparse.issparse(chain.rates)
    assert chain.mfpt(0, 1) == pytest.approx(chain.stationary[0] / chain.flux[0, 1])


def test_folding_chain():
    RNA = pytest.importorskip("RNA")
    sequence = "GGGAAAUCCCGC"
    chain = gallery.folding_chain(sequence, 12)
    energies = np.array(
        [RNA.fold_compound(sequence).eval_structure(s) for s in chain.labels.tolist()]
    )
    assert chain.labels[0] == RNA.fold(sequence)[0]
    assert_allclose(
        np.log(chain.stationary[0] / chain.stationary) * 0.61632, energies - energies[0], atol=1e-3
    )
    names = chain.labels.tolist()
    assert_array_equal(
        chain.flux.toarray() > 0, [[RNA.bp_distance(a, b) == 1 for a in names] for b in names]
    )
    dna = gallery.folding_chain(sequence.replace("U", "T"), 12)
    assert dna.stationary[0] != pytest.approx(chain.stationary[0])
    assert_array_equal(gallery.folding_chain(sequence, 12).stationary, chain.stationary)
    with pytest.raises(MemoryError, match="narrow the window"):
        gallery.folding_chain("GCAU" * 25, 60)
