"""Pickles that outlive a change of layout.

An estimator's pickle holds each class's name and its fields, and `find_class` knows where that
class lives today. Pickles of version 1 name each class by its module instead.
`register_old_modules` leads those addresses to the same search.
"""

import importlib
import sys
from types import ModuleType
from typing import Any, SupportsIndex

_PUBLIC = ("colsel", "colsel.markov", "colsel.tensor", "colsel.io", "colsel.estimators")
_HOMES = {
    "Centres": "operators.features",
    "DualEquations": "learning.dual_ridge",
    "ErrorBars": "learning.error_bars",
    "Expansion": "operators.features",
    "FeatureMap": "operators.features",
    "IterationSettings": "learning.iterative_ridge",
    "LargestMembership": "estimators._labels",
    "LinearEquations": "learning.linear_ridge",
    "Moments": "learning.moments",
    "NearestCentre": "estimators._labels",
    "NearestCentroid": "estimators._labels",
    "NearestNeighbour": "estimators._labels",
    "NormalEquations": "learning.ridge",
    "Pairwise": "operators.kernel_functions",
    "Pattern": "linalg.laplacian.ordering",
    "Posterior": "learning.posterior",
    "Probabilities": "learning.probabilities",
    "Sample": "learning.samples",
    "Sensors": "learning.sensors",
    "Summary": "learning.stream",
    "Units": "learning.units",
    "_Pairwise": "estimators._landmarks",
}
"""The module of each class that pickles hold and users do not import."""
_OLD_MODULES = (
    "decompositions.moments",
    "decompositions.ridge",
    "decompositions.sensors",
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


def blank(name: str) -> Any:
    """An instance of that class, for a pickle to fill. Pickles name this function: keep it here."""
    return object.__new__(find_class(name))


class Portable:
    """A class that pickles as its name and its fields. It must be public, or in `_HOMES`."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind = type(self)
        if not kind.__module__.startswith("colsel."):  # a user's subclass
            return super().__reduce_ex__(protocol)
        return blank, (kind.__name__,), self.__getstate__()


def register_old_modules() -> None:
    """Let version 1's pickles import the modules that they name."""
    for address in _OLD_MODULES:
        module = ModuleType(f"colsel.{address}")
        module.__getattr__ = find_class  # type: ignore[method-assign]
        sys.modules[module.__name__] = module
