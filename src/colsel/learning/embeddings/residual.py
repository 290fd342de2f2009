"""What landmarks miss of a kernel matrix, seen on a random sample of its rows."""

from dataclasses import dataclass

import numpy as np

from colsel._base.arrays import Indices, on_host
from colsel._base.types import Floats
from colsel.linalg.krylov import leading_eigenpairs
from colsel.operators.features import Centres, FeatureMap
from colsel.shards.rows import RowShards, rows_at

_SAMPLE = 1000
"""Rows in the sample. Their half a million pairs give a quadratic form to a few percent."""
_COSTLY_SAMPLE = 300
"""The same, where each entry is a call of the user's function."""


@dataclass(frozen=True, eq=False)
class SampledResidual:
    """E = K − FFᵀ on some of the `n` rows, for the Nyström features F."""

    n: int
    rows: Indices
    features: Floats
    diagonal: Floats
    off_diagonal: Floats

    @property
    def row_weight(self) -> float:
        """How many rows each sampled one stands for."""
        return self.n / len(self.rows)

    @property
    def pair_weight(self) -> float:
        """How many pairs of different rows each sampled one stands for."""
        return self.row_weight * (self.n - 1) / max(len(self.rows) - 1, 1)

    def largest_eigenvalue(self, scales: Floats) -> float:
        """That of all E off its diagonal, scaled on both sides. Sampling errs on the high side."""
        scaled = self.off_diagonal * scales * scales[:, None]
        values, _ = leading_pairs(scaled, 1, accuracy=0.01)
        return self.row_weight * float(values.sum())


def sample_residual(
    shards: RowShards, features: FeatureMap, rng: np.random.Generator
) -> SampledResidual:
    """Draw rows uniformly, and evaluate the residual of `features` among them."""
    n = shards.shape[0]
    size = _SAMPLE if features.centres.threadsafe else _COSTLY_SAMPLE
    rows = rng.choice(n, min(n, size), replace=False)
    points = rows_at(shards, rows)

    F = on_host(features.evaluator(points)(points))
    residual = Centres(features.centres.kernel_of, points, rows).matrix(points)
    residual -= F @ F.T
    diagonal = residual.diagonal().copy()
    np.fill_diagonal(residual, 0)
    return SampledResidual(n, rows, F, diagonal, residual)


def leading_pairs(
    matrix: Floats, count: int, noise: float = 0.0, accuracy: float = 1e-12
) -> tuple[Floats, Floats]:
    """Up to `count` eigenvalues that are above rounding level, falling, and their eigenvectors."""
    if not matrix.any():
        return np.empty(0), matrix[:, :0]
    values, vectors = leading_eigenpairs(matrix, min(count, len(matrix)), accuracy=accuracy)
    kept = values > max(1e-14 * values[0], noise)
    return values[kept], vectors[:, kept]
