"""Exact greedy picks for a target, whose scores are known at every step."""

from typing import cast

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    is_complex,
    largest,
    on_host,
    squared_norms,
    take,
    tall_product,
)
from colsel.linalg.qr import thin_qr
from colsel.operators.gram import DenseGram
from colsel.selection.nuclear.look_ahead import keep_unbeaten
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual
from colsel.selection.target import TargetResidual

_MANY_TARGETS = 16
"""With more, one product for all of M beats one for each pick."""


class Targeted:
    """Look ahead on M = ccᴴ, for c = RB: a pick needs its column of K, and no product with K.

    A round predicts the next picks, reads their columns at once, and keeps the picks up to the
    first one that some other column would have beaten.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.aim = cast(TargetResidual, residual.target)
        self.plan = plan
        self.width = min(16, plan.round)
        """How many picks to predict. It follows how many came true."""
        self.held: Indices = np.empty(0, np.intp)
        self.columns = residual.factor[:, :0]
        """R[:, held]."""
        self.sample = np.empty((0, 0))
        """Some rows of a dense A for the forecast, transposed."""
        self.sample_serves = -1
        """The most picks for which those rows are enough."""

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        xp = residual.xp
        if self.aim.traces[-1] <= residual.guard.live * self.aim.traces[0]:
            return None  # only rounding errors are left of the target
        norms = squared_norms(self.aim.cross, 1)
        scores = residual.admitted(norms)
        best = int(xp.argmax(scores))
        if scores[best] < 0:
            return None

        # With an estimated diagonal, only the columns themselves show which is best.
        exact = residual.traits.diagonal == "known"
        count = min(count, self.width if exact else 1)
        if best not in self.held or not exact:
            self._hold(self._predict(scores, best, count))
        pool = Pool(residual, self.held, count, columns=self.columns)
        gains = self._maximize(pool, best if exact else None)
        tried = pool.proposal()
        if not gains:
            return tried

        images = self.aim.images(tried.indices, tried.transform)
        pushed = tall_product(self.aim.cross, adjoint(images))
        overlaps = on_host(images @ adjoint(images))
        noise = xp.zeros_like(norms)
        kept, _, _ = keep_unbeaten(residual, tried, pushed, overlaps, norms, noise, min(gains))
        made = len(kept.indices)
        self.width = min(max(8, 2 * made), self.plan.round)
        self._update_held(pool.pivots[:made], kept.factor)
        return kept

    def _maximize(self, pool: Pool, best: int | None) -> list[float]:
        rows = on_host(take(self.aim.cross, pool.indices))
        first = None if best is None else int(np.flatnonzero(pool.indices == best)[0])
        if rows.shape[1] > _MANY_TARGETS:
            return pool.maximize_with_gram(rows @ adjoint(rows), first=first)
        return pool.maximize(squared_norms(rows, 1), lambda j: rows @ rows[j].conj(), first=first)

    def _predict(self, scores: Array, best: int, count: int) -> Indices:
        """The columns that greedy is likely to pick next."""
        top = np.union1d(largest(scores, self.plan.pool), [best])
        if not self.plan.forecast:
            return top
        if not self.plan.rows:
            pool = Pool(self.residual, top, count, core=self.residual.block(top, top))
            self._maximize(pool, best)
            return np.union1d(top[pool.pivots], [best])

        # A rough forecast finds the groups of near-copies, but not the best member of each.
        pool = Pool(self.residual, top, self.plan.round, core=self._rough_core(top))
        self._maximize(pool, best)
        guesses = top[pool.pivots]
        return np.union1d(guesses, largest(scores, self.plan.round // 4))

    def _rough_core(self, indices: Indices) -> np.ndarray:
        """R[indices, indices] for K = AᴴA, with its correlations taken from some rows of A."""
        residual = self.residual
        picks = np.array(residual.picks, np.intp)
        if len(picks) > self.sample_serves:
            self.sample_serves = 2 * len(picks) + self.plan.rows // 6
            self.sample = self._unit_sample(self.plan.rows + self.sample_serves)
        columns = self.sample[indices].T
        basis, _ = thin_qr(self.sample[picks].T)
        columns = columns - basis @ (adjoint(basis) @ columns)
        lengths = np.sqrt(squared_norms(columns, 0))
        columns /= np.where(lengths > 0, lengths, np.inf)
        diagonal = on_host(take(residual.diagonal, indices))
        roots = np.sqrt(diagonal.clip(min=0))
        core = (adjoint(columns) @ columns) * np.outer(roots, roots)
        np.fill_diagonal(core, diagonal)
        return core

    def _unit_sample(self, count: int) -> np.ndarray:
        """The columns of A at `count` or more rows, one to a row, in a form that is quick to read.

        Single precision is ample for a forecast, once each column is brought into its range.
        """
        rows = on_host(cast(DenseGram, self.residual.operator).some_rows(count))
        lengths = np.sqrt(squared_norms(rows, 0))
        units = rows / np.where(lengths > 0, lengths, 1)
        return units.T.astype(np.complex64 if is_complex(units) else np.float32, order="C")

    def _hold(self, indices: Indices) -> None:
        fresh = np.setdiff1d(indices, self.held)
        if len(fresh):
            self.held = np.append(self.held, fresh)
            self.columns = self.residual.xp.concat(
                [self.columns.T, self.residual.columns(fresh).T]
            ).T

    def _update_held(self, picked: list[int], factor: Array) -> None:
        """Drop the `picked` and the oldest columns, and take the picks out of the others."""
        kept = np.setdiff1d(np.arange(len(self.held)), picked)
        kept = kept[max(len(kept) - self.plan.held, 0) :]
        self.held = self.held[kept]
        own = adjoint(take(factor, self.held))
        self.columns = take(self.columns, kept, axis=1) - tall_product(factor, own)
