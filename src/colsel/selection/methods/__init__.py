"""The selection methods. Each public module here is one, named by `method=`.

A method module defines `rule(residual, request) -> Rule`. If some inputs cannot serve it, it also
defines `unfit(operator, request) -> str | None`, which gives the reason.
"""

import functools
import importlib
import pkgutil
from types import ModuleType

from colsel._base.errors import InputError
from colsel._base.protocols import PSDOperator
from colsel.selection.rules import Request


@functools.cache
def names() -> tuple[str, ...]:
    """The name of every method."""
    return tuple(found.name for found in pkgutil.iter_modules(__path__) if found.name[0] != "_")


def find(name: str, operator: PSDOperator, request: Request) -> ModuleType:
    """The method called `name`, which must be able to serve this operator and request."""
    if name not in names():
        raise InputError(f"method={name!r} is not known; choose from {', '.join(names())}")
    if reason := _unfit(name, operator, request):
        able = [other for other in names() if not _unfit(other, operator, request)]
        raise InputError(f"method={name!r} {reason}; these can serve: {', '.join(able)}")
    return _load(name)


def _load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _unfit(name: str, operator: PSDOperator, request: Request) -> str | None:
    check = getattr(_load(name), "unfit", None)
    return check(operator, request) if check else None
