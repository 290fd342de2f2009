"""Exact k-DPP sampling: a set J comes up with probability proportional to det K[J, J].

It draws k eigenvectors by the product of their eigenvalues, then rows by randomized pivoting.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal, get_lapack_funcs
from scipy.linalg.lapack import dstein

from colsel._base.arrays import Array, Indices, like, on_host, take
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import serial_blas
from colsel.linalg.qr import thin_svd
from colsel.operators.protocols import Described
from colsel.selection.request import Request
from colsel.selection.subspace import Remainder, pivot_on_rows, planned

RANDOM = True

_LARGEST = 12_000
"""The most columns whose every eigenvalue is found in a few minutes."""
_LEAST_TO_FACTOR = 600
"""With fewer columns, all the eigenvalues come sooner than a trial of the rank."""


def unfit(matrix: Described, request: Request) -> str | None:
    if request.k is None:
        return "draws a set of a given size, so it needs k"
    return None


def _draw_eigenvalues(remainder: Remainder, values: NDArray[np.float64], k: int) -> Indices:
    """k positions, by the product of their `values`. The sums of products are kept as logs."""
    positions = np.argsort(-values)[: remainder.rank(values)]
    logs = np.log(np.maximum(values[positions], np.finfo(float).tiny))
    # ends[l][i] is the total weight of the sets of l + 1 whose last member is i.
    ends = [logs]
    for _ in range(min(k, len(logs)) - 1):
        ends.append(logs + np.append(-np.inf, np.logaddexp.accumulate(ends[-1])[:-1]))

    # Draw the last member, then the last of the others, each by the Gumbel maximum.
    drawn = [len(logs)]
    for weights in reversed(ends):
        noisy = weights[: drawn[-1]] + remainder.rng.gumbel(size=drawn[-1])
        drawn.append(int(noisy.argmax()))
    return positions[drawn[1:]]


def _from_factor(remainder: Remainder, k: int) -> Array | None:
    """The drawn eigenvectors by way of a Cholesky factor, if the rank turns out to be low."""
    # The trial may take a fraction of the eigenvalues' time, and more where it is the only way.
    share = 12 if remainder.n <= _LARGEST else 4
    most = min(remainder.n // share, 2**27 // remainder.n)
    if remainder.n < _LEAST_TO_FACTOR or most <= k:
        return None
    selection = remainder.pivoted(most)
    factor = take(selection.factor[:, len(remainder.residual.picks) :], remainder.live)
    if selection.stop_reason != "rank" or not factor.shape[1]:
        return None
    vectors, values, _ = thin_svd(factor)
    return take(vectors, _draw_eigenvalues(remainder, on_host(values) ** 2, k), axis=1)


def _from_tridiagonal(remainder: Remainder, diagonal: Array, beside: Array, k: int) -> Array:
    """Inverse iteration finds the drawn vectors, unless it could not tell them from neighbours."""
    n = len(diagonal)
    values = eigh_tridiagonal(diagonal, beside, eigvals_only=True, lapack_driver="sterf")
    drawn = np.sort(_draw_eigenvalues(remainder, values, k))
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    if min(gaps[drawn].min(), gaps[drawn + 1].min()) > 1e-10 * values[-1]:
        one_block = np.ones(n, np.intc), np.full(n, n, np.intc)
        vectors, failed = dstein(diagonal, beside, values[drawn], *one_block)
        if not failed:
            return vectors
    require_memory(16 * n * n, f"every eigenvector of {n:,} columns", "use method='arp'")
    return eigh_tridiagonal(diagonal, beside)[1][:, drawn]


def _from_matrix(remainder: Remainder, k: int) -> Array:
    """The drawn eigenvectors. Only they are carried back from the tridiagonal form."""
    n = remainder.n
    if n > _LARGEST:
        raise InputError(
            f"method='dpp' needs every eigenvalue, which is too slow for {n:,} columns of high "
            f"rank (the limit is {_LARGEST:,}); these draw diverse sets too: arp, rpcholesky"
        )
    K = on_host(remainder.dense)
    if n < 200:
        values, vectors = np.linalg.eigh(K)
        return like(vectors[:, _draw_eigenvalues(remainder, values, k)], remainder.reference)
    names = ("hetrd", "unmqr") if K.dtype.kind == "c" else ("sytrd", "ormqr")
    reduce, carry_back = get_lapack_funcs(names, (K,))
    reflectors, diagonal, beside, scalars, _ = reduce(K.T, lower=True, lwork=16 * n)
    drawn = _from_tridiagonal(remainder, diagonal, beside, k).astype(K.dtype)
    # The reflectors leave the first row alone, and are stored as those of a QR of the rest.
    drawn[1:] = carry_back("L", "N", reflectors[1:, :-1], scalars, drawn[1:], 64 * (n + 65))[0]
    return like(drawn.conj(), remainder.reference)


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    # Idle threads of NumPy's BLAS and of SciPy's would spin against each other.
    with serial_blas():
        vectors = _from_factor(remainder, k)
    if vectors is None:
        vectors = _from_matrix(remainder, k)
    with serial_blas():
        return pivot_on_rows(vectors, remainder.rng)
