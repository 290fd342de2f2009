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
    """The coordinates of the states of `landscape`: the centres of a grid's cells on [−1, 1]^d."""
    side, dimensions = check_count(side, "side"), check_count(dimensions, "dimensions")
    require_memory(300.0 * dimensions * side**dimensions, "this grid", "lower side")
    return (2 * np.indices((side,) * dimensions).reshape(dimensions, -1).T + 1) / side - 1


def landscape(
    side: int = 40, wells: int = 4, *, depth: float = 8.0, dimensions: int = 2, rng: Any = 0
) -> Chain:
    """Diffusion among Gaussian wells on a grid with `side` cells along each axis.

    The wells are spread at random, and are between 0.7 and 1 times `depth` deep, in units of kT.
    The diffusion constant is 1, so timescales converge as the grid is refined. `grid_points` gives
    the states' coordinates.
    """
    points, rng = grid_points(side, dimensions), np.random.default_rng(rng)
    wells, depth = check_count(wells, "wells"), positive_number(depth, "depth")
    spots = rng.uniform(-0.75, 0.75, (50 * wells, dimensions))
    width, energies = 0.4 / wells ** (1 / dimensions), np.zeros(len(points))
    distances = np.linalg.norm(spots - spots[0], axis=1)
    for well in range(wells):
        centre = spots[distances.argmax()]
        distances = np.minimum(
            distances if well else np.inf, np.linalg.norm(spots - centre, axis=1)
        )
        shape = np.exp(-((points - centre) ** 2).sum(axis=1) / (2 * width**2))
        energies -= depth * rng.uniform(0.7, 1) * shape
    path = grid = sparse.eye_array(side, k=1)
    for _ in range(dimensions - 1):
        grid = sparse.kronsum(grid, path, "csr")
    return Chain.from_energies(energies, grid, rule="kawasaki", rate=side**2 / 4)


def _checked_states(n: int) -> int:
    n = check_count(n, "n")
    require_memory(300.0 * n, f"a chain of {n:,} states", "lower n")
    return n


def birth_death(n: int = 50, *, decades: float = 8.0, rng: Any = 0) -> Chain:
    """A chain on a line, with random barriers and wells, whose rates span about `decades`."""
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
    """
    n = _checked_states(n)
    populations = np.ones(n)
    populations[0] = positive_number(centre, "centre")
    spokes = sparse.coo_array((np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    return Chain.from_flux(spokes + spokes.T, populations)
