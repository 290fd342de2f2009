"""Maxvol on the k leading vectors, which suits a matrix of any shape and rank."""

from colsel._base.arrays import Indices, on_host, take
from colsel.selection.subspace import Remainder, planned, weighted


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    from scipy.linalg import qr

    from colsel.linalg.volume.square import dominant_rows, one_pool

    values, vectors = remainder.eigenpairs(k)
    rows = dominant_rows(vectors, tol=1.01).rows
    # Maxvol gives a set. The largest pivots go first, so that its leading picks are good too.
    picked = on_host(weighted(take(vectors, rows), values))
    with one_pool(vectors):
        return rows[qr(picked.T, mode="r", pivoting=True)[1]]
