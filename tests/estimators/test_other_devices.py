"""Kernels and their estimators on tensors, and on devices that NumPy cannot read."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import colsel
from colsel._base.arrays import to_host
from colsel.estimators import KernelRidge, KernelRidgeClassifier, Nystroem

close = np.testing.assert_allclose
X = np.random.default_rng(0).random((120, 3))
Y = np.sin(3 * X[:, 0])


@pytest.fixture(params=["torch", "device1"])
def move(request):
    if request.param == "torch":
        return pytest.importorskip("torch").asarray
    xp = pytest.importorskip("array_api_strict")
    return lambda x: xp.asarray(x, device=xp.Device(request.param))


def check(found, expected, beside, atol=1e-7):
    assert type(found) is type(beside) and found.device == beside.device
    close(to_host(found), expected, atol=atol)


@pytest.mark.parametrize(
    ("kernel", "method"),
    [("chi2", "nuclear"), (RBF() + WhiteKernel(), "nuclear"), ("sigmoid", "uniform")],
)
def test_kernels_that_scikit_learn_evaluates(move, kernel, method):
    model = Nystroem(kernel, n_components=6, method=method, random_state=0)
    expected = model.fit_transform(X)
    check(model.fit_transform(move(X)), expected, move(X))
    check(model.transform(move(X)), expected, move(X))


def test_numpy_operands_and_tensor_parameters(move):
    kernel = colsel.Kernel(move(X), gamma=move(np.array(2.0)))
    K = colsel.Kernel(X, gamma=2).to_dense()
    check(kernel.cross(X[:4]), K[:4], move(X))
    check(kernel.cross(X[:4].astype(np.float32)), K[:4], move(X), atol=1e-6)
    check(kernel @ Y, K @ Y, move(X))
    close(colsel.Kernel(X, gamma=2).cross(move(X[:4])), K[:4])
    model = Nystroem(gamma=move(np.array(2.0)), n_components=5, random_state=0)
    close(model.fit_transform(X), clone(model).set_params(gamma=2).fit_transform(X))


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "rbf"}, {"kernel": "rbf", "solver": "landmarks"}]
)
def test_ridge_and_its_score(move, options):
    model = KernelRidge(alphas=[0.1, 1], random_state=0, **options)
    expected = clone(model).fit(X, Y, X[:, 1])
    model.fit(move(X), move(Y), move(X[:, 1]))
    check(model.predict(move(X)), expected.predict(X), move(X), atol=1e-6)
    close(model.score(move(X), move(Y), move(X[:, 1])), expected.score(X, Y, X[:, 1]))
    labels = move((Y > 0.7).astype(int))
    assert KernelRidgeClassifier().fit(move(X), labels).score(move(X), labels) > 0.8


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"kernel": "rbf", "landmarks": X[:30]}])
def test_a_device_with_no_double_precision(options):
    xp = pytest.importorskip("array_api_strict")
    points = xp.asarray(X.astype(np.float32), device=xp.Device("no_float64"))
    model = KernelRidge(gamma="scale", **options)
    expected = model.fit(X, Y).predict(X)
    check(model.fit(points, Y).predict(points), expected, points, atol=1e-3)


def test_a_learnable_parameter_leaves_no_graph():
    torch = pytest.importorskip("torch")
    gamma = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
    points = torch.asarray(X)
    K = colsel.Kernel(X, gamma=2).to_dense()

    def of_blocks(a, b):
        return torch.exp(-gamma * torch.cdist(a, b) ** 2)

    def of_pairs(a, b):
        return torch.exp(-gamma * np.sum((a - b) ** 2))

    for kernel in (colsel.Kernel(points, of_blocks), colsel.Kernel(points, gamma=gamma)):
        found = colsel.nystrom(kernel, 5, rng=0)
        assert not found.factor.requires_grad
        close(found.factor @ found.factor[found.indices].T, K[:, found.indices], atol=1e-7)
    F = Nystroem(of_pairs, n_components=8).fit_transform(points[:8])
    assert not F.requires_grad
    close(F @ F.T, K[:8, :8], atol=1e-7)
