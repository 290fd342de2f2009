"""The compactly supported RBF kernel, whose matrix is sparse."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, is_complex, squared_norms, to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles
from colsel.operators.kernel import Kernel

_TREE_FEATURES = 10
"""The most features for which a k-d tree finds near pairs sooner than products do."""

Pairs = tuple[Indices, Indices, Array]
"""The two ends of each near pair of points, once, and their distance."""


def _require_room(n: int, count_near: Callable[[slice], Array]) -> None:
    per_row = n if n <= 2048 else count_near(slice(None, None, n // 100)).mean()
    require_memory(
        48 * n * per_row,
        f"a compact kernel with about {per_row:,.0f} entries a row",
        "lower sigma or cutoff, or use colsel.Kernel, which stores nothing",
    )


def _pairs_by_tree(points: Array, reach: float) -> Pairs:
    from scipy.spatial import KDTree

    tree = KDTree(points, balanced_tree=False)
    _require_room(
        tree.n, lambda some: tree.query_ball_point(points[some], reach, return_length=True)
    )
    i, j = tree.query_pairs(reach, output_type="ndarray").T

    def squares(part: slice) -> Array:
        return squared_norms(points.take(i[part], axis=0) - points.take(j[part], axis=0), 1)

    return i, j, np.sqrt(np.concatenate(thread_map(squares, tiles(len(i) or 1, 2**16))))


def _pairs_by_products(points: Array, reach: float) -> Pairs:
    """With many features a tree prunes nothing, and matrix products give exp(−r) sooner."""
    kernel = Kernel(points, "matern", nu=0.5, length_scale=1.0)
    least = math.exp(-reach)
    _require_room(kernel.n, lambda some: (kernel.block(some, slice(None)) > least).sum(axis=1))

    def strip(rows: slice) -> Pairs:
        block = kernel.block(rows, slice(rows.stop))
        i, j = np.divmod(np.flatnonzero(block > least), rows.stop)
        i, j = (x[j < i + rows.start] for x in (i, j))
        return i + rows.start, j, -np.log(block[i, j])

    i, j, r = map(np.concatenate, zip(*thread_map(strip, tiles(kernel.n, 64)), strict=True))
    return i, j, r


def compact_rbf(X: Any, sigma: float = 1.0, *, cutoff: float | None = None) -> Any:
    """The sparse kernel matrix exp(−r²/σ²)·max(0, 1 − r/cutoff)^⌈(d+1)/2⌉, in CSR form.

    The power makes it positive semidefinite for points with d features. Pass it to `nystrom`,
    `sketch_nystrom` or `compare` like any sparse matrix.

    Args:
        X: The points, one to a row.
        sigma: The bandwidth σ.
        cutoff: The distance r from which the kernel is zero; 3σ by default.

    Examples:
        >>> from colsel.operators.compact import compact_rbf
        >>> compact_rbf([[0.0], [1.0], [9.0]]).toarray()[0].round(3)
        array([1.   , 0.245, 0.   ])
    """
    from scipy import sparse

    X = to_host(as_matrix(X, "X"))
    require_finite(X, "X")
    if is_complex(X):
        X = np.hstack([X.real, X.imag])
    for name, value in (("sigma", sigma), ("cutoff", sigma if cutoff is None else cutoff)):
        if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a positive number, not {value!r}")
    reach = 3.0 if cutoff is None else cutoff / sigma
    points = (X.astype(float) - np.median(X[:: len(X) // 16 + 1], axis=0)) / sigma
    n = len(X)
    power = X.shape[1] // 2 + 1
    near_pairs = _pairs_by_tree if X.shape[1] <= _TREE_FEATURES else _pairs_by_products
    i, j, r = near_pairs(points, reach)
    values = np.exp(-r * r) * (1 - r / reach).clip(min=0) ** power
    # The sum with the transpose doubles the diagonal, and drops zeros.
    own = np.arange(n)
    kind = np.int32 if 2 * len(r) + n < 2**31 else np.int64
    ends = tuple(np.concatenate([x, own], dtype=kind) for x in (i, j))
    half = sparse.csr_array(
        (np.concatenate([values, np.full(n, 0.5)], dtype=X.dtype), ends), (n, n)
    )
    return half + half.T
