"""Ctrl-C arrives while a library call is still running. Nothing here depends on speed."""

import _thread
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import sklearn
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import colsel
from colsel._base import interrupts, threads
from colsel._base.caller import on_caller, warn
from colsel._base.interrupts import interruptible
from colsel.linalg.lapack import lapack

LARGE = np.zeros((1024, 1024))
posix = pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")


@pytest.fixture(autouse=True)
def unobserved():
    if sys.gettrace() or threading.current_thread() is not threading.main_thread():
        pytest.skip("calls stay on this thread")


@interruptible
def moved(*arguments):
    return threading.current_thread() is not threading.main_thread()


def test_only_large_plain_calls_leave_the_callers_thread():
    points = np.random.default_rng(0).random((1024, 2))
    assert moved(LARGE) and moved([LARGE]) and moved(points, 1024)
    assert moved(colsel.Kernel(points, "rbf")) and moved(colsel.gallery.landscape(80, 2))
    assert not moved(points) and not moved(colsel.Kernel(points[:100], "rbf"), 10)
    assert not moved(LARGE, print) and not moved(aslinearoperator(LARGE))
    assert not moved(colsel.Kernel(points, lambda A, B: A @ B.T))


def test_torch_arrays_on_the_cpu_move_too():
    torch = pytest.importorskip("torch")
    assert moved(torch.from_numpy(LARGE))
    with torch.inference_mode():
        K = torch.diag(torch.arange(1024.0))
        assert colsel.nystrom(K, 2).indices.tolist() == [1023, 1022]


def long_diagonal(watch):
    """A diagonal operator, long enough to be moved, that calls `watch` in each product."""
    diagonal = 0.5 ** np.minimum(np.arange(2**15), 60)

    def product(block):
        watch()
        return (diagonal * block.T).T

    return LinearOperator((2**15, 2**15), product, product, product, float, product), diagonal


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
def test_products_with_an_operator_stay_on_the_callers_thread(job):
    seen = set()
    A, diagonal = long_diagonal(lambda: seen.add(threading.current_thread()))
    assert moved(A)
    job(A, diagonal)
    assert seen == {threading.main_thread()}


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_what_a_product_raises_ends_the_moved_job(error):
    steps = []

    def fail():
        raise error

    @interruptible
    def job(A):
        on_caller(A.matvec, np.ones(2**15))
        steps.append("went on")

    with pytest.raises(error):
        job(long_diagonal(fail)[0])
    for thread in interrupts.abandoned():
        thread.join()
    assert not steps


@pytest.mark.parametrize("size", [LARGE[:2], LARGE])
def test_a_warning_points_at_the_callers_line(size):
    job = interruptible(lambda _: warn("mind"))
    with pytest.warns(UserWarning, match="mind") as caught:
        job(size)
    assert caught[0].filename == __file__


def test_a_moved_call_keeps_settings_and_errors():
    with np.errstate(divide="raise"), sklearn.config_context(working_memory=7):
        assert interruptible(lambda _: sklearn.get_config())(LARGE)["working_memory"] == 7
        with pytest.raises(FloatingPointError):
            interruptible(np.log)(LARGE)


def test_a_moved_call_keeps_neither_its_input_nor_its_result():
    given = LARGE.copy()
    result, thread = interruptible(lambda x: (x + 1, threading.current_thread()))(given)
    arrays = weakref.ref(given), weakref.ref(result)
    del given, result
    assert not thread.is_alive() and all(array() is None for array in arrays)


def test_an_interrupted_job_is_left_in_its_call_and_goes_no_further():
    blocked, steps = threading.Lock(), []

    @interruptible
    def job(_):
        try:
            _thread.interrupt_main()
            blocked.acquire()
            for _ in range(9):
                pass
            steps.append("went on")
        finally:
            steps.append("cleaned up")

    with blocked:
        with pytest.raises(KeyboardInterrupt):
            job(LARGE)
        left = interrupts.abandoned()
        assert colsel.nystrom(np.eye(1024), 2).indices.size == 2
    for thread in left:
        thread.join()
    assert steps == ["cleaned up"]


def test_queued_tiles_are_dropped(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 2)
    blocked, started = threading.Lock(), []

    def tile(number):
        started.append(number)
        if number == 1:
            _thread.interrupt_main()
        with blocked:
            pass

    with blocked, pytest.raises(KeyboardInterrupt):
        threads.thread_map(tile, range(100))
    for thread in interrupts.abandoned():
        thread.join()
    assert sorted(started) == [0, 1]


def test_tiles_keep_their_order_and_raise_the_first_error(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 3)
    assert threads.thread_map(str, range(50)) == list(map(str, range(50)))
    with pytest.raises(ValueError, match="first"):
        threads.thread_map(int, ["1", "first", "2", "second"])


def test_lapack_works_in_place_and_reports_failure():
    K = np.array([[4.0, 2], [2, 10]], order="F")
    assert lapack("potrf", "L", 2, K, 2) == 0
    assert np.array_equal(np.tril(K), [[2, 0], [1, 3]])
    assert lapack("potrf", "L", 2, -np.eye(2, dtype=np.complex64, order="F"), 2) == 1
    with pytest.raises(ValueError, match="column by column"):
        lapack("potrf", "L", 2, np.eye(2), 2)


@pytest.mark.parametrize("package", [colsel, colsel.markov, colsel.tensor, colsel.estimators])
def test_every_job_is_interruptible(package):
    stepwise = {"tt_cross", "moment", "local_equilibrium"}
    for name in set(package.__all__) - stepwise:
        job = getattr(package, name)
        job = getattr(job, "fit", job)
        if type(job) is type(moved):
            assert job.__code__ is moved.__code__, name


STUCK = """
import sys, threading, numpy as np, colsel, colsel.cli, colsel.decompositions.svd as home
def stuck(*_):
    print("stuck", flush=True)
    threading.Event().wait()
home.decompose = stuck
np.save(sys.argv[1], np.eye(1024, dtype="f4"))
"""


@posix
@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("colsel.svd(np.load(sys.argv[1]), 2)", -signal.SIGINT),
        ("colsel.cli.main(['svd', sys.argv[1], '-k', '2'])", 130),
    ],
)
def test_a_process_ends_without_waiting_for_the_call(tmp_path, call, code):
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", listen + STUCK + call, tmp_path / "a.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"stuck\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(120) == code
        finally:
            child.kill()
