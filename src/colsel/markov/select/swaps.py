"""Moving a pick, which the greedy loop cannot do: the picks of a chain are its ground.

With q the committor of pick a, δ its flux to the other picks, G the grounded inverse and M the
diagonal matrix of masses, freeing a adds qqᵀ/δ to G. Grounding j in its place changes the error by

    (qᵀMq − δ·score_j − 2·q_j·(GMq)_j / G_jj) / (δ + q_j² / G_jj),

in which the large terms have cancelled already, so it holds on stiff chains too. For the only pick
of a component, q = 1 and δ = 0.
"""

import numpy as np

from colsel._base.arrays import Indices, squared_norms
from colsel._base.types import Floats, Mask
from colsel.linalg.sketches import signs
from colsel.markov.graphs import leaders
from colsel.markov.select.induced import committors
from colsel.operators.inverse_laplacian import ROUGH, InverseLaplacian
from colsel.selection.probed import PROBES

_EXACT_FIRST_ROUNDS = 20
_SHORTLIST = 8
"""The states of each component that are tried as a first pick, by each of two rankings."""
_SKETCHED_ROUNDS = 8
_OVERLAP = 0.05
"""Swaps are made together if their committors at each other's new states sum to less."""


def best_first_picks(
    operator: InverseLaplacian, components: Indices, allowed: Mask, rng: np.random.Generator
) -> InverseLaplacian:
    """Move the ground of each component, if it is `allowed`, to where the error is least."""
    totals = np.bincount(components, operator.mass)[components]
    rounds = _EXACT_FIRST_ROUNDS if operator.laplacian.exact else 2
    for _ in range(rounds):
        # Grounding j in its place lowers the error by 2(G·mass)_j − G_jj·Σ mass.
        passage = operator.solver.solve(operator.mass[:, None], ROUGH / 100)[:, 0]
        diagonal = operator.solver.diagonal
        margin = 1e-12  # a move must gain more than the solver's error
        if diagonal is None:
            diagonal = _likely_diagonal(operator, components, allowed, passage, rng)
            margin = ROUGH
        falls = np.where(allowed, 2 * passage - (1 + margin) * totals * diagonal, 0)

        # That cancels badly from a rare ground, so repeat from the better one.
        best = leaders(falls, components)[components[operator.ground]]
        moved = falls[best] > 0
        if not moved.any():
            break
        operator = operator.regrounded(np.where(moved, best, operator.ground))
    return operator


def _likely_diagonal(
    operator: InverseLaplacian,
    components: Indices,
    allowed: Mask,
    passage: Floats,
    rng: np.random.Generator,
) -> Floats:
    """G_jj for the states that look quickest to reach or most visited, and inf for the others."""
    mass = operator.mass
    n = operator.n

    # Centred on each component, the probes have the mean squares of the centred Green function.
    probes = operator.factor_probes(rng, 2 * _SHORTLIST) / operator.root
    for probe in probes.T:
        probe -= (np.bincount(components, mass * probe) / np.bincount(components, mass))[components]

    # Components do not interact, so one solve serves a state of each.
    first = np.append(0, np.cumsum(np.bincount(components)))
    units = np.zeros((n, 2 * _SHORTLIST))
    for side, ranking in enumerate([squared_norms(probes, 1), -mass * passage]):
        order = np.lexsort([np.where(allowed, ranking, np.inf), components])
        rank = np.arange(n) - first[components[order]]
        units[order[rank < _SHORTLIST], side * _SHORTLIST + rank[rank < _SHORTLIST]] = 1
    states, columns = np.nonzero(units)
    diagonal = np.full(n, np.inf)
    diagonal[states] = operator.solver.solve(units, ROUGH)[states, columns]
    return diagonal


def swapped(
    operator: InverseLaplacian, fixed: int, allowed: Mask, exact: bool, rng: np.random.Generator
) -> InverseLaplacian:
    """Move the picks after the first `fixed` while that lowers the error."""
    for _ in range(10 * len(operator.ground) if exact else _SKETCHED_ROUNDS):
        places, states = _proposed_swaps(operator, fixed, allowed, exact, rng)
        if not len(places):
            break
        better = _tried(operator, places, states)
        if better is None and len(places) > 1:  # swaps may spoil each other
            better = _tried(operator, places[:1], states[:1])
        if better is None:
            break
        operator = better
    return operator


def _tried(operator: InverseLaplacian, places: Indices, states: Indices) -> InverseLaplacian | None:
    """The operator with `states` at these `places` of the ground, if its error is lower."""
    ground = operator.ground.copy()
    ground[places] = states
    trial = operator.regrounded(ground)
    if operator.laplacian.exact:
        lower = trial.error < operator.error
    else:  # both errors exceed that of the union of the two grounds by an exact amount
        lower = _gain(trial, operator.ground[places]) < _gain(operator, states)
    return trial if lower else None


def _gain(operator: InverseLaplacian, states: Indices) -> float:
    """How far the error falls if `states` are grounded too."""
    columns = operator.columns(states)
    roots = np.sqrt(columns[states].diagonal())
    columns /= roots
    core = columns[states] / roots[:, None]
    return np.linalg.solve(core, columns.T @ columns).trace() / operator.scale


class _SwapChanges:
    """The terms of the formula above, for each pick after the first `fixed`."""

    def __init__(self, operator: InverseLaplacian, fixed: int) -> None:
        ground = operator.ground
        self.operator = operator
        self.Q = committors(operator, np.arange(fixed, len(ground)), 1e-6)
        flux = operator.laplacian.weights[ground] @ self.Q
        np.fill_diagonal(flux[fixed:], 0)
        self.escape = flux.sum(axis=0)
        self.own = np.einsum("i,ia,ia->a", operator.mass, self.Q, self.Q)
        self.pushed = operator.solver.solve(operator.mass[:, None] * self.Q, ROUGH / 100)

    def of(self, a: int, states: Indices, diagonal: Floats, norms: Floats) -> Floats:
        """The change of the error if each of `states` replaces free pick a."""
        q = self.Q[states, a]
        scores = norms / diagonal / self.operator.scale
        conductance = self.operator.root[states, 0] ** 2 / diagonal
        rise = self.own[a] - self.escape[a] * scores - 2 * q * self.pushed[states, a] * conductance
        with np.errstate(divide="ignore", over="ignore"):
            return rise / (self.escape[a] + q**2 * conductance)


def _proposed_swaps(
    operator: InverseLaplacian, fixed: int, allowed: Mask, exact: bool, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Places in the ground and better states for them, best first, that hardly interact."""
    changes = _SwapChanges(operator, fixed)
    Q = changes.Q
    picks = range(Q.shape[1])

    # The parts of every state's score, exact or from probes.
    diagonal = operator.diagonal()
    if diagonal is None:
        diagonal = squared_norms(operator.factor_probes(rng, PROBES), 1) / PROBES
    if exact:
        norms = operator.column_norms()
    else:
        probes = signs((operator.n, PROBES), operator.mass, rng)
        norms = squared_norms(operator.matmat(probes), 1) / PROBES
    states = np.flatnonzero(allowed & (diagonal > 0))
    if not len(states):
        return states, states
    diagonal = diagonal[states]
    norms = norms[states]

    # Estimates only make a shortlist: each pick's likeliest substitute, and its committor's peak.
    if not exact:
        likely = [changes.of(a, states, diagonal, norms).argmin() for a in picks]
        peaks = [(operator.mass[states] * Q[states, a] ** 2).argmax() for a in picks]
        states = states[np.unique(likely + peaks)]
        columns = operator.columns(states)
        diagonal = columns[states].diagonal()
        norms = squared_norms(columns, 0)

    table = np.array([changes.of(a, states, diagonal, norms) for a in picks])
    best = states[table.argmin(axis=1)]
    falls = -table.min(axis=1)
    accuracy = 1e-9 if exact else 1e-5
    least = accuracy * np.max(norms / diagonal) / operator.scale
    places: list[int] = []
    for a in np.argsort(-falls)[: np.count_nonzero(falls > least)]:
        shared = Q[best[a], places] + Q[best[places], a] + (best[places] == best[a])
        if (shared < _OVERLAP).all():
            places.append(a)
    return fixed + np.array(places, np.intp), best[places]
