"""gamma="scale", and the refusal of a default that makes the kernel the identity."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV

import colsel
from colsel import InputError, Kernel
from colsel.cli import main
from colsel.estimators import KernelRidge, KernelRidgeClassifier, Nystroem
from colsel.shards import rows as shards

close = np.testing.assert_allclose
RNG = np.random.default_rng(0)
X = np.sort(RNG.gamma(1, [1, 30, 500], (300, 3)) * (RNG.random((300, 3)) < 0.7), axis=0)
MEAN = X.mean(axis=0)
GAMMAS = {
    "rbf": 1 / X.var(axis=0).sum(),
    "poly": 1 / X.var(axis=0).sum(),
    "laplacian": 1 / abs(X - MEAN).mean(axis=0).sum(),
    "chi2": 1 / ((X - MEAN) ** 2 / (X + MEAN)).mean(axis=0).sum(),
}


def stored(form):
    if form == "torch":
        return pytest.importorskip("torch").asarray(X)
    if form == "dask":
        return pytest.importorskip("dask.array").from_array(X, (70, 3))
    return sparse.csr_array(X) if form == "sparse" else X


@pytest.mark.parametrize("form", ["dense", "sparse", "torch", "dask"])
@pytest.mark.parametrize("name", ["rbf", "poly", "laplacian"])
def test_scale_comes_from_all_the_points(form, name, monkeypatch):
    monkeypatch.setattr(shards, "_ROWS", 70)
    points = stored(form)
    K = pairwise_kernels(X, metric=name, gamma=GAMMAS[name])
    kernel = Kernel(points, name)
    close(kernel.parameters["gamma"], GAMMAS[name])
    found = colsel.nystrom(kernel, 5, rng=0)
    F = np.asarray(found.factor)
    close(F @ F[found.indices].T, K[:, found.indices], atol=1e-8 * K.max())

    model = Nystroem(name, gamma="scale", n_components=5, random_state=0).fit(points)
    close(model.gamma_, GAMMAS[name])
    F = model.transform(X[model.component_indices_])
    close(F @ F.T, K[np.ix_(*2 * [model.component_indices_])], atol=1e-8 * K.max())


@pytest.mark.parametrize("name", [*GAMMAS, "matern"])
def test_units_change_nothing(name):
    close(Kernel(1e40 * X, name).to_dense(), Kernel(X, name).to_dense(), atol=1e-9)


def test_chi2_and_matern():
    close(Kernel(X, "chi2").parameters["gamma"], GAMMAS["chi2"])
    close(Kernel(X, "matern", nu=np.inf).to_dense(), Kernel(X).to_dense())
    length = (2 * GAMMAS["rbf"]) ** -0.5
    close(Kernel(X, "matern").to_dense(), Kernel(X, "matern", length_scale=length).to_dense())


def test_awkward_points():
    assert Kernel(np.full((50, 2), 0.1)).parameters == {"gamma": 1}
    close(Kernel(X + 1e9).parameters["gamma"], GAMMAS["rbf"], rtol=1e-6)
    hashed = sparse.csr_array(([1.0, 3.0], ([0, 1], [5, 2**33])), shape=(2, 2**34))
    close(Kernel(hashed).parameters["gamma"], 1 / (0.25 + 2.25))
    for size in (1e-200, 1e200):
        with pytest.raises(InputError, match="rescale"):
            Kernel(size * X)


def test_weights_count_as_repeats():
    counts = RNG.integers(3, size=len(X))
    model = KernelRidgeClassifier().fit(X, X[:, 0] > 1, counts)
    close(model.gamma_, 1 / np.repeat(X, counts, axis=0).var(axis=0).sum())


def test_raw_pixels_by_default(tmp_path):
    pixels, digit = load_digits(return_X_y=True)
    pixels *= 16
    model = KernelRidgeClassifier().fit(pixels[::4], digit[::4])
    assert model.score(pixels[1::4], digit[1::4]) > 0.95
    np.save(tmp_path / "pixels.npy", pixels)
    done = CliRunner().invoke(main, ["nystrom", str(tmp_path / "pixels.npy"), "-k100", "--json"])
    assert json.loads(done.stdout)["error"] < 0.4


@pytest.mark.parametrize("n", [40, 2000])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern", "chi2"])
@pytest.mark.parametrize("kind", [Nystroem, KernelRidge])
def test_a_default_that_isolates_every_point_is_refused(kind, kernel, n):
    points = 255 * np.random.default_rng(0).random((n, 30))
    model = kind(kernel=kernel, n_components=10)
    with pytest.raises(InputError, match='gamma="scale"'):
        model.fit(points, points[:, 0])
    assert model.set_params(gamma="scale").fit(points, points[:, 0]).error_ < 0.9


def test_narrow_kernels_that_are_meant():
    line = np.linspace(0, 3000, 6000)[:, None]
    assert Nystroem(n_components=10).fit(line).gamma_ == 1
    grid = {"gamma": [1e-5, 1e9]}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, error_score="raise")
    order = RNG.permutation(len(X))
    assert search.fit(X[order], X[order, 2]).best_params_ == {"gamma": 1e-5}
