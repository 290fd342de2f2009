"""Tall data less its mean, taken off tile by tile, so that no copy is made and no digit lost."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import conj
from colsel._base.memory import require_memory
from colsel._base.threads import core_count, thread_map, tiles
from colsel.linalg.products import Products, dense_products

Matrix = NDArray[Any]

_SAMPLE_ROWS = 256
"""The rows that show roughly where the mean lies."""
_WIDE = 256
"""Past this many columns BLAS shares out a product well by itself."""
_WORTH_THREADS = 2**20
_CACHED_ENTRIES = 2**17
_BLAS_ENTRIES = 2**23
"""The entries of a tile for one of our threads, and of one for all of BLAS's."""


class Centred:
    """The mean, the columns' norms and the Gram matrix of the centred X, from one pass."""

    def __init__(self, X: Matrix) -> None:
        n = len(X)
        self.X = X
        self.ones = np.ones(n, X.dtype)
        self.double = np.result_type(X.dtype, float)
        with np.errstate(all="ignore"):  # `is_safe` tells of overflow afterwards
            origin = self._origin()
            self.shares = _shares(X.shape, subtracts=origin is not None)
            """The tiles of each thread."""
            self.origins = None
            if origin is not None:  # NumPy broadcasts a short row slowly, so it fills a tile
                self.origins = np.empty_like(X[self.shares[0][0]])
                self.origins[:] = origin

            # Take the sums and products about the origin, and then move them to the mean.
            moments = self._sum(self._moments)
            drift = moments[0] / n
            self.gram = moments[1:] - moments[0][:, None] * conj(drift)
            self.mean = drift if origin is None else origin + drift
            self.drift = drift.astype(X.dtype)
            self.norms = np.sqrt(np.maximum(self.gram.diagonal().real, 0))
            self.norm = float(self.norms @ self.norms) ** 0.5
            self.offset = n**0.5 * float(abs(self.mean).max())

    def _origin(self) -> Matrix | None:
        """A point amid the rows, or None if zero is near enough to cost no digits that matter."""
        sample = self.X[:: len(self.X) // _SAMPLE_ROWS + 1]
        ones = self.ones[: len(sample)]
        origin = ones.dot(sample) / len(sample)
        spread = ones.dot(abs(sample - origin)) / len(sample)
        harmless = 10 if np.finfo(sample.dtype).bits == 64 else 1
        if (abs(origin) <= harmless * spread).all():
            return None
        return origin

    def _moments(self, part: slice, tile: Matrix) -> Matrix:
        return np.vstack([self.ones[part].dot(tile), tile.T @ conj(tile)])

    def is_safe(self, scale: bool) -> bool:
        """Whether X is finite and of ordinary size, and its mean does not dwarf all its spread."""
        info = np.finfo(self.X.dtype)
        least = self.norms.min() if scale else self.norm
        ordinary = float(info.tiny) ** 0.2 < least and self.norm < float(info.max) ** 0.2
        return ordinary and self.offset < float(info.eps) ** -0.3 * self.norm

    def _sum(self, function: Callable[[slice, Matrix], Any]) -> Any:
        """The sum of `function` over tiles of X less a point amid its rows."""

        def run(parts: list[slice]) -> Any:
            total = self.double.type(0)
            with np.errstate(all="ignore"):
                for part in parts:
                    tile = self.X[part]
                    if self.origins is not None:
                        tile = tile - self.origins[: len(tile)]
                    total += function(part, tile)
            return total

        return sum(thread_map(run, self.shares))

    def _right(self, x: Matrix) -> Matrix:
        product = np.empty((len(x), len(self.X)), self.X.dtype)
        level = (x @ self.drift)[:, None]
        columns = np.ascontiguousarray(x.T)

        def fill(part: slice, tile: Matrix) -> int:
            images = (tile @ columns).T if len(columns) <= _WIDE else x @ tile.T
            np.subtract(images, level, out=product[:, part])
            return 0

        self._sum(fill)
        return product

    def _left(self, y: Matrix) -> Matrix:
        y = conj(y)
        product = self._sum(lambda part, tile: y[:, part].dot(tile))
        return conj(product - (y @ self.ones)[:, None] * self.drift).astype(self.X.dtype)

    def products(self, factors: Matrix | None = None) -> Products:
        """The centred matrix; as a copy, if its columns are to be multiplied by `factors`."""
        X = self.X
        gram = self.gram
        if factors is None:
            shift = self.ones[:, None], self.mean.astype(X.dtype)[None]
            A = Products(X.shape, self._right, self._left, X, X.size, 1.0, self.norm, X, shift, 0)
        else:
            require_memory(X.nbytes, "a scaled copy of X", "use float32 or fewer samples")
            scaled = np.empty_like(X)
            weights = factors.astype(X.dtype)

            def fill(part: slice, tile: Matrix) -> int:
                np.multiply(tile - self.drift, weights, out=scaled[part])
                return 0

            self._sum(fill)
            A = dense_products(scaled, 1.0, float(np.linalg.norm(self.norms * factors)))
            gram = factors[:, None] * gram * factors

        # The cached Gram matrix is known already.
        vars(A.transposed)["gram"] = gram.astype(X.dtype, copy=False)
        return A


def _shares(shape: tuple[int, ...], subtracts: bool) -> list[list[slice]]:
    """Row tiles of about equal height, dealt out to the threads that should take part."""
    n, m = shape
    threads = core_count()
    height = max(_CACHED_ENTRIES // m, 3 * m)
    if n * m <= _WORTH_THREADS or n <= 4 * m:
        threads = 1
    if m > _WIDE and not subtracts:  # BLAS would not share out a subtraction
        threads = 1
        height = _BLAS_ENTRIES // m
    tiles_each = math.ceil(n / threads / height)
    parts = tiles(n, math.ceil(n / threads / tiles_each))
    return [parts[first::threads] for first in range(threads)]
