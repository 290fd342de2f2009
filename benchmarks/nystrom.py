"""Nyström approximation of stored matrices and kernels."""

from functools import partial

import numpy as np

import colsel
from benchmarks.harness import measure, race


def textbook(K, k):
    """Greedy nuclear selection with one product by K for each pick. Returns the trace error."""
    F = np.zeros((k, len(K)), K.dtype)
    diagonal, norms = K.diagonal().real.copy(), np.einsum("ij,ij->j", K.conj(), K).real
    floor = 1e-13 * diagonal
    for t in range(k):
        j = np.where(diagonal > floor, norms / np.maximum(diagonal, floor), -1).argmax()
        f = (K[j].conj() - F[:t, j].conj() @ F[:t]) / np.sqrt(diagonal[j])
        pushed = K @ f - (F[:t].conj() @ f) @ F[:t]
        norms += (f.conj() * (np.vdot(f, f) * f - 2 * pushed)).real
        diagonal -= abs(f) ** 2
        F[t] = f
    return diagonal.sum() / K.trace().real


def error(result):
    """The trace error of a result, of a factor of a kernel with unit diagonal, or as given."""
    if isinstance(result, np.ndarray):
        return 1 - np.einsum("ij,ij->", result, result, dtype=float) / len(result)
    return getattr(result, "error", result)


def casp(data):
    X = np.loadtxt(data / "regression" / "CASP.csv.gz", delimiter=",", skiprows=1)[:, 1:]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def bench_stored(data):
    K = colsel.Kernel(casp(data)[:16_000], gamma=0.5).to_dense()
    job = "`nystrom`, stored RBF kernel of 16,000 rows of CASP, gamma 0.5, k = 400"
    peers = {"textbook greedy loop": measure(partial(textbook, K, 400), error)}
    race(job, partial(colsel.nystrom, K, 400), peers, error)
    exact = partial(colsel.nystrom, K, 400, scores="exact")
    race('the same, `scores="exact"`', exact, peers, error)


def bench_kernel_refined(data):
    K = colsel.Kernel(casp(data)[:16_000], gamma=0.5)
    job = "the same as a `Kernel`, `refine=True`"
    peers = {"colsel without `refine`": partial(colsel.nystrom, K, 400)}
    race(job, partial(colsel.nystrom, K, 400, refine=True), peers, error)


def bench_kernel(data):
    from sklearn.kernel_approximation import Nystroem

    X = casp(data)

    def ours(method="nuclear"):
        return colsel.nystrom(colsel.Kernel(X, gamma=1 / 18), 1000, method=method, rng=0)

    theirs = Nystroem(gamma=1 / 18, n_components=1000, random_state=0)
    peers = {
        "scikit-learn `Nystroem`": partial(theirs.fit_transform, X),
        '`method="rpcholesky"`': partial(ours, "rpcholesky"),
    }
    race("`nystrom`, `Kernel` of all CASP, gamma 1/18, k = 1,000", ours, peers, error)
