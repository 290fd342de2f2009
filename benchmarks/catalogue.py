"""Which benchmarks there are, and where a page shows them."""

import importlib
import pkgutil
import re
from pathlib import Path

_SECTION = re.compile(
    r"^(?P<command>`python -m benchmarks (?:--data FOLDER )?(?P<patterns>[^`]+)`\n\n)(?:\|.*\n)+",
    re.MULTILINE,
)


def benches(patterns=()):
    """The `bench_*` functions by `module.function`, where that contains one of `patterns`."""
    modules = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]
    return {
        f"{module}.{name}": bench
        for module in modules
        if not module.startswith("_")
        for name, bench in vars(importlib.import_module(f"benchmarks.{module}")).items()
        if name.startswith("bench_")
        and any(pattern in f"{module}.{name}" for pattern in patterns or [""])
    }


def sections(page):
    """A match for each table that stands under the command that prints it."""
    return list(_SECTION.finditer(page))
