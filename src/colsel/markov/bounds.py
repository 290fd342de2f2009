"""Bounds on the error of reduced dynamics, and brackets on the true timescales."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.solve.arguments import check_start, check_times
from colsel.markov.solve.spectrum import as_timescales

PROJECTIVE = 3 * math.sqrt(3) / (2 * math.pi)
"""The projective model is within this constant times ε/t of the full propagator."""
_ROUNDING = 1e-12
"""Lower brackets are lowered by this, since near one lag the logarithm magnifies rounding."""
RESOLVED = 0.25
"""A timescale is resolved once its bracket is no wider than this fraction of its lower end."""


class Estimates(np.ndarray):
    """An array of figures that rest on an estimate. It has a `standard_error`, and says so."""

    standard_error: Any = None

    def __repr__(self) -> str:
        return f"{np.asarray(self)!r} (estimated)"

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


def resting_on(error: float, values: Any, slope: Any = 1.0) -> Any:
    """`values`, marked as estimated if `error` is. `slope` is their derivative by `error`."""
    if not isinstance(error, Estimate):
        return values if np.ndim(values) else float(values)
    if not np.ndim(values):
        return Estimate(values, slope * error.standard_error)
    marked = values.view(Estimates)
    marked.standard_error = slope * error.standard_error
    return marked


def propagator_bound(
    chain: Chain, k: int, constant: float, error: float, times: Any, p0: Any, nuclear: bool
) -> Any:
    """`constant`·`error`/t, plus what powers of a transition matrix add, for `k` reduced states.

    After m steps, (1 − x)^m differs from exp(−mx) by at most m·x²·exp(−mx) + ρ^m, where ρ bounds
    the negative eigenvalues. The first term is at most 4/(e²m), which covers k full and k reduced
    eigenvalues, and at most 27/(e³m²x), which covers the others because their 1/x sum to ε or less.
    """
    times = check_times(chain, times)
    started = np.where(times > 0, times, 1.0)
    slope = constant / started
    extra = np.zeros(times.shape)
    if chain.lag is not None:
        steps = np.maximum(np.round(started / chain.lag), 1)
        smooth = 4 / math.e**2 / steps
        swinging = chain.oscillation**steps
        if nuclear:
            extra = 2 * k * smooth + (len(chain) + k) * swinging
            slope = slope + 27 / math.e**3 / steps / steps / chain.lag
        else:
            extra = 2 * (smooth + swinging)

    # By Cauchy-Schwarz, the 1-norm of the probabilities' error is within |p0 / √π| of that.
    size = 1.0
    if p0 is not None:
        size = float(np.linalg.norm(check_start(chain, p0) / np.sqrt(chain.stationary)))
    values = np.where(times > 0, size * (slope * error + extra), np.inf)
    return resting_on(error, values, size * slope)


@dataclass(frozen=True, eq=False)
class TimescaleBounds:
    """The i-th slowest timescale of the full chain lies between `lower[i]` and `upper[i]`.

    It unpacks as those two. If `estimated`, `upper` rests on an estimate of ε₂ plus its error.
    """

    lower: Floats
    upper: Floats
    estimated: bool = False

    @property
    def resolved(self) -> NDArray[np.bool_]:
        """Which brackets are no wider than a quarter of their lower end."""
        return self.upper <= (1 + RESOLVED) * self.lower

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.lower, self.upper))


def brackets(
    chain: Chain,
    rates: Floats,
    spectral_error: float,
    m: int,
    doubt: Floats | float = 0.0,
    narrowed: tuple[Floats, Floats] | None = None,
) -> TimescaleBounds:
    """Brackets on the `m` slowest timescales, from a projection's nonzero decay `rates`.

    `doubt` is the fraction by which rounding may have lengthened each projected timescale.
    `narrowed` has other lower and upper bounds on the inverse rates, to be used where tighter.
    """
    frozen = np.full(chain.components.max(), np.inf)

    def first_m(times: Floats, filler: float = 0.0) -> Floats:
        return np.concatenate([frozen, times, np.full(m, filler)])[:m]

    # Projection can only shorten a timescale (Rayleigh-Ritz), and by at most ε₂ (Weyl).
    sure = np.maximum(1 - doubt, 0) / rates
    lower = first_m(np.sort(sure)[::-1])
    upper = first_m(1 / rates)
    upper += spectral_error + getattr(spectral_error, "standard_error", 0.0)
    if narrowed is not None:
        lower = np.maximum(lower, first_m(narrowed[0]))
        upper = np.minimum(upper, first_m(narrowed[1], np.inf))

    if chain.lag is not None:
        lower = _in_steps(lower * (1 - _ROUNDING), chain.lag)
        upper = _in_steps(upper, chain.lag)
        # A negative eigenvalue may decay more slowly than any of these.
        swinging = as_timescales(np.array(1 - chain.oscillation), 1.0) * chain.lag
        upper = np.maximum(upper, swinging)
    return TimescaleBounds(lower, upper, isinstance(spectral_error, Estimate))


def _in_steps(times: Floats, lag: float) -> Floats:
    """The transition matrix's timescales for these inverse rates; 0 for those within one lag."""
    rates = 1 / np.maximum(times, lag)
    return np.where(times > lag, as_timescales(rates, lag), 0.0)
