"""Tables go by label, −1 is never guessed at, and a column of times is not data."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from colsel import InputError, plots
from colsel.markov import Chain, chain_from_counts, compress, implied_timescales, learn_kinetics

SOURCE = Chain.from_rates([[0, 1, 0], [2, 0, 1], [0, 3, 0]])
RUN = SOURCE.simulate(3000, dt=0.05, rng=0)


def assert_same_chain(found, expected):
    order = found.positions(expected.labels)
    assert len(found) == len(expected) and found.lag == expected.lag
    assert_allclose(found.stationary[order], expected.stationary, rtol=1e-9)
    assert_allclose(found.flux[order][:, order].toarray(), expected.flux.toarray(), rtol=1e-9)


@pytest.mark.parametrize("names", [list("abcdz"), [0, 1, 2, 3, 4], [4, 3, 2, 1, 0]])
@pytest.mark.parametrize("margin", [None, "All", "Total"])
@pytest.mark.parametrize("through_csv", [False, True])
def test_a_crosstab_is_its_trajectory(names, margin, through_csv):
    run = np.array(names)[[0, *RUN + 1, 4]]  # one state is only left, and one only entered
    table = pd.crosstab(run[:-1], run[1:], margins=bool(margin), margins_name=margin or "All")
    table = table.iloc[:, ::-1]
    expected = Chain.from_trajectories(run)
    if through_csv:
        table = pd.read_csv(io.StringIO(table.to_csv()), index_col=0)
    if through_csv and margin:  # the word makes all the labels text
        expected = Chain.from_trajectories(run.astype(str))
    chain = chain_from_counts(table)
    assert_same_chain(chain, expected)
    assert set(chain.dropped_states) == set(expected.dropped_states)
    assert chain.dropped_weight == pytest.approx(2 / len(run), rel=0.01)


def test_every_constructor_goes_by_label():
    names = ["all", "b", "c"]  # a state may have the name of a margin
    expected = Chain.from_rates(SOURCE.rates, labels=names)

    def shuffled(matrix):
        return pd.DataFrame(matrix, names, names).iloc[[1, 2, 0], ::-1]

    flux = shuffled(expected.flux.toarray())
    stationary = dict(zip(names, expected.stationary, strict=True))
    assert_same_chain(Chain.from_rates(shuffled(SOURCE.rates)), expected)
    assert_same_chain(Chain.from_rates(shuffled(SOURCE.rates), labels=names), expected)
    assert_same_chain(Chain.from_rates(pd.DataFrame(SOURCE.rates, columns=names)), expected)
    assert_same_chain(Chain.from_flux(flux, stationary), expected)
    assert_same_chain(Chain.from_graph(flux, stationary), expected)
    T = np.eye(3) + SOURCE.rates / 4
    expected = Chain.from_transition_matrix(T, labels=names)
    assert_same_chain(Chain.from_transition_matrix(shuffled(T)), expected)


def test_probabilities_from_a_crosstab_with_margins():
    table = pd.crosstab(RUN[:-1], RUN[1:])
    table += table.T.to_numpy()
    T = table.div(table.sum(axis=1), axis=0)
    expected = Chain.from_transition_matrix(T)
    T.loc["All"] = table.sum() / table.sum().sum()
    assert_same_chain(Chain.from_transition_matrix(T), expected)


@pytest.mark.parametrize("build", [Chain.from_graph, Chain.from_rates, chain_from_counts])
@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        (["a", "b"], ["x", "y"], "share no name"),
        (["a", "a"], ["a", "b"], "more than one row"),
        (None, ["1", "0"], "out of order"),
    ],
)
def test_names_that_do_not_match(build, rows, columns, cause):
    with pytest.raises(InputError, match=cause):
        build(pd.DataFrame([[0, 1], [1, 0]], rows, columns))


@pytest.mark.parametrize("states", [[0, 1, 1], [1, 1, 2], [-3, 5, 10**9]])
@pytest.mark.parametrize("dtype", [int, float, object, str])
def test_minus_one_must_be_explained(states, dtype):
    noise = np.random.default_rng(0).random(len(RUN)) < 0.1
    run = np.where(noise, -1, np.array(states)[RUN]).astype(dtype)
    for call in Chain.from_trajectories, implied_timescales:
        with pytest.raises(InputError, match='minus_one="missing"'):
            call(run)
    expected = Chain.from_trajectories(np.ma.array(run, mask=noise))
    chain = Chain.from_trajectories(run, minus_one="missing")
    assert_same_chain(chain, expected)
    assert chain.dropped_frames == noise.sum() and not len(chain.dropped_states)
    scan = implied_timescales(run, [1], m=1, minus_one="missing")
    assert scan.timescales[0] == pytest.approx(expected.timescales())

    counted = Chain.from_trajectories(run, minus_one="state")
    assert len(counted) == len(expected) + 1
    model = compress(counted, len(counted))
    assert not model.transform(run).mask.any()
    assert_array_equal(model.transform(run, minus_one="missing").mask, noise)


def test_minus_one_in_counts_and_reports(tmp_path):
    run = np.where(np.arange(len(RUN)) % 17 == 0, -1, RUN)
    table = pd.crosstab(run[:-1], run[1:])
    with pytest.raises(InputError, match="minus_one"):
        chain_from_counts(table)
    with pytest.raises(InputError, match="'missing' or 'state'"):
        Chain.from_trajectories(RUN, minus_one="drop")
    chain = Chain.from_trajectories(run, minus_one="missing")
    assert_same_chain(chain_from_counts(table, minus_one="missing"), chain)
    plots.write_report(compress(chain, 2), tmp_path / "r.html", trajectories=run)
    assert "Choice of lag" in (tmp_path / "r.html").read_text(encoding="utf-8")


TIMES = np.r_[0:1000, 0:1200, 1500:2300] * 0.2  # a restart, then a jump
FEATURE = RUN + np.random.default_rng(0).normal(0, 0.1, len(RUN))


@pytest.mark.parametrize("as_index", [False, True])
def test_times_give_dt_and_the_breaks(as_index):
    table = pd.DataFrame({"frame": np.arange(3000), "Time (ps)": TIMES, "x": FEATURE})
    if as_index:
        table = table.set_index("Time (ps)")
    runs = np.split(FEATURE, [1000, 2200])
    expected = learn_kinetics(runs, 3, lag=2, dt=0.2, rng=0)
    found = learn_kinetics(table, 3, lag=2, rng=0)
    assert found.dt == 0.2 and found.feature_names.tolist() == ["x"]
    assert_same_chain(found.model.full, expected.model.full)
    rows = [[0, 1000, 2200][run] + row for run, row in expected.representatives]
    assert found.representatives.tolist() == [[0, row] for row in rows]
    marks = np.ma.concatenate([expected.transform(run) for run in runs])
    assert found.transform(table).tolist() == expected.transform(table).tolist() == marks.tolist()
    assert learn_kinetics(table, 3, lag=2, dt=7, rng=0).model.full.lag == 14


def test_times_beside_discrete_states():
    table = pd.DataFrame({"time": TIMES, "state": RUN})
    expected = Chain.from_trajectories(np.split(RUN, [1000, 2200]), 2, dt=0.2)
    assert_same_chain(Chain.from_trajectories(table, 2), expected)
    assert implied_timescales(table, [2], m=1).timescales[0] == pytest.approx(expected.timescales())


def test_frames_must_be_evenly_spaced():
    table = pd.DataFrame({"time": TIMES, "x": FEATURE})
    with pytest.raises(InputError, match=r"0\.2 apart in one trajectory and 0\.4"):
        learn_kinetics([table, table[::2]], 2, lag=1)
    table["time"] = np.random.default_rng(0).exponential(size=3000).cumsum()
    with pytest.raises(InputError, match="equal steps"):
        learn_kinetics(table, 2, lag=1)


def test_one_lag_too_long_is_nan():
    scan = implied_timescales(RUN, [2, 2999, 5000], m=1)
    assert scan.timescales[0] == pytest.approx(Chain.from_trajectories(RUN, 2).timescales())
    assert np.isnan(scan.timescales[1:]).all()
    assert plots.plot_implied_timescales(scan).axes[0].lines
    with pytest.raises(InputError, match="too long"):
        implied_timescales(RUN, [5000])


@pytest.mark.parametrize("labels", [["x", "y", "z"], [7, 3, 5], [(0, 1), "b", 2]])
def test_labels_come_back_from_deeptime(labels):
    pytest.importorskip("deeptime")
    msm = Chain.from_rates(SOURCE.rates, labels=labels).to_deeptime(0.1)
    assert Chain.from_deeptime(pickle.loads(pickle.dumps(msm))).labels.tolist() == labels
    assert set(compress(msm, 2).labels.tolist()) < set(labels)


def test_a_pickle_holds_no_solver():
    time = SOURCE.mfpt(0, 2)
    assert b"Laplacian" not in pickle.dumps(SOURCE)
    assert pickle.loads(pickle.dumps(SOURCE)).mfpt(0, 2) == time


@pytest.mark.parametrize("call", [learn_kinetics, compress, implied_timescales])
def test_a_mistyped_keyword_names_the_function(call):
    with pytest.raises(TypeError, match=call.__name__):
        call(RUN, 2, weihgts=None)
