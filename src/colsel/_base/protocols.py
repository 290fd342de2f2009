"""What the selection loop needs from a positive semidefinite matrix K."""

from typing import Protocol, TypeGuard

import numpy as np

from colsel._base.arrays import Array, Indices


class PSDOperator(Protocol):
    """An immutable n×n Hermitian positive semidefinite matrix, read in blocks.

    Its entries are scaled so that their fourth powers neither overflow nor underflow. Every
    method returns a dense array beside `reference`, which the caller does not write to.
    """

    @property
    def n(self) -> int:
        """The number of columns."""

    @property
    def reference(self) -> Array:
        """Any array with the library, device and dtype of the blocks."""

    @property
    def scores(self) -> tuple[str, ...]:
        """Which of "exact", "sampled" and "sketched" it serves; "auto" takes the first."""

    def diagonal(self) -> Array | None:
        """diag K, real; or None, for a `Factored` operator whose diagonal is not cheap."""

    def columns(self, indices: Indices) -> Array:
        """K[:, indices]."""

    def matmat(self, block: Array) -> Array:
        """K @ block."""


class Scored(PSDOperator, Protocol):
    """An operator that serves exact scores."""

    def column_norms(self) -> Array:
        """diag K², the squared norms of the columns."""


class Entrywise(PSDOperator, Protocol):
    """An operator whose submatrices cost only their own size. Sampled scores need one."""

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        """K[rows][:, columns]. Several threads call this at once."""


class Factored(PSDOperator, Protocol):
    """An operator K = CCᴴ that can apply C to random vectors."""

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        """C @ Z for `count` independent probes with E[zzᴴ] = I."""


def is_tiled(operator: PSDOperator) -> bool:
    """Whether `operator` computes its entries in tiles on colsel's threads, and says so."""
    return getattr(operator, "tiled", False)


def is_entrywise(operator: PSDOperator) -> TypeGuard[Entrywise]:
    """Whether submatrices of `operator` are cheap."""
    return hasattr(operator, "block")
