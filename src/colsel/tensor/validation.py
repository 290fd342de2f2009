"""Test a train against its function: on a sample, and by a search for its worst entries."""

import math
from typing import NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, largest
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.stopping import at_most
from colsel._base.threads import serial_blas, tiles
from colsel.linalg.sampled_error import (
    LEAST_CHECKED,
    WEIGHTED_DRAWS,
    ErrorSample,
    detectable_share,
)
from colsel.tensor.importance import Importance
from colsel.tensor.queries import Queries
from colsel.tensor.sweeps import Sweeper, rms
from colsel.tensor.train import advance, evaluate, expand

_KEPT = 12
"""How many of the worst entries of each test go on to steer the sweeps."""

_ENTRYWISE = 100
"""One entry may be off by this many times `tol`, relative to the largest entry."""

_PILOT = 1024
"""The draws of a quick test, and those that show how concentrated a train is."""

_FLAT = 8
"""A train is flat if most weighted draws are at most so many times as likely as uniform ones."""

_THINNED = 256
"""About how many of a batch of uniform entries are weighed. Weighing costs more than reading."""

_WEIGHTED_WORK = 2**34
"""The most multiplications for the weighted draws, about two seconds. One draw reads every core."""

_LEAST_WALKERS = 12
_MOST_WALKERS = 1024
"""A walker reads one fibre of each mode. Together they get about a quarter of the fit's queries."""

_BATCH = 2**15
"""The entries that are tested at once, so that their partial products stay in cache."""


def ratio(residual: float, size: float) -> float:
    """`residual` / `size`, where 0/0 is 0."""
    if size:
        return float(residual / size)
    return math.inf if residual else 0.0


def diagonal(shape: tuple[int, ...], count: int) -> Indices:
    """Up to `count` evenly spaced entries from the first corner to the last."""
    steps = np.linspace(0, 1, min(count, max(shape)))
    return np.outer(steps, np.subtract(shape, 1)).round().astype(np.intp)


class Verdict(NamedTuple):
    """The Frobenius error, the worst miss over the largest entry, and the worst entries."""

    error: float
    peak: float
    failed: Indices
    feature_share: float

    def excess(self, tol: float) -> float:
        """How many times too large the errors are."""
        return ratio(max(at_most(self.error), self.peak / _ENTRYWISE), tol)


class Checker:
    """Tests the trains of a `Sweeper`, and keeps back the queries that the last test needs."""

    def __init__(self, sweeper: Sweeper, held_out: int | None, reserve: int) -> None:
        self.sweeper = sweeper
        self.queries = sweeper.queries
        self.held_out = held_out
        self.budget = self.queries.budget
        self.spent = 0
        self.thoroughness = 1
        """Raised once a rare region has been missed, since there may be rarer ones."""

        length = sum(sweeper.shape)
        walks = min(_LEAST_WALKERS, self.budget // (32 * length)) * length
        self.reserve = max(reserve, held_out or 0) + walks
        if math.prod(sweeper.shape) <= self.budget:
            self.reserve = 0
        self.queries.budget = self.budget - self.reserve

    def check(self, cores: list[Array], known: Indices, tol: float | None) -> Verdict:
        """Test a train in full. With `tol` it may yet be improved, so a quick failure is enough."""
        queries = self.queries
        before = queries.count
        fitted = before - self.spent
        effort = self.thoroughness * max(fitted // 4, 4096)
        walkers = int(np.clip(effort // sum(queries.shape), _LEAST_WALKERS, _MOST_WALKERS))
        count = self.held_out or max(fitted, LEAST_CHECKED)
        total = math.prod(queries.shape)

        queries.budget = self.budget
        if total <= self.budget and total - before <= 2 * count:
            verdict = _check_all(queries, cores)
        else:
            # Some draws repeat an entry, or meet one that has been read.
            if total < 1000 * (count + before):
                fresh_share = min(count / (total - before), 0.5)
                count = math.ceil(-total * math.log1p(-fresh_share))
            verdict = self._check_some(cores, known, count, walkers, tol)
        queries.budget = self.budget - self.reserve
        self.spent += queries.count - before
        return verdict

    def best_of(self, trains: list[list[Array]]) -> list[Array]:
        """The train of least error in a quick test; the first, if there are no queries for that."""
        queries = self.queries
        before = queries.count
        size = min(2 * _PILOT, (self.budget - before) // (4 * len(trains)))
        if len(trains) == 1 or size < _PILOT // 4:
            return trains[0]
        queries.budget = self.budget
        errors = [
            _sample(queries, cores, Importance(cores), size, size, self.sweeper.rng)[0]
            for cores in trains
        ]
        self.spent += queries.count - before
        return trains[int(np.argmin(errors))]

    def _check_some(
        self, cores: list[Array], known: Indices, count: int, walkers: int, tol: float | None
    ) -> Verdict:
        queries = self.queries
        room = self.budget - queries.count
        if tol is not None:  # leave queries with which to mend a failure
            room = min(room, max(room // 2, self.reserve))
        limit = queries.count + room
        walkers = min(walkers, room // 2 // sum(queries.shape))
        with serial_blas():
            importance = Importance(cores)

        # A small sample and the search catch most failures, at a small part of the cost.
        quick = max(min(_PILOT, count, room // 8), 1)
        error, failed, share = _sample(queries, cores, importance, quick, quick, self.sweeper.rng)
        starts = self._starts(failed, walkers)
        remote, worst, missed = _walk(queries, cores, starts, self.sweeper.rng)
        misses = abs(queries.entries(known) - evaluate(cores, known))
        worst = max(worst, misses.max())
        peak = ratio(worst, queries.largest)
        if tol is None or max(error, peak / _ENTRYWISE) <= tol:
            room = max(limit - queries.count, 1)
            error, failed, share = _sample(
                queries, cores, importance, count, room, self.sweeper.rng
            )

        # Searched and known entries are no sample. They prove only their own part of the error.
        missed = max(missed, worst) * math.exp(-np.log(queries.shape).sum() / 2)
        proven = ratio(missed, max(importance.tails.rms, missed))
        if proven > error:
            error = Estimate(proven, proven)
        if not queries.largest:
            error = Estimate(0.0, math.inf)
        return Verdict(error, peak, np.concatenate([failed, remote]), share)

    def _starts(self, failed: Indices, walkers: int) -> Indices:
        """Where the walkers begin: half at corners, failures and pivots, and half at random."""
        sweeper = self.sweeper
        leads = [diagonal(sweeper.shape, 3), failed[: walkers // 8], sweeper.leads(walkers // 2)]
        chosen = np.concatenate(leads)[: walkers // 2]
        return np.concatenate([chosen, sweeper.uniform(walkers - len(chosen))])


def _check_all(queries: Queries, cores: list[Array]) -> Verdict:
    """The exact errors."""
    total = math.prod(queries.shape)
    require_memory(64 * total, "a test of every entry", "lower max_queries")
    values = np.concatenate([queries.flat(part) for part in tiles(total, 8 * _BATCH)])
    misses = abs(values - expand(cores).ravel())
    worst = np.transpose(np.unravel_index(largest(misses, _KEPT), queries.shape))
    error = ratio(rms(misses), rms(values))
    return Verdict(error, ratio(misses.max(), queries.largest), worst, 0.0)


def _weighted_draws(importance: Importance, most: int, rng: np.random.Generator) -> Indices:
    """Up to `most` draws by importance; fewer if they are dear, or uniform ones do as well."""
    pilot = importance.draw(min(most, _PILOT), rng)
    most = min(most, _WEIGHTED_WORK // sum(core.size for core in importance.tails.cores))
    if most <= _PILOT:
        return pilot
    if np.median(importance.log_ratios(pilot)) <= math.log(_FLAT):
        most = min(most, 2 * _PILOT)
    return np.concatenate([pilot, importance.draw(most - _PILOT, rng)])


def _shares(sizes: Array) -> Array:
    """Each one's part of the sum of squares."""
    return (sizes / (rms(sizes) or 1.0)) ** 2 / len(sizes)


def _widened(error: Estimate, frontier: float) -> Estimate:
    """`error`, allowing for more of the function beyond a frontier that holds `frontier` of it.

    The train guides the draws, so they thin out where it has lost track of the function, and
    their spread cannot tell how much lies there. That part is taken as uncertain by half its size.
    """
    if not 0 < error < 1:
        return error

    # Unseen squares u add to the misses and to the whole, so error² moves by u·(1 − error²).
    shift = frontier**2 / 2 * (1 - error**2) / (2 * error)
    return Estimate(error, math.hypot(error.standard_error, shift))


def _sample(
    queries: Queries,
    cores: list[Array],
    importance: Importance,
    count: int,
    room: int,
    rng: np.random.Generator,
) -> tuple[float, Indices, float]:
    """The error on `count` uniform entries and some weighted ones, but at most `room` in all.

    Uniform entries find features that the train knows nothing of. Weighted ones measure the error
    of those it knows, which in many dimensions no uniform entry ever meets. Returns the error,
    the entries that hold most of it, and the share of a feature that would have been found.
    """
    most = min(max(WEIGHTED_DRAWS, count // 8), count // 2, room // 2)
    weighted = _weighted_draws(importance, most, rng)
    count = min(count, room - len(weighted))
    log_share = math.log(max(len(weighted), 1) / count)
    sample = ErrorSample()
    frontier = ErrorSample()
    worst_entries = []
    worst_misses = []

    def add(entries: Indices, thin: bool) -> None:
        values = queries.entries(entries)
        misses = abs(values - evaluate(cores, entries))
        values = abs(values)

        # Keep every entry that holds much of either sum, and a fair sample of the others.
        chances = np.ones(len(entries))
        if thin:
            chances = np.minimum(_THINNED * (_shares(misses) + _shares(values)), 1)
        kept = np.flatnonzero(rng.random(len(entries)) < chances)
        entries = entries[kept]

        # A draw counts less, the more often the two kinds of draw together would meet its entry.
        log_counts = np.logaddexp(0, importance.log_ratios(entries) + log_share)
        weights = np.exp(-log_counts / 2) / np.sqrt(chances[kept])
        misses = misses[kept] * weights
        values = values[kept] * weights
        sample.add(misses, values)

        # The frontier: where the train is far off, and uniform draws are the rarer kind.
        at_frontier = (misses > values / 2) & (log_counts > math.log(2))
        frontier.add(np.where(at_frontier, misses, 0), values)
        worst = np.argsort(-misses)[:_KEPT]
        worst_entries.append(entries[worst])
        worst_misses.append(misses[worst])

    for part in tiles(len(weighted), 4 * _PILOT):
        add(weighted[part], thin=False)
    for part in tiles(count, _BATCH):
        by_mode = [rng.integers(n, size=part.stop - part.start) for n in queries.shape]
        add(np.array(by_mode, np.intp).T, thin=count > _PILOT)
    order = np.argsort(-np.concatenate(worst_misses))
    error = _widened(sample.error, frontier.error)
    return error, np.concatenate(worst_entries)[order[:_KEPT]], detectable_share(count)


def _walk(
    queries: Queries, cores: list[Array], points: Indices, rng: np.random.Generator
) -> tuple[Indices, float, float]:
    """Move each of `points` once along every mode, to the best entry of its fibre.

    Half of them seek a large miss, and the others a large or a small value: the tail of a peak
    leads to it even from where it is lost in the train's rounding errors. Ties go by chance, so
    plateaus are explored. Returns the worst entries, the worst miss, and the largest norm of the
    misses along one mode.
    """
    count = len(points)
    if not count:
        return points, 0.0, 0.0
    widest = max(core[0].size for core in cores)
    require_memory(32 * count * widest, "the search for the worst entries", "lower max_rank")
    everyone = np.arange(count)
    half = count // 2
    rising = count - count // 8

    # The train's products over the modes that each walker has yet to move in.
    rights = [np.ones((count, 1))]
    for mode in range(len(cores) - 1, 0, -1):
        rights.append(advance(rights[-1], cores[mode].T, points[:, mode]))

    left = np.ones((count, 1))
    worst = np.zeros(count)
    places = points.copy()
    norm = 0.0
    origin = np.zeros_like(points[:1])
    for mode, core in enumerate(cores):
        # Compare the function with the train along each walker's fibre. Some share a fibre.
        n = core.shape[1]
        points[:, mode] = 0
        _, first, inverse = np.unique(queries.keys(points), return_index=True, return_inverse=True)
        values = queries.fibres(points[first], mode, origin).reshape(-1, n)[inverse]
        branches = (left @ core.reshape(len(core), -1)).reshape(count, n, -1)
        misses = abs(values - (branches @ rights.pop()[:, :, None])[:, :, 0])
        norm = max(norm, rms(misses[first]) * math.sqrt(len(first) * n))

        # Note each walker's worst entry so far.
        points[:, mode] = misses.argmax(axis=1)
        tops = misses.max(axis=1)
        worse = tops > worst
        worst[worse] = tops[worse]
        places[worse] = points[worse]

        # Move.
        aims = np.concatenate([misses[:half], abs(values[half:rising]), -values[rising:].real])
        best = aims == aims.max(axis=1, keepdims=True)
        points[:, mode] = np.where(best, rng.random(best.shape), -1).argmax(axis=1)
        left = branches[everyone, points[:, mode]]
    return places[np.argsort(-worst)[:_KEPT]], float(worst.max()), float(norm)
