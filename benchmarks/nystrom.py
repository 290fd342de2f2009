"""Nyström approximation of stored matrices and kernels."""

from functools import partial

import numpy as np

import colsel
from benchmarks.harness import race, script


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


def cloud(n, features, dtype=float):
    return np.random.default_rng(0).normal(size=(n, features)).astype(dtype)


def casp(data):
    X = np.loadtxt(data / "regression" / "CASP.csv.gz", delimiter=",", skiprows=1)[:, 1:]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def stored(n, features, gamma, k, **options):
    K = colsel.Kernel(cloud(n, features), gamma=gamma).to_dense()
    job = f"`nystrom`, stored RBF, n = {n:,}, {features}-D, gamma {gamma}, k = {k}"
    race(
        job + "".join(f", `{name}`" for name in options),
        partial(colsel.nystrom, K, k, **options),
        {"textbook loop": partial(textbook, K, k)},
        error,
    )


def kernel(name, X, gamma, k, rival=False):
    from sklearn.kernel_approximation import Nystroem

    def ours(method="nuclear"):
        return colsel.nystrom(colsel.Kernel(X, gamma=gamma), k, method=method, rng=0)

    sklearn = Nystroem(gamma=gamma, n_components=k, random_state=0)
    peers = {"scikit-learn `Nystroem`": partial(sklearn.fit_transform, X)}
    if rival:
        peers['`method="rpcholesky"`'] = partial(ours, "rpcholesky")
    race(f"`nystrom`, `Kernel`, {name}, gamma {gamma:.3g}, k = {k:,}", ours, peers, error)


def bench_stored_small():
    stored(200, 2, 1.0, 10)
    stored(1000, 5, 0.2, 900)
    stored(3000, 5, 0.2, 200)


def bench_stored_large():
    stored(16_000, 10, 0.1, 400)
    stored(16_000, 2, 3.125, 400)


def bench_refine():
    stored(1000, 2, 3.125, 100, refine=True)


def bench_casp(data):
    for gamma in (1 / 18, 0.5):
        kernel("CASP", casp(data), gamma, 1000, rival=True)


def bench_kernel_shapes():
    kernel("500×5", cloud(500, 5), 0.2, 50)
    kernel("2,000×10", cloud(2000, 10), 0.1, 1500)
    kernel("5,000×10", cloud(5000, 10), 0.1, 200)
    kernel("20,000×500", cloud(20_000, 500), 0.002, 300)
    kernel("100,000×20, float32", cloud(100_000, 20, np.float32), 0.05, 500)


def bench_kernel_large():
    for n in (100_000, 1_000_000):
        kernel(f"{n:,}×10", cloud(n, 10), 0.1, 500)


def bench_first_call():
    call = "import colsel, numpy; colsel.nystrom(numpy.eye(200) + 1, 10)"
    peer = "import scipy.sparse.linalg"
    race("new process: import and `nystrom`, n = 200", script(call), {f"`{peer}`": script(peer)})
