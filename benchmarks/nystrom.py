"""Nyström approximation of stored matrices and kernels."""

import dataclasses
from functools import partial

import numpy as np
import scipy.linalg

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


def textbook_swaps(K, k):
    """Greedy on the whole residual; then each pick in turn is dropped and chosen again."""
    R, picks = K.copy(), []

    def pick():
        diagonal = R.diagonal().copy()
        j = (np.einsum("ij,ij->i", R, R) / np.where(diagonal > 1e-10, diagonal, np.inf)).argmax()
        R[...] -= np.outer(R[j], R[j] / diagonal[j])
        picks.append(j)

    for _ in range(k):
        pick()
    before = np.inf
    while R.trace() < 0.999 * before:
        before = R.trace()
        for _ in range(k):
            dual = np.linalg.solve(K[np.ix_(picks, picks)], np.eye(k)[0])
            returned = dual @ K[picks]
            R += np.outer(returned, returned / dual[0])
            del picks[0]
            pick()
    return R.trace() / K.trace()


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
    peers = {"textbook loop": partial(textbook, K, k)}
    if options.get("refine"):
        peers["textbook loop with swaps"] = partial(textbook_swaps, K, k)
    job += "".join(f", `{name}`" for name in options)
    race(job, partial(colsel.nystrom, K, k, **options), peers, error)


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


def bench_stored_shapes():
    X = cloud(2000, 5)
    K, phases = colsel.Kernel(X, gamma=0.2).to_dense(), np.exp(1j * X[:, 0])
    flat = cloud(2000, 2000)
    for name, matrix, k in [
        ("float32 RBF", K.astype(np.float32), 200),
        ("complex RBF", phases[:, None] * K * phases.conj(), 200),
        ("Wishart, a flat spectrum", flat @ flat.T, 200),
        ("RBF, k near n", K, 1800),
    ]:
        ours, peer = partial(colsel.nystrom, matrix, k), partial(textbook, matrix, k)
        race(
            f"`nystrom`, stored {name}, n = 2,000, k = {k:,}", ours, {"textbook loop": peer}, error
        )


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


def bench_result():
    """A fresh result each time, so that no call finds the spectrum of an earlier one."""
    for n, k in [(500, 20), (10_000, 200), (100_000, 200)]:
        fitted = colsel.nystrom(colsel.Kernel(cloud(n, 5), gamma=0.2), k, rng=0)
        F, b, fresh = fitted.factor, np.ones(n), partial(dataclasses.replace, fitted)

        def woodbury(F=F, b=b, k=k):
            return (
                b - F @ scipy.linalg.solve(F.T @ F + 0.01 * np.eye(k), F.T @ b, assume_a="pos")
            ) / 0.01

        size = f"n = {n:,}, k = {k}"
        race(
            f"`Nystrom.eigh`, {size}",
            lambda fresh=fresh: fresh().eigh(),
            {"SciPy `svd`": partial(scipy.linalg.svd, F, full_matrices=False)},
        )
        race(
            f"`Nystrom.solve`, {size}",
            lambda fresh=fresh, b=b: fresh().solve(b, 0.01),
            {"Woodbury's formula": woodbury},
        )
        race(
            f"`Nystrom @ v`, {size}",
            partial(fitted.__matmul__, b),
            {"NumPy": lambda F=F, b=b: F @ (b @ F)},
        )


def bench_preconditioner():
    from scipy.sparse.linalg import cg

    for n, k in [(300, 60), (3000, 300), (10_000, 500)]:
        kernel, b = colsel.Kernel(cloud(n, 3), gamma=0.5), cloud(n, 1)[:, 0]
        shifted = kernel.to_dense()
        shifted[np.diag_indices(n)] += 0.01

        def ours(kernel=kernel, shifted=shifted, b=b, k=k):
            M = colsel.nystrom(kernel, k, rng=0).preconditioner(0.01)
            return cg(shifted, b, rtol=1e-8, M=M)

        race(
            f"`nystrom`, `preconditioner` and `cg`, n = {n:,}, k = {k}",
            ours,
            {"SciPy `solve`": partial(scipy.linalg.solve, shifted, b, assume_a="pos")},
        )


def bench_first_call():
    call = "import colsel, numpy; colsel.nystrom(numpy.eye(200) + 1, 10)"
    peer = "import scipy.sparse.linalg"
    race("new process: import and `nystrom`, n = 200", script(call), {f"`{peer}`": script(peer)})
