"""Leverage sampling: draw without replacement by the squared row norms of k leading vectors."""

from colsel._base.arrays import Indices
from colsel.linalg.sampling import weighted_order
from colsel.selection.subspace import Remainder, leverage, planned

RANDOM = True


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    return weighted_order(leverage(remainder.eigenpairs(k)[1]), remainder.rng)
