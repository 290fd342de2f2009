"""Every Python block of the manual runs. The blocks of one page share their names."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```py(?:thon)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    if "import torch" in text:
        pytest.importorskip("torch")
    for block in BLOCK.finditer(text):
        if "import gpytorch" in block[1] and not find_spec("gpytorch"):
            continue
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's line
        exec(compile(padding + block[1], str(page), "exec"), names)
