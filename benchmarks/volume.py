"""Maxvol, designs and cross approximation."""

import itertools
from functools import partial

import numpy as np

import colsel
from benchmarks.classical import normal
from benchmarks.harness import race


def _race_maxvol(A, grown):
    import teneva

    (n, r), swaps = A.shape, 100_000

    def volume(result):
        return f"{np.linalg.slogdet(A[result[0]].T @ A[result[0]])[1] / (2 * r):.4f}"

    race(
        f"maxvol, {n:,}×{r}, tol 1.01; log volume per column",
        lambda: tuple(colsel.maxvol(A, 1.01)),
        {"teneva": lambda: teneva.maxvol(A, 1.01, swaps)},
        volume,
    )
    race(
        f"rect_maxvol, {n:,}×{r} to {grown} rows; log volume per column",
        lambda: tuple(colsel.rect_maxvol(A, grown)),
        {"teneva": lambda: teneva.maxvol_rect(A, 1.0, grown - r, grown - r)},
        volume,
    )


def bench_maxvol():
    for n, r in ((200, 10), (2000, 30), (10_000, 50), (20_000, 200)):
        _race_maxvol(normal(n, r), 2 * r)
    _race_maxvol(np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, 15_000), 79), 120)
    _race_maxvol(normal(1000, 500), 600)
    _race_maxvol(normal(5000, 20).astype(np.float32), 60)


def bench_maxvol_memory():
    A = normal(1_000_000, 50)
    race(f"maxvol, 1,000,000×50 ({A.nbytes / 2**20:.0f} MiB)", lambda: colsel.maxvol(A, 1.01))


def _fedorov(A, k, starts):
    """The best exchange again and again, from random starts."""
    rng, found = np.random.default_rng(0), []
    for _ in range(starts):
        rows = rng.choice(len(A), k, replace=False)
        while True:
            W = A @ np.linalg.inv(A[rows].T @ A[rows])
            v = np.einsum("ij,ij->i", W, A)
            gains = (W[rows] @ A.T) ** 2 + np.outer(1 - v[rows], 1 + v)
            gains[:, rows] = 0
            slot, row = divmod(gains.argmax(), len(A))
            if gains[slot, row] <= 1 + 1e-9:
                break
            rows[slot] = row
        found.append(rows)
    return max(found, key=lambda rows: np.linalg.slogdet(A[rows].T @ A[rows])[1])


def bench_design():
    grid = np.array([(1, *x) for x in itertools.product((-1.0, 0, 1), repeat=6)])
    i, j = np.triu_indices(7)
    for name, A, k, starts in (
        ("200×6", normal(200, 6), 12, 20),
        ("729×28, a quadratic model", grid[:, i] * grid[:, j], 40, 3),
        ("5,000×20", normal(5000, 20), 40, 1),
        ("100,000×50", normal(100_000, 50), 100, 0),
    ):

        def efficiency(rows, A=A):
            variances = np.einsum("ij,ij->i", A @ np.linalg.inv(A[rows].T @ A[rows]), A)
            return A.shape[1] / len(rows) / variances.max()

        race(
            f"design, {k} of {name}; efficiency bound",
            lambda A=A, k=k: colsel.design(A, k).indices,
            {"Fedorov in NumPy": partial(_fedorov, A, k, starts)} if starts else None,
            efficiency,
        )


def _adaptive_cross(f, n, k):
    """Partial pivoting, with no estimate of the error."""
    U, V, every, i = np.zeros((k, n)), np.zeros((k, n)), np.arange(n), [0]
    for step in range(k):
        V[step] = f(np.full(n, i[-1]), every) - U[:step, i[-1]] @ V[:step]
        j = abs(V[step]).argmax()
        U[step] = (f(every, np.full(n, j)) - V[:step, j] @ U[:step]) / V[step, j]
        sizes = abs(U[step])
        sizes[i] = 0
        i.append(sizes.argmax())
    return U.T, V


def bench_cross():
    import teneva

    def f(i, j):
        return 1 / (i + j + 1)

    for n in (300, 5000, 100_000):
        i, j = np.random.default_rng(1).integers(n, size=(2, 100_000))

        def error(factors, i=i, j=j):
            rest = f(i, j) - (factors[0][i] * factors[1][:, j].T).sum(axis=1)
            return np.linalg.norm(rest) / np.linalg.norm(f(i, j))

        def ours(n=n):
            found = colsel.cross(f, 15, shape=(n, n))
            return found.coefficients, found.R

        def theirs(n=n):
            start = teneva.rand([n, n], 15, seed=0)
            first, second = teneva.cross(lambda at: f(*at.T), start, nswp=1, dr_min=0, dr_max=0)
            return first[0], second[..., 0]

        peers = {"teneva, one sweep": theirs} if n < 1000 else {}  # larger ones exhaust memory
        peers["adaptive cross in NumPy"] = partial(_adaptive_cross, f, n, 15)
        race(f"cross, Hilbert matrix of {n:,}, k = 15; error", ours, peers, error)


def bench_cross_results():
    for n in (300, 1500, 5000):
        found, v = colsel.cross(lambda i, j: 1 / (i + j + 1), 15, shape=(n, n)), normal(n, 20)
        X, R = found.coefficients, found.R
        race(f"Cross.to_dense, n = {n:,}", found.to_dense, {"NumPy": partial(np.matmul, X, R)})
        plain = {"NumPy": lambda X=X, R=R, v=v: X @ (R @ v)}
        race(f"Cross @ 20 vectors, n = {n:,}", partial(found.__matmul__, v), plain)
