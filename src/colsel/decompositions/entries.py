"""Read the entries of a matrix, and measure from them how far an approximation is off."""

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, is_sparse, largest, squared_norms, to_host
from colsel._base.checks import as_floats, as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel.linalg.sampled_error import LEAST_CHECKED, WEIGHTED_DRAWS, ErrorSample, detectable_share

_TILE = 2**16
"""The entries that are worked on at once, so that they stay in cache."""

_BYTES_PER_LINE = 200
"""The probes, orders and first factors take this much for each row and each column."""


class Entries:
    """Checked, counted and cached reads of a matrix, given as an array or as a function."""

    def __init__(self, A: Any, shape: Any) -> None:
        self.count = 0
        self.stored: Array | None = None
        self._lines: dict[tuple[int, int], Array] = {}
        if not callable(A):
            if is_sparse(A) or shape is not None:
                raise InputError(
                    "cross takes a dense array, or a function with shape=; see also cur"
                )
            self.stored = to_host(as_matrix(A, "A"))
            require_finite(self.stored, "A")
            self.shape = self.stored.shape
            self.count = self.stored.size
            return

        self.function: Callable[[Indices, Indices], Any] = A
        self.shape = _as_shape(shape)
        m, n = self.shape
        size = _BYTES_PER_LINE * (m + n)
        require_memory(size, f"a cross of a {m:,}×{n:,} matrix", "use a coarser grid")
        if m * n <= LEAST_CHECKED:
            self.store()

    def store(self) -> None:
        """Read the whole matrix, and from now on use that copy."""
        m, n = self.shape
        require_memory(16 * m * n, f"all entries of a {m:,}×{n:,} matrix", "lower k or raise tol")
        positions = (np.arange(tile.start, tile.stop) for tile in tiles(m * n, _TILE))
        parts = [self.read(*np.divmod(flat, n)) for flat in positions]
        self.stored = np.concatenate(parts).reshape(m, n)

    def read(self, i: Indices, j: Indices) -> Array:
        """The entries at the pairs (i, j), in an array of their own."""
        if self.stored is not None:
            return self.stored[i, j]
        values = np.array(to_host(as_floats(self.function(i, j), "what f returned")))
        if values.shape != i.shape:
            raise InputError(
                f"f must return one value for each of {i.size} pairs, not {values.shape}"
            )
        finite = np.isfinite(values)
        if not finite.all():
            bad = finite.argmin()
            raise InputError(f"f({i[bad]}, {j[bad]}) is {values[bad]}: entries must be finite")
        self.count += values.size
        return values

    def line(self, axis: int, index: int) -> Array:
        """A whole row (axis 0) or column (axis 1)."""
        if (axis, index) not in self._lines:
            along = np.arange(self.shape[1 - axis])
            fixed = np.full_like(along, index)
            pair = (along, fixed) if axis else (fixed, along)
            self._lines[axis, index] = self.read(*pair)
        return self._lines[axis, index]

    def lines(self, axis: int, indices: Any) -> Array:
        """Several rows or columns, as the rows of an array."""
        found = [self.line(axis, int(index)) for index in indices]
        return np.array(found).reshape(len(found), self.shape[1 - axis])


def _as_shape(shape: Any) -> tuple[int, int]:
    sizes = tuple(shape) if np.ndim(shape) == 1 else ()
    if len(sizes) != 2 or not all(isinstance(s, numbers.Integral) and int(s) > 0 for s in sizes):
        raise InputError(f"a function needs shape=(rows, columns), both positive, not {shape!r}")
    return int(sizes[0]), int(sizes[1])


class Measurement(NamedTuple):
    """How far `left.T @ right` is from a matrix, and the entries where it is furthest."""

    error: float
    norm: float
    largest_entry: float
    feature_share: float
    rows: Indices
    columns: Indices
    residuals: Array


def measure_all(A: Array, left: Array, right: Array) -> Measurement:
    """The exact error, and the worst entry of each row."""
    m, n = A.shape
    parts = tiles(m, max(2 * _TILE // n, 16))
    largest_entry = max(float(abs(A[tile]).max()) for tile in parts)
    unit = largest_entry or 1.0
    whole = missed = 0.0
    columns = np.empty(m, np.intp)
    residuals = np.empty(m, A.dtype)
    for tile in parts:
        part = A[tile] - left[:, tile].T @ right
        columns[tile] = abs(part).argmax(axis=1)
        residuals[tile] = part[np.arange(len(part)), columns[tile]]
        whole += float(np.linalg.norm(A[tile] / unit)) ** 2
        missed += float(np.linalg.norm(part / unit)) ** 2
    error = math.sqrt(missed / (whole or 1.0))
    norm = math.sqrt(whole) * unit
    return Measurement(error, norm, largest_entry, 0.0, np.arange(m), columns, residuals)


def _line_chances(factor: Array, other: Array) -> Array:
    """A chance for each line of `factor.T @ other`, by its squared norm and by its leverage.

    A product of two such chances bounds the approximation's square, up to a multiple of the rank.
    The leverage also marks lines that are small but unlike the rest, where the residual gathers.
    """
    n = factor.shape[1]
    if not len(factor):
        return np.full(n, 1 / n)
    factor = factor / abs(factor).max()
    other = other / abs(other).max()
    norms = ((other.conj() @ other.T) @ factor * factor.conj()).real.sum(axis=0).clip(min=0)

    # Whitening by the Gram matrix loses the weakest directions, which only blurs the chances.
    values, vectors = np.linalg.eigh(factor @ factor.conj().T)
    values = np.maximum(values, np.finfo(values.dtype).eps * values[-1])
    leverages = squared_norms((vectors / np.sqrt(values)).conj().T @ factor, 0)
    chances = (norms / norms.sum() + leverages / leverages.sum()).astype(float) + 1 / n
    return chances / chances.sum()


def _diagonals(
    left: Array, right: Array, count: int, rng: np.random.Generator
) -> Iterator[tuple[Indices, Indices, Array]]:
    """Batches of entries and fitted values, on `count` wrapped diagonals of the shuffled matrix.

    Each entry is equally likely, none comes twice, and each diagonal meets every row and column.
    The factors are read in order, which is several times as fast as at random places.
    """
    m, n = left.shape[1], right.shape[1]
    if m < n:
        for columns, rows, fitted in _diagonals(right, left, count, rng):
            yield rows, columns, fitted
        return
    rows = rng.permutation(m)
    columns = np.resize(rng.permutation(n), m + n)
    left = left.take(rows, axis=1)
    right = right.take(columns, axis=1)
    offsets = rng.choice(n, count, replace=False)
    for part in tiles(m, _TILE // 8):
        length = part.stop - part.start
        for group in tiles(count, _TILE // length):
            shifted = [slice(part.start + shift, part.stop + shift) for shift in offsets[group]]
            fitted = [np.einsum("ki,ki->i", left[:, part], right[:, at]) for at in shifted]
            across = np.concatenate([columns[at] for at in shifted])
            yield np.tile(rows[part], len(shifted)), across, np.concatenate(fitted)


def measure_some(
    entries: Entries,
    factors: list[Array],
    count: int,
    known: Indices,
    rng: np.random.Generator,
) -> Measurement:
    """The error on `count` or more uniform entries, on some weighted ones, and at `known` pairs.

    Uniform entries find features that the approximation knows nothing of. Weighted ones measure
    the error of those it knows, which may lie in a few entries.
    """
    left, right = factors
    m, n = entries.shape
    diagonals = min(math.ceil(count / max(m, n)), m, n)
    uniform = diagonals * max(m, n)
    weighted = min(count // 2, WEIGHTED_DRAWS)
    row_chances = _line_chances(left, right)
    column_chances = _line_chances(right, left)
    sample = ErrorSample()
    worst = []
    peaks = []

    known_rows = np.zeros(m, bool)
    known_rows[known[:, 0]] = True

    def weights_of(i: Indices, j: Indices) -> Array:
        # A draw stands for one over the number of times that its entry is expected to be drawn.
        expected = uniform / (m * n) + weighted * row_chances[i] * column_chances[j]
        weights = 1 / np.sqrt(expected)

        # A known entry is counted exactly, and so not as a draw too.
        near = np.flatnonzero(known_rows[i])
        weights[near[np.isin(i[near] * n + j[near], known @ (n, 1))]] = 0
        return weights

    def add(i: Indices, j: Indices, fitted: Array, weights: Array | float) -> None:
        values = entries.read(i, j)
        residuals = values - fitted
        sample.add(residuals * weights, values * weights)
        kept = largest(abs(residuals), _TILE // 16)
        worst.append((i[kept], j[kept], residuals[kept]))
        peaks.append(float(abs(values).max()))

    def fitted_at(i: Indices, j: Indices) -> Array:
        parts = tiles(len(i), _TILE // 16)
        return np.concatenate([np.einsum("ki,ki->i", left[:, i[p]], right[:, j[p]]) for p in parts])

    for i, j, fitted in _diagonals(left, right, diagonals, rng):
        add(i, j, fitted, weights_of(i, j))
    i = np.repeat(np.arange(m), rng.multinomial(weighted, row_chances))
    j = rng.permutation(np.repeat(np.arange(n), rng.multinomial(weighted, column_chances)))
    add(i, j, fitted_at(i, j), weights_of(i, j))
    if len(known):
        i, j = known.T.copy()
        add(i, j, fitted_at(i, j), 1.0)
    rows, columns, residuals = map(np.concatenate, zip(*worst, strict=True))
    share = detectable_share(uniform)
    return Measurement(sample.error, sample.norm, max(peaks), share, rows, columns, residuals)
