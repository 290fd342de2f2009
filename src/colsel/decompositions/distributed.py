"""Decompositions of row-partitioned Dask arrays, each reduced to the in-memory one.

Tall factors come back as lazy Dask arrays, and the client holds nothing of their length.
"""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from colsel._base.arrays import Array, adjoint
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel.decompositions.cx import CX, cx
from colsel.decompositions.nystrom import Nystrom
from colsel.decompositions.svd import SVD, svd
from colsel.linalg.qr import invert_upper
from colsel.operators.cluster import DaskShards
from colsel.operators.features import embed, fixed_kernel
from colsel.operators.kernel import Kernel
from colsel.operators.triangle import triangular_factor
from colsel.selection.landmarks import select_landmarks
from colsel.selection.loop import Options


def nystrom_on_cluster(K: Kernel, k: int | None, **options: Unpack[Options]) -> Nystrom:
    """Select on weighted samples, between passes that give every row's exact residual."""
    if options.pop("scores", "auto") not in ("auto", "sampled"):
        raise InputError("a kernel of Dask points serves only scores='sampled'")
    shards = DaskShards(K.X)
    kernel_of = fixed_kernel(K.kernel, K.parameters)
    # Smaller samples leave over 5% more error than selection on all the rows, on narrow kernels.
    found = select_landmarks(shards, kernel_of, k, measure=True, rows_each=8, **options)  # type: ignore[misc]
    indices = found.features.centres.indices
    assert indices is not None and found.error is not None and found.errors is not None
    factor = embed(shards, found.features, len(indices))
    return Nystrom(indices, factor, float(found.error), found.errors, found.stop_reason)


def cx_on_cluster(A: Any, k: int | None, axis: int, **options: Unpack[Options]) -> CX:
    """With A = QR, the picks, coefficients and error of A are those of R."""
    if axis == 0:
        raise InputError(
            "cx picks the columns of a Dask array; colsel.nystrom(colsel.Kernel(A, 'linear'), k) "
            "picks its rows"
        )
    shards = DaskShards(A)
    check_size(k, options.get("tol"), shards.shape[1])
    found = cx(triangular_factor(shards), k, **options)
    labels = np.asarray(A.columns)[found.indices] if hasattr(A, "columns") else None
    return replace(found, skeleton=shards.X[:, found.indices], labels=labels)


def svd_on_cluster(A: Any, k: int | None, tol: float | None, rng: Any) -> SVD:
    """With A = QR, the values and right vectors of A are those of R, and U = AV/s."""
    shards = DaskShards(A)
    check_size(k, tol, min(shards.shape), "singular values")
    found = svd(triangular_factor(shards), k, tol=tol, accuracy=0.0, rng=rng)
    return replace(found, U=_left_vectors(shards.X, found.s, found.Vh))


def _left_vectors(A: Array, values: Array, Vh: Array) -> Array:
    U = (A @ adjoint(Vh)) / values
    if not len(values) or values[-1] > 1e-2 * values[0]:
        return U
    # Dividing by a small value magnifies rounding errors, which one more pass takes out.
    R = triangular_factor(DaskShards(U))
    return U @ (invert_upper(R) * np.sign(R.diagonal())).astype(U.dtype)
