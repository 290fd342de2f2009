"""The Gaussian process against scikit-learn's, dense formulas, and held-out data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn import gaussian_process
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

from colsel import InputError
from colsel.estimators import GaussianProcessRegressor
from colsel.learning.evidence import SMOOTHNESSES, Evidence

LENGTHS = np.array([0.7, 2.0, 30.0])
FIXED = {"nu": 1.5, "length_scale": LENGTHS, "amplitude": 1.3, "noise": 0.2}


def wave(n, d=3, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 3, (n, d))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + noise * rng.standard_normal(n)


def held_out(model, X, y):
    """The RMSE, and the share of the targets within their 95% intervals."""
    mean, std = model.predict(X, return_std=True)
    return np.sqrt(np.mean((mean - y) ** 2)), np.mean(abs(mean - y) < 1.96 * std)


@pytest.mark.parametrize("normalize_y", [False, True])
@pytest.mark.parametrize("nu", SMOOTHNESSES)
def test_fixed_hyperparameters_give_scikit_learns_answers(nu, normalize_y):
    X, y = wave(150)
    y = 3 * y + 5
    new = wave(20, seed=1)[0]
    unit = y.std() if normalize_y else 1
    signal = ConstantKernel((1.3 / unit) ** 2) * Matern(LENGTHS, nu=nu)
    variance = (0.2 / unit) ** 2
    ours = GaussianProcessRegressor(**FIXED | {"nu": nu}, normalize_y=normalize_y).fit(X, y)
    noisy = signal + WhiteKernel(variance)
    for kernel, alpha in [(noisy, 0), (ours.kernel_, 0), (signal, variance)]:
        theirs = gaussian_process.GaussianProcessRegressor(
            kernel, alpha=alpha, optimizer=None, normalize_y=normalize_y
        ).fit(X, y)
        evidence = theirs.log_marginal_likelihood_value_
        assert ours.log_marginal_likelihood_value_ == pytest.approx(evidence, abs=1e-8)
        for asked in ({"return_std": True}, {"return_cov": True}):
            found = ours.predict(new, **asked, with_noise=not alpha)
            for mine, wanted in zip(found, theirs.predict(new, **asked), strict=True):
                assert_allclose(mine, wanted, rtol=0, atol=1e-8)


@pytest.mark.parametrize("nu", SMOOTHNESSES)
def test_derivatives_match_differences(nu):
    X, y = wave(150)
    X[:5] = X[5:10]
    parameters = np.log([*LENGTHS, 1.5, 0.05])
    gradient, information = Evidence(X, y, nu, parameters).derivatives
    differences = approx_fprime(parameters, lambda p: Evidence(X, y, nu, p).loss, 1e-6)
    assert_allclose(gradient, differences, rtol=1e-4, atol=1e-4)

    # scikit-learn's kernel has the amplitude first.
    K, slopes = (1.5 * Matern(LENGTHS, nu=nu) + WhiteKernel(0.05))(X, eval_gradient=True)
    pulls = np.einsum("ijp,j->ip", slopes[:, :, [1, 2, 3, 0, 4]], np.linalg.solve(K, y))
    assert_allclose(information, pulls.T @ np.linalg.solve(K, pulls) / 2, rtol=1e-5, atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_learning_reaches_scikit_learns_evidence():
    X, y = wave(200)
    ours = GaussianProcessRegressor("rbf").fit(X, y)
    kernel = ConstantKernel() * RBF(np.ones(3)) + WhiteKernel()
    theirs = gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)
    assert ours.log_marginal_likelihood_value_ > theirs.log_marginal_likelihood_value_ - 0.05
    assert np.argsort(ours.feature_importances_).tolist() == [2, 1, 0]


@pytest.mark.parametrize("name", FIXED)
def test_each_hyperparameter_can_be_fixed(name):
    X, y = wave(120)
    model = GaussianProcessRegressor(**{name: FIXED[name]}).fit(X, y)
    assert_allclose(getattr(model, name + "_"), FIXED[name])
    assert held_out(model, *wave(300, seed=1))[0] < 0.2


@pytest.mark.parametrize("choice", [{"n_components": 40}, {"landmarks": wave(40, seed=2)[0]}])
@pytest.mark.parametrize("holds_out", [False, True])
def test_landmarks_give_the_variational_posterior_and_bound(choice, holds_out):
    X, y = wave(300)
    new = wave(20, seed=1)[0]
    given = FIXED | {"amplitude": None, "noise": None} if holds_out else FIXED
    model = GaussianProcessRegressor(**given, **choice, normalize_y=False).fit(X, y)
    kernel = model.kernel_.k1
    noise = model.kernel_.k2.noise_level
    Z = model.components_

    def nystrom(A, B):
        return kernel(A, Z) @ np.linalg.solve(kernel(Z), kernel(Z, B))

    system = nystrom(X, X) + noise * np.eye(len(X))
    missed = np.trace(kernel(X) - nystrom(X, X))
    bound = multivariate_normal(cov=system).logpdf(y) - missed / (2 * noise)
    assert model.log_marginal_likelihood_value_ == pytest.approx(bound, rel=1e-6)
    mean, covariance = model.predict(new, return_cov=True, with_noise=False)
    assert_allclose(mean, nystrom(new, X) @ np.linalg.solve(system, y), atol=1e-6)
    std = model.predict(new, return_std=True, with_noise=False)[1]
    assert_allclose(std**2, covariance.diagonal(), atol=1e-9)
    if not holds_out:
        wanted = kernel(new) - nystrom(new, X) @ np.linalg.solve(system, nystrom(X, new))
        assert_allclose(covariance, wanted, atol=1e-7)


@pytest.mark.parametrize(("n", "solver"), [(200, "direct"), (201, "landmarks")])
def test_it_is_exact_up_to_twice_the_most_landmarks(n, solver):
    model = GaussianProcessRegressor(max_components=100).fit(*wave(n))
    assert model.solver_ == solver
    assert held_out(model, *wave(500, seed=1))[0] < 0.12


@pytest.mark.parametrize(("frequency", "counts"), [(1, range(251)), (400, range(251, 501))])
def test_it_takes_as_many_landmarks_as_the_data_repay(frequency, counts):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (3500, 1))
    y = np.sin(2 * frequency * X[:, 0]) + 0.1 * rng.standard_normal(len(X))
    model = GaussianProcessRegressor(max_components=500).fit(X[:1500], y[:1500])
    error, coverage = held_out(model, X[1500:], y[1500:])
    assert len(model.components_) in counts
    assert error < 0.135  # the noise is 0.1, and an exact fit at the higher frequency leaves 0.122
    assert 0.92 < coverage < 0.98
    assert model.predict([[1e3]], return_std=True)[1] > 0.9 * model.amplitude_


def awkward(kind, n, rng):
    """Features and targets, and the RMSE that a good fit is under."""
    X, clean = wave(n, 200 if kind == "wide" else 3, noise=0)
    noise = 0.1 * rng.standard_normal(n)
    if kind == "heteroscedastic":
        return X, clean + noise * X[:, 2] ** 2, 0.45
    if kind == "counts":
        X = X.round()
        return X, rng.poisson(1 + X[:, 0]).astype(float), 1.7
    if kind == "units":
        return X * [1e-6, 1e6, 0] + [0, 1e12, 0.1], 1e9 + 1e5 * (clean + noise), 0.12e5
    return X, clean + noise, 0.16 if kind == "wide" else 0.12


@pytest.mark.parametrize("most", [100, 2000])
@pytest.mark.parametrize("kind", ["heteroscedastic", "counts", "units", "copies", "wide"])
def test_awkward_data_get_good_fits_and_honest_intervals(kind, most):
    X, y, good = awkward(kind, 2400, np.random.default_rng(2))
    rows = np.tile(np.arange(400), 3 if kind == "copies" else 1)
    model = GaussianProcessRegressor(max_components=most).fit(X[rows], y[rows])
    error, coverage = held_out(model, X[400:], y[400:])
    assert error < good
    assert 0.9 < coverage < 0.99


@pytest.mark.parametrize("noise", [None, 0])
def test_noise_free_data_are_interpolated(noise):
    X, y = wave(300, noise=0)
    model = GaussianProcessRegressor(noise=noise).fit(X, y)
    error, coverage = held_out(model, *wave(500, noise=0, seed=1))
    assert error < 1e-4
    assert coverage > 0.9
    assert model.predict(X[:1] + 100, return_std=True)[1] > y.std() / 2


@pytest.mark.parametrize("n", [1, 2, 50])
def test_a_constant_target_leaves_doubt_far_away(n):
    X = wave(n)[0]
    mean, std = GaussianProcessRegressor().fit(X, np.full(n, 0.3)).predict(X + 99, return_std=True)
    assert_allclose(mean, 0.3)
    assert np.all(std > 0.5)


def test_each_target_has_its_own_process():
    X, y = wave(100)
    table = pd.DataFrame(X, columns=list("abc"))
    Y = np.column_stack([y, 1e3 * np.cos(X[:, 2])])
    model = pickle.loads(pickle.dumps(GaussianProcessRegressor().fit(table, Y)))
    mean, std = model.predict(table[:7], return_std=True)
    for j in range(2):
        alone = GaussianProcessRegressor().fit(X, Y[:, j]).predict(X[:7], return_std=True)
        assert_allclose([mean[:, j], std[:, j]], alone, rtol=1e-2)
    assert model.predict(table[:7], return_cov=True)[1].shape == (7, 7, 2)
    assert model.sample_y(table[:7], 5).shape == (7, 2, 5)
    assert model.fit(X, y[:, None]).predict(X).shape == (100,)
    assert not hasattr(model.fit(X, y), "estimators_")


@pytest.mark.parametrize("with_noise", [False, True])
def test_draws_have_the_predicted_moments(with_noise):
    model = GaussianProcessRegressor(**FIXED).fit(*wave(30))
    new = wave(3, seed=1)[0][[0, 0, 1, 2]]
    mean, covariance = model.predict(new, return_cov=True, with_noise=with_noise)
    draws = model.sample_y(new, 50_000, with_noise=with_noise)
    assert_allclose(draws.mean(axis=1), mean, atol=0.015)
    assert_allclose(np.cov(draws), covariance, atol=0.01)


@pytest.mark.parametrize("most", [100, 2000])
@pytest.mark.parametrize("library", ["dask.array", "torch", "array_api_strict", "float32"])
def test_other_arrays_give_the_same_fit(library, most):
    X, y = wave(300)
    Y = np.column_stack([y, -y])
    if library == "float32":
        convert = np.float32
    elif library == "dask.array":
        arrays = pytest.importorskip(library)

        def convert(values):
            return arrays.from_array(values, chunks=(110, -1))
    else:
        convert = pytest.importorskip(library).asarray
    wanted = GaussianProcessRegressor(max_components=most).fit(X, y).predict(X, return_std=True)
    model = GaussianProcessRegressor(max_components=most).fit(convert(X), convert(Y))
    mean, std = model.predict(convert(X), return_std=True)
    assert type(mean) is type(std) is type(convert(X))
    assert_allclose(np.asarray(mean)[:, 0], wanted[0], atol=0.01)
    assert_allclose(np.asarray(std)[:, 1], wanted[1], rtol=0.05)
    assert model.sample_y(convert(X[:4])).shape == (4, 2, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": RBF()}, 'must be "matern" or "rbf"'),
        ({"kernel": "rbf", "nu": 1.5}, 'needs kernel="matern"'),
        ({"length_scale": [1, 2]}, "or 3 of them"),
        ({"length_scale": [1, 2, 0]}, "positive number"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(InputError, match=message):
        GaussianProcessRegressor(**options).fit(*wave(10))


def test_bad_calls_are_refused():
    X, y = wave(10)
    with pytest.raises(TypeError, match="alpha"):
        GaussianProcessRegressor(alpha=0.1)
    with pytest.raises(InputError, match="toarray"):
        GaussianProcessRegressor().fit(sparse.csr_array(X), y)
    with pytest.raises(InputError, match="not both"):
        GaussianProcessRegressor().fit(X, y).predict(X, return_std=True, return_cov=True)
