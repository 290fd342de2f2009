"""Rows of maximal volume: square and rectangular maxvol."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from colsel._base.arrays import Array, Indices, host_dtype, is_sparse, take, to_host
from colsel._base.checks import as_matrix, check_constraints, check_size, require_finite
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.linalg.volume.rectangular import rectangular_rows
from colsel.linalg.volume.square import Volume, dominant_rows, independent_rows


@dataclass(frozen=True, eq=False, repr=False)
class Maxvol:
    """Rows that give all the others: `A = coefficients @ A[indices]`. Unpacks as those two.

    Attributes:
        indices: The picked rows, with the included ones first.
        coefficients: `A @ pinv(A[indices])`, on the device of `A`.
        converged: Whether the coefficients meet `tol`.
        labels: The names of the picked rows, for a DataFrame.
    """

    indices: Indices
    coefficients: Array
    converged: bool
    labels: Any = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.indices, self.coefficients))

    def __repr__(self) -> str:
        n, k = self.coefficients.shape
        return f"Maxvol({k} of {n} rows, converged={self.converged})"


def tall_matrix(A: Any) -> Array:
    """`A` as a dense and finite matrix with no more columns than rows."""
    matrix = as_matrix(A, "A")
    n, r = matrix.shape
    if n < r:
        raise InputError(
            f"A is {n}×{r}, so its rank is at most {n} and every choice of rows has zero volume: "
            'pass A.T to pick columns, or use cx(A, k, axis=0, method="maxvol")'
        )
    require_finite(matrix, "A")
    size = (1 + is_sparse(matrix)) * n * r * host_dtype(matrix).itemsize
    require_memory(size, f"maxvol on {n}×{r}", 'use cx(A, k, axis=0, method="maxvol")', matrix)
    return matrix.toarray() if is_sparse(matrix) else matrix


def row_constraints(
    include: Any, exclude: Any, shape: tuple[int, int], k: int | None
) -> tuple[Indices, Indices]:
    """`include` and `exclude` as arrays, for `k` picks that must span every column."""
    n, r = shape
    if k is not None and k < r:
        raise InputError(
            f"k = {k} rows cannot span the {r} columns of A: "
            'use cx(A, k, axis=0, method="maxvol") for fewer rows than columns'
        )
    include, exclude = check_constraints(include, exclude, n, k)
    check_constraints((), exclude, n, r)
    return include, exclude


def row_labels(A: Any, rows: Indices) -> Any:
    """The names of `rows` if `A` is a DataFrame."""
    return A.index[rows] if hasattr(A, "columns") else None


def _result(A: Any, volume: Volume) -> Maxvol:
    return Maxvol(*volume, labels=row_labels(A, volume.rows))


def maxvol(
    A: Any,
    tol: float = 1.05,
    *,
    include: Any = (),
    exclude: Any = (),
    max_swaps: int | None = None,
) -> Maxvol:
    """Pick r rows of a tall n×r matrix so that every row is a small combination of them.

    No coefficient exceeds `tol` in magnitude, so no single swap raises `|det A[indices]|` by
    more than that factor. It takes O(nr) memory and a few products of `A` with an r×r matrix.

    Args:
        A: A real or complex matrix of full column rank: NumPy, sparse, DataFrame, torch or CuPy.
        tol: The bound on the coefficients, at least 1.
        include: Independent rows that must be picked. The bound leaves out their coefficients.
        exclude: Rows that must not be picked. The bound leaves them out too.
        max_swaps: Stop after this many swaps, converged or not.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> x = np.linspace(-1, 1, 101)
        >>> rows, coefficients = colsel.maxvol(np.vander(x, 3), tol=1.0)
        >>> sorted(x[rows].tolist())
        [-1.0, 0.0, 1.0]
    """
    matrix = tall_matrix(A)
    if not (isinstance(tol, numbers.Real) and float(tol) >= 1):
        raise InputError(f"tol bounds the coefficients and must be at least 1, not {tol!r}")
    if max_swaps is not None and not (isinstance(max_swaps, numbers.Integral) and max_swaps >= 0):
        raise InputError(f"max_swaps must be a whole number, not {max_swaps!r}")
    include, exclude = row_constraints(include, exclude, matrix.shape, matrix.shape[1])
    rank = independent_rows(to_host(take(matrix, include))).size
    if rank < include.size:
        raise InputError(
            f"the {include.size} rows of include have rank {rank}, so the volume is zero: "
            "include fewer, or use rect_maxvol"
        )
    return _result(A, dominant_rows(matrix, float(tol), include, exclude, max_swaps))


def rect_maxvol(
    A: Any,
    k: int | None = None,
    tol: float = 1.0,
    *,
    include: Any = (),
    exclude: Any = (),
    refine: bool = False,
) -> Maxvol:
    """Pick r or more rows of a tall n×r matrix: those of `maxvol`, then the best one at a time.

    Each added row is the one whose coefficients have the largest 2-norm.

    Args:
        A: As for `maxvol`.
        k: Exactly how many rows to pick. Without it, as many as `tol` needs.
        tol: The bound on the 2-norm of the coefficients of each row that is not picked.
        include: Rows that must be picked.
        exclude: Rows that must not be picked. The bound leaves them out.
        refine: Afterwards exchange rows until no single exchange raises the volume.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> A = np.vander(np.linspace(-1, 1, 101), 3)
        >>> rows, coefficients = colsel.rect_maxvol(A, 5)
        >>> len(rows), np.allclose(coefficients @ A[rows], A)
        (5, True)
    """
    matrix = tall_matrix(A)
    n = matrix.shape[0]
    if tol is None:
        tol = 1.0
    check_size(k, tol, n, "rows")
    include, exclude = row_constraints(include, exclude, matrix.shape, k)
    size = n * (k or 0) * host_dtype(matrix).itemsize
    require_memory(size, f"the coefficients of {k} rows", "give a smaller k, or use design", matrix)
    most = k or n - exclude.size
    return _result(A, rectangular_rows(matrix, k or 0, most, float(tol), include, exclude, refine))
