"""Valid rates between sets of states, for a chain that is not reversible.

The rates that keep the integral of every set-to-set correlation function (Hummer and Szabo, 2015)
come from the inverse of −R, which is G + Q·(−F)⁻¹·P by the picks of a `Skeleton` with rates F.
Averaged over the sets it is H + A·(−F)⁻¹·B, whose own inverse needs none of F:

    R̂ = Y·(A − H·Y)⁻¹,  with Y = B⁻¹·F.

So a set that is left once in 1e20 steps, or never, costs the others no digits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.build.driven import coarse_network
from colsel.markov.chain import Chain
from colsel.markov.classes import closed_classes, reached_from
from colsel.markov.graphs import off_diagonal
from colsel.markov.network import directed_network
from colsel.markov.select.skeleton import Skeleton
from colsel.markov.solve.directed import ACCURACY, class_roots, settled
from colsel.markov.solve.rotation import slowest_rates

_TIMES_ACCURACY = 1e-7
"""That of an iterative solve for the times spent in each set, far under any model's error."""
_HORIZON = 1e3
"""A set's rates are fitted to what follows for this many of its own lifetimes."""
_SLOW = 30.0
_TOLERATED = 0.04
"""A timescale this many times the wait for a pick is known to 3%, and a fit may be this far off."""
_LEAST_LEAK = 1e-10
"""No set's leak is under this fraction of its exit rate, so that the inverse keeps some digits."""
_TRACE = 1e-9
"""The fraction of the picks' own rates that is kept, lest the fit cut the chain in two."""
_EVEN_SHARE = 1e-9
"""The share of an even start, or an even weight, that leaves nothing with exactly none."""


def set_weights(
    chain: Chain,
    laplacian: DirectedLaplacian,
    assignments: Indices,
    stationary: Floats,
    start: Floats,
) -> Floats:
    """Each state's share of its set: by π, or in a set that empties by the time spent there."""
    weights = stationary
    empties = (np.bincount(assignments, weights) == 0)[assignments]
    if empties.any():
        solver = laplacian.grounded(class_roots(laplacian, chain.closed_classes))
        source = start + _EVEN_SHARE / len(chain)
        times = solver.solve_left(source[:, None], ACCURACY)[:, 0]
        weights = np.where(empties, np.maximum(times, np.finfo(float).tiny), weights)
    return weights / np.bincount(assignments, weights)[assignments]


def set_rates(
    skeleton: Skeleton, assignments: Indices, weights: Floats, populations: Floats
) -> Floats:
    """Valid rates between the sets that keep their `populations`, with zeros on the diagonal.

    Set a holds the picks' group a, and the states count in their sets by `weights`.
    """
    n = len(assignments)
    k = len(skeleton.rates)
    starts = sparse.csc_array((weights, assignments, np.arange(n + 1)), (k, n))
    before, during = skeleton.accrued(np.eye(k)[assignments], _TIMES_ACCURACY)

    # Rows of B and F are divided by the picks' durations, which makes F the induced chain.
    durations = during.sum(axis=1, keepdims=True)
    induced = skeleton.rates / durations
    fallback = _with_populations(induced, populations)
    local = starts @ before
    try:
        Y = np.linalg.solve(during / durations, _with_diagonal(induced))
        X = starts @ skeleton.committors - local @ Y
        exact = np.linalg.solve(X.T, Y.T).T
        fitted = _with_populations(_nearest_valid(exact, induced), populations)
    except np.linalg.LinAlgError:  # two sets are so mixed that no pick tells them apart
        return fallback

    # The picks' chain is right for all that is slow beside reaching a pick. A fit through a set on
    # the slope of a deep well can lose that, to rates that are many decades under its own.
    known = _timescales(induced)
    slow = known > _SLOW * local.sum(axis=1).max()
    if not slow.any():
        return fitted

    def loss(rates: Floats) -> float:
        return np.nan_to_num(abs(np.log(_timescales(rates) / known)[slow]).max(), nan=np.inf)

    return fitted if loss(fitted) <= max(_TOLERATED, loss(fallback)) else fallback


def _timescales(rates: Floats) -> Floats:
    """The finite ones, slowest first."""
    network = directed_network(off_diagonal(rates), np.arange(len(rates)))
    count = len(rates) - 1 - int(network.closed_classes.max())
    return 1 / slowest_rates(network, count).real if count else np.empty(0)


def _with_diagonal(rates: Floats) -> Floats:
    return rates - np.diag(rates.sum(axis=1))


def _nearest_valid(exact: Floats, induced: Floats) -> Floats:
    """`exact` off its diagonal, with each row that has a negative rate fitted anew.

    No rate joins two sets that the valid `induced` chain has no path between.
    """
    from scipy.optimize import nnls

    graph = off_diagonal(induced)
    possible = np.array([reached_from(graph, np.array([a])) for a in range(len(exact))])
    np.fill_diagonal(possible, False)
    exact = exact * possible

    rates = exact.copy()
    sizes = abs(exact).sum(axis=1)
    for a in np.flatnonzero((exact < 0).any(axis=1)):
        # A jump from a to b changes the time to be spent in each set by row b less row a of this
        # inverse. The valid jumps should change it by as much as the exact ones do.
        leaks = np.maximum(sizes[a] / _HORIZON, _LEAST_LEAK * sizes)
        futures = np.linalg.inv(np.diag(leaks) - _with_diagonal(exact))
        usual = abs(futures).mean(axis=0)
        changes = (futures - futures[a]) / np.sqrt(usual + _EVEN_SHARE * usual.max())
        changes = changes[possible[a]].T / abs(changes).max()
        fitted, _ = nnls(changes, changes @ (exact[a, possible[a]] / sizes[a]))
        rates[a, possible[a]] = sizes[a] * fitted

    if np.array_equal(closed_classes(off_diagonal(rates)), closed_classes(graph)):
        return rates
    return np.where(rates > 0, rates, _TRACE * induced)


def _with_populations(rates: Floats, populations: Floats) -> Floats:
    """`rates`, with each row scaled to make `populations` stationary."""
    own = _settled(rates, populations)
    held = (own > 0) & (populations > 0)
    return rates * np.divide(own, populations, out=np.ones(len(own)), where=held)[:, None]


def _settled(rates: Floats, populations: Floats) -> Floats:
    """The stationary distribution of `rates` that shares out `populations` in each closed class."""
    moves = off_diagonal(rates)
    classes = closed_classes(moves)
    totals = np.bincount(classes + 1, populations)[1:]
    return settled(DirectedLaplacian(moves), classes, totals / totals.sum())


def chain_of_sets(
    rates: Floats, populations: Floats, labels: NDArray[Any], lag: float | None
) -> Chain:
    """The chain with these rates. With a lag no set loses more than it holds.

    The populations give way to that, and to a set of yours that joins two closed classes.
    """
    rates = rates / np.maximum((lag or 0.0) * rates.sum(axis=1, keepdims=True), 1)
    stationary = _settled(rates, populations)
    return Chain._of(coarse_network(off_diagonal(rates), labels, lag, stationary))
