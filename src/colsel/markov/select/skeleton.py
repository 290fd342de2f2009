"""A chain that is not reversible, seen only at its visits to the picks."""

from functools import cached_property

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.classes import closed_classes
from colsel.markov.graphs import off_diagonal
from colsel.markov.solve.directed import ACCURACY, settled

_CONSERVED = 1e-6
"""Committors that miss a sum of 1 by this much come from a solve that went wrong."""


class Skeleton:
    """The picks are `groups` of states, and every closed class must have a state in one.

    A group acts as one state, in which its members count by their `weights`.

    Attributes:
        committors: Entry [x, a] is the chance that group a is the first reached from x.
        rates: Entry [a, b] is the rate, for the time spent in group a, of leaving it for b next.
    """

    def __init__(
        self, laplacian: DirectedLaplacian, groups: list[Indices], weights: Floats | None = None
    ) -> None:
        k = len(groups)
        ground = np.concatenate(groups)
        numbers = np.repeat(np.arange(k), [len(states) for states in groups])
        shares = np.ones(len(ground)) if weights is None else weights[ground] + np.finfo(float).tiny
        shares /= np.bincount(numbers, shares)[numbers]
        self._members = sparse.csr_array((shares, (numbers, ground)), (k, laplacian.n))
        self._exits = self._members @ laplacian.weights
        self.solver = laplacian.grounded(ground)

        committors = self.solver.solve(laplacian.weights_to(groups), ACCURACY)
        committors[ground, numbers] = 1
        sums = committors.sum(axis=1, keepdims=True)
        if not abs(sums - 1).max() < _CONSERVED:
            raise NumericalError(
                "the committors of these picks cannot be found accurately enough to trust the "
                "rates between them: merge neighbouring states, or drop the weakest edges"
            )
        self.committors = committors / sums
        self.rates = self._exits @ self.committors
        np.fill_diagonal(self.rates, 0)

    def accrued(self, values: Floats, accuracy: float = ACCURACY) -> tuple[Floats, Floats]:
        """The integrals of the columns `values` along a walk.

        The first runs from each state until a pick. The second is for each unit of time spent at
        each pick, and takes in the excursions that start there.
        """
        before = self.solver.solve(values, accuracy, _CONSERVED)
        return before, self._members @ values + self._exits @ before

    @cached_property
    def durations(self) -> Floats:
        """The time for which each pick is the last one visited, for each unit of time at it."""
        return self.accrued(np.ones((len(self.committors), 1)))[1][:, 0]

    def stationary(self) -> Floats:
        """π, if there is one closed class. It takes one solve, where starting afresh takes more."""
        moves = off_diagonal(self.rates)
        at_picks = settled(DirectedLaplacian(moves), closed_classes(moves))
        times = self.solver.solve_left((at_picks @ self._exits)[:, None], ACCURACY)[:, 0]
        times += at_picks @ self._members
        return times / times.sum()

    @cached_property
    def whereabouts(self) -> Floats:
        """Row a is the distribution of the walk while pick a is the last one visited."""
        times = self.solver.solve_left(self._exits.T.toarray(), ACCURACY, _CONSERVED).T
        times += self._members.toarray()
        return times / times.sum(axis=1, keepdims=True)
