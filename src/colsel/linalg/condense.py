"""A few dense rows S that stand for a whole matrix A, in that SᴴS ≈ AᴴA."""

import math

import numpy as np

from colsel._base.arrays import (
    Array,
    beside,
    conj,
    epsilon,
    is_numpy,
    namespace,
    on_host,
    squared_norms,
    take,
)
from colsel._base.stopping import errors_from_gains
from colsel.linalg.products import Products
from colsel.linalg.qr import range_basis
from colsel.linalg.sketches import gaussian, signs

_SAMPLE_COST = 400
"""Multiply-adds of the whole job for each size³ of a sample, which then takes a tenth of it."""
_SAMPLE_SIZES = (36, 72, 256)
EXTRA = 8
"""The rows that stand for what `low_rank_rows` leaves out."""


def condense(
    A: Products, width: int, extra: int, rng: np.random.Generator, wanted: Array = 1.0
) -> tuple[Array, Array]:
    """Q, and S: the rows QᴴA and then `extra` random combinations of the rows of A − QQᴴA.

    Q is a basis of `width` random combinations of the columns, each weighted by `wanted`. So SᴴS
    is an unbiased estimate of AᴴA, and equals it when the rank of A is at most `width`.
    """
    m, n = A.shape
    weights = beside(rng.uniform(-1, 1, (min(width, m), n)), A.reference) * wanted
    Q = range_basis(A.right(weights).T)
    probes = gaussian((extra, m), A.reference, rng) / math.sqrt(extra)
    for _ in range(2):
        probes = probes - (probes @ conj(Q)) @ Q.T
    return Q, conj(A.left(namespace(Q).concat([Q.T, probes])))


def low_rank_rows(A: Products, k: int | None, tol: float | None) -> tuple[Array, Array] | None:
    """`condense` of a dense A whose singular values fall fast; otherwise None.

    What they leave out is negligible beside the error at rank `k`, or beside `tol`. A random
    submatrix suggests how many are needed, so a matrix that does not qualify costs little.
    """
    m, n = A.shape
    short = min(m, n)
    stages = 10 if tol is not None and tol < 1e-6 else 1  # so small an error is dear without this
    affordable = int((stages * m * n * short / _SAMPLE_COST) ** (1 / 3))
    most = min(short // 4, affordable, 600 if k is None else 2 * k + 40)
    if most < _SAMPLE_SIZES[0]:
        return None
    rng = np.random.default_rng(0)
    eps = epsilon(A.reference)

    def negligible(left: np.ndarray) -> float:
        """The norm that may be left out, given the norms `left` at rank 0, 1, …"""
        at_k = left[k] if k is not None and k < len(left) else 0.0
        return max(0.1 * (tol or 0) * left[0], 0.02 * at_k, 40 * eps * left[0])

    # Try larger samples until one shows the rank. Its last few remainders are too noisy to count.
    sizes = [size for size in _SAMPLE_SIZES if 3 * size < 2 * most]
    for size in [*sizes, most]:
        left = _sampled_remainders(A.stored, size, rng)
        if len(left) > 4 and np.any(left[:-4] <= negligible(left)):
            break
    else:
        return None
    needed = np.argmax(left <= negligible(left))
    width = int(1.15 * needed) + 16
    if 8 * width > short and negligible(left) > eps**0.4 * left[0]:
        return None  # the Gram matrix is as cheap, and has the digits

    # Confirm on the whole matrix: the extra rows measure what the basis misses.
    Q, S = condense(A, width, EXTRA, rng)
    left = np.sqrt(errors_from_gains(0.0, on_host(squared_norms(S, 1))))
    if left[width] > 2 * negligible(left[:width]):
        return None
    return Q, S


def _sampled_remainders(A: Array, size: int, rng: np.random.Generator) -> np.ndarray:
    """Estimates of the norm that 0, 1, … `size` − 1 random vectors leave of a submatrix.

    There are fewer if it has empty rows or columns, whose lack of rank says nothing of A's.
    """
    rows, columns = (np.sort(rng.choice(side, 3 * size // 2, replace=False)) for side in A.shape)
    if is_numpy(A):
        sample = on_host(A[np.ix_(rows, columns)])
    else:
        sample = on_host(take(take(A, rows), columns, axis=1))
    occupied = min(sample.any(axis=0).sum(), sample.any(axis=1).sum())
    size = min(size, (2 * int(occupied) + 1) // 3)

    # Each later random vector's part beyond the first t measures what those t leave.
    R: Array = np.linalg.qr(sample @ signs((len(columns), size), sample, rng), mode="r")
    below = np.cumsum(abs(R[::-1]) ** 2, axis=0)[::-1]
    return np.sqrt(np.triu(below).sum(axis=1) / np.arange(size, 0, -1))
