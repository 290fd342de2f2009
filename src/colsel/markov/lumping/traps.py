"""Rare traps, which must not set the rates of the sets that they lie in.

A trap of population 1e-10 and lifetime 1e20 adds 1e10 to the integral of its set's correlation
function, though almost no walker ever enters it. It keeps its edges, but gets no mass.
"""

import numpy as np

from colsel._base.types import Floats
from colsel.markov.lumping.green import ACCURACY, Anchors

_SLOWER = 3.0
"""A trap takes this many lifetimes of its macrostate to reach an anchor."""
_BULK = 0.9
"""The quickest share of a macrostate, none of which is a trap however long it takes."""


def mass_without_traps(anchors: Anchors, cells: np.ndarray) -> Floats:
    """π, with zero for the traps. `cells` has the number of the anchor that owns each state."""
    stationary = anchors.chain.stationary
    passage = anchors.solver.solve(stationary[:, None], ACCURACY)[:, 0]
    slow = passage * anchors.induced.exit_rates[cells] > _SLOWER

    # A macrostate that is slow as a whole has no trap: it is a poor macrostate, and must show it.
    for cell in np.unique(cells[slow]):
        members = np.flatnonzero(cells == cell)
        times = passage[members]
        usual = np.quantile(times, _BULK, weights=stationary[members], method="inverted_cdf")
        slow[members] &= times > _SLOWER * usual
    return np.where(slow, 0, stationary)
