"""colsel follows the thread limit in force, and keeps users' functions on their own thread."""

import threading
from contextvars import ContextVar

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF
from threadpoolctl import ThreadpoolController, threadpool_limits

import colsel
from colsel._base import threads
from colsel.estimators import KernelPCA, KernelRidge, Nystroem, SpectralClustering

X = np.random.default_rng(0).normal(size=(12_000, 2))


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: threads._cores.get() or 2)


def test_the_limit_in_force_is_followed():
    if not threads._blas().lib_controllers:
        pytest.skip("this BLAS has no limit to set")
    for limit in (1, 2, 1):
        with threadpool_limits(limit):
            assert threads.core_count() == limit
            with threads.serial_blas():
                assert threads.core_count() == limit
                assert {pool["num_threads"] for pool in threads._blas().info()} == {1}


def test_each_tile_has_a_serial_blas():
    both_started = threading.Barrier(2)

    def limits(_):
        both_started.wait(60)
        return {pool["num_threads"] for pool in threads._blas().info()}

    with threadpool_limits(2):
        if threads.core_count() != 2 or not threads._blas().lib_controllers:
            pytest.skip("this BLAS has no limit to set")
        assert threads.thread_map(limits, range(2)) == [{1}, {1}]


def test_a_blas_that_tells_no_limit_follows_the_environment(monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api=[]))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads.core_count() == 3


def test_tiles_keep_their_order_and_raise_the_first_error(two_threads):
    assert threads.thread_map(str, range(50)) == list(map(str, range(50)))
    with pytest.raises(ValueError, match="first"):
        threads.thread_map(int, ["1", "first", "2", "second"])


def test_tiles_see_the_callers_settings(two_threads):
    with np.errstate(divide="raise"):
        assert set(threads.thread_map(lambda _: np.geterr()["divide"], range(200))) == {"raise"}


def test_a_kernel_function_sees_the_callers_context(two_threads):
    gamma = ContextVar("gamma", default=0.5)

    def kernel(A, B):
        return np.exp(-gamma.get() * cdist(A, B, "sqeuclidean"))

    gamma.set(8.0)
    found = colsel.nystrom(colsel.Kernel(X, kernel), 20, rng=0)
    named = colsel.nystrom(colsel.Kernel(X, gamma=8.0), 20, include=found.indices)
    assert found.error == pytest.approx(named.error)


class Watched(RBF):
    """A Gaussian kernel in scikit-learn's block form, which notes the threads that call it."""

    def __init__(self):
        super().__init__()
        self.threads = set()

    def __call__(self, A, B=None):
        self.threads.add(threading.get_ident())
        return np.exp(-0.1 * cdist(A, A if B is None else B, "sqeuclidean"))

    def diag(self, A):
        self.threads.add(threading.get_ident())
        return np.ones(len(A))


@pytest.mark.parametrize(
    "job",
    [
        lambda f: colsel.nystrom(colsel.Kernel(X, f), 20),
        lambda f: colsel.nystrom(colsel.Kernel(X[:2500], f), 5, scores="sketched"),
        lambda f: colsel.Kernel(X[:2500], f).to_dense(),
        lambda f: colsel.Kernel(X[:2500], f) @ np.ones(2500),
        lambda f: colsel.diagnose(colsel.Kernel(X[:2500], f), 3),
        lambda f: Nystroem(f, n_components=20).fit(X).transform(X),
        lambda f: KernelRidge(kernel=f, n_components=400, alphas=[1]).fit(X, X[:, 0]).predict(X),
        lambda f: KernelPCA(2, kernel=f, n_landmarks=20).fit_transform(X),
        lambda f: SpectralClustering(2, affinity=f).fit(X[:2500]),
    ],
)
def test_a_kernel_function_runs_on_the_callers_thread(two_threads, job):
    function = Watched()
    job(function)
    assert function.threads == {threading.get_ident()}


@pytest.mark.parametrize(
    "job",
    [
        lambda A, _: colsel.svd(A, 2),
        lambda A, _: colsel.cx(A, 2),
        lambda A, _: colsel.cur(A, 2),
        lambda A, _: colsel.interpolative.interp_decomp(A, 2),
        lambda A, _: colsel.sketch_nystrom(A, 2),
        lambda A, _: colsel.leverage_scores(A, 2),
        lambda A, d: colsel.nystrom(colsel.Operator(A, d), 2),
        lambda A, _: colsel.nystrom(colsel.Operator(A, factor=A), 2),
    ],
)
def test_products_with_an_operator_run_on_the_callers_thread(two_threads, job):
    diagonal = 0.5 ** np.minimum(np.arange(2**15), 60)
    seen = set()

    def product(block):
        seen.add(threading.get_ident())
        return (diagonal * block.T).T

    job(LinearOperator((2**15, 2**15), product, product, product, float, product), diagonal)
    assert seen == {threading.get_ident()}


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="lowered") as caught:
        Nystroem(n_components=9).fit_transform(X[:5])
    assert caught[0].filename == __file__
