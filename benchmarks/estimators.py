"""The estimators beside scikit-learn."""

from functools import partial

import numpy as np

from benchmarks.harness import race
from colsel import estimators


def _regression(n, d, dtype=float):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + np.cos(X.sum(axis=1) / d**0.5)
    return X.astype(dtype), (y + 0.1 * rng.standard_normal(n)).astype(dtype)


def race_nystroem(job, X, k, gamma, kernel="rbf", trace=None):
    from sklearn.kernel_approximation import Nystroem

    options = {"kernel": kernel, "gamma": gamma, "n_components": k, "random_state": 0}
    trace = trace or X.shape[0]
    race(
        f"`Nystroem.fit_transform`, {job}, k = {k}",
        lambda: estimators.Nystroem(**options).fit_transform(X),
        {"scikit-learn": lambda: Nystroem(**options).fit_transform(X)},
        lambda F: f"trace error {1 - np.einsum('ij,ij->i', F, F).sum(dtype=float) / trace:.2g}",
    )


def bench_nystroem():
    race_nystroem("20,000×500 float32", _regression(20_000, 500, np.float32)[0], 500, 1e-3)


def bench_kernel_pca():
    from sklearn.decomposition import KernelPCA

    X = _regression(6000, 4)[0]
    options = {"kernel": "rbf", "gamma": 0.1, "random_state": 0}
    race(
        "`KernelPCA`, 6,000×4, 5 components",
        partial(estimators.KernelPCA(5, **options).fit, X),
        {"scikit-learn": partial(KernelPCA(5, **options).fit, X)},
        lambda model: f"fifth eigenvalue {model.eigenvalues_[-1]:.6g}",
    )


def bench_spectral_clustering():
    from sklearn.cluster import SpectralClustering
    from sklearn.datasets import make_moons
    from sklearn.metrics import adjusted_rand_score

    X, truth = make_moons(4000, noise=0.05, random_state=0)
    options = {"n_clusters": 2, "gamma": 30, "random_state": 0}
    race(
        "`SpectralClustering`, two moons of 4,000 points",
        partial(estimators.SpectralClustering(**options).fit_predict, X),
        {"scikit-learn": partial(SpectralClustering(**options).fit_predict, X)},
        lambda labels: f"Rand index {adjusted_rand_score(truth, labels):.3f}",
    )
