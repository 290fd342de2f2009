"""A matrix of any kind, checked and scaled, as its products with blocks of vectors."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, conj, epsilon, namespace, on_host, to_host
from colsel._base.checks import as_matrix, require_finite, safe_scale
from colsel._base.errors import InputError
from colsel._base.threads import thread_map
from colsel.linalg.krylov import leading_eigenpairs, random_rows, unit_scale

_SPARSE_ENTRY = 30
"""What one stored entry of a sparse matrix costs in a product, in dense multiply-adds."""
_OPERATOR_ENTRY = 1000
"""A guess at the same for each entry of a `LinearOperator`'s vectors."""


@dataclass(frozen=True)
class Products:
    """An m×n matrix A, times `scale`, as its products with blocks of rows.

    `right` maps rows x to rows Ax, and `left` maps rows y to rows Aᴴy. `work` is the cost of one
    such row in dense multiply-adds. `norm` is the Frobenius norm. If the entries are known, A is
    `stored`, less the product of a column and a row if there is a `shift`.
    """

    shape: tuple[int, int]
    right: Callable[[Array], Array]
    left: Callable[[Array], Array]
    reference: Array
    work: float
    scale: float = 1.0
    norm: float | None = None
    stored: Any = None
    shift: tuple[Array, Array] | None = None
    centred_axis: int | None = None
    """The axis along which the shift makes the sums zero."""

    @property
    def is_dense(self) -> bool:
        return self.stored is not None and not arrays.is_sparse(self.stored)

    @functools.cached_property
    def transposed(self) -> "Products":
        return replace(
            self,
            shape=self.shape[::-1],
            right=lambda rows: conj(self.left(conj(rows))),
            left=lambda rows: conj(self.right(conj(rows))),
            stored=None if self.stored is None else self.stored.T,
            shift=self.shift and (self.shift[1].T, self.shift[0].T),
            centred_axis=None if self.centred_axis is None else 1 - self.centred_axis,
        )

    @property
    def wide(self) -> "Products":
        """A or its transpose, whichever has no more rows than columns."""
        return self if self.shape[0] <= self.shape[1] else self.transposed

    @functools.cached_property
    def column_squares(self) -> Array:
        """The squared lengths of the columns of a dense A. It must not be changed in place."""
        return arrays.squared_norms(self.stored, 0)

    def note_gram(self, gram: Array, scale: float) -> None:
        """Take `column_squares` from `gram` = scale·AᴴA, which saves a pass over A."""
        diagonal = namespace(gram).linalg.diagonal(gram)
        vars(self).setdefault("column_squares", arrays.real(diagonal) / scale)

    @functools.cached_property
    def gram(self) -> Array:
        """AAᴴ as a dense matrix."""
        A = self.stored
        m, n = self.shape
        if not self.is_dense:
            gram = (A @ adjoint(A)).toarray()
        elif isinstance(A, np.ndarray) and m <= 256:
            # BLAS shares out a small product badly, so each core takes slabs of its own.
            slabs = [A[:, part] for part in arrays.tiles(n, 2**20 // m)]
            gram = functools.reduce(np.add, thread_map(lambda slab: slab @ adjoint(slab), slabs))
        else:
            gram = A @ adjoint(A)
        if self.shift and self.centred_axis == 1:
            gram -= (n * self.shift[0]) @ adjoint(self.shift[0])
        elif self.shift:
            column, row = self.shift
            cross = (A @ adjoint(row) - column @ (row @ adjoint(row)) / 2) @ adjoint(column)
            gram -= cross + adjoint(cross)
        return gram

    @functools.cached_property
    def eigenpairs(self) -> tuple[NDArray[np.float64], Array]:
        """Every eigenvalue of `gram`, falling, and the vectors."""
        return leading_eigenpairs(self.gram, self.shape[0])

    def as_operator_if_shifted(self) -> "Products":
        """A, for code that reads `stored` as its entries: with a shift, it has only products."""
        return replace(self, stored=None, shift=None) if self.shift else self

    def shifted(self, column: Array, row: Array, norm: float) -> "Products":
        """A less a `column` of ones times its mean `row`, never formed, and of known `norm`."""

        def right(x: Array) -> Array:
            product = self.right(x)
            return _less_outer(product, x @ row.T, column.T)

        def left(y: Array) -> Array:
            product = self.left(y)
            return _less_outer(product, y @ conj(column), conj(row))

        return replace(self, right=right, left=left, norm=norm, shift=(column, row), centred_axis=0)


def unit_vectors(n: int, indices: arrays.Indices, dtype: Any = float) -> NDArray[Any]:
    """The columns `indices` of the n×n identity matrix."""
    units = np.zeros((n, len(indices)), dtype)
    units[indices, np.arange(len(indices))] = 1
    return units


def _less_outer(rows: Array, column: Array, row: Array) -> Array:
    """`rows` − column·row, in place and without a second array of that size."""
    count, n = rows.shape
    for tile in arrays.tiles(n, n if arrays.on_accelerator(rows) else 2**16 // max(count, 1)):
        rows[:, tile] -= column * row[:, tile]
    return rows


def frobenius_norm(A: Any) -> float:
    """‖A‖_F of a stored matrix, summed in double precision. It is inf if the squares overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        if arrays.is_sparse(A):
            return float(np.linalg.norm(on_host(A.data)))
        if isinstance(A, np.ndarray) and min(A.shape) > 1 and epsilon(A) < 1e-10 and A.flags.forc:
            return float(np.linalg.norm(A))
        squares = arrays.squared_norms(A, int(A.shape[0] >= A.shape[1]))
        return math.sqrt(to_host(squares).sum(dtype=float))


def dense_products(A: Array, scale: float, norm: float) -> Products:
    """A dense matrix that needs no checks."""
    # BLAS packs a large factor fastest in these orders.
    single = epsilon(A) > 1e-10 and isinstance(A, np.ndarray)
    flipped = single and A.strides[0] < A.strides[1]

    def right(x: Array) -> Array:
        return (A @ x.T).T if single and not flipped else x @ A.T

    def left(y: Array) -> Array:
        return conj((A.T @ adjoint(y)).T if flipped else conj(y) @ A)

    return Products(tuple(A.shape), right, left, A, math.prod(A.shape), scale, norm, A)


def _stored_products(A: Any, name: str) -> Products:
    info = np.finfo(arrays.host_dtype(A))
    norm = frobenius_norm(A)
    scale = 1.0

    # A norm of ordinary size shows in one pass that A is finite and needs no scaling.
    if not float(info.tiny) ** 0.2 < norm < float(info.max) ** 0.2:
        require_finite(A, name)
        values = A.data if arrays.is_sparse(A) else A
        xp = namespace(values)
        scale = safe_scale(float(xp.max(xp.abs(values))) if norm or A.size else 0.0, info.dtype)
        A = A * scale
        norm = frobenius_norm(A)
    m, n = A.shape
    if not arrays.is_sparse(A):
        return dense_products(A, scale, norm)
    # Walking the long side in order leaves the scattered accesses to the short, cached side.
    A = A.tocsc() if m < n else A
    other = adjoint(A)
    work = _SPARSE_ENTRY * (A.nnz + m + n)
    return Products(
        (m, n), lambda x: (A @ x.T).T, lambda y: (other @ y.T).T, A.data, work, scale, norm, A
    )


def _operator_products(A: Any, name: str) -> Products:
    m, n = A.shape
    if not m * n:
        raise InputError(f"{name} is empty: its shape is {A.shape}")
    reference = as_matrix(np.zeros((1, 1), A.dtype), name)
    rng = np.random.default_rng(0)

    def multiply(product: Callable[[Array], Array], rows: Array, scale: float = 1.0) -> Array:
        result = np.asarray(product(rows.T)).T
        require_finite(result, f"a product with {name}: its result")
        if result.dtype.kind == "c" and reference.dtype.kind != "c":
            raise InputError(f"{name} gives complex products, but its dtype is {A.dtype}")
        return (result * scale).astype(reference.dtype, copy=False)

    # Random vectors show the size of the entries, and whether yᴴ(Ax) = (Aᴴy)ᴴx.
    x = random_rows(1, n, reference, rng)
    y = random_rows(1, m, reference, rng)
    scale = unit_scale(multiply(A.matmat, x))
    try:
        backward = multiply(A.rmatmat, y, scale)
    except (NotImplementedError, TypeError) as error:
        raise InputError(f"{name} must multiply by its adjoint too: give it rmatvec") from error
    forward = multiply(A.matmat, x, scale)
    size = np.linalg.norm(forward) / m**0.5 + np.linalg.norm(backward) / n**0.5
    if abs(complex(np.vdot(y, forward)) - complex(np.vdot(backward, x))) > 1e-2 * size:
        raise InputError(f"the rmatvec of {name} is not the conjugate transpose of its matvec")
    right = functools.partial(multiply, A.matmat, scale=scale)
    left = functools.partial(multiply, A.rmatmat, scale=scale)
    return Products((m, n), right, left, reference, _OPERATOR_ENTRY * (m + n), scale)


def as_products(A: Any, name: str = "A") -> Products:
    """Check a dense or sparse matrix or a `LinearOperator`, and scale it to a safe size."""
    if hasattr(A, "rmatmat"):
        return _operator_products(A, name)
    return _stored_products(as_matrix(A, name), name)
