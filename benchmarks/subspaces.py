"""The classical selectors, and the svd, pca and maxvol commands."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import eigsh

import colsel
from benchmarks.classical import normal
from benchmarks.harness import colsel_command, race, script

SIZES = (200, 10), (1000, 30), (3000, 100)


def _kernel(n):
    return colsel.Kernel(normal(n, 8), "rbf", gamma=0.2).to_dense()


def bench_dpp():
    from dppy.finite_dpps import FiniteDPP

    for n, k in SIZES:
        K = _kernel(n)
        race(
            f"k-DPP, n = {n:,}, k = {k}",
            lambda K=K, k=k: colsel.nystrom(K, k, method="dpp", rng=0),
            {"DPPy": lambda K=K, k=k: FiniteDPP("likelihood", L=K).sample_exact_k_dpp(k)},
        )


def _leading(K, k):
    """The quicker of SciPy's two solvers."""
    n = len(K)
    return (eigsh(K, k) if n < 2000 else linalg.eigh(K, subset_by_index=(n - k, n - 1)))[1][:, ::-1]


def _draw(V, k):
    weights = (V * V).sum(axis=1)
    return np.random.default_rng(0).choice(len(V), k, replace=False, p=weights / weights.sum())


def _maxvol(K, k):
    import teneva

    return teneva.maxvol(_leading(K, k), 1.01, 1000)[0]


def _arp(K, k):
    V, picks = _leading(K, k), []
    for _ in range(k):
        picks.append(j := _draw(V, 1)[0])
        V -= np.outer(V @ V[j], V[j] / (V[j] @ V[j]))
    return picks


def _rough_leverage(K, k):
    from sklearn.utils.extmath import randomized_svd

    return _draw(randomized_svd(K, k, n_iter=1)[0], k)


def _ridge_leverage(K, k):
    values, V = np.linalg.eigh(K)
    return _draw(V * np.sqrt(abs(values) / (values + values[:-k].sum() / k)), k)


def _srrqr(K, k):
    F, rest, picks = np.zeros((k, len(K))), K.diagonal().copy(), []
    for step in range(k):
        picks.append(j := rest.argmax())
        F[step] = (K[j] - F[:step, j] @ F[:step]) / rest[j] ** 0.5
        rest -= F[step] ** 2
    while True:
        W = np.linalg.inv(K[np.ix_(picks, picks)])
        X = W @ K[picks]
        gains = X**2 + np.outer(W.diagonal(), K.diagonal() - (X * K[picks]).sum(axis=0))
        if gains.max() <= 2:
            return picks
        slot, j = divmod(gains.argmax(), len(K))
        picks[slot] = j


PEERS = {
    "qdeim": (
        "eigsh, then pivoted QR",
        lambda K, k: linalg.qr(eigsh(K, k)[1].T, mode="r", pivoting=True),
    ),
    "deim": ("SciPy's vectors, then LU", lambda K, k: linalg.lu_factor(_leading(K, k))),
    "maxvol": ("SciPy's vectors, then teneva", _maxvol),
    "arp": ("SciPy's vectors, then NumPy", _arp),
    "leverage": ("SciPy's vectors, then NumPy", lambda K, k: _draw(_leading(K, k), k)),
    "approximate_leverage": ("randomized_svd, then NumPy", _rough_leverage),
    "ridge_leverage": ("eigh, then NumPy", _ridge_leverage),
    "srrqr": ("NumPy", _srrqr),
}


def bench_selectors():
    for n, k in SIZES:
        K = _kernel(n)
        for method, (name, peer) in PEERS.items():
            race(
                f"nystrom, {method}, n = {n:,}, k = {k}",
                partial(colsel.nystrom, K, k, method=method, rng=0),
                {name: partial(peer, K, k)},
            )


def bench_commands():
    scripts = {
        "svd -k 10": "from sklearn.utils.extmath import randomized_svd as f; f(A, 10)",
        "pca -k 10": "from sklearn.decomposition import PCA; PCA(10).fit_transform(A)",
        "maxvol": "import teneva; teneva.maxvol(A)",
    }
    with tempfile.TemporaryDirectory() as folder:
        for n, m in ((200, 20), (10_000, 200), (100_000, 200)):
            np.save(path := Path(folder) / "A.npy", normal(n, m))
            for command, code in scripts.items():
                peer = script(f"import numpy; A = numpy.load({str(path)!r}); {code}")
                fits = command != "maxvol" or n <= 10_000  # teneva makes an n×n matrix
                race(
                    f"colsel {command}, {n:,}×{m}, new process",
                    colsel_command(*command.split(), path),
                    {"a script": peer} if fits else None,
                )
