"""Dask clusters of two one-thread worker processes on this machine."""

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


def bench_tall():
    import dask.array as da
    from scipy.linalg import qr

    def pivoted(A):
        return qr(da.linalg.qr(A)[1].compute(), mode="r", pivoting=True)[1][:20]

    with workers():
        A = (normal(10**6, 100, 62_500) / np.arange(1, 101)).persist()
        peer = {"Dask's QR, then pivoted QR": partial(pivoted, A)}
        race("`cx`, 1,000,000×100 on two Dask workers, k = 20", partial(colsel.cx, A, 20), peer)
