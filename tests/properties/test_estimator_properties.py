"""The estimators and `compare` report what a direct computation gives."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_array

import colsel
from colsel.cli import main
from colsel.comparison.sampling import residual_norms
from colsel.estimators import KernelRidge, Nystroem
from tests.properties import awkward
from tests.properties.awkward import double, is_single, one_of
from tests.properties.test_nystrom_properties import KERNELS


@pytest.mark.parametrize("seed", range(50))
def test_landmark_estimators(seed):
    rng = np.random.default_rng(seed)
    n, dtype = awkward.side(rng, 200), one_of(rng, [np.float64, np.float32])
    X, kind = awkward.matrix(rng, one_of(rng, [1, 2, 5, 30]), n, dtype)
    name, k = one_of(rng, ["rbf", "laplacian", "linear"]), one_of(rng, [n, (n + 2) // 3])
    X = (X.T / (abs(X).max() or 1) * one_of(rng, [0.1, 1, 30])).astype(dtype)
    method, sparse = one_of(rng, ["nuclear", "nuclear", "uniform"]), rng.random() < 0.3
    print(X.shape, dtype, kind, name, k, method, sparse)
    given, K = csr_array(X) if sparse else X, KERNELS[name](double(X))
    settings = {"kernel": name, "n_components": k, "method": method, "random_state": 0}
    model = Nystroem(**settings).fit(given)
    F, slack = model.transform(given), 1e-3 if is_single(dtype) else 1e-8
    assert F.shape == (n, k) and F.dtype == dtype
    error = np.linalg.norm(K - double(F) @ double(F).T, "nuc") / (K.trace() or 1)
    if method != "uniform":  # which does not measure its error
        assert abs(model.error_ - error) <= slack + awkward.doubt(model.error_)
    if k == n:
        y, alpha = rng.normal(size=n), 0.1 * K.diagonal().max() or 1.0
        fitted = KernelRidge(alpha=alpha, **settings).fit(given, y).predict(given)
        exact = K @ np.linalg.solve(K + alpha * np.eye(n), y)
        assert abs(fitted - exact).max() <= slack**0.5, abs(fitted - exact).max()


@pytest.mark.parametrize("seed", range(25))
def test_compare(seed):
    rng = np.random.default_rng(seed)
    dtype, psd = one_of(rng, awkward.DTYPES), bool(rng.integers(2))
    n = awkward.side(rng) + 1
    A, kind = awkward.matrix(rng, n + 1 + awkward.side(rng), n, dtype)
    A, k = (A.conj().T @ A if psd else A).astype(dtype), int(rng.integers(1, n + 1))
    scale, form = awkward.magnitude(rng, dtype), one_of(rng, [np.asarray, csr_array])
    print(A.shape, dtype, kind, k, scale, form.__name__)
    if not A.any():
        return
    table = colsel.compare(form(A * scale), [k], methods=["diagonal"], rng=0).table
    row = table[table.method == "diagonal"].iloc[0]
    result = (colsel.nystrom if psd else colsel.cx)(form(A * scale), k, method="diagonal")
    values = np.linalg.svdvals(double(A) - double(result.to_dense()) / scale)
    slack = (1e-4 if is_single(dtype) else 1e-11) * np.linalg.norm(double(A), "nuc")
    found = np.array([row.spectral, row.frobenius, row.trace]) / scale
    exact = [values[0], np.linalg.norm(values), values.sum()]
    assert np.allclose(found, exact, rtol=1e-2, atol=slack), (found, exact)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_the_command_standardizes_points_of_any_size(size, tmp_path):
    X, errors = np.random.default_rng(0).normal(size=(30, 3)), []
    for points in (X, X * [size, 1, size]):
        np.save(path := tmp_path / "points.npy", points)
        done = CliRunner().invoke(main, ["nystrom", str(path), "-k3", "--standardize", "--json"])
        errors.append(json.loads(done.stdout)["error"])
    assert errors[1] == pytest.approx(errors[0])


def test_the_sampled_spectral_norm_of_a_narrow_kernel():
    X = np.random.default_rng(0).random((6000, 1))
    X[:40] = 0.5
    kernel, near = colsel.Kernel(X, gamma=1e7), X[abs(X[:, 0] - 0.5) < 0.01]
    exact = np.linalg.eigvalsh(np.exp(-1e7 * (near - near.T) ** 2))[-1]
    found = residual_norms(kernel, np.zeros((6000, 1)), np.ones(6000), np.random.default_rng(0))
    assert found["spectral"][0, 0] == pytest.approx(exact, rel=0.02)
