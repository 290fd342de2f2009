"""Warnings that point at the user's own line."""

import sys
import warnings

_LIBRARIES = ("colsel", "sklearn", "functools")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that made the call."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
