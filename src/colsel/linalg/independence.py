"""Tell the columns that add a direction from those that the earlier ones span."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, adjoint, beside, epsilon, on_host
from colsel.linalg.qr import invert_upper, thin_qr

NOISE = 8
"""What is left of a column is rounding error if it is under this many eps times its terms."""


def independent_qr(C: Array) -> tuple[Array, NDArray[Any], NDArray[np.bool_]]:
    """C[:, kept] = QR and `kept`, without each column that the earlier ones span.

    The terms of a column are itself and the multiples of the earlier ones that fit it best. What QR
    leaves of a spanned column grows with them and with the number of rows, and depends on the BLAS.
    So a doubtful column is subtracted from its fit entry by entry, which takes no long sums.
    """
    m, k = C.shape
    eps = epsilon(C)
    Q, R = thin_qr(C)
    lengths = np.hypot.reduce(abs(R), axis=0)
    divisors = np.where(lengths > 0, lengths, 1)
    units = R / divisors
    doubt = (4 * NOISE + m / 4) * eps

    # The leading columns that are independent beyond doubt.
    rank = _leading(abs(units.diagonal()) > doubt)
    with np.errstate(all="ignore"):
        leading = invert_upper(units[:rank, :rank])
        rank = _leading(np.linalg.norm(leading, axis=0) * doubt < 1)
    kept = np.arange(k) < rank
    if rank == k:
        return Q, R, kept

    # The others, one by one. Row t of `basis` is the combination `inverse[:, t]` of unit columns.
    basis = np.eye(len(R), dtype=R.dtype)
    inverse = np.zeros((k, len(R)), R.dtype)
    inverse[:rank, :rank] = leading[:rank, :rank]
    for j in range(rank, k):
        rows = basis[:rank]
        inside = rows.conj() @ units[:, j]
        rest = units[:, j] - inside @ rows
        rest -= (rows.conj() @ rest) @ rows
        length = np.linalg.norm(rest)
        weights = -(inverse[:, :rank] @ inside)
        weights[j] = 1
        terms = np.linalg.norm(weights)
        left = length / terms
        if NOISE * eps < left < doubt:
            scaled = weights * (lengths[j] / terms) / divisors
            direct = C @ beside(scaled[:, None], C)
            spanned = rows.T @ (rows.conj() @ on_host(adjoint(Q) @ direct))
            direct = direct - Q @ beside(spanned, Q)
            left = np.linalg.norm(on_host(direct) / lengths[j])
        kept[j] = rank < len(R) and left > NOISE * eps
        if kept[j]:
            basis[rank] = rest / length
            inverse[:, rank] = weights / length
            rank += 1
    if kept.all():
        return Q, R, kept
    return Q @ beside(basis[:rank].T, Q), np.triu(basis[:rank].conj() @ R[:, kept]), kept


def _leading(flags: NDArray[np.bool_]) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
