"""The errors that colsel raises. Each message gives the symptom, its cause and the way out."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """An argument or a file is not what the function needs."""


class NumericalError(ArithmeticError):
    """A computation did not reach an accuracy that can be trusted."""


class SizeError(MemoryError):
    """A request cannot fit in this machine's memory."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}, from colsel's '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of colsel'
        ) from error
