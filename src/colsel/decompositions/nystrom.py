"""Nyström approximation K ≈ K[:, J] K[J, J]⁻¹ K[J, :] from selected columns J."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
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
    to_host,
)
from colsel._base.checks import operand
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.stopping import REASONS, StopReason
from colsel.linalg.qr import thin_qr
from colsel.operators.kernel import Kernel
from colsel.operators.psd import psd_operator
from colsel.selection.plan import Plan
from colsel.selection.request import Request, checked_request, generator_for
from colsel.selection.run import Selection
from colsel.selection.select import select

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_ROWS_EACH = 8
"""Rows sampled on a cluster for each pick. Fewer leave over 5% more error on narrow kernels."""


@dataclass(frozen=True, eq=False, repr=False)
class Nystrom:
    """K ≈ factor @ factor.conj().T.

    Attributes:
        indices: The picks, in the order they were made.
        factor: n×k, on the input's device. Its first t columns are the factor of the first t picks.
        error: tr(K − approximation) / tr K.
        errors: That error after each pick.
        stop_reason: "k", "tol", or "rank" if no column had anything left to add.
        plan: How the picks were made.
    """

    indices: Indices
    factor: Array
    error: float
    errors: NDArray[np.float64]
    stop_reason: StopReason
    plan: Plan | None = None

    def __repr__(self) -> str:
        n, k = self.factor.shape
        reason = REASONS[self.stop_reason]
        return f"Nystrom({k} of {n:,} columns, error {describe(self.error)}, {reason})"

    @property
    def shape(self) -> tuple[int, int]:
        """(n, n)."""
        return self.factor.shape[0], self.factor.shape[0]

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


def _overlaps(tall: Array, b: Array) -> Array:
    """tallᴴb, with no conjugate copy of `tall`."""
    return conj(tall.T @ conj(b))


def _positive(shift: float) -> float:
    if not 0 < shift < math.inf:
        raise InputError(f"shift must be positive, not {shift!r}: the approximation is singular")
    return float(shift)


def nystrom(
    K: Any,
    k: int | None = None,
    *,
    tol: float | None = None,
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    include: Any = (),
    exclude: Any = (),
    rng: Any = None,
    progress: bool | None = None,
) -> Nystrom:
    """Approximate a positive semidefinite matrix from `k` of its columns J.

    The approximation is `K[:, J] K[J, J]⁻¹ K[J, :]`. By default each pick is the column that lowers
    its trace error most (Fornace and Lindsey, arXiv:2407.01698).

    Args:
        K: An array, a sparse matrix, a `Kernel`, an `Operator`, or your own `PSDOperator`.
        k: How many columns to pick. Give `k`, `tol` or both.
        tol: Stop at this trace error, relative to tr K.
        method: The rule that picks: "nuclear", or a rival such as "diagonal" or "rpcholesky".
        scores: How "nuclear" gets its scores: "auto", "exact", "sampled" or "sketched".
        refine: Improve the picks by swaps.
        include: Positions to pick first. They count in `k`.
        exclude: Positions never to pick. They still count in the error.
        rng: A seed or a NumPy generator. Without one, only the random methods vary between calls.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> ny = colsel.nystrom(colsel.Kernel(X, gamma=0.5), tol=0.01)
        >>> ny.stop_reason, bool(ny.error <= 0.01)
        ('tol', True)
    """
    on_cluster = isinstance(K, Kernel) and is_dask(K.X)
    rng = generator_for(method, rng)
    operator, scale = (K, 1.0) if on_cluster else psd_operator(K, rng)
    request = checked_request(
        operator.n,
        k,
        tol=tol,
        method=method,
        scores=scores,
        refine=refine,
        include=include,
        exclude=exclude,
        rng=rng,
        progress=progress,
    )
    if on_cluster:
        return _on_cluster(K, request)
    return nystrom_of(select(operator, request), scale)


def nystrom_of(picked: Selection, scale: float) -> Nystrom:
    """The result of a selection on `scale`·K."""
    factor = picked.factor if scale == 1 else picked.factor / math.sqrt(scale)
    errors = picked.errors
    return Nystrom(picked.indices, factor, picked.error, errors, picked.stop_reason, picked.plan)


def _on_cluster(K: Kernel, request: Request) -> Nystrom:
    """Select on weighted samples, between passes that give every row's exact residual."""
    from colsel.operators.cluster import DaskShards
    from colsel.operators.features import embed, fixed_kernel
    from colsel.selection.landmarks import select_landmarks

    if request.scores not in ("auto", "sampled"):
        raise InputError("a kernel of Dask points serves only scores='sampled'")
    shards = DaskShards(K.X)
    kernel_of = fixed_kernel(K.kernel, K.parameters)
    request = replace(request, scores="auto")
    found = select_landmarks(shards, kernel_of, request, measure=True, rows_each=_ROWS_EACH)
    indices = found.features.centres.indices
    assert indices is not None and found.error is not None and found.errors is not None
    factor = embed(shards, found.features, len(indices))
    return Nystrom(indices, factor, float(found.error), found.errors, found.stop_reason, found.plan)
