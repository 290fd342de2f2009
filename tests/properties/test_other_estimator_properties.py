"""The classifier, the selectors and the sensors, against direct computation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array, csr_array
from scipy.spatial.distance import cdist

from colsel import InputError, estimators
from tests.properties import awkward
from tests.properties.awkward import double, is_single, one_of
from tests.routes import keep_no_factor

SEEDS = range(20)
KERNELS = {
    "rbf": lambda X, Y: np.exp(-cdist(X, Y, "sqeuclidean") / X.shape[1]),
    "laplacian": lambda X, Y: np.exp(-cdist(X, Y, "cityblock") / X.shape[1]),
    "linear": lambda X, Y: X @ Y.T,
    "poly": lambda X, Y: (X @ Y.T / X.shape[1] + 1) ** 3,
}


def long_indices(X):
    rows, columns = np.nonzero(X)
    return coo_array((X[rows, columns], (rows, columns)), X.shape)


FORMS = [np.asarray, np.asfortranarray, csr_array, long_indices, pd.DataFrame]


def problem(seed):
    """A generator, a dtype, a kernel matrix, and the data and the kernel that stand for it."""
    rng = np.random.default_rng(seed)
    n, dtype = awkward.side(rng, 120) + 1, one_of(rng, [np.float64, np.float32])
    X, kind = awkward.matrix(rng, one_of(rng, [1, 2, 5, 30]), n, dtype)
    name, form = one_of(rng, [*KERNELS]), one_of(rng, FORMS)
    scale = awkward.magnitude(rng, dtype) ** 0.4 if name == "linear" else one_of(rng, [0.3, 1, 9])
    X = (X.T / (abs(X).max() or 1) * scale).astype(dtype)
    K, given = KERNELS[name](double(X), double(X)), form(X)
    route = one_of(rng, ["name", "name", "name", "pairs", "matrix"])
    print(X.shape, dtype, kind, name, scale, form.__name__, route)
    if route == "pairs":
        rows = {tuple(x): i for i, x in enumerate(X)}
        return rng, dtype, K, X, lambda x, y: K[rows[tuple(x)], rows[tuple(y)]]
    return (
        rng,
        dtype,
        K,
        *((given, name) if route == "name" else (form(K.astype(dtype)), "precomputed")),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_transform_is_fit_and_transform(seed):
    rng, dtype, K, given, kernel = problem(seed)
    k, slack = one_of(rng, [len(K), (len(K) + 2) // 3]), 2e-3 if is_single(dtype) else 1e-6
    model = estimators.Nystroem(kernel, n_components=k, random_state=0)
    F, size = model.fit_transform(given), K.diagonal().max() or 1.0
    assert F.shape == (len(K), k) and F.dtype == dtype
    assert abs(F - model.transform(given)).max() <= slack * size**0.5
    error = np.linalg.norm((K - double(F) @ double(F).T) / size, "nuc") / (K.trace() / size or 1)
    assert abs(model.error_ - error) <= slack


@pytest.mark.parametrize("seed", SEEDS)
def test_classifier(seed):
    rng, dtype, K, given, kernel = problem(seed)
    n, size = len(K), K.diagonal().max() or 1.0
    labels = np.append([0, 1], rng.integers(one_of(rng, [2, 4]), size=n - 2))
    weights = one_of(rng, [np.ones(n), rng.uniform(0, 3, n) * (np.arange(n) % 3 < 2)])
    model = estimators.KernelRidgeClassifier(size / 10, kernel=kernel, gamma=None, n_components=n)
    scores = model.set_params(random_state=0).fit(given, labels, weights).decision_function(given)
    signs = 2.0 * (labels[:, None] == np.unique(labels)) - 1
    basis = np.hstack([K / size, np.ones((n, 1))])
    system = np.vstack([weights[:, None] * basis + np.eye(n, n + 1) / 10, [*np.ones(n), 0]])
    exact = basis @ np.linalg.solve(system, np.vstack([weights[:, None] * signs, 0 * signs[0]]))
    exact = exact[:, 1] if exact.shape[1] == 2 else exact
    assert abs(scores - exact).max() <= (3e-2 if is_single(dtype) else 1e-4)


@pytest.mark.filterwarnings("ignore:selected only")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("axis", [0, 1])
def test_selectors(seed, axis):
    rng = np.random.default_rng(seed)
    dtype, form = one_of(rng, [np.float64, np.float32]), one_of(rng, FORMS)
    X, kind = awkward.matrix(rng, awkward.side(rng), awkward.side(rng), dtype)
    X, scale = X.astype(dtype), awkward.magnitude(rng, dtype)
    print(X.shape, dtype, kind, scale, form.__name__)
    model = [partial(estimators.SampleSelector, kernel="linear"), estimators.ColumnSelector][axis]
    model, given = (
        model(int(rng.integers(X.shape[axis])) + 1, random_state=0),
        form(X * dtype(scale)),
    )
    picks, X = model.fit(given).indices_, double(X)
    rebuilt = X[:, picks] @ model.coefficients_ if axis else model.coefficients_ @ X[picks]
    size, slack = np.linalg.norm(X) or 1.0, 1e-4 if is_single(dtype) else 1e-10
    assert abs(np.linalg.norm(X - rebuilt) / size - model.error_) <= slack
    if axis and len(picks):
        found = double(model.reconstruct(model.transform(given))) / scale
        assert np.linalg.norm(found - rebuilt) <= slack * size
    elif not axis:
        assert np.array_equal(double(model.fit_resample(given)[0]) / scale, X[np.sort(picks)])


@pytest.mark.parametrize("seed", SEEDS)
def test_sensors(seed):
    rng = np.random.default_rng(seed)
    dtype, form = one_of(rng, [np.float64, np.float32]), one_of(rng, [np.asarray, pd.DataFrame])
    m, n, scale = awkward.side(rng, 30), awkward.side(rng), awkward.magnitude(rng, dtype)
    X, kind = awkward.matrix(rng, m, n, dtype)
    X, k = X.astype(dtype), int(rng.integers(n)) + 1
    print(X.shape, dtype, kind, scale, k)
    given, spread = form(X * dtype(scale)), abs(X - X.mean(axis=0)).max()
    model = estimators.SensorPlacement(k, noise=one_of(rng, [0, 0.1]) * float(spread) * scale)
    sites, X = model.fit(given).sensors_, double(X)
    assert len(set(sites)) == k
    field = double(model.reconstruct(model.transform(given))) / scale
    slack = (1e-5 if is_single(dtype) else 1e-12) * abs(X).max()
    assert -model.score(given) / scale == pytest.approx(
        np.sqrt(np.mean((field - X) ** 2)), abs=slack
    )
    # A posterior mean never does worse on the snapshots than the prior one.
    assert np.linalg.norm(field - X) <= np.linalg.norm(X - X.mean(axis=0)) + slack * X.size**0.5
    if not model.noise:
        assert abs(field - X)[:, sites].max() <= slack
    ordinary = estimators.SensorPlacement(k, noise=model.noise / scale).fit(form(X))
    assert np.array_equal(ordinary.sensors_, sites)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("size", [1e-200, 1e-158])
@pytest.mark.parametrize(
    ("model", "n"),
    [
        (estimators.Nystroem("linear", n_components=2), 30),
        (estimators.Nystroem("linear", n_components=2), 2100),
        (estimators.Nystroem("linear", n_components=2, method="uniform"), 30),
        (estimators.KernelRidge(0, kernel="linear", n_components=2), 2100),
        (estimators.KernelPCA(2, kernel="linear"), 30),
    ],
)
def test_a_kernel_that_underflows_is_refused(model, n, size, form, monkeypatch):
    keep_no_factor(monkeypatch)
    X = np.random.default_rng(0).normal(size=(n, 3))
    with pytest.raises(InputError, match="underflow"):
        model.fit(form(size * X), X[:, 0])
