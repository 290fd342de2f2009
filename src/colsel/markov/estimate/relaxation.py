"""The reduced dynamics beside the full ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.markov.compression import Compression
from colsel.markov.lumping.dynamics import populations_over_time, time_range, times_between
from colsel.markov.lumping.model import Lumping
from colsel.markov.solve.arguments import check_start, check_times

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

    For a `Lumping` everything is about its sets. For a `Compression`, populations are sums with the
    committors as weights, and the distance is between distributions over all the states.

    Attributes:
        times: When they were compared.
        labels: The names of the macrostates.
        full: times × k; the populations in the full chain.
        reduced: The same for the reduced dynamics.
        difference: The 1-norm distance between the two.
        bound: A bound on `difference`, known without propagating the full chain. No population
            is off by more than half of it. A `Lumping` has only the trivial bound, 2.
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


def _telling_times(model: Compression | Lumping) -> Floats:
    """Times from before the reduced chain can be right until it has come to rest."""
    scales = list(time_range(model.chain))
    if isinstance(model, Compression) and model.spectral_error:
        resolved = scales if model.chain.flux.nnz else []
        scales = [*resolved, model.spectral_error]
    lag = model.full.lag
    last = max(_AFTER * max(scales), _LEAST_LAGS * (lag or 0))
    return times_between(min(scales) / _BEFORE, last, _TIMES, lag)


def local_equilibrium(model: Compression | Lumping, pick: Any) -> Floats:
    """The equilibrium distribution within the macrostate that `model.chain` labels `pick`.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import compress, local_equilibrium
        >>> model = compress(gallery.landscape(10, wells=3), 3)
        >>> p0 = local_equilibrium(model, model.labels[1])
        >>> int(model.restrict(p0).argmax())
        1
    """
    weights = model.lift(check_start(model.chain, pick))
    return weights / weights.sum()


def relaxation(
    model: Compression | Lumping, p0: Any = None, times: Any = None, *, kind: str = "induced"
) -> Relaxation:
    """Propagate the full chain and the reduced one side by side.

    For a chain that is not reversible the bound is only the trivial one, 2.

    Args:
        model: From `lump` or `compress`.
        p0: A state or a distribution to start from. By default the `start` that `lump` was given,
            or else equilibrium within the second most populated macrostate; or an even start, if
            some macrostates empty for good.
        times: By default, a range that covers all of the model's timescales.
        kind: "induced" or "projective", as for `Compression.propagate`.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import compress, relaxation
        >>> model = compress(gallery.landscape(10, wells=3), 3)
        >>> curves = relaxation(model)
        >>> bool((curves.difference <= curves.bound).all())
        True
    """
    if not isinstance(model, Compression | Lumping):
        raise InputError(f"model must come from lump or compress, but is a {type(model).__name__}")
    p0 = check_start(model.full, usual_start(model) if p0 is None else p0)
    times = _telling_times(model) if times is None else check_times(model.full, times).ravel()
    if isinstance(model, Compression):
        return _of_picks(model, p0, times, kind)
    if kind != "induced":
        raise InputError(f"kind={kind!r} is for a model from compress")
    full = populations_over_time(model.full, model.assignments, p0, times)
    reduced = model.propagate(p0, times)
    difference = abs(full - reduced).sum(axis=1)
    bound = np.full(len(times), 2.0)
    return Relaxation(times, model.chain.labels, full, reduced, difference, bound, False)


def usual_start(model: Compression | Lumping) -> Any:
    """The default `p0` of `relaxation`."""
    if isinstance(model, Lumping) and model.start is not None:
        return model.start
    if len(model.chain) == 1:
        return model.labels.tolist()[0]
    if not model.chain.stationary.all():  # its most populated macrostates are never left
        return np.full(len(model.full), 1 / len(model.full))
    second = np.argsort(-model.chain.stationary, kind="stable")[1]
    return local_equilibrium(model, model.chain.labels.tolist()[second])


def _of_picks(model: Compression, p0: Floats, times: Floats, kind: str) -> Relaxation:
    full = model.full.propagate(p0, times)
    reduced = model.propagate(p0, times, kind=kind)

    bound = np.full(len(times), np.inf)
    if model.full.reversible:
        # The projective model has the far smaller spectral bound, and its distance is cheap.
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
