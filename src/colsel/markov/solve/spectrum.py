"""Relaxation timescales, taken from the inverse Laplacian so that stiffness does not spoil them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgejsv

from colsel._base.errors import NumericalError
from colsel._base.types import Floats
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.laplacian import Laplacian, Solver
from colsel.linalg.laplacian.elimination import graded_factor
from colsel.markov.graphs import leaders

if TYPE_CHECKING:
    from colsel.markov.chain import Chain

_SMALL = 140
_JACOBI_STATES = 2000


def graded_modes(factor: Floats, graded_rows: bool = False) -> tuple[Floats, Floats]:
    """The nonzero eigenvalues, ascending, and eigenvectors of B Bᵀ for a graded factor B.

    With `graded_rows`, the tiny entries of the eigenvectors matter too.
    """
    if not factor.size:
        return np.empty(0), factor
    vectors, values, _ = np.linalg.svd(factor, full_matrices=False)
    if values[-1] > 1e-5 * values[0] and not graded_rows:
        return values[::-1] ** 2, vectors[:, ::-1]
    # LAPACK's jobs "F", "U", "N", "N", "N", "N": both sides graded, and the left vectors only.
    jobs = {"joba": 2, "jobu": 0, "jobv": 3, "jobr": 0, "jobt": 0, "jobp": 0}
    values, vectors, _, work, _, failed = dgejsv(factor, **jobs)
    if failed:
        raise NumericalError("the Jacobi singular value decomposition did not converge")
    return (values[::-1] * (work[0] / work[1])) ** 2, vectors[:, ::-1]


def as_timescales(rates: np.ndarray, lag: float | None) -> Floats:
    """The timescale of each decay rate: its inverse, or −lag / log|1 − lag·rate|."""
    with np.errstate(divide="ignore"):
        if lag is None:
            return 1 / rates
        steps = lag * rates
        return lag / abs(np.log1p(np.where(steps < 1, -steps, np.minimum(steps, 2) - 2)))


def timescales(chain: "Chain", count: int) -> Floats:
    """See `Chain.timescales`."""
    n, frozen = len(chain), int(chain.components.max())
    if count <= frozen:
        return np.full(count, np.inf)
    count -= frozen
    rates: np.ndarray
    if n <= _SMALL:
        rates = np.linalg.eigvalsh(_generator(chain)(np.eye(n)))[1 + frozen :]
        rates[rates < 1e-5 * rates[-1]] = np.nan
    else:
        rates = chain.laplacian.attempt(lambda laplacian: _slowest_rates(chain, laplacian, count))
        if chain.lag is not None and oscillation(chain, 1 - chain.lag * rates[-1]) > 0:
            fastest = _fastest_rates(chain, min(count, n - 1 - frozen - count), 1e-10)
            rates = np.append(rates, fastest)  # eigenvalues near −1 decay slowly too
    if n <= _JACOBI_STATES and np.isnan(rates).any():
        rates = graded_modes(graded_factor(chain.flux.toarray(), chain.stationary))[0]
    times = as_timescales(np.asarray(rates, float), chain.lag)
    return np.append(np.full(frozen, np.inf), -np.sort(-times)[:count])


def centring(chain: "Chain") -> Callable[[Floats], Floats]:
    """The projection of columns off the null space of L: √π on each component."""
    components = chain.components
    unit = np.sqrt(chain.stationary / np.bincount(components, chain.stationary)[components])
    if not components.any():
        return lambda block: block - unit[:, None] * (unit @ block)
    constant = sparse.csr_array((unit, components, np.arange(len(chain) + 1)))
    return lambda block: block - constant @ (constant.T @ block)


def pseudoinverse(chain: "Chain", solver: Solver) -> Callable[[Floats], Floats]:
    """Products with L⁺, given a solver with one ground in each component."""
    root, centre = np.sqrt(chain.stationary)[:, None], centring(chain)
    return lambda block: centre(root * solver.solve(root * centre(block), 1e-11))


def _slowest_rates(chain: "Chain", laplacian: Laplacian, count: int) -> Floats:
    solver = laplacian.grounded(leaders(chain.stationary, chain.components))
    times = leading_eigenpairs(pseudoinverse(chain, solver), count, n=len(chain))[0]
    floor = 1e-7 if len(chain) <= _JACOBI_STATES else 1e-12 if laplacian.exact else 1e-9
    return 1 / np.where(times > floor * times[0], times, np.nan)


def _generator(chain: "Chain") -> Callable[[Floats], Floats]:
    """Products with L."""
    root, exits = np.sqrt(chain.stationary)[:, None], chain.exit_rates[:, None]
    flux = chain.flux.toarray() if chain.flux.nnz > len(chain) ** 2 / 8 else chain.flux
    return lambda block: exits * block - flux @ (block / root) / root


def _fastest_rates(chain: "Chain", count: int, accuracy: float) -> Floats:
    if not count:
        return np.empty(0)
    return leading_eigenpairs(_generator(chain), count, n=len(chain), accuracy=accuracy)[0]


def oscillation(chain: "Chain", harmless: float = 0.0) -> float:
    """An upper bound on −μ over the transition matrix's eigenvalues μ; 0 if under `harmless`."""
    assert chain.lag is not None
    bound, harmless = 2 * chain.lag * chain.exit_rates.max() - 1, np.fmax(harmless, 0)
    for accuracy in 1e-3, 1e-9 if len(chain) <= _SMALL else 1e-5:
        if bound > harmless:
            fastest = _fastest_rates(chain, 1, accuracy)[0] * (1 + 50 * accuracy)
            bound = min(bound, chain.lag * fastest - 1)
    return float(min(bound, 1)) if bound > harmless else 0.0
