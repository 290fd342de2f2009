"""The planner's decisions, on both sides of each threshold, and what results show of them."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import colsel
from colsel import Traits
from colsel._base import memory
from colsel.operators.protocols import GramTraits
from colsel.selection import registry
from colsel.selection.planner import make_plan
from colsel.selection.request import checked_request

STORED = Traits(entries="stored", cheap_norms=True)
SPARSE = Traits(entries="stored", cheap_norms=True, structure="sparse")
KERNEL = Traits(entries="computed")


def plan_for(traits, n, k, dtype=float, sample_rows=None, **options):
    matrix = SimpleNamespace(n=n, reference=np.empty(0, dtype), traits=traits)
    return make_plan(matrix, checked_request(n, k, **options), sample_rows)


def dense_gram(m, n):
    return Traits(entries="stored", gram=GramTraits(m, "dense", m * n))


@pytest.mark.parametrize(
    ("traits", "n", "k", "engine"),
    [
        (STORED, 1448, 10, "whole pool"),
        (STORED, 1449, 10, "look-ahead"),
        (STORED, 3999, 10, "look-ahead"),
        (STORED, 4000, 250, "modelled"),
        (STORED, 4000, 251, "look-ahead"),
        (SPARSE, 1000, 100, "whole pool"),
        (SPARSE, 1000, 101, "sparse"),
        (KERNEL, 100, 10, "sampled"),
        (Traits(entries="costly"), 100, 10, "thrifty"),
        (Traits(), 100, 10, "sketched"),
        (Traits(cheap_norms=True), 100, 10, "look-ahead"),
        (Traits(structure="inverse"), 5000, 10, "look-ahead"),
        (Traits(structure="inverse"), 5001, 10, "sketched"),
        (Traits(structure="inverse", diagonal="factor", accuracy=1e-4), 100, 10, "sketched"),
        (dense_gram(100, 300), 300, 10, "whole pool"),
        (dense_gram(100, 301), 301, 10, "short side"),
        (dense_gram(5000, 5000), 5000, 167, "look-ahead"),
        (dense_gram(5000, 5000), 5000, 166, "sketched"),
    ],
)
def test_the_engine(traits, n, k, engine):
    assert plan_for(traits, n, k).engine == engine


def test_single_precision_is_for_few_picks_of_a_large_matrix():
    large = dense_gram(3000, 3000)
    assert plan_for(large, 3000, 249).precision == "float32"
    assert plan_for(large, 3000, 249, complex).precision == "complex64"
    assert plan_for(large, 3000, 250).precision == "float64"
    assert plan_for(large, 3000, 100, scores="exact").precision == "float64"
    assert plan_for(dense_gram(2000, 2000), 2000, 10).precision == "float64"


@pytest.mark.parametrize(
    ("traits", "n", "sample_rows", "reductions"),
    [
        (Traits(diagonal="factor", gram=GramTraits(148, "products", 1)), 999, None, "written out"),
        (Traits(diagonal="factor", gram=GramTraits(149, "products", 1)), 999, None, None),
        (dense_gram(144, 999), 999, None, "condensed rows"),
        (dense_gram(143, 999), 999, None, None),
        (Traits(gram=GramTraits(9, "sparse", 1, occupied=50)), 100, None, "occupied columns"),
        (Traits(gram=GramTraits(9, "sparse", 1, occupied=51)), 100, None, None),
        (KERNEL, 419_430, 3, None),
        (KERNEL, 419_431, 3, "sampled rows"),
        (KERNEL, 10**7, None, None),
    ],
)
def test_the_reduction(traits, n, sample_rows, reductions):
    expected = (reductions,) if reductions else ()
    assert plan_for(traits, n, 10, sample_rows=sample_rows).reductions == expected


def test_the_plan_does_not_ask_how_much_memory_there_is(monkeypatch):
    monkeypatch.delattr(memory, "memory_limit")
    assert plan_for(dense_gram(10**6, 10**5), 10**5, 1000).engine == "sketched"


def test_results_show_the_plan_that_ran():
    A = colsel.gallery.with_singular_values(0.5 ** np.arange(60), (900, 800), rng=0)
    noise = np.random.default_rng(0).normal(size=(200, 150))
    assert repr(colsel.cx(A, tol=1e-9).plan) == (
        "Plan(nuclear, exact scores by short side, float64, condensed rows)"
    )
    assert repr(colsel.cx(aslinearoperator(noise[:, :50]), 5).plan) == (
        "Plan(nuclear, exact scores by whole pool, float64, written out, Gram matrix formed)"
    )
    assert colsel.cur(noise, 5).plan.reductions == ()
    assert repr(colsel.nystrom(colsel.Kernel(noise), 5).plan) == (
        "Plan(nuclear, sampled scores, float64)"
    )
    assert repr(colsel.nystrom(np.eye(9), 2, method="deim").plan) == "Plan(deim, float64)"


def test_the_debug_log_tells_the_plan_and_the_rounds(caplog):
    with caplog.at_level(logging.DEBUG, "colsel"):
        colsel.nystrom(np.diag(np.arange(400.0)), 300)
    assert "whole pool" in caplog.messages[0]
    assert [message.split()[0] for message in caplog.messages[1:]] == ["128", "300"]


X = np.random.default_rng(0).normal(size=(600, 3))
K = colsel.Kernel(X, gamma=0.5)


@pytest.mark.parametrize("method", registry.names())
def test_only_random_methods_vary_without_a_seed(method):
    picks = {tuple(colsel.nystrom(K, 12, method=method).indices) for _ in range(3)}
    drawn = {"uniform", "rpcholesky", "dpp", "arp"}
    assert (len(picks) > 1) == (method in drawn or "leverage" in method)


@pytest.mark.parametrize(
    "picks",
    [
        lambda: colsel.nystrom(K, 12, refine=True).indices,
        lambda: colsel.nystrom(aslinearoperator(K.to_dense()), 12).indices,
        lambda: colsel.cx(aslinearoperator(K.to_dense()), 12).indices,
        lambda: colsel.cur(K.to_dense(), 12, scores="sketched").rows,
        lambda: colsel.cross(K.to_dense(), 12).rows,
        lambda: colsel.markov.compress(colsel.gallery.landscape(20), 8, scores="sketched").indices,
        lambda: colsel.tensor.satellite_id(colsel.tensor.moment(X.T, 3), (2, 2, 2)).indices[0],
        lambda: colsel.estimators.Nystroem(n_components=12).fit(X).component_indices_,
    ],
)
def test_the_same_call_gives_the_same_picks(picks):
    np.testing.assert_array_equal(picks(), picks())


@pytest.mark.parametrize("function", [colsel.nystrom, colsel.cx, colsel.cur])
def test_a_mistyped_keyword_names_the_function_that_was_called(function):
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) got an unexpected"):
        function(np.eye(3), 2, tolerance=0.1)
