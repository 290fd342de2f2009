"""How good a partition is: slow timescales in its valid chain, and little memory in its sets.

Past the last gap in the spectrum, the slowest sets are halves of wells. Walkers cross back and
forth between those at once, which no Markov chain between the sets can follow. So that counts
against them.
"""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.graphs import off_diagonal
from colsel.markov.lumping.green import Anchors, SetGreen, distributions, set_resistances
from colsel.markov.lumping.valid import valid_flux

_ROUGH = 1e-1
"""The last Newton step of a valid chain that only judges sets. It leaves an error of its square."""
_RECROSSING = 3.0
"""Each 1% of the population that recrosses counts as this many percent of the timescales."""
_FAST = 0.05
"""The weight of the timescales' geometric mean. Their sum hardly sees those under the slowest."""


def merit(timescales: Floats, recrossing: float) -> float:
    """A score for a partition, on the scale of the logarithm of its timescales."""
    if not len(timescales):
        return 0.0

    # The slowest counts twice: the valid chain shortens it when sets lie on its barrier.
    slowness = np.log(timescales.sum()) + np.log(timescales[0]) + _FAST * np.log(timescales).mean()
    return float(slowness - _RECROSSING * recrossing)


def valid_timescales(anchors: Anchors, green: SetGreen) -> Floats:
    """The finite inverse decay rates of the valid chain between the sets, slowest first."""
    components = anchors.components_of(green)
    flux = valid_flux(set_resistances(anchors, green), components, tol=_ROUGH)
    if not flux.any():
        return np.empty(0)
    coarse = Chain(off_diagonal(flux), green.mass, np.arange(len(flux)))
    return coarse.timescales(len(flux) - 1)[components.max() :]


def recrossing(
    anchors: Anchors, assignments: Indices, mass: Floats, green: SetGreen, potentials: Floats
) -> float:
    """The part of the sets' indicator functions that the slow functions between them miss.

    It is about the population that changes sets before the coarse chain's fastest timescale, and
    it is 1.2 to 3 times `Lumping.error`. It takes no solve.
    """
    slow = _slow_functions(anchors, green, potentials)
    if not slow.size:
        return 0.0
    components = anchors.chain.components
    within, totals = distributions(components, mass)
    slow -= (within @ slow)[components]
    slow /= abs(slow).max(axis=0)

    # Project each indicator, less its mean, on the slow functions.
    overlaps = green.mass[:, None] * (distributions(assignments, mass)[0] @ slow)
    slow *= np.sqrt(mass)[:, None]
    gram = slow.T @ slow
    lengths = np.sqrt(gram.diagonal())
    overlaps /= lengths
    inverse = np.linalg.pinv(gram / lengths / lengths[:, None], hermitian=True)
    variance = green.mass @ (1 - green.mass / totals[anchors.components_of(green)])
    return float(variance - np.sum(overlaps @ inverse * overlaps))


def _slow_functions(anchors: Anchors, green: SetGreen, potentials: Floats) -> Floats:
    """The potential of a unit current from each set to the nearest of the earlier sets."""
    components = anchors.components_of(green)
    earlier = np.tril(components[:, None] == components, -1)
    sources = np.flatnonzero(earlier.any(axis=1))
    distances = np.where(earlier, set_resistances(anchors, green), np.inf)
    sinks = distances[sources].argmin(axis=1)

    # Each potential is grounded beside its own current, so that it keeps its digits.
    on_anchors = np.empty((len(anchors.states), len(sources)))
    for column, (source, sink) in enumerate(zip(sources, sinks, strict=True)):
        inverse = anchors.induced_inverse(int(green.arrivals[sink].argmax()))
        on_anchors[:, column] = inverse @ (green.arrivals[source] - green.arrivals[sink])
    currents = np.eye(len(components))[:, sources] - np.eye(len(components))[:, sinks]
    slow = anchors.committors @ on_anchors
    slow += potentials @ currents
    return slow
