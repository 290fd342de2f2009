"""Extreme scales, stiff driven chains, and tables whose rows or columns carry names."""

import signal

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag, eigh, expm

from colsel import InputError, NumericalError, gallery
from colsel.linalg.laplacian.elimination import checked_cholesky
from colsel.markov import Chain, advise_k, chain_from_counts, compress, learn_kinetics, project
from tests.markov import reference
from tests.markov.reference import random_chain

CHAIN = random_chain(12, 1)
PAIR = np.array([[0, 1.0], [1, 0]])


@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_extreme_rates_give_the_same_model(scale):
    model, expected = compress(Chain.from_rates(CHAIN.rates * scale), 3), compress(CHAIN, 3)
    assert_allclose(model.errors * scale, expected.errors, rtol=1e-12)
    assert_allclose(model.propagate(0, 5 / scale), expected.propagate(0, 5), rtol=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Chain.from_rates(1e308 * PAIR),
        lambda: Chain.from_rates(1e-320 * PAIR),
        lambda: Chain.from_rates([[0, 1e300], [1e-320, 0]], reversibilize=True),
        lambda: Chain.from_transition_matrix(np.full((2, 2), 0.5), 1e-320),
        lambda: Chain.from_flux(1e200 * PAIR, [1, 1e-200]),
        lambda: Chain.from_graph(PAIR, [1e308, 1e-300]),
        lambda: Chain.from_energies([-1e308, 1e308], [(0, 1)]),
        lambda: chain_from_counts(1e308 * PAIR),
        lambda: Chain.from_rates(1e10 * PAIR).propagate(0, 1e308),
    ],
)
def test_what_doubles_cannot_hold_is_refused(call):
    with pytest.raises(InputError, match="double precision"):
        call()


def test_the_tails_of_a_gaussian_kernel_are_dropped():
    weights = np.exp(-(np.subtract.outer(np.arange(40.0), np.arange(40)) ** 2))
    expected = np.linalg.solve((np.diag(weights.sum(axis=1)) - weights)[1:, 1:], np.ones(39)) / 40
    assert_allclose(Chain.from_graph(weights).first_passage_times(0)[1:], expected, rtol=1e-10)


@pytest.mark.parametrize("n", [60, 150])
@pytest.mark.parametrize("link", [1, 1e-3, 1e-6, 1e-10, 1e-15])
def test_lapack_is_used_only_where_its_pivots_hold(n, link):
    """Two cliques of unit weights and one link, whose passage time has a closed form."""
    half = n // 2
    weights = np.kron(np.eye(2), np.ones((half, half)))
    weights[half - 1, half] = weights[half, half - 1] = link
    expected = (3 + half / link) / n
    assert Chain.from_graph(weights).mfpt(half, 0) == pytest.approx(expected, rel=1e-12)
    assert link > 1e-5 or checked_cholesky(weights[1:, 1:], weights[0, 1:]) is None


@pytest.mark.parametrize("n", [70, 1700])
@pytest.mark.parametrize("link", [1, 1e-13])
def test_two_driven_rings_keep_their_weights(n, link):
    """Each ring carries a unit flux, and the link between them the same flux both ways."""
    states, half = np.arange(n), n // 2
    flux = sparse.lil_array((n, n))
    flux[states, states // half * half + (states + 1) % half] = 1
    flux[0, half] = flux[half, 0] = link
    pi = np.random.default_rng(0).uniform(1, 9, n)
    chain = Chain.from_rates(sparse.diags_array(1 / pi) @ flux, reversibilize=True)
    assert_allclose(chain.stationary, pi / pi.sum(), rtol=1e-8)


def test_propagation_by_symmetric_squares():
    well = random_chain(120, 1, density=0.02).flux.toarray()
    flux, pi = block_diag(well, well), np.random.default_rng(0).uniform(1, 9, 240)
    flux[0, -1] = flux[-1, 0] = 1e-40
    chain, near, far = Chain.from_flux(flux, pi), pi[:120].sum(), pi[120:].sum()
    times = np.array([1e20, 1e42, 1e43])
    expected = -np.expm1(-1e-40 * (1 / near + 1 / far) * times) * far / (near + far)
    assert_allclose(chain.propagate(5, times)[:, 120:].sum(axis=1), expected, rtol=1e-10)
    assert_allclose(chain.propagate(5, 3e3), expm(3e3 * chain.rates)[5], atol=1e-12)


def test_a_continuous_chain_exports_its_exponential():
    pytest.importorskip("deeptime")
    for chain in CHAIN, gallery.landscape(24):
        expected = expm(0.3 * reference.dense(chain.rates))
        assert_allclose(chain.to_deeptime(0.3).transition_matrix, expected, atol=1e-12)


def test_a_few_counts_between_busy_wells():
    """The one link is all that joins the wells, so each end keeps its observed probability."""
    wells = np.random.default_rng(0).random((2, 6, 6))
    counts = block_diag(*1e12 * wells)
    counts[0, 6], counts[6, 0] = 1, 3
    found = chain_from_counts(counts).transition_matrix[[0, 6], [6, 0]]
    assert_allclose(found, [1, 3] / counts[[0, 6]].sum(axis=1), rtol=1e-9)
    counts[:6, :6] *= 1e12
    with pytest.raises(NumericalError, match="joined only"):
        chain_from_counts(counts)


def test_tables_go_by_name():
    counts = chain_from_counts(pd.DataFrame([[1, 3], [2, 2]], ["a", "b"], ["b", "a"]))
    assert counts.mfpt("a", "b") == pytest.approx(4)
    chain = Chain.from_rates(CHAIN.rates, labels=list("abcdefghijkl"))
    model = compress(chain, 3)
    table = pd.DataFrame(model.committors, chain.labels)[::-1]
    assert project(chain, table).error == pytest.approx(project(chain, model.committors).error)
    assert_allclose(model.lift(pd.Series([0, 0, 1], model.labels[::-1])), model.lift([1, 0, 0]))


def test_a_projection_sees_variation_beside_a_large_offset():
    small = np.random.default_rng(0).integers(100, size=(12, 2))
    basis = np.linalg.qr(np.sqrt(CHAIN.stationary)[:, None] * np.c_[np.ones(12), small])[0]
    expected = np.linalg.eigvalsh(basis.T @ reference.generator(CHAIN) @ basis)[1:]
    assert_allclose(project(CHAIN, 1e12 + small).decay_rates, expected, rtol=1e-9)


def test_transform_reads_trajectories_as_estimation_does():
    model, path = compress(CHAIN, 3), CHAIN.simulate(300, rng=0)
    picks, expected = model.labels.tolist(), [None]
    for state in path:
        expected.append(picks.index(state) if state in picks else expected[-1])
    assert model.transform(path[:, None]).tolist() == expected[1:]
    for many in pd.DataFrame({"a": path, "b": path}), [pd.Series(path)] * 2:
        assert [marks.tolist() for marks in model.transform(many)] == [expected[1:]] * 2
    with pytest.raises(InputError, match="rows look like frames"):
        Chain.from_trajectories(np.c_[np.repeat(path, 3), np.repeat(path[::-1], 3)])


def test_advice_counts_components_that_have_no_slow_mode():
    assert advise_k(Chain.from_graph(np.kron(np.eye(3), np.ones((9, 9)))), exclude=None).k == 3


def test_slow_modes_solve_the_lagged_eigenproblem():
    rng, landscape = np.random.default_rng(0), gallery.landscape(6, 3, depth=4)
    X = gallery.grid_points(6)[landscape.simulate(4000, dt=0.05, rng=0)] @ rng.normal(size=(2, 4))
    X += 0.1 * rng.normal(size=X.shape)
    table = pd.DataFrame(X * [1e-200, 1, 1e200, 1] + [0, 1e4, 0, 0], columns=list("abcd"))
    kinetics = learn_kinetics([table[:1000], table[1000:][list("dcba")]], 3, lag=2, dim=2, rng=0)
    before = np.delete(np.arange(3998), [998, 999])
    pairs = X[np.r_[before, before + 2]], X[np.r_[before + 2, before]]
    centred = X - pairs[0].mean(axis=0)
    moments = np.cov(*pairs, rowvar=False, bias=True)
    values, vectors = eigh(moments[:4, 4:], moments[:4, :4])
    expected = centred @ (vectors * values)[:, :1:-1]
    assert_allclose(abs(kinetics.embed(table)), abs(expected), atol=1e-8)
    assert_array_equal(kinetics.assign(table[list("badc")]), kinetics.assign(table))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_ends_an_enumeration(capfd):
    pytest.importorskip("RNA")
    children = set(psutil.Process().children())
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            gallery.folding_chain("GCAU" * 1000, 1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert set(psutil.Process().children()) <= children
    assert not capfd.readouterr().err
