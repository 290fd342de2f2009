"""Kernel PCA and spectral clustering against scikit-learn and dense formulas."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn import cluster, decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import KernelCenterer, normalize

from colsel import InputError, SizeError
from colsel.estimators import KernelPCA, SpectralClustering, _embedding
from colsel.learning.embeddings import components

close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore:Graph is not fully connected")


def cloud(n, d=3, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def exact_pairs(X, gamma, count):
    centred = KernelCenterer().fit_transform(rbf_kernel(X.astype(float), gamma=gamma))
    values = eigsh(centred, count, tol=1e-6, v0=cloud(len(X), 1, seed=9)[:, 0])[0]
    return values[::-1], centred


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(KernelPCA, decomposition.KernelPCA), (SpectralClustering, cluster.SpectralClustering)],
)
def test_every_parameter_of_scikit_learn_has_its_default(ours, theirs):
    assert ours().get_params().items() >= theirs().get_params().items()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 6, "remove_zero_eig": True, "gamma": 2},
        {"n_components": 3, "kernel": "rbf", "tol": 1e-3, "eigen_solver": "dense"},
        {"n_components": 3, "kernel": "poly", "degree": 2, "coef0": -1},
        {"n_components": 3, "kernel": "sigmoid"},
        {"n_components": 3, "kernel": "cosine"},
    ],
)
def test_kernel_pca_is_scikit_learns(options):
    X = cloud(260, 4) * [1, 1.3, 1.6, 2]
    new = cloud(9, 4, seed=1)
    ours = KernelPCA(**options)
    theirs = decomposition.KernelPCA(**options)
    close(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-5)
    close(ours.transform(new), theirs.transform(new), atol=1e-5)
    close(ours.eigenvalues_, theirs.eigenvalues_)
    close(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-6)


def test_inverse_transform_is_scikit_learns():
    X = cloud(100)
    options = {"kernel": "rbf", "alpha": 0.1, "fit_inverse_transform": True}
    ours = KernelPCA(4, **options).fit(X)
    theirs = decomposition.KernelPCA(4, **options).fit(X)
    scores = theirs.transform(cloud(9, seed=1))
    close(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-7)


@pytest.mark.parametrize(
    ("n", "scales", "gamma", "by_landmarks"),
    [
        (1500, [0.05] * 300, 1 / 300, False),
        (1501, [0.05] * 300, 1 / 300, False),
        (1501, [1, 1], 1e-5, False),  # too wide for single precision
        (1501, [1e4, 1], 1e-2, False),  # too spread out for it
        (2500, [1, 0.7], 0.3, False),
        (2501, [1, 0.7], 0.3, True),
        (2501, [1, 0.7], 1e-5, True),
        (2501, [1, 0.7], 100, False),
        (2501, [0.05] * 19, 1e-2, True),
        (2501, [1] * 19, 0.05, False),
        (2501, [30, 1, 1e-3], 1e-3, True),
    ],
)
def test_eigenpairs_are_within_a_percent_on_each_route(n, scales, gamma, by_landmarks):
    X = 100 + cloud(n, len(scales)) * scales
    values, centred = exact_pairs(X - 100, gamma, 3)
    model = KernelPCA(3, kernel="rbf", gamma=gamma, random_state=0)
    scores = model.fit_transform(X)
    assert (len(model.components_) < n) == by_landmarks
    assert model.error_ < 0.01
    close(model.eigenvalues_, values, rtol=0.01)
    close(np.sum(scores**2, axis=0), values, rtol=0.01)
    residuals = np.linalg.norm(centred @ scores - scores * values, axis=0)
    assert (residuals < 0.05 * values**1.5).all()
    close(model.transform(X[:50]), scores[:50], atol=1e-3 * abs(scores).max())


@pytest.mark.parametrize(
    ("d", "gamma", "size"), [(3, 0.3, 40), (10, 0.1, 150), (100, 1e-4, 50), (2, 30, 60)]
)
def test_the_error_of_few_landmarks_is_that_of_the_eigenvalues(d, gamma, size):
    X = cloud(1400, d)
    model = KernelPCA(4, kernel="rbf", gamma=gamma, n_landmarks=size, random_state=0).fit(X)
    error = max(1 - model.eigenvalues_ / exact_pairs(X, gamma, 4)[0])
    assert 0.8 * error < model.error_ < 10 * error


@pytest.mark.parametrize("n", [6000, 6001])
def test_a_wide_kernel_on_many_features_is_nearly_linear_pca(n):
    X = cloud(n, 20)
    model = KernelPCA(3, kernel="rbf", gamma=5e-5, random_state=0).fit(X)
    variances = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:3] ** 2
    assert (len(model.components_) < n) == (n > 6000)
    close(model.eigenvalues_, 1e-4 * variances, rtol=0.01)


@pytest.mark.parametrize("tol", [0, 1e-4])
def test_landmarks_are_added_until_they_suffice(tol, monkeypatch):
    monkeypatch.setattr(_embedding, "_FIRST_LANDMARKS", 20)
    X = cloud(2600, 2)
    model = KernelPCA(3, kernel="rbf", gamma=1, tol=tol, random_state=0).fit(X)
    assert 20 < len(model.components_) <= 180
    close(model.eigenvalues_, exact_pairs(X, 1, 3)[0], rtol=tol or 0.01)


def test_a_matrix_with_no_room_is_not_stored(monkeypatch):
    monkeypatch.setattr(components, "memory_limit", lambda: 0)
    X = cloud(400, 30)
    ours = KernelPCA(3, kernel="rbf").fit_transform(X)
    close(ours, decomposition.KernelPCA(3, kernel="rbf").fit_transform(X), atol=1e-4)


def test_rounding_hides_no_eigenvalue():
    X = cloud(300, 2).astype(np.float32)
    model = KernelPCA(4, kernel="rbf", gamma=1e-4).fit(X)
    close(model.eigenvalues_, exact_pairs(X, 1e-4, 4)[0], rtol=0.01)
    assert model.transform(X).dtype == np.float32
    times = cloud(300, 2) * [1e5, 1] + [1.7e9, 0]
    expected = np.linalg.svd(times - times.mean(axis=0), compute_uv=False) ** 2
    close(KernelPCA().fit(times).eigenvalues_, expected, rtol=1e-4)


def test_jobs_too_large_are_refused():
    with pytest.raises(SizeError, match="nearest_neighbors"):
        SpectralClustering(affinity="sigmoid").fit(np.zeros((10**6, 1)))
    with pytest.raises(SizeError, match="n_components"):
        KernelPCA(kernel="sigmoid").fit(np.zeros((10**6, 1)))


def close_blobs(seed, n):
    truth = np.arange(n) % 6
    return 0.4 * (np.c_[truth % 3, truth // 3] + 0.08 * cloud(n, 2, seed)), truth


def word_counts(n):
    rng = np.random.default_rng(0)
    topic = np.arange(n) % 4
    words = rng.integers(8000, size=(n, 60))
    words[:, :6] = 200 * topic[:, None] + rng.integers(200, size=(n, 6))
    entries = np.ones(words.size), (np.arange(words.size) // 60, words.ravel())
    return normalize(sparse.csr_array(entries)), topic


def moons(n):
    return make_moons(n, noise=0.05, random_state=0)


def uneven_blobs(n):
    centers = [[0, 0], [7, 0], [0, 7]]
    return make_blobs([n - 70, 60, 10], centers=centers, cluster_std=[1, 0.5, 0.3], random_state=0)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (close_blobs(1, 120), {}),
        (close_blobs(2, 1501), {}),
        (close_blobs(3, 300), {"gamma": 1e-2}),
        (close_blobs(4, 120), {"assign_labels": "discretize", "gamma": 10}),
        (close_blobs(5, 120), {"assign_labels": "cluster_qr", "gamma": 10}),
        (word_counts(1600), {}),
        (moons(1500), {"gamma": 30, "n_components": 2}),
        (moons(1501), {"gamma": 30, "n_components": 2}),
        (moons(300), {"affinity": "nearest_neighbors", "n_neighbors": 15}),
        (moons(1700), {"affinity": "nearest_neighbors"}),
        (make_circles(1600, noise=0.03, factor=0.5, random_state=0), {"gamma": 700}),
        (uneven_blobs(400), {}),
        (uneven_blobs(1600), {}),
        (make_blobs(300, 50, centers=4, random_state=0), {}),  # all but the identity
        (make_blobs(1600, 8, centers=4, random_state=0), {"gamma": 0.3}),
    ],
)
def test_clusters_are_as_good_as_scikit_learns(data, options):
    X, truth = data
    count = truth.max() + 1
    ours = SpectralClustering(count, random_state=0, **options).fit(X)
    theirs = cluster.SpectralClustering(count, random_state=0, **options).fit_predict(X)
    assert adjusted_rand_score(truth, ours.labels_) > adjusted_rand_score(truth, theirs) - 0.01
    assert np.array_equal(ours.labels_[ours.cluster_center_indices_], np.arange(count))
    assert np.array_equal(ours.predict(X[:200]), ours.labels_[:200])


@pytest.mark.parametrize("n", [200, 1601])
def test_precomputed_graphs(n):
    X, truth = moons(n)
    links = kneighbors_graph(X, 10)
    hollow = rbf_kernel(X, gamma=60) - np.eye(n)
    model = SpectralClustering(2, affinity="precomputed", random_state=0)
    for graph in (links + links.T, (links + links.T).toarray(), hollow, 1e-200 * hollow):
        before = graph.copy()
        assert adjusted_rand_score(truth, model.fit_predict(graph)) == 1
        assert abs(model.affinity_matrix_ - before).max() == 0
    with pytest.warns(UserWarning, match="not symmetric"):
        assert adjusted_rand_score(truth, model.fit_predict(links)) == 1
    model.set_params(affinity="precomputed_nearest_neighbors")
    assert adjusted_rand_score(truth, model.fit_predict(pairwise_distances(X))) == 1


def test_a_well_connected_sparse_graph():
    rng = np.random.default_rng(0)
    n = 9000
    starts = np.repeat(np.arange(n), 8)
    strays = rng.random(len(starts)) < 0.05
    ends = 3 * rng.integers(n // 3, size=len(starts)) + (starts + strays) % 3
    links = sparse.csr_array((np.ones(len(starts)), (starts, ends)))
    labels = SpectralClustering(3, affinity="precomputed").fit_predict(links + links.T)
    assert adjusted_rand_score(np.arange(n) % 3, labels) > 0.99


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_the_affinity_matrix_is_scikit_learns(affinity):
    X = cloud(50)
    ours = SpectralClustering(2, affinity=affinity).fit(X)
    theirs = cluster.SpectralClustering(2, affinity=affinity).fit(X)
    assert abs(ours.affinity_matrix_ - theirs.affinity_matrix_).max() < 1e-12


def test_a_smooth_kernel_needs_only_landmarks_and_labels_new_points():
    X, truth = moons(20_200)
    model = SpectralClustering(2, gamma=30, random_state=0).fit(X[:20_000])
    assert len(model.components_) == 300
    assert adjusted_rand_score(truth, np.append(model.labels_, model.predict(X[20_000:]))) == 1


def test_cluster_qr_finds_a_rare_cluster():
    X, truth = make_blobs([30_000, 3000, 15], centers=[[0, 0], [7, 0], [0, 8]], random_state=0)
    labels = SpectralClustering(3, assign_labels="cluster_qr", random_state=0).fit_predict(X)
    assert adjusted_rand_score(truth, labels) > 0.99
    assert np.bincount(labels).min() == 15


def test_landmarks_that_miss_the_clusters_say_so():
    X, _ = word_counts(1000)
    assert SpectralClustering(4, n_landmarks=50, random_state=0).fit(X).error_ == 1


@pytest.mark.parametrize("size", [None, 80])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_outliers_are_not_clusters_of_their_own(dtype, size):
    X, truth = make_blobs(400, centers=[[0, 0], [4, 0]], cluster_std=0.6, random_state=0)
    X = np.vstack([X, [[-5, 0], [9, 0], [2, 500]]]).astype(dtype)
    labels = SpectralClustering(2, n_landmarks=size, random_state=0).fit_predict(X)
    assert adjusted_rand_score([*truth, 0, 1], labels[:-1]) > 0.98


@pytest.mark.parametrize("strategy", ["kmeans", "discretize", "cluster_qr"])
@pytest.mark.parametrize("gamma", [1e-3, 1, 30])
def test_no_cluster_is_empty(strategy, gamma):
    X = make_blobs(60, centers=2, cluster_std=0.3, random_state=0)[0]
    labels = SpectralClustering(20, gamma=gamma, assign_labels=strategy).fit_predict(X)
    assert set(labels) == set(range(20))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SpectralClustering(2, affinity="linear"), "must not be negative"),
        (SpectralClustering(2, affinity="linear", n_landmarks=10), "must not be negative"),
        (SpectralClustering(10), 'gamma="scale"'),
        (SpectralClustering(10, gamma=100), 'gamma="scale"'),
        (SpectralClustering(2, affinity="precomputed"), "square"),
        (KernelPCA(2, kernel="rbf", kernel_params={"gamma": 1}), "pass gamma itself"),
    ],
)
def test_bad_requests_name_their_cause(model, message):
    X = load_digits().data[:300]
    with pytest.raises(InputError, match=message):
        model.fit(X - X.mean(axis=0))


def test_pickles_of_the_first_release_keep_their_meaning():
    folder = Path(__file__).parents[1] / "saved" / "version_1"
    model = pickle.loads((folder / "SpectralClustering_landmarks.pickle").read_bytes())
    assert (model.n_landmarks, model.n_components) == (8, None)
    assert clone(model).fit(cloud(30, 4)).gamma_ == model.gamma_ == 1 / 4
    model = pickle.loads((folder / "KernelPCA.pickle").read_bytes())
    assert model.get_params() == KernelPCA(2, kernel="rbf").get_params()
