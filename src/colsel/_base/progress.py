"""A progress bar that costs nothing until work runs long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    show: bool | None, total: int | None, unit: str = "pick"
) -> Iterator[Callable[[int], None]]:
    """Yield `report(done)`. With `show=None` a bar appears on a terminal after one second."""
    due = time.monotonic() + (0 if show else 1)
    wanted = (sys.stderr is not None and sys.stderr.isatty()) if show is None else show
    bar = None

    def report(done: int) -> None:
        nonlocal bar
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
