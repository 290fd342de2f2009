"""Dask arrays, on a real cluster of worker processes."""

import os
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import colsel
from colsel import InputError, Kernel
from colsel.estimators import KernelRidge, Nystroem

X = np.random.default_rng(0).normal(size=(12_000, 4))
UNEVEN = ((5000, 0, 10, 2990, 4000), (3, 1))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def nystrom(points, k=80, **options):
    return colsel.nystrom(Kernel(points, gamma=0.2), k, rng=0, **options)


def test_nystrom_matches_memory_and_is_lazy(client):
    result = nystrom(da.from_array(X, UNEVEN))
    assert isinstance(result.factor, da.Array)
    assert result.error < 1.05 * nystrom(X).error
    F, picks, b = result.factor.compute(), result.indices, np.sin(X[:, 0])
    assert result.errors == pytest.approx(1 - np.cumsum(np.sum(F**2, axis=0)) / len(X))
    assert np.allclose(F @ F[picks].T, Kernel(X, gamma=0.2).columns(picks))
    assert np.array_equal(picks, nystrom(da.from_array(X, UNEVEN)).indices)
    assert np.allclose((result @ b).compute(), F @ (F.T @ b))
    x = result.solve(b, shift=0.5).compute()
    assert np.allclose(F @ (F.T @ x) + 0.5 * x, b)


def test_unknown_chunk_sizes_tol_and_constraints(client):
    lazy, kept = da.from_array(X, (3000, 4)), X[X[:, 0] > 0]
    lazy = lazy[lazy[:, 0] > 0]
    result = nystrom(lazy, None, tol=0.05, include=[9], exclude=range(1000, 4000))
    assert np.isnan(lazy.shape[0]) and result.factor.shape[0] == len(kept)
    assert result.error <= 0.05 < result.errors[-2]
    assert result.indices[0] == 9 and not np.isin(result.indices, range(1000, 4000)).any()


def test_an_included_copy_keeps_its_place(client):
    result = nystrom(da.from_array(X[np.r_[0, 0:5000]], 2000), 10, include=[1, 0])
    assert result.indices[:2].tolist() == [1, 0] and result.factor.shape == (5001, 10)
    F = result.factor.compute()
    assert result.errors == pytest.approx(1 - np.cumsum(np.sum(F**2, axis=0)) / 5001)
    assert not F[:, 1].any()


def test_cx_and_svd_keep_full_precision(client):
    A = colsel.gallery.with_singular_values(np.logspace(0, -14, 30), (3000, 30))
    lazy = da.from_array(A, ((1000, 0, 10, 1990), 16))
    assert np.array_equal(colsel.cx(lazy, 8).indices, colsel.cx(A, 8).indices)
    cx = colsel.cx(lazy, tol=1e-11)
    assert isinstance(cx.skeleton, da.Array)
    assert np.linalg.norm(A - cx.to_dense().compute()) <= 1e-11 * np.linalg.norm(A)
    U, s, Vh = colsel.svd(lazy, 22)
    assert np.allclose(s, np.logspace(0, -14, 30)[:22], rtol=1e-4, atol=0)
    U = U.compute()
    assert abs(U.T @ U - np.eye(22)).max() < 1e-12
    assert np.linalg.norm(A - (U * s) @ Vh) < 1e-10


def test_tables_keep_their_names(client):
    table = pd.DataFrame(X * [1, 9, 1, 1], columns=list("abcd"))
    assert colsel.cx(dd.from_pandas(table, npartitions=3), 1).labels.tolist() == ["b"]
    with pytest.raises(InputError, match="name"):
        Kernel(dd.from_pandas(table.assign(name="1"), npartitions=3))


def test_estimators_stay_lazy(client):
    lazy, y = da.from_array(X, UNEVEN), np.sin(X[:, 0])
    features = Nystroem(gamma=0.2, n_components=80, random_state=0).fit_transform(lazy)
    assert 1 - (features**2).sum().compute() / len(X) < 1.05 * nystrom(X).error
    ridge = KernelRidge(alpha=1e-3, kernel="rbf", gamma=0.2, n_components=150, random_state=0)
    in_memory = np.std(ridge.fit(X, y).predict(X) - y)
    predicted = ridge.fit(lazy, da.from_array(y, 777)).predict(lazy)
    assert isinstance(predicted, da.Array)
    assert np.std(predicted.compute() - y) < 1.2 * in_memory


def test_the_client_holds_nothing_of_length_n(client):
    peaks = []
    for n in (20_000, 2_000_000):
        tracemalloc.start()
        nystrom(da.random.default_rng(0).normal(size=(n, 2), chunks=(n // 2, 2)), 8)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 8 * 2_000_000


def test_bad_input_names_its_cause(client):
    bad = X.copy()
    bad[7003, 2] = np.nan
    with pytest.raises(InputError, match=r"X\[7000:\]\[3, 2\] is nan"):
        nystrom(da.from_array(bad, 1000))
    with pytest.raises(InputError, match="compute"):
        colsel.maxvol(da.from_array(X))
    with pytest.raises(InputError, match="rows"):
        colsel.cx(da.from_array(X), 2, axis=0)


def test_a_killed_worker_changes_nothing(client, tmp_path):
    def die_once(block):
        try:
            (tmp_path / "killed").touch(exist_ok=False)
        except FileExistsError:
            return block
        os._exit(1)

    lazy = da.from_array(X, 2000)
    doomed = da.concatenate([lazy[:-2000], lazy[-2000:].map_blocks(die_once, meta=X[:0])])
    assert np.array_equal(nystrom(doomed).indices, nystrom(lazy).indices)
    assert (tmp_path / "killed").exists()


class Traffic(Callback):
    """Counts the passes, and the tasks and returned rows of each."""

    def __init__(self):
        super().__init__()
        self.passes = []

    def _start(self, graph):
        self.passes.append({"shard": 0, "merge": 0, "rows": 0})

    def _posttask(self, key, result, *_):
        counts, name = self.passes[-1], str(key)
        counts["shard"] += name.startswith("_apply")
        counts["merge"] += name.startswith("_merge")
        if name.startswith("_apply") and hasattr(result, "sample"):
            rows = len(result.sample.indices) + len(result.held_out.indices)
            counts["rows"] = max(counts["rows"], rows)


@pytest.mark.parametrize(("shards", "merges", "features", "passes"), [(3, 1, 2, 5), (12, 3, 6, 4)])
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")  # older Dask
def test_passes_tasks_and_rows_are_as_documented(shards, merges, features, passes):
    import dask

    lazy = da.random.default_rng(0).normal(size=(3000 * shards, features), chunks=3000)
    with dask.config.set(scheduler="synchronous"), Traffic() as traffic:
        nystrom(lazy, 32)
        assert len(traffic.passes) == passes
        colsel.cx(lazy, 2)
        assert len(traffic.passes) == passes + 1
    assert {(p["shard"], p["merge"]) for p in traffic.passes} == {(shards, merges)}
    assert max(p["rows"] for p in traffic.passes) == 2000 + 402
