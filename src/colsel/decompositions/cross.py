"""Cross (skeleton) approximation of a matrix from few of its entries."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, epsilon, expanded, is_sparse, to_host
from colsel._base.checks import as_floats, as_indices, as_matrix, check_size, require_finite
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate, describe
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel.linalg.maxvol import dominant_rows

_DOMINANCE = 1.2
_SWEEPS = 3
_LEAST_PROBES = 4096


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
    """

    rows: Indices
    columns: Indices
    C: NDArray[Any]
    R: NDArray[Any]
    coefficients: NDArray[Any]
    error: float
    queries: int
    stop_reason: str

    def to_dense(self) -> NDArray[Any]:
        """The approximation as an m×n array."""
        return expanded(self.coefficients, self.R)

    def __matmul__(self, v: Any) -> NDArray[Any]:
        return self.coefficients @ (self.R @ v)

    def __repr__(self) -> str:
        (m, k), n = self.C.shape, self.R.shape[1]
        return f"Cross({m}×{n}, k={k}, error={describe(self.error)}, queries={self.queries:,})"


class _Entries:
    """Checked, counted and cached reads of a matrix."""

    def __init__(self, f: Callable[..., Any], shape: tuple[int, int], stored: Any) -> None:
        self.f, self.shape, self.stored, self.count = f, shape, stored, 0
        self._lines: dict[tuple[int, int], NDArray[Any]] = {}

    def read(self, i: Indices, j: Indices) -> NDArray[Any]:
        values = to_host(as_floats(self.f(i, j), "what f returned"))
        if values.shape != i.shape:
            raise InputError(
                f"f must return one value for each of {i.size} pairs, not {values.shape}"
            )
        if not (finite := np.isfinite(values)).all():
            bad = finite.argmin()
            raise InputError(f"f({i[bad]}, {j[bad]}) is {values[bad]}: entries must be finite")
        self.count += values.size
        return values

    def line(self, axis: int, index: int) -> NDArray[Any]:
        """A whole row (axis 0) or column (axis 1)."""
        if (axis, index) not in self._lines:
            along = np.arange(self.shape[1 - axis])
            pair = np.full_like(along, index), along
            self._lines[axis, index] = np.array(self.read(*(pair[::-1] if axis else pair)))
        return self._lines[axis, index]

    def lines(self, axis: int, indices: Any) -> NDArray[Any]:
        found = [self.line(axis, int(index)) for index in indices]
        return np.array(found).reshape(len(found), self.shape[1 - axis])


class _Skeleton:
    """A ≈ left.T @ right, exact on `picks`: grown pivot by pivot, and improved by maxvol."""

    def __init__(self, entries: _Entries, seeds: tuple[Indices, Indices], rng: Any) -> None:
        self.entries, self.seeds, self.rng = entries, seeds, np.random.default_rng(rng)
        self.picks: tuple[list[int], list[int]] = [], []
        self.factors = [np.empty((0, size), np.float32) for size in entries.shape]
        self.largest = 0.0

    def probe(self) -> tuple[float, float]:
        """Read fresh entries to guide the next pivots; return the error and the norm they show."""
        entries, (m, n), k = self.entries, self.entries.shape, len(self.picks[0])
        left, right = (factor[:k] for factor in self.factors)
        count = max(_LEAST_PROBES, 2 * (m + n))
        if entries.stored is not None:
            return self._scan(entries.stored, left, right)
        # Every row and every column is probed.
        i, j = (
            np.repeat(np.arange(size), count // size + (self.rng.permutation(size) < count % size))
            for size in (m, n)
        )
        self.rng.shuffle(j)
        self.places = np.append(i, self.seeds[0]), np.append(j, self.seeds[1])
        values = entries.read(*self.places)
        self.rest = values.astype(np.result_type(values, left, right))
        left, right = np.ascontiguousarray(left.T), np.ascontiguousarray(right.T)
        for tile in tiles(values.size if k else 0, 4096):
            i, j = (places[tile] for places in self.places)
            self.rest[tile] -= np.einsum("ik,ik->i", left.take(i, axis=0), right.take(j, axis=0))
        self.largest = max(self.largest, float(abs(values).max()))
        weights = np.where(np.arange(values.size) < count, m * n / count, 1.0)
        unit = self.largest or 1.0
        whole, rest = (weights * abs(x / unit) ** 2 for x in (values, self.rest))
        total = whole.sum() or 1.0
        error = math.sqrt(rest.sum() / total)
        spread = np.linalg.norm(rest - error**2 * whole) / total / (2 * error or 1.0)
        return Estimate(error, spread), math.sqrt(total) * unit

    def _scan(
        self, A: NDArray[Any], left: NDArray[Any], right: NDArray[Any]
    ) -> tuple[float, float]:
        """A stored matrix is checked in full, and the worst entry of each row guides the pivots."""
        m, n = A.shape
        if not self.largest:
            self.largest = max(float(abs(A[tile]).max()) for tile in tiles(m, 2**17 // n))
        unit, whole, rest = self.largest or 1.0, 0.0, 0.0
        worst, self.rest = np.empty(m, np.intp), np.empty(m, A.dtype)
        for tile in tiles(m, max(2**17 // n, 16)):
            part = A[tile] - left[:, tile].T @ right
            worst[tile] = abs(part).argmax(axis=1)
            self.rest[tile] = part[np.arange(len(part)), worst[tile]]
            whole += float(np.linalg.norm(A[tile] / unit)) ** 2
            rest += float(np.linalg.norm(part / unit)) ** 2
        self.places = np.arange(m), worst
        return math.sqrt(rest / (whole or 1.0)), math.sqrt(whole) * unit

    def _residual(self, axis: int, index: int) -> NDArray[Any]:
        k, here, there = len(self.picks[0]), self.factors[axis], self.factors[1 - axis]
        line = self.entries.line(axis, index) - here[:k, index] @ there[:k]
        line[self.picks[1 - axis]] = 0
        return line

    def add_pivot(self) -> float:
        """Pivot on the worst probe's column; return the norm of the new term, or 0 for none."""
        k, best = len(self.picks[0]), int(abs(self.rest).argmax())
        floor = 8 * (k + 1) ** 0.5 * np.finfo(self.rest.dtype).eps * self.largest
        if abs(self.rest[best]) <= floor:
            return 0.0
        i = int(abs(self._residual(1, int(self.places[1][best]))).argmax())
        row = self._residual(0, i)
        j = int(abs(row).argmax())
        if abs(row[j]) <= floor:
            return 0.0
        self.largest = max(self.largest, float(abs(row[j])))
        column = self._residual(1, j) / row[j]
        for axis, (index, line) in enumerate(((i, column), (j, row))):
            factor, dtype = self.factors[axis], np.result_type(self.factors[axis], row, column)
            if len(factor) == k or factor.dtype != dtype:
                size = 16 * (k + 4) * line.size * dtype.itemsize
                require_memory(size, f"a cross of rank {k + 1}", "lower k or raise tol")
                self.factors[axis] = np.empty((2 * k + 8, line.size), dtype)
                self.factors[axis][:k] = factor[:k]
            self.factors[axis][k] = line
            self.picks[axis].append(index)
        self.rest = self.rest - column.take(self.places[0]) * row.take(self.places[1])
        self.rest[(self.places[0] == i) | (self.places[1] == j)] = 0
        return float(np.linalg.norm(column) * np.linalg.norm(row / row[j]) * abs(row[j]))

    def improve(self) -> None:
        """Alternate maxvol on the columns and on the rows, until neither changes."""
        rows, columns = (np.array(picks, np.intp) for picks in self.picks)

        def dominant(lines: NDArray[Any], start: Indices) -> Any:
            # A basis that is unitary on the picks, by a rotation, which loses nothing.
            U, values, _ = np.linalg.svd(lines[:, start] / self.largest)
            basis = U.conj().T @ lines
            basis /= self.largest * np.maximum(values, epsilon(lines) * values[0])[:, None]
            return dominant_rows(basis.T, _DOMINANCE, start=start)

        for _ in range(_SWEEPS):
            before = rows
            columns = dominant(self.entries.lines(0, rows), columns).rows
            rows, coefficients, _ = dominant(self.entries.lines(1, columns), rows)
            if np.array_equal(before, rows):
                break
        self.picks = rows.tolist(), columns.tolist()
        self.factors = [coefficients.T, self.entries.lines(0, rows)]


def _as_entries(A: Any, shape: Any) -> _Entries:
    if not callable(A):
        if is_sparse(A) or shape is not None:
            raise InputError("cross takes a dense array, or a function with shape=; see also cur")
        A = to_host(as_matrix(A, "A"))
        require_finite(A, "A")
        return _Entries(lambda i, j: A[i, j], A.shape, A)
    sizes = tuple(shape) if np.ndim(shape) == 1 else ()
    if len(sizes) != 2 or not all(isinstance(s, numbers.Integral) and int(s) > 0 for s in sizes):
        raise InputError(f"a function needs shape=(rows, columns), both positive, not {shape!r}")
    m, n = map(int, sizes)
    require_memory(200 * (m + n), f"a cross of a {m:,}×{n:,} matrix", "use a coarser grid")
    entries = _Entries(A, (m, n), None)
    if m * n <= 2 * _LEAST_PROBES:
        stored = entries.read(*np.divmod(np.arange(m * n), n)).reshape(m, n)
        return _Entries(lambda i, j: stored[i, j], (m, n), stored)
    return entries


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

    A function is asked for O(k(m + n)) entries. A feature so small that none of them touches it,
    such as one spike, cannot be seen: name it in `seeds`. A stored matrix is checked in full.

    Args:
        A: A dense array, or a function f(i, j) from two vectors of indices to those entries.
        k: The rank.
        tol: Stop at this relative error in the Frobenius norm.
        shape: (m, n), for a function.
        seeds: Pairs (i, j) of entries that are known to matter.
        rng: The seed of the entries that are sampled.
    """
    entries = _as_entries(A, shape)
    (m, n), seeds = entries.shape, np.asarray(seeds)
    check_size(k, tol, min(m, n))
    if seeds.size and seeds.shape[1:] != (2,):
        raise InputError("seeds must be a list of pairs (row, column)")
    for axis, size in enumerate((m, n)):
        as_indices(seeds.reshape(-1, 2)[:, axis], size, "seeds")
    skeleton = _Skeleton(entries, tuple(seeds.reshape(-1, 2).T.astype(np.intp)), rng)
    (error, norm), most, reason = skeleton.probe(), k or min(m, n), ""
    while not reason:
        before = len(skeleton.picks[0])
        while len(skeleton.picks[0]) < most and skeleton.add_pivot() > (tol or 0) * norm / 2:
            pass
        if count := len(skeleton.picks[0]):
            if count > before:
                skeleton.improve()
            error, norm = skeleton.probe()
        if tol is not None and count and error + 2 * getattr(error, "standard_error", 0) <= tol:
            reason = "tol"
        elif count in (most, before):
            reason = "k" if count == k else "rank"
        elif tol:
            norm *= min(tol / error, 1) if error else 1
    rows, columns = (np.array(picks, np.intp) for picks in skeleton.picks)
    C, R = entries.lines(1, columns).T, entries.lines(0, rows)
    queries = entries.count if entries.stored is None else m * n
    return Cross(rows, columns, C, R, skeleton.factors[0].T, error, queries, reason)
