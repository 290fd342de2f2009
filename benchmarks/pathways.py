"""Reactive flux, pathways, error bars and the Chapman-Kolmogorov test, beside deeptime."""

import tempfile

import numpy as np

from benchmarks.harness import race
from benchmarks.kinetics import LAG, deeptime_msm, villin
from colsel import gallery, plots
from colsel.markov import Chain, bootstrap, ck_test, lump
from colsel.plots.figures import as_png

SAMPLES = 200
BLOCKS = 100


def bench_villin_flux(data):
    run = villin(data)
    chain = Chain.from_trajectories(run, LAG)
    msm = deeptime_msm(run, LAG)
    source, target = lump(chain, 4).indices[:2]
    ends = chain.labels[source], chain.labels[target]
    race(
        "villin, reactive flux",
        lambda: chain.reactive_flux(*ends).rate * LAG,
        {"deeptime": lambda: msm.reactive_flux([source], [target]).rate},
        lambda rate: f"rate {rate:.6g} a lag",
    )
    ours = chain.reactive_flux(*ends)
    theirs = msm.reactive_flux([source], [target])
    race(
        "villin, pathways with 70% of the flux",
        lambda: ours.pathways(0.7).paths,
        {"deeptime": lambda: theirs.pathways(0.7)[0]},
        lambda paths: f"{len(paths)} paths",
    )


def bench_grid_flux():
    from deeptime.markov import reactive_flux
    from scipy import sparse

    for side in (100, 500):
        chain = gallery.landscape(side, 4)
        last = len(chain) - 1
        lag = 0.5 / chain.exit_rates.max()
        steps = sparse.csr_matrix(sparse.eye_array(len(chain)) + lag * chain.rates)

        def theirs(steps=steps, chain=chain, last=last, lag=lag):
            return reactive_flux(steps, [0], [last], chain.stationary).rate / lag

        race(
            f"{len(chain):,} states of a grid, reactive flux",
            lambda chain=chain, last=last: chain.reactive_flux(0, last).rate,
            {"deeptime, sparse": theirs} if side <= 100 else {},
            lambda rate: f"rate {rate:.6g}",
        )


def bench_villin_error_bars(data):
    from deeptime.markov import TransitionCountEstimator

    run = villin(data)
    chain = Chain.from_trajectories(run, LAG)

    def resample():
        rng = np.random.default_rng(0)
        blocks = np.array_split(run, BLOCKS)
        for _ in range(SAMPLES):
            msm = deeptime_msm([blocks[i] for i in rng.integers(BLOCKS, size=BLOCKS)], LAG)
        return msm

    for k in (4, 12):
        model = lump(chain, k)
        race(
            f"villin, bootstrap of {SAMPLES}, {k} sets",
            lambda model=model: bootstrap(model, run, samples=SAMPLES),
            {"a loop over deeptime": resample},
        )

    def count(marks, lags):
        return [TransitionCountEstimator(lag, "sliding").fit_fetch(marks) for lag in lags]

    multiples = 2 ** np.arange(8)
    race(
        "villin, ck_test at 8 lags, 12 sets",
        lambda: ck_test(model, run, multiples=multiples),
        {"deeptime's counts": lambda: count(model.transform(run).data, LAG * multiples)},
    )


def bench_villin_pictures(data):
    run = villin(data)
    model = lump(Chain.from_trajectories(run, LAG), 8)
    test = ck_test(model, run)
    race("plot_tree, villin, 8 sets", lambda: as_png(plots.plot_tree(model)))
    race("plot_populations, villin, 8 sets", lambda: as_png(plots.plot_populations(model)))
    race("plot_ck_test, villin, 8 sets", lambda: as_png(plots.plot_ck_test(test)))


def bench_report():
    for side in (100, 400):
        chain = gallery.landscape(side, 12)
        with tempfile.TemporaryDirectory() as folder:

            def report(chain=chain, path=f"{folder}/model.html"):
                plots.write_report(lump(chain, 12), path)

            race(
                f"lump and write_report, {len(chain):,} states, 12 sets",
                report,
                {"lump alone": lambda chain=chain: lump(chain, 12)},
            )
