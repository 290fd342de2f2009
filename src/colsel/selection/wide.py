"""Exact nuclear picks on K = SᴴS for a wide dense S, in one pass over S for each pick."""

import math
from typing import Any

import numpy as np

from colsel._base.arrays import adjoint, epsilon, squared_norms
from colsel._base.threads import tiles
from colsel.selection.formulas import norm_drop, pivot_noise
from colsel.selection.pool import ROUND
from colsel.selection.residual import Proposal, Residual


def _forms(M: np.ndarray, W: np.ndarray) -> np.ndarray:
    """diag WᴴMW."""
    return np.einsum("ij,ij->j", W.conj(), np.matmul(M, W, out=np.empty_like(W))).real


class ShortSide:
    """Work with the columns of S, which are short, in place of those of K.

    A round starts from the residual W of S, in a basis of what the picks leave, and M = WWᴴ, so
    that diag R² = diag WᴴMW. A pick with unit residual q has the factor column f = Wᴴq, and Rf =
    WᴴPMq, where P projects out the round's earlier picks. The round ends once the best score has
    lost its digits. Since W has all those of S, the rule can go twice as many digits deep as one
    that reads K, if the guard lets it. It eliminates its own picks.
    """

    def __init__(self, residual: Residual, target: float) -> None:
        operator: Any = residual.operator
        self.residual, self.rest = residual, operator.wide_factor()
        self.target = target
        picks = np.array(residual.picks, np.intp)
        self.taken = self.rest[:, picks[residual.factor[picks].diagonal() != 0]]
        """Columns that span what `rest` has yet to lose."""

    def _renew(self) -> None:
        """Take the picks out of W, and measure the diagonal on what is left."""
        if lost := self.taken.shape[1]:
            self.rest = adjoint(np.linalg.qr(self.taken, "complete")[0][:, lost:]) @ self.rest
            self.taken = self.taken[:, :0]
            self.residual.diagonal = squared_norms(self.rest, 0)

    def propose(self, count: int) -> Proposal | None:
        self._renew()
        residual, guard, W = self.residual, self.residual.guard, self.rest
        count, eps = min(count, 2 * ROUND, len(W)), epsilon(W)
        if not count:
            return None
        # Fourth powers of a residual near rounding level would underflow in single precision.
        diagonal, trace = residual.diagonal, residual.trace() or 1.0
        M = (W @ adjoint(W)) / trace
        norms = np.concatenate(
            [_forms(M, W[:, part]) for part in tiles(residual.n, 2**20 // len(W))]
        )
        # The errors in M are relative to its norm, whatever the column.
        noise = np.maximum(guard.lost * norms, eps * abs(M).max() * diagonal)
        floor = np.maximum(residual.floor, 100 * eps * diagonal)
        Q, images = np.empty((count, len(W)), W.dtype), np.empty((count, residual.n), W.dtype)
        picks: list[int] = []
        enough = trace - self.target + 100 * eps * trace
        while (t := len(picks)) < count and (enough > 0 or not t):
            j = guard.best(np.maximum(norms, noise), diagonal, residual.start, floor)
            if not diagonal[j] > floor[j] or (t and norms[j] <= noise[j]):
                break
            earlier = Q[:t]
            q = W[:, j] - images[:t, j].dot(earlier)
            q -= earlier.conj().dot(q).dot(earlier)
            pivot, floor[j] = np.vdot(q, q).real, math.inf
            if not pivot > residual.floor[j]:
                continue
            Q[t] = q = q / math.sqrt(pivot)
            v = M.dot(q)
            gain = np.vdot(q, v).real
            v -= earlier.conj().dot(v).dot(earlier)
            f = np.matmul(q.conj(), W, out=images[t])
            norms -= norm_drop(f.conj(), v.conj() @ W, f, gain).real
            diagonal -= (f * f.conj()).real
            enough -= gain * trace
            picks.append(j)
        if not picks:
            return None
        self.taken = Q[: len(picks)].T
        self._record(np.array(picks), images[: len(picks)], trace)
        return Proposal(np.empty(0, np.intp), np.empty((0, 0)))

    def _record(self, picks: np.ndarray, images: np.ndarray, trace: float) -> None:
        residual, done = self.residual, len(self.residual.picks)
        residual.reserve(done + len(picks))[:, done : done + len(picks)] = adjoint(images)
        drops = (images * images.conj()).real
        pivots = drops[np.arange(len(picks)), picks]
        residual.floor += pivot_noise(residual.guard.eps, residual.start[picks], 1 / pivots) @ drops
        if residual.trace() < epsilon(images) ** 0.5 * trace:
            self._renew()
        residual.record(picks, drops.sum(axis=1, dtype=float))
