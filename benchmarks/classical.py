"""SVD and PCA beside scikit-learn."""

from functools import partial

import numpy as np

import colsel
from benchmarks.cx import mnist
from benchmarks.harness import race


def bench_svd(data):
    from sklearn.utils.extmath import randomized_svd

    A = mnist(data)

    def error(result):
        U, s, Vh = result
        return f"error {np.linalg.norm(A - U * s @ Vh) / np.linalg.norm(A):.4f}"

    peers = {"scikit-learn `randomized_svd`": partial(randomized_svd, A, 100)}
    race("`svd`, MNIST, k = 100", partial(colsel.svd, A, 100), peers, error)


def bench_pca(data):
    from sklearn.decomposition import PCA

    X = mnist(data)

    def theirs():
        model = PCA(100)
        model.fit_transform(X)
        return model.explained_variance_ratio_

    race(
        "`pca`, MNIST, k = 100",
        lambda: colsel.pca(X, 100).explained_variance_ratio,
        {"scikit-learn `PCA`": theirs},
        lambda shares: f"variance kept {shares.sum():.4f}",
    )
