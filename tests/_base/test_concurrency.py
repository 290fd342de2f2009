"""Calls from several threads and from forked workers give what a lone call gives."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.linalg, scipy.sparse, threadpoolctl
import colsel
from colsel.estimators import KernelRidge
from colsel.markov.estimate.clustering import cluster

rng = np.random.default_rng(0)
X, A = rng.normal(size=(2500, 3)), rng.normal(size=(300, 200))
S = scipy.sparse.random_array((600, 20), density=0.3, rng=rng, format="csr")
kernel, chain = colsel.Kernel(X, "rbf"), colsel.gallery.landscape(42, 3)
JOBS = [
    lambda: colsel.markov.compress(chain, 3, rng=0).committors,
    lambda: colsel.nystrom(kernel, 20, rng=0).factor,
    lambda: colsel.nystrom(colsel.Kernel(S, "laplacian"), 5, rng=0).factor,
    lambda: colsel.nystrom(A @ A.T, 5, method="dpp", rng=0).indices,
    lambda: colsel.cur(A, 10, rng=0).to_dense(),
    lambda: colsel.svd(A, 5).s,
    lambda: colsel.maxvol(A[:, :20]).coefficients,
    lambda: KernelRidge(kernel="rbf", n_components=20, random_state=0).fit(X, X[:, 0]).predict(X),
    lambda: cluster([X], 50, np.random.default_rng(0)),
]

def run(number):
    return JOBS[number % len(JOBS)]()

def blas_threads():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

before = blas_threads()
with ThreadPoolExecutor(4) as pool:  # first, so that imports, compilation and caches race too
    threaded = list(pool.map(run, np.repeat(range(len(JOBS)), 2)))
assert blas_threads() == before, (blas_threads(), before)
alone = list(map(run, range(len(JOBS))))
def limited():
    with colsel._base.threads.serial_blas():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()
                if pool["user_api"] == "blas"}
with ThreadPoolExecutor(1) as pool:
    assert limited() == pool.submit(limited).result() == {1}
warnings.filterwarnings("ignore", ".*multi-threaded")  # BLAS has threads
with multiprocessing.get_context("fork").Pool(2) as pool:
    forked = pool.map_async(run, range(len(JOBS))).get(60)
for results in (threaded[::2], threaded[1::2], forked):
    for number, (found, expected) in enumerate(zip(results, alone, strict=True)):
        np.testing.assert_allclose(found, expected, atol=1e-8, err_msg=str(number))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_threads_and_forked_workers_agree_with_a_lone_call():
    two = {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=os.environ | two, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
