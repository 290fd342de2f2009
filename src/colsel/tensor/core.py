"""The core interpolative decomposition: a subtensor stands for the whole."""

import functools
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, conj, host_dtype, like, take, to_host
from colsel._base.checks import check_constraints
from colsel._base.errors import InputError
from colsel.decompositions.cx import cx
from colsel.linalg.qr import triangle_of
from colsel.operators.stored import DenseOperator
from colsel.selection.plan import Plan
from colsel.selection.request import checked_request
from colsel.selection.select import select
from colsel.tensor.checks import require_dense
from colsel.tensor.cp import CPTensor
from colsel.tensor.dense import DenseTensor
from colsel.tensor.formats import Tensor, as_checked_tensor, cast, formed, public, relative_error
from colsel.tensor.quotas import Quotas
from colsel.tensor.results import CoreID
from colsel.tensor.sparse import SparseTensor
from colsel.tensor.unfoldings import (
    GRAM_FLOOR,
    MOST_CANCELLATION,
    cancellation,
    compact,
    cp_root,
    cp_sketch,
    sparse_slices,
)

_ROWS_PER_PICK = 32
"""A fit on a sketch with this many rows for each pick has about 2% more error."""

_LARGEST_GRAM = 4096
"""The longest mode whose Gram matrix is formed, in 128 MiB. A longer one goes through a root."""

_SMALL_GRAM = 256
"""A Gram matrix of this side costs less than a root, however few the terms."""


class _Stage(NamedTuple):
    """Slices ≈ slices[indices] combined by the rows of `factor`."""

    indices: Indices
    factor: Array
    error: float
    stop_reason: str
    plan: Plan | None


def _pick(slices: Any, request: dict[str, Any]) -> _Stage:
    fit = cx(slices, **request)
    reason = fit.stop_reason

    # Earlier modes magnify rounding errors, which must not pass for one more direction.
    noise = np.finfo(host_dtype(fit.coefficients)).eps ** 0.8
    if len(fit.errors) > 1 and fit.errors[-2] < noise and not request["tol"]:
        columns = to_host(fit.skeleton)
        pivots = abs(triangle_of(columns).diagonal())
        real = np.flatnonzero(pivots > noise * abs(columns).max(axis=0)[: len(pivots)] * 8)
        count = max(real.max(initial=0) + 1, len(request["include"]))
        if count < len(fit.indices):
            kept: dict[str, Any] = {"k": int(count), "include": fit.indices[:count]}
            fit = cx(slices, **request | kept)
            reason = "rank"
    return _Stage(fit.indices, fit.coefficients.T, fit.error, reason, fit.plan)


def _dense_stages(tensor: DenseTensor, quotas: Quotas) -> list[_Stage]:
    stages = []
    for mode in range(len(tensor.shape)):
        slices = tensor.unfolding(0).T
        stage = _pick(slices, quotas.request(mode))
        stages.append(stage)
        quotas.errors.append(stage.error)
        # The factor's triangle stands for it: it keeps all inner products, in far fewer rows.
        tensor = tensor.cycled(take(slices, stage.indices, 1) @ triangle_of(stage.factor).T)
    return stages


def _sparse_stages(tensor: SparseTensor, quotas: Quotas) -> list[_Stage]:
    """The tensor stays sparse; the triangles are applied to its unfoldings."""
    stages = []
    triangles: list[Array] = []
    for mode, n in enumerate(tensor.shape):
        # Empty slices are left out, unless the user names them.
        request = quotas.request(mode)
        width = request["k"] or 1
        usable = np.union1d(tensor.support(mode), np.append(request["include"], request["exclude"]))
        for name in ("include", "exclude"):
            request[name] = usable.searchsorted(request[name])
        if request["k"]:
            request["k"] = min(request["k"], len(usable) - len(request["exclude"]))
        slices = sparse_slices(tensor.restrict(mode, usable), triangles, quotas.scores == "exact")
        stage = _pick(compact(slices), request)

        # Go back to the numbering of the whole mode.
        require_dense(
            (n, len(stage.indices)), tensor.dtype.itemsize, "lower the ranks or raise tol"
        )
        factor = np.zeros((n, len(stage.indices)), tensor.dtype)
        factor[usable] = stage.factor
        short = stage.stop_reason == "k" and len(stage.indices) < width
        reason = "rank" if short else stage.stop_reason
        stages.append(_Stage(usable[stage.indices], factor, stage.error, reason, stage.plan))
        quotas.errors.append(stage.error)
        triangles.append(triangle_of(stage.factor))
        tensor = tensor.restrict(mode, stages[-1].indices)
    return stages


def _cp_stages(tensor: CPTensor, quotas: Quotas) -> list[_Stage]:
    stages = []
    for mode in range(len(tensor.shape)):
        request: dict[str, Any] = quotas.request(mode) | {"scores": "exact"}
        size = _ROWS_PER_PICK * max(request["k"] or 0, 16)
        exact = quotas.scores == "exact" or (quotas.scores == "auto" and tensor.rank <= 2 * size)
        stage = _exact_cp_stage(tensor, mode, request) if exact else None
        while stage is None:
            # With a tolerance the picks are not known beforehand, so the sketch may have to grow.
            stage = _pick(cp_sketch(tensor, mode, size, quotas.rng), request)
            wanted = _ROWS_PER_PICK * len(stage.indices)
            if size < wanted:
                stage = None
                size = wanted * 3 // 2
        stages.append(stage)
        quotas.errors.append(stage.error)
        tensor = tensor.replaced(
            mode, triangle_of(stage.factor) @ tensor.factors[mode][stage.indices]
        )
    return stages


def _exact_cp_stage(tensor: CPTensor, mode: int, request: dict[str, Any]) -> _Stage | None:
    """Picks from the Gram matrix of the slices, or None if it has too few digits for them."""
    if tensor.shape[mode] > max(min(2 * tensor.rank, _LARGEST_GRAM), _SMALL_GRAM):
        root = cp_root(tensor, mode)
        loss = cancellation(tensor, float(np.linalg.norm(root)) ** 2)
        stage = _pick(root, request)
        return stage if stage.error > GRAM_FLOOR * loss else None
    gram = tensor.gram(mode)
    loss = cancellation(tensor, gram.trace().real)
    if loss > MOST_CANCELLATION:
        return None

    # The trace error of the Gram matrix is the squared error of the slices.
    squared = request | {"tol": request["tol"] and request["tol"] ** 2}
    found = select(
        DenseOperator(gram / gram.diagonal().real.max()), checked_request(len(gram), **squared)
    )
    square = found.factor[found.indices]
    if found.error**0.5 <= GRAM_FLOOR * loss or not square.diagonal().all():
        return None
    factor = conj(found.factor @ np.linalg.inv(square))
    factor[found.indices] = np.eye(len(square))
    return _Stage(found.indices, factor, found.error**0.5, found.stop_reason, found.plan)


def _decompose(original: Tensor, tensor: Tensor, quotas: Quotas) -> CoreID:
    if isinstance(tensor, DenseTensor):
        stages = _dense_stages(tensor, quotas)
    elif isinstance(tensor, SparseTensor):
        stages = _sparse_stages(tensor, quotas)
    else:
        stages = _cp_stages(tensor, quotas)
    indices = [stage.indices for stage in stages]
    factors = [stage.factor for stage in stages]
    error: Any = functools.partial(
        relative_error, tensor, tensor.take(indices), factors, quotas.seed()
    )
    return CoreID(
        public(original.take(indices), original.dtype),
        [cast(factor, original.dtype) for factor in factors],
        error() if isinstance(tensor, DenseTensor) else error,
        tuple(stage.stop_reason for stage in stages),
        indices,
        tuple(stage.plan for stage in stages),
    )


def core_id(
    T: Any,
    ranks: Any = None,
    *,
    tol: float | None = None,
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    include: Any = (),
    exclude: Any = (),
    rng: Any = None,
    progress: bool | None = None,
) -> CoreID:
    """Pick indices in each mode whose subtensor rebuilds `T`.

    T ≈ T[J₁, …, J_d] ×₁ factors[0] … ×_d factors[d−1]. Modes go in order, and each picks slices of
    the approximation so far, so it allows for the errors of the earlier ones.

    Args:
        T: An array (NumPy, torch, CuPy), a sparse tensor (`SparseTensor`, pydata sparse, SciPy's
            `coo_array`, or the tuple `(coords, data, shape)`), a CP tensor (`CPTensor`, TensorLy's,
            or the tuple `(weights, factors)`), or a `moment`. Structure is kept throughout.
        ranks: How many indices to pick in each mode, where None sets no limit; or one number,
            which a smaller mode caps at its size.
        tol: The relative error of the whole approximation, in the Frobenius norm.
        method: The rule that picks in each mode, as for `cx`.
        scores: "exact" never sketches, "sketched" always does, and "auto" does where it pays.
        refine: Improve each mode's picks by swaps.
        include: Indices that must be picked: a dict by mode, or a list for each mode.
        exclude: Indices that must not be picked, likewise.
        rng: A seed or a NumPy generator.
        progress: Whether to show a bar. By default one appears on a terminal for long work.

    Examples:
        >>> import numpy as np
        >>> from colsel.tensor import core_id
        >>> T = np.sin(np.indices((20, 30, 40)).sum(axis=0))
        >>> fit = core_id(T, tol=1e-8)
        >>> fit.ranks, np.array_equal(fit.core, T[np.ix_(*fit.indices)])
        ((2, 2, 2), True)
    """
    original = as_checked_tensor(T)
    quotas = Quotas.of(
        original.shape,
        ranks,
        tol,
        rng,
        include,
        exclude,
        method=method,
        scores=scores,
        refine=refine,
        progress=progress,
    )
    quotas.require_room(original, dense_core=False)
    for mode, n in enumerate(original.shape):
        try:
            quotas.include[mode], quotas.exclude[mode] = check_constraints(
                quotas.include[mode], quotas.exclude[mode], n, quotas.ranks[mode]
            )
        except InputError as error:
            raise InputError(f"in mode {mode}, {error}") from None
    tensor, scale = original.normalized()
    if scale:
        tensor = formed(tensor, quotas.scores)
        return quotas.meet(functools.partial(_decompose, original, tensor))

    # A tensor of zeros needs no picks but the included ones.
    reference = original.array if isinstance(original, DenseTensor) else np.empty(0, original.dtype)
    factors = [
        like((np.arange(n)[:, None] == picks).astype(original.dtype), reference)
        for n, picks in zip(original.shape, quotas.include, strict=True)
    ]
    core = public(original.take(quotas.include), original.dtype)
    return CoreID(core, factors, 0.0, ("rank",) * len(factors), quotas.include)
