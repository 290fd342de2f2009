"""Slow definitions to test against, and test matrices."""

import numpy as np
from scipy.spatial.distance import cdist

METHODS = ["nuclear", "diagonal", "rpcholesky", "uniform"]


def residual(K, picks):
    """K less its Nyström approximation, by a pseudoinverse."""
    picks = list(picks)
    return K - K[:, picks] @ np.linalg.pinv(K[np.ix_(picks, picks)], hermitian=True) @ K[picks]


def error(K, picks):
    return residual(K, picks).trace().real / K.trace().real


def greedy(K, k, picks=(), exclude=()):
    """Unguarded greedy: each step tries every column on the whole residual."""
    picks = list(picks)
    while len(picks) < k:
        R = residual(K, picks) if picks else K
        live = R.diagonal().real > 1e-12 * K.diagonal().real
        live[[*picks, *exclude]] = False
        gains = np.linalg.norm(R[:, live], axis=0) ** 2 / R.diagonal().real[live]
        picks.append(int(np.flatnonzero(live)[gains.argmax()]))
    return picks


def direct_error(K, result):
    F = np.asarray(result.factor).astype(K.dtype)
    return (K - F @ F.conj().T).trace().real / K.trace().real


def rbf(X, gamma):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def cloud(n, features=2, seed=0):
    return np.random.default_rng(seed).normal(size=(n, features))


def gram(n, rank, seed=0, dtype=float, decay=0.95):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rank, n)).astype(dtype)
    if np.dtype(dtype).kind == "c":
        A += 1j * rng.normal(size=(rank, n))
    A *= decay ** np.arange(rank)[:, None]
    return A.conj().T @ A
