"""Q-DEIM: pivoted QR on the rows of the k leading vectors."""

from colsel._base.arrays import Indices
from colsel.selection.subspace import Remainder, pivot_on_rows, planned


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    return pivot_on_rows(remainder.eigenpairs(k)[1])
