"""The pivot guard.

The nuclear score ignores a column's size, so plain greedy takes near-copies of earlier picks,
whose tiny pivots magnify rounding errors. With d the residual diagonal, a live column j is *safe*
if d_j ≥ min(safe·K_jj, share·max live d). One that is not may still be picked if
d_j > outstanding·K_jj and its score is over twice the best safe one, as uncentred data needs.

The functions here use plain operators, so that they serve arrays and Numba's scalars alike. In
them, `diagonal` is d_j and `start` is K_jj.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from colsel._base.arrays import Array, namespace
from colsel._base.pickles import Portable


def is_safe(diagonal: Any, start: Any, biggest: Any, safe: float, share: float) -> Any:
    """Whether a pivot is large beside its own start, or beside the `biggest` live one."""
    return (diagonal >= safe * start) | (diagonal >= share * biggest)


def has_some_digits(diagonal: Any, start: Any, outstanding: float) -> Any:
    """Whether a pivot that is not safe may still be taken for a score that `stands_out`."""
    return diagonal > outstanding * start


def stands_out(score: Any, best_safe: Any) -> Any:
    """Whether a score is worth a pivot that is not safe."""
    return score > 2 * best_safe


def pivot_noise(eps: float, start: Any, inverse_pivot: Any) -> Any:
    """A pivot's relative rounding error. It reaches each d_i multiplied by |f_i|²."""
    return 8 * eps * start * inverse_pivot


@dataclass(frozen=True)
class Guard(Portable):
    """The thresholds for one precision, as fractions of a column's starting diagonal."""

    eps: float
    """The relative error of the entries."""
    live: float
    """A column with no more than this left is spanned by the picks."""
    safe: float
    share: float
    outstanding: float
    lost: float
    """An updated squared column norm has lost its digits once it falls by this factor."""
    indefinite: float
    """A residual diagonal entry this far below zero is not a rounding error."""

    @staticmethod
    def of(dtype: Any) -> "Guard":
        """The guard for a floating dtype."""
        return _DOUBLE if np.finfo(dtype).bits > 32 else _SINGLE

    def and_coarser(self) -> Iterator["Guard"]:
        """This guard, then those for entries with fewer digits than their dtype, down to six."""
        yield self
        for eps in (1e-12, 1e-9, 1e-6):
            if eps > self.eps:
                yield replace(
                    _SINGLE, eps=eps, live=30 * eps, outstanding=300 * eps, lost=self.lost
                )

    def admitted(self, norms: Array, diagonal: Array, start: Array, floor: Array) -> Array:
        """The scores `norms / diagonal`, with −1 where a column may not be picked.

        Columns run along the last axis, and are live while `diagonal > floor`.
        """
        xp = namespace(diagonal)
        live = diagonal > floor
        scores = xp.where(live, norms / xp.where(live, diagonal, 1.0), -1.0)

        biggest = xp.max(xp.where(live, diagonal, 0.0), axis=-1, keepdims=True)
        safe = is_safe(diagonal, start, biggest, self.safe, self.share)

        best_safe = xp.max(xp.where(safe, scores, 0.0), axis=-1, keepdims=True)
        usable = has_some_digits(diagonal, start, self.outstanding)
        outstanding = usable & stands_out(scores, best_safe)
        return xp.where(safe | outstanding, scores, -1.0)

    def best(self, norms: Array, diagonal: Array, start: Array, floor: Array) -> int:
        """The argmax of `admitted`, for NumPy vectors."""
        # The best score of all is usually safe, and then nothing else needs testing.
        divisors = diagonal.copy()
        divisors[diagonal <= floor] = np.inf
        j = int((norms / divisors).argmax())
        pivot = diagonal.item(j)
        biggest = diagonal.item(diagonal.argmax())
        if pivot > floor.item(j) and is_safe(pivot, start.item(j), biggest, self.safe, self.share):
            return j
        return int(self.admitted(norms, diagonal, start, floor).argmax())


_DOUBLE = Guard(
    eps=2.0**-52, live=1e-13, safe=1e-3, share=1e-2, outstanding=1e-10, lost=1e-10, indefinite=1e-5
)
_SINGLE = Guard(
    eps=2.0**-23, live=1e-5, safe=1e-2, share=1e-1, outstanding=1e-4, lost=1e-4, indefinite=1e-2
)
