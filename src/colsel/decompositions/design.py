"""D-optimal experimental design by exchanges."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, like, on_host, take
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.seeds import seeded
from colsel.decompositions.maxvol import row_constraints, row_labels, tall_matrix
from colsel.linalg.volume.rectangular import exchange, grow, spanning_rows, variances, whiten
from colsel.linalg.volume.square import one_pool

_START_WORK = 3 * 10**6
"""By default, as many starts as have this much n·r·k between them: some tens of milliseconds."""

_MOST_STARTS = 20
"""The default for a small problem. More seldom find a better design."""

_MOST_RUNS = 10**7
"""The most runs with repeats, which no number of candidates limits."""

_TIE = 1e-9
"""A later start must beat the best log det by this much, so that rounding decides nothing."""


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """Runs that no single exchange improves.

    Attributes:
        indices: The picked rows of the candidates: the included ones, then the others in order.
        log_det: log det(DᴴD) for the picked rows D.
        efficiency: A lower bound on (det DᴴD / the largest possible)^(1/columns). It compares
            with designs of fractional runs too, so even the best design may be well under 1.
        labels: The names of the picked rows, for a DataFrame.
    """

    indices: Indices
    log_det: float
    efficiency: float
    labels: Any = None

    def __repr__(self) -> str:
        return (
            f"Design({self.indices.size} runs, log_det={self.log_det:.6g}, "
            f"efficiency at least {self.efficiency:.3f})"
        )


def log_det(A: Array, rows: Indices) -> float:
    """log det(DᴴD) for D = A[rows], at any scale."""
    picked = on_host(take(A, rows))
    sizes = abs(picked).max(axis=0)
    pivots = abs(np.diagonal(np.linalg.qr(picked / sizes, mode="r")))
    return 2 * float(np.log(pivots).sum() + np.log(sizes).sum())


def _random_start(
    B: Array, k: int, include: Indices, exclude: Indices, repeats: bool, rng: np.random.Generator
) -> Indices:
    """Dominant rows under random weights, which surely span the columns; then random rows."""
    n = B.shape[0]
    weighted = B * like(np.exp(rng.uniform(-3, 0, (n, 1))), B)
    rows = spanning_rows(weighted, k, include, exclude)[0]
    barred = exclude if repeats else np.concatenate([exclude, rows])
    others = np.delete(np.arange(n), barred)
    return np.concatenate([rows, rng.choice(others, k - rows.size, replace=repeats)])


def design(
    A: Any,
    k: int,
    *,
    include: Any = (),
    exclude: Any = (),
    repeats: bool = False,
    starts: int | None = None,
    rng: Any = 0,
) -> Design:
    """Pick `k` of the candidate runs in `A` so that det(DᴴD) is as large as exchanges can make it.

    Args:
        A: The model matrix, of full column rank: a row for each candidate, a column for each term.
        k: How many runs, at least as many as there are terms.
        include: Runs that must be picked, such as those already made.
        exclude: Runs that must not be picked.
        repeats: Allow a run to be picked more than once.
        starts: How many designs to start from: `rect_maxvol`'s, then random ones. By default from
            20 for a small problem down to 1 for a large one.
        rng: The seed of the random starts.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> levels = np.linspace(-1, 1, 21)
        >>> runs = colsel.design(np.vander(levels, 3), 6, repeats=True)
        >>> levels[runs.indices].tolist()
        [-1.0, -1.0, 0.0, 0.0, 1.0, 1.0]
    """
    matrix = tall_matrix(A)
    n, r = matrix.shape
    check_size(0 if k is None else k, None, _MOST_RUNS if repeats else n, "runs")
    include, exclude = row_constraints(include, exclude, (n, r), None if repeats and k >= r else k)
    if starts is None:
        starts = min(max(_START_WORK // (n * r * k), 1), _MOST_STARTS)
    if not (isinstance(starts, numbers.Integral) and int(starts) >= 1):
        raise InputError(f"starts must be a positive integer, not {starts!r}")
    rng = seeded(rng)
    allowed = np.delete(np.arange(n), exclude)

    # The first start is rect_maxvol's, repeated if there are more runs than candidates.
    rows, B = spanning_rows(matrix, k, include, exclude)
    rows = np.resize(grow(B, rows, exclude, k, min(k, allowed.size), 0.0), k)
    best = rows
    best_volume = -math.inf
    with one_pool(B):
        for start in range(starts):
            if start:
                rows = _random_start(B, k, include, exclude, repeats, rng)
            rows = exchange(B, rows, include.size, exclude, repeats)
            volume = log_det(B, rows)
            if volume > best_volume + _TIE:
                best = rows
                best_volume = volume
    best[include.size :].sort()

    # The equivalence theorem bounds the efficiency by the largest variance of any candidate.
    worst = variances(B, whiten(B, best)[0])[allowed].max()
    efficiency = min(r / (k * worst), 1.0)
    return Design(best, log_det(matrix, best), efficiency, row_labels(A, best))
