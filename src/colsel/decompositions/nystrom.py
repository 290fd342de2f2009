"""Nyström approximation K ≈ K[:, J] K[J, J]⁻¹ K[J, :] from selected columns J."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from colsel._base.arrays import Array, conj, is_dask, like, namespace, on_host, real, take
from colsel._base.errors import InputError
from colsel._base.labelled import in_order_of, names_of, positions_by_name
from colsel.decompositions.earlier import checksum_of, require_same_matrix
from colsel.decompositions.nystrom_result import Nystrom
from colsel.decompositions.purposes import checked_noise, checked_target, weight_roots
from colsel.operators.kernel import Kernel
from colsel.operators.protocols import PSDOperator
from colsel.operators.psd import psd_operator
from colsel.operators.weighted import weighted_operator
from colsel.selection.planner import first_capacity
from colsel.selection.request import Request, checked_request, generator_for
from colsel.selection.run import Selection
from colsel.selection.select import select
from colsel.selection.target import Target

_ROWS_EACH = 8
"""Rows sampled on a cluster for each pick. Fewer leave over 5% more error on narrow kernels."""


def nystrom(
    K: Any,
    k: int | None = None,
    *,
    target: Any = None,
    weights: Any = None,
    noise: Any = 0.0,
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
        target: A vector or matrix B with a row for each item. The error is then tr(BᴴRB) for the
            residual R, so the picks serve K @ B.
        weights: How much each item counts in the trace. An item of no weight can still be picked.
        noise: The variance with which a pick is observed, or one for each item. It is added to
            the diagonal of `K[J, J]`.
        tol: Stop at this error, relative to that of no picks.
        method: The rule that picks: "nuclear", or a rival such as "diagonal" or "rpcholesky".
        scores: How "nuclear" gets its scores: "auto", "exact", "modelled", "sampled" or "sketched".
        refine: Improve the picks by swaps.
        include: Positions or names to pick first; or an earlier result on the same matrix, to go
            on from. They count in `k`.
        exclude: Positions or names never to pick. They still count in the error.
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
    if target is not None and weights is not None:
        raise InputError("give target or weights, not both: weights are a diagonal target")
    on_cluster = isinstance(K, Kernel) and is_dask(K.X)
    rng = generator_for(method, rng)
    operator, scale = (K, 1.0) if on_cluster else psd_operator(K, rng)
    names = names_of(K, 1)
    earlier = include if isinstance(include, Nystrom) else None
    request = checked_request(
        operator.n,
        k,
        tol=tol,
        method=method,
        scores=scores,
        refine=refine,
        include=earlier.indices if earlier else positions_by_name(include, names, "include"),
        exclude=positions_by_name(exclude, names, "exclude"),
        rng=rng,
        progress=progress,
    )
    if on_cluster:
        if target is not None or np.any(noise) or earlier:
            raise InputError(
                "a kernel of Dask points takes weights, but no target or noise, and earlier picks "
                "only as include=earlier.indices"
            )
        return _on_cluster(K, weights, request)
    if isinstance(operator, Kernel):
        operator = operator.for_job(operator.n * first_capacity(operator.n, request))

    variances = checked_noise(in_order_of(noise, names, "noise"), operator)
    if variances is not None:
        request = replace(request, noise=variances * scale)
    checksum = checksum_of(K)
    if earlier:
        factor = require_same_matrix(earlier, operator, scale, variances, checksum)
        request = replace(request, factor=factor)

    if target is not None:
        result = _for_target(operator, scale, request, in_order_of(target, names, "target"))
    elif weights is not None:
        result = _with_weights(operator, scale, request, in_order_of(weights, names, "weights"))
    else:
        result = nystrom_of(select(operator, request), scale)
    return replace(
        result,
        labels=None if names is None else names[result.indices].to_numpy(),
        noise=0.0 if variances is None else on_host(take(variances, result.indices)),
        checksum=checksum,
    )


def nystrom_of(picked: Selection, scale: float) -> Nystrom:
    """The result of a selection on `scale`·K."""
    factor = picked.factor if scale == 1 else picked.factor / math.sqrt(scale)
    errors = picked.errors
    return Nystrom(picked.indices, factor, picked.error, errors, picked.stop_reason, picked.plan)


def _for_target(operator: PSDOperator, scale: float, request: Request, target: Any) -> Nystrom:
    B, size, is_vector = checked_target(target, operator.n, operator.reference)
    cross = operator.matmat(B)
    total = float(on_host(namespace(B).sum(real(conj(B) * cross), axis=0)).sum())
    picked = select(operator, replace(request, target=Target(cross, max(total, 0.0))))
    assert picked.residual.target is not None
    explained = picked.residual.target.explained[: len(picked.indices)]
    overlaps = like(explained * (size / math.sqrt(scale)), picked.factor)
    return replace(nystrom_of(picked, scale), overlaps=overlaps[:, 0] if is_vector else overlaps)


def _with_weights(operator: PSDOperator, scale: float, request: Request, weights: Any) -> Nystrom:
    """Select on DKD for D = diag √weights, whose factor is DF."""
    roots: Array = weight_roots(weights, operator)
    if request.noise is not None:
        request = replace(request, noise=request.noise * roots**2)
    if request.factor is not None:
        request = replace(request, factor=request.factor * roots[:, None])
    picked = select(weighted_operator(operator, roots), request)
    factor = picked.factor
    factor /= roots[:, None]
    return nystrom_of(picked, scale)


def _on_cluster(K: Kernel, weights: Any, request: Request) -> Nystrom:
    """Select on weighted samples, between passes that give every row's exact residual."""
    from colsel.operators.features import embed, fixed_kernel
    from colsel.selection.landmarks import select_landmarks
    from colsel.shards.cluster import DaskShards

    if request.scores not in ("auto", "sampled"):
        raise InputError("a kernel of Dask points serves only scores='sampled'")
    shards = DaskShards(K.X, weights=weights)
    kernel_of = fixed_kernel(K.kernel, K.parameters)
    request = replace(request, scores="auto")
    found = select_landmarks(shards, kernel_of, request, measure=True, rows_each=_ROWS_EACH)
    indices = found.features.centres.indices
    assert indices is not None and found.error is not None and found.errors is not None
    factor = embed(shards, found.features, len(indices))
    return Nystrom(indices, factor, float(found.error), found.errors, found.stop_reason, found.plan)
