"""The benchmarks name the whole interface, and the manual shows them all. Nothing is timed."""

import inspect
import re
from collections import Counter
from pathlib import Path

import click
import pytest

import colsel
import colsel.cli
from benchmarks.catalogue import benches, sections

ROOT = Path(__file__).parent.parent
SOURCE = "\n".join(path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
PACKAGES = ["estimators", "gallery", "interpolative", "io", "markov", "plots", "tensor"]


@pytest.mark.parametrize("package", [colsel, *(getattr(colsel, name) for name in PACKAGES)])
def test_every_function_and_estimator_has_a_benchmark(package):
    members = {name: getattr(package, name) for name in package.__all__}
    jobs = {name for name, job in members.items() if inspect.isfunction(job) or hasattr(job, "fit")}
    assert jobs
    assert jobs - set(re.findall(r"\w+", SOURCE)) == set()


def test_every_benchmark_has_one_table():
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    shown = Counter(name for found in sections(page) for name in benches(found["patterns"].split()))
    assert shown == Counter(list(benches()))


def test_every_command_has_a_row():
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    commands = colsel.cli.main.list_commands(click.Context(colsel.cli.main))
    assert commands
    assert set(commands) - set(re.findall(r"^\| `?colsel (\w+)", page, re.MULTILINE)) == set()
