"""Reading and writing files beside the library calls beneath, and whole commands."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from pyarrow import csv as arrow_csv
from scipy import sparse

import colsel
from benchmarks.harness import race
from colsel import gallery, io


def race_reading(job, path, peers, **options):
    calls = {name: partial(read, path) for name, read in peers.items()}
    race(f"read {job}", partial(io.read_matrix, path, **options), calls)


def pandas_edges(path, **options):
    codes, names = pd.factorize(pd.read_csv(path, **options).to_numpy().ravel(), sort=True)
    return sparse.csr_array((np.ones(len(codes) // 2), (codes[::2], codes[1::2])), 2 * names.shape)


def bench_public_files(data):
    commas = {"np.loadtxt": partial(np.loadtxt, delimiter=",")}
    hp35 = next((data / "markov/hp35").iterdir())
    for path, peers, options in [
        ("markov/rna_barriers/ex1.rts", {"np.loadtxt": np.loadtxt}, {}),
        ("nystrom/winequality-white.csv.gz", commas, {}),
        ("nystrom/abalone.csv.gz", {"pd.read_csv": pd.read_csv}, {"drop": [0]}),
        ("regression/CASP.csv.gz", {"pd.read_csv": pd.read_csv}, {}),
        ("features/arcene_train.data.gz", {"np.loadtxt": np.loadtxt}, {}),
        ("markov/LJ13/ts.data.gz", {"np.loadtxt": np.loadtxt}, {}),
        ("nystrom/dextertestdata.sparse.gz", {"np.loadtxt": np.loadtxt}, {}),
        (
            "nystrom/Email-Enron.txt.gz",
            {"np.loadtxt": partial(np.loadtxt, dtype=int)},
            {"format": "edges"},
        ),
        (hp35, {"pd.read_csv": partial(pd.read_csv, comment="#", header=None)}, {}),
        ("matrices/bayer10.mtx.gz", {"mmread": scipy.io.mmread}, {}),
        ("fields/olivettifaces.mat", {"loadmat": scipy.io.loadmat}, {}),
    ]:
        race_reading(
            "villin trajectory" if path == hp35 else Path(path).name, data / path, peers, **options
        )


def bench_large_files():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 10)).round(6)
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    edges = pd.DataFrame(rng.integers(9999, size=(300_000, 2)), columns=["from", "to"])
    S = sparse.random_array((10**5, 10**5), density=1e-4, format="csr", rng=0)
    for name, write, peers, options in [
        (
            "X.csv",
            partial(frame.to_csv, index=False),
            {"pd.read_csv": pd.read_csv, "Arrow's read_csv": arrow_csv.read_csv},
            {},
        ),
        ("X.parquet", frame.to_parquet, {"pd.read_parquet": pd.read_parquet}, {}),
        ("X.npy", lambda path: np.save(path, X), {"np.load": np.load}, {}),
        ("S.npz", lambda path: sparse.save_npz(path, S), {"load_npz": sparse.load_npz}, {}),
        (
            "names.csv",
            partial(edges.map("n{}".format).to_csv, index=False),
            {"pandas and csr_array": pandas_edges},
            {"format": "edges"},
        ),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / name)
            race_reading(f"{name}, {path.stat().st_size / 1e6:.0f} MB", path, peers, **options)


def bench_saving():
    result = colsel.nystrom(colsel.Kernel(gallery.gaussian_cloud(50_000, 5, rng=0)), 100, rng=0)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder) / "ours.npz", Path(folder) / "theirs.npz"
        plain = partial(np.savez, theirs, factor=result.factor)
        race("save a 50,000×100 factor", partial(io.save, result, ours), {"np.savez": plain})
        race("load it", partial(io.load, ours), {"np.load": lambda: dict(np.load(theirs))})


def process(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def bench_commands(data):
    race(
        "colsel --help",
        process("-m", "colsel", "--help"),
        {"import numpy": process("-c", "import numpy")},
    )
    race("colsel demo", process("-m", "colsel", "demo"))
    casp, hp35 = data / "regression/CASP.csv.gz", next((data / "markov/hp35").iterdir())
    script = (
        "import sys, pandas; from sklearn.kernel_approximation import Nystroem;"
        "X = pandas.read_csv(sys.argv[1]).drop(columns='y');"
        "Nystroem(n_components=200).fit_transform((X - X.mean()) / X.std())"
    )
    race(
        "colsel nystrom, CASP, k = 200",
        process("-m", "colsel", "nystrom", casp, "-k", 200, "--drop", "y", "--standardize"),
        {"a scikit-learn script": process("-c", script, casp)},
    )
    script = (
        "import sys, numpy; from deeptime.markov.msm import MaximumLikelihoodMSM as MSM;"
        "MSM(lagtime=50).fit_fetch(numpy.loadtxt(sys.argv[1], int)).pcca(3)"
    )
    race(
        "colsel markov, villin, k = 3",
        process("-m", "colsel", "markov", hp35, "-k", 3, "--lag", 50),
        {"a deeptime script": process("-c", script, hp35)},
    )
