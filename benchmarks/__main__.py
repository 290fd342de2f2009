"""`python -m benchmarks [--data FOLDER] [PATTERN ...]` runs each `bench_*` function here.

A function that takes `data` needs the folder of public data sets, and is skipped without it.
"""

import argparse
import inspect
import subprocess
import sys
from pathlib import Path

from benchmarks.catalogue import benches, sections
from benchmarks.harness import HEADER


def print_rows(patterns, data):
    print(HEADER, flush=True)
    for title, bench in benches(patterns).items():
        try:
            if "data" not in inspect.signature(bench).parameters:
                bench()
            elif data:
                bench(data)
            else:
                print(f"| {title}: skipped, needs --data | | | | | | |", flush=True)
        except ModuleNotFoundError as missing:
            print(f"| {title}: skipped, needs {missing.name} | | | | | | |", flush=True)


def rewrite(page, patterns, data):
    """Measure again, each in a new process, the tables that hold a chosen benchmark."""
    for section in sections(page.read_text("utf-8")):
        own = section["patterns"].split()
        if benches(own).keys() & benches(patterns).keys():
            print(*own, file=sys.stderr)
            command = [sys.executable, "-Xutf8", "-m", "benchmarks", *own]
            table = subprocess.check_output(command + ["--data", data] * bool(data))
            fresh = section["command"] + table.decode()
            page.write_text(page.read_text("utf-8").replace(section[0], fresh), "utf-8")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("patterns", nargs="*", help="run only where module.function contains one")
parser.add_argument("--data", type=Path, help="the folder of public data sets")
parser.add_argument("--write", type=Path, metavar="PAGE", help="replace the tables of this page")
arguments = parser.parse_args()
if arguments.write:
    rewrite(arguments.write, arguments.patterns, arguments.data)
else:
    print_rows(arguments.patterns, arguments.data)
