"""Picks for a purpose: a target, the landmarks of a regression, and CUR's rows."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import race
from benchmarks.regression import _split


def correlated_features(correlation, rows=10_000, n=2000, k=100):
    """Features that each follow the one before, and a noisy sum of `k` of them."""
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(n, rows))
    for j in range(1, n):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    X = np.ascontiguousarray(columns.T)
    y = X[:, rng.choice(n, k, replace=False)] @ rng.normal(size=k)
    return X, y + rng.normal(size=rows)


def _unexplained(X, y, picks):
    design = np.column_stack([X[:, picks], np.ones(len(y))])
    return f"1 − R² {np.var(y - design @ np.linalg.lstsq(design, y)[0]) / np.var(y):.5f}"


def _ours(X, y, k, refine=False):
    from colsel.estimators import ForwardSelector

    return ForwardSelector(k, refine=refine).fit(X, y).indices_


def _matching_pursuit(X, y, k):
    from sklearn.linear_model import OrthogonalMatchingPursuit

    return np.flatnonzero(OrthogonalMatchingPursuit(n_nonzero_coefs=k).fit(X, y).coef_)


def _fastcan(X, y, k):
    from fastcan import FastCan

    return FastCan(k, verbose=0).fit(X, y).indices_


def _abess(X, y, k):
    from abess import LinearRegression

    return np.flatnonzero(LinearRegression(support_size=[k]).fit(X, y).coef_)


def bench_forward():
    for correlation in (0.7, 0.97):
        X, y = correlated_features(correlation)
        job = f"`ForwardSelector`, 100 of 2,000 features, 10,000 rows, correlation {correlation}"
        quality = partial(_unexplained, X, y)
        peers = {"matching pursuit": partial(_matching_pursuit, X, y, 100)}
        if find_spec("fastcan"):
            peers["fastcan"] = partial(_fastcan, X, y, 100)
        race(job, partial(_ours, X, y, 100), peers, quality)
        if find_spec("abess"):
            peers = {"abess": partial(_abess, X, y, 100)}
            race(f"{job}, refine", partial(_ours, X, y, 100, refine=True), peers, quality)


def _test_error(y, forecast):
    return f"test RMSE {np.sqrt(np.mean((forecast - y) ** 2)):.4g}"


def _forecast(model, X, y, X_test):
    return model.fit(X, y).predict(X_test)


def bench_landmarks(data):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    from colsel.estimators import KernelRidge

    for name, gamma, alpha in [("CASP", 0.5, 0.03), ("kin40k", 0.15, 0.01)]:
        *seen, y_test = _split(data, name)
        theirs = make_pipeline(
            Nystroem(gamma=gamma, n_components=1000, random_state=0), Ridge(alpha)
        )
        ours = KernelRidge(alpha, kernel="rbf", gamma=gamma, n_components=500, random_state=0)
        race(
            f"`KernelRidge`, {name}, gamma {gamma}, alpha {alpha}, 500 landmarks",
            partial(_forecast, ours, *seen),
            {"`Nystroem` + `Ridge`, 1,000 landmarks": partial(_forecast, theirs, *seen)},
            partial(_test_error, y_test),
        )
