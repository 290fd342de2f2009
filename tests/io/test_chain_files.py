"""A chain from each kind of file, with its meaning worked out or asked for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from colsel import InputError
from colsel.io import export_csv, read_chain, read_trajectories, save
from colsel.markov import Chain, compress


@pytest.fixture
def stored(tmp_path):
    def store(matrix, fmt="%.18e"):
        np.savetxt(tmp_path / "m.txt", matrix, fmt)
        return tmp_path / "m.txt"

    return store


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda R: R, "read as rates"),
        (lambda R: R.T, "column = from"),
        (lambda R: -R, "Laplacian"),
        (lambda R: R - np.diag(R.diagonal()), "diagonal is rebuilt"),
        (lambda R: R - np.diag(R.diagonal() / 2), "diagonal is rebuilt"),
        (lambda R: R + np.eye(12), "probabilities"),
        (lambda R: R.T + np.eye(12), "column = from"),
    ],
)
@pytest.mark.parametrize(("fmt", "tolerance"), [("%.18e", 1e-12), ("%.3e", 5e-3)])
def test_the_meaning_that_fits_is_used_and_said(stored, rates, change, said, fmt, tolerance):
    chain = read_chain(stored(change(rates), fmt))
    assert_allclose(chain.rates, rates, tolerance)
    assert said in "; ".join(chain.notes)
    assert (chain.mismatch > 1e-6) == (fmt == "%.3e")


def test_two_meanings_need_the_flag(stored):
    jumps = stored([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]])
    with pytest.raises(InputError, match="--as probabilities or --as rates"):
        read_chain(jumps)
    assert read_chain(jumps, kind="rates").lag is None
    assert read_chain(jumps, kind="probabilities", lag=10).rates[0, 1] == pytest.approx(0.1)
    counts = stored(np.full((5, 5), 2) + 10 * np.eye(5), "%d")
    with pytest.raises(InputError, match="--as counts or --as graph"):
        read_chain(counts)
    assert read_chain(counts, kind="counts").transition_matrix[0, 0] == pytest.approx(0.6)


def test_a_flag_that_does_not_fit_is_an_error(stored, rates):
    with pytest.raises(InputError, match="from_rates"):
        read_chain(stored(rates), kind="probabilities")
    with pytest.raises(InputError, match="from_transition_matrix"):
        read_chain(stored(rates + np.eye(12)), kind="rates")
    with pytest.raises(InputError, match="--lag"):
        read_chain(stored(rates), lag=5)
    with pytest.raises(InputError, match="--temperature"):
        read_chain(stored(rates), temperature=1)


def test_names_are_kept_and_columns_follow_them(tmp_path, chain):
    frame = pd.DataFrame(chain.rates, chain.labels, chain.labels).iloc[:, ::-1]
    frame.to_csv(tmp_path / "named.csv", index_label="state")
    export_csv(chain, tmp_path / "own.csv", "rates")
    save(compress(chain, 2), tmp_path / "model.npz")
    edges = frame.stack().rename_axis(["from", "to"]).rename("k").reset_index()
    edges[edges.k > 0].to_csv(tmp_path / "edges.csv")
    for name in ("named.csv", "own.csv", "model.npz", "edges.csv"):
        found = read_chain(tmp_path / name)
        order = found.positions(chain.labels)
        assert_allclose(sparse.csr_array(found.rates)[order][:, order].toarray(), chain.rates)


def test_a_million_states_stay_sparse(tmp_path):
    n = 10**6
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n), format="csr")
    sparse.save_npz(tmp_path / "line.npz", line, compressed=False)
    assert read_chain(tmp_path / "line.npz").rates.nnz == 3 * n - 2


def test_pathsample(tmp_path, write):
    minima = np.array([[-5.0, 2, 4], [-4, 3, 1], [-4.5, 1, 2]])
    saddles = np.array([[-1.0, 1, 1, 1, 2], [-2, 2, 2, 2, 1], [0, 1, 1, 3, 3], [-3, 0, 1, 2, 3]])
    for name, rows in (("min.data.gz", minima), ("ts.data", saddles)):
        write(name, "".join("  ".join(map(str, row)) + " 1.0 1.0 1.0\n" for row in rows))
    T, expected = 0.05, np.zeros((3, 3))
    for E, S, h, *ends in saddles[saddles[:, 3] != saddles[:, 4]]:
        for i, j in (np.array(ends, int) - 1, np.array(ends[::-1], int) - 1):
            attempt = minima[i, 2] / h * np.exp((minima[i, 1] - S) / 2) / (2 * np.pi)
            expected[i, j] += attempt * np.exp((minima[i, 0] - E) / T)
    chain = read_chain(tmp_path, temperature=T)
    assert chain.labels.tolist() == [1, 2, 3]
    assert_allclose(chain.rates.toarray(), expected - np.diag(expected.sum(axis=1)), 1e-12)
    with pytest.raises(InputError, match="--temperature"):
        read_chain(tmp_path)
    with pytest.raises(InputError, match="double precision"):
        read_chain(tmp_path, temperature=1e-3)
    write("ts.data", "0.0 1.0 1 0 1\n")
    with pytest.raises(InputError, match="from 1 to 3"):
        read_chain(tmp_path, temperature=1)


def test_barriers(write):
    path = write("rna.rts", "  0.9  0.1  0\n  0.25  0.5  0.25\n  0  0.2  0.8\n")
    assert read_chain(path).labels.tolist() == [1, 2, 3]
    bar = write("rna.bar", "  GGAACC\n 1 ((..)) -2.0 0 5\n 2 (....) -1 1 2\n 3 ...... 0.0 1 1\n")
    for chain in (read_chain(path), read_chain(bar)):
        assert chain.labels.tolist() == ["((..))", "(....)", "......"] and chain.lag is None
        assert_allclose(chain.rates[1], [0.25, -0.5, 0.25])


STATES = [7, 7, 2, 9, 2, 7, 9, 9, 2, 2, 7, 2]
LINES = "".join(f"{state}\n" for state in STATES)


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "# clustered\n#@ radius = 3\n" + LINES,
        "state\n" + LINES,
        LINES.replace("\n", ".0e+00\n"),
        LINES.replace("\n", " "),
        "state,time\n" + "".join(f"{state},{i / 10}\n" for i, state in enumerate(STATES)),
        pd.Series(STATES, name="cluster").to_csv(),
    ],
)
def test_layouts_of_a_trajectory(write, text):
    chain = read_chain(write("run.txt.gz", text), lag=2, dt=0.5)
    expected = Chain.from_trajectories(STATES, 2, dt=0.5)
    assert chain.labels.tolist() == [2, 7, 9] and chain.labels.dtype.kind == "i"
    assert_allclose(chain.rates.toarray(), expected.rates.toarray())


def test_several_trajectories(tmp_path, write):
    np.savez(tmp_path / "runs.npz", a=STATES, b=STATES[:5])
    sources = [
        [write("a.txt", LINES), write("b.txt", LINES[:10])],
        tmp_path / "runs.npz",
        write(
            "both.csv",
            pd.DataFrame(
                {"a": pd.Series(STATES), "b": pd.Series(STATES[:5], dtype="Int64")}
            ).to_csv(),
        ),
    ]
    for source in sources:
        runs = read_trajectories(source)
        assert [np.ma.compressed(run).tolist() for run in runs] == [STATES, STATES[:5]]
    assert read_trajectories(write("gap.txt", "1\nNA\n-2\n"))[0].tolist() == [1, None, -2]
    named = read_trajectories(write("n.csv", "state\nhalf open\nshut\nhalf open\n"))
    assert named[0].tolist() == ["half open", "shut", "half open"]


def test_two_columns_that_could_be_either_are_asked_about(write):
    path = write("run.txt", "".join(f"{i} {state}\n" for i, state in enumerate(STATES)))
    with pytest.raises(InputError, match="--as trajectories or --as graph"):
        read_chain(path)
    assert len(read_chain(path, kind="trajectories")) == 3
    assert len(read_chain(path, kind="graph")) == 12
    with pytest.raises(InputError, match="equal steps"):
        read_chain(write("run.csv", "time,state\n0,a\n1,b\n2,a\n9,b\n"))


@pytest.mark.parametrize("margins", [None, "All", "Total"])
@pytest.mark.parametrize("names", [list("abcdz"), [0, 1, 2, 3, 9], [5, 4, 30, 2, 1]])
@pytest.mark.parametrize("last", [[], [4]])
def test_a_crosstab_is_read_by_name(write, names, margins, last):
    """The first state is never entered and the last never left, so the two axes differ."""
    inner = np.random.default_rng(0).integers(1, 4, 200)
    run = np.array(names)[[0, *inner, *last]]
    table = pd.crosstab(run[:-1], run[1:], margins=bool(margins), margins_name=margins or "All")
    chain = read_chain(write("crosstab.csv", table.to_csv()), lag=1)
    expected = Chain.from_trajectories(run, 1)
    assert_allclose(chain.stationary[chain.positions(expected.labels)], expected.stationary)


@pytest.mark.parametrize(
    "text",
    [
        "state,1,2\n1,0.9,0.1\n2,0.205,0.795\n",
        "state,2.0,1.0\n1.0,0.1,0.9\n2.0,0.795,0.205\n",
        ",1,2\n1,90,10\n2,20.5,79.5\n",
        "1 0.9 0.1\n2 0.205 0.795\n",
    ],
)
def test_numbered_states_and_percentages(write, text):
    chain = read_chain(write("p.csv", text), row_names=None if "," in text else 0)
    assert chain.labels.tolist() == [1, 2]
    assert_allclose(chain.transition_matrix, [[0.9, 0.1], [0.205, 0.795]])


def test_minus_one_is_missing_or_a_state_as_told(write):
    path = write("run.txt", "0\n0\n-1\n1\n0\n1\n1\n-1\n0\n")
    assert read_chain(path, minus_one="missing").labels.tolist() == [0, 1]
    assert read_chain(path, minus_one="state").labels.tolist() == [-1, 0, 1]
