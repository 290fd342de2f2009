"""Class probabilities from the scores of a ridge classifier.

A class's probability is proportional to exp g(score), for one increasing function g, so the class
of highest score stays the most likely. g is piecewise linear, and is fitted to the scores that
training rows get when they are left out of the fit.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from colsel._base.arrays import Indices, on_host, widened
from colsel._base.pickles import Portable
from colsel._base.types import Floats
from colsel.learning.dual_ridge import DualEquations
from colsel.learning.linear_ridge import LinearEquations
from colsel.learning.ridge import NormalEquations
from colsel.learning.samples import Sample
from colsel.shards.rows import RowShards, Shard

Equations: TypeAlias = NormalEquations | LinearEquations | DualEquations

_KEPT_ROWS = 4000
"""The training rows that a classifier keeps to fit g. They fix its probabilities to about 1%."""
_KNOTS = np.array([-np.inf, -1.1, -1, -0.97, -0.93, -0.85, -0.7, -0.4, 0, 0.4, 0.7, 1, np.inf])
"""A score estimates 2p − 1, so the log odds bend most near −1, where rare classes are."""
_USUAL_SLOPE = 2.0
_LOG_SLOPES = (-5.0, 15.0)
"""Their range. A slope that is not zero keeps the order of the classes."""
_BENDING = 1.0
_STEEPNESS = 0.01
"""The weights of priors on the log slopes' changes, and on their distance from the usual one."""
_LEAST_PENALTY = 1e-8
"""Under this, times the mean weight, a left-out residual would be a ratio of rounding errors."""
_MOST_INVERTED = 25_000
_FOLDS = 3
"""An exact fit on more rows is repeated this many times, each without about 5% of them or less."""


def _ramps(scores: Floats, piece: int) -> Floats:
    """What the scores add to g along one of its pieces, at a slope of one."""
    return scores.clip(_KNOTS[piece], _KNOTS[piece + 1])


def _link(scores: Floats, slopes: Floats) -> Floats:
    """g of each score, up to a constant."""
    total = np.zeros_like(scores)
    for piece, slope in enumerate(slopes):
        total += slope * _ramps(scores, piece)
    return total


def _against_rest(scores: Floats) -> Floats:
    """One column of scores as those of two classes."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def _strata(signs: Floats, multilabel: bool) -> Indices:
    """Each row's class. Rows of several labels are all of one kind."""
    if multilabel:
        return np.zeros(len(signs), np.intp)
    return _against_rest(signs).argmax(axis=1)


def _weighted_strata(multilabel: bool, shard: Shard) -> Indices:
    """Those of the rows, or −1 for a row of zero weight."""
    strata = _strata(on_host(shard.y), multilabel)
    if shard.weights is not None:
        strata[on_host(shard.weights) == 0] = -1
    return strata


def _fitted_slopes(scores: Floats, signs: Floats, weights: Floats, n: float) -> Floats:
    """The slopes of g under which the classes, marked +1 in `signs`, are most likely.

    The rows stand for `n` of the data.
    """
    scores = _against_rest(scores)
    classes = scores.shape[1]
    weights = weights[:, None] / weights.mean()

    # As in Platt's method, n rows leave a doubt of about 1/n, even if all are classified rightly.
    targets = ((_against_rest(signs) > 0) * n + 1 / classes) / (n + 1)

    def loss(logs: Floats) -> tuple[float, Floats]:
        slopes = _USUAL_SLOPE * np.exp(logs)
        predicted = log_softmax(_link(scores, slopes), axis=1)
        gaps = weights * (np.exp(predicted) - targets)
        gradient = slopes * [np.vdot(gaps, _ramps(scores, piece)) for piece in range(len(logs))]
        bends = np.diff(logs)
        prior = _BENDING * bends @ bends + _STEEPNESS * logs @ logs
        gradient += 2 * (_STEEPNESS * logs - _BENDING * np.diff(bends, prepend=0, append=0))
        return prior - np.vdot(weights * targets, predicted), gradient

    start = np.zeros(len(_KNOTS) - 1)
    found = minimize(loss, start, jac=True, bounds=[_LOG_SLOPES] * len(start), tol=1e-13)
    return _USUAL_SLOPE * np.exp(found.x)


@dataclass(frozen=True, eq=False)
class Probabilities(Portable):
    """The map from scores to probabilities. It is fitted when first used, so `fit` pays nothing."""

    equations: Equations
    alpha: Floats
    rows: Sample
    multilabel: bool
    thinning: Floats
    """For each class, how many of its rows a kept one stands for."""

    @staticmethod
    def of(
        shards: RowShards, equations: Equations, alpha: Floats, multilabel: bool
    ) -> "Probabilities":
        """Keep as many rows of each class, so that a rare one is seen too."""
        strata = shards.reduce(partial(_weighted_strata, multilabel), np.append)
        weighted = np.flatnonzero(strata >= 0)
        sizes = np.bincount(strata[weighted])
        thinning = np.ones(len(sizes))
        if len(weighted) > _KEPT_ROWS:
            thinning = np.maximum(sizes * len(sizes) / _KEPT_ROWS, 1)
        # A fixed seed leaves the estimator's own random stream alone.
        kept = np.random.default_rng(0).random(len(weighted)) * thinning[strata[weighted]] < 1
        rows = Sample.at(shards, weighted[kept])
        return Probabilities(equations, alpha, rows, multilabel, thinning)

    def _left_out_scores(self, rows: Sample) -> Floats:
        """y − residual / (1 − leverage), where a row's leverage grows with its weight."""
        alphas = np.broadcast_to(self.alpha, rows.y.shape[1])
        alphas = np.maximum(alphas, _LEAST_PENALTY * rows.weights.mean())
        scores = np.empty(rows.y.shape)
        equations = self.equations
        if isinstance(equations, DualEquations) and len(equations.centres) > _MOST_INVERTED:
            # Leverages need the inverse of the matrix, so fit again without some rows at a time.
            for first in range(_FOLDS):
                fold = slice(first, None, _FOLDS)
                fitted = equations.without(rows.indices[fold]).solve(alphas)
                scores[fold] = on_host(fitted(rows.shard))[fold]
            return scores
        for alpha in np.unique(alphas):
            fitted, variances = self.equations.with_variances(alpha, rows.X, rows.indices)
            residuals = rows.y - on_host(fitted(rows.shard))
            rest = np.maximum(1 - rows.weights * variances, np.finfo(float).eps)
            columns = alphas == alpha
            scores[:, columns] = (rows.y - residuals / rest[:, None])[:, columns]
        return scores

    def _groups(self) -> list[slice]:
        """The columns that compete: all, or with several labels a row, each against its absence."""
        width = self.rows.y.shape[1]
        return [slice(j, j + 1) for j in range(width)] if self.multilabel else [slice(width)]

    @cached_property
    def _slopes(self) -> list[Floats]:
        # Copies of a row would vouch for each other, so they are left out together.
        rows = self.rows.merged()
        scores = self._left_out_scores(rows)
        counts = self.thinning[_strata(rows.y, self.multilabel)]
        return [
            _fitted_slopes(scores[:, group], rows.y[:, group], counts * rows.weights, counts.sum())
            for group in self._groups()
        ]

    def __call__(self, scores: Floats) -> Floats:
        """A column for each class or label, from a column of scores for each target."""
        scores = widened(scores)
        parts = [
            softmax(_link(_against_rest(scores[:, group]), slopes), axis=1)
            for group, slopes in zip(self._groups(), self._slopes, strict=True)
        ]
        return np.column_stack([part[:, 1] for part in parts]) if self.multilabel else parts[0]
