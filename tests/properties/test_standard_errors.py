"""Over many seeds, the truth lies within three standard errors of every estimate.

The hard case is a residual with one dominant direction: a probe's reading is then χ²₁.
"""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import colsel
from colsel import Estimate, gallery
from colsel.estimators import Nystroem
from colsel.linalg import svd as svd_routes
from colsel.linalg.sketches import mean_of_probes

SEEDS = 30
K = 3
SPECTRA = {
    "dominant": np.array([1, 0.9, 0.8, 0.05] + [1e-5] * 40),
    "slow": 1 / np.arange(1.0, 61),
}
every_spectrum = pytest.mark.parametrize("name", SPECTRA)


def assert_covers(case, seeds=SEEDS):
    """`case(seed)` gives pairs of an estimate and the truth. One seed in fifteen may miss."""
    pairs = [case(seed) for seed in range(seeds)]
    estimates = np.array([[estimate for estimate, _ in row] for row in pairs])
    truths = np.array([[truth for _, truth in row] for row in pairs])
    spreads = np.array([[getattr(x, "standard_error", 0) for x, _ in row] for row in pairs])
    assert spreads.any()
    misses = abs(estimates - truths) > 3 * spreads + 1e-4 * truths
    assert (misses.sum(axis=0) <= max(seeds // 15, 1)).all(), misses.sum(axis=0)
    # A standard error must not cover by being useless.
    assert np.median(spreads / truths) < 0.5


def general(name):
    return gallery.with_singular_values(SPECTRA[name], (180, 150), rng=0)


def semidefinite(name):
    """A matrix too large to be written out, and it as an operator with no diagonal."""
    values = SPECTRA[name]
    root = np.linalg.qr(np.random.default_rng(0).normal(size=(420, len(values))))[0] * values**0.5
    return root @ root.T, colsel.Operator(lambda X: root @ (root.T @ X), n=420)


def relative(A, approximation):
    return np.linalg.norm(A - approximation) / np.linalg.norm(A)


@pytest.mark.parametrize("count", [8, 32, 64])
@pytest.mark.parametrize("directions", [1, 3, 100])
def test_the_mean_of_probes(count, directions):
    samples = np.random.default_rng(0).chisquare(directions, (20_000, count))
    mean, spread = mean_of_probes(samples)
    assert np.mean(abs(mean - directions) > 3 * spread) < 0.006
    if directions == 100 and count > 8:
        assert spread.mean() == pytest.approx(mean.std(), rel=0.2)


@every_spectrum
def test_svd_of_an_operator(name):
    A = general(name)

    def case(seed):
        found = colsel.svd(aslinearoperator(A), K, rng=seed)
        return [(found.error, relative(A, found.to_dense()))]

    assert_covers(case, 90)


def test_pca_of_sparse_data_whose_error_cancels(monkeypatch):
    monkeypatch.setattr(svd_routes, "_AFFORDABLE", 0)
    X = gallery.with_singular_values(np.array([1, 0.9, 1e-6]), (80, 90), rng=0)
    centred = X - X.mean(axis=0)

    def case(seed):
        found = colsel.pca(sparse.csr_array(X), 2, rng=seed)
        return [(found.error, relative(centred, found.scores @ found.components))]

    assert_covers(case)


@every_spectrum
@pytest.mark.parametrize("method", ["gaussian", "uniform"])
def test_sketch_nystrom(name, method):
    matrix, operator = semidefinite(name)

    def case(seed):
        found = colsel.sketch_nystrom(operator, K, method=method, rng=seed)
        return [(found.error, 1 - np.sum(found.factor**2) / matrix.trace())]

    assert_covers(case)


@every_spectrum
def test_nystrom_of_an_operator(name):
    matrix, operator = semidefinite(name)

    def case(seed):
        found = colsel.nystrom(operator, K, rng=seed)
        return [(found.error, 1 - np.sum(found.factor**2) / matrix.trace())]

    assert_covers(case)


@pytest.mark.parametrize("function", [colsel.cx, colsel.cur])
@every_spectrum
def test_cx_and_cur_of_an_operator(function, name):
    A = general(name)

    def case(seed):
        found = function(aslinearoperator(A), K, rng=seed)
        return [(found.error, relative(A, found.to_dense()))]

    assert_covers(case)


def norms(values):
    return {"spectral": values[0], "frobenius": np.linalg.norm(values), "trace": values.sum()}


def comparison_pairs(source, values, left, seed):
    """Every figure of a comparison of the first K columns, beside its true value."""
    first = {"first": lambda A, k, rng: np.arange(k)}
    found = colsel.compare(source, [K], first, 1, estimate=True, rng=seed)
    row, bounds = found.table.iloc[0], found.bounds.iloc[0]
    pairs = []
    for norm, total in norms(values).items():
        error = Estimate(row[norm], row.get(f"{norm}_standard_error", 0))
        best = Estimate(bounds[f"best_{norm}"], bounds.get(f"best_{norm}_standard_error", 0))
        pairs += [(found.totals[norm], total), (error, norms(left)[norm])]
        pairs += [(best, norms(values[K:])[norm])]
    return pairs + diagnostic_pairs(found.diagnostics, values)


def diagnostic_pairs(found, values):
    return [
        (found.stable_rank, values @ values / values[0] ** 2),
        (found.gap, values[K] / values[K - 1]),
        (found.frobenius_share, np.linalg.norm(values[:K]) / np.linalg.norm(values)),
        (found.trace_share, values[:K].sum() / values.sum()),
    ]


def nystrom_residual(matrix):
    return matrix - matrix[:, :K] @ np.linalg.solve(matrix[:K, :K], matrix[:K])


@every_spectrum
def test_compare_on_a_semidefinite_operator(name):
    matrix, operator = semidefinite(name)
    left = np.linalg.svdvals(nystrom_residual(matrix))
    assert_covers(lambda seed: comparison_pairs(operator, SPECTRA[name], left, seed))


@every_spectrum
def test_compare_on_a_general_operator(name):
    A = general(name)
    left = np.linalg.svdvals(A - A[:, :K] @ np.linalg.lstsq(A[:, :K], A)[0])
    assert_covers(lambda seed: comparison_pairs(aslinearoperator(A), SPECTRA[name], left, seed))


@pytest.mark.parametrize("gamma", [0.02, 2.0])
def test_compare_and_diagnose_on_a_sampled_kernel(gamma, monkeypatch):
    monkeypatch.setattr("colsel.comparison.sampling._SAMPLE", 128)
    kernel = colsel.Kernel(np.random.default_rng(0).standard_t(5, (500, 3)), gamma=gamma)
    matrix = kernel.to_dense()
    vectors, values, _ = np.linalg.svd(matrix, hermitian=True)
    left = np.linalg.svdvals(nystrom_residual(matrix))
    leverage = np.sort(np.sum(vectors[:, :K] ** 2, axis=1)) * 500 / K

    def case(seed):
        found = colsel.diagnose(kernel, K, estimate=True, rng=seed)
        scores = [(found.coherence, leverage[-1]), (found.kth_leverage, leverage[-K])]
        return comparison_pairs(kernel, values, left, seed) + scores

    assert_covers(case, 15)


@pytest.mark.parametrize("freedom", [2, 30])
def test_the_error_of_nystroem(freedom):
    X = np.random.default_rng(0).standard_t(freedom, (43_000, 2))

    def case(seed):
        model = Nystroem(gamma=1.0, n_components=100, random_state=seed).fit(X)
        return [(model.error_, 1 - np.sum(model.transform(X) ** 2) / len(X))]

    assert_covers(case, 8)
