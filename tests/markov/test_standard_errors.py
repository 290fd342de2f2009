"""The standard errors of the iterative solver's estimates cover the exact figures."""

import numpy as np

from colsel.markov import compress, project
from tests.markov.reference import on_route, random_chain


def test_standard_errors_cover():
    scores = []
    for seed in range(20):
        chain = random_chain(200, 1 + seed % 4, seed, density=0.03)
        rough = on_route(chain, "iterative")
        model = compress(rough, 4, rng=seed)
        basis = np.random.default_rng(seed).normal(size=(200, 2))
        exact = compress(chain, 4, include=model.labels)
        row = []
        for found, true in (model, exact), (project(rough, basis), project(chain, basis)):
            for name in "error", "spectral_error":
                estimate = getattr(found, name)
                row.append(abs(estimate - getattr(true, name)) / estimate.standard_error)
        scores.append(row)
    assert (np.mean(np.array(scores) < 2, axis=0) >= 0.8).all()
    assert np.max(scores) < 4
