"""Tensor-train cross approximation of a function on a grid."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.seeds import seeded
from colsel.tensor.checks import as_count, as_entries, as_shape
from colsel.tensor.queries import OutOfQueries, Queries
from colsel.tensor.sweeps import PROBES, Demand, Sweeper, rms
from colsel.tensor.train import TensorTrain, evaluate
from colsel.tensor.validation import Checker, Verdict, diagonal, ratio

_DEFAULT_QUERIES = 10_000_000
"""What the fit may ask for by default, and its check again. The cache then takes 320 MB."""

_CHECK_PART = 8
"""One in so many of a given `max_queries` is kept back for the last check."""

_FIRST_CAP = 24
"""The first cap on the ranks. It doubles while it binds, so noise is not chased to full rank."""

_MARGIN = 100
"""Singular values are kept down to this far under `tol`, since interpolation magnifies the rest."""

_FAR_OFF = 1e3
"""An error so many times `tol` means that a direction was missed, not merely cut too soon."""

_RIVALS = 4
"""How many of the last sweeps compete for the result, when none has met `tol`."""

_MOST_SPARE = 64
"""The most spare columns for a basis. Past that, the entries that fail a check find more."""


class _Probes:
    """Entries that steer the sweeps, and so are no part of the sample that measures the error."""

    def __init__(self, sweeper: Sweeper, seeds: Indices, count: int) -> None:
        self.queries = sweeper.queries
        parts = [seeds, diagonal(sweeper.shape, count), sweeper.uniform(count)]
        self.entries = np.concatenate(parts)
        self.random = np.arange(len(self.entries) - count, len(self.entries))
        self.bulk = np.concatenate([np.arange(len(seeds)), self.random])

    def values(self) -> Array:
        return self.queries.entries(self.entries)

    def misses(self, cores: list[Array] | None) -> Array:
        if cores is None:
            return abs(self.values())
        return abs(self.values() - evaluate(cores, self.entries))

    def heeded(self, limited: bool) -> Indices:
        """Which probes count. While a limit cuts the ranks, only the mean error can be saved."""
        return self.bulk if limited else np.arange(len(self.entries))


def _search(
    sweeper: Sweeper, checker: Checker, probes: _Probes, seeds: Indices, tol: float, max_rank: int
) -> tuple[list[Array], Verdict, str]:
    """Sweep until fresh entries confirm `tol`; return the cores, their test and why it ended."""
    queries = sweeper.queries
    sweeper.typical = rms(probes.values()[probes.random])
    misses = probes.misses(None)
    best: list[Array] | None = None
    recent: deque[list[Array]] = deque(maxlen=_RIVALS)
    cap = _FIRST_CAP
    capped = True
    stalls = 0
    while True:
        # Sweep, with ranks that the limits allow.
        cap = min(cap, max_rank)
        allowed = cap
        if checker.reserve:
            allowed = sweeper.affordable(cap, queries.budget - queries.count)
        at_limit = allowed < cap or cap == max_rank
        heeded = probes.heeded(capped and at_limit)
        worst = probes.entries[heeded[np.argsort(-misses[heeded])[: sweeper.spare + 1]]]
        reached = max(len(core) for core in best) if best else 1
        demand = Demand(seeds) if capped and at_limit else None
        try:
            cores, capped = sweeper.sweep(worst, min(max(allowed, reached), cap), demand)
        except OutOfQueries:
            reason = "reached max_queries"
            break
        recent.append(cores)
        misses = probes.misses(cores)

        # Check it. A stall may mean that all probes lie in the tails of a peak, which that finds.
        if ratio(rms(misses), rms(probes.values())) <= tol or (stalls == 2 and not capped):
            verdict = checker.check(cores, probes.entries, tol)
            if verdict.excess(tol) <= 1:
                return cores, verdict, "reached tol"
            if not queries.largest:
                return cores, verdict, "every entry seen is zero: give pivots"
            if queries.count > queries.budget:
                return cores, verdict, "reached max_queries"
            if verdict.excess(tol) > _FAR_OFF:
                checker.thoroughness = 5
            probes.entries = np.concatenate([probes.entries, verdict.failed])
            misses = probes.misses(cores)

        # Keep the best train, and give up after several sweeps that do not halve its error.
        heeded = probes.heeded(capped and at_limit)
        miss = rms(misses[heeded])
        lowest = rms(probes.misses(best)[heeded]) if best else math.inf
        if best is None or miss < lowest:
            best = cores
        if miss < lowest / 2 or (capped and not at_limit):
            stalls = 0
        else:
            stalls += 1
        if capped and stalls >= 2:
            reason = "reached max_queries" if allowed < cap else "reached max_rank"
            break
        if stalls >= 5:
            reason = "the error stopped falling"
            break

        # Let the next sweep reach further.
        if capped and allowed == cap:
            cap *= 2
        if not capped and (stalls or miss > _FAR_OFF * tol * rms(probes.values())):
            sweeper.spare = min(3 * sweeper.spare, _MOST_SPARE)
        if not capped and stalls:
            sweeper.threshold /= 8

    # The probes may lie where the function is small, so they do not have the last word.
    assert best is not None
    best = checker.best_of([best, *(cores for cores in recent if cores is not best)])
    verdict = checker.check(best, probes.entries, None)
    return best, verdict, "reached tol" if verdict.excess(tol) <= 1 else reason


def tt_cross(
    f: Callable[[Indices], Any],
    shape: Any,
    *,
    tol: float = 1e-8,
    max_rank: int | None = None,
    max_queries: int | None = None,
    pivots: Any = (),
    held_out: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> TensorTrain:
    """Approximate the tensor with entries `f(indices)` by a train, from few of them.

    Ranks adapt to `tol`. With d modes of size n and ranks r it asks for a small multiple of
    d·n·r² entries, none of them twice, and checks the train on as many fresh ones.

    Args:
        f: Takes a (batch, d) array of indices and returns a real or complex value for each row.
        shape: The size of each mode.
        tol: The relative error to reach, in the Frobenius norm. A search for the worst entry
            must also find none that is off by over 100·tol times the largest.
        max_rank: The most that any rank may be.
        max_queries: The most entries to ask for, with at least an eighth kept for the check.
            By default the fit may take 10⁷, and the check as many again.
        pivots: Multi-indices to start from. Give the place of any spike that has no tails
            to lead to it.
        held_out: How many uniform entries check the train. By default as many as the fit used,
            and at least 50,000. Up to half as many again are drawn where the train is large.
        rng: A seed or a NumPy generator.
        progress: Whether to show a bar. By default one appears on a terminal for long work.

    Returns:
        The train. Look at `converged`: a limit may have stopped it short of `tol`.

    Examples:
        >>> import numpy as np
        >>> from colsel.tensor import tt_cross
        >>> train = tt_cross(lambda at: np.sin(at.sum(axis=1) / 10), [20] * 6, rng=0)
        >>> train.converged, train.ranks
        (True, (1, 2, 2, 2, 2, 2, 1))
    """
    if not callable(f):
        raise InputError("f must be a function; for an array T, pass lambda i: T[tuple(i.T)]")
    shape = as_shape(shape)
    check_size(1, tol, 1)
    if tol is None:
        raise InputError("tol must be a number; give tol=0 to go as far as the limits allow")
    if max_queries is None:
        budget = 2 * _DEFAULT_QUERIES
        reserve = _DEFAULT_QUERIES
    else:
        budget = as_count(max_queries, "max_queries")
        reserve = max(budget // _CHECK_PART, 8)
    max_rank = budget if max_rank is None else as_count(max_rank, "max_rank")
    if held_out is not None:
        held_out = as_count(held_out, "held_out")
    seeds = as_entries(pivots, shape, "pivots")
    require_memory(128 * sum(shape), f"a train of shape {shape}", "split its largest modes")

    rng = seeded(rng)
    with progress_bar(progress, None, "query") as report:
        queries = Queries(f, shape, budget, rng, report)
        sweeper = Sweeper(queries, tol / (_MARGIN * math.sqrt(len(shape))), rng)
        checker = Checker(sweeper, held_out, reserve)
        probes = _Probes(sweeper, seeds, min(PROBES, budget // 32 + 1))
        if checker.reserve and not sweeper.affordable(1, queries.budget - len(probes.entries)):
            raise InputError(
                f"max_queries = {budget} is too few for a train of rank 1 and a test of it: "
                f"allow at least {4 * (sum(shape) + len(seeds)) + 2 * (held_out or 16)}"
            )
        cores, verdict, reason = _search(sweeper, checker, probes, seeds, tol, max_rank)
    return TensorTrain(
        [core.astype(queries.dtype, copy=False) for core in cores],
        verdict.error,
        queries.count,
        converged=reason == "reached tol",
        stop_reason=reason,
        feature_share=verdict.feature_share,
    )
