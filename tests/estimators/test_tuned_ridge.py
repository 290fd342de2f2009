"""`gamma="auto"` against grids of refits, and class probabilities against the true ones."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import kernel_ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from colsel import InputError
from colsel.estimators import KernelRidge, KernelRidgeClassifier
from colsel.learning import widths


def ripple(n, frequency=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1000, (n, 1))
    return X, np.sin(frequency * X[:, 0] / 1000) + 0.1 * rng.standard_normal(n)


def error(model, frequency=3):
    X, y = ripple(1000, frequency, seed=1)
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_the_reported_errors_are_those_of_refits():
    X, y = ripple(30)
    model = KernelRidge(kernel="rbf", gamma="auto", alphas=[1e-3, 0.1, 10]).fit(X, y)
    for alpha, found in zip(model.alphas_, model.cv_errors_, strict=True):
        exact = kernel_ridge.KernelRidge(alpha, kernel="rbf", gamma=model.gamma_)
        predicted = cross_val_predict(exact, X, y, cv=LeaveOneOut())
        assert found == pytest.approx(np.mean((predicted - y) ** 2))
    exact.set_params(alpha=model.alpha_)
    assert model.alpha_ == model.alphas_[model.cv_errors_.argmin()]
    assert_allclose(model.predict(X), exact.fit(X, y).predict(X), atol=1e-8)


@pytest.mark.parametrize(("n", "frequency"), [(300, 3), (400, 60), (401, 60), (900, 400)])
def test_the_width_follows_the_target(n, frequency):
    model = KernelRidge(kernel="rbf", gamma="auto").fit(*ripple(n, frequency))
    assert error(model, frequency) < 0.125


@pytest.mark.parametrize("n", [199, 200, 900])
def test_rows_beyond_the_exact_search_narrow_the_kernel(n, monkeypatch):
    monkeypatch.setattr(widths, "_EXACT_ROWS", 100)
    model = KernelRidge(kernel="rbf", gamma="auto").fit(*ripple(n, 30))
    assert error(model, 30) < 0.125


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 30},
        {"tol": 1e-6},
        {"solver": "cg"},
        {"solver": "landmarks"},
        {"landmarks": np.arange(40), "fit_intercept": True},
        {"kernel": "laplacian"},
        {"kernel": "matern", "kernel_params": {"nu": 2.5}},
    ],
)
def test_every_route_can_be_tuned(options):
    model = KernelRidge(**{"kernel": "rbf", "gamma": "auto"} | options).fit(*ripple(300, 20))
    assert error(model, 20) < 0.125


@pytest.mark.parametrize("kind", ["copies", "weights", "sparse", "float32", "dask", "torch"])
def test_other_forms_of_the_data_are_tuned_alike(kind):
    X, y = ripple(200, 20)
    plain = KernelRidge(kernel="rbf", gamma="auto").fit(X, y)
    weights = None
    if kind == "copies":
        X = np.tile(X, (3, 1))
        y = np.tile(y, 3)
    elif kind == "weights":
        weights = np.append(np.full(200, 1e6), np.zeros(200))
        X = np.tile(X, (2, 1))
        y = np.append(y, -y)
    elif kind == "dask":
        X = pytest.importorskip("dask.array").from_array(X, chunks=70)
    elif kind == "torch":
        X = pytest.importorskip("torch").asarray(X)
    else:
        X = sparse.csr_array(X) if kind == "sparse" else X.astype(np.float32)
    model = KernelRidge(kernel="rbf", gamma="auto").fit(X, y, weights)
    assert model.gamma_ == pytest.approx(plain.gamma_, rel=1e-4)
    assert error(model, 20) == pytest.approx(error(plain, 20), rel=0.02)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "kernel_params": {"length_scale": 1}}])
def test_a_kernel_without_a_free_width_is_refused(options):
    with pytest.raises(InputError, match="width is free"):
        KernelRidge(gamma="auto", **options).fit(*ripple(10))


def labelled(n, offsets, seed=0):
    """Points, classes drawn with known probabilities, and those."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    chances = softmax(2 * X[:, : len(offsets)] + offsets, axis=1)
    return X, (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1), chances


@pytest.mark.parametrize("offsets", [(0, 0), (0, -4), (0, 0, -1)])
@pytest.mark.parametrize(
    "options", [{}, {"kernel": "linear"}, {"gamma": "auto", "n_components": 40}]
)
def test_probabilities_are_near_the_true_ones(options, offsets):
    model = KernelRidgeClassifier(**options).fit(*labelled(1000, offsets)[:2])
    X, _, chances = labelled(1000, offsets, seed=1)
    found = pickle.loads(pickle.dumps(model)).predict_proba(X)
    assert abs(found - chances).mean() < 0.05
    assert_allclose(found.sum(axis=1), 1)
    assert_array_equal(found.argmax(axis=1), model.predict(X))


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_memorized_labels_give_no_confidence(alpha, copies):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 20))
    rows = np.tile(np.arange(200), copies)
    y = rng.integers(2, size=200)
    model = KernelRidgeClassifier(alpha).fit(X[rows], y[rows])
    assert model.score(X[:200], y) == 1
    assert abs(model.predict_proba(X[200:]) - 0.5).mean() < 0.07


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "linear"},
        {"kernel": "sigmoid"},
        {"landmarks": np.eye(3)},
        {"alpha": [1, 2, 3]},
    ],
)
def test_calibration_uses_the_scores_of_refits(options, intercept):
    X, y, _ = labelled(25, (0, 0, 0))
    weights = np.linspace(0.5, 2, 25)
    settings = {"alpha": 0.1, "gamma": 0.5, "fit_intercept": intercept} | options
    calibration = KernelRidgeClassifier(**settings).fit(X, y, weights)._probabilities
    found = calibration._left_out_scores(calibration.rows)
    for row, scores in zip(calibration.rows.indices[:5], found, strict=False):
        others = np.arange(25) != row
        refit = KernelRidgeClassifier(**settings).fit(X[others], y[others], weights[others])
        assert_allclose(scores, refit.decision_function(X[[row]])[0], atol=1e-7)


@pytest.mark.parametrize("n", [4000, 4001, 100_000])
def test_a_rare_class_gets_its_share(n):
    X, y, chances = labelled(n, (0, -7))
    found = KernelRidgeClassifier(n_components=60, random_state=0).fit(X, y).predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(y.mean(), rel=0.2)
    assert np.corrcoef(found, chances[:, 1])[0, 1] > 0.9


def test_a_few_weighted_rows_among_many_are_found():
    X, y = ripple(100_000, 20)
    weights = np.arange(len(y)) < 300
    model = KernelRidge(kernel="rbf", gamma="auto", n_components=30).fit(X, y, weights)
    assert error(model, 20) < 0.125


def test_each_of_several_labels_has_its_own_probability():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 2))
    chances = expit(X * [1, 3])
    model = KernelRidgeClassifier().fit(X, (rng.random(X.shape) < chances).astype(int))
    assert abs(model.predict_proba(X) - chances).mean() < 0.05


@pytest.mark.parametrize("kind", ["sparse", "float32", "dask", "torch", "precomputed"])
def test_other_arrays_give_the_same_probabilities(kind):
    X, y, _ = labelled(200, (0, 0, 0))
    model = KernelRidgeClassifier(gamma=0.1)
    wanted = model.fit(X, y).predict_proba(X)
    if kind == "dask":
        X = pytest.importorskip("dask.array").from_array(X, chunks=70)
    elif kind == "torch":
        X = pytest.importorskip("torch").asarray(X)
    elif kind == "precomputed":
        X = np.exp(-0.1 * np.sum((X[:, None] - X) ** 2, axis=2))
        model.set_params(kernel="precomputed")
    else:
        X = sparse.csr_array(X) if kind == "sparse" else X.astype(np.float32)
    assert_allclose(model.fit(X, y).predict_proba(X), wanted, atol=1e-3)


def test_conjugate_gradients_offer_no_probabilities():
    assert not hasattr(KernelRidgeClassifier(solver="cg"), "predict_proba")
