import gzip
import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from colsel import InputError, io, tensor
from colsel.cli import main

ENTRIES = "1 1 2 1.5\n2 3 1 -2e0\n"


def run(*arguments):
    return CliRunner().invoke(main, ["tensor", *map(str, arguments)])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (ENTRIES, (2, 3, 2)),
        ("# counts\n\n" + ENTRIES.replace(" ", "\t").replace("\n", " # note\r\n"), (2, 3, 2)),
        ("0 0 1 1.5\n1 2 0 -2\n", (2, 3, 2)),
        ("1 1 2 1\n2 3 1 -2\n1 1 2 0.5\n", (2, 3, 2)),
        ("3\n4 5 6\n" + ENTRIES, (4, 5, 6)),
        ("3 2\n4 5 6\n" + ENTRIES, (4, 5, 6)),
        ("sptensor\n3\n4 5 6\n2\n" + ENTRIES, (4, 5, 6)),
    ],
)
@pytest.mark.parametrize("name", ["t.tns", "t.tns.gz"])
def test_coordinate_lists(tmp_path, text, shape, name):
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    expected = np.zeros(shape)
    expected[0, 0, 1], expected[1, 2, 0] = 1.5, -2
    np.testing.assert_array_equal(io.read_tensor(path).values.to_dense(), expected)


def test_the_base_can_be_given(tmp_path):
    (path := tmp_path / "t.tns").write_text(ENTRIES)
    assert io.read_tensor(path, base=0).values.shape == (3, 4, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no entries"),
        ("1 2\n3 4\n", "line 1"),
        (ENTRIES + "1 1 1\n", "cannot be read"),
        (ENTRIES + "1 1.5 1 1\n", "cannot be read"),
        (ENTRIES + "1 -1 1 1\n", "index -1"),
        (ENTRIES + "1 1 1 nan\n", "is nan"),
        ("3 9\n4 5 6\n" + ENTRIES, "header says 9"),
        ("3\n2 2 2\n" + ENTRIES, "outside the shape"),
    ],
)
def test_damaged_files(tmp_path, text, message):
    (path := tmp_path / "t.tns").write_text(text)
    with pytest.raises(InputError, match=message):
        io.read_tensor(path)


WORDS = st.sampled_from(["0", "1", "2", "3", "-1", "1.5", "x", "#", "%", "sptensor", "9" * 20])


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(WORDS, max_size=4), max_size=6))
def test_any_text_gives_a_tensor_or_an_input_error(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "fuzzed.tns"
    path.write_text("\n".join(map(" ".join, lines)))
    try:
        found = io.read_tensor(path).values
    except InputError:
        return
    assert (found.shape > found.coords.T).all() and found.nnz <= len(lines)


@pytest.fixture
def stored(tmp_path):
    T = np.random.default_rng(0).poisson(0.7, (8, 7, 6)).astype(float)
    np.save(tmp_path / "t.npy", T)
    np.savetxt(tmp_path / "t.tns", np.column_stack([np.argwhere(T) + 1, T[T != 0]]), "%d")
    return T


@pytest.mark.parametrize("name", ["t.npy", "t.tns"])
@pytest.mark.parametrize("form", ["core", "satellite", "hosvd"])
def test_the_command_matches_the_library(tmp_path, stored, name, form):
    files = ["-o", tmp_path / "r.npz", "-o", tmp_path / "r.csv"]
    done = run(tmp_path / name, "-k", "3,2,4", "--form", form, "--json", "--compare", *files)
    facts, function = json.loads(done.stdout), getattr(tensor, form + "_id" * (form != "hosvd"))
    assert facts["error"] == pytest.approx(function(stored, (3, 2, 4)).error, rel=0.02)
    assert facts["hosvd_error"] == pytest.approx(tensor.hosvd(stored, (3, 2, 4)).error)
    fitted = io.load(tmp_path / "r.npz").to_dense()
    assert np.linalg.norm(fitted - stored) == pytest.approx(facts["error"] * np.linalg.norm(stored))
    assert [len(picks) for picks in facts.get("indices", ())] == [3, 2, 4] * (form != "hosvd")
    assert len((tmp_path / "r.csv").read_text().splitlines()) == (4 if form == "hosvd" else 10)


def test_the_command_takes_constraints_samples_and_draws(tmp_path, stored):
    path = tmp_path / "t.tns"
    done = run(path, "-k", 2, "--include", "1:5,1:0", "--plot", tmp_path / "p.png")
    assert "Mode 1 (from 0): 5, 0" in done.stdout and (tmp_path / "p.png").stat().st_size
    assert "[2,:,3]" in run(path, "-k", 2, "--form", "satellite", "--include", "1:2:3").stdout
    np.savetxt(tmp_path / "x.csv", stored[0], delimiter=",")
    facts = json.loads(run(tmp_path / "x.csv", "--moment", 3, "--tol", 0.3, "--json").stdout)
    assert facts["shape"] == [6, 6, 6] and facts["error"] <= 0.3


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (ENTRIES, [], "give ranks"),
        (ENTRIES, ["-k", "a"], "whole numbers"),
        (ENTRIES, ["-k", 1, "--include", 1], "MODE:INDEX"),
        (ENTRIES, ["-k", 1, "--form", "hosvd", "--refine"], "makes none"),
        *(
            (ENTRIES + "1 1 99999999999999 1\n", ["-k", 1, "--form", form], "GiB")
            for form in ("core", "satellite", "hosvd")
        ),
    ],
)
def test_the_command_refuses_in_one_line(tmp_path, text, arguments, message):
    (tmp_path / "t.tns").write_text(text)
    done = run(tmp_path / "t.tns", *arguments)
    assert done.exit_code == 1 and message in done.stderr and done.stderr.count("\n") == 1
