"""Steps of nuclear selection on K = PQ with sparse P and Q, restricted to where they have effect.

A sparse matrix is the tuple (indptr, indices, data) of its rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel.linalg.kernels import kernel

Vector = NDArray[Any]
Rows = tuple[Vector, Vector, Vector]


@kernel
def _add_column(adjoint: Rows, j: int, weight: complex, out: Vector) -> int:
    """Add `weight` times column j of the matrix whose adjoint is given; return its entry count."""
    starts, indices, values = adjoint
    for p in range(starts[j], starts[j + 1]):
        out[indices[p]] += np.conj(values[p]) * weight
    return starts[j + 1] - starts[j]


def _dot(x: Vector, y: Vector, length: int) -> complex:
    total = x[0] - x[0]
    for s in range(length):
        total += x[s] * y[s]
    return total


_dot = kernel(_dot, fastmath={"reassoc", "contract"})


@kernel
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
        _add_column(Ph, Qh[1][p], np.conj(Qh[2][p]), f)
    reached, own = np.zeros(len(f), np.uint8), np.conj(F[j])
    for s in range(t):
        if own[s] != 0:
            marks = pattern[s]
            for i in range(len(f)):
                reached[i] |= marks[i]
    g[:] = 0
    size = 0
    for i in range(len(f)):
        if reached[i] or f[i] != 0:
            row = F[i]
            value = f[i] - _dot(row, own, t) if reached[i] else f[i]
            f[i] = 0
            if value.real**2 + value.imag**2 > level * noise[i]:
                f[i], support[size] = value, i
                size += 1
                for s in range(t):
                    g[s] += np.conj(row[s]) * value
    return size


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
) -> tuple[int, float]:
    """Pick column j, then the best scored while it is safe. Return the count and the last's work.

    `state` is (F, its pattern, the picks so far). The vectors in `columns` are updated in place.
    A column whose squared norm has lost its digits is measured again instead of picked.
    """
    F, pattern, t = state
    norms, noise, original, diagonal, start, floor = columns
    eps, safe, lost, most = limits
    n, made, work = len(norms), 0, 0.0
    f, g, image = (
        np.zeros(n, F.dtype),
        np.zeros(F.shape[1], F.dtype),
        np.zeros(len(Ph[0]) - 1, F.dtype),
    )
    support, scores = np.empty(n, np.intp), np.empty(n)
    for i in range(n):
        scores[i] = max(norms[i], noise[i]) / diagonal[i] if diagonal[i] > floor[i] else -1.0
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
            norms[j], noise[j] = length, min(lost * np.sqrt(length * original[j]), 1e-2 * length)
            scores[j] = length / diagonal[j]
        else:
            work, gain, root = float(size * t), length / pivot, 1 / np.sqrt(pivot)
            for i in rows:
                work += 8 * _add_column(Qh, i, f[i], image)
            floor[j] = np.inf
            for i in rows:
                product = -_dot(F[i], g, t)
                for p in range(P[0][i], P[0][i + 1]):
                    product += P[2][p] * image[P[1][p]]
                entry = f[i] * root
                drop = entry.real**2 + entry.imag**2
                F[i, t], pattern[t, i] = entry, 1
                norms[i] += gain * drop - 2 * root * (product * np.conj(entry)).real
                diagonal[i] -= drop
                floor[i] += 8 * eps * start[j] / pivot * drop
                scores[i] = (
                    max(norms[i], noise[i]) / diagonal[i] if diagonal[i] > floor[i] else -1.0
                )
            image[:] = 0
            picks[made], gains[made] = j, gain
            made, t = made + 1, t + 1
        for i in rows:
            f[i] = 0
        best = 0.0
        for i in range(n):
            if scores[i] > best:
                best, j = scores[i], i
        if made == len(picks) or work > most or best == 0 or diagonal[j] < safe * start[j]:
            return made, work
