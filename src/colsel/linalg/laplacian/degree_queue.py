"""A bucket queue of states by degree, for the compiled eliminations."""

import numpy as np

from colsel._base.types import Ints
from colsel.linalg.jit import kernel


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
