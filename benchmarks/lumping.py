"""Macrostates as sets, beside PCCA+, pyGPCCA and msmhelper's Hummer-Szabo projection.

`python -m benchmarks.lumping DATA` compares the coarse models of villin, and shows the error on
other chains.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import race
from benchmarks.kinetics import LAG, quietly, timescales, villin
from colsel import gallery, io
from colsel.markov import Chain, compress, lump, relaxation


def pcca(matrix, stationary, k):
    from deeptime.markov import pcca

    model = quietly(pcca, matrix, k, stationary)
    return model.coarse_grained_transition_matrix, model.assignments


def gpcca(matrix, stationary, k):
    from pygpcca import GPCCA

    model = quietly(GPCCA(matrix, stationary, z="LR", method="brandts").optimize, k)
    return model.coarse_grained_transition_matrix, model.macrostate_assignment


def sets_of(model):
    return model.chain.transition_matrix, model.assignments


def dense_chain(n, wells):
    """A walk among clouds of points, in which every state reaches every other."""
    rng = np.random.default_rng(0)
    points = np.repeat(rng.uniform(-6, 6, (wells, 2)), n // wells, axis=0)
    points += rng.normal(0, 0.5, points.shape)
    weights = np.exp(-2 * cdist(points, points))
    return Chain.from_transition_matrix(weights / weights.sum(axis=1, keepdims=True))


def bench_dense():
    chain = dense_chain(1000, 10)
    matrix = chain.transition_matrix
    peers = {"deeptime's PCCA+": lambda: pcca(matrix, chain.stationary, 10)}
    if find_spec("pygpcca"):
        peers["pyGPCCA"] = lambda: gpcca(matrix, chain.stationary, 10)
    race(
        "`lump`, a dense chain of 1,000 states, to 10 sets",
        lambda: sets_of(lump(Chain.from_transition_matrix(matrix), 10)),
        peers,
        lambda found: f"least entry {found[0].min():.2g}",
    )


def bench_large():
    chains = {
        "a 2-D grid": lambda: gallery.landscape(320, 8),
        "a 3-D grid": lambda: gallery.landscape(50, 8, dimensions=3),
        "an RNA": lambda: gallery.folding_chain(window=19.5),
        "a larger 2-D grid": lambda: gallery.landscape(1000, 8),
    }
    for name, make in chains.items():
        chain = make()
        race(
            f"{name} of {len(chain):,} states, to 20 sets",
            lambda chain=chain: lump(chain, 20),
            {"colsel's compress": lambda chain=chain: compress(chain, 20, rng=0)},
        )


def bench_relaxation():
    for chain, k in (dense_chain(1000, 10), 10), (gallery.landscape(320, 8), 20):
        model = lump(chain, k)
        race(
            f"relaxation of {k} sets of {len(chain):,} states",
            lambda model=model: relaxation(model),
            {"the lump itself": lambda chain=chain, k=k: lump(chain, k)},
        )


def population_error(chain, matrix, assignments):
    """`Lumping.error` for any coarse transition matrix, from the first step on."""
    member = np.eye(len(matrix))[assignments]
    joint = member.T * chain.stationary
    coarse = np.diag(joint.sum(axis=1))
    step = chain.transition_matrix
    worst = 0.0
    for _ in range(int(3 * chain.timescales()[0] / chain.lag)):
        joint = joint @ step
        coarse = coarse @ matrix
        worst = max(worst, abs(joint @ member - coarse).sum() / 2)
    return worst


def hummer_szabo(run, model):
    """msmhelper's rates for the sets of `model`. It finds no sets of its own."""
    from msmhelper import LumpedStateTraj

    lumped = LumpedStateTraj(np.asarray(model.transform(run)), run)
    return lumped.estimate_markov_model(LAG)[0], model.assignments


def compare_on_villin(run):
    chain = Chain.from_trajectories(run, LAG)
    matrix = chain.transition_matrix.toarray()
    exact = chain.timescales(11)
    methods = {
        "`lump`": lambda k: sets_of(lump(chain, k)),
        "`compress`": lambda k: sets_of(compress(chain, k)),
        "PCCA+": lambda k: pcca(matrix, chain.stationary, k),
    }
    if find_spec("pygpcca"):
        methods["pyGPCCA"] = lambda k: gpcca(matrix, chain.stationary, k)
    if find_spec("msmhelper"):
        methods["msmhelper"] = lambda k: hummer_szabo(run, lump(chain, k))
    print("| k | method | least probability | least population | three slowest | sum | error |")
    print("|---" * 7 + "|")
    for k in (4, 12):
        for name, method in methods.items():
            coarse, assignments = method(k)
            least = np.bincount(assignments, chain.stationary, k).min()
            ratios = timescales(coarse, LAG) / exact[: k - 1]
            slowest = ", ".join(f"{ratio:.2f}" for ratio in ratios[:3])
            kept = np.average(ratios, weights=exact[: k - 1])
            print(
                f"| {k} | {name} | {coarse.min():.2g} | {least:.2g} | {slowest} | {kept:.2f} | "
                f"{population_error(chain, coarse, assignments):.3f} |",
                flush=True,
            )


def errors_on_chains(data, run):
    folder = data / "markov"
    chains = {
        "villin, lag 50": Chain.from_trajectories(run, LAG),
        "LJ13, kT = 0.15": io.read_pathsample(folder / "LJ13", 0.15),
        "LJ38, kT = 0.15": io.read_pathsample(folder / "LJ38_4k", 0.15).largest_component(),
        "nine communities": io.read_pathsample(folder / "model_9community", 1.0),
        "an RNA of 33 bases": gallery.folding_chain(window=14.0),
        "six wells on a grid": gallery.landscape(30, 6),
    }
    print("| chain | states | chosen k | worst error | most set aside | least sum, with no floor |")
    print("|---" * 6 + "|")
    for name, chain in chains.items():
        models = [lump(chain, k) for k in range(2, 13)]
        exact = np.cumsum(chain.timescales(11))
        kept = [
            lump(chain, k, min_population=0).chain.timescales(k - 1).sum() / exact[k - 2]
            for k in range(4, 13)
        ]
        print(
            f"| {name} | {len(chain):,} | {len(lump(chain).chain)} | "
            f"{max(model.error for model in models):.2g} | "
            f"{max(model.set_aside for model in models):.2g} | {min(kept):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    DATA = Path(sys.argv[1])
    RUN = villin(DATA)
    compare_on_villin(RUN)
    errors_on_chains(DATA, RUN)
