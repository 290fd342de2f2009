"""`colsel markov` gives what the library does, and refuses options that do not go together."""

import json

import numpy as np
import pandas as pd
import pytest

from colsel import gallery, io
from colsel.markov import Chain, bootstrap, compress, lump


def answer(done):
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def failure(done):
    assert done.exit_code and "Traceback" not in done.output and "COLSEL_" not in done.output
    return done.stderr


@pytest.fixture
def rate_file(tmp_path, rates, chain):
    pd.DataFrame(rates, chain.labels, chain.labels).to_csv(tmp_path / "rates.csv")
    return tmp_path / "rates.csv"


@pytest.fixture
def walk_file(tmp_path, walk):
    np.save(tmp_path / "walk.npy", walk)
    return tmp_path / "walk.npy"


def test_markov_uses_the_names_in_the_file(run, rate_file, chain, tmp_path):
    outputs = ["-o", tmp_path / "r.csv", "--field", "chain.rates", "--json", "--model", "induced"]
    found = answer(run("markov", rate_file, "-k", 3, "--include", "s5", *outputs))
    model = compress(chain, 3, include=["s5"])
    assert found["labels"] == model.labels.tolist() and found["indices"] == model.indices.tolist()
    assert found["error"] == pytest.approx(model.error)
    np.testing.assert_allclose(found["rates"], model.chain.rates)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "r.csv", index_col=0), model.chain.rates)
    assert "'5'" in failure(run("markov", rate_file, "-k", 3, "--include", 5))
    assert "3 of 12 states" in run("markov", rate_file, "--timescale", 100).stdout


def test_markov_names_the_flag_that_goes_on(run, write):
    apart = write("apart.txt", "a b\nb c\nx y\n")
    assert "--largest-component" in failure(run("markov", apart, "-k", 1))
    assert answer(run("markov", apart, "-k", 1, "--largest-component", "--json"))["n"] == 3
    assert answer(run("markov", apart, "-k", 2, "--json"))["timescales"]["lower"] == [None]
    driven = write("driven.txt", "-3 2 1\n1 -3 2\n2 1 -3\n")
    assert not answer(run("markov", driven, "-k", 2, "--json"))["reversible"]
    assert "made reversible" in run("markov", driven, "-k", 2, "--reversibilize").stdout


def test_markov_on_trajectories_with_a_report(run, walk, tmp_path, write):
    np.save(tmp_path / "a.npy", 10 * walk)
    files = [tmp_path / "a.npy", write("b.txt", "5\n" * 30)]
    places = write("xy.csv", "state,x,y\n" + "".join(f"{10 * i},{i},{i % 4}\n" for i in range(12)))
    report = ["--report", tmp_path / "r.html", "--coordinates", places]
    found = answer(run("markov", *files, "--lag", 10, "--dt", 0.2, "-k", 3, "--json", *report))
    model = lump(Chain.from_trajectories(10 * walk, 10, dt=0.2), 3)
    assert found["labels"] == model.labels.tolist() and found["error"] == pytest.approx(model.error)
    assert found["dropped_states"] == [5] and found["dropped_frames"] == 30 and found["lag"] == 2
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Choice of lag" in page and "Test against the trajectories" in page
    assert found["ck_test"]["passed"] and "95% interval" in page


def test_markov_on_features(run, walk, tmp_path):
    pytest.importorskip("deeptime")
    frames = np.eye(3)[walk // 4, :2] + np.random.default_rng(0).normal(0, 0.1, (len(walk), 2))
    np.save(path := tmp_path / "frames.npy", frames)
    assert "--as features" in failure(run("markov", path, "-k", 3))
    options = ["--as", "features", "--lag", 5, "--cells", 30, "--plot", tmp_path / "r.png"]
    found = answer(run("markov", path, "-k", 3, *options, "--json"))
    expected = Chain.from_trajectories(walk // 4, 5).timescales(2)
    np.testing.assert_allclose(found["timescales"]["lower"], expected, 0.05)


def test_the_default_is_sets_and_k_is_chosen(run, rate_file, chain, tmp_path):
    found = answer(run("markov", rate_file, "--json", "-o", tmp_path / "model.npz"))
    assert found["model"] == "sets" and found["states"] == [4, 4, 4]
    np.testing.assert_allclose(found["timescales"]["coarse"], chain.timescales(2), rtol=0.01)
    np.testing.assert_allclose(found["rates"], io.load(tmp_path / "model.npz").chain.rates)
    assert "lifetime (ms)" in run("markov", rate_file, "--time-unit", "ms").stdout


@pytest.mark.parametrize("option", ["--refine", "--weights=population", "--model=induced"])
def test_an_option_of_the_induced_model_gives_it(run, rate_file, option):
    found = answer(run("markov", rate_file, "-k", 3, option, "--json"))
    assert {"spectral_error", "errors", "stop_reason"} < set(found)
    summary = run("markov", rate_file, "-k", 3, option).stdout
    assert "share as last pick" in summary and "population  " not in summary
    assert "for sets" in failure(run("markov", rate_file, "-k", 3, option, "--min-population", 0))
    assert "give -k" in failure(run("markov", rate_file, option))


def test_the_floor_and_the_start(run, tmp_path):
    chain = gallery.birth_death(30, decades=10)
    io.save(chain, path := tmp_path / "chain.npz")
    start = int(chain.stationary.argmin())
    for flags, options in [
        (["--min-population", 0], {"min_population": 0}),
        (["--start", start, "--plot", tmp_path / "p.png"], {"start": start}),
    ]:
        found = answer(run("markov", path, "-k", 4, "--json", *flags))
        assert found["labels"] == lump(chain, 4, **options).labels.tolist()


def test_own_sets_averages_and_pathways(run, rate_file, chain, write, tmp_path):
    names = np.repeat(["open", "half", "shut"], 4)
    rows = [f"s{i},{names[i]}\n" for i in reversed(range(12))]
    sets = write("sets.csv", "state,set\n" + "".join(rows))
    sizes = write("size.txt", "".join(f"{i}\n" for i in range(12)))
    flags = ["--sets", sets, "--average", sizes, "--pathways", "open", "shut"]
    files = ["-o", tmp_path / "sets.out.csv", "--report", tmp_path / "r.html"]
    found = answer(run("markov", rate_file, *flags, *files, "--json"))

    model = lump(chain, assignments=names)
    assert found["names"] == ["half", "open", "shut"]
    np.testing.assert_allclose(found["averages"]["size"], model.average(np.arange(12)))
    assert found["reaction"]["rate"] == pytest.approx(1 / model.chain.mfpt("open", "shut"))
    assert found["reaction"]["paths"] == [["open", "shut"], ["open", "half", "shut"]]
    table = pd.read_csv(tmp_path / "sets.out.csv")
    np.testing.assert_allclose(table["mean size"], found["averages"]["size"])
    assert "open → half → shut" in (tmp_path / "r.html").read_text("utf-8")


def test_error_bars_frames_and_averages_by_frame(run, walk_file, walk, tmp_path):
    values = np.random.default_rng(0).normal(walk)
    np.save(tmp_path / "rmsd.npy", values)
    flags = ["--error-bars", "--average", tmp_path / "rmsd.npy", "--frames", tmp_path / "f.csv"]
    found = answer(run("markov", walk_file, "--lag", 5, "--dt", 0.1, "-k", 3, *flags, "--json"))

    model = lump(Chain.from_trajectories(walk, 5, dt=0.1), 3)
    errors = bootstrap(model, walk)
    np.testing.assert_allclose(found["intervals"]["rates"]["upper"], errors.rates.upper)
    assert found["visits"] == errors.visits.tolist()
    frames = pd.read_csv(tmp_path / "f.csv")
    assert frames["macrostate"].tolist() == model.assignments[walk].tolist()
    means = pd.Series(values).groupby(frames["macrostate"]).mean()
    np.testing.assert_allclose(found["averages"]["rmsd"], means)


@pytest.mark.parametrize("sequence", ["GGGGAAAACCCCAUAUGGGG", "GCGTCGCTTTTGCGACGC"])
def test_from_a_sequence_to_a_population_plot(run, tmp_path, sequence):
    pytest.importorskip("RNA")
    files = ["--plot", tmp_path / "p.svg", "-o", tmp_path / "m.npz"]
    found = answer(run("markov", "--sequence", sequence, "-k", 4, "--json", *files))
    open_chain = "." * len(sequence)
    assert open_chain in found["labels"] and open_chain in (tmp_path / "p.svg").read_text("utf-8")
    model = io.load(tmp_path / "m.npz")
    assert model.full.labels[model.start.argmax()] == open_chain
    assert "--window over 1," in failure(run("markov", "--sequence", sequence, "--window", 1))


def test_mistakes_are_named(run, rate_file, write, tmp_path):
    short = write("short.csv", "state,set\ns0,a\ns1,b\n")
    for flags, message in [
        (["--error-bars"], "needs trajectories"),
        (["--frames", tmp_path / "f.txt"], "must end in .csv"),
        (["--frames", rate_file], "would replace an input"),
        (["--sets", short, "-o", short], "would replace an input"),
        (["--sets", short], "no row for state 's2'"),
        (["--average", write("few.txt", "1\n2\n")], "2 rows, but the chain has 12"),
        (["--pathways", 0, 7], "numbered 0 to 2"),
        (["--pathways", "s0", "s1"], "at both ends"),
        (["--start", "nowhere"], "not a state"),
        (["--sequence", "GGGAAACCC"], "either FILE or --sequence"),
        (["--window", 3], "are for --sequence"),
    ]:
        assert message in failure(run("markov", rate_file, *flags))


def test_fates_of_a_chain_that_drains(run, write, tmp_path):
    path = write("rates.csv", "from,to,rate\nA,B,2\nB,A,4\nB,wanted,1\nB,waste,3\n")
    files = ["--fates", tmp_path / "fates.csv", "--report", tmp_path / "r.html"]
    flags = ["-k", 3, "--start", "A", "--pathways", "A", "wanted", "--json"]
    found = answer(run("markov", path, *flags, *files))
    ends = [found["labels"][a] for a in found["fates"]["sets"]]
    shares = dict(zip(ends, found["fates"]["shares"], strict=True))
    assert not found["reversible"] and shares == pytest.approx({"wanted": 0.25, "waste": 0.75})
    table = pd.read_csv(tmp_path / "fates.csv", index_col="state")
    assert table.loc["B", f"to {found['labels'].index('waste')}"] == pytest.approx(0.75)


def test_a_walk_that_circulates(run, tmp_path):
    walk = np.cumsum(np.random.default_rng(0).random(20_000) < 0.2) % 6
    np.save(path := tmp_path / "ring.npy", walk)
    found = answer(run("markov", path, "-k", 6, "--json", "--report", tmp_path / "r.html"))
    assert not found["reversible"] and found["ck_test"]["passed"]
    np.testing.assert_allclose(found["intervals"]["lifetimes"]["lower"], 4.7, rtol=0.1)
    assert "period" in run("markov", path, "-k", 3).stdout
    assert answer(run("markov", path, "-k", 3, "--reversible", "--json"))["reversible"]


def test_an_anndata_file(run, tmp_path):
    anndata = pytest.importorskip("anndata")
    chain = gallery.branching_cells(300, fates=2).chain
    cells = pd.DataFrame(index=pd.Index([f"cell{i}" for i in range(300)], dtype=object))
    adata = anndata.AnnData(obs=cells, var=cells[:1])
    adata.obsp["T_fwd"] = chain.transition_matrix
    adata.write_h5ad(tmp_path / "cells.h5ad")
    found = answer(run("markov", tmp_path / "cells.h5ad", "-k", 2, "--json"))
    assert found["labels"] == [f"cell{i}" for i in lump(chain, 2).indices]
