"""Nuclear selection for an operator that is known by its products.

For random signs z, E|Rz|² = diag R², and for K = CCᴴ the part of Cz that the picks leave has
E|·|² = diag R. The probes are drawn once and follow each pick by a low-rank update. They only
make a shortlist: one product gives a candidate's column, and the column gives its exact score.
"""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, Indices, adjoint, like, on_host, squared_norms, take
from colsel._base.protocols import Factored, PSDOperator, is_entrywise
from colsel.selection.guard import Guard
from colsel.selection.pool import Pool, maximize_with_gram
from colsel.selection.residual import Proposal, Residual

PROBES = 32
_FINALISTS = 512
_HELD_BATCHES = 4
_CLIMBS = 3


def random_signs(n: int, count: int, reference: Array, rng: np.random.Generator) -> Array:
    """An n×`count` array of ±1 with the dtype and device of `reference`."""
    signs = 2 * rng.integers(2, size=(n, count), dtype=np.int8) - 1
    return like(signs.astype(arrays.host_dtype(reference)), reference)


def _downdate(block: Array, factor: Array, coefficients: Array) -> Array:
    """Take `factor @ coefficients` from `block` in place, and return its rows' mean squares."""

    def update(rows: slice) -> Array:
        block[rows, :] -= factor[rows, :] @ coefficients
        return squared_norms(block[rows, :], 1) / block.shape[1]

    return arrays.namespace(block).concat(arrays.map_tiles(update, *block.shape, block))


class ProbedResidual(Residual):
    """A residual whose diagonal and trace are estimated from probes of a factor of K."""

    def __init__(
        self, operator: PSDOperator, capacity: int, guard: Guard, rng: np.random.Generator
    ) -> None:
        probes = cast(Factored, operator).factor_probes(rng, PROBES)
        self.probes = arrays.namespace(probes).asarray(probes, copy=True)
        super().__init__(operator, squared_norms(probes, 1) / PROBES, capacity, guard)
        self._gains: list[float] = []

    def eliminate(self, proposal: Proposal) -> None:
        """Add the picks. Every trace becomes the latest estimate plus the exact gains since."""
        old = len(self.picks)
        super().eliminate(proposal)
        factor, transform = self.factor[:, old:], like(proposal.transform, self.probes)
        coefficients = adjoint(transform) @ take(self.probes, proposal.indices)
        self.diagonal = _downdate(self.probes, factor, coefficients)
        self._gains += on_host(squared_norms(factor, 0)).tolist()
        self.traces = np.cumsum([self.trace(), *self._gains[::-1]])[::-1].tolist()

    def _check_definite(self) -> None:
        """An estimated diagonal cannot show that K is indefinite."""

    def standard_error(self) -> float:
        """The standard error of the last trace."""
        return float(on_host(squared_norms(self.probes, 0)).std(ddof=1)) / math.sqrt(PROBES)


class Sketched:
    """Each round scores a batch of new candidates exactly, and runs greedy on all that are held.

    An operator whose products come cheaper in blocks says so by `rounds`: the columns to score in
    a round, and the most picks to make from them.
    """

    def __init__(self, residual: Residual, rng: np.random.Generator) -> None:
        self.residual, self.rng = residual, rng
        usual = (64, 4) if is_entrywise(residual.operator) else (5, 2)
        self.batch, self.quota = getattr(residual.operator, "rounds", usual)
        self.held = np.full(min(_HELD_BATCHES * max(self.batch, 16), residual.n), -1)
        """The index whose residual column is in each row of `columns`, or −1."""
        self.columns = residual.xp.zeros_like(
            arrays.empty((len(self.held), residual.n), residual.factor)
        )
        self.worth = np.zeros(len(self.held))
        """How much each held column deserves its place."""
        self.trust = residual.xp.ones_like(residual.diagonal)
        """Each column's exact score over its estimate, when it was last scored."""
        self.peaks: Indices = np.empty(0, np.intp)
        self.climbs = 0
        self._probe()

    def _probe(self) -> None:
        residual = self.residual
        self.signs = random_signs(residual.n, PROBES, residual.operator.reference, self.rng)
        self.sketch = residual.xp.asarray(residual.matmat(self.signs), copy=True)
        self.norms = squared_norms(self.sketch, 1) / PROBES
        self.seen = len(residual.picks)

    def _follow(self) -> None:
        """Apply the picks made since the last round to the sketch and to the held columns."""
        residual = self.residual
        factor, self.seen = residual.factor[:, self.seen :], len(residual.picks)
        if not factor.shape[1]:
            return
        self.norms = _downdate(self.sketch, factor, adjoint(factor) @ self.signs)
        own = arrays.conj(take(factor, np.maximum(self.held, 0)))

        def update(part: slice) -> None:
            self.columns[:, part] -= own @ factor[part, :].T

        arrays.map_tiles(update, residual.n, len(self.held), factor)

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        self._follow()
        norms = residual.xp.maximum(self.norms * self.trust, residual.diagonal**2)
        scores = residual.guard.admitted(norms, residual.diagonal, residual.start, residual.floor)
        if float(residual.xp.max(scores)) < 0:
            return None
        fresh = self._shortlist(
            arrays.put(residual.xp.asarray(scores, copy=True), self.held[self.held >= 0], -1.0)
        )
        self._hold(fresh)

        slots = np.flatnonzero(self.held >= 0)
        indices, ahead = self.held[slots], min(count, max(self.batch // 2, self.quota))
        gram = on_host(arrays.conj(self.columns) @ self.columns.T)[np.ix_(slots, slots)]
        pool = Pool(residual, indices, ahead, core=take(take(self.columns, indices, 1), slots).T)
        exact = gram.diagonal().real / np.where(pool.diagonal > pool.floor, pool.diagonal, np.inf)
        self.worth[slots] = exact
        self._calibrate(indices, exact)
        gains = np.array(maximize_with_gram(pool, gram))
        if not len(gains):
            self.held[:], self.worth[:] = -1, 0
            return pool.proposal()
        tried, chosen = pool.proposal(), slots[pool.pivots]
        factor = (like(tried.transform.T, self.columns) @ take(self.columns, chosen)).T
        taken = self._accept(factor, gains, scores, min(count, self.quota))
        self.worth[chosen] = np.inf
        self.held[chosen[:taken]], self.worth[chosen[:taken]] = -1, 0
        return Proposal(tried.indices[:taken], tried.transform[:taken, :taken], factor[:, :taken])

    def _shortlist(self, scores: Array) -> Indices:
        """The peaks to climb to, then high estimates whose sketches are not alike."""
        peaks = self.peaks[on_host(take(scores, self.peaks)) > 0][: (self.batch + 1) // 2]
        finalists = arrays.largest(scores, _FINALISTS)
        if len(finalists) == _FINALISTS:  # the leaders may all be near-copies of one column
            weights = self.residual.xp.clip(scores / float(scores[int(finalists[0])]), min=0.0) ** 4
            finalists = np.append(finalists, arrays.draw(weights, self.rng.random(_FINALISTS))[0])
        finalists = np.append(peaks, np.setdiff1d(finalists, peaks))
        promise, rows = (
            on_host(take(scores, finalists)).copy(),
            on_host(take(self.sketch, finalists)),
        )
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
        chosen = []
        for turn in range(min(self.batch, len(finalists))):
            chosen.append(turn if turn < len(peaks) else int(promise.argmax()))
            promise *= 1 - LIKE * abs(rows @ rows[chosen[-1]].conj()) ** 2
            promise[chosen] = -np.inf
        return finalists[chosen]

    def _hold(self, fresh: Indices) -> None:
        """Compute the columns of `fresh`, in place of the held ones that are worth least."""
        if not len(fresh):
            return
        columns = self.residual.columns(fresh).T
        slots = np.lexsort([self.held >= 0, self.worth])[: len(fresh)]
        self.held[slots] = fresh
        for row, slot in enumerate(slots.tolist()):
            self.columns[slot, :] = columns[row, :]

    def _calibrate(self, indices: Indices, exact: NDArray[Any]) -> None:
        norms, diagonal = (on_host(take(x, indices)) for x in (self.norms, self.residual.diagonal))
        ratios = exact * diagonal / np.maximum(norms, np.maximum(1e-2 * exact * diagonal, 1e-300))
        self.trust = arrays.put(self.trust, indices, np.maximum(ratios, 1e-2))

    def _accept(self, factor: Array, gains: NDArray[Any], scores: Array, most: int) -> int:
        """How many of greedy's picks to keep, and which peaks to score next.

        A sketch finds the right group of near-copies but not its best member, which tends to be
        where the group's column peaks. A pick waits until its peak has been scored.
        """
        xp = self.residual.xp
        peaks = arrays.to_host(xp.argmax(xp.abs(factor.T), axis=1))
        open_ = ~np.isin(peaks, self.held) & (on_host(take(scores, peaks)) > PLAUS * gains)
        self.peaks = np.array(list(dict.fromkeys(peaks[open_].tolist())), np.intp)
        waiting = open_ | (gains < FALL * gains[0])
        taken = min(int(np.append(waiting, True).argmax()), most)
        self.climbs = 0 if taken else self.climbs + 1
        return taken or int(self.climbs > _CLIMBS)


LIKE, PLAUS, FALL = 0.5, 0.5, 0.5
