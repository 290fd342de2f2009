"""Tensor decompositions beside TensorLy and teneva."""

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import race
from colsel import tensor


def smooth_tensor(n, dtype=float):
    """A sum of 100 Gaussian bumps on an n×n×n grid, with a little noise."""
    rng, x = np.random.default_rng(0), np.linspace(0, 1, n)[:, None]
    widths = rng.uniform(0.04, 0.2, 100)
    factors = [np.exp(-(((x - rng.random(100)) / widths) ** 2)) for _ in range(3)]
    T = tensor.CPTensor(factors, rng.normal(size=100)).to_dense()
    return (T + 1e-3 * T.std() * rng.standard_normal(T.shape)).astype(dtype)


def decaying_cp(side=128, order=4, rank=200, seed=0):
    """Random terms whose weights fall like 1/r."""
    rng = np.random.default_rng(seed)
    factors = [rng.normal(size=(side, rank)) for _ in range(order)]
    return tensor.CPTensor(factors, 1 / np.arange(1, rank + 1))


def skewed_counts(shape=(12_000, 9_000, 28_000), count=10**6, seed=0):
    """Counts in 40 topics, each with its own popular indices, as in a text corpus."""
    rng = np.random.default_rng(seed)
    draws = 5 * count
    topic = (40 * rng.random(draws) ** 2).astype(int)
    starts = [rng.integers(n, size=40)[topic] for n in shape]
    coords = [(n ** rng.random(draws) ** 2.5 + at) % n for n, at in zip(shape, starts, strict=True)]
    T = tensor.SparseTensor(np.array(coords, int), np.ones(draws), shape)
    kept = np.sort(np.argsort(-T.data - rng.random(T.nnz))[:count])
    return tensor.SparseTensor(T.coords[:, kept], np.sqrt(T.data[kept]), shape)


def settled(function, *arguments, **options):
    """A call that also reads the error, which structured input computes on demand."""
    return lambda: function(*arguments, rng=0, **options).error


def bench_dense():
    from tensorly import tucker_to_tensor
    from tensorly.decomposition import tucker

    for n, k, dtype in [(30, 5, float), (120, 12, np.float32), (300, 20, float)]:
        T = smooth_tensor(n, dtype)

        def error(result, T=T):
            if isinstance(result, float):
                return result
            return np.linalg.norm(T - tucker_to_tensor(result)) / np.linalg.norm(T)

        peer = {"TensorLy tucker": lambda T=T, k=k: tucker(T, [k] * 3)}
        for function in (tensor.core_id, tensor.satellite_id, tensor.hosvd):
            job = f"{function.__name__}, {n}³ {T.dtype}, ranks {k}"
            alone = n == 300 and function is not tensor.core_id
            race(job, settled(function, T, k), None if alone else peer, error)


def bench_structured():
    samples = np.random.default_rng(0).exponential(size=(20_000, 60)) * 0.9 ** np.arange(60)
    for name, T, k in [
        ("CP 128⁴ of rank 200", decaying_cp(), 32),
        ("4th moment of 20,000×60 samples", tensor.moment(samples, 4), 12),
        ("sparse, 10⁴ nonzeros", skewed_counts((500, 400, 300), 10**4), 20),
        ("sparse, 10⁶ nonzeros", skewed_counts(), 50),
    ]:
        for function in (tensor.core_id, tensor.satellite_id, tensor.hosvd):
            race(f"{function.__name__}, {name}, ranks {k}", settled(function, T, k), quality=float)


def read_wordnet(data):
    with tarfile.open(data / "tensors/WN18RR.tar.gz") as archive:
        names = [name for name in archive.getnames() if name.endswith(".txt")]
        triples = np.concatenate(
            [np.loadtxt(io.BytesIO(archive.extractfile(name).read()), str) for name in names]
        )
    heads, tails = np.unique(triples[:, ::2], return_inverse=True)[1].reshape(-1, 2).T
    relations = np.unique(triples[:, 1], return_inverse=True)[1]
    return tensor.SparseTensor([heads, relations, tails], np.ones(len(heads)), (40943, 11, 40943))


def bench_wordnet(data):
    T = read_wordnet(data)
    for function in (tensor.core_id, tensor.satellite_id):
        job = f"{function.__name__}, WN18RR, ranks (200, 11, 200)"
        race(job, settled(function, T, (200, 11, 200)), quality=float)


def smooth_functions(order):
    x, weights = np.linspace(0, 1, 32), 1 / np.arange(1, order + 1)
    return {
        "1/(1 + Σx)": lambda i: 1 / (1 + x[i].sum(axis=1)),
        "√(1 + ‖x‖²)": lambda i: np.sqrt(1 + (x[i] ** 2).sum(axis=1)),
        "corner peak": lambda i: (1 + x[i] @ weights) ** -3,
        "sin Σx": lambda i: np.sin(x[i].sum(axis=1)),
    }


def bench_cross():
    """teneva runs with no cache, which is its quickest, and with one, which saves it queries."""
    import teneva

    for order in (10, 50):
        shape, rng = [32] * order, np.random.default_rng(0)
        steering, test = (rng.integers(32, size=(count, order)) for count in (1000, 10_000))
        for name, f in smooth_functions(order).items():

            def ours(f=f, shape=shape):
                train = tensor.tt_cross(f, shape, tol=1e-8, rng=0)
                return train.cores, train.queries

            def theirs(cache, f=f, shape=shape, entries=steering):
                info, start = {}, teneva.rand(shape, 1, seed=0)
                stop = {"e_vld": 1e-8, "I_vld": entries, "y_vld": f(entries), "m": 3e6}
                return teneva.cross(f, start, cache=cache, info=info, **stop), info["m"]

            def verdict(result, f=f, test=test):
                error = teneva.accuracy_on_data(result[0], test, f(test))
                return f"{error:.0e} in {result[1]:,} queries"

            peers = {"teneva cross": lambda theirs=theirs: theirs(None)}
            if order == 10:
                peers["with a cache"] = lambda theirs=theirs: theirs({})
            race(f"tt_cross, {name}, {order} variables", ours, peers, verdict)


def bench_command():
    with tempfile.TemporaryDirectory() as folder:
        for count, shape in [(10**4, (500, 400, 300)), (10**6, (12_000, 9_000, 28_000))]:
            T, path = skewed_counts(shape, count), Path(folder, "counts.tns")
            np.savetxt(path, np.column_stack([T.coords.T + 1, T.data]), "%d %d %d %.6g")
            line = [sys.executable, "-m", "colsel", "tensor", path, "-k", "20"]
            race(
                f"colsel tensor, .tns of {count:,} lines, ranks 20",
                lambda line=line: subprocess.run(line, check=True, capture_output=True),
            )
