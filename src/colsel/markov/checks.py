"""Checks of the numbers that the Markov functions take."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from colsel._base.arrays import to_host
from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.labels import Directory


def check_count(count: Any, name: str, most: float = np.inf) -> int:
    """`count` as an int between 1 and `most`."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(f"{name} must be a positive integer, not {count!r}")
    if int(count) > most:
        raise InputError(f"{name} = {count} is more than the {most} there are")
    return int(count)


def positive_number(value: Any, name: str) -> float:
    """`value` as a float, if it is finite and above zero."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def check_lag(lag: Any, dt: Any = None) -> None:
    """Check a lag in frames, and the time `dt` between frames if it is given."""
    if isinstance(lag, bool) or not isinstance(lag, numbers.Real) or not float(lag) >= 1 or lag % 1:
        raise InputError(
            f"lag must be a positive whole number of frames, not {lag!r}; "
            "the time between frames goes in dt"
        )
    if dt is not None and not (isinstance(dt, numbers.Real) and 0 < float(dt) < np.inf):
        raise InputError(f"dt, the time between frames, must be positive, not {dt!r}")


def state_vector(values: Any, names: Directory, name: str, least: float = 0) -> Floats:
    """One finite number for each state, none under `least`: an array, or a mapping by label."""
    n = len(names.labels)
    if isinstance(values, Mapping) or hasattr(values, "iloc"):
        positions = names.positions(list(values.keys()), name)
        given = dict(values).values()
        if least and len(positions) < n:
            missing = np.setdiff1d(np.arange(n), positions)[0]
            raise InputError(f"{name} has no value for state {names.name(missing)}")
        values = np.zeros(n)
        values[positions] = list(given)
    values = to_host(as_floats(values, name))
    if values.shape != (n,) or values.dtype.kind == "c":
        raise InputError(
            f"{name} must be {n} real numbers, one a state, not of shape {values.shape}"
        )
    require_finite(values, name)
    if values.min() < least:
        state = names.name(values.argmin())
        demand = "be positive" if least else "not be negative"
        raise InputError(f"{name} is {values.min():g} at state {state}: it must {demand}")
    return values.astype(float)


def normalized_weights(values: Any, names: Directory) -> tuple[Floats, float]:
    """The argument `stationary` scaled to sum to 1, and its sum before."""
    values = state_vector(values, names, "stationary", np.finfo(float).tiny)
    shares = values / values.max()  # so that the sum cannot overflow
    return shares / shares.sum(), values.max() * shares.sum()
