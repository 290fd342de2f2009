"""What selection needs from a positive semidefinite matrix K, and what K says of itself."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from colsel._base.arrays import Array, Indices, namespace, squared_norms
from colsel._base.threads import tiles


@dataclass(frozen=True)
class GramTraits:
    """Facts about A, where K = AᴴA."""

    rows: int
    storage: Literal["dense", "sparse", "products"]
    product_work: float
    """The cost of one product with A, in dense multiply-adds."""
    nonzeros: int = 0
    occupied: int = 0
    """The columns of a sparse A that are not empty."""
    terms: float = 0.0
    """The products in a sparse AᴴA: the sum over the rows of their squared entry counts."""
    norm_terms: float = 0.0
    """The same for diag K², in which a dense row costs only one pass over A."""
    is_residual: bool = False
    """Whether A is what an earlier stage left, whose digits are too precious for shortcuts."""


@dataclass(frozen=True)
class Traits:
    """The facts about a matrix from which a selection is planned.

    Attributes:
        entries: How `block` gets a submatrix. "stored" entries are read, "computed" ones come from
            a vectorized formula, and each "costly" one takes a Python call. With "none", there is
            no `block`, or whole columns are as cheap.
        diagonal: "known" if `diagonal` gives it. Otherwise `factor_probes` estimates it, from a
            "factor" of K or from a "rough factor" that can only guide the picks.
        cheap_norms: Whether `column_norms` takes little longer than a few products.
        structure: "sparse" if K has `sparse_parts`, and "inverse" for the inverse of a Laplacian.
        accuracy: The relative error of the products, if they come from an iterative solver.
        threaded: Whether blocks are worth computing on several threads, and safe to.
        distributed: Whether the rows lie on a cluster.
        fourier_products: Whether `matmat` takes about O(n) time, by a Fourier series.
        gram: Facts about A, if K is AᴴA.
    """

    entries: Literal["stored", "computed", "costly", "none"] = "none"
    diagonal: Literal["known", "factor", "rough factor"] = "known"
    cheap_norms: bool = False
    structure: Literal["general", "sparse", "inverse"] = "general"
    accuracy: float = 0.0
    threaded: bool = False
    distributed: bool = False
    fourier_products: bool = False
    gram: GramTraits | None = None

    @property
    def entrywise(self) -> bool:
        """Whether a submatrix costs only its own size."""
        return self.entries != "none"


class Described(Protocol):
    """An n×n matrix, as far as the planner sees it."""

    @property
    def n(self) -> int:
        """The number of columns."""

    @property
    def reference(self) -> Array:
        """Any array with the library, device and dtype of the matrix."""

    @property
    def traits(self) -> Traits:
        """What it can do, and at what cost."""


class PSDOperator(Described, Protocol):
    """A Hermitian positive semidefinite matrix K that does not change, read in blocks.

    `nystrom` takes any object with `n`, `reference` and these methods. Each returns a dense array
    like `reference`, which colsel does not write to. It may add `block(rows, columns)` for
    submatrices, `column_norms()` for diag K², and `traits`, which are otherwise inferred from
    the methods that it has.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> class Diagonal:
        ...     def __init__(self, values):
        ...         self.n = len(values)
        ...         self.reference = values
        ...
        ...     def diagonal(self):
        ...         return self.reference
        ...
        ...     def columns(self, indices):
        ...         return self.matmat(np.arange(self.n)[:, None] == indices)
        ...
        ...     def matmat(self, block):
        ...         return self.reference[:, None] * block
        >>> colsel.nystrom(Diagonal(np.array([1.0, 9.0, 4.0])), 2).indices.tolist()
        [1, 2]
    """

    def diagonal(self) -> Array | None:
        """diag K, which is real; or None if it is not cheap."""

    def columns(self, indices: Indices) -> Array:
        """K[:, indices]."""

    def matmat(self, block: Array) -> Array:
        """K @ block."""


class Scored(PSDOperator, Protocol):
    """An operator that serves exact scores."""

    def column_norms(self) -> Array:
        """diag K², the squared norms of the columns."""


class Entrywise(PSDOperator, Protocol):
    """An operator that gives submatrices."""

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Array:
        """`K[rows][:, columns]`."""


class Factored(PSDOperator, Protocol):
    """An operator K = CCᴴ that can apply C to random vectors."""

    def factor_probes(self, rng: np.random.Generator, count: int) -> Array:
        """C @ Z for `count` independent probes with E[zzᴴ] = I."""


class SparseProduct(Scored, Protocol):
    """An operator K = PQ, with sparse P and Q."""

    def sparse_parts(self) -> tuple[Any, Any, Any]:
        """P, Pᴴ and Qᴴ, as CSR arrays."""


class WideGram(PSDOperator, Protocol):
    """An operator K = SᴴS, with a dense S of fewer rows than columns."""

    def wide_factor(self) -> Array:
        """S."""


def norms_by_columns(operator: PSDOperator, width: int = 64) -> Array:
    """diag K² from every column of K, `width` at a time."""
    indices = np.arange(operator.n)
    parts = [squared_norms(operator.columns(indices[part]), 0) for part in tiles(operator.n, width)]
    return namespace(operator.reference).concat(parts)
