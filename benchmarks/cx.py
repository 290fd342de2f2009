"""CX, CUR and interpolative decompositions, and selection on operators."""

import gzip
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg.interpolative as scipy_id
from scipy import linalg, sparse
from scipy.io import mmread
from scipy.sparse.linalg import LinearOperator

import colsel
from benchmarks.harness import colsel_command, race, script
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
    _race_dense("wide 50×5,000", with_spectrum(decay**4, 50, 5000), tol=1e-6, peer_tol=1e-6)
    A = with_spectrum(decay, 20000, 500)
    race(
        "cx, rows of 20,000×500, k = 30",
        partial(colsel.cx, A, 30, axis=0),
        {"SciPy interp_decomp": partial(scipy_id.interp_decomp, A.T, 30, rng=0)},
        _cx_quality(A),
        _id_quality(A.T),
    )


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


SIZES = (200, 100, 10), (1000, 800, 50), (3000, 2000, 100)


def _race_cur(name, A, k, kind=np.asarray):
    given = kind(A)
    race(
        f"cur, {name}, k = {k}",
        partial(colsel.cur, given, k, rng=0),
        {"two SciPy IDs and pinv": partial(_scipy_cur, A, k)},
        lambda result: np.linalg.norm(A - result.to_dense()) / np.linalg.norm(A),
        lambda parts: np.linalg.norm(A - np.linalg.multi_dot(parts)) / np.linalg.norm(A),
    )


def bench_cur():
    decay = 1 / np.arange(1, 501)
    for m, n, k in SIZES:
        _race_cur(f"{m:,}×{n:,}", with_spectrum(decay, m, n), k)
    _race_cur("tall 20,000×100", with_spectrum(decay, 20000, 100), 20)
    _race_cur("Hilbert 1,000", gallery.hilbert(1000), 20)
    A = sparse.random_array((2000, 1500), density=0.002, rng=0).toarray()
    _race_cur("sparse 2,000×1,500 with 6,000 entries", A, 50, sparse.csr_array)


def _factored_svd(left, right):
    (Q, R), (P, S) = np.linalg.qr(left), np.linalg.qr(right.T)
    U, values, Vh = np.linalg.svd(R @ S.T)
    return Q @ U, values, Vh @ P.T


def _row_id(C):
    rows, proj = scipy_id.interp_decomp(C.T, C.shape[1], rand=False)
    return scipy_id.reconstruct_interp_matrix(rows, proj).T, C[rows[: C.shape[1]]]


def bench_results():
    for m, n, k in SIZES:
        A, v = with_spectrum(1 / np.arange(1, 501), m, n), np.ones(n)
        cx, cur, dot = colsel.cx(A, k), colsel.cur(A, k), np.linalg.multi_dot
        C, X, both = cx.skeleton, cx.coefficients, cx.two_sided()
        sides = [both.row_coefficients, both.core, both.column_coefficients]
        calls = {
            "CX.svd": (cx.svd, "two QRs and an SVD", partial(_factored_svd, C, X)),
            "CX.two_sided": (cx.two_sided, "SciPy interp_decomp", partial(_row_id, C)),
            "CX.to_dense": (cx.to_dense, "NumPy", partial(np.matmul, C, X)),
            "CX @ v": (partial(cx.__matmul__, v), "NumPy", partial(dot, [C, X, v])),
            "TwoSidedID.to_dense": (both.to_dense, "NumPy", partial(dot, sides)),
            "CUR.svd": (
                cur.svd,
                "two QRs and an SVD",
                partial(_factored_svd, cur.C, cur.coefficients),
            ),
            "CUR.to_dense": (cur.to_dense, "NumPy", partial(dot, [cur.C, cur.U, cur.R])),
            "CUR @ v": (
                partial(cur.__matmul__, v),
                "NumPy",
                partial(dot, [cur.C, cur.U, cur.R, v]),
            ),
        }
        for name, (ours, peer, theirs) in calls.items():
            race(f"{name}, {m:,}×{n:,}, k = {k}", ours, {peer: theirs})


def _race_scipy(label, calls):
    for name, given in calls.items():
        ours, theirs = (partial(getattr(M, name), *given) for M in (interpolative, scipy_id))
        quality = _id_quality(given[0]) if name == "interp_decomp" else None
        race(f"interpolative.{name}, {label}", ours, {"SciPy": theirs}, quality)


def bench_interpolative():
    for n in 300, 2000, 6000:
        A = gallery.hilbert(n)
        idx, proj = scipy_id.interp_decomp(A, 15)
        B = A[:, idx[:15]]
        calls = {
            "interp_decomp": (A, 1e-10),
            "svd": (A, 1e-10),
            "id_to_svd": (B, idx, proj),
            "reconstruct_matrix_from_id": (B, idx, proj),
            "reconstruct_interp_matrix": (idx, proj),
            "reconstruct_skel_matrix": (A, 15, idx),
            "estimate_rank": (A, 1e-10),
            "estimate_spectral_norm": (A,),
            "estimate_spectral_norm_diff": (A, A / 2),
        }
        _race_scipy(f"Hilbert {n:,}", calls)
    A = with_spectrum(1 / np.arange(1, 501), 600, 2000)
    calls = {"interp_decomp": (A, 0.1), "svd": (A, 0.1), "estimate_spectral_norm": (A,)}
    _race_scipy("600×2,000, σ ≈ 1/i", calls)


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
    for n, k in (200, 10), (1000, 100), (20000, 100):
        grid, ones = np.arange(n) / (0.01 * n), np.ones(n)
        product = partial(linalg.matmul_toeplitz, np.exp(-(grid**2)))
        factor = colsel.Kernel(grid[:, None], gamma=1.0).fourier_features(300, rng=0)
        peers = {
            "pivoted Cholesky, given the diagonal": partial(pivoted_cholesky, product, ones, k)
        }
        if n <= 1000:
            peers["K from n products, and a textbook loop"] = lambda n=n, k=k, product=product: (
                dense_loop(product(np.eye(n)), k)
            )
        forms = {"its diagonal": (ones,), "a factor": (None, factor), "products alone": ()}
        for name, given in forms.items():
            K = colsel.Operator(product, *given, n=n)
            race(
                f"nystrom, FFT Operator with {name}, n = {n:,}, k = {k}",
                partial(colsel.nystrom, K, k, rng=0),
                peers,
                lambda ny, n=n: 1 - np.linalg.norm(ny.factor) ** 2 / n,
                float,
            )


def dense_loop(K, k):
    """The trace error of `textbook_loop` on a dense real K."""
    total, diagonal, norms = K.trace(), K.diagonal().copy(), (K * K).sum(axis=0)
    F = np.zeros((k, len(K)))
    for t in range(k):
        j = (norms / np.where(diagonal > 1e-10, diagonal, np.inf)).argmax()
        f = (K[j] - F[:t, j] @ F[:t]) / np.sqrt(diagonal[j])
        norms += f * (f @ f * f - 2 * (K @ f - F[:t] @ f @ F[:t]))
        F[t], diagonal = f, diagonal - f * f
    return diagonal.sum() / total


def bench_commands():
    start = "import sys, numpy as np; A = np.load(sys.argv[1]); "
    pick = start + "import scipy.linalg.interpolative as s; j = s.interp_decomp(A, 50)[0][:50]; "
    both = "i = s.interp_decomp(A.T, 50)[0][:50]; "
    both += "U = np.linalg.pinv(A[:, j]) @ A @ np.linalg.pinv(A[i]); print(i, j)"
    with tempfile.TemporaryDirectory() as folder:
        for m, n in (200, 100), (1000, 500), (5000, 1000):
            np.save(path := Path(folder, "A.npy"), with_spectrum(1 / np.arange(1, 501), m, n))
            one, two = (script(pick + end, path) for end in ("print(j)", both))
            jobs = {
                "`colsel cx`": (colsel_command("cx", path, "-k", 50), one),
                "`colsel cur`": (colsel_command("cur", path, "-k", 50), two),
            }
            if m == 200:
                first = script(start + "import colsel; colsel.cx(A, 50)", path)
                jobs["cx, first call in a new process"] = first, one
            for job, (ours, theirs) in jobs.items():
                race(f"{job}, {m:,}×{n:,}, k = 50", ours, {"a SciPy ID script": theirs})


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
