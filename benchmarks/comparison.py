"""`compare` against doing the same by hand, and the sketches against their textbook forms."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.linalg import pinvh
from scipy.sparse.linalg import eigsh, svds
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import colsel
from benchmarks.bestiary import SKETCHES, abalone, dense_rbf
from benchmarks.harness import colsel_command, race, script
from benchmarks.tensors import race_timed
from colsel import gallery
from colsel.comparison.methods import DEFAULT
from colsel.linalg.krylov import leading_eigenpairs
from colsel.markov import compress


def cloud(n, features=5, gamma=0.2):
    return colsel.Kernel(gallery.gaussian_cloud(n, features, rng=0), gamma=gamma)


def _race_trace(name, A, ks, trials=10):
    """The parts: each random method `trials` times, each other once, and the leading eigenpairs."""
    stored = not isinstance(A, colsel.Kernel)

    def parts():
        leading_eigenpairs(A if stored else A.to_dense(), max(ks) + 1, accuracy=1e-9)
        for method in DEFAULT:
            fixed = method == "diagonal" or (method == "nuclear" and stored)
            for trial in range(1 if fixed else trials):
                colsel.nystrom(A, max(ks), method=method, rng=trial)

    race(
        f"compare, trace norm, {name}",
        lambda: colsel.compare(A, ks, trials=trials, norms="trace", rng=0),
        {"the methods and one partial eigendecomposition": parts},
    )


def bench_trace_only_small():
    _race_trace("300×300, k ≤ 20", cloud(300).to_dense(), (5, 10, 20))


def bench_trace_only_kernel():
    _race_trace("Kernel of 3,000 points, every k ≤ 100", cloud(3000), range(1, 101))


def bench_trace_only_abalone(data):
    _race_trace("Abalone, k ≤ 167", dense_rbf(abalone(data), 0.15), (28, 60, 167))


def _race_norms(name, K, ks, methods, trials, **options):
    """One residual is formed and timed, and stands for all of them."""
    factor, count = (
        colsel.nystrom(K, ks[1], method="uniform", rng=0).factor,
        len(ks) * len(methods) * trials,
    )
    start = time.perf_counter()
    np.linalg.eigvalsh(K - factor @ factor.T)
    theirs = count * (time.perf_counter() - start)
    race_timed(
        f"compare, three norms, {name}",
        lambda: colsel.compare(K, ks, methods, trials, rng=0, **options),
        f"`eigvalsh` of {count} residuals, scaled",
        theirs,
    )


def bench_all_norms():
    _race_norms("2,000×2,000, 10 trials", cloud(2000).to_dense(), (10, 50, 100), DEFAULT, 10)


def bench_all_norms_abalone(data):
    K = dense_rbf(abalone(data), 0.15)
    _race_norms("Abalone, 30 trials", K, (28, 60, 167), SKETCHES, 30, rank=20)


def _by_hand(A, ks):
    """One `cx` for each method and k, and the norms of its residual."""
    for method in DEFAULT:
        for k in ks:
            np.linalg.svdvals(A - colsel.cx(A, k, method=method, rng=0).to_dense())
    np.linalg.svdvals(A)


def bench_general():
    rng, ks = np.random.default_rng(0), (10, 20, 50)
    for m, n, dtype in [(100, 300, complex), (1000, 400, np.float32), (3000, 1000, float)]:
        A = (rng.normal(size=(m, n)) / np.arange(1, n + 1) ** 0.5).astype(dtype)
        race(
            f"compare, three norms, general {m:,}×{n:,} {A.dtype}",
            partial(colsel.compare, A, ks, trials=1, rng=0),
            {"`cx` and `svdvals` of each residual": partial(_by_hand, A, ks)},
        )


def bench_tables():
    for count in (3, 30, 300):
        result = colsel.compare(cloud(400).to_dense(), range(1, count + 1), norms="trace", rng=0)

        def grouped(table=result.table):
            return table.groupby(["method", "k"]).agg(["min", "mean", "max"]).reset_index()

        calls = {"summary": result.summary, "smallest_k": partial(result.smallest_k, 0.5)}
        for name, call in (calls | {"digest": result.digest}).items():
            job = f"Comparison.{name}, {len(result.table):,} rows"
            race(job, call, {"pandas `groupby`": grouped})


def bench_other_kinds():
    kernel, chain = cloud(100_000), gallery.landscape(60)
    A = sparse.random_array((20_000, 5000), density=1e-3, rng=0) * 0.99 ** np.arange(5000)
    race(
        "compare, Kernel of 100,000 points, k ≤ 50",
        lambda: colsel.compare(kernel, [10, 50], trials=1),
    )
    narrow = cloud(12_000, gamma=10)
    race(
        "compare, narrow Kernel of 12,000 points, k ≤ 50",
        lambda: colsel.compare(narrow, [10, 50], trials=1),
    )
    race("compare, sparse 20,000×5,000, k ≤ 50", lambda: colsel.compare(A, [10, 50], trials=1))
    race(
        "diagnose, sparse 20,000×5,000, k = 20",
        partial(colsel.diagnose, A, 20),
        {"SciPy `svds`": partial(svds, A, 21)},
    )
    race(
        "compare, chain of 3,600 states, k ≤ 20",
        lambda: colsel.compare(chain, [5, 10, 20], trials=1),
        {
            "`compress` for each k": lambda: [
                compress(chain, k, method=m) for m in DEFAULT for k in (5, 10, 20)
            ]
        },
    )


def _textbook_sketch(K, k):
    S = np.random.default_rng(0).standard_normal((len(K), k), K.dtype)
    C = K @ S
    return C, C @ pinvh(S.T @ C)


def bench_sketches():
    for n, k, dtype in [(300, 20, float), (3000, 150, float), (8000, 400, float), (1000, 900, "f")]:
        K = cloud(n, *([] if dtype is float else [500, 1e-3])).to_dense().astype(dtype, copy=False)
        for method in ("gaussian", "sparse_sign", "srft"):
            race(
                f"sketch_nystrom, {method}, n = {n:,}, k = {k}" + ", float32" * (dtype == "f"),
                lambda K=K, k=k, method=method: colsel.sketch_nystrom(K, k, method=method, rng=0),
                {"Gaussian sketch and `pinvh`": lambda K=K, k=k: _textbook_sketch(K, k)},
                lambda result: result.error,
                lambda pair, K=K: 1 - (pair[0] * pair[1]).sum() / np.trace(K),
            )


def bench_diagnostics():
    for n in (300, 3000, 8000):
        K = cloud(n).to_dense()
        for function in (colsel.leverage_scores, colsel.diagnose):
            race(
                f"{function.__name__}, n = {n:,}, k = 20",
                lambda K=K, function=function: function(K, 20),
                {"SciPy `eigsh`": lambda K=K: eigsh(K, 21)},
            )


def _dense_compact(X, sigma):
    r = cdist(X, X) / sigma
    return sparse.csr_array(np.exp(-r * r) * (1 - r / 3).clip(min=0) ** 2)


def _tree_compact(X, sigma):
    tree = KDTree(X / sigma)
    K = tree.sparse_distance_matrix(tree, 3, output_type="coo_matrix")
    K.data = np.exp(-(K.data**2)) * (1 - K.data / 3) ** 2
    return K.tocsr()


def bench_compact_kernel():
    for n, d, sigma in [(300, 3, 0.2), (5000, 3, 0.1), (200_000, 3, 0.03), (3000, 100, 4)]:
        X = gallery.gaussian_cloud(n, d, rng=0)
        peers = {"SciPy `cdist`": partial(_dense_compact, X, sigma)} if n < 10**4 else {}
        peers |= {"SciPy `KDTree`": partial(_tree_compact, X, sigma)} if d == 3 else {}
        race(f"compact_rbf, {n:,}×{d} points", partial(colsel.compact_rbf, X, sigma), peers)


def bench_fourier_features():
    from sklearn.kernel_approximation import RBFSampler

    for n, d, count in [(300, 5, 50), (10_000, 500, 500), (100_000, 5, 500)]:
        X = gallery.gaussian_cloud(n, d, rng=0)
        race(
            f"Kernel.fourier_features, {n:,}×{d}, {count} features",
            lambda X=X, count=count: colsel.Kernel(X, gamma=None).fourier_features(count),
            {"RBFSampler": partial(RBFSampler(gamma=1 / d, n_components=count).fit_transform, X)},
        )


_SCRIPT = """
import sys, numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
X = np.load(sys.argv[1])
K = rbf_kernel(X)
for F in (X[:, :0], Nystroem(n_components=50).fit_transform(X)):
    np.linalg.eigvalsh(K - F @ F.T)
"""


def bench_command():
    with tempfile.TemporaryDirectory() as folder:
        for n in (100, 1000, 10_000):
            np.save(path := Path(folder) / "points.npy", gallery.gaussian_cloud(n, 5, rng=0))
            race(
                f"`colsel compare`, {n:,} points",
                colsel_command("compare", path, "--kernel", "rbf"),
                {"one scikit-learn `Nystroem`, `eigvalsh`": script(_SCRIPT, path)}
                if n < 10**4
                else None,
            )
