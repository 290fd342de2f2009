"""Propagation of a large sparse chain to long times, by a rational Krylov method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.errors import NumericalError
from colsel._base.types import Floats
from colsel.markov.network import Network
from colsel.markov.solve.spectrum import oscillation

_ACCURACY = 1e-8
"""The error allowed in a distribution, in the 1-norm."""
_MOST_STEPS = 120
"""Several times the Arnoldi steps that `_TIME_SPAN` usually needs."""
_CHECK_EVERY = 4
"""Arnoldi steps between tests of convergence, each of which solves an eigenproblem."""
_TIME_SPAN = 30.0
"""The ratio of times that share one shifted factorization."""
_SHIFT = 10
"""The shift, in units of one over the times' geometric mean, for quick convergence."""
_EXHAUSTED = 1e-13
"""A new direction this short is rounding: the Krylov space is invariant."""
_LEAST_RITZ_VALUE = 1e-6
"""A Ritz value under this belongs to a mode that has long since decayed."""
_NO_STAY = 1e-14
"""A chance of staying under this is rounding in 1 − Σ moves, and must not damp a period."""


def by_resolvent(chain: Network, p0: Floats, times: Floats) -> Floats:
    """The distribution at each of `times`, all of which are long beside the fastest rates."""
    if chain.lag is None or not chain.reversible:
        return _slow_part(chain, p0, times)
    steps = np.round(times / chain.lag)
    if oscillation(chain) ** steps.min() < _ACCURACY:
        return _slow_part(chain, p0, times)

    # Eigenvalues near −1 last too, and the resolvent does not see them. The double cover has
    # both μ and −μ for each eigenvalue μ, so its slow part holds them all. That part is half of
    # the distribution in the layer that the walk is in, which is the parity of the steps.
    n = len(chain)
    layers = _slow_part(_double_cover(chain), np.append(p0, np.zeros(n)), times)
    result = np.where(steps[:, None] % 2 == 0, layers[:, :n], layers[:, n:])
    return result / result.sum(axis=1, keepdims=True)


def _double_cover(chain: Network) -> Network:
    """Two layers of the states, with every step of the chain going to the other layer."""
    assert chain.lag is not None
    stays = 1 - chain.lag * chain.exit_rates
    stays[stays < _NO_STAY] = 0
    across = (chain.flux + sparse.diags_array(chain.stationary * stays / chain.lag)) / 2
    flux = sparse.block_array([[None, across], [across, None]], format="csr")
    flux.eliminate_zeros()
    flux.sort_indices()
    return Network(flux, np.tile(chain.stationary / 2, 2), np.arange(2 * len(chain)), chain.lag)


def _slow_part(chain: Network, p0: Floats, times: Floats) -> Floats:
    """The distributions without the modes of negative eigenvalue, a group of times at once."""
    result = np.empty((len(times), len(chain)))
    left = np.ones(len(times), bool)
    while left.any():
        group = left & (times <= _TIME_SPAN * times[left].min())
        job = partial(_arnoldi, chain, p0, times[group])
        result[group] = (chain.laplacian if chain.reversible else chain.directed).attempt(job)
        left &= ~group
    return result


def _resolvent(chain: Network, laplacian: Any, shift: float) -> Callable[[Floats], Floats]:
    """What propagates a vector over an exponentially distributed time, of mean 1/`shift`."""
    nowhere = np.empty(0, np.intp)
    if not chain.reversible:
        two_sided = laplacian.grounded(nowhere, shift)
        return lambda vector: shift * two_sided.solve_left(vector[:, None], _ACCURACY / 100)[:, 0]
    leak = shift * chain.stationary
    solver = laplacian.grounded(nowhere, leak)

    def apply(vector: Floats) -> Floats:
        # The positive and negative parts are solved apart, so each is accurate entry by entry.
        parts = np.maximum(vector[:, None] * [1, -1], 0)
        floor = 1 / (abs(vector) / chain.stationary).max()
        solved = solver.solve(parts, _ACCURACY / 100, floor)
        return leak * (solved[:, 0] - solved[:, 1])

    return apply


def _arnoldi(chain: Network, p0: Floats, times: Floats, laplacian: Any) -> Floats:
    """Arnoldi's method on the resolvent, until the distributions stop changing."""
    shift = _SHIFT / np.sqrt(times.min()) / np.sqrt(times.max())
    resolvent = _resolvent(chain, laplacian, shift)
    norm = np.linalg.norm(p0)
    basis = np.empty((_MOST_STEPS + 1, len(p0)))
    basis[0] = p0 / norm
    hessenberg = np.zeros((_MOST_STEPS + 1, _MOST_STEPS))
    previous = None
    for size in range(1, _MOST_STEPS + 1):
        # The next direction, orthogonalized twice.
        vector = resolvent(basis[size - 1])
        for _ in range(2):
            overlap = basis[:size] @ vector
            hessenberg[:size, size - 1] += overlap
            vector -= overlap @ basis[:size]
        length = np.linalg.norm(vector)
        hessenberg[size, size - 1] = length

        exhausted = length < _EXHAUSTED
        if exhausted or size % _CHECK_EVERY == 0:
            with np.errstate(all="ignore"):  # early Ritz values can lie anywhere
                first = np.eye(size, 1)
                weights = evolved(hessenberg[:size, :size], first, shift, chain.lag, times)[:, 0]
                result = (norm * weights) @ basis[:size]
                steady = previous is not None and _distance(result, previous) < _ACCURACY
                conserved = abs(result.sum(axis=1) - 1).max() < 10 * _ACCURACY
            if (exhausted or steady) and conserved:
                result = np.maximum(result, 0)
                return result / result.sum(axis=1, keepdims=True)
            previous = result
        if not length:
            break
        basis[size] = vector / length
    raise NumericalError(
        f"propagation to time {times.max():g} did not converge: start from a more populated "
        "state, or propagate the compressed model"
    )


def _distance(first: Floats, second: Floats) -> float:
    return abs(first - second).sum(axis=1).max()


def evolved(
    projected: Floats, starts: Floats, shift: float, lag: float | None, times: Floats
) -> Floats:
    """times × starts × basis: the columns `starts` at each time, by a `projected` resolvent."""
    values, vectors = np.linalg.eig(projected)
    amplitudes = np.linalg.solve(vectors, starts).T

    # The resolvent's eigenvalue for a decay rate λ is shift / (shift + λ).
    rates = shift * (1 / values.astype(complex) - 1)
    alive = (values.real > 0) & (abs(values) > _LEAST_RITZ_VALUE)
    if lag:
        # −log(1 − lag·λ) / lag, in a form that keeps the digits of a small complex λ.
        alive &= abs(lag * rates) < 1
        rates = -2 * np.arctanh(-lag * rates / (2 - lag * rates)) / lag
    decay = np.where(alive, np.exp(-times[:, None] * rates), 0)
    return ((decay[:, None] * amplitudes) @ vectors.T).real
