"""The estimators beside scikit-learn, skmatter and PySensors (`python-sensors`)."""

import warnings

import numpy as np
from scipy import sparse

from benchmarks.harness import race
from colsel import estimators


def _regression(n, d, dtype=float):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + np.cos(X.sum(axis=1) / d**0.5)
    return X.astype(dtype), (y + 0.1 * rng.standard_normal(n)).astype(dtype)


def _casp(data):
    from examples.kernel_regression import casp

    return casp(data)


def _race_nystroem(job, X, k, gamma, kernel="rbf", trace=None):
    from sklearn.kernel_approximation import Nystroem

    options = {"kernel": kernel, "gamma": gamma, "n_components": k, "random_state": 0}
    trace = trace or X.shape[0]
    race(
        f"Nystroem.fit_transform, {job}, k = {k}",
        lambda: estimators.Nystroem(**options).fit_transform(X),
        {"scikit-learn": lambda: Nystroem(**options).fit_transform(X)},
        lambda F: f"trace error {1 - np.einsum('ij,ij->i', F, F).sum(dtype=float) / trace:.2g}",
    )


def _race_ridge(job, X, y, k, gamma, alpha):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import train_test_split
    from sklearn.pipeline import make_pipeline

    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    options = {"gamma": gamma, "n_components": k, "random_state": 0}
    ours = estimators.KernelRidge(alpha, fit_intercept=True, **options)
    theirs = make_pipeline(Nystroem(**options), Ridge(alpha))
    race(
        f"KernelRidge, fit and predict, {job}, k = {k}, gamma = {gamma:.2g}, alpha = {alpha}",
        lambda: ours.fit(X, y).predict(X_test),
        {"Nystroem + Ridge": lambda: theirs.fit(X, y).predict(X_test)},
        lambda found: f"test RMSE {np.sqrt(np.mean((found - y_test) ** 2)):.4g}",
    )


def bench_nystroem_casp(data):
    _race_nystroem("CASP", _casp(data)[0], 1000, 1 / 18)


def bench_nystroem_generated():
    _race_nystroem("1,000×5", _regression(1000, 5)[0], 100, 0.1)
    _race_nystroem("200,000×4", _regression(200_000, 4)[0], 300, 0.1)
    _race_nystroem("20,000×500 float32", _regression(20_000, 500, np.float32)[0], 500, 1e-3)


def bench_nystroem_kernels():
    def of_two_points(x, y):
        return np.exp(-0.1 * np.sum((x - y) ** 2))

    _race_nystroem("Python kernel, 1,000×5", _regression(1000, 5)[0], 50, None, of_two_points)
    for n in (10_000, 100_000):
        X = _regression(n, 20)[0]
        trace = np.sum((0.05 * np.sum(X * X, axis=1) + 1) ** 3)
        _race_nystroem(f"polynomial, {n:,}×20", X, 300, 0.05, "poly", trace)
        _race_nystroem(f"Laplacian, {n:,}×20", X, 300, 0.05, "laplacian")
        X = sparse.random_array((n, 2000), density=0.01, rng=0, format="csr")
        _race_nystroem(f"sparse {n:,}×2,000", X, 300, 0.1)


def bench_ridge_casp(data):
    _race_ridge("CASP", *_casp(data), 2000, 1 / 9, 0.01)


def bench_ridge_narrow_casp(data):
    _race_ridge("CASP", *_casp(data), 2000, 2.0, 0.1)


def bench_ridge_generated():
    _race_ridge("1,000×5", *_regression(1000, 5), 100, 0.2, 0.01)
    _race_ridge("100,000×4", *_regression(100_000, 4), 500, 0.3, 0.01)


def bench_ridge_two_million():
    X, y = _regression(2_000_000, 10)
    model = estimators.KernelRidge(0.01, gamma=0.05, n_components=1000, random_state=0)
    race("KernelRidge.fit, 2,000,000×10, k = 1000", lambda: model.fit(X, y))


def bench_exact_ridge():
    from sklearn.kernel_ridge import KernelRidge

    X, y = _regression(8000, 3)
    ours = estimators.KernelRidge(0.01, gamma=0.5, n_components=500, solver="cg", random_state=0)
    race(
        "KernelRidge(solver='cg'), 8,000×3",
        lambda: ours.fit(X, y),
        {"scikit-learn": lambda: KernelRidge(0.01, kernel="rbf", gamma=0.5).fit(X, y)},
        lambda model: f"R² {model.score(X[:500], y[:500]):.8f}",
    )


def bench_classifier():
    from sklearn.datasets import load_digits
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    X, y = load_digits(return_X_y=True)
    options = {"gamma": 5e-4, "n_components": 200, "random_state": 0}
    theirs = make_pipeline(Nystroem(**options), RidgeClassifier(0.01))
    race(
        "KernelRidgeClassifier, digits, k = 200",
        lambda: estimators.KernelRidgeClassifier(0.01, **options).fit(X[::2], y[::2]),
        {"Nystroem + RidgeClassifier": lambda: theirs.fit(X[::2], y[::2])},
        lambda model: f"accuracy {model.score(X[1::2], y[1::2]):.3f}",
    )


def bench_kernel_pca():
    from sklearn.decomposition import KernelPCA

    for n in (500, 6000):
        X, options = _regression(n, 4)[0], {"kernel": "rbf", "gamma": 0.1, "random_state": 0}
        race(
            f"KernelPCA, {n:,}×4, 5 components",
            lambda X=X, options=options: estimators.KernelPCA(5, **options).fit(X),
            {"scikit-learn": lambda X=X, options=options: KernelPCA(5, **options).fit(X)},
            lambda model: f"fifth eigenvalue {model.eigenvalues_[-1]:.6g}",
        )
    X = _regression(500_000, 4)[0]
    race("KernelPCA, 500,000×4, 5 components", lambda: estimators.KernelPCA(5, **options).fit(X))


def bench_spectral_clustering():
    from sklearn.cluster import SpectralClustering
    from sklearn.datasets import make_moons
    from sklearn.metrics import adjusted_rand_score

    for n in (500, 4000, 500_000):
        X, truth = make_moons(n, noise=0.05, random_state=0)
        theirs = SpectralClustering(2, gamma=30, assign_labels="cluster_qr", random_state=0)
        race(
            f"SpectralClustering, two moons, n = {n:,}",
            lambda X=X: estimators.SpectralClustering(2, gamma=30, random_state=0).fit_predict(X),
            {"scikit-learn": lambda X=X, theirs=theirs: theirs.fit_predict(X)} if n < 10**4 else {},
            lambda labels, truth=truth: f"Rand index {adjusted_rand_score(truth, labels):.3f}",
        )


def _race_selector(job, X, k, axis=1):
    from skmatter import feature_selection, sample_selection

    ours = (estimators.ColumnSelector if axis else estimators.SampleSelector)(k, random_state=0)
    theirs = (feature_selection if axis else sample_selection).CUR(n_to_select=k)
    A = X if axis else X.T

    def error(picks):
        Q = np.linalg.qr(A[:, picks]).Q
        return f"error {np.sqrt(1 - np.sum((Q.T @ A) ** 2) / np.sum(A**2)):.4f}"

    race(
        f"{type(ours).__name__}, {job}, k = {k}",
        lambda: ours.fit(X).indices_,
        {"skmatter CUR": lambda: theirs.fit(X).selected_idx_},
        error,
    )


def bench_selector_mnist(data):
    from examples.feature_selection import mnist

    _race_selector("MNIST", mnist(data)[0], 100)


def bench_selector_digits():
    from sklearn.datasets import load_digits

    _race_selector("digits", load_digits().data, 20)
    _race_selector("digits", load_digits().data, 20, axis=0)


def _race_sensors(job, train, test, k):
    import pysensors

    def ours():
        model = estimators.SensorPlacement(k).fit(train)
        return model.reconstruct(test[:, model.sensors_])

    def theirs():
        basis = pysensors.basis.SVD(min(k, len(train)), random_state=0)
        with warnings.catch_warnings(action="ignore"):
            model = pysensors.SSPOR(basis, n_sensors=k).fit(train, seed=0)
            return model.predict(test[:, model.selected_sensors], method="unregularized")

    race(
        f"SensorPlacement, {job}, {k} sensors",
        ours,
        {"PySensors": theirs},
        lambda field: f"held-out RMSE {np.sqrt(np.mean((field - test) ** 2)):.3g}",
    )


def bench_sensors(data):
    from scipy.io import loadmat

    from examples.sensor_placement import sea_temperature

    sea = sea_temperature(data).reshape(54, -1)
    sea = sea[:, ~np.isnan(sea[0])]
    for k in (5, 10, 20, 40, 80):
        _race_sensors("sea temperature", sea[:40], sea[40:], k)
    faces = loadmat(data / "fields/olivettifaces.mat")["faces"].T.astype(float)
    for k in (20, 100):
        _race_sensors("Olivetti faces", faces[:300], faces[300:], k)
