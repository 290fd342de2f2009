"""Greedy picks on a low-rank model of the residual, whose scores need no pass over K."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, adjoint, on_host, squares
from colsel._base.threads import tiles
from colsel.selection.nuclear.formulas import norm_drop
from colsel.selection.residual import Residual

Vector = NDArray[np.float64]


class Model:
    """R / scale ≈ G(I − UUᴴ)Gᴴ + diag(missing), on the host. Each pick adds a column to U.

    It starts from the diagonal of R and from the squared column `norms`, and models their changes.
    """

    def __init__(
        self, residual: Residual, G: NDArray[Any], scale: float, missing: Vector, norms: Vector
    ) -> None:
        self.G = G
        self.gram = adjoint(G) @ G
        self.missing = missing
        self.norms = norms
        self.guard = residual.guard
        self.diagonal = on_host(residual.diagonal) / scale
        self.start = on_host(residual.start) / scale
        self.floor = on_host(residual.floor) / scale
        self.directions = np.empty((0, G.shape[1]), G.dtype)
        """The columns of U, one to a row."""

    def add_own_norms(self) -> None:
        """Add the squared column norms of GGᴴ + diag(missing) to `norms`."""
        for rows in tiles(len(self.G), 2048):
            part = self.G[rows]
            self.norms[rows] += np.einsum("ij,ij->i", part @ self.gram, part.conj()).real
        self.norms += self.missing * (2 * self.diagonal - self.missing)

    def scores(self) -> Vector:
        """The admitted scores of all the columns."""
        return self.guard.admitted(self.norms, self.diagonal, self.start, self.floor)

    def greedy(self, pool: Indices | slice, steps: int, drop: float = 0.0) -> Iterator[Vector]:
        """Pick up to `steps` columns of `pool`, and yield its scores, whose argmax is each pick.

        It stops once the score is under `drop` times the first. Then all columns follow the picks.
        """
        rows = self.G[pool]
        norms = self.norms[pool].copy()
        diagonal = self.diagonal[pool].copy()
        floor = self.floor[pool].copy()
        start = self.start[pool]
        missing = self.missing[pool]
        done = len(self.directions)
        U = np.pad(self.directions, ((0, steps), (0, 0)))
        pushed = np.empty_like(U[done:])
        gains: list[float] = []
        least = 0.0
        for t in range(steps):
            scores = self.guard.admitted(norms, diagonal, start, floor)
            j = int(scores.argmax())
            if not scores[j] > least:
                break
            least = least or drop * scores[j]
            yield scores

            # The pick's factor column is f = Gu, and its product with the model is Gv.
            earlier = U[: done + t]
            u = _less_projection(earlier, rows[j].conj())
            u /= math.sqrt(max(diagonal[j], (rows[j] @ u).real))
            v = self.gram @ u
            gains.append(np.vdot(u, v).real)
            pushed[t] = _less_projection(earlier, v)
            U[done + t] = u

            f = rows @ u
            falls = squares(f)
            norms -= norm_drop(f.conj(), rows @ pushed[t], f, gains[t]).real + 2 * missing * falls
            diagonal -= falls
            floor[j] = math.inf

        made = len(gains)
        self.directions = U[: done + made]
        self.floor[pool] = floor
        self._follow(U[done : done + made], pushed[:made], np.array(gains))

    def _follow(self, directions: NDArray[Any], pushed: NDArray[Any], gains: Vector) -> None:
        """Update every column for the latest picks, in one pass over G."""
        f, images = np.split(np.concatenate([directions, pushed]) @ self.G.T, 2)
        falls = squares(f).sum(axis=0)
        self.norms -= norm_drop(f.conj(), images, f, gains[:, None]).real.sum(axis=0)
        self.norms -= 2 * self.missing * falls
        self.diagonal -= falls


def _less_projection(U: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    """(I − UUᴴ)x, for the columns of U as rows."""
    return x - (U @ x.conj()).conj() @ U
