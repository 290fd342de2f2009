"""Kernel PCA and spectral clustering, against direct computation."""

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from colsel import estimators
from tests.properties import awkward
from tests.properties.awkward import double, is_single, one_of
from tests.properties.test_other_estimator_properties import FORMS, SEEDS, problem


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("by_landmarks", [False, True])
def test_kernel_pca(seed, by_landmarks):
    rng, dtype, K, given, kernel = problem(seed)
    n, size = len(K), K.trace() or 1.0
    count, slack = min(one_of(rng, [1, 3, n]), n), 1e-4 if is_single(dtype) else 1e-8
    model = estimators.KernelPCA(count, kernel=kernel, n_landmarks=n if by_landmarks else None)
    scores = double(model.set_params(random_state=0).fit_transform(given)) / size**0.5
    H = np.eye(n) - 1 / n
    centred = H @ K @ H / size
    values = np.linalg.eigvalsh(centred)[::-1][:count]
    assert abs(model.eigenvalues_ / size - values).max() <= slack
    assert abs(scores.T @ scores - np.diag(values)).max() <= slack
    assert abs(centred @ scores - scores * values).max() <= slack


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("by_landmarks", [False, True])
def test_spectral_clustering(seed, by_landmarks):
    rng = np.random.default_rng(seed)
    count, dtype = one_of(rng, [1, 2, 3, 7]), one_of(rng, [np.float64, np.float32])
    truth = np.repeat(np.arange(count), rng.integers(8, 50, count))
    X = np.eye(count + 1)[truth] + one_of(rng, [0, 0.01, 0.05]) * rng.normal(
        size=(len(truth), 1 + count)
    )
    gamma, form = one_of(rng, [0.01, 1, 5, 30]), one_of(rng, FORMS)
    K = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    print(X.shape, dtype, gamma, form.__name__)
    model = estimators.SpectralClustering(count, n_landmarks=len(X) if by_landmarks else None)
    if rng.random() < 0.3:
        model.affinity, given = "precomputed", K * awkward.magnitude(rng, dtype)
    else:
        model.gamma, given = gamma, X + one_of(rng, [0, 1000])
    given = form(given.astype(dtype))
    labels = model.set_params(random_state=0).fit_predict(given)
    A = K - np.eye(len(K))
    vectors = eigh(A, np.diag(A.sum(axis=0)))[1][:, -count:]
    means = np.array([vectors[truth == c].mean(axis=0) for c in range(count)])
    assert adjusted_rand_score(cdist(vectors, means).argmin(axis=1), labels) == 1
    assert np.array_equal(model.predict(given), labels)
    assert sorted(labels[model.cluster_center_indices_]) == [*range(count)]
