"""The manual's tables stand under commands that can print them. Nothing is timed."""

from pathlib import Path

from benchmarks.catalogue import benches, sections

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def test_every_table_has_its_benchmarks():
    tables = sections(PAGE.read_text("utf-8"))
    assert tables
    for table in tables:
        for pattern in table["patterns"].split():
            assert benches([pattern]), pattern
