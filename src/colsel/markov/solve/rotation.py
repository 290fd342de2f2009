"""The complex decay rates of a chain that is not reversible: the eigenvalues λ of −R.

The real part of λ is the inverse of a timescale, and the imaginary part is an angular frequency.
As for a reversible chain, slow ones come from an inverse, so that stiffness does not spoil them.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError, ArpackNoConvergence, LinearOperator, eigs

from colsel._base.errors import NumericalError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.network import Network, scaled_rates, step_matrix
from colsel.markov.solve.directed import ACCURACY, class_roots, within_classes

Rates = NDArray[np.complex128]

_ALL_MODES = 600
"""Up to this many states every eigenvalue is found, in under a second."""
_RESOLVED = 1e-6
"""An eigenvalue keeps ten digits if it is within this factor of the shift, or of the largest."""
_LEAST_SHIFT = 1e-290
_SPARE_MODES = 8
"""The inverse orders modes by |λ| and not by its real part, so more are found than asked for."""
_LEAST_EXACT = 1e-12
_LEAST_ITERATIVE = 1e-8
"""A timescale under this fraction of the slowest is lost in the solver's error."""
_MOST_RESTARTS = 100
_PROBE_STEPS = 40
_PROBE_RESTARTS = 10
"""The effort spent on looking for slow modes that turn fast, which stand out if there are any."""
_UNDAMPED = 1e-13
"""A decay this small beside the frequency is rounding in a periodic chain."""


def per_time(rates: Rates, lag: float | None) -> Rates:
    """The rates z for which modes go as exp(−z·t): with a lag, −log(1 − lag·λ) / lag."""
    if lag is None:
        return rates
    steps = lag * rates
    with np.errstate(divide="ignore"):
        # |μ|² − 1 for the eigenvalue μ = 1 − lag·λ, without forming a μ near 1.
        shortfall = np.maximum(abs(steps) ** 2 - 2 * steps.real, -1)
        near_zero = shortfall < -0.5
        decay = np.where(near_zero, -np.log(abs(1 - steps)), -np.log1p(shortfall) / 2)
    turn = np.angle(1 - steps)
    decay[decay < _UNDAMPED * abs(turn)] = 0
    result = np.empty_like(rates)
    result.real = decay / lag
    result.imag = -turn / lag
    return result


def slowest_rates(chain: Network, count: int) -> Rates:
    """`per_time` for the `count` slowest modes, but for the stationary ones. NaN is unresolved."""
    n = len(chain)
    if n <= _ALL_MODES or 2 * (count + _SPARE_MODES) > n - chain.closed_classes.max():
        rates = _all_rates(chain)
    else:
        rates = chain.directed.attempt(partial(_nearest_rates, chain, count + _SPARE_MODES))
        if chain.lag is not None:
            rates = np.append(rates, _far_rates(chain, rates, count))
    rates = per_time(rates, chain.lag)
    return rates[np.argsort(rates.real, kind="stable")[:count]]


def _all_rates(chain: Network) -> Rates:
    """Every nonzero λ: the fast ones from R, and the rest from resolvents at ever lower shifts."""
    n = len(chain)
    require_memory(40.0 * n**2, "finding this many timescales", "ask for fewer")
    zeros = int(chain.closed_classes.max()) + 1
    rates = _ascending(np.linalg.eigvals(-scaled_rates(chain, 1.0, -chain.exit_rates, True)))
    shift = abs(rates[-1])
    left = np.count_nonzero(abs(rates) < _RESOLVED * shift)
    while left > zeros:
        shift *= _RESOLVED
        if shift < _LEAST_SHIFT:
            rates[:left] = np.nan
            break

        # shift·(shift − R)⁻¹ is a transition matrix, with the eigenvalues shift / (shift + λ).
        solver = chain.directed.grounded(np.empty(0, np.intp), shift)
        values = np.linalg.eigvals(solver.solve(shift * np.eye(n)))
        nearest = values[np.argsort(abs(1 - values) / (abs(values) + _LEAST_SHIFT))[:left]]
        rates[:left] = shift * (1 / nearest - 1)
        left = np.count_nonzero(abs(rates[:left]) < _RESOLVED * shift)
    return rates[zeros:]


def _ascending(values: Any) -> Rates:
    return values[np.argsort(abs(values))].astype(complex)


def _start(n: int) -> Floats:
    return np.random.default_rng(0).standard_normal(n)


def _nearest_rates(chain: Network, count: int, laplacian: DirectedLaplacian) -> Rates:
    """The `count` nonzero λ of least size, from the inverse centred on each closed class."""
    n = len(chain)
    classes = chain.closed_classes
    roots = class_roots(laplacian, classes)
    solver = laplacian.grounded(roots)
    weights = solver.solve_left(laplacian.weights_from([roots]), ACCURACY)[:, 0]
    weights[roots] = 1
    weights = within_classes(weights, classes, np.ones(len(roots)))

    def centred(vector: Floats) -> Floats:
        return vector - np.bincount(classes + 1, weights * vector)[classes + 1]

    def product(vector: Floats) -> Floats:
        return centred(solver.solve(centred(vector.ravel())[:, None], ACCURACY)[:, 0])

    operator = LinearOperator((n, n), product, dtype=float)
    try:
        times = eigs(
            operator, count, v0=_start(n), tol=1e-9, maxiter=_MOST_RESTARTS,
            return_eigenvectors=False,
        )  # fmt: skip
    except ArpackError:
        raise NumericalError(
            "the timescales of this chain are too close, or too sensitive to its rates, to be told "
            "apart: use its passage times, or lump it"
        ) from None
    least = _LEAST_EXACT if laplacian.exact else _LEAST_ITERATIVE
    rates = np.full(count, np.nan, complex)
    return np.divide(1, times, out=rates, where=abs(times) > least * abs(times).max())


def _far_rates(chain: Network, nearest: Rates, count: int) -> Rates:
    """The λ beyond the `nearest` that are slow as well, as in a chain that is nearly periodic."""
    assert chain.lag is not None
    matrix = step_matrix(chain, chain.lag, False)
    n = len(chain)

    # T(I − T) hides the modes near 1, and keeps those elsewhere on the unit circle.
    def product(vector: Floats) -> Floats:
        vector = vector - matrix @ vector
        for _ in range(_PROBE_STEPS):
            vector = matrix @ vector
        return vector

    operator = LinearOperator((n, n), product, dtype=float)
    vectors = np.empty((n, 0))
    with suppress(ArpackError):  # the product vanishes
        try:
            _, vectors = eigs(operator, count + 1, v0=_start(n), tol=1e-10, maxiter=_PROBE_RESTARTS)
        except ArpackNoConvergence as partial_result:
            vectors = partial_result.eigenvectors
    images = matrix @ vectors
    values = (vectors.conj() * images).sum(axis=0)
    confirmed = np.linalg.norm(images - values * vectors, axis=0) < 1e-8
    rates = (1 - values[confirmed]) / chain.lag
    return rates[abs(rates) > (1 + 1e-6) * np.nanmax(abs(nearest))]
