"""Compiled loops for the entries of the "rbf", "matern" and "laplacian" kernels.

Each inner loop runs along a row of the block and calls no library, so LLVM vectorizes it.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from colsel.linalg.jit import kernel

_fused = partial(kernel, fastmath={"contract"})

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4
"""log 2 in two parts. The first is short, so that its multiples are exact."""
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_TAYLOR_SINGLE = _TAYLOR[-8:]
"""The series of exp, highest power first, to the rounding error on |t| ≤ log(2) / 2."""
_ROUNDER = 1.5 * 2**52 + 1023
_ROUNDER_SINGLE = 1.5 * 2**23 + 127
"""Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias."""
_COLUMNS = 256
"""The points that are transposed at a time, which then stay in the nearest cache."""


@partial(_fused, forceinline=True)
def _exp(x: Any, floor: Any) -> Any:
    """exp(x) = 2^m·exp(t) for x ≤ 0, with m whole and t small; or zero if x is under `floor`."""
    number = type(floor)
    if isinstance(floor, np.float32):
        rounded = x * number(_LOG2_E) + number(_ROUNDER_SINGLE)
        m = rounded - number(_ROUNDER_SINGLE)
        power: Any = np.int32(np.float32(rounded).view(np.int32) << 23).view(np.float32)
        coefficients = _TAYLOR_SINGLE
    else:
        rounded = x * _LOG2_E + _ROUNDER
        m = rounded - _ROUNDER
        power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
        coefficients = _TAYLOR
    t = x - m * number(_LN2_HIGH) - m * number(_LN2_LOW)
    series = number(0)
    for coefficient in coefficients:
        series = series * t + number(coefficient)

    # Choose before multiplying, so that no lane of the vector forms a subnormal number.
    if x < floor:
        power = number(0)
        series = number(0)
    return series * power


@_fused
def decay(values: Any, nu: float, floor: Any) -> None:
    """Overwrite a vector of −r² with exp(−r²), or with Matérn's function for ν = ½, 3/2 or 5/2."""
    number = type(floor)
    if nu == math.inf:
        for j in range(len(values)):
            values[j] = _exp(values[j], floor)
        return
    linear = number(1 if nu > 1 else 0)
    quadratic = number(1 / 3 if nu > 2 else 0)
    for j in range(len(values)):
        r = np.sqrt(abs(values[j]))
        values[j] = _exp(-r, floor) * (number(1) + r * (linear + r * quadratic))


@partial(_fused, forceinline=True)
def _term(gap: Any, squared: bool) -> Any:
    return gap * gap if squared else abs(gap)


@partial(_fused, forceinline=True)
def _subtract_distances(row: Any, point: Any, others: Any, squared: bool) -> None:
    """Take from `row` the distances between a point and the columns of `others`."""
    width = len(others)
    # Four features a pass save loads and stores of the row.
    for c in range(0, width - 3, 4):
        x0, x1, x2, x3 = point[c], point[c + 1], point[c + 2], point[c + 3]
        for j in range(len(row)):
            total = row[j] - _term(others[c, j] - x0, squared)
            total -= _term(others[c + 1, j] - x1, squared)
            total -= _term(others[c + 2, j] - x2, squared)
            row[j] = total - _term(others[c + 3, j] - x3, squared)
    for c in range(width - width % 4, width):
        x = point[c]
        for j in range(len(row)):
            row[j] -= _term(others[c, j] - x, squared)


@_fused
def fill_block(
    block: Any, A: Any, B: Any, width: int, squared: bool, nu: float, floor: Any
) -> None:
    """The kernel of the rows' first `width` entries, from squared or else city-block distances."""
    others = np.empty((width, _COLUMNS), B.dtype)
    for start in range(0, len(B), _COLUMNS):
        stop = min(start + _COLUMNS, len(B))
        for j in range(start, stop):
            for c in range(width):
                others[c, j - start] = B[j, c]
        for i in range(len(A)):
            row = block[i, start:stop]
            row[:] = 0
            # Constant arguments give each kind of distance its own loops.
            if squared:
                _subtract_distances(row, A[i], others, True)
            else:
                _subtract_distances(row, A[i], others, False)
            decay(row, nu, floor)


@partial(kernel, fastmath={"contract", "reassoc"}, forceinline=True)
def _squared_distance(a: Any, b: Any) -> Any:
    total = a.dtype.type(0)
    for c in range(len(a)):
        gap = a[c] - b[c]
        total += gap * gap
    return total


@kernel
def sum_close_pairs(exponent: Any, A: Any, B: Any, limits: Any) -> None:
    """Sum −r² directly wherever it is above its column's limit, for rows (x, −‖x‖², 1)."""
    close = np.zeros(8 * math.ceil(len(B) / 8), np.uint8)
    words = close.view(np.uint64)
    for i in range(len(A)):
        for j in range(len(B)):
            close[j] = exponent[i, j] > limits[j]

        # Such pairs are few, so look for them eight at a time.
        for word in range(len(words)):
            if not words[word]:
                continue
            for j in range(8 * word, 8 * word + 8):
                if close[j]:
                    exponent[i, j] = -_squared_distance(A[i, :-2], B[j, :-2])
