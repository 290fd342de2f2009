"""Tensor-train cross approximation of a function on a grid."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, squared_norms
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.threads import serial_blas
from colsel.linalg.maxvol import dominant_rows
from colsel.linalg.qr import triangle_of
from colsel.tensor.checks import as_count, as_entries, as_shape
from colsel.tensor.queries import OutOfQueries, Queries
from colsel.tensor.train import TensorTrain, advance, evaluate
from colsel.tensor.validation import Verdict, check_all, check_some, diagonal, ratio, rms

_PROBES = 48
_MOST_SPARE = 64
_FIRST_CAP = 24
_LEAST_WEIGHT = 1e-4
_MARGIN = 100
_MOST_HELD_OUT = 2**16
_LEAST_WALKERS, _MOST_WALKERS = 12, 1024


class _Sweep(NamedTuple):
    cores: list[Array]
    capped: bool


class _Demand:
    """How much the cores so far draw on each row pivot, over the whole grid and at the seeds.

    Rows weighted by it put pivots where the bulk of the entries lie. That neglects the corners,
    but gives a far lower mean error when a limit holds the ranks down.
    """

    def __init__(self, seeds: Indices) -> None:
        self.seeds, self.reach = seeds, np.ones((len(seeds), 1))
        self.triangle: Array = np.ones((1, 1))

    def weights(self, mode: int, n: int) -> Array:
        shares = np.tile(squared_norms(self.triangle, 0), (n, 1))
        np.add.at(
            shares, self.seeds[:, mode], abs(self.reach) ** 2 * n / (_PROBES + len(self.seeds))
        )
        weights = np.sqrt(shares.T).reshape(-1, 1)
        return np.maximum(weights / rms(weights), _LEAST_WEIGHT)

    def add(self, mode: int, core: Array) -> None:
        spanned = (self.triangle @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
        with serial_blas():
            self.triangle = triangle_of(spanned) / math.sqrt(core.shape[1])
        self.reach = advance(self.reach, core, self.seeds[:, mode])


class _Cross:
    """Sweeps in alternate directions, and the pivots that each leaves for the next.

    A pivot is stored as a whole multi-index that is zero outside its own modes, so a row and a
    column add up to an entry, whichever way the sweep runs.
    """

    def __init__(self, queries: Queries, rng: np.random.Generator) -> None:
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

    def sweep(
        self, worst: Indices, threshold: float, typical: float, cap: int, demand: _Demand | None
    ) -> _Sweep:
        """Build each core in turn from the fibres between its row and column pivots."""
        modes = range(len(self.shape))[:: 1 if self.forward else -1]
        if (wanted := 4 * (cap + self.spare) - len(self.points)) > 0:
            self.points = np.concatenate([self.points, self.uniform(wanted)])
        candidates = np.concatenate([worst, self.points])
        rows, cores, capped = self.origin, [], False
        met = list(self.columns)
        for mode in modes[:-1]:
            n = self.shape[mode]
            met[mode], candidates[:, mode] = rows, 0
            columns = np.concatenate([self.columns[mode], candidates])
            columns = columns[np.sort(np.unique(self.queries.keys(columns), return_index=True)[1])]
            weights = demand.weights(mode, n) if demand else np.ones((len(rows) * n, 1))
            basis, cut = self._basis(rows, weights, mode, columns, threshold, typical, cap)
            picks, coefficients, _ = dominant_rows(basis, tol=1.5)
            cores.append((coefficients * weights[picks, 0] / weights).reshape(len(rows), n, -1))
            if demand:
                demand.add(mode, cores[-1])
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
            scales = np.maximum(rms(new, 0), max(typical, np.finfo(float).tiny))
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

    def check(self, cores: list[Array], count: int, doubt: int) -> Verdict:
        """Test on `count` entries and by a search, or on all entries if that costs little more."""
        queries, total, length = self.queries, math.prod(self.shape), sum(self.shape)
        effort = doubt * max(queries.count // 4, 4096)
        walkers = min(max(effort // length, _LEAST_WALKERS), _MOST_WALKERS)
        if total <= min(3 * (queries.count + count + walkers * length), queries.budget):
            return check_all(queries, cores)
        room = queries.budget - queries.count
        count = max(min(count, room), 1)
        walkers = min(walkers, max(room - count, 0) // length)
        # Pivots gather at kinks and edges, so walkers also start from them, completed at random.
        modes = np.repeat(np.arange(len(self.shape)), [len(pivots) for pivots in self.columns])
        chosen = self.rng.permutation(len(modes))[: walkers // 2]
        offsets = np.arange(len(self.shape)) - modes[chosen, None]
        own = offsets > 0 if self.forward else offsets < 0
        leads = np.where(own, np.concatenate(self.columns)[chosen], self.uniform(len(chosen)))
        return check_some(queries, cores, count, walkers, leads, self.rng)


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
        tol: The relative error to reach, in the Frobenius norm. A search for the worst entry
            must also find none that is off by over 100·tol times the largest.
        max_rank: The most that any rank may be.
        max_queries: The most entries to ask for, the held-out ones included.
        pivots: Multi-indices to start from. Give the place of any spike that has no tails
            to lead to it.
        held_out: How many random entries measure the error. By default 256 or a twentieth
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
        cross = _Cross(Queries(f, shape, budget, rng, report), rng)
        cores, error, reason = _search(cross, seeds, tol, limit, held_out)
    cores = [core.astype(cross.queries.dtype, copy=False) for core in cores]
    return TensorTrain(cores, error, cross.queries.count, reason == "reached tol", reason)


def _search(
    cross: _Cross, seeds: Indices, tol: float, max_rank: int, held_out: int | None
) -> tuple[list[Array], float, str]:
    """Sweep until fresh entries confirm `tol`; return the cores, their error and why it ended.

    Probes steer the sweeps, so they never count towards the reported error.
    """
    queries, budget = cross.queries, cross.queries.budget
    total = math.prod(cross.shape)

    def test_size(made: int) -> int:
        return held_out or min(max(made // 20, min(256, max(budget // 8, 8))), _MOST_HELD_OUT)

    walks = min(_LEAST_WALKERS, budget // (32 * sum(cross.shape))) * sum(cross.shape)
    reserve = 0 if total <= budget else test_size(budget) + walks
    count = min(_PROBES, budget // 32 + 1)
    probes = np.concatenate([seeds, diagonal(cross.shape, count), cross.uniform(count)])
    if reserve and not cross.affordable(1, budget - reserve - len(probes)):
        raise InputError(
            f"max_queries = {budget} is too few for a train of rank 1 and a test of it: "
            f"allow at least {4 * (sum(cross.shape) + len(seeds)) + 2 * (held_out or 16)}"
        )
    queries.budget = budget - reserve
    values = queries.entries(probes)
    typical, misses = rms(values[-count:]), abs(values)
    bulk = np.r_[: len(seeds), len(probes) - count : len(probes)]
    threshold = tol / (_MARGIN * math.sqrt(len(cross.shape)))
    cap, stalls, doubt, best, lowest = _FIRST_CAP, 0, 1, None, math.inf
    capped = True
    while True:
        cap = min(cap, max_rank)
        allowed = cross.affordable(cap, queries.budget - queries.count) if reserve else cap
        try:
            # While a limit cuts the ranks, the mean error is all that can be saved.
            limited = capped and (allowed < cap or cap == max_rank)
            heeded = bulk if limited else np.arange(len(probes))
            worst = probes[heeded[np.argsort(-misses[heeded])[: cross.spare + 1]]]
            rank = min(max(allowed, max(len(core) for core in best) if best else 1), cap)
            demand = _Demand(seeds) if limited else None
            cores, capped = cross.sweep(worst, threshold, typical, rank, demand)
            misses = abs(values - evaluate(cores, probes))
            # A stall may mean that all probes lie in the tails of a peak, which a check finds.
            if ratio(rms(misses), rms(values)) <= tol or (stalls == 2 and not capped):
                queries.budget = budget
                verdict = cross.check(cores, test_size(doubt**2 * queries.count), doubt)
                queries.budget = budget - reserve
                if not queries.largest and verdict.excess(tol):
                    return cores, verdict.error, "every entry seen is zero: give pivots"
                if verdict.excess(tol) <= 1:
                    return cores, verdict.error, "reached tol"
                if queries.count > queries.budget:
                    return cores, verdict.error, "reached max_queries"
                if verdict.excess(tol) > 1e3:  # a rare region was missed: there may be rarer ones
                    doubt = 5
                probes = np.concatenate([probes, verdict.failed])
                values = queries.entries(probes)
                misses = abs(values - evaluate(cores, probes))
        except OutOfQueries:
            reason = "reached max_queries"
            break
        heeded = bulk if capped and (allowed < cap or cap == max_rank) else np.arange(len(probes))
        miss = rms(misses[heeded])
        if best is not None:
            lowest = rms(values[heeded] - evaluate(best, probes[heeded]))
        stalls = 0 if miss < lowest / 2 or (capped and allowed == cap < max_rank) else stalls + 1
        if best is None or miss < lowest:
            best = cores
        if stalls >= (2 if capped else 5):
            limit = "max_queries" if allowed < cap else "max_rank"
            reason = f"reached {limit}" if capped else "the error stopped falling"
            break
        if capped:
            cap = 2 * cap if allowed == cap else cap
        elif miss > 1e3 * tol * rms(values) or stalls:
            cross.spare = min(3 * cross.spare, _MOST_SPARE)
            threshold /= 8 if stalls else 1
    assert best is not None
    queries.budget = budget
    verdict = cross.check(best, test_size(queries.count), doubt)
    return best, verdict.error, "reached tol" if verdict.excess(tol) <= 1 else reason
