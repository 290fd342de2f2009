"""The spectral embedding of a graph whose weights are all at hand, dense or sparse.

For weights W with no diagonal and degrees D, it consists of the f with Wf = θDf and fᵀDf = 1 that
have the largest θ. They are found as √D f, the eigenvectors of M = W / √(DD).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from colsel._base.arrays import is_sparse
from colsel._base.threads import serial_blas
from colsel._base.types import Floats
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.laplacian import Laplacian

_SHIFT = 1e-9
"""Added to the normalized Laplacian I − M before it is inverted."""
_ACCURACY = 1e-11
"""Of the eigenvalues of I + M, whose differences may be far smaller than they are."""
_INVERSE_ACCURACY = 1e-8
_LEAST_DEGREE = 1e-12
"""This share of the median degree is added to every one, so that dividing by it is safe."""
_WEAK_DEGREE = 1e-4
"""Below this share of the median degree, dividing by it magnifies the eigenvectors' errors."""
_CROWD = 8
"""With more unwanted eigenvalues than this near one, a factorization beats products alone."""


class GraphEmbedding(NamedTuple):
    """The functions f as columns, and the eigenvalues 1 − θ of the normalized Laplacian, rising."""

    coordinates: Floats
    cuts: Floats


def graph_embedding(W: Any, count: int) -> GraphEmbedding:
    """The first `count` functions, for symmetric weights that are not negative, nor all zero.

    `W` has a zero diagonal. It is overwritten if dense, and has sorted indices if CSR.
    """
    degrees = W.sum(axis=1)
    typical = np.median(degrees[degrees > 0])
    padded = degrees + max(_LEAST_DEGREE * typical, np.finfo(float).tiny)
    weak = np.flatnonzero((degrees > 0) & (degrees < _WEAK_DEGREE * typical))
    weak_rows = W[weak]

    if is_sparse(W):
        solve = partial(_sparse_eigenpairs, padded=padded, count=count)
        cuts, vectors = Laplacian(W).attempt(solve)
    else:
        cuts, vectors = _dense_eigenpairs(W, padded, count)

    # An outlier takes the mean of its neighbours, as the eigenvalue equation says for θ near one.
    coordinates = vectors / np.sqrt(padded)[:, None]
    coordinates[degrees == 0] = 0
    coordinates[weak] = weak_rows @ coordinates / degrees[weak, None]
    return GraphEmbedding(coordinates, cuts)


def _dense_eigenpairs(W: Floats, padded: Floats, count: int) -> tuple[Floats, Floats]:
    n = len(W)
    scales = 1 / np.sqrt(padded)
    W *= scales
    W *= scales[:, None]

    # Σθ² bounds how many eigenvalues lie near one, where Lanczos cannot soon tell them apart.
    if np.vdot(W, W) <= count + _CROWD:
        np.fill_diagonal(W, 1)
        values, vectors = leading_eigenpairs(W, count, accuracy=_ACCURACY)
        return 2 - values, vectors

    # The factorization cannot fail, since D − W is diagonally dominant.
    np.negative(W, out=W)
    np.fill_diagonal(W, 1 + _SHIFT)
    with serial_blas():
        factor = cho_factor(W.T, lower=True, overwrite_a=True, check_finite=False)
        return _by_inverse(partial(cho_solve, factor, check_finite=False), n, count)


def _sparse_eigenpairs(laplacian: Laplacian, padded: Floats, count: int) -> tuple[Floats, Floats]:
    W = laplacian.weights
    if laplacian.dense:
        return _dense_eigenpairs(W.toarray(), padded, count)
    roots = np.sqrt(padded)[:, None]
    if laplacian.exact:
        shift = (padded - laplacian.degrees).clip(min=0) + _SHIFT * padded
        solver = laplacian.grounded(np.empty(0, np.intp), shift)
        return _by_inverse(lambda block: roots * solver.solve(roots * block), laplacian.n, count)

    # A factor fills in where the graph is well connected, and there products converge soon.
    def product(block: Floats) -> Floats:
        return block + W @ (block / roots) / roots

    values, vectors = leading_eigenpairs(product, count, n=laplacian.n, accuracy=_ACCURACY)
    return 2 - values, vectors


def _by_inverse(solve: Callable[[Floats], Floats], n: int, count: int) -> tuple[Floats, Floats]:
    """The least eigenpairs of I − M, from products with its shifted inverse."""
    values, vectors = leading_eigenpairs(solve, count, n=n, accuracy=_INVERSE_ACCURACY)
    return 1 / values - _SHIFT, vectors
