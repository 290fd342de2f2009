"""Least squares A ≈ CX for chosen columns C = A[:, J], to full precision."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    conj,
    epsilon,
    host_dtype,
    is_numpy,
    is_sparse,
    map_tiles,
    namespace,
    on_host,
    squared_norms,
    squares,
    take,
    with_identity,
)
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.stopping import errors_from_gains
from colsel.linalg.independence import NOISE, independent_qr
from colsel.linalg.products import Products, as_products, frobenius_norm, unit_vectors
from colsel.linalg.qr import solve_upper
from colsel.linalg.sketches import gaussian
from colsel.linalg.svd import Triplets, residual_norm

_PROBES = 16


@dataclass(frozen=True)
class Fit:
    """A ≈ skeleton @ coefficients, where the skeleton is A[:, indices].

    A pick that the earlier ones span is not `independent`, and stands only for itself.
    """

    indices: Indices
    skeleton: Array
    coefficients: Array
    independent: NDArray[np.bool_]
    traces: NDArray[np.float64]
    """The squared error before any pick and after each."""
    remainder: float
    """‖A − CX‖_F; an `Estimate` where it came from random products."""
    noise: float
    """About how much of the remainder may be due to rounding errors."""
    residual: Array | None = None
    """A − CX, if A is dense and it had to be formed."""


def columns_of(A: Products, indices: Indices) -> Array:
    """A[:, indices], sparse if A is."""
    if A.stored is not None:
        if isinstance(A.stored, np.ndarray) and A.stored.flags.c_contiguous:
            return A.stored.take(indices, axis=1)
        return take(A.stored, indices, axis=1)
    if not len(indices):
        return np.empty((A.shape[0], 0), A.reference.dtype)
    return A.right(unit_vectors(A.shape[1], indices, A.reference.dtype).T).T


def occupied_rows(C: Array) -> tuple[Any, Array]:
    """Which rows of a thin matrix may have entries, and those rows as a dense block."""
    if not is_sparse(C):
        return slice(None), C
    C = C.tocsr()
    rows = np.flatnonzero(np.diff(C.indptr))
    return rows, C[rows].toarray()


def has_digits(trace: float, terms: float, reference: Array) -> bool:
    """Whether a squared error found by subtracting from `terms` is accurate enough to report."""
    eps = epsilon(reference)
    wanted = 1e-8 if eps < 1e-10 else 3e-4  # about half the digits of the precision
    return eps * terms <= wanted * trace


def fit_columns(A: Products, indices: Indices) -> Fit:
    """The best coefficients for the columns `indices`, by QR, and the error they leave."""
    skeleton = columns_of(A, indices)
    occupied, C = occupied_rows(skeleton)
    kept = np.zeros(len(indices), bool)
    if 0 not in C.shape:
        Q, R, kept = independent_qr(C)

    def solve(B: Array) -> Array:
        """R⁻¹B, with rows of zeros for the picks that are not kept."""
        X = solve_upper(R, B)
        if kept.all():
            return X
        return beside(np.eye(len(kept))[:, kept], X) @ X

    # X = R⁻¹QᴴA, and each row of QᴴA holds what its pick takes from the squared error.
    gains = np.zeros(len(indices))
    if kept.any():
        B = adjoint(Q) @ A.stored[occupied] if is_sparse(skeleton) else conj(A.left(Q.T))
        gains[kept] = on_host(squared_norms(B, 1))
        X = solve(B)
    else:
        X = beside(np.zeros((len(indices), A.shape[1])), A.reference)
    X = with_identity(X, indices)

    # The error comes by subtraction if that leaves digits, and otherwise from the residual.
    total = (A.norm or 0.0) ** 2
    terms = total + on_host(squared_norms(C, 0)) @ on_host(squared_norms(X, 1))
    noise = NOISE * epsilon(A.reference) * math.sqrt(terms)
    residual = None
    if A.norm is not None and has_digits(total - gains.sum(), terms, X):
        remainder = math.sqrt(total - gains.sum())
    elif A.is_dense:
        residual = difference(A.stored, C, X)
        if kept.any() and frobenius_norm(residual) < 30 * noise:
            # So near rounding level, the errors of long inner products show: take them out.
            X = with_identity(X + solve(adjoint(Q) @ residual), indices)
            residual = difference(A.stored, C, X)
        remainder = frobenius_norm(residual)
    elif A.stored is None:
        remainder = _distance(A, C, X)
    else:
        remainder = _sparse_distance(A, occupied, C, X)
    traces = errors_from_gains(remainder**2, gains)
    return Fit(indices, skeleton, X, kept, traces, remainder, noise, residual)


def shortened(A: Products, fit: Fit, count: int) -> Fit:
    """The fit of the first `count` picks alone."""
    if count == len(fit.indices):
        return fit
    shorter = fit_columns(A, fit.indices[:count])
    if not isinstance(fit.remainder, Estimate):
        return shorter
    # The dropped picks' gains are exact, so the longer fit's estimate is the sharper one.
    remainder = math.sqrt(fit.traces[count])
    spread = fit.remainder.standard_error * fit.remainder / remainder
    return replace(shorter, traces=fit.traces[: count + 1], remainder=Estimate(remainder, spread))


def steadied(A: Products, fit: Fit, fixed: int, barred: Indices, bound: float) -> Fit:
    """`fit`, or a better one if its error is that of rounding, magnified by huge coefficients.

    Greedy picks can be nearly dependent, as on Kahan's matrix. Swapping a pick for the column with
    the largest coefficient on it raises their volume, until no coefficient of a unit column on a
    unit pick is over `bound`. The first `fixed` picks stay, and `barred` columns stay out.
    """
    while fit.remainder < 100 * fit.noise and len(fit.indices) > fixed:
        if float(namespace(fit.coefficients).max(abs(fit.coefficients))) < bound:
            break
        indices = _swapped_for_volume(A, fit, fixed, barred, bound)
        kept = indices == fit.indices
        if kept.all():
            break
        trial = fit_columns(A, np.append(indices[kept], indices[~kept]))
        better = trial.remainder + trial.noise < fit.remainder + fit.noise
        if not (better and trial.independent[fixed:].all()):
            break
        fit = trial
    return fit


def _swapped_for_volume(
    A: Products, fit: Fit, fixed: int, barred: Indices, bound: float
) -> Indices:
    # The coefficients of unit columns on unit picks.
    lengths = np.sqrt(on_host(squared_norms(occupied_rows(fit.skeleton)[1], 0)))
    sizes = np.sqrt(on_host(column_norms(A, np.random.default_rng(0))))
    sizes[fit.indices] = lengths
    X = on_host(fit.coefficients)[fixed:]
    X = X * lengths[fixed:, None] / np.where(sizes > 0, sizes, np.inf)
    X[:, barred] = 0

    indices = fit.indices.copy()
    for _ in range(len(X)):
        a, j = np.unravel_index(abs(X).argmax(), X.shape)
        if abs(X[a, j]) < bound:
            break
        # Column j replaces pick a, by one step of Gauss-Jordan elimination.
        indices[fixed + a] = j
        row = X[a] / X[a, j]
        X -= np.outer(X[:, j], row)
        X[a] = row
    return indices


def column_norms(A: Products, rng: np.random.Generator) -> Array:
    """The squared lengths of the columns, estimated if A is known only by its products."""
    if A.stored is None:
        probes = gaussian((_PROBES, A.shape[0]), A.reference, rng)
        return squared_norms(A.left(probes), 0) / _PROBES
    if A.is_dense:
        return A.column_squares
    return abs(A.stored).power(2).sum(axis=0)


def difference(A: Array, C: Array, X: Array) -> Array:
    """A − CX for a dense A."""
    if isinstance(A, np.ndarray) and A.strides[0] < A.strides[1]:
        return difference(A.T, X.T, C.T).T
    size = math.prod(A.shape) * host_dtype(A).itemsize
    require_memory(size, "the residual of A", "ask for a larger error", beside=A)
    result = C @ X
    if is_numpy(A) and A.size < 2**21:
        return np.subtract(A, result, out=result)

    def subtract(rows: slice) -> None:
        result[rows, :] = A[rows, :] - result[rows, :]

    map_tiles(subtract, A.shape[0], A.shape[1], A)
    return result


def _distance(A: Products, C: Array, X: Array) -> float:
    # With no norm to subtract from, the distance is measured directly or by probes.
    return residual_norm(replace(A, norm=None), Triplets(C.T, np.ones(C.shape[1]), X))


def _sparse_distance(A: Products, rows: Indices, C: Array, X: Array) -> float:
    """‖A − CX‖_F, where C holds only the `rows` in which the skeleton has entries."""
    outside = frobenius_norm(A.stored[np.setdiff1d(np.arange(A.shape[0]), rows)])
    if not len(rows):
        return outside
    part = A.stored[rows].tocsc()
    columns = np.flatnonzero(np.diff(part.indptr))
    part = as_products(part[:, columns])
    inside = _distance(part, C * part.scale, X[:, columns])
    distance = math.hypot(inside / part.scale, outside)
    if isinstance(inside, Estimate):
        return Estimate(distance, inside.standard_error * inside / part.scale**2 / distance)
    return distance


def residual_of(A: Products, fit: Fit) -> Products:
    """A − CX by its products."""
    C = fit.skeleton
    X = fit.coefficients
    return Products(
        A.shape,
        lambda x: A.right(x) - (C @ (X @ x.T)).T,
        lambda y: A.left(y) - conj((C.T @ conj(y).T).T @ X),
        A.reference,
        A.work,
    )


def rounding_floor(fit: Fit, norms: Any) -> Array:
    """For each column, the squared length of A − CX that rounding errors alone may give it.

    `norms` are the squared lengths of the columns of A.
    """
    X = fit.coefficients
    return (NOISE * epsilon(X)) ** 2 * (norms + take(norms, fit.indices) @ squares(X))
