"""Steps of nuclear selection on K = PQ with sparse P and Q, only where they have effect."""

import inspect
import zlib
from typing import Any

import numpy as np
from numba.extending import register_jitable

from colsel.linalg import sparse_rows
from colsel.linalg.jit import kernel
from colsel.linalg.sparse_rows import Rows, Vector, add_column, dot
from colsel.selection import formulas

for _, _formula in inspect.getmembers(formulas, inspect.isfunction):
    register_jitable(_formula)

_CALLEES = zlib.crc32((inspect.getsource(formulas) + inspect.getsource(sparse_rows)).encode())
"""As a default argument this is part of the key of Numba's cache, which watches only this file."""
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
    f: Vector,
    g: Vector,
    support: Vector,
) -> int:
    """Put R[:, j] in `f`, Fᴴ times it in `g`, and its nonzeros' places in `support`; count those.

    An entry i whose square is under `level`·`noise[i]` is a rounding error, and is dropped.
    """
    F, pattern, t = state
    for p in range(Qh[0][j], Qh[0][j + 1]):
        add_column(Ph, Qh[1][p], np.conj(Qh[2][p]), f)
    reached, own = np.zeros(len(f), np.uint8), np.conj(F[j])
    for s in range(t):
        if own[s] != 0:
            marks = pattern[s]
            for i in range(len(f)):
                reached[i] |= marks[i]
    g[:] = 0
    size, width = 0, _padded(F, t)
    for i in range(len(f)):
        if reached[i] or f[i] != 0:
            row = F[i]
            value = f[i] - dot(row, own, width) if reached[i] else f[i]
            f[i] = 0
            if value.real**2 + value.imag**2 > level * noise[i]:
                f[i], support[size] = value, i
                size += 1
                for s in range(width):
                    g[s] += np.conj(row[s]) * value
    return size


@_inner
def _largest_live(diagonal: Vector, scores: Vector) -> int:
    top, largest = 0, 0.0
    for i in range(len(scores)):
        if diagonal[i] > largest and scores[i] >= 0:
            top, largest = i, diagonal[i]
    return top


@_inner
def _best(scores: Vector, diagonal: Vector, start: Vector, biggest: float, guard: Any) -> int:
    """The argmax of `Guard.admitted` in one pass, or −1."""
    safe, share, outstanding = guard
    best, rival, high, rival_high = -1, -1, 0.0, 0.0
    for i in range(len(scores)):
        if scores[i] > high:
            if formulas.is_safe(diagonal[i], start[i], biggest, safe, share):
                best, high = i, scores[i]
            elif scores[i] > rival_high and formulas.has_some_digits(
                diagonal[i], start[i], outstanding
            ):
                rival, rival_high = i, scores[i]
    return rival if formulas.stands_out(rival_high, high) else best


@_inner
def _score(norm: float, noise: float, diagonal: float, floor: float) -> float:
    return max(norm, noise) / diagonal if diagonal > floor else -1.0


@kernel
def greedy_steps(
    P: Rows,
    Ph: Rows,
    Qh: Rows,
    state: Any,
    columns: Any,
    limits: Any,
    j: int,
    picks: Vector,
    gains: Vector,
    callees: int = _CALLEES,
) -> tuple[int, float]:
    """Pick column j, then the best admitted ones. Return the count and the last's work.

    `state` is (F, its pattern, the picks so far). The vectors in `columns` are updated in place.
    A column whose squared norm has lost its digits is measured again instead of picked.
    """
    F, pattern, t = state
    norms, noise, original, diagonal, start, floor = columns
    eps, safe, share, outstanding, lost, most = limits
    n, made, work = len(norms), 0, 0.0
    f, g, image = (
        np.zeros(n, F.dtype),
        np.zeros(F.shape[1], F.dtype),
        np.zeros(len(Ph[0]) - 1, F.dtype),
    )
    support, scores = np.empty(n, np.intp), np.empty(n)
    for i in range(n):
        scores[i] = _score(norms[i], noise[i], diagonal[i], floor[i])
    top = _largest_live(diagonal, scores)
    while True:
        size = _residual_column(
            Ph, Qh, (F, pattern, t), j, start, eps * eps * start[j], f, g, support
        )
        rows, pivot, length = support[:size], f[j].real, 0.0
        for i in rows:
            length += f[i].real ** 2 + f[i].imag ** 2
        if pivot <= floor[j]:
            floor[j], scores[j] = np.inf, -1.0
        elif norms[j] < noise[j]:
            norms[j], noise[j] = length, formulas.norm_noise(length, original[j], lost, np.minimum)
            scores[j] = length / diagonal[j]
        else:
            work, gain, root = float(size * t), length / pivot, 1 / np.sqrt(pivot)
            for i in rows:
                work += 8 * add_column(Qh, i, f[i], image)
            floor[j], doubt = np.inf, formulas.pivot_noise(eps, start[j], 1 / pivot)
            for i in rows:
                product = -dot(F[i], g, _padded(F, t))
                for p in range(P[0][i], P[0][i + 1]):
                    product += P[2][p] * image[P[1][p]]
                entry = f[i] * root
                drop = entry.real**2 + entry.imag**2
                F[i, t], pattern[t, i] = entry, 1
                norms[i] -= formulas.norm_drop(np.conj(entry), root * product, entry, gain).real
                diagonal[i] -= drop
                floor[i] += doubt * drop
                scores[i] = _score(norms[i], noise[i], diagonal[i], floor[i])
            image[:] = 0
            picks[made], gains[made] = j, gain
            made, t = made + 1, t + 1
        f_top = f[top]
        for i in rows:
            f[i] = 0
        if f_top != 0 or scores[top] < 0:
            top = _largest_live(diagonal, scores)
        j = _best(scores, diagonal, start, diagonal[top], (safe, share, outstanding))
        if made == len(picks) or work > most or j < 0:
            return made, work
