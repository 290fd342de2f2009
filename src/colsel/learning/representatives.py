"""Rows that stand for all the rest, so that every row has one of them nearby.

Selection on a Gaussian kernel, as wide as k rows are far apart, spreads the picks over the data. It
scores only a pool of rows, so a few of Lloyd's rounds then move each pick to the middle of the
rows that it serves. Both work on a short sketch of wide rows; cells and errors are those of the
rows themselves.
"""

from dataclasses import dataclass, replace

import numpy as np

from colsel._base.arrays import Array, Indices, squared_norms, to_host
from colsel._base.stopping import StopReason, picks_to_reach
from colsel.learning.cells import Cells, Points
from colsel.linalg.sampling import sample
from colsel.operators.features import fixed_kernel
from colsel.selection.landmarks import select_landmarks
from colsel.selection.plan import Plan
from colsel.selection.request import Request
from colsel.shards.rows import InMemory, Shard

_DECAY = 0.15
"""The kernel falls to exp(−this) over the usual distance to the nearest of k random rows. Narrower
kernels leave the tails without picks, and wider ones put too many there."""
_PROBES = 500
"""The rows from which that distance is measured."""
_SINGLE = 1e-3
"""Single precision serves while squared distances to neighbours are this share of squared norms."""
_ROUNDS = 10
_REFINED_ROUNDS = 100
_ROUNDS_A_JUMP = 3
_JUMPS = 32
"""Every third round, up to this many centres may jump to rows that are served badly."""
_LEADING = 64
_RANDOM = 32
"""A sketch has this many leading directions, and random ones that keep the other rows apart."""
_DAMPING = 0.25
"""The scale of the random directions, in which rows differ mostly by noise."""
_BASIS_ROWS = 1000
"""The rows from which the leading directions are found."""
_FIRST_COUNT = 32
"""With `tol`, the count doubles from here."""


@dataclass(frozen=True, eq=False)
class Representatives:
    """Picked rows, their cells, and the kernel that found them."""

    indices: Indices
    cells: Cells
    errors: np.ndarray
    """The root mean square distance to the nearest pick over that to the mean, after each pick."""
    gamma: float
    plan: Plan | None
    stop_reason: StopReason = "k"

    @property
    def error(self) -> float:
        """The last of `errors`."""
        return float(self.errors[-1])


def representatives(points: Points, request: Request, gamma: float | None) -> Representatives:
    """`request.k` rows, or as many as bring the error to `request.tol`."""
    sketch = _sketched(points, request.rng)
    if request.tol is None:
        return _of_count(points, sketch, request, gamma)
    limit = request.k or points.n - len(request.exclude)
    count = min(len(request.include) + _FIRST_COUNT, limit)
    while True:
        found = _of_count(points, sketch, replace(request, k=count, tol=None), gamma)
        enough = picks_to_reach(np.append(np.inf, found.errors), request.tol, len(request.include))
        if enough is not None:
            indices = found.indices[:enough]
            cells = points.cells(indices)
            errors = found.errors[:enough]
            return replace(found, indices=indices, cells=cells, errors=errors, stop_reason="tol")
        if count == limit:
            return replace(found, stop_reason="k" if request.k else "rank")
        count = min(2 * count, limit)


def _sketched(points: Points, rng: np.random.Generator) -> Points:
    """Dense centred rows of few features, with about the same distances."""
    width = points.X.shape[1]
    if width <= _LEADING + _RANDOM:
        sketch = to_host(points.X)
    else:
        # Two steps of subspace iteration, on a weighted sample.
        drawn, counts = sample(points.weights, _BASIS_ROWS, rng)
        rows = points.X[drawn]
        weights = (points.weights[drawn] * counts)[:, None] / points.weights.sum()
        basis = rng.standard_normal((width, _LEADING))
        for _ in range(2):
            basis = np.linalg.qr(rows.T @ (weights * (rows @ basis))).Q
        others = rng.normal(0, _DAMPING / _RANDOM**0.5, (width, _RANDOM))
        others -= basis @ (basis.T @ others)
        sketch = points.X @ np.hstack([basis, others])
    return Points(sketch - points.weights @ sketch / points.weights.sum(), points.weights)


def _of_count(
    points: Points, sketch: Points, request: Request, gamma: float | None
) -> Representatives:
    picks, gamma, plan = _picked(sketch, request, gamma)
    cells = points.cells(picks)
    errors = np.sqrt(cells.sums / (points.weights.sum() * points.spread() or 1.0))
    return Representatives(picks, cells, errors, gamma, plan)


def _picked(
    points: Points, request: Request, gamma: float | None
) -> tuple[Indices, float, Plan | None]:
    """The picks, the kernel's gamma, and the plan of the selection."""
    assert request.k is not None
    gaps = _gaps(points, request.k, request.rng)
    if gamma is None:
        gamma = _DECAY / float(gaps.mean() if len(gaps) else points.spread() or 1.0)
    if len(gaps) and np.quantile(gaps, 0.1) > _SINGLE * points.norms.max() > 1e-20:
        points = Points(points.X.astype(np.float32), points.weights)

    weights = None
    if np.ptp(points.weights):
        weights = (points.weights / points.weights.max()).astype(points.X.dtype)
    shards = InMemory(Shard(0, points.X, weights=weights))
    kernel_of = fixed_kernel("rbf", {"gamma": gamma})
    landmarks = select_landmarks(shards, kernel_of, replace(request, refine=False))
    picks = landmarks.features.centres.indices
    assert picks is not None
    picks = _filled(points, picks, request)
    if request.method == "nuclear" or request.refine:
        picks = _centred(points, picks, request)
    return picks, gamma, landmarks.plan


def _gaps(points: Points, count: int, rng: np.random.Generator) -> np.ndarray:
    """The squared distances from some rows to the nearest of `count` others, copies left out."""
    centres, _ = sample(points.weights, min(count, (points.n + 1) // 2), rng)
    others = points.weights.copy()
    others[centres] = 0
    probes, _ = sample(others, _PROBES, rng)
    gaps = points.squared_distances(probes, points.X[centres]).min(axis=1)
    return gaps[gaps > 64 * np.finfo(float).eps * points.norms[probes]]


def _filled(points: Points, picks: Indices, request: Request) -> Indices:
    """`picks`, and where the kernel's rank ran out, more rows drawn by their squared distance."""
    assert request.k is not None
    picks = np.append(request.include, picks[~np.isin(picks, request.include)])[: request.k]
    while len(picks) < request.k:
        free = np.ones(points.n, bool)
        free[picks] = False
        free[request.exclude] = False
        mass = free * points.weights * points.cells(picks).squared_distances
        wanted = request.k - len(picks)
        if not mass.any():  # only copies are left
            return np.append(picks, np.flatnonzero(free)[:wanted])
        drawn, _ = sample(mass, min(wanted, len(picks) // 4 + 1), request.rng)
        picks = np.append(picks, drawn)
    return picks


def _centred(points: Points, picks: Indices, request: Request) -> Indices:
    """The row nearest to each cell's mean, after Lloyd's rounds. Included picks stay."""
    count = len(picks)
    fixed = len(request.include)
    centres = points.X[picks]
    labels = np.full(points.n, -1)
    for done in range(_REFINED_ROUNDS if request.refine else _ROUNDS):
        if done % _ROUNDS_A_JUMP == 1:
            cells, rows = _jumps(points, centres, labels, np.append(picks, request.exclude), fixed)
            picks[cells] = rows
            centres[cells] = points.X[rows]
        before = labels
        labels = points.nearest(centres)
        labels[picks] = np.arange(count)  # so that each cell has a row that may be picked
        if np.array_equal(labels, before):
            break
        centres[fixed:] = points.means(labels, count)[fixed:]

    distances = squared_norms(points.X - centres[labels], 1)
    distances[request.exclude] = np.inf
    distances[request.include] = -1
    order = np.lexsort((distances, labels))
    return order[labels[order].searchsorted(np.arange(count))]


def _jumps(
    points: Points, centres: Array, labels: Indices, barred: Indices, fixed: int
) -> tuple[list[int], list[int]]:
    """The cells whose centres would serve better at some far rows, and those rows.

    A kernel cannot tell far from very far, and Lloyd's rounds make only short moves, so neither
    finds a few rows that lie far from all the rest.
    """
    cells: list[int] = []
    rows: list[int] = []
    if len(centres) == 1:
        return cells, rows
    gaps = squared_norms(points.X - centres[labels], 1)
    misfits = points.weights * gaps
    misfits[barred] = 0
    candidates = np.argsort(-misfits)[: min(_JUMPS, np.count_nonzero(misfits))]

    # Giving a cell to its neighbour costs at most its weight times their squared distance. Less,
    # by Ward's formula, if the neighbour can move.
    sizes: Array = np.bincount(labels, points.weights)
    neighbours = Points(centres, sizes).nearest(centres, others=True)
    shares = sizes[neighbours] / (sizes + sizes[neighbours]).clip(min=np.finfo(float).tiny)
    shares[neighbours < fixed] = 1
    costs = sizes * shares * squared_norms(centres - centres[neighbours], 1)
    costs[:fixed] = np.inf

    reached = points.squared_distances(slice(None), points.X[candidates]).T
    for row, distances in zip(candidates, reached, strict=True):
        cell = int(costs.argmin())
        if points.weights @ (gaps - distances).clip(min=0) > costs[cell]:
            cells.append(cell)
            rows.append(row)
            gaps = np.minimum(gaps, distances)
            costs[[cell, neighbours[cell]]] = np.inf
            costs[neighbours == cell] = np.inf
    return cells, rows
