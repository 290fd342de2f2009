"""Markov chains: compression beside PCCA+, and in units of one preconditioned SciPy solve."""

import dataclasses
import gzip
import time

import numpy as np
from scipy import sparse

from benchmarks.harness import measure, race
from colsel import gallery
from colsel.markov import Chain, compress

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


def read_metis(path):
    with gzip.open(path, "rt") as file:
        rows = [np.array(line.split(), int) - 1 for line in file][1:]
    indptr = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.ones(indptr[-1]), np.concatenate(rows), indptr))


def clustered(n, clusters, rng=0):
    """A dense reversible transition matrix with weakly joined clusters."""
    rng = np.random.default_rng(rng)
    group = rng.integers(clusters, size=n)
    weights = rng.random((n, n)) * np.where(group[:, None] == group, 1, 1e-3)
    weights += weights.T
    return weights / weights.sum(axis=1, keepdims=True)


def bench_compress_rna():
    in_solves("compress RNA, 16.5 kcal/mol", gallery.folding_chain(RNA, 16.5), 30)


def bench_compress_large_rna():
    in_solves("compress RNA, 21 kcal/mol", gallery.folding_chain(RNA, 21), 50)


def bench_compress_mesh(data):
    in_solves("compress mdual", Chain.from_graph(read_metis(data / "graphs/mdual.graph.gz")), 100)


def bench_compress_million_rna():
    in_solves("compress RNA, 25.5 kcal/mol", gallery.folding_chain(RNA, 25.5), 100)


def bench_compress_million_grid():
    in_solves("compress a 2-D landscape", gallery.landscape(1000, 12), 100)


def bench_compress_dense():
    from deeptime.markov import pcca

    for n, k in (100, 4), (1000, 10), (2000, 10):
        T = clustered(n, k)
        race(
            f"dense transition matrix to {k} macrostates, n = {n:,}",
            lambda T=T, k=k: compress(Chain.from_transition_matrix(T), k),
            {"deeptime PCCA+": lambda T=T, k=k: pcca(T, k)},
        )


def _analyses(name, T, k):
    from deeptime.markov.msm import MarkovStateModel

    n, start = T.shape[0], np.eye(1, T.shape[0])[0]
    chain, msm = Chain.from_transition_matrix(T), MarkovStateModel(T, reversible=True)
    jobs = {
        "stationary distribution": (
            lambda: Chain.from_transition_matrix(T).stationary,
            lambda: MarkovStateModel(T, reversible=True).stationary_distribution,
        ),
        f"{k} timescales": (
            lambda: dataclasses.replace(chain).timescales(k),
            lambda: MarkovStateModel(T, msm.stationary_distribution, True).timescales(k),
        ),
        "committor": (
            lambda: dataclasses.replace(chain).committors([0, n - 1]),
            lambda: msm.committor_forward([0], [n - 1]),
        ),
        "mfpt": (lambda: dataclasses.replace(chain).mfpt(0, n - 1), lambda: msm.mfpt(0, n - 1)),
    }
    if not sparse.issparse(T):
        jobs["propagate 10⁴ steps"] = (
            lambda: chain.propagate(start, 10**4),
            lambda: MarkovStateModel(T, msm.stationary_distribution, True).propagate(start, 10**4),
        )
        jobs["simulate 10⁶ steps"] = lambda: chain.simulate(10**6), lambda: msm.simulate(10**6)
    for job, (ours, theirs) in jobs.items():
        race(f"{job}, {name}, n = {n:,}", ours, {"deeptime": theirs})


def bench_chain_dense():
    for n in 100, 1000:
        _analyses("dense", clustered(n, 10), 9)


def bench_chain_sparse():
    for side in 60, 120:
        chain = gallery.landscape(side, 6, depth=4)
        _analyses("grid", sparse.csr_matrix(sparse.eye(side**2) + chain.rates / (2 * side**2)), 5)
