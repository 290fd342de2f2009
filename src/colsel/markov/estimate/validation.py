"""Reasons to trust a coarse model, or not to: the lag, the dynamics and the number of states."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.markov.build.likelihood import NotConnected, chain_of_visits
from colsel.markov.build.trajectories import encode
from colsel.markov.chain import Chain, as_chain
from colsel.markov.checks import check_count, check_lag
from colsel.markov.compression import Compression, compress
from colsel.markov.solve.propagation import check_start

_TIMES = 48
_CLEAR_GAP = 3


@dataclass(frozen=True, eq=False, repr=False)
class ImpliedTimescales:
    """The slowest timescales of the chain estimated at each lag. Use a lag where they level off.

    Attributes:
        lags: In the unit of `dt`, as the timescales are.
        timescales: lags × m, slowest first; NaN where a chain has too few states.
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
    dtrajs: Any, lags: Any = None, m: int = 3, *, dt: float = 1.0
) -> ImpliedTimescales:
    """Estimate a chain at each of `lags` (in frames), and find its `m` slowest timescales.

    By default ten lags run from 1 to a fiftieth of the longest trajectory.
    """
    visits, m = encode(dtrajs), check_count(m, "m")
    if lags is None:
        lags = np.geomspace(1, max(max(map(len, visits.codes)) / 50, 1), 10).round()
    if not len(lags := np.unique(lags)):
        raise InputError("lags is empty")
    timescales, dropped = np.full((len(lags), m), np.nan), np.full(len(lags), visits.frames.sum())
    for row, lag in enumerate(lags.tolist()):
        check_lag(lag, dt)
        try:
            chain = chain_of_visits(visits, int(lag), dt)
        except NotConnected:
            if not row:
                raise
            continue
        found = chain.timescales(min(m, len(chain) - 1))
        timescales[row, : len(found)], dropped[row] = found, chain.dropped_frames
    return ImpliedTimescales(lags * float(dt), timescales, dropped)


@dataclass(frozen=True, eq=False, repr=False)
class Relaxation:
    """The macrostates' populations over time, by the full chain and by the reduced one.

    Attributes:
        times: When they were compared.
        labels: The picks that name the macrostates.
        full: times × k; the full chain's probabilities, summed with the committors as weights.
        reduced: The same for the reduced dynamics, lifted to the full states.
        difference: The 1-norm distance between the two distributions over the full states.
        bound: A bound on `difference`, known without propagating the full chain. No population
            is off by more than half of it.
        estimated: Whether the bound rests on an estimated error.
    """

    times: Floats
    labels: NDArray[Any]
    full: Floats
    reduced: Floats
    difference: Floats
    bound: Floats
    estimated: bool

    def __repr__(self) -> str:
        worst = abs(self.full - self.reduced).max(initial=0)
        return f"Relaxation({len(self.times)} times, populations differ by at most {worst:.2g})"

    @property
    def table(self) -> dict[str, Any]:
        """The figures as named columns."""
        columns = {"time": self.times, "difference": self.difference, "bound": self.bound}
        for label, full, reduced in zip(self.labels, self.full.T, self.reduced.T, strict=True):
            columns |= {f"full {label}": full, f"reduced {label}": reduced}
        return columns


def _telling_times(model: Compression) -> Floats:
    """Times from before the reduced chain can be right until it has come to rest."""
    k, lag = len(model.indices), model.full.lag
    scales = np.append(model.chain.timescales(k - 1) if k > 1 else [], model.spectral_error)
    scales = scales[np.isfinite(scales) & (scales > 0)]
    first, last = (scales.min() / 10, 20 * scales.max()) if scales.size else (1.0, 1.0)
    if lag is None:
        return np.geomspace(first, last, _TIMES)
    return lag * np.unique(np.geomspace(max(first / lag, 1), max(last / lag, 10), _TIMES).round())


def local_equilibrium(model: Compression, pick: Any) -> Floats:
    """The equilibrium distribution within the macrostate of the state labelled `pick`."""
    weights = model.full.stationary * model.committors[:, model.chain.positions([pick])[0]]
    weights /= weights.sum()
    return weights


def relaxation(
    model: Compression, p0: Any = None, times: Any = None, *, kind: str = "induced"
) -> Relaxation:
    """Propagate the full chain and the reduced one side by side, with the bound on their distance.

    Args:
        model: From `compress`.
        p0: A state or a distribution to start from. By default, equilibrium within the second
            most populated macrostate.
        times: By default, a range that covers all of the model's timescales.
        kind: "induced" or "projective", as for `propagate`.
    """
    if not isinstance(model, Compression):
        raise InputError(f"model must come from compress, but is a {type(model).__name__}")
    if p0 is None:
        order = np.argsort(-model.chain.stationary, kind="stable")
        start = model.labels.tolist()[order[:2][-1]]
        p0 = local_equilibrium(model, start) if len(order) > 1 else start
    p0 = check_start(model.full, p0)
    times = _telling_times(model) if times is None else np.ravel(times).astype(float)
    full, reduced = model.full.propagate(p0, times), model.propagate(p0, times, kind=kind)
    # The projective model has the far smaller spectral bound, and its distance is cheap to find.
    detour = abs(model.propagate(p0, times, kind="projective") - reduced).sum(axis=1)
    spectral = model.bound(times, p0, kind="projective", norm="spectral")
    bound = np.minimum(np.asarray(model.bound(times, p0, kind=kind)), np.asarray(spectral) + detour)
    return Relaxation(
        times,
        model.labels,
        full @ model.committors,
        reduced @ model.committors,
        abs(full - reduced).sum(axis=1),
        np.minimum(bound, 1 + abs(reduced).sum(axis=1)),
        any(isinstance(error, Estimate) for error in (model.error, model.spectral_error)),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """The error ε against the number of macrostates.

    Attributes:
        errors: ε with 1, 2, … picks, in the chain's unit of time.
        k: The number of picks after which the next one gains least, relative to the last.
        gap: That ratio of gains. Under about 3, no k stands out: choose it by ε alone.
        estimated: Whether the errors are estimates.
    """

    errors: Floats
    k: int
    gap: float
    estimated: bool

    def __repr__(self) -> str:
        return f"Advice({self.summary()})"

    def summary(self) -> str:
        """The advice, as a sentence."""
        error = f"ε = {self.errors[self.k - 1]:.3g}{' (estimated)' * self.estimated}"
        if self.gap < _CLEAR_GAP:
            return (
                f"no k up to {len(self.errors)} stands out; the best is k = {self.k}, with {error}"
            )
        if self.gap == np.inf:
            return f"k = {self.k} stands out, with {error}: one pick for each component"
        return (
            f"k = {self.k} stands out, with {error}: its last pick gains {self.gap:.3g} times "
            "as much as the next"
        )

    @property
    def table(self) -> dict[str, Any]:
        """The figures as named columns."""
        return {"k": np.arange(1, len(self.errors) + 1), "error": self.errors}


def advise_k(chain: Chain, most: int = 20, **options: Any) -> Advice:
    """Follow ε up to `most` picks, and find where a gap in the picks' gains suggests stopping.

    A pick lowers ε by about the timescale that it resolves, so that gap mirrors a spectral gap.
    `options` are those of `compress`.
    """
    chain, exclude = as_chain(chain), options.get("exclude")
    choices = len(chain) - len(set(chain.positions(() if exclude is None else exclude).tolist()))
    model = compress(chain, min(check_count(most, "most"), choices), **options)
    errors = np.asarray(model.errors, float)
    first = int(np.isfinite(errors).argmax())  # ε is infinite until every component has a pick
    gains = np.maximum(-np.diff(errors[first:]), 0)
    gaps = gains[:-1] / np.maximum(gains[1:], 1e-300 * (1 + gains[:-1]))
    k, gap = (first + 2 + int(gaps.argmax()), gaps.max()) if gaps.size else (len(errors), 1.0)
    if first and gap < _CLEAR_GAP:  # nothing stands out but the components
        k, gap = first + 1, np.inf
    return Advice(errors, k, float(gap), isinstance(model.error, Estimate))
