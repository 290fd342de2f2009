"""Tucker forms: a core, and a factor for each mode."""

import functools
from dataclasses import dataclass
from typing import Any

from colsel._base.arrays import Array, Indices, host_dtype, to_host
from colsel._base.errors import import_extra
from colsel._base.estimate import describe
from colsel.selection.plan import Plan
from colsel.tensor.checks import require_dense
from colsel.tensor.formats import as_tensor


def _deferred(name: str) -> property:
    """Lets the field `name` be given a `functools.partial`, which runs when it is first read."""

    def read(result: Any) -> Any:
        value = vars(result)[name]
        if isinstance(value, functools.partial):
            value = vars(result)[name] = value()
        return value

    return property(read, lambda result, value: vars(result).update({name: value}))


@dataclass(frozen=True, eq=False, repr=False)
class Tucker:
    """T ≈ core ×₁ factors[0] ×₂ factors[1] …

    Attributes:
        core: An array, a `SparseTensor` or a `CPTensor`, of shape `ranks`.
        factors: For each mode, a matrix of shape (size, rank).
        error: ‖T − approximation‖ / ‖T‖ in the Frobenius norm. For sparse and CP input it is
            computed when first read, and is an `Estimate` if it is under 1e-6 or very dear.
        stop_reasons: For each mode, whether it reached its rank ("k") or its share of the
            tolerance ("tol"), or its own rank ran out ("rank").
    """

    core: Any
    factors: list[Any]
    error: float
    stop_reasons: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The shape of the core."""
        return tuple(factor.shape[1] for factor in self.factors)

    def _stable_form(self) -> tuple[Any, list[Array]]:
        return self.core, self.factors

    def to_dense(self) -> Array:
        """The approximation as an array."""
        itemsize = host_dtype(self.factors[0]).itemsize
        require_dense(self.shape, itemsize, "work with the core and the factors")
        core, factors = self._stable_form()
        return as_tensor(core).multiply(factors).to_dense()

    def to_tensorly(self) -> Any:
        """The approximation as TensorLy's `TuckerTensor`, whose core is dense."""
        tensorly = import_extra("tensorly", "tensor")
        core, factors = self._stable_form()
        core, *factors = (
            tensorly.tensor(to_host(x)) for x in (as_tensor(core).to_dense(), *factors)
        )
        return tensorly.tucker_tensor.TuckerTensor((core, factors))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({'×'.join(map(str, self.shape))}, ranks={self.ranks}, "
            f"error={describe(self.error)}, stop_reasons={self.stop_reasons})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class CoreID(Tucker):
    """A Tucker form whose core is the subtensor `T[numpy.ix_(*indices)]`, in the format of T.

    Attributes:
        indices: For each mode, the picked indices in pick order.
        plan: For each mode, how its picks were made.
    """

    indices: list[Indices]
    plan: tuple[Plan | None, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class SatelliteID(Tucker):
    """A Tucker form whose factors, the satellites, are fibres of T; sparse ones if T is sparse.

    The core is T ×ᵢ pinv(factors[i]): a `CPTensor` if T is one, and else an array. Nearly dependent
    fibres make it large, so `to_dense` and `to_tensorly` use `bases` and `projection` instead.

    Attributes:
        indices: For each mode, a row for each fibre, which holds its indices in the other modes.
        bases: For each mode, orthonormal columns that span the satellite.
        projection: The core that goes with `bases`.
        plan: For each mode, how its picks were made.
    """

    indices: list[Indices]
    bases: list[Array]
    projection: Any
    plan: tuple[Plan | None, ...] = ()

    def _stable_form(self) -> tuple[Any, list[Array]]:
        return self.projection, self.bases


for _kind, _name in ((Tucker, "core"), (Tucker, "error"), (SatelliteID, "projection")):
    setattr(_kind, _name, _deferred(_name))
