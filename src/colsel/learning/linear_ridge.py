"""Ridge regression with the linear kernel, solved for the coefficients of the columns.

XXᵀ adds up the columns' products, so a large column rounds a small one away. XᵀX keeps them apart,
and Cholesky's method is blind to their scales.
"""

import operator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.linalg.lapack import dpotrf

from colsel._base.arrays import (
    Array,
    Indices,
    is_sparse,
    like,
    namespace,
    on_accelerator,
    on_host,
    squared_norms,
    to_host,
    widened,
)
from colsel._base.errors import InputError, NumericalError
from colsel._base.pickles import Portable
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.learning.moments import Moments
from colsel.operators.features import Centres, Expansion, fixed_kernel
from colsel.operators.kernel_functions import median_row
from colsel.shards.rows import RowShards, Shard

_FLOORS = (1e-15, 1e-13, 1e-10, 1e-7, 1e-5)
"""Penalties on each column, relative to its scatter, that are tried until the matrix factors."""
_TILE_ENTRIES = 2**18
_EPS = float(np.finfo(float).eps)


def linear_function(coefficients: Floats, offset: Floats, dtype: Any) -> Expansion:
    """x ↦ x @ coefficients + offset, with each column of `coefficients` as a centre."""
    points = np.ascontiguousarray(coefficients.T, dtype)
    return Expansion(Centres(fixed_kernel("linear", {}), points, None), np.eye(len(points)), offset)


@dataclass(frozen=True, eq=False)
class _Solution:
    """The fit for one alpha, with A = scatter + alpha = LLᵀ."""

    lower: Floats
    coefficients: Floats
    offset: Floats
    pull: Floats
    """A⁻¹·mean, along which the coefficients move when the intercept is held at zero."""
    variance: float
    """That of a free intercept, in units of the noise. It is infinite if it stays free."""


@dataclass(frozen=True, eq=False)
class LinearEquations(Portable):
    """All that linear ridge regression needs of the data, for any alpha."""

    moments: Moments
    intercept: bool
    dtype: np.dtype[Any]

    @staticmethod
    def of(shards: RowShards, intercept: bool) -> "LinearEquations":
        """Form them in one pass."""
        moments = shards.reduce(_shard_moments, Moments.merge)
        if not moments.weight:
            raise InputError("sample_weight is zero for every row: there is nothing to fit")
        if not np.isfinite(moments.scatter).all():
            raise InputError("the products of the columns overflow: rescale them")
        return LinearEquations(moments, intercept, shards.dtype)

    def _factor(self, alpha: float) -> Floats:
        d = len(self.moments.scatter)
        scatter = self.moments.scatter[:, :d]
        # A constant column has no scatter, and may stand in for the intercept.
        sizes = scatter.diagonal().copy()
        constant = sizes <= 0
        sizes[constant] = self.moments.weight * self.moments.mean[:d][constant] ** 2
        for floor in _FLOORS:
            penalties = np.maximum(alpha, floor * np.where(constant, _EPS * sizes, sizes))
            penalties[penalties == 0] = 1.0
            lower, failed = dpotrf(scatter + np.diag(penalties), lower=True, overwrite_a=True)
            if not failed:
                return lower
        raise NumericalError("the columns' products have lost their digits: rescale the columns")

    def _solution(self, alpha: float) -> _Solution:
        d = len(self.moments.scatter)
        mean, target_means = np.split(self.moments.mean, [d])
        lower = self._factor(alpha)
        coefficients = cho_solve((lower, True), self.moments.scatter[:, d:])
        offset = target_means - mean @ coefficients
        if self.intercept:
            return _Solution(lower, coefficients, offset, np.zeros(d), np.inf)

        # Sherman-Morrison takes the intercept out. Adding the mean's square to A would lose digits.
        pull = cho_solve((lower, True), mean)
        variance = 1 / self.moments.weight + mean @ pull
        coefficients += np.outer(pull / variance, offset)
        return _Solution(lower, coefficients, np.zeros_like(offset), pull, variance)

    def solve(self, alpha: Floats) -> Expansion:
        """The fit with one output for each target. `alpha` has one entry, or one for each."""
        solutions = [self._solution(value) for value in alpha]
        if len(solutions) == 1:
            return linear_function(solutions[0].coefficients, solutions[0].offset, self.dtype)
        columns = [fit.coefficients[:, j] for j, fit in enumerate(solutions)]
        offset = np.array([fit.offset[j] for j, fit in enumerate(solutions)])
        return linear_function(np.column_stack(columns), offset, self.dtype)

    def with_variances(self, alpha: float, X: Array, indices: Indices) -> tuple[Expansion, Floats]:
        """The fit, and the leverage for a unit of weight of the training rows `X` at `indices`."""
        fit = self._solution(alpha)
        fitted = linear_function(fit.coefficients, fit.offset, self.dtype)
        return fitted, _variances(self.moments, fit, on_host(X))

    def path(self, alphas: Floats) -> Expansion:
        """The fits for all `alphas`: the targets for the first, then for the second, and so on."""
        solutions = [self._solution(alpha) for alpha in alphas]
        coefficients = np.hstack([fit.coefficients for fit in solutions])
        offset = np.concatenate([fit.offset for fit in solutions])
        return linear_function(coefficients, offset, self.dtype)

    def leave_one_out(self, shards: RowShards, alphas: Floats) -> Floats:
        """For each alpha, the mean squared error on rows left out one at a time, in a pass each."""
        passes = (partial(_left_out_error, self.moments, self._solution(a)) for a in alphas)
        totals = [shards.reduce(function, operator.add) for function in passes]
        return np.array(totals) / self.moments.weight


def _parts(shard: Shard) -> list[Shard]:
    """Tiles that are small beside the data, and tall enough to pay for a d×d result."""
    n, d = shard.X.shape
    entries = 64 * _TILE_ENTRIES if on_accelerator(shard.X) else _TILE_ENTRIES
    return [shard.rows(rows) for rows in tiles(n, max(entries // d, 4 * d))]


def _shard_moments(shard: Shard) -> Moments:
    parts = [shard] if is_sparse(shard.X) else _parts(shard)
    with np.errstate(over="ignore", invalid="ignore"):
        return reduce(Moments.merge, map(_tile_moments, parts))


def _shifted(X: Array, origin: Floats) -> Array:
    """X − origin in double precision. Sparse rows stay sparse, since most medians are zero."""
    X = widened(X)
    if is_sparse(X):
        return X - type(X)(origin[None, :])[np.zeros(X.shape[0], int)]
    return X - like(origin, X)


def _tile_moments(part: Shard) -> Moments:
    # Sums about a point amid the data lose no digits when the mean is taken out.
    origin = median_row(part.X).astype(float)
    level = median_row(part.y).astype(float)
    X = _shifted(part.X, origin)
    y = _shifted(part.y, level)
    xp = namespace(y)
    roots = xp.ones_like(y[:, :1])
    if part.weights is not None:
        roots = xp.sqrt(widened(part.weights))[:, None]
        X = X * roots
        y = y * roots

    weight = float(xp.sum(roots * roots))
    sums = on_host(X.T @ roots)[:, 0]
    drift = np.append(sums, on_host(roots.T @ y)) / (weight or 1.0)
    scatter = np.hstack([on_host(X.T @ X), on_host(X.T @ y)])
    scatter -= np.outer(sums, drift)
    return Moments(weight, np.append(origin, level) + drift, scatter)


def _variances(moments: Moments, fit: _Solution, X: Floats) -> Floats:
    """The fit's variance at each row, less what holding the intercept at zero takes from it."""
    centred = X - moments.mean[: X.shape[1]]
    whitened = solve_triangular(fit.lower, centred.T, lower=True)
    variances = 1 / moments.weight + squared_norms(whitened, 0)
    return variances - (1 / moments.weight - centred @ fit.pull) ** 2 / fit.variance


def _left_out_error(moments: Moments, fit: _Solution, shard: Shard) -> float:
    """Σ w·(residual / (1 − leverage))², with the targets averaged."""
    total = 0.0
    for part in _parts(shard):
        X = on_host(part.X)
        weights = 1.0 if part.weights is None else to_host(part.weights)
        residuals = X @ fit.coefficients + fit.offset - to_host(part.y)
        rest = np.maximum(1 - weights * _variances(moments, fit, X), _EPS)
        total += float(np.sum(weights * np.mean(residuals**2, axis=1) / rest**2))
    return total
