"""The committors of a set of picks, and the chain that they induce."""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.threads import core_count, tiles
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders, off_diagonal
from colsel.operators.inverse_laplacian import InverseLaplacian

_ACCURACY = 1e-8
_FLOOR = 1e-12


def committors(operator: InverseLaplacian, places: Indices, floor: float) -> Floats:
    """The committors of the picks at these `places` in the ground.

    An iterative solver finds each entry above `floor` to a fixed relative accuracy.
    """
    states, n = operator.ground[places], operator.n
    Q = np.empty((n, len(states)))
    for part in tiles(len(states), 8 * core_count() * max(2**18 // n, 1)):
        right = operator.laplacian.weights_to(list(states[part, None]))
        Q[:, part] = operator.solver.solve(right, _ACCURACY, floor)
    Q[states, np.arange(len(states))] = 1
    return Q.clip(0, 1, out=Q)


def induce(chain: Chain, operator: InverseLaplacian) -> tuple[Floats, Chain]:
    """The committors of all the picks, and the induced chain, which is always a valid one."""
    picks, floor = operator.ground, _FLOOR
    edges = chain.flux[picks]
    edges = edges.toarray() if chain.laplacian.dense else edges
    totals = chain.laplacian.degrees[picks]
    for _ in range(3):
        Q = committors(operator, np.arange(len(picks)), floor)
        sums = Q @ np.ones(len(picks))
        if not abs(sums - 1).max() < 1e3 * _ACCURACY:
            break
        Q /= sums[:, None]
        # Either end gives the flux between two picks. The one with less flux errs less.
        flux, order = edges @ Q, np.argsort(np.argsort(totals))
        flux = np.where(order[:, None] < order, flux, 0)
        flux = off_diagonal(flux + flux.T)
        coarse = Chain(flux, chain.stationary @ Q, chain.labels[picks], chain.lag, dense=True)
        stiffness = 1e9 / floor
        if coarse.components.max() == chain.components.max():
            if operator.laplacian.exact:
                return Q, coarse
            # An error in a committor near a pick reaches the passage times multiplied by this.
            resistance = coarse.laplacian.grounded(leaders(totals, coarse.components)).diagonal
            stiffness = 0.0 if resistance is None else (totals * resistance).max()
            if stiffness * floor < 100:
                return Q, coarse
        floor = 1 / stiffness
    raise NumericalError(
        "the committors of these picks cannot be found accurately enough to trust the rates "
        "between them: drop the states of highest energy, or raise the temperature"
    )


def error_rises(coarse: Chain, overlaps: Floats) -> Floats:
    """How much the error was above its final value after each pick, given QᵀΠQ.

    The picks are freed one by one from the last, with no subtraction. Row a of `mixtures` gives the
    committor of pick a while it is the last, as a sum of the final committors.
    """
    k, flux = len(coarse), coarse.flux.toarray()
    shares, mixtures, escapes = np.zeros((k, k)), np.eye(k), np.zeros(k)
    for a in range(k - 1, 0, -1):
        later = slice(a + 1, k)
        row = flux[a, :a] + (escapes[later] * shares[later, a]) @ shares[later, :a]
        mixtures[a, later] = shares[later, a] @ mixtures[later, later]
        escapes[a] = row.sum()
        shares[a, :a] = row / (escapes[a] or 1.0)
    own = (mixtures @ overlaps * mixtures).sum(axis=1)
    gains = np.divide(own, escapes, out=np.full(k, np.inf), where=escapes > 0)
    return np.append(np.cumsum(gains[:0:-1])[::-1], 0)
