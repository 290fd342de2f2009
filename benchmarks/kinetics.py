"""From trajectories to a coarse model, beside deeptime.

`python -m benchmarks.kinetics DATA` compares the two coarse models of villin, for k = 3 to 12.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import race
from colsel import gallery, io
from colsel.markov import Chain, compress, implied_timescales, learn_kinetics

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


def race_to_model(job, dtrajs, lag, k):
    race(
        f"{job}, to {k} states",
        lambda: compress(Chain.from_trajectories(dtrajs, lag), k).chain.transition_matrix,
        {
            "deeptime with PCCA+": lambda: (
                pcca(deeptime_msm(dtrajs, lag), k).coarse_grained_transition_matrix
            )
        },
        lambda matrix: f"least entry {matrix.min():.2g}",
    )


def bench_villin(data):
    run = villin(data)
    for k in (3, 12):
        race_to_model("villin, 1.5M frames", run, LAG, k)
    lags = [5, 10, 20, 50, 100]
    race(
        "villin, implied timescales at 5 lags",
        lambda: implied_timescales(run, lags).timescales,
        {"deeptime": lambda: np.array([deeptime_msm(run, lag).timescales(3) for lag in lags])},
        lambda timescales: timescales[-1, 0],
    )


def bench_features():
    from deeptime.clustering import ClusterModel, KMeans
    from deeptime.decomposition import TICA

    rng = np.random.default_rng(0)
    for frames, features, cells in (
        (20_000, 4, 70),
        (200_000, 30, 200),
        (2000, 2, 22),
        (20_000, 500, 70),
    ):
        states = gallery.landscape(20, 3, depth=6).simulate(frames, dt=0.01, rng=0)
        slow = gallery.grid_points(20)[states] @ rng.normal(size=(2, features))
        X = slow + 0.05 * rng.normal(size=slow.shape)

        def theirs(X=X, cells=cells):
            embedded = TICA(5, dim=2).fit_fetch(X).transform(X)
            clusters = KMeans(cells, max_iter=12, fixed_seed=0)
            run = quietly(clusters.fit_fetch, embedded[:: -(-len(X) // (100 * cells))]).transform(
                embedded
            )
            return pcca(deeptime_msm(run, 5), 3).coarse_grained_transition_matrix

        def ours(X=X, cells=cells):
            kinetics = learn_kinetics(X, 3, lag=5, dim=2, cells=cells, rng=0)
            return kinetics.model.chain.transition_matrix

        race(
            f"{frames:,} frames of {features} features, to 3 states",
            ours,
            {"deeptime: TICA, k-means, PCCA+": theirs},
            lambda matrix: f"slowest timescale {timescales(matrix, 5)[0]:.0f}",
        )
        kinetics = learn_kinetics(X, 3, lag=5, dim=2, cells=cells, rng=0)
        tica, cell = TICA(5, dim=2).fit_fetch(X), ClusterModel(kinetics.centers)
        race(
            f"Kinetics.assign, {frames:,} frames of {features} features",
            lambda X=X, kinetics=kinetics: kinetics.assign(X),
            {"deeptime": lambda X=X, tica=tica, cell=cell: cell.transform(tica.transform(X))},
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
