"""Three-term Lanczos recurrences, for many operators at once.

Each row of a block has an operator and a recurrence of its own. The rows advance together, so that
one pass over a matrix serves them all. No basis is kept: lost orthogonality only repeats Ritz
values, which harms neither the extreme ones nor a quadrature rule.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, conj, squared_norms

ApplyEach = Callable[[NDArray[Any], Indices], NDArray[Any]]
"""From rows x, and the sorted numbers of their operators R, to a new array of rows Rx."""


class Recurrences:
    """At most `limit` steps from each row of `start`.

    Attributes:
        active: The numbers of the rows that still advance.
        steps: How many steps those have made.
    """

    def __init__(self, apply: ApplyEach, start: NDArray[Any], limit: int) -> None:
        self.active = np.arange(len(start))
        self.steps = 0
        self._apply = apply
        self._rows = start / np.linalg.norm(start, axis=1, keepdims=True)
        self._previous = np.zeros_like(self._rows)
        self._alphas = np.zeros((len(start), limit))
        self._betas = np.zeros((len(start), limit))

    def advance(self, count: int) -> None:
        """Make `count` more steps of β·next = R·row − α·row − β·previous."""
        for step in range(self.steps, self.steps + count):
            image = np.ascontiguousarray(self._apply(self._rows, self.active))
            self._previous *= self._betas[self.active, step - 1, None]
            image -= self._previous
            alphas = np.einsum("ij,ij->i", conj(self._rows), image).real
            image -= alphas[:, None] * self._rows
            betas = np.sqrt(squared_norms(image, 1))
            image /= np.where(betas > 0, betas, 1)[:, None]

            self._alphas[self.active, step] = alphas
            self._betas[self.active, step] = betas
            self._previous = self._rows
            self._rows = image
        self.steps += count

    def keep(self, mask: NDArray[np.bool_]) -> None:
        """Go on with only these of the active rows."""
        if not mask.all():
            self.active = self.active[mask]
            self._rows = self._rows[mask]
            self._previous = self._previous[mask]

    def _ritz(self, row: int, **which: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        from scipy.linalg import eigh_tridiagonal

        alphas = self._alphas[row, : self.steps]
        betas = self._betas[row, : self.steps - 1]
        unit = abs(alphas).max() or 1.0
        values, vectors = eigh_tridiagonal(alphas / unit, betas / unit, check_finite=False, **which)
        return values * unit, vectors

    def largest(self, row: int) -> tuple[float, float]:
        """The largest Ritz value of a row's operator, and the norm of its residual."""
        last = self.steps - 1
        values, vectors = self._ritz(row, select="i", select_range=(last, last))
        return max(values[0], 0.0), self._betas[row, last] * abs(vectors[-1, 0])

    def quadrature(self, row: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The rising nodes and the weights of the Gauss rule for xᴴf(R)x / xᴴx."""
        nodes, vectors = self._ritz(row, lapack_driver="stev")
        return nodes, vectors[0] ** 2
