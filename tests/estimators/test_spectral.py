"""Kernel PCA and spectral clustering against dense formulas and scikit-learn."""

import numpy as np
import pytest
from sklearn import cluster, decomposition
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import pairwise_kernels

from colsel import InputError
from colsel.estimators import (
    KernelPCA,
    SpectralClustering,
    spectral,
)

close = np.testing.assert_allclose
MANY = 3000
"""Enough rows for selection to go through samples and passes."""


def cloud(n, d=3, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def test_kernel_pca_matches_the_dense_one():
    X, new = cloud(400, 2), 0.5 * cloud(10, 2, seed=1)
    ours = KernelPCA(4, gamma=0.3, n_landmarks=120, random_state=0).fit(X)
    exact = decomposition.KernelPCA(4, kernel="rbf", gamma=0.3).fit(X)
    close(ours.eigenvalues_, exact.eigenvalues_, rtol=1e-6)
    close(abs(ours.transform(new)), abs(exact.transform(new)), atol=1e-5)
    linear = KernelPCA(3, kernel="linear").fit_transform(X + 100)
    close(abs(linear[:, :2]), abs(decomposition.PCA().fit_transform(X)), atol=1e-7)
    assert not linear[:, 2].any()


def test_spectral_clustering_follows_shapes_and_labels_new_points():
    X, truth = make_moons(MANY + 200, noise=0.05, random_state=0)
    model = SpectralClustering(2, gamma=30, n_components=100, random_state=0).fit(X[:MANY])
    assert adjusted_rand_score(truth, np.append(model.labels_, model.predict(X[MANY:]))) == 1
    assert sorted(model.labels_[model.cluster_center_indices_]) == [0, 1]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_outliers_are_not_clusters_of_their_own(dtype):
    X, truth = make_blobs(400, centers=[[0, 0], [4, 0]], cluster_std=0.6, random_state=0)
    X = np.vstack([X, [[-5, 0], [9, 0], [2, 500]]]).astype(dtype)
    labels = SpectralClustering(2, gamma=1, n_components=80, random_state=0).fit_predict(X)
    assert adjusted_rand_score([*truth, 0, 1], labels[:-1]) > 0.98


@pytest.mark.parametrize("room", [0, 1600])
def test_a_narrow_kernel_gets_more_landmarks_by_default(room, monkeypatch):
    monkeypatch.setattr(spectral, "_ALL_ROWS", room)
    X, truth = make_circles(1600, noise=0.03, factor=0.5, random_state=0)
    model = SpectralClustering(2, gamma=700, random_state=0).fit(X)
    assert len(model.components_) > max(300, room - 1)
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_kernel_pca_of_a_flat_spectrum_is_exact_or_warns(monkeypatch):
    monkeypatch.setattr(spectral, "_MORE_LANDMARKS", 320)
    X = cloud(600, 100)
    exact = decomposition.KernelPCA(3, kernel="rbf", eigen_solver="dense").fit(X)
    close(KernelPCA(3).fit(X).eigenvalues_, exact.eigenvalues_)
    monkeypatch.setattr(spectral, "_ALL_ROWS", 500)
    with pytest.warns(ConvergenceWarning, match="320 landmarks miss"):
        KernelPCA(3).fit(X)


@pytest.mark.parametrize("landmarks", [None, 10])
def test_negative_affinities_are_refused(landmarks):
    with pytest.raises(InputError, match="must not be negative"):
        SpectralClustering(2, affinity="linear", n_components=landmarks).fit(cloud(40, 5))


def test_spectral_clustering_matches_the_dense_one_on_uneven_clusters():
    X, _ = make_blobs([200, 30, 10, 60], cluster_std=0.5, random_state=1)
    K = pairwise_kernels(X, metric="rbf", gamma=0.5)
    exact = cluster.SpectralClustering(4, affinity="precomputed", assign_labels="cluster_qr")
    ours = SpectralClustering(4, affinity="precomputed", n_components=40).fit_predict(K)
    assert adjusted_rand_score(exact.fit_predict(K), ours) == 1
    with pytest.warns(ConvergenceWarning, match="found 2 clusters"):
        SpectralClustering(3).fit(np.tile(X[:2], (5, 1)))
