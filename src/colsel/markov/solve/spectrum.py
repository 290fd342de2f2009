"""Relaxation timescales, taken from the inverse Laplacian so that stiffness does not spoil them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgejsv

from colsel._base.errors import NumericalError
from colsel._base.types import Floats
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.laplacian import Laplacian, Solver
from colsel.linalg.laplacian.elimination import graded_factor
from colsel.markov.graphs import leaders
from colsel.markov.network import Network
from colsel.markov.solve.rotation import slowest_rates

_SMALL = 140
"""Up to this many states, all the eigenvalues at once cost less than a Krylov space."""
_JACOBI_STATES = 2000
"""Up to this many states, the Jacobi SVD takes over where a spectrum is too wide."""
_PLAIN_SPAN = 1e-5
"""A plain eigensolver or SVD keeps 11 digits in values down to this fraction of the largest."""
_RESOLVED_BEFORE_JACOBI = 1e-7
_RESOLVED_BY_ELIMINATION = 1e-12
_RESOLVED_BY_ITERATION = 1e-9
"""The shortest timescales taken from a Krylov space, as fractions of the slowest. Shorter ones
drown in the error of the solves."""
_SOLVE_ACCURACY = 1e-11
"""That of an iterative solve, which leaves two digits at `_RESOLVED_BY_ITERATION`."""
_FAST_ACCURACY = 1e-10
"""That of eigenvalues near −1, whose timescales depend on their distance from it."""
_BOUND_MARGIN = 50
"""A Ritz value is raised by this many times its accuracy, to serve as an upper bound."""
_DENSE_FILL = 1 / 8
"""BLAS beats a sparse product with a few vectors if the matrix is fuller than this."""
_JACOBI_JOBS = {"joba": 2, "jobu": 0, "jobv": 3, "jobr": 0, "jobt": 0, "jobp": 0}
"""LAPACK's jobs "F", "U", "N", "N", "N", "N": both sides graded, and the left vectors only."""


def graded_modes(factor: Floats, graded_rows: bool = False) -> tuple[Floats, Floats]:
    """The nonzero eigenvalues, ascending, and eigenvectors of B Bᵀ for a graded factor B.

    With `graded_rows`, the tiny entries of the eigenvectors matter too.
    """
    if not factor.size:
        return np.empty(0), factor
    vectors, values, _ = np.linalg.svd(factor, full_matrices=False)
    if graded_rows or not values[-1] > _PLAIN_SPAN * values[0]:
        values, vectors, _, work, _, failed = dgejsv(factor, **_JACOBI_JOBS)
        if failed:
            raise NumericalError("the Jacobi singular value decomposition did not converge")
        values = values * (work[0] / work[1])  # LAPACK scales them to avoid overflow
    return values[::-1] ** 2, vectors[:, ::-1]


def as_timescales(rates: np.ndarray, lag: float | None) -> Floats:
    """The timescale of each decay rate: its inverse, or −lag / log|1 − lag·rate|."""
    with np.errstate(divide="ignore"):
        if lag is None:
            return 1 / rates
        # |μ| − 1 for the eigenvalue μ = 1 − lag·rate, without forming a μ near 1.
        steps = lag * rates
        shortfall = np.where(steps < 1, -steps, np.minimum(steps, 2) - 2)
        return lag / abs(np.log1p(shortfall))


def timescales(chain: Network, count: int) -> Floats:
    """See `Chain.timescales`."""
    return timescales_and_periods(chain, count)[0]


def timescales_and_periods(chain: Network, count: int) -> tuple[Floats, Floats]:
    """The timescale and the period of each of the `count` slowest modes."""
    times = np.full(count, np.inf)
    periods = np.full(count, np.inf)
    frozen = int(chain.closed_classes.max())
    if count <= frozen:
        return times, periods
    if chain.reversible:
        rates = _decay_rates(chain, count - frozen)
        found = as_timescales(rates, chain.lag)
        slowest = np.argsort(-found)[: count - frozen]  # NaN stays last
        times[frozen:] = found[slowest]
        if chain.lag:  # a negative eigenvalue changes its mode's sign at each step
            periods[frozen:][chain.lag * rates[slowest] > 1] = 2 * chain.lag
    else:
        turning = slowest_rates(chain, count - frozen)
        with np.errstate(divide="ignore"):
            times[frozen:] = 1 / abs(turning.real)
            periods[frozen:] = 2 * np.pi / abs(turning.imag)
    periods[np.isnan(times)] = np.nan
    return times, periods


def _decay_rates(chain: Network, count: int) -> Floats:
    """Nonzero eigenvalues of L that take in the `count` slowest; NaN for those not resolved."""
    n = len(chain)
    frozen = int(chain.components.max())
    rates: np.ndarray
    if n <= _SMALL:
        rates = np.linalg.eigvalsh(_generator(chain)(np.eye(n)))[1 + frozen :]
        rates[rates < _PLAIN_SPAN * rates[-1]] = np.nan
    else:
        rates = chain.laplacian.attempt(partial(_slowest_rates, chain, count))
        if chain.lag is not None and oscillation(chain, 1 - chain.lag * rates[-1]) > 0:
            # Eigenvalues near −1 decay slowly too.
            others = n - 1 - frozen - count
            rates = np.append(rates, _fastest_rates(chain, min(count, others), _FAST_ACCURACY))
    if n <= _JACOBI_STATES and np.isnan(rates).any():
        rates, _ = graded_modes(graded_factor(chain.flux.toarray(), chain.stationary))
    return np.asarray(rates, float)


def centring(chain: Network) -> Callable[[Floats], Floats]:
    """The projection of columns off the null space of L: √π on each component."""
    components = chain.components
    populations = np.bincount(components, chain.stationary)
    unit = np.sqrt(chain.stationary / populations[components])
    if not components.any():
        return lambda block: block - unit[:, None] * (unit @ block)
    constant = sparse.csr_array((unit, components, np.arange(len(chain) + 1)))
    return lambda block: block - constant @ (constant.T @ block)


def pseudoinverse(chain: Network, solver: Solver) -> Callable[[Floats], Floats]:
    """Products with L⁺, given a solver with one ground in each component."""
    root = np.sqrt(chain.stationary)[:, None]
    centre = centring(chain)

    def apply(block: Floats) -> Floats:
        solved = solver.solve(root * centre(block), _SOLVE_ACCURACY)
        return centre(root * solved)

    return apply


def _slowest_rates(chain: Network, count: int, laplacian: Laplacian) -> Floats:
    solver = laplacian.grounded(leaders(chain.stationary, chain.components))
    times = leading_eigenpairs(pseudoinverse(chain, solver), count, n=len(chain))[0]
    if len(chain) <= _JACOBI_STATES:
        floor = _RESOLVED_BEFORE_JACOBI
    elif laplacian.exact:
        floor = _RESOLVED_BY_ELIMINATION
    else:
        floor = _RESOLVED_BY_ITERATION
    return 1 / np.where(times > floor * times[0], times, np.nan)


def _generator(chain: Network) -> Callable[[Floats], Floats]:
    """Products with L = Π^-½ Δ Π^-½."""
    root = np.sqrt(chain.stationary)[:, None]
    exits = chain.exit_rates[:, None]
    flux = chain.flux
    if flux.nnz > _DENSE_FILL * len(chain) ** 2:
        flux = flux.toarray()
    return lambda block: exits * block - flux @ (block / root) / root


def _fastest_rates(chain: Network, count: int, accuracy: float) -> Floats:
    if not count:
        return np.empty(0)
    return leading_eigenpairs(_generator(chain), count, n=len(chain), accuracy=accuracy)[0]


def oscillation(chain: Network, harmless: float = 0.0) -> float:
    """An upper bound on −μ over the transition matrix's eigenvalues μ; 0 if under `harmless`."""
    assert chain.lag is not None
    harmless = np.fmax(harmless, 0)

    # Gershgorin's bound, then a rough and a fine Ritz value, each only if the last will not do.
    bound = 2 * chain.lag * chain.exit_rates.max() - 1
    fine = 1e-9 if len(chain) <= _SMALL else 1e-5
    for accuracy in (1e-3, fine):
        if bound > harmless:
            fastest = _fastest_rates(chain, 1, accuracy)[0] * (1 + _BOUND_MARGIN * accuracy)
            bound = min(bound, chain.lag * fastest - 1)
    return float(min(bound, 1)) if bound > harmless else 0.0
