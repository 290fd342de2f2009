"""Discrete empirical interpolation: pick where the next leading vector is worst interpolated.

Those are the pivots of Gaussian elimination with partial pivoting on the vectors.
"""

import numpy as np

from colsel._base.arrays import Indices, on_host
from colsel.selection.subspace import Remainder, planned


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    vectors = on_host(remainder.eigenpairs(k)[1])
    if vectors.dtype.kind == "f":
        from colsel.linalg.volume.square import lu_pivots, one_pool

        with one_pool(vectors):
            return lu_pivots(vectors)
    # LAPACK pivots on |re| + |im|, which would make the picks depend on the vectors' phases.
    rows = np.array(vectors.T, order="C")
    picks = []
    for step, row in enumerate(rows):
        j = int(abs(row).argmax())
        picks.append(j)
        later = rows[step + 1 :]
        later -= np.outer(later[:, j] / row[j], row)
    return np.array(picks, np.intp)
