"""Test a train against its function: on a sample, and by a search for its worst entries."""

import math
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, largest
from colsel._base.estimate import Estimate
from colsel._base.threads import serial_blas, tiles
from colsel.tensor.queries import Queries
from colsel.tensor.train import advance, evaluate, expand, sample

_KEPT = 12
_ENTRYWISE = 100
"""One entry may be off by this many times `tol`, relative to the largest entry."""


def rms(values: Array, axis: int | None = None) -> Any:
    """The root mean square, free of overflow and underflow."""
    sizes = abs(values)
    largest = np.maximum(sizes.max(axis=axis), np.finfo(float).tiny)
    return largest * np.sqrt(np.mean((sizes / largest) ** 2, axis=axis))


def ratio(residual: float, size: float) -> float:
    """`residual` / `size`, where 0/0 is 0."""
    return float(residual / size) if size else math.inf if residual else 0.0


def diagonal(shape: tuple[int, ...], count: int) -> Indices:
    """Up to `count` evenly spaced entries from the first corner to the last."""
    steps = np.linspace(0, 1, min(count, max(shape)))
    return np.outer(steps, np.subtract(shape, 1)).round().astype(np.intp)


class Verdict(NamedTuple):
    """The Frobenius error, the worst miss over the largest entry, and the worst entries."""

    error: float
    peak: float
    failed: Indices

    def excess(self, tol: float) -> float:
        """How many times too large the errors are."""
        error = self.error + 2 * getattr(self.error, "standard_error", 0)
        return ratio(max(error, self.peak / _ENTRYWISE), tol)


def check_all(queries: Queries, cores: list[Array]) -> Verdict:
    """The exact errors."""
    fitted = expand(cores).ravel()
    values = np.concatenate([queries.flat(part) for part in tiles(len(fitted), 2**18)])
    misses = abs(values - fitted)
    worst = np.transpose(np.unravel_index(largest(misses, _KEPT), queries.shape))
    return Verdict(ratio(rms(misses), rms(values)), ratio(misses.max(), queries.largest), worst)


def check_some(
    queries: Queries,
    cores: list[Array],
    count: int,
    walkers: int,
    leads: Indices,
    rng: np.random.Generator,
) -> Verdict:
    """The errors on `count` fresh entries, and on the paths of `walkers`, some from `leads`.

    Part of the sample is drawn where the train is large, and weighted down to match. The paths
    are no sample, so they count only for what they prove: their own share of the error.
    """
    shape = queries.shape
    with serial_blas():
        entries, size = sample(cores, min(count // 4, 128), rng)
    entries = entries if size else entries[:0]
    share = len(entries) / count
    entries = np.concatenate(
        [entries, rng.integers(shape, size=(count - len(entries), len(shape)))]
    )
    values, fitted = queries.entries(entries), evaluate(cores, entries)
    weights = 1 / np.hypot((1 - share) ** 0.5, share**0.5 * abs(fitted) / size) if size else 1
    misses, values = abs(values - fitted) * weights, abs(values) * weights
    error, doubt = ratio(rms(misses), rms(values)), 0.0 if queries.largest else math.inf
    if 0 < error < math.inf:
        spread = np.std((misses / rms(misses)) ** 2 - (values / rms(values)) ** 2)
        doubt = error * spread / (2 * math.sqrt(count))
    failed = entries[np.argsort(-misses)[:_KEPT]]
    if not walkers:
        return Verdict(Estimate(error, doubt), math.inf, failed)
    starts = rng.integers(shape, size=(walkers, len(shape)))
    known = np.concatenate([diagonal(shape, 3), failed[: walkers // 8], leads])[: walkers // 2]
    starts[: len(known)] = known
    remote, worst, missed = _walk(queries, cores, starts, rng)
    missed *= math.exp(-np.log(shape).sum() / 2)
    if (proven := ratio(missed, max(size, missed))) > error:
        error, doubt = proven, proven
    failed = np.concatenate([failed, remote])
    return Verdict(Estimate(error, doubt), ratio(worst, queries.largest), failed)


def _walk(
    queries: Queries, cores: list[Array], points: Indices, rng: np.random.Generator
) -> tuple[Indices, float, float]:
    """Move each of `points` once along every mode, to the best entry of its fibre.

    Half of them seek a large miss, and the others a large or a small value: the tail of a peak
    leads to it even from where it is lost in the train's rounding errors. Ties go by chance, so
    plateaus are explored. Returns the worst entries, the worst miss, and the norm of all misses.
    """
    count, everyone = len(points), np.arange(len(points))
    rights = [np.ones((count, 1))]
    for mode in range(len(cores) - 1, 0, -1):
        rights.append(advance(rights[-1], cores[mode].T, points[:, mode]))
    left, worst, places, norms = np.ones((count, 1)), np.zeros(count), points.copy(), []
    origin, rising = np.zeros_like(points[:1]), count - count // 8
    for mode, core in enumerate(cores):
        points[:, mode], n = 0, core.shape[1]
        _, first, inverse = np.unique(queries.keys(points), return_index=True, return_inverse=True)
        values = queries.fibres(points[first], mode, origin).reshape(-1, n)[inverse]
        branches = (left @ core.reshape(len(core), -1)).reshape(count, n, -1)
        misses = abs(values - (branches @ rights.pop()[:, :, None])[:, :, 0])
        norms.append(np.hypot.reduce(misses[first], axis=None))
        points[:, mode] = misses.argmax(axis=1)
        worse = (tops := misses[everyone, points[:, mode]]) > worst
        worst[worse], places[worse] = tops[worse], points[worse]
        aims = np.concatenate(
            [misses[: count // 2], abs(values[count // 2 : rising]), -values[rising:].real]
        )
        best = aims == aims.max(axis=1, keepdims=True)
        points[:, mode] = (best * (1 + rng.random(best.shape))).argmax(axis=1)
        left = branches[everyone, points[:, mode]]
    return places[np.argsort(-worst)[:_KEPT]], float(worst.max()), float(max(norms))
