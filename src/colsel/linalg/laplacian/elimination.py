"""Dense elimination of graph Laplacians without subtraction (Grassmann, Taksar and Heyman).

A Laplacian is given by its non-negative `weights` and each state's `leak` to ground. Each pivot is
the sum of a row's weights and its leak, so every entry keeps its relative accuracy however many
decades the weights span. The diagonal of `weights` is never read.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dtrtri

from colsel._base.types import Floats

SmallInverse = Callable[[Floats, Floats], Floats]

LAPACK_STATES = 127
"""On more states SciPy's BLAS would start its threads, which then spin against NumPy's."""
_UNBLOCKED = 32
_DRIFT = 2e-13


def checked_cholesky(weights: Floats, leak: Floats) -> tuple[Floats, NDArray[np.bool_]] | None:
    """LAPACK's lower factor and which rows are not empty; or None if its pivots have lost digits.

    Only the pivots of a Cholesky factorization subtract. The factor itself tells what each would
    be without subtraction, and their relative errors may sum to `_DRIFT`.
    """
    work, ones = np.negative(weights, order="C"), np.ones(len(leak))
    diagonal = work.ravel()[:: len(leak) + 1]
    diagonal[:] = 0
    totals = leak - work @ ones
    empty = totals == 0
    diagonal[:] = totals + empty
    lower, failed = dpotrf(work.T, lower=True, overwrite_a=True)
    if failed:
        return None
    excess = ones @ lower - dtrsv(lower, leak + empty, lower=True)
    return (lower, ~empty) if abs(excess / lower.diagonal()).sum() <= _DRIFT else None


def _gauss_jordan(weights: Floats, leak: Floats) -> Floats:
    """The inverse, a state at a time. The weights need not be symmetric."""
    work = np.column_stack([weights, leak])
    for i, row in enumerate(work):
        pivot, column = np.add.reduce(row[i + 1 :]), work[:, i, None].copy()
        work[:, i] = column[i] = 0
        row[i] = 1
        row *= 1 / pivot if pivot else 0
        work += column * row
    return work[:, :-1]


def invert_in_place(weights: Floats, leak: Floats) -> None:
    """Overwrite `weights` with the inverse Laplacian. A state with no weight or leak gets zeros."""
    n = len(leak)
    if n <= LAPACK_STATES and (found := checked_cholesky(weights, leak)):
        root = dtrtri(found[0], lower=True, overwrite_c=True)[0]
        weights[:] = root.T @ (root * found[1])
        return
    if n <= _UNBLOCKED:
        weights[:] = _gauss_jordan(weights, leak)
        return
    half = n // 2
    panel, rest = weights[:half], weights[half:, half:]
    fill, leaked = eliminate_panel(panel, leak[:half])
    rest += fill
    invert_in_place(rest, leak[half:] + leaked)
    invert_panel(panel, rest)
    weights[half:, :half] = panel[:, half:].T


def eliminate_panel(panel: Floats, leak: Floats) -> tuple[Floats, Floats]:
    """Eliminate a group of states, whose rows `panel` hold weights [among them | to the rest].

    The panel becomes [the group's inverse | the chance of leaving it for each other state].
    Returns the weights and the leak that the other states gain.
    """
    width = len(panel)
    inverse, outward = panel[:, :width], panel[:, width:]
    invert_in_place(inverse, leak + outward.sum(axis=1))
    shares = inverse @ outward
    fill = outward.T @ shares
    outward[:] = shares
    return fill, leak @ shares


def invert_panel(panel: Floats, rest: Floats) -> None:
    """Turn an eliminated panel into its rows of the inverse, given the inverse on the `rest`."""
    width = len(panel)
    across = panel[:, width:] @ rest
    panel[:, :width] += across @ panel[:, width:].T
    panel[:, width:] = across


def invert_two_sided(weights: Floats, leak: Floats, small: SmallInverse = _gauss_jordan) -> None:
    """`invert_in_place` for weights that are not symmetric, with `small` for the least blocks."""
    if len(leak) <= _UNBLOCKED:
        weights[:] = small(weights, leak)
        return
    half = len(leak) // 2
    panel = weights[:half]
    inward = weights[half:, :half]
    rest = weights[half:, half:]
    fill, leaked = eliminate_two_sided(panel, inward, leak[:half], small)
    rest += fill
    invert_two_sided(rest, leak[half:] + leaked, small)
    finish_two_sided(panel, inward, rest)


def eliminate_two_sided(
    panel: Floats, inward: Floats, leak: Floats, small: SmallInverse
) -> tuple[Floats, Floats]:
    """`eliminate_panel`, where the weights `inward` from the other states are their own.

    They become the time that each of those states sends into each state of the group.
    """
    width = len(panel)
    inverse = panel[:, :width]
    outward = panel[:, width:]
    invert_two_sided(inverse, leak + outward.sum(axis=1), small)
    outward[:] = inverse @ outward
    fill = inward @ outward
    inward[:] = inward @ inverse
    return fill, inward @ leak


def finish_two_sided(panel: Floats, inward: Floats, rest: Floats) -> None:
    """`invert_panel`, which also turns `inward` into the group's columns of the inverse."""
    width = len(panel)
    across = panel[:, width:] @ rest
    panel[:, :width] += across @ inward
    panel[:, width:] = across
    inward[:] = rest @ inward


def graded_factor(weights: Floats, mass: Floats) -> Floats:
    """B with B Bᵀ = M^(-1/2) Δ M^(-1/2), for the Laplacian Δ with no leak and M = diag(`mass`).

    The fastest state is eliminated first, so B is a well-conditioned matrix times a diagonal one,
    and a Jacobi SVD finds all its singular values to high relative accuracy.
    """
    n = len(mass)
    work, states, factor = np.array(weights), np.arange(n), np.zeros((n, n))
    for step in range(n):
        np.fill_diagonal(work, 0)
        totals = work.sum(axis=1)
        i = int((totals / mass[states]).argmax())
        if not totals[i]:
            return factor[:, :step] / np.sqrt(mass)[:, None]
        column = work[i] / np.sqrt(totals[i])
        factor[states, step] = -column
        factor[states[i], step] = np.sqrt(totals[i])
        work[i], column[i], states[i] = work[-1], column[-1], states[-1]
        work[:, i] = work[:, -1]
        work, column, states = work[:-1, :-1], column[:-1], states[:-1]
        work += column[:, None] * column
    raise AssertionError("the last state has no neighbour left")
