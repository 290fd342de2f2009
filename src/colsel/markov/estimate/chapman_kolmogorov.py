"""Test a lumped model's forecasts against the trajectories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.markov.checks import check_count
from colsel.markov.estimate.blocks import Evidence, Interval, TooShort, block_weights

_TIMES = 8
_TIMESCALES = 2
"""By default the test runs to this many slowest timescales, and to at least `_TIMES` lags."""
_INDEPENDENT = 20
"""It ends sooner if the trajectories would hold fewer stretches of that length than this,"""
_LONGEST = 0.5
"""or at this fraction of the longest one."""
_HARMLESS = 0.02
"""A model passes if it misplaces no more of the population than this, beyond the intervals."""


@dataclass(frozen=True, eq=False, repr=False)
class ChapmanKolmogorov:
    """A model's forecasts, beside what the trajectories did.

    Entry [t, a, b] of each array is the chance of being in set b at `times[t]` after being in a.

    Attributes:
        times: Multiples of the lag, in the chain's unit.
        labels: The names of the sets.
        predicted: By the coarse chain.
        observed: By counting, with 95% intervals. A row is NaN if no frame tells of it.
        populations: Each set's share of the frames, which is its weight in `error` and `excess`.
    """

    times: Floats
    labels: NDArray[Any]
    predicted: Floats
    observed: Interval
    populations: Floats

    def __repr__(self) -> str:
        return f"ChapmanKolmogorov({self.summary()})"

    def summary(self) -> str:
        """The verdict, as a sentence."""
        verdict = "passes" if self.passed else "fails"
        return (
            f"the model {verdict}: up to time {self.times[-1]:g} its forecasts are off by at most "
            f"{self.error:.2g}, and by {self.excess:.2g} beyond the 95% intervals of the counts"
        )

    def _worst(self, gaps: Floats) -> float:
        return float((np.nansum(abs(gaps), axis=2) @ self.populations).max() / 2)

    @property
    def error(self) -> float:
        """The share of the population that the forecasts misplace, at the worst time."""
        return self._worst(self.predicted - self.observed.value)

    @property
    def excess(self) -> float:
        """The part of `error` that lies outside the intervals, which sampling does not explain."""
        nearest = self.predicted.clip(self.observed.lower, self.observed.upper)
        return self._worst(self.predicted - nearest)

    @property
    def passed(self) -> bool:
        """Whether `excess` is at most 0.02. A rare set counts for little: look at its curves."""
        return self.excess <= _HARMLESS

    @property
    def table(self) -> dict[str, Any]:
        """The figures as named columns."""
        time, source, target = np.indices(self.predicted.shape).reshape(3, -1)
        return {
            "time": self.times[time],
            "from": self.labels[source],
            "to": self.labels[target],
            "predicted": self.predicted.ravel(),
            "observed": self.observed.value.ravel(),
            "lower": self.observed.lower.ravel(),
            "upper": self.observed.upper.ravel(),
        }


def ck_test(
    model: Any,
    trajectories: Any = None,
    *,
    multiples: Any = None,
    samples: int = 200,
    dt: float | None = None,
    rng: Any = None,
) -> ChapmanKolmogorov:
    """The Chapman-Kolmogorov test: does the model foretell the trajectories over many lags?

    The coarse chain's transition probabilities are set beside plain counts between the sets. They
    part if the lag is too short, if the states mix what is slow to interconvert, or if there are
    too few sets.

    Args:
        model: From `lump` or `learn_kinetics`.
        trajectories: As for `bootstrap`. They need not be those that the chain came from.
        multiples: The numbers of lags to test at. By default eight run up to twice the slowest
            timescale, or as far as the trajectories allow.
        samples: The number of resamples behind the intervals of the counts.
        dt: As for `bootstrap`.
        rng: A seed or a NumPy generator. With none, the answer is the same each time.

    Examples:
        >>> from colsel.markov import Chain, ck_test, lump
        >>> walk = Chain.from_rates([[0, 9, 0], [9, 0, 1], [0, 1, 0]]).simulate(5000, rng=0)
        >>> model = lump(Chain.from_trajectories(walk), assignments=[0, 0, 1])
        >>> ck_test(model, walk).passed
        True
    """
    evidence = Evidence.of(model, trajectories, dt)
    coarse = evidence.model.chain
    k = len(coarse)
    lags = evidence.lag * _multiples(evidence, multiples)
    size = 8.0 * k * k * (4 * check_count(samples, "samples") + 4 * len(lags))
    require_memory(size, f"testing {k:,} sets", "use fewer sets or samples")
    generator = np.random.default_rng(0 if rng is None else rng)

    numbers = np.append(evidence.model.assignments, -1)
    marks = [numbers[run] for run in evidence.runs]
    found = []
    for lag in lags.tolist():
        counts, moves = evidence.block_counts(marks, k, lag)
        weights = block_weights(samples, counts.shape[0], generator)
        totals = np.zeros((len(weights), k, k))
        totals.reshape(len(weights), -1)[:, moves] = weights @ counts
        with np.errstate(invalid="ignore"):
            found.append(Interval.of(totals / totals.sum(axis=2, keepdims=True)))
    observed = Interval(
        np.array([interval.value for interval in found]),
        np.array([interval.lower for interval in found]),
        np.array([interval.upper for interval in found]),
    )

    times = evidence.dt * lags.astype(float)
    predicted = np.stack([coarse.propagate(start, times) for start in np.eye(k)], axis=1)
    frames = np.bincount(np.concatenate(marks) + 1, minlength=k + 1)[1:].astype(float)
    return ChapmanKolmogorov(times, coarse.labels, predicted, observed, frames / frames.sum())


def _multiples(evidence: Evidence, given: Any) -> Indices:
    if given is not None:
        chosen = [check_count(number, "each of multiples") for number in np.ravel(given).tolist()]
        if not chosen:
            raise InputError("multiples is empty")
        return np.unique(chosen)
    lengths = [len(run) for run in evidence.runs]
    wanted = max(_TIMESCALES * evidence.slowest, _TIMES * evidence.lag)
    last = min(wanted, sum(lengths) / _INDEPENDENT, _LONGEST * max(lengths)) // evidence.lag
    if last < 2:
        raise TooShort(
            f"the trajectories are too short to test beyond one lag of {evidence.lag} frames: "
            "use a shorter lag, or choose the multiples yourself"
        )
    return np.unique(np.geomspace(1, last, _TIMES).round().astype(np.intp))
