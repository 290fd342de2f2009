"""`compare` and `diagnose`, against residuals that are written out."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import orth, svdvals
from scipy.sparse.linalg import aslinearoperator

import colsel
from colsel import gallery
from colsel.comparison import psd, sampling
from colsel.comparison.bounds import dpp_errors
from colsel.markov import Chain, compress

NORMS = ["spectral", "frobenius", "trace"]
RATIOS = [f"{norm}_ratio" for norm in NORMS]


def norms_of(values):
    values = abs(np.asarray(values))
    return np.array([values.max(initial=0), np.linalg.norm(values), values.sum()])


def left_by(K, picks):
    return K - K[:, picks] @ np.linalg.solve(K[np.ix_(picks, picks)], K[picks])


def cloud(n, gamma=1.0, features=2):
    return colsel.Kernel(gallery.gaussian_cloud(n, features, rng=0), gamma=gamma)


def first(A, k, rng):
    return np.arange(k)


def assert_covered(table, expected, share=0.25):
    """Estimates lie within four standard errors of the truth, and those are small."""
    doubts = table[[f"{norm}_standard_error" for norm in NORMS]].to_numpy()
    assert table["estimated"].all()
    assert (abs(table[NORMS].to_numpy() - expected) <= 4 * doubts + 1e-5 * expected).all()
    assert (doubts < share * expected).all()


PSD = {
    "dense": lambda: cloud(520).to_dense(),
    "small": lambda: cloud(60).to_dense(),
    "kernel": lambda: cloud(450, 20.0),
    "sparse": lambda: colsel.compact_rbf(gallery.gaussian_cloud(450, rng=0), 0.3),
    "complex": lambda: gallery.with_eigenvalues(1 / np.arange(1, 441), dtype=complex, rng=0),
    "steep": lambda: gallery.with_eigenvalues(0.3 ** np.arange(30), 440, rng=0),
}


@pytest.mark.parametrize("name", PSD)
def test_norms_of_a_psd_matrix(name):
    A, ks = PSD[name](), [1, 7, 18]
    K = A.to_dense() if name == "kernel" else A.toarray() if name == "sparse" else A
    result = colsel.compare(A, ks, ["nuclear+exact"], trials=1, rng=0)
    picks, values = colsel.nystrom(K, 18).indices, np.linalg.eigvalsh(K)[::-1]
    expected = np.array([norms_of(np.linalg.eigvalsh(left_by(K, picks[:k]))) for k in ks])
    best = np.array([norms_of(values[k:]) for k in ks])
    slack = 1e-4 if name == "steep" else 1e-6
    assert result.kind == "psd" and not result.table["estimated"].any()
    np.testing.assert_allclose(result.table[NORMS], expected, rtol=slack)
    np.testing.assert_allclose(result.table[RATIOS], expected / best, rtol=slack)
    np.testing.assert_allclose(list(result.totals.values()), norms_of(values), rtol=1e-9)
    assert (result.table["trace"] <= result.bounds["greedy"]).all()
    assert (result.bounds["best_trace"] <= result.bounds["dpp"]).all()


@pytest.mark.parametrize("dtype", [float, complex])
def test_norms_of_the_other_forms(dtype):
    K = gallery.with_eigenvalues(1 / np.arange(1, 201), dtype=dtype, rng=0)
    picks = colsel.nystrom(K, 10, method="diagonal").indices
    Q = orth(K[:, picks])
    Z, P = K @ Q, Q @ Q.conj().T
    values, vectors = np.linalg.eigh(K - left_by(K, picks))
    cut = (vectors[:, -4:] * values[-4:]) @ vectors[:, -4:].conj().T
    forms = [P @ K @ P, Z @ np.linalg.solve(Q.conj().T @ Z, Z.conj().T), cut]
    methods = ["diagonal+pinched", "diagonal+prolonged", "diagonal+cut"]
    table = colsel.compare(K, [5, 10], methods, trials=1, rank=4, rng=0).table.query("k == 10")
    expected = np.array([norms_of(np.linalg.eigvalsh(K - form)) for form in forms])
    assert expected[0, 2] > 1.01 * np.trace(K - forms[0]).real  # the trace alone would be wrong
    np.testing.assert_allclose(table[NORMS], expected, rtol=1e-6)
    np.testing.assert_allclose(table[RATIOS], expected / norms_of(1 / np.arange(5, 201)), rtol=1e-6)


def test_the_table_is_tidy_and_repeatable():
    K, methods = cloud(150).to_dense(), ["uniform", "nuclear", "srft", "leverage", "deim"]
    result = colsel.compare(K, [20, 5], methods, trials=3, rng=1)
    table, summary = result.table, result.summary()
    assert list(table[["method", "k", "trial"]].itertuples(index=False, name=None)) == list(
        itertools.product(methods, [5, 20], range(3))
    )
    assert (table["seconds"] > 0).all() and (table[RATIOS] >= 1).all(axis=None)
    distinct = table.groupby("method")["trace"].nunique()
    assert (distinct["nuclear"], distinct["uniform"], distinct["leverage"]) == (2, 6, 6)
    again = colsel.compare(K, [20, 5], methods, trials=3, rng=1).table
    pd.testing.assert_frame_equal(again.drop(columns="seconds"), table.drop(columns="seconds"))
    assert list(summary.loc[0, ["trace_min", "trace_mean", "trace_max"]]) == pytest.approx(
        list(table["trace"][:3].agg(["min", "mean", "max"]))
    )
    tol = 1.001 * summary.query("method == 'nuclear'")["trace_mean"].min() / 150
    needed = result.smallest_k(tol).set_index("method")["k"]
    assert needed["nuclear"] == 20 and pd.isna(needed["uniform"])


def test_a_nested_method_runs_once_for_all_sizes(monkeypatch):
    sizes = []

    def counted(operator, request):
        sizes.append((request.method, request.k))
        return colsel.selection.select.select(operator, request)

    arguments = cloud(90).to_dense(), [3, 9], ["nuclear", "uniform", "deim"], 2
    colsel.compare(*arguments)  # a run that loads code is timed twice
    monkeypatch.setattr(psd, "select", counted)
    table = colsel.compare(*arguments).table
    assert sizes == [("nuclear", 9), ("uniform", 9), ("uniform", 9), ("deim", 3), ("deim", 9)]
    assert table["seconds"][0] < table["seconds"][2]


def test_dpp_error_is_the_mean_over_all_subsets_and_a_bound_from_part_of_the_spectrum():
    values = np.array([5, 3, 1, 0.5, 0.2, 0.1, 0.01])
    K = gallery.with_eigenvalues(values, rng=0)
    bounds = colsel.compare(K, [1, 2, 3], "nuclear", trials=1).bounds
    for k, found in zip([1, 2, 3], bounds["dpp"], strict=True):
        sets = [list(picks) for picks in itertools.combinations(range(7), k)]
        weights = [np.linalg.det(K[np.ix_(picks, picks)]) for picks in sets]
        errors = [np.trace(left_by(K, picks)) for picks in sets]
        assert found == pytest.approx(np.average(errors, weights=weights))
        simple = min((1 + r / (k - r + 1)) * values[r:].sum() for r in range(k + 1))
        assert found < dpp_errors(values[:3], values[3:].sum(), 7, 3)[k] <= simple


def test_predictions_lie_above_the_errors_of_their_sketches():
    K, methods = cloud(300).to_dense(), ["uniform", "leverage", "gaussian", "srft", "nuclear"]
    result = colsel.compare(K, [4, 60], methods, trials=3, rank=3, rng=0)
    rows = result.summary().dropna(subset="predicted_trace")
    assert list(rows["method"]) == methods[:4] and set(rows["k"]) == {60}
    for norm in NORMS:
        assert (rows[f"predicted_{norm}"] > rows[f"{norm}_max"]).all()
    tail = np.linalg.eigvalsh(K)[:-3].sum()
    assert rows["predicted_trace"].iloc[1] == pytest.approx((1 + 3 * np.log(6) / 60) * tail)


def test_a_large_kernel_is_estimated(monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE", 512)
    kernel, ks = cloud(900, 0.5, 4), [10, 30]
    K, result = kernel.to_dense(), colsel.compare(kernel, ks, first, 1, estimate=True, rng=0)
    expected = np.array([norms_of(np.linalg.eigvalsh(left_by(K, np.arange(k)))) for k in ks])
    assert_covered(result.table, expected)
    values = np.linalg.eigvalsh(K)[::-1]
    best = result.bounds[[f"best_{norm}" for norm in NORMS]]
    np.testing.assert_allclose(best, [norms_of(values[k:]) for k in ks], rtol=0.2)
    assert isinstance(result.diagnostics.stable_rank, colsel.Estimate) and "~" in str(result)


@pytest.mark.parametrize("passes", [True, False])
@pytest.mark.parametrize("gamma", [3.0, 40.0])
def test_a_narrow_kernel_has_its_best_errors_within_their_stated_ones(monkeypatch, gamma, passes):
    monkeypatch.setattr(sampling, "_SAMPLE", 256)
    monkeypatch.setattr(sampling, "_PASSABLE", 1000 * passes)
    kernel, ks = cloud(900, gamma, 4), [3, 12]
    result = colsel.compare(kernel, ks, first, 1, estimate=True, rng=0)
    values, vectors = (x[..., ::-1] for x in np.linalg.eigh(kernel.to_dense()))
    expected = np.array([norms_of(values[k:]) for k in ks])
    best = result.bounds[[f"best_{norm}" for norm in NORMS]].to_numpy()
    doubts = result.bounds[[f"best_{norm}_standard_error" for norm in NORMS]].to_numpy()
    assert (abs(best - expected) <= 3 * doubts + 1e-9).all()
    coherence, found = (vectors[:, :12] ** 2).sum(axis=1).max() * 75, result.diagnostics.coherence
    assert abs(found - coherence) <= 3 * found.standard_error
    if passes:
        np.testing.assert_allclose(best, expected, rtol=0.01)
        assert found == pytest.approx(coherence, rel=0.05)


@pytest.mark.parametrize("decay", [1, 0.9, 0.5])
def test_trace_norms_of_every_prefix_of_a_general_matrix(decay):
    A, ks = gallery.with_singular_values(decay ** np.arange(90), (120, 90), rng=0), range(1, 31)
    table = colsel.compare(A, ks, {"first": first}, 1, norms="trace").table
    table = pd.concat([table, colsel.compare(A, ks, "diagonal", 1, norms="trace").table])
    orders = np.arange(30), colsel.cx(A, 30, method="diagonal").indices
    bases = [np.linalg.qr(A[:, order[:k]])[0] for order in orders for k in ks]
    expected = [svdvals(A - Q @ (Q.T @ A)).sum() for Q in bases]
    np.testing.assert_allclose(table["trace"], expected, rtol=1e-5)


@pytest.mark.parametrize("known", [True, False])
def test_an_operator_is_estimated(known):
    K = cloud(410, 3.0).to_dense()
    operator = colsel.Operator(aslinearoperator(K), diagonal=K.diagonal() if known else None)
    expected = np.array([norms_of(np.linalg.eigvalsh(left_by(K, np.arange(k)))) for k in (5, 20)])
    assert_covered(
        colsel.compare(operator, [5, 20], first, 1, estimate=True, rng=0).table, expected
    )
    np.testing.assert_allclose(colsel.compare(operator, [5, 20], first, 1).table[NORMS], expected)


def general(shape, dtype=float):
    return gallery.with_singular_values(
        np.arange(1, min(shape) + 1) ** -1.0, shape, dtype=dtype, rng=0
    )


@pytest.mark.parametrize("norms", [NORMS, NORMS[:2], ["frobenius"]])
@pytest.mark.parametrize(
    ("shape", "dtype", "wrap"),
    [
        ((150, 70), float, pd.DataFrame),
        ((60, 140), complex, np.asarray),
        ((80, 80), float, sparse.csc_array),
    ],
)
def test_norms_of_a_general_matrix(shape, dtype, wrap, norms):
    A, ks = general(shape, dtype), [2, 15]
    result = colsel.compare(wrap(A), ks, ["nuclear", "nuclear+cur"], trials=1, norms=norms)
    made = [build(A, k).to_dense() for build in (colsel.cx, colsel.cur) for k in ks]
    expected = pd.DataFrame([norms_of(svdvals(A - B)) for B in made], columns=NORMS)
    best = pd.DataFrame([norms_of(svdvals(A)[k:]) for k in ks * 2], columns=NORMS)
    assert result.kind == "general" and not result.table["estimated"].any()
    for norm in norms:
        np.testing.assert_allclose(result.table[norm], expected[norm], rtol=1e-7)
        np.testing.assert_allclose(
            result.table[f"{norm}_ratio"], (expected / best)[norm], rtol=1e-7
        )


@pytest.mark.parametrize("wrap", [np.asarray, aslinearoperator])
def test_a_large_general_matrix_is_estimated(wrap):
    A = general((300, 200))
    table = colsel.compare(wrap(A), [5, 20], first, 1, estimate=True, rng=0).table
    left = [A - orth(A[:, :k]) @ orth(A[:, :k]).T @ A for k in (5, 20)]
    assert_covered(table, np.array([norms_of(svdvals(E)) for E in left]))


def test_sketches_and_repeated_draws_of_a_general_matrix():
    methods = ["gaussian", "sparse_sign", "srft+cut", "leverage", "qr_leverage", "nuclear+cut"]
    table = colsel.compare(general((50, 40)), [8, 30], methods, 2, rank=4, rng=0).table
    assert table.query("k == 30")["frobenius_ratio"].max() < 1.05
    assert table[table["method"].str.endswith("cut")]["frobenius_ratio"].min() >= 1
    table = colsel.compare(np.eye(30), 30, "uniform+replace", 3, kind="general", rng=0).table
    assert (table["trace"] > 5).all() and np.allclose(table["trace"], table["frobenius"] ** 2)


def two_parts():
    flux = sparse.block_diag([gallery.landscape(6).flux, gallery.birth_death(20, decades=2).flux])
    return Chain.from_graph(flux)


def grounded(chain, picks):
    root, free = np.sqrt(chain.stationary), np.delete(np.arange(len(chain)), picks)
    flux = chain.flux.toarray()
    L = (np.diag(flux.sum(axis=1)) - flux) / np.outer(root, root)
    return np.linalg.eigvalsh(L[np.ix_(free, free)])


@pytest.mark.parametrize("make", [lambda: gallery.landscape(12, depth=4), two_parts])
def test_norms_of_a_chain(make):
    chain, ks = make(), [2, 3, 9]
    result = colsel.compare(chain, ks, ["nuclear", "uniform"], trials=2, rng=0)
    picks, rates = compress(chain, 9).indices, grounded(chain, [])
    expected = np.array([norms_of(1 / grounded(chain, picks[:k])) for k in ks])
    best = np.array([norms_of(1 / rates[k:]) for k in ks])
    table = result.table.query("method == 'nuclear' and trial == 0")
    np.testing.assert_allclose(table[NORMS], expected, rtol=1e-6)
    np.testing.assert_allclose(table[RATIOS], expected / best, rtol=1e-6)
    assert (result.bounds["best_trace"] < result.bounds["dpp"]).all()
    rough = colsel.compare(chain, ks, "nuclear", trials=1, estimate=True, rng=0).table
    np.testing.assert_allclose(rough[RATIOS], table[RATIOS], rtol=0.15)


def test_a_stiff_chain_keeps_its_digits():
    chain, ks = gallery.birth_death(40, decades=40), [1, 10, 30]
    table = colsel.compare(chain, ks, "nuclear", trials=1, rng=0).table
    models = [compress(chain, k) for k in ks]
    assert table["trace"].max() > 1e16 * table["trace"].min()
    np.testing.assert_allclose(table["trace"], [model.error for model in models], rtol=1e-8)
    np.testing.assert_allclose(table["spectral"], [m.spectral_error for m in models], rtol=1e-5)
    assert table[RATIOS].stack().between(1 - 1e-6, 10).all()


@pytest.mark.parametrize("make", [lambda: cloud(70).to_dense(), lambda: general((40, 30))])
def test_scale_and_precision_do_not_matter(make):
    A = make()
    expected = colsel.compare(A, [3, 8], "nuclear", 1).table
    for factor, dtype in [(1e200, float), (1e-200, float), (1.0, np.float32)]:
        table = colsel.compare((factor * A).astype(dtype), [3, 8], "nuclear", 1).table
        np.testing.assert_allclose(table[NORMS] / factor, expected[NORMS], rtol=1e-4)
        np.testing.assert_allclose(table[RATIOS], expected[RATIOS], rtol=1e-4)


@pytest.mark.parametrize("kind", ["psd", "general"])
@pytest.mark.parametrize("norms", [NORMS, NORMS[:2]])
@pytest.mark.parametrize(
    "A", [np.zeros((5, 5)), np.ones((5, 5), int), np.eye(1), sparse.csr_array((400, 400))]
)
def test_past_the_rank_errors_vanish_and_ratios_are_unknown(A, kind, norms):
    methods, k = ["nuclear", "uniform", "gaussian", "leverage", "nuclear+cut"], min(A.shape[0], 3)
    result = colsel.compare(A, k, methods, 1, norms=norms, rank=1, kind=kind, rng=0)
    assert (result.table[norms] < 1e-12).all(axis=None)
    assert result.table["frobenius_ratio"].isna().all() and "nuclear" in str(result)


@pytest.mark.parametrize("n", [30, 600])
def test_an_indefinite_matrix_is_not_taken_as_psd(n):
    A = cloud(n).to_dense() - 0.3 * np.eye(n)
    assert colsel.compare(A, 2, "uniform", 1, norms="frobenius").kind == "general"
    with pytest.raises(colsel.InputError, match="not positive semidefinite"):
        colsel.compare(A, 2, kind="psd")


def test_many_small_negative_eigenvalues_are_noticed():
    K = cloud(700).to_dense().round(3)
    assert np.linalg.eigvalsh(K)[0] < -1e-3
    assert colsel.compare(K, 5, "diagonal", 1, norms="frobenius").kind == "general"


def test_diagnostics():
    K = cloud(500).to_dense()
    (values, vectors), found = np.linalg.eigh(K), colsel.diagnose(K, 10)
    values, scores = values[::-1], (vectors[:, -10:] ** 2).sum(axis=1)
    assert list(found.figures().values()) == pytest.approx(
        [
            (values @ values) / values[0] ** 2,
            values[10] / values[9],
            np.linalg.norm(values[:10]) / np.linalg.norm(values),
            values[:10].sum() / 500,
            50 * scores.max(),
            50 * np.sort(scores)[-10],
        ],
        rel=1e-4,
    )
    A = general((30, 50))
    expected = (np.linalg.svd(A)[2][:4] ** 2).sum(axis=0)
    np.testing.assert_allclose(colsel.diagnose(A, 4).leverage, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": []}, "empty"),
        ({"ks": [0]}, "positive"),
        ({"ks": [2.5]}, "positive"),
        ({"ks": [11]}, "more than"),
        ({"trials": 0}, "trials"),
        ({"norms": "max"}, "norms"),
        ({"methods": ["best"]}, "not known"),
        ({"methods": ["uniform", "uniform"]}, "same name"),
        ({"methods": "nuclear+cut"}, "rank="),
        ({"methods": "nuclear+replace"}, "only uniform"),
        ({"methods": "nuclear+cur"}, "general"),
        ({"methods": "srft+pinched+prolonged"}, "exclude"),
        ({"methods": "srft+pinched", "kind": "general"}, "semidefinite"),
        ({"methods": lambda A, k, rng: [99]}, "outside"),
        ({"A": np.diag([1, np.nan])}, r"\[1, 1\] is nan"),
        ({"A": two_parts(), "ks": 1}, "2 components"),
        ({"A": two_parts(), "methods": "gaussian"}, "chain"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(colsel.InputError, match=message):
        colsel.compare(**({"A": np.eye(10), "ks": [2]} | options))
