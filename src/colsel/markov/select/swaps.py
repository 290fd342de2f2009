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
from colsel.selection.sketched import PROBES

_SHORTLIST = 8
_SKETCHED_ROUNDS = 8
_OVERLAP = 0.05


def best_first_picks(
    operator: InverseLaplacian, components: Indices, allowed: Mask, rng: np.random.Generator
) -> InverseLaplacian:
    """Move the ground of each component, if it is `allowed`, to where the error is least."""
    totals = np.bincount(components, operator.mass)[components]
    for _ in range(20 if operator.laplacian.exact else 2):
        ground, mass = operator.ground.copy(), operator.mass
        passage = operator.solver.solve(mass[:, None], ROUGH / 100)[:, 0]
        diagonal, margin = operator.solver.diagonal, 1e-12
        if diagonal is None:
            diagonal, margin = _likely_diagonal(operator, components, allowed, passage, rng), 1e-4
        falls = np.where(allowed, 2 * passage - (1 + margin) * totals * diagonal, 0)
        best = leaders(falls, components)[components[ground]]
        if not (moved := falls[best] > 0).any():
            break
        ground[moved] = best[moved]
        operator = operator.regrounded(ground)
    return operator


def _likely_diagonal(
    operator: InverseLaplacian,
    components: Indices,
    allowed: Mask,
    passage: Floats,
    rng: np.random.Generator,
) -> Floats:
    """G_jj for the states that look quickest to reach or most visited, and inf for the others."""
    mass, n = operator.mass, operator.n
    probes = operator.factor_probes(rng, 2 * _SHORTLIST) / operator.root
    for probe in probes.T:
        probe -= (np.bincount(components, mass * probe) / np.bincount(components, mass))[components]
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
        for count in sorted({len(places), 1}, reverse=True):  # swaps may spoil each other
            ground = operator.ground.copy()
            ground[places[:count]] = states[:count]
            trial = operator.regrounded(ground)
            if operator.laplacian.exact:
                better = trial.error < operator.error
            else:  # both errors exceed that of the union of the two grounds by an exact amount
                better = _gain(trial, operator.ground[places[:count]]) < _gain(
                    operator, states[:count]
                )
            if better:
                operator = trial
                break
        else:
            break
    return operator


def _gain(operator: InverseLaplacian, states: Indices) -> float:
    """How far the error falls if `states` are grounded too."""
    columns = operator.columns(states)
    roots = np.sqrt(columns[states].diagonal())
    columns /= roots
    return (
        np.linalg.solve(columns[states] / roots[:, None], columns.T @ columns).trace()
        / operator.scale
    )


def _proposed_swaps(
    operator: InverseLaplacian, fixed: int, allowed: Mask, exact: bool, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Places in the ground and better states for them, best first, that hardly interact."""
    ground, mass, weights = operator.ground, operator.mass, operator.laplacian.weights
    Q = committors(operator, np.arange(fixed, len(ground)), 1e-6)
    flux = weights[ground] @ Q
    np.fill_diagonal(flux[fixed:], 0)
    escape, own = flux.sum(axis=0), np.einsum("i,ia,ia->a", mass, Q, Q)
    pushed = operator.solver.solve(mass[:, None] * Q, ROUGH / 100)

    def changes(a: int, states: Indices, diagonal: Floats, norms: Floats) -> Floats:
        q, scores = Q[states, a], norms / diagonal / operator.scale
        conductance = operator.root[states, 0] ** 2 / diagonal
        rise = own[a] - escape[a] * scores - 2 * q * pushed[states, a] * conductance
        with np.errstate(divide="ignore", over="ignore"):
            return rise / (escape[a] + q**2 * conductance)

    diagonal = operator.diagonal()
    if diagonal is None:
        diagonal = squared_norms(operator.factor_probes(rng, PROBES), 1) / PROBES
    if exact:
        norms = operator.column_norms()
    else:
        norms = squared_norms(operator.matmat(signs((operator.n, PROBES), mass, rng)), 1) / PROBES
    if not len(states := np.flatnonzero(allowed & (diagonal > 0))):
        return states, states
    diagonal, norms, picks = diagonal[states], norms[states], range(Q.shape[1])
    if not exact:
        likely = [changes(a, states, diagonal, norms).argmin() for a in picks]
        peaks = [(mass[states] * Q[states, a] ** 2).argmax() for a in picks]
        states = states[np.unique(likely + peaks)]
        columns = operator.columns(states)
        diagonal, norms = columns[states].diagonal(), squared_norms(columns, 0)
    table = np.array([changes(a, states, diagonal, norms) for a in picks])
    best, falls = states[table.argmin(axis=1)], -table.min(axis=1)
    least = (1e-9 if exact else 1e-5) * np.max(norms / diagonal) / operator.scale
    places: list[int] = []
    for a in np.argsort(-falls)[: np.count_nonzero(falls > least)]:
        shared = Q[best[a], places] + Q[best[places], a] + (best[places] == best[a])
        if (shared < _OVERLAP).all():
            places.append(a)
    return fixed + np.array(places, np.intp), best[places]
