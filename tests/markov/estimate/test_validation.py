"""Implied timescales, relaxation curves, advice on k, and models of continuous trajectories."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from colsel import InputError
from colsel.markov import Chain, advise_k, compress, implied_timescales, learn_kinetics, relaxation


def test_implied_timescales_of_a_markov_chain_are_level(walk):
    found = implied_timescales(walk, [1, 4, 16], 2, dt=0.5)
    assert found.lags.tolist() == [0.5, 2, 8]
    assert_allclose(found.timescales[1], Chain.from_trajectories(walk, 4, dt=0.5).timescales(2))
    assert_allclose(found.timescales[0], found.timescales[2], 0.1)


def test_implied_timescales_rise_where_states_hide_memory(walk):
    blurred = np.where(np.random.default_rng(0).random(len(walk)) < 0.1, walk[::-1], walk) // 4
    found = implied_timescales(blurred, m=3)
    assert found.timescales[5, 0] > 10 * found.timescales[0, 0]
    assert np.isnan(found.timescales[:, 2]).all()


@pytest.mark.parametrize("kind", ["induced", "projective"])
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_bound_covers_the_curves(seed, discrete, kind):
    rng = np.random.default_rng(seed)
    flux = np.diag(rng.lognormal(sigma=3, size=9), 1)  # a walk on a line, which is periodic
    flux += flux.T
    T = flux / flux.sum(axis=1, keepdims=True)
    chain = Chain.from_transition_matrix(T, 2) if discrete else Chain.from_rates(T - np.eye(10))
    model, start = compress(chain, 1 + seed), rng.dirichlet(np.full(10, 0.2))
    curves = relaxation(model, start, kind=kind)
    exact = np.array(
        [
            start @ (np.linalg.matrix_power(T, round(t / 2)) if discrete else expm(t * chain.rates))
            for t in curves.times
        ]
    )
    assert_allclose(curves.full, exact @ model.committors, atol=1e-6)
    distance = abs(exact - model.propagate(start, curves.times, kind=kind)).sum(axis=1)
    assert (distance <= curves.bound + 1e-6).all()
    assert (abs(curves.full - curves.reduced).max(axis=1) <= curves.bound / 2 + 1e-6).all()


def test_the_bound_is_narrow_for_a_good_model(chain):
    curves = relaxation(compress(chain, 3))
    assert curves.bound[-1] < 0.01 and curves.full[0].max() > 0.9
    assert abs(curves.full - curves.reduced).max() < 0.02


def test_advice_finds_the_clusters(chain):
    advice = advise_k(chain)
    assert advice.k == 3 and "k = 3 stands out" in advice.summary()
    assert advice.errors[4] == pytest.approx(compress(chain, 5).error)
    assert "no k" in advise_k(Chain.from_graph(np.ones((9, 9))), 6).summary()


@pytest.fixture(scope="module")
def frames(walk):
    """The walk's cluster in two quiet features, beside a loud fast one and a constant."""
    noise = np.random.default_rng(2).normal(size=(len(walk), 4)) * [0.1, 0.1, 1e4, 0]
    return 1e-3 * (np.eye(4)[walk // 4] * [1, 1, 0, 0] + noise) + 5


def test_kinetics_from_features(frames, walk):
    kinetics = learn_kinetics([frames[:20_000], frames[20_000:50_000]], 3, lag=5, dt=2, rng=0)
    expected = Chain.from_trajectories(walk[:50_000] // 4, 5, dt=2).timescales(2)
    assert_allclose(kinetics.model.chain.timescales(2), expected, 0.05)
    run, frame = kinetics.representatives.T
    cluster = walk[20_000 * run + frame] // 4
    assert sorted(cluster) == [0, 1, 2]
    new, truth = frames[50_000:], walk[50_000:] // 4
    assert np.mean(cluster[kinetics.assign(new)] == truth) > 0.999
    assert np.mean(cluster[kinetics.transform(new)[50:]] == truth[50:]) > 0.99
    assert_allclose(kinetics.memberships(new).sum(axis=1), 1)
    with pytest.raises(InputError, match="3 features"):
        kinetics.assign(new[:, :3])


def test_frames_in_dropped_cells_are_masked():
    rng = np.random.default_rng(0)
    visited = np.repeat(rng.integers(2, size=200), 20) + 0.1 * rng.normal(size=4000)
    kinetics = learn_kinetics([visited, 9 + 0.1 * rng.normal(size=100)], 2, lag=2, rng=0)
    assert kinetics.model.full.dropped_frames == 100
    assert kinetics.assign([0.0, 1.0, 9.0]).mask.tolist() == [False, False, True]


def test_bad_features(frames):
    with pytest.raises(InputError, match=r"trajectories\[1\]\[0, 0\] is nan"):
        learn_kinetics([frames, np.full((9, 4), np.nan)], 3, lag=1)
    with pytest.raises(InputError, match="number of features"):
        learn_kinetics([frames, frames[:, :2]], 3, lag=1)
    with pytest.raises(InputError, match="too long"):
        learn_kinetics(frames[:5], 2, lag=9)
