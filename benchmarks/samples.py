"""Representative samples beside facility location; streams; and going on from earlier picks."""

from functools import partial

import numpy as np
from sklearn.svm import SVC

import colsel
from benchmarks.harness import race
from colsel.estimators import SampleSelector


def _ours(X, k):
    return SampleSelector(k).fit(X).indices_


def _facility_location(X, k):
    from apricot import FacilityLocationSelection

    return FacilityLocationSelection(k).fit(X).ranking


def bench_labelling(data):
    """The time is that on all 10,000 images. The accuracy is the mean of 10 splits of them."""
    from examples.feature_selection import mnist

    X, y = mnist(data)

    def accuracy(select, _):
        scores = []
        for seed in range(10):
            pool, test = np.split(np.random.default_rng(seed).permutation(len(X)), [8000])
            picks = pool[select(X[pool], 200)]
            scores.append(SVC().fit(X[picks], y[picks]).score(X[test], y[test]))
        return f"SVC accuracy {np.mean(scores):.1%}"

    race(
        "`SampleSelector`, 200 of 10,000 MNIST images",
        partial(_ours, X, 200),
        {"apricot": partial(_facility_location, X, 200)},
        partial(accuracy, _ours),
        partial(accuracy, _facility_location),
    )


def bench_going_on():
    X = np.random.default_rng(0).normal(size=(100_000, 10))
    matrices = {
        "a kernel of 100,000 points": colsel.Kernel(X),
        "a stored matrix of 10,000": colsel.Kernel(X[:10_000]).to_dense(),
    }
    for name, K in matrices.items():
        race(
            f"10 picks more after 1,000, {name}",
            partial(colsel.nystrom, K, 1010, include=colsel.nystrom(K, 1000)),
            {"starting again": partial(colsel.nystrom, K, 1010)},
            lambda result: f"error {result.error:.5f}",
        )
