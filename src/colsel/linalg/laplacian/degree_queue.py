"""A bucket queue of states by degree, for the compiled eliminations."""

import numpy as np

from colsel._base.types import Ints
from colsel.linalg.jit import kernel

_NEXT = 0
_PREVIOUS = 1


def empty_queue(n: int) -> Ints:
    """Circular lists as (next, previous) rows: state i is row i, and degree d heads row n + d."""
    return np.repeat(np.arange(2 * n + 1, dtype=np.int32), 2).reshape(-1, 2)


@kernel
def dequeue(queue: Ints, state: int) -> None:
    """Take `state` out of its list, if it is in one."""
    after = queue[state, _NEXT]
    before = queue[state, _PREVIOUS]
    queue[before, _NEXT] = after
    queue[after, _PREVIOUS] = before
    queue[state, _NEXT] = queue[state, _PREVIOUS] = state


@kernel
def enqueue(queue: Ints, state: int, head: int) -> None:
    """Put `state` first in the list that starts at row `head`."""
    after = queue[head, _NEXT]
    queue[state, _NEXT] = after
    queue[state, _PREVIOUS] = head
    queue[head, _NEXT] = queue[after, _PREVIOUS] = state


@kernel
def least_degree(queue: Ints, lowest: int) -> tuple[np.int64, int]:
    """A state of the least degree, which is known to be `lowest` or more; and that degree."""
    n = len(queue) // 2
    while queue[n + lowest, _NEXT] >= n:  # an empty list's head points to itself
        lowest += 1
    return np.int64(queue[n + lowest, _NEXT]), lowest
