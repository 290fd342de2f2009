"""The rates between given sets, against their definitions."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.linalg import block_diag, expm

from colsel import InputError, gallery
from colsel.markov import Chain, lump
from colsel.markov.lumping import valid
from colsel.markov.lumping.dynamics import telling_times
from colsel.markov.lumping.resistances import resistances
from tests.markov.reference import ROUTES, dense, laplacian, on_route, random_chain


def exact_inverse(matrix):
    n = len(matrix)
    work = np.hstack([matrix, np.eye(n, dtype=int).astype(object)])
    for i in range(n):
        row = work[i] / work[i, i]
        work -= np.outer(work[:, i], row)
        work[i] = row
    return work[:, n:]


def hummer_szabo(chain, assignments):
    """The signed flux and the resistances between sets, with 200 digits."""
    member = np.eye(assignments.max() + 1, dtype=int)[assignments].astype(object)
    with localcontext(prec=200):
        flux = np.vectorize(Decimal)(chain.flux.toarray())
        starts = member * np.vectorize(Decimal)(chain.stationary)[:, None]
        starts = starts / starts.sum(axis=0)
        currents = (starts[:, 1:] - starts[:, :1])[1:]
        green = currents.T @ exact_inverse((np.diag(flux.sum(axis=1)) - flux)[1:, 1:]) @ currents
        coarse = -np.pad(exact_inverse(green), (1, 0), constant_values=Decimal(0))
        coarse[0] = coarse[:, 0] = -coarse.sum(axis=0)
        np.fill_diagonal(coarse, 0)
        green = np.pad(green, (1, 0), constant_values=Decimal(0))
        wanted = green.diagonal()[:, None] + green.diagonal() - 2 * green
    return coarse.astype(float), wanted.astype(float)


def wells(count, decades, seed, density=1.0):
    """Groups of three states, joined by edges that span `decades`."""
    rng = np.random.default_rng(seed)
    joined = (rng.random((count, count)) < density) | np.eye(count, k=1, dtype=bool)
    scales = joined * 10 ** rng.uniform(-decades - 2, -2, (count, count))
    np.fill_diagonal(scales, 1)
    flux = np.triu(np.kron(scales, np.ones((3, 3))) * rng.uniform(0.1, 1, (3 * count,) * 2), 1)
    return Chain.from_flux(flux + flux.T, rng.uniform(0.5, 1, 3 * count)), np.arange(3 * count) // 3


@pytest.mark.parametrize("decades", [1, 16, 100])
@pytest.mark.parametrize("density", [0.3, 1])
@pytest.mark.parametrize("seed", range(3))
def test_edges_keep_their_resistance_at_any_stiffness(decades, density, seed):
    chain, sets = wells(7, decades, seed, density)
    model = lump(chain, assignments=sets)
    signed, wanted = hummer_szabo(chain, sets)
    flux = model.chain.flux.toarray()
    _, reached = hummer_szabo(model.chain, np.arange(7))
    assert flux.min() == 0 and model.set_aside == 0
    assert_allclose(model.populations, np.bincount(sets, chain.stationary))
    assert_allclose(reached[flux > 0], wanted[flux > 0], rtol=1e-8)
    assert (reached <= wanted * (1 + 1e-8)).all()
    assert_allclose(resistances(flux, model.chain.components), reached, rtol=1e-11)

    # Between deep wells the negative rates are tiny, so every edge that matters stays as it was.
    matters = signed * wanted > 1e-2
    assert_allclose(flux[matters], signed[matters], rtol=0.05)


def test_a_weak_flux_divides_rightly_between_tightly_bound_sets():
    rates = np.zeros((4, 4))
    rates[0, 1] = rates[2, 3] = 1
    rates[0, 2] = 1e-40
    rates[1, 3] = 3e-40
    chain = Chain.from_flux(rates + rates.T, np.ones(4))
    assert_allclose(lump(chain, assignments=range(4)).chain.rates, chain.rates, 1e-9, 1e-55)


@pytest.mark.parametrize("most_edges", [25, 600])
def test_the_nearest_valid_flux_of_poor_sets(monkeypatch, most_edges):
    monkeypatch.setattr(valid, "_MOST_EDGES", most_edges)
    chain = Chain.from_graph(np.eye(30, k=1) + np.eye(30, k=-1))
    sets = np.arange(30) // 3
    signed, wanted = hummer_szabo(chain, sets)
    flux = lump(chain, assignments=sets).chain.flux.toarray()
    assert signed.min() < 0
    assert_allclose(flux, (np.eye(10, k=1) + np.eye(10, k=-1)) / wanted[0, 1], 1e-8, 1e-12)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("lag", [None, 0.5])
def test_the_error_is_what_it_says(route, lag):
    chain = on_route(random_chain(60, 1.0, density=0.04, lag=lag), route)
    sets = np.arange(60) // 15
    model = lump(chain, assignments=sets)
    member = np.eye(4)[sets]

    def joint(chain, time):
        if lag:
            step = np.linalg.matrix_power(dense(chain.transition_matrix), round(time / lag))
        else:
            step = expm(time * dense(chain.rates))
        return chain.stationary[:, None] * step

    gaps = [
        abs(member.T @ joint(chain, time) @ member - joint(model.chain, time)).sum() / 2
        for time in telling_times(model.chain)
    ]
    assert model.error == pytest.approx(max(gaps), abs=2e-4) and model.error > 0.01
    usual = lump(on_route(chain, "dense"), assignments=sets)
    assert_allclose(model.chain.rates, usual.chain.rates, rtol=1e-5)
    lower, upper = model.timescale_bounds()
    assert (lower <= chain.timescales(3)).all() and (chain.timescales(3) <= upper).all()


def test_a_rare_trap_does_not_set_the_rates():
    flux = np.diag([1e-30, 1, 1e-3, 1], 1)
    chain = Chain.from_flux(flux + flux.T, [1e-10, 1, 1, 1, 1])
    model = lump(chain, assignments=[0, 0, 0, 1, 1])
    assert model.set_aside == pytest.approx(2.5e-11)
    assert model.chain.timescales()[0] == pytest.approx(chain.timescales(2)[1], rel=1e-3)
    assert model.error < 1e-3 and "rare traps" in str(model)


def test_half_of_a_poor_set_is_no_trap():
    flux = np.diag([1e-6, 1], 1)
    model = lump(Chain.from_flux(flux + flux.T, [1, 2, 1]), assignments=[0, 0, 1])
    assert model.set_aside == 0 and model.error > 0.1


@pytest.mark.parametrize("seed", range(5))
def test_a_chain_with_a_lag_gives_a_transition_matrix(seed):
    chain = random_chain(12, seed=seed, lag=2.0)
    sets = np.random.default_rng(seed).permutation(12) % 7
    matrix = lump(chain, assignments=sets).chain.transition_matrix
    assert matrix.min() >= 0
    assert_allclose(matrix.sum(axis=1), 1)


def test_components_stay_apart():
    part = random_chain(6).flux.toarray()
    chain = Chain.from_flux(block_diag(part, part, 0), np.ones(13))
    model = lump(chain, assignments=[0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5])
    alone = lump(Chain.from_flux(part, np.ones(6)), assignments=[0, 0, 1, 1, 2, 2])
    assert_allclose(model.chain.rates[:3, :3], alone.chain.rates)
    assert_array_equal(np.isinf(model.tree[:, 2]), [False] * 3 + [True] * 2)
    assert_array_equal(model.merged(3).assignments, [0] * 6 + [1] * 6 + [2])
    assert model.lifetimes[5] == np.inf and model.error < 0.2
    with pytest.raises(InputError, match="no path joins them"):
        model.merged(2)


def test_the_tree_is_wards():
    chain, sets = wells(8, 2, 0)
    chain = Chain.from_flux(chain.flux, np.ones(24))
    model = lump(chain, assignments=sets)
    values, vectors = np.linalg.eigh(laplacian(model.chain))
    expected = hierarchy.linkage(vectors[:, 1:] / np.sqrt(values[1:]), "ward")
    expected[:, 2] = expected[:, 2] ** 2 / 2 / 8
    assert_allclose(model.tree, expected)
    assert_array_equal(model.merged(3).assignments, hierarchy.cut_tree(expected, 3)[sets, 0])


def test_sets_and_states_go_by_name():
    chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]], labels=list("abc"))
    by_label = {"c": "coil", "a": "helix", "b": "helix"}
    for given in by_label, pd.Series(by_label), ["helix", "helix", "coil"]:
        model = lump(chain, assignments=given)
        assert model.chain.labels.tolist() == ["coil", "helix"]
        assert model.labels.tolist() == ["c", "a"]
        assert model.assignments.tolist() == [1, 1, 0]
    values = {"b": -6, "a": 2, "c": 5}
    assert_allclose(model.average(values), [5, 0], atol=1e-14)
    table = pd.DataFrame({"x": values, "y": dict.fromkeys("abc", 1)})
    assert_allclose(model.average(table), [[5, 1], [0, 1]], atol=1e-14)
    assert_allclose(model.lift(model.propagate("b", [0, 1e3])), [[0.75, 0.25, 0], chain.stationary])
    runs = model.transform([["a", None, "c"], ["z", "b"]])
    assert [run.tolist() for run in runs] == [[1, None, 0], [None, 1]]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ([0, 1], "2 entries, but the chain has 3"),
        ({0: "a", 2: "b"}, "no set for state 1"),
        ([0, np.nan, 1], "no set for state 1"),
        (["a", "b", None], "no set for state 2"),
        (np.ma.masked_equal([0, 1, 2], 0), "no set for state 0"),
        (np.eye(3), "one name or number"),
        ([[0], [1, 2], [3]], "names such as"),
        (2, "one name or number"),
    ],
)
def test_bad_sets(assignments, message):
    with pytest.raises(InputError, match=message):
        lump(gallery.birth_death(3), assignments=assignments)


def test_one_set():
    model = lump(gallery.birth_death(5), assignments=np.zeros(5))
    assert model.error < 1e-9 and model.tree.shape == (0, 4) and "1 sets" in str(model)
