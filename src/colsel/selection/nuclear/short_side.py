"""Exact nuclear picks on K = SᴴS for a wide dense S, in one pass over S for each pick."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, adjoint, epsilon, squared_norms, squares
from colsel._base.threads import tiles
from colsel.operators.protocols import WideGram
from colsel.selection.guard import pivot_noise
from colsel.selection.nuclear.formulas import norm_drop
from colsel.selection.plan import Plan
from colsel.selection.request import Request
from colsel.selection.residual import Eliminated, Residual


class ShortSide:
    """Work with the columns of S, which are short, in place of those of K.

    A round starts from the residual W of S, in a basis of what the picks leave, and M = WWᴴ, so
    that diag R² = diag WᴴMW. A pick with unit residual q has the factor column f = Wᴴq, and Rf =
    WᴴPMq, where P projects out the round's earlier picks. The round ends once the best score has
    lost its digits. Since W has all those of S, the engine can go twice as many digits deep as one
    that reads K, if the guard lets it.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.round = 2 * plan.round  # a new round costs a product of S with itself
        self.target = request.goal(residual.traces[0])
        self.rest = cast(WideGram, residual.operator).wide_factor()
        """W."""
        picks = np.array(residual.picks, np.intp)
        useful = residual.factor[picks].diagonal() != 0
        self.taken = self.rest[:, picks[useful]]
        """Columns that span what W has yet to lose."""

    def _renew(self) -> None:
        """Take the picks out of W, and measure the diagonal on what is left."""
        count = self.taken.shape[1]
        if not count:
            return
        complement = np.linalg.qr(self.taken, "complete")[0][:, count:]
        self.rest = adjoint(complement) @ self.rest
        self.taken = self.taken[:, :0]
        self.residual.diagonal = squared_norms(self.rest, 0)

    def propose(self, count: int) -> Eliminated | None:
        self._renew()
        count = min(count, self.round, len(self.rest))
        if not count:
            return None
        trace = self.residual.trace() or 1.0
        picks, directions, images = self._greedy(count, trace)
        if not len(picks):
            return None
        self.taken = directions.T
        return self._write_factor(picks, images, trace)

    def _greedy(self, count: int, trace: float) -> tuple[Indices, NDArray[Any], NDArray[Any]]:
        """Up to `count` picks, with their vectors q and qᴴW as rows. It lowers the diagonal."""
        residual = self.residual
        guard = residual.guard
        diagonal = residual.diagonal
        W = self.rest
        eps = epsilon(W)

        # M is scaled, or fourth powers of a tiny residual would underflow in single precision.
        M = (W @ adjoint(W)) / trace
        parts = tiles(residual.n, 2**20 // len(W))
        norms = np.concatenate([_forms(M, W[:, part]) for part in parts])

        # The errors in M are relative to its norm, whatever the column.
        noise = np.maximum(guard.lost * norms, eps * abs(M).max() * diagonal)
        floor = np.maximum(residual.floor, 100 * eps * diagonal)
        enough = trace - self.target + 100 * eps * trace

        directions = np.empty((count, len(W)), W.dtype)
        images = np.empty((count, residual.n), W.dtype)
        picks: list[int] = []
        while len(picks) < count and (enough > 0 or not picks):
            t = len(picks)
            j = guard.best(np.maximum(norms, noise), diagonal, residual.start, floor)
            if not diagonal[j] > floor[j] or (picks and norms[j] <= noise[j]):
                break
            floor[j] = math.inf

            # Orthogonalize twice against the round's earlier picks.
            earlier = directions[:t]
            q = W[:, j] - images[:t, j].dot(earlier)
            q -= earlier.conj().dot(q).dot(earlier)
            pivot = np.vdot(q, q).real
            if not pivot > residual.floor[j]:
                continue
            q = q / math.sqrt(pivot)
            directions[t] = q

            # The conjugates of f and Rf each take a pass over W.
            v = M.dot(q)
            gain = np.vdot(q, v).real
            v -= earlier.conj().dot(v).dot(earlier)
            f = np.matmul(q.conj(), W, out=images[t])
            norms -= norm_drop(f.conj(), v.conj() @ W, f, gain).real
            diagonal -= (f * f.conj()).real
            enough -= gain * trace
            picks.append(j)
        return np.array(picks, np.intp), directions[: len(picks)], images[: len(picks)]

    def _write_factor(self, picks: Indices, images: NDArray[Any], trace: float) -> Eliminated:
        residual = self.residual
        old = len(residual.picks)
        new = old + len(picks)
        residual.reserve(new)[:, old:new] = adjoint(images)

        falls = squares(images)
        pivots = falls[np.arange(len(picks)), picks]
        residual.floor += pivot_noise(residual.guard.eps, residual.start[picks], 1 / pivots) @ falls

        # A diagonal that has lost half its digits would spoil the reported error.
        if residual.trace() < epsilon(images) ** 0.5 * trace:
            self._renew()
        return Eliminated(picks, falls.sum(axis=1, dtype=float))


def _forms(M: NDArray[Any], W: NDArray[Any]) -> NDArray[Any]:
    """diag WᴴMW."""
    product = np.matmul(M, W, out=np.empty_like(W))
    return np.einsum("ij,ij->j", W.conj(), product).real
