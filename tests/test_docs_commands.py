"""Every `colsel` line in the manual's shell blocks runs, on small files with the names it uses."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import io, sparse

from colsel import gallery
from colsel.cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(?:sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINES = sorted(
    {
        line
        for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
        for block in BLOCK.findall(page.read_text("utf-8"))
        for line in re.findall(r"^(?:\$ )?colsel (.*)", block, re.MULTILINE)
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)

    def table(name, rows, columns, **options):
        frame = pd.DataFrame(rng.normal(size=(rows, len(columns))), columns=columns)
        frame.to_csv(folder / name, index=False, **options)
        return frame

    table("points.csv", 700, list("abcdef")).to_parquet(folder / "points.parquet")
    table("measurements.csv", 60, ["age", *"abcdefg"])
    table("table.csv", 60, list("abcdefg"))
    table("samples.csv", 200, list("abcdefghijkl"))
    runs = pd.Index(["centre", *(f"run {i}" for i in range(59))], name="run")
    pd.DataFrame(rng.normal(size=(60, 4)), runs, list("abcd")).to_csv(folder / "candidates.csv")
    io.mmwrite(folder / "matrix.mtx", sparse.random_array((90, 70), density=0.2, rng=0))
    np.save(folder / "basis.npy", rng.normal(size=(80, 5)))
    np.save(folder / "scans.npy", 1 / (1 + np.indices((9, 8, 7)).sum(axis=0)))
    entries = np.c_[rng.integers(1, [211, 12, 211], (3000, 3)), rng.integers(1, 9, 3000)]
    np.savetxt(folder / "counts.tns", entries, "%d")

    chain = gallery.landscape(8, wells=4, depth=2.0)
    io.mmwrite(folder / "rates.mtx", chain.rates)
    sparse.save_npz(folder / "rates.npz", chain.rates)
    for name in ("run1.txt", "run2.txt"):
        np.savetxt(folder / name, np.cumsum(rng.choice([-1, 0, 1], 5000)) % 30, "%d")
    wells = np.repeat(rng.integers(3, size=60), 100)
    np.save(folder / "frames.npy", 4 * np.eye(3)[wells] + rng.normal(size=(len(wells), 3)))
    (folder / "LJ38").mkdir()
    minima = [f"{-rng.random() / 2} 10.0 1 1.0 1.0 1.0\n" for _ in range(12)]
    saddles = [f"{rng.random() / 2} 9.0 1 {i} {i + 1} 1.0 1.0 1.0\n" for i in range(1, 12)]
    (folder / "LJ38" / "min.data").write_text("".join(minima))
    (folder / "LJ38" / "ts.data").write_text("".join(saddles))
    return folder


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("line", LINES)
def test_command_lines_run(line, folder, monkeypatch, request):
    monkeypatch.chdir(folder)
    words = shlex.split(line, comments=True)
    if "--scheduler" in words:
        words[words.index("--scheduler") + 1] = request.getfixturevalue("scheduler")
    flags = ("--out", "-o", "--plot", "--report")
    outputs = [Path(words[i + 1]) for i, word in enumerate(words) if word in flags]
    for path in outputs:
        path.unlink(missing_ok=True)
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    assert result.output and all(path.stat().st_size for path in outputs)
