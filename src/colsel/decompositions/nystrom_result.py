"""The result of `nystrom`: a low-rank factor, and what can be done with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    epsilon,
    expanded,
    host_dtype,
    is_dask,
    like,
    on_host,
    take,
    to_host,
)
from colsel._base.checks import operand
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.stopping import REASONS, StopReason
from colsel.linalg.qr import thin_qr
from colsel.selection.plan import Plan
from colsel.selection.residual import inverse_of_pivots, pivot_triangle

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@dataclass(frozen=True, eq=False, repr=False)
class Nystrom:
    """K ≈ factor @ factor.conj().T.

    Attributes:
        indices: The picks, in the order they were made.
        factor: n×k, on the input's device. Its first t columns are the factor of the first t picks.
        error: tr(K − approximation) / tr K, or the same ratio for the weights or the target.
        errors: That error after each pick.
        stop_reason: "k", "tol", or "rank" if no column had anything left to add.
        plan: How the picks were made.
        labels: The names of the picks, for a DataFrame.
        noise: The variance with which each pick is observed.
        overlaps: factorᴴ @ target, if there is a target.
        checksum: That of a kernel's points, by which a later call knows them again.
    """

    indices: Indices
    factor: Array
    error: float
    errors: NDArray[np.float64]
    stop_reason: StopReason
    plan: Plan | None = None
    labels: NDArray[Any] | None = None
    noise: float | NDArray[np.float64] = 0.0
    overlaps: Array | None = None
    checksum: int | None = None

    def __repr__(self) -> str:
        n, k = self.factor.shape
        reason = REASONS[self.stop_reason]
        return f"Nystrom({k} of {n:,} columns, error {describe(self.error)}, {reason})"

    @property
    def shape(self) -> tuple[int, int]:
        """(n, n)."""
        return self.factor.shape[0], self.factor.shape[0]

    @cached_property
    def coefficients(self) -> Array:
        """X with `K[:, indices] @ X` ≈ K, or ≈ K @ target if there is a target.

        It has a row for each pick. For the target 1/n, these are the weights of a quadrature rule.
        """
        F = self.factor
        rows = on_host(F[self.indices] if is_dask(F) else take(F, self.indices))
        if rows.shape[0] != rows.shape[1] or _above_diagonal(rows, self.noise) > epsilon(F) ** 0.25:
            raise InputError("only an approximation from picked columns has coefficients")

        # With K[:, J] = FLᴴ, the approximation is K[:, J]·L⁻ᴴFᴴ.
        inverse = like(inverse_of_pivots(pivot_triangle(rows, self.noise)), F)
        if self.overlaps is not None:
            return inverse @ self.overlaps
        return inverse @ (F.conj().T if is_dask(F) else adjoint(F))

    def __matmul__(self, v: Any) -> Array:
        return self.factor @ _overlaps(self.factor, operand(v, self.shape[0], self.factor))

    def to_dense(self) -> Array:
        """The n×n approximation."""
        return expanded(self.factor, adjoint(self.factor))

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        if is_dask(self.factor):
            from colsel.decompositions.svd import svd

            U, values, _ = svd(self.factor, tol=0.0)
            return values**2, U
        Q, R = thin_qr(self.factor)
        U, values, _ = np.linalg.svd(R)
        return like(values**2, Q), Q @ like(U, Q)

    def eigh(self) -> tuple[Array, Array]:
        """The approximation's k leading eigenvalues, largest first, and n×k eigenvectors."""
        values, vectors = self._spectrum
        return 1 * values, 1 * vectors  # copies, since the solves go on using the originals

    @cached_property
    def _gram_spectrum(self) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """The eigenpairs of FᴴF, rising. Each value is good to eps times the largest."""
        values, vectors = np.linalg.eigh(on_host(adjoint(self.factor) @ self.factor))
        return values.clip(min=0), vectors

    def _is_mild(self, shift: float) -> bool:
        """Whether FᴴF has the digits to solve with, which saves forming n×k eigenvectors."""
        F = self.factor
        if is_dask(F) or epsilon(F) > 1e-15 or not F.shape[1]:
            return False
        return bool(self._gram_spectrum[0][-1] / 1e8 < shift)

    def _inverse(self, shift: float, flat: bool) -> Callable[[Array], Array]:
        """Divide by eigenvalue + `shift` on the range of the factor, and by `shift` off it.

        With `flat`, the least of the k eigenvalues stands for those off the range.
        """
        if self._is_mild(shift):
            # Woodbury's identity, in the eigenvectors of FᴴF.
            F = self.factor
            values, V = self._gram_spectrum
            least = float(values[0]) if flat else 0.0
            gains = (1 - least / values if least else 1) / (values + shift)
            middle = like((V * gains) @ adjoint(V), F)
            return lambda b: (b - F @ (middle @ _overlaps(F, b))) / (shift + least)
        spectrum, U = self._spectrum
        rest = shift + (float(spectrum[-1]) if flat and spectrum.shape[0] else 0.0)

        def apply(b: Array) -> Array:
            inside = _overlaps(U, b)
            outside = b - U @ inside
            # Projected twice, or a small `rest` would magnify what rounding left in the range.
            again = _overlaps(U, outside)
            sizes = (spectrum if b.ndim == 1 else spectrum[:, None]) + shift
            return U @ ((inside + again) / sizes - again / rest) + outside / rest

        return apply

    def solve(self, b: Any, shift: float) -> Array:
        """Solve (approximation + shift·I) x = b, for a vector or a matrix `b`."""
        b = operand(b, self.shape[0], self.factor)
        shift = _positive(shift)
        inverse = self._inverse(shift, flat=False)
        x = inverse(b)
        if self._is_mild(shift):  # one step of refinement wins back the digits that FᴴF lost
            x = x + inverse(b - self @ x - shift * x)
        return x

    def preconditioner(self, shift: float) -> "LinearOperator":
        """An approximate inverse of K + shift·I, for `M=` of SciPy's `cg`."""
        from scipy.sparse.linalg import LinearOperator

        inverse = self._inverse(_positive(shift), flat=True)

        def apply(b: Array) -> Array:
            return to_host(inverse(operand(b, self.shape[0], self.factor)))

        return LinearOperator(self.shape, apply, apply, apply, dtype=host_dtype(self.factor))


def _above_diagonal(rows: NDArray[Any], noise: Any) -> float:
    """How far the picks' rows of a factor are from triangular, as they are without noise."""
    if np.any(noise) or not rows.any():
        return 0.0
    return abs(np.triu(rows, 1)).max() / abs(rows).max()


def _overlaps(tall: Array, b: Array) -> Array:
    """tallᴴb, with no conjugate copy of `tall`."""
    return conj(tall.T @ conj(b))


def _positive(shift: float) -> float:
    if not 0 < shift < math.inf:
        raise InputError(f"shift must be positive, not {shift!r}: the approximation is singular")
    return float(shift)
