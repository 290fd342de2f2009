"""The command line: its frame, and `nystrom`, `markov` and `demo`."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import colsel

POINTS = np.random.default_rng(0).normal(size=(60, 2)) * [1, 30]


def answer(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def failure(result):
    assert result.exit_code != 0 and not result.stdout
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ") and "COLSEL_TRACEBACK" not in line
    return line


@pytest.fixture
def points(write):
    frame = pd.DataFrame(POINTS, columns=["$x$_", "y"]).assign(name=[f"p{i}" for i in range(60)])
    return write("points.csv", frame.to_csv(index=False))


@pytest.fixture
def rate_file(write, chain):
    return write("rates.csv", pd.DataFrame(chain.rates, chain.labels, chain.labels).to_csv())


def test_help_does_not_import_numpy():
    script = (
        "import sys; from colsel.cli import main\n"
        "for words in [[], *([name] for name in main.list_commands(None))]:\n"
        "    try: main([*words, '--help'])\n"
        "    except SystemExit as stop: assert not stop.code\n"
        "assert 'numpy' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Usage: colsel markov" in done.stdout


def test_nystrom_on_points(run, points, tmp_path):
    outputs = ["-o", tmp_path / "r.npz", "-o", tmp_path / "r.csv", "--plot", tmp_path / "r.svg"]
    options = ["--row-names", "name", "--standardize", "--gamma", 0.3, "--include", "p7"]
    found = answer(run("nystrom", points, "-k", 8, *options, "--json", *outputs))
    kernel = colsel.Kernel((POINTS - POINTS.mean(axis=0)) / POINTS.std(axis=0), gamma=0.3)
    expected = colsel.nystrom(kernel, 8, include=[7], rng=0)
    assert found["indices"] == expected.indices.tolist() and found["labels"][0] == "p7"
    assert found["error"] == pytest.approx(expected.error) and found["input"] == "points"
    assert colsel.io.load(tmp_path / "r.npz").error == found["error"]
    assert pd.read_csv(tmp_path / "r.csv")["label"].tolist() == found["labels"]
    assert "<svg" in (tmp_path / "r.svg").read_text()


def test_nystrom_says_whether_it_read_points_or_a_matrix(run, tmp_path):
    path, K = tmp_path / "K.npy", POINTS @ POINTS.T
    np.save(path, K)
    summary = run("nystrom", path, "-k", 5).stdout
    assert "60×60 matrix" in summary and "Picked 2 of 60" in summary and "rank" in summary
    assert "--as points" in failure(run("nystrom", path, "-k", 5, "--gamma", 1))
    assert answer(run("nystrom", path, "-k", 5, "--as", "points", "--json"))["input"] == "points"
    np.save(path, K + np.eye(60, k=1))
    assert "not symmetric" in failure(run("nystrom", path, "-k", 5))
    np.save(path, np.triu(K))
    assert "60 points" in run("nystrom", path, "-k", 5).stdout


def test_the_progress_bar_stays_off_stdout(run, points):
    result = run("nystrom", points, "--drop", "name", "-k", 5, "--progress", "--json")
    assert len(answer(result)["indices"]) == 5 and "pick" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-k", 3], "column name"),
        (["--drop", "name"], "give -k"),
        (["--drop", "name", "-k", 61], "more than the 60"),
        (["--drop", "name", "-k", "few"], "'few'"),
        (["--drop", "name", "-k", 3, "--include", 60], "outside"),
        (["--drop", "name", "-k", 3, "--method", "best"], "best"),
        (["--drop", "name", "-k", 3, "--out", "nowhere/r.npz"], "no folder"),
        (["--drop", "name", "-k", 3, "--plot", "r.bmp"], ".png"),
        (["--speed"], "--speed"),
    ],
)
def test_errors_are_one_line(run, points, arguments, cause):
    assert cause in failure(run("nystrom", points, *arguments))


def test_a_failed_run_leaves_every_output_whole(run, points, write, tmp_path):
    old = write("r.npz", "earlier")
    arguments = ["nystrom", points, "--drop", "name", "-k", 3, "-o", old, "-o", tmp_path / "r.csv"]
    assert "no field" in failure(run(*arguments, "--field", "nothing"))
    assert old.read_text() == "earlier" and sorted(tmp_path.iterdir()) == [points, old]
    assert "replace the input" in failure(run(*arguments, "-o", points))
    assert "does not exist" in failure(run("nystrom", tmp_path / "lost.csv", "-k", 3))


def test_demo(run, tmp_path):
    found = answer(run("demo", "--json", "--plot", tmp_path / "demo.png"))
    assert found["error"] < min(found["rivals"].values())
    assert found["markov"]["timescales"]["resolved"] == [True] * 3
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_exported_rates_of_numbered_states_are_read_back(run, tmp_path, rates):
    np.save(source := tmp_path / "rates.npy", rates)
    done = run(
        "markov", source, "-k", 3, "-o", tmp_path / "r.csv", "--field", "chain.rates", "--json"
    )
    facts, chain = json.loads(done.stdout), colsel.io.read_chain(tmp_path / "r.csv")
    assert chain.labels.tolist() == facts["labels"]
    np.testing.assert_allclose(chain.rates, facts["rates"])


def test_names_may_be_typed_in_another_case(run, write):
    path = write("t.csv", "ID,Width,Height\na,1,2\nb,3,5\nc,4,1\n")
    done = run(
        "cx", path, "-k", 1, "--drop", "id", "--include", "width", "--method", "Diagonal", "--json"
    )
    assert json.loads(done.stdout)["labels"] == ["Width"]
    done = run("tensor", path, "-k", 1, "--moment", 3, "--drop", "id", "--json")
    assert json.loads(done.stdout)["shape"] == [2, 2, 2]
    assert "give -k" in run("svd", path, "--drop", "id").stderr
    assert "unpack it first" in run("svd", write("t.zip", b"PK\xff"), "-k", 1).stderr
