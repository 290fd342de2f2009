"""The sets that `lump` finds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from colsel import InputError, gallery
from colsel.markov import Chain, compress, learn_kinetics, local_equilibrium, lump, relaxation
from colsel.markov.lumping.green import Anchors, set_resistances
from colsel.markov.lumping.merit import recrossing
from colsel.markov.lumping.moves import Mover
from colsel.markov.lumping.seeds import Seeding
from colsel.operators.inverse_laplacian import InverseLaplacian
from tests.markov import reference
from tests.markov.lumping.test_own_sets import wells
from tests.markov.reference import ROUTES, on_route, random_chain

WELLS = gallery.landscape(24, 5)


def assert_valid(model, k):
    assert_array_equal(model.assignments[model.indices], np.arange(k))
    assert_allclose(model.populations, np.bincount(model.assignments, model.full.stationary))
    assert model.chain.flux.data.min(initial=1) > 0
    assert model.chain.components.max() == model.full.components.max()


@pytest.mark.parametrize("route", ROUTES)
def test_the_wells_are_found_without_k(route):
    model = lump(on_route(WELLS, route))
    assert_valid(model, 5)
    assert_allclose(model.chain.timescales(4), WELLS.timescales(4), rtol=0.02)
    assert model.error < 0.01 and not model.lowered and model.min_population == 0.005
    assert (np.diff(model.populations) <= 0).all()


@pytest.mark.parametrize("k", [1, 2, 4, 8, 12])
def test_any_k_keeps_the_slow_timescales(k):
    model = lump(WELLS, k)
    assert_valid(model, k)
    assert model.populations.min() >= 0.005 and model.error < 0.025
    if k > 1:
        assert model.chain.timescales(k - 1).sum() > 0.8 * WELLS.timescales(k - 1).sum()


@pytest.mark.parametrize("route", ["dense", "sparse"])
@pytest.mark.parametrize("decades", [1, 20, 120])
def test_planted_sets_are_found_at_any_stiffness(route, decades):
    chain, sets = wells(8, decades, seed=decades, density=0.2)
    model = lump(on_route(chain, route), 8)
    assert len(set(zip(model.assignments, sets, strict=True))) == 8
    assert_allclose(model.chain.timescales(7), chain.timescales(7), rtol=0.1)


@pytest.mark.parametrize("seed", range(24))
def test_every_chain_and_k_gives_a_valid_chain(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([2, 5, 25]))
    chain = [
        random_chain(n, 3, seed, lag=0.5),
        random_chain(n, 40, seed),
        gallery.birth_death(n, decades=30, rng=seed),
        gallery.star(n),
    ][seed % 4]
    k = int(rng.integers(1, n + 1))
    model = lump(chain, k)
    assert_valid(model, k)
    assert model.populations.min() >= model.min_population * (1 - 1e-12)
    assert model.lowered == (model.min_population < min(0.005, 0.1 / k))


def test_a_spare_set_keeps_off_the_barrier():
    places = np.linspace(-1.7, 1.7, 80)
    line = np.c_[np.arange(79), np.arange(1, 80)]
    chain = Chain.from_energies(4 * (places**2 - 1) ** 2, line)
    assert lump(chain, 3).chain.timescales()[0] > 0.9 * chain.timescales()[0]


def test_a_periodic_walk_is_its_own_model():
    step = np.roll(np.eye(6), 1, axis=0)
    model = lump(Chain.from_transition_matrix((step + step.T) / 2), 6)
    assert model.error < 1e-9


def with_trap():
    """Two wells of two states each, and a rare trap that is far slower than they are."""
    flux = np.diag([1e-30, 1, 1e-3, 1], 1)
    return Chain.from_flux(flux + flux.T, [1e-10, 1, 2, 1, 1])


def test_the_floor_keeps_out_empty_traps():
    assert_array_equal(lump(with_trap(), 2).assignments, [0, 0, 0, 1, 1])
    assert_array_equal(lump(with_trap(), 2, min_population=0).assignments, [1, 0, 0, 0, 0])
    model = lump(with_trap(), 5)
    assert model.lowered and model.min_population == pytest.approx(2e-11)
    assert "lowered to 2e-11" in repr(model) and "lowered to 2e-11" in str(model)


@pytest.mark.parametrize("floor", [0.03, 0.06])
def test_a_high_floor_is_met(floor):
    model = lump(WELLS, 8, min_population=floor)
    assert model.populations.min() >= floor and not model.lowered


def test_a_chain_with_no_basins_meets_the_floor():
    model = lump(random_chain(400, 0.2, density=0.5), 4)
    assert model.populations.min() >= 0.005 and not model.lowered


def test_included_states_lead_their_sets():
    corner, beside = 0, 1
    model = lump(WELLS, 6, include=[beside, corner])
    assert_valid(model, 6)
    assert model.labels[:2].tolist() == [beside, corner]
    assert len(lump(WELLS, include=[beside, corner]).chain) >= 6


def test_a_start_brings_in_the_rare_states_on_its_way():
    # "open" falls into "native" or into "misfold". "cave" is slower still, but is never reached.
    energies = {"open": 30, "misfold": 12, "native": 0, "near": 1, "lid": 60, "cave": 20}
    edges = [("open", "misfold"), ("open", "near"), ("near", "native")]
    chain = Chain.from_energies(energies, [*edges, ("native", "lid"), ("lid", "cave")])
    assert "misfold" not in lump(chain).labels
    model = lump(chain, 3, start="open")
    assert sorted(model.labels) == ["misfold", "native", "open"] and not model.lowered
    curves = relaxation(model)
    assert curves.difference.max() < 0.01
    assert curves.reduced[:, model.chain.positions("misfold")].max() == pytest.approx(0.5, abs=0.01)
    assert "misfold" in lump(chain, 2, start={"open": 0.5, "native": 0.5}).labels


@pytest.mark.parametrize("route", ROUTES)
def test_each_component_gets_sets(route):
    part, sets = wells(2, 1, 0)
    flux = block_diag(part.flux.toarray(), part.flux.toarray(), 0)
    chain = on_route(Chain.from_flux(flux, [1] * 12 + [1e-9]), route)
    for k in None, 5:
        model = lump(chain, k)
        assert_valid(model, 5)
        assert len(set(zip(model.assignments, [*sets, *sets + 2, 4], strict=True))) == 5
        assert not model.lowered
    with pytest.raises(InputError, match=r"3 components.*largest_component"):
        lump(chain, 2)


@pytest.mark.parametrize("route", ["dense", "sparse"])
def test_seeds_are_greedy_among_the_populated(route):
    chain = on_route(gallery.birth_death(30, decades=8), route)
    pi = chain.stationary
    picks = [int(pi.argmax())]
    for _ in range(5):
        green = reference.inverse(chain, picks)
        pivots = np.where(green.diagonal() > 0, green.diagonal(), np.inf)
        picks.append(int(np.where(pi @ green / pivots >= 0.03, pi @ green**2 / pivots, 0).argmax()))
    seeding = Seeding(pi[:, None], 0.03, 1, np.empty(0, int), np.random.default_rng(0), print)
    found = seeding.extend(InverseLaplacian(chain.laplacian, pi, np.array(picks[:1])), 6).ground
    assert picks != reference.greedy(chain, 6, start=picks[:1])
    count = 6 if route == "dense" else 2  # sketched picks come in rounds
    assert found[:count].tolist() == picks[:count]


def test_moves_and_merit_follow_their_definitions():
    chain = random_chain(20, 1.0)
    pi = chain.stationary
    anchors = Anchors.of(chain, InverseLaplacian(chain.laplacian, pi, np.arange(6)))
    mover = Mover(anchors, pi, 0.0)
    centring = np.eye(20) - pi
    green = centring @ reference.inverse(chain, [0]) @ centring.T

    def starts(assignments):
        member = np.eye(3)[assignments] * pi[:, None]
        return member / member.sum(axis=0)

    def slowness(assignments):
        return np.bincount(assignments, pi) @ np.diag(
            starts(assignments).T @ green @ starts(assignments)
        )

    sets = mover.partition(np.arange(20) % 3)
    current = starts(sets.assignments) @ [1, -1, 0]
    assert set_resistances(anchors, sets.green)[0, 1] == pytest.approx(current @ green @ current)

    root = np.sqrt(pi)[:, None]
    span, _ = np.linalg.qr(root * np.c_[np.ones(20), (green @ starts(sets.assignments))[:, 1:]])
    missed = 1 - np.sum((span.T @ (root * np.eye(3)[sets.assignments])) ** 2)
    found = recrossing(anchors, sets.assignments, pi, sets.green, sets.potentials)
    assert found == pytest.approx(missed)

    # The sweeps end where no single move gains much.
    fixed = np.arange(20) < 3
    while moved := mover.sweep(sets, fixed, np.zeros(3, bool)):
        assert slowness(moved.assignments) > slowness(sets.assignments)
        sets = moved
    for state in range(3, 20):
        for target in range(3):
            other = np.where(np.arange(20) == state, target, sets.assignments)
            assert slowness(other) < 1.003 * slowness(sets.assignments)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("lag", [None, 0.5])
def test_relaxation_follows_the_full_chain(route, lag):
    chain = random_chain(150, 2.0, density=0.02, lag=lag)
    model = lump(on_route(chain, route), 4)
    p0 = local_equilibrium(model, model.labels[1])
    assert_allclose(model.restrict(p0), [0, 1, 0, 0])
    for curves, start in (relaxation(model), p0), (relaxation(model, 7, [0, 1, 1e3, 1e7]), 7):
        exact = chain.propagate(start, curves.times) @ np.eye(4)[model.assignments]
        assert_allclose(curves.full, exact, atol=1e-4)
        assert_allclose(curves.difference, abs(exact - curves.reduced).sum(axis=1), atol=2e-4)


def test_kinetics_gives_sets_unless_asked_otherwise():
    rng = np.random.default_rng(0)
    well = np.cumsum(rng.random(20_000) < 0.01) % 2
    frames = well + rng.normal(0, 0.1, len(well))
    kinetics = learn_kinetics(frames, lag=1, rng=0)
    flips = np.count_nonzero(np.diff(well)) / len(well)
    assert kinetics.model.chain.timescales(1)[0] == pytest.approx(1 / (2 * flips), rel=0.05)
    assert len(set(zip(kinetics.transform(frames), well, strict=True))) == 2
    assert_array_equal(kinetics.transform(frames), kinetics.assign(frames))
    for options in {"model": "induced"}, {"merge": False}, {"refine": True}:
        model = learn_kinetics(frames[:2000], 2, lag=1, rng=0, **options).model
        assert type(model) is type(compress(WELLS, 1))
    with pytest.raises(InputError, match="tol is an option of the induced model"):
        learn_kinetics(frames, lag=1, model="sets", tol=0.1)
    with pytest.raises(InputError, match="min_population is for sets, but tol"):
        learn_kinetics(frames, lag=1, min_population=0, tol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "positive integer"),
        ({"k": 6}, "more than the 5"),
        ({"min_population": 5}, "a fraction"),
        ({"start": "x"}, "not a state"),
        ({"k": 1, "include": [0, 1]}, "include has 2 states"),
        ({"k": 3, "assignments": [0, 0, 0, 1, 1]}, "2 sets, but k = 3"),
        ({"include": [0], "assignments": [0, 0, 0, 1, 1]}, "which assignments gives"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        lump(with_trap(), **options)
