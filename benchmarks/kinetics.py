"""From trajectories to a coarse model, beside deeptime.

`python -m benchmarks.kinetics DATA` compares the two coarse models of villin, for k = 3 to 12.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import race
from colsel import io
from colsel.markov import Chain, compress, lump

LAG = 50


def villin(data):
    return io.read_trajectories(next((data / "markov/hp35").iterdir()))[0]


def deeptime_msm(dtrajs, lag, sparse=False):
    from deeptime.markov import TransitionCountEstimator
    from deeptime.markov.msm import MaximumLikelihoodMSM

    counts = TransitionCountEstimator(lag, "sliding", sparse=sparse).fit_fetch(dtrajs)
    return MaximumLikelihoodMSM(sparse=sparse).fit_fetch(counts.submodel_largest())


def quietly(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def pcca(msm, k):
    return quietly(msm.pcca, k)


def bench_villin(data):
    run = villin(data)
    race(
        "`lump`, from villin's 1.5 million frames to 4 sets",
        lambda: lump(Chain.from_trajectories(run, LAG), 4).chain.transition_matrix,
        {"deeptime": lambda: pcca(deeptime_msm(run, LAG), 4).coarse_grained_transition_matrix},
        lambda matrix: f"least entry {matrix.min():.2g}",
    )


def timescales(matrix, lag):
    return -lag / np.log(np.sort(abs(np.linalg.eigvals(matrix)))[-2::-1])


def passage_times(matrix):
    """Entry [a, b] is the mean time from a to b, whatever the signs in `matrix`."""
    k, times = len(matrix), np.zeros(matrix.shape)
    for b in range(k):
        rest = np.arange(k) != b
        times[rest, b] = np.linalg.solve(np.eye(k - 1) - matrix[rest][:, rest], np.full(k - 1, LAG))
    return times


def passage_error(chain, matrix, groups):
    """The median relative error of the coarse passage times, against those between `groups`."""
    coarse, errors = passage_times(matrix), []
    filled = [(a, group) for a, group in enumerate(groups) if len(group)]
    for b, target in filled:
        times = chain.first_passage_times(chain.labels[target])
        for a, source in filled:
            if a != b:
                full = np.average(times[source], weights=chain.stationary[source])
                errors.append(abs(coarse[a, b] / full - 1))
    return np.median(errors)


def compare_on_villin(data):
    run = villin(data)
    chain, msm = Chain.from_trajectories(run, LAG), deeptime_msm(run, LAG)
    exact = chain.timescales(11)
    print("the full chain's timescales, in frames:", exact.round())
    titles = "k, method, seconds, least entry, empty, slowest timescale, worst timescale"
    print("|", " | ".join([*titles.split(", "), "passage: states", "passage: sets"]), "|")
    print("|---" * 9 + "|")
    for k in range(3, 13):
        for name in ("colsel", "PCCA+"):
            start = time.perf_counter()
            model = compress(chain, k) if name == "colsel" else pcca(msm, k)
            seconds = time.perf_counter() - start
            sets = [np.flatnonzero(model.assignments == a) for a in range(k)]
            if name == "colsel":
                matrix, centres = model.chain.transition_matrix, model.indices[:, None]
            else:
                matrix = model.coarse_grained_transition_matrix
                centres = [part[np.argsort(-chain.stationary[part])[:1]] for part in sets]
            errors = timescales(matrix, LAG) / exact[: k - 1] - 1
            print(
                f"| {k} | {name} | {seconds:.2g} | {matrix.min():.2g} | "
                f"{sum(not len(part) for part in sets)} | {abs(errors[0]):.0%} | "
                f"{abs(errors).max():.0%} | {passage_error(chain, matrix, centres):.0%} | "
                f"{passage_error(chain, matrix, sets):.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    compare_on_villin(Path(sys.argv[1]))
