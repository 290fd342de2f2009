"""The cells of some centres: each row belongs to the centre that is nearest to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from colsel._base.arrays import Array, Indices, is_sparse, map_tiles, squared_norms, to_host

T = TypeVar("T")
_WIDEST = 256
"""Tiles get no shorter for more centres than this, or their products would be slow."""


@dataclass(frozen=True, eq=False)
class Cells:
    """How well some picks stand for the rows."""

    labels: Indices
    """For each row, the place of its nearest pick among the picks."""
    squared_distances: NDArray[np.float64]
    """From each row to that pick."""
    sums: NDArray[np.float64]
    """Their weighted sum after each pick."""


class Points:
    """Weighted rows, dense or sparse, whose distances come from matrix products."""

    def __init__(self, X: Array, weights: NDArray[np.float64]) -> None:
        self.X = X
        self.weights = weights
        self.n = X.shape[0]
        self.norms = _row_norms(X)

    @staticmethod
    def centred(X: Array, weights: NDArray[np.float64]) -> tuple["Points", float]:
        """The rows over a unit that keeps their squares in range, and that unit.

        Dense rows are centred, since an offset would cancel the digits of their distances.
        """
        unit = float(max(X.max(), -X.min())) or 1.0
        if is_sparse(X):
            # Hashed features can be too many for anything dense, but most are empty.
            used = np.union1d(X.indices, [0])
            return Points(csr_array(X, dtype=float)[:, used] / unit, weights), unit
        X = np.divide(X, unit, dtype=float)
        X -= weights @ X / weights.sum()
        return Points(X, weights), unit

    def spread(self) -> float:
        """The rows' mean squared distance from their mean."""
        shares = self.weights / self.weights.sum()
        mean = shares @ self.X
        return max(float(shares @ self.norms - mean @ mean), 0.0)

    def squared_distances(self, rows: Indices | slice, centres: Array) -> Array:
        """From each of `rows` to each of the `centres`."""
        block = to_host(self.X[rows] @ centres.T)
        block *= -2
        block += _row_norms(centres)
        block += self.norms[rows, None]
        return block

    def _tiles(self, function: Callable[[slice], T], centres: Array) -> list[T]:
        return map_tiles(function, self.n, min(centres.shape[0], _WIDEST), self.weights)

    def nearest(self, centres: Array, others: bool = False) -> Indices:
        """For each dense row, the nearest of the `centres`. With `others`, row i skips centre i."""

        halves = _row_norms(centres) / 2

        def search(rows: slice) -> Indices:
            closeness = self.X[rows] @ centres.T
            closeness -= halves
            if others:
                np.fill_diagonal(closeness[:, rows], -np.inf)
            return closeness.argmax(axis=1)

        return np.concatenate(self._tiles(search, centres))

    def cells(self, picks: Indices) -> Cells:
        """The cells of the rows `picks`. Each is in its own, even if it is a copy of another."""
        if not len(picks):
            return Cells(np.zeros(self.n, np.intp), self.norms, np.empty(0))
        centres = self.X[picks]
        places = np.full(self.n, -1)
        places[picks] = np.arange(len(picks))

        def measure(rows: slice) -> tuple[Indices, Array, Array]:
            block = self.squared_distances(rows, centres).clip(min=0)
            own = np.flatnonzero(places[rows] >= 0)
            block[own, places[rows][own]] = 0
            labels = block.argmin(axis=1)
            np.minimum.accumulate(block, axis=1, out=block)
            return labels, block[:, -1].astype(float), self.weights[rows] @ block

        labels, distances, sums = zip(*self._tiles(measure, centres), strict=True)
        nearest = np.where(places >= 0, places, np.concatenate(labels))
        return Cells(nearest, np.concatenate(distances), np.sum(sums, axis=0))

    def means(self, labels: Indices, count: int) -> Array:
        """The weighted mean of each of `count` cells."""
        totals = np.bincount(labels, self.weights, count)
        shares = self.weights / np.where(totals > 0, totals, 1.0)[labels]
        entries = shares.astype(self.X.dtype), (labels, np.arange(self.n))
        return csr_array(entries, shape=(count, self.n)) @ self.X


def _row_norms(X: Array) -> Array:
    return X.multiply(X).sum(axis=1) if is_sparse(X) else squared_norms(X, 1)
