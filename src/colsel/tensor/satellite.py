"""The satellite interpolative decomposition: a few fibres stand for each mode."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from colsel._base.arrays import Array, Indices, adjoint, is_sparse, like, on_host, take
from colsel._base.errors import InputError, NumericalError
from colsel.decompositions.cx import cx
from colsel.selection.plan import Plan
from colsel.tensor.checks import as_entries, require_dense
from colsel.tensor.cp import CPTensor
from colsel.tensor.dense import DenseTensor
from colsel.tensor.fibre_picks import pick_fibres
from colsel.tensor.fibres import CPFibres, DenseFibres, SparseFibres, extend
from colsel.tensor.formats import Tensor, as_checked_tensor, cast, formed, public, relative_error
from colsel.tensor.quotas import Quotas
from colsel.tensor.results import SatelliteID
from colsel.tensor.sparse import SparseTensor, is_among, row_keys
from colsel.tensor.unfoldings import GRAM_FLOOR, compact, cp_targets

_FEW_FIBRES = 512
"""So few fibres are all scored, since a pool would hold half of them anyway."""


class _Picks(NamedTuple):
    """Where the fibres lie, the fibres of the normalized tensor, and the error of their mode."""

    places: Indices
    columns: Any
    error: float
    stop_reason: str
    plan: Plan | None = None


def _others(shape: tuple[int, ...], mode: int) -> tuple[int, ...]:
    return shape[:mode] + shape[mode + 1 :]


def _as_places(given: Any, sizes: tuple[int, ...], name: str) -> Indices:
    """The distinct fibres of `given`, in their order."""
    places = as_entries(list(given), sizes, name)
    _, first = np.unique(row_keys(places)[0], return_index=True)
    return places[np.sort(first)]


def _from_matrix(
    unfolding: Any, request: dict[str, Any]
) -> tuple[Indices, float, str, Plan | None]:
    """Picks among the columns: from pools if there are many, and else from them all."""
    k = request["k"]
    scores = request.pop("scores")
    left = unfolding.shape[1] - len(request["exclude"])
    if not left:
        raise InputError("exclude leaves no fibre that is not empty")
    poolable = request["method"] == "nuclear"
    if poolable and scores != "exact" and (scores != "auto" or left > _FEW_FIBRES):
        fibres: SparseFibres | DenseFibres
        if is_sparse(unfolding):
            fibres = SparseFibres(unfolding.T, k, request["rng"])
        else:
            fibres = DenseFibres(unfolding, request["tol"], request["rng"])
        request |= {name: request[name].reshape(-1, 1) for name in ("include", "exclude")}
        names, error, reason, plan = pick_fibres(fibres, **request)
        return names[:, 0], error, reason, plan
    fit = cx(unfolding, **request | {"k": k and min(k, left), "scores": scores})
    short = fit.stop_reason == "k" and len(fit.indices) < (k or 0)
    return fit.indices, fit.error, "rank" if short else fit.stop_reason, fit.plan


def _dense_picks(tensor: DenseTensor, mode: int, request: dict[str, Any]) -> _Picks:
    sizes = _others(tensor.shape, mode)
    unfolding = tensor.unfolding(mode)
    for name in ("include", "exclude"):
        request[name] = np.ravel_multi_index(tuple(request[name].T), sizes)
    numbers, error, reason, plan = _from_matrix(unfolding, request)
    places = np.stack(np.unravel_index(numbers, sizes), axis=1)
    return _Picks(places, take(unfolding, numbers, 1), error, reason, plan)


def _sparse_picks(tensor: SparseTensor, mode: int, request: dict[str, Any]) -> _Picks:
    matrix, places = tensor.fibres(mode)
    include = request["include"]
    exclude = request["exclude"]
    if len(include) or len(exclude):
        # Give empty fibres that are included a row too, and turn places into row numbers.
        places = np.concatenate([places, include[~is_among(include, places)]])
        matrix.resize((len(places), matrix.shape[1]))
        keys, wanted, unwanted = row_keys(places, include, exclude)
        order = keys.argsort()
        include = order[keys.searchsorted(wanted, sorter=order)]
        exclude = np.flatnonzero(np.isin(keys, unwanted))
    request |= {"include": include.ravel(), "exclude": exclude.ravel()}
    numbers, error, reason, plan = _from_matrix(compact(matrix.T), request)
    return _Picks(places[numbers], matrix[numbers].T, error, reason, plan)


def _cp_picks(tensor: CPTensor, mode: int, request: dict[str, Any]) -> _Picks:
    scores = request.pop("scores")
    # A sketch has 16 rows for each pick. For few terms a Gram matrix is cheaper.
    size = 16 * max(request["k"] or min(tensor.shape[mode], 64), 32)
    # Only fibres that are drawn are ever formed, so even "exact" means exact within the pools.
    exact = scores == "exact" or (scores == "auto" and tensor.rank <= 2 * size)
    exact = exact and not (request["tol"] is not None and request["tol"] < 10 * GRAM_FLOOR)
    fibres = CPFibres(
        tensor, mode, cp_targets(tensor, mode, None if exact else size, request["rng"])
    )
    places, error, reason, plan = pick_fibres(fibres, **request)
    return _Picks(places, fibres.columns(places), error, reason, plan)


def _pick(tensor: Tensor, scale: float, mode: int, quotas: Quotas) -> _Picks:
    request = quotas.request(mode)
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
    require_dense(columns.shape, 32, "lower the ranks or raise tol")
    rows: Any = slice(None)
    block = columns
    if is_sparse(columns):
        rows = np.unique(columns.indices)
        block = columns.tocsr()[rows]
    block = on_host(block)
    inner, kept = extend(block[:, :0], block)
    basis = np.zeros((columns.shape[0], len(kept)), block.dtype)
    basis[rows] = inner
    triangle = adjoint(inner) @ block
    inverse = np.linalg.inv if len(kept) == block.shape[1] else np.linalg.pinv
    return basis, inverse(triangle)


class _Fit:
    """T's projection on the bases, made once and only when it is needed."""

    def __init__(self, tensor: Tensor, scale: float, dtype: Any, bases: Sequence[Array]) -> None:
        self.tensor = tensor
        self.scale = scale
        self.dtype = dtype
        self.bases = bases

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
        # T carries its scale once, and each of the d pseudoinverses divides by it.
        decades = (1 - len(inverses)) * math.log10(self.scale or 1)
        if abs(decades) > 0.9 * math.log10(np.finfo(self.dtype).max):
            raise NumericalError(
                f"the core's entries would be near 1e{decades:.0f}, past {self.dtype}'s range: "
                "use bases and projection in place of factors and core, or scale T"
            )
        return public(self.projected.multiply(inverses).scaled(10.0**decades), self.dtype)


def _decompose(original: Tensor, tensor: Tensor, scale: float, quotas: Quotas) -> SatelliteID:
    whole = formed(tensor, quotas.scores)
    picks = []
    for mode in range(len(tensor.shape)):
        picks.append(_pick(whole, scale, mode, quotas))
        quotas.errors.append(picks[-1].error)
    bases, inverses = zip(*(_basis(found.columns) for found in picks), strict=True)
    if isinstance(tensor, DenseTensor):
        bases = tuple(like(x, tensor.array) for x in bases)
        inverses = tuple(like(x, tensor.array) for x in inverses)

    # The core and the error of a structured tensor are dear, so they wait until they are read.
    fit = _Fit(tensor, scale, original.dtype, bases)
    error: Any = functools.partial(fit.error, quotas.seed())
    if whole is not tensor:
        error = _Fit(whole, scale, original.dtype, bases).error(0)
    if isinstance(tensor, DenseTensor):  # the user's own array is not held on to
        error = error()
        fit.tensor = fit.projected
    satellites = [found.columns * (scale or 1) for found in picks]
    return SatelliteID(
        functools.partial(fit.core, inverses),
        [x.astype(original.dtype) if is_sparse(x) else cast(x, original.dtype) for x in satellites],
        error,
        tuple(found.stop_reason for found in picks),
        [found.places for found in picks],
        [cast(basis, original.dtype) for basis in bases],
        functools.partial(fit.projection),
        tuple(found.plan for found in picks),
    )


def satellite_id(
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
) -> SatelliteID:
    """Pick fibres of `T` in each mode, and fit a core to them.

    T ≈ core ×₁ U₁ … ×_d U_d, where the columns of Uᵢ are fibres along mode i and the core is
    T ×ᵢ pinv(Uᵢ). Where fibres are many, only pools of them, drawn by their residuals, are scored;
    `scores="exact"` scores every fibre of a dense or sparse tensor.

    Args:
        T: A tensor in any format that `core_id` takes.
        ranks: How many fibres to pick in each mode, or one number for all.
        tol: The relative error of the whole approximation, in the Frobenius norm.
        method: The rule that picks in each mode, as for `cx`.
        scores: "exact", "sketched", or "auto" for whichever pays.
        refine: Improve each mode's picks by swaps.
        include: Fibres that must be picked, by mode, each named by its indices in the other
            modes: `{0: [(j, k)]}` asks for `T[:, j, k]`.
        exclude: Fibres that must not be picked, likewise.
        rng: A seed or a NumPy generator.
        progress: Whether to show a bar. By default one appears on a terminal for long work.

    Examples:
        >>> import numpy as np
        >>> from colsel.tensor import satellite_id
        >>> T = np.sin(np.indices((20, 30, 40)).sum(axis=0))
        >>> fit = satellite_id(T, 2, rng=0)
        >>> j, k = fit.indices[0][0]
        >>> np.array_equal(fit.factors[0][:, 0], T[:, j, k]), fit.error < 1e-8
        (True, True)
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
    for mode, k in enumerate(quotas.ranks):
        sizes = _others(original.shape, mode)
        wanted = _as_places(quotas.include[mode], sizes, f"include[{mode}]")
        unwanted = _as_places(quotas.exclude[mode], sizes, f"exclude[{mode}]")
        both = wanted[is_among(wanted, unwanted)]
        if both.size:
            fibre = tuple(both[0].tolist())
            raise InputError(f"in mode {mode}, the fibre {fibre} is in both include and exclude")
        if k is not None and len(wanted) > k:
            raise InputError(f"in mode {mode}, include has {len(wanted)} fibres, over the rank {k}")
        quotas.include[mode] = wanted
        quotas.exclude[mode] = unwanted
    quotas.require_room(original, dense_core=True)
    tensor, scale = original.normalized()
    return quotas.meet(functools.partial(_decompose, original, tensor, scale))
