"""Markov chains that are not reversible."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.checks import check_count, positive_number

_STAGES = ("E", "ES", "EP")
_DIMENSIONS = 5
"""Enough for the neighbour graph to fill in under elimination, as that of real cells does."""
_NOISE = 0.08
"""The spread of the cells about a branch, whose length is 1."""
_NEAREST = 17
"""Each cell is joined to this many nearest, which with the reverse edges makes about 22."""
_WEAKEST_FATE = 0.5
"""The drift along the last branches rises from this fraction of the rest, to all of it."""
_TERMINAL_CELLS = 30
_CACHED_EDGES = 2**18


def enzyme_cycle(
    conformations: int = 10, *, substrate: float = 1.0, product: float = 0.01
) -> Chain:
    """An enzyme that turns over, E → ES → EP → E, while its shape fluctuates.

    Each stage has a ladder of `conformations`, named "E0", "E1", …, "ES0" and so on. Catalysis is
    ten times as fast at the top of the ladder as at its foot. The concentrations `substrate` and
    `product` drive the cycle, which is at equilibrium when the second is 100 times the first.

    Examples:
        >>> from colsel import gallery
        >>> gallery.enzyme_cycle().reversible, gallery.enzyme_cycle(product=100).reversible
        (False, True)
    """
    count = check_count(conformations, "conformations")
    require_memory(1000.0 * count, "this enzyme", "lower conformations")
    binding = 10 * positive_number(substrate, "substrate")
    rebinding = 1.0 * positive_number(product, "product")
    activity = np.geomspace(1, 10, count)

    # The rates between the stages, whose product round the cycle is 100·substrate/product.
    exchange = np.array([[0, binding, rebinding], [1, 0, 0], [2, 0, 0]])
    catalysis = np.array([[0, 0, 0], [0, 0, 0.5], [0, 0.1, 0]])
    ladder = sparse.eye_array(count, k=1) + sparse.eye_array(count, k=-1)
    rates = (
        sparse.kron(exchange, sparse.eye_array(count))
        + sparse.kron(catalysis, sparse.diags_array(activity))
        + sparse.kron(sparse.eye_array(3), count**2 * ladder)
    )
    labels = [f"{stage}{rung}" for stage in _STAGES for rung in range(count)]
    return Chain.from_rates(rates, labels=labels)


@dataclass(frozen=True, eq=False)
class Cells:
    """Simulated cells, from `branching_cells`.

    Attributes:
        chain: Their random walk, with a lag of 1.
        points: The coordinates of each cell. The first one grows with time.
        branches: The branch of each cell. Branch b divides into 2b + 1 and 2b + 2.
        tips: For each fate, the cells at the end of its branch.
    """

    chain: Chain
    points: Floats
    branches: Indices
    tips: list[Indices]


def branching_cells(n: int = 2000, fates: int = 3, *, drift: float = 1.0, rng: Any = 0) -> Cells:
    """Cells scattered about a binary tree, which move to their neighbours as by RNA velocity.

    A cell's chance of moving to a neighbour is in proportion to exp(`drift`·cos θ), where θ is the
    angle from its branch's direction. The more cells or drift, the more nearly the fates absorb.

    Examples:
        >>> from colsel import gallery
        >>> cells = gallery.branching_cells(500, fates=2)
        >>> cells.chain.committors(cells.tips).shape
        (500, 2)
    """
    from scipy.spatial import KDTree

    n = check_count(n, "n")
    count = 2 * check_count(fates, "fates") - 1
    if n < 2 * _TERMINAL_CELLS * count:
        raise InputError(f"{fates} fates need n of at least {2 * _TERMINAL_CELLS * count}, not {n}")
    require_memory(2500.0 * n, f"a chain of {n:,} cells", "lower n")
    rng = np.random.default_rng(rng)

    directions, origins = _tree(count, rng)
    branches = rng.integers(count, size=n)
    progress = rng.random(n)
    points = origins[branches] + progress[:, None] * directions[branches]
    points += _NOISE * rng.standard_normal(points.shape)

    # Queries in the tree's own order find most of their points in the cache.
    tree = KDTree(points)
    _, nearest = tree.query(points[tree.indices], _NEAREST + 1)
    cells = np.repeat(tree.indices.astype(np.int32), _NEAREST)
    others = nearest[:, 1:].ravel().astype(np.int32)
    graph = sparse.csr_array((np.ones(len(cells)), (cells, others)), (n, n))
    graph = (graph + graph.T).tocoo()

    strengths = np.full(count, positive_number(drift, "drift"))
    strengths[fates - 1 :] *= np.linspace(_WEAKEST_FATE, 1, fates)
    velocities = strengths[:, None] * directions
    for part in tiles(graph.nnz, _CACHED_EDGES):
        steps = points[graph.col[part]] - points[graph.row[part]]
        along = (steps * velocities[branches[graph.row[part]]]).sum(axis=1)
        graph.data[part] = np.exp(along / np.linalg.norm(steps, axis=1))
    graph.data /= graph.sum(axis=1)[graph.row]

    last = range(fates - 1, count)
    tips = [np.argsort(progress * (branches == b))[-_TERMINAL_CELLS:] for b in last]
    return Cells(Chain.from_transition_matrix(graph), points, branches, tips)


def _tree(count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The unit direction and the start of each branch. Siblings part at a right angle."""
    sideways = rng.standard_normal((count, _DIMENSIONS - 1))
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    sideways[2::2] = -sideways[1::2]
    directions = np.column_stack([np.ones(count), sideways]) / np.sqrt(2)
    origins = np.zeros((count, _DIMENSIONS))
    for branch in range(1, count):
        parent = (branch - 1) // 2
        origins[branch] = origins[parent] + directions[parent]
    return directions, origins
