"""Kernel ridge regression: f minimizes Σ w (y − f(x))² + alpha·‖f‖²."""

import functools
import operator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv, dtrtri

from colsel._base.arrays import (
    Array,
    Indices,
    epsilon,
    like,
    namespace,
    on_host,
    squared_norms,
)
from colsel._base.pickles import Portable
from colsel._base.threads import serial_blas
from colsel._base.types import Floats
from colsel.learning.landmarks import FittedLandmarks
from colsel.learning.moments import Moments, feature_moments
from colsel.operators.features import Expansion, FeatureMap, over_tiles
from colsel.selection.landmarks import Landmarks
from colsel.shards.rows import RowShards, Shard


def inverse_root(lower: Floats) -> Floats:
    """The upper triangular L⁻ᵀ, from a Cholesky factor L in a lower triangle that it overwrites."""
    root = dtrtri(lower, lower=True, overwrite_c=True)[0].T
    for row in range(1, len(root)):  # in place, since the matrix may fill the memory
        root[row, :row] = 0
    return root


@dataclass(frozen=True, eq=False)
class NormalEquations(Portable):
    """All that ridge regression on a feature map needs of the data, for any alpha."""

    features: FeatureMap
    moments: Moments
    intercept: bool

    @staticmethod
    def of(shards: RowShards, found: Landmarks, intercept: bool) -> "NormalEquations":
        """Form them in one pass, unless the selection on these `shards` has done so."""
        features = found.features
        moments = found.moments if isinstance(found, FittedLandmarks) else None
        moments = moments or feature_moments(*found.view(shards))
        return NormalEquations(features, moments if intercept else moments.about_zero(), intercept)

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats, Floats]:
        """The eigenvalues and eigenvectors of the matrix, and the right sides in that basis."""
        matrix, right = np.hsplit(self.moments.scatter, [self.features.rank])
        values, vectors = np.linalg.eigh(matrix)
        return values.clip(min=0), vectors, vectors.T @ right

    def _gains(self, alphas: Floats) -> Floats:
        """1 / (eigenvalue + alpha) for each alpha, or 0 where that sum is a rounding error."""
        values = self._spectrum[0]
        sums = values[:, None] + alphas
        noise = 4 * np.finfo(float).eps * values.max(initial=0)
        return np.divide(1, sums, out=np.zeros_like(sums), where=sums > noise)

    def _expansion(self, weights: Floats, target_means: Floats) -> Expansion:
        offset = target_means - self.moments.mean[: self.features.rank] @ weights
        return Expansion(self.features.centres, self.features.transform @ weights, offset)

    def solve(self, alpha: Floats) -> Expansion:
        """The fit with one output for each target. `alpha` has one entry, or one for each."""
        rank = self.features.rank
        factored = self._by_cholesky(alpha[0]) if alpha.size == 1 else None
        if factored is not None:
            return self._expansion(factored[1], self.moments.mean[rank:])

        # A singular matrix gets the solution of least norm.
        _, vectors, right = self._spectrum
        return self._expansion(vectors @ (self._gains(alpha) * right), self.moments.mean[rank:])

    def _by_cholesky(self, alpha: float) -> tuple[Floats, Floats] | None:
        """The lower factor of the matrix plus alpha, and the solution; unless that is singular."""
        rank = self.features.rank
        if not (alpha > 0 and rank):
            return None
        matrix, right = np.hsplit(self.moments.scatter, [rank])
        matrix = matrix.copy()
        matrix.flat[:: rank + 1] += alpha
        with serial_blas():
            lower, weights, singular = dposv(matrix.T, right, lower=True, overwrite_a=True)
        return None if singular else (lower, weights)

    def with_inverse_root(self, alpha: float) -> tuple[Expansion, Floats]:
        """The fit, and a matrix R for which RRᵀ inverts the features' scatter plus alpha."""
        factored = self._by_cholesky(alpha)
        if factored is None:
            alphas = np.array([alpha])
            return self.solve(alphas), self._spectrum[1] * np.sqrt(self._gains(alphas).T)
        lower, weights = factored
        fitted = self._expansion(weights, self.moments.mean[self.features.rank :])
        return fitted, inverse_root(lower)

    def with_variances(self, alpha: float, X: Array, indices: Indices) -> tuple[Expansion, Floats]:
        """The fit, and the leverage for a unit of weight of the training rows `X` at `indices`."""
        fitted, root = self.with_inverse_root(alpha)
        centred = on_host(self.features.evaluator(X)(X)) - self.moments.mean[: len(root)]
        return fitted, self.intercept / self.moments.weight + squared_norms(centred @ root, 1)

    def _rotated_path(self, alphas: Floats) -> Floats:
        right = self._spectrum[2]
        weights = self._gains(alphas)[:, :, None] * right[:, None, :]
        return weights.reshape(len(right), len(alphas) * right.shape[1])

    def path(self, alphas: Floats) -> Expansion:
        """The fits for all `alphas`: the targets for the first, then for the second, and so on."""
        means = np.tile(self.moments.mean[self.features.rank :], len(alphas))
        return self._expansion(self._spectrum[1] @ self._rotated_path(alphas), means)

    def leave_one_out(self, shards: RowShards, alphas: Floats) -> Floats:
        """For each alpha, the mean squared error on rows left out one at a time, in one pass.

        The landmarks stay as they are.
        """
        features = self.features
        vectors = self._spectrum[1]
        mean = self.moments.mean
        function = functools.partial(
            _left_out_errors,
            Expansion(
                features.centres, features.transform @ vectors, -mean[: len(vectors)] @ vectors
            ),
            self._gains(alphas),
            self._rotated_path(alphas),
            mean[len(vectors) :],
            self.intercept / self.moments.weight,
        )
        return shards.reduce(function, operator.add) / self.moments.weight


def _left_out_errors(
    rotated: Expansion, gains: Floats, path: Floats, means: Floats, base: float, shard: Shard
) -> Floats:
    """Σ w·(residual / (1 − leverage))², where a row's leverage is w·(base + Σ gain·rotated²)."""
    X = shard.X
    xp = namespace(shard.X)
    blank = rotated.centres.blank(shard.X)
    evaluate = rotated.evaluator(X)
    least = epsilon(blank)
    gains, path, means = (like(small, blank) for small in (gains, path, means))

    def errors(rows: slice) -> Array:
        part = shard.rows(rows)
        assert part.y is not None
        z = evaluate(part.X)
        weights = 1.0 if part.weights is None else part.weights[:, None]
        rest = xp.clip(1 - weights * (base + (z * z) @ gains), min=least)
        gaps = xp.reshape(z @ path, (*rest.shape, means.shape[0])) - (part.y - means)[:, None, :]
        return xp.sum(weights * xp.mean(gaps * gaps, axis=2) / rest**2, axis=0)

    return on_host(xp.stack(over_tiles(errors, X, rotated.centres))).sum(axis=0)
