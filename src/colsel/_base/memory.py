"""Refuse at once what cannot fit."""

from typing import Any

from colsel._base.errors import SizeError

_ALWAYS_FITS = 2**28


def memory_limit() -> int:
    """The bytes this process could still allocate: the machine's memory, or its own cap."""
    import psutil

    process = psutil.Process()
    limit = psutil.virtual_memory().total - process.memory_info().rss
    if hasattr(process, "rlimit"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            limit = min(limit, cap - process.memory_info().vms)
    return int(limit)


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
