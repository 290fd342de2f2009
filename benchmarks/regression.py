"""Kernel models that tune themselves, beside scikit-learn, GPyTorch and gradient boosting."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import race
from colsel.estimators import GaussianProcessRegressor


def _split(data, name):
    """A random 80% of a public data set and the rest, in the standard units of the first."""
    import pandas as pd

    path = data / f"regression/{name}.csv.gz"
    table = pd.read_csv(path, header=0 if name == "CASP" else None)
    y = table.pop("y" if name == "CASP" else table.columns[-1])
    rows = np.column_stack([table, y])[np.random.default_rng(0).permutation(len(y))]
    cut = int(0.8 * len(rows))
    rows = (rows - rows[:cut].mean(axis=0)) / rows[:cut].std(axis=0)
    return rows[:cut, :-1].copy(), rows[:cut, -1].copy(), rows[cut:, :-1].copy(), rows[cut:, -1]


def _verdict(y, forecast):
    """The test RMSE; and for a mean with deviations, the log density and the 95% coverage."""
    if not isinstance(forecast, tuple):
        return f"RMSE {np.sqrt(np.mean((forecast - y) ** 2)):.3g}"
    mean, std = forecast
    scores = (mean - y) / std
    density = -np.mean(scores**2 / 2 + np.log(std)) - np.log(2 * np.pi) / 2
    coverage = np.mean(abs(scores) < 1.96)
    return f"{_verdict(y, mean)}, log density {density:.3g}, {coverage:.1%} covered"


def _ours(X, y, X_test):
    return GaussianProcessRegressor().fit(X, y).predict(X_test, return_std=True)


def _boosting(X, y, X_test):
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(max_iter=1000, random_state=0).fit(X, y).predict(X_test)


def _sgpr(X, y, X_test):
    """RBF with a scale for each feature, 500 learned points, 100 Adam steps at 0.1."""
    import gpytorch
    import torch

    points = torch.tensor(X)
    targets = torch.tensor(y)
    likelihood = gpytorch.likelihoods.GaussianLikelihood()

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(points, targets, likelihood)
            base = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=X.shape[1]))
            self.level = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.InducingPointKernel(
                base, points[:500].clone(), likelihood
            )

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    model = Model().double()
    bound = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        (-bound(model(points), targets)).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        forecast = likelihood(model(torch.tensor(X_test)))
        return forecast.mean.numpy(), forecast.stddev.numpy()


def bench_process_public(data):
    peers = {"gradient boosting": _boosting}
    if find_spec("gpytorch"):
        peers["GPyTorch's SGPR"] = _sgpr
    for name in ("elevators", "bike", "kin40k", "CASP"):
        *job, y_test = _split(data, name)
        race(
            f"`GaussianProcessRegressor`, fit and predict, {name}",
            partial(_ours, *job),
            {peer: partial(call, *job) for peer, call in peers.items()},
            partial(_verdict, y_test),
        )


def bench_process_exact(data):
    from sklearn import gaussian_process
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    X, y = (part[:2000] for part in _split(data, "kin40k")[:2])
    kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=1.5) + WhiteKernel()
    theirs = gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings(action="ignore"):  # scikit-learn's noise reaches its bound
        race(
            "GaussianProcessRegressor.fit, nu = 1.5, 2,000 rows of kin40k",
            lambda: GaussianProcessRegressor(nu=1.5).fit(X, y),
            {"scikit-learn": lambda: theirs.fit(X, y)},
            lambda model: f"log evidence {model.log_marginal_likelihood_value_:.2f}",
        )


def bench_process_many_rows():
    from sklearn.datasets import make_friedman1

    X_test, y_test = make_friedman1(10_000, noise=1, random_state=1)
    for n in (250_000, 1_000_000):
        job = *make_friedman1(n, noise=1, random_state=0), X_test
        race(
            f"GaussianProcessRegressor, fit and predict, Friedman's {n:,}×10",
            partial(_ours, *job),
            {"gradient boosting": partial(_boosting, *job)},
            partial(_verdict, y_test),
        )
