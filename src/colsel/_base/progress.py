"""A progress bar that costs nothing until work runs long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)
"""If set, it hears 0 as work starts and then every report, whether or not a bar is shown."""


@contextmanager
def progress_bar(
    show: bool | None, total: int | None, unit: str = "pick"
) -> Iterator[Callable[[int], None]]:
    """Yield `report(done)`. With `show=None` a bar appears on a terminal after one second."""
    due = time.monotonic() + (0 if show else 1)
    wanted = (sys.stderr is not None and sys.stderr.isatty()) if show is None else show
    bar, hear = None, listener.get() or (lambda done: None)
    hear(0)

    def report(done: int) -> None:
        nonlocal bar
        hear(done)
        if bar is not None:
            bar.update(done - bar.n)
        elif wanted and time.monotonic() >= due:
            from tqdm import tqdm

            bar = tqdm(total=total, initial=done, unit=unit, leave=False)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
