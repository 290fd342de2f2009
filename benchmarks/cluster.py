"""Dask clusters of two one-thread worker processes on this machine."""

import time
from contextlib import contextmanager
from functools import partial

import numpy as np

import colsel
from benchmarks.harness import race


@contextmanager
def workers(**options):
    import dask
    from distributed import Client, LocalCluster

    from colsel.cli._cluster import WORKER_ALLOCATOR

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(WORKER_ALLOCATOR),
        LocalCluster(n_workers=2, threads_per_worker=1, **local, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def normal(n, features, rows):
    import dask.array as da

    return da.random.default_rng(0).standard_normal((n, features), chunks=(rows, features))


def bench_against_memory():
    def nystrom(X):
        return colsel.nystrom(colsel.Kernel(X, gamma=0.1), 500, rng=0)

    def with_factor(X):
        result = nystrom(X)
        result.factor.sum().compute()
        return result

    with workers():
        for n, calls in [(10**4, [nystrom]), (10**5, [nystrom]), (10**6, [nystrom, with_factor])]:
            lazy = normal(n, 10, min(n // 2, 62_500)).persist()
            peer = {"colsel in memory": partial(nystrom, lazy.compute())}
            for factor, call in zip(["lazy", "computed"], calls, strict=False):
                job = f"`nystrom`, Dask, {n:,}×10, k = 500, factor {factor}"
                race(job, partial(call, lazy), peer, lambda result: result.error)


def bench_tall():
    import dask.array as da
    from scipy.linalg import qr

    def pivoted(A):
        return qr(da.linalg.qr(A)[1].compute(), mode="r", pivoting=True)[1][:20]

    with workers():
        for n in (10**4, 10**5, 10**6):
            A = (normal(n, 100, min(n // 2, 62_500)) / np.arange(1, 101)).persist()
            job = f"Dask, {n:,}×100, k = 20"
            peer = {"`dask.array.linalg.svd`": lambda A=A: da.linalg.svd(A)[1].compute()}
            race(f"`svd`, {job}", partial(colsel.svd, A, 20), peer)
            peer = {"Dask's QR, then pivoted QR": partial(pivoted, A)}
            race(f"`cx`, {job}", partial(colsel.cx, A, 20), peer)


def bench_beyond_memory():
    limit, features = 600 * 10**6, 50
    X = normal(3 * 2 * limit // (8 * features), features, 50_000)
    y = np.sin(X[:, :5].sum(axis=1) / 3)
    model = colsel.estimators.KernelRidge(
        kernel="rbf", gamma=0.002, n_components=200, random_state=0
    )
    with workers(memory_limit=limit) as client:
        before, start = set(client.nthreads()), time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        left = (model.predict(X[:50_000]) - y[:50_000]).std() / y[:50_000].std()
        print(
            f"| `KernelRidge.fit`, Dask, {X.nbytes / 1e9:.1f} GB on workers limited to "
            f"{2 * limit / 1e9:.1f} GB in all, k = 200 | {seconds:.3g} s | | | | | relative error "
            f"{float(left):.2g}, {len(before - set(client.nthreads()))} workers lost |"
        )
