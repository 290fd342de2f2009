"""Run independent tiles of work on all cores.

Ctrl-C can strike the calling thread between any two steps. So this module takes no locks, shares
no state between calls, and can repeat each of its clean-ups.
"""

import _thread
import contextvars
import functools
import io
import os
import queue
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_cores: contextvars.ContextVar[int | None] = contextvars.ContextVar("cores", default=None)
"""The threads that colsel may use, while it holds BLAS to one."""


def _blas() -> Any:
    # SciPy's wheel brings a second BLAS, which can be found only once it is loaded.
    return _find_blas("scipy.linalg" in sys.modules)


@functools.cache
def _find_blas(with_scipy: bool) -> Any:
    import numpy  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def core_count() -> int:
    """The threads to use: as many as the caller's BLAS may use now, and one inside a tile."""
    held = _cores.get()
    if held is not None:
        return held
    counts = [library.num_threads for library in _blas().lib_controllers]
    if counts:
        return min(counts)
    # Apple's Accelerate does not tell its limit.
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal():
        return max(int(setting), 1)
    return os.cpu_count() or 1


def _holding_blas() -> Generator[None, None, None]:
    """Lower each threaded BLAS to one thread, and restore it when the generator is closed."""
    outer = _cores.get()
    cores = core_count()
    counts = {library: library.num_threads for library in _blas().lib_controllers}
    # A library that is serial already may be another thread's to restore.
    threaded = {library: count for library, count in counts.items() if count > 1}

    def restore() -> None:
        _cores.set(outer)
        for library, count in threaded.items():
            library.set_num_threads(count)

    # threadpoolctl lets other threads set limits again only when one of its own contexts ends.
    with _blas().select(user_api=[]).limit():
        try:
            _cores.set(cores)
            for library in threaded:
                library.set_num_threads(1)
            yield
        finally:
            try:
                restore()
            finally:  # in case an interrupt cut that short
                _surely(restore)


class _Closing(io.IOBase):
    """A `with` block that closes a generator.

    A signal that comes during the block's last product is raised on entering a Python `__exit__`,
    before it can clean up. That of `IOBase` is compiled, and calls `close`.
    """

    def __init__(self, steps: Generator[None, None, None]) -> None:
        self.close = steps.close  # type: ignore[method-assign]
        next(steps)


def serial_blas() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread, so that its idle threads do not spin against ours."""
    return _Closing(_holding_blas())


def _surely(step: Callable[[], None]) -> None:
    """Finish a `step` that can be repeated, however often it is interrupted."""
    try:
        step()
    except BaseException:
        _surely(step)
        raise


def thread_map(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`[function(item) for item in items]` on all cores; `function` should release the GIL.

    After an error or an interrupt, each thread finishes its item and takes no other.
    """
    items = list(items)
    threads = min(core_count(), len(items))
    if threads < 2:
        return [function(item) for item in items]
    pending = deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}

    def work() -> None:
        _cores.set(1)
        while not errors:
            try:
                position, item = pending.popleft()
            except IndexError:
                return
            try:
                results[position] = function(item)
            except Exception as error:
                errors[position] = error

    with serial_blas():
        _run_together(work, threads, stop=pending.clear)
    if errors:
        raise errors.pop(min(errors))
    return results


def _run_together(work: Callable[[], None], threads: int, stop: Callable[[], None]) -> None:
    """Run `work` on this thread and on new ones, which `stop` tells to end. None is left after.

    `threading.Thread` is not used, since an interrupt in its `start` or `join` can strand a lock.
    """
    started: list[int] = []
    ended: list[None] = []
    wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def helper(context: contextvars.Context) -> None:
        try:
            with serial_blas():  # MKL keeps a limit for each thread
                context.run(work)
        finally:
            ended.append(None)
            wake_ups.put(None)

    def finish() -> None:
        stop()
        while len(ended) < len(started):
            wake_ups.get()

    arguments = [(contextvars.copy_context(),) for _ in range(threads - 1)]
    try:
        # As one compiled call, this cannot be interrupted between starting and counting a thread.
        started.extend(map(_thread.start_new_thread, [helper] * len(arguments), arguments))
        contextvars.copy_context().run(work)
        finish()
    finally:
        _surely(finish)


def serial_openmp() -> AbstractContextManager[Any]:
    """Hold this thread's OpenMP to one thread, since GNU's hangs on its helpers after a fork."""
    return _find_openmp().limit(limits=1)


@functools.cache
def _find_openmp() -> Any:
    import sklearn  # noqa: F401  (its OpenMP must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


def tiles(length: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover `range(length)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
