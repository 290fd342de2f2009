"""A positive semidefinite matrix that is known by its products."""

import numbers
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from colsel._base.arrays import Array, Indices, epsilon, squared_norms, to_host
from colsel._base.checks import as_floats, as_matrix, require_finite, safe_scale
from colsel._base.errors import InputError
from colsel._base.protocols import PSDOperator
from colsel._base.threads import tiles
from colsel.linalg.sketches import gaussian, signs
from colsel.linalg.square_root import apply_square_root
from colsel.operators.stored import check_diagonal, stored_operator

_DEGREE = 10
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
            diagonal = to_host(as_floats(diagonal, "diagonal"))
            if diagonal.ndim != 1 or not diagonal.size:
                raise InputError(f"diagonal must be a vector, but its shape is {diagonal.shape}")
            require_finite(diagonal, "diagonal")
            check_diagonal(diagonal.real, "K")
        if factor is not None and not hasattr(factor, "rmatmat"):
            require_finite(factor := as_matrix(factor, "factor"), "factor")
        given = [part for part in (matmat, diagonal, factor) if hasattr(part, "shape")]
        sizes = {n, *getattr(matmat, "shape", ()), *(part.shape[0] for part in given)} - {None}
        if len(sizes) > 1:
            raise InputError(f"K must be square, and its parts of one size; they have {sizes}")
        if not sizes or not isinstance(n := sizes.pop(), numbers.Integral) or n < 1:
            raise InputError("give the size of K as a positive n=, or its diagonal or a factor")
        self.function = matmat if callable(matmat) else matmat.__matmul__
        self.diagonal, self.factor = diagonal, factor
        if dtype is None:
            start = np.result_type(*(part.dtype for part in given)) if given else float
            dtype = np.asarray(self.function(as_floats(np.ones((n, 1), start), "K"))).dtype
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

    def as_psd_operator(self, rng: Any = None) -> tuple[PSDOperator, float]:
        """The checked operator for `scale`·K that the selection loop reads, and that scale."""
        n, reference = self.shape[0], np.empty(0, self.dtype)
        if self.diagonal is None and n <= _WRITTEN_OUT:
            return stored_operator(_Scaled(self, 1.0).columns(np.arange(n)))
        probes = gaussian((n, 2), reference, np.random.default_rng(rng))
        images = _Scaled(self, 1.0).matmat(probes)
        scale = safe_scale(float(abs(images).max()), self.dtype)
        forms = probes.T @ (images := images * scale)
        flaw = abs(forms - forms.conj().T).max()
        if flaw > epsilon(reference) ** 0.35 * np.linalg.norm(images):
            raise InputError(
                "the operator is not symmetric (Hermitian): xᴴKy differs from the conjugate of "
                "yᴴKx; colsel.cx picks columns of any operator"
            )
        return _Scaled(self, scale), scale


class _Scaled:
    """`scale` times an `Operator`, with each product checked."""

    approximate_factor = True

    def __init__(self, K: Operator, scale: float) -> None:
        self.K, self.scale, self.n, self.reference = K, scale, K.shape[0], np.empty(0, K.dtype)
        self.scores = ("sketched",) if K.diagonal is None else ("sketched", "exact")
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
        units, places = np.zeros((self.n, len(indices)), self.K.dtype), np.arange(len(indices))
        units[indices, places] = 1
        columns = self.matmat(units) if len(indices) else units
        if self._diagonal is not None and len(indices):
            found, given = columns[indices, places].real, self._diagonal[indices]
            j = abs(found - given).argmax()
            if abs(found[j] - given[j]) > epsilon(columns) ** 0.35 * self._diagonal.max():
                raise InputError(
                    f"diagonal[{indices[j]}] is {given[j] / self.scale:.9g}, but a product gives "
                    f"{found[j] / self.scale:.9g}: leave out a diagonal that is not exact"
                )
        return columns

    def column_norms(self) -> Array:
        parts = tiles(self.n, 64)
        indices = np.arange(self.n)
        return np.concatenate([squared_norms(self.columns(indices[part]), 0) for part in parts])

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
