"""The bootstrap covers the truth, and the Chapman-Kolmogorov test tells good models from bad."""

import numpy as np
import pandas as pd
import pytest

from colsel import InputError
from colsel.markov import Chain, bootstrap, ck_test, compress, lump

SETS = np.array([0, 0, 1, 1, 2, 2])
WEIGHTS = np.diag([30, 1, 30, 2, 30.0], 1) + np.diag([0.5], 5)
TRUTH = Chain.from_flux((WEIGHTS + WEIGHTS.T) / 1000, [3, 2, 1, 1, 1, 2], lag=1)


def fitted(walk, lag=1, dt=None):
    return lump(Chain.from_trajectories(walk, lag, dt=dt), assignments=SETS)


def test_intervals_cover_the_truth():
    true = lump(TRUTH, assignments=SETS).chain
    wanted = np.concatenate([true.timescales(2), true.stationary, true.rates[[0, 1], [1, 2]]])
    covered = []
    for seed in range(30):
        walk = TRUTH.simulate(30_000, rng=seed)
        found = bootstrap(fitted(walk), walk, samples=39, rng=seed)
        ends = []
        for end in "lower", "upper":
            parts = [getattr(found.timescales, end), getattr(found.populations, end)]
            ends.append(np.concatenate([*parts, getattr(found.rates, end)[[0, 1], [1, 2]]]))
        covered.append((ends[0] <= wanted) & (wanted <= ends[1]))
    assert 0.88 <= np.mean(covered) < 1
    assert np.mean(covered, axis=0).min() >= 0.8


def test_a_rate_from_n_jumps_is_known_to_one_over_root_n():
    walk = Chain.from_transition_matrix([[0.99, 0.01], [0.01, 0.99]]).simulate(80_000, rng=0)
    found = bootstrap(lump(Chain.from_trajectories(walk), assignments=[0, 1]), walk)
    jumps = np.count_nonzero(np.diff(walk) == 1)
    width = (found.rates.upper - found.rates.lower)[0, 1] / found.rates.value[0, 1]
    assert width == pytest.approx(2 * 1.96 / np.sqrt(jumps), rel=0.25)
    assert found.visits[1] == jumps + walk[0]


def test_the_lag_and_the_time_unit_come_from_the_model():
    walk = TRUTH.simulate(20_000, rng=0)
    model = fitted(walk, 5, dt=0.2)
    found = bootstrap(model, walk, samples=39)
    np.testing.assert_allclose(found.timescales.value, model.chain.timescales(2), rtol=1e-4)
    np.testing.assert_allclose(found.rates.value, model.chain.rates, rtol=1e-4)
    np.testing.assert_allclose(found.lifetimes.value, model.lifetimes, rtol=1e-4)
    in_frames = bootstrap(fitted(walk, 5), walk, samples=39)
    np.testing.assert_allclose(found.timescales.upper, 0.2 * in_frames.timescales.upper)
    assert ck_test(model, walk, multiples=[1, 3]).times == pytest.approx([1, 3])


def test_recrossings_are_no_visits():
    walk = ([0] * 30 + [1, 2] * 10 + [3] * 30 + [2, 1] * 10) * 7
    model = lump(Chain.from_trajectories(walk), assignments=[0, 0, 1, 1])
    assert bootstrap(model, walk, samples=39).visits.tolist() == [7, 7]


def test_names_gaps_and_dropped_states():
    names = np.array(list("abcdef"), object)
    runs = [names[TRUTH.simulate(3000, rng=seed)] for seed in range(6)]
    runs[0][100:120] = None
    runs[1][-1] = "z"
    runs.append(runs[2][:1])
    model = fitted(runs, 2)
    found = bootstrap(model, runs, samples=39)
    np.testing.assert_allclose(found.populations.value, model.populations, rtol=1e-4)
    assert ck_test(model, runs).passed


def test_the_counts_are_those_of_a_crosstab():
    walk = TRUTH.simulate(20_000, rng=1)
    model = fitted(walk, 2)
    test = ck_test(model, walk, multiples=[1, 10])
    counted = pd.crosstab(SETS[walk[:-20]], SETS[walk[20:]], normalize="index")
    np.testing.assert_allclose(test.observed.value[1], counted)
    forecast = np.linalg.matrix_power(model.chain.transition_matrix, 10)
    np.testing.assert_allclose(test.predicted[1], forecast, atol=1e-9)
    assert test.passed and test.excess <= test.error < 0.05


def test_states_that_hide_a_slow_process_fail():
    walk = np.array([0, 1, 1, 2, 2, 2])[TRUTH.simulate(50_000, rng=0)]
    test = ck_test(lump(Chain.from_trajectories(walk), assignments=[0, 0, 1]), walk)
    assert not test.passed and "fails" in repr(test)


def test_one_set():
    walk = TRUTH.simulate(2000, rng=0)
    chain = Chain.from_trajectories(walk)
    model = lump(chain, assignments=np.zeros(len(chain), int))
    assert bootstrap(model, walk, samples=39).populations.lower == pytest.approx([1])
    assert ck_test(model, walk).error == pytest.approx(0)


@pytest.mark.parametrize("check", [bootstrap, ck_test])
def test_bad_arguments(check):
    walk = TRUTH.simulate(20_000, rng=0)
    model = fitted(walk, 2)
    for arguments, options, message in [
        ((compress(TRUTH, 2), walk), {}, "must come from lump"),
        ((model,), {}, "give the trajectories"),
        ((model, walk + 10), {}, "no frame is a state"),
        ((model, walk[:5]), {}, "too (few|short)"),
        ((model, walk), {"dt": 0.3}, "whole number of frames"),
        ((model, walk), {"samples": 10}, "39 samples"),
        ((lump(Chain.from_rates(TRUTH.rates), assignments=SETS), walk), {}, "give dt"),
    ]:
        with pytest.raises(InputError, match=message):
            check(*arguments, **options)


def test_a_set_that_the_trajectories_miss():
    with pytest.raises(InputError, match="never both enter and leave set 2"):
        bootstrap(lump(TRUTH, assignments=SETS), [0, 1, 2, 3, 2, 1] * 50)


def test_runs_that_end_in_two_sinks():
    steps = [[0.8, 0.15, 0.05, 0], [0.1, 0.8, 0, 0.1], [0, 0, 1, 0], [0, 0, 0, 1]]
    truth = Chain.from_transition_matrix(steps)
    runs = [truth.simulate(40, start=0, rng=seed) for seed in range(200)]
    model = lump(Chain.from_trajectories(runs), assignments=range(4))
    rates = bootstrap(model, runs, samples=39).rates
    np.testing.assert_allclose(rates.value, model.chain.rates, atol=1e-12)
    np.testing.assert_allclose(rates.upper, truth.rates, atol=0.04)
    assert rates.lower[0, 2] < rates.value[0, 2] < rates.upper[0, 2]
    assert ck_test(model, runs).passed
