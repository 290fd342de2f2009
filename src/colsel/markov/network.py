"""The data of a chain: what the builders make and the solvers read."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.linalg.laplacian.plan import is_dense
from colsel.markov.classes import closed_classes
from colsel.markov.graphs import find_components, row_lengths, with_entries
from colsel.markov.labels import Directory

N = TypeVar("N", bound="Network")


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """States with their populations, and the flux between them. `Chain` describes the fields."""

    flux: Any
    stationary: Floats
    labels: NDArray[Any]
    lag: float | None = None
    mismatch: float = 0.0
    notes: tuple[str, ...] = ()
    dense: bool = False
    dropped_states: NDArray[Any] | tuple[()] = ()
    dropped_frames: int = 0
    dropped_weight: float = 0.0
    dt: float | None = None
    moves: Any = None

    @classmethod
    def _of(cls, network: "Network") -> Self:
        """An instance of this class with the fields of `network`."""
        return cls(**_fields(network))

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone, so that a pickle holds plain data and no cached solver."""
        held = vars(self)  # a `Chain` finds some fields only when they are read
        fields = dataclasses.fields(self)
        return {field.name: held[field.name] for field in fields if field.name in held}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 1 hold cached solvers too, which are left behind."""
        names = {field.name for field in dataclasses.fields(self)}
        vars(self).update({name: value for name, value in state.items() if name in names})

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def reversible(self) -> bool:
        """Whether the chain keeps detailed balance."""
        return self.moves is None

    @property
    def weights(self) -> Any:
        """A CSR array whose rows are in proportion to the rates: the flux, or else the rates."""
        return self.flux if self.reversible else self.moves

    @property
    def solved_densely(self) -> bool:
        """Whether the chain is small or full enough for dense matrices."""
        return is_dense(len(self), self.weights.nnz)

    @cached_property
    def laplacian(self) -> Laplacian:
        """The Laplacian of the flux, with its solver."""
        self.require_reversible("this")
        return Laplacian(self.flux)

    def require_reversible(self, what: str) -> None:
        """Raise an `InputError` for `what`, unless the chain is reversible."""
        if not self.reversible:
            raise InputError(
                f"{what} needs a reversible chain, and this one breaks detailed balance. To work "
                "with a reversible version, whose kinetics differ, build it with "
                "reversibilize=True, or from trajectories with reversible=True"
            )

    @cached_property
    def directed(self) -> DirectedLaplacian:
        """The Laplacian of the rates, −R, for a chain that is not reversible."""
        return DirectedLaplacian(self.moves)

    @cached_property
    def closed_classes(self) -> Indices:
        """The number of each state's closed class, or −1 for a transient state."""
        return self.components if self.reversible else closed_classes(self.moves)

    @cached_property
    def directory(self) -> Directory:
        """The look-up from labels to positions."""
        return Directory(self.labels)

    @cached_property
    def components(self) -> Indices:
        """The number of each state's connected component."""
        if self.reversible:
            return find_components(self.flux)
        return csgraph.connected_components(self.moves, connection="weak")[1].astype(np.intp)

    @cached_property
    def exit_rates(self) -> Floats:
        """The total rate out of each state."""
        if self.reversible:
            return self.laplacian.degrees / self.stationary
        return self.directed.degrees


def _fields(network: Network) -> dict[str, Any]:
    return {"flux": None, "stationary": None} | network.__getstate__()


def changed(network: N, **changes: Any) -> N:
    """`dataclasses.replace`, without finding the fields that have not been read yet."""
    return type(network)(**(_fields(network) | changes))


def directed_network(moves: Any, labels: NDArray[Any], **fields: Any) -> Network:
    """The network of rates that break detailed balance. Its flux and π are left for `Chain`."""
    unknown: dict[str, Any] = {"flux": None, "stationary": None}
    return Network(labels=labels, moves=moves, **(unknown | fields))


def with_notes(network: N, *notes: str) -> N:
    """`network` with more notes after its own."""
    return changed(network, notes=(*network.notes, *notes))


def scaled_rates(chain: Network, duration: float, diagonal: Floats, dense: bool) -> Any:
    """`duration`·rates with another `diagonal`, as an array or as CSR."""
    weights = chain.weights
    masses = chain.stationary if chain.reversible else np.ones(len(chain))
    if not dense:
        entries = weights.data * duration / np.repeat(masses, row_lengths(weights))
        return with_entries(weights, entries) + sparse.diags_array(diagonal, format="csr")
    matrix = weights.toarray()
    matrix *= duration
    matrix /= masses[:, None]
    np.fill_diagonal(matrix, diagonal)
    return matrix


def step_matrix(chain: Network, duration: float, dense: bool) -> Any:
    """I + `duration`·rates. No state's exit rate may exceed 1/`duration`."""
    stays = np.maximum(1 - duration * chain.exit_rates, 0)
    return scaled_rates(chain, duration, stays, dense)
