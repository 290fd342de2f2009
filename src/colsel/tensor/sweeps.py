"""The sweeps of tensor-train cross: each core from the fibres between its pivots."""

import math
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, squared_norms
from colsel._base.memory import require_memory
from colsel._base.threads import serial_blas
from colsel.linalg.qr import triangle_of
from colsel.linalg.volume.square import dominant_rows
from colsel.tensor.queries import Queries
from colsel.tensor.train import advance

PROBES = 48
"""The random entries that steer the sweeps. A seed pivot counts as much as one of them."""

_LEAST_WEIGHT = 1e-4
"""Weights are divided out again, so smaller ones would magnify rounding errors."""

_DOMINANCE = 1.5
"""The bound on a core's entries. A loose one keeps pivots in place, so their fibres are reused."""


def rms(values: Array, axis: int | None = None) -> Any:
    """The root mean square, free of overflow and underflow."""
    sizes = abs(values)
    largest = np.maximum(sizes.max(axis=axis), np.finfo(float).tiny)
    return largest * np.sqrt(np.mean((sizes / largest) ** 2, axis=axis))


class Sweep(NamedTuple):
    """A train, and whether the cap on its ranks cut any of them."""

    cores: list[Array]
    capped: bool


class Demand:
    """How much the cores so far draw on each row pivot, over the whole grid and at the seeds.

    Rows weighted by it put pivots where the bulk of the entries lie. That neglects the corners,
    but gives a far lower mean error when a limit holds the ranks down.
    """

    def __init__(self, seeds: Indices) -> None:
        self.seeds = seeds
        self.reach = np.ones((len(seeds), 1))
        self.triangle: Array = np.ones((1, 1))

    def weights(self, mode: int, n: int) -> Array:
        """A column with a weight for each row pivot and index of `mode`."""
        shares = np.tile(squared_norms(self.triangle, 0), (n, 1))
        at_seeds = abs(self.reach) ** 2 * n / (PROBES + len(self.seeds))
        np.add.at(shares, self.seeds[:, mode], at_seeds)
        weights = np.sqrt(shares.T).reshape(-1, 1)
        return np.maximum(weights / rms(weights), _LEAST_WEIGHT)

    def add(self, mode: int, core: Array) -> None:
        """Take in the next core."""
        spanned = (self.triangle @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
        with serial_blas():
            self.triangle = triangle_of(spanned) / math.sqrt(core.shape[1])
        self.reach = advance(self.reach, core, self.seeds[:, mode])


class Sweeper:
    """Sweeps in alternate directions, and the pivots that each leaves for the next.

    A pivot is stored as a whole multi-index that is zero outside its own modes, so a row and a
    column add up to an entry, whichever way the sweep runs.
    """

    def __init__(self, queries: Queries, threshold: float, rng: np.random.Generator) -> None:
        self.queries = queries
        self.shape = queries.shape
        self.rng = rng
        self.forward = True
        self.threshold = threshold
        """The relative singular value under which a direction is dropped."""
        self.typical = 0.0
        """The size of a typical entry. Smaller fibres need no more than its absolute accuracy."""
        self.spare = 1
        """How many columns must add nothing to a basis before it is trusted."""
        self.origin = np.zeros((1, len(self.shape)), np.intp)
        self.columns = [self.origin[:0]] * len(self.shape)
        self.points = self.origin[:0]

    def uniform(self, count: int) -> Indices:
        """Entries drawn uniformly."""
        return self.rng.integers(self.shape, size=(count, len(self.shape)))

    def leads(self, count: int) -> Indices:
        """Up to `count` pivots, completed at random. Pivots gather at kinks and edges."""
        modes = np.repeat(np.arange(len(self.shape)), [len(pivots) for pivots in self.columns])
        chosen = self.rng.permutation(len(modes))[:count]
        offsets = np.arange(len(self.shape)) - modes[chosen, None]
        own = offsets > 0 if self.forward else offsets < 0
        return np.where(own, np.concatenate(self.columns)[chosen], self.uniform(len(chosen)))

    def sweep(self, worst: Indices, cap: int, demand: Demand | None) -> Sweep:
        """Build each core in turn, with ranks up to `cap`, trying the `worst` entries first."""
        modes = range(len(self.shape))
        if not self.forward:
            modes = modes[::-1]
        wanted = 4 * (cap + self.spare) - len(self.points)
        if wanted > 0:
            self.points = np.concatenate([self.points, self.uniform(wanted)])
        candidates = np.concatenate([worst, self.points])

        rows = self.origin
        next_columns = list(self.columns)
        cores = []
        capped = False
        for mode in modes[:-1]:
            # The columns: the last sweep's pivots, then the distinct tails of the candidates.
            n = self.shape[mode]
            next_columns[mode] = rows
            candidates[:, mode] = 0
            columns = np.concatenate([self.columns[mode], candidates])
            _, first = np.unique(self.queries.keys(columns), return_index=True)
            columns = columns[np.sort(first)]

            # The core interpolates the fibres from their rows of maximal volume.
            weights = demand.weights(mode, n) if demand else np.ones((len(rows) * n, 1))
            basis, cut = self._basis(rows, weights, mode, columns, cap)
            capped |= cut
            picks, coefficients, _ = dominant_rows(basis, tol=_DOMINANCE)
            core = (coefficients * weights[picks, 0] / weights).reshape(len(rows), n, -1)
            cores.append(core)
            if demand:
                demand.add(mode, core)
            rows = rows[picks // n]
            rows[:, mode] = picks % n

        # The last core holds the function's own values.
        next_columns[modes[-1]] = rows
        cores.append(self.queries.fibres(rows, modes[-1], self.origin).reshape(len(rows), -1, 1))
        if not self.forward:
            cores = [core.T for core in reversed(cores)]
        self.columns = next_columns
        self.forward = not self.forward
        return Sweep([np.ascontiguousarray(core) for core in cores], capped)

    def _basis(
        self, rows: Indices, weights: Array, mode: int, columns: Indices, cap: int
    ) -> tuple[Array, bool]:
        """A basis of the fibres, with columns added until some prove spare; and if `cap` cut it."""
        height = len(weights)
        known = len(self.columns[mode])
        width = self.spare + (known + 1 if known else len(rows))
        most = min(len(columns), min(cap, height) + self.spare)
        block = np.empty((height, 0))
        while True:
            width = min(width, most)
            require_memory(64 * height * width, "a core of the train", "lower max_rank")
            new = weights * self.queries.fibres(rows, mode, columns[block.shape[1] : width])
            scales = np.maximum(rms(new, 0), max(self.typical, np.finfo(float).tiny))
            block = np.concatenate([block, new / scales], axis=1)
            with serial_blas():
                U, values, _ = np.linalg.svd(block, full_matrices=False)
            floor = max(self.threshold * math.sqrt(height), 4 * self.queries.epsilon * values[0])
            rank = max(int(np.count_nonzero(values > floor)), 1)
            if rank + self.spare <= width or width == most or rank == height <= cap:
                return U[:, : min(rank, cap)], rank > cap
            width = rank + self.spare + width // 4

    def affordable(self, cap: int, budget: int) -> int:
        """The largest cap on the ranks, up to `cap`, at which a sweep surely fits in `budget`."""
        sizes = np.array(self.shape if self.forward else self.shape[::-1], float)

        # No rank exceeds the number of entries on either side, which is kept as a logarithm.
        before = np.cumsum(np.log(sizes)) - np.log(sizes)
        after = np.log(sizes).sum() - before - np.log(sizes)
        caps = np.arange(1, cap + 1)[:, None]
        rows = np.exp(np.minimum(np.minimum(before, after + np.log(sizes)), np.log(caps)))
        columns = np.exp(np.minimum(after, np.log(caps + self.spare)))
        return int(np.count_nonzero(np.round((rows * columns) @ sizes) <= budget))
