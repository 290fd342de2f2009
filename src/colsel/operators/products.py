"""A positive semidefinite matrix that is known by its products."""

import numbers
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from colsel._base.arrays import Array, Indices, epsilon, to_host
from colsel._base.checks import as_floats, as_matrix, require_finite, safe_scale
from colsel._base.errors import InputError
from colsel.linalg.products import unit_vectors
from colsel.linalg.sketches import gaussian, signs
from colsel.linalg.square_root import apply_square_root
from colsel.operators.protocols import PSDOperator, Traits, norms_by_columns
from colsel.operators.stored import check_diagonal, stored_operator

_DEGREE = 10
"""That of the polynomial for √K. It only guides the picks, so a low one will do."""
_WRITTEN_OUT = 400
"""Up to this size, the whole matrix takes fewer products than its square root."""


class Operator(LinearOperator):
    """A Hermitian positive semidefinite n×n matrix K, given by a function that multiplies by it.

    Selection needs diag K. Given `diagonal`, the reported error is exact. Otherwise the diagonal is
    estimated from `factor`, or else from a polynomial for √K, and the error is an `Estimate`.

    Args:
        matmat: A function from an n×b NumPy array to K times it; or a `LinearOperator`.
        diagonal: diag K.
        factor: A matrix or `LinearOperator` C with K ≈ CCᴴ, such as `Kernel.fourier_features`.
            It only guides the picks, so a rough one will do.
        n: The size, if none of the above shows it.
        dtype: That of K. By default, that of a trial product.
    """

    def __init__(
        self,
        matmat: Any,
        diagonal: Any = None,
        factor: Any = None,
        *,
        n: int | None = None,
        dtype: Any = None,
    ) -> None:
        if not callable(matmat) and not hasattr(matmat, "shape"):
            raise InputError("matmat must be a function that multiplies a block of vectors by K")
        if diagonal is not None:
            diagonal = checked_diagonal(diagonal)
        if factor is not None and not hasattr(factor, "rmatmat"):
            factor = as_matrix(factor, "factor")
            require_finite(factor, "factor")
        self.function = matmat if callable(matmat) else matmat.__matmul__
        self.diagonal = diagonal
        self.factor = factor

        parts = [part for part in (matmat, diagonal, factor) if hasattr(part, "shape")]
        n = _common_size([n, *getattr(matmat, "shape", ()), *(part.shape[0] for part in parts)])
        if dtype is None:
            guess = np.result_type(*(part.dtype for part in parts)) if parts else float
            trial = as_floats(np.ones((n, 1), guess), "K")
            dtype = np.asarray(self.function(trial)).dtype
        super().__init__(as_floats(np.zeros(0, dtype), "K").dtype, (n, n))

    def _matmat(self, block: Array) -> Array:
        product = np.asarray(self.function(block))
        if product.shape != block.shape:
            raise InputError(
                f"matmat gave shape {product.shape} for a block of shape {block.shape}: it must "
                "multiply each column by K"
            )
        return product

    def _adjoint(self) -> "Operator":
        return self


def checked_diagonal(diagonal: Any) -> Array:
    """A user's diag K, on the host."""
    diagonal = to_host(as_floats(diagonal, "diagonal"))
    if diagonal.ndim != 1 or not diagonal.size:
        raise InputError(f"diagonal must be a vector, but its shape is {diagonal.shape}")
    require_finite(diagonal, "diagonal")
    check_diagonal(diagonal.real, "K")
    return diagonal


def _common_size(sizes: list[Any]) -> int:
    known = set(sizes) - {None}
    if len(known) > 1:
        raise InputError(f"K must be square, and its parts of one size; they have {known}")
    n = known.pop() if known else None
    if not isinstance(n, numbers.Integral) or int(n) < 1:
        raise InputError("give the size of K as a positive n=, or its diagonal or a factor")
    return int(n)


def product_operator(K: Operator, rng: Any = None) -> tuple[PSDOperator, float]:
    """The checked operator for `scale`·K that the selection loop reads, and that scale."""
    n = K.shape[0]
    unscaled = _Scaled(K, 1.0)
    if K.diagonal is None and n <= _WRITTEN_OUT:
        return stored_operator(unscaled.columns(np.arange(n)))

    # Two products show the size of the entries, and whether K is Hermitian.
    probes = gaussian((n, 2), unscaled.reference, np.random.default_rng(rng))
    images = unscaled.matmat(probes)
    scale = safe_scale(float(abs(images).max()), K.dtype)
    images = images * scale
    forms = probes.T @ images
    asymmetry = abs(forms - forms.conj().T).max()
    if asymmetry > epsilon(images) ** 0.35 * np.linalg.norm(images):
        raise InputError(
            "the operator is not symmetric (Hermitian): xᴴKy differs from the conjugate of "
            "yᴴKx; colsel.cx picks columns of any operator"
        )
    return _Scaled(K, scale), scale


class _Scaled:
    """`scale` times an `Operator`, with each product checked."""

    def __init__(self, K: Operator, scale: float) -> None:
        self.K = K
        self.scale = scale
        self.n = K.shape[0]
        self.reference = np.empty(0, K.dtype)
        self.traits = Traits(diagonal="rough factor" if K.diagonal is None else "known")
        self._diagonal = None
        if K.diagonal is not None:
            self._diagonal = (K.diagonal.real.clip(min=0) * scale).astype(np.finfo(K.dtype).dtype)

    def diagonal(self) -> Array | None:
        return self._diagonal

    def matmat(self, block: Array) -> Array:
        product = self.K.matmat(np.array(block))  # the function may overwrite its argument
        require_finite(product, "a product with K: its result")
        if product.dtype.kind == "c" and self.K.dtype.kind != "c":
            raise InputError(f"K gives complex products, but its dtype is {self.K.dtype}")
        return (product * self.scale).astype(self.K.dtype, copy=False)

    def columns(self, indices: Indices) -> Array:
        units = unit_vectors(self.n, indices, self.K.dtype)
        if not len(indices):
            return units
        columns = self.matmat(units)
        if self._diagonal is not None:
            self._confirm_diagonal(self._diagonal, indices, columns[indices].diagonal().real)
        return columns

    def _confirm_diagonal(self, diagonal: Array, indices: Indices, found: Array) -> None:
        given = diagonal[indices]
        j = abs(found - given).argmax()
        if abs(found[j] - given[j]) > epsilon(found) ** 0.35 * diagonal.max():
            raise InputError(
                f"diagonal[{indices[j]}] is {given[j] / self.scale:.9g}, but a product gives "
                f"{found[j] / self.scale:.9g}: leave out a diagonal that is not exact"
            )

    def column_norms(self) -> Array:
        return norms_by_columns(self)

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        factor = self.K.factor
        if factor is None:
            probes = signs((self.n, count), self.reference, rng)
            return apply_square_root(self.matmat, probes, _DEGREE, rng)
        probes = np.asarray(factor @ signs((factor.shape[1], count), self.reference, rng))
        require_finite(probes, "a product with the factor: its result")
        if probes.dtype.kind == "c" and self.K.dtype.kind != "c":
            probes = probes.real + probes.imag  # CCᴴ is real, so this has the same covariance
        return (probes * self.scale**0.5).astype(self.K.dtype, copy=False)
