"""The dynamics of a chain projected on a few functions of its states."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError, NumericalError
from colsel._base.estimate import Estimate, describe
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.linalg.qr import triangle_of
from colsel.markov import bounds
from colsel.markov.chain import Chain, as_chain
from colsel.markov.checks import check_count
from colsel.markov.graphs import leaders, sources
from colsel.markov.solve import spectrum
from colsel.markov.solve.propagation import check_start, check_times, room_for
from colsel.operators.inverse_laplacian import InverseLaplacian, estimate_norms, largest_eigenvalue

_EPS = np.finfo(float).eps


def relax(chain: Chain, modes: Floats, rates: Floats, p0: Any, times: Any) -> Floats:
    """Propagate by π and by `modes`: functions, orthonormal under π, that decay at `rates`."""
    p0, times, components = check_start(chain, p0), check_times(chain, times), chain.components
    room_for(chain, times)
    if chain.lag is None:
        decay = np.exp(-times[..., None] * rates)
    else:
        steps = np.round(times / chain.lag)[..., None]
        spans = np.maximum(spectrum.as_timescales(rates * chain.lag, 1.0), 1e-3)
        decay = np.exp(-steps / spans) * np.where(chain.lag * rates > 1, 1 - 2 * (steps % 2), 1)
    settled = np.bincount(components, p0) / np.bincount(components, chain.stationary)
    amplitudes = decay * (p0 @ modes)
    if (abs(amplitudes) @ abs(chain.stationary @ modes) > 1e-6).any():  # a mode carries no net mass
        raise NumericalError(
            "p0 is on states too rare for the projection's modes to be accurate there: start from "
            "more populated states, or use the induced model"
        )
    result = amplitudes @ modes.T
    result += settled[components]
    result *= chain.stationary
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """The dynamics V exp(−VᵀLV t) Vᵀ on an orthonormal basis V whose span holds √π.

    Attributes:
        full: The chain that was projected.
        modes: The decaying eigenfunctions of the projection, orthonormal under π, slowest first.
        decay_rates: Their eigenvalues.
        error: The nuclear norm of L⁺ − V(VᵀLV)⁺Vᵀ, a time.
        spectral_error: Its spectral norm.
    """

    full: Chain
    modes: Floats
    decay_rates: Floats
    error: float
    spectral_error: float

    def __repr__(self) -> str:
        return f"Projection({len(self.decay_rates)} modes, error={describe(self.error)})"

    def propagate(self, p0: Any, times: Any) -> Floats:
        """As `Chain.propagate`. Entries can be negative."""
        return relax(self.full, self.modes, self.decay_rates, p0, times)

    def bound(self, t: Any, p0: Any = None) -> Any:
        """As `Compression.bound`, in the nuclear norm."""
        k = len(self.decay_rates) + int(self.full.components.max()) + 1
        return bounds.propagator_bound(self.full, k, bounds.PROJECTIVE, self.error, t, p0, True)

    def timescale_bounds(self, m: int) -> bounds.TimescaleBounds:
        """As `Compression.timescale_bounds`."""
        m = check_count(m, "m", len(self.full) - 1)
        return bounds.brackets(self.full, self.decay_rates, self.spectral_error, m)


def project(chain: Chain, basis: Any, *, symmetrized: bool = False) -> Projection:
    """Project the dynamics on the columns of `basis` and the constant on each component.

    Args:
        chain: The chain.
        basis: An n×m array of functions of the state, such as memberships or coordinates. The
            rows of a DataFrame go by label.
        symmetrized: Whether the columns have been multiplied by √π already.
    """
    chain = as_chain(chain)
    basis = chain.directory.in_order(basis, "basis")
    basis = to_host(
        as_matrix(basis if np.ndim(basis) != 1 else np.reshape(basis, (-1, 1)), "basis")
    )
    if len(basis) != len(chain) or basis.dtype.kind == "c":
        raise InputError(f"basis must be real with {len(chain)} rows, one a state: {basis.shape}")
    require_finite(basis, "basis")
    root = np.sqrt(chain.stationary)[:, None]
    functions = basis / root if symmetrized else basis.astype(float)
    least = np.maximum(1e-3 * abs(root * functions).max(axis=0), 1e-300)  # under it lies rounding
    functions -= functions[leaders(chain.stationary, chain.components)][chain.components]
    functions /= np.maximum(abs(root * functions).max(axis=0), least)
    sizes = max(np.linalg.norm(root * functions, axis=0).max(), 1)
    vectors, lengths, mixing = np.linalg.svd(spectrum.centring(chain)(root * functions), False)
    kept = lengths > 1e-10 * sizes
    vectors, mixing = vectors[:, kept], mixing[kept].T / lengths[kept]
    # VᵀLV is the Gram matrix of the weighted differences along edges, which cannot be negative.
    flux, triangle = chain.flux, np.zeros((kept.sum(), kept.sum()))
    x, y = sources(flux), flux.indices
    upper = np.flatnonzero(x < y)
    for edges in (upper[part] for part in tiles(len(upper), 2**15)):
        steps = (functions[x[edges]] - functions[y[edges]]) @ mixing
        stacked = np.vstack([triangle, np.sqrt(flux.data[edges, None]) * steps])
        triangle = triangle_of(stacked) if kept.any() else triangle
    rates, turn = spectrum.graded_modes(triangle.T)
    vectors = vectors @ turn
    errors = chain.laplacian.attempt(lambda laplacian: _errors(chain, laplacian, vectors, rates))
    return Projection(chain, vectors / root, rates, *errors)


def _errors(
    chain: Chain, laplacian: Laplacian, vectors: Floats, rates: Floats
) -> tuple[float, float]:
    """The two norms of L⁺ − V(VᵀLV)⁺Vᵀ, raised by what rounding may have taken from them."""
    mass, components = chain.stationary, chain.components
    operator = InverseLaplacian(laplacian, mass, leaders(mass, components))
    inverse = spectrum.pseudoinverse(chain, operator.solver)

    def apply(block: Floats) -> Floats:
        return inverse(block) - (vectors / rates) @ (vectors.T @ block)

    rounding = 10 * _EPS * float((np.sqrt(rates.max(initial=0) / rates) / rates).sum())
    if not laplacian.exact:
        trace, norm = estimate_norms(apply, len(chain))
        rounding += 1e-10 / rates.min(initial=np.inf)
        return Estimate(trace + rounding, trace.standard_error), Estimate(
            norm + rounding, norm.standard_error
        )
    passage = operator.solver.solve(mass[:, None])[:, 0]
    trace_of_inverse = operator.error - (mass / np.bincount(components, mass)[components]) @ passage
    error = max(trace_of_inverse - (1 / rates).sum(), 0.0)
    rounding += 100 * _EPS * operator.error
    largest = largest_eigenvalue(apply, len(chain)) if error > rounding else error
    return float(error + rounding), float(largest + rounding)
