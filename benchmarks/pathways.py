"""Reactive flux, pathways, error bars and the Chapman-Kolmogorov test, beside deeptime."""

import tempfile

import numpy as np

from benchmarks.harness import race
from benchmarks.kinetics import LAG, deeptime_msm, villin
from colsel import gallery, plots
from colsel.markov import Chain, bootstrap, lump

SAMPLES = 200
BLOCKS = 100


def bench_villin_flux(data):
    run = villin(data)
    chain = Chain.from_trajectories(run, LAG)
    msm = deeptime_msm(run, LAG)
    source, target = lump(chain, 4).indices[:2]
    ends = chain.labels[source], chain.labels[target]
    ours = chain.reactive_flux(*ends)
    theirs = msm.reactive_flux([source], [target])
    race(
        "`pathways` with 70% of villin's reactive flux",
        lambda: ours.pathways(0.7).paths,
        {"deeptime": lambda: theirs.pathways(0.7)[0]},
        lambda paths: f"{len(paths)} paths",
    )


def bench_villin_error_bars(data):
    run = villin(data)
    chain = Chain.from_trajectories(run, LAG)

    def resample():
        rng = np.random.default_rng(0)
        blocks = np.array_split(run, BLOCKS)
        for _ in range(SAMPLES):
            msm = deeptime_msm([blocks[i] for i in rng.integers(BLOCKS, size=BLOCKS)], LAG)
        return msm

    model = lump(chain, 12)
    race(
        f"`bootstrap` of {SAMPLES}, villin, 12 sets",
        lambda: bootstrap(model, run, samples=SAMPLES),
        {"a loop over deeptime": resample},
    )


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
