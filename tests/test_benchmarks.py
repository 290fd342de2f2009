"""The manual shows every benchmark. Nothing is timed."""

from collections import Counter
from pathlib import Path

from benchmarks.catalogue import benches, sections

ROOT = Path(__file__).parent.parent


def test_every_benchmark_has_one_table():
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    shown = Counter(name for found in sections(page) for name in benches(found["patterns"].split()))
    assert shown == Counter(list(benches()))
