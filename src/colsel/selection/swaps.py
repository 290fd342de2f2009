"""Improve a selection by swapping one pick at a time for its best replacement."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, adjoint, on_host, squared_norms, squares, take, where_true
from colsel._base.protocols import is_entrywise
from colsel._base.threads import tiles
from colsel.selection.guard import Guard
from colsel.selection.loop import Selection
from colsel.selection.pool import Pool, maximize_with_gram
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Rule
from colsel.selection.sampled import sample

_CANDIDATES = 2048
_ENTRIES = 2**24
_ROUNDS = 3
"""How many samples of candidates to try, when not all columns fit in one."""
_WORTH_ANOTHER_SWEEP = 1e-3


def refined(
    selection: Selection,
    fixed: int,
    exclude: Indices,
    rng: np.random.Generator,
    run: Callable[[Callable[[Residual], Rule]], Selection],
) -> Selection:
    """Swap all but the first `fixed` picks. `run` eliminates anew, so the error never rises."""
    if selection.stop_reason == "rank" or len(selection.indices) == fixed:
        return selection
    for _ in range(_ROUNDS):
        picks, complete = _swapped(selection, fixed, exclude, rng)
        trial = run(lambda residual, picks=picks: Among(residual, picks))  # type: ignore[misc]
        shorter = len(trial.indices) < len(selection.indices)
        sound = trial.stop_reason != "rank" and trial.residual.is_nearly_definite()
        if sound and (shorter or trial.error <= selection.error * (1 + 1e-9)):
            selection = trial
        if complete or len(selection.indices) == fixed:
            break
    return selection


class Among:
    """Exact greedy among a few given columns, which puts them in greedy order."""

    def __init__(self, residual: Residual, indices: Indices) -> None:
        self.residual, self.indices = residual, indices

    def propose(self, count: int) -> Proposal | None:
        left = np.setdiff1d(self.indices, self.residual.picks)
        if not len(left):
            return None
        columns = self.residual.columns(left)
        pool = Pool(self.residual, left, count, columns=columns)
        return pool.proposal() if maximize_with_gram(pool, adjoint(columns) @ columns) else None


def _swapped(
    selection: Selection, fixed: int, exclude: Indices, rng: np.random.Generator
) -> tuple[Indices, bool]:
    """Better free picks, and whether every column was a candidate and every row was counted."""
    residual = selection.residual
    operator, xp = residual.operator, residual.xp
    # An included pick that added nothing has no direction of its own.
    useful = where_true(squared_norms(selection.factor, 0) > 0)
    picks, fixed = selection.indices[useful], int(np.sum(useful < fixed))
    # A dropped pick puts residual back where there is little now, so sample by K as well as by R.
    left = xp.clip(residual.diagonal, min=0.0) / (residual.traces[-1] or 1.0)
    importance = left + residual.start / (residual.traces[0] or 1.0)
    size = max(_CANDIDATES if is_entrywise(operator) else 256, 3 * len(picks))
    drawn, _ = sample(importance, size, rng)
    pool = np.append(picks, np.setdiff1d(drawn, np.append(selection.indices, exclude)))
    rows, weights = sample(importance, max(_ENTRIES // len(pool), 2 * len(pool)), rng)
    others = ~np.isin(rows, pool)
    rows = np.append(pool, rows[others])
    roots = np.sqrt(np.append(np.ones(len(pool)), weights[others]))[:, None]

    if is_entrywise(operator):
        block = on_host(operator.block(rows, pool))
    else:
        parts = tiles(len(pool), 64)
        block = np.hstack([on_host(take(operator.columns(pool[part]), rows)) for part in parts])
    factor = on_host(take(selection.factor, rows))[:, useful]
    swaps = _Swaps(block * roots, factor * roots, residual.guard)
    while swaps.sweep(fixed) > _WORTH_ANOTHER_SWEEP * selection.traces[-1]:
        pass
    return pool[swaps.picks[fixed:]], operator.n <= size


class _Swaps:
    """Swaps on a block A = K[rows, pool] whose first rows are the pool's, picks first.

    F is any factor of the approximation. Dropping pick a returns ggᴴ to the residual, where
    g = Fu for the unit vector u that the other picks' rows of F annihilate. So a trial costs
    O(rows·k), and only a swap reads A.
    """

    def __init__(self, block: NDArray[Any], factor: NDArray[Any], guard: Guard) -> None:
        self.block, self.factor, self.guard = block, np.asfortranarray(factor), guard
        self.size = block.shape[1]
        self.picks = np.arange(factor.shape[1])
        self.start = block.diagonal().real.copy()
        residual = block - factor @ adjoint(factor[: self.size])
        self.norms, self.diagonal = squared_norms(residual, 0), residual.diagonal().real.copy()
        self.pushed = adjoint(adjoint(factor) @ block)

    def sweep(self, fixed: int) -> float:
        """Try each free pick once, and return how far the trace error fell."""
        A, F, picks, p = self.block, self.factor, self.picks, self.size
        norms, diagonal, pushed = self.norms, self.diagonal, self.pushed
        floor = self.guard.live * self.start
        floor[picks] = math.inf
        scales = np.sqrt(self.start[picks])
        duals = np.linalg.inv(F[picks] / scales[:, None]) / scales
        fall = 0.0
        for a in range(fixed, len(picks)):
            u = duals[:, a] / np.linalg.norm(duals[:, a])
            g, Kg = F @ u, pushed @ u
            loss, Rg = np.vdot(g, g).real, Kg - F[:p] @ (g.conj() @ F).conj()
            raised = diagonal + squares(g[:p])
            grown = norms + (g[:p].conj() * (2 * Rg + loss * g[:p])).real
            scores = self.guard.admitted(grown, raised, self.start, floor)
            j = int(scores.argmax())
            if scores[j] <= loss * (1 + 1e-6):
                continue
            f = (A[:, j] - F @ F[j].conj() + g * g[j].conj()) / math.sqrt(raised[j])
            gain = np.vdot(f, f).real
            if gain <= loss * (1 + 1e-6):  # the updated score had lost its digits
                continue
            Kf = (f.conj() @ A).conj()
            Rf = Kf - F[:p] @ (f.conj() @ F).conj() + g[:p] * np.vdot(g, f)
            norms[:] = grown + (f[:p].conj() * (gain * f[:p] - 2 * Rf)).real
            diagonal[:] = raised - squares(f[:p])
            F += np.outer(u.conj(), f - g).T
            pushed += np.outer(u.conj(), Kf - Kg).T
            # Row a of F[picks] is the only one that changes.
            weights = F[j] @ duals
            column = duals[:, a] / weights[a]
            duals -= np.outer(column, weights)
            duals[:, a] = column
            floor[picks[a]], floor[j] = self.guard.live * self.start[picks[a]], math.inf
            picks[a] = j
            fall += gain - loss
        return fall
