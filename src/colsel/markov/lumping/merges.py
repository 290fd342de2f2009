"""Merging sets by Ward's rule.

Joining sets of masses m and m′ at resistance R lowers the sum of the coarse timescales by
R·m·m′/(m + m′). The pair that loses least is joined first.
"""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats, Mask
from colsel.markov.lumping.green import distributions


class Merger:
    """Sets that are joined two at a time. A union keeps the lower of its parts' numbers."""

    def __init__(self, resistances: Floats, mass: Floats, components: Indices) -> None:
        self.mass = mass.copy()
        self.groups = np.arange(len(mass))
        """The union that each of the first sets is now in."""
        self.losses = resistances / (1 / mass[:, None] + 1 / mass)
        self.losses[components[:, None] != components] = np.inf
        self.open = ~np.eye(len(mass), dtype=bool)
        """The pairs that are left to join."""

    def cheapest(self, allowed: Mask, bias: float = 0.0) -> tuple[int, int]:
        """The `allowed` pair that loses least, over its reduced mass to the power `bias`."""
        first, second = np.nonzero(np.triu(self.open & allowed))
        costs = self.losses[first, second] * (1 / self.mass[first] + 1 / self.mass[second]) ** bias
        best = costs.argmin()
        return int(first[best]), int(second[best])

    def join(self, kept: int, absorbed: int) -> None:
        """Join two sets, and find the union's losses by the formula of Lance and Williams."""
        mass = self.mass
        losses = self.losses
        total = mass + mass[kept] + mass[absorbed]
        joined = (mass + mass[kept]) / total * losses[kept]
        joined += (mass + mass[absorbed]) / total * losses[absorbed]
        if np.isfinite(losses[kept, absorbed]):
            joined -= mass / total * losses[kept, absorbed]
        losses[kept] = losses[:, kept] = np.maximum(joined, 0)
        mass[kept] += mass[absorbed]
        self.open[absorbed] = self.open[:, absorbed] = False
        self.groups[self.groups == absorbed] = kept


def merge_tree(resistances: Floats, mass: Floats, components: Indices) -> Floats:
    """All the merges down to one set, as a linkage matrix of `scipy.cluster.hierarchy`."""
    count = len(mass)
    merger = Merger(resistances, mass, components)
    nodes = np.arange(count)
    tree = np.empty((count - 1, 4))
    for step in range(count - 1):
        kept, absorbed = merger.cheapest(merger.open)
        tree[step, :2] = np.sort(nodes[[kept, absorbed]])
        tree[step, 2] = merger.losses[kept, absorbed]
        merger.join(kept, absorbed)
        tree[step, 3] = np.count_nonzero(merger.groups == kept)
        nodes[kept] = count + step
    return tree


def cut_tree(tree: Floats, k: int) -> Indices:
    """The number of each leaf's group once `k` are left, in the order of their first leaves."""
    count = len(tree) + 1
    nodes = np.arange(count)
    for step, pair in enumerate(tree[: count - k, :2]):
        nodes[np.isin(nodes, pair)] = count + step
    _, firsts, groups = np.unique(nodes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups]


def merged_cells(
    resistances: Floats,
    mass: Floats,
    components: Indices,
    k: int,
    *,
    populations: Floats,
    floor: float,
    apart: Mask,
    bias: float,
) -> Indices:
    """The number of each cell's set once `k` are left, with as many as can be over the `floor`.

    `apart` marks the pairs of cells that must not share a set. A `bias` above 0 joins large
    cells sooner, and keeps small ones apart.
    """
    merger = Merger(resistances, mass, components)
    populations = populations.copy()
    allowed = ~apart & (components[:, None] == components)
    for _ in range(len(mass) - k):
        # Two sets over the floor may join only while more than k are. A set that can join no
        # other, such as a whole component, stays whatever it holds.
        choices = allowed & merger.open
        left = merger.groups == np.arange(len(mass))
        staying = left & ((populations >= floor) | ~choices.any(axis=1))
        sparing = choices & ~(staying[:, None] & staying)
        if np.count_nonzero(staying) <= k and sparing.any():
            choices = sparing

        kept, absorbed = merger.cheapest(choices, bias)
        merger.join(kept, absorbed)
        populations[kept] += populations[absorbed]
        allowed[kept] = allowed[:, kept] = allowed[kept] & allowed[absorbed]
    return np.unique(merger.groups, return_inverse=True)[1]


def spare_outskirts(
    resistances: Floats, mass: Floats, sets: Indices, free: Mask, count: int
) -> Indices:
    """The `sets` of cells, less the `count` `free` cells furthest from the ways between them.

    A set on a barrier makes the valid chain too fast by up to a third, since its resistances to the
    two sides add up to less than that between them. A set on the outskirts does no such harm. Each
    of those cells gets a number after the sets'.
    """
    weights, _ = distributions(sets, mass)
    across = weights @ resistances
    spreads = (weights @ across.T).diagonal() / 2
    to_sets = across.T - spreads
    between = weights @ to_sets - spreads[:, None]

    # How far each cell lies along the way from its own set to another, from 0 to 1.
    nearer = to_sets[np.arange(len(sets)), sets][:, None] - to_sets
    others = (between[sets] > 0) & (sets[:, None] != np.arange(len(spreads)))
    along = (1 + nearer / np.where(others, between[sets], 1)) / 2
    furthest = np.where(others, along, -np.inf).max(axis=1)

    cells = np.flatnonzero(free)
    cells = cells[np.argsort(furthest[cells], kind="stable")[:count]]
    groups = sets.copy()
    groups[cells] = len(spreads) + np.arange(len(cells))
    return groups
