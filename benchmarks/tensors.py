"""Tensor decompositions beside TensorLy and teneva."""

from functools import partial

import numpy as np

from benchmarks.harness import measure, race
from colsel import tensor


def smooth_tensor(n):
    """A sum of 100 Gaussian bumps on an n×n×n grid, with a little noise."""
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, n)[:, None]
    widths = rng.uniform(0.04, 0.2, 100)
    factors = [np.exp(-(((x - rng.random(100)) / widths) ** 2)) for _ in range(3)]
    T = tensor.CPTensor(factors, rng.normal(size=100)).to_dense()
    return T + 1e-3 * T.std() * rng.standard_normal(T.shape)


def bench_tucker():
    from tensorly.decomposition import tucker

    T = smooth_tensor(200)

    def theirs():
        core, _ = tucker(T, [20] * 3)
        return np.sqrt(1 - (np.linalg.norm(core) / np.linalg.norm(T)) ** 2)

    peers = {"TensorLy `tucker`": measure(theirs, "error {:.2g}".format)}
    for function in (tensor.hosvd, tensor.core_id):
        job = f"`{function.__name__}`, smooth 200³ tensor, ranks 20"
        race(job, partial(function, T, 20), peers, lambda found: f"error {found.error:.2g}")


def bench_cross():
    """teneva runs with no cache, which is its quickest, and stops on entries that it is given."""
    import teneva

    shape = [32] * 10
    x = np.linspace(0, 1, 32)
    rng = np.random.default_rng(0)
    steering = rng.integers(32, size=(1000, 10))
    test = rng.integers(32, size=(10_000, 10))

    def f(indices):
        return 1 / (1 + x[indices].sum(axis=1))

    def ours():
        train = tensor.tt_cross(f, shape, tol=1e-8)
        return train.cores, train.queries

    def theirs():
        info = {}
        stop = {"e_vld": 1e-8, "I_vld": steering, "y_vld": f(steering), "m": 3e6}
        cores = teneva.cross(f, teneva.rand(shape, 1, seed=0), info=info, **stop)
        return cores, info["m"]

    def verdict(result):
        cores, queries = result
        return f"{teneva.accuracy_on_data(cores, test, f(test)):.0e} in {queries:,} queries"

    race("`tt_cross`, 1/(1 + Σx) in 10 variables", ours, {"teneva `cross`": theirs}, verdict)
