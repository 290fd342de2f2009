"""The compactly supported RBF kernel, whose matrix is sparse."""

import math
import numbers
from typing import Any

import numpy as np

from colsel._base.arrays import is_complex, to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.interrupts import interruptible
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles


@interruptible
def compact_rbf(X: Any, sigma: float = 1.0, *, cutoff: float | None = None) -> Any:
    """The sparse kernel matrix exp(−r²/σ²)·max(0, 1 − r/cutoff)^⌈(d+1)/2⌉, in CSR form.

    The power makes it positive semidefinite for points with d features. Pass it to `nystrom`,
    `sketch_nystrom` or `compare` like any sparse matrix.

    Args:
        X: The points, one to a row.
        sigma: The bandwidth σ.
        cutoff: The distance r from which the kernel is zero; 3σ by default.
    """
    from scipy import sparse
    from scipy.spatial import KDTree

    X = to_host(as_matrix(X, "X"))
    require_finite(X, "X")
    if is_complex(X):
        X = np.hstack([X.real, X.imag])
    for name, value in (("sigma", sigma), ("cutoff", sigma if cutoff is None else cutoff)):
        if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a positive number, not {value!r}")
    reach = 3.0 if cutoff is None else cutoff / sigma
    points = (X.astype(float) - np.median(X[:: len(X) // 256 + 1], axis=0)) / sigma
    n, power, tree = len(X), X.shape[1] // 2 + 1, KDTree(points)
    per_row = tree.query_ball_point(points[:: n // 100 + 1], reach, return_length=True).mean()
    require_memory(
        2 * n * per_row * (X.itemsize + 8),
        f"a compact kernel with about {per_row:,.0f} entries a row",
        "lower sigma or cutoff, or use colsel.Kernel, which stores nothing",
    )
    order = tree.indices  # neighbours in this order are close, so a strip meets few nodes

    def strip(rows: slice) -> Any:
        near = KDTree(points[order[rows]])
        pairs = near.sparse_distance_matrix(tree, reach, output_type="ndarray")
        r = pairs["v"]
        values = (np.exp(-r * r) * (1 - r / reach).clip(min=0) ** power).astype(X.dtype)
        return sparse.csr_array((values, (pairs["i"], pairs["j"])), (near.n, n))

    strips = thread_map(strip, tiles(n, int(np.clip(2**19 / per_row, 16, 4096))))
    K = sparse.vstack(strips, format="csr")
    del strips
    K = K[np.argsort(order)]
    K.eliminate_zeros()
    return K
