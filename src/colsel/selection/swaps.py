"""Improve a selection by swapping one pick at a time for its best replacement."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    on_host,
    squared_norms,
    squares,
    take,
    where_true,
)
from colsel._base.threads import tiles
from colsel.linalg.sampling import sample, sample_beside
from colsel.selection.guard import Guard
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import IndefiniteError, Proposal, Residual, pivot_triangle
from colsel.selection.run import Selection, run

_CANDIDATES = 2048
_PRODUCT_CANDIDATES = 256
"""The columns tried in a round, where they come from entries and where each takes a product."""
_ENTRIES = 2**24
"""The size of the block of K on which swaps are judged."""
_ROUNDS = 3
"""How many samples of candidates to try, when not all columns fit in one."""
_WORTH_ANOTHER_SWEEP = 1e-3
_WORTH_ANOTHER_TARGET_SWEEP = 1e-6
"""The least fall of the error, as a fraction of it, after which the picks are swept again. Most of
a target's error is often noise that no picks explain, and its sweeps are cheap."""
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
        selection = better_of(trial, selection)
        if complete:
            break
    return selection


def better_of(trial: Selection, selection: Selection) -> Selection:
    """`trial` if it is sound, and has fewer picks or no more error; otherwise `selection`."""
    if trial.stop_reason == "rank" or not trial.residual.is_nearly_definite():
        return selection
    shorter = len(trial.indices) < len(selection.indices)
    if shorter or trial.error <= selection.error * (1 + 1e-9):
        return trial
    return selection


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
        aim = self.residual.target
        images = columns if aim is None else adjoint(take(aim.cross, left))
        if not pool.maximize_with_gram(adjoint(images) @ images):
            return None
        return pool.proposal()


def _swapped(selection: Selection, request: Request) -> tuple[Indices, bool]:
    """Better free picks, and whether every column was a candidate."""
    residual = selection.residual

    # An included pick that added nothing has no direction of its own.
    useful = where_true(squared_norms(selection.factor, 0) > 0)
    picks = selection.indices[useful]
    fixed = int(np.sum(useful < len(request.include)))

    importance = _importance(residual)
    size = _CANDIDATES if residual.traits.entrywise else _PRODUCT_CANDIDATES
    size = max(size, 3 * len(picks))
    drawn, _ = sample(importance, size, request.rng)
    taken = np.append(selection.indices, request.exclude)
    pool = np.append(picks, np.setdiff1d(drawn, taken))

    # The error is measured on the target, or else on weighted rows of K.
    factor = on_host(take(selection.factor, pool))[:, useful]
    if residual.target:
        core = _block_of(residual, pool, pool)
        block = adjoint(on_host(take(residual.target.target.cross, pool)))
        images = adjoint(residual.target.explained[useful])
    else:
        row_count = max(_ENTRIES // len(pool), 2 * len(pool))
        rows, weights = sample_beside(pool, importance, row_count, request.rng)
        roots = np.sqrt(weights)[:, None]
        block = _block_of(residual, rows, pool) * roots
        core = block[: len(pool)]
        images = on_host(take(selection.factor, rows))[:, useful] * roots
    if residual.noise is not None:
        noise = on_host(take(residual.noise, pool))
        core = core + np.diag(noise)
        factor[: len(picks)] = pivot_triangle(factor[: len(picks)], noise[: len(picks)])

    swaps = _Swaps(core, factor, block, images, residual.guard)
    worthwhile = _WORTH_ANOTHER_TARGET_SWEEP if residual.target else _WORTH_ANOTHER_SWEEP
    least = max(worthwhile * selection.traces[-1], residual.guard.live * selection.traces[0])
    while swaps.sweep(fixed) > least:
        pass
    return pool[swaps.picks[fixed:]], residual.n <= size


def _importance(residual: Residual) -> Array:
    """How likely each column is to matter in a swap, as a candidate or as a row."""
    xp = residual.xp
    now = xp.clip(residual.diagonal, min=0.0)
    at_first = residual.start
    if residual.target:
        now = xp.clip(residual.admitted(squared_norms(residual.target.cross, 1)), min=0.0)
        lengths = xp.where(at_first > 0, at_first, 1.0)
        at_first = squared_norms(residual.target.target.cross, 1) / lengths + 1e-30 * at_first

    # A dropped pick puts residual back where there is little now, so both count.
    return now / (float(xp.sum(now)) or 1.0) + at_first / (float(xp.sum(at_first)) or 1.0)


def _block_of(residual: Residual, rows: Indices, columns: Indices) -> NDArray[Any]:
    """K[rows][:, columns], on the host."""
    operator: Any = residual.operator
    if residual.traits.entrywise:
        return on_host(operator.block(rows, columns))
    parts = [take(operator.columns(columns[part]), rows) for part in tiles(len(columns), 64)]
    return np.hstack([on_host(part) for part in parts])


class _Swaps:
    """Swaps in a pool of columns, whose first are the picks.

    `core` is K among them and P their rows of any factor of the approximation. The error is that
    of `block` = BᴴK[:, pool], for a target or for rows B, and G = BᴴF is the factor seen by it.
    Dropping pick a returns Fu·(Fu)ᴴ to the residual, for the unit vector u that the other picks'
    rows of P annihilate. So a trial costs O(k) for each row, and only a swap reads `block`.
    """

    def __init__(
        self,
        core: NDArray[Any],
        P: NDArray[Any],
        block: NDArray[Any],
        G: NDArray[Any],
        guard: Guard,
    ) -> None:
        self.core = core
        self.P = np.asfortranarray(P)
        self.block = block
        self.G = np.asfortranarray(G)
        self.guard = guard
        self.picks = np.arange(P.shape[1])
        self.start = core.diagonal().real.copy()
        self.diagonal = self.start - squared_norms(P, 1)
        self.norms = squared_norms(block - G @ adjoint(P), 0)
        self.pushed = adjoint(adjoint(G) @ block)
        """blockᴴG."""

    def _residual_times(self, pushed: NDArray[Any], image: NDArray[Any]) -> NDArray[Any]:
        """(block − GPᴴ)ᴴ·image, given blockᴴ·image."""
        return pushed - self.P @ (image.conj() @ self.G).conj()

    def sweep(self, fixed: int) -> float:
        """Try each free pick once, and return how far the error fell."""
        P = self.P
        G = self.G
        picks = self.picks
        floor = self.guard.live * self.start
        floor[picks] = math.inf

        # The columns of P[picks]⁻¹ are the vectors u. Its rows are scaled, for the pivoting.
        scales = np.sqrt(self.start[picks])
        duals = np.linalg.inv(P[picks] / scales[:, None]) / scales
        fall = 0.0
        for a in range(fixed, len(picks)):
            # Drop pick a, and score every candidate on what is then left.
            u = duals[:, a] / np.linalg.norm(duals[:, a])
            old = P @ u
            old_image = G @ u
            old_pushed = self.pushed @ u
            loss = np.vdot(old_image, old_image).real
            product = self._residual_times(old_pushed, old_image)
            diagonal = self.diagonal + squares(old)
            norms = self.norms + (old.conj() * (2 * product + loss * old)).real
            scores = self.guard.admitted(norms, diagonal, self.start, floor)
            j = int(scores.argmax())
            if scores[j] <= loss * _WORTH_A_SWAP:
                continue

            # The updated score may have lost its digits, so the column itself decides.
            root = math.sqrt(diagonal[j])
            new_image = (self.block[:, j] - G @ P[j].conj() + old_image * old[j].conj()) / root
            gain = np.vdot(new_image, new_image).real
            if gain <= loss * _WORTH_A_SWAP:
                continue

            # Pick j: its factor column takes the place of the old one.
            new = (self.core[:, j] - P @ P[j].conj() + old * old[j].conj()) / root
            new_pushed = (new_image.conj() @ self.block).conj()
            product = self._residual_times(new_pushed, new_image)
            product += old * np.vdot(old_image, new_image)
            self.norms = norms + (new.conj() * (gain * new - 2 * product)).real
            self.diagonal = diagonal - squares(new)
            P += np.outer(u.conj(), new - old).T
            G += np.outer(u.conj(), new_image - old_image).T
            self.pushed += np.outer(u.conj(), new_pushed - old_pushed).T

            # Only row a of P[picks] changes, so its inverse takes a rank-one update.
            weights = P[j] @ duals
            dual = duals[:, a] / weights[a]
            duals -= np.outer(dual, weights)
            duals[:, a] = dual

            floor[picks[a]] = self.guard.live * self.start[picks[a]]
            floor[j] = math.inf
            picks[a] = j
            fall += gain - loss
        return fall
