"""Run independent tiles of work on all cores."""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from colsel._base.interrupts import run_on_threads

T = TypeVar("T")
U = TypeVar("U")


class _Limit:
    """BLAS thread counts belong to the process, so concurrent callers share one limit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limiter: Any = None


_limit = _Limit()
_worker = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.reset)


def _blas() -> tuple[Any, int]:
    # SciPy's wheel brings a second BLAS, which can be found only once it is loaded.
    return _find_blas("scipy.linalg" in sys.modules)


@functools.cache
def _find_blas(with_scipy: bool) -> tuple[Any, int]:
    import numpy  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    return blas, max((pool["num_threads"] for pool in blas.info()), default=os.cpu_count() or 1)


def core_count() -> int:
    """The threads to use: as many as BLAS was given, and one inside `thread_map`."""
    if getattr(_worker, "busy", False):
        return 1
    with _limit.lock:  # the first count must not be taken while another thread lowers it
        return _blas()[1]


def _turn() -> Any:
    """A threadpoolctl context that limits nothing, in which to change a limit.

    From version 3.8, the thread that sets a limit is the only one that can change it until it
    leaves such a context. Ours may be lifted, and set again, by another thread.
    """
    return _blas()[0].select(user_api=[]).limit()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that its idle threads do not spin against ours."""
    with _limit.lock:
        if not _limit.users:
            with _turn():
                _limit.limiter = _blas()[0].limit(limits=1)
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                with _turn():
                    _limit.limiter.restore_original_limits()


def thread_map(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`[function(item) for item in items]` on all cores; `function` should release the GIL."""
    items = list(items)
    if len(items) < 2 or core_count() == 1:
        return [function(item) for item in items]
    queue = deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}

    def work() -> None:
        _worker.busy = True
        while not errors:
            try:
                position, item = queue.popleft()
            except IndexError:
                return
            try:
                results[position] = function(item)
            except Exception as error:
                errors[position] = error

    with serial_blas():
        run_on_threads([work] * min(core_count(), len(items)))
    if errors:
        raise errors.pop(min(errors))
    return results


def fork_safe(task: Callable[[], U]) -> U:
    """`task()`, where it uses OpenMP, as parts of scikit-learn do.

    GNU OpenMP keeps helpers for each thread that has used it, and after a fork that thread waits
    for them forever. A new thread has none, and leaves none behind.
    """
    with serial_blas():  # scikit-learn's own limit can stay in force when calls overlap
        return run_on_threads([task])[0]


def tiles(length: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover `range(length)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
