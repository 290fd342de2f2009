"""Cut the trajectories behind a model into blocks, and weight the blocks at random.

Each resample gives every block an exponentially distributed weight (Rubin's Bayesian bootstrap).
That varies the counts as drawing with replacement does, but leaves no block out, so every resample
has the same states and edges.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.build.clocks import frame_time, pieces
from colsel.markov.checks import check_count, positive_number
from colsel.markov.estimate.kinetics import Kinetics
from colsel.markov.frames import frame_positions
from colsel.markov.lumping.model import Lumping

_TAIL = 0.025
"""The share of the resamples beyond each end of a 95% interval."""
_FEWEST_SAMPLES = 39
"""With fewer, not even the least and the greatest bound a 95% interval."""
_MEMORIES = 5
"""A block is this many lags and slowest timescales long, so that its neighbours matter little."""
_ENOUGH_BLOCKS = 50
"""With fewer the intervals come out narrow, so blocks are then let fall under the timescale. That
is harmless if the states are Markovian: what each step adds to an estimate is then uncorrelated."""
_FEWEST_BLOCKS = 10
_MOST_BLOCKS = 200


class TooShort(InputError):
    """The trajectories hold too few pairs of frames that far apart."""


@dataclass(frozen=True, eq=False, repr=False)
class Interval:
    """Estimates, with the `lower` and `upper` ends of their 95% intervals."""

    value: Floats
    lower: Floats
    upper: Floats

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=20):
            return f"Interval(value={self.value}, lower={self.lower}, upper={self.upper})"

    @classmethod
    def of(cls, draws: Floats) -> "Interval":
        """From the estimate in the first row, and the resamples in the others."""
        # Of n sorted draws, the i-th has a share i/(n + 1) of their distribution below it.
        ordered = np.sort(draws[1:], axis=0)
        rank = int(_TAIL * len(draws) + 1e-9)
        value = draws[0]
        return cls(value, np.minimum(ordered[rank - 1], value), np.maximum(ordered[-rank], value))


@dataclass(frozen=True)
class Evidence:
    """A model, and its trajectories.

    Attributes:
        model: The model.
        runs: The position of each frame's state in the full chain, or −1 if it has none.
        lag: The model's step, in frames.
        dt: The time between frames.
    """

    model: Lumping
    runs: list[Indices]
    lag: int
    dt: float

    @classmethod
    def of(cls, model: Any, trajectories: Any, dt: float | None) -> "Evidence":
        """Check the arguments that `bootstrap` and `ck_test` share."""
        if isinstance(model, Kinetics):
            trajectories = _microstates(model, trajectories)
            model = model.model
        if not isinstance(model, Lumping):
            raise InputError(
                f"model must come from lump, but is a {type(model).__name__}; for the sets of a "
                "compression, use lump(model.full, assignments=model.assignments)"
            )
        if trajectories is None:
            raise InputError("give the trajectories that the chain was estimated from")

        runs, _, clock = frame_positions(model.full, trajectories, None)
        if dt is None:
            dt = model.full.dt
        if dt is None and model.full.lag is None and clock is None:
            raise InputError("this chain is in continuous time: give dt, the time between frames")
        dt = positive_number(frame_time([clock], dt)[0], "dt")
        runs = [piece for run in runs for piece in pieces(run, clock)]
        return cls(model, runs, _frames(model.full.lag or dt, dt), dt)

    @property
    def slowest(self) -> float:
        """The model's slowest finite timescale, in frames."""
        chain = self.model.chain
        if len(chain) == 1:
            return 0.0
        timescales = chain.timescales(len(chain) - 1)
        return float(timescales[np.isfinite(timescales)].max(initial=0)) / self.dt

    def block_counts(self, codes: list[Indices], n: int, lag: int) -> tuple[Any, Indices]:
        """blocks × moves, the counts of pairs of frames `lag` apart; and each move's n·from + to.

        `codes` numbers the frames from 0 to n − 1, or −1 to leave one out.
        """
        parts = [np.empty(0, np.intp)]
        for run in codes:
            before = run[:-lag]
            after = run[lag:]
            parts.append((n * before + after)[(before >= 0) & (after >= 0)])
        pairs = np.concatenate(parts)
        if len(pairs) < _FEWEST_BLOCKS:
            raise TooShort(
                f"the trajectories have {len(pairs)} pairs of frames {lag} apart, which is too few"
            )

        count = max(len(pairs) / (_MEMORIES * max(self.slowest, 1)), _ENOUGH_BLOCKS)
        count = min(count, len(pairs) / (_MEMORIES * lag), _MOST_BLOCKS)
        count = max(int(count), _FEWEST_BLOCKS)

        # Frames repeat, so a run of equal pairs is counted at once.
        cuts = np.linspace(0, len(pairs), count + 1).astype(np.intp)
        is_first = np.append(True, pairs[1:] != pairs[:-1])
        is_first[cuts[:-1]] = True
        firsts = np.flatnonzero(is_first)
        moves, columns = np.unique(pairs[firsts], return_inverse=True)
        lengths = np.diff(firsts, append=len(pairs)).astype(float)
        counts = sparse.csr_array((lengths, columns, firsts.searchsorted(cuts)))
        counts.sum_duplicates()
        return counts, moves


def block_weights(samples: int, blocks: int, rng: np.random.Generator) -> Floats:
    """A row of ones for the data as they are, then a row of random weights for each resample."""
    if check_count(samples, "samples") < _FEWEST_SAMPLES:
        raise InputError(f"a 95% interval needs {_FEWEST_SAMPLES} samples or more, not {samples}")
    return np.vstack([np.ones(blocks), rng.exponential(size=(samples, blocks))])


def _microstates(kinetics: Kinetics, trajectories: Any) -> list[Indices]:
    if trajectories is None:
        return list(kinetics.trajectories)
    many = isinstance(trajectories, list | tuple) or getattr(trajectories, "ndim", 0) == 3
    return [kinetics.microstates(run) for run in (trajectories if many else [trajectories])]


def _frames(lag: float, dt: float) -> int:
    frames = round(lag / dt)
    if abs(frames * dt - lag) > 1e-9 * lag:
        raise InputError(
            f"the chain's lag, {lag:g}, is not a whole number of frames of {dt:g}: "
            "give dt, the time between frames"
        )
    return frames
