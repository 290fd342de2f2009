"""Nuclear selection for an operator that is known by its products.

For random signs z, E|Rz|² = diag R², and for K = CCᴴ the part of Cz that the picks leave has
E|·|² = diag R. The probes are drawn once and follow each pick by a low-rank update. They only
make a shortlist: one product gives a candidate's column, and the column gives its exact score.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, Indices, adjoint, like, on_host, squared_norms, take
from colsel._base.protocols import Factored, PSDOperator, is_entrywise, is_tiled
from colsel.linalg.sketches import signs
from colsel.selection.guard import Guard
from colsel.selection.pool import Pool, maximize_with_gram
from colsel.selection.residual import Proposal, Residual

PROBES = 32
_FINALISTS = 512
_HELD_BATCHES = 4
_FIRST_COLUMNS = 24
_SPARE_ROUNDS = 5
_PLAUSIBLE = 0.5
"""A peak is scored if its estimate is this fraction of its pick's gain."""
_MARGIN = 0.05
"""And if it is this much above the pick's own entry, unless the operator has a `margin`."""
_STALE = 0.5
"""A round ends once the gains have fallen to this fraction of its first."""


def _by_tiles(function: Callable[[slice], Array], residual: Residual, width: int) -> list[Array]:
    """Our threads serve only an operator that keeps BLAS serial: idle BLAS threads would spin."""
    threads = is_tiled(residual.operator)
    return arrays.map_tiles(function, residual.n, width, residual.start, threads)


def _downdate(residual: Residual, block: Array, factor: Array, coefficients: Array) -> Array:
    """Take `factor @ coefficients` from `block` in place, and return its rows' mean squares."""

    def update(rows: slice) -> Array:
        block[rows, :] -= factor[rows, :] @ coefficients
        return squared_norms(block[rows, :], 1) / block.shape[1]

    return residual.xp.concat(_by_tiles(update, residual, PROBES))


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
        self.diagonal = _downdate(self, self.probes, factor, coefficients)
        self._gains += on_host(squared_norms(factor, 0)).tolist()
        self.traces = np.cumsum([self.trace(), *self._gains[::-1]])[::-1].tolist()

    def _check_definite(self) -> None:
        """An estimated diagonal cannot show that K is indefinite."""

    def standard_error(self) -> float:
        """The standard error of the last trace."""
        return float(on_host(squared_norms(self.probes, 0)).std(ddof=1)) / math.sqrt(PROBES)


class Sketched:
    """Each round scores a batch of new candidates exactly, and runs greedy on all that are held.

    There are at most a few more rounds than picks. An operator whose products come cheaper in
    blocks says so by `rounds`: the columns to score in a round, and the most picks to make in it.
    """

    def __init__(self, residual: Residual, rng: np.random.Generator) -> None:
        self.residual, self.rng, xp = residual, rng, residual.xp
        picks = min(max(residual.reserve(0).shape[1] // 8, 2), 6)
        usual = (64, 4) if is_entrywise(residual.operator) else (picks + 2, picks)
        rounds: tuple[int, int] = getattr(residual.operator, "rounds", usual)
        self.batch, self.quota = rounds
        self.held = np.full(min(_HELD_BATCHES * max(self.batch, 16), residual.n), -1)
        """The index whose residual column is in each row of `columns`, or −1."""
        self.columns = xp.zeros_like(arrays.empty((len(self.held), residual.n), residual.factor))
        self.gram = np.zeros((len(self.held),) * 2, on_host(self.columns[:0, :]).dtype)
        self.terms = np.zeros(len(self.held))
        """The lengths of what each held column has been summed from, since `gram` measured it."""
        self.step: tuple[Indices, NDArray[Any]]
        """The last picks' rows in `columns`, and the transform that made the factor from them."""
        self.worth = np.zeros(len(self.held))
        """How much each held column deserves its place."""
        self.trust = xp.ones_like(residual.diagonal)
        """Each column's exact score over its estimate, when it was last scored."""
        self.peaks: Indices = np.empty(0, np.intp)
        self.spare_rounds = _SPARE_ROUNDS
        self.signs = signs((residual.n, PROBES), residual.operator.reference, rng)
        self.sketch = xp.asarray(residual.matmat(self.signs), copy=True)
        self.norms = squared_norms(self.sketch, 1) / PROBES
        self.seen = len(residual.picks)

    def _follow(self) -> None:
        """Apply the picks made since the last round to the sketch and to the held columns."""
        residual = self.residual
        factor, self.seen = residual.factor[:, self.seen :], len(residual.picks)
        if not factor.shape[1]:
            return
        self.norms = _downdate(residual, self.sketch, factor, adjoint(factor) @ self.signs)
        own = arrays.conj(take(factor, np.maximum(self.held, 0)))
        # The picks were held too, so the Gram matrix follows from itself while it has the digits.
        chosen, transform = self.step
        change = np.eye(len(self.held), dtype=self.gram.dtype)
        change[:, chosen] -= on_host(own) @ transform.T
        self.gram, self.terms = change.conj() @ self.gram @ change.T, abs(change) @ self.terms
        lost = self.gram.diagonal().real < arrays.epsilon(factor) ** 0.4 * self.terms**2
        anew = (lost & (self.held >= 0)).any()

        def update(part: slice) -> Array:
            self.columns[:, part] -= own @ factor[part, :].T
            return arrays.conj(self.columns[:, part]) @ self.columns[:, part].T if anew else None

        parts = _by_tiles(update, residual, len(self.held))
        if anew:
            self.gram = on_host(sum(parts))
            self.terms = np.sqrt(self.gram.diagonal().real)

    def propose(self, count: int) -> Proposal | None:
        residual, xp = self.residual, self.residual.xp
        self._follow()
        norms = xp.maximum(self.norms * self.trust, residual.diagonal**2)
        scores = residual.guard.admitted(norms, residual.diagonal, residual.start, residual.floor)
        if float(xp.max(scores)) < 0:
            return None
        scores = arrays.put(scores, self.held[self.held >= 0], -1.0)
        self._hold(self._shortlist(scores))

        slots, core, gram = self._small_blocks()
        indices, ahead = self.held[slots], min(count, max(self.batch // 2, self.quota))
        pool = Pool(residual, indices, ahead, core=core)
        live = pool.diagonal > pool.floor
        self.worth[slots] = gram.diagonal().real / np.where(live, pool.diagonal, np.inf)
        self._calibrate(indices, self.worth[slots])
        gains = np.array(maximize_with_gram(pool, gram))
        if not len(gains):
            self.held[:], self.worth[:] = -1, 0
            return pool.proposal()
        tried, chosen = pool.proposal(), slots[pool.pivots]
        factor = (like(tried.transform.T, self.columns) @ take(self.columns, chosen)).T
        taken = self._accept(factor, tried.indices, gains, scores, min(count, self.quota))
        self.worth[chosen] = np.inf
        self.held[chosen[:taken]], self.worth[chosen[:taken]] = -1, 0
        self.step = chosen[:taken], tried.transform[:taken, :taken]
        return Proposal(tried.indices[:taken], self.step[1], factor[:, :taken])

    def _small_blocks(self) -> tuple[Indices, NDArray[Any], NDArray[Any]]:
        """The rows of `columns` that are in use, and R and R² among their indices."""
        slots = np.flatnonzero(self.held >= 0)
        core = on_host(take(self.columns, self.held[slots], axis=1))[slots].T
        return slots, core, self.gram[np.ix_(slots, slots)]

    def _shortlist(self, scores: Array) -> Indices:
        """The peaks to climb to, then high estimates whose sketches are not alike."""
        size = self.batch * (1 if (self.held >= 0).any() else max(_FIRST_COLUMNS // self.batch, 1))
        peaks = self.peaks[on_host(take(scores, self.peaks)) > 0][: size // 2]
        finalists = arrays.largest(scores, _FINALISTS)
        if len(finalists) == _FINALISTS:  # the leaders may all be near-copies of one column
            weights = self.residual.xp.clip(scores / float(scores[int(finalists[0])]), min=0.0) ** 4
            drawn, _ = arrays.draw(weights, self.rng.random(_FINALISTS))
            finalists = np.append(finalists, drawn)
        finalists = np.append(peaks, np.setdiff1d(finalists, peaks))
        rows = on_host(take(self.sketch, finalists))
        promise = self._sharpened(finalists, rows)
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
        chosen = []
        for turn in range(min(size, len(finalists))):
            chosen.append(turn if turn < len(peaks) else int(promise.argmax()))
            promise *= 1 - abs(rows @ rows[chosen[-1]].conj()) ** 2 / 2
            promise[chosen] = -np.inf
        return finalists[chosen]

    def _sharpened(self, finalists: Indices, rows: NDArray[Any]) -> NDArray[np.float64]:
        """Estimated scores in which the part that the held columns explain counts exactly."""
        residual, (slots, core, gram) = self.residual, self._small_blocks()
        held, pivots = self.held[slots], core.diagonal().real
        live = pivots > on_host(take(residual.floor, held))
        roots = np.sqrt(np.where(live, pivots, np.inf))[:, None]
        # LAPACK can fail to converge on entries hundreds of decades apart.
        values, vectors = np.linalg.eigh(np.round(core / roots / roots.T, 14))
        kept = values > 1e-3
        basis = vectors[:, kept] / np.sqrt(values[kept]) / roots
        explained = on_host(take(self.columns, finalists, axis=1))[slots].T @ basis
        echo = explained @ (adjoint(basis) @ on_host(take(self.sketch, held)))
        exact = (explained @ (adjoint(basis) @ gram @ basis) * explained.conj()).real.sum(axis=1)
        norms = exact + (squared_norms(rows, 1) - squared_norms(echo, 1)) / PROBES
        diagonal = on_host(take(residual.diagonal, finalists))
        if isinstance(residual, ProbedResidual):
            echo = explained @ (adjoint(basis) @ on_host(take(residual.probes, held)))
            rest = on_host(take(residual.probes, finalists)) - echo
            diagonal = squared_norms(explained, 1) + squared_norms(rest, 1) / PROBES
        trust = np.minimum(on_host(take(self.trust, finalists)), 1)
        return np.maximum(trust * norms / np.maximum(diagonal, 1e-300), trust * diagonal)

    def _hold(self, fresh: Indices) -> None:
        """Compute the columns of `fresh`, in place of the held ones that are worth least."""
        if not len(fresh):
            return
        columns = self.residual.columns(fresh)
        slots = np.lexsort([self.held >= 0, self.worth])[: len(fresh)]
        self.held[slots] = fresh

        def insert(part: slice) -> Array:
            for column, slot in enumerate(slots.tolist()):
                self.columns[slot, part] = columns[part, column]
            return arrays.conj(self.columns[:, part]) @ columns[part, :]

        products = on_host(sum(_by_tiles(insert, self.residual, len(fresh))))
        self.gram[:, slots], self.gram[slots] = products, adjoint(products)
        self.terms[slots] = np.sqrt(self.gram.diagonal()[slots].real)

    def _calibrate(self, indices: Indices, exact: NDArray[Any]) -> None:
        """Remember how far the sketch misjudged these columns, lest it propose them again."""
        norms, diagonal = (on_host(take(x, indices)) for x in (self.norms, self.residual.diagonal))
        ratios = exact * diagonal / np.maximum(norms, np.maximum(1e-2 * exact * diagonal, 1e-300))
        self.trust = arrays.put(self.trust, indices, np.maximum(ratios, 1e-2))

    def _accept(
        self, factor: Array, picks: Indices, gains: NDArray[Any], scores: Array, most: int
    ) -> int:
        """How many of greedy's picks to keep, and which peaks to score next.

        A sketch finds the right group of near-copies but not its best member, which tends to be
        where the group's column peaks. A pick waits until its peak has been scored.
        """
        xp = self.residual.xp
        peaks = arrays.to_host(xp.argmax(xp.abs(factor.T), axis=1))
        unscored = ~np.isin(peaks, self.held) & (on_host(take(scores, peaks)) > _PLAUSIBLE * gains)
        top, own = (abs(on_host(take(factor, rows)).diagonal()) for rows in (peaks, picks))
        unscored &= top > (1 + getattr(self.residual.operator, "margin", _MARGIN)) * own
        self.peaks = np.array(list(dict.fromkeys(peaks[unscored].tolist())), np.intp)
        waiting = unscored | (gains < _STALE * gains[0])
        taken = min(int(np.append(waiting, True).argmax()), most) or int(self.spare_rounds <= 0)
        self.spare_rounds += taken - 1
        return taken
