"""The brackets on the timescales from the larger span."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh

from colsel import gallery
from colsel.markov import compress
from tests.markov import reference
from tests.markov.reference import ROUTES, on_route, random_chain


@pytest.mark.parametrize("route", ROUTES)
def test_lower_brackets_are_those_of_the_larger_span(route):
    chain = random_chain(40, 1.0, density=0.05)
    model = compress(on_route(chain, route), 4, rng=0)
    loads = chain.stationary[:, None] * model.committors
    green = reference.inverse(chain, model.indices)
    span = np.c_[
        model.committors, green @ (loads / loads.sum(axis=0)) @ (np.eye(4) - np.eye(4, k=-1))[:, :3]
    ]
    rates = eigh(span.T @ reference.laplacian(chain) @ span, span.T * chain.stationary @ span)[0]
    lower, upper = model.timescale_bounds()
    assert_allclose(lower, 1 / rates[1:4], rtol=1e-3)
    assert (chain.timescales(3) <= upper).all()
    assert upper[0] - lower[0] < model.spectral_error / 2


@pytest.mark.parametrize("decades", [2, 12, 60])
@pytest.mark.parametrize("seed", range(4))
def test_brackets_hold_at_any_stiffness(decades, seed):
    for chain in (
        random_chain(25, decades, seed),
        gallery.birth_death(25, decades=decades, rng=seed),
    ):
        true = chain.timescales(12)
        for weights in None, "population":
            lower, upper = compress(chain, 3 + 2 * seed, weights=weights).timescale_bounds(12)
            assert (lower <= true * (1 + 1e-8)).all() and (true <= upper * (1 + 1e-8)).all()


def test_the_summary_advises_no_option_that_was_given():
    chain = gallery.birth_death(30, decades=60)
    assert 'weights="population"' in str(compress(chain, 12))
    weighted = str(compress(chain, 12, weights="population"))
    assert "almost no population" in weighted and "weights=" not in weighted
    assert "the induced chain has" in weighted and "not those of sets" in weighted
