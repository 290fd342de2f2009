"""The estimators beside scikit-learn, skmatter and PySensors (`python-sensors`)."""

import warnings
from functools import partial
from itertools import product

import numpy as np
from scipy import sparse

from benchmarks.harness import race, script
from colsel import Kernel, estimators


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
    ours = estimators.KernelRidge(alpha, kernel="rbf", fit_intercept=True, **options)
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
    _race_nystroem("200×5", _regression(200, 5)[0], 20, 0.1)
    _race_nystroem("1,000×10", _regression(1000, 10)[0], 900, 0.1)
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


def bench_methods_of_fitted_models():
    from sklearn import decomposition, kernel_approximation, linear_model, pipeline

    X, y = _regression(3000, 10)
    options, alphas = {"gamma": 0.05, "n_components": 300, "random_state": 0}, np.logspace(-3, 1, 9)
    features = kernel_approximation.Nystroem(**options).fit(X)
    ridge, path = estimators.KernelRidge(kernel="rbf", **options).fit(X, y), np.tile(y[:, None], 9)
    stacked = pipeline.make_pipeline(features, linear_model.Ridge(alphas)).fit(X, path)
    calls = {
        "Nystroem.transform": (estimators.Nystroem(**options).fit(X).transform, features.transform),
        "KernelRidge.predict_path": (partial(ridge.predict_path, alphas=alphas), stacked.predict),
        "KernelPCA.transform": [
            kind(5, kernel="rbf", gamma=0.01, random_state=0).fit(X).transform
            for kind in (estimators.KernelPCA, decomposition.KernelPCA)
        ],
        "SpectralClustering.predict": [estimators.SpectralClustering(3, gamma=0.01).fit(X).predict],
    }
    for (name, (ours, *theirs)), n in product(calls.items(), (100, 10_000, 100_000)):
        new = _regression(n, 10)[0]
        peers = {"scikit-learn": partial(theirs[0], new)} if theirs else {}
        race(f"{name}, {n:,}×10 new rows, fitted on 3,000", partial(ours, new), peers)


def bench_first_call():
    code = (
        "import numpy; from {} import Nystroem; "
        "Nystroem().fit_transform(numpy.random.default_rng(0).normal(size=(1000, 5)))"
    ).format
    peers = {"scikit-learn": script(code("sklearn.kernel_approximation"))}
    race("new process: import and Nystroem, 1,000×5", script(code("colsel.estimators")), peers)


def bench_kernel_methods():
    from sklearn.metrics.pairwise import pairwise_distances_chunked, pairwise_kernels

    for n, d, dtype in [(300, 5, float), (3000, 500, np.float32), (10_000, 10, float)]:
        (X, v), job = _regression(n, d, dtype), f"{n:,}×{d} {np.dtype(dtype)}"
        K, new, gamma = Kernel(X, gamma=None), X[: n // 10] + 1, 1 / d
        theirs = partial(pairwise_kernels, metric="rbf")

        def in_chunks(X=X, v=v, gamma=gamma):
            chunks = pairwise_distances_chunked(X, working_memory=16, squared=True)
            return np.concatenate([np.exp(-gamma * chunk) @ v for chunk in chunks])

        race(f"Kernel.to_dense, {job}", K.to_dense, {"scikit-learn": partial(theirs, X)})
        peers = {"scikit-learn": partial(theirs, new, X)}
        race(f"Kernel.cross, {job}, {len(new):,} new", partial(K.cross, new), peers)
        race(f"Kernel @ v, {job}", partial(K.matmat, v), {"scikit-learn, in chunks": in_chunks})


def bench_ridge_casp(data):
    _race_ridge("CASP", *_casp(data), 2000, 1 / 9, 0.01)


def bench_ridge_narrow_casp(data):
    _race_ridge("CASP", *_casp(data), 2000, 2.0, 0.1)


def bench_ridge_generated():
    _race_ridge("1,000×5", *_regression(1000, 5), 100, 0.2, 0.01)
    _race_ridge("100,000×4", *_regression(100_000, 4), 500, 0.3, 0.01)
    _race_ridge("10,000×500 float32", *_regression(10_000, 500, np.float32), 300, 1e-3, 0.1)
    X = sparse.random_array((20_000, 2000), density=0.01, rng=0, format="csr")
    _race_ridge("sparse 20,000×2,000", X, np.sin(X.sum(axis=1) / 3), 300, 0.02, 0.1)


def bench_ridge_leave_one_out():
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline

    for n, k in [(500, 50), (10_000, 300), (100_000, 300)]:
        (X, y), alphas = _regression(n, 6), np.logspace(-4, 1, 10)
        options = {"gamma": 0.2, "n_components": k, "random_state": 0}
        ours = estimators.KernelRidge(kernel="rbf", alphas=alphas, fit_intercept=True, **options)
        theirs = make_pipeline(Nystroem(**options), RidgeCV(alphas))
        race(
            f"KernelRidge, 10 alphas, {n:,}×6, k = {k}",
            partial(ours.fit, X, y),
            {"Nystroem + RidgeCV": partial(theirs.fit, X, y)},
            lambda model, X=X, y=y: f"R² {model.score(X, y):.3f}",
        )


def bench_ridge_two_million():
    X, y = _regression(2_000_000, 10)
    model = estimators.KernelRidge(
        0.01, kernel="rbf", gamma=0.05, n_components=1000, random_state=0
    )
    race("KernelRidge.fit, 2,000,000×10, k = 1000", lambda: model.fit(X, y))


def bench_exact_ridge():
    from sklearn.kernel_ridge import KernelRidge

    X, y = _regression(8000, 3)
    ours = estimators.KernelRidge(
        0.01, kernel="rbf", gamma=0.5, n_components=500, solver="cg", random_state=0
    )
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

    jobs = [("digits", *load_digits(return_X_y=True), 5e-4, 200)]
    for n in (20_000, 200_000):
        X, y = _regression(n, 8)
        jobs.append((f"{n // 2:,}×8", X, np.digitize(y, [0, 0.5, 1]), 0.1, 400))
    for job, X, y, gamma, k in jobs:
        options = {"gamma": gamma, "n_components": k, "random_state": 0}
        theirs = make_pipeline(Nystroem(**options), RidgeClassifier(0.01))
        race(
            f"KernelRidgeClassifier, {job}, k = {k}",
            partial(estimators.KernelRidgeClassifier(0.01, **options).fit, X[::2], y[::2]),
            {"Nystroem + RidgeClassifier": partial(theirs.fit, X[::2], y[::2])},
            lambda model, X=X, y=y: f"accuracy {model.score(X[1::2], y[1::2]):.3f}",
        )


def bench_kernel_pca():
    from sklearn.decomposition import KernelPCA

    for n, d, gamma in [(4000, 500, 0.002), (500, 4, 0.1), (6000, 4, 0.1)]:
        X, options = _regression(n, d)[0], {"kernel": "rbf", "gamma": gamma, "random_state": 0}
        race(
            f"KernelPCA, {n:,}×{d}, 5 components",
            partial(estimators.KernelPCA(5, **options).fit, X),
            {"scikit-learn": partial(KernelPCA(5, **options).fit, X)},
            lambda model: f"fifth eigenvalue {model.eigenvalues_[-1]:.6g}",
        )
    X = _regression(500_000, 4)[0]
    race("KernelPCA, 500,000×4, 5 components", lambda: estimators.KernelPCA(5, **options).fit(X))


def bench_spectral_clustering():
    from sklearn.cluster import SpectralClustering
    from sklearn.datasets import make_blobs, make_moons
    from sklearn.metrics import adjusted_rand_score

    jobs = [
        ("two moons", *make_moons(n, noise=0.05, random_state=0), 30) for n in (500, 4000, 500_000)
    ]
    jobs.append(
        ("8 blobs in 50-D", *make_blobs(3000, 50, centers=8, cluster_std=6, random_state=0), 1e-3)
    )
    for job, X, truth, gamma in jobs:
        options = {"n_clusters": truth.max() + 1, "gamma": gamma, "random_state": 0}
        theirs = SpectralClustering(assign_labels="cluster_qr", **options)
        race(
            f"SpectralClustering, {job}, n = {len(X):,}",
            partial(estimators.SpectralClustering(**options).fit_predict, X),
            {"scikit-learn": partial(theirs.fit_predict, X)} if len(X) < 10**4 else {},
            lambda labels, truth=truth: f"Rand index {adjusted_rand_score(truth, labels):.3f}",
        )


def _race_selector(job, X, k, axis=1):
    from skmatter import feature_selection, sample_selection

    ours = estimators.ColumnSelector(k) if axis else estimators.SampleSelector(k, kernel="linear")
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


def bench_selector_generated():
    for m, n, k, axis in [(200, 5000, 20, 1), (20_000, 100, 10, 0), (200_000, 30, 5, 0)]:
        _race_selector(f"{m:,}×{n:,}", _regression(m, n)[0] / np.arange(1, n + 1) ** 0.5, k, axis)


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


def bench_sensors_generated():
    rng = np.random.default_rng(0)
    for m, n, k in [(30, 200, 5), (2000, 2000, 30), (100, 100_000, 50)]:
        orders = np.arange(1, 201)[:, None]
        waves = np.cos(np.pi * orders * np.linspace(0, 1, n)) / orders
        field = rng.standard_normal((m + 20, 200)) @ waves + 0.01 * rng.standard_normal((m + 20, n))
        _race_sensors(f"{m:,} snapshots of {n:,} sites", field[:m], field[m:], k)
