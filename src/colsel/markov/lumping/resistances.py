"""Effective resistances of small dense networks, with relative accuracy at any stiffness.

A grounded inverse loses a small resistance that lies far from its ground. So potentials are written
as sums of steps, each raising one cluster of a single-linkage tree. In that basis the Laplacian is
a well-conditioned matrix scaled on both sides, and nothing large cancels.
"""

from collections.abc import Iterator

import numpy as np

from colsel._base.arrays import Indices, squared_norms
from colsel._base.memory import require_memory
from colsel._base.types import Floats


def blocks(components: Indices) -> Iterator[tuple[Indices, Indices]]:
    """For each component of several nodes, the index of its block in a square matrix."""
    for component in np.flatnonzero(np.bincount(components) > 1):
        nodes = np.flatnonzero(components == component)
        yield nodes[:, None], nodes


def symmetric(pairs: Floats, size: int) -> Floats:
    """The symmetric matrix with these entries above its zero diagonal."""
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size, 1)] = pairs
    return matrix + matrix.T


def cluster_steps(distances: Floats) -> Floats:
    """pairs × (k − 1): the potential difference across each pair when one cluster is raised.

    The clusters are those of single linkage, which needs only the order of the `distances`.
    """
    size = len(distances)
    require_memory(16.0 * size**3, f"finding the rates between {size:,} sets", "use fewer sets")
    first, second = np.triu_indices(size, 1)
    clusters = np.arange(size)
    raised = np.zeros((size, size - 1))
    joined = 0
    for pair in np.argsort(distances[first, second], kind="stable"):
        kept = clusters[first[pair]]
        absorbed = clusters[second[pair]]
        if kept == absorbed:
            continue
        members = clusters == absorbed
        raised[members, joined] = 1
        clusters[members] = kept
        joined += 1
        if joined == size - 1:
            break
    return raised[first] - raised[second]


def voltages(steps: Floats, flux: Floats) -> tuple[Floats, float]:
    """A vector for each pair, and the logarithm of the grounded Laplacian's determinant.

    The product of two vectors is the voltage across one pair for a unit current through the other.
    `flux` has an entry for each pair. If it is not connected, this raises `LinAlgError`.
    """
    edges = np.flatnonzero(flux)
    laplacian = steps[edges].T @ (flux[edges, None] * steps[edges])
    lower = np.linalg.cholesky(laplacian)

    # With a unit diagonal, the inverse of the factor is accurate whatever the scales.
    pivots = lower.diagonal()
    whitening = np.linalg.inv(lower / pivots[:, None]) / pivots
    return steps @ whitening.T, 2 * float(np.log(pivots).sum())


def resistances(flux: Floats, components: Indices) -> Floats:
    """The resistance, or commute time, between each two nodes; 0 across `components`."""
    result = np.zeros(flux.shape)
    for block in blocks(components):
        part = flux[block]
        vectors, _ = voltages(cluster_steps(-part), part[np.triu_indices(len(part), 1)])
        result[block] = symmetric(squared_norms(vectors, 1), len(part))
    return result
