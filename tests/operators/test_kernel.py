"""Kernel entries, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.metrics.pairwise import pairwise_kernels

from colsel import InputError, Kernel, nystrom
from colsel.linalg.sampling import sample
from tests.selection.reference import cloud, direct_error, rbf

X = abs(cloud(150, 3))
LENGTHS = [0.5, 1.0, 3.0]


def check(kernel, K):
    v = cloud(len(K), 2, seed=1)
    assert np.allclose(kernel.to_dense(), K, rtol=1e-12, atol=1e-13)
    assert np.allclose(kernel.diagonal(), K.diagonal())
    assert np.allclose(kernel @ v, K @ v)
    assert np.allclose(kernel.cross(kernel.X[:7]), K[:7])
    if sparse.issparse(kernel.X):
        assert np.allclose(kernel.cross(kernel.X[:7].toarray()), K[:7])
    result = nystrom(kernel, 3)
    assert result.error == pytest.approx(direct_error(K, result), abs=1e-12)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, {}) for name in ("rbf", "laplacian", "linear", "cosine", "poly")),
        ("rbf", {"gamma": 30.0}),
        ("laplacian", {"gamma": 2.0}),
        ("polynomial", {"gamma": 0.2, "degree": 5, "coef0": 0.0}),
    ],
)
def test_scikit_learn_kernels(store, name, parameters):
    kernel = Kernel(store(X), name, **{"gamma": None, **parameters})
    check(kernel, pairwise_kernels(X, metric=name, **parameters))


def test_chi2():
    check(Kernel(X, "chi2", gamma=None), pairwise_kernels(X, metric="chi2"))


@pytest.mark.parametrize("nu", [0.5, 0.8, 1.5, 2.5, 4.0, np.inf])
def test_matern(nu):
    check(Kernel(X, "matern", nu=nu, length_scale=LENGTHS), Matern(LENGTHS, nu=nu)(X))


def test_length_scales_and_functions():
    check(Kernel(X, length_scale=LENGTHS), RBF(LENGTHS)(X))
    check(Kernel(X, RBF(LENGTHS)), RBF(LENGTHS)(X))
    check(Kernel(pd.DataFrame(X), lambda a, b, c: a @ b.T + c, c=2), X @ X.T + 2)


def test_complex_points():
    Z = X + 1j * cloud(150, 3, seed=2)
    check(Kernel(Z, "linear"), Z @ Z.conj().T)
    check(Kernel(Z, gamma=0.3), rbf(np.hstack([Z.real, Z.imag]), 0.3))


@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float32, 2e-4), (np.float64, 1e-12)])
def test_clusters_far_apart_keep_their_digits(dtype, accuracy):
    points = np.vstack([cloud(50), cloud(50, seed=1) + 1000]).astype(dtype)
    assert abs(Kernel(points, gamma=1).to_dense() - rbf(points, 1)).max() < accuracy


@pytest.mark.parametrize(
    ("kernel", "parameters", "message"),
    [
        ("sigmoid", {}, "not positive semidefinite"),
        ("gauss", {}, "not known"),
        ("rbf", {"degree": 2}, "no parameter degree"),
        ("rbf", {"gamma": -1}, "positive"),
        ("rbf", {"gamma": 1, "length_scale": 1}, "not both"),
        ("rbf", {"length_scale": [1, 2]}, "3 of them"),
        ("poly", {"coef0": -1}, "not positive semidefinite"),
        (lambda a, b: 1.0, {}, "all pairs"),
        (lambda a, b: a[:, :1] + 0 * b[:, 0], {}, "not symmetric"),
        (lambda a, b: np.full((len(a), len(b)), np.nan), {}, "points 0 and 0"),
        (lambda a, b: -a @ b.T, {}, "diagonal entry"),
    ],
)
def test_bad_kernels(kernel, parameters, message):
    with pytest.raises(InputError, match=message):
        nystrom(Kernel(X, kernel, **parameters), 5)


def test_bad_points():
    with pytest.raises(InputError, match="underflow"):
        nystrom(Kernel(X * 1e-200, "linear"), 2)
    with pytest.raises(InputError, match=r"X\[1, 0\] is nan"):
        Kernel([[0.0], [np.nan]])
    with pytest.raises(InputError, match="name"):
        Kernel(pd.DataFrame({"x": [1, 2], "name": ["1", "2"]}))


def test_samples_are_distinct_and_their_sums_unbiased():
    rng, values = np.random.default_rng(0), np.arange(200.0)
    weights, sums = np.append([1e6, 0], rng.random(198) + 0.2), []
    for _ in range(1000):
        indices, counts = sample(weights, 20, rng)
        assert len(set(indices)) == 20 and indices[0] == 0 and 1 not in indices
        sums.append(counts @ values[indices])
    assert np.mean(sums) == pytest.approx(values[2:].sum(), rel=0.03)


def test_white_noise_is_in_no_entry():
    check(Kernel(X, RBF() + WhiteKernel(0.5)), RBF()(X))


def test_a_column_of_times_is_no_feature_and_names_are_matched():
    table = pd.DataFrame(X, columns=list("abc"))
    timed = table.assign(time=np.arange(len(X)))[["time", *"abc"]]
    with pytest.warns(UserWarning, match="'time' holds times"):
        kernel = Kernel(timed)
    K = Kernel(X).to_dense()
    assert np.allclose(kernel.to_dense(), K)
    for new in (timed[:1], timed[list("cab")][:1], X[:1], pd.DataFrame(X[:1])):
        assert np.allclose(kernel.cross(new), K[:1])
    with pytest.raises(InputError, match="column 'b'"):
        kernel.cross(table.rename(columns={"b": "z"}))


def test_a_dask_table_loses_its_times_too():
    dd = pytest.importorskip("dask.dataframe")
    timed = pd.DataFrame(X, columns=list("abc")).assign(time=np.arange(len(X)))
    with pytest.warns(UserWarning, match="'time' holds times"):
        kernel = Kernel(dd.from_pandas(timed, npartitions=3))
    assert np.allclose(kernel.X.compute(), X)
