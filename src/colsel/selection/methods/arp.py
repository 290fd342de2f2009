"""Adaptive randomized pivoting: draw rows of the k leading vectors V by their residual norms.

A set J comes up with probability |det V[J]|², and the expected error is at most k + 1 times that
of the best approximation of rank k.
"""

from colsel._base.arrays import Indices
from colsel.selection.subspace import Remainder, pivot_on_rows, planned

RANDOM = True


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    return pivot_on_rows(remainder.eigenpairs(k)[1], remainder.rng)
