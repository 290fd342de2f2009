"""Check and time the GPU path: `PYTHONPATH=src python benchmarks/gpu.py`.

It needs only NumPy, SciPy, scikit-learn, torch, GPyTorch and array-api-compat. The test suite runs
the same checks. `--device cpu --shrink 100` tries the script itself where there is no GPU.
"""

import argparse
import time

import numpy as np

import colsel
from colsel._base.arrays import to_host

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def low_rank(m, n, dtype):
    rng = np.random.default_rng(0)
    return ((rng.normal(size=(m, 60)) * 0.9 ** np.arange(60)) @ rng.normal(size=(60, n))).astype(
        dtype
    )


def points(n, dtype, features=4):
    return np.random.default_rng(0).standard_normal((n, features), dtype)


def home(result, given):
    """`result` on the host, once it is seen to have the kind, device and dtype of `given`."""
    assert (type(result), result.device, result.dtype) == (type(given), given.device, given.dtype)
    return to_host(result).astype(float)


def honest(result, A, approximation):
    direct = np.linalg.norm(A - approximation) / np.linalg.norm(A)
    assert abs(result.error - direct) < 1e-3 * direct, (result.error, direct)


@check
def stored_nystrom(move, dtype):
    for n in (300, 1600):
        A = low_rank(80, n, dtype)
        K = move(A.T @ A)
        result = colsel.nystrom(K, 30)
        assert abs(result.error / colsel.nystrom(A.T @ A, 30).error - 1) < 1e-2
        F, b = home(result.factor, K), np.ones(n, dtype)
        assert abs(1 - np.sum(F**2) / np.sum(A.astype(float) ** 2) - result.error) < 1e-5
        x = home(result.solve(move(b), shift=1e3), K)
        assert np.allclose(F @ (F.T @ x) + 1e3 * x, b, atol=1e-3)


@check
def kernel_nystrom(move, dtype):
    X = points(3000, dtype)
    for name, method in [("rbf", "nuclear"), ("matern", "rpcholesky"), ("laplacian", "diagonal")]:
        result = colsel.nystrom(colsel.Kernel(move(X), name), 40, method=method, rng=0)
        F, picks = home(result.factor, move(X)), result.indices
        assert abs(1 - np.sum(F**2) / len(X) - result.error) < 1e-5
        assert np.allclose(F @ F[picks].T, colsel.Kernel(X, name).columns(picks), atol=1e-4)


@check
def cx_and_cur(move, dtype):
    A = low_rank(400, 150, dtype)
    cx, cur = colsel.cx(move(A), 20), colsel.cur(move(A), 20)
    honest(cx, A, A[:, cx.indices] @ home(cx.coefficients, move(A)))
    honest(cur, A, home(cur.to_dense(), move(A)))


@check
def svd(move, dtype):
    A = low_rank(700, 600, dtype)
    result = colsel.svd(move(A), 15)
    U, s, Vh = (home(part, move(A)) for part in result)
    honest(result, A, (U * s) @ Vh)
    assert np.allclose(s, np.linalg.svd(A, compute_uv=False)[:15], rtol=1e-2)


@check
def maxvol(move, dtype):
    A = points(2000, dtype, 12)
    result = colsel.maxvol(move(A))
    B = home(result.coefficients, move(A))
    assert np.allclose(B @ A[result.indices], A, atol=1e-3) and abs(B).max() < 1.051


@check
def core_id(move, dtype):
    T = low_rank(30, 400, dtype).reshape(30, 20, 20)
    result = colsel.tensor.core_id(move(T), (10, 15, 15))
    honest(result, T, home(result.to_dense(), move(T)))


@check
def estimators(move, dtype):
    X = points(3000, dtype, 2)
    y = np.sin(X[:, 0])
    features = colsel.estimators.Nystroem(n_components=60, random_state=0).fit_transform(move(X))
    assert 0.99 < np.sum(home(features, move(X)) ** 2) / len(X) < 1.0001
    ridge = colsel.estimators.KernelRidge(alpha=1e-3, kernel="rbf", n_components=60, random_state=0)
    predicted = home(ridge.fit(move(X), move(y)).predict(move(X)), move(X))
    assert np.std(predicted - y) < 0.02


def timings(torch, device, shrink):
    import gpytorch

    def best(call):
        times = []
        for _ in range(4):
            result, start = None, time.perf_counter()
            result = call()
            if device != "cpu":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return min(times[1:]), result

    def ours(X, k=None, **options):
        result = colsel.nystrom(colsel.Kernel(X, gamma=0.1), k, rng=0, **options)
        return result.error, len(result.indices)

    X = torch.asarray(points(10**7 // shrink, np.float32, 10), device=device)
    seconds, (error, _) = best(lambda: ours(X, 500))
    print(f"Kernel, n = {len(X):,}, k = 500, float32: {seconds:.3g} s, error {error:.4g}")

    X = X[: 10**6 // shrink]
    kernel = gpytorch.kernels.RBFKernel().to(device)
    kernel.lengthscale = 5**0.5
    with torch.no_grad():
        theirs, F = best(lambda: gpytorch.pivoted_cholesky(kernel(X), 500, error_tol=0.0))
    target = 1 - float((F * F).sum(dtype=torch.float64)) / len(X)
    seconds, (_, k) = best(lambda: ours(X, tol=target))
    print(
        f"To error {target:.4g} at n = {len(X):,}: GPyTorch {theirs:.3g} s (k = 500), "
        f"colsel {seconds:.3g} s (k = {k}): {theirs / seconds:.3g}×"
    )


def main():
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the timed sizes by this")
    arguments = parser.parse_args()
    for function in CHECKS:
        for dtype in (np.float32, np.float64):
            function(lambda x: torch.asarray(x, device=arguments.device), dtype)
            print(f"{function.__name__}, {dtype.__name__}: passed", flush=True)
    timings(torch, arguments.device, arguments.shrink)


if __name__ == "__main__":
    main()
