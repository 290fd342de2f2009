"""Leverage sampling from a rough leading subspace, which takes few products beyond the first k."""

from colsel._base.arrays import Indices
from colsel.linalg.sampling import weighted_order
from colsel.selection.subspace import Remainder, leverage, planned

RANDOM = True


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    return weighted_order(leverage(remainder.eigenpairs(k, accuracy=0.3)[1]), remainder.rng)
