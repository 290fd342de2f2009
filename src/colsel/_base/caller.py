"""Reach the caller from a job that `interruptible` has moved to another thread."""

import queue
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

POLL = 0.05
"""Seconds between looks for a signal or a cancellation."""
_NOT_THE_CALLER = ("colsel", "sklearn", "threading", "functools")

requests: ContextVar["queue.SimpleQueue[Any] | None"] = ContextVar("requests", default=None)
"""Where a moved job sends the calls that must run on its caller's thread."""


def _next(messages: "queue.SimpleQueue[Any]") -> Any:
    while True:
        with suppress(queue.Empty):
            return messages.get(timeout=POLL)


def on_caller(function: Callable[[Any], Any], argument: Any) -> Any:
    """A user's `function(argument)` on the user's thread, on whose settings it may depend."""
    if (inbox := requests.get()) is None:
        return function(argument)
    replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
    inbox.put((function, argument, replies))
    result, error = _next(replies)
    if error is not None:
        raise error
    return result


def serve(inbox: "queue.SimpleQueue[Any]") -> None:
    """Make the calls that `on_caller` sends, until None arrives."""
    while request := _next(inbox):
        function, argument, replies = request
        try:
            replies.put((function(argument), None))
        except Exception as error:
            replies.put((None, error))
        del request, argument


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that made the call."""
    caller = getattr(threading.current_thread(), "caller", threading.get_ident())
    frame = sys._current_frames()[caller]
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
    names = frame.f_globals
    seen = names.setdefault("__warningregistry__", {})
    place = frame.f_code.co_filename, frame.f_lineno, names.get("__name__", "")
    warnings.warn_explicit(message, category, *place, seen)
