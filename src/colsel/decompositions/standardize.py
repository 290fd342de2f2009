"""Centre and scale the features of a data matrix, with no copy where that loses no digits."""

from typing import Any, NamedTuple

import numpy as np

from colsel._base import arrays
from colsel._base.arrays import Array, beside, epsilon, like, namespace, on_host
from colsel._base.checks import as_matrix
from colsel._base.memory import require_memory
from colsel.linalg.centred import Centred
from colsel.linalg.products import Products, as_products

_GRAM_FEATURES = 1000
"""Up to this many features, PCA takes the whole Gram matrix, which `Centred` forms as it goes."""
_LEAST_SPREAD = 1e-3
"""A feature whose spread is this share of its squares loses three digits to a pending mean."""
_LEAST_TOTAL_SPREAD = 0.05
"""The same for all features together, which sets the rounding errors of the Gram matrix."""


class Standardized(NamedTuple):
    """The centred and scaled data."""

    A: Products
    unit: float
    """The power of two by which `A` exceeds it, against overflow."""
    mean: Array
    scales: Array
    norms: Array
    """The norms of the columns of `A`: zero for a constant feature."""
    tiled: bool = False
    """Whether its products run on colsel's threads, against which idle BLAS threads would spin."""


class _Columns(NamedTuple):
    """`matrix` − `pending` = (X − `mean`)·`factors`, whose columns have these `norms`."""

    matrix: Any
    mean: Array
    pending: Array
    factors: Array
    norms: Array


def _factors(
    norms: Array, mean: Array, samples: int, center: bool, scale: bool, eps: float
) -> Array:
    """What to multiply each centred feature by: 0 if it varies only by rounding errors."""
    varies = norms > 2 * eps * samples**0.5 * abs(mean)
    factors = varies.astype(float)
    if scale:
        factors[varies] = (samples - center) ** 0.5 / norms[varies]
    return factors


def _sparse_columns(X: Any, center: bool, scale: bool) -> _Columns:
    from scipy import sparse

    samples, features = X.shape
    X = X.tocsc()
    mean = on_host(X.sum(axis=0, dtype=np.result_type(X.dtype, float))) / samples
    if not center:
        mean[:] = 0

    # Mostly full columns are centred outright: theirs are the means that could cancel.
    full = np.flatnonzero((2 * np.diff(X.indptr) > samples) & center)
    pending = mean.copy()
    if full.size:
        block = X[:, full].toarray() - mean[full]
        pending[full] = 0
        others = np.delete(np.arange(features), full)
        X = sparse.hstack([X[:, others], sparse.csc_array(beside(block, X))], format="csc")
        X = X[:, np.argsort(np.concatenate([others, full]))]

    # Each norm is summed in units of its column's largest entry, so that no square underflows.
    counts = np.diff(X.indptr)
    columns = np.repeat(np.arange(features), counts)
    units = np.ones(features)
    if scale:
        units = abs(X).max(axis=0).toarray().ravel().astype(float)
        units[units == 0] = 1
    entries = abs((X.data - pending[columns]) / units[columns])
    of_entries = np.bincount(columns, entries**2, features)
    of_zeros = (samples - counts) * abs(pending / units) ** 2
    norms = units * np.sqrt(of_entries + of_zeros)

    factors = _factors(norms, mean, samples, center, scale, epsilon(X))
    X = sparse.csc_array((X.data * like(factors, X)[columns], X.indices, X.indptr), X.shape)
    return _Columns(X, mean, pending * factors, factors, norms * factors)


def _dense_columns(X: Any, center: bool, scale: bool) -> _Columns:
    xp = namespace(X)
    samples, features = X.shape
    eps = epsilon(X)
    weights = beside(np.full(samples, center / samples), X)
    mean = on_host(weights @ X)

    # In double precision, a modest mean is left to be taken off inside the products.
    if not scale and eps < 1e-10:
        squares = on_host(arrays.squared_norms(X, 0))
        spread = squares - samples * abs(mean) ** 2
        modest = (spread >= _LEAST_SPREAD * squares).all()
        if modest and spread.sum() > _LEAST_TOTAL_SPREAD * squares.sum():
            return _Columns(X, mean, mean, np.ones(features), np.sqrt(spread))

    # A second pass takes off what rounding left of the mean.
    size = samples * features * arrays.host_dtype(X).itemsize
    require_memory(size, "a centred copy of X", "use float32 or fewer samples", X)
    X = X - beside(mean, X)
    drift = weights @ X
    X -= drift

    # Each norm is summed in units of its column's largest entry, so that no square underflows.
    units = np.ones(features)
    if scale:
        parts = arrays.map_tiles(
            lambda rows: xp.max(xp.abs(X[rows, :]), axis=0), samples, features, X
        )
        units = on_host(xp.max(xp.stack(parts), axis=0))
        units[units == 0] = 1
        X /= like(units, X)
    parts = arrays.map_tiles(lambda rows: arrays.squared_norms(X[rows, :], 0), samples, features, X)
    norms = units * np.sqrt(on_host(xp.stack(parts)).sum(axis=0))

    factors = _factors(norms, mean, samples, center, scale, eps)
    if scale or not factors.all():
        X *= like(factors * units, X)
    return _Columns(X, mean + on_host(drift), np.zeros_like(mean), factors, norms * factors)


def _in_one_pass(data: Centred, scale: bool) -> Standardized:
    """Tall NumPy data, whose moments are known."""
    factors = _factors(data.norms, data.mean, len(data.X), True, scale, epsilon(data.X))
    scales = 1 / np.where(factors > 0, factors, 1)
    A = data.products(factors if scale else None)
    tiled = len(data.shares) > 1 and not scale
    return Standardized(A, 1.0, data.mean, scales, data.norms * factors, tiled)


def standardize(X: Any, center: bool, scale: bool) -> Standardized:
    """Check `X`, take the mean from each feature, and divide each by its standard deviation."""
    X = as_matrix(X, "X")
    samples, features = X.shape
    if center and isinstance(X, np.ndarray) and features < samples and features <= _GRAM_FEATURES:
        data = Centred(X)
        if data.is_safe(scale):
            return _in_one_pass(data, scale)

    raw = as_products(X, "X")
    find = _dense_columns if raw.is_dense else _sparse_columns
    columns = find(raw.stored, center, scale)

    # A new matrix is brought to a safe size again.
    A = raw
    rescaled = 1.0
    if columns.matrix is not raw.stored:
        A = as_products(columns.matrix, "X")
        rescaled = A.scale
    norms = columns.norms * rescaled
    if columns.pending.any():
        ones = beside(np.ones((samples, 1)), A.reference)
        pending = beside(columns.pending[None] * rescaled, A.reference)
        A = A.shifted(ones, pending, float(np.linalg.norm(norms)))

    scales = np.ones(features)
    unit = raw.scale * rescaled
    if scale:
        np.divide(1 / raw.scale, columns.factors, out=scales, where=columns.factors > 0)
        unit = rescaled
    return Standardized(A, unit, columns.mean / raw.scale, scales, norms)
