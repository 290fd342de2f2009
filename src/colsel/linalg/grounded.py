"""Dense elimination of graph Laplacians without subtraction (Grassmann, Taksar and Heyman).

A Laplacian is given by its non-negative `weights` and each state's `leak` to ground. Each pivot is
the sum of a row's weights and its leak, so every entry keeps its relative accuracy however many
decades the weights span. The diagonal of `weights` is never read.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_UNBLOCKED = 40
_LEAKY = 0.1
"""Where every row leaks this share, no pivot can cancel, and LAPACK is as accurate and faster."""


def invert_in_place(weights: Floats, leak: Floats) -> None:
    """Overwrite `weights` with the inverse Laplacian. A state with no weight or leak gets zeros."""
    n = len(leak)
    if n <= _UNBLOCKED:
        np.fill_diagonal(weights, 0)
        totals = weights.sum(axis=1) + leak
        if (leak >= _LEAKY * totals).all():
            weights *= -1
            np.fill_diagonal(weights, np.where(totals, totals, 1))
            weights[:] = np.linalg.inv(weights) * (totals > 0)
            return
        work = np.column_stack([weights, leak])
        for i, row in enumerate(work):
            pivot, column = np.add.reduce(row[i + 1 :]), work[:, i, None].copy()
            work[:, i] = column[i] = 0
            row[i] = 1
            row *= 1 / pivot if pivot else 0
            work += column * row
        weights[:] = work[:, :n]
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
