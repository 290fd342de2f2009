"""The command line on Parquet and Zarr data, on a cluster."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import LocalCluster

import colsel
from colsel.cli import main

X = np.random.default_rng(0).normal(size=(6000, 4)) * [1, 9, 1, 3]


def run(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    return json.loads(result.stdout) if result.exit_code == 0 else result.stderr


@pytest.fixture(scope="module")
def scheduler():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **local) as cluster:
        yield "--scheduler", cluster.scheduler_address


def test_zarr_starts_a_local_cluster(tmp_path):
    da.from_array(X, (2000, 2)).to_zarr(tmp_path / "X.zarr")
    found = run("svd", tmp_path / "X.zarr", "-k", 2, "--drop", 1)
    expected = np.linalg.svd(X[:, [0, 2, 3]], compute_uv=False)[:2]
    assert found["singular_values"] == pytest.approx(expected)
    assert "Dask cluster" in found["notes"][0]


def test_parquet_on_a_given_scheduler(tmp_path, scheduler):
    path, out = tmp_path / "X.parquet", tmp_path / "result.npz"
    pd.DataFrame(X, columns=list("abcd")).assign(name="x").to_parquet(path, row_group_size=2000)
    assert "name" in run("cx", path, "-k", 2, *scheduler)
    raw = ["--drop", "name", "--no-standardize"]
    assert run("cx", path, "-k", 2, *raw, *scheduler)["labels"] == ["b", "d"]
    options = ["-k", 30, "--drop", "name", "--standardize"]
    found = run("nystrom", path, *options, "--out", out, *scheduler)
    assert found["error"] < 1.05 * run("nystrom", path, *options)["error"]
    assert 1 - np.sum(colsel.io.load(out).factor ** 2) / len(X) == pytest.approx(found["error"])


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.Index([f"r{i}" for i in range(200)], name="id"), "r{}".format),
        (pd.RangeIndex(100, 300), lambda i: 100 + i),
        (pd.MultiIndex.from_product([["x"], range(200)]), "x/{}".format),
        (pd.MultiIndex.from_product([["x"], range(200)], names=["run", "row"]), "x/{}".format),
    ],
)
def test_parquet_is_read_as_in_memory(tmp_path, scheduler, index, name):
    path = tmp_path / "X.parquet"
    pd.DataFrame(X[:200], index, list("abcd")).assign(time=np.arange(200) * 1e3).to_parquet(path)
    for where in ((), scheduler):
        assert run("cx", path, "-k", 2, "--columns", "1,2", "--no-standardize", *where)[
            "labels"
        ] == ["b", "c"]
        assert run("cx", path, "-k", 1, "--no-standardize", *where)["labels"] == ["b"]
        found = run("nystrom", path, "-k", 2, *where)
        assert found["labels"] == list(map(name, found["indices"]))


def test_other_formats_are_refused(tmp_path, scheduler):
    np.save(tmp_path / "X.npy", X)
    assert ".parquet or .zarr" in run("svd", tmp_path / "X.npy", "-k", 2, *scheduler)


@pytest.mark.parametrize(
    "options",
    [[], ["--no-standardize"], ["--target", "e"], ["--target", "e,a", "--no-standardize"]],
)
def test_cx_explains_a_table_as_in_memory(tmp_path, scheduler, options):
    path = tmp_path / "X.parquet"
    mixed = X[:300] @ np.random.default_rng(1).normal(size=(4, 5)) + 20
    pd.DataFrame(mixed * [1, 10, 100, 1, 5], columns=list("abcde")).to_parquet(path)
    here, there = (run("cx", path, "-k", 2, *options, *where) for where in ((), scheduler))
    assert there["labels"] == here["labels"]
    assert there["explained"] == pytest.approx(here["explained"])
    assert there["standardized"] == ("--no-standardize" not in options)
