import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import colsel
from colsel.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.outer(rng.normal(size=80), np.ones(6)) * 2 + rng.normal(size=(80, 6))
    frame = pd.DataFrame(X, index=[f"run{i}" for i in range(80)], columns=list("abcdef"))
    frame.to_csv(tmp_path / "x.csv", index_label="name")
    monkeypatch.chdir(tmp_path)
    return X


def run(name, *arguments):
    return CliRunner().invoke(main, [name, "x.csv", "--row-names", "name", *arguments])


def report(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_svd(table):
    found, s = report("svd", "-k", "2", "-o", "r.npz", "--plot", "s.svg"), np.linalg.svd(table)[1]
    assert np.allclose(found["singular_values"], s[:2])
    assert found["error"] == pytest.approx(np.linalg.norm(s[2:]) / np.linalg.norm(s))
    assert np.allclose(colsel.io.load("r.npz").s, s[:2])


def test_pca(table):
    found = report("pca", "--scale", "-o", "scores.csv", "-o", "r.npz", "--plot", "p.svg")
    assert found["k"] == found["significant"] == 1
    scores = pd.read_csv("scores.csv", index_col="row")
    assert scores.index[3] == "run3"
    assert np.allclose(scores, colsel.io.load("r.npz").transform(table))
    assert "1 significant" in run("pca").output


def test_maxvol(table):
    found = report("maxvol", "--include", "run4", "--plot", "m.svg")
    assert found["indices"] == colsel.maxvol(table, include=[4]).indices.tolist()
    assert found["labels"][0] == "run4" and found["error"] < 1e-14
    assert found["log_volume"] == pytest.approx(np.linalg.slogdet(table[found["indices"]])[1])
    assert report("maxvol", "--rect")["indices"] == colsel.rect_maxvol(table).indices.tolist()
    assert len(report("maxvol", "-k", "9", "--refine")["indices"]) == 9


@pytest.mark.parametrize("name", ["svd", "pca", "maxvol"])
def test_too_large_a_k_is_one_line(table, name):
    result = run(name, "-k", "99")
    assert result.exit_code == 1 and result.output.count("\n") == 1 and "k = 99" in result.output
