"""Nuclear selection for an operator that is known by its products.

For random signs z, E|Rz|² = diag R². The sketch Rz is drawn once and follows each pick by a
low-rank update. It only makes a shortlist: one product gives a candidate's column, and the column
gives its exact score.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    draw,
    largest,
    like,
    on_host,
    put,
    squared_norms,
    take,
    to_host,
)
from colsel.linalg.sketches import signs
from colsel.selection.nuclear.held import HeldColumns
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.probed import PROBES, ProbedResidual, downdate
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

_FINALISTS = 512
"""The best estimates, among which the shortlist is chosen on the host."""
_HELD_BATCHES = 4
_FIRST_COLUMNS = 24
"""The first round has no held columns to compare with, so it scores about this many."""
_SPARE_ROUNDS = 5
"""How many more rounds than picks there may be."""
_PLAUSIBLE = 0.5
"""A peak is scored if its estimate is this fraction of its pick's gain."""
_ROUND_FALL = 0.5
"""A round ends once the gains have fallen to this fraction of its first."""
_TINY = 1e-300


class Sketched:
    """Each round scores a batch of new candidates exactly, and runs greedy on all that are held."""

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        xp = residual.xp
        self.residual = residual
        self.rng = request.rng
        self.plan = plan
        self.held = HeldColumns(residual, min(_HELD_BATCHES * max(plan.pool, 16), residual.n))
        self.last_step: tuple[Indices, NDArray[Any]]
        """The last picks' slots, and the transform that made the factor from them."""
        self.trust = xp.ones_like(residual.diagonal)
        """Each column's exact score over its estimate, when it was last scored."""
        self.peaks: Indices = np.empty(0, np.intp)
        self.spare_rounds = _SPARE_ROUNDS
        self.signs = signs((residual.n, PROBES), residual.operator.reference, self.rng)
        self.sketch = xp.asarray(residual.matmat(self.signs), copy=True)
        self.norms = squared_norms(self.sketch, 1) / PROBES
        self.followed = len(residual.picks)

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        xp = residual.xp
        held = self.held
        self._follow()

        # Estimate every score. A column's own entry bounds its norm from below.
        scores = residual.admitted(xp.maximum(self.norms * self.trust, residual.diagonal**2))
        if float(xp.max(scores)) < 0:
            return None
        scores = put(scores, held.indices[held.used], -1.0)
        held.add(self._shortlist(scores))

        # Run greedy among the held columns, a little further than will be kept.
        slots = held.used
        core, gram = held.blocks()
        ahead = min(count, max(self.plan.pool // 2, self.plan.round))
        pool = Pool(residual, held.indices[slots], ahead, core=core)
        live = pool.diagonal > pool.floor
        held.worth[slots] = gram.diagonal().real / np.where(live, pool.diagonal, np.inf)
        self._calibrate(pool.indices, held.worth[slots])
        gains = np.array(pool.maximize_with_gram(gram))
        tried = pool.proposal()
        if not len(gains):
            held.release(slots)
            return tried

        chosen = slots[pool.pivots]
        factor = (like(tried.transform.T, held.columns) @ take(held.columns, chosen)).T
        kept = self._accept(factor, tried.indices, gains, scores, min(count, self.plan.round))
        held.worth[chosen] = np.inf  # those that are not kept are likely to come next
        held.release(chosen[:kept])
        transform = tried.transform[:kept, :kept]
        self.last_step = chosen[:kept], transform
        return Proposal(tried.indices[:kept], transform, factor[:, :kept])

    def _follow(self) -> None:
        """Apply the picks made since the last round to the sketch and to the held columns."""
        residual = self.residual
        factor = residual.factor[:, self.followed :]
        self.followed = len(residual.picks)
        if factor.shape[1]:
            self.norms = downdate(residual, self.sketch, factor, adjoint(factor) @ self.signs)
            self.held.follow(factor, *self.last_step)

    def _shortlist(self, scores: Array) -> Indices:
        """The peaks to climb to, then high estimates whose sketches are not alike."""
        size = self.plan.pool
        if not len(self.held.used):
            size *= max(_FIRST_COLUMNS // size, 1)
        peaks = self.peaks[on_host(take(scores, self.peaks)) > 0][: size // 2]
        finalists = np.append(peaks, np.setdiff1d(self._finalists(scores), peaks))
        rows = on_host(take(self.sketch, finalists))
        promise = self._sharpened(finalists, rows)

        # Each choice lowers the promise of the columns whose sketches point the same way.
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY)
        chosen = []
        for turn in range(min(size, len(finalists))):
            j = turn if turn < len(peaks) else int(promise.argmax())
            chosen.append(j)
            promise *= 1 - abs(rows @ rows[j].conj()) ** 2 / 2
            promise[chosen] = -np.inf
        return finalists[chosen]

    def _finalists(self, scores: Array) -> Indices:
        """The best estimates, and a draw of good ones, since the best may all be near-copies."""
        best = largest(scores, _FINALISTS)
        if len(best) < _FINALISTS:
            return best
        relative = scores / float(scores[int(best[0])])
        weights = self.residual.xp.clip(relative, min=0.0) ** 4
        drawn, _ = draw(weights, self.rng.random(_FINALISTS))
        return np.append(best, drawn)

    def _sharpened(self, finalists: Indices, rows: NDArray[Any]) -> NDArray[np.float64]:
        """Estimated scores in which the part that the held columns explain counts exactly."""
        residual = self.residual
        slots = self.held.used
        indices = self.held.indices[slots]
        core, gram = self.held.blocks()
        basis = _whitening(core, on_host(take(residual.floor, indices)))

        # The finalists' rows in the Nyström factor of the held columns.
        explained = on_host(take(self.held.columns, finalists, axis=1))[slots].T @ basis

        def explained_part(probes: Array) -> NDArray[Any]:
            return explained @ (adjoint(basis) @ on_host(take(probes, indices)))

        # Swap the sketch's estimate of the explained part for its exact value.
        exact = (explained @ (adjoint(basis) @ gram @ basis) * explained.conj()).real.sum(axis=1)
        rest = squared_norms(rows, 1) - squared_norms(explained_part(self.sketch), 1)
        norms = exact + rest / PROBES
        if isinstance(residual, ProbedResidual):
            left = on_host(take(residual.probes, finalists)) - explained_part(residual.probes)
            diagonal = squared_norms(explained, 1) + squared_norms(left, 1) / PROBES
        else:
            diagonal = on_host(take(residual.diagonal, finalists))

        trust = np.minimum(on_host(take(self.trust, finalists)), 1)
        pivots = diagonal
        if residual.noise is not None:
            pivots = diagonal + on_host(take(residual.noise, finalists))
        return trust * np.maximum(norms, diagonal**2) / np.maximum(pivots, _TINY)

    def _calibrate(self, indices: Indices, exact: NDArray[Any]) -> None:
        """Remember how far the sketch misjudged these columns, lest it propose them again."""
        estimated = on_host(take(self.norms, indices))
        true = exact * on_host(take(self.residual.pivots, indices))

        # The ratio is held within a factor of 100.
        ratios = true / np.maximum(estimated, np.maximum(1e-2 * true, _TINY))
        self.trust = put(self.trust, indices, np.maximum(ratios, 1e-2))

    def _accept(
        self, factor: Array, picks: Indices, gains: NDArray[Any], scores: Array, most: int
    ) -> int:
        """How many of greedy's picks to keep, and which peaks to score next.

        A sketch finds the right group of near-copies but not its best member, which tends to be
        where the group's column peaks. A pick waits until its peak has been scored.
        """
        xp = self.residual.xp
        peaks = to_host(xp.argmax(xp.abs(factor.T), axis=1))
        peak_entries = abs(on_host(take(factor, peaks)).diagonal())
        own_entries = abs(on_host(take(factor, picks)).diagonal())
        unscored = ~np.isin(peaks, self.held.indices)
        unscored &= on_host(take(scores, peaks)) > _PLAUSIBLE * gains
        unscored &= peak_entries > (1 + self.plan.margin) * own_entries
        self.peaks = np.array(list(dict.fromkeys(peaks[unscored].tolist())), np.intp)

        waiting = unscored | (gains < _ROUND_FALL * gains[0])
        kept = min(int(np.append(waiting, True).argmax()), most)
        if not kept and self.spare_rounds <= 0:
            kept = 1
        self.spare_rounds += kept - 1
        return kept


def _whitening(core: NDArray[Any], floor: NDArray[np.float64]) -> NDArray[Any]:
    """B with Bᴴ·core·B = I, on the well-determined directions among the live columns."""
    pivots = core.diagonal().real
    roots = np.sqrt(np.where(pivots > floor, pivots, np.inf))[:, None]

    # LAPACK can fail to converge on entries hundreds of decades apart.
    values, vectors = np.linalg.eigh(np.round(core / roots / roots.T, 14))
    kept = values > 1e-3
    return vectors[:, kept] / np.sqrt(values[kept]) / roots
