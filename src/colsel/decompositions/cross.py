"""Cross (skeleton) approximation of a matrix from few of its entries."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, epsilon, expanded, largest
from colsel._base.checks import as_indices, check_size
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.memory import require_memory
from colsel._base.seeds import seeded
from colsel._base.stopping import at_most
from colsel.decompositions.entries import Entries, Measurement, measure_all, measure_some
from colsel.linalg.sampled_error import LEAST_CHECKED, describe_share
from colsel.linalg.volume.square import Volume, dominant_rows

_DOMINANCE = 1.2
"""The bound on the coefficients. A tighter one costs more lines and gains little error."""

_SWEEPS = 3
"""The most rounds of maxvol on the rows and columns. Later ones seldom change a pick."""

_LEAST_PROBES = 4096
"""The entries that steer a round of pivots, in a matrix with few rows and columns."""

_REMEMBERED = 16
"""The worst entries of a check that stay among the probes, so that a find is never lost."""


@dataclass(frozen=True, eq=False, repr=False)
class Cross:
    """`A ≈ coefficients @ R`, which equals A on the picked rows and columns.

    Attributes:
        rows: The picked rows I.
        columns: The picked columns J.
        C: A[:, J].
        R: A[I, :].
        coefficients: C·A[I, J]⁻¹, found without that inverse. Its entries are small.
        error: ‖A − coefficients·R‖_F / ‖A‖_F. For a function it is an `Estimate`, from entries
            that played no part in the choice.
        queries: How many entries were read.
        stop_reason: "k", "tol", or "rank" if nothing but rounding errors was left.
        feature_share: The share of all entries that a feature must cover for the check to have
            found it, 99 times in 100. It is 0 if every entry was checked.
    """

    rows: Indices
    columns: Indices
    C: Array
    R: Array
    coefficients: Array
    error: float
    queries: int
    stop_reason: str
    feature_share: float = math.nan

    def to_dense(self) -> Array:
        """The approximation as an m×n array."""
        return expanded(self.coefficients, self.R)

    def __matmul__(self, v: Any) -> Array:
        return self.coefficients @ (self.R @ v)

    def __repr__(self) -> str:
        m, k = self.C.shape
        n = self.R.shape[1]
        return (
            f"Cross({m}×{n}, k={k}, error={describe(self.error)}, queries={self.queries:,}"
            f"{describe_share(self.feature_share)})"
        )


class _Skeleton:
    """A ≈ factors[0].T @ factors[1], exact on `picks`: grown by pivots, and improved by maxvol."""

    def __init__(self, entries: Entries, seeds: Indices, rng: np.random.Generator) -> None:
        self.entries = entries
        self.known = seeds
        self.rng = rng
        self.picks: tuple[list[int], list[int]] = ([], [])
        self.factors = [np.empty((0, size), np.float32) for size in entries.shape]
        self.largest_entry = 0.0
        self.checked = 0

    @property
    def rank(self) -> int:
        return len(self.picks[0])

    def probe(self) -> Measurement:
        """Measure the error on a few fresh entries, to steer the next pivots."""
        return self._measure(max(_LEAST_PROBES, sum(self.entries.shape)))

    def check(self) -> Measurement:
        """Measure the error on as many fresh entries as the fit has used, or on all."""
        entries = self.entries
        before = entries.count
        count = max(before - self.checked, LEAST_CHECKED)
        if entries.stored is None and count >= math.prod(entries.shape):
            entries.store()
        found = self._measure(count)
        self.checked += entries.count - before
        worst = largest(abs(found.residuals), _REMEMBERED)
        pairs = np.column_stack([found.rows[worst], found.columns[worst]])
        self.known = np.unique(np.concatenate([self.known, pairs]), axis=0)
        return found

    def _measure(self, count: int) -> Measurement:
        factors = [factor[: self.rank] for factor in self.factors]
        if self.entries.stored is None:
            found = measure_some(self.entries, factors, count, self.known, self.rng)
        else:
            found = measure_all(self.entries.stored, *factors)
        self.largest_entry = max(self.largest_entry, found.largest_entry)
        return found

    def _residual(self, axis: int, index: int) -> Array:
        """A row (axis 0) or column (axis 1) of A less the approximation."""
        weights = self.factors[axis][: self.rank, index]
        line = self.entries.line(axis, index) - weights @ self.factors[1 - axis][: self.rank]
        line[self.picks[1 - axis]] = 0
        return line

    def grow(self, probes: Measurement, most: int, least_term: float) -> None:
        """Add pivots up to the rank `most`, until one adds a term of norm `least_term` or less."""
        residuals = probes.residuals
        while self.rank < most and len(residuals):
            # Rook pivoting: from the worst probe along its column, and then along that row.
            rounding = 8 * math.sqrt(self.rank + 1) * epsilon(residuals) * self.largest_entry
            worst = abs(residuals).argmax()
            if abs(residuals[worst]) <= rounding:
                return
            i = int(abs(self._residual(1, int(probes.columns[worst]))).argmax())
            row = self._residual(0, i)
            j = int(abs(row).argmax())
            pivot = row[j]
            if abs(pivot) <= rounding:
                return

            # Eliminate the pivot, from the probes too.
            self.largest_entry = max(self.largest_entry, float(abs(pivot)))
            column = self._residual(1, j) / pivot
            dtype = np.result_type(*self.factors, row, column)
            self._append(0, i, column, dtype)
            self._append(1, j, row, dtype)
            residuals = residuals - column.take(probes.rows) * row.take(probes.columns)
            residuals[(probes.rows == i) | (probes.columns == j)] = 0
            if np.linalg.norm(column) * np.linalg.norm(row / pivot) * abs(pivot) <= least_term:
                return

    def _append(self, axis: int, index: int, line: Array, dtype: np.dtype[Any]) -> None:
        factor = self.factors[axis]
        k = len(self.picks[axis])
        if len(factor) == k or factor.dtype != dtype:
            # Twice the rank is set aside, and maxvol and the cache of lines take several copies.
            size = 16 * (k + 4) * line.size * dtype.itemsize
            require_memory(size, f"a cross of rank {k + 1}", "lower k or raise tol")
            self.factors[axis] = np.empty((2 * k + 8, line.size), dtype)
            self.factors[axis][:k] = factor[:k]
        self.factors[axis][k] = line
        self.picks[axis].append(index)

    def _dominant(self, lines: Array, start: Indices) -> Volume:
        # A basis that is unitary on the picks, by a rotation, which loses nothing.
        U, values, _ = np.linalg.svd(lines[:, start] / self.largest_entry)
        values = np.maximum(values, epsilon(lines) * values[0])
        basis = U.conj().T @ lines
        basis /= self.largest_entry * values[:, None]
        return dominant_rows(basis.T, _DOMINANCE, start=start)

    def improve(self) -> None:
        """Alternate maxvol on the columns and on the rows, until neither changes."""
        rows = np.array(self.picks[0], np.intp)
        columns = np.array(self.picks[1], np.intp)
        for _ in range(_SWEEPS):
            before = rows
            columns = self._dominant(self.entries.lines(0, rows), columns).rows
            rows, coefficients, _ = self._dominant(self.entries.lines(1, columns), rows)
            if np.array_equal(before, rows):
                break
        self.picks = (rows.tolist(), columns.tolist())
        self.factors = [coefficients.T, self.entries.lines(0, rows)]


def _fit(skeleton: _Skeleton, k: int | None, tol: float | None) -> tuple[Measurement, str]:
    """Grow the skeleton until a full check lets it stop; return that check and the reason."""
    most = k or min(skeleton.entries.shape)

    def meets_tol(found: Measurement) -> bool:
        return tol is not None and skeleton.rank > 0 and at_most(found.error) <= tol

    found = skeleton.probe()
    least_term = (tol or 0) * found.norm / 2
    checked = skeleton.entries.stored is not None
    while True:
        before = skeleton.rank
        skeleton.grow(found, most, least_term)
        grew = skeleton.rank > before
        if grew:
            skeleton.improve()
        elif checked:
            return found, "rank"

        # A few probes are enough to show that the fit must go on, but never that it may stop.
        checked = not grew or skeleton.rank == most or skeleton.entries.stored is not None
        if not checked:
            found = skeleton.probe()
            checked = meets_tol(found)
        if checked:
            found = skeleton.check()
            if meets_tol(found):
                return found, "tol"
            if skeleton.rank == most:
                return found, "k" if most == k else "rank"

        # The last terms were small and yet tol is not met, so go on to smaller ones.
        if tol:
            least_term = tol * found.norm / 2 * tol / max(found.error, tol)


def _as_seeds(seeds: Any, shape: tuple[int, ...]) -> Indices:
    pairs = np.asarray(seeds)
    if pairs.size and pairs.shape[1:] != (2,):
        raise InputError("seeds must be a list of pairs (row, column)")
    pairs = pairs.reshape(-1, 2)
    for axis, size in enumerate(shape):
        as_indices(pairs[:, axis], size, "seeds")
    return np.unique(pairs.astype(np.intp), axis=0)


def cross(
    A: Any,
    k: int | None = None,
    *,
    tol: float | None = None,
    shape: tuple[int, int] | None = None,
    seeds: Any = (),
    rng: Any = 0,
) -> Cross:
    """Approximate a matrix from k rows and k columns that cross in nearly maximal volume.

    A function is asked for O(k(m + n)) entries, and the result is checked on as many fresh ones,
    at least 50,000. A feature smaller than the result's `feature_share`, such as one spike, can be
    missed: name it in `seeds`. A stored matrix is checked in full.

    Args:
        A: A dense array, or a function f(i, j) from two vectors of indices to those entries.
        k: The rank.
        tol: Stop at this relative error in the Frobenius norm.
        shape: (m, n), for a function.
        seeds: Pairs (i, j) of entries that are known to matter.
        rng: The seed of the entries that are sampled.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> fit = colsel.cross(lambda i, j: np.sin(i + j), tol=1e-8, shape=(2000, 3000))
        >>> len(fit.rows), fit.stop_reason
        (2, 'tol')
    """
    entries = Entries(A, shape)
    check_size(k, tol, min(entries.shape))
    skeleton = _Skeleton(entries, _as_seeds(seeds, entries.shape), seeded(rng))
    found, reason = _fit(skeleton, k, tol)
    rows = np.array(skeleton.picks[0], np.intp)
    columns = np.array(skeleton.picks[1], np.intp)
    return Cross(
        rows,
        columns,
        C=entries.lines(1, columns).T,
        R=entries.lines(0, rows),
        coefficients=skeleton.factors[0].T,
        error=found.error,
        queries=entries.count,
        stop_reason=reason,
        feature_share=found.feature_share,
    )
