"""The core interpolative decomposition: a subtensor stands for the whole."""

import functools
from typing import Any, NamedTuple, Unpack

import numpy as np

from colsel._base.arrays import Array, Indices, conj, host_dtype, like, take, to_host
from colsel._base.checks import check_constraints
from colsel._base.errors import InputError
from colsel.decompositions.cx import cx
from colsel.linalg.qr import triangle_of
from colsel.operators.stored import DenseOperator
from colsel.selection.loop import Options, select
from colsel.tensor.cp import CPTensor
from colsel.tensor.dense import DenseTensor
from colsel.tensor.formats import Tensor, as_checked_tensor, cast, formed, public, relative_error
from colsel.tensor.plan import Plan
from colsel.tensor.results import CoreID
from colsel.tensor.sparse import SparseTensor
from colsel.tensor.unfoldings import (
    GRAM_FLOOR,
    cancellation,
    compact,
    cp_root,
    cp_sketch,
    sparse_slices,
)

_ROWS_PER_PICK = 32
"""A fit on a sketch with this many rows for each pick has about 2% more error."""


class _Stage(NamedTuple):
    """Slices ≈ slices[indices] combined by the rows of `factor`."""

    indices: Indices
    factor: Array
    error: float
    stop_reason: str


def _pick(slices: Any, request: dict[str, Any]) -> _Stage:
    fit = cx(slices, **request)
    reason, noise = fit.stop_reason, np.finfo(host_dtype(fit.coefficients)).eps ** 0.8
    if len(fit.errors) > 1 and fit.errors[-2] < noise and not request["tol"]:
        # Earlier modes magnify rounding errors, which must not pass for one more direction.
        columns = to_host(fit.skeleton)
        pivots = abs(triangle_of(columns).diagonal())
        real = np.flatnonzero(pivots > noise * abs(columns).max(axis=0)[: len(pivots)] * 8)
        count = max(real.max(initial=0) + 1, len(request["include"]))
        if count < len(fit.indices):
            kept: dict[str, Any] = {"k": int(count), "include": fit.indices[:count]}
            fit, reason = cx(slices, **request | kept), "rank"
    return _Stage(fit.indices, fit.coefficients.T, fit.error, reason)


def _dense_stages(tensor: DenseTensor, plan: Plan) -> list[_Stage]:
    stages = []
    for mode in range(len(tensor.shape)):
        slices = tensor.unfolding(0).T
        stages.append(stage := _pick(slices, plan.request(mode)))
        plan.errors.append(stage.error)
        tensor = tensor.cycled(take(slices, stage.indices, 1) @ triangle_of(stage.factor).T)
    return stages


def _sparse_stages(tensor: SparseTensor, plan: Plan) -> list[_Stage]:
    """The tensor stays sparse; the triangles are applied to its unfoldings."""
    stages, triangles = [], list[Array]()
    for mode, n in enumerate(tensor.shape):
        request = plan.request(mode)
        width = request["k"] or 1
        usable = np.union1d(tensor.support(mode), np.append(request["include"], request["exclude"]))
        for name in ("include", "exclude"):
            request[name] = usable.searchsorted(request[name])
        if request["k"]:
            request["k"] = min(request["k"], len(usable) - len(request["exclude"]))
        slices = sparse_slices(tensor.restrict(mode, usable), triangles, plan.scores == "exact")
        stage = _pick(compact(slices), request)
        factor = np.zeros((n, len(stage.indices)), tensor.dtype)
        factor[usable] = stage.factor
        short = stage.stop_reason == "k" and len(stage.indices) < width
        reason = "rank" if short else stage.stop_reason
        stages.append(_Stage(usable[stage.indices], factor, stage.error, reason))
        plan.errors.append(stage.error)
        triangles.append(triangle_of(stage.factor))
        tensor = tensor.restrict(mode, stages[-1].indices)
    return stages


def _cp_stages(tensor: CPTensor, plan: Plan) -> list[_Stage]:
    stages = []
    for mode in range(len(tensor.shape)):
        request: dict[str, Any] = plan.request(mode) | {"scores": "exact"}
        size = _ROWS_PER_PICK * max(request["k"] or 0, 16)
        exact = plan.scores == "exact" or (plan.scores == "auto" and tensor.rank <= 2 * size)
        stage = _exact_cp_stage(tensor, mode, request) if exact else None
        while stage is None:
            stage = _pick(cp_sketch(tensor, mode, size, plan.rng), request)
            if size < (wanted := _ROWS_PER_PICK * len(stage.indices)):
                stage, size = None, wanted * 3 // 2
        stages.append(stage)
        plan.errors.append(stage.error)
        tensor = tensor.replaced(
            mode, triangle_of(stage.factor) @ tensor.factors[mode][stage.indices]
        )
    return stages


def _exact_cp_stage(tensor: CPTensor, mode: int, request: dict[str, Any]) -> _Stage | None:
    """Picks from the Gram matrix of the slices, or None if it has too few digits for them."""
    if tensor.shape[mode] > max(min(2 * tensor.rank, 4096), 256):
        root = cp_root(tensor, mode)
        loss = cancellation(tensor, float(np.linalg.norm(root)) ** 2)
        stage = _pick(root, request)
        return stage if stage.error > GRAM_FLOOR * loss else None
    gram = tensor.gram(mode)
    if (loss := cancellation(tensor, gram.trace().real)) > 100:
        return None
    squared = request | {"tol": request["tol"] and request["tol"] ** 2}
    found = select(DenseOperator(gram / gram.diagonal().real.max()), **squared)
    square = found.factor[found.indices]
    if found.error**0.5 <= GRAM_FLOOR * loss or not square.diagonal().all():
        return None
    factor = conj(found.factor @ np.linalg.inv(square))
    factor[found.indices] = np.eye(len(square))
    return _Stage(found.indices, factor, found.error**0.5, found.stop_reason)


def _decompose(original: Tensor, tensor: Tensor, plan: Plan) -> CoreID:
    if isinstance(tensor, DenseTensor):
        stages = _dense_stages(tensor, plan)
    elif isinstance(tensor, SparseTensor):
        stages = _sparse_stages(tensor, plan)
    else:
        stages = _cp_stages(tensor, plan)
    indices, factors = [stage.indices for stage in stages], [stage.factor for stage in stages]
    error: Any = functools.partial(
        relative_error, tensor, tensor.take(indices), factors, plan.seed()
    )
    return CoreID(
        public(original.take(indices), original.dtype),
        [cast(factor, original.dtype) for factor in factors],
        error() if isinstance(tensor, DenseTensor) else error,
        tuple(stage.stop_reason for stage in stages),
        indices,
    )


def core_id(T: Any, ranks: Any = None, **options: Unpack[Options]) -> CoreID:
    """Pick indices in each mode whose subtensor rebuilds `T`.

    T ≈ T[J₁, …, J_d] ×₁ factors[0] … ×_d factors[d−1]. Modes go in order, and each picks slices of
    the approximation so far, so it allows for the errors of the earlier ones.

    Args:
        T: An array (NumPy, torch, CuPy), a sparse tensor (`SparseTensor`, pydata sparse, SciPy's
            `coo_array`, or the tuple `(coords, data, shape)`), a CP tensor (`CPTensor`, TensorLy's,
            or the tuple `(weights, factors)`), or a `moment`. Structure is kept throughout.
        ranks: How many indices to pick in each mode, where None sets no limit; or one number,
            which a smaller mode caps at its size.
        **options: Those of every selection. `tol` is on the whole relative error. `include` and
            `exclude` are dicts by mode, or hold a list for each mode. `scores="exact"` never
            sketches, `"sketched"` always does, and by default it is done where it pays.
    """
    original = as_checked_tensor(T)
    plan = Plan.of(original.shape, ranks, options)
    for mode, n in enumerate(original.shape):
        try:
            plan.include[mode], plan.exclude[mode] = check_constraints(
                plan.include[mode], plan.exclude[mode], n, plan.ranks[mode]
            )
        except InputError as error:
            raise InputError(f"in mode {mode}, {error}") from None
    tensor, scale = original.normalized()
    if scale:
        tensor = formed(tensor, plan.scores)
        return plan.meet(functools.partial(_decompose, original, tensor))
    reference = original.array if isinstance(original, DenseTensor) else np.empty(0, original.dtype)
    factors = [
        like((np.arange(n)[:, None] == picks).astype(original.dtype), reference)
        for n, picks in zip(original.shape, plan.include, strict=True)
    ]
    core = public(original.take(plan.include), original.dtype)
    return CoreID(core, factors, 0.0, ("rank",) * len(factors), plan.include)
