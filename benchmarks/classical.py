"""SVD and PCA."""

import gzip
from functools import partial

import numpy as np
from scipy import fft, linalg, sparse
from scipy.sparse.linalg import aslinearoperator, svds

import colsel
from benchmarks.harness import race


def normal(*shape):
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
    _race_svd("4,000×4,000, Gaussian", normal(4000, 4000), 100)


def bench_svd_public(data):
    _race_svd("MNIST, 10,000×784", _mnist(data), 100)
    _race_svd("Dexter, 2,000×20,000, sparse", _dexter(data), 100)


def bench_svd_shapes():
    decaying = _with_spectrum(np.arange(1, 2001) ** -0.7)
    _race_svd("200×100", decaying[:200, :100].copy(), 10)
    _race_svd("2,000×2,000", decaying, 5)
    _race_svd("2,000×2,000, float32", decaying.astype(np.float32), 50)
    _race_svd("1,000×1,000, complex", decaying[:1000, :1000] + 1j * decaying[1000:, 1000:], 30)
    _race_svd("200,000×100", normal(200_000, 100) / np.arange(1, 101), 10)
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


def bench_svd_flat():
    _race_svd("1,500×1,000, Gaussian", normal(1500, 1000), 10)
    _race_svd("300×30,000, Gaussian, float32", normal(300, 30_000).astype(np.float32), 20)
    noise = sparse.random_array((20_000, 20_000), density=3e-4, rng=0, format="csr")
    _race_svd("20,000×20,000, sparse noise", noise, 10)


def bench_svd_tol():
    def whole(A, tol):
        s = np.linalg.svd(A, full_matrices=False)[1]
        return s[np.cumsum(s[::-1] ** 2)[::-1] > tol**2 * (s @ s)]

    for name, A, tol in (
        ("Hilbert matrix of 200", linalg.hilbert(200), 1e-10),
        ("600×600, σ = 1/i", _with_spectrum(1 / np.arange(1, 601)), 0.1),
        ("2,000×2,000, σ = exp(−i/20)", _with_spectrum(np.exp(-np.arange(2000) / 20)), 1e-3),
    ):
        race(
            f"svd, {name}, tol = {tol:g}; rank",
            lambda A=A, tol=tol: colsel.svd(A, tol=tol).s,
            {"LAPACK": partial(whole, A, tol)},
            len,
        )


def _race_pca(name, X, k, scale=False):
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    def theirs():
        (model := PCA(k)).fit_transform(StandardScaler().fit_transform(X) if scale else X)
        return model.explained_variance_ratio_

    race(
        f"pca, {name}, k = {k}; variance kept",
        lambda: colsel.pca(X, k, scale=scale).explained_variance_ratio,
        {"scikit-learn": theirs},
        lambda shares: f"{shares.sum():.5f}",
    )


def bench_pca():
    for shape, k in (((200, 20), 5), ((3000, 2000), 20), ((500_000, 50), 10)):
        _race_pca(f"{shape[0]:,}×{shape[1]:,}", normal(*shape) / np.arange(1, shape[1] + 1), k)


def bench_pca_public(data):
    _race_pca("MNIST", _mnist(data), 100)
    _race_pca("Dexter", _dexter(data), 100)


def bench_pca_shapes():
    X = normal(20_000, 500) / np.arange(1, 501) + 5
    _race_pca("20,000×500, mean 5", X, 20)
    _race_pca("20,000×500, mean 5, scaled", X, 20, scale=True)
    _race_pca("1,000,000×10, float32", X.reshape(-1, 10).astype(np.float32), 3)
    _race_pca("200×20,000", normal(200, 20_000) / np.arange(1, 201)[:, None], 10)


def bench_pca_automatic():
    from sklearn.decomposition import PCA

    for n, m in ((200, 20), (2000, 100), (10_000, 200)):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n, 4)) @ rng.normal(size=(4, m)) + rng.standard_t(4, (n, m))
        race(
            f"pca, {n:,}×{m}, four factors in heavy-tailed noise; components",
            lambda X=X: colsel.pca(X).scores,
            {"scikit-learn's MLE": lambda X=X: PCA("mle").fit_transform(X)},
            lambda scores: scores.shape[1],
        )


def bench_pca_and_svd_results():
    from sklearn.decomposition import PCA

    for n, m, k in ((200, 20, 5), (10_000, 200, 20), (100_000, 200, 20)):
        X = normal(n, m) / np.arange(1, m + 1) + 1
        model, peer, (U, s, Vh) = colsel.pca(X, k), PCA(k).fit(X), (found := colsel.svd(X, k))
        for method, given in (("transform", X), ("inverse_transform", model.scores)):
            race(
                f"PCA.{method}, {n:,}×{m}, k = {k}",
                partial(getattr(model, method), given),
                {"scikit-learn": partial(getattr(peer, method), given)},
            )
        plain = {"NumPy": lambda U=U, s=s, Vh=Vh: U * s @ Vh}
        race(f"SVD.to_dense, {n:,}×{m}, k = {k}", found.to_dense, plain)
