"""Recognize a user's tensor, and measure how far a Tucker form is from it."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from colsel._base.arrays import Array, adjoint, is_sparse, namespace
from colsel._base.checks import as_floats
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel.linalg.sampled_error import ErrorSample
from colsel.tensor.checks import require_dense
from colsel.tensor.contraction import product_cost
from colsel.tensor.cp import CPTensor, random_probes
from colsel.tensor.dense import DenseTensor
from colsel.tensor.sparse import SparseTensor

Tensor: TypeAlias = DenseTensor | SparseTensor | CPTensor

_RESOLVED = 1e-12
"""A difference of inner products has lost its digits under this share of their size."""

_MOST_TERMS = 8192
"""The exact norm of a CP tensor costs the square of its terms: about a second for so many."""

_MOST_CORE = 2**26
"""The most entries of a sparse core that is multiplied out, in 512 MiB."""

_MOST_PRODUCTS = 1e12
"""The most multiplications for the exact error of a sparse tensor, about a minute."""

_PRECISION = 0.025
"""The relative standard error at which probing stops."""

_LEAST_GROUPS = 32
"""Fewer independent groups of probes would not tell their own standard error."""

_PROBING_WORK = 2**28
"""The gathered numbers that probing may cost, about a second."""


def _is_matrix_list(x: Any) -> bool:
    return isinstance(x, list | tuple) and bool(x) and all(getattr(m, "ndim", 0) == 2 for m in x)


def as_tensor(T: Any) -> Tensor:
    """`T` in the format that keeps its structure."""
    if isinstance(T, SparseTensor | CPTensor):
        return T
    library = type(T).__module__.partition(".")[0]
    if is_sparse(T):
        stored = T.tocoo()
        return SparseTensor(stored.coords, stored.data, stored.shape)
    if library == "sparse":
        if T.fill_value != 0:
            raise InputError(f"T has the fill value {T.fill_value}; a sparse tensor's must be 0")
        stored = T.asformat("coo")
        return SparseTensor(stored.coords, stored.data, stored.shape)
    if library == "torch" and T.is_sparse:
        stored = T.coalesce()
        return SparseTensor(stored.indices(), stored.values(), stored.shape)
    if hasattr(T, "factors") and hasattr(T, "weights"):
        return CPTensor(T.factors, T.weights)
    if isinstance(T, tuple) and len(T) == 2 and _is_matrix_list(T[1]):
        return CPTensor(T[1], T[0])
    if isinstance(T, tuple) and len(T) == 3 and np.ndim(T[0]) == np.ndim(T[1]) + 1 == 2:
        return SparseTensor(*T)
    if _is_matrix_list(T):
        raise InputError(
            "T is a list of matrices: pass CPTensor(T) if they are factors, or numpy.stack(T) if "
            "they are slices"
        )
    return DenseTensor(as_floats(T, "T"))


def as_checked_tensor(T: Any) -> Tensor:
    """`as_tensor`, for a tensor to decompose."""
    tensor = as_tensor(T)
    if len(tensor.shape) < 2 or 0 in tensor.shape:
        raise InputError(f"T needs two or more modes, none empty, but its shape is {tensor.shape}")
    return tensor


def formed(tensor: Tensor, scores: str) -> Tensor:
    """`tensor`, or its array if it has so many terms that the array is smaller than its factors."""
    if not isinstance(tensor, CPTensor) or scores != "auto" or len(tensor.shape) > 32:
        return tensor
    if math.prod(tensor.shape) > min(tensor.rank, 2048) * sum(tensor.shape):
        return tensor
    array = tensor.to_dense()
    return DenseTensor(array) if abs(array).max() > 1e-100 else tensor


def public(tensor: Tensor, dtype: Any) -> Any:
    """`tensor` as a user gets it: a plain array if it is dense, and in the input's precision."""
    if isinstance(tensor, CPTensor):
        return CPTensor([cast(x, dtype) for x in tensor.factors], cast(tensor.weights, dtype))
    return cast(tensor.array, dtype) if isinstance(tensor, DenseTensor) else tensor


def cast(x: Array, dtype: Any) -> Array:
    """Structured input is worked on in double precision; this gives a result the input's."""
    return x.astype(dtype, copy=False) if isinstance(x, np.ndarray) else x


def relative_error(
    T: Tensor, core: Tensor, factors: Sequence[Array], seed: int, projection: bool = False
) -> float:
    """‖T − core ×ᵢ factors[i]‖ / ‖T‖, for a normalized T.

    `projection` says that the factors are orthonormal and the core is T's projection on them.
    Inner products give it soonest. Where they cancel or are too dear, a dense residual is formed
    in tiles, and that of a structured tensor is estimated with random rank-one probes.
    """
    # `terms` is the size of what the inner products subtract, which sets their rounding error.
    if isinstance(T, DenseTensor):
        affordable = np.finfo(T.dtype).bits > 32 and math.prod(T.shape) > 2**18
        terms = 1e3 * T.squared_norm
    elif isinstance(T, CPTensor):
        affordable = T.rank <= _MOST_TERMS
        terms = float(np.linalg.norm(T.weights)) ** 2
    else:
        small = math.prod(core.shape) <= _MOST_CORE
        affordable = projection or (small and product_cost(T.coords, core.shape) < _MOST_PRODUCTS)
        terms = 0.0
    if affordable:
        if projection:
            missed = T.squared_norm - core.squared_norm
        else:
            # ‖T − F‖² = ‖T‖² − 2⟨T, F⟩ + ‖F‖², with F in orthonormal bases of its factors.
            bases, triangles = zip(*(namespace(x).linalg.qr(x) for x in factors), strict=True)
            fitted: Any = core.multiply(triangles)
            if isinstance(fitted, CPTensor):  # large factors magnify the core's own cancellation
                unit, size = fitted.normalized()
                terms = max(terms, float(size * np.linalg.norm(unit.weights)) ** 2)
            overlap = fitted.inner(T.multiply([adjoint(basis) for basis in bases]))
            missed = T.squared_norm - 2 * overlap + fitted.squared_norm
        if missed > _RESOLVED * max(T.squared_norm, terms) and T.squared_norm > 0:
            return math.sqrt(missed / T.squared_norm)
    if isinstance(T, DenseTensor):
        assert isinstance(core, DenseTensor)
        return T.distance(core, factors)
    return _probed_error(T, core, factors, np.random.default_rng(seed))


def _probed_error(
    T: Tensor, core: Tensor, factors: Sequence[Array], rng: np.random.Generator
) -> Estimate:
    """Estimate the error by contracting both tensors with the same random vectors in each mode.

    A product of d random numbers has tails that grow like 3ᵈ, so plain probes of a high order
    mostly see too little. Mixing groups of them by a rotation after each mode keeps the mean of
    their sum of squares, and thins its tails. Each group is then one draw.
    """
    from scipy.linalg import hadamard

    group = 16 if len(T.shape) <= 8 else 64
    mixer = hadamard(group) / math.sqrt(group)
    length = sum(T.shape)
    width = group * int(np.clip(2**22 // length // group, 1, 256 // group))
    require_dense((length, width), 8, "number each mode's indices without gaps")

    # A CP tensor is contracted and mixed by matrix products, 30 times as fast as by gathering.
    least = _LEAST_GROUPS * group
    if isinstance(T, CPTensor):
        work = T.rank * (length + 2 * group * len(T.shape)) / 30
        most = np.clip(_PROBING_WORK / (work + length), 3 * least, 32 * least)
    else:
        most = np.clip(_PROBING_WORK / (getattr(T, "nnz", 0) + length), least, 32 * least)

    sample = ErrorSample()
    count = 0
    while True:
        probes = [random_probes(rng, (n, width)) for n in T.shape]
        exact = T.contract(probes, mixer)
        fitted = core.contract([x.T @ z for x, z in zip(factors, probes, strict=True)], mixer)
        misses, values = np.linalg.norm(np.reshape([exact - fitted, exact], (2, -1, group)), axis=2)
        sample.add(misses, values)
        count += width
        if not sample.norm:
            return Estimate(0.0)
        error = sample.error
        precise = count >= least and error.standard_error < _PRECISION * error
        if precise or count >= most or error < _RESOLVED / 100:
            return error
