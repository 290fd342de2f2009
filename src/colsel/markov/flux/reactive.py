"""The flux of the trajectories that go from a source to a target without turning back."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.checks import check_count
from colsel.markov.classes import reached_from
from colsel.markov.flux.currents import driven_net, reversible_net
from colsel.markov.flux.pathways import Pathways, decompose
from colsel.markov.graphs import sources, with_entries
from colsel.markov.network import Network
from colsel.markov.solve import directed, passage


@dataclass(frozen=True, eq=False, repr=False)
class ReactiveFlux:
    """How a chain gets from a source to a target. Fluxes and rates are per unit of its time.

    Attributes:
        labels: The chain's names for its states.
        source: The positions of the states that the reaction starts from.
        target: Those of the states that it ends in.
        forward: The chance, from each state, of reaching the target before the source.
        backward: The chance, in each state, of having left the source later than the target.
        net: Entry [x, y] is the reactive flux from x to y less that from y to x, if that is
            positive. It is a CSR array, or dense if the chain's `rates` are.
        total: The number of reactions in a unit of time, at equilibrium.
        rate: `total`, over the share of the time in which the source was the last one visited.

    If the source empties for good there is no reaction at equilibrium. The figures are then those
    of walks that start evenly in the source, each as soon as the last has reached the target or
    lost the way to it. So `rate` is the chance of arriving over the mean duration of a walk.
    """

    labels: NDArray[Any]
    source: Indices
    target: Indices
    forward: Floats
    backward: Floats
    net: Any
    total: float
    rate: float

    def __repr__(self) -> str:
        return (
            f"ReactiveFlux(from {len(self.source):,} to {len(self.target):,} of "
            f"{len(self.labels):,} states, rate={self.rate:.4g}, total={self.total:.4g})"
        )

    @property
    def table(self) -> dict[str, Any]:
        """The edges with a net flux as named columns, the largest first."""
        edges = sparse.coo_array(self.net)
        order = np.argsort(-edges.data, kind="stable")
        return {
            "from": self.labels[edges.row[order]],
            "to": self.labels[edges.col[order]],
            "flux": edges.data[order],
        }

    def pathways(self, fraction: float = 0.9, *, most: int = 1000) -> Pathways:
        """The widest paths, which together carry `fraction` of the flux.

        Each carries the flux of its narrowest edge, which is taken out before the next is sought.
        A diffuse flux needs very many, so no more than `most` are found: `shares` tells how much
        they carry.

        Examples:
            >>> from colsel.markov import Chain
            >>> weights = [[0, 3, 1, 0], [3, 0, 0, 3], [1, 0, 0, 1], [0, 3, 1, 0]]
            >>> chain = Chain.from_graph(weights, labels=list("abcd"))
            >>> print(chain.reactive_flux("a", "d").pathways())
            Pathways(2 carry 100.0% of the flux)
              75.0%  a → b → d
              25.0%  a → c → d
        """
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) <= 1):
            raise InputError(f"fraction must be above 0 and at most 1, not {fraction!r}")
        net = sparse.csr_array(self.net)
        most = check_count(most, "most")
        paths, fluxes = decompose(net, self.source, self.target, float(fraction), most)
        return Pathways(tuple(self.labels[path] for path in paths), fluxes, self.total)

    def between(self, model: Any) -> Floats:
        """Entry [a, b] is the net flux from macrostate a to b, for a model of the same chain.

        Examples:
            >>> from colsel.markov import Chain, lump
            >>> chain = Chain.from_graph([[0, 2, 0], [2, 0, 2], [0, 2, 0]])
            >>> flux = chain.reactive_flux(0, 2)
            >>> (flux.between(lump(chain, assignments=[0, 0, 1])) / flux.total).round(2)
            array([[0., 1.],
                   [0., 0.]])
        """
        model = getattr(model, "model", model)
        if not hasattr(model, "full") or not np.array_equal(model.full.labels, self.labels):
            raise InputError("model must come from lump or compress, on the chain of this flux")
        net = sparse.csr_array(self.net)
        k = len(model.chain)
        pairs = k * model.assignments[sources(net)] + model.assignments[net.indices]
        sums = np.bincount(pairs, net.data, k * k).reshape(k, k)
        return np.maximum(sums - sums.T, 0.0)


def reactive_flux(chain: Network, source: Any, target: Any) -> ReactiveFlux:
    """See `Chain.reactive_flux`."""
    source = passage.members(chain, source, "source")
    target = passage.members(chain, target, "target")
    shared = np.intersect1d(source, target)
    if shared.size:
        state = chain.directory.name(shared[0])
        raise InputError(f"state {state} is in both the source and the target")
    ends = np.zeros(len(chain), bool)
    ends[source] = ends[target] = True

    sets = [chain.labels[source], chain.labels[target]]
    backward, forward = passage.committors(chain, sets).T.copy()
    if chain.reversible:
        waiting = chain.stationary * backward
        net = reversible_net(chain.flux, forward, backward, ends)
        total = float((chain.flux[source] @ forward).sum())
    else:
        if chain.stationary[source].any():
            backward = passage.committors(chain, sets, backward=True)[:, 0].copy()
            waiting = chain.stationary * backward
        else:
            waiting = _time_under_way(chain, source, target)
            backward = (waiting > 0).astype(float)
        moves = chain.moves
        gross = with_entries(moves, waiting[sources(moves)] * moves.data * forward[moves.indices])
        net = driven_net(gross, ends)
        total = float(gross[source].sum())

    # The total and the time spent waiting for it are both sums of positive terms.
    rate = total / float(waiting.sum()) if total else 0.0
    if chain.dense:
        net = net.toarray()
    return ReactiveFlux(chain.labels, source, target, forward, backward, net, total, rate)


def _time_under_way(chain: Network, source: Indices, target: Indices) -> Floats:
    """The share of its time that a walk from `source` spends in each state, while it may arrive."""
    ground = np.append(target, np.flatnonzero(~reached_from(chain.directed.inward, target)))
    start = np.zeros((len(chain), 1))
    start[np.setdiff1d(source, ground)] = 1
    if not start.any():
        return start[:, 0]
    times = chain.directed.attempt(
        lambda laplacian: laplacian.grounded(ground).solve_left(start, directed.ACCURACY)
    )
    return times[:, 0] / times.sum()
