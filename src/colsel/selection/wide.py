"""Exact nuclear picks on K = SᴴS for a wide dense S, in one pass over S for each pick."""

from typing import Any

import numpy as np

from colsel._base.arrays import adjoint, conj, real, squared_norms, squares
from colsel.linalg.qr import invert_upper
from colsel.selection.pool import ROUND
from colsel.selection.residual import Proposal, Residual


class ShortSide:
    """Work with the columns of S, which are short, in place of those of K.

    A round starts from the residual W of S, in a basis of what the picks leave, and M = WWᴴ, so
    that diag R² = diag WᴴMW. A pick with unit residual q has the factor column f = Wᴴq, and Rf =
    WᴴPMq, where P projects out the round's earlier picks. The round ends once the best score has
    lost its digits.
    """

    def __init__(self, residual: Residual) -> None:
        operator: Any = residual.operator
        self.residual, self.rest = residual, operator.wide_factor()
        picks = np.array(residual.picks, np.intp)
        self.taken = self.rest[:, picks[residual.factor[picks].diagonal() != 0]]
        """Columns that span what `rest` has yet to lose."""

    def propose(self, count: int) -> Proposal | None:
        residual, guard = self.residual, self.residual.guard
        if lost := self.taken.shape[1]:
            self.rest = adjoint(np.linalg.qr(self.taken, "complete")[0][:, lost:]) @ self.rest
        W, count = self.rest, min(count, 2 * ROUND, len(self.rest))
        if not count:
            return None
        M = W @ adjoint(W)
        norms = real(np.einsum("ij,ij->j", conj(W), M @ W))
        diagonal, floor = squared_norms(W, 0), residual.floor.copy()
        # The errors in M are relative to its norm, whatever the column.
        noise = np.maximum(guard.lost * norms, guard.eps * abs(M).max() * diagonal)
        Q, images = np.empty((count, len(W)), W.dtype), np.empty((count, residual.n), W.dtype)
        picks: list[int] = []
        while (t := len(picks)) < count:
            scores = guard.admitted(np.maximum(norms, noise), diagonal, residual.start, floor)
            j = int(scores.argmax())
            if scores[j] < 0 or (t and norms[j] <= noise[j]):
                break
            floor[j], q = np.inf, W[:, j] - images[:t, j] @ Q[:t]
            q -= (conj(Q[:t]) @ q) @ Q[:t]
            pivot = np.vdot(q, q).real
            if not pivot > residual.floor[j]:
                continue
            Q[t] = q = q / np.sqrt(pivot)
            v = M @ q
            v -= (conj(Q[:t]) @ v) @ Q[:t] + (np.vdot(q, v) / 2) * q
            f = np.matmul(conj(q), W, out=images[t])
            norms -= real((2 * conj(v)) @ W * conj(f))
            diagonal -= squares(f)
            picks.append(j)
        self.taken, images = Q[: len(picks)].T, images[: len(picks)]
        if not picks:
            return None
        return Proposal(np.array(picks), invert_upper(images[:, picks]), adjoint(images))
