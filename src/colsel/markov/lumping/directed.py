"""`lump` for a chain that is not reversible: states join the seeds that they reach first."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.chain import Chain
from colsel.markov.graphs import leaders
from colsel.markov.lumping.directed_rates import chain_of_sets, set_rates, set_weights
from colsel.markov.lumping.directed_seeds import Seeds, SeedSearch
from colsel.markov.lumping.search import MOST_CHOSEN, slow_count
from colsel.markov.select.skeleton import Skeleton
from colsel.markov.solve.directed import class_roots

_FEW_JUMPS = 10
"""A gap between timescales of fewer jumps than this says nothing about metastable sets."""
_DOOMED = 0.9
"""A state joins the pool of small sinks only if it ends there with this chance."""


class DirectedSets(NamedTuple):
    """Sets with the chain between them. `Lumping` describes the fields."""

    assignments: Indices
    chain: Chain
    indices: Indices
    committors: Floats
    weights: Floats
    pooled: Indices


def _source(chain: Chain, start: Floats | None) -> Floats:
    """Where walks begin. By default everywhere alike, since π may lie in a few sinks."""
    return np.full(len(chain), 1 / len(chain)) if start is None else start


def own_sets(
    chain: Chain, assignments: Indices, names: NDArray[Any], start: Floats | None
) -> DirectedSets:
    """The valid chain between given sets, which has these `names` as its labels."""

    def job(laplacian: DirectedLaplacian) -> DirectedSets:
        stationary = chain.stationary
        weights = set_weights(chain, laplacian, assignments, stationary, _source(chain, start))

        # A set is anchored at its busiest state, but every closed class needs an anchor.
        groups = list(leaders(weights * laplacian.degrees, assignments)[:, None])
        roots = class_roots(laplacian, chain.closed_classes)
        for a in np.unique(assignments[roots]):
            groups[a] = roots[assignments[roots] == a]
        skeleton = Skeleton(laplacian, groups, weights)

        populations = np.bincount(assignments, stationary).astype(float)
        rates = set_rates(skeleton, assignments, weights, populations)
        coarse = chain_of_sets(rates, populations, names, chain.lag)
        indices = _heaviest(groups, weights)
        return DirectedSets(assignments, coarse, indices, skeleton.committors, weights, roots[:0])

    return chain.directed.attempt(job)


def chosen_sets(
    chain: Chain,
    k: int | None,
    *,
    floor: float,
    include: Indices,
    start: Floats | None,
    report: Callable[[int], None],
) -> tuple[DirectedSets, float]:
    """The sets of `lump`, and the floor that their seeds met.

    With no `k` it finds many sets, and then as many as their timescales call for.
    """
    source = _source(chain, start)
    reach = _source(chain, None)
    if start is not None:
        include = _with_origin(chain, k, include, start)

        # A seed counts by the walks from the start too. They have left it, since it may be a seed.
        leaving = start @ chain.moves
        if leaving.any():
            reach = (reach + leaving / leaving.sum()) / 2
    most = k or min(MOST_CHOSEN + len(include), len(chain))

    def job(laplacian: DirectedLaplacian) -> tuple[DirectedSets, float]:
        classes = chain.closed_classes
        search = SeedSearch(
            laplacian, classes, most, floor=floor, include=include, start=reach, report=report
        )
        seeds = search.seeds(k or min(max(search.most_above_floor, 2, len(include) + 1), most))
        found = _grown(chain, laplacian, seeds, len(include), source)
        if k is None and len(found.chain) > 2:
            times = found.chain.timescales(len(found.chain) - 1)
            finite = np.isfinite(times)
            fast = _FEW_JUMPS / np.median(chain.exit_rates[chain.exit_rates > 0])
            wanted = 1 + int(np.count_nonzero(~finite)) + slow_count(times[finite].clip(fast))
            wanted = max(wanted, search.fewest)
            if wanted < len(found.chain):
                seeds = search.seeds(wanted)
                found = _grown(chain, laplacian, seeds, len(include), source)
        return found, seeds.floor

    return chain.directed.attempt(job)


def _with_origin(chain: Chain, k: int | None, include: Indices, start: Floats) -> Indices:
    """`include`, and a `start` that is a single state if the closed classes leave room for it."""
    origin = np.flatnonzero(start)
    claimed = len(include) + chain.closed_classes.max() + 1
    if len(origin) > 1 or origin[0] in include or (k is not None and k <= claimed):
        return include
    return np.append(include, origin)


def _grown(
    chain: Chain, laplacian: DirectedLaplacian, seeds: Seeds, included: int, start: Floats
) -> DirectedSets:
    """The sets around `seeds`, of which the first few were `included`."""
    groups = [*seeds.groups, seeds.pool] if seeds.pool.size else seeds.groups
    skeleton = Skeleton(laplacian, groups)
    chances = skeleton.committors
    if seeds.pool.size:
        # Many sinks together outbid a single seed, even deep in its well.
        chances = chances.copy()
        chances[chances[:, -1] < _DOOMED, -1] = 0
    assignments = chances.argmax(axis=1)

    stationary = chain.stationary if chain.closed_classes.max() else skeleton.stationary()
    weights = set_weights(chain, laplacian, assignments, stationary, start)
    populations = np.bincount(assignments, stationary).astype(float)
    rates = set_rates(skeleton, assignments, weights, populations)

    # The included come first and the pool last. The rest go by population, and then by size.
    order = np.arange(len(groups))
    free = slice(included, len(seeds.groups))
    order[free] = included + np.lexsort((-np.bincount(assignments)[free], -populations[free]))
    indices = _heaviest(groups, weights)[order]
    labels = chain.labels[indices]
    coarse = chain_of_sets(rates[order][:, order], populations[order], labels, chain.lag)
    committors = skeleton.committors[:, order]
    assignments = np.argsort(order)[assignments]
    return DirectedSets(assignments, coarse, indices, committors, weights, seeds.pool)


def _heaviest(groups: list[Indices], weights: Floats) -> Indices:
    return np.array([states[weights[states].argmax()] for states in groups])
