"""SVD, PCA, maxvol, designs, cross approximation and the classical selectors."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import fft, linalg, sparse
from scipy.sparse.linalg import aslinearoperator, svds

import colsel
from benchmarks.harness import race


def _normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def _with_spectrum(values):
    """A square matrix with these singular values, mixed by cosine transforms of random signs."""
    rng, A = np.random.default_rng(0), np.diag(values)
    for axis in (0, 1, 0, 1):
        signs = np.expand_dims(rng.choice([-1, 1], len(A)), 1 - axis)
        A = fft.dct(A * signs, axis=axis, norm="ortho")
    return A


def _mnist(data):
    with gzip.open(data / "features/t10k-images-idx3-ubyte.gz") as file:
        return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784).astype(float)


def _dexter(data):
    i, j, values = np.loadtxt(data / "nystrom/dextertestdata.sparse.gz", dtype=int).T
    return sparse.csr_array((values.astype(float), (i - 1, j - 1)), shape=(2000, 20000))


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
        _race_maxvol(_normal(n, r), 2 * r)
    _race_maxvol(np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, 15_000), 79), 120)


def bench_maxvol_memory():
    A = _normal(1_000_000, 50)
    race(f"maxvol, 1,000,000×50 ({A.nbytes / 2**20:.0f} MiB)", lambda: colsel.maxvol(A, 1.01))


def _race_svd(name, A, k, arpack=True):
    from sklearn.utils.extmath import randomized_svd

    norm = np.linalg.norm(A.data if sparse.issparse(A) else A)

    def error(result):
        U, s, Vh = result
        if not sparse.issparse(A):
            return f"{np.linalg.norm(A - U * s @ Vh) / norm:.5g}"
        return f"{np.sqrt(norm**2 - 2 * np.vdot(U * s, A @ Vh.conj().T).real + s @ s) / norm:.5g}"

    peers = {} if np.iscomplexobj(A) else {"randomized_svd": lambda: randomized_svd(A, k)}
    if arpack:
        peers["svds"] = lambda: svds(A, k, rng=0)
    race(f"svd, {name}, k = {k}; error", lambda: colsel.svd(A, k), peers, error)


def bench_svd_dense():
    rank = np.arange(1, 4001)
    _race_svd("4,000×4,000, σ = 1/i", _with_spectrum(1 / rank), 100)
    _race_svd("4,000×4,000, σ = exp(−i/50)", _with_spectrum(np.exp(-rank / 50)), 100)
    _race_svd("4,000×4,000, Gaussian", _normal(4000, 4000), 100)


def bench_svd_public(data):
    _race_svd("MNIST, 10,000×784", _mnist(data), 100)
    _race_svd("Dexter, 2,000×20,000, sparse", _dexter(data), 100)


def bench_svd_shapes():
    decaying = _with_spectrum(np.arange(1, 2001) ** -0.7)
    _race_svd("200×100", decaying[:200, :100].copy(), 10)
    _race_svd("2,000×2,000", decaying, 5)
    _race_svd("2,000×2,000, float32", decaying.astype(np.float32), 50)
    _race_svd("1,000×1,000, complex", decaying[:1000, :1000] + 1j * decaying[1000:, 1000:], 30)
    _race_svd("200,000×100", _normal(200_000, 100) / np.arange(1, 101), 10)
    rare = sparse.random_array((100_000, 50_000), density=2e-4, rng=0, format="csr")
    _race_svd("100,000×50,000, sparse", rare @ sparse.diags_array(np.arange(1, 50_001) ** -0.3), 20)
    A = decaying[:800, :800].copy()
    race("svd, 800×800, k = 700", lambda: colsel.svd(A, 700), {"LAPACK": lambda: np.linalg.svd(A)})
    operator = aslinearoperator(decaying)
    race(
        "svd, LinearOperator of 2,000×2,000, k = 50",
        lambda: colsel.svd(operator, 50),
        {"svds": lambda: svds(operator, 50, rng=0)},
    )


def _race_pca(name, X, k):
    from sklearn.decomposition import PCA

    race(
        f"pca, {name}, k = {k}; variance kept",
        lambda: colsel.pca(X, k).explained_variance_ratio,
        {"scikit-learn": lambda: (m := PCA(k), m.fit_transform(X))[0].explained_variance_ratio_},
        lambda shares: f"{shares.sum():.5f}",
    )


def bench_pca():
    for shape, k in (((200, 20), 5), ((3000, 2000), 20), ((500_000, 50), 10)):
        _race_pca(f"{shape[0]:,}×{shape[1]:,}", _normal(*shape) / np.arange(1, shape[1] + 1), k)


def bench_pca_public(data):
    _race_pca("MNIST", _mnist(data), 100)
    _race_pca("Dexter", _dexter(data), 100)


def bench_design():
    for n, r, k in ((200, 6, 12), (5000, 20, 40), (100_000, 50, 100)):
        A = _normal(n, r)
        race(
            f"design, {k} of {n:,}×{r}; efficiency bound",
            lambda A=A, k=k: colsel.design(A, k),
            quality=lambda found: found.efficiency,
        )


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

        peers = {"teneva, one sweep": theirs} if n < 1000 else None  # larger ones exhaust memory
        race(f"cross, Hilbert matrix of {n:,}, k = 15; error", ours, peers, error)


def _kernel(n):
    return colsel.Kernel(_normal(n, 8), "rbf", gamma=0.2).to_dense()


def bench_dpp():
    from dppy.finite_dpps import FiniteDPP

    for n, k in ((200, 10), (3000, 100)):
        K = _kernel(n)
        race(
            f"k-DPP, n = {n:,}, k = {k}",
            lambda K=K, k=k: colsel.nystrom(K, k, method="dpp", rng=0),
            {"DPPy": lambda K=K, k=k: FiniteDPP("likelihood", L=K).sample_exact_k_dpp(k)},
        )


def bench_selectors():
    from scipy.sparse.linalg import eigsh

    for n, k in ((200, 10), (3000, 100)):
        K = _kernel(n)
        peers = {
            "eigsh, then pivoted QR": lambda K=K, k=k: linalg.qr(
                eigsh(K, k)[1].T, mode="r", pivoting=True
            )
        }
        for method in (
            "qdeim",
            "deim",
            "maxvol",
            "arp",
            "leverage",
            "approximate_leverage",
            "ridge_leverage",
            "srrqr",
        ):
            race(
                f"nystrom, {method}, n = {n:,}, k = {k}",
                lambda K=K, k=k, method=method: colsel.nystrom(K, k, method=method, rng=0),
                peers if method == "qdeim" else None,
            )


def bench_commands():
    scripts = {
        "svd -k 10": "from sklearn.utils.extmath import randomized_svd as f; f(A, 10)",
        "pca -k 10": "from sklearn.decomposition import PCA; PCA(10).fit_transform(A)",
        "maxvol": "import teneva; teneva.maxvol(A)",
    }
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "A.npy", _normal(10_000, 200))

        def python(*arguments):
            return lambda: subprocess.run(
                [sys.executable, *arguments], check=True, capture_output=True
            )

        for command, script in scripts.items():
            race(
                f"colsel {command}, 10,000×200, new process",
                python("-m", "colsel", *command.split(), path),
                {
                    "a script": python(
                        "-c", f"import numpy; A = numpy.load({str(path)!r}); {script}"
                    )
                },
            )
