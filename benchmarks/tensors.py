"""Tensor decompositions beside TensorLy and teneva."""

import io
import math
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

from benchmarks.harness import colsel_command, measure, race, script
from colsel import tensor
from colsel.tensor.formats import relative_error

FUNCTIONS = (tensor.core_id, tensor.satellite_id, tensor.hosvd)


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


def tensorly_error(T, ranks):
    from tensorly.decomposition import tucker

    core, _ = tucker(T, ranks)
    return math.sqrt(max(1 - (np.linalg.norm(core) / np.linalg.norm(T)) ** 2, 0))


def race_timed(job, ours, peer, theirs, their_error=None):
    """A row beside a peer that is too slow to repeat, and took `theirs` seconds."""
    seconds, memory, error = measure(ours, their_error and float)
    errors = f"{error:.3g}; {their_error:.3g}" if their_error else ""
    print(
        f"| {job} | {seconds:.3g} s | {memory / 2**20:,.0f} MiB | {peer} | {theirs:.3g} s | "
        f"{theirs / seconds:.3g}× | {errors} |",
        flush=True,
    )


def race_large(name, T, k, peers, functions=FUNCTIONS):
    """The decompositions beside one run of their common peer; a warm one if T is an array."""
    peer, theirs = peers[0]
    for _ in range(1 + isinstance(T, np.ndarray)):
        start = time.perf_counter()
        error = theirs(T, k)
        seconds = time.perf_counter() - start
    for function in functions:
        job = f"{function.__name__}, {name}, ranks {k}"
        race_timed(job, settled(function, T, k), f"{peer}, one run", seconds, error)


def race_all(name, T, k, peers):
    """Each decomposition beside its own entry of `peers`, a name and a function of T and k."""
    for function, (peer, theirs) in zip(FUNCTIONS, peers, strict=True):
        job = f"{function.__name__}, {name}, ranks {k}"
        race(job, settled(function, T, k), {peer: partial(theirs, T, k)}, float)


def bench_dense():
    rng = np.random.default_rng(0)
    cases = [
        (f"{n}³ {np.dtype(dtype)}", smooth_tensor(n, dtype), k)
        for n, k, dtype in [(30, 5, float), (120, 12, np.float32), (300, 20, float)]
    ]
    waves = decaying_cp(16, 4, 60).to_dense() + 1j * decaying_cp(16, 4, 60, 1).to_dense()
    cases += [("16⁴ complex", waves, 6), ("40³ noise", rng.normal(size=(40, 40, 40)), 36)]
    cases += [("1,000×12×30", smooth_tensor(60).reshape(-1, 12, 30).repeat(2, 0)[:1000], 8)]
    for name, T, k in cases:
        (race_large if T.size > 10**7 else race_all)(
            name, T, k, [("TensorLy tucker", lambda T, k: tensorly_error(T, [k] * T.ndim))] * 3
        )


def projected_error(T, bases):
    """Peers that give only factors get their error from the same code as colsel's."""
    return relative_error(T, T.multiply([Q.conj().T for Q in bases]), bases, 0, projection=True)


def slice_grams(T):
    overlaps = [F.T @ F for F in T.factors]
    for mode, F in enumerate(T.factors):
        others = math.prod(overlaps[:mode] + overlaps[mode + 1 :])
        yield (F * T.weights) @ others @ (F * T.weights).T


def pivoted_grams(T, k):
    picks, factors = [], []
    for G in slice_grams(T):
        picks.append(J := linalg.lapack.dpstrf(G)[1][:k] - 1)
        factors.append(np.linalg.solve(G[np.ix_(J, J)], G[J]).T)
    return relative_error(T, T.take(picks), factors, 0)


def pivoted_fibres(T, k):
    rng, bases = np.random.default_rng(0), []
    for mode in range(len(T.shape)):
        places = rng.integers(np.delete(T.shape, mode), size=(32 * k, len(T.shape) - 1))
        bases.append(linalg.qr(T.fibres(mode, places), mode="economic", pivoting=True)[0][:, :k])
    return projected_error(T, bases)


def gram_hosvd(T, k):
    return projected_error(T, [np.linalg.eigh(G)[1][:, -k:] for G in slice_grams(T)])


def bench_cp():
    peers = [("Gram matrices and `pstrf`", pivoted_grams), ("random fibres, QRCP", pivoted_fibres)]
    peers += [("Gram matrices and `eigh`", gram_hosvd)]
    for side, rank, k in [(32, 40, 8), (128, 200, 32), (1280, 600, 64)]:
        race_all(f"CP {side:,}⁴ of rank {rank}", decaying_cp(side, 4, rank), k, peers)


def bench_moments():
    def formed(T, k):
        return tensorly_error(T.to_dense(), [k] * len(T.shape))

    for count, n, order, k in [(500, 20, 3, 5), (2000, 30, 4, 8), (20_000, 60, 4, 12)]:
        samples = np.random.default_rng(0).exponential(size=(count, n)) * 0.9 ** np.arange(n)
        name = f"{'3rd' if order == 3 else '4th'} moment of {count:,}×{n} samples"
        peers = [("formed, TensorLy tucker", formed)] * 3
        (race_large if count > 10**4 else race_all)(name, tensor.moment(samples, order), k, peers)


def sparse_hosvd(T, ranks):
    bases = []
    for mode, k in enumerate(np.broadcast_to(ranks, len(T.shape))):
        fibres = T.fibres(mode)[0]
        bases.append(np.eye(k) if k == T.shape[mode] else svds(fibres, k, tol=1e-2, rng=0)[2].T)
    return projected_error(T, bases)


SVDS = [("`svds` of each unfolding", sparse_hosvd)] * 3


def bench_sparse():
    race_all("sparse, 10⁴ nonzeros", skewed_counts((500, 400, 300), 10**4), 20, SVDS)
    race_all("sparse, 10⁵ nonzeros, order 4", skewed_counts((3000, 40, 2000, 500), 10**5), 10, SVDS)
    race_large("sparse, 10⁶ nonzeros", skewed_counts(), 50, SVDS)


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
    race_large("WN18RR", read_wordnet(data), (200, 11, 200), SVDS, FUNCTIONS[:2])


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

    for order in (3, 10, 50):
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


def bench_results():
    import teneva
    import tensorly

    rng = np.random.default_rng(0)
    for n, k, count in [(20, 4, 1000), (100, 12, 10**5), (220, 24, 10**6)]:
        cp, shape = decaying_cp(n, 3, 4 * k), (n, n, n)
        tucker = tensor.hosvd(cp.to_dense(), k)
        coords, values = rng.integers(n, size=(3, count)), rng.normal(size=count)
        stored = tensor.SparseTensor(coords, values, shape)
        samples = rng.normal(size=(count // 10, 50))
        cube = tensor.TensorTrain(teneva.rand(shape, k, seed=0), 0.0, 0, True, "")
        train = tensor.TensorTrain(teneva.rand([32] * 20, k, seed=0), 0.0, 0, True, "")
        entries = rng.integers(32, size=(count // 20, 20))
        rows = {
            f"Tucker.to_dense, {n}³, ranks {k}": (
                tucker.to_dense,
                {"TensorLy": partial(tensorly.tucker_to_tensor, (tucker.core, tucker.factors))},
            ),
            f"CPTensor.to_dense, {n}³, rank {4 * k}": (
                cp.to_dense,
                {"TensorLy": partial(tensorly.cp_to_tensor, tuple(cp))},
            ),
            f"SparseTensor, {count:,} unsorted entries": (
                partial(tensor.SparseTensor, coords, values, shape),
                {"SciPy `coo_array`": partial(canonical, coords, values, shape)},
            ),
            f"SparseTensor.to_dense, {n}³": (stored.to_dense, {"SciPy": stored.to_scipy().toarray}),
            f"moment, centred, {len(samples):,}×50": (
                partial(tensor.moment, samples, 4, center=True),
                {"NumPy": lambda X=samples: np.asarray_chkfinite(X) - X.mean(axis=0)},
            ),
            f"TensorTrain.to_dense, {n}³, rank {k}": (
                cube.to_dense,
                {"teneva": partial(teneva.full, cube.cores)},
            ),
            f"TensorTrain.evaluate, {len(entries):,} entries, 20 modes, rank {k}": (
                partial(train.evaluate, entries),
                {"teneva": partial(teneva.get_many, train.cores, entries)},
            ),
            f"TensorTrain.sum, 20 modes, rank {k}": (
                train.sum,
                {"teneva": partial(teneva.sum, train.cores)},
            ),
        }
        for job, calls in rows.items():
            race(job, *calls)


def canonical(coords, values, shape):
    sparse.coo_array((values, tuple(coords)), shape=shape).sum_duplicates()


_BY_HAND = """
import sys, numpy as np, scipy.sparse as sp, scipy.sparse.linalg as sl
*coords, data = np.loadtxt(sys.argv[1]).T
coords = np.array(coords, int)
for mode in range(3):
    others = np.ravel_multi_index(np.delete(coords, mode, 0), [coords.max() + 1] * 2)
    rows = np.unique(others, return_inverse=True)[1]
    sl.svds(sp.csr_array((data, (rows, coords[mode]))), 20, tol=1e-2)
"""


def bench_command():
    with tempfile.TemporaryDirectory() as folder:
        shapes = (500, 400, 300), (3000, 2000, 5000), (12_000, 9_000, 28_000)
        for count, shape in zip((10**4, 10**5, 10**6), shapes, strict=True):
            T, path = skewed_counts(shape, count), Path(folder, "counts.tns")
            np.savetxt(path, np.column_stack([T.coords.T + 1, T.data]), "%d %d %d %.6g")
            race(
                f"colsel tensor, .tns of {count:,} lines, ranks 20",
                colsel_command("tensor", path, "-k", "20"),
                {"`loadtxt` and `svds`, with no core or error": script(_BY_HAND, path)},
            )


def bench_first_call():
    cube = "import numpy as np; T = np.random.default_rng(0).random((30, 30, 30))\n"
    race(
        "core_id, 30³, in a new process",
        script(cube + "from colsel import tensor; tensor.core_id(T, 5)"),
        {"TensorLy tucker": script(cube + "import tensorly as tl; tl.decomposition.tucker(T, 5)")},
    )
    f = "lambda i: 1 / (1 + i.sum(1) / 31)"
    theirs = f"import teneva as t; t.cross({f}, t.rand([32] * 10, 1), e=1e-8)"
    race(
        "tt_cross, 10 variables, in a new process",
        script(f"from colsel import tensor; tensor.tt_cross({f}, [32] * 10)"),
        {"teneva cross": script(theirs)},
    )
