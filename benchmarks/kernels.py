"""Products with a kernel, and exact kernel ridge regression."""

import gzip
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import race
from colsel import Kernel, estimators

_STRIP = 256


def _casp(data):
    """The standardized features and target, shuffled."""
    table = np.loadtxt(data / "regression" / "CASP.csv.gz", delimiter=",", skiprows=1)
    table = np.random.default_rng(0).permutation(table)
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    return table[:, 1:], table[:, 0]


def _mnist(data):
    """The pixels, and a target for each digit."""

    def read(name, offset):
        with gzip.open(data / "features" / f"t10k-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=offset)

    return read("images-idx3", 16).reshape(-1, 784) / 255, np.eye(10)[read("labels-idx1", 8)]


def _plain_strip(A, X, norms, kernel, gamma):
    if kernel == "laplacian":
        return np.exp(-gamma * cdist(A, X, "cityblock"))
    squares = np.sum(A * A, axis=1)[:, None] + norms - 2 * A @ X.T
    if kernel == "rbf":
        return np.exp(-gamma * squares)
    r = np.sqrt(6 * gamma * np.maximum(squares, 0))
    return (1 + r) * np.exp(-r)


def _plain_product(X, v, kernel, gamma):
    """The formula in NumPy, on strips of rows."""
    norms = np.sum(X * X, axis=1)
    strips = np.split(X, range(_STRIP, len(X), _STRIP))
    return np.concatenate([_plain_strip(A, X, norms, kernel, gamma) @ v for A in strips])


def _product(X, v, kernel, gamma):
    return Kernel(X, kernel, gamma=gamma) @ v


def _error(expected, product):
    gap = np.linalg.norm(product[: len(expected)] - expected) / np.linalg.norm(expected)
    return f"error {gap:.0e}"


def _race_products(job, X, kernel, gamma):
    v = np.random.default_rng(0).normal(size=len(X))
    expected = Kernel(X, kernel, gamma=gamma).cross(X[:100]) @ v
    race(
        f"`Kernel @ v`, {job}",
        partial(_product, X, v, kernel, gamma),
        {"NumPy": partial(_plain_product, X, v, kernel, gamma)},
        partial(_error, expected),
    )


def bench_entries(data):
    X = _casp(data)[0][:10_000]
    for kernel in ("rbf", "matern", "laplacian"):
        for gamma in (0.1, 100):
            _race_products(f"{kernel}, CASP 10,000×9, gamma {gamma}", X, kernel, gamma)


def bench_products(data):
    _race_products("rbf, CASP 10,000×9", _casp(data)[0][:10_000], "rbf", 0.1)
    _race_products("rbf, MNIST 10,000×784", _mnist(data)[0], "rbf", 0.02)
    _race_products("rbf, 30,000×2", np.random.default_rng(0).normal(size=(30_000, 2)), "rbf", 0.5)


def bench_fourier_products():
    import finufft  # noqa: F401  (the rows are skipped without it)

    X = np.random.default_rng(0).normal(size=(100_000, 2))
    _race_products("rbf, 100,000×2", X, "rbf", 0.5)
    for d in (1, 3):
        X = np.random.default_rng(0).normal(size=(100_000, d))
        v = np.sin(X[:, 0])
        quality = partial(_error, Kernel(X, gamma=0.5).cross(X[:100]) @ v)
        ours = partial(_product, X, v, "rbf", 0.5)
        race(f"`Kernel @ v`, rbf, 100,000×{d}", ours, quality=quality)


def _fit_quality(X, y, model):
    return f"RMSE {np.sqrt(np.mean((model.predict(X[:500]) - y[:500]) ** 2)):.6f}"


def bench_ridge(data):
    _race_fits(
        ("MNIST", _mnist(data), 2000, 0.02, 1, "cg"),
        ("CASP", _casp(data), 10_000, 1, 0.01, "auto"),
    )


def bench_large_ridge(data):
    _race_fits(
        ("MNIST", _mnist(data), 10_000, 0.02, 1, "cg"),
        ("CASP", _casp(data), 10_000, 0.1, 0.01, "cg"),
        ("CASP", _casp(data), 40_000, 0.5, 0.1, "auto"),
    )


def _race_fits(*jobs):
    from sklearn.kernel_ridge import KernelRidge

    for name, (X, y), n, gamma, alpha, solver in jobs:
        X = X[:n]
        y = y[:n]
        ours = estimators.KernelRidge(alpha, kernel="rbf", gamma=gamma, solver=solver)
        theirs = KernelRidge(alpha, kernel="rbf", gamma=gamma)
        race(
            f"`KernelRidge({alpha}, gamma={gamma}, solver={solver!r})`, {name}, {n:,} rows",
            partial(ours.fit, X, y),
            {"scikit-learn": partial(theirs.fit, X, y)} if n <= 10_000 else None,
            partial(_fit_quality, X, y),
        )


def bench_exact_fit_in_the_plane():
    import finufft  # noqa: F401  (the row is skipped without it)

    rng = np.random.default_rng(0)
    X = rng.random((1_000_000, 2))
    y = np.sin(9 * X[:, 0]) * np.cos(23 * X[:, 1]) + 0.1 * rng.normal(size=len(X))
    model = estimators.KernelRidge(0.01, kernel="rbf", gamma=200)
    race(
        "`KernelRidge(0.01, gamma=200)`, exact, 1,000,000×2",
        partial(model.fit, X, y),
        quality=partial(_fit_quality, X, y),
    )
