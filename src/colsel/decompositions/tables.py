"""A user's matrix as `cx` and `cur` work on it: checked, without times, and maybe standardized."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    epsilon,
    host_dtype,
    is_dask,
    is_sparse,
    like,
    namespace,
    on_host,
    squared_norms,
    squares,
    take,
)
from colsel._base.checks import as_matrix, require_finite
from colsel._base.clock import data_columns
from colsel._base.errors import InputError
from colsel._base.labelled import in_order_of, names_of, positions_by_name
from colsel._base.types import Floats
from colsel.decompositions.purposes import as_columns
from colsel.linalg.interpolation import column_norms, columns_of
from colsel.linalg.products import Products, as_products, dense_products


@dataclass(frozen=True, eq=False)
class Table:
    """`matrix` stands for `values`, or for (values − means) / deviations if it has `means`."""

    values: Array | None
    """The entries, or None for a `LinearOperator`."""
    matrix: Products
    """It has the same column geometry, but for a Dask array only a triangle's rows."""
    means: NDArray[Any] | None = None
    deviations: Any = None
    """The columns' standard deviations, with one for a constant column."""
    is_vector: bool = False
    spreads: NDArray[np.float64] | None = None
    """The columns' sums of squares about their means, if `matrix` cannot give them."""

    def columns(self, indices: Indices) -> Array:
        """The columns `indices`, in their own units."""
        if self.values is None:
            return columns_of(self.matrix, indices) / self.matrix.scale
        if is_dask(self.values):
            return self.values[:, indices]
        return columns_of(replace(self.matrix, stored=self.values), indices)

    def rows(self, indices: Indices) -> Array:
        """The rows `indices`, in their own units."""
        if self.values is None:
            return columns_of(self.matrix.transposed, indices).T / self.matrix.scale
        return take(self.values, indices)

    def sums_of_squares(self) -> tuple[Any, Any]:
        """Each column's sum of squares as it is fitted, and that about its mean; if known."""
        matrix = self.matrix
        if self.values is None or matrix.scale != 1:
            return None, None
        if self.means is not None:
            return self.spreads, self.spreads
        totals = on_host(column_norms(matrix, np.random.default_rng(0)))
        if self.spreads is not None:
            return totals, self.spreads
        rows = matrix.shape[0]
        sums = on_host(
            matrix.left(like(np.ones((1, rows), host_dtype(matrix.reference)), matrix.reference))
        )
        spreads = totals - squares(sums[0]) / rows
        noise = 4 * math.sqrt(rows) * epsilon(matrix.reference) * totals
        return totals, np.where(spreads > noise, spreads, 0.0)


def split_target(A: Any, target: Any) -> tuple[Any, list[int]]:
    """The values of a target, and the positions of the columns of `A` that it names."""
    is_name = isinstance(target, str)
    is_list = isinstance(target, list | tuple) and any(isinstance(x, str) for x in target)
    if not (is_name or is_list):
        return in_order_of(target, names_of(A, 0), "target"), []
    names = names_of(A, 1)
    if names is None:
        raise InputError(f"target={target!r} names columns, but A is not a DataFrame")
    named = positions_by_name(target, names, "target")
    return A[names[named[0]]] if is_name else A[list(names[named])], named


def table_of(A: Any, standardize: bool, target: Any = None) -> tuple[Table, Table | None]:
    """The tables of a user's matrix, and of a `target` if there is one."""
    if is_dask(A):
        return _on_cluster(A, standardize, target)
    if hasattr(A, "rmatmat"):
        if standardize:
            raise InputError("standardize needs the entries of A, which a LinearOperator lacks")
        table = Table(None, as_products(A))
    else:
        table = _stored(_without_times(A), standardize, "A")
    if target is None:
        return table, None
    B, is_vector = as_columns(target, table.matrix.shape[0], table.matrix.reference)
    return table, replace(_stored(B, standardize, "target"), is_vector=is_vector)


def _without_times(A: Any) -> Array:
    """The entries of `A`, with zeros for a DataFrame's column of times."""
    kept = data_columns(A)
    if kept is None:
        return as_matrix(A, "A")
    data = as_matrix(A.iloc[:, kept], "A")
    values = np.zeros(A.shape, data.dtype)
    values[:, kept] = data
    return values


def _stored(values: Array, standardize: bool, name: str) -> Table:
    if not standardize:
        return Table(values, as_products(values, name))
    return standardized_table(values, name)


def standardized_table(values: Array, name: str, weights: Floats | None = None) -> Table:
    """The table of a stored matrix in standard units.

    With positive `weights`, the means and variances are weighted, and each row of `matrix` is
    multiplied by the root of its weight, so that least squares on it is weighted least squares.
    """
    rows = values.shape[0]
    shares = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
    if is_sparse(values):
        require_finite(values, name)
        return _sparse_standardized(values, shares)
    xp = namespace(values)

    def centred(sizes: Array | None) -> tuple[Array, Floats, Floats]:
        # Taking out a row first is exact for a constant column, and spares the mean a large offset.
        Z = values - values[:1, :]
        if sizes is not None:
            Z /= sizes
        middle = like(shares, Z) @ Z
        Z -= middle
        if weights is not None:
            Z *= like(np.sqrt(rows * shares)[:, None], Z)
        lengths = np.sqrt(on_host(squared_norms(Z, 0)))
        return Z, on_host(middle), lengths

    # Lengths of ordinary size show that the entries are finite, and that no square left the range.
    with np.errstate(all="ignore"):
        Z, middle, lengths = centred(None)
    info = np.finfo(host_dtype(values))
    unusual = ~((lengths > float(info.tiny) ** 0.3) & (lengths < float(info.max) ** 0.3))
    sizes = np.ones(len(lengths))
    if unusual.any() and xp.any(take(Z, np.flatnonzero(unusual), axis=1) != 0):
        require_finite(values, name)
        sizes = on_host(xp.max(xp.abs(values - values[:1, :]), axis=0)).copy()
        sizes[sizes == 0] = 1
        Z, middle, lengths = centred(like(sizes, Z))

    Z *= like(_reciprocals(lengths, rows), Z)
    matrix = dense_products(Z, 1.0, math.sqrt(rows * np.count_nonzero(lengths)))
    means = on_host(values[0, :]) + middle * sizes
    return _standardized(values, matrix, means, lengths * sizes, rows)


def _reciprocals(lengths: NDArray[np.float64], rows: int) -> NDArray[np.float64]:
    """What brings centred columns of these `lengths` to unit variance. A constant one gets one."""
    return np.divide(math.sqrt(rows), lengths, out=np.ones(len(lengths)), where=lengths > 0)


def _standardized(values: Array, matrix: Products, means: Any, lengths: Any, rows: int) -> Table:
    with np.errstate(over="ignore"):
        spreads = lengths**2
    return Table(values, matrix, means, 1 / _reciprocals(lengths, rows), spreads=spreads)


def _sparse_standardized(values: Any, shares: Floats) -> Table:
    """The scaled columns stay sparse, and their means are taken out in each product."""
    from scipy.sparse import csc_array

    rows, n = values.shape
    S = values.tocsc()

    # Only a column that is mostly filled can have a mean that would cancel its digits. Those lose
    # their median, which adds few entries.
    filled = np.flatnonzero(shares @ (S != 0) > 0.5)
    origins = np.zeros(n, S.dtype)
    block = S[:, filled].toarray()
    order = np.argsort(block, axis=0)
    halfway = np.argmax(np.cumsum(shares[order], axis=0) > 0.5, axis=0)
    places = np.arange(len(filled))
    origins[filled] = block[order[halfway, places], places]
    S = (S - csc_array(np.ones((rows, 1), S.dtype)) @ csc_array(origins[None, :])).tocsc()
    sizes = abs(S).max(axis=0).toarray().ravel()
    sizes[sizes == 0] = 1
    S.data /= np.repeat(sizes, np.diff(S.indptr))

    middle = (shares @ S).astype(S.dtype)
    roots = np.sqrt(rows * shares).astype(S.dtype)
    S.data *= roots[S.indices]
    spreads = abs(S).power(2).sum(axis=0).astype(float) - rows * squares(middle)
    lengths = np.sqrt(spreads.clip(min=0))
    factors = _reciprocals(lengths, rows).astype(sizes.dtype)
    S.data *= np.repeat(factors, np.diff(S.indptr))
    norm = math.sqrt(rows * np.count_nonzero(lengths))
    matrix = as_products(S).shifted(roots[:, None], (middle * factors)[None, :], norm)
    return _standardized(values, matrix, origins + middle * sizes, lengths * sizes, rows)


def _on_cluster(A: Any, standardize: bool, target: Any) -> tuple[Table, Table | None]:
    """With [1, A, target] = QR, the picks, coefficients and error are those of the columns of R."""
    import dask.array as da

    from colsel.shards.cluster import DaskShards, row_partitioned
    from colsel.shards.triangle import triangular_factor

    X = DaskShards(A).X
    rows, n = X.shape
    parts = [da.ones((rows, 1), dtype=X.dtype, chunks=(X.chunks[0], 1)), X]
    is_vector = False
    if target is not None:
        B = row_partitioned(target, "target") if is_dask(target) else da.asarray(np.asarray(target))
        is_vector = B.ndim == 1
        if B.shape[0] != rows:
            raise InputError(f"target must have {rows} rows, but its shape is {B.shape}")
        parts.append(B.reshape(rows, -1).astype(X.dtype).rechunk((X.chunks[0], -1)))
    R = triangular_factor(DaskShards(da.concatenate(parts, axis=1)))

    def table(block: NDArray[Any]) -> Table:
        # The first row of R holds the means, and the others are the centred columns'.
        lengths = np.hypot.reduce(abs(block[1:]), axis=0, initial=0).astype(float)
        lengths[lengths <= 4 * math.sqrt(rows) * epsilon(R) * abs(block[0])] = 0
        if not standardize:
            return Table(X, as_products(block), spreads=lengths**2)
        Z = block * (_reciprocals(lengths, rows) * (lengths > 0)).astype(block.real.dtype)
        Z[0] = 0
        return _standardized(X, as_products(Z), block[0] / R[0, 0], lengths, rows)

    if target is None:
        return table(R[:, 1:]), None
    return table(R[:, 1 : n + 1]), replace(table(R[:, n + 1 :]), is_vector=is_vector)
