"""A weighted sample of bounded size that stands for all the rows of a stream.

Each batch joins the sample, the picks are made afresh among both, and the rows are thinned again.
Sums over the sample are unbiased, so the order of the batches does not favour any of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from colsel._base.arrays import Array, Indices, is_sparse, namespace, squared_norms, take, to_host
from colsel._base.pickles import Portable
from colsel.linalg.sampling import sample
from colsel.operators.features import FeatureMap, over_tiles
from colsel.shards.rows import stack_rows

_ROWS_EACH = 16
"""The rows kept for each pick. With few, the picks fit the sample better than the stream."""
_LEAST_ROWS = 4000


@dataclass(frozen=True, eq=False)
class Summary(Portable):
    """Rows on the host, each with the weight of the rows that it stands for."""

    points: Array
    weights: NDArray[np.float64]
    indices: Indices
    """Their positions in the stream."""
    seen: int
    """The length of the stream."""

    @classmethod
    def of(cls, X: Array, weights: NDArray[np.float64]) -> Self:
        """All the rows of a first batch."""
        return cls(X, weights, np.arange(len(weights)), len(weights))

    def joined(self, X: Array, weights: NDArray[np.float64]) -> "Summary":
        """These rows, followed by the next batch."""
        X = csr_array(X) if is_sparse(self.points) else to_host(X)
        seen = self.seen + len(weights)
        indices = np.append(self.indices, np.arange(self.seen, seen))
        return Summary(stack_rows(self.points, X), np.append(self.weights, weights), indices, seen)

    def places(self, positions: Indices) -> Indices:
        """Where the rows at these `positions` of the stream are, if they are here."""
        order = np.argsort(self.indices)
        present = positions[np.isin(positions, self.indices)]
        return order[self.indices.searchsorted(present, sorter=order)]

    def thinned(
        self,
        picks: Indices,
        misfits: NDArray[np.float64],
        rng: np.random.Generator,
        cells: Indices | None = None,
    ) -> "Summary":
        """The `picks`, and a sample of the others. Each of the `cells` keeps its total weight.

        Half of the sample follows the weights. Half follows the `misfits`, which say how badly the
        picks serve each row, so that a rare kind of row is not lost before it is picked.
        """
        mass = self.weights / self.weights.sum()
        missed = mass * misfits.clip(min=0)
        mass += missed / (missed.sum() or 1.0)
        mass[picks] = 0

        # The same seed must not favour the same places in every batch.
        rng = np.random.default_rng([int(rng.integers(2**63)), self.seen])
        drawn, counts = sample(mass, max(_ROWS_EACH * len(picks), _LEAST_ROWS), rng)
        weights = np.zeros(len(mass))
        weights[drawn] = self.weights[drawn] * counts
        weights[picks] = self.weights[picks]

        # The totals are known, so they need not suffer the sample's noise.
        if cells is None:
            cells = np.zeros(len(mass), np.intp)
        kept = np.union1d(picks, drawn)
        found = np.bincount(cells, weights)
        ratios = np.bincount(cells, self.weights) / np.where(found > 0, found, 1.0)
        weights *= ratios[cells]
        return Summary(self.points[kept], weights[kept], self.indices[kept], self.seen)


def residual_diagonal(features: FeatureMap, X: Array) -> Array:
    """k(x, x) less the squared norm of the features, for each row of `X`."""
    centres = features.centres
    assert centres.kernel_of is not None
    evaluate = features.evaluator(X)
    captured = over_tiles(lambda rows: squared_norms(evaluate(take(X, rows)), 1), X, centres)
    return centres.kernel_of(X).diagonal() - namespace(captured[0]).concat(captured)
