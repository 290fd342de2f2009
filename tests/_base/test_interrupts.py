"""Ctrl-C leaves no thread behind and gives BLAS its threads back. Nothing here depends on speed."""

import _thread
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from colsel._base import threads

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
TWO_THREADS = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"], "2")

STORM = """
import _thread, signal, time
import numpy as np, scipy.linalg, threadpoolctl
import colsel

rng = np.random.default_rng(0)
kernel, table = colsel.Kernel(rng.normal(size=(6000, 5))), rng.normal(size=(30_000, 40))
jobs = [lambda: colsel.nystrom(kernel, 40, rng=0).error, lambda: colsel.pca(table, 3).error]
expected = [job() for job in jobs]
blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
before, armed = blas.info(), 0

def interrupt(*_):
    global armed
    if armed:
        armed -= 1
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
for trial in range(400):
    try:
        try:
            # Every other trial is struck again while it cleans up.
            armed = 1 + 3 * (trial // 2 % 2)
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 0.02), 2e-3)
            while armed:
                jobs[trial % 2]()
        finally:
            armed = 0
    except KeyboardInterrupt:
        pass
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert blas.info() == before, trial
deadline = time.monotonic() + 30
while _thread._count():  # a thread that has reported its end may not have left Python yet
    assert time.monotonic() < deadline
    time.sleep(0.01)
np.testing.assert_allclose([job() for job in jobs], expected)
"""


@posix
def test_hundreds_of_interrupts_on_a_loaded_machine():
    load = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        done = subprocess.run(
            [sys.executable, "-c", STORM],
            env=os.environ | TWO_THREADS,
            capture_output=True,
            text=True,
            timeout=300,
        )
    finally:
        load.kill()
        load.wait()
    assert done.returncode == 0, done.stderr


@pytest.fixture
def ctrl_c():
    """A job that a shell starts in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@posix
def test_an_interrupt_in_a_blocks_last_product_restores_blas_at_once(ctrl_c):
    from threadpoolctl import threadpool_limits

    class Interrupting:
        __matmul__ = staticmethod(_thread.interrupt_main)  # compiled, like NumPy's

    with threadpool_limits(2):
        before = threads.core_count()
        with pytest.raises(KeyboardInterrupt) as kept, threads.serial_blas():
            Interrupting() @ signal.SIGINT
        # A notebook keeps the traceback, and all that its frames hold.
        assert kept.traceback
        assert threads._cores.get() is None
        assert threads.core_count() == before


def test_an_interrupt_waits_for_the_running_tiles_and_drops_the_rest(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 2)
    caller = threading.get_ident()
    both_started = threading.Barrier(2)
    interrupted = threading.Event()
    finished = []

    def tile(number):
        if number < 2:
            both_started.wait(60)
        if threading.get_ident() == caller:
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait(60)
        threading.Event().wait(0.05)
        finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        threads.thread_map(tile, range(1000))
    assert 1 <= len(finished) < 999


STUCK = """
import signal, sys, time, numpy as np, colsel, colsel.cli, colsel.decompositions.svd as home
signal.signal(signal.SIGINT, signal.default_int_handler)
def stuck(*_):
    print("stuck", flush=True)
    while True:
        time.sleep(0.01)
home.decompose = stuck
colsel.cli.main(['svd', sys.argv[1], '-k', '2'])
"""


@posix
def test_a_command_exits_with_130(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(8))
    command = [sys.executable, "-c", STUCK, tmp_path / "a.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"stuck\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(120) == 130
        finally:
            child.kill()
