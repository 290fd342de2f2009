"""Exact nuclear picks on a large matrix, many for each pass over it.

The scores are w/d, with w = diag R² and d = diag R. Picking the factor column f changes w by
Re(f̄ ∘ (‖f‖²f − 2Rf)), so each pick needs a product with K. Those products are made ahead of time,
in blocks.
"""

from itertools import combinations_with_replacement
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    largest,
    like,
    on_accelerator,
    on_host,
    put,
    real,
    single,
    squared_norms,
    squares,
    take,
    tall_product,
    to_host,
    where_true,
)
from colsel._base.threads import tiles
from colsel.operators.protocols import Scored
from colsel.selection.nuclear.forecast import forecast
from colsel.selection.nuclear.formulas import norm_noise
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

_CANDIDATES_EACH = 12
"""Candidates tried for each predicted pick."""
_NEARLY_LOST = 1e3
"""A squared norm within this factor of its noise is measured again along with the others."""


class LookAhead:
    """Predict the next picks, multiply K by their columns at once, and keep those that were right.

    A round predicts by greedy in a pool of promising columns. Greedy then runs among the columns
    whose products are held. Its picks stand up to the first one that some other column of the
    matrix would have beaten.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        xp = residual.xp
        self.residual = residual
        self.original = cast(Scored, residual.operator).column_norms()
        self.norms = xp.asarray(self.original, copy=True)
        self.noise = residual.guard.lost * self.original
        """The level under which each of `norms` has lost its digits."""
        self.width = 16
        """How many picks to predict. It follows how many came true."""
        self.limit = plan.round
        self.forecasting = plan.forecast
        self._forget()
        if residual.picks:
            # R² = K² − (KF)Fᴴ − F(KF)ᴴ + F(FᴴF)Fᴴ
            factor = residual.factor
            change = factor @ (adjoint(factor) @ factor) - 2 * residual.operator.matmat(factor)
            self.norms += xp.sum(real(change * conj(factor)), axis=1)

    def _forget(self) -> None:
        self.held: Indices = np.empty(0, np.intp)
        self.columns = self.residual.factor[:, :0]
        """R[:, held]."""
        self.products = self.columns
        """R²[:, held]."""

    def scores(self) -> Array:
        """Admitted scores. One that has lost its digits is replaced by an upper bound."""
        return self.residual.admitted(self.residual.xp.maximum(self.norms, self.noise))

    def propose(self, count: int) -> Proposal | None:
        xp = self.residual.xp
        scores = self.scores()
        best = int(xp.argmax(scores))
        if scores[best] >= 0 and self.norms[best] < self.noise[best]:
            self._measure_again()
            scores = self.scores()
            best = int(xp.argmax(scores))
        if scores[best] < 0:
            return None

        if best not in self.held:
            self._hold(self._predict(scores, best, count))
        pool = Pool(self.residual, self.held, min(count, self.width), columns=self.columns)
        first = int(np.flatnonzero(self.held == best)[0])
        gains = pool.maximize_with_gram(take(self.products, self.held), first=first)
        if not gains:
            return pool.proposal()
        return self._accept(pool, min(gains))

    def _measure_again(self) -> None:
        """Recompute the squared norms that cancellation has left with few digits."""
        residual = self.residual
        xp = residual.xp
        live = residual.diagonal > residual.floor
        stale = where_true(live & (self.norms < _NEARLY_LOST * self.noise))
        if residual.traits.entrywise and 3 * len(stale) > residual.n:
            stale = np.arange(residual.n)
            fresh = _all_norms(residual)
        else:
            parts = tiles(len(stale), max(2**22 // residual.n, 16))
            fresh = xp.concat([squared_norms(residual.columns(stale[part]), 0) for part in parts])
        noise = norm_noise(fresh, take(self.original, stale), residual.guard.lost, xp.minimum)
        self.norms = put(self.norms, stale, to_host(fresh))
        self.noise = put(self.noise, stale, to_host(noise))
        self._forget()

    def _predict(self, scores: Array, best: int, count: int) -> Indices:
        """The columns that greedy is likely to pick next, starting with `best`."""
        residual = self.residual
        width = min(self.width, count, self.limit)
        if not residual.traits.entrywise:  # columns are too dear to try them first
            return np.union1d(largest(scores, width // 2 + 1), [best])
        candidates = self._candidates(scores, width)
        indices = np.unique(np.concatenate([candidates, self.held, [best]]))
        columns = residual.columns(indices)
        pool = Pool(residual, indices, width, core=take(columns, indices))

        # Single precision is enough for a guess, and exact norms still rank the candidates.
        scale = float(pool.diagonal.max(initial=0)) or 1.0
        rough = single(columns, 1 / scale)
        gram = on_host(adjoint(rough) @ rough) * scale**2
        norms = on_host(take(self.norms, indices))
        pool.maximize(norms, lambda j: gram[j].conj(), first=int(indices.searchsorted(best)))
        return np.union1d(indices[pool.pivots], [best])

    def _candidates(self, scores: Array, width: int) -> Indices:
        """Where to look for the next `width` picks: by a forecast, or else by today's scores."""
        size = min(_CANDIDATES_EACH * width, self.residual.n // 12, 8 * self.limit)
        if on_accelerator(scores):
            size *= 4
        top = largest(scores, size)
        if self.forecasting:
            guesses = forecast(self.residual, self.norms, width)
            if guesses is not None:
                return np.append(top[: 2 * width], guesses)
            self.forecasting = False  # the residual only gets rougher
        return top

    def _hold(self, indices: Indices) -> None:
        """Compute the columns and products that are not held yet, in one pass over K."""
        xp = self.residual.xp
        fresh = np.setdiff1d(indices, self.held)
        columns = self.residual.columns(fresh)
        products = self.residual.matmat(columns)
        self.held = np.append(self.held, fresh)
        self.columns = xp.concat([self.columns.T, columns.T]).T
        self.products = xp.concat([self.products.T, products.T]).T

    def _accept(self, pool: Pool, least_gain: float) -> Proposal:
        """Keep the pool's picks that are the best of all columns, and bring the state past them."""
        tried = pool.proposal()
        factor = cast(Array, tried.factor)
        products = take(self.products, np.array(pool.pivots), axis=1)
        pushed = tall_product(products, like(tried.transform, factor))
        overlaps = on_host(adjoint(factor) @ factor)
        kept, halves, drops = keep_unbeaten(
            self.residual, tried, pushed, overlaps, self.norms, self.noise, least_gain
        )
        count = len(kept.indices)
        self.width = max(8, 3 * count // 2, self.width * 7 // 8)
        self.norms -= self.residual.xp.sum(drops, axis=1)
        self._update_held(pool.pivots[:count], kept.factor, halves)
        return kept

    def _update_held(self, picked: list[int], factor: Array, halves: Array) -> None:
        """Drop the `picked` and the oldest columns, and take the picks out of the others."""
        kept = np.setdiff1d(np.arange(len(self.held)), picked)[-self.limit :]
        self.held = self.held[kept]
        own = adjoint(take(factor, self.held))
        self.columns = take(self.columns, kept, axis=1) - tall_product(factor, own)
        self.products = take(self.products, kept, axis=1) - tall_product(halves, own)
        self.products -= tall_product(factor, adjoint(take(halves, self.held)))


def keep_unbeaten(
    residual: Residual,
    tried: Proposal,
    pushed: Array,
    overlaps: NDArray[Any],
    norms: Array,
    noise: Array,
    least_gain: float,
) -> tuple[Proposal, Array, Array]:
    """The leading picks of `tried` that are the best of all columns, and how they change M.

    The scores' numerators `norms` are the diagonal of M = (RB)(RB)ᴴ, where B is a target or the
    identity. For the tried factor F, `pushed` is RB·BᴴF and `overlaps` is FᴴB·BᴴF. Each pick f
    takes ufᴴ + fuᴴ from M. It also returns the columns u, and what each pick takes from `norms`.
    """
    factor = cast(Array, tried.factor)

    # A pick sees R as the earlier ones left it, and counts half of its own gain.
    earlier = np.triu(overlaps) - np.diag(overlaps.diagonal() / 2)
    halves = pushed - tall_product(factor, like(earlier, factor))
    drops = 2 * real(halves * conj(factor))

    count = _unbeaten(residual, tried.indices, squares(factor), drops, norms, noise, least_gain)
    kept = Proposal(tried.indices[:count], tried.transform[:count, :count], factor[:, :count])
    return kept, halves[:, :count], drops[:, :count]


def _unbeaten(
    residual: Residual,
    picks: Indices,
    falls: Array,
    drops: Array,
    start_norms: Array,
    noise: Array,
    least_gain: float,
) -> int:
    """How many leading picks score best of all columns, given what each takes from d and w."""
    xp = residual.xp
    if len(picks) == 1:
        return 1

    # Only a column whose highest possible score reaches the least gain can be a rival. The
    # guard also needs the largest diagonal entry.
    rises = xp.sum(xp.abs(drops) - drops, axis=1) / 2
    highest_norms = xp.maximum(start_norms + rises, noise)
    lowest_diagonal = residual.pivots - xp.sum(falls, axis=1)
    live = residual.pivots > residual.floor
    rivals = where_true(live & (highest_norms >= least_gain * lowest_diagonal))
    biggest = int(xp.argmax(xp.where(live, lowest_diagonal, 0.0)))
    rivals = np.union1d(rivals, [*picks, biggest])

    # Row t has the rivals' scores after t + 1 picks.
    earlier = like(np.tri(len(picks) - 1, len(picks)), falls)
    norms = take(start_norms, rivals) - earlier @ take(drops.T, rivals, axis=1)
    diagonal = take(residual.pivots, rivals) - earlier @ take(falls.T, rivals, axis=1)
    scores = residual.guard.admitted(
        xp.maximum(norms, take(noise, rivals)),
        diagonal,
        take(residual.start, rivals),
        take(residual.floor, rivals),
    )

    own = to_host(take(scores, rivals.searchsorted(picks[1:]), axis=1)).diagonal()
    tied = 1 - 1e3 * residual.guard.eps
    beaten: NDArray[np.bool_] = (own <= 0) | (own < tied * to_host(xp.max(scores, axis=1)))
    return 1 + int(np.append(beaten, True).argmax())


def _all_norms(residual: Residual) -> Array:
    """diag R², from the tiles of one triangle of R."""
    norms = residual.xp.zeros_like(residual.start)
    for rows, columns in combinations_with_replacement(tiles(residual.n, 1024), 2):
        tile = residual.block(rows, columns)
        norms[rows] += squared_norms(tile, 1)
        if rows != columns:
            norms[columns] += squared_norms(tile, 0)
    return norms
