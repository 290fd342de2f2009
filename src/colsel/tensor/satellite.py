"""The satellite interpolative decomposition: a few fibres stand for each mode."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from colsel._base.arrays import Array, Indices, adjoint, is_sparse, like, on_host, take
from colsel._base.errors import InputError, NumericalError
from colsel.decompositions.cx import cx
from colsel.selection.loop import Options
from colsel.tensor.checks import as_entries
from colsel.tensor.cp import CPTensor
from colsel.tensor.dense import DenseTensor
from colsel.tensor.fibres import CPFibres, DenseFibres, SparseFibres, extend, pick_fibres
from colsel.tensor.formats import Tensor, as_checked_tensor, cast, formed, public, relative_error
from colsel.tensor.plan import Plan
from colsel.tensor.results import SatelliteID
from colsel.tensor.sparse import SparseTensor, is_among, row_keys
from colsel.tensor.unfoldings import compact, cp_targets

_FEW_FIBRES = 512


class _Picks(NamedTuple):
    """Where the fibres lie, the fibres of the normalized tensor, and the error of their mode."""

    places: Indices
    columns: Any
    error: float
    stop_reason: str


def _others(shape: tuple[int, ...], mode: int) -> tuple[int, ...]:
    return shape[:mode] + shape[mode + 1 :]


def _from_matrix(unfolding: Any, request: dict[str, Any]) -> tuple[Indices, float, str]:
    """Picks among the columns: from pools if there are many, and else from them all."""
    k, scores = request["k"], request.pop("scores", "auto")
    if not (left := unfolding.shape[1] - len(request["exclude"])):
        raise InputError("exclude leaves no fibre that is not empty")
    sparse = is_sparse(unfolding)
    poolable = request.get("method", "nuclear") == "nuclear"
    if poolable and scores != "exact" and (scores != "auto" or left > _FEW_FIBRES):
        rng, tol = request["rng"], request["tol"]
        fibres = SparseFibres(unfolding.T, k, rng) if sparse else DenseFibres(unfolding, tol, rng)
        request |= {name: request[name].reshape(-1, 1) for name in ("include", "exclude")}
        names, error, reason = pick_fibres(fibres, **request)
        return names[:, 0], error, reason
    fit = cx(unfolding, **request | {"k": k and min(k, left), "scores": scores})
    short = fit.stop_reason == "k" and len(fit.indices) < (k or 0)
    return fit.indices, fit.error, "rank" if short else fit.stop_reason


def _dense_picks(tensor: DenseTensor, mode: int, request: dict[str, Any]) -> _Picks:
    sizes, unfolding = _others(tensor.shape, mode), tensor.unfolding(mode)
    for name in ("include", "exclude"):
        request[name] = np.ravel_multi_index(tuple(request[name].T), sizes)
    numbers, error, reason = _from_matrix(unfolding, request)
    places = np.stack(np.unravel_index(numbers, sizes), axis=1)
    return _Picks(places, take(unfolding, numbers, 1), error, reason)


def _sparse_picks(tensor: SparseTensor, mode: int, request: dict[str, Any]) -> _Picks:
    matrix, places = tensor.fibres(mode)
    include, exclude = request["include"], request["exclude"]
    if len(include) or len(exclude):
        places = np.concatenate([places, include[~is_among(include, places)]])
        matrix.resize((len(places), matrix.shape[1]))
        keys, wanted, unwanted = row_keys(places, include, exclude)
        order = keys.argsort()
        include = order[keys.searchsorted(wanted, sorter=order)]
        exclude = np.flatnonzero(np.isin(keys, unwanted))
    request |= {"include": include.ravel(), "exclude": exclude.ravel()}
    numbers, error, reason = _from_matrix(compact(matrix.T), request)
    return _Picks(places[numbers], matrix[numbers].T, error, reason)


def _cp_picks(tensor: CPTensor, mode: int, request: dict[str, Any]) -> _Picks:
    scores = request.pop("scores", "auto")
    size = 16 * max(request["k"] or min(tensor.shape[mode], 64), 32)
    # Only fibres that are drawn are ever formed, so even "exact" means exact within the pools.
    exact = scores == "exact" or (scores == "auto" and tensor.rank <= 2 * size)
    exact = exact and not (request["tol"] is not None and request["tol"] < 1e-5)
    fibres = CPFibres(
        tensor, mode, cp_targets(tensor, mode, None if exact else size, request["rng"])
    )
    places, error, reason = pick_fibres(fibres, **request)
    return _Picks(places, fibres.columns(places), error, reason)


def _pick(tensor: Tensor, scale: float, mode: int, plan: Plan) -> _Picks:
    request = plan.request(mode)
    if not scale:
        zeros = np.zeros((tensor.shape[mode], len(request["include"])), tensor.dtype)
        zeros = like(zeros, tensor.array) if isinstance(tensor, DenseTensor) else zeros
        return _Picks(request["include"], zeros, 0.0, "rank")
    if isinstance(tensor, DenseTensor):
        return _dense_picks(tensor, mode, request)
    if isinstance(tensor, SparseTensor):
        return _sparse_picks(tensor, mode, request)
    return _cp_picks(tensor, mode, request)


def _basis(columns: Any) -> tuple[Array, Array]:
    """An orthonormal basis Q of the columns U, and the W with pinv(U) = W Qᴴ."""
    rows = np.unique(columns.indices) if is_sparse(columns) else slice(None)
    block = on_host(columns.tocsr()[rows] if is_sparse(columns) else columns)
    inner, kept = extend(block[:, :0], block)
    basis = np.zeros((columns.shape[0], len(kept)), block.dtype)
    basis[rows] = inner
    triangle = adjoint(inner) @ block
    inverse = np.linalg.inv if len(kept) == block.shape[1] else np.linalg.pinv
    return basis, inverse(triangle)


class _Fit:
    """T's projection on the bases, made once and only when it is needed."""

    def __init__(self, tensor: Tensor, scale: float, dtype: Any, bases: Sequence[Array]) -> None:
        self.tensor, self.scale, self.dtype, self.bases = tensor, scale, dtype, bases

    @functools.cached_property
    def projected(self) -> Any:
        return self.tensor.multiply([adjoint(basis) for basis in self.bases])

    def projection(self) -> Any:
        return public(self.projected.scaled(self.scale), self.dtype)

    def error(self, seed: int) -> float:
        if not self.scale:
            return 0.0
        return relative_error(self.tensor, self.projected, self.bases, seed, projection=True)

    def core(self, inverses: Sequence[Array]) -> Any:
        decades = (1 - len(inverses)) * math.log10(self.scale or 1)
        if abs(decades) > 0.9 * math.log10(np.finfo(self.dtype).max):
            raise NumericalError(
                f"the core's entries would be near 1e{decades:.0f}, past {self.dtype}'s range: "
                "use bases and projection in place of factors and core, or scale T"
            )
        return public(self.projected.multiply(inverses).scaled(10.0**decades), self.dtype)


def _decompose(original: Tensor, tensor: Tensor, scale: float, plan: Plan) -> SatelliteID:
    picks, whole = [], formed(tensor, plan.scores)
    for mode in range(len(tensor.shape)):
        picks.append(_pick(whole, scale, mode, plan))
        plan.errors.append(picks[-1].error)
    bases, inverses = zip(*(_basis(found.columns) for found in picks), strict=True)
    if isinstance(tensor, DenseTensor):
        bases, inverses = (tuple(like(x, tensor.array) for x in xs) for xs in (bases, inverses))
    fit = _Fit(tensor, scale, original.dtype, bases)
    error: Any = functools.partial(fit.error, plan.seed())
    if whole is not tensor:
        error = _Fit(whole, scale, original.dtype, bases).error(0)
    if isinstance(tensor, DenseTensor):  # the user's own array is not held on to
        error, fit.tensor = error(), fit.projected
    satellites = [found.columns * (scale or 1) for found in picks]
    return SatelliteID(
        functools.partial(fit.core, inverses),
        [x.astype(original.dtype) if is_sparse(x) else cast(x, original.dtype) for x in satellites],
        error,
        tuple(found.stop_reason for found in picks),
        [found.places for found in picks],
        [cast(basis, original.dtype) for basis in bases],
        functools.partial(fit.projection),
    )


def satellite_id(T: Any, ranks: Any = None, **options: Unpack[Options]) -> SatelliteID:
    """Pick fibres of `T` in each mode, and fit a core to them.

    T ≈ core ×₁ U₁ … ×_d U_d, where the columns of Uᵢ are fibres along mode i and the core is
    T ×ᵢ pinv(Uᵢ). Where fibres are many, only pools of them, drawn by their residuals, are scored;
    `scores="exact"` scores every fibre of a dense or sparse tensor.

    Args:
        T: A tensor in any format that `core_id` takes.
        ranks: How many fibres to pick in each mode, or one number for all.
        **options: As for `core_id`. `include` and `exclude` name a fibre by its indices in the
            other modes: `include={0: [(j, k)]}` asks for `T[:, j, k]`.
    """
    original = as_checked_tensor(T)
    plan = Plan.of(original.shape, ranks, options)
    for mode, k in enumerate(plan.ranks):
        sizes = _others(original.shape, mode)
        for name, given in (("include", plan.include), ("exclude", plan.exclude)):
            given[mode] = places = as_entries(list(given[mode]), sizes, f"{name}[{mode}]")
            if len(places):
                given[mode] = places[np.sort(np.unique(row_keys(places)[0], return_index=True)[1])]
        include, exclude = plan.include[mode], plan.exclude[mode]
        if (both := include[is_among(include, exclude)]).size:
            fibre = tuple(both[0].tolist())
            raise InputError(f"in mode {mode}, the fibre {fibre} is in both include and exclude")
        if k is not None and len(include) > k:
            raise InputError(
                f"in mode {mode}, include has {len(include)} fibres, over the rank {k}"
            )
    return plan.meet(functools.partial(_decompose, original, *original.normalized()))
