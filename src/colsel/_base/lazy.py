"""Lazy package attributes (SPEC 1), listed by the imports in the package's `__init__.pyi`.

The GPU path must run where only the scientific stack is installed, so this uses no library.
"""

import importlib
import re
import sys
from collections.abc import Callable
from typing import Any


def attach_stub(
    package: str, filename: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`."""
    with open(filename + "i", encoding="utf-8") as stub:
        imports = re.findall(r"^from (\S+) import \(?\s*(\w+)", stub.read(), re.MULTILINE)
    homes = {name: module for module, name in imports}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == ".":
            return importlib.import_module(f".{name}", package)
        value = getattr(importlib.import_module(homes[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load, lambda: sorted(homes), sorted(homes)
