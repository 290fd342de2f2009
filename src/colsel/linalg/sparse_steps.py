"""Steps of nuclear selection on K = PQ with sparse P and Q, restricted to where they have effect.

A sparse matrix is the tuple (indptr, indices, data) of its rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel.linalg.kernels import kernel

Vector = NDArray[Any]
Rows = tuple[Vector, Vector, Vector]


def as_rows(*matrices: Any) -> list[Rows]:
    """CSR matrices as the kernels take them. Unsigned indices spare the tests for negative ones."""
    index = np.uint32 if all(max(M.nnz, *M.shape) < 2**32 for M in matrices) else np.uint64

    def unsigned(x: Vector) -> Vector:
        return np.require(x, f"i{np.dtype(index).itemsize}", ["C", "W"]).view(index)

    return [
        (unsigned(M.indptr), unsigned(M.indices), np.require(M.data, None, ["C", "W"]))
        for M in matrices
    ]


@kernel
def _add_column(adjoint: Rows, j: int, weight: complex, out: Vector) -> np.intp:
    """Add `weight` times column j of the matrix whose adjoint is given; return its entry count."""
    starts, indices, values = adjoint
    for p in range(starts[j], starts[j + 1]):
        out[indices[p]] += np.conj(values[p]) * weight
    return np.intp(starts[j + 1] - starts[j])


def _dot(x: Vector, y: Vector, length: int) -> complex:
    total = x[0] - x[0]
    for s in range(length):
        total += x[s] * y[s]
    return total


_dot = kernel(_dot, fastmath={"reassoc", "contract"})


@kernel
def _padded(F: Vector, t: int) -> int:
    """t columns and some of the zeros after them, so that vector loops leave no remainder."""
    return min((t + 31) // 32 * 32, F.shape[1])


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
    size, width = 0, _padded(F, t)
    for i in range(len(f)):
        if reached[i] or f[i] != 0:
            row = F[i]
            value = f[i] - _dot(row, own, width) if reached[i] else f[i]
            f[i] = 0
            if value.real**2 + value.imag**2 > level * noise[i]:
                f[i], support[size] = value, i
                size += 1
                for s in range(width):
                    g[s] += np.conj(row[s]) * value
    return size


@kernel
def _largest_live(diagonal: Vector, scores: Vector) -> int:
    top, largest = 0, 0.0
    for i in range(len(scores)):
        if diagonal[i] > largest and scores[i] >= 0:
            top, largest = i, diagonal[i]
    return top


@kernel
def _best(
    scores: Vector, diagonal: Vector, start: Vector, safe: float, ample: float, outstanding: float
) -> int:
    """The argmax of `Guard.admitted` in one pass, or −1. A diagonal of `ample` is always safe."""
    best, rival, high, rival_high = -1, -1, 0.0, 0.0
    for i in range(len(scores)):
        if scores[i] > high:
            if diagonal[i] >= min(safe * start[i], ample):
                best, high = i, scores[i]
            elif scores[i] > rival_high and diagonal[i] > outstanding * start[i]:
                rival, rival_high = i, scores[i]
    return rival if rival_high > 2 * high else best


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
        scores[i] = max(norms[i], noise[i]) / diagonal[i] if diagonal[i] > floor[i] else -1.0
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
            norms[j], noise[j] = length, min(lost * np.sqrt(length * original[j]), 1e-2 * length)
            scores[j] = length / diagonal[j]
        else:
            work, gain, root = float(size * t), length / pivot, 1 / np.sqrt(pivot)
            for i in rows:
                work += 8 * _add_column(Qh, i, f[i], image)
            floor[j] = np.inf
            for i in rows:
                product = -_dot(F[i], g, _padded(F, t))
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
        f_top = f[top]
        for i in rows:
            f[i] = 0
        if f_top != 0 or scores[top] < 0:
            top = _largest_live(diagonal, scores)
        j = _best(scores, diagonal, start, safe, share * diagonal[top], outstanding)
        if made == len(picks) or work > most or j < 0:
            return made, work


@kernel
def gram_column_norms(A: Rows, Ah: Rows, first: int, norms: Vector) -> None:
    """Fill `norms` with the squared lengths of the columns of AᴴA, from column `first` on."""
    n = len(Ah[0]) - 1
    column = np.zeros(n, A[2].dtype)
    for j in range(len(norms)):
        entries, terms, total = range(Ah[0][first + j], Ah[0][first + j + 1]), 0, 0.0
        for p in entries:
            terms += _add_column(A, Ah[1][p], np.conj(Ah[2][p]), column)
        if 8 * terms > n:
            total = _dot(column, np.conj(column), n).real
            column[:] = 0
        else:
            for p in entries:
                for i in A[1][A[0][Ah[1][p]] : A[0][Ah[1][p] + 1]]:
                    total += column[i].real ** 2 + column[i].imag ** 2
                    column[i] = 0
        norms[j] = total
