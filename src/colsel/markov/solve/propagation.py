"""Propagation of probabilities, by whichever of three methods suits the size and the stiffness."""

import numpy as np

from colsel._base.errors import NumericalError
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
_MOST_WORK = 1e11
"""Steps times edges that take about a minute."""
_SMOOTHNESS_EVERY = 100
_DIFFERENCES = 6
_SMOOTH = 1e-13
"""With this little left after so many differences, no mode of under 20 lags a turn holds 1e-8."""


def propagate(chain: Network, p0: Floats, times: Floats) -> Floats:
    """The distribution at each of a vector of `times`, as rows.

    Few steps are taken one by one. For more, a dense chain squares its transition matrix, and a
    sparse one projects on a rational Krylov space.
    """
    n = len(chain)
    steps = times / tick(chain)
    if chain.solved_densely:
        squaring_cost = n**3 / 3
        if steps.max(initial=0) <= squaring_cost / (chain.weights.nnz + _STEP_OVERHEAD):
            return _by_steps(chain, p0, steps)
        return by_squaring(chain, np.tile(p0, (len(times), 1)), times)

    if steps.max(initial=0) <= _FEW_STEPS:
        return _by_steps(chain, p0, steps)
    early = steps <= _EARLY_STEPS
    result = np.empty((len(times), n))
    result[early] = _by_steps(chain, p0, steps[early])
    if chain.reversible:
        result[~early] = by_resolvent(chain, p0, times[~early])
    else:
        result[~early] = _while_turning(chain, p0, times[~early])
    return result


def _while_turning(chain: Network, p0: Floats, times: Floats) -> Floats:
    """Long times on a chain that is not reversible, whose modes may turn for long.

    The resolvent cannot follow very many turns, and does not see a period of a few lags at all.
    Such chains go step by step, if that is bearable.
    """
    steps = times / tick(chain)
    try:
        if chain.lag:
            _require_no_short_period(chain, p0, int(min(steps.min(), _FEW_STEPS)))
        return by_resolvent(chain, p0, times)
    except NumericalError:
        if steps.max() * (chain.weights.nnz + _STEP_OVERHEAD) > _MOST_WORK:
            raise
    return _by_steps(chain, p0, steps)


def _require_no_short_period(chain: Network, p: Floats, most: int) -> None:
    """Raise unless the walk from `p` comes to change smoothly within `most` steps."""
    forward = step_matrix(chain, tick(chain), False).T
    for step in range(1, most + 1):
        p = forward @ p
        if step % _SMOOTHNESS_EVERY:
            continue
        # Each halved difference keeps an eigenvalue of −1, and all but removes those near 1.
        difference = p
        for _ in range(_DIFFERENCES):
            difference = (forward @ difference - difference) / 2
        if abs(difference).sum() < _SMOOTH:
            return
    raise NumericalError(
        "this chain is periodic or nearly so, and too large to follow for so many lags: propagate "
        "it for fewer, or in continuous time as Chain.from_rates(chain.rates)"
    )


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
