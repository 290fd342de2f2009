"""The compression of a large chain, in units of one preconditioned SciPy solve."""

import dataclasses
import time

import numpy as np
from scipy import sparse

from benchmarks.harness import measure
from colsel import gallery
from colsel.markov import compress

RNA = "GGGAAUUAUUGUUCCCUGAGAGCGGUAGUUCUC"


def unit_solve(chain):
    """Seconds for one SciPy `cg` solve to 1e-8 with approx-chol, not counting its factorization."""
    import approx_chol
    from scipy.sparse.linalg import LinearOperator, cg

    free = np.delete(np.arange(len(chain)), chain.stationary.argmax())
    degrees = chain.flux.sum(axis=1)
    laplacian = (sparse.diags_array(degrees) - chain.flux).tocsr()[free][:, free] / degrees.max()
    factor, root = approx_chol.factorize(laplacian), np.sqrt(laplacian.diagonal())
    scaled = sparse.diags_array(1 / root) @ laplacian @ sparse.diags_array(1 / root)
    preconditioner = LinearOperator(scaled.shape, lambda x: root * factor.solve(root * x))
    right, times = np.random.default_rng(0).normal(size=len(free)), []
    for _ in range(3):
        start = time.perf_counter()
        assert cg(scaled, right, rtol=1e-8, M=preconditioner, maxiter=1000)[1] == 0
        times.append(time.perf_counter() - start)
    return min(times)


def in_solves(job, chain, k):
    """Print the time of one whole `compress`, also as solves per pick."""
    unit = unit_solve(chain)
    seconds, memory, error = measure(
        lambda: compress(dataclasses.replace(chain), k, rng=0),  # a copy keeps no factorization
        lambda model: model.error,
    )
    print(
        f"| {job}, {len(chain):,} states, k = {k} | {seconds:.3g} s | {memory / 2**20:,.0f} MiB "
        f"| one SciPy cg solve | {unit:.3g} s | {seconds / unit / k:.2g} solves a pick "
        f"| ε = {error:.5g} |",
        flush=True,
    )


def bench_compress_large_rna():
    in_solves("`compress`, an RNA", gallery.folding_chain(RNA, 21), 50)
