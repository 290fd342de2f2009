"""A request for ranks or a tolerance, split among the modes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.stopping import at_most
from colsel.selection.request import generator_for
from colsel.tensor.checks import as_count
from colsel.tensor.contraction import require_product
from colsel.tensor.formats import Tensor
from colsel.tensor.results import Tucker
from colsel.tensor.sparse import SparseTensor

Result = TypeVar("Result", bound=Tucker)

_LEAST_TIGHTENING = 1e-3
"""If shares this far under `tol` do not meet it, rounding errors are the cause."""

_WORKING_COPIES = 6
"""The measured peak of a selection among sparse slices, in copies of its factor."""


def per_mode(values: Any, order: int, name: str) -> list[Any]:
    """A list with one collection for each mode, from such a list or from a dict by mode."""
    if isinstance(values, Mapping):
        unknown = [mode for mode in values if mode not in range(order)]
        if unknown:
            raise InputError(f"{name} names the mode {unknown[0]!r}; modes are 0 to {order - 1}")
        values = [values.get(mode) for mode in range(order)]
    if values is None or (hasattr(values, "__len__") and not len(values)):
        return [()] * order
    flat = not np.iterable(values) or any(x is not None and not np.iterable(x) for x in values)
    if flat or len(values) != order:
        raise InputError(f"{name} must be a dict by mode, or a list for each of the {order} modes")
    return [() if x is None else x for x in values]


def _as_ranks(ranks: Any, tol: Any, shape: tuple[int, ...]) -> list[int | None]:
    if ranks is None and tol is None:
        raise InputError("give ranks (how many to pick in each mode), tol or both")
    check_size(1, tol, 1)
    if ranks is not None and not np.iterable(ranks):
        rank = as_count(ranks, "ranks")
        if rank > max(shape):
            raise InputError(f"ranks = {rank} is more than any size in the shape {shape}")
        return [min(rank, n) for n in shape]
    ranks = [None] * len(shape) if ranks is None else list(ranks)
    if len(ranks) != len(shape):
        raise InputError(f"ranks has {len(ranks)} entries, but T has {len(shape)} modes")
    for mode, (rank, n) in enumerate(zip(ranks, shape, strict=True)):
        if rank is None:
            ranks[mode] = n if tol is None else None
        elif as_count(rank, f"ranks[{mode}]") > n:
            raise InputError(f"ranks[{mode}] = {rank} is more than that mode's size, {n}")
    return ranks


@dataclass(frozen=True)
class Quotas:
    """What each mode is asked for. `options` holds the keywords that all modes share."""

    ranks: list[int | None]
    tol: float | None
    include: list[Any]
    exclude: list[Any]
    rng: np.random.Generator
    options: dict[str, Any]
    errors: list[float] = field(default_factory=list)
    """The relative error that each finished mode added."""

    @staticmethod
    def of(
        shape: tuple[int, ...],
        ranks: Any,
        tol: float | None,
        rng: Any,
        include: Any = (),
        exclude: Any = (),
        **shared: Any,
    ) -> "Quotas":
        """Check the arguments of a public function."""
        if shared.get("scores", "auto") not in ("auto", "exact", "sampled", "sketched"):
            raise InputError(f"scores={shared['scores']!r} is not auto, exact, sampled or sketched")
        quotas = Quotas(
            _as_ranks(ranks, tol, shape),
            tol,
            per_mode(include, len(shape), "include"),
            per_mode(exclude, len(shape), "exclude"),
            generator_for(shared.get("method", "nuclear"), rng),
            shared,
        )
        require_memory(
            quotas._factor_bytes(shape),
            f"a factor for each mode of the shape {shape}",
            "lower the ranks, or number each mode's indices without gaps",
        )
        return quotas

    def _factor_bytes(self, shape: tuple[int, ...]) -> int:
        """Each factor is held twice: as it is, and as an orthonormal basis or in another dtype."""
        return 16 * sum(n * (2 + (rank or 1)) for n, rank in zip(shape, self.ranks, strict=True))

    def require_room(self, tensor: Tensor, dense_core: bool) -> None:
        """Refuse, before any work, fixed ranks whose results would dwarf a sparse tensor."""
        if not isinstance(tensor, SparseTensor) or self.tol is not None:
            return
        used = [len(tensor.support(mode)) for mode in range(len(tensor.shape))]
        ranks = [min(rank or n, n) for rank, n in zip(self.ranks, used, strict=True)]
        itemsize = np.result_type(tensor.dtype, float).itemsize
        if dense_core:
            require_product(tuple(ranks), itemsize)
        widest = max(n * rank for n, rank in zip(used, ranks, strict=True))
        size = self._factor_bytes(tensor.shape) + _WORKING_COPIES * itemsize * widest
        require_memory(size, f"a decomposition of ranks {tuple(ranks)}", "lower the ranks")

    @property
    def scores(self) -> str:
        """The kind of scores asked for."""
        return self.options.get("scores", "auto")

    def share(self) -> float | None:
        """The next mode's tolerance: an equal part of the squared error that is left to spend."""
        if self.tol is None:
            return None
        order = len(self.ranks)
        left = self.tol**2 - sum(error**2 for error in self.errors)
        return math.sqrt(max(left / (order - len(self.errors)), self.tol**2 / order))

    def request(self, mode: int) -> dict[str, Any]:
        """The keywords for the selection in `mode`, which is the next one."""
        own = {"k": self.ranks[mode], "include": self.include[mode], "exclude": self.exclude[mode]}
        return self.options | own | {"tol": self.share(), "rng": self.rng}

    def seed(self) -> int:
        """A seed for work that may be done later."""
        return int(self.rng.integers(2**63))

    def meet(self, decompose: Callable[["Quotas"], Result]) -> Result:
        """Decompose, and again with smaller shares while the whole error is over `tol`."""
        quotas = self
        result = decompose(quotas)
        while self.tol and quotas.tol and "tol" in result.stop_reasons:
            error = at_most(result.error)
            if error <= self.tol or quotas.tol < _LEAST_TIGHTENING * self.tol:
                break
            # Aim a little under `tol`, and by enough to change the ranks.
            tighter = quotas.tol * min(0.95 * self.tol / error, 0.9)
            quotas = replace(quotas, tol=tighter, errors=[])
            result = decompose(quotas)
        return result
