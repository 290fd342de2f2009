"""Chains that are not reversible: the chain, its sets and the fates, beside CellRank's."""

import importlib.util

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from benchmarks.harness import race
from colsel import gallery
from colsel.markov import Chain, lump


def sets_and_fates(T, k):
    chain = Chain.from_transition_matrix(T)
    return chain.committors(lump(chain, k).labels)


def cellrank_fates(T, k):
    """Its Schur vectors by SLEPc, macrostates and fates; or None if it finds its fates invalid."""
    import anndata
    import cellrank

    cells = anndata.AnnData(sparse.csr_matrix((T.shape[0], 1)))
    kernel = cellrank.kernels.PrecomputedKernel(sparse.csr_matrix(T), adata=cells)
    estimator = cellrank.estimators.GPCCA(kernel)
    estimator.compute_schur(k, method="krylov")
    estimator.compute_macrostates(k)
    estimator.set_terminal_states()
    try:
        estimator.compute_fate_probabilities(show_progress_bar=False)
    except ValueError:
        return None
    return np.asarray(estimator.fate_probabilities)


def verdict(fates):
    if fates is None:
        return "stops on invalid fates"
    return f"least fate {fates.min():.1g}, sums within {abs(fates.sum(axis=1) - 1).max():.1g}"


def compare(job, T, k, peer=True):
    peers = {}
    if peer and importlib.util.find_spec("cellrank"):
        peers["CellRank"] = lambda: cellrank_fates(T, k)
    job = f"`lump` and fates, {job}, {T.shape[0]:,} states, k = {k}"
    race(job, lambda: sets_and_fates(T, k), peers, verdict)


def bench_drifters(data):
    counts = sparse.csr_array(sparse.load_npz(data / "markov" / "drifters" / "counts.npz"))
    _, sets = connected_components(counts, connection="strong")
    kept = np.flatnonzero(sets == np.bincount(sets).argmax())
    counts = counts[kept][:, kept]
    compare("ocean drifters", sparse.csr_array(counts / counts.sum(axis=1)[:, None]), 8)


def bench_cells():
    compare("cells on a tree", gallery.branching_cells(100_000, 6).chain.transition_matrix, 6)


def bench_million_cells():
    T = gallery.branching_cells(1_000_000, 6).chain.transition_matrix
    compare("cells on a tree", T, 6, peer=False)
