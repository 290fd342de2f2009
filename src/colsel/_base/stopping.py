"""When a greedy method stops, and its errors along the way."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

StopReason: TypeAlias = Literal["k", "tol", "rank"]
REASONS = {"k": "reached k", "tol": "reached tol", "rank": "the rank ran out"}

MARGIN = 3
"""The standard errors by which an estimate must be under a tolerance."""


def at_most(figure: float) -> float:
    """An exact figure itself, or the bound that an `Estimate` is judged by."""
    return figure + MARGIN * getattr(figure, "standard_error", 0.0)


def picks_to_reach(errors: Any, target: float, least: int = 0) -> int | None:
    """The fewest picks that bring the error to `target`, or None if all of them do not.

    `errors` are those before any pick and after each. The count is at least one, and `least`.
    """
    if len(errors) < 2 or not errors[-1] <= target:
        return None
    first = int(np.argmax(np.asarray(errors[1:]) <= target))
    return max(least, first + 1)


def errors_from_gains(left: float, gains: Any) -> NDArray[np.float64]:
    """The error before any step and after each, from what each step `gains` and what is `left`.

    The sum runs from the small end, so that small errors keep their digits.
    """
    return np.cumsum(np.append(left, gains[::-1]))[::-1]
