"""How many principal components are more than noise."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, epsilon, is_sparse, on_host
from colsel.linalg.marchenko_pastur import Noise, count_significant, spike
from colsel.linalg.products import Products
from colsel.linalg.svd import gram_is_cheaper, truncate

Floats = NDArray[np.float64]


class Spectrum(NamedTuple):
    """Falling squared singular values, the sum of the others, and whether there are none."""

    squares: Floats
    rest: float
    complete: bool


def kurtosis(X: Any) -> float:
    """The features' mean excess kurtosis; for dense data, from a sample of the entries."""
    samples, features = X.shape
    if is_sparse(X):
        squares = abs(X).astype(float).power(2)
        second, fourth = squares.sum(axis=0), squares.power(2).sum(axis=0)
    else:
        X = X[:: -(-samples // 2**13), :]
        samples = X.shape[0]
        X = on_host(X[:, :: -(-features * samples // 2**16)])
        ones = np.ones(samples)
        squares = arrays.squares(X - ones @ X / samples)
        second, fourth = ones @ squares, ones @ (squares * squares)
    ratios = fourth[fourth > 0] / second[fourth > 0] ** 2
    return max(samples * float(ratios.sum()) / ratios.size - 3, 0.0) if ratios.size else 0.0


def whole_spectrum(A: Products) -> Spectrum | None:
    """What the Gram matrix resolves, if that is cheap."""
    short = A.wide
    if not gram_is_cheaper(short, 60):
        return None
    squares = short.eigenpairs[0]
    floor = 30 * epsilon(A.reference) * squares[0] * (1 + 20 * bool(A.shift))
    count = np.count_nonzero(squares > floor)
    return Spectrum(squares[:count], squares[count:].sum(), count == squares.size)


def above_noise(
    A: Products, model: Noise, spectrum: Spectrum | None, search: bool, rng: Any
) -> tuple[Spectrum, int, Floats]:
    """The spectrum, how many of its values exceed the noise's, and its variance past each count.

    With `search`, more values are found until one proves to be noise.
    """
    squares, rest, complete = spectrum or (np.empty(0), A.norm or 0.0, False)
    while True:
        count, variances = count_significant(squares, rest, model)
        complete = complete or count < squares.size or count >= min(model[:2]) or not rest
        if complete or not search:
            return Spectrum(squares, rest, complete), count, variances
        found, error, reason = truncate(A, min(max(3 * count, 16), *A.shape), None, 1e-2, rng)
        squares, rest, complete = found.values**2, (error * (A.norm or 0)) ** 2, reason == "rank"


def _concentration(rows: Array) -> tuple[Floats, NDArray[np.bool_]]:
    """The share of each row's squared norm that may be put down to its largest entries, and
    whether one of them is too large for a Gaussian vector.

    The share is four standard errors of the sum of squares, but no more than a tenth of the
    entries hold, or three of them.
    """
    squares = arrays.squares(on_host(rows))
    squares /= np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    shares, length = 4 * np.sqrt(arrays.squared_norms(squares, 1)), squares.shape[1]
    if shares.max() > 0.1:
        most = max(length // 10, min(length, 3))
        squares.partition(-most)
        shares = np.minimum(shares, squares[:, -most:].sum(axis=1))
    return shares, length * squares.max(axis=1) > 2 * math.log(10 * length)


def without_outliers(
    A: Products, model: Noise, squares: Floats, variances: Floats, known: Array
) -> int:
    """How many of `squares` there are up to the last one that a few large entries do not explain.

    Heavy-tailed noise has such entries, and each makes a component that is concentrated on its row
    and column. `known` holds, as rows, the leading singular vectors of the short side.
    """
    short, end, size = A.wide, squares.size, 1
    while end:
        part = slice(max(end - size, 0), end)
        vectors = known[part, :] if end <= known.shape[0] else short.eigenpairs[1][:, part].T
        values, noise, shares = squares[part], variances[part], _concentration(vectors)[0]
        if values[-1] > spike(values[-1] * shares[-1], noise[-1], model):
            return end
        long_shares, peaked = _concentration(short.left(vectors))
        real = ~peaked | (values > spike(values * np.minimum(shares, long_shares), noise, model))
        if real.any():
            return part.start + int(np.flatnonzero(real)[-1]) + 1
        end, size = part.start, min(8 * size, max(2**22 // short.shape[1], 2))
    return 0
