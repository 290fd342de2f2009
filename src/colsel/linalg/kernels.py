"""What the sparse Numba kernels share: their decorator, and a bucket queue of states by degree."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[Any]
Floats = NDArray[np.float64]


def kernel(function: Callable[..., Any], **extra: Any) -> Any:
    """Compile `function` on first use, without the GIL, and keep the machine code on disk."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    } | extra
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return numba.njit(**options)(function)


def empty_queue(n: int) -> Ints:
    """Circular lists as (next, previous) rows: state i is row i, and degree d heads row n + d."""
    return np.repeat(np.arange(2 * n + 1, dtype=np.int32), 2).reshape(-1, 2)


@kernel
def dequeue(queue: Ints, state: int) -> None:
    """Take `state` out of its list, if it is in one."""
    after, before = queue[state, 0], queue[state, 1]
    queue[before, 0], queue[after, 1] = after, before
    queue[state, 0] = queue[state, 1] = state


@kernel
def enqueue(queue: Ints, state: int, head: int) -> None:
    """Put `state` first in the list that starts at row `head`."""
    after = queue[head, 0]
    queue[state, 0], queue[state, 1] = after, head
    queue[head, 0] = queue[after, 1] = state
