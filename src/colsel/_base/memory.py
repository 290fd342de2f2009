"""Refuse at once what cannot fit."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from colsel._base.errors import SizeError

_ALWAYS_FITS = 2**28
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """The bytes this process could still allocate: the machine's, its container's or its cap's."""
    import psutil

    process, total = psutil.Process(), psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            total = min(total, int(Path(path).read_text()))
    limit = total - process.memory_info().rss
    if hasattr(process, "rlimit"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            limit = min(limit, cap - process.memory_info().vms)
    return int(limit)


def fits_in_memory(size: float) -> bool:
    """Whether this process could still allocate `size` bytes."""
    return size <= _ALWAYS_FITS or size <= memory_limit()


def require_memory(size: float, what: str, way_out: str, beside: Any = None) -> None:
    """Raise `SizeError` if `what`, which takes `size` bytes, cannot fit.

    What goes `beside` an array on a GPU is left to that device, whose allocator refuses at once.
    """
    if hasattr(beside, "__dlpack_device__") and beside.__dlpack_device__()[0] != 1:
        return
    if size > _ALWAYS_FITS and size > (limit := memory_limit()):
        raise SizeError(
            f"{what} needs {size / 2**30:,.1f} GiB, but only {limit / 2**30:,.1f} GiB can be had: "
            f"{way_out}"
        )
