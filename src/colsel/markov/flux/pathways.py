"""Split a net flux into pathways, the widest first (Metzner, Schütte and Vanden-Eijnden, 2009)."""

import functools
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.types import Floats, Mask

_FEW_EDGES = 500
"""On fewer edges the search ends sooner than Numba loads."""
_ROUNDING = 1e-12
"""The share of the flux that may be left when all of it is asked for."""
_SHOWN_PATHS = 10
_SHOWN_STATES = 12


@dataclass(frozen=True, eq=False, repr=False)
class Pathways:
    """Paths from the source to the target, the widest first. It unpacks as `paths, fluxes`.

    Attributes:
        paths: The labels of the states along each.
        fluxes: The flux that each carries.
        total: The whole reactive flux, with that of the pathways that are not listed.
    """

    paths: tuple[NDArray[Any], ...]
    fluxes: Floats
    total: float

    def __iter__(self) -> Iterator[Any]:
        return iter((self.paths, self.fluxes))

    def __repr__(self) -> str:
        return f"Pathways({len(self.paths):,} carry {self.shares.sum():.1%} of the flux)"

    def __str__(self) -> str:
        lines = [repr(self)]
        for path, share in zip(self.paths[:_SHOWN_PATHS], self.shares, strict=False):
            lines.append(f"{share:7.1%}  {spelled(path, _SHOWN_STATES)}")
        return "\n".join(lines)

    @property
    def shares(self) -> Floats:
        """The fraction of the whole flux that each carries."""
        return self.fluxes / (self.total or 1.0)

    @property
    def table(self) -> dict[str, Any]:
        """The figures as named columns."""
        paths = [spelled(path, len(path)) for path in self.paths]
        return {"share": self.shares, "flux": self.fluxes, "path": paths}


def spelled(path: NDArray[Any], most: int) -> str:
    """A path as text, without its middle if it has over `most` states."""
    names = [str(name) for name in path.tolist()]
    if len(names) > most:
        half = most // 2
        names[half:-half] = [f"({len(names) - 2 * half:,} more)"]
    return " → ".join(names)


def decompose(
    net: Any, source: Indices, target: Indices, fraction: float, most: int
) -> tuple[list[Indices], Floats]:
    """Take widest paths out of the CSR flux `net`, until they hold `fraction` of it."""
    is_target = np.zeros(net.shape[0], bool)
    is_target[target] = True
    starts = net.indptr.astype(np.intp)
    heads = net.indices.astype(np.intp)
    left = net.data.copy()
    wanted = (fraction - _ROUNDING) * net[source].sum()
    search = _widest_path
    if net.nnz > _FEW_EDGES:
        search = _compiled()

    paths: list[Indices] = []
    fluxes = []
    found = 0.0
    while found < wanted and len(paths) < most:
        first, edges = search(starts, heads, left, source, is_target)
        if first < 0:
            break
        flux = left[edges].min()
        left[edges] -= flux
        found += flux
        paths.append(np.append(first, heads[edges]))
        fluxes.append(flux)
    return paths, np.array(fluxes)


@functools.cache
def _compiled() -> Callable[..., Any]:
    from colsel.linalg.jit import kernel

    return kernel(_widest_path)


def _widest_path(
    starts: Indices, heads: Indices, widths: Floats, source: Indices, is_target: Mask
) -> tuple[int, Indices]:
    """The first state and the edges of the widest path; −1 if there is none.

    A tree grows from the source, always along the widest edge that leaves it. So the parts of the
    path before and after its bottleneck are the widest too, as are their own parts.
    """
    n = len(is_target)
    reached = np.zeros(n, np.bool_)
    offered = np.zeros(n)
    parents = np.full(n, -1)
    entries = np.full(n, -1)
    offered[source] = np.inf
    frontier = [(-np.inf, state) for state in source]
    heapq.heapify(frontier)
    while frontier:
        state = heapq.heappop(frontier)[1]
        if reached[state]:
            continue
        reached[state] = True
        if is_target[state]:
            edges = []
            while parents[state] >= 0:
                edges.append(entries[state])
                state = parents[state]
            return state, np.array(edges[::-1])
        for edge in range(starts[state], starts[state + 1]):
            head = heads[edge]
            if widths[edge] > offered[head] and not reached[head]:
                offered[head] = widths[edge]
                parents[head] = state
                entries[head] = edge
                heapq.heappush(frontier, (-widths[edge], head))
    return -1, entries[:0]
