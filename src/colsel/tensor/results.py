"""Tucker forms: a core, and a factor for each mode."""

import functools
from dataclasses import dataclass, field
from typing import Any

from colsel._base.arrays import Array, Indices, host_dtype, to_host
from colsel._base.errors import import_extra
from colsel._base.estimate import describe
from colsel.tensor.checks import require_dense
from colsel.tensor.formats import as_tensor


class _Deferred:
    """A dataclass field that may be given a `functools.partial`, which runs on the first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError(self.name)  # so that the field has no default
        if isinstance(value := vars(instance)[self.name], functools.partial):
            value = vars(instance)[self.name] = value()
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value


def deferred() -> Any:
    """The default that makes a field a deferred one."""
    return _Deferred()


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

    core: Any = deferred()  # noqa: RUF009
    factors: list[Any] = field()
    error: Any = deferred()  # noqa: RUF009
    stop_reasons: tuple[str, ...] = field()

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
    """

    indices: list[Indices]


@dataclass(frozen=True, eq=False, repr=False)
class SatelliteID(Tucker):
    """A Tucker form whose factors, the satellites, are fibres of T; sparse ones if T is sparse.

    The core is T ×ᵢ pinv(factors[i]): a `CPTensor` if T is one, and else an array. Nearly dependent
    fibres make it large, so `to_dense` and `to_tensorly` use `bases` and `projection` instead.

    Attributes:
        indices: For each mode, a row for each fibre, which holds its indices in the other modes.
        bases: For each mode, orthonormal columns that span the satellite.
        projection: The core that goes with `bases`.
    """

    indices: list[Indices]
    bases: list[Array]
    projection: Any = deferred()  # noqa: RUF009

    def _stable_form(self) -> tuple[Any, list[Array]]:
        return self.projection, self.bases
