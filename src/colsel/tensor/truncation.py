"""The sequentially truncated higher-order SVD, which is within √order of the best Tucker form."""

import functools
import math
from typing import Any

import numpy as np

from colsel._base.arrays import Array, adjoint, conj, like
from colsel.decompositions.svd import SVD, svd
from colsel.tensor.contraction import kronecker_columns
from colsel.tensor.cp import CPTensor
from colsel.tensor.dense import DenseTensor
from colsel.tensor.formats import Tensor, as_checked_tensor, cast, formed, public, relative_error
from colsel.tensor.quotas import Quotas
from colsel.tensor.results import Tucker
from colsel.tensor.sparse import SparseTensor
from colsel.tensor.unfoldings import GRAM_FLOOR, cancellation, compact, cp_root, cp_sketch, is_small

_MOST_ENTRIES = 2**23
"""The most entries that a projection may fill in. Past that it costs more than it saves."""

_ROWS_PER_RANK = 64
"""The rows of a sketch for each singular vector: twice a core ID's, as this is its yardstick."""


def _truncate(slices: Any, quotas: Quotas, mode: int) -> SVD:
    rank = quotas.ranks[mode]
    rank = rank and min(rank, *slices.shape)
    return svd(slices, rank, tol=quotas.share(), accuracy=1e-2, rng=quotas.rng)


def _sparse_slices(tensor: SparseTensor, bases: list[Array]) -> Any:
    """The next unfolding, after projecting on as many of the earlier `bases` as leave it small."""
    from scipy.sparse import bsr_array, csr_array

    mode = len(bases)
    done = []
    width = 1
    for earlier, basis in enumerate(bases):
        if basis.shape[1] < len(basis) and tensor.nnz * width * basis.shape[1] <= _MOST_ENTRIES:
            done.append(earlier)
            width *= basis.shape[1]
    rest = [m for m in range(len(tensor.shape)) if m not in (mode, *done)]
    if not done:
        return tensor.fibres(mode)[0]

    # Entries that differ only in projected modes add up to one dense column of `width` numbers.
    cells, members = tensor.groups([*rest, mode])
    *firsts, last = done
    terms = kronecker_columns(
        tensor.data[None], [conj(bases[m]) for m in firsts], tensor.coords[firsts]
    )
    shape = len(members), len(bases[last])
    values = [
        csr_array((x, (cells, tensor.coords[last])), shape) @ conj(bases[last]) for x in terms
    ]

    # Cells that share their other indices form one block row of the unfolding.
    groups = tensor.groups(rest)[0][members]
    pointers = np.searchsorted(groups, np.arange(groups[-1] + 2))
    blocks = np.hstack(values)[:, :, None], tensor.coords[mode, members], pointers
    return bsr_array(blocks, shape=((len(pointers) - 1) * width, tensor.shape[mode])).tocsr()


def _truncate_cp(tensor: CPTensor, quotas: Quotas, mode: int) -> SVD:
    size = _ROWS_PER_RANK * max(quotas.ranks[mode] or min(tensor.shape[mode], tensor.rank), 32)
    if tensor.rank <= 4 * size:
        root = cp_root(tensor, mode)
        found = _truncate(root, quotas, mode)
        if found.error > GRAM_FLOOR * cancellation(tensor, float(np.linalg.norm(root)) ** 2):
            return found
    return _truncate(cp_sketch(tensor, mode, size, quotas.rng), quotas, mode)


def _decompose(original: Tensor, tensor: Tensor, scale: float, quotas: Quotas) -> Tucker:
    working = whole = formed(tensor, quotas.scores)
    bases: list[Array] = []
    reasons = []
    if isinstance(tensor, SparseTensor) and is_small(tensor):
        working = DenseTensor(tensor.to_dense())
    for mode in range(len(tensor.shape)):
        if isinstance(working, DenseTensor):
            found = _truncate(working.unfolding(0).T, quotas, mode)
            working = working.cycled(found.U * found.s)
        elif isinstance(working, SparseTensor):
            found = _truncate(compact(_sparse_slices(working, bases)), quotas, mode)
        else:
            found = _truncate_cp(working, quotas, mode)
            working = working.replaced(mode, conj(found.Vh) @ working.factors[mode])
        bases.append(found.Vh.T)
        short = found.stop_reason == "k" and found.Vh.shape[0] < (quotas.ranks[mode] or math.inf)
        reasons.append("rank" if short else found.stop_reason)
        quotas.errors.append(found.error)
    if isinstance(working, SparseTensor):
        working = working.multiply([adjoint(basis) for basis in bases])
    error: Any = functools.partial(
        relative_error, whole, working, bases, quotas.seed(), projection=True
    )
    if whole is not tensor:
        working = tensor.multiply([adjoint(basis) for basis in bases])
    return Tucker(
        public(working.scaled(scale), original.dtype),
        [cast(basis, original.dtype) for basis in bases],
        error() if isinstance(tensor, DenseTensor) else error,
        tuple(reasons),
    )


def hosvd(T: Any, ranks: Any = None, *, tol: float | None = None, rng: Any = 0) -> Tucker:
    """The sequentially truncated higher-order SVD: the yardstick for an interpolative form's error.

    Mode by mode, T is projected on the leading singular vectors of its unfolding. A large sparse
    tensor skips the projections that would fill it in, which keeps the same bound on the error.

    Args:
        T: A tensor in any format that `core_id` takes.
        ranks: The rank of each mode, or one for all.
        tol: The relative error to stop at.
        rng: The seed of the starting vectors and sketches.

    Returns:
        A Tucker form with orthonormal factors. Its core is a `CPTensor` if T is one.

    Examples:
        >>> import numpy as np
        >>> from colsel.tensor import hosvd
        >>> hosvd(np.sin(np.indices((20, 30, 40)).sum(axis=0)), tol=1e-8).ranks
        (2, 2, 2)
    """
    original = as_checked_tensor(T)
    quotas = Quotas.of(original.shape, ranks, tol, rng)
    quotas.require_room(original, dense_core=True)
    tensor, scale = original.normalized()
    if scale:
        return quotas.meet(functools.partial(_decompose, original, tensor, scale))

    # A tensor of zeros has the rank 0.
    reference = original.array if isinstance(original, DenseTensor) else np.empty(0, original.dtype)
    bases = [like(np.zeros((n, 0), original.dtype), reference) for n in original.shape]
    core = like(np.zeros((0,) * len(bases), original.dtype), reference)
    return Tucker(core, bases, 0.0, ("rank",) * len(bases))
