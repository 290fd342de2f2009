"""Time colsel beside its peers: best of three warm calls, side by side in one process."""

import ctypes
import gc
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from subprocess import PIPE

import psutil

HEADER = (
    "| job | colsel | peak memory | peer | peer's time | speed-up | result: colsel; peer |\n"
    "|---|---|---|---|---|---|---|"
)


_children = []
"""The processes whose memory counts with ours. Searching for them would slow a watched call."""


def process(*argv):
    """A call that runs a new Python process with these arguments."""

    def run():
        with psutil.Popen([sys.executable, *map(str, argv)], stdout=PIPE, stderr=PIPE) as child:
            _children.append(child)
            output, errors = child.communicate()
        if child.returncode:
            raise RuntimeError(errors.decode())
        return output

    return run


colsel_command = partial(process, "-m", "colsel")
script = partial(process, "-c")


def _resident(me):
    total = 0
    for member in (me, *_children):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def peak_memory(call):
    """Run `call`; return its result and the most resident memory it added, in bytes."""
    gc.collect()
    if sys.platform == "linux":  # or the call would reuse freed memory unseen
        ctypes.CDLL(None).malloc_trim(0)
    me, done = psutil.Process(), threading.Event()
    _children[:] = me.children()
    start = peak = _resident(me)

    def watch():
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, _resident(me))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return result, max(peak, _resident(me)) - start


def measure(call, quality=None):
    """Seconds, peak bytes and `quality(result)`. A call of over a minute is timed once, warm."""
    time.sleep(0.2)  # lets the previous contestant's BLAS threads stop spinning
    start = time.perf_counter()
    result, memory = peak_memory(call)
    first = time.perf_counter() - start
    verdict = quality(result) if quality else None
    del result
    times = []
    for _ in range(1 if first > 60 else 3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), memory, verdict


def _show(value):
    return "" if value is None else value if isinstance(value, str) else f"{value:.3g}"


def _duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def race(job, ours, peers=None, quality=None, peer_quality=None):
    """Print a Markdown row for each of `peers`, a dict of calls, or of their `measure`, by name.

    `quality` turns a result into a figure or a short text; `peer_quality` defaults to it.
    """
    seconds, memory, verdict = measure(ours, quality)
    start = f"| {job} | {_duration(seconds)} | {memory / 2**20:,.0f} MiB |"
    if not peers:
        print(f"{start} | | | {_show(verdict)} |", flush=True)
    for name, call in (peers or {}).items():
        measured = measure(call, peer_quality or quality) if callable(call) else call
        theirs, _, their_verdict = measured
        results = f"{_show(verdict)}; {_show(their_verdict)}" if quality else ""
        row = f"{start} {name} | {_duration(theirs)} | {theirs / seconds:.3g}× | {results} |"
        print(row, flush=True)
