"""Reproduce the Nyström Bestiary, and test the claim that nuclear selection beats its rivals.

`python -m benchmarks.bestiary FOLDER [PART ...]` prints the tables of docs/bestiary.md.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmread

import colsel
from benchmarks.cx import collection, dexter
from benchmarks.nystrom import casp
from colsel import gallery
from colsel.markov import Chain

NORMS = ("spectral", "frobenius", "trace")
SKETCHES = ("uniform", "srft", "gaussian", "leverage")
RIVALS = ("diagonal", "rpcholesky", "uniform")
GRAPHS = {"GR": "CA-GrQc", "HEP": "CA-HepTh", "Gnutella": "p2p-Gnutella06", "Enron": "Email-Enron"}

# Gittens and Mahoney, "Revisiting the Nyström method", JMLR 17 (2016).
PUBLISHED_STATISTICS = {
    "Abalone dense, σ = 0.15": ("41", "0.992", "42.1", "3.21", "18.11"),
    "Abalone dense, σ = 1": ("4", "0.935", "97.8", "59", "2.44"),
    "Wine dense, σ = 1": ("31", "0.99", "43.1", "3.89", "26.2"),
    "Wine sparse, σ = 1": ("116", "0.995", "29.5", "2.29", "49.0"),
}
PUBLISHED_RATIOS = {
    "uniform": ((2.455, 2.381, 2.204), (1.090, 1.078, 1.040), (1.024, 1.014, 0.980)),
    "srft": ((2.416, 2.249, 1.840), (1.089, 1.075, 1.035), (1.024, 1.014, 0.980)),
    "gaussian": ((2.409, 2.254, 1.822), (1.089, 1.075, 1.035), (1.024, 1.014, 0.980)),
    "leverage": ((1.859, 1.417, 0.908), (1.040, 1.006, 0.963), (1.012, 0.997, 0.968)),
}


def zscores(X):
    spread = X.std(axis=0, ddof=1)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)


def abalone(data):
    table = pd.read_csv(data / "nystrom/abalone.csv.gz", header=None)
    table[0] = table[0].map({"M": 1, "I": 2, "F": 3})
    return zscores(table.to_numpy(float)[:, :-1])


def wine(data):
    return zscores(np.loadtxt(data / "nystrom/winequality-white.csv.gz", delimiter=","))


def dense_rbf(X, sigma):
    return colsel.Kernel(X, gamma=sigma**-2).to_dense()


def adjacency(data, name):
    edges = np.loadtxt(data / f"nystrom/{GRAPHS[name]}.txt.gz", dtype=int)
    nodes, ends = np.unique(edges, return_inverse=True)
    W = sparse.csr_array((np.ones(len(edges)), tuple(ends.reshape(-1, 2).T)), (len(nodes),) * 2)
    return W.maximum(W.T)


def normalized_laplacian(data, name):
    W = adjacency(data, name)
    scaling = sparse.diags_array(W.sum(axis=1) ** -0.5)
    return sparse.csr_array(sparse.eye_array(W.shape[0]) - scaling @ W @ scaling)[:10_000, :10_000]


def dexter_kernel(data):
    X = zscores(dexter(data).toarray())
    return colsel.Kernel(X, "cosine").to_dense()


def kernel_by_name(data, name):
    X, sigma = (abalone if name.startswith("Abalone") else wine)(data), float(name.split()[-1])
    return dense_rbf(X, sigma) if "dense" in name else colsel.compact_rbf(X, sigma)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def statistics(data):
    """The first table. A published figure follows in brackets where ours rounds differently."""
    header("matrix", "stable rank", "λ₂₁/λ₂₀", "% of Frobenius norm", "% of trace", "20th leverage")
    for name, published in PUBLISHED_STATISTICS.items():
        found = colsel.diagnose(kernel_by_name(data, name), 20, rng=0)
        shares = 100 * found.frobenius_share, 100 * found.trace_share
        ours = math.ceil(found.stable_rank), found.gap, *shares, found.kth_leverage
        texts = [f"{x:.{len(p.partition('.')[2])}f}" for x, p in zip(ours, published, strict=True)]
        row(name, *(x if x == p else f"{x} ({p})" for x, p in zip(texts, published, strict=True)))


def ratios(name, K, rank, sizes):
    """Print the mean ratios of 30 trials, and return their table."""
    table = colsel.compare(K, sizes, [*SKETCHES, "nuclear"], 30, rank=rank, rng=0).table
    header(
        f"{name}; rank {rank}; ℓ = {', '.join(map(str, sizes))}", "spectral", "Frobenius", "trace"
    )
    for method, rows in table.groupby("method", sort=False):
        means = rows.groupby("k").mean(numeric_only=True)
        row(method, *(", ".join(map("{:.3f}".format, means[f"{norm}_ratio"])) for norm in NORMS))
    return table


def published(data):
    """The second table, and each entry's distance from the published one."""
    name = "Abalone dense, σ = 0.15"
    table, scores = ratios(name, kernel_by_name(data, name), 20, (28, 60, 167)), []
    for method, theirs in PUBLISHED_RATIOS.items():
        groups = table[table["method"] == method].groupby("k")[[f"{norm}_ratio" for norm in NORMS]]
        beyond_rounding = (abs(groups.mean().T.to_numpy() - theirs) - 0.0005).clip(min=0)
        scores.append(beyond_rounding / (math.sqrt(2) * groups.sem().T.to_numpy()))
    scores = np.array(scores)
    print(
        f"\n{(scores < 2).sum()} of {scores.size} entries are within two standard errors of the "
        f"published ones, and the farthest is {scores.max():.1f} away."
    )


def others(data):
    """The same experiment on the Bestiary's other matrices."""
    for name in ("Wine dense, σ = 1", "Wine sparse, σ = 1"):
        ratios(name, kernel_by_name(data, name), 20, (28, 60, 170))
    ratios("Dexter", dexter_kernel(data), 8, (16, 50, 100))
    for name in GRAPHS:
        ratios(name, normalized_laplacian(data, name), 20, (28, 60, 180))


def contest(title, cases, norm, ours=("nuclear",), form="", trials=10):
    """Print each method's mean error over that of the first, then every case that a rival wins."""
    methods, losses, count = [name + form for name in (*ours, *RIVALS)], [], 0
    header(title, "k", f"{ours[0]} / best", *ours[1:], *RIVALS)
    for name, A, ks in cases:
        kind = "general" if norm == "frobenius" else "auto"
        result = colsel.compare(A, ks, methods, trials, norms=norm, kind=kind, rng=0)
        means = result.summary().pivot(index="k", columns="method", values=f"{norm}_mean")[methods]
        floor = 0 if result.kind == "chain" else 1e-12 * result.totals[norm]
        means = means[means.max(axis=1) > floor].clip(lower=floor)  # rounding errors are a tie
        ks = means.index
        over = means.div(means[methods[0]], axis=0)
        best = means[methods[0]] / result.bounds.set_index("k")[f"best_{norm}"].clip(lower=floor)
        spans = (f"{x.min():.3g}–{x.max():.3g}" for x in (best, *(over[m] for m in methods[1:])))
        row(
            name
            + " (estimated)" * bool(result.table.get(f"{norm}_standard_error", np.zeros(1)).any()),
            f"{ks[0]}–{ks[-1]}",
            *spans,
        )
        count += len(ks) * len(ours)
        for k, errors in means.iterrows():
            rival = errors.iloc[len(ours) :].idxmin()
            for method in methods[: len(ours)]:
                if errors[method] > errors[rival] * (1 + 1e-6):
                    refined = colsel.compare(
                        A, k, f"{method}+refine", 1, norms=norm, kind=kind, rng=0
                    )
                    pair = errors[method], refined.table[norm][0]
                    losses.append(
                        (name, k, method, rival, *(f"{x / errors[rival] - 1:+.2%}" for x in pair))
                    )
    print(f"\nA rival has less error in {len(losses)} of {count} cases.")
    if losses:
        header("input", "k", "method", "best rival", "excess error", "with `refine`")
        for loss in losses:
            row(*loss)


def kernels(data):
    """Kernels by their points, with the default sampled scores and with exact ones."""
    points = {
        "Gaussian cloud": (gallery.gaussian_cloud(2000, rng=0), 0.5),
        "spiral": (gallery.spiral(2000), 0.5),
        "smiley": (gallery.smiley(2000, rng=0), 2.0),
        "Abalone": (abalone(data), 0.15),
        "Abalone, wide": (abalone(data), 1.0),
        "Wine": (wine(data), 1.0),
        "Wine, wide": (wine(data), 2.1),
        "CASP, every tenth": (casp(data)[::10], 3.0),
    }
    cases = (
        (f"{name}, σ = {sigma:g}", colsel.Kernel(X, gamma=sigma**-2), (2, 5, 10, 20, 50, 100, 200))
        for name, (X, sigma) in points.items()
    )
    contest("kernel", cases, "trace", ("nuclear", "nuclear+exact"))


def matrices(data):
    """The SuiteSparse matrices, from columns and from columns and rows."""
    for title, form in (("CX", ""), ("CUR", "+cur")):
        cases = ((name, A, (2, 5, 10, 20, 50, 100, 200)) for name, A in collection(data).items())
        contest(title, cases, "frobenius", form=form, trials=5)


def graphs(data):
    """Graph Laplacians with a uniform stationary distribution."""
    _, start, end, length = np.loadtxt(data / "graphs/cal.cedge.gz").T
    size = int(max(start.max(), end.max())) + 1
    roads = sparse.coo_array((1 / length, (start.astype(int), end.astype(int))), (size, size))
    weights = {"US power network": mmread(data / "graphs/bcspwr10.mtx.gz", spmatrix=False)}
    weights |= {"California roads": roads + roads.T} | {
        name: adjacency(data, name) for name in GRAPHS
    }
    chains = {"star": gallery.star(200), "four wells": gallery.landscape(30)}
    chains |= {name: Chain.from_graph(W).largest_component() for name, W in weights.items()}
    contest(
        "graph",
        ((name, chain, (1, 2, 5, 10, 20, 50)) for name, chain in chains.items()),
        "trace",
        trials=3,
    )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (statistics, published, others, kernels, matrices, graphs)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    for name in arguments.parts or parts:
        print(f"\n## {name}")
        parts[name](arguments.data)
