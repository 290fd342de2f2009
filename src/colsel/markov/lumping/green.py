"""The Green function between sets of states.

With some states as anchors, the Green function of the whole chain is G + Q·Ĝ·Qᵀ: G is the inverse
grounded at the anchors, Q has their committors, and Ĝ belongs to the chain that they induce. Every
slow process between anchors is then in a small matrix, and no large term is subtracted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian import Solver
from colsel.markov.chain import Chain
from colsel.markov.lumping.resistances import resistances
from colsel.markov.select.induced import induce
from colsel.operators.inverse_laplacian import InverseLaplacian

ACCURACY = 1e-8
ROUGH = 1e-5
"""That of the iterative solves behind the rates, and of those that only choose sets."""
_ROUNDING = 1e-14
"""The share of a sum of positive terms that rounding may have changed."""


@dataclass(frozen=True, eq=False)
class Anchors:
    """A chain grounded at a few states, with their committors and the chain that they induce."""

    chain: Chain
    states: Indices
    solver: Solver
    committors: Floats
    induced: Chain

    @classmethod
    def of(cls, chain: Chain, operator: InverseLaplacian) -> "Anchors":
        """The anchors that are the ground of `operator`."""
        return cls(chain, operator.ground, operator.solver, *induce(chain, operator))

    @cached_property
    def resistances(self) -> Floats:
        """The resistance between each two anchors of a component."""
        return resistances(self.induced.flux.toarray(), self.induced.components)

    @cached_property
    def induced_inverse(self) -> Callable[[int], Floats]:
        """For an anchor, the inverse of the induced Laplacian grounded there. Each is kept."""
        laplacian = self.induced.laplacian
        components = self.induced.components
        identity = np.eye(len(components))

        @cache
        def inverse(anchor: int) -> Floats:
            elsewhere = np.flatnonzero(components != components[anchor])
            return laplacian.grounded(np.append(elsewhere, anchor)).solve(identity)

        return inverse

    def components_of(self, green: "SetGreen") -> Indices:
        """The full chain's component that each set lies in."""
        return self.chain.components[self.states[green.arrivals.argmax(axis=1)]]


@dataclass(frozen=True, eq=False)
class SetGreen:
    """The parts of the Green function between sets, each at equilibrium within itself.

    Attributes:
        mass: That of each set.
        arrivals: sets × anchors; the chance that each anchor is the first one reached from a set.
        local: sets × sets; p_aᵀ·G·p_b, for the sets' distributions p.
    """

    mass: Floats
    arrivals: Floats
    local: Floats

    def merged(self, groups: Indices) -> "SetGreen":
        """The same for unions of the sets, with no new solve. `groups` numbers the unions."""
        mixing, mass = distributions(groups, self.mass)
        return SetGreen(mass, mixing @ self.arrivals, mixing @ (mixing @ self.local).T)


def distributions(assignments: Indices, mass: Floats) -> tuple[sparse.csc_array, Floats]:
    """sets × states, with `mass` normalized within each set as its rows; and the sets' totals."""
    totals = np.bincount(assignments, mass).astype(float)
    entries = mass / totals[assignments], assignments, np.arange(len(mass) + 1)
    return sparse.csc_array(entries, (len(totals), len(mass))), totals


def set_green(
    anchors: Anchors, assignments: Indices, mass: Floats, tol: float = ACCURACY
) -> tuple[SetGreen, Floats]:
    """The Green function between the sets, and G·p_a for each set a. It takes one solve a set."""
    starts, totals = distributions(assignments, mass)
    potentials = anchors.solver.solve(starts.T.toarray(order="C"), tol)
    local = starts @ potentials
    return SetGreen(totals, starts @ anchors.committors, (local + local.T) / 2), potentials


def set_resistances(anchors: Anchors, green: SetGreen) -> Floats:
    """(p_a − p_b)ᵀ·𝒢·(p_a − p_b) for the whole Green function 𝒢, within each component."""
    across = green.arrivals @ anchors.resistances @ green.arrivals.T
    own = green.local.diagonal()
    positive = own[:, None] + own + across
    negative = 2 * green.local + (across.diagonal()[:, None] + across.diagonal()) / 2
    result = np.maximum(positive - negative, _ROUNDING * positive)
    np.fill_diagonal(result, 0)
    return result


def set_flux(anchors: Anchors, green: SetGreen) -> Floats:
    """The flux of the chain whose own Green function is `green`, with one anchor in each set.

    It keeps the integral of every correlation function between sets (Hummer and Szabo, 2015), and
    may have negative entries. Column b has the currents c that hold set b at a mean potential of 1
    and the others at 0. With v the potentials of the anchors and U the arrivals,

        U·v + local·c = I    and    Δ̂·v = Uᵀ·c.
    """
    size = len(green.mass)
    flux = anchors.induced.flux.toarray()
    degrees = flux.sum(axis=1)
    laplacian = np.diag(degrees) - flux

    # Currents are in units of their set's own conductance, so that no row mixes scales.
    units = np.where(degrees > 0, degrees, 1)
    system = np.block(
        [
            [green.arrivals, green.local * units],
            [laplacian / units[:, None], -green.arrivals.T * units / units[:, None]],
        ]
    )
    right = np.eye(2 * size, size)

    # A step of refinement makes the small entries accurate too.
    solution = np.linalg.solve(system, right)
    solution += np.linalg.solve(system, right - system @ solution)
    currents = units[:, None] * solution[size:]
    result = -(currents + currents.T) / 2
    np.fill_diagonal(result, 0)
    return result
