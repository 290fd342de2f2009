"""The stationary distribution, committors and passage times of a chain that is not reversible.

With G the inverse of −R grounded at some states, G_xy is the mean time in y, from x, before the
ground is reached. Each quantity is G, or its transpose, times something that is not negative.
"""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian, TwoSidedSolver
from colsel.markov.classes import class_leaders, reached_from
from colsel.markov.network import Network

ACCURACY = 1e-10
FLOOR = 1e-12
"""An iterative solve has `ACCURACY` in each entry above this fraction of the largest."""


def class_roots(laplacian: DirectedLaplacian, classes: Indices) -> Indices:
    """The state of each closed class that a long walk jumps into most often."""
    return class_leaders(laplacian.occupancy * laplacian.degrees, classes)


def within_classes(weights: Floats, classes: Indices, totals: Floats) -> Floats:
    """`weights` scaled to these `totals` on the closed classes, and to 0 elsewhere."""
    closed = classes >= 0
    sums = np.bincount(classes[closed], weights[closed])
    scales = np.append(totals / sums, 0)  # the last entry serves class −1
    return weights * scales[classes]


def settled(laplacian: DirectedLaplacian, classes: Indices, totals: Floats | None = None) -> Floats:
    """The stationary distribution whose closed `classes` hold these `totals`.

    By default each holds the chance of ending in it from a uniform start.
    """
    roots = class_roots(laplacian, classes)
    solver = laplacian.grounded(roots)

    # Within its class, π is in proportion to the time spent between two visits to the root.
    times = solver.solve_left(laplacian.weights_from([roots]), ACCURACY)[:, 0]
    times[roots] = 1
    if totals is None and len(roots) > 1:
        uniform = np.full(laplacian.n, 1 / laplacian.n)
        totals = arrivals(laplacian, solver, roots, uniform)
        totals /= totals.sum()
    return within_classes(times, classes, np.ones(1) if totals is None else totals)


def arrivals(
    laplacian: DirectedLaplacian, solver: TwoSidedSolver, ground: Indices, start: Floats
) -> Floats:
    """The chance that each state of the solver's `ground` is the first reached from `start`."""
    times = solver.solve_left(start[:, None], ACCURACY)[:, 0]
    return start[ground] + laplacian.inward[ground] @ times


def _cut_off(chain: Network, targets: Indices) -> Indices:
    """The states that do not lead to `targets`."""
    if not chain.closed_classes.any():
        return targets[:0]
    return np.flatnonzero(~reached_from(chain.directed.inward, targets))


def _solve(chain: Network, ground: Indices, columns: Floats, left: bool = False) -> Floats:
    def job(laplacian: DirectedLaplacian) -> Floats:
        solver = laplacian.grounded(ground)
        if left:
            return solver.solve_left(columns, ACCURACY)
        return solver.solve(columns, ACCURACY, FLOOR)

    return chain.directed.attempt(job)


def committors(chain: Network, groups: list[Indices]) -> Floats:
    """Entry [x, a] is the chance that `groups[a]` is the first reached from x, outside them."""
    targets = np.concatenate(groups)
    cut_off = _cut_off(chain, targets)
    chances = _solve(chain, np.append(targets, cut_off), chain.directed.weights_to(groups))
    if cut_off.size:
        return chances
    return _normalized(chances)


def backward_committors(chain: Network, groups: list[Indices]) -> Floats:
    """Entry [x, a] is the chance that a stationary walk in x, outside them, last left `groups[a]`.

    That is the share of the time in x that the flux out of the group accounts for.
    """
    targets = np.concatenate(groups)
    leaving = np.column_stack([chain.flux[states].sum(axis=0) for states in groups])
    return _normalized(_solve(chain, np.append(targets, _cut_off(chain, targets)), leaving, True))


def _normalized(rows: Floats) -> Floats:
    """`rows`, scaled in place to sum to 1, but for those that are all zero."""
    sums = rows.sum(axis=1, keepdims=True)
    return np.divide(rows, sums, out=rows, where=sums > 0)


def first_passage_times(chain: Network, target: Indices) -> Floats:
    """The mean time to reach `target`. It is infinite from a state that may never get there."""
    lost = _cut_off(chain, target)
    if lost.size:
        at_risk = reached_from(chain.directed.inward, lost, barrier=target)
        at_risk[target] = False
        lost = np.flatnonzero(at_risk)
    times = _solve(chain, np.append(target, lost), np.ones((len(chain), 1)))[:, 0]
    times[lost] = np.inf
    return times
