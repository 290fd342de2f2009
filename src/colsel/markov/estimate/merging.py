"""Merge the cells of a clustering that the slow dynamics cannot tell apart.

A pick stands for its well only if a walker in the well soon lands on it. A small cell is missed
for many lags, which would add to every coarse timescale; so each well's floor becomes one state.
"""

import numpy as np
from scipy.spatial.distance import cdist

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.krylov import leading_eigenpairs
from colsel.markov.chain import Chain
from colsel.markov.compression import compress
from colsel.markov.graphs import off_diagonal, sources
from colsel.markov.network import step_matrix

_RADII = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45)
"""The radii tried, relative to a state's distance from the origin. Wells lie about 1 apart."""
_MOST_MODES = 20
"""The modes among which a spectral gap is sought, when k is not given."""
_SLOW_SHARE = 1 / 5
"""Modes down to this share of `timescale` count, as in the stop test of `compress`."""
_EIGENVALUES = (1e-3, 1 - 1e-15)
"""The range that eigenvalues are kept in, so that their timescales are positive and finite."""


def _groups(distances: Floats, mass: Floats, radius: float) -> Indices:
    """Cover the states by balls, taking first the one that holds the most mass."""
    near = distances <= radius
    held = near @ mass
    groups = np.full(len(mass), -1)
    count = 0
    while (groups < 0).any():
        members = np.flatnonzero(near[held.argmax()] & (groups < 0))
        groups[members] = count
        count += 1
        held[members] = -np.inf
        held -= near[:, members] @ mass[members]
    return groups


def _lumped(chain: Chain, groups: Indices) -> Chain:
    count = groups.max() + 1
    pairs = groups[sources(chain.flux)] * count + groups[chain.flux.indices]
    flux = np.bincount(pairs, chain.flux.data, count**2).reshape(count, count)
    mass = np.bincount(groups, chain.stationary).astype(float)
    return Chain(off_diagonal((flux + flux.T) / 2), mass, np.arange(count), chain.lag)


def merge_cells(chain: Chain, k: int | None, timescale: float | None) -> Indices:
    """A group number for each state of a connected `chain` with a lag.

    States are placed by the k slowest eigenfunctions. Of several radii, the one is taken at which
    k macrostates of the merged chain best keep the chain's own timescales. With no `k`, the modes
    are those down to a fifth of `timescale`, or else to the largest gap.
    """
    n = len(chain)
    if n <= (k or 2) or k == 1:
        return np.arange(n)

    # Adding I to the symmetrized transition matrix puts its slow modes first.
    lag = chain.lag or 1.0
    root = np.sqrt(chain.stationary)
    symmetric = root[:, None] * step_matrix(chain, lag, True) / root
    values, vectors = leading_eigenpairs(symmetric + np.eye(n), min(k or _MOST_MODES, n))
    times = -lag / np.log((values[1:] - 1).clip(*_EIGENVALUES))
    if k is None:
        if timescale:
            slow = int(np.sum(times >= _SLOW_SHARE * timescale))
        else:
            slow = int((times[:-1] / times[1:]).argmax()) + 1
        k = max(slow, 1) + 1
    times = times[: k - 1]
    places = vectors[:, :k] / root[:, None]
    distances = cdist(places, places) / np.linalg.norm(places, axis=1, keepdims=True)

    def mismatch(groups: Indices) -> float:
        if groups.max() < k - 1:
            return np.inf
        model = compress(_lumped(chain, groups), k, rng=0, progress=False)
        return float(abs(model.chain.timescales(k - 1) - times).sum())

    candidates = [_groups(distances, chain.stationary, radius) for radius in _RADII]
    distinct = {groups.tobytes(): groups for groups in candidates}
    best = min(distinct.values(), key=mismatch)
    return best if best.max() >= k - 1 else np.arange(n)
