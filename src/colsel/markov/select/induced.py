"""The committors of a set of picks, and the chain that they induce."""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.stopping import errors_from_gains
from colsel._base.threads import core_count, tiles
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders, off_diagonal
from colsel.operators.inverse_laplacian import InverseLaplacian

_ACCURACY = 1e-8
_FLOOR = 1e-12
"""An iterative solve has `_ACCURACY` in each committor above the floor, which starts at this."""
_SUM_ERROR = 1e3 * _ACCURACY
"""A state's committors that miss a sum of 1 by more than this cannot be trusted."""
_TRIES = 3
"""How many floors are tried, each lower than the last."""
_LOWERING = 1e9
"""The floor falls by this factor if a link between picks was lost under it."""
_MOST_MAGNIFIED = 100
"""The most that floor × stiffness may be: times `_ACCURACY`, passage times keep six digits."""
_BLOCK_ENTRIES = 2**18
"""The states × blocks of eight right-hand sides that each core holds at once."""


def committors(operator: InverseLaplacian, places: Indices, floor: float) -> Floats:
    """The committors of the picks at these `places` in the ground.

    An iterative solver finds each entry above `floor` to a fixed relative accuracy.
    """
    states = operator.ground[places]
    n = operator.n
    Q = np.empty((n, len(states)))
    for part in tiles(len(states), 8 * core_count() * max(_BLOCK_ENTRIES // n, 1)):
        right = operator.laplacian.weights_to(list(states[part, None]))
        Q[:, part] = operator.solver.solve(right, _ACCURACY, floor)
    Q[states, np.arange(len(states))] = 1
    return Q.clip(0, 1, out=Q)


def induce(chain: Chain, operator: InverseLaplacian) -> tuple[Floats, Chain]:
    """The committors of all the picks, and the induced chain, which is always a valid one."""
    picks = operator.ground
    edges = chain.flux[picks]
    if chain.laplacian.dense:
        edges = edges.toarray()
    totals = chain.laplacian.degrees[picks]
    ranks = np.argsort(np.argsort(totals))
    floor = _FLOOR
    for _ in range(_TRIES):
        Q = committors(operator, np.arange(len(picks)), floor)
        sums = Q @ np.ones(len(picks))
        if not abs(sums - 1).max() < _SUM_ERROR:
            break
        Q /= sums[:, None]

        # Either end gives the flux between two picks. The one with less flux errs less.
        flux = np.where(ranks[:, None] < ranks, edges @ Q, 0)
        flux = off_diagonal(flux + flux.T)
        coarse = Chain(flux, chain.stationary @ Q, chain.labels[picks], chain.lag, dense=True)
        if coarse.components.max() != chain.components.max():
            floor /= _LOWERING
            continue
        if operator.laplacian.exact:
            return Q, coarse

        # An error in a committor near a pick reaches the passage times multiplied by this.
        resistance = coarse.laplacian.grounded(leaders(totals, coarse.components)).diagonal
        stiffness = 0.0 if resistance is None else (totals * resistance).max()
        if stiffness * floor < _MOST_MAGNIFIED:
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
    k = len(coarse)
    flux = coarse.flux.toarray()
    shares = np.zeros((k, k))
    mixtures = np.eye(k)
    escapes = np.zeros(k)
    for a in range(k - 1, 0, -1):
        # The flux from pick a to the earlier picks, directly or through the freed ones.
        later = slice(a + 1, k)
        row = flux[a, :a] + (escapes[later] * shares[later, a]) @ shares[later, :a]
        mixtures[a, later] = shares[later, a] @ mixtures[later, later]
        escapes[a] = row.sum()
        shares[a, :a] = row / (escapes[a] or 1.0)

    # Freeing a pick with committor q and escape flux δ raises the error by qᵀΠq / δ.
    own = (mixtures @ overlaps * mixtures).sum(axis=1)
    gains = np.divide(own, escapes, out=np.full(k, np.inf), where=escapes > 0)
    return errors_from_gains(0.0, gains[1:])
