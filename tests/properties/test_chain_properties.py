"""Whatever the chain, solver and request, `compress` reports what it did, and its bounds hold."""

import numpy as np
import pytest
from scipy.linalg import expm

from colsel.markov import compress
from tests.markov import reference
from tests.properties import awkward
from tests.properties.awkward import one_of


@pytest.mark.parametrize("seed", range(60))
def test_compress(seed):
    rng = np.random.default_rng(seed)
    n, decades = one_of(rng, [2, 3, 7, 15, 24]), one_of(rng, [0, 2, 2, 8, 20])
    lag, route = one_of(rng, [None, None, 10]), one_of(rng, ["dense", "dense", "sparse"])
    chain = reference.random_chain(n, decades, seed, one_of(rng, [0, 0.2, 1]), lag)
    options = awkward.request(rng, n, float) | {"weights": one_of(rng, [None, None, "population"])}
    print(n, decades, lag, route, options)
    model = compress(reference.on_route(chain, route), **options)
    picks, pi = model.indices.tolist(), chain.stationary
    include = list(options.get("include", []))
    assert picks[: len(include)] == include and not set(options.get("exclude", [])) & set(picks)
    assert len(set(picks)) == len(picks)
    assert len(picks) == options["k"] or options["tol"] is not None, f"{len(picks)} picks"

    K = reference.inverse(chain, picks) * np.sqrt(np.outer(pi, pi))
    assert model.error == pytest.approx(K.trace(), rel=1e-9, abs=0)
    assert model.spectral_error == pytest.approx(np.linalg.eigvalsh(K)[-1], rel=1e-3, abs=0)
    assert model.errors[-1] == pytest.approx(model.error, rel=1e-6, abs=0)
    if model.stop_reason == "tol" and options["weights"] is None:
        assert model.error <= options["tol"] * model.errors[0] * (1 + 1e-6)
    assert model.committors.min() >= 0 and np.allclose(model.committors.sum(axis=1), 1)
    if len(picks) > 1:
        a, b = picks[:2]
        passage = reference.inverse(chain, [b])[a] @ pi
        assert model.chain.mfpt(a, b) == pytest.approx(passage, rel=1e-9, abs=0)
    if decades > 2 or len(picks) == 1:
        return

    slow = 1 / np.linalg.eigvalsh(reference.generator(chain))[1 : len(picks)]
    implied = -lag / np.log1p(-lag / slow[slow > 1.001 * lag]) if lag else slow
    lower, upper = (ends[: len(implied)] for ends in model.timescale_bounds(len(slow)))
    assert np.all(lower <= implied * (1 + 1e-8)) and np.all(implied <= upper * (1 + 1e-8))
    rates, start = -reference.laplacian(chain) / pi[:, None], int(rng.integers(n))
    for t in slow[0] * np.array([0.1, 1, 10]):
        if lag:
            t = lag * (steps := int(t / lag) + 1)
        exact = np.linalg.matrix_power(np.eye(n) + lag * rates, steps) if lag else expm(t * rates)
        for kind in ("induced", "projective"):
            gap = abs(model.propagate(start, [t], kind=kind)[0] - exact[start]).sum()
            assert gap <= model.bound(t, p0=start, kind=kind) + 1e-8
