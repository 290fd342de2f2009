"""Let Ctrl-C through during long library calls.

Python handles a signal only on the main thread and between bytecodes, so one LAPACK call or
compiled kernel can hold it up for minutes. Large jobs therefore run on another thread while the
main thread waits. An interrupted job is left to finish the call that it is in, and then unwinds.
"""

import atexit
import contextvars
import ctypes
import functools
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar, cast

from colsel._base.caller import POLL, requests, serve
from colsel._base.errors import SizeError

F = TypeVar("F", bound=Callable[..., Any])

_LARGE = 2**20  # entries; nothing that is done to fewer takes a second in one call
_FILL = 64  # entries that one stored entry of a sparse matrix counts for
_LONG = 2**15  # the least side of an operator whose products dwarf a change of thread
_GRACE = 0.25  # seconds that a cancelled job gets to clean up
_SCALARS = (str, float, type(None))
_abandoned: list["_Job"] = []


class _Job(threading.Thread):
    def __init__(self, task: Callable[[], Any]) -> None:
        super().__init__(name="colsel", daemon=True)
        self.task, self.cancelled, self.caller = task, False, threading.get_ident()
        self.result: Any = None
        self.error: BaseException | None = None
        self.running = threading.Lock()  # an interrupted Thread.join would mark it as ended
        self.running.acquire()

    def run(self) -> None:
        try:
            self.result = None if self.cancelled else self.task()
        except BaseException as error:
            self.error = None if self.cancelled else error
        finally:
            del self.task
            self.running.release()

    def cancel(self) -> None:
        """Raise `SystemExit`, which ends a thread quietly, at the job's next bytecode."""
        self.cancelled = True
        if self.is_alive():
            _abandoned[:] = [*abandoned(), self]
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit)
            )


def run_on_threads(
    tasks: Sequence[Callable[[], Any]], meanwhile: Callable[[], None] = lambda: None
) -> list[Any]:
    """Run each task on a thread of its own. If the wait is interrupted, they are all cancelled."""
    jobs = [_Job(task) for task in tasks]
    try:
        for job in jobs:
            job.start()
        meanwhile()
        for job in jobs:
            while not job.running.acquire(timeout=POLL):
                pass
            job.join()
    except BaseException:
        for job in jobs:
            job.cancel()
        deadline = time.monotonic() + _GRACE
        while any(job.is_alive() for job in jobs) and time.monotonic() < deadline:
            time.sleep(0.002)
        raise
    try:
        for job in jobs:
            if job.error is not None:
                raise job.error
        return [job.result for job in jobs]
    finally:
        for job in jobs:  # a thread object can outlive the call, and must not keep its arrays
            job.result = job.error = None


def abandoned() -> list[_Job]:
    """The cancelled jobs that are still inside a library call."""
    return [job for job in _abandoned if job.is_alive()]


def _finish_abandoned() -> None:
    """BLAS stops its threads at a fork and at exit, which would crash or hang a running call."""
    for job in abandoned():
        if job is not threading.current_thread():
            job.join()


@atexit.register
def _at_exit() -> None:
    # A script that Ctrl-C ends is killed by the signal before BLAS is unloaded.
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _finish_abandoned()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_abandoned)


def _can_move() -> bool:
    """Signals reach only the main thread, and profilers and debuggers follow only their own."""
    return threading.current_thread() is threading.main_thread() and not (
        sys.getprofile() or sys.gettrace()
    )


def _moved(task: Callable[[], Any], relay: bool) -> Any:
    """`task()` on another thread, with the caller's context variables and scikit-learn settings.

    With `relay`, this thread makes the calls that the task passes to `on_caller`.
    """
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    sklearn, context = sys.modules.get("sklearn"), contextvars.copy_context()
    settings = sklearn.config_context(**sklearn.get_config()) if sklearn else nullcontext()

    def job() -> Any:
        try:
            context.run(requests.set, inbox if relay else None)
            with settings:
                return context.run(task)
        finally:
            inbox.put(None)

    return run_on_threads([job], lambda: serve(inbox))[0]


def _package(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _is_known(function: Any) -> bool:
    function = function.func if isinstance(function, functools.partial) else function
    return isinstance(function, type) or _package(function) in ("colsel", "sklearn")


def _is_operator(value: Any) -> bool:
    return hasattr(type(value), "rmatmat")


def _contents(values: Iterable[Any], depth: int) -> Iterator[Any]:
    """`values`, and what colsel's objects and the starts of sequences among them hold."""
    for value in values:
        if isinstance(value, _SCALARS):
            continue
        yield value
        if depth and isinstance(value, list | tuple):
            yield from _contents(value[:8], depth - 1)
        elif depth and _package(type(value)) == "colsel" and not _is_operator(value):
            yield from _contents(getattr(value, "__dict__", {}).values(), depth - 1)


def _worth_moving(arguments: Iterable[Any]) -> bool:
    """Whether the job is large, and holds nothing that may be tied to the caller's thread.

    That is a user's function, or an array on a GPU, whose stream is set for each thread.
    """
    entries: float = 1
    length = count = 1
    for value in _contents(arguments, 3):
        package = _package(type(value))
        if isinstance(value, int):
            count = max(count, value)
        elif isinstance(value, os.PathLike):
            entries = max(entries, os.path.getsize(value) if os.path.isfile(value) else 0)
        elif _is_operator(value):
            if max(value.shape) < _LONG:
                return False
            entries = _LARGE
        elif callable(value) and not _is_known(value):
            return False
        elif shape := getattr(value, "shape", None):
            plain = package in ("numpy", "scipy", "pandas", "colsel")
            if not (plain or (package == "torch" and value.is_cpu)):
                return False
            size = min(math.prod(shape), _FILL * getattr(value, "nnz", math.inf))
            entries, length = max(entries, size), max(length, *shape)
    return max(entries, length * count) >= _LARGE


def interruptible(function: F) -> F:
    """Make large calls of `function` stop at Ctrl-C. Its library calls must release the GIL.

    An allocation that fails where no `require_memory` foresaw it becomes a `SizeError` too.
    """

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            if _can_move() and _worth_moving(given := (*args, *keywords.values())):
                relay = any(map(_is_operator, _contents(given, 3)))
                return _moved(lambda: function(*args, **keywords), relay)
            return function(*args, **keywords)
        except SizeError:
            raise
        except MemoryError as error:
            raise SizeError(
                f"{function.__name__} does not fit in memory ({str(error) or 'none is left'}): "
                "give it a smaller input or fewer picks, or keep its result in factored form"
            ) from error

    return cast(F, call)
