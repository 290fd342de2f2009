"""Columns, singular vectors and ranks to a precision that holds in the 2-norm too."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, beside, epsilon, to_host
from colsel._base.stopping import at_most
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.stage import Picked
from colsel.decompositions.svd import SVD, decompose
from colsel.linalg.condense import EXTRA, condense, low_rank_rows
from colsel.linalg.krylov.spectral_norm import Product, spectral_norm
from colsel.linalg.products import Products
from colsel.linalg.qr import singular_values
from colsel.linalg.svd import numerical_rank
from colsel.selection.request import checked_request

Matrix = NDArray[Any]

_MORE_DIGITS = 1.04
"""Columns are first picked to `eps` to this power. If the values fall geometrically, that takes 4%
more of them, and mostly meets `eps` in the 2-norm with no second round."""
_CHECK_STEPS = 12
_CHECK_MARGIN = 1.05
"""Twelve Lanczos steps come within this factor of a norm, even on a flat spectrum."""
_LEAST_EPS = 1e-14
"""Rounding errors hide a smaller residual from products."""
_FIRST_WIDTH = 32
_RANK_PROBES = 4
"""A rank is first sought in a sketch of this width, with so many probes of what it leaves out."""


def plain_picks(A: Products, k: int | None, tol: float | None, rng: Any) -> Picked:
    """The default selection of `k` columns, or to a Frobenius error `tol`."""
    return pick_columns(A, checked_request(A.shape[1], k, tol=tol, rng=rng))


def _restricted_norm(A: Products, restrict: Product, adjoint: Product, rng: Any) -> float:
    """‖AP‖₂ from below, where `restrict` is the product with P and `adjoint` that with Pᴴ."""

    def forward(x: Matrix) -> Matrix:
        return to_host(A.right(beside(restrict(x)[None], A.reference)))[0]

    def backward(y: Matrix) -> Matrix:
        return adjoint(to_host(A.left(beside(y[None], A.reference)))[0])

    return spectral_norm(A.shape, forward, backward, _CHECK_STEPS, rng)


def _overshoot(A: Products, indices: Indices, X: Matrix, allowed: float, rng: Any) -> float:
    """‖A − A[:, indices] @ X‖₂ over what is `allowed`. The residual is A(I − SX), where S picks."""

    def restrict(x: Matrix) -> Matrix:
        result = x.astype(X.dtype)
        result[indices] -= X @ x
        return result

    def adjoint(y: Matrix) -> Matrix:
        return y - (y[indices].conj() @ X).conj()

    return _CHECK_MARGIN * _restricted_norm(A, restrict, adjoint, rng) / allowed


def columns_to_precision(A: Products, eps: float, rng: np.random.Generator) -> Picked:
    """Pick to a Frobenius error, and go on to smaller ones until `eps` holds in the 2-norm."""
    picked = plain_picks(A, None, eps**_MORE_DIGITS, rng)
    if not len(picked.indices):
        return picked
    # What one pick captures is a lower bound on ‖A‖₂, and costs nothing.
    gains = -np.diff(np.append(1, picked.errors) ** 2)
    eps = max(eps, _LEAST_EPS)
    if at_most(picked.error) <= eps * math.sqrt(gains.max()):
        return picked

    allowed = eps * _restricted_norm(A, np.asarray, np.asarray, rng)
    while picked.stop_reason == "tol" and at_most(picked.error) * picked.norm > allowed:
        overshoot = _overshoot(A, picked.indices, to_host(picked.coefficients), allowed, rng)
        if overshoot <= 1:
            break
        picked = plain_picks(A, None, picked.error * _tightening(overshoot), rng)
    return picked


def _tightening(overshoot: float) -> float:
    """By how much to lower the Frobenius error for a 2-norm that is `overshoot` times too large."""
    return 0.8 / overshoot  # a little more than in proportion, so that one more round is enough


def truncated_svd(
    A: Products,
    k: int | None,
    eps: float,
    accuracy: float,
    rng: np.random.Generator,
    may_condense: bool,
) -> tuple[Matrix, Matrix, Matrix]:
    """U, s and Vh on the host and unscaled: of rank `k` at most, or else to the precision `eps`."""
    found: Any = None
    if may_condense and A.is_dense:
        found = _low_rank_svd(A, k, eps)
    if found is None and k is None:
        found = _svd_to_precision(A, eps, accuracy, rng)
    if found is None:
        found = decompose(A, k, None, accuracy, rng)
    U, values, Vh = map(to_host, found)
    return U, values / A.scale, Vh


def _svd_to_precision(A: Products, eps: float, accuracy: float, rng: np.random.Generator) -> SVD:
    """Truncate at a Frobenius error, and go on to smaller ones until `eps` holds in the 2-norm."""
    found = decompose(A, None, eps, accuracy, rng)
    while found.stop_reason == "tol" and found.error < 1:
        # The first value left out is at most the last one kept, and at most the Frobenius error.
        values = to_host(found.s)
        allowed = max(eps, _LEAST_EPS) * values[0]
        norm = np.linalg.norm(values) / math.sqrt(1 - found.error**2)
        if min(values[-1], at_most(found.error) * norm) <= allowed:
            break
        outside = partial(_outside, to_host(found.Vh))
        overshoot = _CHECK_MARGIN * _restricted_norm(A, outside, outside, rng) / allowed
        if overshoot <= 1:
            break
        found = decompose(A, None, found.error * _tightening(overshoot), accuracy, rng)
    return found


def _outside(Vh: Matrix, x: Matrix) -> Matrix:
    """(I − VVᴴ)x."""
    return x - ((Vh @ x).conj() @ Vh).conj()


def _low_rank_svd(A: Products, k: int | None, eps: float) -> tuple[Matrix, ...] | None:
    """U, s and Vh from a few combinations of the rows, if those hold all that matters."""
    if (k or 0) > min(A.shape):
        return None
    found = low_rank_rows(A, k, None if k else eps)
    if found is None:
        return None
    Q, rows = map(to_host, found)
    V, values, Uh = np.linalg.svd(rows[:-EXTRA].T, full_matrices=False)
    rank = min(numerical_rank(values, epsilon(Q)), k or len(values))
    if k is None and rank:
        # The errors at rank 1, 2, … What the rows leave out is estimated, so it counts three times.
        unseen = 3 * np.linalg.norm(rows[-EXTRA:])
        frobenius = np.hypot.accumulate([unseen, *values[:0:-1]])[::-1]
        spectral = np.hypot(unseen, np.append(values[1:], 0))
        met = (frobenius <= eps * (A.norm or 0)) & (spectral <= eps * values[0])
        if not met[-1]:
            return None
        rank = min(rank, 1 + int(np.argmax(met)))
    return Q @ Uh[:rank].T, values[:rank], V[:, :rank].T


def extended_basis(basis: Matrix, k: int) -> Matrix:
    """Orthonormal columns, with more added until there are k."""
    rank = basis.shape[1]
    return np.hstack([basis, np.linalg.qr(np.pad(basis, [(0, 0), (0, k - rank)]))[0][:, rank:]])


def rank_to_precision(A: Products, eps: float, rng: np.random.Generator) -> int:
    """How many singular values are over `eps` times the largest, from ever wider sketches."""
    short = min(A.shape)
    eps = max(eps, 1e-15)  # smaller values are rounding errors
    width = _FIRST_WIDTH
    while not (A.is_dense and 3 * width > short):
        rows = to_host(condense(A, width, _RANK_PROBES, rng)[1])
        values = singular_values(rows[:-_RANK_PROBES])
        rank = int(np.count_nonzero(values > eps * values[0]))
        # The sketch has seen them all if it is three times as wide, or leaves out too little.
        left_out = np.linalg.norm(rows[-_RANK_PROBES:])
        if width >= short or 3 * rank < width or left_out <= eps * values[0]:
            return rank
        width *= 3
    values = singular_values(to_host(A.stored))
    return int(np.count_nonzero(values > eps * values[0]))
