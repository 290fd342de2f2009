"""Relaxation timescales, taken from the inverse Laplacian so that stiffness does not spoil them."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from colsel._base.errors import NumericalError
from colsel.linalg.grounded import Floats, graded_factor
from colsel.linalg.lanczos import largest_eigenvalues
from colsel.linalg.laplacian import Laplacian
from colsel.markov.balance import leaders

if TYPE_CHECKING:
    from colsel.markov.chain import Chain

_SMALL = 100
_JACOBI_STATES = 2000


def graded_modes(factor: Floats) -> tuple[Floats, Floats]:
    """The nonzero eigenvalues, ascending, and eigenvectors of B Bᵀ for a graded factor B."""
    from scipy.linalg.lapack import dgejsv

    if not factor.size:
        return np.empty(0), factor
    values, vectors, _, work, _, failed = dgejsv(factor, joba=2, jobu=0, jobv=3, jobr=0, jobp=0)
    if failed:
        raise NumericalError("the Jacobi singular value decomposition did not converge")
    return (values[::-1] * (work[0] / work[1])) ** 2, vectors[:, ::-1]


def as_timescales(rates: Floats, lag: float | None) -> Floats:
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
    count, rates = count - frozen, None
    if n > _SMALL and (4 * count < n or n > _JACOBI_STATES):
        rates = chain.laplacian.attempt(lambda laplacian: _slowest_rates(chain, laplacian, count))
    if rates is None or (n <= _JACOBI_STATES and np.isnan(rates).any()):
        rates = graded_modes(graded_factor(chain.flux.toarray(), chain.stationary))[0]
    elif chain.lag is not None and chain.lag * (2 * chain.exit_rates.max() + rates[-1]) > 2:
        fastest = fastest_rates(chain, min(count, n - 1 - frozen - count))[0]
        rates = np.append(rates, fastest)  # eigenvalues near −1 decay slowly too
    return np.append(np.full(frozen, np.inf), -np.sort(-as_timescales(rates, chain.lag))[:count])


def _slowest_rates(chain: "Chain", laplacian: Laplacian, count: int) -> Floats:
    components, n = chain.components, len(chain)
    root = np.sqrt(chain.stationary)
    unit = root / np.sqrt(np.bincount(components, chain.stationary))[components]
    constant = sparse.csr_array((unit, components, np.arange(n + 1)))
    solver = laplacian.grounded(leaders(chain.stationary, components))

    def pseudoinverse(block: Floats) -> Floats:
        block = root[:, None] * (block - constant @ (constant.T @ block))
        block = root[:, None] * solver.solve(block, 1e-11)
        return block - constant @ (constant.T @ block)

    times, errors = largest_eigenvalues(pseudoinverse, n, count, 1e-8)
    resolved = (errors < 1e-3 * times) & (
        times > (1e-9 if n <= _JACOBI_STATES else 1e-12) * times[0]
    )
    return 1 / np.where(resolved, times, np.nan)


def fastest_rates(chain: "Chain", count: int) -> tuple[Floats, Floats]:
    """The `count` largest decay rates, and bounds on their errors."""
    root, exits = np.sqrt(chain.stationary)[:, None], chain.exit_rates[:, None]
    return largest_eigenvalues(
        lambda block: exits * block - chain.flux @ (block / root) / root, len(chain), count, 1e-8
    )


def oscillation(chain: "Chain") -> float:
    """An upper bound on −μ over the transition matrix's eigenvalues μ; 0 if none is negative."""
    assert chain.lag is not None
    fastest = 2 * chain.exit_rates.max()
    if chain.lag * fastest > 1:
        fastest = min(fastest, np.sum(fastest_rates(chain, 1)))
    return float(np.clip(chain.lag * fastest - 1, 0, 1))
