"""The time to an error, whatever number of landmarks it takes.

`python -m benchmarks.equal_error DATA PICTURE` draws error against time.
"""

import sys
from functools import partial
from pathlib import Path

import colsel
from benchmarks.harness import measure, race
from benchmarks.nystrom import casp, error

GAMMAS = {"1/18": 1 / 18, "0.5": 0.5}


def uniform(X, gamma, k):
    from sklearn.kernel_approximation import Nystroem

    return Nystroem(gamma=gamma, n_components=k, random_state=0).fit_transform(X)


def selected(X, gamma, k=None, **options):
    return colsel.nystrom(colsel.Kernel(X, gamma=gamma), k, rng=0, **options).factor


def verdict(factor):
    return f"{error(factor):.3g} at k = {factor.shape[1]:,}"


def bench_uniform(data):
    """colsel is given, as `tol`, the error that 2,000 uniform landmarks leave."""
    X = casp(data)
    for name, gamma in GAMMAS.items():
        theirs = partial(uniform, X, gamma, 2000)
        ours = partial(selected, X, gamma, tol=error(theirs()))
        job = f"`nystrom(tol=…)`, all CASP, gamma {name}"
        race(job, ours, {"scikit-learn `Nystroem`": theirs}, verdict)


def draw(data, picture):
    from matplotlib.figure import Figure

    X = casp(data)
    methods = {
        "colsel": selected,
        "randomly pivoted Cholesky, in colsel": partial(selected, method="rpcholesky"),
        "scikit-learn Nystroem": uniform,
    }
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (name, gamma) in zip(figure.subplots(1, 2), GAMMAS.items(), strict=True):
        for label, method in methods.items():
            points = [measure(partial(method, X, gamma, k), error) for k in (100, 250, 600, 1500)]
            seconds, _, errors = zip(*points, strict=True)
            axes.loglog(seconds, errors, "o-", label=label)
        axes.set(title=f"gamma {name}", xlabel="seconds", ylabel="relative trace error")
    axes.legend()
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    draw(Path(sys.argv[1]), sys.argv[2])
