"""Tensor-train cross approximation of a function on a grid."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, squared_norms
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.threads import serial_blas
from colsel.linalg.maxvol import dominant_rows
from colsel.tensor.checks import as_count, as_entries, as_shape
from colsel.tensor.queries import OutOfQueries, Queries
from colsel.tensor.train import TensorTrain, advance, evaluate, sample

_PROBES = 48
_MOST_SPARE = 64
_FIRST_CAP = 24
_LEAST_WEIGHT = 1e-4
_MARGIN = 100
_MOST_HELD_OUT = 2**16


def _rms(values: Array, axis: int | None = None) -> Any:
    """The root mean square, free of overflow and underflow."""
    sizes = abs(values)
    largest = np.maximum(sizes.max(axis=axis), np.finfo(float).tiny)
    return largest * np.sqrt(np.mean((sizes / largest) ** 2, axis=axis))


def _ratio(residual: float, size: float) -> float:
    return float(residual / size) if size else math.inf if residual else 0.0


class _Sweep(NamedTuple):
    cores: list[Array]
    capped: bool


class _Cross:
    """Sweeps in alternate directions, and the pivots that each leaves for the next.

    A pivot is stored as a whole multi-index that is zero outside its own modes, so a row and a
    column add up to an entry, whichever way the sweep runs.
    """

    def __init__(self, queries: Queries, seeds: Indices, rng: np.random.Generator) -> None:
        self.seeds = seeds
        self.queries, self.rng, self.shape = queries, rng, queries.shape
        self.forward = True
        self.spare = 1
        """How many columns must add nothing to a basis before it is trusted."""
        self.origin = np.zeros((1, len(self.shape)), np.intp)
        self.columns = [self.origin[:0]] * len(self.shape)
        self.points = self.origin[:0]

    def uniform(self, count: int) -> Indices:
        """Entries drawn uniformly."""
        return self.rng.integers(self.shape, size=(count, len(self.shape)))

    def sweep(self, worst: Indices, threshold: float, typical: float, cap: int) -> _Sweep:
        """Build each core in turn from the fibres between its row and column pivots.

        Each row is weighted by how much the cores so far draw on it. Pivots then lie where the
        bulk of the entries do, not in the far corners of the grid, and lower ranks suffice.
        Seeds add weight of their own.
        """
        modes = range(len(self.shape))[:: 1 if self.forward else -1]
        if (wanted := 4 * (cap + self.spare) - len(self.points)) > 0:
            self.points = np.concatenate([self.points, self.uniform(wanted)])
        candidates = np.concatenate([worst, self.points])
        rows, cores, capped = self.origin, [], False
        triangle: Array = np.ones((1, 1))
        reach = np.ones((len(self.seeds), 1))  # how each seed draws on the rows
        met = list(self.columns)
        for mode in modes[:-1]:
            n = self.shape[mode]
            met[mode], candidates[:, mode] = rows, 0
            columns = np.concatenate([self.columns[mode], candidates])
            columns = columns[np.sort(np.unique(self.queries.keys(columns), return_index=True)[1])]
            shares = np.tile(squared_norms(triangle, 0), (n, 1))
            np.add.at(shares, self.seeds[:, mode], abs(reach) ** 2 * n / (_PROBES + len(reach)))
            weights = np.sqrt(shares.T).reshape(-1, 1)
            weights = np.maximum(weights / _rms(weights), _LEAST_WEIGHT)
            basis, cut = self._basis(rows, weights, mode, columns, threshold, typical, cap)
            picks, coefficients, _ = dominant_rows(basis, tol=1.5)
            core = (coefficients * weights[picks, 0] / weights).reshape(len(rows), n, -1)
            spanned = (triangle @ core.reshape(len(rows), -1)).reshape(-1, len(picks))
            with serial_blas():
                triangle = np.asarray(np.linalg.qr(spanned, mode="r")) / math.sqrt(n)
            cores.append(core)
            reach = advance(reach, core, self.seeds[:, mode])
            rows, capped = rows[picks // n], capped or cut
            rows[:, mode] = picks % n
        met[modes[-1]] = rows
        cores.append(self.queries.fibres(rows, modes[-1], self.origin).reshape(len(rows), -1, 1))
        if not self.forward:
            cores = [core.T for core in reversed(cores)]
        self.columns, self.forward = met, not self.forward
        return _Sweep([np.ascontiguousarray(core) for core in cores], capped)

    def _basis(
        self,
        rows: Indices,
        weights: Array,
        mode: int,
        columns: Indices,
        threshold: float,
        typical: float,
        cap: int,
    ) -> tuple[Array, bool]:
        """A basis of the fibres, with columns added until some prove spare; and if `cap` cut it."""
        height, known = len(weights), len(self.columns[mode])
        width = known + 1 + self.spare if known else len(rows) + self.spare
        most = min(len(columns), min(cap, height) + self.spare)
        block = np.empty((height, 0))
        while True:
            width = min(width, most)
            require_memory(64 * height * width, "a core of the train", "lower max_rank")
            new = weights * self.queries.fibres(rows, mode, columns[block.shape[1] : width])
            scales = np.maximum(_rms(new, 0), max(typical, np.finfo(float).tiny))
            block = np.concatenate([block, new / scales], axis=1)
            with serial_blas():
                U, values, _ = np.linalg.svd(block, full_matrices=False)
            floor = max(threshold * math.sqrt(height), 4 * self.queries.epsilon * values[0])
            rank = max(int(np.count_nonzero(values > floor)), 1)
            if rank + self.spare <= width or width == most or rank == height <= cap:
                return U[:, : min(rank, cap)], rank > cap
            width = rank + self.spare + width // 4

    def affordable(self, cap: int, budget: int) -> int:
        """The largest cap on the ranks, up to `cap`, at which a sweep surely fits in `budget`."""
        sizes = np.array(self.shape if self.forward else self.shape[::-1], float)
        before = np.cumsum(np.log(sizes)) - np.log(sizes)
        after = np.log(sizes).sum() - before - np.log(sizes)
        caps = np.arange(1, cap + 1)[:, None]
        rows = np.exp(np.minimum(np.minimum(before, after + np.log(sizes)), np.log(caps)))
        columns = np.exp(np.minimum(after, np.log(caps + self.spare)))
        return int(np.count_nonzero(np.round((rows * columns) @ sizes) <= budget))

    def measure(self, cores: list[Array], count: int) -> tuple[float, Indices]:
        """The relative error on `count` fresh entries, and the worst of them.

        Some are drawn where the train is large and weighted down to match, so that the
        estimate also sees a peak that uniform draws would miss.
        """
        if math.prod(self.shape) <= count:
            entries = np.indices(self.shape).reshape(len(self.shape), -1).T
            size = 0.0
        else:
            with serial_blas():
                entries, size = sample(cores, min(count // 4, 128), self.rng)
            entries = entries if size else entries[:0]
            share = len(entries) / count
            entries = np.concatenate([entries, self.uniform(count - len(entries))])
        values, fitted = self.queries.entries(entries), evaluate(cores, entries)
        weights = 1 / np.hypot((1 - share) ** 0.5, share**0.5 * abs(fitted) / size) if size else 1
        misses, values = abs(values - fitted) * weights, abs(values) * weights
        error = _ratio(_rms(misses), _rms(values))
        worst = entries[np.argsort(-misses)[: _PROBES // 4]]
        if math.prod(self.shape) <= count:
            return error, worst
        if not 0 < error < math.inf:
            return Estimate(error, 0.0 if values.any() or size else math.inf), worst
        spread = np.std((misses / _rms(misses)) ** 2 - (values / _rms(values)) ** 2)
        return Estimate(error, error * spread / (2 * math.sqrt(count))), worst


def tt_cross(
    f: Callable[[Indices], Any],
    shape: Any,
    *,
    tol: float = 1e-8,
    max_rank: int | None = None,
    max_queries: int = 10_000_000,
    pivots: Any = (),
    held_out: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> TensorTrain:
    """Approximate the tensor with entries `f(indices)` by a train, from few of them.

    Ranks adapt to `tol`. With d modes of size n and ranks r it asks for a small multiple of
    d·n·r² entries, none of them twice.

    Args:
        f: Takes a (batch, d) array of indices and returns a real or complex value for each row.
        shape: The size of each mode.
        tol: The relative error to reach, in the Frobenius norm.
        max_rank: The most that any rank may be.
        max_queries: The most entries to ask for, the held-out ones included.
        pivots: Multi-indices to start from. Give the place of any feature too narrow to be
            found by chance, such as a spike.
        held_out: How many fresh entries measure the error. By default 256 or a twentieth
            of the queries made, and more once a test has failed badly.
        rng: A seed or a NumPy generator.
        progress: Whether to show a bar. By default one appears on a terminal for long work.

    Returns:
        The train. Look at `converged`: a limit may have stopped it short of `tol`.
    """
    if not callable(f):
        raise InputError("f must be a function; for an array T, pass lambda i: T[tuple(i.T)]")
    shape, rng = as_shape(shape), np.random.default_rng(rng)
    check_size(1, tol, 1)
    if tol is None:
        raise InputError("tol must be a number; give tol=0 to go as far as the limits allow")
    budget = as_count(max_queries, "max_queries")
    limit = budget if max_rank is None else as_count(max_rank, "max_rank")
    held_out = None if held_out is None else as_count(held_out, "held_out")
    seeds = as_entries(pivots, shape, "pivots")
    require_memory(128 * sum(shape), f"a train of shape {shape}", "split its largest modes")
    with progress_bar(progress, None, "query") as report:
        cross = _Cross(Queries(f, shape, budget, rng, report), seeds, rng)
        cores, error, reason = _search(cross, tol, limit, held_out)
    cores = [core.astype(cross.queries.dtype, copy=False) for core in cores]
    return TensorTrain(cores, error, cross.queries.count, reason == "reached tol", reason)


def _search(
    cross: _Cross, tol: float, max_rank: int, held_out: int | None
) -> tuple[list[Array], float, str]:
    """Sweep until fresh entries confirm `tol`; return the cores, their error and why it ended.

    Probes steer the sweeps, so they never count towards the reported error.
    """
    queries, budget, seeds = cross.queries, cross.queries.budget, cross.seeds
    total = math.prod(cross.shape)

    def test_size(made: int) -> int:
        return held_out or min(max(made // 20, min(256, max(budget // 8, 8))), _MOST_HELD_OUT)

    reserve = 0 if total <= budget else test_size(budget)
    probes = np.concatenate([seeds, cross.uniform(min(_PROBES, budget // 16 + 1))])
    if reserve and not cross.affordable(1, budget - reserve - len(probes)):
        raise InputError(
            f"max_queries = {budget} is too few for a train of rank 1 and a test of it: "
            f"allow at least {4 * (sum(cross.shape) + len(seeds)) + 2 * (held_out or 16)}"
        )
    queries.budget = budget - reserve
    values = queries.entries(probes)
    typical, misses = _rms(values[len(seeds) :]), abs(values)
    threshold = tol / (_MARGIN * math.sqrt(len(cross.shape)))
    cap, stalls, doubt, best, lowest = _FIRST_CAP, 0, 1, None, math.inf
    while True:
        cap = min(cap, max_rank)
        allowed = cross.affordable(cap, queries.budget - queries.count) if reserve else cap
        try:
            worst = probes[np.argsort(-misses)[: cross.spare + 1]]
            held = max(len(core) for core in best) if best else 1
            cores, capped = cross.sweep(worst, threshold, typical, min(max(allowed, held), cap))
            misses = abs(values - evaluate(cores, probes))
            if _ratio(_rms(misses), _rms(values)) <= tol:
                queries.budget = budget
                error, failed = cross.measure(
                    cores, min(test_size(doubt * queries.count), max(budget - queries.count, 1))
                )
                queries.budget = budget - reserve
                if isinstance(error, Estimate) and math.isinf(error.standard_error):
                    return cores, error, "every entry seen is zero: give pivots"
                if error + 2 * getattr(error, "standard_error", 0) <= tol:
                    return cores, error, "reached tol"
                if queries.count > queries.budget:
                    return cores, error, "reached max_queries"
                if error > 1e3 * tol:  # a rare region was missed, so there may be rarer ones
                    doubt = 30
                probes = np.concatenate([probes, failed])
                values = queries.entries(probes)
                misses = abs(values - evaluate(cores, probes))
        except OutOfQueries:
            reason = "reached max_queries"
            break
        miss = _rms(misses)
        if best is not None:
            lowest = _rms(values - evaluate(best, probes))
        stalls = 0 if miss < lowest / 2 or (capped and allowed == cap < max_rank) else stalls + 1
        if best is None or miss < lowest:
            best = cores
        if stalls >= (2 if capped else 5):
            limit = "max_queries" if allowed < cap else "max_rank"
            reason = f"reached {limit}" if capped else "the error stopped falling"
            break
        if capped:
            cap = 2 * cap if allowed == cap else cap
        elif miss > 1e3 * tol * _rms(values) or stalls:
            cross.spare = min(3 * cross.spare, _MOST_SPARE)
            threshold /= 8 if stalls else 1
    assert best is not None
    queries.budget = budget
    error = cross.measure(best, min(test_size(queries.count), reserve or total))[0]
    met = error + 2 * getattr(error, "standard_error", 0) <= tol
    return best, error, "reached tol" if met else reason
