"""`colsel compare`, its files and its pictures."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import colsel
from colsel import cli, gallery


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", X := gallery.smiley(120, rng=0))
    np.save("kernel.npy", colsel.Kernel(X, gamma=0.1).to_dense())
    sparse.save_npz("rates.npz", sparse.csr_array(gallery.landscape(6).rates))
    return lambda line: CliRunner().invoke(cli.main, ["compare", *line.split()])


def test_it_prints_the_table_and_writes_every_file(run, tmp_path):
    files = "-o t.csv -o t.json -o t.npz --plot t.png --report t.html"
    done = run(f"kernel.npy -k 4:12:4 --methods nuclear,gaussian --trials 2 --tol 0.4 {files}")
    assert done.exit_code == 0, done.output
    assert "trace / best" in done.output and "stable rank" in done.output
    expected = colsel.compare(np.load("kernel.npy"), [4, 8, 12], ["nuclear", "gaussian"], 2, rng=0)
    data, saved = json.loads((tmp_path / "t.json").read_text()), colsel.io.load("t.npz")
    for table in (pd.read_csv("t.csv"), pd.DataFrame(data["table"]), saved.table):
        np.testing.assert_allclose(table["spectral"], expected.table["spectral"])
    assert data["error"] == pytest.approx(colsel.nystrom(np.load("kernel.npy"), 12).error)
    assert data["smallest_k"][0]["k"] == expected.smallest_k(0.4)["k"][0]
    assert saved.summary().shape == expected.summary().shape
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "t.html").read_text().count("<img") == 7


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("points.npy --gamma 0.1 -k 9", "psd"),
        ("points.npy", "general"),
        ("rates.npz --as rates", "chain"),
    ],
)
def test_it_reads_every_kind(run, line, kind):
    done = run(f"{line} --trials 1 --json -o s.csv --field summary")
    assert done.exit_code == 0, done.output
    assert json.loads(done.output)["kind"] == kind
    assert (pd.read_csv("s.csv")["trace_ratio_mean"] >= 1 - 1e-9).all()


@pytest.mark.parametrize(
    "flags", ["-k x", "-k 5:2", "-k 500", "--methods no", "--as psd --gamma 1"]
)
def test_a_bad_request_is_one_line_and_writes_nothing(run, tmp_path, flags):
    done = run(f"kernel.npy {flags} -o t.csv")
    assert done.exit_code == 1 and len(done.output.splitlines()) == 1
    assert "TRACEBACK" not in done.output and not (tmp_path / "t.csv").exists()


def test_pictures_show_the_figures_and_labels_stay_text():
    result = colsel.compare(
        gallery.hilbert(20), [2, 4], {"<b>$x": "uniform"}, 3, norms="trace", rng=0
    )
    line = colsel.plots.plot_error_by_k(result).axes[0].lines[0]
    np.testing.assert_allclose(
        line.get_ydata() * result.totals["trace"], result.summary()["trace_mean"]
    )
    assert "<b>" not in colsel.plots.comparison_report(result)
