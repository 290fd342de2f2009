"""`python -m benchmarks [--data FOLDER] [PATTERN ...]` runs each `bench_*` function here.

A function that takes `data` needs the folder of public data sets, and is skipped without it.
"""

import argparse
import importlib
import inspect
import pkgutil
from pathlib import Path

from benchmarks.harness import HEADER

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("patterns", nargs="*", help="run only where module.function contains one")
parser.add_argument("--data", type=Path, help="the folder of public data sets")
arguments = parser.parse_args()

print(HEADER)
for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if found.name.startswith("_"):
        continue
    for name, bench in vars(importlib.import_module(f"benchmarks.{found.name}")).items():
        title = f"{found.name}.{name}"
        chosen = any(pattern in title for pattern in arguments.patterns or [""])
        if not (name.startswith("bench_") and chosen):
            continue
        try:
            if "data" not in inspect.signature(bench).parameters:
                bench()
            elif arguments.data:
                bench(arguments.data)
            else:
                print(f"| {title}: skipped, needs --data | | | | | | |")
        except ModuleNotFoundError as missing:
            print(f"| {title}: skipped, needs {missing.name} | | | | | | |")
