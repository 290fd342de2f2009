"""What a Gaussian process of unit amplitude knows after the data.

Its mean is the ridge fit with alpha = noise². With every row as a centre and LLᵀ = K + alpha, the
data explain ‖L⁻¹k(x)‖² of the prior variance of one. With the features f(x) of landmarks, the
variance is 1 − ‖f(x)‖² + alpha·f(x)ᵀ(FᵀF + alpha)⁻¹f(x).
"""

import math
import operator
from dataclasses import dataclass

import numpy as np

from colsel._base.arrays import Array, empty, like, namespace, squared_norms, take
from colsel._base.errors import NumericalError
from colsel._base.pickles import Portable
from colsel._base.types import Floats
from colsel.learning.dual_ridge import DualEquations
from colsel.learning.ridge import NormalEquations, inverse_root
from colsel.operators.features import Expansion, FeatureMap, KernelOf, over_tiles, times_upper
from colsel.shards.rows import Shard


@dataclass(frozen=True, eq=False)
class Posterior(Portable):
    """The mean and covariance of the function, without the noise."""

    mean: Expansion
    explained: FeatureMap
    """Its products are taken from the prior covariance."""
    doubt: Floats | None = None
    """Takes those features to ones whose products are added: the doubt about their weights."""

    def __call__(self, shard: Shard) -> Array:
        """The mean and the variance at each row, as two columns."""
        X = shard.X
        xp = namespace(X)
        centres = self.mean.centres
        blank = centres.blank(X)
        kernel_values = centres.evaluator(X)
        coefficients = like(self.mean.coefficients[:, 0], blank)
        transform = like(self.explained.transform, blank)
        doubt = None if self.doubt is None else like(self.doubt, blank)
        times = times_upper if self.explained.triangular else operator.matmul
        result = empty((X.shape[0], 2), blank)

        def fill(rows: slice) -> None:
            block = kernel_values(take(X, rows))
            result[rows, 0] = block @ coefficients
            features = times(block, transform)
            variances = xp.clip(1 - squared_norms(features, 1), min=0.0)
            if doubt is not None:
                variances += squared_norms(features @ doubt, 1)
            result[rows, 1] = variances

        over_tiles(fill, X, centres)
        return result

    def covariance(self, X: Floats) -> Floats:
        """The covariance between rows on the host."""
        assert self.mean.centres.kernel_of is not None
        features = self.explained.evaluator(X)(X)
        covariance = self.mean.centres.kernel_of(X).to_dense()
        covariance -= features @ features.T
        if self.doubt is not None:
            features = features @ self.doubt
            covariance += features @ features.T
        return covariance


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A posterior, with the two terms of the evidence.

    For the targets' covariance K, `misfit` is yᵀK⁻¹y and `volume` is log det K.
    """

    posterior: Posterior
    misfit: float
    volume: float

    def evidence(self, n: int, signal: float) -> float:
        """The log marginal likelihood of `n` rows, at an amplitude² of `signal`."""
        return -(self.misfit / signal + self.volume + n * math.log(2 * math.pi * signal)) / 2


def exact_posterior(data: Shard, kernel_of: KernelOf, alpha: float) -> Conditioned:
    """Condition on all the rows of `data`, which is on the host."""
    equations = DualEquations.of(data, kernel_of, intercept=False)
    factored = equations.by_cholesky(alpha)
    if factored is None:
        raise NumericalError("the kernel matrix of these rows does not factor: give a larger noise")
    _, mean, lower = factored
    volume = 2 * np.log(lower.diagonal()).sum()
    explained = FeatureMap(equations.centres, inverse_root(lower), triangular=True)
    misfit = np.vdot(equations.targets, mean.coefficients)
    return Conditioned(Posterior(mean, explained), float(misfit), float(volume))


def left_out(posterior: Posterior, alpha: float) -> tuple[Floats, Floats]:
    """The residual and the function's variance at each row of an exact fit, were it left out."""
    variances = 1 / squared_norms(posterior.explained.transform, 1)
    return posterior.mean.coefficients[:, 0] * variances, np.maximum(variances - alpha, 0)


def landmark_posterior(equations: NormalEquations, alpha: float, squares: float) -> Conditioned:
    """Condition on landmarks, for targets whose squares sum to `squares`.

    The evidence is Titsias's lower bound, which pays for the trace that the landmarks miss.
    """
    mean, root = equations.with_inverse_root(alpha)
    rank = equations.features.rank
    n = equations.moments.weight
    matrix, right = np.hsplit(equations.moments.scatter, [rank])
    misfit = max(squares - np.sum((root.T @ right) ** 2), 0) / alpha
    volume = (n - rank) * math.log(alpha) - 2 * np.linalg.slogdet(root)[1]
    missed = max(n - matrix.trace(), 0) / alpha
    posterior = Posterior(mean, equations.features, math.sqrt(alpha) * root)
    return Conditioned(posterior, float(misfit), float(volume + missed))
