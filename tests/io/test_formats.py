"""The files that other programs write, read by what they say of themselves."""

import bz2
import json
import lzma
import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

from colsel import InputError, io
from colsel.io.cells import Reading
from colsel.io.trajectories import read_features

ROWS = " 0.0 1.5 -2\n 0.5 2.5 -3\n 1.0 0.5 -1\n"
GRACE = '# gmx\n@    xaxis  label "Time (ps)"\n@TYPE xy\n@ s0 legend "a"\n@ s1 legend "b"\n'
TIMED = {
    "COLVAR": "#! FIELDS time a b\n" + ROWS,
    "gyrate.xvg": GRACE + ROWS + "&\n",
    "saved.txt": "# Time (ps) a b\n" + ROWS,
    "frames.csv": "a,time_ns,b\n1.5,0,-2\n2.5,0.5,-3\n0.5,1,-1\n",
}


@pytest.mark.parametrize("name", TIMED)
def test_times_are_no_data_and_give_the_step(write, name):
    path = write(name, TIMED[name])
    matrix = io.read_matrix(path)
    assert matrix.column_labels.tolist() == ["a", "b"] and "holds times" in matrix.notes[0]
    found = read_features([path], Reading())
    assert found.dt == 0.5
    assert found.runs[0].tolist() == matrix.values.tolist() == [[1.5, -2], [2.5, -3], [0.5, -1]]
    assert io.read_matrix(path, columns=[0, 1, 2]).values.shape == (3, 3)


@pytest.mark.parametrize(
    "text",
    [
        TIMED["COLVAR"] + "#! FIELDS time a b\n 1.5 7 7\n 2.0 8 8\n",
        TIMED["COLVAR"] + "#! FIELDS time a b\n 1.0 7 7\n 1.5 8 8\n",
        GRACE + ROWS + "&\n 1.5 7 7\n 2.0 8 8\n&\n",
        "time a b\n" + ROWS + "# again\n 0 7 7\n 0.5 8 8\n",
        "time a b\n" + ROWS + " 9 7 7\n 9.5 8 8\n",
    ],
)
def test_a_restart_begins_a_new_trajectory(write, text):
    found = read_features([write("run", text)], Reading())
    assert [run[:, 0].tolist() for run in found.runs] == [[1.5, 2.5, 0.5], [7, 8]]
    assert found.dt == 0.5


def test_a_column_may_name_the_runs(write):
    runs = io.read_trajectories(write("runs.csv", "replica,state\n0,a\n0,b\n1,b\n1,b\n"))
    assert [run.tolist() for run in runs] == [["a", "b"], ["b", "b"]]


def test_names_may_start_as_comments_do(write):
    edges = io.read_edges(write("e.txt", "# who\n@ann @bob\n@bob @cat\ndan @ann\n"))
    assert edges.row_labels.tolist() == ["@ann", "@bob", "@cat", "dan"]
    for text in ("#1,1,2\n#2,3,4\nlast,5,6\n", "id,x,y\n#1,1,2\n#2,3,4\n3,5,6\n"):
        matrix = io.read_matrix(write("t.csv", text), row_names=0)
        assert matrix.values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_fields_that_change_are_refused(write):
    with pytest.raises(InputError, match="fields time a b"):
        io.read_matrix(write("COLVAR", TIMED["COLVAR"] + "#! FIELDS time b a\n" + ROWS))


def test_a_periodic_field_becomes_its_cosine_and_sine(write):
    path = write("COLVAR", "#! FIELDS time a b\n#! SET min_b -pi\n#! SET max_b pi\n" + ROWS)
    (run,) = read_features([path], Reading()).runs
    assert_allclose(run[:, 1] + 1j * run[:, 2], np.exp([-2j, -3j, -1j]))


def test_a_frame_that_is_dropped_ends_its_trajectory(write):
    path = write("run.csv", "a,b\n5,2\n3,4\n,1\n4,6\n")
    runs = read_features([path], Reading(missing="drop")).runs
    assert [run.tolist() for run in runs] == [[[5, 2], [3, 4]], [[4, 6]]]


def test_timescales_come_in_the_unit_of_the_file(run, write):
    rng = np.random.default_rng(0)
    well = np.cumsum(rng.random(20_000) < 0.02) % 2
    lines = (f" {i / 2} {x:.3f}\n" for i, x in enumerate(well + rng.normal(0, 0.1, len(well))))
    path = write("COLVAR", "#! FIELDS time d\n" + "".join(lines))
    found = json.loads(
        run("markov", path, "--as", "features", "--lag", 2, "-k", 2, "--json").stdout
    )
    assert found["timescales"]["lower"][0] == pytest.approx(-0.5 / np.log(0.96), 0.1)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("K.matrixmarket", bytes),
        ("K.mtx.txt", bytes),
        ("K.bz2", bz2.compress),
        ("K.xz", lzma.compress),
    ],
)
def test_the_banner_comes_before_the_ending(write, name, pack):
    text = b"%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 1.5D+02\n2 1 3\n"
    assert io.read_matrix(write(name, pack(text))).values.toarray().tolist() == [[150, 3], [3, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "3 2 1\n2 0.5\n1 0.5 3 4\n2 4\n",
        "3 2 11\n9 2 0.5\n9 1 0.5 3 4\n9 2 4\n",
        "3 2 111 2\n7 8 9 2 0.5\n7 8 9 1 0.5 3 4\n7 8 9 2 4\n",
    ],
)
def test_metis_with_weights(write, text):
    graph = io.read_matrix(write("g.graph", text)).values
    assert graph.toarray().tolist() == [[0, 0.5, 0], [0.5, 0, 4], [0, 4, 0]]


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm(tmp_path, zero_based):
    X = np.array([[1.5, 0, 2], [0, 3, 0]])
    dump_svmlight_file(X, [1, -1], str(tmp_path / "a1a"), zero_based=zero_based, comment="two")
    assert np.array_equal(io.read_matrix(tmp_path / "a1a").values.toarray(), X)
    assert io.read_matrix(tmp_path / "a1a", variable="targets").values.tolist() == [[1], [-1]]


def test_excel(tmp_path):
    frame = pd.DataFrame([[0.1 + 0.7, 2], [1 / 4, 5]], ["NA", "b"], ["x", "y"])
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        frame.to_excel(book, sheet_name="data", startrow=2)
        book.sheets["data"]["A1"] = "Results"
        (2 * frame).to_excel(book, sheet_name="twice")
    with pytest.raises(InputError, match=r"'data', 'twice'.*--variable"):
        io.read_matrix(path)
    matrix = io.read_matrix(path, variable="data")
    assert_allclose(matrix.values, frame, 1e-15)
    assert (matrix.row_labels.tolist(), matrix.column_labels.tolist()) == (["NA", "b"], ["x", "y"])


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_networkx(tmp_path, delimiter):
    graph = nx.cycle_graph(4)
    graph.add_edge(0, 2, colour="dark red", weight=np.float64(2.5))
    nx.write_edgelist(graph, tmp_path / "g.txt", delimiter=delimiter)
    assert_allclose(io.read_matrix(tmp_path / "g.txt").values.toarray(), nx.to_numpy_array(graph))
    assert_allclose(io.read_chain(tmp_path / "g.txt").stationary, 0.25)


def test_konect_keeps_two_sides_apart(write):
    edges = io.read_edges(write("out.x", "% bip posweighted\n% 2 2 1\n1 1 3 900\n2 1 4 901\n"))
    assert edges.row_labels.tolist() == ["left 1", "left 2", "right 1"]
    assert edges.values.toarray().tolist() == [[0, 0, 3], [0, 0, 4], [3, 4, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "from,to,kf,kr\na,b,2,5\n",
        "k_off (1/s),To State,From State,k_on (1/s)\n5,b,a,2\n",
        "from,to,rate (1/s),remark\na,b,2,fast\nb,a,5,\n",
        "Source,Target,Type,Id,Weight\na,b,Directed,0,2\nb,a,Directed,1,5\n",
    ],
)
def test_headings_say_what_an_edge_list_holds(write, text):
    rates = io.read_chain(write("e.csv", text)).rates
    assert_allclose(rates.toarray(), [[-2, 2], [5, -5]])


@pytest.mark.parametrize("heading", ["rate", "Rate (1/s)", "k [s^-1]", "rate_per_s"])
def test_rates_have_a_direction_whatever_their_unit(write, heading):
    edges = io.read_edges(write("e.csv", f"from,to,{heading}\na,b,2\n"))
    assert edges.values.toarray().tolist() == [[0, 2], [0, 0]]


def test_the_names_that_barriers_writes(write):
    rates = np.array([[0.9, 0.1], [0.3, 0.7]])
    paths = [
        write("rates.out", "0.9 0.1\n0.3 0.7\n"),
        write("rates.bin", np.int32(2).tobytes() + rates.tobytes("F")),
    ]
    assert io.read_chain(paths[0]).labels.tolist() == [1, 2]
    paths.append(write("rna.bar", "  GGAACC\n 1 ((..)) -2.0 0 5\n 2 ...... 0.0 1 1\n"))
    for chain in map(io.read_chain, paths):
        assert chain.labels.tolist() == ["((..))", "......"]
        assert_allclose(chain.stationary, [0.75, 0.25])
    write("other.bar", "  GGAACC\n")
    with pytest.raises(InputError, match=r"no other \.bar"):
        io.read_chain(paths[2])


@pytest.mark.parametrize("head", ["", "subject\trelation\tobject\n"])
def test_triples_of_names(run, write, head):
    path = write("facts.tsv", head + "cat\teats\tfish\nfish\teats\tworm\ncat\tsees\tworm\n")
    found = io.read_tensor(path)
    names = [
        labels[at].tolist()
        for labels, at in zip(found.mode_labels, found.values.coords, strict=True)
    ]
    assert sorted(map(" ".join, zip(*names, strict=True))) == [
        "cat eats fish",
        "cat sees worm",
        "fish eats worm",
    ]
    assert "Mode 1: sees" in run("tensor", path, "-k", 1, "--include", "1:sees").stdout
    fibre = ["--form", "satellite", "--include", "1:cat:worm"]
    assert "[cat,:,worm]" in run("tensor", path, "-k", 1, *fibre).stdout


def test_numbers_in_a_triple_are_names_but_a_slip_is_not(write):
    found = io.read_tensor(write("t.txt", "17 is_a 42\n17 has 5\n"))
    assert found.values.shape == (1, 2, 2) and found.mode_labels[2].tolist() == [5, 42]
    with pytest.raises(InputError, match="line 3 has 'l'"):
        io.read_tensor(write("t.csv", "1,1,1,2\n1,2,1,2\n2,l,1,2\n"))


@pytest.mark.parametrize("width", [499, 501])
@pytest.mark.parametrize("mark", [",", " "])
def test_wide_tables(tmp_path, width, mark):
    values = np.random.default_rng(0).normal(size=(5, width))
    np.savetxt(path := tmp_path / "wide.txt", values, delimiter=mark)
    assert np.array_equal(io.read_matrix(path).values, values)
    path.write_text(path.read_text() + "1\n")
    with pytest.raises(InputError, match="line 6 has 1 cells"):
        io.read_matrix(path)


def test_a_mistyped_keyword_names_the_function():
    for name in set(io.__all__) - {"Matrix", "export_csv", "save", "load"}:
        with pytest.raises(TypeError, match=name):
            getattr(io, name)("file", delimeter=",")


def test_commands_print_in_any_encoding(write):
    path = write("greek.csv", "from,to,rate\nα,β,2\nβ,α,1\n")
    command = [sys.executable, "-m", "colsel", "markov", str(path), "-k", "2"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.returncode == 0 and rb"\u03b1" in done.stdout
