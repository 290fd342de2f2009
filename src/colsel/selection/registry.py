"""Find the modules of `selection.methods` by name."""

import functools
import importlib
import pkgutil
from types import ModuleType

from colsel._base.errors import InputError

_PACKAGE = "colsel.selection.methods"


@functools.cache
def names() -> tuple[str, ...]:
    """The name of every method."""
    modules = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    return tuple(found.name for found in modules if not found.name.startswith("_"))


def load(name: str) -> ModuleType:
    """The module of the method called `name`."""
    if name not in names():
        raise InputError(f"method={name!r} is not known; choose from {', '.join(names())}")
    return importlib.import_module(f"{_PACKAGE}.{name}")


def is_random(name: str) -> bool:
    """Whether the method is random by definition."""
    return getattr(load(name), "RANDOM", False)


def require_fit(name: str, matrix: object, request: object) -> None:
    """Refuse a method that cannot serve this request, and name those that can."""
    reason = _unfit(name, matrix, request)
    if reason:
        able = [other for other in names() if not _unfit(other, matrix, request)]
        raise InputError(f"method={name!r} {reason}; these can serve: {', '.join(able)}")


def _unfit(name: str, matrix: object, request: object) -> str | None:
    check = getattr(load(name), "unfit", None)
    return check(matrix, request) if check else None
