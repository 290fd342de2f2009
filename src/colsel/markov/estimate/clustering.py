"""Cut the space of slow coordinates into cells."""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.markov.estimate.tica import TILE

_FRAMES_PER_CELL = 100
"""The sample that places the centres: each is then known to a tenth of its cell's width."""
_SEEDS_PER_CELL = 30
"""The smaller sample for k-means++, which makes a pass over it for each centre."""
_LLOYD_STEPS = 12
"""The cells need only be small, not optimal, and later steps hardly move them."""


def nearest(points: Floats, centers: Floats) -> Indices:
    """The number of the nearest centre to each point: it has the largest x·c − |c|²/2."""
    halved = (centers**2).sum(axis=1) / 2
    found = np.empty(len(points), np.intp)
    for part in tiles(len(points), TILE // len(centers)):
        closeness = points[part] @ centers.T
        closeness -= halved
        found[part] = closeness.argmax(axis=1)
    return found


def _spread_seeds(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """k-means++ on distinct points: each is the better of two draws by squared distance."""
    from scipy.spatial.distance import cdist

    seeds = [rng.integers(len(points))]
    gaps = cdist(points[seeds], points, "sqeuclidean")[0]
    while len(seeds) < count:
        draws = rng.choice(len(points), 2, p=gaps / gaps.sum())
        options = np.minimum(gaps, cdist(points[draws], points, "sqeuclidean"))
        best = options.sum(axis=1).argmin()
        seeds.append(draws[best])
        gaps = options[best]
    return points[seeds]


def cluster(embedded: list[Floats], count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` centres of a sample of the frames, by a few steps of k-means.

    scikit-learn's k-means and its seeding can leave BLAS serial when calls overlap.
    """
    points = np.concatenate(embedded)
    size = min(len(points), _FRAMES_PER_CELL * count)
    points = points[rng.choice(len(points), size, replace=False)]

    distinct = np.unique(points[: _SEEDS_PER_CELL * count], axis=0)
    count = min(count, len(distinct))
    centers = _spread_seeds(distinct, count, rng)

    for _ in range(_LLOYD_STEPS):
        cells = nearest(points, centers)
        sizes = np.bincount(cells, minlength=count)
        sums = np.column_stack([np.bincount(cells, axis, count) for axis in points.T])
        filled = sizes > 0
        centers[filled] = sums[filled] / sizes[filled, None]
    return centers
