"""Improve a selection by swapping one pick at a time for its best replacement."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, adjoint, on_host, squared_norms, squares, take, where_true
from colsel._base.threads import tiles
from colsel.linalg.sampling import sample, sample_beside
from colsel.selection.guard import Guard
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import IndefiniteError, Proposal, Residual
from colsel.selection.run import Selection, run

_CANDIDATES = 2048
_PRODUCT_CANDIDATES = 256
"""The columns tried in a round, where they come from entries and where each takes a product."""
_ENTRIES = 2**24
"""The size of the block of K on which swaps are judged."""
_ROUNDS = 3
"""How many samples of candidates to try, when not all columns fit in one."""
_WORTH_ANOTHER_SWEEP = 1e-3
"""The least fall of the error, as a fraction of it, after which the picks are swept again."""
_WORTH_A_SWAP = 1 + 1e-6
"""Under this ratio of gain to loss, rounding errors could make two picks swap for ever."""


def refined(selection: Selection, request: Request) -> Selection:
    """Swap all but the included picks. They are eliminated anew, so the error never rises."""
    fixed = len(request.include)
    if selection.stop_reason == "rank":
        return selection
    for _ in range(_ROUNDS):
        if len(selection.indices) == fixed:
            break
        picks, complete = _swapped(selection, request)
        among = functools.partial(Among, picks)
        try:
            trial = run(selection.residual.operator, request, selection.plan, among)
        except IndefiniteError:  # the swapped picks magnify rounding errors
            break
        if _is_better(trial, selection):
            selection = trial
        if complete:
            break
    return selection


def _is_better(trial: Selection, selection: Selection) -> bool:
    if trial.stop_reason == "rank" or not trial.residual.is_nearly_definite():
        return False
    shorter = len(trial.indices) < len(selection.indices)
    return shorter or trial.error <= selection.error * (1 + 1e-9)


class Among:
    """Exact greedy among a few given columns, which puts them in greedy order."""

    def __init__(self, indices: Indices, residual: Residual, request: Request, plan: Plan) -> None:
        self.indices = indices
        self.residual = residual

    def propose(self, count: int) -> Proposal | None:
        left = np.setdiff1d(self.indices, self.residual.picks)
        if not len(left):
            return None
        columns = self.residual.columns(left)
        pool = Pool(self.residual, left, count, columns=columns)
        if not pool.maximize_with_gram(adjoint(columns) @ columns):
            return None
        return pool.proposal()


def _swapped(selection: Selection, request: Request) -> tuple[Indices, bool]:
    """Better free picks, and whether every column was a candidate."""
    residual = selection.residual

    # An included pick that added nothing has no direction of its own.
    useful = where_true(squared_norms(selection.factor, 0) > 0)
    picks = selection.indices[useful]
    fixed = int(np.sum(useful < len(request.include)))

    # A dropped pick puts residual back where there is little now, so sample by K as well as by R.
    left = residual.xp.clip(residual.diagonal, min=0.0) / (residual.traces[-1] or 1.0)
    importance = left + residual.start / (residual.traces[0] or 1.0)
    size = _CANDIDATES if residual.traits.entrywise else _PRODUCT_CANDIDATES
    size = max(size, 3 * len(picks))
    drawn, _ = sample(importance, size, request.rng)
    taken = np.append(selection.indices, request.exclude)
    pool = np.append(picks, np.setdiff1d(drawn, taken))

    row_count = max(_ENTRIES // len(pool), 2 * len(pool))
    rows, weights = sample_beside(pool, importance, row_count, request.rng)
    roots = np.sqrt(weights)[:, None]
    block = _block_of(residual, rows, pool)
    factor = on_host(take(selection.factor, rows))[:, useful]

    swaps = _Swaps(block * roots, factor * roots, residual.guard)
    while swaps.sweep(fixed) > _WORTH_ANOTHER_SWEEP * selection.traces[-1]:
        pass
    return pool[swaps.picks[fixed:]], residual.n <= size


def _block_of(residual: Residual, rows: Indices, columns: Indices) -> NDArray[Any]:
    """K[rows][:, columns], on the host."""
    operator: Any = residual.operator
    if residual.traits.entrywise:
        return on_host(operator.block(rows, columns))
    parts = [take(operator.columns(columns[part]), rows) for part in tiles(len(columns), 64)]
    return np.hstack([on_host(part) for part in parts])


class _Swaps:
    """Swaps on a block A = K[rows, pool] whose first rows are the pool's, picks first.

    F is any factor of the approximation. Dropping pick a returns ggᴴ to the residual, where
    g = Fu for the unit vector u that the other picks' rows of F annihilate. So a trial costs
    O(rows·k), and only a swap reads A.
    """

    def __init__(self, block: NDArray[Any], factor: NDArray[Any], guard: Guard) -> None:
        self.block = block
        self.factor = np.asfortranarray(factor)
        self.guard = guard
        self.size = block.shape[1]
        self.picks = np.arange(factor.shape[1])
        self.start = block.diagonal().real.copy()
        residual = block - factor @ adjoint(factor[: self.size])
        self.norms = squared_norms(residual, 0)
        self.diagonal = residual.diagonal().real.copy()
        self.images = adjoint(adjoint(factor) @ block)
        """KF, at the pool."""

    def sweep(self, fixed: int) -> float:
        """Try each free pick once, and return how far the trace error fell."""
        F = self.factor
        picks = self.picks
        pool = slice(self.size)
        floor = self.guard.live * self.start
        floor[picks] = math.inf

        # The columns of F[picks]⁻¹ are the vectors u. Its rows are scaled, for the pivoting.
        scales = np.sqrt(self.start[picks])
        duals = np.linalg.inv(F[picks] / scales[:, None]) / scales
        fall = 0.0
        for a in range(fixed, len(picks)):
            # Drop pick a, and score every candidate on R + ggᴴ.
            u = duals[:, a] / np.linalg.norm(duals[:, a])
            g = F @ u
            loss = np.vdot(g, g).real
            Kg = self.images @ u
            Rg = Kg - F[pool] @ (g.conj() @ F).conj()
            diagonal = self.diagonal + squares(g[pool])
            norms = self.norms + (g[pool].conj() * (2 * Rg + loss * g[pool])).real
            scores = self.guard.admitted(norms, diagonal, self.start, floor)
            j = int(scores.argmax())
            if scores[j] <= loss * _WORTH_A_SWAP:
                continue

            # The updated score may have lost its digits, so the column itself decides.
            column = self.block[:, j] - F @ F[j].conj() + g * g[j].conj()
            f = column / math.sqrt(diagonal[j])
            gain = np.vdot(f, f).real
            if gain <= loss * _WORTH_A_SWAP:
                continue

            # Pick j: f takes the place of g in the factor.
            Kf = (f.conj() @ self.block).conj()
            Rf = Kf - F[pool] @ (f.conj() @ F).conj() + g[pool] * np.vdot(g, f)
            self.norms = norms + (f[pool].conj() * (gain * f[pool] - 2 * Rf)).real
            self.diagonal = diagonal - squares(f[pool])
            F += np.outer(u.conj(), f - g).T
            self.images += np.outer(u.conj(), Kf - Kg).T

            # Only row a of F[picks] changes, so its inverse takes a rank-one update.
            weights = F[j] @ duals
            dual = duals[:, a] / weights[a]
            duals -= np.outer(dual, weights)
            duals[:, a] = dual

            floor[picks[a]] = self.guard.live * self.start[picks[a]]
            floor[j] = math.inf
            picks[a] = j
            fall += gain - loss
        return fall
