"""Kernel functions on blocks of points."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations_with_replacement, product, starmap
from typing import Any, Self

import numpy as np

from colsel._base.arrays import (
    Array,
    adjoint,
    detached,
    empty,
    epsilon,
    host_dtype,
    is_complex,
    is_numpy,
    is_sparse,
    like,
    map_tiles,
    namespace,
    real,
    squared_norms,
    to_host,
)
from colsel._base.errors import InputError
from colsel._base.pickles import Portable
from colsel._base.threads import serial_openmp, tiles
from colsel.linalg.triangular_tiles import MULTIPLY_ADD
from colsel.operators.decay import CLOSED_FORMS, WORTH_COMPILED_LOOPS, decay, least_exponent

_DIAGONAL_BLOCK = 64
"""A diagonal is read from blocks of this side, which trade wasted entries against calls."""
_FEW_FEATURES = 6
"""Up to here a compiled loop sums the squared distances faster than a matrix product does."""
_FEWEST_COLUMNS = 16
"""A compiled loop along fewer columns than this is not vectorized."""
_SPARSE_ENTRY_COST = 10.0
_BESSEL_COST = 200.0
"""Rough nanoseconds for an entry of sparse points, and for one that takes a Bessel function."""


class KernelFunction:
    """k(x, y). Points are `prepare`d once, and blocks are evaluated on prepared rows."""

    trusted = True
    """Whether its values are finite, with ones on the diagonal, by construction."""
    compiled = False
    """Whether it uses compiled loops, where it has any."""

    def for_job(self, entries: float) -> Self:
        """The same function, set up to evaluate about this many entries in all."""
        if self.compiled or entries < WORTH_COMPILED_LOOPS:
            return self
        other = copy.copy(self)
        other.compiled = True
        return other

    def entry_cost(self, A: Array) -> float:
        """About how many nanoseconds an entry takes for such rows: one, and their inner product."""
        if is_sparse(A):
            return _SPARSE_ENTRY_COST
        return 1 + MULTIPLY_ADD * A.shape[1]

    def prepare(self, X: Array) -> Array:
        return X

    def __call__(self, A: Array, B: Array) -> Array:
        raise NotImplementedError

    def diagonal(self, A: Array) -> Array:
        """k(a, a) for each row."""
        if is_sparse(A):
            return np.ones(A.shape[0], A.dtype)
        return namespace(A).ones_like(real(A[:, 0]))


class OnHost:
    """A function on blocks of points that takes only NumPy or SciPy arrays."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def __call__(self, A: Array, B: Array, **parameters: Any) -> Array:
        if is_sparse(A):
            return self.function(A, B, **parameters)
        return self.function(to_host(A), to_host(B), **parameters)


class Custom(KernelFunction):
    """A function on blocks that colsel knows nothing about."""

    trusted = False

    def __init__(
        self,
        function: Callable[..., Array],
        parameters: dict[str, Any],
        diagonal: Callable[[Array], Array] | None = None,
    ) -> None:
        self.function = function
        self.parameters = parameters
        self.known_diagonal = diagonal

    def __call__(self, A: Array, B: Array) -> Array:
        block = detached(self.function(A, B, **self.parameters))
        shape = tuple(getattr(block, "shape", ()))
        if shape != (A.shape[0], B.shape[0]):
            raise InputError(
                f"the kernel function gave shape {shape} for blocks of {A.shape[0]} and "
                f"{B.shape[0]} points: it must return the matrix of all pairs"
            )
        if is_numpy(block):
            block = to_host(block)
        if host_dtype(block).kind not in "fc":
            block = block * 1.0
        if is_numpy(block) and not is_numpy(A):
            return like(block, A)
        return block

    def diagonal(self, A: Array) -> Array:
        if self.known_diagonal:
            return real(detached(self.known_diagonal(A))) * 1.0
        parts = []
        for rows in tiles(A.shape[0], _DIAGONAL_BLOCK):
            block = self(A[rows, :], A[rows, :])
            xp = namespace(block)
            # A copy, since a view would keep the whole block alive.
            parts.append(real(xp.asarray(xp.linalg.diagonal(block), copy=True)))
        return xp.concat(parts)


class Pairwise(Portable, KernelFunction):
    """A Python function of two points, so that each entry costs a call."""

    trusted = False

    def __init__(self, function: Callable[..., float], parameters: dict[str, Any]) -> None:
        self.function = partial(function, **parameters) if parameters else function

    def _values(self, pairs: Iterable[tuple[Array, Array]], dtype: Any) -> Array:
        return np.fromiter(map(detached, starmap(self.function, pairs)), dtype)

    def __call__(self, A: Array, B: Array) -> Array:
        dtype = host_dtype(A)
        shape = (A.shape[0], B.shape[0])
        if A is not B:
            return like(self._values(product(_rows(A), _rows(B)), dtype).reshape(shape), A)
        block = np.empty(shape, dtype)
        upper = np.triu_indices(shape[0])
        pairs = combinations_with_replacement(_rows(A), 2)
        block[upper] = block.T[upper] = self._values(pairs, dtype)
        return like(block, A)

    def diagonal(self, A: Array) -> Array:
        return like(self._values(((a, a) for a in _rows(A)), host_dtype(A)), A)


def _rows(A: Array) -> list[Array]:
    return [A[[i]] for i in range(A.shape[0])] if is_sparse(A) else list(to_host(A))


def _products(A: Array, B: Array) -> Array:
    """ABᴴ as a new dense array."""
    if not is_sparse(A):
        return A @ adjoint(B)
    from sklearn.utils.extmath import safe_sparse_dot

    return safe_sparse_dot(A, B.T, dense_output=True)


def _row_norms(A: Array) -> Array:
    """The squared norms of dense or sparse rows."""
    if not is_sparse(A):
        return squared_norms(A, 1)
    from sklearn.utils.extmath import row_norms

    return row_norms(A, squared=True)


class SparseDistances(KernelFunction):
    """The "rbf" or the "laplacian" kernel of sparse points.

    The median of each feature is taken off, so that a shift cancels no digits. Only a feature that
    most points have has a median other than zero, so the points stay sparse.
    """

    def __init__(self, X: Any, gamma: float, laplacian: bool) -> None:
        self.gamma = float(gamma)
        self.laplacian = laplacian
        self.centre = None
        rows = _some_rows(X)
        present, counts = np.unique(rows.indices, return_counts=True)
        common = present[2 * counts > rows.shape[0]]
        if len(common):
            entries = median_row(rows[:, common]), common, [0, len(common)]
            self.centre = type(X)(entries, shape=(1, X.shape[1]))

    def prepare(self, X: Array) -> Array:
        if self.centre is not None:
            X = X - self.centre[np.zeros(X.shape[0], int)]
        if not self.laplacian:
            with np.errstate(over="ignore"):
                _require_in_range(max(self.gamma, 1) * _row_norms(X.astype(float, copy=False)))
        return X

    def __call__(self, A: Array, B: Array) -> Array:
        dtype = A.dtype
        if self.laplacian:
            from scipy.sparse import safely_cast_index_arrays
            from sklearn.metrics.pairwise import manhattan_distances

            # Its routine takes only 32-bit indices.
            A, B = (type(Z)((Z.data, *safely_cast_index_arrays(Z)), Z.shape) for Z in (A, B))
            with serial_openmp():
                exponent = manhattan_distances(A, B)
            exponent *= -self.gamma
            return decay(exponent.astype(dtype, copy=False), compiled=self.compiled)
        A = A.astype(float, copy=False)
        B = B.astype(float, copy=False)

        # −γ‖a − b‖² = 2γ⟨a, b⟩ − γ‖a‖² − γ‖b‖², which rounding must not make positive.
        exponent = _products(A, 2 * self.gamma * B)
        exponent -= self.gamma * _row_norms(A)[:, None]
        exponent -= self.gamma * _row_norms(B)
        exponent = np.minimum(exponent, 0, out=exponent).astype(dtype, copy=False)
        return decay(exponent, compiled=self.compiled)


class Polynomial(KernelFunction):
    """(gamma·⟨x, y⟩ + coef0)^degree, on rows of unit length if `normalize`."""

    trusted = False

    def __init__(self, gamma: float, coef0: float, degree: float, normalize: bool = False) -> None:
        if coef0 < 0 or degree < 0 or degree != int(degree):
            raise InputError(
                f"the polynomial kernel with coef0={coef0} and degree={degree} is not positive "
                "semidefinite: it needs coef0 ≥ 0 and a whole degree"
            )
        self.gamma = float(gamma)
        self.coef0 = float(coef0)
        self.degree = int(degree)
        self.normalize = normalize

    def prepare(self, X: Array) -> Array:
        xp = namespace(X)
        if not self.normalize:
            return X
        if is_sparse(X):
            from sklearn.preprocessing import normalize

            return normalize(normalize(X, "max"), copy=False)

        # Divide by the largest entry first, so that the squares stay in range.
        sizes = xp.max(xp.abs(X), axis=1, keepdims=True)
        X = X / xp.where(sizes > 0, sizes, 1.0)
        return X / xp.sqrt(xp.clip(squared_norms(X, 1), min=1.0))[:, None]

    @property
    def is_linear(self) -> bool:
        """Whether the kernel is just the inner product of the prepared rows."""
        return (self.gamma, self.coef0, self.degree) == (1, 0, 1)

    def _lift(self, base: Array) -> Array:
        """The kernel, from the inner products, which it overwrites."""
        if self.is_linear:
            return base
        base *= self.gamma
        base += self.coef0
        power = base if self.degree else base * 0 + 1
        for bit in bin(self.degree)[3:]:  # far faster than `**`, which calls pow
            power = power * power
            if bit == "1":
                power *= base
        return power

    def __call__(self, A: Array, B: Array) -> Array:
        return self._lift(_products(A, B))

    def diagonal(self, A: Array) -> Array:
        xp = namespace(A)
        diagonal = self._lift(_row_norms(A))
        tiny = float(np.finfo(host_dtype(A)).tiny)
        if xp.max(diagonal) < tiny and xp.any((A.data if is_sparse(A) else A) != 0):
            raise InputError("the kernel's entries underflow: rescale the points")
        return diagonal


class Laplacian(KernelFunction):
    """exp(−Σ scale·|x − y|)."""

    def __init__(self, X: Array, scale: np.ndarray) -> None:
        self.centre = median_row(X)
        self.scale = scale

    def prepare(self, X: Array) -> Array:
        return (X - like(self.centre, X)) * like(self.scale, X)

    def __call__(self, A: Array, B: Array) -> Array:
        xp = namespace(A)
        if not is_numpy(A) or is_complex(A):
            return decay(-sum(xp.abs(A[:, c][:, None] - B[:, c]) for c in range(A.shape[1])))
        if self.compiled and len(B) >= _FEWEST_COLUMNS:
            return _fused_block(A, B, A.shape[1], squared=False)
        from scipy.spatial.distance import cdist

        exponent = cdist(A, B, "cityblock").astype(A.dtype, copy=False)
        return decay(np.negative(exponent, out=exponent))


def _fused_block(A: Array, B: Array, width: int, squared: bool, nu: float = math.inf) -> Array:
    """Distances and their decay in one compiled pass, from the rows' first `width` entries."""
    from colsel.operators.kernel_loops import fill_block

    block = np.empty((len(A), len(B)), np.result_type(A, B))
    A = np.ascontiguousarray(A, block.dtype)
    B = np.ascontiguousarray(B, block.dtype)
    fill_block(block, A, B, width, squared, nu, least_exponent(block))
    return block


class Radial(KernelFunction):
    """exp(−r²), or the Matérn function of r if `nu` is finite, with r = ‖scale·(x − y)‖.

    A prepared row is (x, −‖x‖², 1) for the centred and scaled x, so one product gives −r².
    That cancels for close points far from the centre, whose r² is then summed directly.
    """

    def __init__(self, X: Array, scale: np.ndarray, nu: float = math.inf) -> None:
        self.centre = median_row(X)
        self.scale = scale
        self.nu = nu
        # A rough kernel turns an error in r² near zero into a larger one: then no point is near.
        self.near = 16.0 if nu >= 1.5 else 0.0

    def entry_cost(self, A: Array) -> float:
        return super().entry_cost(A) if self.nu in CLOSED_FORMS else _BESSEL_COST

    def prepare(self, X: Array) -> Array:
        xp = namespace(X)
        centre = like(self.centre, X)
        scale = like(self.scale, X)
        width = 2 * X.shape[1] if is_complex(X) else X.shape[1]
        prepared = empty((X.shape[0], width + 2), real(centre))

        def fill(rows: slice) -> None:
            with np.errstate(over="ignore"):
                x = X[rows, :] - centre
                x *= scale
                prepared[rows, -2] = -squared_norms(x, 1)
            prepared[rows, :-2] = (
                xp.concat([xp.real(x), xp.imag(x)], axis=1) if is_complex(x) else x
            )
            prepared[rows, -1] = 1.0

        map_tiles(fill, X.shape[0], X.shape[1], X, threads=False)
        _require_in_range(-prepared[:, -2])
        return prepared

    def __call__(self, A: Array, B: Array) -> Array:
        width = A.shape[1] - 2
        compiled = self.compiled and is_numpy(A) and self.nu in CLOSED_FORMS
        if compiled and width <= _FEW_FEATURES and len(B) >= _FEWEST_COLUMNS:
            return _fused_block(A, B, width, squared=True, nu=self.nu)

        # The factor of two and the swap of columns go to the smaller block.
        exponent = _dual(A) @ B.T if A.shape[0] < B.shape[0] else A @ _dual(B).T
        limits = self._cancellation_limits(B)
        if limits is not None and compiled:
            from colsel.operators.kernel_loops import sum_close_pairs

            sum_close_pairs(exponent, np.ascontiguousarray(A), np.ascontiguousarray(B), limits)
        elif limits is not None:
            _sum_close_pairs(exponent, A, B, limits)
        return decay(exponent, self.nu, compiled)

    def _cancellation_limits(self, B: Array) -> Array | None:
        """For each row of `B`, the −r² above which the product has cancelled; None if it cannot."""
        xp = namespace(B)
        far = B[:, -2] < -self.near
        if not xp.any(far):
            return None

        # That is where r² is under a sixteenth of the squared norm.
        limits = xp.where(far, B[:, -2] / 16, math.inf)
        if self.nu not in CLOSED_FORMS:
            return limits

        # Pairs whose entry is zero, whatever the product's error, can stay as they are.
        floor = float(least_exponent(B))
        reach = floor if self.nu == math.inf else -(floor**2)
        vanishing = reach + 4 * B.shape[1] * epsilon(B) * B[:, -2]
        return xp.maximum(limits, vanishing)


def _sum_close_pairs(exponent: Array, A: Array, B: Array, limits: Array) -> None:
    """Sum −r² directly wherever it is above its column's limit."""
    xp = namespace(A)
    close = exponent > limits
    flat = xp.nonzero(xp.reshape(close, (-1,)))[0]
    exact = []
    for part in tiles(flat.shape[0], 2**20 // A.shape[1]):
        i = flat[part] // B.shape[0]
        j = flat[part] % B.shape[0]
        gaps = xp.take(A, i, axis=0) - xp.take(B, j, axis=0)
        exact.append(-squared_norms(gaps[:, :-2], 1))
    if exact:
        exponent[close] = xp.concat(exact)


def _require_in_range(norms: Array) -> None:
    if not namespace(norms).max(norms) < float(np.finfo(host_dtype(norms)).max) / 8:
        raise InputError("the points' squared distances overflow: rescale them or the kernel")


def _dual(A: Array) -> Array:
    """(2x, 1, −‖x‖²) for each prepared row."""
    return namespace(A).concat([2 * A[:, :-2], A[:, -1:], A[:, -2:-1]], axis=1)


def _some_rows(X: Array) -> Array:
    """From 64 to 128 evenly spaced rows, or all of fewer."""
    return X if X.shape[0] < 128 else X[:: X.shape[0] // 64, :]


def median_row(X: Array) -> np.ndarray:
    """A point amid the data: the median of some rows, which outliers do not move."""
    rows = to_host(_some_rows(X))
    return np.sort(rows, axis=0)[len(rows) // 2]
