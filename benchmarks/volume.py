"""Maxvol and cross approximation."""

from functools import partial

import numpy as np

import colsel
from benchmarks.harness import race


def bench_maxvol():
    import teneva

    A = np.random.default_rng(0).standard_normal((20_000, 200))

    def volume(result):
        rows, _ = result
        return f"log volume {np.linalg.slogdet(A[rows])[1]:.0f}"

    race(
        "`maxvol`, Gaussian 20,000×200, tol = 1.01",
        lambda: tuple(colsel.maxvol(A, 1.01)),
        {"teneva": partial(teneva.maxvol, A, 1.01, 100_000)},
        volume,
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
    n = 100_000
    rows, columns = np.random.default_rng(1).integers(n, size=(2, 100_000))

    def f(i, j):
        return 1 / (i + j + 1)

    def error(factors):
        left, right = factors
        truth = f(rows, columns)
        rest = truth - (left[rows] * right[:, columns].T).sum(axis=1)
        return f"error {np.linalg.norm(rest) / np.linalg.norm(truth):.2g}"

    def ours():
        found = colsel.cross(f, 15, shape=(n, n))
        return found.coefficients, found.R

    peers = {"adaptive cross in NumPy": partial(_adaptive_cross, f, n, 15)}
    race(f"`cross`, Hilbert matrix of {n:,}, k = 15", ours, peers, error)
