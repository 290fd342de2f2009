"""How many principal components are more than noise.

Noise means features that are independent of each other, whatever their variances. A component is
more than that if it passes either of two tests:

- *Correlation.* Its squared correlations with the features sum to more than the largest eigenvalue
  that the correlation matrix of noise has. The features' units do not matter to this test.
- *Variance.* It follows a significant component, or is the first, and its variance is more than
  noise would give if each feature had the variance that the earlier components leave in it. This
  finds a weak factor beside strong ones. Scaled data takes only the first test.

The count ends at the last component that passes, and that a few large entries do not explain.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, epsilon, is_sparse, on_host
from colsel._base.stopping import errors_from_gains
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.linalg.marchenko_pastur import Noise, edges, equal_limit, spike, unequal_limits
from colsel.linalg.products import Products
from colsel.linalg.svd import DEFAULT_ACCURACY, Triplets, gram_is_cheaper, truncate

_LOOK_AHEAD = 16
"""How many components in a row must be noise before the rest are taken to be."""
_WHOLE_SPECTRUM_RANK = 60
"""The whole spectrum is found where this many components would go through the Gram matrix."""
_BLOCK_ENTRIES = 2**22
"""Components are read in blocks of at most this many entries, or 32 MB."""
_KURTOSIS_ROWS = 2**13
_KURTOSIS_ENTRIES = 2**16
"""A sample of this size takes under a millisecond."""
_GRAM_ROUNDING = 30
"""Eigenvalues of a Gram matrix under this many eps times the largest are rounding errors."""
_SHIFT_ROUNDING = 21
"""Rounding errors grow by this if the mean, of up to 20 times the spread in squares, is pending."""


@dataclass(frozen=True)
class Spectrum:
    """Falling squared singular values, with the vectors that the tests read.

    Attributes:
        squares: The values.
        rest: The sum of the others.
        complete: Whether no other could be significant.
        short: The singular vectors of the short side, as rows.
        long: Those of the long side, if they are known.
    """

    squares: Floats
    rest: float
    complete: bool
    short: Array
    long: Array = None

    @staticmethod
    def of(A: Products, found: Triplets, error: float, reason: str) -> "Spectrum":
        """From a truncated SVD of `A`."""
        exhausted = reason == "rank"
        rest = 0.0 if exhausted else (error * (A.norm or 0.0)) ** 2
        if A.wide is A:
            return Spectrum(found.values**2, rest, exhausted, found.left, found.right)
        return Spectrum(found.values**2, rest, exhausted, found.right, found.left)

    def long_vectors(self, A: Products, part: slice) -> Array:
        """Some singular vectors of the long side, as rows."""
        if self.long is not None:
            return self.long[part, :]
        images = A.wide.left(self.short[part, :])
        return images / arrays.like(np.sqrt(self.squares[part, None]), images)

    def feature_shares(self, A: Products) -> Iterator[Floats]:
        """For each component in turn, the share that each feature has in it."""
        height = min(_LOOK_AHEAD, max(_BLOCK_ENTRIES // A.shape[1], 1))
        for part in tiles(self.squares.size, height):
            vectors = self.long_vectors(A, part) if A.wide is A else self.short[part, :]
            yield from arrays.squares(on_host(vectors))

    def tails(self) -> Floats:
        """The sum of the squares that 0, 1, 2, … components leave."""
        return errors_from_gains(self.rest, self.squares)


class Verdict(NamedTuple):
    """How many components are significant, and the noise that each count would leave."""

    significant: int
    complete: bool
    """Whether further components could not raise the count."""
    variances: Floats
    """The mean variance of an entry, after 0, 1, … `significant` components."""
    edge: float
    """Where the variances of the components end, in what the significant ones leave."""
    profile: Floats | None = None
    """Each varying feature's variance of that noise over the mean one, unless they are equal."""


def kurtosis(X: Any) -> float:
    """The features' mean excess kurtosis; for dense data, from a sample of the entries."""
    samples, features = X.shape
    if is_sparse(X):
        squares = abs(X).astype(float).power(2)
        second = squares.sum(axis=0)
        fourth = squares.power(2).sum(axis=0)
    else:
        X = X[:: math.ceil(samples / _KURTOSIS_ROWS), :]
        samples = X.shape[0]
        X = on_host(X[:, :: math.ceil(features * samples / _KURTOSIS_ENTRIES)])
        ones = np.ones(samples)
        squares = arrays.squares(X - ones @ X / samples)
        second = ones @ squares
        fourth = ones @ (squares * squares)
    varies = fourth > 0
    if not varies.any():
        return 0.0
    ratios = fourth[varies] / second[varies] ** 2
    return max(samples * float(ratios.mean()) - 3, 0.0)


def whole_spectrum(A: Products) -> Spectrum | None:
    """What the Gram matrix resolves, if that is cheap."""
    if not gram_is_cheaper(A.wide, _WHOLE_SPECTRUM_RANK):
        return None
    squares, vectors = A.wide.eigenpairs
    floor = _GRAM_ROUNDING * epsilon(A.reference) * squares[0]
    if A.shift:
        floor *= _SHIFT_ROUNDING
    count = int(np.count_nonzero(squares > floor))
    complete = count == squares.size
    return Spectrum(squares[:count], squares[count:].sum(), complete, vectors[:, :count].T)


def _noise_profile(left: Floats, leverage: Floats, lost: Floats) -> Floats:
    """Each feature's variance of noise, over the mean one.

    Removed components leave the sum of squares `left` in a feature of that `leverage` h. Up to
    `lost`, this is rounding error, and the feature is taken to be like the others.
    """
    profile = np.ones(left.size)
    known = (left > lost) & (leverage < 1)
    if not known.any():
        return profile
    # Equal noise leaves squares in proportion to 1 − h.
    left = left[known]
    room = 1 - leverage[known]
    deviations = left / room * (room.sum() / left.sum()) - 1
    # A feature's own excess is damped by 1 − h once more. Past h = ½ what it has left is mostly
    # the others' noise, so its evidence is faded out instead.
    profile[known] += deviations * np.minimum(1 / room, 4 * room)
    return profile.clip(min=0)


def _test_unscaled(A: Products, noise: Noise, totals: Floats, spectrum: Spectrum) -> Verdict:
    """Both tests, on features whose sums of squares are `totals`."""
    full_rank = min(noise.samples, noise.features)
    squares = spectrum.squares[:full_rank]
    varies = totals > 0
    totals = totals[varies]
    lost = _GRAM_ROUNDING * _SHIFT_ROUNDING * epsilon(A.reference) * totals
    correlation_limit = equal_limit(noise) / noise.samples

    # The mean variance that each count leaves. Nothing is left once a side is used up.
    rests = noise.without(np.arange(min(squares.size + 1, full_rank)))
    tails = spectrum.tails()[: rests.samples.size]
    variances = np.append(tails / rests.samples / rests.features, 0)

    # What the first `count` components leave in each feature, and their share of it.
    count = 0
    left = totals.copy()
    leverage = np.zeros(totals.size)

    def limits() -> tuple[float, float]:
        if not variances[count]:
            return 0.0, 0.0
        edge, limit = unequal_limits(_noise_profile(left, leverage, lost), noise.without(count))
        return variances[count] * edge, variances[count] * limit

    failed: list[Floats] = []
    for square, shares in zip(squares, spectrum.feature_shares(A), strict=False):
        shares = shares[varies]
        by_correlation = square * (shares / totals).sum() > correlation_limit
        if by_correlation or (not failed and square > limits()[1]):
            for removed in [*failed, shares]:
                left -= squares[count] * removed
                leverage += removed
                count += 1
            failed = []
        else:
            failed.append(shares)
            if len(failed) == _LOOK_AHEAD:
                break
    edge = limits()[0] / max(noise.samples - count, 1)
    return Verdict(count, False, variances, edge, _noise_profile(left, leverage, lost))


def _test_scaled(noise: Noise, variance: float, spectrum: Spectrum) -> Verdict:
    """The test of correlation, where every feature has this `variance`."""
    size = min(spectrum.squares.size, noise.samples, noise.features)
    limits = variance * equal_limit(noise.without(np.arange(size)))
    passed = spectrum.squares[:size] > limits
    count = int(np.append(passed, False).argmin())
    edge = edges(variance, noise.samples, noise.features)[1]
    return Verdict(count, False, np.full(size + 1, variance), edge)


@dataclass(frozen=True)
class NoiseTest:
    """The tests for the centred data `A`.

    Attributes:
        A: The data.
        noise: Its degrees of freedom, its number of varying features and its kurtosis.
        totals: Each feature's sum of squares.
        scaled: Whether those were made equal.
    """

    A: Products
    noise: Noise
    totals: Floats
    scaled: bool

    def judge(self, spectrum: Spectrum) -> Verdict:
        """Count the significant components among those of `spectrum`."""
        noise = self.noise
        if self.scaled:
            verdict = _test_scaled(noise, self.totals.max() / noise.samples, spectrum)
        else:
            verdict = _test_unscaled(self.A, noise, self.totals, spectrum)
        size = spectrum.squares.size
        full_rank = min(noise.samples, noise.features)
        exhausted = spectrum.complete or not spectrum.rest
        # Noise has full rank, so data of at most half that has none.
        if exhausted and not self.scaled and 2 * size <= full_rank:
            return Verdict(size, True, np.zeros(size + 1), 0.0)
        return verdict._replace(
            complete=exhausted or verdict.significant < size or size >= full_rank
        )

    def search(self, rng: Any) -> tuple[Spectrum, Verdict]:
        """Find more and more components, until one proves to be noise."""
        spectrum = whole_spectrum(self.A)
        count = 0
        while True:
            if spectrum is not None:
                verdict = self.judge(spectrum)
                if verdict.complete and not self._may_lack_noise(spectrum):
                    return spectrum, verdict
                count = spectrum.squares.size
            wanted = min(max(3 * count, _LOOK_AHEAD), *self.A.shape)
            found, error, reason = truncate(self.A, wanted, None, DEFAULT_ACCURACY, rng)
            spectrum = Spectrum.of(self.A, found, error, reason)

    def _may_lack_noise(self, spectrum: Spectrum) -> bool:
        """Whether the Gram matrix ran out of digits so soon that the data may have a low rank."""
        from_gram = spectrum.long is None and not spectrum.complete
        return from_gram and 2 * spectrum.squares.size <= min(self.noise[:2])

    def without_outliers(self, spectrum: Spectrum, verdict: Verdict) -> int:
        """The count up to the last significant component that a few large entries do not explain.

        Heavy-tailed noise has such entries, and each makes a component that is concentrated on its
        row and column.
        """
        end = verdict.significant
        height = 1
        while end and verdict.variances[end - 1]:
            part = slice(max(end - height, 0), end)
            squares = spectrum.squares[part]
            variances = verdict.variances[part]
            # The short side is at hand, and usually settles it.
            shares, _ = _concentration(spectrum.short[part, :])
            if squares[-1] > spike(squares[-1] * shares[-1], variances[-1], self.noise):
                return end
            long_shares, peaked = _concentration(spectrum.long_vectors(self.A, part))
            explained = spike(squares * np.minimum(shares, long_shares), variances, self.noise)
            real = ~peaked | (squares > explained)
            if real.any():
                return part.start + int(np.flatnonzero(real)[-1]) + 1
            end = part.start
            height = min(8 * height, max(_BLOCK_ENTRIES // max(self.A.shape), 2))
        return end


def _concentration(rows: Array) -> tuple[Floats, NDArray[np.bool_]]:
    """The share of each row's squared norm that may be put down to its largest entries, and
    whether one of them is too large for a Gaussian vector.

    The share is four standard errors of the sum of squares, but no more than a tenth of the
    entries hold, or three of them.
    """
    squares = arrays.squares(on_host(rows))
    squares /= np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    length = squares.shape[1]
    shares = 4 * np.sqrt(arrays.squared_norms(squares, 1))
    if shares.max() > 0.1:  # the largest tenth never holds less
        most = max(length // 10, min(length, 3))
        squares.partition(-most)
        shares = np.minimum(shares, squares[:, -most:].sum(axis=1))
    # Under one Gaussian vector in ten has a squared entry over 2·log(10·length) times the mean.
    peaked = length * squares.max(axis=1) > 2 * math.log(10 * length)
    return shares, peaked
