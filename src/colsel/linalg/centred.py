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


class Centred:
    """The mean, the columns' norms and the Gram matrix of the centred X, from one pass."""

    def __init__(self, X: Matrix) -> None:
        (n, m), info = X.shape, np.finfo(X.dtype)
        self.X, self.ones, self.double = X, np.ones(n, X.dtype), np.result_type(X.dtype, float)
        sample = X[:: n // 256 + 1]
        with np.errstate(all="ignore"):
            origin = self.ones[: len(sample)].dot(sample) / len(sample)
            spread = self.ones[: len(sample)].dot(abs(sample - origin)) / len(sample)
            modest = (abs(origin) <= (10 if info.bits == 64 else 1) * spread).all()
            # BLAS shares out a wide product well, but not a narrow one, nor the subtraction.
            left_to_blas = modest and m > 256
            crew = 1 if left_to_blas or X.size <= 2**20 or n <= 4 * m else core_count()
            height = 2**23 // m if left_to_blas else max(2**17 // m, 3 * m)
            parts = tiles(n, math.ceil(n / crew / math.ceil(n / crew / height)))
            self.shares = [parts[first::crew] for first in range(crew)]
            self.origins = None
            if modest:
                origin[:] = 0
            else:  # NumPy broadcasts a short row slowly
                self.origins = np.empty_like(X[parts[0]])
                self.origins[:] = origin
            moments = self._sum(
                lambda t, tile: np.vstack([self.ones[t].dot(tile), tile.T @ conj(tile)])
            )
            drift = moments[0] / n
            self.gram = moments[1:] - moments[0][:, None] * conj(drift)
            self.mean, self.drift = origin + drift, drift.astype(X.dtype)
            self.norms = np.sqrt(np.maximum(self.gram.diagonal().real, 0))
            self.norm = float(self.norms @ self.norms) ** 0.5
            self.offset = n**0.5 * float(abs(self.mean).max())

    def is_safe(self, scale: bool) -> bool:
        """Whether X is finite and of ordinary size, and its mean does not dwarf all its spread."""
        info, least = np.finfo(self.X.dtype), self.norms.min() if scale else self.norm
        ordinary = float(info.tiny) ** 0.2 < least and self.norm < float(info.max) ** 0.2
        return ordinary and self.offset < float(info.eps) ** -0.3 * self.norm

    def _sum(self, function: Callable[[slice, Matrix], Any]) -> Any:
        """The sum of `function` over tiles of X less a point amid its rows."""

        def run(parts: list[slice]) -> Any:
            total = self.double.type(0)
            with np.errstate(all="ignore"):
                for part in parts:
                    tile = self.X[part]
                    tile = tile if self.origins is None else tile - self.origins[: len(tile)]
                    total += function(part, tile)
            return total

        return sum(thread_map(run, self.shares))

    def _right(self, x: Matrix) -> Matrix:
        product, level = np.empty((len(x), len(self.X)), self.X.dtype), (x @ self.drift)[:, None]
        columns = np.ascontiguousarray(x.T)

        def fill(part: slice, tile: Matrix) -> int:
            images = (tile @ columns).T if len(columns) <= 256 else x @ tile.T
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
        X, gram = self.X, self.gram
        if factors is None:
            shift = self.ones[:, None], self.mean.astype(X.dtype)[None]
            A = Products(X.shape, self._right, self._left, X, X.size, 1.0, self.norm, X, shift, 0)
        else:
            require_memory(X.nbytes, "a scaled copy of X", "use float32 or fewer samples")
            scaled, weights = np.empty_like(X), factors.astype(X.dtype)

            def fill(part: slice, tile: Matrix) -> int:
                np.multiply(tile - self.drift, weights, out=scaled[part])
                return 0

            self._sum(fill)
            A = dense_products(scaled, 1.0, float(np.linalg.norm(self.norms * factors)))
            gram = factors[:, None] * gram * factors
        vars(A.transposed)["gram"] = gram.astype(X.dtype, copy=False)
        return A
