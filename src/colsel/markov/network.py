"""The data of a chain: what the builders make and the solvers read."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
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

    @classmethod
    def _of(cls, network: "Network") -> Self:
        """An instance of this class with the fields of `network`."""
        return cls(**network.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone, so that a pickle holds plain data and no cached solver."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __len__(self) -> int:
        return len(self.stationary)

    @cached_property
    def laplacian(self) -> Laplacian:
        """The Laplacian of the flux, with its solver."""
        return Laplacian(self.flux)

    @cached_property
    def directory(self) -> Directory:
        """The look-up from labels to positions."""
        return Directory(self.labels)

    @cached_property
    def components(self) -> Indices:
        """The number of each state's connected component."""
        return find_components(self.flux)

    @cached_property
    def exit_rates(self) -> Floats:
        """The total rate out of each state."""
        return self.laplacian.degrees / self.stationary


def with_notes(network: N, *notes: str) -> N:
    """`network` with more notes after its own."""
    return dataclasses.replace(network, notes=(*network.notes, *notes))


def scaled_rates(chain: Network, duration: float, diagonal: Floats, dense: bool) -> Any:
    """`duration`·rates with another `diagonal`, as an array or as CSR."""
    flux = chain.flux
    if not dense:
        entries = flux.data * duration / np.repeat(chain.stationary, row_lengths(flux))
        return with_entries(flux, entries) + sparse.diags_array(diagonal, format="csr")
    matrix = flux.toarray()
    matrix *= duration
    matrix /= chain.stationary[:, None]
    np.fill_diagonal(matrix, diagonal)
    return matrix


def step_matrix(chain: Network, duration: float, dense: bool) -> Any:
    """I + `duration`·rates. No state's exit rate may exceed 1/`duration`."""
    stays = np.maximum(1 - duration * chain.exit_rates, 0)
    return scaled_rates(chain, duration, stays, dense)
