"""Implied timescales: whether a lag is long enough for trajectories to be a Markov chain."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.build.clocks import frame_time
from colsel.markov.build.counts import from_visits
from colsel.markov.build.trajectories import LagTooLong, MinusOne, encode
from colsel.markov.checks import check_count, check_lag
from colsel.markov.solve.spectrum import timescales

_LAGS = 10
"""Enough lags to see a curve level off."""
_LAGS_PER_RUN = 50
"""The longest default lag fits this often in a trajectory. Past it, counts are too few."""


@dataclass(frozen=True, eq=False, repr=False)
class ImpliedTimescales:
    """The slowest timescales of the chain estimated at each lag. Use a lag where they level off.

    Attributes:
        lags: In the unit of `dt`, as the timescales are.
        timescales: lags × m, slowest first; NaN where a lag is too long for the
            trajectories, or a chain has too few states.
        dropped_frames: At each lag, the frames outside the largest connected set.
    """

    lags: Floats
    timescales: Floats
    dropped_frames: Indices

    def __repr__(self) -> str:
        first, last = (f"{self.timescales[i, 0]:.4g} at lag {self.lags[i]:g}" for i in (0, -1))
        return f"ImpliedTimescales(the slowest goes from {first} to {last})"

    @property
    def table(self) -> dict[str, Any]:
        """The figures as named columns."""
        columns = {f"timescale {i + 1}": column for i, column in enumerate(self.timescales.T)}
        return {"lag": self.lags, **columns, "dropped frames": self.dropped_frames}


def implied_timescales(
    dtrajs: Any,
    lags: Any = None,
    m: int = 3,
    *,
    dt: float | None = None,
    minus_one: MinusOne = None,
    reversible: bool | None = None,
) -> ImpliedTimescales:
    """Estimate a chain at each of several lags, and find its slowest timescales.

    Args:
        dtrajs: Discrete trajectories, as for `Chain.from_trajectories`.
        lags: In frames. By default ten, from 1 to a fiftieth of the longest trajectory.
        m: How many timescales.
        dt: The time between frames, as for `Chain.from_trajectories`.
        minus_one: Whether −1 marks a `"missing"` frame or is a `"state"`.
        reversible: Whether to impose detailed balance, as for `Chain.from_trajectories`.

    Examples:
        >>> from colsel.markov import implied_timescales
        >>> run = ([0] * 20 + [1] * 20) * 50
        >>> implied_timescales(run, [1, 5000], m=1).timescales.round()
        array([[10.],
               [nan]])
    """
    visits = encode(dtrajs, minus_one)
    m = check_count(m, "m")
    if lags is None:
        longest = max(map(len, visits.codes))
        lags = np.geomspace(1, max(longest / _LAGS_PER_RUN, 1), _LAGS).round()
    lags = np.unique(lags)
    if not len(lags):
        raise InputError("lags is empty")
    for lag in lags.tolist():
        check_lag(lag, dt)
    dt, _ = frame_time([visits.clock], dt)

    found = np.full((len(lags), m), np.nan)
    dropped = np.full(len(lags), visits.frames.sum())
    failures = []
    for row, lag in enumerate(lags.tolist()):
        try:
            chain = from_visits(visits, int(lag), dt, reversible)
        except LagTooLong as failure:
            failures.append(failure)
            continue
        count = min(m, len(chain) - 1)
        found[row, :count] = timescales(chain, count)
        dropped[row] = chain.dropped_frames
    if len(failures) == len(lags):
        raise failures[0]
    return ImpliedTimescales(lags * float(dt), found, dropped)
