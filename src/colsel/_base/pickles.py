"""Pickles that outlive a change of layout.

A pickle holds a class's name and its fields, and `find_class` knows where that class lives today.
Pickles of format version 1 name each class by its module instead. `register_old_modules` leads
those addresses to the same search.
"""

import importlib
import sys
from types import ModuleType

_PUBLIC = ("colsel", "colsel.markov", "colsel.tensor", "colsel.io", "colsel.estimators")
_HOMES = {
    "Pattern": "linalg.laplacian.ordering",
}
"""The module of each class that pickles hold and users do not import."""
_OLD_MODULES = (
    "linalg.ordering",
    "markov.continuous",
    "markov.validation",
)
"""Modules that pickles of version 1 name, and that are gone."""


def find_class(name: str) -> type:
    """The class of colsel that pickles call `name`."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"colsel.{_HOMES[name]}"), name)
    for address in _PUBLIC if name[:1].isupper() else ():
        package = importlib.import_module(address)
        if name in package.__all__:
            return getattr(package, name)
    raise AttributeError(f"colsel has no class {name!r}: the pickle may be from a later version")


def register_old_modules() -> None:
    """Let version 1's pickles import the modules that they name."""
    for address in _OLD_MODULES:
        module = ModuleType(f"colsel.{address}")
        module.__getattr__ = find_class  # type: ignore[method-assign]
        sys.modules[module.__name__] = module
