"""D-optimal experimental design by exchanges."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, like, on_host, take
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel.decompositions.maxvol import row_constraints, row_labels, tall_matrix
from colsel.linalg.maxvol import one_pool
from colsel.linalg.rectangular import exchange, grow, spanning_rows, variances, whiten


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
    """
    matrix = tall_matrix(A)
    n, r = matrix.shape
    check_size(0 if k is None else k, None, 10**7 if repeats else n, "runs")
    include, exclude = row_constraints(include, exclude, (n, r), None if repeats and k >= r else k)
    if starts is None:
        starts = min(max(3 * 10**6 // (n * r * k), 1), 20)
    if not (isinstance(starts, numbers.Integral) and int(starts) >= 1):
        raise InputError(f"starts must be a positive integer, not {starts!r}")
    rng, allowed = np.random.default_rng(rng), np.delete(np.arange(n), exclude)
    rows, B = spanning_rows(matrix, k, include, exclude)
    rows = np.resize(grow(B, rows, exclude, k, min(k, allowed.size), 0.0), k)
    best, volume = rows, -math.inf
    with one_pool(B):
        for start in range(starts):
            if start:
                weighted = B * like(np.exp(rng.uniform(-3, 0, (n, 1))), B)
                rows = spanning_rows(weighted, k, include, exclude)[0]
                others = (
                    allowed if repeats else np.delete(np.arange(n), np.concatenate([exclude, rows]))
                )
                rows = np.concatenate([rows, rng.choice(others, k - rows.size, replace=repeats)])
            rows = exchange(B, rows, include.size, exclude, repeats)
            if (found := log_det(B, rows)) > volume + 1e-9:
                best, volume = rows, found
    best[include.size :].sort()
    worst = variances(B, whiten(B, best)[0])[allowed].max()
    return Design(best, log_det(matrix, best), min(r / (k * worst), 1.0), row_labels(A, best))
