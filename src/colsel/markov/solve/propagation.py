"""Propagation of probabilities, by whichever of three methods suits the size and the stiffness."""

import numpy as np

from colsel._base.types import Floats
from colsel.markov.network import Network, step_matrix
from colsel.markov.solve.arguments import tick
from colsel.markov.solve.resolvent import by_resolvent
from colsel.markov.solve.squaring import by_squaring

_STEP_OVERHEAD = 3e4
"""The fixed cost of one step in Python, as a number of edges."""
_FEW_STEPS = 2e4
"""On a sparse chain this many steps cost about as much as the resolvent's factors and solves."""
_EARLY_STEPS = 1000
"""Before this many steps fast modes are still alive, and the resolvent would converge slowly."""
_POISSON_SPREADS = 9
_POISSON_EXTRA = 20
"""This many standard deviations and steps past its mean, a Poisson law has under 1e-18 left."""
_LEAST_WEIGHT = 1e-20
"""A term of the Poisson mixture with less weight is lost in rounding."""


def propagate(chain: Network, p0: Floats, times: Floats) -> Floats:
    """The distribution at each of a vector of `times`, as rows.

    Few steps are taken one by one. For more, a dense chain squares its transition matrix, and a
    sparse one projects on a rational Krylov space.
    """
    n = len(chain)
    steps = times / tick(chain)
    if chain.laplacian.dense:
        squaring_cost = n**3 / 3
        if steps.max(initial=0) <= squaring_cost / (chain.flux.nnz + _STEP_OVERHEAD):
            return _by_steps(chain, p0, steps)
        return by_squaring(chain, np.tile(p0, (len(times), 1)), times)

    if steps.max(initial=0) <= _FEW_STEPS:
        return _by_steps(chain, p0, steps)
    early = steps <= _EARLY_STEPS
    result = np.empty((len(times), n))
    result[early] = _by_steps(chain, p0, steps[early])
    result[~early] = by_resolvent(chain, p0, times[~early])
    return result


def _by_steps(chain: Network, p: Floats, steps: Floats) -> Floats:
    """Powers of the transition matrix; in continuous time, their Poisson mixture."""
    from scipy.special import gammaln, xlogy

    forward = step_matrix(chain, tick(chain), False).T
    last = steps.max(initial=0)
    if not chain.lag:
        last = last + _POISSON_SPREADS * np.sqrt(last) + _POISSON_EXTRA
    result = np.zeros((len(steps), len(p)))
    for step in range(round(last) + 1):
        if chain.lag:
            weights = (steps.round() == step).astype(float)
        else:
            weights = np.exp(xlogy(step, steps) - steps - gammaln(step + 1))
        for row in np.flatnonzero(weights > _LEAST_WEIGHT):
            result[row] += weights[row] * p
        p = forward @ p
    return result / result.sum(axis=1, keepdims=True)
