"""Tensors that are sums of rank-one terms, and empirical moments, which are such sums."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices, adjoint, conj, squared_norms, to_host
from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError, import_extra
from colsel._base.memory import require_memory
from colsel._base.threads import core_count, thread_map, tiles
from colsel.tensor.checks import as_count, require_dense

_TILE = 2**18
"""The numbers in one batch of intermediate products, so that they stay in cache."""


def product(arrays: Any) -> Array:
    """The entrywise product of one or more arrays."""
    return functools.reduce(np.multiply, arrays)


def mix(values: Array, mixer: Array) -> Array:
    """Multiply each group of neighbours along the last axis by the square matrix `mixer`."""
    return (values.reshape(-1, len(mixer)) @ mixer).reshape(values.shape)


def mixed_product(blocks: Iterator[Array], mixer: Array) -> Array:
    """The `product` of a block for each mode, last mode first, with a `mix` before the third on."""
    values = next(blocks) * next(blocks)
    for block in blocks:
        values = mix(values, mixer)
        values *= block
    return values


def khatri_rao(matrices: Sequence[Array]) -> Array:
    """The column-wise Kronecker product; the last matrix's rows run fastest."""
    return functools.reduce(
        lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), a.shape[1]), matrices
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class CPTensor:
    """`T[i, j, …] = Σ_r weights[r] · factors[0][i, r] · factors[1][j, r] · …`.

    It unpacks as `weights, factors`, as TensorLy's does.

    Args:
        factors: For each mode, a matrix with one column for each term.
        weights: One for each term; ones by default.

    Examples:
        >>> from colsel.tensor import CPTensor
        >>> CPTensor([[[1], [2]], [[3], [4]]]).to_dense().tolist()
        [[3.0, 4.0], [6.0, 8.0]]
    """

    factors: list[Array]
    weights: Array

    def __init__(self, factors: Sequence[Any], weights: Any = None) -> None:
        matrices = [to_host(as_floats(x, f"factors[{mode}]")) for mode, x in enumerate(factors)]
        if not matrices or any(x.ndim != 2 or x.shape[1] != matrices[0].shape[1] for x in matrices):
            raise InputError(
                "factors must be matrices with one column for each term, but their shapes are "
                f"{[x.shape for x in matrices]}"
            )
        rank = matrices[0].shape[1]
        weights = np.ones(rank, np.float32) if weights is None else weights
        weights = to_host(as_floats(weights, "weights"))
        if weights.shape != (rank,):
            raise InputError(f"weights must have the shape ({rank},), not {weights.shape}")
        vars(self).update(vars(self._of(matrices, weights)))

    @staticmethod
    def _of(factors: Sequence[Array], weights: Array) -> "CPTensor":
        """The tensor of arrays that need no check."""
        tensor = object.__new__(CPTensor)
        dtype = np.result_type(weights, *factors)
        factors = [x.astype(dtype, copy=False) for x in factors]
        vars(tensor).update(factors=factors, weights=weights.astype(dtype, copy=False))
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        return tuple(len(factor) for factor in self.factors)

    @property
    def rank(self) -> int:
        """The number of terms."""
        return len(self.weights)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the entries."""
        return self.weights.dtype

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    def __repr__(self) -> str:
        return f"CPTensor({'×'.join(map(str, self.shape))}, rank={self.rank})"

    def to_dense(self) -> Array:
        """The whole tensor."""
        require_dense(self.shape, 2 * self.dtype.itemsize, "work with its factors")
        half = len(self.shape) // 2
        rows = math.prod(self.shape[:half])
        columns = math.prod(self.shape[half:])

        def part_of(part: slice) -> Array:
            factors = [self.weights[None, part]] + [factor[:, part] for factor in self.factors]
            return khatri_rao(factors[: half + 1]) @ khatri_rao(factors[half + 1 :]).T

        parts = tiles(self.rank or 1, max(4 * _TILE // (rows + columns + 1), min(rows, 256)))
        return functools.reduce(operator.iadd, map(part_of, parts)).reshape(self.shape)

    def to_tensorly(self) -> Any:
        """The tensor as TensorLy's `CPTensor`."""
        tensorly = import_extra("tensorly", "tensor")
        factors = [tensorly.tensor(factor) for factor in self.factors]
        return tensorly.cp_tensor.CPTensor((tensorly.tensor(self.weights), factors))

    def normalized(self) -> tuple["CPTensor", float]:
        """A double-precision copy with unit columns and weights up to 1, and what restores it."""
        require_finite(self.weights, "weights")
        dtype = np.result_type(self.dtype, float)
        tiny = np.finfo(float).tiny
        units: dict[int, tuple[Array, Array]] = {}
        for mode, factor in enumerate(self.factors):
            if id(factor) not in units:
                require_finite(factor, f"factors[{mode}]")
                require_dense(factor.shape, 2 * dtype.itemsize, "use fewer terms")
                largest = np.maximum(abs(factor).max(axis=0, initial=0), tiny, dtype=float)
                unit = factor / largest
                norms = np.sqrt(squared_norms(unit, 0))
                unit /= np.maximum(norms, 1)
                units[id(factor)] = unit, largest * norms
        # Mantissas and exponents are multiplied apart, so that no partial product overflows.
        mantissas, exponents = np.frexp(
            [abs(self.weights), *(units[id(x)][1] for x in self.factors)]
        )
        sizes = mantissas.prod(axis=0)
        exponent = exponents.sum(axis=0)
        top = int(exponent[sizes > 0].max()) if sizes.any() else 0
        weights = np.sign(self.weights.astype(dtype)) * np.ldexp(sizes, exponent - top)
        scale = math.ldexp(1.0, max(min(top, 1023), -1074)) if sizes.any() else 0.0
        return self._of([units[id(x)][0] for x in self.factors], weights), scale

    @functools.cached_property
    def squared_norm(self) -> float:
        """‖T‖², at a cost that grows with the square of the rank."""
        return self.inner(self)

    def scaled(self, factor: float) -> "CPTensor":
        """The tensor times a number."""
        return self._of(self.factors, self.weights * factor)

    def take(self, indices: Sequence[Indices]) -> "CPTensor":
        """The subtensor at one set of indices for each mode."""
        factors = [x[picks] for x, picks in zip(self.factors, indices, strict=True)]
        return self._of(factors, self.weights.copy())

    def multiply(self, matrices: Sequence[Array]) -> "CPTensor":
        """The product of each mode with its matrix."""
        height = sum(len(matrix) for matrix in matrices)
        require_dense((height, self.rank), self.dtype.itemsize, "lower the ranks")
        return self._of([M @ x for M, x in zip(matrices, self.factors, strict=True)], self.weights)

    def terms(self, width: int) -> list[slice]:
        """Tiles of the terms, for work that makes `width` numbers from each."""
        return tiles(self.rank, max(_TILE // width, 64))

    def contract(self, probes: Sequence[Array], mixer: Array) -> Array:
        """The sum of all entries times the `mixed_product` of their rows of `probes`."""

        def part_of(part: slice) -> Array:
            pairs = zip(reversed(self.factors), reversed(probes), strict=True)
            blocks = (x[:, part].T @ probe for x, probe in pairs)
            return self.weights[part] @ mixed_product(blocks, mixer)

        return sum(thread_map(part_of, self.terms(4 * probes[0].shape[1])))

    def inner(self, other: "CPTensor") -> float:
        """The real part of the inner product."""

        def part_of(part: slice) -> float:
            # A norm needs only a triangle, and the modes of a moment share one factor.
            reach = slice(part.stop if other is self else None)
            weights = other.weights[reach].copy()
            last = (0, 0)
            weights[: part.start] *= 2 if other is self else 1
            overlaps = np.ones(
                (part.stop - part.start, len(weights)), np.result_type(self.dtype, other.dtype)
            )
            for x, y in zip(self.factors, other.factors, strict=True):
                if last != (id(x), id(y)):
                    last = (id(x), id(y))
                    block = adjoint(x[:, part]) @ y[:, reach]
                overlaps *= block
            return float((conj(self.weights[part]) @ overlaps @ weights).real)

        return sum(thread_map(part_of, self.terms(4 * other.rank)))

    def fibres(self, mode: int, places: Indices) -> Array:
        """The fibres along `mode`, as columns. A row of `places` has the other modes' indices."""
        others = self.factors[:mode] + self.factors[mode + 1 :]

        def part_of(part: slice) -> Array:
            rows = product(x[index, part] for x, index in zip(others, places.T, strict=True))
            return self.factors[mode][:, part] @ (rows * self.weights[part]).T

        return sum(map(part_of, self.terms(max(len(places), 1))))

    @functools.cached_property
    def _known(self) -> dict[int, Array]:
        return {}

    def _overlaps(self, mode: int, part: slice) -> Array:
        """Rows of the Gram matrix of a factor's columns. A whole one is kept."""
        if mode in self._known:
            return self._known[mode]
        overlaps = adjoint(self.factors[mode][:, part]) @ self.factors[mode]
        if len(overlaps) == self.rank:
            self._known[mode] = overlaps
        return overlaps

    def replaced(self, mode: int, factor: Array) -> "CPTensor":
        """The tensor with another factor in one mode."""
        tensor = self._of([*self.factors[:mode], factor, *self.factors[mode + 1 :]], self.weights)
        tensor._known.update({m: known for m, known in self._known.items() if m != mode})
        return tensor

    def gram(self, mode: int) -> Array:
        """The inner products of the slices of `mode`, conjugate in the first."""
        n = self.shape[mode]
        parts = self.terms(self.rank)
        size = self.dtype.itemsize * n * (self.rank + (2 + core_count()) * n)
        require_memory(size, f"the Gram matrix of mode {mode}", 'use scores="sketched"')
        others = [m for m in range(len(self.factors)) if m != mode]
        own = self.factors[mode] * self.weights

        def part_of(part: slice) -> Array:
            overlaps = product(self._overlaps(m, part) for m in others)
            return conj(own[:, part]) @ (overlaps @ own.T)

        # Each part is as large as the result, so only one for each thread is held at once.
        waves = tiles(len(parts), core_count())
        gram = sum(addend for wave in waves for addend in thread_map(part_of, parts[wave]))
        return (gram + adjoint(gram)) / 2

    def sketch(self, mode: int, size: int, rng: np.random.Generator) -> Array:
        """A `size`×n matrix whose Gram matrix has the mean `gram(mode)`.

        Each row contracts the other modes with random vectors of their own: a Kronecker sketch.
        """
        require_dense((size, sum(self.shape)), 2 * self.dtype.itemsize, "lower the ranks")
        others = self.factors[:mode] + self.factors[mode + 1 :]
        probes = [random_probes(rng, (size, len(x))) for x in others]
        own = self.factors[mode] * (self.weights / math.sqrt(size))

        def rows(part: slice) -> Array:
            return sum(
                product(z[part] @ x[:, terms] for z, x in zip(probes, others, strict=True))
                @ own[:, terms].T
                for terms in self.terms(512)
            )

        return np.concatenate(thread_map(rows, tiles(size, 256)))


def random_probes(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Independent draws with mean 0 and variance 1, uniform so that no sum of a few is often 0."""
    probes = rng.random(shape)
    probes -= 0.5
    probes *= math.sqrt(12)
    return probes


def moment(samples: Any, order: int, *, weights: Any = None, center: bool = False) -> CPTensor:
    """The empirical moment tensor, the mean of x ⊗ … ⊗ x, held as its samples.

    Args:
        samples: A matrix with one sample in each row.
        order: The number of modes.
        weights: How much each sample counts; they are scaled to sum to 1.
        center: Subtract the mean first.

    Examples:
        >>> from colsel.tensor import moment
        >>> moment([[1, 0], [3, 2]], 2).to_dense().tolist()
        [[5.0, 3.0], [3.0, 2.0]]
    """
    samples = to_host(as_floats(samples, "samples"))
    if samples.ndim != 2 or not samples.size:
        raise InputError(
            f"samples must be a matrix that is not empty, not of shape {samples.shape}"
        )
    require_finite(samples, "samples")
    shares = np.ones(len(samples)) if weights is None else to_host(as_floats(weights, "weights"))
    if shares.shape != (len(samples),) or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise InputError(f"weights must be {len(samples)} numbers, none negative and not all zero")
    shares = (shares / shares.sum()).astype(samples.dtype)
    if center:
        require_dense(samples.shape, samples.itemsize, "centre the samples in place")
        samples = samples - shares @ samples
    return CPTensor._of([samples.T] * as_count(order, "order"), shares)
