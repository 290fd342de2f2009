"""The reversible estimate, against the fixed-point iteration and deeptime."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from colsel import InputError
from colsel._base.arrays import to_host
from colsel.markov import Chain, chain_from_counts, compress


def fixed_point(counts):
    flux = counts + counts.T
    for _ in range(20_000):
        ratios = counts.sum(axis=1) / flux.sum(axis=1)
        flux, before = (counts + counts.T) / np.add.outer(ratios, ratios), flux
        if np.allclose(flux, before, 1e-14, 0):
            break
    return flux / flux.sum(axis=1, keepdims=True)


def matrix(chain):
    return to_host(chain.transition_matrix)


@pytest.mark.parametrize("seed", range(6))
def test_the_estimate_is_the_most_likely(seed):
    rng = np.random.default_rng(seed)
    runs = [rng.choice(6, size, p=rng.dirichlet(np.ones(6))) for size in (300, 150, 40, 2)]
    lag, counts = 1 + seed % 3, np.zeros((6, 6))
    for run in runs:
        np.add.at(counts, (run[:-lag], run[lag:]), 1)
    assert_allclose(matrix(Chain.from_trajectories(runs, lag)), fixed_point(counts), 1e-9, 1e-13)


def test_lopsided_counts_on_a_line_give_their_own_ratios():
    """Any chain on a line is reversible, so the estimate is the counts over their row sums."""
    rng = np.random.default_rng(0)
    bands = [10 ** rng.uniform(0, 6, size) for size in (59, 60, 59)]
    counts = sparse.diags_array(bands, offsets=[-1, 0, 1]).toarray()
    expected = counts / counts.sum(axis=1, keepdims=True)
    assert_allclose(matrix(chain_from_counts(counts)), expected, 1e-8)


def test_many_states():
    steps = np.random.default_rng(0).integers(-40, 41, 60_000)
    chain = Chain.from_trajectories(steps.cumsum() % 1100)
    assert len(chain) == 1100 and sparse.issparse(chain.rates)
    assert chain.timescales(1)[0] == pytest.approx(2 / (2 * np.pi / 1100) ** 2 / steps.var(), 0.3)


@pytest.mark.parametrize(
    "rename",
    [
        lambda run: 3 * run + 100,
        lambda run: run * 10**12 - 5,
        lambda run: run.astype(np.uint8),
        lambda run: run.astype(float),
        lambda run: run.tolist(),
        lambda run: np.array(list("abcdefghijkl"))[run],
        lambda run: [f"s{state}" for state in run],
        lambda run: [divmod(state, 4) for state in run.tolist()],
        lambda run: [state if state % 2 else str(state) for state in run.tolist()],
        lambda run: pd.Series(run).map("s{}".format).astype("category"),
    ],
)
def test_any_names(walk, rename):
    run = walk[:9000]
    plain, chain = Chain.from_trajectories(run, 2), Chain.from_trajectories(rename(run), 2)
    order = chain.positions(list(rename(plain.labels)))
    assert_allclose(matrix(chain)[np.ix_(order, order)], matrix(plain), 1e-9)
    assert not len(chain.dropped_states) and not chain.notes


def test_dropped_states_are_reported_and_masked():
    long, short = list("abba" * 50), list("vwxyzvwxyzv")
    chain = Chain.from_trajectories([short, [*long, "end"]])
    assert chain.labels.tolist() == ["a", "b"]
    assert sorted(chain.dropped_states) == ["end", *"vwxyz"] and chain.dropped_frames == 12
    assert "12 frames" in repr(chain)
    labelled = compress(chain, 2, include=["a"]).transform(["x", "a", "end", "b"])
    assert labelled.tolist() == [None, 0, None, 1]


def test_missing_frames_break_the_trajectory(walk):
    pieces = Chain.from_trajectories([walk[:5000], walk[5001:9000]])
    gap = np.arange(9000) == 5000
    for run in (
        np.ma.array(walk[:9000], mask=gap),
        np.where(gap, np.nan, walk[:9000]),
        np.where(gap, None, walk[:9000]).tolist(),
        pd.Series(walk[:9000], dtype="Int64").mask(gap),
    ):
        chain = Chain.from_trajectories(run)
        assert_allclose(matrix(chain), matrix(pieces))
        assert chain.dropped_frames == 1 and chain.labels.tolist() == pieces.labels.tolist()


def test_times_are_in_one_unit(walk, rates):
    slowest = -1 / np.log1p(np.sort(np.linalg.eigvals(rates).real)[-2])
    frames, scaled = (Chain.from_trajectories(walk, 10, dt=dt) for dt in (1, 0.25))
    assert frames.lag == 10 and frames.timescales(1)[0] == pytest.approx(slowest, 0.3)
    assert scaled.timescales(2) == pytest.approx(frames.timescales(2) / 4)
    assert scaled.mfpt(0, 11) == pytest.approx(frames.mfpt(0, 11) / 4)
    assert compress(scaled, 3).error == pytest.approx(compress(frames, 3).error / 4)


@pytest.mark.parametrize(
    ("dtrajs", "lag", "cause"),
    [
        ([], 1, "no frames"),
        ([0, 1, 0], 0, "lag must be"),
        ([0, 1, 0], 1.5, "dt"),
        ([0, 1, 0], 3, "too long"),
        ([0, 1, 2, 3], 1, "reach each other"),
        (np.random.default_rng(0).random(50), 1, "learn_kinetics"),
        ([np.zeros((5, 2))], 1, "learn_kinetics"),
        ("run.txt", 1, "read_trajectories"),
    ],
)
def test_bad_input(dtrajs, lag, cause):
    with pytest.raises(InputError, match=cause):
        Chain.from_trajectories(dtrajs, lag)


def test_exchange_with_deeptime(walk, chain):
    markov = pytest.importorskip("deeptime.markov")
    runs = [2 * walk + 1, np.array([40, 40, 40] * 5)]
    counts = markov.TransitionCountEstimator(5, "sliding").fit_fetch(runs).submodel_largest()
    msm = markov.msm.MaximumLikelihoodMSM(maxerr=1e-14).fit_fetch(counts)
    ours, theirs = Chain.from_trajectories(runs, 5), Chain.from_deeptime(msm)
    assert_allclose(matrix(ours), msm.transition_matrix, atol=1e-10)
    assert theirs.labels.tolist() == ours.labels.tolist() and theirs.dropped_frames == 15
    model = compress(msm, 3)
    coarse = model.to_deeptime()
    assert coarse.lagtime == 5
    assert_allclose(coarse.timescales(), model.chain.timescales(2))
    assert coarse.mfpt([0], [1]) == pytest.approx(msm.mfpt(*model.indices[:2, None]))
    assert_allclose(chain.to_deeptime(lag=2.5).timescales(2), chain.timescales(2))
    with pytest.raises(InputError, match="lag"):
        chain.to_deeptime()
