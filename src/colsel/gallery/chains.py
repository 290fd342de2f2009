"""Markov chains with known behaviour."""

from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.checks import check_count, positive_number


def grid_points(side: int, dimensions: int = 2) -> Floats:
    """The coordinates of the states of `landscape`: the centres of a grid's cells on [−1, 1]^d.

    Examples:
        >>> from colsel import gallery
        >>> gallery.grid_points(2).tolist()
        [[-0.5, -0.5], [-0.5, 0.5], [0.5, -0.5], [0.5, 0.5]]
    """
    side = check_count(side, "side")
    dimensions = check_count(dimensions, "dimensions")
    require_memory(300.0 * dimensions * side**dimensions, "this grid", "lower side")
    cells = np.indices((side,) * dimensions).reshape(dimensions, -1).T
    return (2 * cells + 1) / side - 1


def landscape(
    side: int = 40, wells: int = 4, *, depth: float = 8.0, dimensions: int = 2, rng: Any = 0
) -> Chain:
    """Diffusion among Gaussian wells on a grid with `side` cells along each axis.

    The wells are spread at random, and are between 0.7 and 1 times `depth` deep, in units of kT.
    The diffusion constant is 1, so timescales converge as the grid is refined. `grid_points` gives
    the states' coordinates.

    Examples:
        >>> from colsel import gallery
        >>> len(gallery.landscape(10, wells=3))
        100
    """
    points = grid_points(side, dimensions)
    rng = np.random.default_rng(rng)
    wells = check_count(wells, "wells")
    depth = positive_number(depth, "depth")
    width = 0.4 / wells ** (1 / dimensions)
    energies = np.zeros(len(points))
    for centre in _spread_centres(wells, dimensions, rng):
        shape = np.exp(-((points - centre) ** 2).sum(axis=1) / (2 * width**2))
        energies -= depth * rng.uniform(0.7, 1) * shape

    # A grid is a product of paths.
    path = sparse.eye_array(side, k=1)
    grid = path
    for _ in range(dimensions - 1):
        grid = sparse.kronsum(grid, path, "csr")
    return Chain.from_energies(energies, grid, rule="kawasaki", rate=side**2 / 4)


def _spread_centres(count: int, dimensions: int, rng: np.random.Generator) -> list[Floats]:
    """Among many random spots, each centre is the one farthest from the earlier centres."""
    spots = rng.uniform(-0.75, 0.75, (50 * count, dimensions))
    centres = [spots[np.linalg.norm(spots - spots[0], axis=1).argmax()]]
    distances = np.full(len(spots), np.inf)
    while len(centres) < count:
        distances = np.minimum(distances, np.linalg.norm(spots - centres[-1], axis=1))
        centres.append(spots[distances.argmax()])
    return centres


def _checked_states(n: int) -> int:
    n = check_count(n, "n")
    require_memory(300.0 * n, f"a chain of {n:,} states", "lower n")
    return n


def birth_death(n: int = 50, *, decades: float = 8.0, rng: Any = 0) -> Chain:
    """A chain on a line, with random barriers and wells, whose rates span about `decades`.

    Examples:
        >>> from colsel import gallery
        >>> len(gallery.birth_death(20, decades=4))
        20
    """
    n = _checked_states(n)
    rng = np.random.default_rng(rng)
    if not 0 <= decades <= 250:
        raise InputError(f"decades must be between 0 and 250, not {decades!r}")
    populations = 10 ** rng.uniform(0, decades / 2, n)
    flux = sparse.diags_array(10 ** rng.uniform(-decades / 2, 0, n - 1), offsets=1, shape=(n, n))
    return Chain.from_flux(flux + flux.T, populations)


def star(n: int = 100, *, centre: float = 0.9998) -> Chain:
    """A star whose hub, state 0, has `centre` times the population of a leaf.

    The hub is by far the best pick, but it is not the largest diagonal entry, and random rules
    draw it once in n times.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import compress
        >>> compress(gallery.star(), 1).indices.tolist()
        [0]
    """
    n = _checked_states(n)
    populations = np.ones(n)
    populations[0] = positive_number(centre, "centre")
    spokes = sparse.coo_array((np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    return Chain.from_flux(spokes + spokes.T, populations)
