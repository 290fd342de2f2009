"""Reading and writing files beside the library calls beneath, and whole commands."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from pyarrow import csv as arrow_csv
from scipy import sparse

import colsel
from benchmarks.harness import colsel_command, race, script
from colsel import gallery, io, markov


def race_reading(job, path, peers, **options):
    calls = {name: partial(read, path) for name, read in peers.items()}
    race(f"read {job}", partial(io.read_matrix, path, **options), calls)


def pandas_edges(path, **options):
    codes, names = pd.factorize(pd.read_csv(path, **options).to_numpy().ravel(), sort=True)
    return sparse.csr_array((np.ones(len(codes) // 2), (codes[::2], codes[1::2])), 2 * names.shape)


def numpy_edges(path):
    ends = np.loadtxt(path, int).T
    return sparse.csr_array((np.ones(ends.shape[1]), ends))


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
            {"np.loadtxt": partial(np.loadtxt, dtype=int), "np.loadtxt and csr_array": numpy_edges},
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


def pandas_tensor(path):
    rows = pd.read_csv(path, sep=" ", header=None)
    tensor = sparse.coo_array((rows.pop(3), rows.to_numpy().T - 1))
    tensor.sum_duplicates()
    return tensor


def python_metis(path):
    lines = [line.split() for line in path.read_text().splitlines()[1:]]
    columns = np.array([cell for line in lines for cell in line], int) - 1
    return sparse.csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, lines)])))


def numpy_pathsample(folder):
    minima, saddles = (np.loadtxt(folder / name) for name in ("min.data", "ts.data"))
    weight, flux = (np.exp(-x[:, 0] - x[:, 1] / 2) / x[:, 2] for x in (minima, saddles))
    flux = sparse.csr_array((flux, saddles[:, 3:5].T.astype(int) - 1), 2 * weight.shape)
    return markov.Chain.from_flux(flux + flux.T, weight / weight.sum())


def formats(n, rng):
    """For about `n` numbers: a name, how to write it, colsel's reader, and the peers."""
    rows, side = n // 10, int(n**0.5)
    frame = pd.DataFrame(rng.normal(size=(rows, 10)).round(6), columns=list("abcdefghij"))
    square, walk = rng.random((side, side)), rng.integers(50, size=n)
    graph = gallery.landscape(int((n / 5) ** 0.5), 2).flux
    entries = pd.DataFrame(rng.integers(1, 999, (n // 4, 3))).assign(v=rng.random(n // 4).round(4))
    matrix, csv = io.read_matrix, partial(frame.to_csv, index=False)

    def with_gap(path):
        path.write_text(csv() + "# a second run\n" + csv(header=False))

    def metis(path):
        lines = (" ".join(map(str, x + 1)) for x in np.split(graph.indices, graph.indptr[1:-1]))
        path.write_text(f"{graph.shape[0]} {graph.nnz // 2}\n" + "\n".join(lines))

    def pathsample(folder):
        folder.mkdir()
        ends, count = np.transpose(sparse.triu(graph).coords) + 1, graph.shape[0]
        np.savetxt(folder / "min.data", 1 + rng.random((count, 3)), "%16.10f")
        saddles = np.hstack([2 + rng.random((len(ends), 3)), ends])
        np.savetxt(folder / "ts.data", saddles, ["%16.10f"] * 3 + ["%9d"] * 2)

    def saving(write, value, **options):
        return lambda path: write(path, value, **options)

    def pandas(**options):
        return {"pd.read_csv": partial(pd.read_csv, **options)}

    mmread, rates = {"mmread": scipy.io.mmread}, saving(np.savetxt, square + square.T, fmt="%.4g")
    from_rates = {"np.loadtxt and from_rates": lambda x: markov.Chain.from_rates(np.loadtxt(x))}
    return [
        ("table.csv", csv, matrix, pandas()),
        ("commas.csv", partial(csv, sep=";", decimal=","), matrix, pandas(sep=";", decimal=",")),
        ("comments.csv", with_gap, matrix, pandas(comment="#")),
        (
            "wide.csv",
            saving(np.savetxt, frame.to_numpy().T, fmt="%g", delimiter=","),
            matrix,
            {"np.loadtxt": partial(np.loadtxt, delimiter=",")},
        ),
        ("table.parquet", frame.to_parquet, matrix, {"pd.read_parquet": pd.read_parquet}),
        ("sparse.mtx", saving(scipy.io.mmwrite, graph, symmetry="general"), matrix, mmread),
        ("dense.mtx", saving(scipy.io.mmwrite, square), matrix, mmread),
        (
            "plain.mat",
            saving(scipy.io.savemat, {"A": square}),
            matrix,
            {"loadmat": scipy.io.loadmat},
        ),
        ("grid.graph", metis, matrix, {"Python and csr_array": python_metis}),
        (
            "edges.txt",
            saving(np.savetxt, np.transpose(graph.nonzero()), fmt="%d"),
            io.read_edges,
            {"np.loadtxt and csr_array": numpy_edges},
        ),
        (
            "entries.tns",
            partial(entries.to_csv, sep=" ", header=False, index=False),
            io.read_tensor,
            {"pandas and coo_array": pandas_tensor},
        ),
        (
            "walk.txt",
            partial(pd.Series(walk).to_csv, header=False, index=False),
            io.read_trajectories,
            pandas(header=None),
        ),
        ("rates.rts", rates, io.read_barriers, from_rates),
        ("rates.txt", rates, partial(io.read_chain, kind="rates"), from_rates),
        (
            "a folder",
            pathsample,
            partial(io.read_pathsample, temperature=1),
            {"np.loadtxt and from_flux": numpy_pathsample},
        ),
    ]


def bench_formats():
    for n in (400, 100_000, 1_000_000):
        for name, write, read, peers in formats(n, np.random.default_rng(0)):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder) / name)
                job = f"{getattr(read, 'func', read).__name__}, {name}, about {n:,} numbers"
                race(job, partial(read, path), {key: partial(x, path) for key, x in peers.items()})


def savez_safely(path, **arrays):
    with open(draft := path.with_suffix(".new"), "wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def bench_saving():
    for n, k in [(200, 10), (5000, 100), (50_000, 100)]:
        result = colsel.nystrom(colsel.Kernel(gallery.gaussian_cloud(n, 5, rng=0)), k, rng=0)
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs, table = (Path(folder) / name for name in ("a.npz", "b.npz", "c.csv"))
            peers = {"np.savez": np.savez, "np.savez, fsync and rename": savez_safely}
            peers = {name: partial(x, theirs, factor=result.factor) for name, x in peers.items()}
            race(f"save a {n:,}×{k} factor", partial(io.save, result, ours), peers)
            peers = {"np.load": lambda theirs=theirs: dict(np.load(theirs))}
            race("load it", partial(io.load, ours), peers)
            frame = pd.DataFrame(result.factor[:, :10])
            peers = {"DataFrame.to_csv": partial(frame.to_csv, table, index=False)}
            race(f"export_csv, {n:,}×10", partial(io.export_csv, frame, table), peers)


NYSTROEM = (
    "import sys, pandas; from sklearn.kernel_approximation import Nystroem;"
    "X = pandas.read_csv(sys.argv[1]).drop(columns='y');"
    "Nystroem(n_components=int(sys.argv[2])).fit_transform((X - X.mean()) / X.std())"
)
PCCA = (
    "import sys, numpy; from deeptime.markov.msm import MaximumLikelihoodMSM as MSM;"
    "MSM(lagtime=50).fit_fetch(numpy.loadtxt(sys.argv[1], int)).pcca(3)"
)


def race_nystrom(name, path, k):
    ours = colsel_command("nystrom", path, "-k", k, "--drop", "y", "--standardize")
    peers = {"a scikit-learn script": script(NYSTROEM, path, k)}
    race(f"colsel nystrom, {name}, k = {k}", ours, peers)


def race_markov(name, path):
    ours = colsel_command("markov", path, "-k", 3, "--lag", 50)
    race(f"colsel markov, {name}, k = 3", ours, {"a deeptime script": script(PCCA, path)})


def bench_commands(data):
    race("colsel --help", colsel_command("--help"), {"import numpy": script("import numpy")})
    race("colsel demo", colsel_command("demo"))
    casp, hp35 = data / "regression/CASP.csv.gz", next((data / "markov/hp35").iterdir())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        race("colsel demo --plot", colsel_command("demo", "--plot", folder / "demo.png"))
        race("colsel demo --report", colsel_command("demo", "--report", folder / "demo.html"))
        for n in (200, 450_000):
            points = pd.DataFrame(gallery.gaussian_cloud(n, 10, rng=0), columns=list("yabcdefghi"))
            points.round(5).to_csv(folder / f"{n}.csv", index=False)
        race_nystrom("200 points", folder / "200.csv", 20)
        race_nystrom("CASP", casp, 200)
        race_nystrom("450,000 points", folder / "450000.csv", 200)
        walk = pd.Series(io.read_trajectories(hp35)[0])
        for part, frames in [("short", walk[:20_000]), ("long", pd.concat([walk] * 10))]:
            frames.to_csv(folder / f"{part}.txt", header=False, index=False)
        race_markov("20,000 frames of villin", folder / "short.txt")
        race_markov("villin", hp35)
        race_markov("villin ten times over", folder / "long.txt")
