"""The dynamics of a chain projected on a few functions of its states."""

from dataclasses import dataclass
from functools import partial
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
from colsel.markov.solve.arguments import check_start, check_times, room_for
from colsel.operators.inverse_laplacian import InverseLaplacian, estimate_norms, largest_eigenvalue

_EPS = np.finfo(float).eps
_SHORTEST_SPAN = 1e-3
"""In lags. It keeps 0/0 from a mode that vanishes in one step, and exp(−1000) is 0 all the same."""
_STRAY_MASS = 1e-6
"""The most net probability that rounding may put into the modes, which should carry none."""
_LEAST_VARIATION = 1e-3
"""A function is scaled up at most to this share of its size, lest its rounding pass for a mode."""
_DEPENDENT = 1e-10
"""Directions of the basis that are shorter than this, relatively, are rounding."""
_CACHED_EDGES = 2**15
"""The edges whose differences are held at once."""
_SOLVE_ERROR = 1e-10
"""What iterative solves may be off by, relative to the slowest timescale."""


def decay_factors(rates: Floats, times: Floats, lag: float | None) -> Floats:
    """What is left at each of `times` of modes with these decay `rates`, along a new last axis."""
    if lag is None:
        return np.exp(-times[..., None] * rates)

    # (1 − lag·rate)^steps, through its timescale so that slow modes keep their digits.
    steps = np.round(times / lag)[..., None]
    spans = np.maximum(spectrum.as_timescales(rates * lag, 1.0), _SHORTEST_SPAN)
    flipped = (lag * rates > 1) & (steps % 2 == 1)
    return np.exp(-steps / spans) * np.where(flipped, -1, 1)


def relax(chain: Chain, modes: Floats, rates: Floats, p0: Any, times: Any) -> Floats:
    """Propagate by π and by `modes`: functions, orthonormal under π, that decay at `rates`."""
    p0 = check_start(chain, p0)
    times = check_times(chain, times)
    room_for(chain, times)
    amplitudes = decay_factors(rates, times, chain.lag) * (p0 @ modes)
    if (abs(amplitudes) @ abs(chain.stationary @ modes) > _STRAY_MASS).any():
        raise NumericalError(
            "p0 is on states too rare for the projection's modes to be accurate there: start from "
            "more populated states, or use the induced model"
        )

    # Each component keeps the probability that it starts with.
    components = chain.components
    settled = np.bincount(components, p0) / np.bincount(components, chain.stationary)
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

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import project
        >>> project(gallery.landscape(10), gallery.grid_points(10)).modes.shape
        (100, 2)
    """
    chain = as_chain(chain)
    basis = chain.directory.in_order(basis, "basis")
    if np.ndim(basis) == 1:
        basis = np.reshape(basis, (-1, 1))
    basis = to_host(as_matrix(basis, "basis"))
    if len(basis) != len(chain) or basis.dtype.kind == "c":
        raise InputError(f"basis must be real with {len(chain)} rows, one a state: {basis.shape}")
    require_finite(basis, "basis")
    root = np.sqrt(chain.stationary)[:, None]
    functions = basis / root if symmetrized else basis.astype(float)

    # Measure each function from its value in the most populated state, and bring it to size 1.
    least = np.maximum(_LEAST_VARIATION * abs(root * functions).max(axis=0), 1e-300)
    peaks = leaders(chain.stationary, chain.components)
    functions -= functions[peaks][chain.components]
    functions /= np.maximum(abs(root * functions).max(axis=0), least)

    # An orthonormal basis V of their span, and the mixtures of the functions that give it.
    size = max(np.linalg.norm(root * functions, axis=0).max(), 1)
    centred = spectrum.centring(chain)(root * functions)
    vectors, lengths, mixing = np.linalg.svd(centred, full_matrices=False)
    kept = lengths > _DEPENDENT * size
    mixing = mixing[kept].T / lengths[kept]

    rates, rotation = spectrum.graded_modes(_dirichlet_factor(chain, functions, mixing).T)
    vectors = vectors[:, kept] @ rotation
    error, spectral_error = chain.laplacian.attempt(partial(_errors, chain, vectors, rates))
    return Projection(chain, vectors / root, rates, error, spectral_error)


def _dirichlet_factor(chain: Chain, functions: Floats, mixing: Floats) -> Floats:
    """A triangle R with RᵀR = VᵀLV, the Gram matrix of the weighted differences along edges.

    In that form nothing cancels, so no decay rate can come out negative.
    """
    width = mixing.shape[1]
    triangle = np.zeros((width, width))
    if not width:
        return triangle
    x = sources(chain.flux)
    y = chain.flux.indices
    upper = np.flatnonzero(x < y)
    for part in tiles(len(upper), _CACHED_EDGES):
        edges = upper[part]
        differences = (functions[x[edges]] - functions[y[edges]]) @ mixing
        weighted = np.sqrt(chain.flux.data[edges, None]) * differences
        triangle = triangle_of(np.vstack([triangle, weighted]))
    return triangle


def _errors(
    chain: Chain, vectors: Floats, rates: Floats, laplacian: Laplacian
) -> tuple[float, float]:
    """The two norms of L⁺ − V(VᵀLV)⁺Vᵀ, raised by what rounding may have taken from them."""
    mass = chain.stationary
    components = chain.components
    operator = InverseLaplacian(laplacian, mass, leaders(mass, components))
    inverse = spectrum.pseudoinverse(chain, operator.solver)

    def apply(block: Floats) -> Floats:
        return inverse(block) - (vectors / rates) @ (vectors.T @ block)

    # A singular value √rate is off by a few roundings of the largest.
    rounding = 10 * _EPS * float((np.sqrt(rates.max(initial=0) / rates) / rates).sum())
    if not laplacian.exact:
        trace, norm = estimate_norms(apply, len(chain))
        rounding += _SOLVE_ERROR / rates.min(initial=np.inf)
        error = Estimate(trace + rounding, trace.standard_error)
        return error, Estimate(norm + rounding, norm.standard_error)

    # tr L⁺ is the grounded trace less the mean time to reach the ground from equilibrium.
    passage = operator.solver.solve(mass[:, None])[:, 0]
    shares = mass / np.bincount(components, mass)[components]
    nuclear = max(operator.error - shares @ passage - (1 / rates).sum(), 0.0)
    rounding += 100 * _EPS * operator.error
    largest = largest_eigenvalue(apply, len(chain)) if nuclear > rounding else nuclear
    return float(nuclear + rounding), float(largest + rounding)
