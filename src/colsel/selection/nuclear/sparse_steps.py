"""Steps of nuclear selection on K = PQ with sparse P and Q, only where they have effect."""

import inspect
import zlib
from typing import Any

import numpy as np
from numba.extending import register_jitable

from colsel.linalg import sparse_rows
from colsel.linalg.jit import kernel
from colsel.linalg.sparse_rows import Rows, Vector, add_column, dot
from colsel.selection.guard import has_some_digits, is_safe, pivot_noise, stands_out
from colsel.selection.nuclear.formulas import norm_drop, norm_noise

_FORMULAS: tuple[Any, ...] = (
    has_some_digits,
    is_safe,
    pivot_noise,
    stands_out,
    norm_drop,
    norm_noise,
)
for _formula in _FORMULAS:
    register_jitable(_formula)

_SOURCE = inspect.getsource(sparse_rows) + "".join(map(inspect.getsource, _FORMULAS))
_CALLEES = zlib.crc32(_SOURCE.encode())
"""As a default argument this is part of the key of Numba's cache, which watches only this file."""
_SCATTERED = 8
"""What a scattered update costs, in entries read in order."""
_inner = register_jitable(error_model="numpy")


@_inner
def _padded(F: Vector, t: int) -> int:
    """t columns and some of the zeros after them, so that vector loops leave no remainder."""
    return min((t + 31) // 32 * 32, F.shape[1])


@_inner
def _residual_column(
    Ph: Rows,
    Qh: Rows,
    state: Any,
    j: int,
    noise: Vector,
    level: float,
    column: Vector,
    overlaps: Vector,
    support: Vector,
) -> int:
    """Fill `column` with R[:, j], `overlaps` with Fᴴ times it, and `support` with its nonzeros.

    An entry i whose square is under `level`·`noise[i]` is a rounding error, and is dropped. It
    returns the size of the support.
    """
    F, pattern, t = state
    n = len(column)

    # K[:, j] = P·Q[:, j]
    starts, places, values = Qh
    for p in range(starts[j], starts[j + 1]):
        add_column(Ph, places[p], np.conj(values[p]), column)

    # Only the earlier factor columns with an entry at j change it.
    own = np.conj(F[j])
    reached = np.zeros(n, np.uint8)
    for s in range(t):
        if own[s] != 0:
            marks = pattern[s]
            for i in range(n):
                reached[i] |= marks[i]

    overlaps[:] = 0
    size = 0
    width = _padded(F, t)
    for i in range(n):
        if not reached[i] and column[i] == 0:
            continue
        row = F[i]
        value = column[i]
        if reached[i]:
            value -= dot(row, own, width)
        column[i] = 0
        if value.real**2 + value.imag**2 > level * noise[i]:
            column[i] = value
            support[size] = i
            size += 1
            for s in range(width):
                overlaps[s] += np.conj(row[s]) * value
    return size


@_inner
def _largest_live(diagonal: Vector, scores: Vector) -> int:
    top = 0
    largest = 0.0
    for i in range(len(scores)):
        if diagonal[i] > largest and scores[i] >= 0:
            top = i
            largest = diagonal[i]
    return top


@_inner
def _best(scores: Vector, diagonal: Vector, start: Vector, biggest: float, guard: Any) -> int:
    """The argmax of `Guard.admitted` in one pass, or −1."""
    safe, share, outstanding = guard
    best_safe = -1
    safe_score = 0.0
    best_other = -1
    other_score = 0.0
    for i in range(len(scores)):
        if not scores[i] > safe_score:
            continue
        if is_safe(diagonal[i], start[i], biggest, safe, share):
            best_safe = i
            safe_score = scores[i]
        elif scores[i] > other_score and has_some_digits(diagonal[i], start[i], outstanding):
            best_other = i
            other_score = scores[i]
    return best_other if stands_out(other_score, safe_score) else best_safe


@_inner
def _score(norm: float, noise: float, diagonal: float, floor: float) -> float:
    return max(norm, noise) / diagonal if diagonal > floor else -1.0


@kernel
def greedy_steps(
    P: Rows,
    Ph: Rows,
    Qh: Rows,
    state: Any,
    vectors: Any,
    guard: Any,
    most_work: float,
    j: int,
    picks: Vector,
    gains: Vector,
    callees: int = _CALLEES,
) -> tuple[int, float]:
    """Pick column j, then the best admitted ones. Return the count and the last's work.

    `state` is (F, its pattern, the picks so far). The `vectors` are updated in place. It stops
    when `picks` is full, or when a pick reads more than `most_work` entries.
    """
    F, pattern, t = state
    norms, noise, original, diagonal, start, floor = vectors
    eps, safe, share, outstanding, lost = guard
    starts, places, values = P
    n = len(norms)
    column = np.zeros(n, F.dtype)
    overlaps = np.zeros(F.shape[1], F.dtype)
    image = np.zeros(len(Ph[0]) - 1, F.dtype)  # Q times the column
    support = np.empty(n, np.intp)
    scores = np.empty(n)
    for i in range(n):
        scores[i] = _score(norms[i], noise[i], diagonal[i], floor[i])
    top = _largest_live(diagonal, scores)
    made = 0
    work = 0.0

    while True:
        level = eps * eps * start[j]
        size = _residual_column(Ph, Qh, (F, pattern, t), j, start, level, column, overlaps, support)
        rows = support[:size]
        pivot = column[j].real
        norm = 0.0
        for i in rows:
            norm += column[i].real ** 2 + column[i].imag ** 2

        if pivot <= floor[j]:
            # The column is spanned after all.
            floor[j] = np.inf
            scores[j] = -1.0
        elif norms[j] < noise[j]:
            # Its score had lost its digits: keep the measured one, and choose again.
            norms[j] = norm
            noise[j] = norm_noise(norm, original[j], lost, np.minimum)
            scores[j] = norm / diagonal[j]
        else:
            # Pick it. Rf is needed only where f has entries, as P(Qf) − F(Fᴴf).
            gain = norm / pivot
            scale = 1 / np.sqrt(pivot)
            uncertainty = pivot_noise(eps, start[j], 1 / pivot)
            floor[j] = np.inf
            work = float(size * t)
            for i in rows:
                work += _SCATTERED * add_column(Qh, i, column[i], image)
            for i in rows:
                product = -dot(F[i], overlaps, _padded(F, t))
                for p in range(starts[i], starts[i + 1]):
                    product += values[p] * image[places[p]]
                f = column[i] * scale
                fall = f.real**2 + f.imag**2
                F[i, t] = f
                pattern[t, i] = 1
                norms[i] -= norm_drop(np.conj(f), scale * product, f, gain).real
                diagonal[i] -= fall
                floor[i] += uncertainty * fall
                scores[i] = _score(norms[i], noise[i], diagonal[i], floor[i])
            image[:] = 0
            picks[made] = j
            gains[made] = gain
            made += 1
            t += 1

        # The guard needs the largest live diagonal entry, which moves only if it was touched.
        if column[top] != 0 or scores[top] < 0:
            top = _largest_live(diagonal, scores)
        for i in rows:
            column[i] = 0
        j = _best(scores, diagonal, start, diagonal[top], (safe, share, outstanding))
        if made == len(picks) or work > most_work or j < 0:
            return made, work
