"""Exact nuclear scores w/d, with w = diag R² and d = diag R.

Picking the factor column f changes w by Re(f̄ ∘ (‖f‖²f − 2Rf)), so each pick needs a product with K.
"""

from itertools import combinations_with_replacement
from typing import cast

import numpy as np

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    host_dtype,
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
from colsel._base.protocols import Scored, is_entrywise
from colsel._base.threads import tiles
from colsel.selection.forecast import forecast
from colsel.selection.formulas import norm_noise
from colsel.selection.pool import ROUND, Pool, maximize_with_gram
from colsel.selection.residual import Proposal, Residual
from colsel.selection.rules import Rule

_IN_CACHE = 2**24
"""The most bytes of K at which a product with it is too quick to be worth saving."""
_WORTH_A_FORECAST = 2500
"""The least n at which a pass over K costs more than a forecast."""
_POOL = 12
"""Candidates tried for each predicted pick."""


def exact_rule(residual: Residual, tol: float | None = None) -> Rule:
    """The fastest exact rule for this matrix. All make the same picks."""
    from colsel.selection.sparse import SparseFactor, sparse_pays

    target = (tol or -np.inf) * residual.traces[0]  # the trace at which a round may end early
    if hasattr(residual.operator, "wide_factor"):
        from colsel.selection.wide import ShortSide

        return ShortSide(residual, target)
    if sparse_pays(residual):
        return SparseFactor(LookAhead(residual))
    size = residual.n**2 * host_dtype(residual.start).itemsize
    small = size <= _IN_CACHE and is_entrywise(residual.operator)
    return WholePool(residual, target) if small else LookAhead(residual)


def _all_norms(residual: Residual) -> Array:
    """diag R², from the tiles of one triangle of R."""
    norms, parts = residual.xp.zeros_like(residual.start), tiles(residual.n, 1024)
    for rows, columns in combinations_with_replacement(parts, 2):
        tile = residual.block(rows, columns)
        norms[rows] += squared_norms(tile, 1)
        if rows != columns:
            norms[columns] += squared_norms(tile, 0)
    return norms


class WholePool:
    """For a small matrix, the pool is all that is left of the residual, formed in each round."""

    def __init__(self, residual: Residual, target: float) -> None:
        self.residual, self.target = residual, target
        self.left = np.arange(residual.n)
        self.filled = False
        """Whether the last round ran to its end, so that the next is likely to."""

    def propose(self, count: int) -> Proposal | None:
        residual, left = self.residual, self.left
        part = slice(None) if len(left) == residual.n else left
        core = to_host(residual.block(part, part))
        pool = Pool(residual, left, count if count <= 2 * ROUND else ROUND, core=core)
        enough = residual.traces[-1] - self.target
        if self.filled and 10 * pool.capacity >= len(left):  # one product then beats one a pick
            maximize_with_gram(pool, core @ adjoint(core), enough=enough)
        else:
            pool.maximize(squared_norms(core, 1), lambda j: core.dot(core[j].conj()), enough=enough)
        if not pool.pivots:
            return None
        rows = np.zeros((len(pool.pivots), residual.n), core.dtype)
        rows[:, part] = pool.rows[: len(rows)]
        picks, self.filled = pool.proposal(), pool.full
        if len(rows) < count:
            self.left = np.delete(left, pool.pivots)
        return Proposal(picks.indices, picks.transform, like(rows.T, residual.operator.reference))


class LookAhead:
    """Make many exact picks for each pass over K.

    A round predicts the next picks by greedy in a pool of promising columns, and multiplies K by
    their residual columns at once. Greedy then runs among the columns whose products are held.
    Its picks stand up to the first one that some other column of the matrix would have beaten.
    """

    def __init__(self, residual: Residual) -> None:
        self.residual = residual
        self.original = cast(Scored, residual.operator).column_norms()
        self.norms = residual.xp.asarray(self.original, copy=True)
        self.noise = residual.guard.lost * self.original
        self.width = 16
        self.smooth = residual.n >= _WORTH_A_FORECAST and not on_accelerator(self.norms)
        self.limit = int(np.clip(2**24 // residual.n, 8, ROUND))
        self._forget()
        if residual.picks:
            factor = residual.factor
            # R² = K² − (KF)Fᴴ − F(KF)ᴴ + F(FᴴF)Fᴴ
            change = factor @ (adjoint(factor) @ factor) - 2 * residual.operator.matmat(factor)
            self.norms += residual.xp.sum(real(change * conj(factor)), axis=1)

    def _forget(self) -> None:
        self.held: Indices = np.empty(0, np.intp)
        self.columns = self.products = self.residual.factor[:, :0]
        """R[:, held] and R²[:, held]."""

    def _scores(self) -> Array:
        """Admitted scores. One that has lost its digits is replaced by an upper bound."""
        residual = self.residual
        bounds = residual.xp.maximum(self.norms, self.noise)
        return residual.guard.admitted(bounds, residual.diagonal, residual.start, residual.floor)

    def propose(self, count: int) -> Proposal | None:
        residual, xp = self.residual, self.residual.xp
        scores = self._scores()
        best = int(xp.argmax(scores))
        if scores[best] >= 0 and self.norms[best] < self.noise[best]:
            self._recompute()
            scores = self._scores()
            best = int(xp.argmax(scores))
        if scores[best] < 0:
            return None
        if best not in self.held:
            self._hold(self._predict(scores, best, count))
        pool = Pool(residual, self.held, min(count, self.width), columns=self.columns)
        first = int(np.flatnonzero(self.held == best)[0])
        gains = np.array(maximize_with_gram(pool, take(self.products, self.held), first=first))
        return self._accept(pool, gains) if len(gains) else pool.proposal()

    def _recompute(self) -> None:
        residual, xp = self.residual, self.residual.xp
        stale = where_true((self.norms < 1e3 * self.noise) & (residual.diagonal > residual.floor))
        if is_entrywise(residual.operator) and 3 * len(stale) > residual.n:
            stale, fresh = np.arange(residual.n), _all_norms(residual)
        else:
            parts = tiles(len(stale), max(2**22 // residual.n, 16))
            fresh = xp.concat([squared_norms(residual.columns(stale[part]), 0) for part in parts])
        noise = norm_noise(fresh, take(self.original, stale), residual.guard.lost, xp.minimum)
        self.norms = put(self.norms, stale, to_host(fresh))
        self.noise = put(self.noise, stale, to_host(noise))
        self._forget()

    def _predict(self, scores: Array, best: int, count: int) -> Indices:
        """The columns that greedy is likely to pick next, starting with `best`."""
        residual, width = self.residual, min(self.width, count, self.limit)
        if not is_entrywise(residual.operator):  # columns are too dear to try them first
            return np.union1d(largest(scores, width // 2 + 1), [best])
        size = min(_POOL * width, residual.n // 12, 8 * self.limit)
        size *= 4 if on_accelerator(scores) else 1
        top = largest(scores, size)
        guesses = forecast(residual, self.norms, width) if self.smooth else None
        self.smooth = guesses is not None
        if guesses is not None:
            top = np.append(top[: 2 * width], guesses)
        indices = np.unique(np.concatenate([top, self.held, [best]]))
        columns = residual.columns(indices)
        pool = Pool(residual, indices, width, core=take(columns, indices))
        # Single precision is enough for a guess, and exact norms still rank the candidates.
        scale = float(pool.diagonal.max(initial=0)) or 1.0
        rough = single(columns, 1 / scale)
        gram = on_host(adjoint(rough) @ rough) * scale**2
        norms = on_host(take(self.norms, indices))
        pool.maximize(norms, lambda j: gram[j].conj(), first=int(indices.searchsorted(best)))
        return np.union1d(indices[pool.pivots], [best])

    def _hold(self, indices: Indices) -> None:
        xp, fresh = self.residual.xp, np.setdiff1d(indices, self.held)
        columns = self.residual.columns(fresh)
        self.held = np.append(self.held, fresh)
        self.columns = xp.concat([self.columns.T, columns.T]).T
        self.products = xp.concat([self.products.T, self.residual.matmat(columns).T]).T

    def _accept(self, pool: Pool, gains: np.ndarray) -> Proposal:
        """Keep the pool's picks that are the best of all columns, and bring the state past them."""
        xp, tried = self.residual.xp, pool.proposal()
        factor = cast(Array, tried.factor)
        # Column t of `halves` is u = Rf − ‖f‖²f/2 for pick t, with R as it is before that pick.
        overlaps = on_host(adjoint(factor) @ factor)
        overlaps = np.triu(overlaps) - np.diag(overlaps.diagonal() / 2)
        products = take(self.products, np.array(pool.pivots), axis=1)
        halves = tall_product(products, like(tried.transform, factor))
        halves -= tall_product(factor, like(overlaps, factor))
        drops = 2 * real(halves * conj(factor))
        count = self._unbeaten(squares(factor), drops, gains, tried.indices)
        self.width = max(8, 3 * count // 2, self.width * 7 // 8)
        self.norms -= xp.sum(drops[:, :count], axis=1)
        factor, halves = factor[:, :count], halves[:, :count]

        # R² loses ufᴴ + fuᴴ with each pick.
        kept = np.setdiff1d(np.arange(len(self.held)), pool.pivots[:count])[-self.limit :]
        self.held = self.held[kept]
        own = adjoint(take(factor, self.held))
        self.columns = take(self.columns, kept, axis=1) - tall_product(factor, own)
        self.products = take(self.products, kept, axis=1) - tall_product(halves, own)
        self.products -= tall_product(factor, adjoint(take(halves, self.held)))
        return Proposal(tried.indices[:count], tried.transform[:count, :count], factor)

    def _unbeaten(self, falls: Array, drops: Array, gains: np.ndarray, picks: Indices) -> int:
        """How many leading picks score best of all columns, given what each takes from d and w."""
        residual, xp = self.residual, self.residual.xp
        if len(picks) == 1:
            return 1
        highest = xp.maximum(self.norms - xp.sum(drops - xp.abs(drops), axis=1) / 2, self.noise)
        lowest = residual.diagonal - xp.sum(falls, axis=1)
        live = residual.diagonal > residual.floor
        rivals = where_true(live & (highest >= float(gains.min()) * lowest))
        rivals = np.union1d(rivals, [*picks, int(xp.argmax(xp.where(live, lowest, 0.0)))])
        earlier = like(np.tri(len(picks) - 1, len(picks)), falls)

        def history(now: Array, changes: Array) -> Array:
            return take(now, rivals) - earlier @ take(changes.T, rivals, axis=1)

        scores = residual.guard.admitted(
            xp.maximum(history(self.norms, drops), take(self.noise, rivals)),
            history(residual.diagonal, falls),
            take(residual.start, rivals),
            take(residual.floor, rivals),
        )
        own = to_host(take(scores, rivals.searchsorted(picks[1:]), axis=1)).diagonal()
        tied = 1 - 1e3 * residual.guard.eps
        beaten = (own <= 0) | (own < tied * to_host(xp.max(scores, axis=1)))
        return 1 + int(np.append(beaten, True).argmax())
