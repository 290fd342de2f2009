"""The reduced dynamics beside the full ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.markov.compression import Compression
from colsel.markov.solve.arguments import check_start

_TIMES = 48
"""Enough times for a smooth curve."""
_BEFORE = 10
_AFTER = 20
"""The default times start and end these factors beyond the model's timescales."""
_LEAST_LAGS = 10
"""With a lag they reach this many steps, however quick the model is."""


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
    k = len(model.indices)
    scales = np.array([model.spectral_error])
    if k > 1:
        scales = np.append(model.chain.timescales(k - 1), scales)
    scales = scales[np.isfinite(scales) & (scales > 0)]
    first = last = 1.0
    if scales.size:
        first = scales.min() / _BEFORE
        last = _AFTER * scales.max()

    lag = model.full.lag
    if lag is None:
        return np.geomspace(first, last, _TIMES)
    steps = np.geomspace(max(first / lag, 1), max(last / lag, _LEAST_LAGS), _TIMES)
    return lag * np.unique(steps.round())


def local_equilibrium(model: Compression, pick: Any) -> Floats:
    """The equilibrium distribution within the macrostate of the state labelled `pick`.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import compress, local_equilibrium
        >>> model = compress(gallery.landscape(10, wells=3), 3)
        >>> p0 = local_equilibrium(model, model.labels[1])
        >>> int(model.restrict(p0).argmax())
        1
    """
    column = model.chain.positions([pick])[0]
    weights = model.full.stationary * model.committors[:, column]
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

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import compress, relaxation
        >>> model = compress(gallery.landscape(10, wells=3), 3)
        >>> curves = relaxation(model)
        >>> bool((curves.difference <= curves.bound).all())
        True
    """
    if not isinstance(model, Compression):
        raise InputError(f"model must come from compress, but is a {type(model).__name__}")
    if p0 is None:
        order = np.argsort(-model.chain.stationary, kind="stable")
        labels = model.labels.tolist()
        p0 = local_equilibrium(model, labels[order[1]]) if len(order) > 1 else labels[0]
    p0 = check_start(model.full, p0)
    times = _telling_times(model) if times is None else np.ravel(times).astype(float)
    full = model.full.propagate(p0, times)
    reduced = model.propagate(p0, times, kind=kind)

    # The projective model has the far smaller spectral bound, and its distance is cheap to find.
    detour = abs(model.propagate(p0, times, kind="projective") - reduced).sum(axis=1)
    spectral = model.bound(times, p0, kind="projective", norm="spectral")
    nuclear = model.bound(times, p0, kind=kind)
    bound = np.minimum(np.asarray(nuclear), np.asarray(spectral) + detour)
    return Relaxation(
        times,
        model.labels,
        full @ model.committors,
        reduced @ model.committors,
        abs(full - reduced).sum(axis=1),
        np.minimum(bound, 1 + abs(reduced).sum(axis=1)),
        any(isinstance(error, Estimate) for error in (model.error, model.spectral_error)),
    )
