import dataclasses
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, expm

from colsel import Estimate, InputError, gallery
from colsel.markov import Chain, compress, project
from colsel.selection import registry
from tests.markov import reference
from tests.markov.reference import ROUTES, on_route, random_chain

CHAIN = random_chain(14)
WELLS = gallery.landscape(24, 5)


def assert_valid(model):
    k, rates = len(model.indices), model.chain.rates
    assert model.committors.min() >= 0
    assert_allclose(model.committors.sum(axis=1), 1)
    assert_array_equal(model.assignments[model.indices], np.arange(k))
    assert (rates[~np.eye(k, dtype=bool)] >= 0).all() and model.chain.stationary.min() > 0
    assert (model.chain.flux != model.chain.flux.T).nnz == 0


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(4))
def test_picks_are_greedy(route, seed):
    chain = random_chain(14, 3, seed)
    model = compress(on_route(chain, route), 6, rng=0)
    assert list(model.indices) == reference.greedy(chain, 6)
    expected = [reference.error(chain, model.indices[: i + 1]) for i in range(6)]
    assert_allclose(model.errors, expected, rtol=1e-3 if route == "iterative" else 1e-9)


@pytest.mark.parametrize("route", ["dense", "sparse"])
@pytest.mark.parametrize("decades", [1, 15, 40])
@pytest.mark.parametrize("k", [1, 5, 16])
def test_every_entry_is_right_at_any_stiffness(route, decades, k):
    chain = random_chain(17, decades, seed=k)
    model = compress(on_route(chain, route), k)
    picks, pi, flux = model.indices, chain.stationary, chain.flux.toarray()
    G = reference.inverse(chain, picks)
    Q = G @ flux[:, picks] + np.eye(17)[:, picks]
    assert_valid(model)
    assert model.error == pytest.approx(pi @ G.diagonal(), rel=1e-11, abs=0)
    assert_allclose(model.spectral_error, np.linalg.norm(np.sqrt(np.outer(pi, pi)) * G, 2), 1e-9)
    assert_allclose(model.committors, Q, rtol=1e-11)
    moves = ~np.eye(k, dtype=bool)
    assert_allclose(model.chain.rates[moves], (flux[picks] @ Q / (pi @ Q)[:, None])[moves], 1e-11)
    passage = reference.inverse(chain, picks[-1:]) @ pi
    assert_allclose(model.chain.first_passage_times(picks[-1]), passage[picks], rtol=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_picks_are_greedy_on_stiff_chains(seed):
    chain = random_chain(9, 40, seed)
    model = compress(chain, 7)
    for i, error in enumerate(model.errors):
        grounds = [[*model.indices[:i], j] for j in np.setdiff1d(range(9), model.indices[:i])]
        best = min(chain.stationary @ reference.inverse(chain, J).diagonal() for J in grounds)
        assert error == pytest.approx(best, rel=1e-3, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_guarantee_against_the_best_subset(seed):
    chain = random_chain(9, seed=seed)
    errors = compress(chain, 5).errors
    for s in range(1, 5):
        best = min(reference.error(chain, J) for J in combinations(range(9), s))
        assert errors[-1] - best <= (1 - 1 / s) ** 4 * (errors[0] - best) + 1e-12


def symmetrized_propagator(source, chain, t, **options):
    root = np.sqrt(chain.stationary)
    return root[:, None] * [source.propagate(x, t, **options) for x in range(len(chain))] / root


def periodic_walk(n):
    return Chain.from_transition_matrix((np.roll(np.eye(n), 1, 0) + np.roll(np.eye(n), 1, 1)) / 2)


@pytest.mark.parametrize(
    "chain",
    [CHAIN, random_chain(14, 4, 1), random_chain(14, lag=3), periodic_walk(12), periodic_walk(9)],
)
@pytest.mark.parametrize("k", [2, 8])
def test_bounds_cover_what_propagate_returns(chain, k):
    model, L = compress(chain, k), reference.generator(chain)
    for t in model.error * np.array([0.1, 3, 30, 1000]):
        if chain.lag:
            t = chain.lag * (steps := int(np.ceil(t / chain.lag)))
        P = (
            np.linalg.matrix_power(np.eye(len(L)) - chain.lag * L, steps)
            if chain.lag
            else expm(-t * L)
        )
        for kind in "induced", "projective":
            gap = P - symmetrized_propagator(model, chain, t, kind=kind)
            assert np.linalg.norm(gap, "nuc") <= model.bound(t, kind=kind)
            miss = abs(chain.propagate(3, t) - model.propagate(3, t, kind)).sum()
            assert miss <= model.bound(t, 3, kind)
        assert np.linalg.norm(gap, 2) <= model.bound(t, kind=kind, norm="spectral")
    lower, upper = model.timescale_bounds(len(chain) - 1)
    exact = np.minimum(chain.timescales(len(chain) - 1), 1e12)
    assert (lower <= exact * (1 + 1e-9)).all() and (exact <= upper * (1 + 1e-9)).all()


def test_the_two_models_follow_their_definitions():
    model, L, t = compress(CHAIN, 4), reference.generator(CHAIN), 0.7
    C = np.sqrt(CHAIN.stationary)[:, None] * model.committors / np.sqrt(model.chain.stationary)
    for kind, V in ("induced", C), ("projective", np.linalg.qr(C)[0]):
        expected = V @ expm(-t * V.T @ L @ V) @ V.T
        assert_allclose(symmetrized_propagator(model, CHAIN, t, kind=kind), expected, atol=1e-12)
    assert model.bound(t) == pytest.approx((3 * 3**0.5 / 2 + 8) / np.pi * model.error / t)
    assert_allclose(model.lift(model.restrict(CHAIN.stationary)), CHAIN.stationary)


def test_brackets_on_a_stiff_chain():
    chain = gallery.birth_death(30, decades=80)
    brackets, exact = compress(chain, 20).timescale_bounds(), chain.timescales(19)
    assert (brackets.lower <= exact * (1 + 1e-6)).all() and (
        exact <= brackets.upper * (1 + 1e-6)
    ).all()
    assert brackets.resolved[:10].all()


@pytest.mark.parametrize("route", ROUTES)
def test_projection_on_a_basis(route):
    basis, root = np.random.default_rng(0).normal(size=(14, 3)), np.sqrt(CHAIN.stationary)[:, None]
    model = project(on_route(CHAIN, route), np.c_[basis, 2 * basis[:, 0] + 1])
    L, V = reference.generator(CHAIN), np.linalg.qr(np.c_[root, root * basis])[0]
    gap = np.linalg.pinv(L, 1e-12) - V @ np.linalg.pinv(V.T @ L @ V, 1e-12) @ V.T
    assert_allclose(
        [model.error, model.spectral_error], [gap.trace(), np.linalg.norm(gap, 2)], 1e-6
    )
    reduced = symmetrized_propagator(model, CHAIN, 2.0)
    assert_allclose(reduced, V @ expm(-2 * V.T @ L @ V) @ V.T, atol=1e-12)
    assert np.linalg.norm(expm(-2 * L) - reduced, "nuc") <= model.bound(2.0)
    assert project(CHAIN, root * basis, symmetrized=True).error == pytest.approx(model.error)
    assert project(CHAIN, np.ones(14)).error == pytest.approx(np.linalg.pinv(L, 1e-12).trace())


@pytest.mark.parametrize("route", ["sparse", "iterative"])
def test_sketched_scores(route):
    chain = on_route(WELLS, route)
    model = compress(chain, 12, scores="sketched", rng=0)
    exact = compress(WELLS, 12, include=model.labels)
    assert_valid(model)
    assert exact.error < 1.02 * compress(WELLS, 12).error
    assert_allclose(model.chain.rates, exact.chain.rates, rtol=1e-5, atol=1e-14)
    assert_array_equal(model.indices, compress(chain, 12, scores="sketched", rng=0).indices)
    if route == "iterative":
        assert isinstance(model.bound(1.0), Estimate) and "estimated" in repr(model.bound([1.0]))
        assert abs(model.error - exact.error) < 4 * model.error.standard_error < 0.1 * exact.error
        assert (
            abs(model.spectral_error - exact.spectral_error) < model.spectral_error.standard_error
        )
        assert "estimated" in model.summary()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_unit_of_time_does_not_matter(route, scale):
    scaled = on_route(dataclasses.replace(CHAIN, flux=CHAIN.flux * scale), route)
    model, plain = compress(scaled, 5, refine=True, rng=0), compress(CHAIN, 5, refine=True)
    assert_array_equal(model.indices, plain.indices)
    assert model.error * scale == pytest.approx(plain.error, rel=1e-3)
    assert_allclose(model.timescale_bounds().lower * scale, plain.timescale_bounds().lower, 1e-6)


@pytest.mark.parametrize("weights", [None, "population"])
@pytest.mark.parametrize("include", [(), [3]])
def test_tol_and_timescale_stop_at_the_first_pick_that_suffices(weights, include):
    options = {"weights": weights, "include": include}
    model = compress(WELLS, tol=0.1, **options)
    assert model.errors[-1] <= 0.1 * compress(WELLS, 1, weights=weights).error < model.errors[-2]
    assert model.stop_reason == "tol"
    assert compress(WELLS, 2, tol=1e-3, **options).stop_reason == "k"
    slow = WELLS.timescales(4)[-1]
    model = compress(WELLS, timescale=slow, **options)
    assert model.timescale_bounds(4).resolved.all()
    assert compress(WELLS, len(model.indices) - 1, **options).spectral_error > slow / 5


def test_weights_change_the_picks_but_not_the_meaning_of_the_error():
    weights = np.random.default_rng(0).random(14) * (np.arange(14) % 2)
    for given, omega in (weights, weights), ("population", CHAIN.stationary):
        model = compress(CHAIN, 4, weights=given)
        assert list(model.indices) == reference.greedy(CHAIN, 4, omega * CHAIN.stationary)
        assert model.error == pytest.approx(reference.error(CHAIN, model.indices))


def test_the_summary_warns_of_empty_traps():
    flux = np.diag([1e-30, 1, 1, 1e-30], 1)
    chain = Chain.from_flux(flux + flux.T, [1e-20, 1, 1, 1, 1e-20])
    assert "almost no population" in str(compress(chain, 3))
    assert "almost no population" not in str(compress(chain, 3, weights="population"))
    assert "4 of the 4 slowest timescales are resolved" in str(compress(WELLS, 5))


@pytest.mark.parametrize("refine", [False, True])
def test_include_and_exclude_go_by_label(refine):
    chain = dataclasses.replace(CHAIN, labels=np.arange(100, 114))
    banned = compress(CHAIN, 3, include=[9, 2]).indices[-1]
    model = compress(chain, 5, include=[109, 102], exclude=100 + banned, refine=refine)
    assert list(model.labels[:2]) == [109, 102] and banned not in model.indices
    assert refine or list(model.indices) == reference.greedy(CHAIN, 5, None, [9, 2], [banned])


@pytest.mark.parametrize("route", ROUTES)
def test_refine_leaves_no_swap_that_helps(route):
    line = Chain.from_graph(np.eye(13, k=1) + np.eye(13, k=-1), np.linspace(1, 1.1, 13))
    model = compress(on_route(line, route), 2, refine=True, rng=0)
    picks, error = list(model.indices), reference.error(line, model.indices)
    assert error < 0.9 * compress(line, 2).error
    swaps = [[picks[a], j] for a in range(2) for j in range(13)]
    assert error <= min(reference.error(line, J) for J in swaps) * (1 + 1e-9)
    assert reference.error(line, picks[:1]) <= reference.error(line, picks[1:])


@pytest.mark.parametrize("route", ["dense", "iterative"])
@pytest.mark.parametrize("method", registry.names())
def test_every_rule_gives_a_valid_chain(route, method):
    chain = random_chain(30, 8 if route == "iterative" else 30)
    model = compress(on_route(chain, route), 9, method=method, rng=0)
    assert len(set(model.indices)) == 9
    assert_valid(model)


@pytest.mark.parametrize("method", ["diagonal", "rpcholesky", "uniform"])
def test_rivals_miss_the_hub_of_a_star(method):
    star = gallery.star()
    assert compress(star, 1).indices[0] == 0
    assert compress(star, 1, method=method, rng=0).error > 1.9 * compress(star, 1).error


@pytest.mark.parametrize("route", ROUTES)
def test_each_component_gets_a_pick(route):
    chain = on_route(Chain.from_rates(block_diag(CHAIN.rates, 0, random_chain(5).rates)), route)
    with pytest.raises(InputError, match=r"3 components.*largest_component\(\)"):
        compress(chain, 2)
    model = compress(chain, 6, rng=0)
    assert len(set(chain.components[model.indices[:3]])) == 3
    assert list(model.indices) == reference.greedy(chain, 6, start=model.indices[:3])
    assert np.isinf(model.errors[:2]).all() and np.isinf(model.timescale_bounds().lower[:2]).all()
    assert model.chain.mfpt(*model.labels[:2]) == np.inf
    for kind in "induced", "projective":
        assert_allclose(model.propagate(0, 1e9, kind), chain.propagate(0, 1e9), atol=1e-7)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [1, 6])
def test_picking_every_state_is_exact(route, n):
    chain = on_route(random_chain(n), route)
    for model in compress(chain, n, refine=True), compress(chain, tol=0):
        assert model.error == model.spectral_error == 0
        assert_allclose(model.chain.rates, chain.rates[np.ix_(model.indices, model.indices)])
        assert f"{n} of {n}" in str(model)


def test_the_marked_process():
    chain = dataclasses.replace(random_chain(6, 0.5, lag=1), labels=np.array(list("abcdef")))
    model = compress(chain, 2, include=["e", "b"])
    marks = model.transform(["a", "b", "c", "?", "a", "e", "f"])
    assert marks.tolist() == [None, 1, 1, None, 1, 0, 0] and marks.data.min() >= 0
    assert [part.tolist() for part in model.transform([["a"], ["e"]])] == [[None], [0]]
    marks = model.transform(chain.simulate(200_000, rng=0)).compressed()
    flux = np.bincount(2 * marks[:-1] + marks[1:]).reshape(2, 2) / len(marks)
    assert_allclose(
        flux, model.chain.stationary[:, None] * model.chain.transition_matrix, rtol=0.05
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give k"),
        ({"k": 15}, "more than the 14 states"),
        ({"k": 0}, "positive integer"),
        ({"k": 1, "include": [0, 1]}, "counts them too"),
        ({"k": 2, "include": 3, "exclude": [3]}, "both"),
        ({"k": 2, "include": [14]}, "not a state"),
        ({"k": 2, "exclude": range(13)}, "only 1"),
        ({"k": 1, "method": "best"}, "not known"),
        ({"k": 1, "scores": "sampled"}, "scores must be"),
        ({"k": 2, "weights": -np.ones(14)}, "negative"),
        ({"k": 2, "weights": "mass"}, "population"),
        ({"timescale": -1}, "positive"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(InputError, match=message):
        compress(CHAIN, **options)


def test_threads_can_share_a_chain():
    chain = on_route(WELLS, "iterative")
    with ThreadPoolExecutor(3) as pool:
        first, *rest = pool.map(lambda _: compress(chain, 4, rng=0).indices, range(3))
    assert all(np.array_equal(first, other) for other in rest)


def test_nearly_dependent_committors_do_not_overstate_a_timescale():
    flux = np.diag([1e-30, 1, 1e-30], 1)
    chain = Chain.from_flux(flux + flux.T, [1e-30, 1, 1, 1e-30])
    lower, upper = compress(chain, 2, include=[0, 3]).timescale_bounds()
    assert lower[0] <= chain.timescales(1)[0] <= upper[0]


def test_projective_dynamics_from_a_very_rare_state():
    chain = Chain.from_rates([[0, 2e-90], [2, 0]])
    reduced = compress(chain, 2).propagate(1, 0.5, "projective")
    assert_allclose(reduced, [1 - np.exp(-1), np.exp(-1)])
