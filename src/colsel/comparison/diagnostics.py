"""How well a matrix can be approximated, and how unequal its columns are."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import squared_norms
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate, describe
from colsel._base.types import Floats
from colsel.comparison.figures import NORMS, Figures, Problem, Spectrum
from colsel.comparison.problems import make_problem


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """A matrix A seen at rank k, with A_k its best approximation. `print` it for a summary.

    For a chain, A is the pseudoinverse of its Laplacian, and k counts one pick for each component
    besides the rank. A figure that was estimated is an `Estimate`.

    Attributes:
        k: The rank.
        values: The leading eigenvalues, or singular values for a general matrix.
        stable_rank: ‖A‖²_F / ‖A‖²₂.
        gap: Value k + 1 over value k. Near 1, the leading subspace is ill-defined.
        frobenius_share: ‖A_k‖_F / ‖A‖_F.
        trace_share: The same in the trace norm; NaN for a large general matrix whose comparison
            left that norm out.
        leverage: Each column's squared share of the k leading vectors. The scores sum to k.
        coherence: The largest score over the mean one: 1 if all columns matter alike, n/k at most.
        kth_leverage: The k-th largest score over the mean one.
        estimated: Whether the values and the leverage come from a sample.
    """

    k: int
    values: Floats
    stable_rank: float
    gap: float
    frobenius_share: float
    trace_share: float
    leverage: Floats
    coherence: float
    kth_leverage: float
    estimated: bool = False

    def __repr__(self) -> str:
        return (
            f"Diagnostics(k={self.k}, stable_rank={describe(self.stable_rank)}, "
            f"gap={describe(self.gap)}, coherence={describe(self.coherence)})"
        )

    def figures(self) -> dict[str, float]:
        """The single numbers, by name."""
        names = "stable_rank gap frobenius_share trace_share coherence kth_leverage"
        return {name: getattr(self, name) for name in names.split()}

    def __str__(self) -> str:
        known = {name: x for name, x in self.figures().items() if not math.isnan(x)}
        parts = (f"{name.replace('_', ' ')} {describe(x)}" for name, x in known.items())
        note = " (leverage from an approximation)" if self.estimated else ""
        return f"At rank {self.k}: {', '.join(parts)}{note}"


def _ratio(above: Figures, below: Figures, power: int = 1) -> float:
    """A power of a quotient, as an `Estimate` if either figure is one."""
    if not below[0] > 0:
        return math.nan
    value = float(above[0] / below[0])
    spread = math.hypot(above[1], value * below[1]) / below[0]
    if not spread:
        return value**power
    return Estimate(value**power, power * value ** (power - 1) * spread)


def describe_spectrum(problem: Problem, spectrum: Spectrum, k: int) -> Diagnostics:
    """The diagnostics at rank k of a spectrum that reaches so far."""
    best = spectrum.best
    rank = k - problem.least
    values = best["spectral"]
    leading = values[:, :rank]
    frobenius = best["frobenius"][:, 0]

    # The vectors of values that are only rounding errors carry no leverage.
    live = np.count_nonzero(leading[0] > 100 * problem.eps * values[0, 0])
    leverage = squared_norms(spectrum.vectors[:, :live], 1)
    falling = np.sort(leverage)[::-1] / (leverage.mean() or math.nan)
    gap = math.nan
    if 0 < rank == live:
        gap = _ratio(values[:, rank], values[:, rank - 1])

    return Diagnostics(
        k=k,
        values=values[0, : spectrum.size] / problem.scale,
        stable_rank=_ratio(frobenius, values[:, 0], 2),
        gap=gap,
        frobenius_share=_ratio(np.hypot.reduce(leading, axis=1, initial=0), frobenius),
        trace_share=_ratio(leading.sum(axis=1), best["trace"][:, 0]),
        leverage=leverage,
        coherence=_blurred(falling[0], spectrum.blur),
        kth_leverage=_blurred(falling[max(live - 1, 0)], spectrum.blur),
        estimated=bool(leading[1].any()),
    )


def _blurred(value: float, blur: float) -> float:
    return Estimate(value, value * blur) if blur else float(value)


def check_reach(problem: Problem, k: Any) -> None:
    """Refuse a k that the problem cannot serve."""
    if k is None:
        raise InputError("k must be a positive integer, not None")
    check_size(k, None, problem.most, "states" if problem.least else "columns")
    if k < problem.least:
        raise InputError(
            f"the chain has {problem.least} components and each needs a pick, so k must be at "
            f"least {problem.least}, not {k}; or use chain.largest_component()"
        )


def diagnose(
    A: Any, k: int, *, kind: str = "auto", estimate: bool | None = None, rng: Any = None
) -> Diagnostics:
    """The stable rank, spectral gap, captured share, leverage and coherence of `A` at rank `k`.

    `A`, `kind`, `estimate` and `rng` are as for `compare`.

    Examples:
        >>> import colsel
        >>> K = colsel.gallery.hilbert(50)
        >>> round(colsel.diagnose(K, 1).gap, 2)
        0.33
    """
    problem = make_problem(A, kind, estimate, np.random.default_rng(rng))
    check_reach(problem, k)
    return describe_spectrum(problem, problem.spectrum(k - problem.least, NORMS), k)
