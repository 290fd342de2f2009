"""Reactive flux against deeptime, and against exact rational arithmetic where it is stiff."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from colsel import InputError, gallery
from colsel.markov import Chain, compress, lump


def random_chain(n, seed, decades=1.0, density=0.15):
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((n, n)) < density, 1) | np.eye(n, k=1, dtype=bool)
    flux = edges * 10 ** rng.uniform(-decades, 0, (n, n))
    flux += flux.T
    return Chain.from_flux(flux, flux.sum(axis=1) * rng.uniform(2, 4, n))


def exact_solve(matrix, right):
    """Gauss-Jordan elimination on arrays of fractions."""
    work = np.column_stack([matrix, right])
    for i in range(len(work)):
        work[i] /= work[i, i]
        for j in np.flatnonzero(work[:, i]):
            if j != i:
                work[j] -= work[j, i] * work[i]
    return work[:, -1]


def exact_committor(flux, source, target):
    laplacian = np.diag(flux.sum(axis=1)) - flux
    right = np.full(len(flux), Fraction(0))
    right[target] = Fraction(1)
    laplacian[source + target] = Fraction(0)
    laplacian[source + target, source + target] = Fraction(1)
    return exact_solve(laplacian, right)


fractions = np.vectorize(Fraction, otypes=[object])


def assert_equals_deeptime(chain, source, target):
    msm = pytest.importorskip("deeptime.markov.msm").MarkovStateModel(chain.transition_matrix)
    theirs = msm.reactive_flux(source, target)
    flux = chain.reactive_flux(source, target)
    assert flux.rate * chain.lag == pytest.approx(theirs.rate, rel=1e-9)
    assert flux.total * chain.lag == pytest.approx(theirs.total_flux, rel=1e-9)
    np.testing.assert_allclose(flux.forward, theirs.forward_committor, atol=1e-12)
    np.testing.assert_allclose(flux.backward, theirs.backward_committor, atol=1e-12)
    np.testing.assert_allclose(flux.net * chain.lag, theirs.net_flux, atol=1e-14)

    paths, fluxes = flux.pathways(0.6)
    their_paths, their_fluxes = theirs.pathways(0.6)
    assert [path.tolist() for path in paths] == [path.tolist() for path in their_paths]
    np.testing.assert_allclose(fluxes * chain.lag, their_fluxes, rtol=1e-8)


@pytest.mark.parametrize(("n", "density"), [(12, 0.3), (25, 0.15), (36, 0.95)])
def test_equals_deeptime(n, density):
    steps = np.eye(n) + random_chain(n, n, density=density).rates
    assert_equals_deeptime(Chain.from_transition_matrix(steps, lag=5), [0, 3], [n - 1, n - 4])


@pytest.mark.parametrize("seed", range(6))
def test_stiff_chains_keep_their_digits(seed):
    chain = random_chain(18, seed, decades=60)
    weights = fractions(chain.flux.toarray())
    forward = exact_committor(weights, [0], [17])
    net = (weights * (forward - forward[:, None])).astype(float).clip(0)
    total = net[0].sum()

    flux = chain.reactive_flux(0, 17)
    rate = total / float(fractions(chain.stationary) @ (1 - forward))
    assert flux.rate == pytest.approx(rate, rel=1e-12, abs=0)
    np.testing.assert_allclose(flux.net, net, rtol=0, atol=1e-12 * total)
    assert flux.pathways(1).shares.sum() == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("n", [50, 5000])
def test_every_edge_of_a_stiff_line_carries_the_whole_flux(n):
    chain = gallery.birth_death(n, decades=80)
    flux = chain.reactive_flux(0, n - 1)
    assert flux.total == pytest.approx(1 / (1 / chain.flux.diagonal(1)).sum(), rel=1e-10, abs=0)
    assert sparse.issparse(flux.net) and flux.net.nnz == n - 1
    np.testing.assert_allclose(flux.net.diagonal(1), flux.total, rtol=1e-9)
    assert flux.rate == pytest.approx(1 / chain.mfpt(0, n - 1), rel=1e-10, abs=0)
    assert flux.pathways().paths[0].tolist() == list(range(n))


def test_flux_between_macrostates_is_conserved():
    chain = gallery.landscape(12, 4)
    picks = compress(chain, 4)
    flux = chain.reactive_flux(picks.labels[0], picks.labels[1])
    for model in picks, lump(chain, assignments=picks.assignments):
        between = flux.between(model) / flux.total
        assert not (between * between.T).any()
        np.testing.assert_allclose((between - between.T).sum(axis=1), [1, -1, 0, 0], atol=1e-10)
    with pytest.raises(InputError, match="chain of this flux"):
        flux.between(compress(gallery.landscape(5, 2), 2))


def test_no_more_than_the_most_pathways():
    found = gallery.landscape(12, 4).reactive_flux(0, 143).pathways(1, most=3)
    assert len(found.paths) == 3 and 0 < found.shares.sum() < 1
    assert (np.diff(found.fluxes) <= 0).all()


def test_no_flux_between_components():
    pair = np.array([[0, 1.0], [1, 0]])
    flux = Chain.from_graph(sparse.block_diag([sparse.csr_array(pair)] * 3)).reactive_flux(0, 2)
    assert flux.rate == flux.total == flux.net.nnz == 0
    assert flux.pathways().paths == ()


def test_bad_arguments():
    chain = random_chain(5, 0)
    with pytest.raises(InputError, match="state 1 is in both"):
        chain.reactive_flux([0, 1], [1, 2])
    with pytest.raises(InputError, match="target is empty"):
        chain.reactive_flux(0, [])
    with pytest.raises(InputError, match="fraction"):
        chain.reactive_flux(0, 1).pathways(90)


@pytest.mark.parametrize("n", [10, 25])
def test_driven_chains_equal_deeptime(n):
    rng = np.random.default_rng(n)
    steps = rng.random((n, n)) * (rng.random((n, n)) < 0.3) + np.roll(np.eye(n), 1, axis=1)
    chain = Chain.from_transition_matrix(steps / steps.sum(axis=1, keepdims=True), lag=2)
    assert not chain.reversible
    assert_equals_deeptime(chain, [0, 3], [n - 1, n - 4])


def test_a_fast_equilibrium_on_a_driven_cycle_passes_the_flux_on():
    rates = np.roll(np.eye(5), 1, axis=1)
    rates[[1, 2, 2, 3], [2, 1, 3, 2]] = 1e30
    flux = Chain.from_rates(rates).reactive_flux(0, 4)
    assert flux.rate == pytest.approx(1 / 4)
    np.testing.assert_allclose(flux.net, flux.total * np.eye(5, k=1), rtol=1e-12)


def test_a_source_that_empties():
    rates = [[0, 2, 0, 0], [4, 0, 1, 3], [0, 0, 0, 0], [0, 0, 0, 0]]
    chain = Chain.from_rates(rates, labels=["A", "B", "wanted", "waste"])
    both = chain.reactive_flux("A", ["wanted", "waste"])
    assert both.rate == pytest.approx(1 / 1.25)
    assert both.pathways(1).shares == pytest.approx([0.75, 0.25])
    assert chain.reactive_flux("A", "wanted").rate == pytest.approx(0.25 / 1.25)
    assert chain.reactive_flux("wanted", "A").rate == 0
