"""CX, CUR and interpolative decompositions, and selection on operators."""

import gzip
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg.interpolative as scipy_id
from scipy import linalg, sparse
from scipy.io import mmread
from scipy.sparse.linalg import LinearOperator

import colsel
from benchmarks.harness import race


def mnist(data):
    raw = gzip.decompress((data / "features/t10k-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(float)


def dexter(data):
    rows, columns, values = np.loadtxt(data / "nystrom/dextertestdata.sparse.gz").T
    return sparse.csr_array(
        (values, (rows.astype(int) - 1, columns.astype(int) - 1)), (2000, 20000)
    )


def collection(data):
    """The SuiteSparse matrices, by name."""
    paths = sorted((data / "matrices").glob("*.mtx.gz"))
    return {path.name.split(".")[0]: sparse.csr_array(mmread(path)) * 1.0 for path in paths}


def with_spectrum(values, m, n, seed=0):
    """A matrix with singular values near `values`, made without a QR factorization."""
    rng = np.random.default_rng(seed)
    return (rng.standard_normal((m, len(values))) * values) @ rng.standard_normal((len(values), n))


def _id_quality(A):
    def quality(result):
        idx, proj = result[-2:]
        k = len(proj)
        error = np.linalg.norm(A[:, idx[k:]] - A[:, idx[:k]] @ proj) / np.linalg.norm(A)
        return f"{error:.3g} at k = {k}"

    return quality


def _cx_quality(A):
    def quality(result):
        error = np.linalg.norm(A - result.to_dense()) / np.linalg.norm(A)
        return f"{error:.3g} at k = {len(result.indices)}"

    return quality


def race_dense(name, A, k=None, tol=None, peer_tol=None):
    double = A.astype(np.result_type(A, float), copy=False)
    race(
        f"`cx`, {name}, " + (f"k = {k}" if k else f"tol = {tol}"),
        lambda: colsel.cx(A, k, tol=tol, rng=0),
        {"SciPy interp_decomp": lambda: scipy_id.interp_decomp(double, k or peer_tol, rng=0)},
        _cx_quality(A),
        _id_quality(double),
    )


def bench_mnist(data):
    race_dense("MNIST 10,000×784", mnist(data), 100)


def bench_full_precision():
    """SciPy's precision is set so that it reaches an error under 1e-12 too."""
    A = with_spectrum(10 ** (-12 * np.arange(220) / 150), 3000, 3000)
    race_dense("3,000×3,000 of numerical rank 150", A, tol=1e-12, peer_tol=1e-13)
    A = with_spectrum(np.ones(150), 3000, 3000)
    race_dense("3,000×3,000 of exact rank 150", A, tol=1e-12, peer_tol=1e-12)


def bench_few_picks():
    race_dense("3,000×3,000", with_spectrum(1 / np.arange(1, 501), 3000, 3000), 10)


def counted(A):
    """`A` as a `LinearOperator`, and a list whose sum is the vectors it has multiplied."""
    counts, adjoint = [], A.conj().T

    def by(matrix):
        return lambda x: (counts.append(x.size // len(x)), matrix @ x)[1]

    return LinearOperator(A.shape, by(A), by(adjoint), by(A), A.dtype, by(adjoint)), counts


def column_error(A, indices):
    """‖A − CC⁺A‖_F / ‖A‖_F for a sparse A, by subtraction of squares."""
    Q = linalg.orth(A[:, indices].toarray())
    return np.sqrt(max(1 - np.linalg.norm(Q.conj().T @ A) ** 2 / (abs(A.data) ** 2).sum(), 0))


def bench_products(data):
    matrices = collection(data) | {"Dexter": dexter(data)}
    for name in ("Dexter", "bayer10", "rajat01"):
        A = matrices[name]
        (operator, counts), exact = counted(A), colsel.cx(A, 100, scores="exact").error

        def quality(indices, A=A, counts=counts, exact=exact):
            excess = column_error(A, indices) / exact - 1
            return f"{excess:+.1%} error, {sum(counts):,} products"

        race(
            f"`cx`, {name} as a LinearOperator, k = 100",
            lambda L=operator, c=counts: c.clear() or colsel.cx(L, 100, rng=0).indices,
            {
                "SciPy interp_decomp": lambda L=operator, c=counts: (
                    c.clear() or scipy_id.interp_decomp(L, 100, rng=0)[0][:100]
                )
            },
            quality,
        )


def _scipy_cur(A, k):
    columns, rows = (scipy_id.interp_decomp(M, k, rng=0)[0][:k] for M in (A, A.T))
    C, R = A[:, columns], A[rows]
    return C, np.linalg.pinv(C) @ A @ np.linalg.pinv(R), R


def race_cur(name, A, k):
    race(
        f"`cur`, {name}, k = {k}",
        partial(colsel.cur, A, k, rng=0),
        {"two SciPy IDs and pinv": partial(_scipy_cur, A, k)},
        lambda result: np.linalg.norm(A - result.to_dense()) / np.linalg.norm(A),
        lambda parts: np.linalg.norm(A - np.linalg.multi_dot(parts)) / np.linalg.norm(A),
    )


def bench_cur():
    race_cur("3,000×2,000, σ ≈ 1/i", with_spectrum(1 / np.arange(1, 501), 3000, 2000), 100)


def pivoted_cholesky(product, diagonal, k):
    """The trace error of the loop that takes the largest diagonal entry, at one product a pick."""
    left, F = diagonal.copy(), np.zeros((k, len(diagonal)))
    for t in range(k):
        j = left.argmax()
        F[t] = (product(np.eye(1, len(left), j)[0]) - F[:t, j] @ F[:t]) / np.sqrt(left[j])
        left -= F[t] ** 2
    return left.sum() / diagonal.sum()


def bench_operator():
    """A squared-exponential covariance on a line, whose product is an FFT."""
    n = 20_000
    grid = np.arange(n) / (0.01 * n)
    product = partial(linalg.matmul_toeplitz, np.exp(-(grid**2)))
    race(
        f"`nystrom`, an FFT `Operator` with its diagonal, n = {n:,}, k = 100",
        partial(colsel.nystrom, colsel.Operator(product, np.ones(n)), 100),
        {"pivoted Cholesky": partial(pivoted_cholesky, product, np.ones(n), 100)},
        lambda ny: 1 - np.linalg.norm(ny.factor) ** 2 / n,
        float,
    )


def print_accuracy(data, k=100):
    """The errors of each rule beside the least possible. A random rule's is the mean of five."""
    print("| matrix | shape | `cx` | with `refine` | pivoted QR | randomly pivoted QR | SVD |")
    print("|---" * 7 + "|")
    for name, A in (collection(data) | {"Dexter": dexter(data)}).items():
        errors = [
            colsel.cx(A, k).error,
            colsel.cx(A, k, refine=True, rng=0).error,
            colsel.cx(A, k, method="diagonal").error,
            np.mean([colsel.cx(A, k, method="rpcholesky", rng=seed).error for seed in range(5)]),
            colsel.svd(A, k, accuracy=1e-6).error,
        ]
        cells = " | ".join(f"{error:#.4g}" for error in errors)
        print(f"| {name} | {A.shape[0]:,}×{A.shape[1]:,} | {cells} |", flush=True)


if __name__ == "__main__":
    print_accuracy(Path(sys.argv[1]))
