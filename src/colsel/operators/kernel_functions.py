"""Kernel functions on blocks of points."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from colsel._base.arrays import (
    Array,
    adjoint,
    empty,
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
from colsel._base.threads import fork_safe, tiles


class KernelFunction:
    """k(x, y). Points are `prepare`d once, and blocks are evaluated on prepared rows."""

    trusted = True
    """Whether its values are finite and Hermitian by construction."""

    def prepare(self, X: Array) -> Array:
        return X

    def __call__(self, A: Array, B: Array) -> Array:
        raise NotImplementedError

    def diagonal(self, A: Array) -> Array:
        """k(a, a) for each row."""
        return namespace(A).ones_like(real(A[:, 0]))


class Custom(KernelFunction):
    """A function on blocks that colsel knows nothing about."""

    trusted = False

    def __init__(
        self,
        function: Callable[..., Array],
        parameters: dict[str, Any],
        diagonal: Callable[[Array], Array] | None = None,
    ) -> None:
        self.function, self.parameters = function, parameters
        self.known_diagonal = diagonal

    def __call__(self, A: Array, B: Array) -> Array:
        block = self.function(A, B, **self.parameters)
        if (shape := tuple(getattr(block, "shape", ()))) != (A.shape[0], B.shape[0]):
            raise InputError(
                f"the kernel function gave shape {shape} for blocks of {A.shape[0]} and "
                f"{B.shape[0]} points: it must return the matrix of all pairs"
            )
        block = to_host(block) if is_numpy(block) else block
        return block if host_dtype(block).kind in "fc" else block * 1.0

    def diagonal(self, A: Array) -> Array:
        if self.known_diagonal:
            return real(self.known_diagonal(A)) * 1.0
        xp = namespace(A)
        blocks = (self(A[part, :], A[part, :]) for part in tiles(A.shape[0], 64))
        return xp.concat([real(xp.asarray(xp.linalg.diagonal(b), copy=True)) for b in blocks])


class SparseDistances(Custom):
    """A kernel of the distances between sparse points.

    The median of each feature is taken off, so that a shift cancels no digits. Only a feature that
    most points have has a median other than zero, so the points stay sparse.
    """

    def __init__(self, X: Any, function: Callable[..., Array], parameters: dict[str, Any]) -> None:
        super().__init__(function, parameters, lambda A: np.ones(A.shape[0], A.dtype))
        rows = X[:: max(X.shape[0] // 256, 1)]
        common = np.flatnonzero(2 * rows.count_nonzero(axis=0) > rows.shape[0])
        centre = np.zeros((1, X.shape[1]), X.dtype)
        centre[0, common] = _centre(rows[:, common])
        self.centre, self.uses_openmp = type(X)(centre), function.__name__ == "laplacian_kernel"

    def prepare(self, X: Array) -> Array:
        if not is_sparse(X):
            return X - self.centre.toarray()
        return X - self.centre[np.zeros(X.shape[0], int)] if self.centre.nnz else X

    def __call__(self, A: Array, B: Array) -> Array:
        block = partial(super().__call__, A, B)
        values = fork_safe(block) if self.uses_openmp else block()
        return values.astype(np.result_type(A.dtype, B.dtype), copy=False)


class Polynomial(KernelFunction):
    """(gamma·⟨x, y⟩ + coef0)^degree, on rows of unit length if `normalize`."""

    trusted = False

    def __init__(self, gamma: float, coef0: float, degree: float, normalize: bool = False) -> None:
        if coef0 < 0 or degree < 0 or degree != int(degree):
            raise InputError(
                f"the polynomial kernel with coef0={coef0} and degree={degree} is not positive "
                "semidefinite: it needs coef0 ≥ 0 and a whole degree"
            )
        self.gamma, self.coef0, self.degree = float(gamma), float(coef0), int(degree)
        self.normalize = normalize

    def prepare(self, X: Array) -> Array:
        xp = namespace(X)
        if not self.normalize:
            return X
        sizes = xp.max(xp.abs(X), axis=1, keepdims=True)
        X = X / xp.where(sizes > 0, sizes, 1.0)
        return X / xp.sqrt(xp.clip(squared_norms(X, 1), min=1.0))[:, None]

    def lift(self, products: Array) -> Array:
        """The kernel, from the inner products."""
        if (self.gamma, self.coef0, self.degree) == (1, 0, 1):
            return products
        base = self.gamma * products
        base += self.coef0
        power = base if self.degree else base * 0 + 1
        for bit in bin(self.degree)[3:]:  # far faster than `**`, which calls pow
            power = power * power
            if bit == "1":
                power *= base
        return power

    def __call__(self, A: Array, B: Array) -> Array:
        return self.lift(A @ adjoint(B))

    def diagonal(self, A: Array) -> Array:
        return self.lift(squared_norms(A, 1))


class Laplacian(KernelFunction):
    """exp(−Σ scale·|x − y|)."""

    def __init__(self, X: Array, scale: np.ndarray) -> None:
        self.centre, self.scale = _centre(X), scale

    def prepare(self, X: Array) -> Array:
        return (X - like(self.centre, X)) * like(self.scale, X)

    def __call__(self, A: Array, B: Array) -> Array:
        xp = namespace(A)
        if is_numpy(A) and not is_complex(A):
            from scipy.spatial.distance import cdist

            exponent = cdist(A, B, "cityblock").astype(A.dtype, copy=False)
            return np.exp(np.negative(exponent, out=exponent), out=exponent)
        return xp.exp(-sum(xp.abs(A[:, c][:, None] - B[:, c]) for c in range(A.shape[1])))


class Radial(KernelFunction):
    """exp(−r²), or the Matérn function of r if `nu` is finite, with r = ‖scale·(x − y)‖.

    A prepared row is (x, −‖x‖², 1) for the centred and scaled x, so one product gives −r².
    That cancels for close points far from the centre, whose r² is then summed directly.
    """

    def __init__(self, X: Array, scale: np.ndarray, nu: float = math.inf) -> None:
        self.centre, self.scale, self.nu = _centre(X), scale, nu
        # A rough kernel turns an error in r² near zero into a larger one: then no point is near.
        self.near = 16.0 if nu >= 1.5 else 0.0

    def prepare(self, X: Array) -> Array:
        xp = namespace(X)
        centre, scale = like(self.centre, X), like(self.scale, X)
        prepared = empty((X.shape[0], X.shape[1] * (1 + is_complex(X)) + 2), real(centre))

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
        if not -xp.min(prepared[:, -2]) < float(np.finfo(host_dtype(X)).max) / 8:
            raise InputError("the points' squared distances overflow: rescale them or the kernel")
        return prepared

    def __call__(self, A: Array, B: Array) -> Array:
        xp = namespace(A)
        exponent = _dual(A) @ B.T if A.shape[0] < B.shape[0] else A @ _dual(B).T
        far = B[:, -2] < -self.near
        if xp.any(far):
            close = exponent > xp.where(far, B[:, -2] / 16, math.inf)
            flat = xp.nonzero(xp.reshape(close, (-1,)))[0]
            exact = []
            for part in tiles(flat.shape[0], 2**20 // A.shape[1]):
                i, j = flat[part] // B.shape[0], flat[part] % B.shape[0]
                gaps = xp.take(A, i, axis=0) - xp.take(B, j, axis=0)
                exact.append(-squared_norms(gaps[:, :-2], 1))
            if exact:
                exponent[close] = xp.concat(exact)
        if self.nu == math.inf:
            return np.exp(exponent, out=exponent) if is_numpy(A) else xp.exp(exponent)
        return _matern(xp.sqrt(xp.abs(exponent)), self.nu)


def _dual(A: Array) -> Array:
    """(2x, 1, −‖x‖²) for each prepared row."""
    return namespace(A).concat([2 * A[:, :-2], A[:, -1:], A[:, -2:-1]], axis=1)


def _matern(r: Array, nu: float) -> Array:
    xp = namespace(r)
    if nu in (0.5, 1.5, 2.5):
        r = xp.clip(r, max=1e4)
        return xp.exp(-r) * (1 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r * (1 + r / 3))
    from scipy.special import gammaln, kve

    x = to_host(r).astype(float).clip(1e-300, 1e8)
    logs = (1 - nu) * math.log(2) - gammaln(nu) + nu * np.log(x) + np.log(kve(nu, x)) - x
    # The Bessel function overflows only near zero, where two terms of the series are enough.
    series = np.exp(-(x**2) / (4 * max(nu - 1, 1)))
    return like(np.where(np.isfinite(logs) & (x > 1e-300), np.exp(logs.clip(max=0)), series), r)


def _centre(X: Array) -> np.ndarray:
    """A point amid the data: the median of some rows, which outliers do not move."""
    rows = to_host(X[:: max(X.shape[0] // 256, 1), :])
    return np.sort(rows, axis=0)[len(rows) // 2]


_PARAMETERS = {
    "rbf": ("gamma", "length_scale"),
    "laplacian": ("gamma", "length_scale"),
    "matern": ("nu", "length_scale"),
    "linear": (),
    "cosine": (),
    "poly": ("gamma", "coef0", "degree"),
    "polynomial": ("gamma", "coef0", "degree"),
    "chi2": ("gamma",),
}


def kernel_function(X: Array, kernel: Any, parameters: dict[str, Any]) -> KernelFunction:
    """The function that a name or a callable stands for, set up for points like `X`."""
    if callable(kernel):
        # scikit-learn's Gaussian-process kernels have a method for their diagonal.
        return Custom(kernel, parameters, None if parameters else getattr(kernel, "diag", None))
    if kernel not in _PARAMETERS:
        flaw = "positive semidefinite" if kernel in ("sigmoid", "additive_chi2") else "known"
        raise InputError(
            f"the kernel {kernel!r} is not {flaw}; use a function or {', '.join(_PARAMETERS)}"
        )
    given = {name: value for name, value in parameters.items() if value is not None}
    if unused := sorted(set(given) - set(_PARAMETERS[kernel])):
        known = ", ".join(_PARAMETERS[kernel]) or "none"
        raise InputError(f"the {kernel} kernel has no parameter {unused[0]} (it has {known})")
    for name in set(given) & {"gamma", "length_scale", "nu"}:
        values = np.asarray(given[name])
        shapes = [(), (X.shape[1],)] if name == "length_scale" else [()]
        if values.dtype.kind not in "iuf" or values.shape not in shapes or not np.all(values > 0):
            each = f", or {X.shape[1]} of them" if name == "length_scale" else ""
            raise InputError(f"{name} must be a positive number{each}, not {given[name]!r}")
    for name in set(given) & {"gamma", "coef0", "degree"}:
        if np.asarray(given[name]).dtype.kind not in "iuf" or not np.isfinite(given[name]):
            raise InputError(f"{name} must be a finite number, not {given[name]!r}")
    if "gamma" in given and "length_scale" in given:
        raise InputError("give gamma or length_scale, not both")
    if kernel == "chi2" or is_sparse(X):
        return _from_sklearn(X, kernel, given)
    gamma, lengths = given.get("gamma", 1 / X.shape[1]), np.asarray(given.get("length_scale", 1.0))
    if kernel == "laplacian":
        return Laplacian(X, (1 if "length_scale" in given else gamma) / lengths)
    if kernel == "rbf":
        return Radial(X, math.sqrt(0.5 if "length_scale" in given else gamma) / lengths)
    if kernel == "matern":
        nu = float(given.get("nu", 1.5))
        return Radial(X, math.sqrt(0.5 if nu == math.inf else 2 * nu) / lengths, nu)
    if kernel in ("linear", "cosine"):
        return Polynomial(1, 0, 1, normalize=kernel == "cosine")
    return _polynomial(X, given)


def _from_sklearn(X: Any, kernel: str, given: dict[str, Any]) -> KernelFunction:
    from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS

    if kernel == "matern" or "length_scale" in given:
        raise InputError("the Matérn kernel and length_scale need dense points: use X.toarray()")
    function = _sparse_rbf if kernel == "rbf" else PAIRWISE_KERNEL_FUNCTIONS[kernel]
    if kernel in ("rbf", "laplacian"):
        return SparseDistances(X, function, given)
    return Custom(function, given, partial(_sklearn_diagonal, kernel, given))


def _sparse_rbf(A: Any, B: Any, gamma: float | None = None) -> Array:
    """scikit-learn's, without the checks that it would repeat for every tile."""
    from sklearn.utils.extmath import row_norms, safe_sparse_dot

    A, B, gamma = A.astype(float, copy=False), B.astype(float, copy=False), gamma or 1 / A.shape[1]
    exponent = safe_sparse_dot(A, B.T, dense_output=True)
    exponent -= row_norms(A, squared=True)[:, None] / 2
    exponent -= row_norms(B, squared=True) / 2
    exponent *= 2 * gamma
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def _sklearn_diagonal(kernel: str, given: dict[str, Any], X: Any) -> Array:
    from sklearn.utils.extmath import row_norms

    norms = row_norms(X, squared=True)
    if kernel in ("poly", "polynomial"):
        return _polynomial(X, given).lift(norms)
    if kernel == "linear":
        return norms
    return np.sign(norms) if kernel == "cosine" else np.ones_like(norms)


def _polynomial(X: Array, given: dict[str, Any]) -> Polynomial:
    gamma = given.get("gamma", 1 / X.shape[1])
    return Polynomial(gamma, given.get("coef0", 1), given.get("degree", 3))
