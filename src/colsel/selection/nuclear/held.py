"""The residual columns that the sketched engine has paid for, kept up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, adjoint, conj, empty, epsilon, on_host, take
from colsel.selection.probed import by_tiles
from colsel.selection.residual import Residual


class HeldColumns:
    """Columns of the residual R in a fixed number of slots, and their Gram matrix."""

    def __init__(self, residual: Residual, slots: int) -> None:
        self.residual = residual
        self.indices = np.full(slots, -1)
        """The index whose column is in each slot, or −1."""
        self.columns = residual.xp.zeros_like(empty((slots, residual.n), residual.factor))
        """One to a row."""
        self.gram = np.zeros((slots, slots), on_host(self.columns[:0, :]).dtype)
        self.terms = np.zeros(slots)
        """The lengths of what each column has been summed from, since `gram` measured it."""
        self.worth = np.zeros(slots)
        """How much each column deserves its slot."""

    @property
    def used(self) -> Indices:
        """The slots that hold a column."""
        return np.flatnonzero(self.indices >= 0)

    def blocks(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """R and R² among the columns of the `used` slots."""
        slots = self.used
        core = on_host(take(self.columns, self.indices[slots], axis=1))[slots].T
        return core, self.gram[np.ix_(slots, slots)]

    def release(self, slots: Indices) -> None:
        """Free `slots`."""
        self.indices[slots] = -1
        self.worth[slots] = 0

    def add(self, fresh: Indices) -> None:
        """Compute the columns of `fresh`, in place of those that are worth least."""
        if not len(fresh):
            return
        columns = self.residual.columns(fresh)
        slots = np.lexsort([self.indices >= 0, self.worth])[: len(fresh)]
        self.indices[slots] = fresh

        def insert(part: slice) -> Array:
            for column, slot in enumerate(slots.tolist()):
                self.columns[slot, part] = columns[part, column]
            return conj(self.columns[:, part]) @ columns[part, :]

        products = on_host(sum(by_tiles(insert, self.residual, len(fresh))))
        self.gram[:, slots] = products
        self.gram[slots] = adjoint(products)
        self.terms[slots] = np.sqrt(self.gram.diagonal()[slots].real)

    def follow(self, factor: Array, slots: Indices, transform: NDArray[Any]) -> None:
        """Take out the new `factor` columns, which are those of `slots` times `transform`."""
        own = conj(take(factor, np.maximum(self.indices, 0)))

        # The picks were held too, so the Gram matrix follows from itself while it has the digits.
        change = np.eye(len(self.indices), dtype=self.gram.dtype)
        change[:, slots] -= on_host(own) @ transform.T
        self.gram = change.conj() @ self.gram @ change.T
        self.terms = abs(change) @ self.terms
        lost = self.gram.diagonal().real < epsilon(factor) ** 0.4 * self.terms**2
        measure = lost[self.used].any()

        def update(part: slice) -> Array:
            self.columns[:, part] -= own @ factor[part, :].T
            if measure:
                return conj(self.columns[:, part]) @ self.columns[:, part].T
            return None

        parts = by_tiles(update, self.residual, len(self.indices))
        if measure:
            self.gram = on_host(sum(parts))
            self.terms = np.sqrt(self.gram.diagonal().real)
