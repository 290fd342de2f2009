"""CX, CUR and interpolative decompositions, and selection on operators."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.linalg.interpolative as scipy_id
from scipy import linalg, sparse
from scipy.io import mmread
from scipy.sparse.linalg import LinearOperator

import colsel
from benchmarks.harness import race
from colsel import gallery, interpolative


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


def _race_dense(name, A, k=None, tol=None, peer_tol=None):
    double = A.astype(np.result_type(A, float), copy=False)
    race(
        f"cx, {name}, " + (f"k = {k}" if k else f"tol = {tol}"),
        lambda: colsel.cx(A, k, tol=tol, rng=0),
        {"SciPy interp_decomp": lambda: scipy_id.interp_decomp(double, k or peer_tol, rng=0)},
        _cx_quality(A),
        _id_quality(double),
    )


def bench_mnist(data):
    _race_dense("MNIST 10,000×784", mnist(data), 100)


def bench_slow_decay():
    _race_dense("4,000×4,000, σ ≈ 1/i", with_spectrum(1 / np.arange(1, 4001), 4000, 4000), 200)


def bench_full_precision():
    """SciPy's precision is set so that it reaches an error under 1e-12 too."""
    A = with_spectrum(10 ** (-12 * np.arange(220) / 150), 3000, 3000)
    _race_dense("3,000×3,000 of numerical rank 150", A, tol=1e-12, peer_tol=1e-13)
    A = with_spectrum(np.ones(150), 3000, 3000)
    _race_dense("3,000×3,000 of exact rank 150", A, tol=1e-12, peer_tol=1e-12)


def bench_shapes():
    decay, rng = 1 / np.arange(1, 501), np.random.default_rng(0)
    _race_dense("200×100", with_spectrum(decay, 200, 100), 10)
    _race_dense("500×500", with_spectrum(decay, 500, 500), 50)
    _race_dense("wide 300×20,000", with_spectrum(decay, 300, 20000), 50)
    _race_dense("tall 100,000×100", with_spectrum(decay, 100000, 100), 20)
    _race_dense("3,000×3,000", with_spectrum(decay, 3000, 3000), 10)
    _race_dense("flat 1,000×600", rng.standard_normal((1000, 600)), 550)
    _race_dense("float32 2,000×1,500", with_spectrum(decay, 2000, 1500).astype("f4"), 100)
    A = with_spectrum(decay, 1500, 1000) + 1j * with_spectrum(decay, 1500, 1000, 1)
    _race_dense("complex 1,500×1,000", A, 100)


def textbook_loop(K, k):
    """Nuclear selection on a sparse K with a dense factor, one product with K for each pick."""
    diagonal, norms = K.diagonal().real, abs(K).power(2).sum(axis=1)
    floor, total = 1e-13 * diagonal, diagonal.sum()
    F = np.zeros((k, K.shape[0]), K.dtype)
    for t in range(k):
        live = diagonal > floor
        if not live.any():
            break
        j = np.divide(norms, diagonal, out=np.full(len(live), -1.0), where=live).argmax()
        column, row = -(F[:t, j].conj() @ F[:t]), slice(*K.indptr[j : j + 2])
        column[K.indices[row]] += K.data[row].conj()
        f = column / np.sqrt(diagonal[j])
        product = K @ f - (F[:t] @ f.conj()).conj() @ F[:t]
        norms += (f.conj() * (np.vdot(f, f) * f - 2 * product)).real
        diagonal -= abs(f) ** 2
        F[t], floor[j] = f, np.inf
    return np.sqrt(max(diagonal.sum(), 0) / total)


def bench_sparse(data):
    for name, A in collection(data).items():
        race(
            f"cx, sparse {name}, k = 500",
            lambda A=A: colsel.cx(A, 500).error,
            {"textbook loop": lambda A=A: textbook_loop((A.conj().T @ A).tocsr(), 500)},
            float,
        )


def with_dense_rows(m, n, entries):
    rng = np.random.default_rng(0)
    places = rng.integers(m - 5, size=entries), rng.integers(n, size=entries)
    body = sparse.csr_array((rng.standard_normal(entries), places), (m - 5, n))
    return sparse.vstack([body, sparse.csr_array(rng.standard_normal((5, n)))], "csr")


def bench_large_sparse():
    A = with_dense_rows(10**6, 10**5, 10**7)
    job = "cx, sparse 10⁶×10⁵ with 10⁷ entries and 5 dense rows, k = 200"
    race(job, lambda: colsel.cx(A, 200), quality=lambda result: result.error)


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
            f"cx, {name} as a LinearOperator, k = 100, beside exact scores",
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


def bench_cur():
    for m, n, k in (200, 100, 10), (1000, 800, 50), (3000, 2000, 100):
        A = with_spectrum(1 / np.arange(1, 501), m, n)
        race(
            f"cur, {m:,}×{n:,}, k = {k}",
            lambda A=A, k=k: colsel.cur(A, k),
            {"two SciPy IDs and pinv": lambda A=A, k=k: _scipy_cur(A, k)},
            lambda result: result.error,
            lambda parts, A=A: np.linalg.norm(A - np.linalg.multi_dot(parts)) / np.linalg.norm(A),
        )


def bench_interpolative():
    for n in 300, 2000:
        A = gallery.hilbert(n)
        idx, proj = scipy_id.interp_decomp(A, 15)
        calls = {
            "interp_decomp": (A, 1e-10),
            "svd": (A, 1e-10),
            "id_to_svd": (A[:, idx[:15]], idx, proj),
            "reconstruct_matrix_from_id": (A[:, idx[:15]], idx, proj),
            "estimate_rank": (A, 1e-10),
            "estimate_spectral_norm": (A,),
        }
        for name, given in calls.items():
            race(
                f"interpolative.{name}, Hilbert {n:,}",
                lambda name=name, given=given: getattr(interpolative, name)(*given),
                {"SciPy": lambda name=name, given=given: getattr(scipy_id, name)(*given)},
            )


def bench_operator():
    """A squared-exponential covariance on a line, whose product is an FFT."""
    for n in 1000, 20000:
        row = np.exp(-((np.arange(n) / (0.01 * n)) ** 2))

        def product(block, row=row):
            return linalg.matmul_toeplitz(row, block)

        for name, diagonal in ("its diagonal", np.ones(n)), ("products alone", None):
            K = colsel.Operator(product, diagonal, n=n)
            job = f"nystrom, FFT Operator with {name}, n = {n:,}, k = 100"
            race(job, lambda K=K: colsel.nystrom(K, 100, rng=0), quality=lambda ny: ny.error)


def bench_commands():
    script = (
        "import sys, numpy, scipy.linalg.interpolative as s; "
        "print(s.interp_decomp(numpy.load(sys.argv[1]), 50)[0][:50])"
    )

    def run(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        for m, n in (200, 100), (5000, 1000):
            np.save(path := Path(folder, "A.npy"), with_spectrum(1 / np.arange(1, 501), m, n))
            for command in "cx", "cur":
                race(
                    f"`colsel {command}`, {m:,}×{n:,}, k = 50",
                    run("-m", "colsel", command, path, "-k", "50"),
                    {"a SciPy ID script": run("-c", script, path)},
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
