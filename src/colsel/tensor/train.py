"""A tensor train: entries, sums, samples and export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, to_host
from colsel._base.checks import as_floats
from colsel._base.errors import InputError, import_extra
from colsel._base.estimate import describe
from colsel._base.threads import tiles
from colsel.linalg.sampled_error import describe_share
from colsel.tensor.checks import as_entries, require_dense

_GATHERED = 2**17
"""The numbers in one batch of partial products, so that they stay in cache."""

_LEAST_GROUP = 4096
"""The multiplications for each index at which one product for it beats one for each entry."""


def advance(rows: Array, core: Array, index: Indices) -> Array:
    """The product of each of `rows` with its own slice `core[:, index[b], :]`."""
    left, n, right = core.shape
    if left * right * len(rows) <= _LEAST_GROUP * n:
        return np.matmul(rows[:, None], core.swapaxes(0, 1).take(index, axis=0))[:, 0]

    # Group the rows by their index. NumPy sorts small integers stably in linear time.
    order = index.astype(np.min_scalar_type(n)).argsort(kind="stable")
    counts = np.bincount(index, minlength=n)
    ends = np.cumsum(counts)
    grouped = rows.take(order, axis=0)
    products = np.empty((len(rows), right), np.result_type(rows, core))
    for i in np.flatnonzero(counts):
        group = slice(ends[i] - counts[i], ends[i])
        np.matmul(grouped[group], core[:, i], out=products[group])
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return products.take(places, axis=0)


def evaluate(cores: Sequence[Array], entries: Indices) -> Array:
    """The train's values at the rows of `entries`."""
    values = np.empty(len(entries), np.result_type(*{core.dtype for core in cores}))
    for tile in tiles(len(entries), max(_GATHERED // max(len(core) for core in cores), 4096)):
        rows = cores[0][0, entries[tile, 0]]
        for mode in range(1, len(cores)):
            rows = advance(rows, cores[mode], entries[tile, mode])
        values[tile] = rows[:, 0]
    return values


def expand(cores: Sequence[Array]) -> Array:
    """All the train's values, as the product of its two halves, so that nothing is larger."""
    if len(cores) == 1:
        return cores[0].copy()
    sizes = list(accumulate(math.log(core.shape[1]) for core in cores))
    half = min(range(1, len(cores)), key=lambda cut: abs(2 * sizes[cut - 1] - sizes[-1]))
    rank = len(cores[half])
    return expand(cores[:half]).reshape(-1, rank) @ expand(cores[half:]).reshape(rank, -1)


def draw_rows(weights: Array, rng: np.random.Generator) -> Indices:
    """One position in each row, with a chance in proportion to its weight."""
    totals = np.cumsum(weights, axis=1)
    return (totals[:, :-1] < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class TensorTrain:
    """`T[i₁, …, i_d] = cores[0][:, i₁, :] @ … @ cores[d−1][:, i_d, :]`.

    Attributes:
        cores: A list of arrays of shape (rank, size, next rank), as teneva takes them.
        error: ‖f − T‖ / ‖f‖ in the Frobenius norm, estimated on held-out entries, or exact
            if the tensor was small enough to test whole.
        queries: How many entries of f were asked for, the held-out ones included.
        converged: Whether `error`, and the worst entry that a search found, met the tolerance.
        stop_reason: Why the search ended.
        feature_share: The share of all entries that a feature must cover for the check to have
            found it, 99 times in 100. It is 0 if every entry was checked.
    """

    cores: list[Array]
    error: float
    queries: int
    converged: bool
    stop_reason: str
    feature_share: float = math.nan

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        return tuple(core.shape[1] for core in self.cores)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The d + 1 ranks, with the 1 at each end."""
        return (*(len(core) for core in self.cores), 1)

    def evaluate(self, indices: Any) -> Array:
        """The entries at a (batch, d) array of indices, or the one entry at d indices."""
        values = evaluate(self.cores, as_entries(indices, self.shape, "indices"))
        return values[0] if np.ndim(indices) == 1 and len(values) else values

    def sum(self, weights: Any = None) -> Any:
        """The sum of all entries.

        Args:
            weights: A vector for each mode, or one for all, such as a quadrature rule's.
                Each entry then counts with the product of its weights.
        """
        if weights is None:
            ones = np.ones(max(self.shape), self.cores[0].dtype)
            vectors = [ones[: core.shape[1]] for core in self.cores]
        else:
            if np.ndim(weights[0]) == 0:
                weights = [weights] * len(self.cores)
            vectors = [to_host(as_floats(vector, "weights")) for vector in weights]
            if [vector.shape for vector in vectors] != [(n,) for n in self.shape]:
                raise InputError(
                    f"weights must be one vector for each mode, of lengths {self.shape}"
                )
        row = np.ones(1, self.cores[0].dtype)
        for core, vector in zip(self.cores, vectors, strict=True):
            row = row.dot(vector @ core)
        return row[0]

    def to_dense(self) -> Array:
        """The whole tensor."""
        require_dense(self.shape, self.cores[0].itemsize, "ask evaluate() for the entries you need")
        return expand(self.cores).reshape(self.shape)

    def to_tensorly(self) -> Any:
        """The train as TensorLy's `TTTensor`."""
        tensorly = import_extra("tensorly", "tensor")
        return tensorly.tt_tensor.TTTensor([tensorly.tensor(core) for core in self.cores])

    def __repr__(self) -> str:
        return (
            f"TensorTrain(order={len(self.cores)}, largest rank={max(self.ranks)}, "
            f"error={describe(self.error)}, queries={self.queries:,}, {self.stop_reason}"
            f"{describe_share(self.feature_share)})"
        )
