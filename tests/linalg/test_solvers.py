import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from colsel import NumericalError, gallery
from colsel.linalg.laplacian import Laplacian, conjugate_gradients, ordering
from colsel.markov import Chain
from tests.markov import reference
from tests.markov.reference import ROUTES, on_route, random_chain

GROUND = np.array([1, 7])


@pytest.mark.parametrize("route", ["dense", "sparse"])
@pytest.mark.parametrize(("density", "decades"), [(0, 80), (0.05, 40), (0.9, 1), (0.9, 30)])
def test_elimination_keeps_every_entry(route, density, decades):
    chain = random_chain(45, decades, density=density)
    solver = on_route(chain, route).laplacian.grounded(GROUND)
    expected = reference.inverse(chain, GROUND)
    assert_allclose(solver.solve(np.eye(45)), expected, rtol=1e-12)
    assert_allclose(solver.diagonal, expected.diagonal(), rtol=1e-12)


def with_hub(n):
    flux = random_chain(n, density=0.002).flux.toarray()
    flux[0, 1:] = flux[1:, 0] = 0.01
    return Chain.from_graph(flux)


@pytest.mark.parametrize(
    "chain",
    [gallery.landscape(9, dimensions=3), random_chain(500, 12, density=0.01), with_hub(400)],
    ids=["large supernodes", "random", "hub"],
)
def test_solvers_agree(chain):
    right = np.random.default_rng(0).random((len(chain), 11))
    first, second, third = (on_route(chain, route).laplacian.grounded(GROUND) for route in ROUTES)
    assert_allclose(second.diagonal, first.diagonal, rtol=1e-11)
    assert_allclose(second.solve(right), first.solve(right), rtol=1e-11)
    assert_allclose(third.solve(right, 1e-9, 1e-12), first.solve(right), rtol=1e-7)


def test_the_solver_follows_the_fill():
    rng = np.random.default_rng(0)
    pairs = rng.integers(8000, size=(2, 60000))
    expander = sparse.coo_array((np.ones(60000), pairs), (8000, 8000))
    assert not Chain.from_graph(expander + expander.T).laplacian.exact
    assert gallery.landscape(90).laplacian.exact
    assert gallery.star(20000).laplacian.exact
    assert ordering.analyse(gallery.landscape(30).flux, 1e4, 1e9) is None


def test_edge_noise_has_the_laplacian_as_covariance():
    chain = random_chain(9, 1)
    graph, leak = chain.laplacian.cut(GROUND)
    noise = conjugate_gradients.edge_noise(graph, leak, 8000, np.random.default_rng(0))
    expected = reference.laplacian(chain)
    expected[GROUND] = expected[:, GROUND] = 0
    assert_allclose(noise @ noise.T / 8000, expected, atol=0.06 * expected.max())


def test_an_unconverged_solve_is_an_error_and_elimination_takes_over(monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "_MAX_STEPS", 1)
    chain = gallery.landscape(41)
    with pytest.raises(NumericalError, match="conjugate gradients"):
        on_route(chain, "iterative").mfpt(0, 5)
    expected, laplacian = chain.mfpt(0, 5), Laplacian(chain.flux)
    laplacian.pattern = None
    vars(chain)["laplacian"] = laplacian
    assert chain.mfpt(0, 5) == pytest.approx(expected)
