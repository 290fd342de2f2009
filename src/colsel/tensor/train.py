"""A tensor train: entries, sums, samples and export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, squared_norms, to_host
from colsel._base.checks import as_floats
from colsel._base.errors import InputError, import_extra
from colsel._base.estimate import describe
from colsel._base.threads import tiles
from colsel.tensor.checks import as_entries, require_dense

_GATHERED = 2**17


def advance(rows: Array, core: Array, index: Indices) -> Array:
    """The product of each of `rows` with its own slice `core[:, index[b], :]`."""
    left, n, right = core.shape
    if left * right * len(rows) <= 4096 * n:
        return np.matmul(rows[:, None], core.swapaxes(0, 1).take(index, axis=0))[:, 0]
    order = index.argsort()
    bounds = np.searchsorted(index[order], np.arange(n + 1))
    result = np.empty((len(rows), right), np.result_type(rows, core))
    for i in np.flatnonzero(np.diff(bounds)):
        group = order[bounds[i] : bounds[i + 1]]
        result[group] = rows[group] @ core[:, i]
    return result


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


def sample(cores: Sequence[Array], count: int, rng: np.random.Generator) -> tuple[Indices, float]:
    """Entries drawn in proportion to their squares, and the root mean square of all entries."""
    orthogonal, carry = [], np.ones((1, 1))
    for core in reversed(cores):
        left, n, _ = core.shape
        basis, triangle = np.linalg.qr((core @ carry).reshape(left, -1).T)
        orthogonal.append(basis.T.reshape(basis.shape[1], n, -1))
        carry = triangle.T / math.sqrt(n)
    entries = np.empty((count, len(cores)), np.intp)
    for tile in tiles(count, 16 * _GATHERED // max(core[0].size for core in cores)):
        rows = np.ones((tile.stop - tile.start, 1))
        for mode, core in enumerate(reversed(orthogonal)):
            left, n, right = core.shape
            branches = (rows @ core.reshape(left, -1)).reshape(-1, right)
            weights = squared_norms(branches, 1)
            entries[tile, mode] = draw_rows(weights.reshape(-1, n), rng)
            taken = np.arange(len(rows)) * n + entries[tile, mode]
            rows = branches[taken] / np.sqrt(weights[taken, None])
    return entries, float(abs(carry[0, 0]))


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
    """

    cores: list[Array]
    error: float
    queries: int
    converged: bool
    stop_reason: str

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
            weights = [weights] * len(self.cores) if np.ndim(weights[0]) == 0 else weights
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
            f"error={describe(self.error)}, queries={self.queries:,}, {self.stop_reason})"
        )
