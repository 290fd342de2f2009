"""Draw entries where a tensor train's error is likely to lie, and tell any entry's chance.

Cut at any bond, a train is a matrix of low rank. Its error gathers where the train is large, and
also in rows and columns of high leverage, which may be tiny but are unlike all the others.
"""

import math
from collections.abc import Sequence

import numpy as np

from colsel._base.arrays import Array, Indices, squared_norms
from colsel._base.threads import tiles
from colsel.tensor.train import advance, draw_rows

_TILE = 2**18
"""The numbers in the branches of one batch of draws, so that they stay in cache."""

_GAPS = {0: 1 / 3, 1: 1 / 6, 2: 1 / 18, 4: 1 / 18, 8: 1 / 18}
"""The share of the draws that have a run of so many uniform indices between head and tail."""

_TINY = float(np.finfo(float).tiny)


class _Tails:
    """For each bond, an orthonormal basis of the train's dependence on the later modes."""

    def __init__(self, cores: Sequence[Array]) -> None:
        self.cores: list[Array] = []
        carry = np.ones((1, 1))
        for core in reversed(cores):
            left, n, _ = core.shape
            basis, triangle = np.linalg.qr((core @ carry).reshape(left, -1).T)
            self.cores.insert(0, np.ascontiguousarray(basis.T).reshape(basis.shape[1], n, -1))
            carry = triangle.T / math.sqrt(n)
        self.rms = float(abs(carry[0, 0]))

    def fill(self, entries: Indices, bonds: Indices, rng: np.random.Generator) -> None:
        """Draw each entry's indices from its bond on, by the square of a random basis function."""
        active = np.empty(0, np.intp)
        rows = np.empty((0, 1))
        for mode, core in enumerate(self.cores):
            left, n, right = core.shape
            joining = np.flatnonzero(bonds == mode)
            active = np.concatenate([active, joining])
            rows = np.concatenate([rows, np.eye(left)[rng.integers(left, size=len(joining))]])

            # By orthonormality, a branch's sum of squares over all later indices is its norm.
            following = np.empty((len(rows), right), core.dtype)
            for tile in tiles(len(rows), max(_TILE // (n * right), 16)):
                branches = (rows[tile] @ core.reshape(left, -1)).reshape(-1, right)
                squares = squared_norms(branches, 1)
                index = draw_rows(squares.reshape(-1, n), rng)
                entries[active[tile], mode] = index
                taken = np.arange(len(index)) * n + index
                following[tile] = branches[taken] / np.sqrt(squares[taken, None])
            rows = following

    def log_ratios(self, entries: Indices) -> Array:
        """For each bond and entry, the log of its chance in `fill` over a uniform draw's."""
        logs = np.zeros((len(self.cores) + 1, len(entries)))
        ranks = np.ones((len(logs), 1))
        rows = np.ones((len(entries), 1))
        for mode, core in reversed(list(enumerate(self.cores))):
            rows = advance(rows, core.T, entries[:, mode])
            squares = np.maximum(squared_norms(rows, 1), _TINY)
            rows /= np.sqrt(squares)[:, None]
            logs[mode] = logs[mode + 1] + np.log(core.shape[1] * squares)
            ranks[mode] = len(core)
        return logs - np.log(ranks)


class Importance:
    """A mixture of three kinds of draw, a third of each.

    One is in proportion to the train's square. One is by the leverage on each side of a random
    bond. One is by the leverage on each side of a short run of uniform indices, which reaches
    places where the function is large although the train is not.
    """

    def __init__(self, cores: Sequence[Array]) -> None:
        self.shape = [core.shape[1] for core in cores]
        self.tails = _Tails(cores)
        self.heads = _Tails([core.T for core in reversed(cores)])

        # A kind of draw is where its head stops and its tail starts. The square is all tail.
        stops = [0]
        starts = [0]
        chances = [1 - sum(_GAPS.values())]
        for gap, share in _GAPS.items():
            length = min(gap, len(cores))
            places = range(len(cores) - max(length, 1) + 1)
            stops += places
            starts += [place + length for place in places]
            chances += [share / len(places)] * len(places)
        self.stops = np.array(stops)
        self.starts = np.array(starts)
        self.chances = np.array(chances)

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        """`count` independent entries."""
        kinds = rng.choice(len(self.chances), count, p=self.chances)
        entries = rng.integers(self.shape, size=(count, len(self.shape)))
        self.tails.fill(entries, self.starts[kinds], rng)
        self.heads.fill(entries[:, ::-1], len(self.shape) - self.stops[kinds], rng)
        return entries

    def log_ratios(self, entries: Indices) -> Array:
        """The logarithm of each entry's chance in `draw` over its chance in a uniform draw."""
        heads = self.heads.log_ratios(entries[:, ::-1])[::-1]
        logs = heads[self.stops] + self.tails.log_ratios(entries)[self.starts]
        top = logs.max(axis=0)
        return top + np.log(self.chances @ np.exp(logs - top))
